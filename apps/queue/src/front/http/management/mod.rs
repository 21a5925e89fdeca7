//! The parts of RabbitMQ's management API that tools rely on. `docs/management.md` lists them.

mod accounts;
mod bindings;
mod channel;
mod clients;
mod definitions;
mod forms;
mod health;
mod inspection;
mod limits;
mod listing;
mod login;
mod messages;
mod metrics;
pub(super) mod place;
mod properties;
mod relocation;
mod rows;
mod server;
mod stuck;
mod topology;

use std::sync::Arc;

use plainsail::http::{
    Error, IntoResponse, Json, Method, Next, Request, Response, Result, Router, StatusCode, header,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use definitions::read_definitions;
pub(super) use health::{is_about_the_station, station_router};

use super::caller::{Api, Caller};
use super::guard;
use crate::access::{DEFAULT_EXCHANGE, Tag, User, audit, check_name, refused};
use crate::broker::Owners;
use crate::broker::port::Halt;

/// Some tools send their login only for this realm.
const CHALLENGE: &str = "Basic realm=\"RabbitMQ Management\", charset=\"UTF-8\"";

/// A request from a user who has the tag that it needs.
struct Call<'a, 'r> {
    caller: Caller<'a>,
    request: &'a mut Request<'r>,
    /// The path as its [`Route`] has it.
    route: &'static str,
}

type Handler = fn(&mut Call<'_, '_>) -> Result<Response>;
/// A method, a path under `/api`, the tag that it needs, and its handler.
type Route = (Method, &'static str, Tag, Handler);

impl Call<'_, '_> {
    fn optional(&self, name: &str) -> Option<String> {
        self.request.param(name).map(String::from)
    }

    /// A part of the path, which has to be fit for a name.
    fn name(&self, part: &str) -> Result<String> {
        let name = self.optional(part).unwrap_or_default();
        check_name(part, &name).map_err(Error::bad_request).map(|()| name)
    }

    /// The default exchange goes by another name in a path.
    fn exchange(&self, part: &str) -> Result<String> {
        match self.optional(part).as_deref() {
            None | Some(DEFAULT_EXCHANGE) => Ok(String::new()),
            Some(_) => self.name(part),
        }
    }

    fn is_set(&self, parameter: &str) -> bool {
        self.request.query_param(parameter).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    fn body<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.request.json()
    }

    /// A report on the path's vhost, or on all that the user sees. Parks.
    fn in_vhosts<T: Send + 'static>(
        &self,
        report: impl Fn(&Owners, &User, Option<&str>) -> Result<T, Halt> + Send + 'static,
    ) -> Result<T> {
        let vhost = self.optional("vhost");
        self.caller.ask(move |owners, user| report(owners, user, vhost.as_deref()))
    }

    fn log_change(&self, tag: Tag) {
        let (method, path) = (self.request.method(), self.request.path());
        let is_traffic = ["/publish", "/get", "/route"].iter().any(|end| self.route.ends_with(end));
        if method.is_safe() || is_traffic {
            return;
        }
        let (user, peer) = (&*self.caller.user.name, peer_of(self.request));
        // Each line has a rate of its own, so a busy program cannot crowd out a change of rights.
        match tag {
            Tag::Management => audit!(user, peer:%; "{method} {path}"),
            _ => audit!(user, peer:%; "{method} {path}"),
        }
    }
}

fn peer_of(request: &Request<'_>) -> String {
    guard::client_address(request).map_or("unknown".into(), |peer| peer.to_string())
}

fn json(value: impl serde::Serialize) -> Result<Response> {
    Ok(Json(value).into_response())
}

fn json_text(text: String) -> Response {
    text.into_response().with_header(header::CONTENT_TYPE, "application/json")
}

fn stored(is_new: bool) -> Response {
    Response::new(if is_new { StatusCode::CREATED } else { StatusCode::NO_CONTENT })
}

fn done<T>(_: T) -> Response {
    Response::new(StatusCode::NO_CONTENT)
}

/// The first of `found`, which is called `kind` in the refusal if there is none.
fn first<T>(found: impl IntoIterator<Item = T>, kind: &str, name: &str) -> Result<T> {
    found.into_iter().next().ok_or_else(|| Error::not_found(format!("there is no {kind} {name:?}")))
}

pub(super) fn router(api: &Arc<Api>) -> Router {
    let groups = [
        server::ROUTES,
        health::ROUTES,
        limits::ROUTES,
        accounts::ROUTES,
        topology::ROUTES,
        bindings::ROUTES,
        clients::ROUTES,
        messages::ROUTES,
        inspection::ROUTES,
        stuck::ROUTES,
        login::ROUTES,
    ];
    let file_bytes_max = definitions::FILE_BYTES_MAX.max(api.config.limits.max_body_bytes);
    let definitions = router_of(api, definitions::ROUTES).max_body_bytes(file_bytes_max);
    let under_api = router_of(api, groups.into_iter().flatten())
        .merge(definitions)
        .merge(relocation::router(api));
    let open = without_login(router_of(api, health::OPEN_ROUTES));
    router_of(api, [&metrics::ROUTE])
        .nest("/api", under_api)
        .merge(open)
        .merge(station_router(&api.station))
}

pub(super) fn prometheus_router(api: &Arc<Api>) -> Router {
    without_login(router_of(api, metrics::rabbitmq::ROUTES.iter().chain(health::OPEN_ROUTES)))
}

pub(super) fn needs_no_login(path: &str) -> bool {
    health::OPEN_ROUTES.iter().any(|route| route.1 == path.strip_suffix('/').unwrap_or(path))
}

/// Its handlers act for a user who can see everything, and has no permissions.
fn without_login(router: Router) -> Router {
    let tags = vec![Tag::Monitoring.names()[0].into()];
    let onlooker = Arc::new(User { tags, ..User::default() });
    router.wrap(move |request, next| {
        request.extensions_mut().insert(onlooker.clone());
        next.run(request)
    })
}

/// Each path also answers with a slash after it.
fn router_of<'a>(api: &Arc<Api>, routes: impl IntoIterator<Item = &'a Route>) -> Router {
    let mut router = Router::new();
    let paths = |route: &'a Route| ["", "/"].map(|end| (format!("{}{end}", route.1), route));
    for (path, (method, route, tag, handler)) in routes.into_iter().flat_map(paths) {
        let (api, route, tag, handler) = (api.clone(), *route, *tag, *handler);
        router = router.route(method.clone(), &path, move |request| {
            guard::require(request, tag)?;
            let caller = Caller::of(&api, request);
            let mut call = Call { caller, request, route };
            handler(&mut call).inspect(|_| call.log_change(tag))
        });
    }
    router
}

/// A failed login is logged where it fails, and a look for something missing is no refusal.
fn log_refusal(request: &Request<'_>, status: StatusCode, reason: &str) {
    let is_look = request.method().is_safe() || request.path().starts_with("/v1/query");
    if let Some(user) = request.extensions().get::<Arc<User>>()
        && (!is_look || status == StatusCode::FORBIDDEN)
    {
        let (user, peer, method, path) =
            (&*user.name, peer_of(request), request.method(), request.path());
        refused!(user, peer:%; "{method} {path} is refused: {reason}");
    }
}

/// Logs refusals, and gives those under `/api` the statuses and the shape that RabbitMQ's tools expect.
pub(super) fn reword_refusals(request: &mut Request<'_>, next: Next<'_>) -> Response {
    let mut response = next.run(request);
    let is_ours = request.path().starts_with("/api/");
    if response.status().as_u16() < 400 {
        return response;
    }
    let mut body: Value =
        serde_json::from_slice(response.bytes().unwrap_or_default()).unwrap_or_default();
    log_refusal(request, response.status(), body["error"]["message"].as_str().unwrap_or_default());
    let (true, Value::Object(mut fields)) = (is_ours, body["error"].take()) else {
        return response;
    };
    let is_write = matches!(*request.method(), Method::PUT | Method::POST);
    let (status, code) = match response.status() {
        // RabbitMQ spells it one way for a failed login, and the other for a missing right.
        StatusCode::UNAUTHORIZED => (StatusCode::UNAUTHORIZED, Some("not_authorized")),
        StatusCode::FORBIDDEN => (StatusCode::UNAUTHORIZED, Some("not_authorised")),
        StatusCode::NOT_FOUND if is_write => (StatusCode::NOT_FOUND, Some("not_found")),
        StatusCode::BAD_REQUEST | StatusCode::CONFLICT => {
            (StatusCode::BAD_REQUEST, Some("bad_request"))
        }
        StatusCode::NOT_FOUND => (StatusCode::NOT_FOUND, Some("Object Not Found")),
        other => (other, None),
    };
    let [own_code, message] =
        ["code", "message"].map(|name| fields.remove(name).unwrap_or_default());
    fields
        .extend([("error".into(), code.map_or(own_code, Value::from)), ("reason".into(), message)]);
    let mut reworded = Json(fields).into_response().with_status(status);
    for name in [header::WWW_AUTHENTICATE, header::ALLOW] {
        reworded
            .headers_mut()
            .extend(response.headers_mut().remove(&name).map(|value| (name, value)));
    }
    let challenge = reworded.headers_mut().get_mut(header::WWW_AUTHENTICATE);
    if let Some(basic) = challenge.filter(|it| it.as_bytes().starts_with(b"Basic")) {
        *basic = header::HeaderValue::from_static(CHALLENGE);
    }
    reworded
}

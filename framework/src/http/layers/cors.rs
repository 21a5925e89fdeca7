//! Cross-origin resource sharing.

use crate::http::group::Rank;
use crate::http::{
    Error, HeaderValue, IntoResponse, Method, Next, Request, Response, Router, StatusCode, header,
};

/// How long a browser may remember a preflight's answer.
const MAX_AGE_SECONDS: &str = "600";
const PREFLIGHT_VARIES: &str =
    "origin, access-control-request-method, access-control-request-headers";

/// Which web pages of other origins may read a router's answers; see [`Router::cors`]. Those may use
/// any method and send any header. None of its calls park.
#[derive(Clone, Debug)]
pub struct Cors {
    /// `None` allows any.
    origins: Option<Vec<HeaderValue>>,
    allows_credentials: bool,
    exposed: Option<HeaderValue>,
}

impl Cors {
    /// Pages of these origins, such as `https://shop.example.com`.
    ///
    /// # Panics
    /// If one is not a scheme and a host, with perhaps a port.
    #[track_caller]
    pub fn origins(origins: impl IntoIterator<Item: AsRef<str>>) -> Cors {
        let mut allowed = Vec::new();
        for origin in origins {
            let text = origin.as_ref().trim_end_matches('/').to_ascii_lowercase();
            let host = text.split_once("://").map(|(_, authority)| authority);
            let host = host.and_then(crate::http::authority::host_name);
            let is_origin = host.is_some_and(|host| !host.is_empty() && !host.contains('*'));
            assert!(is_origin, "{text:?} is not an origin like https://shop.example.com");
            allowed.push(text.parse().expect("an origin is a valid header"));
        }
        Cors { origins: Some(allowed), ..Cors::any_origin() }
    }

    /// Every page, as suits a public API.
    pub fn any_origin() -> Cors {
        Cors { origins: None, allows_credentials: false, exposed: None }
    }

    /// Lets the pages use their visitors' cookies and logins.
    ///
    /// # Panics
    /// After [`any_origin`](Self::any_origin), as any site could then act as its visitors.
    #[track_caller]
    pub fn credentials(self) -> Cors {
        assert!(self.origins.is_some(), "credentials need a list of origins; use Cors::origins");
        Cors { allows_credentials: true, ..self }
    }

    /// Lets the pages read these headers of a response, beside the few that they always may.
    ///
    /// # Panics
    /// If a name has a character that no header can have.
    #[track_caller]
    pub fn expose(self, names: &[&str]) -> Cors {
        Cors { exposed: Some(names.join(", ").parse().expect("these are header names")), ..self }
    }

    /// What to send as `Access-Control-Allow-Origin`.
    fn permission(&self, request: &Request<'_>) -> Option<HeaderValue> {
        let Some(origins) = &self.origins else { return Some(HeaderValue::from_static("*")) };
        let origin = request.header("origin")?;
        origins.iter().find(|allowed| *allowed == origin).cloned()
    }

    fn answer(&self, request: &mut Request<'_>, next: Next<'_>) -> Response {
        let permission = self.permission(request);
        // A browser holds back no WebSocket for its credentials, so the server has to.
        let head = request.head;
        let is_anonymous =
            || ["cookie", "authorization"].iter().all(|name| head.values(name).next().is_none());
        request.is_origin_allowed = permission.is_some()
            && request.header("upgrade").is_some()
            && (self.allows_credentials || is_anonymous());
        let is_preflight = request.method() == Method::OPTIONS
            && request.header("origin").is_some()
            && request.header("access-control-request-method").is_some();
        let mut response = match is_preflight {
            true => preflight(request, permission.is_some()),
            false => next.run(request),
        };
        let headers = response.headers_mut();
        // Also without an `Origin`, or a cache would give this answer to a page that has one.
        if self.origins.is_some() && !is_preflight {
            headers.append(header::VARY, HeaderValue::from_static("origin"));
        }
        if let Some(permission) = permission {
            headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, permission);
            if self.allows_credentials {
                let yes = HeaderValue::from_static("true");
                headers.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, yes);
            }
            if let Some(exposed) = &self.exposed {
                headers.append(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed.clone());
            }
        }
        response
    }
}

#[cold]
fn preflight(request: &Request<'_>, is_allowed: bool) -> Response {
    if !is_allowed {
        let message = "web pages of this origin may not use this API";
        return Error::new(StatusCode::FORBIDDEN, "cross_origin", message).into_response();
    }
    let mut response = Response::new(StatusCode::NO_CONTENT)
        .with_header(header::ACCESS_CONTROL_MAX_AGE, MAX_AGE_SECONDS)
        .with_header(header::VARY, PREFLIGHT_VARIES);
    for (asked, granted) in [
        ("access-control-request-method", header::ACCESS_CONTROL_ALLOW_METHODS),
        ("access-control-request-headers", header::ACCESS_CONTROL_ALLOW_HEADERS),
    ] {
        for value in request.head.values(asked) {
            response = response.with_header(&granted, value);
        }
    }
    response
}

impl Router {
    /// Answers browsers' preflights, and marks the responses that `cors` lets a page read, refusals
    /// included. Wherever this is called, it goes outside your own middleware.
    pub fn cors(self, cors: Cors) -> Router {
        self.layer(Rank::Cors, move |request, next| cors.answer(request, next))
    }
}

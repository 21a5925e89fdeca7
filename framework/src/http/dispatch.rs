//! From a request to its handler, through the middleware.

use std::any::Any;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use super::group::{Group, Layer, Rank};
use super::router::{Endpoint, Route};
use super::{
    Error, IntoResponse, Method, Request, Response, Router, StatusCode, TIMEOUT_HEADER, header,
};
use crate::runtime::{unwind_if_crashed, with_request_deadline};
use crate::time;

/// Where a request has been routed.
#[derive(Clone, Copy)]
pub(super) struct Destination<'a> {
    pub router: &'a Router,
    pub route: Option<&'a Route>,
    /// Whose group applies. For a method that the route lacks, it is another method's.
    endpoint: Option<&'a Endpoint>,
}

impl<'a> Destination<'a> {
    /// The innermost comes first.
    pub fn groups(self) -> impl Iterator<Item = &'a Group> {
        self.endpoint.map(|endpoint| &endpoint.group).into_iter().chain([&self.router.group])
    }
}

/// The rest of the chain behind one middleware.
pub struct Next<'a> {
    outer: &'a [Layer],
    inner: &'a [Layer],
    end: End<'a>,
}

#[derive(Clone, Copy)]
enum End<'a> {
    Handler(&'a Endpoint),
    NoHandler,
    /// None of the program's own code may run.
    Refusal(fn() -> Response),
}

impl<'a> Next<'a> {
    /// Runs the later middleware and the handler. Parks if they do.
    #[inline]
    pub fn run(self, request: &mut Request<'_>) -> Response {
        let run = || {
            let response = self.run_first(request);
            if response.is_failure() { settle(response, request) } else { response }
        };
        panic::catch_unwind(AssertUnwindSafe(run))
            .unwrap_or_else(|payload| report_panic(&*payload, request))
    }

    /// Merges the two lists as `Group::around` would.
    #[inline]
    fn take_layer(&mut self) -> Option<&'a Layer> {
        if let (Some(outer), Some(inner)) = (self.outer.first(), self.inner.first())
            && inner.rank != Rank::Custom
            && inner.rank <= outer.rank
        {
            if inner.rank == outer.rank {
                self.outer = &self.outer[1..];
            }
            return self.inner.split_off_first();
        }
        self.outer.split_off_first().or_else(|| self.inner.split_off_first())
    }

    #[inline]
    fn run_first(mut self, request: &mut Request<'_>) -> Response {
        while let Some(layer) = self.take_layer() {
            if layer.rank != Rank::Custom || !matches!(self.end, End::Refusal(_)) {
                return (layer.run)(request, self);
            }
        }
        match self.end {
            End::Refusal(refuse) => refuse(),
            _ if let Err(fault) = request.check_body() => fault.into_response(),
            End::Handler(endpoint) => (endpoint.handler)(request),
            End::NoHandler => no_handler(request),
        }
    }
}

/// Decides the answer to a failure, as it leaves the handler or the middleware where it arose.
#[cold]
fn settle(mut response: Response, request: &mut Request<'_>) -> Response {
    // The body's own fault is the true cause, whatever the handler made of it.
    if let Some(fault) = request.body.take_fault() {
        response = fault.into_response();
    }
    // A handler is cancelled by a stop, and also by a reset of its HTTP/2 stream.
    if response.error().is_some_and(|error| error.code() == "stopping") && request.is_client_gone()
    {
        response = super::departure::client_gone().into_response();
    }
    let mapped = response.error().and_then(|error| {
        let groups = || request.destination.into_iter().flat_map(Destination::groups);
        let maps = || groups().flat_map(|group| group.error_maps.iter().rev());
        error.causes().find_map(|cause| maps().find_map(|map| map(cause)))
    });
    let mut response = mapped.unwrap_or(response);
    if let Some(error) = response.take_error().filter(Error::is_unexpected) {
        if error.status() == StatusCode::GATEWAY_TIMEOUT {
            // Any caller can cause these, with a short `timeout-ms`.
            crate::log_limited!(log::Level::Warn, "{request:?} was late: {}", error.explanation());
        } else {
            log::error!("{request:?} failed: {}", error.explanation());
        }
    }
    response
}

#[cold]
fn report_panic(payload: &(dyn Any + Send), request: &mut Request<'_>) -> Response {
    unwind_if_crashed();
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or_default();
    settle(Error::internal(format_args!("it panicked: {text}")).into_response(), request)
}

#[cold]
fn no_handler(request: &Request<'_>) -> Response {
    let destination = request.destination.expect("it has been routed");
    let (method, path) = (request.method(), request.path());
    let is_routed = || destination.router.routes.iter().any(|route| route.find(method).is_some());
    if !super::STANDARD_METHODS.contains(&method.as_str()) && !is_routed() {
        let message = format!("this server has no method {method}");
        return Error::new(StatusCode::NOT_IMPLEMENTED, "not_implemented", message).into_response();
    }
    match destination.route {
        None if path == "*" => Response::new(StatusCode::OK),
        None => Error::not_found(format!("nothing is at {path}")).into_response(),
        Some(route) => {
            let allowed = route.allowed_methods();
            let message = format!("{path} takes {allowed}, not {method}");
            let error = Error::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message);
            error.into_response().with_header(header::ALLOW, allowed)
        }
    }
}

/// A preflight belongs to the group of the method that it asks about.
#[cold]
fn nearest_endpoint<'a>(route: &'a Route, request: &Request<'_>) -> Option<&'a Endpoint> {
    let asked = request.header("access-control-request-method").and_then(|name| name.parse().ok());
    asked.and_then(|method: Method| route.find(&method)).or(route.endpoints.first())
}

fn overloaded() -> Response {
    let message = "the server is too busy; try again later";
    let error = Error::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", message);
    error.into_response().with_header(header::RETRY_AFTER, "1")
}

fn bad_timeout() -> Response {
    Error::bad_request(format!("{TIMEOUT_HEADER} has to be a whole number")).into_response()
}

impl Router {
    /// A request that `is_shed` is refused, and only the framework's own layers see it.
    #[inline]
    pub(crate) fn answer<'a>(&'a self, request: &mut Request<'a>, is_shed: bool) -> Response {
        let mut destination = Destination { router: self, route: None, endpoint: None };
        let mut handler = None;
        if let Ok(found) = self.matcher.at(request.path()) {
            let route = &self.routes[*found.value];
            handler = route.find(request.method());
            if !request.is_framed || handler.is_some_and(|endpoint| endpoint.is_controller) {
                destination.route = Some(route);
                destination.endpoint = handler.or_else(|| nearest_endpoint(route, request));
                // Copying them shows in a profile, and most routes have none.
                if !found.params.is_empty() {
                    request.params = Some(found.params);
                }
            } else {
                handler = None;
            }
        }
        request.destination = Some(destination);
        let group = destination.endpoint.map(|endpoint| &endpoint.group);
        if let Some(bytes) = group.and_then(|own| own.max_body_bytes).or(self.group.max_body_bytes)
        {
            request.body.set_limit(bytes);
        }

        let mut end = handler.map_or(End::NoHandler, End::Handler);
        let mut limit = group.and_then(|own| own.deadline).or(self.group.deadline);
        if request.head.notes.has_timeout {
            // A gRPC call may have two. One that is malformed sorts first.
            let parse = |text| str::from_utf8(text).ok()?.trim().parse::<u64>().ok();
            match request.head.values(TIMEOUT_HEADER).map(parse).min().flatten() {
                Some(millis) => {
                    limit = limit.into_iter().chain([Duration::from_millis(millis)]).min()
                }
                None => end = End::Refusal(bad_timeout),
            }
        }
        if is_shed {
            end = End::Refusal(overloaded);
        }
        let inner = group.map_or(&[][..], |own| &own.layers);
        let next = Next { outer: &self.group.layers, inner, end };
        match limit {
            None => next.run(request),
            Some(limit) => run_within(limit, next, request),
        }
    }
}

#[inline(never)]
fn run_within(limit: Duration, next: Next<'_>, request: &mut Request<'_>) -> Response {
    with_request_deadline(time::now().checked_add(limit), || next.run(request))
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Next").finish_non_exhaustive()
    }
}

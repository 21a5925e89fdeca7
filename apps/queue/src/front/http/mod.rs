//! All that answers over HTTP and framed TCP: two APIs and the console, behind one guard.

mod caller;
mod console;
mod guard;
mod management;
mod v1;

use std::sync::Arc;

use plainsail::http::{Error, Next, Request, Response, Result, Router, StatusCode};

pub(crate) use caller::{Api, Listener};
pub(crate) use management::{prometheus_router, read_definitions};

pub(crate) fn router(api: &Arc<Api>) -> Router {
    let routes = v1::router(api).merge(management::router(api)).merge(console::router());
    let api = api.clone();
    routes
        .wrap(keep_room_for_operators)
        .wrap(guard::refuse_other_origins)
        .wrap(management::reword_refusals)
        .wrap(move |request, next| match request.path() {
            path if path == v1::OPENAPI_PATH || console::has(path) => next.run(request),
            path if management::needs_no_login(path) => next.run(request),
            _ => guard::log_in(&api.logins, request, next),
        })
}

/// A server that is full still takes a few connections, for finding out why. Workers do not get those.
fn keep_room_for_operators(request: &mut Request<'_>, next: Next<'_>) -> Result<Response> {
    let call = request.path().strip_prefix("/v1/");
    if request.is_spare() && call.is_some_and(|call| call != "about" && !call.starts_with("query"))
    {
        let (message, peer) = (super::amqp::SERVER_IS_FULL, guard::client_address(request));
        crate::access::refused!(peer:?; "{message}");
        return Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", message));
    }
    Ok(next.run(request))
}

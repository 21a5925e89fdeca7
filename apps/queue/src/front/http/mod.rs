//! All that answers over HTTP and framed TCP: two APIs and the console, behind one guard.

mod caller;
mod cluster;
mod console;
mod follower;
mod forward;
mod guard;
mod management;
mod slices;
mod v1;

use std::sync::Arc;

use plainsail::http::{Error, Next, Request, Response, Result, Router, StatusCode};

pub(crate) use caller::{Api, Listener, Station};
pub(crate) use follower::{Follower, Origin};
pub(crate) use management::read_definitions;

use crate::broker::BrokerHandle;
use crate::cluster::Node;

pub(crate) fn router(api: &Arc<Api>, node: Option<&Arc<Node>>) -> Router {
    let routes = v1::router(api).merge(management::router(api)).merge(console::router());
    let routes = node.into_iter().fold(routes, cluster::add_removal);
    let (api, broker) = (api.clone(), api.broker.clone());
    let guarded = routes
        .wrap(move |request, next| admit(&broker, request, next))
        .wrap(keep_room_for_operators)
        .wrap(guard::refuse_other_origins)
        .wrap(management::reword_refusals)
        .wrap(move |request, next| match request.path() {
            path if path == v1::OPENAPI_PATH || console::has(path) => next.run(request),
            path if management::needs_no_login(path) => next.run(request),
            _ => guard::log_in(&api.logins, request, next),
        });
    node.into_iter().fold(guarded, cluster::amend)
}

/// For a port of its own, on which nobody logs in.
pub(crate) fn prometheus_router(api: &Arc<Api>, node: Option<&Arc<Node>>) -> Router {
    let routes = management::prometheus_router(api);
    let Some(node) = node.cloned() else { return routes };
    routes.wrap(move |request, next| cluster::add_metrics(&node, request, next))
}

/// Has a large request wait its turn, and gives it a claim, which lasts until the reply has been sent.
fn admit(broker: &BrokerHandle, request: &mut Request<'_>, next: Next<'_>) -> Result<Response> {
    super::turnstile::pass(request.content_length().unwrap_or(0) as usize)?;
    request.extensions_mut().insert(Arc::new(broker.claim_for_reply()));
    Ok(next.run(request))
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

//! Queues and exchanges.

use plainsail::http::{Error, Method, Response, Result, StatusCode};
use serde_json::Value;

use super::forms::Declaration;
use super::{Call, Route, done, first, json, stored};
use crate::access::Tag::Management;
use crate::broker::port::Request;
use crate::broker::reports;

pub(super) const ROUTES: &[Route] = &[
    (Method::GET, "/queues", Management, list_queues),
    (Method::GET, "/queues/detailed", Management, list_queues),
    (Method::GET, "/queues/{vhost}", Management, list_queues),
    (Method::GET, "/queues/{vhost}/{queue}", Management, |call| json(queue(call)?)),
    (Method::PUT, "/queues/{vhost}/{queue}", Management, |call| {
        let form = call.body::<Declaration>()?.requested(call.name("queue")?);
        let (definition, is_new) =
            (form.queue().map_err(Error::bad_request)?, is_missing(queue(call))?);
        call.session()?
            .ask(Request::DeclareQueue { definition, passive: false })
            .map(|_| stored(is_new))
    }),
    (Method::DELETE, "/queues/{vhost}/{queue}", Management, |call| {
        let (name, if_unused, if_empty) =
            (call.name("queue")?, call.is_set("if-unused"), call.is_set("if-empty"));
        queue(call)?;
        call.session()?
            .ask(Request::DeleteQueue { name, if_unused, if_empty, awaited: Default::default() })
            .map(done)
    }),
    (Method::DELETE, "/queues/{vhost}/{queue}/contents", Management, |call| {
        call.session()?
            .ask(Request::PurgeQueue { name: call.name("queue")?, awaited: Default::default() })
            .map(done)
    }),
    (Method::GET, "/exchanges", Management, list_exchanges),
    (Method::GET, "/exchanges/{vhost}", Management, list_exchanges),
    (Method::GET, "/exchanges/{vhost}/{source}", Management, |call| {
        json(exchange(call, "source")?)
    }),
    (Method::PUT, "/exchanges/{vhost}/{source}", Management, |call| {
        let form = call.body::<Declaration>()?.requested(call.name("source")?);
        let (definition, is_new) =
            (form.exchange().map_err(Error::bad_request)?, is_missing(exchange(call, "source"))?);
        call.session()?
            .ask(Request::DeclareExchange { definition, passive: false })
            .map(|_| stored(is_new))
    }),
    (Method::DELETE, "/exchanges/{vhost}/{source}", Management, |call| {
        let (name, if_unused) = (call.exchange("source")?, call.is_set("if-unused"));
        exchange(call, "source")?;
        call.session()?.ask(Request::DeleteExchange { name, if_unused }).map(done)
    }),
];

fn is_missing(found: Result<Value>) -> Result<bool> {
    match found {
        Err(error) if error.status() == StatusCode::NOT_FOUND => Ok(true),
        found => found.map(|_| false),
    }
}

fn list_queues(call: &mut Call<'_, '_>) -> Result<Response> {
    let vhost = call.optional("vhost");
    call.list(
        call.caller
            .ask(move |owners, user| reports::queue_infos(owners, user, vhost.as_deref()))?,
    )
}

pub(super) fn queue(call: &Call<'_, '_>) -> Result<Value> {
    let (vhost, name) = (call.name("vhost")?, call.name("queue")?);
    let (queue, consumers) = call.caller.ask(move |owners, user| {
        Ok((
            reports::one_queue_info(owners, user, &vhost, &name)?,
            reports::consumer_infos(owners, user, Some(&vhost), Some(&name))?,
        ))
    })?;
    let mut queue = serde_json::to_value(queue)?;
    queue["consumer_details"] = serde_json::to_value(consumers)?;
    Ok(queue)
}

fn list_exchanges(call: &mut Call<'_, '_>) -> Result<Response> {
    let vhost = call.optional("vhost");
    call.list(
        call.caller
            .ask(move |owners, user| reports::exchange_infos(owners, user, vhost.as_deref()))?,
    )
}

/// The one that this part of the path names.
pub(super) fn exchange(call: &Call<'_, '_>, part: &str) -> Result<Value> {
    let (vhost, name) = (call.name("vhost")?, call.exchange(part)?);
    let all =
        call.caller.ask(move |owners, user| reports::exchange_infos(owners, user, Some(&vhost)))?;
    Ok(serde_json::to_value(first(
        all.iter().find(|it| it.thing.name == name),
        "exchange",
        &name,
    )?)?)
}

//! Queues and exchanges.

use plainsail::http::{Error, Method, Response, Result, StatusCode};
use serde::Serialize;

use super::forms::Declaration;
use super::{Call, Route, clients, done, first, json, json_text, stored};
use crate::access::Tag::Management;
use crate::access::User;
use crate::broker::Owners;
use crate::broker::port::{Halt, Request};
use crate::broker::reports::{self, ConsumerInfo, ExchangeInfo, QueueInfo};
use crate::front::http::caller::Caller;
use crate::front::http::slices::aside;
use crate::model::{InVhost, QueueKey};

pub(super) const ROUTES: &[Route] = &[
    (Method::GET, "/queues", Management, list_queues),
    (Method::GET, "/queues/detailed", Management, list_queues),
    (Method::GET, "/queues/{vhost}", Management, list_queues),
    (Method::GET, "/queues/{vhost}/{queue}", Management, queue_with_consumers),
    (Method::PUT, "/queues/{vhost}/{queue}", Management, |call| {
        let form = call.body::<Declaration>()?.requested(call.name("queue")?);
        let (definition, is_new) =
            (form.queue().map_err(Error::bad_request)?, is_missing(queue(call))?);
        call.open_channel()?
            .ask(Request::DeclareQueue { definition, passive: false })
            .map(|_| stored(is_new))
    }),
    (Method::DELETE, "/queues/{vhost}/{queue}", Management, |call| {
        let (name, if_unused, if_empty) =
            (call.name("queue")?, call.is_set("if-unused"), call.is_set("if-empty"));
        queue(call)?;
        call.open_channel()?
            .ask(Request::DeleteQueue { name, if_unused, if_empty, awaited: Default::default() })
            .map(done)
    }),
    (Method::DELETE, "/queues/{vhost}/{queue}/contents", Management, |call| {
        call.open_channel()?
            .ask(Request::PurgeQueue { name: call.name("queue")?, awaited: Default::default() })
            .map(done)
    }),
    (Method::GET, "/exchanges", Management, list_exchanges),
    (Method::GET, "/exchanges/{vhost}", Management, list_exchanges),
    (Method::GET, "/exchanges/{vhost}/{source}", Management, |call| json(exchange(call)?)),
    (Method::PUT, "/exchanges/{vhost}/{source}", Management, |call| {
        let form = call.body::<Declaration>()?.requested(call.name("source")?);
        let (definition, is_new) =
            (form.exchange().map_err(Error::bad_request)?, is_missing(exchange(call))?);
        call.open_channel()?
            .ask(Request::DeclareExchange { definition, passive: false })
            .map(|_| stored(is_new))
    }),
    (Method::DELETE, "/exchanges/{vhost}/{source}", Management, |call| {
        let (name, if_unused) = (call.exchange("source")?, call.is_set("if-unused"));
        exchange(call)?;
        call.open_channel()?.ask(Request::DeleteExchange { name, if_unused }).map(done)
    }),
];

fn is_missing<T>(found: Result<T>) -> Result<bool> {
    match found {
        Err(error) if error.status() == StatusCode::NOT_FOUND => Ok(true),
        found => found.map(|_| false),
    }
}

/// Sorts by vhost, and then by name.
pub(super) fn by_name<T: Send>(
    mut rows: Vec<InVhost<T>>,
    name: fn(&T) -> &str,
) -> Result<Vec<InVhost<T>>> {
    aside(rows.len(), || {
        rows.sort_by(|a, b| (&a.vhost, name(&a.thing)).cmp(&(&b.vhost, name(&b.thing))))
    })?;
    Ok(rows)
}

/// Of one vhost or all, in no particular order.
pub(super) fn queues(
    caller: &Caller<'_>,
    vhost: Option<String>,
) -> Result<Vec<InVhost<QueueInfo>>> {
    caller.gather(
        move |owners, user| reports::queue_keys(owners, user, vhost.as_deref()),
        reports::queue_info,
    )
}

fn list_queues(call: &mut Call<'_, '_>) -> Result<Response> {
    call.list(by_name(queues(&call.caller, call.optional("vhost"))?, |it| &it.definition.name)?)
}

fn queue(call: &Call<'_, '_>) -> Result<InVhost<QueueInfo>> {
    let found = call.caller.gather(finder_of_queue(call)?, reports::queue_info)?;
    first(found, "queue", &call.name("queue")?)
}

fn finder_of_queue(
    call: &Call<'_, '_>,
) -> Result<impl Fn(&Owners, &User) -> Result<Vec<QueueKey>, Halt> + use<>> {
    let (vhost, name) = (call.name("vhost")?, call.name("queue")?);
    Ok(move |owners: &_, user: &_| Ok(vec![reports::queue_key(owners, user, &vhost, &name)?]))
}

fn queue_with_consumers(call: &mut Call<'_, '_>) -> Result<Response> {
    #[derive(Serialize)]
    struct Page {
        #[serde(flatten)]
        queue: InVhost<QueueInfo>,
        consumer_details: Vec<ConsumerInfo>,
    }
    let mut page = Page {
        queue: queue(call)?,
        consumer_details: clients::consumers(call, finder_of_queue(call)?)?,
    };
    // They are from two moments, and should agree.
    page.queue.thing.consumers = page.consumer_details.len();
    Ok(json_text(aside(page.consumer_details.len(), move || serde_json::to_string(&page))??))
}

/// Of the path's vhost or all, by name.
pub(super) fn exchanges(call: &Call<'_, '_>) -> Result<Vec<InVhost<ExchangeInfo>>> {
    let vhost = call.optional("vhost");
    let find = move |owners: &_, user: &_| reports::exchange_keys(owners, user, vhost.as_deref());
    by_name(call.caller.gather(find, reports::exchange_info)?, |it| &it.definition.name)
}

fn list_exchanges(call: &mut Call<'_, '_>) -> Result<Response> {
    call.list(exchanges(call)?)
}

fn exchange(call: &Call<'_, '_>) -> Result<Option<InVhost<ExchangeInfo>>> {
    let (vhost, name) = (call.name("vhost")?, call.exchange("source")?);
    call.caller.ask(move |owners, user| {
        let key = reports::exchange_key(owners, user, &vhost, &name)?;
        Ok(reports::exchange_info(owners, key))
    })
}

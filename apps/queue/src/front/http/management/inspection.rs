//! What RabbitMQ's API lacks: browsing, trying a route, and the coroutines.

use plainsail::http::{Error, Method, Response, Result};
use serde::Deserialize;
use serde_json::Value;

use super::messages::{self, COUNT_MAX, Encoding, Envelope};
use super::{Call, Route, json, json_text, rows};
use crate::access::Tag::{Administrator, Management};
use crate::broker::reports::{self, Browsing, Reached, Seen};
use crate::front::http::slices::{aside, aside_if_large};
use crate::model::Message;

pub(super) const ROUTES: &[Route] = &[
    (Method::GET, "/queues/{vhost}/{queue}/messages", Management, browse),
    (Method::POST, "/exchanges/{vhost}/{source}/route", Management, try_route),
    (Method::GET, "/coroutines", Administrator, |_| json(plainsail::dump()?)),
];

fn try_route(call: &mut Call<'_, '_>) -> Result<Response> {
    let (vhost, envelope) = (call.name("vhost")?, call.body::<Envelope>()?);
    let (message, _) = envelope.encode(call, &[])?;
    let Reached { hops, bindings, queues } =
        call.caller.ask(move |owners, user| reports::try_route(owners, user, &vhost, &message))?;
    Ok(json_text(aside(hops.len() + bindings.len(), move || {
        let bindings: Vec<_> = bindings.into_iter().map(rows::Binding).collect();
        serde_json::json!({"hops": hops, "bindings": bindings, "queues": queues}).to_string()
    })?))
}

#[derive(Deserialize)]
struct Look {
    #[serde(default)]
    offset: u64,
    count: Option<u64>,
    #[serde(default)]
    encoding: Encoding,
    truncate: Option<usize>,
}

fn browse(call: &mut Call<'_, '_>) -> Result<Response> {
    let (vhost, queue, look) =
        (call.name("vhost")?, call.name("queue")?, call.request.query::<Look>()?);
    let count = look.count.unwrap_or(10);
    if count == 0 || count.saturating_add(look.offset) > COUNT_MAX {
        return Err(Error::bad_request(format!(
            "count starts at 1, and with offset it has to stay within {COUNT_MAX}"
        )));
    }
    let mut browsing = Browsing::new(look.offset, count, look.truncate.unwrap_or(usize::MAX));
    let claim = call.caller.claim.clone();
    let seen = call.caller.ask(move |owners, user| {
        reports::browse(owners, user, &vhost, &queue, (&mut browsing, &claim))
    })?;
    let show = |Seen { id, requeues, message, body_bytes, redelivered }| {
        let mut fields = messages::show(&Message::view(&message), look.encoding, None);
        (fields["payload_bytes"], fields["redelivered"]) = (body_bytes.into(), redelivered.into());
        (fields["id"], fields["delivery_count"]) = (format!("{id:016x}").into(), requeues.into());
        fields
    };
    let write = || serde_json::to_string(&seen.into_iter().map(show).collect::<Vec<Value>>());
    Ok(json_text(aside_if_large(&call.caller, write)??))
}

//! Publishing one message, and getting a few.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use plainsail::http::{Error, Method, Response, Result, StatusCode};
use plainsail_amqp::wire::PropertiesView;
use serde::Deserialize;
use serde_json::{Value, json};

use super::channel::{Heard, Taken};
use super::{Call, Route, forms, json, json_text, properties};
use crate::access::Tag::Management;
use crate::broker::port::{Action, Publication, Request, Verdict};
use crate::front::http::slices::aside_if_large;
use crate::front::limits::MessageLimits;
use crate::model::Message;

pub(super) const COUNT_MAX: u64 = 10_000;
/// A `get` stops short of its count once it has this much.
const GET_BYTES_MAX: usize = 16 << 20;

pub(super) const ROUTES: &[Route] = &[
    (Method::POST, "/exchanges/{vhost}/{source}/publish", Management, publish),
    (Method::POST, "/exchanges/{vhost}//publish", Management, publish),
    (Method::POST, "/queues/{vhost}/{queue}/get", Management, get),
];

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Encoding {
    /// Text where that is possible.
    #[default]
    #[serde(alias = "auto")]
    String,
    Base64,
}

/// All of a message but its exchange, which is in the path, and its body.
#[derive(Deserialize)]
pub(super) struct Envelope {
    routing_key: String,
    #[serde(default)]
    properties: Value,
}

impl Envelope {
    /// Returns the message, and whether it is persistent.
    pub fn encode(&self, call: &Call<'_, '_>, body: &[u8]) -> Result<(Vec<u8>, bool)> {
        forms::check_key(&self.routing_key).map_err(Error::bad_request)?;
        let encoded = properties::encode(&self.properties);
        let encoded =
            encoded.map_err(|problem| Error::bad_request(format!("properties: {problem}")))?;
        let (view, mut message) = (PropertiesView::scan(&encoded)?, Vec::new());
        Message::begin(
            &mut message,
            call.exchange("source")?.as_bytes(),
            self.routing_key.as_bytes(),
        );
        MessageLimits::new(&call.caller.user, &call.caller.api.config)
            .check(body.len() as u64, &view)
            .and_then(|()| Message::set_properties(&mut message, &encoded, &view))
            .map_err(|error| Error::bad_request(error.text))?;
        message.extend_from_slice(body);
        Ok((message, view.is_persistent()))
    }
}

#[derive(Deserialize)]
struct Publish {
    #[serde(flatten)]
    envelope: Envelope,
    payload: String,
    #[serde(default)]
    payload_encoding: Encoding,
}

fn publish(call: &mut Call<'_, '_>) -> Result<Response> {
    let form: Publish = call.body()?;
    let body = match form.payload_encoding {
        Encoding::String => form.payload.into_bytes(),
        Encoding::Base64 => STANDARD
            .decode(form.payload)
            .map_err(|error| Error::bad_request(format!("payload: {error}")))?,
    };
    let (message, is_persistent) = form.envelope.encode(call, &body)?;
    let channel = call.open_channel()?;
    channel.ask(Request::SelectConfirms)?;
    let publication = Publication { message: message.into(), is_persistent, is_mandatory: true };
    channel.send(Action::Publish(publication))?;
    match channel.hear()? {
        Heard::Confirmed { is_refused: true } => Err(Error::new(
            StatusCode::BAD_REQUEST,
            "queue_full",
            "a queue is full, and has refused the message",
        )),
        heard => json(json!({"routed": matches!(heard, Heard::Confirmed { .. })})),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum AckMode {
    AckRequeueTrue,
    AckRequeueFalse,
    RejectRequeueTrue,
    RejectRequeueFalse,
}

#[derive(Deserialize)]
struct Get {
    #[serde(deserialize_with = "number")]
    count: Option<u64>,
    ackmode: AckMode,
    #[serde(default)]
    encoding: Encoding,
    #[serde(default, deserialize_with = "number")]
    truncate: Option<u64>,
}

/// Some tools send a number as a string.
fn number<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    let value = Value::deserialize(input)?;
    let number = value.as_u64().or_else(|| value.as_str()?.parse().ok());
    number.map(Some).ok_or_else(|| serde::de::Error::custom("expected a whole number"))
}

pub(super) fn check_count(count: Option<u64>) -> Result<u64> {
    let count = count.filter(|count| (1..=COUNT_MAX).contains(count));
    count.ok_or_else(|| Error::bad_request(format!("count has to be from 1 to {COUNT_MAX}")))
}

fn get(call: &mut Call<'_, '_>) -> Result<Response> {
    let (queue, form) = (call.name("queue")?, call.body::<Get>()?);
    let count = check_count(form.count)?;
    let (channel, mut taken, mut bytes) = (call.open_channel()?, Vec::new(), 0);
    while (taken.len() as u64) < count
        && bytes < GET_BYTES_MAX
        && (bytes == 0 || call.caller.claim.cover(bytes + 1).is_ok())
        && let Heard::Got(Taken { mut message, redelivered, remaining }) =
            channel.ask(Request::Get { queue: queue.clone(), auto_ack: false })?
    {
        bytes += message.remaining();
        if call.caller.claim.cover(bytes).is_err() {
            let claim = call.caller.claim.clone();
            // Or two could wait for each other.
            claim.release();
            call.caller.ask(move |_, _| Ok(claim.cover(bytes)?))?;
        }
        taken.push((message.take(usize::MAX).map_err(Error::internal)?, redelivered, remaining));
    }
    let describe = |(message, redelivered, remaining): (Bytes, bool, u64)| {
        let mut fields = show(&Message::view(&message), form.encoding, form.truncate);
        (fields["redelivered"], fields["message_count"]) = (redelivered.into(), remaining.into());
        fields
    };
    let write = || serde_json::to_string(&Vec::from_iter(taken.into_iter().map(describe)));
    // Before the verdict, as this can fail.
    let text = aside_if_large(&call.caller, write)??;
    let verdict = match form.ackmode {
        AckMode::AckRequeueTrue | AckMode::RejectRequeueTrue => Verdict::Requeue,
        AckMode::AckRequeueFalse => Verdict::Ack,
        AckMode::RejectRequeueFalse => Verdict::Discard,
    };
    channel.send(Action::Settle { tag: 0, multiple: true, verdict })?;
    channel.ask(Request::Close)?;
    Ok(json_text(text))
}

pub(super) fn show(message: &Message<'_>, encoding: Encoding, truncate: Option<u64>) -> Value {
    let length = truncate.map_or(usize::MAX, |length| length as usize).min(message.body.len());
    let (payload_encoding, payload) = match str::from_utf8(message.body) {
        Ok(text) if encoding == Encoding::String => {
            ("string", text[..text.floor_char_boundary(length)].into())
        }
        _ => ("base64", STANDARD.encode(&message.body[..length])),
    };
    json!({
        "exchange": String::from_utf8_lossy(message.exchange),
        "routing_key": String::from_utf8_lossy(message.routing_key),
        "properties": properties::decode(message),
        "payload": payload,
        "payload_encoding": payload_encoding,
        "payload_bytes": message.body.len(),
    })
}

//! Messages between JSON and the form that the broker keeps, which is AMQP's.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use plainsail::http::{Error, Result, StatusCode};
use plainsail_amqp::wire::{PropertiesEditor, TextProperty};
use serde_json::{Map, Value};

use super::input::{self, MESSAGES_MAX, bad_field};
use crate::access::DEFAULT_EXCHANGE;
use crate::broker::flows::push::{Push, Pushes, Target};
use crate::broker::flows::transactions::pull::Pulled;
use crate::client::types::{self, Received};
use crate::config::Config;
use crate::model::{Message, TTL_MS_MAX};
use crate::tables;

const HEADERS_MAX: usize = 1000;
/// Encoded properties: the flag for `delivery-mode`, and its value for persistence.
const PERSISTENT: [u8; 3] = [0x10, 0, 2];
const PRIORITY_FLAG: u8 = 0x08;

/// The properties that a push may set. The others have fields of their own, or are the server's to set.
const SETTABLE: [&str; 7] = [
    "content_type",
    "content_encoding",
    "correlation_id",
    "reply_to",
    "expiration",
    "type",
    "app_id",
];

/// `place` is the path in the request to the object that has `queue` and `messages`.
pub(super) fn to_queue(place: &str, batch: &types::Batch, config: &Config) -> Result<Pushes> {
    let types::Batch { queue, messages } = batch;
    input::name(&format!("{place}queue"), queue)?;
    let messages = encode(place, (None, queue), messages, config)?;
    Ok(Pushes { target: Target::Queue(queue.clone()), messages })
}

/// Likewise, for one that has `exchange`.
pub(super) fn to_exchange(
    place: &str,
    batch: &types::Publication,
    config: &Config,
) -> Result<Pushes> {
    let types::Publication { exchange, routing_key, mandatory, messages } = batch;
    let exchange = if exchange == DEFAULT_EXCHANGE { "" } else { exchange };
    if !exchange.is_empty() {
        input::name(&format!("{place}exchange"), exchange)?;
    }
    let routing_key = routing_key.as_deref().unwrap_or_default();
    input::short_text(&format!("{place}routing_key"), routing_key)?;
    let messages = encode(place, (Some(exchange), routing_key), messages, config)?;
    let target =
        Target::Exchange { name: exchange.into(), is_mandatory: mandatory.unwrap_or(true) };
    Ok(Pushes { target, messages })
}

fn encode(
    place: &str,
    (exchange, routing_key): (Option<&str>, &str),
    messages: &[types::Message],
    config: &Config,
) -> Result<Vec<Push>> {
    input::within(
        &format!("the length of {place}messages"),
        Some(messages.len() as u64),
        1..=MESSAGES_MAX,
    )?;
    let encode_one = |(index, message): (usize, &types::Message)| {
        let field = |name: &str| format!("{place}messages[{index}]{name}");
        let body: Cow<'_, [u8]> = match (&message.body, &message.body_base64) {
            (Some(text), None) => text.as_bytes().into(),
            (None, Some(encoded)) => STANDARD
                .decode(encoded)
                .map_err(|error| bad_field(&field(".body_base64"), error))?
                .into(),
            _ => return Err(bad_field(&field(""), "give either body or body_base64")),
        };
        if body.len() > config.max_message_bytes {
            let text = format!(
                "{}: a body may have at most {} bytes",
                field(""),
                config.max_message_bytes
            );
            return Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", text));
        }
        if message.delay_ms.is_some() {
            input::within(&field(".delay_ms"), message.delay_ms, 0..=TTL_MS_MAX)?;
        }
        message.id.iter().try_for_each(|id| input::new_name(&field(".id"), id))?;
        if let Some(own_key) = &message.routing_key {
            input::short_text(&field(".routing_key"), own_key)?;
            if exchange.is_none() {
                return Err(bad_field(&field(".routing_key"), "it is only for /v1/publish"));
            }
        }
        let routing_key = message.routing_key.as_deref().unwrap_or(routing_key);
        let properties =
            properties_of(message).map_err(|(name, problem)| bad_field(&field(name), problem))?;
        let mut whole = Message {
            exchange: exchange.unwrap_or_default().as_bytes(),
            routing_key: routing_key.as_bytes(),
            properties: &properties,
            body: &body,
            ..Message::default()
        };
        // An exchange routes by CC headers too, and an expiration is a TTL.
        let head;
        if exchange.is_some() || !message.amqp.is_empty() {
            head = head_as_published(&whole).map_err(|error| bad_field(&field(""), error))?;
            whole = Message { body: &body, ..Message::view(&head) };
        }
        Ok(Push {
            message: whole.encode().into(),
            id: message.id.clone(),
            delay_ms: message.delay_ms.unwrap_or(0),
        })
    };
    messages.iter().enumerate().map(encode_one).collect()
}

fn head_as_published(message: &Message<'_>) -> Result<Vec<u8>, crate::model::Error> {
    let mut head = Vec::new();
    Message::begin(&mut head, message.exchange, message.routing_key);
    Message::set_properties(&mut head, message.properties, &message.scan()).map(|()| head)
}

/// Fails with the field at fault, and its problem.
fn properties_of(message: &types::Message) -> Result<Cow<'static, [u8]>, (&'static str, String)> {
    let mut basic = Cow::Borrowed(&PERSISTENT[..]);
    if let Some(priority) = message.priority {
        basic.to_mut()[0] |= PRIORITY_FLAG;
        basic.to_mut().push(priority);
    }
    if message.id.is_none() && message.headers.is_none() && message.amqp.is_empty() {
        return Ok(basic);
    }
    let mut editor = PropertiesEditor::new(&basic).expect("they are well formed");
    editor
        .set_text(TextProperty::MessageId, message.id.as_deref().map(str::as_bytes))
        .expect("it has been checked");
    for (name, text) in &message.amqp {
        let known =
            tables::TEXT_PROPERTIES.iter().find(|it| it.0 == name && SETTABLE.contains(&it.0));
        let unknown = || (".amqp", format!("{name:?} is not one of {}", SETTABLE.join(", ")));
        editor
            .set_text(known.ok_or_else(unknown)?.1, Some(text.as_bytes()))
            .map_err(|_| (".amqp", format!("{name} may have at most 255 bytes")))?;
    }
    if let Some(headers) = &message.headers {
        set_headers(&mut editor, headers).map_err(|problem| (".headers", problem))?;
    }
    let encoded = tables::check_properties_size(editor.encode());
    encoded.map(Cow::from).map_err(|problem| (".headers", problem))
}

fn set_headers(
    editor: &mut PropertiesEditor<'_>,
    headers: &Map<String, Value>,
) -> Result<(), String> {
    if headers.len() > HEADERS_MAX {
        return Err(format!("there may be at most {HEADERS_MAX}"));
    }
    for (name, value) in &tables::from_json(headers)? {
        editor.set_header(name.as_str(), value).map_err(|error| error.to_string())?;
    }
    Ok(())
}

pub(super) fn decode(Pulled { queue, message, redelivered, attempt, offset }: Pulled) -> Received {
    let message = Message::view(&message);
    let types::Message { body, body_base64, .. } = message.body.to_vec().into();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let (headers, id, priority, mut amqp) = Default::default();
    if !message.exchange.is_empty() || message.routing_key != queue.as_bytes() {
        amqp = BTreeMap::from([
            ("exchange".into(), text(message.exchange)),
            ("routing_key".into(), text(message.routing_key)),
        ]);
    }
    let mut received = Received {
        queue,
        body,
        body_base64,
        headers,
        redelivered,
        attempt,
        id,
        priority,
        offset,
        amqp,
    };
    if message.properties != PERSISTENT {
        let properties = message.edit();
        received.headers = tables::headers_to_json(&properties);
        received.id = properties.text(TextProperty::MessageId).map(text);
        received.priority = message.scan().priority;
        let shown = tables::TEXT_PROPERTIES
            .iter()
            .filter(|(_, which)| {
                !matches!(which, TextProperty::MessageId | TextProperty::Expiration)
            })
            .filter_map(|&(name, which)| Some((name.into(), text(properties.text(which)?))));
        received.amqp.extend(shown);
    }
    received
}

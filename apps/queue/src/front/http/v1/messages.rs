//! Messages between JSON and the form that the broker keeps, which is AMQP's.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use plainsail::http::{Error, Result, StatusCode};
use plainsail_amqp::wire::{PropertiesEditor, TextProperty};

use super::input::{self, MESSAGES_MAX, bad_field};
use crate::broker::flows::push::Push;
use crate::broker::flows::transactions::pull::Pulled;
use crate::client::types::{self, Received};
use crate::config::Config;
use crate::model::{Message, TTL_MS_MAX};
use crate::tables;

const HEADERS_MAX: usize = 1000;
/// Encoded properties: the flag for `delivery-mode`, and its value for persistence.
const PERSISTENT: [u8; 3] = [0x10, 0, 2];
const PRIORITY_FLAG: u8 = 0x08;

/// `place` is the path in the request to the object that has `queue` and `messages`.
pub(super) fn encode(
    place: &str,
    queue: &str,
    messages: &[types::Message],
    config: &Config,
) -> Result<Vec<Push>> {
    input::name(&format!("{place}queue"), queue)?;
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
        let properties =
            properties_of(message).map_err(|problem| bad_field(&field(".headers"), problem))?;
        let whole = Message {
            routing_key: queue.as_bytes(),
            properties: &properties,
            body: &body,
            ..Message::default()
        };
        Ok(Push {
            message: whole.encode().into(),
            id: message.id.clone(),
            delay_ms: message.delay_ms.unwrap_or(0),
        })
    };
    messages.iter().enumerate().map(encode_one).collect()
}

fn properties_of(message: &types::Message) -> Result<Cow<'static, [u8]>, String> {
    let mut basic = Cow::Borrowed(&PERSISTENT[..]);
    if let Some(priority) = message.priority {
        basic.to_mut()[0] |= PRIORITY_FLAG;
        basic.to_mut().push(priority);
    }
    if message.id.is_none() && message.headers.is_none() {
        return Ok(basic);
    }
    let mut editor = PropertiesEditor::new(&basic).expect("they are well formed");
    editor
        .set_text(TextProperty::MessageId, message.id.as_deref().map(str::as_bytes))
        .expect("it has been checked");
    if let Some(headers) = &message.headers {
        if headers.len() > HEADERS_MAX {
            return Err(format!("there may be at most {HEADERS_MAX}"));
        }
        for (name, value) in &tables::from_json(headers)? {
            editor.set_header(name.as_str(), value).map_err(|error| error.to_string())?;
        }
    }
    tables::check_properties_size(editor.encode()).map(Cow::from)
}

pub(super) fn decode(Pulled { queue, message, redelivered, offset }: Pulled) -> Received {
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
    let mut received =
        Received { queue, body, body_base64, headers, redelivered, id, priority, offset, amqp };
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

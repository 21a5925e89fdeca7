//! Messages on their way in and out.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::{JsonSchema, Schema, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Map, Value};

/// A message to push. In JSON, a string alone stands for one with only a `body`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schemars(transform = allow_string)]
pub struct Message {
    /// The body, if it is text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// The body, in place of `body`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_base64: Option<String>,
    /// AMQP consumers get these as headers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers: Option<Map<String, Value>>,
    /// A second push of this id to the same queue, within the window, stores nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// AMQP's priority.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<u8>,
    /// Nobody gets it until this long after it is stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay_ms: Option<u64>,
    /// When it goes through an exchange, in place of the call's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routing_key: Option<String>,
    /// AMQP's `content_type`, `content_encoding`, `correlation_id`, `reply_to`, `expiration`, `type`
    /// and `app_id`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub amqp: BTreeMap<String, String>,
}

fn allow_string(schema: &mut Schema) {
    *schema = json_schema!({"anyOf": [{"type": "string"}, schema]});
}

impl Serialize for Message {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Message::serialize(self, serializer)
    }
}

/// By hand, because an untagged enum would hide which field is wrong.
impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct StringOrObject;
        impl<'de> de::Visitor<'de> for StringOrObject {
            type Value = Message;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a string, or an object with a body")
            }

            fn visit_str<E>(self, body: &str) -> Result<Message, E> {
                Ok(body.into())
            }

            fn visit_map<A: de::MapAccess<'de>>(self, object: A) -> Result<Message, A::Error> {
                Message::deserialize(MapAccessDeserializer::new(object))
            }
        }
        deserializer.deserialize_any(StringOrObject)
    }
}

/// A body as `body` if it is UTF-8, and else as `body_base64`.
fn either_body(bytes: Vec<u8>) -> (Option<String>, Option<String>) {
    String::from_utf8(bytes).map_or_else(
        |binary| (None, Some(STANDARD.encode(binary.as_bytes()))),
        |text| (Some(text), None),
    )
}

impl From<Vec<u8>> for Message {
    fn from(bytes: Vec<u8>) -> Message {
        let (body, body_base64) = either_body(bytes);
        Message { body, body_base64, ..Message::default() }
    }
}

impl From<String> for Message {
    fn from(body: String) -> Message {
        Message { body: Some(body), ..Message::default() }
    }
}

impl From<&str> for Message {
    fn from(body: &str) -> Message {
        body.to_owned().into()
    }
}

/// A message that has been pulled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Received {
    /// Where it is from.
    pub queue: String,
    /// The body, if it is UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// The body otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_base64: Option<String>,
    /// Its headers.
    pub headers: Map<String, Value>,
    /// It may have been handed out before.
    pub redelivered: bool,
    /// 1 the first time, and one more after each rollback, takeover or timeout.
    pub attempt: u64,
    /// Its `id`, or AMQP's `message-id`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Its priority.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<u8>,
    /// Its offset in a stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    /// What AMQP adds, where it is set: `exchange`, `routing_key`, `content_type`, `correlation_id`...
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub amqp: BTreeMap<Cow<'static, str>, String>,
}

impl Received {
    /// The body, in whichever form it came.
    pub fn bytes(&self) -> Cow<'_, [u8]> {
        match (&self.body, &self.body_base64) {
            (Some(text), _) => text.as_bytes().into(),
            (None, encoded) => {
                STANDARD.decode(encoded.as_deref().unwrap_or_default()).unwrap_or_default().into()
            }
        }
    }
}

//! AMQP's tables and properties as JSON, and back.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use plainsail_amqp::wire::{self, FieldTable, PropertiesEditor, ShortString, TextProperty};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Map, Value};

/// Well below what the parsers of JSON and AMQP take, which have to read it back inside other things.
const NESTING_MAX: usize = 16;
/// They have to fit in one AMQP frame.
const PROPERTIES_BYTES_MAX: usize = 64 << 10;

/// The properties that are text, under their names in JSON.
pub(crate) const TEXT_PROPERTIES: [(&str, TextProperty); 9] = [
    ("content_type", TextProperty::ContentType),
    ("content_encoding", TextProperty::ContentEncoding),
    ("correlation_id", TextProperty::CorrelationId),
    ("reply_to", TextProperty::ReplyTo),
    ("expiration", TextProperty::Expiration),
    ("message_id", TextProperty::MessageId),
    ("type", TextProperty::Type),
    ("user_id", TextProperty::UserId),
    ("app_id", TextProperty::AppId),
];

pub(crate) fn serialize<S: Serializer>(
    table: &FieldTable,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    to_json(table).serialize(serializer)
}

/// RabbitMQ has written an empty table as `[]`.
pub(crate) fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<FieldTable, D::Error> {
    match Value::deserialize(input)? {
        Value::Object(object) => from_json(&object).map_err(de::Error::custom),
        Value::Array(items) if items.is_empty() => Ok(FieldTable::default()),
        Value::Null => Ok(FieldTable::default()),
        _ => Err(de::Error::custom("expected an object")),
    }
}

pub(crate) fn check_properties_size(encoded: Vec<u8>) -> Result<Vec<u8>, String> {
    match encoded.len() {
        0..=PROPERTIES_BYTES_MAX => Ok(encoded),
        _ => Err(format!("they may take at most {PROPERTIES_BYTES_MAX} bytes")),
    }
}

pub(crate) fn headers_to_json(properties: &PropertiesEditor<'_>) -> Map<String, Value> {
    properties.headers().map(|(name, value)| (name.into_owned(), value_to_json(&value))).collect()
}

pub(crate) fn check_nesting(value: &Value) -> Result<(), String> {
    fn depth(value: &Value) -> usize {
        match value {
            Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Value::Object(object) => 1 + object.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    match depth(value) {
        0..=NESTING_MAX => Ok(()),
        depth => Err(format!("it nests {depth} deep, and may nest at most {NESTING_MAX} deep")),
    }
}

fn field_name(name: &str) -> Result<ShortString, String> {
    ShortString::try_new(name)
        .ok()
        .filter(|_| !name.contains('\0'))
        .ok_or_else(|| "a name may have at most 255 bytes, and no NUL".into())
}

pub(crate) fn from_json(object: &Map<String, Value>) -> Result<FieldTable, String> {
    object.values().try_for_each(check_nesting)?;
    let entries = object.iter().map(|(name, value)| Ok((field_name(name)?, to_amqp(value)?)));
    entries.collect::<Result<BTreeMap<_, _>, String>>().map(FieldTable::from)
}

fn to_amqp(value: &Value) -> Result<wire::Value, String> {
    Ok(match value {
        Value::Null => wire::Value::Void,
        Value::Bool(truth) => wire::Value::Boolean(*truth),
        Value::Number(number) if number.is_f64() => {
            wire::Value::Double(number.as_f64().unwrap_or_default())
        }
        Value::Number(number) => wire::Value::LongLongInt(
            number
                .as_i64()
                .ok_or_else(|| format!("{number} does not fit a signed 64-bit integer"))?,
        ),
        Value::String(text) => wire::Value::LongString(text.as_str().into()),
        Value::Array(items) => wire::Value::FieldArray(
            items.iter().map(to_amqp).collect::<Result<Vec<_>, _>>()?.into(),
        ),
        Value::Object(object) => wire::Value::FieldTable(from_json(object)?),
    })
}

pub(crate) fn to_json(table: &FieldTable) -> Map<String, Value> {
    table.into_iter().map(|(name, value)| (name.to_string(), value_to_json(value))).collect()
}

/// Bytes that are not UTF-8 become `{"base64": ...}`.
pub(crate) fn value_to_json(value: &wire::Value) -> Value {
    let bytes = |bytes: &[u8]| {
        str::from_utf8(bytes)
            .map_or_else(|_| serde_json::json!({"base64": STANDARD.encode(bytes)}), Value::from)
    };
    match value {
        wire::Value::Void => Value::Null,
        wire::Value::Boolean(truth) => (*truth).into(),
        wire::Value::ShortShortInt(number) => (*number).into(),
        wire::Value::ShortShortUInt(number) => (*number).into(),
        wire::Value::ShortInt(number) => (*number).into(),
        wire::Value::ShortUInt(number) => (*number).into(),
        wire::Value::LongInt(number) => (*number).into(),
        wire::Value::LongUInt(number) => (*number).into(),
        wire::Value::LongLongInt(number) => (*number).into(),
        wire::Value::Timestamp(seconds) => (*seconds).into(),
        wire::Value::Float(number) => (*number).into(),
        wire::Value::Double(number) => (*number).into(),
        wire::Value::DecimalValue(decimal) => {
            (f64::from(decimal.value) / 10f64.powi(decimal.scale.into())).into()
        }
        wire::Value::ShortString(text) => text.as_str().into(),
        wire::Value::LongString(text) => bytes(text.as_bytes()),
        wire::Value::ByteArray(array) => bytes(array.as_slice()),
        wire::Value::FieldArray(items) => items.into_iter().map(value_to_json).collect(),
        wire::Value::FieldTable(table) => to_json(table).into(),
    }
}

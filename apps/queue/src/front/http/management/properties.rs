//! A message's properties as a JSON object, under AMQP's names with underscores.

use plainsail_amqp::wire::{self, BasicProperties, FieldTable, ShortString};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::model::Message;
use crate::tables::{self, TEXT_PROPERTIES};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Others {
    delivery_mode: Option<u8>,
    priority: Option<u8>,
    timestamp: Option<u64>,
    #[serde(with = "tables")]
    headers: FieldTable,
}

/// RabbitMQ writes an empty object as `[]`, and tools send that back.
pub(super) fn encode(given: &Value) -> Result<Vec<u8>, String> {
    let (mut basic, is_empty) =
        (BasicProperties::default(), given.is_null() || *given == Value::Array(vec![]));
    let others = if is_empty { Ok(Others::default()) } else { Others::deserialize(given) };
    let Others { delivery_mode, priority, timestamp, headers } =
        others.map_err(|error| error.to_string())?;
    basic = delivery_mode.into_iter().fold(basic, BasicProperties::with_delivery_mode);
    basic = priority.into_iter().fold(basic, BasicProperties::with_priority);
    basic = timestamp.into_iter().fold(basic, BasicProperties::with_timestamp);
    basic = (!headers.inner().is_empty())
        .then_some(headers)
        .into_iter()
        .fold(basic, BasicProperties::with_headers);

    let encoded = wire::encode_properties(&basic).map_err(|error| error.to_string())?;
    let mut editor = wire::PropertiesEditor::new(&encoded).map_err(|error| error.to_string())?;
    for (name, property) in TEXT_PROPERTIES.into_iter().filter(|(name, _)| !given[name].is_null()) {
        let text = given[name].as_str().and_then(|text| ShortString::try_new(text).ok());
        let text = text.ok_or_else(|| format!("{name} has to be a string of at most 255 bytes"))?;
        editor.set_text(property, Some(text.as_str().as_bytes())).expect("it is short");
    }
    tables::check_properties_size(editor.encode())
}

pub(super) fn decode(message: &Message<'_>) -> Map<String, Value> {
    let (editor, view) = (message.edit(), message.scan());
    let texts = TEXT_PROPERTIES.iter().map(|&(name, which)| {
        (name, editor.text(which).map(|text| String::from_utf8_lossy(text).into()))
    });
    let others = [
        ("delivery_mode", view.delivery_mode.map(Value::from)),
        ("priority", view.priority.map(Value::from)),
        ("timestamp", view.timestamp.map(Value::from)),
        ("headers", view.headers.map(|_| tables::headers_to_json(&editor).into())),
    ];
    texts.chain(others).filter_map(|(name, value)| Some((name.into(), value?))).collect()
}

//! Reading the optional arguments of declarations, and when two declarations agree.
//! An argument that RabbitMQ acts on and we do not is refused. Others are kept and ignored.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use plainsail_amqp::wire::{self, FieldTable, Value};

use super::error::Error;
use super::message::TTL_MS_MAX;

pub const ALTERNATE_EXCHANGE: &str = "alternate-exchange";

pub fn invalid(name: &str, why: impl Display) -> Error {
    Error::precondition(format!("invalid arg '{name}': {why}"))
}

pub fn refuse(arguments: &FieldTable, unsupported: &[&str]) -> Result<(), Error> {
    match unsupported.iter().find(|name| arguments.contains_key(name)) {
        Some(name) => Err(invalid(name, "it is not supported")),
        None => Ok(()),
    }
}

pub fn integer_of(arguments: &FieldTable, name: &str, least: i64) -> Result<Option<i64>, Error> {
    let wanted = if least == i64::MIN { String::new() } else { format!(", {least} or more") };
    let number = |value| integer(value).filter(|&number| number >= least);
    get(arguments, name)
        .map(|value| {
            number(value).ok_or_else(|| invalid(name, format!("it has to be an integer{wanted}")))
        })
        .transpose()
}

/// Cut to what can be added to any moment.
pub fn timeout(millis: u64) -> Duration {
    Duration::from_millis(millis.min(TTL_MS_MAX))
}

pub fn text_of<'a>(arguments: &'a FieldTable, name: &str) -> Result<Option<&'a str>, Error> {
    let utf8 = |value| text(value).and_then(|bytes| str::from_utf8(bytes).ok());
    get(arguments, name)
        .map(|value| utf8(value).ok_or_else(|| invalid(name, "it has to be a string")))
        .transpose()
}

pub fn get<'a>(arguments: &'a FieldTable, name: &str) -> Option<&'a Value> {
    arguments.inner().get(name)
}

pub fn text(value: &Value) -> Option<&[u8]> {
    value.as_long_string().map(|text| text.as_bytes())
}

pub fn integer(value: &Value) -> Option<i64> {
    Some(match *value {
        Value::ShortShortInt(number) => number.into(),
        Value::ShortShortUInt(number) => number.into(),
        Value::ShortInt(number) => number.into(),
        Value::ShortUInt(number) => number.into(),
        Value::LongInt(number) => number.into(),
        Value::LongUInt(number) => number.into(),
        Value::LongLongInt(number) => number,
        _ => return None,
    })
}

/// Clients choose an integer's width as they like.
pub fn are_equal(first: &Value, second: &Value) -> bool {
    integer(first).map_or_else(|| first == second, |number| Some(number) == integer(second))
}

/// The same for every table that `are_equal` cannot tell from this one.
pub fn canonical(table: &FieldTable) -> Result<Vec<u8>, Error> {
    let widen = |value| integer(value).map_or_else(|| value.clone(), Value::LongLongInt);
    let entries = table.into_iter().map(|(name, value)| (name.clone(), widen(value)));
    wire::encode_table(&entries.collect::<BTreeMap<_, _>>().into())
        .map_err(|error| Error::precondition(error.to_string()))
}

/// Checks a declaration against what exists, which the string describes.
pub struct Comparison(pub String);

impl Comparison {
    pub fn flag<T: PartialEq + Display>(
        &self,
        name: &str,
        wanted: T,
        current: T,
    ) -> Result<(), Error> {
        match wanted == current {
            true => Ok(()),
            false => Err(self.differs(name, &format!("'{wanted}'"), &format!("'{current}'"))),
        }
    }

    pub fn arguments<'a>(
        &self,
        names: impl IntoIterator<Item = &'a str>,
        wanted: &FieldTable,
        current: &FieldTable,
    ) -> Result<(), Error> {
        for name in names {
            match (get(wanted, name), get(current, name)) {
                (None, None) => {}
                (Some(wanted), Some(current)) if are_equal(wanted, current) => {}
                (wanted, current) => return Err(self.differs(name, &show(wanted), &show(current))),
            }
        }
        Ok(())
    }

    fn differs(&self, name: &str, wanted: &str, current: &str) -> Error {
        Error::precondition(format!(
            "inequivalent arg '{name}' for {}: received {wanted} but current is {current}",
            self.0
        ))
    }
}

fn show(value: Option<&Value>) -> String {
    match value.map(|value| (value, integer(value), text(value))) {
        None => "none".into(),
        Some((_, Some(number), _)) => format!("'{number}'"),
        Some((_, _, Some(text))) => format!("'{}'", String::from_utf8_lossy(text)),
        Some((other, ..)) => format!("'{other:?}'"),
    }
}

/// A table in a stored definition is AMQP's encoding in base64, which keeps every type exactly.
pub mod stored {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use plainsail_amqp::wire::{self, FieldTable};
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    pub fn serialize<S: Serializer>(table: &FieldTable, serializer: S) -> Result<S::Ok, S::Error> {
        serializer
            .serialize_str(&STANDARD.encode(wire::encode_table(table).map_err(ser::Error::custom)?))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<FieldTable, D::Error> {
        let bytes =
            STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)?;
        wire::decode_table(&bytes).map_err(de::Error::custom)
    }
}

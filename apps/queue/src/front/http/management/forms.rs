//! Definitions as RabbitMQ writes them in JSON: in request bodies, and in a definitions file.

use std::collections::BTreeMap;
use std::mem::take;

use plainsail::WaitError;
use plainsail_amqp::wire::{FieldTable, Value as Field};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::access::{Algorithm, Limit, Limits, PasswordHash, check_name};
use crate::config::Secret;
use crate::model::{
    BindingDefinition, DestinationName, ExchangeDefinition, Kind, QueueDefinition, VhostDetails,
};
use crate::tables;

pub(super) fn check_key(key: &str) -> Result<(), String> {
    (key.len() <= 255).then_some(()).ok_or_else(|| "a routing key has at most 255 bytes".into())
}

/// Some tools send a boolean as a string.
fn flag<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    let value = Value::deserialize(input)?;
    let flag = value.as_bool().or_else(|| value.as_str()?.parse().ok());
    flag.ok_or_else(|| serde::de::Error::custom("expected true or false"))
}

fn given_flag<'de, D: Deserializer<'de>>(input: D) -> Result<Option<bool>, D::Error> {
    flag(input).map(Some)
}

/// Tells `null` from a field that is left out.
pub(super) fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

/// `rabbitmqctl` writes a vhost's as a list of pairs.
pub(super) fn limits(given: &Value, allowed: [Limit; 2]) -> Result<Limits, String> {
    let pairs = match given {
        Value::Null => Ok(Vec::new()),
        Value::Array(_) => Vec::<(String, i64)>::deserialize(given),
        _ => BTreeMap::<String, i64>::deserialize(given).map(Vec::from_iter),
    };
    let mut limits = Limits::default();
    for (name, value) in pairs.map_err(|error| format!("limits: {error}"))? {
        limits.set(Limit::named(&name, allowed)?, Some(value));
    }
    Ok(limits)
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a list of tags, or one string with commas between them")]
pub(super) enum Tags {
    List(Vec<String>),
    Joined(String),
}

impl From<Tags> for Vec<String> {
    fn from(tags: Tags) -> Vec<String> {
        let joined = match tags {
            Tags::List(list) => list.join(","),
            Tags::Joined(joined) => joined,
        };
        joined.split(',').map(str::trim).filter(|tag| !tag.is_empty()).map(String::from).collect()
    }
}

#[derive(Deserialize)]
pub(super) struct UserForm {
    #[serde(default)]
    pub name: String,
    password: Option<Secret>,
    #[serde(default, deserialize_with = "given")]
    password_hash: Option<Option<Secret>>,
    hashing_algorithm: Option<Algorithm>,
    pub tags: Option<Tags>,
}

pub(super) enum Password {
    Plain(String),
    Hashed(PasswordHash),
}

impl Password {
    pub fn hashed(
        self,
        hash: impl Fn(&str) -> Result<PasswordHash, WaitError>,
    ) -> Result<PasswordHash, WaitError> {
        match self {
            Password::Plain(password) => hash(&password),
            Password::Hashed(hashed) => Ok(hashed),
        }
    }
}

impl UserForm {
    /// A hash that is empty or `null` stands for no password at all.
    pub fn password(&self) -> Result<Option<Password>, String> {
        let hash = self.password_hash.as_ref().map(|hash| hash.as_ref().map_or("", |it| &it.0));
        match (&self.password, hash) {
            (Some(Secret(password)), None | Some("")) => {
                Ok(Some(Password::Plain(password.clone())))
            }
            (Some(_), Some(_)) => Err("give either password or password_hash".into()),
            (None, Some(hash)) => Ok(Some(Password::Hashed(PasswordHash::parse(
                hash.into(),
                self.hashing_algorithm,
            )?))),
            (None, None) => Ok(None),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct VhostForm {
    pub name: String,
    description: Option<String>,
    tags: Option<Tags>,
    default_queue_type: Option<String>,
    #[serde(deserialize_with = "flag")]
    protected_from_deletion: bool,
    /// A definitions file has the four above in here.
    metadata: Option<Box<VhostForm>>,
}

impl VhostForm {
    pub fn details(self) -> Result<VhostDetails, String> {
        let inner = self.metadata.unwrap_or_default();
        let kind = self.default_queue_type.or(inner.default_queue_type).filter(|it| !it.is_empty());
        Ok(VhostDetails {
            description: self.description.or(inner.description).unwrap_or_default(),
            tags: self.tags.or(inner.tags).map(Vec::from).unwrap_or_default(),
            default_queue_type: kind.as_deref().map_or(Ok(None), Kind::named)?.unwrap_or_default(),
            protected_from_deletion: self.protected_from_deletion || inner.protected_from_deletion,
            limits: Limits::default(),
        })
    }
}

/// Of a queue or an exchange.
#[derive(Serialize, Deserialize)]
pub(super) struct Declaration {
    #[serde(default)]
    name: String,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    kind: Option<String>,
    /// RabbitMQ's default is true in a definitions file, and false in a request.
    #[serde(default, deserialize_with = "given_flag")]
    durable: Option<bool>,
    #[serde(default, deserialize_with = "flag")]
    auto_delete: bool,
    #[serde(default, deserialize_with = "flag")]
    internal: bool,
    #[serde(default, with = "tables")]
    arguments: FieldTable,
}

impl Declaration {
    /// As the body of a request whose path has this name.
    pub fn requested(self, name: String) -> Declaration {
        Declaration { name, durable: self.durable.or(Some(false)), ..self }
    }

    pub fn queue(self) -> Result<QueueDefinition, String> {
        let Declaration { name, kind, durable, auto_delete, mut arguments, .. } = self;
        check_name("name", &name)?;
        if let Some(kind) =
            kind.filter(|kind| !kind.is_empty() && !arguments.contains_key("x-queue-type"))
        {
            arguments.insert("x-queue-type".into(), Field::LongString(kind.into()));
        }
        let durable = durable.unwrap_or(true);
        Ok(QueueDefinition { name, durable, auto_delete, arguments, ..Default::default() })
    }

    pub fn exchange(self) -> Result<ExchangeDefinition, String> {
        let Declaration { name, kind, durable, auto_delete, internal, arguments } = self;
        check_name("name", &name)?;
        let kind = kind.filter(|kind| !kind.is_empty()).unwrap_or_else(|| "direct".into());
        let durable = durable.unwrap_or(true);
        Ok(ExchangeDefinition { name, kind, durable, auto_delete, internal, arguments })
    }
}

impl From<QueueDefinition> for Declaration {
    fn from(
        QueueDefinition { name, durable, auto_delete, mut arguments, .. }: QueueDefinition,
    ) -> Self {
        // Or an import would give it the vhost's default type, which may have changed since.
        if !arguments.contains_key("x-queue-type") {
            arguments.insert("x-queue-type".into(), Field::LongString(Kind::Classic.name().into()));
        }
        Declaration {
            name,
            kind: None,
            durable: Some(durable),
            auto_delete,
            internal: false,
            arguments,
        }
    }
}

impl From<ExchangeDefinition> for Declaration {
    fn from(exchange: ExchangeDefinition) -> Self {
        let ExchangeDefinition { name, kind, durable, auto_delete, internal, arguments } = exchange;
        Declaration {
            name,
            kind: Some(kind),
            durable: Some(durable),
            auto_delete,
            internal,
            arguments,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct BindingForm {
    source: String,
    destination: String,
    destination_type: String,
    routing_key: String,
    #[serde(with = "tables")]
    arguments: FieldTable,
}

impl BindingForm {
    /// As an entry of a definitions file.
    pub fn binding(mut self) -> Result<BindingDefinition, String> {
        let (source, name) = (take(&mut self.source), take(&mut self.destination));
        match self.destination_type.as_str() {
            "queue" => self.between(source, DestinationName::Queue(name)),
            "exchange" => self.between(source, DestinationName::Exchange(name)),
            _ => Err("destination_type has to be queue or exchange".into()),
        }
    }

    /// As the body of a request whose path has these ends.
    pub fn between(
        self,
        source: String,
        destination: DestinationName,
    ) -> Result<BindingDefinition, String> {
        check_name("destination", destination.name()).and(check_key(&self.routing_key))?;
        Ok(BindingDefinition {
            source,
            destination,
            key: self.routing_key,
            arguments: self.arguments,
        })
    }
}

//! What clients and operators define: queues, exchanges, bindings and vhosts.

use std::fmt;

use plainsail_amqp::wire::{FieldTable, Value};
use serde::{Deserialize, Serialize};

use super::arguments::Comparison;
use super::error::Error;
use super::rules::{ARGUMENTS, CONSUMER_TIMEOUT, Kind, QUEUE_TYPE, Rules};
use crate::access::{Grant, Limits, TopicGrant};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct QueueDefinition {
    pub name: String,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    #[serde(with = "super::arguments::stored")]
    pub arguments: FieldTable,
    /// A client has consumed or pulled from it at some time. Only the broker sets this.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_read: bool,
    /// It has the waitlist of a deleted queue, and gets no policy, which could drop those messages.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_remnant: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ExchangeDefinition {
    pub name: String,
    pub kind: String,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    #[serde(with = "super::arguments::stored")]
    pub arguments: FieldTable,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BindingDefinition {
    pub source: String,
    pub destination: DestinationName,
    pub key: String,
    #[serde(with = "super::arguments::stored")]
    pub arguments: FieldTable,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DestinationName {
    Queue(String),
    Exchange(String),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct VhostDetails {
    pub description: String,
    pub tags: Vec<String>,
    /// For durable queues that ask for no type.
    pub default_queue_type: Kind,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub protected_from_deletion: bool,
    #[serde(default, skip_serializing_if = "Limits::is_empty")]
    pub limits: Limits,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Permission {
    pub user: String,
    #[serde(flatten)]
    pub grant: Grant,
}

/// Narrows a user's permissions on one topic exchange to some routing keys.
#[derive(Clone, Serialize, Deserialize)]
pub struct TopicPermission {
    #[serde(default)]
    pub user: String,
    pub exchange: String,
    pub write: String,
    pub read: String,
}

impl TopicPermission {
    pub fn compile(&self, vhost: &str) -> Result<TopicGrant, Error> {
        TopicGrant::new([&self.write, &self.read], &self.user, vhost).map_err(Error::precondition)
    }
}

/// A value that belongs to the whole server. Only `cluster_name` means anything to it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Parameter {
    #[serde(default)]
    pub name: String,
    pub value: serde_json::Value,
}

#[derive(Clone, Serialize)]
pub struct InVhost<T> {
    pub vhost: String,
    #[serde(flatten)]
    pub thing: T,
}

impl DestinationName {
    pub fn name(&self) -> &str {
        let (DestinationName::Queue(name) | DestinationName::Exchange(name)) = self;
        name
    }
}

impl<T> InVhost<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> InVhost<U> {
        InVhost { vhost: self.vhost, thing: convert(self.thing) }
    }
}

impl QueueDefinition {
    /// Checks the definition by itself, and says what its arguments ask for.
    pub fn rules(&self) -> Result<Rules, Error> {
        let rules = Rules::parse(&self.arguments)?;
        if rules.kind != Kind::Classic && !self.is_plainly_durable() {
            return Err(Error::precondition(format!(
                "a {} queue has to be named and durable, and neither exclusive nor auto-delete",
                rules.kind.name()
            )));
        }
        Ok(rules)
    }

    /// Whether declaring this finds `current`. `default` is the vhost's default kind.
    pub fn compare(&self, current: &Self, default: Kind, what: Comparison) -> Result<(), Error> {
        what.flag("durable", self.durable, current.durable)?;
        what.flag("auto_delete", self.auto_delete, current.auto_delete)?;
        let kind = Kind::asked_for(&current.arguments)?.unwrap_or_default();
        let unsaid = if kind == default { default } else { Kind::Classic };
        let asked_for = Kind::asked_for(&self.arguments)?.unwrap_or(unsaid);
        what.flag(QUEUE_TYPE, asked_for.name(), kind.name())?;
        let known = ARGUMENTS.iter().filter(|known| known.kinds.contains(&kind));
        let names = known.map(|known| known.name).filter(|&name| name != CONSUMER_TIMEOUT);
        what.arguments(names, &self.arguments, &current.arguments)
    }

    fn is_plainly_durable(&self) -> bool {
        self.durable && !self.exclusive && !self.auto_delete && !self.name.is_empty()
    }

    /// With its vhost's default kind, if it asks for none and can have that.
    pub fn with_default_kind(&self, default: Kind) -> QueueDefinition {
        let mut definition = self.clone();
        let is_open = Kind::asked_for(&self.arguments) == Ok(None) && self.is_plainly_durable();
        if is_open && default != Kind::Classic {
            definition
                .arguments
                .insert(QUEUE_TYPE.into(), Value::LongString(default.name().into()));
        }
        definition
    }
}

impl fmt::Display for BindingDefinition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let to = self.destination.name();
        write!(formatter, "binding from {:?} to {to:?} with the key {:?}", self.source, self.key)
    }
}

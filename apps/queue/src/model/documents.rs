//! What the broker keeps in the store besides messages: one JSON document for each thing.

use std::collections::{BTreeMap, BTreeSet};

use plainsail::time::ClockMark;
use serde::{Deserialize, Serialize};

use super::definitions::*;
use super::policy::PolicyDefinition;
use super::transactions::{PullRecord, TransactionDefinition, TransactionState};
use crate::access::{Grant, PasswordHash, User};
use crate::store::Id;

#[derive(Serialize, Deserialize)]
pub struct Document {
    /// `None` for what belongs to the whole server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vhost: Option<String>,
    #[serde(flatten)]
    pub definition: Definition,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    Queue(QueueDefinition),
    Exchange(ExchangeDefinition),
    Binding(BindingDefinition),
    Transaction(TransactionDefinition),
    TransactionState(TransactionState),
    Pull(PullRecord),
    Bucket(Bucket),
    RecentIds {},
    VhostDetails(VhostDetails),
    User(User),
    Permission(Permission),
    TopicPermission(TopicPermission),
    Policy(PolicyDefinition),
    OperatorPolicy(PolicyDefinition),
    Parameter(Parameter),
    Configured(Configured),
    Clock(Clock),
}

/// What the steady clock last knew, so that the next start can tell a wrong clock from time that has passed.
#[derive(Serialize, Deserialize)]
pub struct Clock {
    pub mark: ClockMark,
    /// Its reading then.
    pub at_ms: u64,
    pub last_jump: Option<Jump>,
}

/// The wall clock was `ahead_ms` ahead of the steady clock, between these readings of the latter.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Jump {
    pub from_ms: u64,
    pub until_ms: u64,
    pub ahead_ms: u64,
}

/// A lane of delayed messages that are due within 256^`level` milliseconds of `start_ms`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Bucket {
    /// The queue or exchange that holds them.
    pub owner: Id,
    pub start_ms: u64,
    pub level: u32,
}

/// The settings' lists of users and vhosts, as they were last applied.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Configured {
    pub users: BTreeMap<String, PasswordHash>,
    #[serde(default)]
    pub roles: BTreeMap<String, Role>,
    pub vhosts: Vec<String>,
    /// A hash of each policy in the definitions file.
    #[serde(default)]
    pub policies: BTreeSet<u64>,
    /// A hash of each definitions file that a cluster has imported.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub files: BTreeSet<u64>,
}

/// What the settings say that a user may do. `None` is as an administrator of the listed vhosts.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Role {
    pub tags: Option<Vec<String>>,
    /// By vhost.
    pub permissions: Option<BTreeMap<String, Grant>>,
}

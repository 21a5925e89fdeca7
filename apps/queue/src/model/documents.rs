//! What the broker keeps in the store besides messages: one JSON document for each thing.

use std::collections::BTreeMap;
use std::ops::Range;

use plainsail::time::ClockMark;
use serde::{Deserialize, Serialize};

use super::definitions::*;
use super::policy::PolicyDefinition;
use crate::access::{PasswordHash, User};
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
    Policy(PolicyDefinition),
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
    pub vhosts: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TransactionState {
    pub of: Id,
    pub token: String,
    /// The round that `token` belongs to, from 1.
    pub round: u64,
    pub last_committed_round: u64,
    pub mark: serde_json::Value,
    /// By stream.
    pub positions: BTreeMap<String, StreamPosition>,
    pub last_call: Option<LastCall>,
    pub takeovers: Vec<Takeover>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct StreamPosition {
    /// Where the next round starts to read.
    pub committed: u64,
    /// Lower offsets have been handed out before.
    pub read_below: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LastCall {
    pub token: String,
    pub fingerprint: u64,
    pub count: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Takeover {
    /// A hash of its `request_id`.
    pub request: u64,
    /// The round that it began.
    pub round: u64,
}

/// The messages that one pull of an open round has taken.
#[derive(Serialize, Deserialize)]
pub struct PullRecord {
    pub of: Id,
    pub stretches: Vec<Stretch>,
}

/// Pulled messages with consecutive numbers.
#[derive(Serialize, Deserialize)]
pub struct Stretch {
    /// Their queue's place in the definition's `pull`.
    pub source: usize,
    /// They are in the transaction's lane of copies, not in their queue's.
    pub are_copies: bool,
    pub level: u32,
    pub numbers: Range<u64>,
    pub redelivered: bool,
}

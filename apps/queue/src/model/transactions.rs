//! A named transaction's documents: its definition, its state, and the pulls of its open round.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::streams::Start;
use crate::store::Id;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TransactionDefinition {
    pub name: String,
    /// Both are sorted, and have each name once.
    pub push: Vec<String>,
    pub pull: Vec<String>,
    pub start: Start,
    pub timeout_ms: u64,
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

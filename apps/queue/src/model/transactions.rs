//! A named transaction's documents: its definition, its state, and the pulls of its open round.

use std::collections::BTreeMap;
use std::ops::{Not, Range};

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
    /// A worker's: it ends when it is idle for `timeout_ms`, or when one of its queues is deleted.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_temporary: bool,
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
    /// The last few, oldest first.
    #[serde(default)]
    pub lockouts: Vec<Lockout>,
    /// The open round's last commit was refused for want of room.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_met_a_limit: bool,
}

/// A transaction's place in one stream.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StreamPosition {
    /// Where the next round starts to read.
    pub committed: u64,
    /// Lower offsets have been handed out before.
    pub read_below: u64,
    /// How many rounds failed after reading up to each offset, in the order of the offsets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    failed_rounds: Vec<(u64, u32)>,
}

impl StreamPosition {
    /// Past this many, the furthest two are counted as the shorter, which understates attempts.
    const FAILED_ENDS_MAX: usize = 32;

    pub fn seek(&mut self, offset: u64) {
        self.committed = offset;
        self.read_below = self.read_below.max(offset);
        self.failed_rounds.clear();
    }

    /// For a round that has read the offsets below `end`.
    pub fn end_round(&mut self, end: u64, is_committed: bool) {
        self.read_below = self.read_below.max(end);
        let failed = &mut self.failed_rounds;
        if is_committed {
            self.committed = end;
            return failed.retain(|&(other, _)| other > end);
        }
        match failed.binary_search_by_key(&end, |&(other, _)| other) {
            Ok(index) => failed[index].1 = failed[index].1.saturating_add(1),
            Err(index) => failed.insert(index, (end, 1)),
        }
        if let Some([kept, (_, count)]) = failed.get_mut(Self::FAILED_ENDS_MAX - 1..) {
            kept.1 = kept.1.saturating_add(*count);
            failed.pop();
        }
    }

    /// How many rounds have read this offset and failed.
    pub fn failures_at(&self, offset: u64) -> u32 {
        let failed = self.failed_rounds.iter().filter(|&&(end, _)| offset < end);
        failed.fold(0, |sum, &(_, count)| sum.saturating_add(count))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LastCall {
    pub token: String,
    pub fingerprint: u64,
    pub count: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unmade_pull: Option<UnmadePull>,
}

/// Why the pull that came with a commit has taken nothing.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnmadePull {
    /// It still has to be made. Until then, nobody is told the new token.
    Owed,
    Refused(String),
}

/// The end of a round by someone other than its holder, whose token went stale.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Lockout {
    pub round: u64,
    pub cause: Cause,
    pub last_committed_round: u64,
}

/// Why a token is stale.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Takeover,
    Timeout,
    Altered,
    /// It is from an earlier transaction of this name.
    Recreated,
    /// It has been used, and its holder has a newer one.
    Outdated,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Cause::Takeover => "takeover",
            Cause::Timeout => "timeout",
            Cause::Altered => "altered",
            Cause::Recreated => "recreated",
            Cause::Outdated => "outdated",
        }
    }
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
    /// How many earlier attempts each has had.
    #[serde(default)]
    pub failures: u32,
}

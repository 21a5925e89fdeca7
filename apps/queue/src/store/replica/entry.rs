//! What a replicated log is made of. These types are on the disk and on the wire.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::store::format::address::Position;

/// Random, and made with a node's folder.
pub type NodeId = u64;

/// One node's turn as candidate or leader. Of two with one number, the higher node wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Term {
    /// It grows with each election.
    pub number: u64,
    /// Who stands, or leads.
    pub node: NodeId,
}

/// The last term that a node has agreed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Vote {
    /// The term.
    pub term: Term,
    /// A majority has agreed too.
    pub is_won: bool,
}

/// Names an entry. Equal ids mean equal logs up to there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EntryId {
    /// In which it was made.
    pub term: Term,
    /// Its place in the log.
    pub index: u64,
}

/// The nodes of a cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Members {
    /// There are two sets while the voters change, and then each needs a majority.
    pub voters: Vec<BTreeSet<NodeId>>,
    /// Of voters and learners.
    pub addresses: BTreeMap<NodeId, String>,
}

impl Members {
    /// Whether `node` is in any set of voters.
    pub fn is_voter(&self, node: NodeId) -> bool {
        self.voters.iter().any(|set| set.contains(&node))
    }
}

/// One batch of the store, which lies at the same position on every node.
#[derive(Clone, Serialize, Deserialize)]
pub struct Batch {
    start: u64,
    /// Room for a header, which each node fills in for itself, then operations. They are not
    /// serialized, so that they need not be copied.
    #[serde(skip)]
    pub bytes: Bytes,
}

impl Batch {
    pub(super) fn new(start: Position, bytes: Bytes) -> Batch {
        Batch { start: start.0, bytes }
    }

    pub(super) fn start(&self) -> Position {
        Position(self.start)
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (start, length) = (self.start(), self.bytes.len());
        write!(formatter, "{length} bytes at {}:{}", start.segment(), start.offset())
    }
}

impl fmt::Display for Batch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

/// What an entry holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Payload {
    /// Opens a term.
    Blank,
    /// Replaces the members.
    Members(Members),
    /// Changes the catalog.
    Batch(Batch),
}

/// One step of the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Its name.
    pub id: EntryId,
    /// What it holds.
    pub payload: Payload,
}

/// Sums up the log as far as one entry, but for the catalog.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    /// That entry.
    pub id: EntryId,
    /// The members then.
    pub members: Members,
    /// The entry that named them.
    pub members_id: EntryId,
    /// Of the next batch.
    pub(super) next_sequence: u64,
}

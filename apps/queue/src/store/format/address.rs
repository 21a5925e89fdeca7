//! The numbers that name things in the store.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Names a definition, or an owner of lanes.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Id(pub(in crate::store) u64);

impl std::fmt::Display for Id {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

/// One of an owner's sequences of messages: `owner << 20 | level << 1 | volatile`. A lane exists
/// from its first message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LaneId(pub(in crate::store) u64);

impl Id {
    /// The id as a plain number.
    pub fn number(self) -> u64 {
        self.0
    }
}

impl LaneId {
    /// A level is below 2 to the power of this.
    pub const LEVEL_BITS: u32 = 19;

    /// A lane that survives restarts. `level` tells an owner's lanes apart, as for priorities.
    pub fn durable(owner: Id, level: u32) -> LaneId {
        LaneId((owner.0 << Self::LEVEL_BITS | u64::from(level)) << 1)
    }

    /// A lane that only saves memory, and is dropped at the next start.
    pub fn volatile(owner: Id, level: u32) -> LaneId {
        LaneId(LaneId::durable(owner, level).0 | 1)
    }

    /// Every lane that `owner` can have.
    pub fn all_of(owner: Id) -> Range<LaneId> {
        LaneId::durable(owner, 0)..LaneId::durable(Id(owner.0 + 1), 0)
    }

    /// The range that has this lane and no other.
    pub fn alone(self) -> Range<LaneId> {
        self..LaneId(self.0 + 1)
    }

    /// Whose lane it is.
    pub fn owner(self) -> Id {
        Id(self.0 >> 1 >> Self::LEVEL_BITS)
    }

    /// Which of its owner's lanes it is.
    pub fn level(self) -> u32 {
        (self.0 >> 1) as u32 % (1 << Self::LEVEL_BITS)
    }

    /// Whether a restart drops it.
    pub fn is_volatile(self) -> bool {
        self.0 & 1 == 1
    }
}

/// A logical address in the log. It grows with time, and stays when its segment is rewritten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(pub(in crate::store) u64);

impl Position {
    pub(in crate::store) fn new(segment: u32, offset: u32) -> Position {
        Position(u64::from(segment) << 32 | u64::from(offset))
    }

    pub(in crate::store) fn segment(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub(in crate::store) fn offset(self) -> u32 {
        self.0 as u32
    }

    pub(in crate::store) fn plus(self, bytes: usize) -> Position {
        let offset = u32::try_from(self.offset() as usize + bytes);
        Position::new(self.segment(), offset.expect("a segment stays under 4 GiB"))
    }
}

/// What the index knows of one message in one lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub offset: u32,
    pub size: u32,
    pub stamp: u64,
}

/// An entry, with its message's number in the lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub number: u64,
    pub entry: Entry,
}

/// A message in a lane, without its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    /// Its lane.
    pub lane: LaneId,
    /// Its place in the lane, from 0.
    pub number: u64,
    /// Where its bytes are. This also orders messages across lanes.
    pub position: Position,
    /// How many bytes it has.
    pub size: u32,
    /// The time given when it was appended.
    pub stamp: u64,
}

impl Stored {
    /// The bits of a stamp above these may say how much of its message is not body.
    pub const STAMP_TIME_BITS: u32 = 44;

    /// That amount, which the catalog adds up for each run.
    pub fn head_bytes(stamp: u64) -> u64 {
        stamp >> Self::STAMP_TIME_BITS
    }
}

/// Keys here are numbers that the server chose, so a fixed seed is safe and keeps runs repeatable.
pub type IdMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;

//! One message of a queue, wherever its bytes are.

use std::hash::{Hash, Hasher};

use bytes::Bytes;

use super::level::Level;
use super::message::Message;
use crate::store::{Position, Stored};

/// What holding a transient message costs besides its bytes.
const IN_MEMORY_OVERHEAD_BYTES: usize = 96;

/// The end of the log when the message arrived, then a count that is highest for a stored message.
pub type Order = (Position, u64);

/// What the index knows of a queue's message: a time in milliseconds since 1970, and how much of it is
/// not body. The time is when it came, or, if it has a TTL of its own, when it expires.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(pub u64);

impl Stamp {
    const TIME_BITS: u32 = Stored::STAMP_TIME_BITS;
    const HEAD_BYTES_MAX: usize = (1 << 20) - 1;

    #[inline]
    pub fn new(time_ms: u64, message: &[u8]) -> Stamp {
        let head_bytes =
            (message.len() - Message::view(message).body.len()).min(Self::HEAD_BYTES_MAX);
        Stamp((head_bytes as u64) << Self::TIME_BITS | time_ms.min((1 << Self::TIME_BITS) - 1))
    }

    pub fn time_ms(self) -> u64 {
        self.0 % (1 << Self::TIME_BITS)
    }

    pub fn body_bytes(self, size: usize) -> u64 {
        (size as u64).saturating_sub(Stored::head_bytes(self.0))
    }
}

#[derive(Clone)]
pub struct InMemory {
    pub order: Order,
    pub stamp: Stamp,
    pub level: Level,
    /// The store counts those of a stored message.
    pub requeues: u32,
    pub message: Bytes,
}

impl InMemory {
    pub fn cost(message: &[u8]) -> usize {
        message.len() + IN_MEMORY_OVERHEAD_BYTES
    }
}

#[derive(Clone)]
pub enum Item {
    Stored(Stored),
    InMemory(InMemory),
    /// A stream's message, which its reader does not own.
    Streamed(Stored),
}

impl Item {
    pub fn order(&self) -> Order {
        match self {
            Item::Stored(stored) | Item::Streamed(stored) => (stored.position, u64::MAX),
            Item::InMemory(kept) => kept.order,
        }
    }

    /// Tells it from every other that its queue has or had. The order alone may recur after a restart.
    pub fn id(&self) -> u64 {
        let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
        (self.order(), self.stamp().0).hash(&mut hasher);
        hasher.finish()
    }

    pub fn level(&self) -> Level {
        match self {
            Item::Stored(stored) | Item::Streamed(stored) => Level(stored.lane.level()),
            Item::InMemory(kept) => kept.level,
        }
    }

    fn stamp(&self) -> Stamp {
        match self {
            Item::Stored(stored) | Item::Streamed(stored) => Stamp(stored.stamp),
            Item::InMemory(kept) => kept.stamp,
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Item::Stored(stored) | Item::Streamed(stored) => stored.size as usize,
            Item::InMemory(kept) => kept.message.len(),
        }
    }

    pub fn body_bytes(&self) -> u64 {
        self.stamp().body_bytes(self.size())
    }

    /// With a TTL of its own, this may be late by a thirty-second of that.
    pub fn arrival_ms(&self) -> u64 {
        self.stamp().time_ms().saturating_sub(self.level().shortest_ttl_ms().unwrap_or(0))
    }

    /// In a queue whose messages live for `max_age_ms`.
    #[inline]
    pub fn expiry_ms(&self, max_age_ms: Option<u64>) -> Option<u64> {
        let own = self.level().shortest_ttl_ms().map(|_| self.stamp().time_ms());
        own.into_iter().chain(max_age_ms.map(|age| self.arrival_ms().saturating_add(age))).min()
    }

    /// What it takes of the memory for transient messages.
    #[inline]
    pub fn memory_bytes(&self) -> usize {
        if let Item::InMemory(kept) = self { InMemory::cost(&kept.message) } else { 0 }
    }

    pub fn is_durable(&self) -> bool {
        matches!(self, Item::Stored(stored) if !stored.lane.is_volatile())
    }
}

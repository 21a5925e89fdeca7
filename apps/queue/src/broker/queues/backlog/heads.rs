//! The first message of each of a queue's tracks, sorted by which goes next and by when it expires.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Level, Order};

/// A priority, then the order of arrival.
pub(super) type Rank = (Reverse<u8>, Order);

#[derive(Default)]
pub(super) struct Heads {
    known: BTreeMap<Level, (Rank, Option<u64>)>,
    by_rank: BTreeSet<(Rank, Level)>,
    by_expiry: BTreeSet<(u64, Level)>,
    /// Tracks that have to be looked at before the rest means anything.
    pub stale: BTreeSet<Level>,
}

impl Heads {
    pub fn set(&mut self, level: Level, rank: Rank, expiry_ms: Option<u64>) {
        self.known.insert(level, (rank, expiry_ms));
        self.by_rank.insert((rank, level));
        self.by_expiry.extend(expiry_ms.map(|expiry| (expiry, level)));
    }

    pub fn changed(&mut self, level: Level) {
        if let Some((rank, expiry_ms)) = self.known.remove(&level) {
            self.by_rank.remove(&(rank, level));
            expiry_ms.map(|expiry| self.by_expiry.remove(&(expiry, level)));
        }
        self.stale.insert(level);
    }

    pub fn forget(&mut self, level: Level) {
        self.changed(level);
        self.stale.remove(&level);
    }

    /// A message at the back of a track matters only if the track was empty.
    pub fn appended(&mut self, level: Level) {
        if !self.known.contains_key(&level) {
            self.stale.insert(level);
        }
    }

    /// The first of those with at most this priority.
    pub fn first_up_to(&self, priority: u8) -> Option<(Rank, Level)> {
        let from = ((Reverse(priority), Order::default()), Level::PLAIN);
        self.by_rank.range(from..).next().copied()
    }

    /// In the order in which they go.
    pub fn levels(&self) -> impl ExactSizeIterator<Item = Level> {
        self.by_rank.iter().map(|&(_, level)| level)
    }

    pub fn oldest(&self) -> Option<Level> {
        self.by_rank.iter().min_by_key(|((_, order), _)| order).map(|&(_, level)| level)
    }

    pub fn first_to_expire(&self) -> Option<Level> {
        self.by_expiry.first().map(|&(_, level)| level)
    }
}

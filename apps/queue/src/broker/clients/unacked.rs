//! A channel's deliveries that have not been settled, by tag.

use std::collections::VecDeque;
use std::time::Instant;

use crate::model::{ConsumerKey, Item, QueueKey};

/// A larger buffer is freed once it is empty.
const IDLE_CAPACITY_MAX: usize = 2048;

pub struct Delivery {
    pub tag: u64,
    pub queue: QueueKey,
    /// `None` for a `Get`.
    pub consumer: Option<ConsumerKey>,
    pub item: Item,
    /// For the verdict.
    pub deadline: Option<Instant>,
}

/// Acks mostly come in order. One out of order leaves a gap, and gaps are swept up when they
/// outnumber the deliveries, so any order costs little.
#[derive(Default)]
pub struct Unacked {
    /// Sorted by tag. The first is never a gap.
    slots: VecDeque<(u64, Option<Delivery>)>,
    gaps: usize,
    last_tag: u64,
}

impl Unacked {
    pub fn next_tag(&mut self) -> u64 {
        self.last_tag += 1;
        self.last_tag
    }

    pub fn last_tag(&self) -> u64 {
        self.last_tag
    }

    pub fn push(&mut self, delivery: Delivery) {
        self.slots.push_back((delivery.tag, Some(delivery)));
    }

    /// Puts back deliveries that were taken out, in any order.
    pub fn restore(&mut self, deliveries: impl Iterator<Item = Delivery>) {
        self.sweep();
        deliveries.for_each(|delivery| self.push(delivery));
        self.slots.make_contiguous().sort_by_key(|slot| slot.0);
    }

    pub fn len(&self) -> usize {
        self.slots.len() - self.gaps
    }

    pub fn iter(&self) -> impl Iterator<Item = &Delivery> {
        self.slots.iter().filter_map(|slot| slot.1.as_ref())
    }

    pub fn first_deadline(&self) -> Option<Instant> {
        self.iter().filter_map(|delivery| delivery.deadline).min()
    }

    pub fn contains(&self, tag: u64) -> bool {
        self.index_of(tag).is_some_and(|index| self.slots[index].1.is_some())
    }

    #[inline]
    pub fn take(&mut self, tag: u64) -> Option<Delivery> {
        let index = self.index_of(tag)?;
        let delivery = self.slots[index].1.take()?;
        self.gaps += 1;
        while self.slots.pop_front_if(|slot| slot.1.is_none()).is_some() {
            self.gaps -= 1;
        }
        if self.gaps > self.slots.len() / 2 {
            self.sweep();
        }
        if self.slots.is_empty() && self.slots.capacity() > IDLE_CAPACITY_MAX {
            self.slots = VecDeque::new();
        }
        Some(delivery)
    }

    /// The oldest delivery, if its tag is at most `tag`.
    pub fn take_oldest(&mut self, tag: u64) -> Option<Delivery> {
        self.take(self.slots.front().map(|slot| slot.0).filter(|&oldest| oldest <= tag)?)
    }

    #[inline]
    fn index_of(&self, tag: u64) -> Option<usize> {
        if self.slots.front()?.0 == tag {
            return Some(0);
        }
        self.slots.binary_search_by_key(&tag, |slot| slot.0).ok()
    }

    fn sweep(&mut self) {
        self.slots.retain(|slot| slot.1.is_some());
        self.gaps = 0;
    }
}

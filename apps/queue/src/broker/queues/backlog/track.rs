//! The messages of one level of a queue, in the order they came.
//!
//! Persistent messages are in a durable lane of the store. Transient ones stay in memory while
//! there is room, and otherwise go to a volatile lane. The three are merged by log position.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::Memory;
use crate::broker::env::Batch;
use crate::model::{InMemory, Item, Level, Order};
use crate::store::{Cursor, Id, LaneId, Miss};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source {
    /// To go out before the rest.
    Requeued,
    /// Requeued behind all that waited then.
    SentBack,
    Lane(usize),
    Memory,
}

pub(super) struct Head {
    pub item: Item,
    pub order: Order,
    pub redelivered: bool,
    pub source: Source,
}

pub(super) struct Track {
    /// A classic queue's stored messages are put back in their lanes instead.
    pub requeued: BTreeMap<Order, Item>,
    pub sent_back: BTreeMap<Order, Item>,
    /// Durable, then volatile.
    pub lanes: [Cursor; 2],
    pub in_memory: VecDeque<InMemory>,
    /// Numbers in the durable lane from before the start, whose bodies have not been added up.
    pub unmeasured: Range<u64>,
}

impl Track {
    pub fn open(queue: Id, level: Level, batch: &Batch) -> Track {
        let lanes = [LaneId::durable(queue, level.0), LaneId::volatile(queue, level.0)];
        Track {
            requeued: BTreeMap::new(),
            sent_back: BTreeMap::new(),
            lanes: lanes.map(|lane| batch.cursor(lane)),
            in_memory: VecDeque::new(),
            unmeasured: 0..batch.next_number(lanes[0]),
        }
    }

    #[inline]
    pub fn first(&mut self, batch: &mut Batch) -> Result<Option<Head>, Miss> {
        let mut first = self.requeued.first_key_value().map(|(&order, item)| Head {
            item: item.clone(),
            order,
            redelivered: true,
            source: Source::Requeued,
        });
        if first.is_some() && !self.lanes.iter().any(Cursor::has_put_back) {
            return Ok(first);
        }
        let is_earlier =
            |order, first: &Option<Head>| first.as_ref().is_none_or(|it| order < it.order);
        for (index, cursor) in self.lanes.iter_mut().enumerate() {
            if let Some(stored) = batch.peek(cursor)?
                && let item = Item::Stored(stored)
                && is_earlier(item.order(), &first)
            {
                let (order, redelivered) = (item.order(), cursor.was_delivered(&stored));
                first = Some(Head { item, order, redelivered, source: Source::Lane(index) });
            }
        }
        if let Some(kept) = self.in_memory.front().filter(|kept| is_earlier(kept.order, &first)) {
            let (item, order) = (Item::InMemory(kept.clone()), kept.order);
            first = Some(Head { item, order, redelivered: false, source: Source::Memory });
        }
        if let Some((&order, item)) =
            self.sent_back.first_key_value().filter(|it| is_earlier(*it.0, &first))
        {
            first = Some(Head {
                item: item.clone(),
                order,
                redelivered: true,
                source: Source::SentBack,
            });
        }
        Ok(first)
    }

    pub fn has_requeued(&self) -> bool {
        !self.requeued.is_empty() || self.lanes.iter().any(Cursor::has_put_back)
    }

    /// Takes out all that consumers have requeued.
    pub fn take_requeued(&mut self) -> impl Iterator<Item = Item> + use<> {
        let sent_back = std::mem::take(&mut self.sent_back).into_values();
        std::mem::take(&mut self.requeued).into_values().chain(sent_back)
    }

    /// Steps over what `first` returned, and tells whether its body had been counted.
    #[inline]
    pub fn take(&mut self, item: &Item, source: Source) -> bool {
        match source {
            Source::Requeued => drop(self.requeued.pop_first()),
            Source::SentBack => drop(self.sent_back.pop_first()),
            Source::Lane(index) => self.lanes[index].advance(),
            Source::Memory => drop(self.take_from_memory()),
        }
        match (item, source) {
            (Item::Stored(stored), Source::Lane(0)) if self.unmeasured.contains(&stored.number) => {
                self.unmeasured.start = stored.number + 1;
                false
            }
            _ => true,
        }
    }

    #[inline]
    pub fn take_from_memory(&mut self) -> Option<InMemory> {
        let (len, capacity) = (self.in_memory.len(), self.in_memory.capacity());
        if len < capacity / 64 && capacity > 4096 {
            self.in_memory.shrink_to_fit();
        }
        self.in_memory.pop_front()
    }

    /// Adds the bodies that have not been counted to `total`. After a miss it goes on from there.
    pub fn measure(&mut self, batch: &mut Batch, total: &mut u64) -> Result<(), Miss> {
        batch.add_up_bodies(self.lanes[0].lane(), &mut self.unmeasured, total)
    }

    /// Frees the buffers that it does not need, and tells whether it has no message, not even one in
    /// flight that a cursor has to know about.
    pub fn tidy(&mut self, batch: &mut Batch) -> bool {
        if self.in_memory.len() <= self.in_memory.capacity() / 4 {
            self.in_memory.shrink_to_fit();
        }
        self.lanes.iter_mut().for_each(Cursor::tidy);
        self.requeued.is_empty()
            && self.sent_back.is_empty()
            && self.in_memory.is_empty()
            && self.lanes.iter().all(|cursor| cursor.waiting() == 0)
            && self.lanes.iter().all(|cursor| batch.retire(cursor.lane()))
    }

    pub fn purge(&mut self, memory: &mut Memory, batch: &mut Batch) {
        self.take_requeued().for_each(|item| memory.remove(item, batch));
        self.lanes.iter_mut().for_each(|cursor| batch.remove_waiting(cursor));
        (self.in_memory, self.unmeasured) = (VecDeque::new(), 0..0);
    }
}

//! The account of the transient messages that all queues keep in memory.

use std::sync::Arc;

use bytes::Bytes;

use crate::broker::env::Batch;
use crate::broker::port::Pool;
use crate::model::InMemory;
use crate::model::Item;
use crate::store::LARGE_BYTES;

pub struct Memory {
    pub(super) used_bytes: usize,
    pub(super) bytes_max: usize,
    /// How many it has ever kept, which puts them in order.
    pub(super) arrivals: u64,
    /// The large ones, also those that have left their queues and that slow clients are still being sent.
    large: Arc<Pool>,
}

impl Memory {
    pub fn new(bytes_max: usize) -> Memory {
        Memory { used_bytes: 0, bytes_max, arrivals: 0, large: Pool::new(bytes_max) }
    }

    #[inline]
    pub(super) fn has_room_for(&self, message: &[u8], copies: usize) -> bool {
        self.used_bytes + InMemory::cost(message) * copies <= self.bytes_max
    }

    /// Ask once for all its queues, as they share what `keep` returns.
    #[inline]
    pub fn may_keep(&self, message: &[u8]) -> bool {
        message.len() < LARGE_BYTES || self.large.has_room()
    }

    /// A small one is copied, or it would keep its whole batch of commands in memory.
    #[inline]
    pub fn keep(&self, message: &Bytes) -> Bytes {
        match message.len() < LARGE_BYTES {
            true => Bytes::copy_from_slice(message),
            false => self.large.count_while_held(message),
        }
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes
    }

    /// Ends the life of a message whose queue still exists.
    #[inline]
    pub fn remove(&mut self, item: Item, batch: &mut Batch) {
        match &item {
            Item::Stored(stored) => batch.remove(stored),
            _ => self.forget(&item),
        }
    }

    /// Ends the life of a message whose lanes went with its queue.
    #[inline]
    pub fn forget(&mut self, item: &Item) {
        self.used_bytes -= item.memory_bytes();
    }
}

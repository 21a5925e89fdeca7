//! The account of the transient messages that all queues keep in memory.

use crate::broker::env::Batch;
use crate::model::Item;

pub struct Memory {
    pub(super) used_bytes: usize,
    pub(super) bytes_max: usize,
    /// How many it has ever kept, which puts them in order.
    pub(super) arrivals: u64,
}

impl Memory {
    pub fn new(bytes_max: usize) -> Memory {
        Memory { used_bytes: 0, bytes_max, arrivals: 0 }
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

//! A slab whose keys go stale when their entry is removed.

use slab::Slab;

use crate::event::Key;

pub(super) struct Table<T> {
    entries: Slab<(u32, T)>,
    generation: u32,
}

impl<T> Table<T> {
    pub fn new() -> Self {
        Table { entries: Slab::new(), generation: 0 }
    }

    pub fn insert(&mut self, value: T) -> Key {
        self.generation = self.generation.wrapping_add(1);
        let slot = self.entries.insert((self.generation, value)) as u32;
        Key { slot, generation: self.generation }
    }

    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let (generation, value) = self.entries.get_mut(key.slot as usize)?;
        (*generation == key.generation).then_some(value)
    }

    pub fn remove(&mut self, key: Key) -> Option<T> {
        self.get_mut(key)?;
        Some(self.entries.remove(key.slot as usize).1)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|(_, (_, value))| value)
    }
}

//! Things by channel number. Low numbers are usual and fast, and a high one costs no large table.

use std::collections::BTreeMap;

const LOW_NUMBERS: usize = 2048;

pub struct ByNumber<T> {
    low: Vec<Option<T>>,
    high: BTreeMap<u16, T>,
    len: usize,
}

impl<T> Default for ByNumber<T> {
    fn default() -> Self {
        ByNumber { low: Vec::new(), high: BTreeMap::new(), len: 0 }
    }
}

impl<T> ByNumber<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn get_mut(&mut self, number: u16) -> Option<&mut T> {
        match self.low.get_mut(usize::from(number)) {
            Some(slot) => slot.as_mut(),
            None => self.high.get_mut(&number),
        }
    }

    /// The number has to be free.
    pub fn insert(&mut self, number: u16, thing: T) {
        self.len += 1;
        let index = usize::from(number);
        if index >= LOW_NUMBERS {
            self.high.insert(number, thing);
        } else {
            self.low.resize_with(self.low.len().max(index + 1), || None);
            self.low[index] = Some(thing);
        }
    }

    pub fn remove(&mut self, number: u16) {
        let removed = match self.low.get_mut(usize::from(number)) {
            Some(slot) => slot.take(),
            None => self.high.remove(&number),
        };
        self.len -= usize::from(removed.is_some());
    }

    /// By number.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.low.iter().flatten().chain(self.high.values())
    }
}

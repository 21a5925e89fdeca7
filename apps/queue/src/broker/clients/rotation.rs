//! The consumers of one queue that may be able to take a message: by priority, and then round-robin.

use std::collections::VecDeque;

use crate::model::ConsumerKey;

#[derive(Default)]
pub(super) struct Rotation(VecDeque<(ConsumerKey, i64)>);

impl Rotation {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<ConsumerKey> {
        self.0.get(index).map(|&(key, _)| key)
    }

    pub fn remove(&mut self, index: usize) {
        self.0.remove(index);
    }

    /// Behind all others of its priority.
    #[inline]
    pub fn add(&mut self, key: ConsumerKey, priority: i64) {
        match self.0.back() {
            Some(&(_, lowest)) if lowest < priority => {
                self.0.insert(self.0.partition_point(|other| other.1 >= priority), (key, priority))
            }
            _ => self.0.push_back((key, priority)),
        }
    }

    /// The first has had a message.
    #[inline]
    pub fn advance(&mut self) {
        if self.0.len() > 1
            && let Some((key, priority)) = self.0.pop_front()
        {
            self.add(key, priority);
        }
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(&ConsumerKey) -> bool) {
        self.0.retain(|(key, _)| keeps(key));
    }
}

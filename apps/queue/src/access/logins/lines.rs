//! Waiting lines, one for each key that is in use, each served one at a time and in order.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use plainsail::sync::Semaphore;

const LENGTH_MAX: usize = 1000;

pub(super) struct Lines<Key>(Mutex<BTreeMap<Key, Line>>);

struct Line {
    front: Semaphore,
    length: usize,
}

struct Place<'a, Key: Ord> {
    lines: &'a Lines<Key>,
    key: Key,
}

impl<Key: Ord + Clone> Lines<Key> {
    pub fn new() -> Self {
        Lines(Mutex::default())
    }

    /// Parks until the caller is first in the line, and keeps that place while `work` runs. `None` if
    /// the line is full, or the wait fails.
    pub fn when_first<T>(&self, key: Key, work: impl FnOnce() -> Option<T>) -> Option<T> {
        let front = {
            let mut lines = self.0.lock();
            let empty = || Line { front: Semaphore::new(1), length: 0 };
            let line = lines.entry(key.clone()).or_insert_with(empty);
            if line.length == LENGTH_MAX {
                return None;
            }
            line.length += 1;
            line.front.clone()
        };
        let _place = Place { lines: self, key };
        let _permit = front.acquire().ok()?;
        work()
    }
}

impl<Key: Ord> Drop for Place<'_, Key> {
    fn drop(&mut self) {
        let mut lines = self.lines.0.lock();
        let line = lines.get_mut(&self.key).expect("a line lasts until its last place is left");
        line.length -= 1;
        if line.length == 0 {
            lines.remove(&self.key);
        }
    }
}

//! A mutex for each key, which takes memory only while it is held.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use plainsail::WaitError;
use plainsail::sync::{Permit, Semaphore};

pub struct KeyedMutex<K: Ord + Copy> {
    /// With the number of holders and waiters.
    queues: Mutex<BTreeMap<K, (Semaphore, usize)>>,
}

pub struct KeyGuard<'a, K: Ord + Copy> {
    mutex: &'a KeyedMutex<K>,
    key: K,
    permit: Option<Permit>,
}

impl<K: Ord + Copy> KeyedMutex<K> {
    pub fn new() -> Self {
        KeyedMutex { queues: Mutex::default() }
    }

    /// Parks until nobody else holds `key`.
    pub fn lock(&self, key: K) -> Result<KeyGuard<'_, K>, WaitError> {
        let (mut guard, semaphore) = self.join(key);
        guard.permit = Some(semaphore.acquire()?);
        Ok(guard)
    }

    pub fn try_lock(&self, key: K) -> Option<KeyGuard<'_, K>> {
        let (mut guard, semaphore) = self.join(key);
        guard.permit = Some(semaphore.try_acquire()?);
        Some(guard)
    }

    fn join(&self, key: K) -> (KeyGuard<'_, K>, Semaphore) {
        let mut queues = self.queues.lock();
        let (semaphore, members) = queues.entry(key).or_insert_with(|| (Semaphore::new(1), 0));
        *members += 1;
        (KeyGuard { mutex: self, key, permit: None }, semaphore.clone())
    }
}

impl<K: Ord + Copy> Drop for KeyGuard<'_, K> {
    fn drop(&mut self) {
        let mut queues = self.mutex.queues.lock();
        let (_, members) = queues.get_mut(&self.key).expect("this guard is a member");
        *members -= 1;
        if *members == 0 {
            queues.remove(&self.key);
        }
    }
}

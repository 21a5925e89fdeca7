//! A fair counting semaphore.

use std::fmt;
use std::sync::Arc;

use crate::runtime::{Permits, WaitError, note_wait};

/// Limits how much of something is in use at once. Waiters are served in order. Clones share the
/// same permits.
///
/// While another thread is waking the first waiter, a running caller may use the free permits. That
/// ends as soon as the waiter runs, so nobody starves.
#[derive(Clone)]
pub struct Semaphore(Arc<Permits>);

/// Permits taken from a [`Semaphore`]. They go back when this is dropped, on any thread.
#[must_use = "the permits go back as soon as this is dropped"]
pub struct Permit {
    source: Arc<Permits>,
    count: usize,
}

impl Semaphore {
    /// A semaphore with `permits` available. Never parks.
    pub fn new(permits: usize) -> Semaphore {
        Semaphore(Arc::new(Permits::new(permits)))
    }

    /// Parks until a permit is available.
    #[track_caller]
    pub fn acquire(&self) -> Result<Permit, WaitError> {
        self.acquire_many(1)
    }

    /// Parks until `count` permits are available. Later callers wait behind it, unless they need none.
    #[track_caller]
    pub fn acquire_many(&self, count: usize) -> Result<Permit, WaitError> {
        note_wait("a semaphore's permit");
        self.0.take(count)?;
        Ok(Permit { source: self.0.clone(), count })
    }

    /// Takes a permit if one is available and nobody is waiting. Never parks.
    pub fn try_acquire(&self) -> Option<Permit> {
        self.0.try_take(1).then(|| Permit { source: self.0.clone(), count: 1 })
    }

    /// The permits not in use. Never parks.
    pub fn available(&self) -> usize {
        self.0.available()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.source.give(self.count);
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Semaphore").field("available", &self.available()).finish()
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Permit").field("count", &self.count).finish()
    }
}

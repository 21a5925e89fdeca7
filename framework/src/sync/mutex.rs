//! A fair lock that may be held across a wait.

use std::fmt;
use std::ops::{Deref, DerefMut};

use crate::runtime::{Permits, WaitError, note_wait};

/// A lock whose waiters park, and are served in order. A panic releases it without poisoning it.
///
/// While another thread is waking the first waiter, a running caller may take its turn. That ends
/// as soon as the waiter runs, so nobody starves.
pub struct Mutex<T: ?Sized> {
    permit: Permits,
    /// Locked only by the holder of `permit`, so it never blocks.
    value: parking_lot::Mutex<T>,
}

/// Access to the value in a [`Mutex`], which is unlocked when this is dropped.
#[must_use = "the mutex is unlocked as soon as this is dropped"]
pub struct MutexGuard<'a, T: ?Sized> {
    // Declared before `permit`, so released before it.
    value: parking_lot::MutexGuard<'a, T>,
    permit: Permit<'a, T>,
}

struct Permit<'a, T: ?Sized>(&'a Mutex<T>);

impl<T: ?Sized> Drop for Permit<'_, T> {
    fn drop(&mut self) {
        self.0.permit.give(1);
    }
}

impl<T> Mutex<T> {
    /// An unlocked mutex. Never parks.
    pub const fn new(value: T) -> Self {
        Mutex { permit: Permits::new(1), value: parking_lot::Mutex::new(value) }
    }

    /// The value, once nobody else can reach it. Never parks.
    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }
}

impl<T: ?Sized> Mutex<T> {
    /// Parks until the lock is free.
    #[track_caller]
    pub fn lock(&self) -> Result<MutexGuard<'_, T>, WaitError> {
        note_wait("a mutex");
        self.permit.take(1).map(|()| self.guard())
    }

    /// Takes the lock if it is free and nobody is waiting. Never parks.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.permit.try_take(1).then(|| self.guard())
    }

    /// The value, without locking. Never parks.
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    fn guard(&self) -> MutexGuard<'_, T> {
        MutexGuard { value: self.value.lock(), permit: Permit(self) }
    }
}

impl<'a, T: ?Sized> MutexGuard<'a, T> {
    pub(super) fn unlock(guard: Self) -> &'a Mutex<T> {
        guard.permit.0
    }
}

impl<T: Default> Default for Mutex<T> {
    fn default() -> Self {
        Mutex::new(T::default())
    }
}

impl<T: ?Sized> fmt::Debug for Mutex<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Mutex").finish_non_exhaustive()
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for MutexGuard<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(formatter)
    }
}

impl<T: ?Sized> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: ?Sized> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

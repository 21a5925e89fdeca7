//! A counter of permits, under semaphores, mutexes and the blocking pool. Waiters are served in order.
//!
//! Permits that are kept for a waiter while another thread wakes it are idle for far longer than
//! most are held. Every caller would then join the line, and it would never empty again. So a
//! running caller may use them meanwhile, until that waiter has once come back to find them gone.

use parking_lot::{Mutex, MutexGuard};

use super::{
    WaitError, WaitList, Waker, begin_wait, lock_in_bursts, park_in_line, unwind_if_crashed,
};

pub(crate) struct Permits(Mutex<State>);

struct State {
    available: usize,
    waiters: WaitList,
    first: First,
}

/// How things stand with the first waiter.
#[derive(Clone, Copy, PartialEq)]
enum First {
    Parked,
    /// It has not run since, so it needs no further wake.
    Woken,
    /// It has run and found too few. Nobody passes it.
    Owed,
}

impl Permits {
    pub const fn new(available: usize) -> Self {
        Permits(Mutex::new(State { available, waiters: WaitList::new(), first: First::Parked }))
    }

    pub fn available(&self) -> usize {
        self.0.lock().available
    }

    pub fn try_take(&self, count: usize) -> bool {
        let mut state = self.0.lock();
        let granted = state.waiters.first().is_none() && state.available >= count;
        if granted {
            state.available -= count;
        }
        granted
    }

    #[inline]
    pub fn take(&self, count: usize) -> Result<(), WaitError> {
        begin_wait()?;
        let mut state = lock_in_bursts(&self.0);
        let may_pass =
            |(_, first): &(_, Waker)| state.first == First::Woken && !first.is_neighbour();
        if count == 0 || (state.available >= count && state.waiters.first().is_none_or(may_pass)) {
            state.available -= count;
            return Ok(());
        }
        wait_in_line(state, count)
    }

    #[inline]
    pub fn give(&self, count: usize) {
        let mut state = lock_in_bursts(&self.0);
        state.available += count;
        wake_first(state);
    }
}

fn wait_in_line(mut state: MutexGuard<'_, State>, count: usize) -> Result<(), WaitError> {
    let ticket = state.waiters.join();
    let is_first = |state: &State| state.waiters.first().is_some_and(|first| first.0 == ticket);
    let outcome = loop {
        if let Err(error) = MutexGuard::unlocked(&mut state, || park_in_line(None)) {
            break Err(error);
        }
        if is_first(&state) {
            if state.available >= count {
                state.available -= count;
                break Ok(());
            }
            state.first = First::Owed;
        }
    };
    if is_first(&state) {
        state.first = First::Parked;
    }
    state.waiters.leave(ticket);
    wake_first(state);
    unwind_if_crashed();
    outcome
}

#[inline]
fn wake_first(mut state: MutexGuard<'_, State>) {
    if state.first != First::Woken
        && state.available > 0
        && let Some((_, first)) = state.waiters.first()
    {
        let first = first.clone();
        if state.first == First::Parked {
            state.first = First::Woken;
        }
        drop(state);
        first.wake();
    }
}

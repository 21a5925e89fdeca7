//! A line of parked waiters, kept under the same lock as the state that they wait on.

use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::{hint, task};

use parking_lot::{Mutex, MutexGuard};

use super::{WaitError, Waker, park_in_line, unwind_if_crashed};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

/// In ticket order. Most lists only ever have one waiter, who needs no allocation.
#[derive(Default)]
pub(crate) struct WaitList {
    first: Option<(Ticket, Waker)>,
    /// Empty unless there is a first.
    rest: VecDeque<(Ticket, Waker)>,
    issued: u64,
}

impl WaitList {
    pub const fn new() -> Self {
        WaitList { first: None, rest: VecDeque::new(), issued: 0 }
    }

    /// Adds the caller at the back.
    #[inline]
    pub fn join(&mut self) -> Ticket {
        self.push(Waker::current())
    }

    #[inline]
    fn push(&mut self, waker: Waker) -> Ticket {
        self.issued += 1;
        let ticket = Ticket(self.issued);
        match self.first {
            None => self.first = Some((ticket, waker)),
            Some(_) => self.rest.push_back((ticket, waker)),
        }
        ticket
    }

    fn wakers(&self) -> impl Iterator<Item = &Waker> {
        self.first.iter().chain(&self.rest).map(|(_, waker)| waker)
    }

    /// For a list that only ever wakes all, whose waiters therefore need not leave.
    pub fn join_once(&mut self) {
        if !self.wakers().any(Waker::is_current) {
            self.join();
        }
    }

    /// For a list that only ever wakes all. A future takes the place of the last one that waited here,
    /// whose waker is returned, to be dropped outside the lock.
    pub fn join_as_task(&mut self, waker: &task::Waker) -> Option<task::Waker> {
        for (_, waiter) in self.first.iter_mut().chain(&mut self.rest) {
            if let Waker::Task(last) = waiter {
                return (!last.will_wake(waker)).then(|| std::mem::replace(last, waker.clone()));
            }
        }
        self.push(Waker::Task(waker.clone()));
        None
    }

    /// Whether a coroutine or a thread waits. A future may have been dropped without a word.
    pub fn has_parked(&self) -> bool {
        self.wakers().any(|waker| !matches!(waker, Waker::Task(_)))
    }

    fn index_in_rest(&self, ticket: Ticket) -> Option<usize> {
        self.rest.binary_search_by_key(&ticket, |waiter| waiter.0).ok()
    }

    #[inline]
    pub fn holds(&self, ticket: Ticket) -> bool {
        self.first().is_some_and(|first| first.0 == ticket || self.index_in_rest(ticket).is_some())
    }

    /// Returns false if the waiter had already been picked to wake.
    #[inline]
    pub fn leave(&mut self, ticket: Ticket) -> bool {
        match self.first {
            None => false,
            Some((first, _)) if first == ticket => self.pick().is_some(),
            Some(_) => self.index_in_rest(ticket).and_then(|at| self.rest.remove(at)).is_some(),
        }
    }

    #[inline]
    pub fn first(&self) -> Option<&(Ticket, Waker)> {
        self.first.as_ref()
    }

    /// Takes the first waiter off the list. Wake it after unlocking, or it wakes into the lock.
    #[inline]
    pub fn pick(&mut self) -> Option<Waker> {
        let (_, waker) = self.first.take()?;
        self.first = self.rest.pop_front();
        Some(waker)
    }

    #[inline]
    pub fn wake_all(&mut self) {
        while let Some(waker) = self.pick() {
            waker.wake();
        }
    }
}

/// For state that two threads may both use in tight loops. If they took strict turns, it would cross
/// between their caches for every operation. So one that finds it taken stands back for a moment.
#[inline(always)]
pub(crate) fn lock_in_bursts<S>(lock: &Mutex<S>) -> MutexGuard<'_, S> {
    #[cold]
    fn stand_back() {
        let started = Instant::now();
        while started.elapsed() < Duration::from_nanos(700) {
            hint::spin_loop();
        }
    }

    lock.try_lock().unwrap_or_else(|| {
        stand_back();
        lock.lock()
    })
}

/// Parks in `list` until `attempt` succeeds. A waiter that was picked but gives up passes its wake
/// to the next in line.
#[inline(always)]
pub(crate) fn wait_for<S, R>(
    lock: &Mutex<S>,
    list: impl Fn(&mut S) -> &mut WaitList,
    mut attempt: impl FnMut(&mut S) -> Option<R>,
) -> Result<R, WaitError> {
    let mut ticket = None;
    loop {
        let mut state = lock_in_bursts(lock);
        if let Some(result) = attempt(&mut state) {
            if let Some(ticket) = ticket {
                list(&mut state).leave(ticket);
            }
            return Ok(result);
        }
        let waiters = list(&mut state);
        let place =
            ticket.filter(|&ticket| waiters.holds(ticket)).unwrap_or_else(|| waiters.join());
        ticket = Some(place);
        drop(state);

        if let Err(error) = park_in_line(None) {
            let mut state = lock.lock();
            let waiters = list(&mut state);
            let next = if waiters.leave(place) { None } else { waiters.pick() };
            drop(state);
            next.into_iter().for_each(Waker::wake);
            unwind_if_crashed();
            return Err(error);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::{now, with_deadline};

    /// The gap between joining and parking is too narrow for a stress test to hit.
    #[test]
    fn a_waiter_that_is_picked_as_it_gives_up_passes_the_wake_on() {
        fn pick_once_someone_waits(list: &mut WaitList) -> &mut WaitList {
            if list.pick().is_some() {
                list.join();
            }
            list
        }

        let list = Mutex::new(WaitList::new());
        let wait = || wait_for(&list, pick_once_someone_waits, |_| None::<()>);
        assert_eq!(with_deadline(Some(now()), wait), Err(WaitError::TimedOut));
        assert!(list.lock().first().is_none(), "the next in line still waits");
    }
}

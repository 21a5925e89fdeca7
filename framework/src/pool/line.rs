//! A pool's places, and the callers who wait for one.
//!
//! A connection that changes threads costs two system calls and a wake-up. So a place goes to the
//! first caller on the thread that has freed it, unless one on another thread has waited much longer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::WaitError;
use crate::runtime::{
    Waker, begin_wait, note_wait, now, park_in_line, thread_index, unwind_if_crashed,
};

/// How much longer the first in line may have waited than a caller who passes it.
const OVERTAKING_MAX: Duration = Duration::from_millis(5);
/// How far down the line to look for a caller on the same thread.
const SEARCH_DEPTH: usize = 256;

pub(super) struct Line(Mutex<State>);

struct State {
    /// Nobody waits while one is.
    free: usize,
    /// In the order of their tickets. One who is no longer here has been given a place.
    waiters: VecDeque<Waiter>,
    tickets_issued: u64,
}

struct Waiter {
    ticket: u64,
    thread: Option<usize>,
    since: Instant,
    waker: Waker,
}

/// It is freed when this is dropped.
pub(super) struct Place(Arc<Line>);

impl Line {
    pub fn new(places: usize) -> Arc<Line> {
        let state = State { free: places, waiters: VecDeque::new(), tickets_issued: 0 };
        Arc::new(Line(Mutex::new(state)))
    }

    pub fn free_places(&self) -> usize {
        self.0.lock().free
    }

    pub fn try_take(self: &Arc<Self>) -> Option<Place> {
        self.0.lock().take_free().then(|| Place(self.clone()))
    }

    /// Parks until there is a place.
    pub fn take(self: &Arc<Self>) -> Result<Place, WaitError> {
        note_wait("a pool's connection");
        begin_wait()?;
        let mut state = self.0.lock();
        if state.take_free() {
            return Ok(Place(self.clone()));
        }
        let ticket = state.join();
        drop(state);
        loop {
            let parked = park_in_line(None);
            let mut state = self.0.lock();
            let index = state.waiters.binary_search_by_key(&ticket, |waiter| waiter.ticket);
            match (index, parked) {
                (Ok(_), Ok(())) => continue,
                (Ok(index), Err(_)) => drop(state.waiters.remove(index)),
                (Err(_), _) => {}
            }
            drop(state);
            // A caller that gives up passes on a place that it has just been given.
            let place = index.is_err().then(|| Place(self.clone()));
            unwind_if_crashed();
            return parked.map(|()| place.expect("it has left the line"));
        }
    }
}

impl State {
    fn take_free(&mut self) -> bool {
        self.free.checked_sub(1).map(|rest| self.free = rest).is_some()
    }

    fn join(&mut self) -> u64 {
        self.tickets_issued += 1;
        let (ticket, thread) = (self.tickets_issued, thread_index());
        self.waiters.push_back(Waiter { ticket, thread, since: now(), waker: Waker::current() });
        ticket
    }

    /// Who gets a place that `thread` has freed.
    fn pick(&mut self, thread: Option<usize>) -> Option<Waiter> {
        let latest = self.waiters.front()?.since + OVERTAKING_MAX;
        let near = self.waiters.iter().take(SEARCH_DEPTH);
        let neighbour = near.take_while(|it| it.since <= latest).position(|it| it.thread == thread);
        self.waiters.remove(neighbour.unwrap_or(0))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        match state.pick(thread_index()) {
            Some(next) => {
                drop(state);
                next.waker.wake();
            }
            None => state.free += 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_is_passed_only_by_those_on_the_freeing_thread_who_came_soon_after_it() {
        let start = now();
        let waiter = |(ticket, (thread, delay))| Waiter {
            ticket,
            thread: Some(thread),
            since: start + delay,
            waker: Waker::current(),
        };
        let soon = OVERTAKING_MAX / 2;
        let callers = [(1, Duration::ZERO), (0, soon), (0, soon), (1, soon), (0, 4 * soon)];
        let waiters = (0..).zip(callers).map(waiter).collect();
        let mut state = State { free: 0, waiters, tickets_issued: 5 };
        let order = Vec::from_iter(std::iter::from_fn(|| Some(state.pick(Some(0))?.ticket)));
        assert_eq!(order, [1, 2, 0, 3, 4]);
    }
}

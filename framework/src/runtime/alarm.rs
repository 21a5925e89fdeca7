//! Timers for futures. All those of one business thread share a single place in the timer wheel.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{self, Context, Poll};
use std::time::Instant;
use std::{io, mem};

use parking_lot::Mutex;

use super::now;
use super::spawn::no_runtime;
use super::worker::Worker;

type Place = (Instant, u64);

#[derive(Default)]
pub(super) struct Alarms(Mutex<State>);

#[derive(Default)]
struct State {
    wakers: BTreeMap<Place, task::Waker>,
    issued: u64,
}

impl Alarms {
    /// Takes out those that are due at `now`, and tells when the next one is.
    pub fn take_due(&self, now: Instant) -> (Vec<task::Waker>, Option<Instant>) {
        let mut state = self.0.lock();
        let later = state.wakers.split_off(&(now, u64::MAX));
        let due = mem::replace(&mut state.wakers, later).into_values().collect();
        (due, state.wakers.first_key_value().map(|((due, _), _)| *due))
    }

    pub fn take_all(&self) -> Vec<task::Waker> {
        mem::take(&mut self.0.lock().wakers).into_values().collect()
    }
}

/// Wakes a task at a given time. Any thread may drop it.
#[derive(Default)]
pub(crate) struct Alarm(Option<(Arc<Alarms>, Place)>);

impl Alarm {
    /// Ready once `due` has passed. Until then it replaces any earlier setting, which fails outside
    /// a business thread.
    pub fn poll(&mut self, context: &mut Context<'_>, due: Instant) -> Poll<io::Result<()>> {
        let is_set = |(alarms, place): &(Arc<Alarms>, Place)| {
            let state = alarms.0.lock();
            place.0 == due
                && state.wakers.get(place).is_some_and(|it| it.will_wake(context.waker()))
        };
        if due <= now() {
            *self = Alarm(None);
            return Poll::Ready(Ok(()));
        }
        if !self.0.as_ref().is_some_and(is_set) {
            let alarms = Worker::with(|worker| worker.alarms_due_by(due)).ok_or_else(no_runtime)?;
            let waker = context.waker().clone();
            let mut state = alarms.0.lock();
            state.issued += 1;
            let place = (due, state.issued);
            state.wakers.insert(place, waker);
            drop(state);
            *self = Alarm(Some((alarms, place)));
        }
        Poll::Pending
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        if let Some((alarms, place)) = &self.0 {
            // A waker may own other alarms, so it is dropped after the lock is.
            let waker = alarms.0.lock().wakers.remove(place);
            drop(waker);
        }
    }
}

impl std::fmt::Debug for Alarm {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Alarm").field(&self.0.as_ref().map(|(_, place)| place.0)).finish()
    }
}

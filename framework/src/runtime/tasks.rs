//! Waking futures: the wakers that a business thread has yet to call, and timers for them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;
use std::{fmt, io, mem};

use parking_lot::Mutex;

use super::join::contain_panic;
use super::now;
use super::spawn::no_runtime;
use super::worker::Worker;
use crate::event::Key;

type Place = (Instant, u64);

#[derive(Default)]
struct Alarms {
    wakers: BTreeMap<Place, Waker>,
    issued: u64,
}

#[derive(Default)]
pub(super) struct Tasks {
    /// Wakers run other people's code, so they wait here until no lock is held.
    woken: RefCell<Vec<Waker>>,
    alarms: Arc<Mutex<Alarms>>,
    /// All alarms share one timer, that of `Key::NONE`. This is what it is set for.
    timer: Cell<Option<Instant>>,
}

impl Tasks {
    /// Outside a business thread it is called at once.
    pub fn wake_soon(waker: Waker) {
        let mut waker = Some(waker);
        Worker::with(|worker| worker.tasks.woken.borrow_mut().extend(waker.take()));
        waker.into_iter().for_each(Waker::wake);
    }

    #[inline]
    pub fn wake_now(&self) {
        while !self.woken.borrow().is_empty() {
            self.woken.take().into_iter().for_each(|waker| contain_panic(|| waker.wake()));
        }
    }

    /// Takes out the alarms that are due, and sets the timer for the next.
    pub fn timer_fired(&self, worker: &Worker) {
        let mut alarms = self.alarms.lock();
        let later = alarms.wakers.split_off(&(now(), u64::MAX));
        self.woken.borrow_mut().extend(mem::replace(&mut alarms.wakers, later).into_values());
        let next = alarms.wakers.first_key_value().map(|((due, _), _)| *due);
        self.timer.set(next.and_then(|next| worker.bring_forward(Key::NONE, None, next)));
    }

    /// The thread is ending. Futures that other runtimes poll have to set their alarms again.
    pub fn wake_all_early(&self) {
        self.woken.borrow_mut().extend(mem::take(&mut self.alarms.lock().wakers).into_values());
        self.wake_now();
    }

    fn set_alarm(worker: &Worker, due: Instant, waker: Waker) -> Alarm {
        let tasks = &worker.tasks;
        tasks.timer.set(worker.bring_forward(Key::NONE, tasks.timer.get(), due));
        let mut alarms = tasks.alarms.lock();
        alarms.issued += 1;
        let place = (due, alarms.issued);
        alarms.wakers.insert(place, waker);
        Alarm(Some((tasks.alarms.clone(), place)))
    }
}

/// Wakes a task at a given time. Any thread may drop it.
#[derive(Default)]
pub(crate) struct Alarm(Option<(Arc<Mutex<Alarms>>, Place)>);

impl Alarm {
    /// Ready once `due` has passed. Until then it replaces any earlier setting, which fails outside
    /// a business thread.
    pub fn poll(&mut self, context: &mut Context<'_>, due: Instant) -> Poll<io::Result<()>> {
        if due <= now() {
            *self = Alarm(None);
            return Poll::Ready(Ok(()));
        }
        if !self.is_set_for(due, context.waker()) {
            let set = |worker: &Worker| Tasks::set_alarm(worker, due, context.waker().clone());
            *self = Worker::with(set).ok_or_else(no_runtime)?;
        }
        Poll::Pending
    }

    fn is_set_for(&self, due: Instant, waker: &Waker) -> bool {
        let Some((alarms, place)) = &self.0 else { return false };
        place.0 == due && alarms.lock().wakers.get(place).is_some_and(|set| set.will_wake(waker))
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        if let Some((alarms, place)) = &self.0 {
            // A waker may own other alarms, so it is dropped after the lock is.
            let waker = alarms.lock().wakers.remove(place);
            drop(waker);
        }
    }
}

impl fmt::Debug for Alarm {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Alarm").field(&self.0.as_ref().map(|(_, place)| place.0)).finish()
    }
}

//! Carrying a result, or a panic, from the coroutine that made it to whoever waits for it.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::{fmt, io};

use parking_lot::{Mutex, MutexGuard};

use super::context::Inheritance;
use super::control::Control;
use super::stepper::Crashed;
use super::wait::start_children;
use super::worker::Worker;
use super::{WaitError, WaitList, begin_wait, note_wait, unwind_if_crashed, wait_for};

/// Why a join has no result.
#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    /// The coroutine panicked.
    #[error("the coroutine panicked: {}", panic_text(.0.0.lock().as_ref()))]
    Panicked(Panic),
    /// The kernel refused memory for a stack, so the coroutine never ran.
    #[error("the coroutine never started: there was no memory for its stack")]
    NeverStarted,
    /// The coroutine's simulated host crashed.
    #[error("the coroutine's simulated host crashed")]
    Crashed,
    /// The caller gave up waiting. The coroutine goes on.
    #[error(transparent)]
    Wait(#[from] WaitError),
}

/// What a coroutine panicked with. The lock inside makes it `Sync`, as error types have to be.
#[derive(Debug)]
pub struct Panic(Mutex<Box<dyn Any + Send>>);

impl Panic {
    /// For [`std::panic::resume_unwind`]. Never parks.
    pub fn into_payload(self) -> Box<dyn Any + Send> {
        self.0.into_inner()
    }
}

impl From<JoinError> for io::Error {
    fn from(error: JoinError) -> io::Error {
        match error {
            JoinError::Wait(error) => error.into(),
            other => io::Error::other(other.to_string()),
        }
    }
}

fn panic_text(payload: &(dyn Any + Send)) -> &str {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("(no message)")
}

struct Slot<T> {
    outcome: Option<Result<T, JoinError>>,
    waiters: WaitList,
}

/// Runs a job that catches its own panic. What is left is a result that panics as it is dropped.
#[inline]
pub(super) fn contain_panic(job: impl FnOnce()) {
    if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(job)) {
        std::mem::forget(payload);
    }
}

/// The filling side of a join. Dropped unused, it reports that the work never started.
pub(super) struct Promise<T>(Option<Arc<Mutex<Slot<T>>>>);

impl<T> Promise<T> {
    #[inline(always)]
    pub fn keep(mut self, inheritance: Inheritance, work: impl FnOnce() -> T) {
        self.settle(inheritance.apply_to(|| Promise::outcome_of(work)));
    }

    #[inline(always)]
    fn outcome_of(work: impl FnOnce() -> T) -> Result<T, JoinError> {
        let work = || {
            unwind_if_crashed();
            work()
        };
        panic::catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
            if payload.is::<Crashed>() {
                return JoinError::Crashed;
            }
            let report = Worker::with_running(|worker, running| {
                let who = running.control().describe();
                let report = format!("{who} panicked: {:?}", panic_text(payload.as_ref()));
                worker.simulation().inspect(|simulation| simulation.note_panic(report.clone()));
                report
            });
            report.inspect(|report| contain_panic(|| log::error!("{report}")));
            JoinError::Panicked(Panic(payload.into()))
        })
    }

    /// Whether its handle is still held.
    pub fn is_awaited(&self) -> bool {
        self.0.as_ref().is_some_and(|slot| Arc::strong_count(slot) > 1)
    }

    #[inline]
    pub fn settle(&mut self, outcome: Result<T, JoinError>) {
        let Some(slot) = self.0.take() else { return };
        let mut slot = slot.lock();
        slot.outcome = Some(outcome);
        while let Some(waiter) = slot.waiters.pick() {
            MutexGuard::unlocked(&mut slot, || waiter.wake());
        }
    }
}

impl<T> Drop for Promise<T> {
    #[inline]
    fn drop(&mut self) {
        if self.0.is_some() {
            self.settle(Err(JoinError::NeverStarted));
        }
    }
}

/// Waits for a coroutine or cancels it. Dropping the handle lets the coroutine run on.
pub struct JoinHandle<T> {
    slot: Arc<Mutex<Slot<T>>>,
    /// `None` for a job on the blocking pool.
    control: Option<Arc<Control>>,
}

impl<T> JoinHandle<T> {
    pub(super) fn new(control: Option<Arc<Control>>) -> (Promise<T>, Self) {
        let slot = Arc::new(Mutex::new(Slot { outcome: None, waiters: WaitList::new() }));
        (Promise(Some(slot.clone())), JoinHandle { slot, control })
    }

    /// Parks until the coroutine ends, and returns its result.
    #[track_caller]
    pub fn join(self) -> Result<T, JoinError> {
        self.wait_to(|slot| slot.outcome.take())?
    }

    /// Parks until the coroutine ends. Unlike [`join`](Self::join), it can be tried again after a
    /// timeout.
    #[track_caller]
    pub fn wait(&self) -> Result<(), WaitError> {
        self.wait_to(|slot| slot.outcome.as_ref().map(drop))
    }

    #[inline(always)]
    #[track_caller]
    fn wait_to<R>(&self, look: impl FnMut(&mut Slot<T>) -> Option<R>) -> Result<R, WaitError> {
        note_wait("another coroutine to end");
        begin_wait()?;
        start_children();
        wait_for(&self.slot, |slot| &mut slot.waiters, look)
    }

    /// Makes the coroutine's present wait, and all its later ones, fail with
    /// [`WaitError::Cancelled`]. A job on the blocking pool runs on. Never parks.
    pub fn cancel(&self) {
        if let Some(control) = &self.control {
            control.cancel();
        }
    }

    /// Whether the result is ready. Never parks.
    pub fn is_finished(&self) -> bool {
        self.slot.lock().outcome.is_some()
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("JoinHandle").finish_non_exhaustive()
    }
}

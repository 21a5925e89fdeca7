//! Background work that lives as long as its server.

use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Server, StopSignal};
use crate::http::Error;
use crate::runtime::unwind_if_crashed;
use crate::trace::Trace;
use crate::{WaitError, is_cancelled, logging, time};

const PAUSE_MIN: Duration = Duration::from_millis(100);
const PAUSE_MAX: Duration = Duration::from_secs(10);

pub(super) struct Job {
    pub name: &'static str,
    /// The lock keeps a `Server` `Sync` whatever its jobs own.
    pub run: Mutex<Run>,
}

type Run = Box<dyn FnOnce(&StopSignal) + Send>;

/// Runs `work` under an id of its own, logs a failure, and returns whether there was none.
fn attempt<E: Into<Error>>(name: &'static str, work: impl FnOnce() -> Result<(), E>) -> bool {
    let run = || {
        match panic::catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(())) => return true,
            Ok(Err(_)) if is_cancelled() => {}
            Ok(Err(error)) => log::error!("the job failed: {}", error.into().explanation()),
            Err(_) => {
                unwind_if_crashed();
                log::error!("the job panicked");
            }
        }
        false
    };
    Trace::new().enter(|| logging::with_field("job", name, run))
}

/// Parks for `pause`, and returns whether the job should go on after it.
fn rest(stop: &StopSignal, pause: Duration) -> bool {
    time::timeout(pause, || stop.wait()) == Err(WaitError::TimedOut)
        && !stop.is_given()
        && crate::yield_now().is_ok()
}

impl Server {
    /// Runs `work` on a coroutine of its own once the server serves. If it fails or panics, that is
    /// logged and it runs again, after pauses that grow from 0.1 s to 10 s. It should return when the
    /// signal is given, which is after the server's last request. It then has [`drain_timeout`](super::Limits::drain_timeout)
    /// before it is cancelled. Never parks.
    pub fn job<E: Into<Error>>(
        &mut self,
        name: &'static str,
        mut work: impl FnMut(&StopSignal) -> Result<(), E> + Send + 'static,
    ) {
        let run = move |stop: &StopSignal| {
            let mut pause = Duration::ZERO;
            loop {
                let started = time::now();
                if attempt(name, || work(stop)) {
                    return;
                }
                let was_healthy = time::now() - started > PAUSE_MAX;
                pause =
                    if was_healthy { PAUSE_MIN } else { (pause * 2).clamp(PAUSE_MIN, PAUSE_MAX) };
                if !rest(stop, pause) {
                    return;
                }
            }
        };
        self.jobs.push(Job { name, run: Mutex::new(Box::new(run)) });
    }

    /// Runs `work` when the server starts to serve, and then once in each `period` until it stops. Runs
    /// never overlap, and those that a slow run has missed are skipped. A failure or a panic is logged,
    /// and changes nothing. Never parks.
    ///
    /// # Panics
    /// If `period` is zero.
    pub fn every<E: Into<Error>>(
        &mut self,
        period: Duration,
        name: &'static str,
        mut work: impl FnMut() -> Result<(), E> + Send + 'static,
    ) {
        assert!(!period.is_zero(), "the job {name:?} needs a period that is not zero");
        let run = move |stop: &StopSignal| {
            let started = time::now();
            loop {
                attempt(name, &mut work);
                let into_period = (time::now() - started).as_nanos() % period.as_nanos();
                if !rest(stop, period - Duration::from_nanos_u128(into_period)) {
                    return;
                }
            }
        };
        self.jobs.push(Job { name, run: Mutex::new(Box::new(run)) });
    }
}

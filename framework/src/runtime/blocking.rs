//! Running code that blocks on the pool, while the calling coroutine parks.

#![allow(unsafe_code)]

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, mem};

use super::context::Inheritance;
use super::join::contain_panic;
use super::lifecycle::Shared;
use super::wait::{is_unwinding_coroutine, park_for_borrowers, while_lent};
use super::worker::Worker;
use super::{Builder, JoinHandle, WaitError, Waker, begin_wait, note_wait, shield, yield_now};

/// Runs `work` on the blocking pool and parks until it is done. `work` may borrow, and its panic
/// becomes the caller's. On an ordinary thread, a pool thread included, it is a plain call.
///
/// While the pool is full the caller waits its turn, and only that wait can fail. Once `work` has
/// started it is never abandoned; use [`spawn_blocking`] to be able to time out.
#[track_caller]
pub fn blocking<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, WaitError> {
    note_wait("the blocking pool");
    let Some(shared) = current_runtime() else {
        begin_wait()?;
        return Ok(work());
    };
    if is_unwinding_coroutine() {
        return Err(WaitError::Panicking);
    }
    let Some(services) = &shared.services else {
        // A simulation has no pool. The calls that `work` makes take virtual time themselves.
        return yield_now().map(|()| shield(work));
    };
    services.pool_permits.take(1)?;

    let (mut outcome, inheritance) = (None, Inheritance::of_caller());
    let job: Box<dyn FnOnce() + Send + '_> = Box::new(|| {
        outcome = Some(panic::catch_unwind(AssertUnwindSafe(|| inheritance.apply_to(work))));
    });
    // SAFETY: only the lifetime changes. `done` is set after the job has returned, and this
    // function neither returns nor unwinds from its submission until it sees `done`.
    let job: Box<dyn FnOnce() + Send> = unsafe { mem::transmute(job) };
    let done = Arc::new(AtomicBool::new(false));
    let (report, caller) = (done.clone(), Waker::current());
    let growth = while_lent(|| {
        let growth = services.pool.submit(Box::new(move || {
            job();
            report.store(true, Ordering::Release);
            caller.wake();
        }));
        while !done.load(Ordering::Acquire) {
            park_for_borrowers();
        }
        growth
    });
    services.pool_permits.give(1);
    warn_if_stunted(growth);

    Ok(outcome.expect("the job ran").unwrap_or_else(|payload| panic::resume_unwind(payload)))
}

fn warn_if_stunted(growth: io::Result<()>) {
    if let Err(error) = growth {
        log::warn!("the blocking pool cannot start another thread: {error}");
    }
}

/// Starts `work` on the blocking pool, parking first while the pool is full. If the join is
/// cancelled or times out, `work` runs on and its result is dropped. Fails outside a coroutine.
#[track_caller]
pub fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let shared = current_runtime().ok_or_else(super::spawn::no_runtime)?;
    let Some(services) = shared.services.clone() else {
        return Builder::new().spawn(|| shield(work));
    };
    note_wait("the blocking pool");
    services.pool_permits.take(1)?;
    let (promise, handle) = JoinHandle::new(None);
    let inheritance = Inheritance::of_caller();
    warn_if_stunted(services.pool.clone().submit(Box::new(move || {
        contain_panic(|| promise.keep(inheritance, work));
        services.pool_permits.give(1);
    })));
    Ok(handle)
}

fn current_runtime() -> Option<Arc<Shared>> {
    Worker::with_running(|worker, _| worker.shared.clone())
}

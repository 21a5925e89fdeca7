//! Cutting work short when something else happens.

use std::{io, panic};

/// Runs `work` in a child that is cancelled once `event` returns true. Parks until `work` has ended,
/// so that what it achieved at the last moment is not lost.
pub(crate) fn interrupt_on<R>(
    event: impl FnOnce() -> bool,
    work: impl FnOnce() -> R,
) -> io::Result<R> {
    let mut outcome = None;
    crate::scope(|scope| {
        let watcher = scope.spawn_local_named("watcher", || event().then(|| scope.cancel()))?;
        let outcome = &mut outcome;
        let worker = scope.spawn_local_named("interruptible work", move || {
            *outcome = Some(panic::catch_unwind(panic::AssertUnwindSafe(work)));
            watcher.cancel();
        });
        worker.map(drop).inspect_err(|_| scope.cancel())
    })?;
    let outcome = outcome.ok_or(crate::WaitError::Cancelled)?;
    Ok(outcome.unwrap_or_else(|payload| panic::resume_unwind(payload)))
}

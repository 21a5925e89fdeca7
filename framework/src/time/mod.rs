//! Clocks, sleeping and timeouts. Timers have a resolution of 1 ms and never fire early.

mod boot;
mod steady;

use std::time::{Duration, Instant, SystemTime};

pub use self::boot::boot_id;
pub use self::steady::{ClockMark, Reading, SteadyClock};
use crate::runtime::{self, WaitError};

/// The monotonic clock that sleeps and deadlines go by. Never parks.
pub fn now() -> Instant {
    runtime::now()
}

/// The wall clock, which can jump. To expire things, use a [`SteadyClock`]. Never parks.
pub fn wall_clock() -> SystemTime {
    if runtime::is_simulated() { crate::sim::wall_clock() } else { SystemTime::now() }
}

/// Parks for at least `duration`.
#[track_caller]
pub fn sleep(duration: Duration) -> Result<(), WaitError> {
    sleep_or_hang(now().checked_add(duration))
}

/// Parks until `moment` has passed.
#[track_caller]
pub fn sleep_until(moment: Instant) -> Result<(), WaitError> {
    sleep_or_hang(Some(moment))
}

#[track_caller]
fn sleep_or_hang(until: Option<Instant>) -> Result<(), WaitError> {
    runtime::note_wait("the end of a sleep");
    runtime::begin_wait()?;
    while until.is_none_or(|until| now() < until) {
        runtime::park(until)?;
    }
    Ok(())
}

/// Runs `body` with a deadline `limit` from now. Past it, every wait in `body`, and in the
/// coroutines that `body` spawns, fails with [`WaitError::TimedOut`]. An earlier deadline stays. Parks
/// only if `body` does.
///
/// ```
/// use std::time::Duration;
/// use plainsail::{WaitError, time};
///
/// let slept = time::timeout(Duration::from_millis(5), || time::sleep(Duration::MAX));
/// assert_eq!(slept, Err(WaitError::TimedOut));
/// ```
pub fn timeout<R>(limit: Duration, body: impl FnOnce() -> R) -> R {
    runtime::with_deadline(now().checked_add(limit), body)
}

/// Like [`timeout`], with the deadline given as a moment. Parks only if `body` does.
pub fn timeout_at<R>(deadline: Instant, body: impl FnOnce() -> R) -> R {
    runtime::with_deadline(Some(deadline), body)
}

/// The caller's deadline, if it has one. Never parks.
pub fn deadline() -> Option<Instant> {
    runtime::deadline()
}

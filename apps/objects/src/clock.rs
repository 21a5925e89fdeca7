//! The times that ids and expiry go by. Tests supply a clock that they can move.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use plainsail::time::{self, ClockMark, SteadyClock};

pub(crate) const HOUR_SECONDS: u64 = 60 * 60;
pub(crate) const DAY_SECONDS: u64 = 24 * HOUR_SECONDS;
/// The end of the year 9999, which is as far as RFC 3339 goes.
const SECONDS_MAX: u64 = 253_402_300_799;
/// A wall clock that is ahead for less than this drops nothing early.
const DOUBT_MAX: Duration = Duration::from_secs(7 * DAY_SECONDS);

/// No call parks.
pub trait Clock: Send + Sync {
    /// The best guess at the seconds since 1970, which dates objects and hides them.
    fn now_seconds(&self) -> u64;

    /// A time that has surely come, which is what partitions are dropped by.
    fn certain_seconds(&self) -> u64 {
        self.now_seconds()
    }

    /// Later than the best guess while a jump ahead may yet be followed. Lifetimes count from it.
    fn latest_seconds(&self) -> u64 {
        self.now_seconds()
    }

    /// A time that only ever passes at its true speed.
    fn steady(&self) -> Instant;

    /// Differs each time that a machine starts. `None` if the system does not tell.
    fn boot_id(&self) -> Option<String>;

    /// What to store, so that the next run can check the wall clock.
    fn mark(&self) -> Option<ClockMark> {
        None
    }

    /// Goes on from what an earlier run knew.
    fn resume(&self, _mark: ClockMark) {}
}

/// The framework's clocks.
#[derive(Debug)]
pub struct SystemClock(Mutex<SteadyClock>);

impl Default for SystemClock {
    fn default() -> SystemClock {
        SystemClock(Mutex::new(SteadyClock::new(DOUBT_MAX)))
    }
}

impl Clock for SystemClock {
    fn now_seconds(&self) -> u64 {
        since_1970(self.0.lock().read().now)
    }

    fn certain_seconds(&self) -> u64 {
        since_1970(self.0.lock().read().certain)
    }

    fn latest_seconds(&self) -> u64 {
        since_1970(self.0.lock().read().latest)
    }

    fn steady(&self) -> Instant {
        time::now()
    }

    fn boot_id(&self) -> Option<String> {
        time::boot_id()
    }

    fn mark(&self) -> Option<ClockMark> {
        let mut clock = self.0.lock();
        clock.read();
        Some(clock.mark())
    }

    fn resume(&self, mark: ClockMark) {
        *self.0.lock() = SteadyClock::resume(mark, DOUBT_MAX);
    }
}

fn since_1970(moment: SystemTime) -> u64 {
    moment.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

pub(crate) fn moment(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(seconds.min(SECONDS_MAX))
}

/// Such as `2027-01-31T08:00:00Z`.
pub(crate) fn rfc3339(seconds: u64) -> String {
    humantime::format_rfc3339_seconds(moment(seconds)).to_string()
}

//! How much a business thread has to do, for other threads to read.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Instant;

/// About how far back the share of busy time looks.
const MEMORY_MICROS: f32 = 50_000.0;
/// A thread that never rests weighs as much as this many more connections.
const CONNECTIONS_PER_BUSY_THREAD: f32 = 4.0;

const SHARE_BITS: u32 = 23;
const SHARE_MAX: u64 = (1 << SHARE_BITS) - 1;
const AWAKE: u64 = 1 << SHARE_BITS;
const TIME_SHIFT: u32 = SHARE_BITS + 1;

/// Microseconds, in the top 40 bits. They wrap after 12 days, which misleads for a moment at most.
#[derive(Clone, Copy)]
pub(super) struct Moment(u64);

pub(super) struct Load {
    connections: AtomicUsize,
    /// When the last connection came, or 0 if one has ended since.
    newest_came: AtomicU64,
    /// When the thread last woke or slept, which of the two, and its share of busy time until then.
    /// Readers carry that forward, as neither a sleeping nor a stuck thread can.
    activity: AtomicU64,
}

impl Moment {
    /// The other thread may have written `earlier` after this one looked at the clock.
    fn micros_since(self, earlier: u64) -> f32 {
        let difference = self.0.wrapping_sub(earlier >> TIME_SHIFT << TIME_SHIFT) as i64;
        (difference >> TIME_SHIFT).unsigned_abs() as f32
    }
}

impl Default for Load {
    fn default() -> Load {
        let activity = AtomicU64::new(Load::now().0 | AWAKE);
        Load { connections: AtomicUsize::new(0), newest_came: AtomicU64::new(0), activity }
    }
}

impl Load {
    pub fn now() -> Moment {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        Moment((ORIGIN.elapsed().as_micros() as u64) << TIME_SHIFT)
    }

    pub fn add_connection(&self) {
        self.connections.fetch_add(1, Ordering::Relaxed);
        self.newest_came.store(Load::now().0 | 1, Ordering::Relaxed);
    }

    pub fn remove_connection(&self) {
        self.connections.fetch_sub(1, Ordering::Relaxed);
        self.newest_came.store(0, Ordering::Relaxed);
    }

    /// Only the thread itself calls this.
    pub fn rest<R>(&self, sleep: impl FnOnce() -> R) -> R {
        self.record(Load::now(), 0);
        let result = sleep();
        self.record(Load::now(), AWAKE);
        result
    }

    fn record(&self, now: Moment, state: u64) {
        let share = (self.busy_share(now) * SHARE_MAX as f32) as u64;
        self.activity.store(now.0 | state | share.min(SHARE_MAX), Ordering::Relaxed);
    }

    /// From 0 to 1.
    pub fn busy_share(&self, now: Moment) -> f32 {
        let activity = self.activity.load(Ordering::Relaxed);
        let then = (activity & SHARE_MAX) as f32 / SHARE_MAX as f32;
        let since = if activity & AWAKE == 0 { 0.0 } else { 1.0 };
        then + (since - then) * (now.micros_since(activity) / MEMORY_MICROS).min(1.0)
    }

    /// It is asleep, or has been for half of the time.
    pub fn has_time_to_spare(&self, now: Moment) -> bool {
        self.activity.load(Ordering::Relaxed) & AWAKE == 0 || self.busy_share(now) < 0.5
    }

    /// In connections. Being busy decides among a few; among many, their number does, so that a
    /// burst is not all sent to the thread that was quiet just before it.
    pub fn weight(&self, now: Moment) -> usize {
        let connections = self.connections.load(Ordering::Relaxed);
        let extra = CONNECTIONS_PER_BUSY_THREAD + connections as f32 / 8.0;
        // A connection that has just come has had no time to show it, and is taken to be busy.
        let came = self.newest_came.load(Ordering::Relaxed);
        let is_fresh = came != 0 && now.micros_since(came) < MEMORY_MICROS;
        connections + (extra * if is_fresh { 1.0 } else { self.busy_share(now) }) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(micros: u64) -> Moment {
        Moment(micros << TIME_SHIFT)
    }

    #[test]
    fn the_share_follows_short_spells_and_is_carried_through_long_ones() {
        let load = Load { activity: AtomicU64::new(0), ..Load::default() };
        for start in (0..500_000).step_by(40) {
            load.record(at(start), AWAKE);
            load.record(at(start + 10), 0);
        }
        assert!((0.24..0.26).contains(&load.busy_share(at(500_000))));
        assert_eq!(load.busy_share(at(600_000)), 0.0);
        load.record(at(600_000), AWAKE);
        assert!(load.busy_share(at(599_990)) < 0.01);
        assert_eq!(load.busy_share(at(700_000)), 1.0);
    }
}

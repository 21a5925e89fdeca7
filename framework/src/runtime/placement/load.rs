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

#[derive(Default)]
pub(super) struct Load {
    connections: AtomicUsize,
    /// When the thread last woke or slept, which of the two, and its share of busy time until then.
    /// Readers carry that forward, as neither a sleeping nor a stuck thread can.
    activity: AtomicU64,
}

impl Load {
    pub fn now() -> Moment {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        Moment((ORIGIN.elapsed().as_micros() as u64) << TIME_SHIFT)
    }

    pub fn add_connection(&self) {
        self.connections.fetch_add(1, Ordering::Relaxed);
    }

    pub fn remove_connection(&self) {
        self.connections.fetch_sub(1, Ordering::Relaxed);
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
        // The thread may have written after the reader looked at the clock.
        let elapsed = (now.0 | ((1 << TIME_SHIFT) - 1)).wrapping_sub(activity) as i64 >> TIME_SHIFT;
        then + (since - then) * (elapsed.unsigned_abs() as f32 / MEMORY_MICROS).min(1.0)
    }

    /// In connections. Being busy decides among a few; among many, their number does, so that a
    /// burst is not all sent to the thread that was quiet just before it.
    pub fn weight(&self, now: Moment) -> usize {
        let connections = self.connections.load(Ordering::Relaxed);
        let extra = CONNECTIONS_PER_BUSY_THREAD + connections as f32 / 8.0;
        connections + (extra * self.busy_share(now)) as usize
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
        let load = Load::default();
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

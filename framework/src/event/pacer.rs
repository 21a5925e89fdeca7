//! Spaces out a reactor's batches under a crowd, as a network card does its interrupts.
//!
//! A batch costs its thread wake-ups whatever its size. When many sockets are busy but each batch
//! holds only a few, a short sleep lets the next one fill. A few sockets, however busy, never make
//! the reactor sleep: their clients may be waiting for each reply before they send again. For them it
//! only lets another thread that wants its core go first, and then often need not sleep at all.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::Readiness;

/// A crowd is this many different sockets within one window.
const CROWD_SOCKETS: usize = 16;
const WINDOW: Duration = Duration::from_millis(1);
/// A batch of this size has paid for its wake-ups.
const FULL_BATCH: usize = 16;
/// Linux adds up to 50 µs of timer slack.
const PAUSE: Duration = Duration::from_micros(100);
/// How long to do without pauses after one has held the clients up. It doubles each time.
const REST_MIN: Duration = Duration::from_micros(250);
const REST_MAX: Duration = Duration::from_millis(16);
/// Fewer sockets than this may be a single caller and its upstream, which cannot form a batch.
const FEW_SOCKETS: usize = 3;
/// A shorter yield found nobody else on the core. A longer one gave it to a thread that computes.
const USEFUL_YIELD: Range<Duration> = Duration::from_nanos(1500)..Duration::from_micros(500);
/// A yield that found nobody is followed by a rest this many times as long, so those take 1% of the time.
const REST_PER_EMPTY_YIELD: u32 = 100;
/// The rest after a long yield doubles each time, unless this many useful ones came in between.
const USEFUL_PER_LONG_YIELD: u32 = 16;
const YIELD_REST_MIN: Duration = Duration::from_millis(2);
const YIELD_REST_MAX: Duration = Duration::from_secs(2);

/// What a thread with nothing to run does before it waits for its sockets.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pause {
    Sleep(Duration),
    Yield,
}

pub(super) struct Pacer {
    window_start: Instant,
    /// A bit for each socket seen in this window. Sharing a bit only makes a crowd seem smaller.
    seen: u128,
    /// The sockets seen in the last window.
    active: usize,
    paused: bool,
    next_rest: Duration,
    rest_until: Instant,
    no_yield_until: Instant,
    /// Since the last long one.
    useful_yields: u32,
    next_yield_rest: Duration,
}

impl Pacer {
    pub fn new(now: Instant) -> Self {
        Pacer {
            window_start: now,
            seen: 0,
            active: 0,
            paused: false,
            next_rest: REST_MIN,
            rest_until: now,
            no_yield_until: now,
            useful_yields: 0,
            next_yield_rest: YIELD_REST_MIN,
        }
    }

    /// How to leave the sockets alone after delivering `batch`.
    pub fn pause_after(&mut self, batch: &[Readiness], now: Instant) -> Option<Pause> {
        // With most of the crowd in one batch, the clients had run out of other things to do.
        if self.paused && batch.len() * 4 >= self.active * 3 {
            self.rest_until = now + self.next_rest;
            self.next_rest = (self.next_rest * 2).min(REST_MAX);
        } else if self.paused {
            self.next_rest = REST_MIN;
        }
        let age = now - self.window_start;
        if age >= WINDOW {
            self.active = if age < 2 * WINDOW { self.seen.count_ones() as usize } else { 0 };
            (self.window_start, self.seen) = (now, 0);
        }
        for readiness in batch {
            self.seen |= 1 << (readiness.source.slot % u128::BITS);
        }
        self.paused =
            self.active >= CROWD_SOCKETS && batch.len() < FULL_BATCH && now >= self.rest_until;
        if self.paused {
            return Some(Pause::Sleep(PAUSE));
        }
        (self.active >= FEW_SOCKETS && now >= self.no_yield_until).then_some(Pause::Yield)
    }

    pub fn note_yield(&mut self, started: Instant, took: Duration) {
        if took < USEFUL_YIELD.start {
            self.no_yield_until = started + took * REST_PER_EMPTY_YIELD;
        } else if took < USEFUL_YIELD.end {
            self.useful_yields = self.useful_yields.saturating_add(1);
        } else {
            if std::mem::take(&mut self.useful_yields) >= USEFUL_PER_LONG_YIELD {
                self.next_yield_rest = YIELD_REST_MIN;
            }
            self.no_yield_until = started + took + self.next_yield_rest;
            self.next_yield_rest = (self.next_yield_rest * 2).min(YIELD_REST_MAX);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Key;

    struct Traffic(Pacer, Instant);

    impl Traffic {
        fn new() -> Self {
            let now = Instant::now();
            Traffic(Pacer::new(now), now)
        }

        /// How many of 1,000 batches, taken from `sockets` in turn, are followed by a sleep.
        fn pauses(&mut self, sockets: u32, batch_size: usize, gap_micros: u64) -> usize {
            let pauses = self.serve(sockets, batch_size, gap_micros, USEFUL_YIELD.start);
            pauses.into_iter().filter(|&pause| pause != Pause::Yield).count()
        }

        /// The same for yields, each of which takes `nanos`, with batches of one.
        fn yields(&mut self, sockets: u32, gap_micros: u64, nanos: u64) -> usize {
            let pauses = self.serve(sockets, 1, gap_micros, Duration::from_nanos(nanos));
            pauses.into_iter().filter(|&pause| pause == Pause::Yield).count()
        }

        fn serve(
            &mut self,
            sockets: u32,
            batch_size: usize,
            gap_micros: u64,
            yield_time: Duration,
        ) -> Vec<Pause> {
            let mut reports = (0..sockets).cycle().map(|slot| Readiness {
                source: Key { slot, generation: 0 },
                readable: true,
                writable: true,
                reads_stop_early: false,
            });
            let pause = |_| {
                self.1 += Duration::from_micros(gap_micros);
                let batch = Vec::from_iter(reports.by_ref().take(batch_size));
                let pause = self.0.pause_after(&batch, self.1);
                if pause == Some(Pause::Yield) {
                    self.0.note_yield(self.1, yield_time);
                    self.1 += yield_time;
                }
                pause
            };
            (0..1000).filter_map(pause).collect()
        }
    }

    #[test]
    fn only_a_crowd_in_small_batches_makes_the_reactor_pause() {
        assert!(Traffic::new().pauses(32, 1, 20) > 900);
        assert_eq!(Traffic::new().pauses(1, 1, 10), 0, "a lone connection");
        assert_eq!(Traffic::new().pauses(15, 2, 10), 0, "a few busy ones");
        assert_eq!(Traffic::new().pauses(1000, 1, 100), 0, "many quiet ones");
        assert_eq!(Traffic::new().pauses(64, 32, 300), 0, "full batches");
        assert!(Traffic::new().pauses(16, 15, 200) < 25, "pauses that stall the whole crowd");
    }

    #[test]
    fn a_few_busy_sockets_make_it_yield_for_as_long_as_that_helps() {
        assert!(Traffic::new().yields(4, 20, 10_000) > 900);
        assert_eq!(Traffic::new().yields(2, 20, 10_000), 0, "a caller and its upstream");
        assert_eq!(Traffic::new().yields(4, 2000, 10_000), 0, "quiet ones");
        assert!(Traffic::new().yields(4, 20, 500) < 350, "a core to itself");
    }

    #[test]
    fn a_neighbour_that_computes_gets_ever_fewer_yields() {
        let mut traffic = Traffic::new();
        let mut long_yields_in_a_second =
            || -> usize { (0..50).map(|_| traffic.yields(4, 20, 3_000_000)).sum() };
        assert!((5..=10).contains(&long_yields_in_a_second()));
        assert!((0..5).map(|_| long_yields_in_a_second()).sum::<usize>() <= 4);

        // Once it has gone, one long yield is no reason for a long rest.
        assert!((0..110).map(|_| traffic.yields(4, 20, 10_000)).sum::<usize>() > 1000);
        assert!(traffic.yields(4, 20, 3_000_000) > 1);
    }

    #[test]
    fn pauses_end_within_two_windows_of_the_crowd() {
        for (gap_micros, pauses_max) in [(100, 20), (5000, 0)] {
            let mut traffic = Traffic::new();
            traffic.pauses(32, 1, 20);
            assert!(traffic.pauses(1, 1, gap_micros) <= pauses_max);
        }
    }
}

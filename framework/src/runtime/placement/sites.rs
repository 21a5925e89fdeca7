//! What a thread has learnt about the lines of code that spawn: whether their coroutines end, and
//! how much computing they do.

use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Instant;

use super::scatter;
use crate::event::Key;

/// A coroutine that computes for less than this in all gains too little from another thread.
const LIGHT_NANOS: u32 = 100_000;
/// Timing stops here. It also bounds what one run that the kernel interrupted can do to a record.
const HEAVY_NANOS: u32 = 5_000_000;
/// Reading the clock would show in the cost of light coroutines that end in their first run, so few
/// first runs are timed.
const LIGHT_BIRTHS_PER_METER: usize = 16;

#[derive(Default)]
struct Record {
    /// A running mean, or 0 before the first report.
    nanos: AtomicU32,
    has_ended: AtomicBool,
}

impl Record {
    /// Two threads may report at once and lose one report, which is harmless.
    fn report(&self, nanos: u32) {
        let mean = match self.nanos.load(Ordering::Relaxed) {
            0 => nanos,
            mean => (mean * 3 + nanos) / 4,
        };
        self.nanos.store(mean.max(1), Ordering::Relaxed);
    }

    fn is_light(&self) -> bool {
        (1..LIGHT_NANOS).contains(&self.nanos.load(Ordering::Relaxed))
    }
}

struct Site {
    /// Every meter holds a copy, so the count tells whether any of its coroutines is alive.
    record: Arc<Record>,
    last_parent: Key,
    /// Since the parent changed or its children had all ended.
    births_in_a_row: usize,
    births: usize,
}

/// By the address of the `Location`, so there are as many as the program has calls that spawn.
#[derive(Default)]
pub(in crate::runtime) struct Sites(BTreeMap<usize, Site>);

pub(super) struct Birth {
    pub is_light: bool,
    /// How many the same parent has spawned here just before.
    pub elder_siblings: usize,
    pub is_known_to_end: bool,
    pub meter: Meter,
}

impl Sites {
    pub(super) fn note_birth(&mut self, at: &'static Location<'static>, parent: Key) -> Birth {
        let site = self.0.entry(std::ptr::from_ref(at).addr()).or_insert_with(|| Site {
            record: Arc::default(),
            last_parent: parent,
            births_in_a_row: 0,
            births: 0,
        });
        let is_light = site.record.is_light();
        if is_light || site.last_parent != parent || Arc::strong_count(&site.record) == 1 {
            (site.last_parent, site.births_in_a_row) = (parent, 0);
        }
        site.births += 1;
        site.births_in_a_row += 1;
        let is_timed = !is_light || scatter(site.births, LIGHT_BIRTHS_PER_METER) == 0;
        Birth {
            is_light,
            elder_siblings: site.births_in_a_row - 1,
            is_known_to_end: site.record.has_ended.load(Ordering::Relaxed),
            meter: Meter { record: site.record.clone(), used_nanos: 0, skips_a_run: !is_timed },
        }
    }
}

/// Times one coroutine for its site's record.
pub(in crate::runtime) struct Meter {
    record: Arc<Record>,
    used_nanos: u32,
    skips_a_run: bool,
}

impl Meter {
    /// Call it before a run, and pass what it gives to [`stop`](Self::stop).
    #[inline]
    pub fn start(&mut self) -> Option<Instant> {
        (!std::mem::take(&mut self.skips_a_run) && self.used_nanos < HEAVY_NANOS).then(Instant::now)
    }

    pub(super) fn has_living_siblings(&self) -> bool {
        // The site holds one copy.
        Arc::strong_count(&self.record) > 2
    }

    pub fn stop(&mut self, started: Instant) {
        let used = u128::from(self.used_nanos) + started.elapsed().as_nanos();
        self.used_nanos = used.min(HEAVY_NANOS.into()) as u32;
        if self.used_nanos == HEAVY_NANOS {
            self.record.report(HEAVY_NANOS);
        }
    }

    #[inline]
    pub(super) fn finish(self) {
        if (1..HEAVY_NANOS).contains(&self.used_nanos) {
            self.record.report(self.used_nanos);
        }
        self.record.has_ended.store(true, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const HEAVY: Duration = Duration::from_millis(10);
    const PARENT: Key = Key { slot: 1, generation: 1 };

    fn end(birth: Birth, used: Duration) {
        let mut meter = birth.meter;
        if meter.start().is_some() {
            meter.stop(Instant::now() - used);
        }
        meter.finish();
    }

    #[test]
    fn only_living_children_of_one_parent_count_as_siblings() {
        let (mut sites, at) = (Sites::default(), Location::caller());
        let births = [PARENT, PARENT, PARENT, Key::NONE].map(|parent| sites.note_birth(at, parent));
        assert_eq!(births.each_ref().map(|birth| birth.elder_siblings), [0, 1, 2, 0]);
        assert!(!births[3].is_known_to_end);
        births.into_iter().for_each(|birth| end(birth, HEAVY));
        let next = sites.note_birth(at, Key::NONE);
        assert_eq!((next.elder_siblings, next.is_known_to_end), (0, true));
    }

    fn light_site() -> (Sites, &'static Location<'static>) {
        let (mut sites, at) = (Sites::default(), Location::caller());
        sites.note_birth(at, PARENT).meter.record.report(1);
        (sites, at)
    }

    #[test]
    fn a_site_that_turns_heavy_is_found_out() {
        let (mut sites, at) = light_site();
        let mut is_taken_for_light = || {
            let birth = sites.note_birth(at, PARENT);
            let is_light = birth.is_light;
            end(birth, HEAVY);
            is_light
        };
        let mistakes = (0..100).filter(|_| is_taken_for_light()).count();
        assert!((1..=3 * LIGHT_BIRTHS_PER_METER).contains(&mistakes), "{mistakes}");
    }

    #[test]
    fn one_child_that_computes_after_a_wait_is_enough_to_show_it() {
        let (mut sites, at) = light_site();
        let mut birth = sites.note_birth(at, PARENT);
        assert!(birth.is_light && birth.meter.start().is_none());
        end(birth, HEAVY);
        assert!(!sites.note_birth(at, PARENT).is_light);
    }
}

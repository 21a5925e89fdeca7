//! Marks ahead of deliveries, so that a crash or a failover flags only what may have gone out.
//!
//! A message leaves only once a synced `Delivered` covers it. While a lane is being consumed, each batch
//! moves its mark a window ahead, so deliveries rarely wait. Once it rests, the mark goes back to be exact.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Store;
use super::format::address::{IdMap, LaneId, Stored};
use super::format::op::Op;
use super::read::cache::Miss;
use super::write::journal::SyncPoint;

/// In messages. A window grows whenever a delivery has had to wait for it.
const WINDOW_MIN: u64 = 32;
const WINDOW_MAX: u64 = 1 << 15;
/// A lane rests once it has had no delivery from one sweep to the next.
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Marks {
    by_lane: IdMap<LaneId, Mark>,
    /// The lanes whose marks may move when the open batch ends.
    due: Vec<LaneId>,
    /// In the order of the log.
    unsynced: VecDeque<(SyncPoint, LaneId, u64)>,
    sweep_at: Option<Instant>,
}

/// Each bound is a message's number.
struct Mark {
    given_below: u64,
    synced_below: u64,
    recorded_below: u64,
    /// A mark never passes the lane's end, so it may have yet to get here.
    wanted_below: u64,
    window: u64,
    /// The last message that has made the window grow.
    waited_at: u64,
    is_due: bool,
    is_in_use: bool,
}

impl Marks {
    #[inline]
    pub fn note_appended(&mut self, lanes: &[LaneId]) {
        for lane in lanes {
            if let Some(mark) = self.by_lane.get_mut(lane) {
                mark.make_due(*lane, &mut self.due);
            }
        }
    }

    pub fn note_synced(&mut self, synced: SyncPoint) {
        while let Some((_, lane, below)) = self.unsynced.pop_front_if(|it| it.0 <= synced) {
            self.by_lane.entry(lane).and_modify(|mark| mark.synced_below = below);
        }
    }

    pub fn forget(&mut self, lane: LaneId) {
        self.by_lane.remove(&lane);
    }
}

impl Mark {
    #[inline]
    fn make_due(&mut self, lane: LaneId, due: &mut Vec<LaneId>) {
        if self.recorded_below < self.wanted_below && !std::mem::replace(&mut self.is_due, true) {
            due.push(lane);
        }
    }
}

impl Store {
    /// Call it before `message` is sent anywhere. After a miss, ask again once more is synced.
    #[inline]
    pub fn clear_for_delivery(&mut self, message: &Stored) -> Result<(), Miss> {
        let (number, is_synced) = (message.number, self.has_synced(message));
        let is_covered = self.mark(message, |mark| {
            let is_covered = number < mark.synced_below;
            if is_covered {
                mark.given_below = mark.given_below.max(number + 1);
            } else if is_synced && std::mem::replace(&mut mark.waited_at, number) != number {
                mark.window = (mark.window * 4).min(WINDOW_MAX);
            }
            mark.wanted_below = mark.wanted_below.max(number + mark.window);
            is_covered
        });
        if is_covered.unwrap_or(true) { Ok(()) } else { Err(Miss::Unsynced) }
    }

    /// For a message that is likely to be sent soon, so that it need not wait for a sync of its own.
    pub fn expect_delivery(&mut self, message: &Stored) {
        self.mark(message, |mark| {
            mark.wanted_below = mark.wanted_below.max(message.number + mark.window)
        });
    }

    /// For a message that is sent only once the open batch is synced.
    pub fn note_delivery(&mut self, message: &Stored) {
        self.mark(message, |mark| {
            mark.given_below = mark.given_below.max(message.number + 1);
            mark.wanted_below = mark.wanted_below.max(mark.given_below);
        });
    }

    /// `change` has to want `message` covered. It does not run for a lane that a start drops anyway.
    #[inline]
    fn mark<T>(&mut self, message: &Stored, change: impl FnOnce(&mut Mark) -> T) -> Option<T> {
        let Stored { lane, number, .. } = *message;
        if lane.is_volatile() {
            return None;
        }
        let mark = self.marks.by_lane.entry(lane).or_insert_with(|| {
            let below = self.catalog.lanes[&lane].delivered_below;
            Mark {
                given_below: below,
                synced_below: below,
                recorded_below: below,
                wanted_below: below,
                window: WINDOW_MIN,
                waited_at: number,
                is_due: false,
                is_in_use: true,
            }
        });
        let (outcome, was_due) = (change(mark), mark.is_due);
        mark.is_in_use = true;
        mark.make_due(lane, &mut self.marks.due);
        if number >= mark.recorded_below {
            // A mark that is due moves with the open batch, if there is one.
            if !was_due || !self.journal.has_open_batch() {
                self.move_mark(lane);
            }
            self.journal.hurry();
        }
        Some(outcome)
    }

    fn move_mark(&mut self, lane: LaneId) {
        let Some(mark) = self.marks.by_lane.get_mut(&lane) else { return };
        let below = mark.wanted_below.min(self.catalog.next_number(lane));
        if below > mark.recorded_below {
            mark.recorded_below = below;
            self.record(Op::Delivered { lane, below });
            self.marks.unsynced.push_back((self.journal.hurry(), lane, below));
        }
    }

    /// Call it before a batch ends.
    pub(super) fn move_due_marks(&mut self) {
        while let Some(lane) = self.marks.due.pop() {
            self.marks.by_lane.entry(lane).and_modify(|mark| mark.is_due = false);
            self.move_mark(lane);
        }
    }

    /// Makes the marks of resting lanes exact, and returns when to call again.
    pub(super) fn sweep_marks(&mut self, now: Instant) -> Option<Instant> {
        if self.marks.sweep_at.take_if(|at| *at <= now).is_some() {
            self.drop_marks(|mark| {
                !std::mem::take(&mut mark.is_in_use)
                    && mark.given_below <= mark.synced_below
                    && mark.synced_below == mark.recorded_below
            });
            self.marks.by_lane.shrink_to(2 * self.marks.by_lane.len());
        }
        let is_needed = !self.marks.by_lane.is_empty();
        is_needed.then(|| *self.marks.sweep_at.get_or_insert(now + SWEEP_INTERVAL))
    }

    /// Call it once nothing more is delivered.
    pub(super) fn make_marks_exact(&mut self) {
        self.drop_marks(|_| true);
    }

    fn drop_marks(&mut self, mut is_over: impl FnMut(&mut Mark) -> bool) {
        let dropped: Vec<_> = self.marks.by_lane.extract_if(|_, mark| is_over(mark)).collect();
        for (lane, mark) in dropped {
            if mark.given_below != mark.recorded_below {
                self.record(Op::Delivered { lane, below: mark.given_below });
            }
        }
    }
}

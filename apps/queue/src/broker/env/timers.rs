//! When the broker has to look at something again unprompted.

use std::collections::BTreeSet;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use plainsail::time::SteadyClock;

use super::Batch;
use crate::model::documents::{Clock, Definition, Jump};
use crate::model::{ChannelKey, QueueKey, TransactionKey};
use crate::store::Id;

/// The wall clock can jump, so a wait for one of its readings is cut into steps of this length.
const WALL_CLOCK_STEP: Duration = Duration::from_secs(1);

/// After a jump ahead, or a time in which the machine was off, streams wait this long at most before
/// they drop anything for it.
const DOUBT_MAX: Duration = Duration::from_secs(7 * 24 * 3600);
/// A machine often boots with a wrong clock and mends it shortly. So if this much time seems to have
/// passed while it was off, what fell due in that time waits for `SETTLING_TIME`.
const SUSPECT_GAP_MS: u64 = 3_600_000;
const SETTLING_TIME: Duration = Duration::from_secs(60);
/// While the log is written anyway, the clock is stored this often.
const STORE_INTERVAL_MS: u64 = 60_000;
const GRACE_MIN: Duration = Duration::from_millis(50);
const GRACE_MAX: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Alarm {
    Queue(QueueKey),
    Channel(ChannelKey),
    Transaction(TransactionKey),
    RecentIds,
    Tidy,
    Claims,
    Rests,
}

/// Each owner has one timer, and keeps its setting in a slot of its own. An alarm may ring early, so
/// the owner checks what is due and sets it again.
pub struct Timers {
    pending: BTreeSet<(Instant, Alarm)>,
    started: Instant,
    now: Instant,
    wall_ms: u64,
    doubt_ms: u64,
    clock: SteadyClock,
    /// The id of the clock's document, and the reading in it.
    stored: Option<(Id, u64)>,
    /// After a suspect gap, the reading at which that ended.
    gap_end_ms: u64,
    /// A jump ahead that has not been followed yet, and the last that has.
    pending_jump: Option<Jump>,
    last_jump: Option<Jump>,
}

impl Timers {
    pub(super) fn new() -> Timers {
        let (now, clock) = (plainsail::time::now(), SteadyClock::new(DOUBT_MAX));
        let (pending, wall_ms, doubt_ms, stored, gap_end_ms, pending_jump, last_jump) =
            Default::default();
        let mut timers = Timers {
            pending,
            started: now,
            now,
            wall_ms,
            doubt_ms,
            clock,
            stored,
            gap_end_ms,
            pending_jump,
            last_jump,
        };
        timers.read_clocks();
        timers
    }

    pub fn started(&self) -> Instant {
        self.started
    }

    /// The start of the turn, by the monotonic clock.
    pub fn now(&self) -> Instant {
        self.now
    }

    /// And by the steady clock, in milliseconds since 1970.
    pub fn wall_ms(&self) -> u64 {
        self.wall_ms
    }

    /// How much of that a jump or a reboot has skipped, and is still in doubt.
    pub fn doubt_ms(&self) -> u64 {
        self.doubt_ms
    }

    /// Whether what is due at this reading may happen.
    #[inline]
    pub fn has_come(&self, time_ms: u64) -> bool {
        let is_in_gap = self.wall_ms - self.doubt_ms < time_ms && time_ms <= self.gap_end_ms;
        time_ms <= self.wall_ms && !(is_in_gap && self.now < self.started + SETTLING_TIME)
    }

    pub fn read_clocks(&mut self) {
        let millis = |moment: SystemTime| {
            moment.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
        };
        let (reading, doubted_before_ms) = (self.clock.read(), self.doubt_ms);
        self.wall_ms = millis(reading.now);
        self.doubt_ms = self.wall_ms - millis(reading.certain);
        self.now = plainsail::time::now();

        let ahead_ms = millis(reading.latest) - self.wall_ms;
        let earlier = self.pending_jump.take();
        if ahead_ms > 0 {
            let from_ms = earlier.map_or(self.wall_ms, |jump| jump.from_ms);
            self.pending_jump = Some(Jump { from_ms, until_ms: self.wall_ms, ahead_ms });
        } else if self.doubt_ms > doubted_before_ms && earlier.is_some() {
            self.last_jump = earlier;
        }
    }

    /// When a message that arrived and was to expire at these readings does expire. One that came while
    /// a jump was pending has not lived through the time that the jump skipped.
    #[inline]
    pub fn expiry_ms(&self, arrival_ms: u64, expiry_ms: u64) -> u64 {
        let came_during =
            |jump: &Jump| (jump.from_ms..jump.until_ms + jump.ahead_ms / 2).contains(&arrival_ms);
        expiry_ms.saturating_add(self.last_jump.filter(came_during).map_or(0, |jump| jump.ahead_ms))
    }

    /// When a delay that starts now ends. A long one outlasts a pending jump, and so counts from there.
    pub fn due_ms(&self, delay_ms: u64) -> u64 {
        let is_long = u128::from(delay_ms) >= SteadyClock::PATIENCE.as_millis();
        self.wall_ms
            + delay_ms
            + self.pending_jump.filter(|_| is_long).map_or(0, |jump| jump.ahead_ms)
    }

    pub fn resume_clock(&mut self, id: Id, Clock { mark, at_ms, last_jump }: Clock) {
        self.last_jump = last_jump;
        self.clock = SteadyClock::resume(mark, DOUBT_MAX);
        self.stored = Some((id, at_ms));
        self.read_clocks();
        if self.wall_ms.saturating_sub(at_ms).min(self.doubt_ms) >= SUSPECT_GAP_MS {
            self.gap_end_ms = self.wall_ms;
        }
    }

    /// If it has news, or if what is stored is old and the log `is_busy` anyway.
    pub fn store_clock_if_due(&mut self, is_busy: bool, batch: &mut Batch) {
        let is_old = self.stored.is_none_or(|(_, at_ms)| at_ms + STORE_INTERVAL_MS <= self.wall_ms);
        if self.clock.take_new_mark().is_some() || (is_busy && is_old) {
            self.store_clock(batch);
        }
    }

    pub fn store_clock(&mut self, batch: &mut Batch) {
        let (id, at_ms) = (self.stored.map_or_else(|| batch.new_id(), |(id, _)| id), self.wall_ms);
        batch.define(
            id,
            None,
            Definition::Clock(Clock { mark: self.clock.mark(), at_ms, last_jump: self.last_jump }),
        );
        self.stored = Some((id, at_ms));
    }

    /// Has the alarm ring at `moment`, unless it is set to ring earlier.
    #[inline]
    pub fn ring_by(&mut self, alarm: Alarm, slot: &mut Option<Instant>, moment: Instant) {
        if slot.is_none_or(|set_for| moment < set_for) {
            self.cancel(alarm, slot.replace(moment));
            self.pending.insert((moment, alarm));
        }
    }

    /// For a reading that `has_come` has denied.
    pub fn ring_by_wall_clock(&mut self, alarm: Alarm, slot: &mut Option<Instant>, due_ms: u64) {
        let wait_ms = due_ms.checked_sub(self.wall_ms).filter(|&wait_ms| wait_ms > 0);
        let wait = wait_ms.map_or(WALL_CLOCK_STEP, Duration::from_millis);
        self.ring_by(alarm, slot, self.now + wait.min(WALL_CLOCK_STEP));
    }

    pub fn cancel(&mut self, alarm: Alarm, slot: Option<Instant>) {
        slot.map(|set_for| self.pending.remove(&(set_for, alarm)));
    }

    /// The owner has to empty its slot.
    pub fn take_due(&mut self) -> Option<Alarm> {
        self.next().filter(|&due| due <= self.now)?;
        self.pending.pop_first().map(|(_, alarm)| alarm)
    }

    pub fn next(&self) -> Option<Instant> {
        self.pending.first().map(|&(due, _)| due)
    }
}

/// Puts off a deadline that a client has to meet, until the broker has had time to read what the client
/// may have sent. The later the broker looks, as after a pause of the process, the more is unread.
#[derive(Clone, Copy, Default)]
pub struct Grace {
    end: Option<Instant>,
}

impl Grace {
    /// If not, ask again at `after(deadline)`.
    pub fn has_run_out(&mut self, deadline: Instant, now: Instant) -> bool {
        let due = self.after(deadline);
        let Some(lateness) = now.checked_duration_since(due) else { return false };
        let has_run_out = due > deadline && lateness < GRACE_MIN;
        if !has_run_out {
            self.end = Some(now + (GRACE_MIN + lateness).min(GRACE_MAX));
        }
        has_run_out
    }

    pub fn after(&self, deadline: Instant) -> Instant {
        self.end.map_or(deadline, |end| end.max(deadline))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deadline_holds_only_after_a_stretch_without_a_pause() {
        let (deadline, pause) = (Instant::now(), Duration::from_secs(3));
        let mut on_time = Grace::default();
        assert!(!on_time.has_run_out(deadline, deadline));
        assert!(on_time.has_run_out(deadline, deadline + GRACE_MIN));

        let mut paused = Grace::default();
        assert!(!paused.has_run_out(deadline, deadline + pause));
        assert!(!paused.has_run_out(deadline, deadline + 2 * pause));
        assert!(!paused.has_run_out(deadline, paused.after(deadline) + pause));
        assert!(paused.has_run_out(deadline, paused.after(deadline)));
    }
}

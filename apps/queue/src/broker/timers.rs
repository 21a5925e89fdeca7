//! When the broker has to look at something again unprompted.

use std::collections::BTreeSet;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use plainsail::time::{ClockMark, SteadyClock};

use super::{QueueKey, SessionKey, TransactionKey};

/// The wall clock can jump, so a wait for one of its readings is cut into steps of this length.
const WALL_CLOCK_STEP: Duration = Duration::from_secs(1);

/// After a jump ahead, or a time in which the machine was off, streams wait this long at most before
/// they drop anything for it.
const DOUBT_MAX: Duration = Duration::from_secs(3600);
const GRACE_MIN: Duration = Duration::from_millis(50);
const GRACE_MAX: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Alarm {
    Queue(QueueKey),
    Session(SessionKey),
    Transaction(TransactionKey),
    Deduplication,
}

/// Each owner has one timer, and keeps its setting in a slot of its own. An alarm may ring early, so
/// the owner checks what is due and sets it again.
pub(super) struct Timers {
    pending: BTreeSet<(Instant, Alarm)>,
    pub started: Instant,
    /// The start of the turn, by the monotonic clock.
    pub now: Instant,
    /// And by the steady clock, in milliseconds since 1970.
    pub wall_ms: u64,
    /// Likewise, less any jump that is still in doubt.
    pub certain_ms: u64,
    pub clock: SteadyClock,
}

impl Timers {
    pub fn new() -> Timers {
        let (now, clock) = (plainsail::time::now(), SteadyClock::new(DOUBT_MAX));
        let pending = BTreeSet::new();
        let mut timers = Timers { pending, started: now, now, wall_ms: 0, certain_ms: 0, clock };
        timers.read_clocks();
        timers
    }

    pub fn resume_clock(&mut self, mark: ClockMark) {
        self.clock = SteadyClock::resume(mark, DOUBT_MAX);
        self.read_clocks();
    }

    pub fn read_clocks(&mut self) {
        let millis = |moment: SystemTime| {
            moment.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
        };
        let reading = self.clock.read();
        (self.wall_ms, self.certain_ms) = (millis(reading.now), millis(reading.certain));
        self.now = plainsail::time::now();
    }

    /// Has the alarm ring at `moment`, unless it is set to ring earlier.
    #[inline]
    pub fn ring_by(&mut self, alarm: Alarm, slot: &mut Option<Instant>, moment: Instant) {
        if slot.is_none_or(|set_for| moment < set_for) {
            self.cancel(alarm, slot.replace(moment));
            self.pending.insert((moment, alarm));
        }
    }

    pub fn ring_by_wall_clock(&mut self, alarm: Alarm, slot: &mut Option<Instant>, due_ms: u64) {
        let wait = Duration::from_millis(due_ms.saturating_sub(self.wall_ms));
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
pub(super) struct Grace {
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

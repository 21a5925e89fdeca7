//! The time of day for a server that deletes things by it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::boot::{boot_id, uptime_ms};

/// A step of the wall clock up to this size is followed at once.
const STEP_MS_MAX: i64 = 2000;
/// So is a drift of one part in this many, which is the most that NTP corrects.
const DRIFT_DIVISOR: i64 = 2000;
const PATIENCE_MS: i64 = SteadyClock::PATIENCE.as_millis() as i64;
const DOUBTS_MAX: usize = 32;

/// The time of day, safe from a wall clock that is wrong for a while. Nothing in it parks, and it
/// needs no regular calls.
///
/// | The wall clock | [`Reading::now`] | [`Reading::certain`] |
/// |---|---|---|
/// | Drifts, steps by up to 2 s, or moves on over a suspension | Follows | Follows |
/// | Jumps, and returns within [`PATIENCE`](Self::PATIENCE) | Runs on steadily | Runs on steadily |
/// | Jumps back and stays | Follows after `PATIENCE` | The same |
/// | Jumps ahead and stays | Follows after `PATIENCE` | Follows once the doubt has ended |
/// | Is ahead after the machine was off | Follows | Follows once the doubt has ended |
/// | Goes back within `PATIENCE` of that, or exactly undoes a jump in doubt | Follows | Runs on steadily |
///
/// A jump ahead is in *doubt* for as long as the time that it skipped, up to the `doubt_max` that the
/// clock was made with. Jumps are logged. To carry all this over a restart, store a
/// [`mark`](Self::mark) and [`resume`](Self::resume) from it.
///
/// Timers know nothing of jumps and stand still during a suspension, so a long sleep until some
/// reading ends late after either, unless it is cut into steps.
///
/// ```
/// use std::time::Duration;
/// use plainsail::time::SteadyClock;
///
/// let mut clock = SteadyClock::new(Duration::from_secs(3600));
/// let expires = clock.read().latest + Duration::from_secs(60);
/// let may_delete = expires <= clock.read().certain;
/// assert!(!may_delete);
/// ```
#[derive(Debug)]
pub struct SteadyClock {
    /// Milliseconds since 1970 at the last reading.
    now_ms: i64,
    /// The uptime at the last reading.
    read_at_ms: i64,
    /// The machine was off for an unknown time, so `now_ms` is only a lower bound.
    is_lower_bound: bool,
    /// Given for a while after the wall clock was taken on trust, as it may yet be corrected.
    trial: Option<Trial>,
    jump: Option<Jump>,
    /// Oldest first.
    doubts: Vec<Doubt>,
    doubt_ms_max: i64,
    boot_id: Option<String>,
    has_news: bool,
}

/// What a [`SteadyClock`] says, to the millisecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// The best guess. Use it to date things, and for what can be undone.
    pub now: SystemTime,
    /// A time that has surely come, never after `now`. Use it to delete.
    pub certain: SystemTime,
    /// Where `now` will be if a jump ahead lasts, and otherwise `now`. Count new lifetimes from it, or
    /// following the jump would cut them short.
    pub latest: SystemTime,
}

/// What a [`SteadyClock`] knew at some moment, to be stored with serde.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClockMark {
    now_ms: i64,
    boot_id: Option<String>,
    uptime_ms: i64,
    doubts: Vec<Doubt>,
}

/// A jump of the wall clock that has not been followed.
#[derive(Clone, Copy, Debug)]
struct Jump {
    ahead_ms: i64,
    /// The uptime when it was first seen.
    since_ms: i64,
}

#[derive(Clone, Copy, Debug)]
struct Trial {
    /// An uptime.
    until_ms: i64,
    /// How far `now` has been corrected since, and so may return without waiting.
    corrected_ms: i64,
}

/// Time that `now` has skipped and `certain` has not.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Doubt {
    skipped_ms: i64,
    left_ms: i64,
}

impl From<SystemTime> for ClockMark {
    /// For data that has no mark, but shows a time that has come, such as that of its last write.
    fn from(moment: SystemTime) -> ClockMark {
        ClockMark { now_ms: since_1970(moment), boot_id: None, uptime_ms: 0, doubts: Vec::new() }
    }
}

impl SteadyClock {
    /// How long a jump has to last before [`Reading::now`] follows it.
    pub const PATIENCE: Duration = Duration::from_secs(5 * 60);

    /// Starts from the wall clock, having nothing to check it against.
    pub fn new(doubt_max: Duration) -> SteadyClock {
        SteadyClock {
            now_ms: since_1970(super::wall_clock()),
            read_at_ms: uptime_ms(),
            is_lower_bound: false,
            trial: None,
            jump: None,
            doubts: Vec::new(),
            doubt_ms_max: doubt_max.as_millis().try_into().unwrap_or(i64::MAX),
            boot_id: boot_id(),
            has_news: true,
        }
    }

    /// Goes on from `mark`. If the machine has stayed on, it is as if the clock had never stopped,
    /// however old the mark is. Otherwise all the time since the mark is in doubt.
    pub fn resume(mark: ClockMark, doubt_max: Duration) -> SteadyClock {
        let mut clock = SteadyClock::new(doubt_max);
        clock.now_ms = mark.now_ms;
        clock.doubts = mark.doubts;
        let is_same_boot = mark.boot_id.is_some() && mark.boot_id == clock.boot_id;
        if is_same_boot && mark.uptime_ms <= clock.read_at_ms {
            clock.pass(clock.read_at_ms - mark.uptime_ms);
        } else {
            clock.is_lower_bound = true;
        }
        clock.read();
        clock
    }

    /// Costs two readings of the system's clocks.
    pub fn read(&mut self) -> Reading {
        let last_read_at_ms = self.read_at_ms;
        let mut ahead_ms = self.compare();
        let tolerance_ms = STEP_MS_MAX + (self.read_at_ms - last_read_at_ms) / DRIFT_DIVISOR;
        if ahead_ms.abs() > tolerance_ms {
            // The process may have been paused between its looks at the two clocks.
            ahead_ms = self.compare();
        }
        if ahead_ms.abs() <= tolerance_ms {
            self.now_ms += ahead_ms;
            self.is_lower_bound = false;
            if self.jump.take().is_some() {
                log::info!("the wall clock is back in step");
            }
        } else {
            self.weigh(ahead_ms, tolerance_ms);
        }
        let pending_ms = self.jump.map_or(0, |jump| jump.ahead_ms.max(0));
        Reading {
            now: moment(self.now_ms),
            certain: moment(self.now_ms - self.doubted_ms()),
            latest: moment(self.now_ms + pending_ms),
        }
    }

    /// Whether, at the last reading, `now` rested on a wall clock that was taken on trust less than
    /// [`PATIENCE`](Self::PATIENCE) ago, as it is when a machine starts.
    pub fn is_on_trial(&self) -> bool {
        self.trial.is_some_and(|trial| self.read_at_ms < trial.until_ms)
    }

    /// The state at the last reading.
    pub fn mark(&self) -> ClockMark {
        ClockMark {
            now_ms: self.now_ms,
            boot_id: self.boot_id.clone().filter(|_| !self.is_lower_bound),
            uptime_ms: self.read_at_ms,
            doubts: self.doubts.clone(),
        }
    }

    /// A mark, if the clock has started, followed a jump or ended a doubt since the last call. Storing
    /// these is enough to be safe. A fresher one leaves less in doubt after the machine was off.
    pub fn take_new_mark(&mut self) -> Option<ClockMark> {
        std::mem::take(&mut self.has_news).then(|| self.mark())
    }

    /// Brings the clock up to date, and returns how far ahead of it the wall clock is.
    fn compare(&mut self) -> i64 {
        let uptime_ms = uptime_ms();
        self.pass(uptime_ms - self.read_at_ms);
        self.read_at_ms = uptime_ms;
        since_1970(super::wall_clock()) - self.now_ms
    }

    fn pass(&mut self, elapsed_ms: i64) {
        self.now_ms += elapsed_ms;
        self.doubts.retain_mut(|doubt| {
            doubt.left_ms -= elapsed_ms;
            self.has_news |= doubt.left_ms <= 0;
            doubt.left_ms > 0
        });
    }

    fn doubted_ms(&self) -> i64 {
        self.doubts.iter().map(|doubt| doubt.skipped_ms).sum()
    }

    /// Decides about a wall clock that is far from this one.
    fn weigh(&mut self, ahead_ms: i64, tolerance_ms: i64) {
        if self.is_lower_bound && ahead_ms > 0 {
            log::info!("by the wall clock, {} have passed since the last run", span(ahead_ms));
            self.trial = Some(Trial { until_ms: self.read_at_ms + PATIENCE_MS, corrected_ms: 0 });
            return self.follow(ahead_ms);
        }
        let doubted_ms = self.doubted_ms();
        let is_corrected = self.trial.as_mut().is_some_and(|trial| {
            let plausible = -doubted_ms - tolerance_ms..=trial.corrected_ms + tolerance_ms;
            let is_corrected = self.read_at_ms < trial.until_ms && plausible.contains(&ahead_ms);
            trial.corrected_ms -= if is_corrected { ahead_ms } else { 0 };
            is_corrected
        });
        let is_undone = self
            .doubts
            .last()
            .is_some_and(|last| (last.skipped_ms + ahead_ms).abs() <= tolerance_ms);
        let same_jump = self.jump.filter(|jump| (jump.ahead_ms - ahead_ms).abs() <= tolerance_ms);
        let since_ms = same_jump.map_or(self.read_at_ms, |jump| jump.since_ms);
        let direction = if ahead_ms > 0 { "ahead" } else { "back" };
        if is_undone && !is_corrected {
            self.trial =
                Some(Trial { until_ms: self.read_at_ms + PATIENCE_MS, corrected_ms: -ahead_ms });
        }
        if is_corrected || is_undone || self.read_at_ms - since_ms >= PATIENCE_MS {
            log::warn!("following the wall clock, which went {direction} by {}", span(ahead_ms));
            return self.follow(ahead_ms);
        }
        if self.jump.is_none() {
            log::warn!(
                "the wall clock jumped {direction} by {}; ignoring that unless it lasts for {}",
                span(ahead_ms),
                humantime::format_duration(Self::PATIENCE)
            );
        }
        self.jump = Some(Jump { ahead_ms, since_ms });
    }

    fn follow(&mut self, ahead_ms: i64) {
        self.now_ms += ahead_ms;
        self.jump = None;
        self.is_lower_bound = false;
        self.has_news = true;
        if ahead_ms > 0 {
            self.doubt(ahead_ms);
        } else {
            self.take_back(-ahead_ms);
        }
    }

    fn doubt(&mut self, skipped_ms: i64) {
        let mut doubt = Doubt { skipped_ms, left_ms: skipped_ms.min(self.doubt_ms_max) };
        if self.doubts.len() >= DOUBTS_MAX
            && let Some(last) = self.doubts.pop()
        {
            doubt.skipped_ms += last.skipped_ms;
            doubt.left_ms = doubt.left_ms.max(last.left_ms);
        }
        if doubt.left_ms > 0 {
            self.doubts.push(doubt);
        }
    }

    /// Time that turns out not to have passed is no longer in doubt.
    fn take_back(&mut self, mut back_ms: i64) {
        for doubt in self.doubts.iter_mut().rev() {
            let share_ms = doubt.skipped_ms.min(back_ms);
            doubt.skipped_ms -= share_ms;
            doubt.left_ms = doubt.left_ms.min(doubt.skipped_ms);
            back_ms -= share_ms;
        }
        self.doubts.retain(|doubt| doubt.skipped_ms > 0);
    }
}

fn since_1970(moment: SystemTime) -> i64 {
    moment.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}

fn moment(since_1970_ms: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(since_1970_ms.max(0) as u64)
}

fn span(ms: i64) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs((ms.unsigned_abs() + 500) / 1000))
}

//! The steady clock, on a host whose wall clock misbehaves.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use plainsail::sim::{Host, Sim};
use plainsail::time::{self, ClockMark, SteadyClock};

use crate::{Result, SECOND, on};

const HOUR: Duration = Duration::from_secs(3600);
const MONTH: Duration = Duration::from_secs(30 * 24 * 3600);
const DOUBT_MAX: Duration = Duration::from_secs(5 * 3600);

fn simulate(test: fn() -> Result) {
    Sim::new(0).run(test).unwrap();
}

/// The true time, which is the wall clock of a host that nobody has touched.
struct Truth(SystemTime, std::time::Instant);

impl Truth {
    fn new() -> Truth {
        Truth(time::wall_clock(), time::now())
    }

    fn now(&self) -> SystemTime {
        self.0 + (time::now() - self.1)
    }

    /// By how many seconds `now` and `certain` are ahead.
    fn errors(&self, clock: &mut SteadyClock) -> [i64; 2] {
        let seconds = |moment: SystemTime| moment.duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
        let reading = clock.read();
        [reading.now, reading.certain].map(|it| (seconds(it) - seconds(self.now())).round() as i64)
    }
}

fn seconds(duration: Duration) -> i64 {
    duration.as_secs() as i64
}

#[test]
fn a_brief_jump_either_way_changes_nothing() {
    simulate(|| {
        let (truth, mut clock) = (Truth::new(), SteadyClock::new(DOUBT_MAX));
        for _ in 0..3 {
            for wrong in [truth.now() + MONTH, truth.now() - MONTH, UNIX_EPOCH] {
                Host::current().set_wall_clock(wrong);
                assert_eq!(truth.errors(&mut clock), [0, 0]);
                time::sleep(SteadyClock::PATIENCE - SECOND)?;
                assert_eq!(truth.errors(&mut clock), [0, 0]);
            }
            Host::current().set_wall_clock(truth.now());
            assert_eq!(truth.errors(&mut clock), [0, 0]);
        }
        Ok(())
    });
}

#[test]
fn a_lasting_jump_ahead_is_followed_and_believed_only_later() {
    simulate(|| {
        let (truth, mut clock) = (Truth::new(), SteadyClock::new(DOUBT_MAX));
        assert!(clock.take_new_mark().is_some());
        Host::current().set_wall_clock(truth.now() + MONTH);
        // It has lasted only since it was first seen.
        time::sleep(HOUR)?;
        assert_eq!(truth.errors(&mut clock), [0, 0]);
        assert!(clock.take_new_mark().is_none());
        let reading = clock.read();
        assert_eq!(reading.latest, reading.now + MONTH);
        time::sleep(SteadyClock::PATIENCE)?;
        assert_eq!(truth.errors(&mut clock), [seconds(MONTH), 0]);
        assert!(clock.take_new_mark().is_some());
        time::sleep(DOUBT_MAX - SECOND)?;
        assert_eq!(truth.errors(&mut clock), [seconds(MONTH), 0]);
        time::sleep(SECOND)?;
        assert_eq!(truth.errors(&mut clock), [seconds(MONTH); 2]);
        Ok(())
    });
}

#[test]
fn a_jump_in_doubt_is_taken_back_at_once_and_any_other_jump_back_has_to_last() {
    simulate(|| {
        let (truth, mut clock) = (Truth::new(), SteadyClock::new(DOUBT_MAX));
        Host::current().set_wall_clock(truth.now() + MONTH);
        clock.read();
        time::sleep(HOUR)?;
        assert_eq!(truth.errors(&mut clock), [seconds(MONTH), 0]);
        Host::current().set_wall_clock(truth.now());
        assert_eq!(truth.errors(&mut clock), [0, 0]);
        Host::current().set_wall_clock(truth.now() - HOUR);
        assert_eq!(truth.errors(&mut clock), [0, 0]);
        time::sleep(SteadyClock::PATIENCE)?;
        assert_eq!(truth.errors(&mut clock), [-seconds(HOUR); 2]);
        Ok(())
    });
}

#[test]
fn small_steps_drift_and_suspensions_are_followed_at_once() {
    simulate(|| {
        let (truth, mut clock) = (Truth::new(), SteadyClock::new(DOUBT_MAX));
        Host::current().set_wall_clock(truth.now() + SECOND);
        assert_eq!(truth.errors(&mut clock), [1, 1]);
        time::sleep(10 * HOUR)?;
        Host::current().set_wall_clock(truth.now() - 9 * SECOND);
        assert_eq!(truth.errors(&mut clock), [-9, -9]);
        Host::current().suspend(MONTH);
        assert_eq!(truth.errors(&mut clock), [seconds(MONTH) - 9; 2]);
        Ok(())
    });
}

#[test]
fn a_restart_under_a_wrong_clock_believes_nothing_new() {
    simulate(|| {
        let (truth, host) = (Truth::new(), Host::new("server"));
        let stored = on(host, || Ok(serde_json::to_string(&SteadyClock::new(DOUBT_MAX).mark())?))?;
        let mark: ClockMark = serde_json::from_str(&stored)?;
        let errors_at = |wall: SystemTime| {
            host.set_wall_clock(wall);
            let (mark, truth) = (mark.clone(), Truth::new());
            on(host, move || Ok(truth.errors(&mut SteadyClock::resume(mark, DOUBT_MAX))))
        };
        host.crash();
        time::sleep(HOUR)?;
        assert_eq!(errors_at(truth.now() + MONTH)?, [0, 0]);
        assert_eq!(errors_at(UNIX_EPOCH)?, [0, 0]);

        // Nothing on the machine says how long it was off.
        host.lose_power();
        assert_eq!(errors_at(truth.now())?, [0, -seconds(HOUR)]);
        assert_eq!(errors_at(truth.now() + MONTH)?, [seconds(MONTH), -seconds(HOUR)]);
        assert_eq!(errors_at(UNIX_EPOCH)?, [-seconds(HOUR); 2]);
        Ok(())
    });
}

#[test]
fn a_brief_jump_back_leaves_no_trace_while_a_downtime_is_in_doubt() {
    simulate(|| {
        let truth = Truth::new();
        let mut clock = SteadyClock::resume((truth.now() - 2 * MONTH).into(), DOUBT_MAX);
        // Just after the start it could be a correction, and later it has to last.
        for (back, followed) in [(MONTH, -seconds(MONTH)), (HOUR, 0)] {
            Host::current().set_wall_clock(truth.now() - back);
            assert_eq!(truth.errors(&mut clock), [followed, -2 * seconds(MONTH)]);
            assert_eq!(clock.is_on_trial(), followed != 0);
            for wall in [truth.now(), truth.now() + MONTH, truth.now()] {
                Host::current().set_wall_clock(wall);
                assert_eq!(truth.errors(&mut clock), [0, -2 * seconds(MONTH)]);
            }
            time::sleep(SteadyClock::PATIENCE)?;
        }
        Ok(())
    });
}

#[test]
fn a_machine_that_starts_with_a_wrong_clock_follows_its_correction_at_once() {
    simulate(|| {
        let truth = Truth::new();
        for wrong in [UNIX_EPOCH, truth.now() + MONTH] {
            Host::current().set_wall_clock(wrong);
            let mut clock = SteadyClock::resume((truth.now() - HOUR).into(), DOUBT_MAX);
            time::sleep(10 * SECOND)?;
            Host::current().set_wall_clock(truth.now());
            assert_eq!(truth.errors(&mut clock), [0, -seconds(HOUR)]);
            time::sleep(HOUR + SECOND)?;
            assert_eq!(truth.errors(&mut clock), [0, 0]);
        }
        Ok(())
    });
}

//! Waiting a moment for a message before sleeping, for as long as that saves more CPU than it uses.

use std::time::{Duration, Instant};
use std::{hint, thread};

/// About what a sleep and a wake-up cost the two threads together.
const SLEEP_NANOS: i64 = 8_000;
/// Enough for a thread that has just been woken to answer. With less, two threads that both sleep
/// would never find out that neither has to.
const SPIN_MAX: Duration = Duration::from_micros(40);
const CREDIT_NANOS_MAX: i64 = 100_000;
/// Each sleep puts this aside for another try, so spinning in vain adds about 1% to sleeping.
const SAVING_NANOS: i64 = SLEEP_NANOS / 100;

pub(crate) struct Spinner {
    /// What spinning has gained lately.
    credit_nanos: i64,
    /// The credit ran out, and does not yet cover another try.
    is_saving: bool,
    has_other_cores: bool,
}

impl Spinner {
    pub fn new() -> Self {
        let has_other_cores = thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
        Spinner { credit_nanos: 0, is_saving: true, has_other_cores }
    }

    /// Tells whether `is_done` came true.
    pub fn spin_until(&mut self, is_done: impl Fn() -> bool) -> bool {
        if !self.has_other_cores || !self.can_afford() {
            return false;
        }
        let started = Instant::now();
        loop {
            let (is_done, spent) = (is_done(), started.elapsed());
            if is_done || spent >= SPIN_MAX {
                self.settle(is_done, spent.min(SPIN_MAX));
                return is_done;
            }
            hint::spin_loop();
        }
    }

    fn can_afford(&mut self) -> bool {
        if self.is_saving {
            self.credit_nanos += SAVING_NANOS;
            self.is_saving = self.credit_nanos < SPIN_MAX.as_nanos() as i64;
        }
        !self.is_saving
    }

    fn settle(&mut self, has_succeeded: bool, spent: Duration) {
        let gain = if has_succeeded { SLEEP_NANOS } else { 0 } - spent.as_nanos() as i64;
        self.credit_nanos = (self.credit_nanos + gain).min(CREDIT_NANOS_MAX);
        self.is_saving = self.credit_nanos <= 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 100,000 waits spin, when each message takes `micros` to come.
    fn spins(micros: u64) -> usize {
        let (mut spinner, delay) = (Spinner::new(), Duration::from_micros(micros));
        let mut wait =
            || spinner.can_afford().then(|| spinner.settle(delay < SPIN_MAX, delay.min(SPIN_MAX)));
        (0..100_000).filter_map(|_| wait()).count()
    }

    #[test]
    fn a_thread_spins_only_while_that_is_cheaper_than_sleeping() {
        assert!(spins(1) > 99_000);
        assert!(spins(20) < 1000, "answered, but too late to pay");
        assert!(spins(500) < 250, "never answered");
    }
}

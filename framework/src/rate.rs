//! Limiting how often something happens, with a burst at first: the generic cell rate algorithm.

use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rate {
    count: u32,
    period: Duration,
}

impl Rate {
    /// `count` at once, and then `count` in each `period`, evenly spread.
    pub const fn new(count: u32, period: Duration) -> Rate {
        assert!(count > 0, "a rate has to allow something");
        Rate { count, period }
    }
}

/// What is left of a [`Rate`], kept as the moment when all of it will be back.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Allowance(Option<Instant>);

impl Allowance {
    pub const FULL: Allowance = Allowance(None);

    pub fn is_full(self, now: Instant) -> bool {
        self.0.is_none_or(|full_at| full_at <= now)
    }

    /// The error is how long it will be until there is enough.
    pub fn spend(&mut self, rate: Rate, now: Instant) -> Result<(), Duration> {
        let debt = self.0.map_or(Duration::ZERO, |full_at| full_at.saturating_duration_since(now));
        let debt = debt + rate.period / rate.count;
        if debt > rate.period {
            return Err(debt - rate.period);
        }
        self.0 = Some(now + debt);
        Ok(())
    }
}

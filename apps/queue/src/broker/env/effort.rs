//! Counts the broker's work, so that a turn is bounded in work and not in inputs. A unit is about a
//! tenth of a microsecond. Counting, unlike a clock, gives the simulator the same turns every time.

use std::time::Instant;

use crate::broker::port::Wait;

const BYTES_PER_UNIT: usize = 512;
/// More than a unit takes, so that the clock decides only where counting has missed much.
const NANOS_PER_UNIT_MAX: u64 = 250;

/// The work of the running step: one command, call or chore, or one queue's deliveries.
#[derive(Default)]
pub struct Effort {
    spent: u64,
    /// How much less than a whole step it may spend.
    forgone: u64,
}

impl Effort {
    /// A step that can stop halfway does so here.
    pub const STEP: u64 = 4096;

    #[inline]
    pub fn spend(&mut self, units: usize) {
        self.spent += units as u64;
    }

    /// For copying a message of this size, and checksumming or framing it.
    #[inline]
    pub fn spend_on_message(&mut self, bytes: usize) {
        self.spend(1 + bytes / BYTES_PER_UNIT);
    }

    /// For a step that may do work which nothing counts. A simulation's clock stands still in a step.
    #[inline]
    pub fn cover_time_since(&mut self, started: Instant) {
        let nanos = (plainsail::time::now() - started).as_nanos() as u64;
        self.spent = self.spent.max(nanos / NANOS_PER_UNIT_MAX);
    }

    /// Fails once the step has had its share. It has to keep what it has done, and go on from there.
    #[inline]
    pub fn check(&self) -> Result<(), Wait> {
        if self.left() > 0 { Ok(()) } else { Err(Wait::Turn) }
    }

    #[inline]
    pub fn left(&self) -> u64 {
        Self::STEP.saturating_sub(self.spent + self.forgone)
    }

    /// Gives the running step only this much.
    pub fn shorten_to(&mut self, units: u64) {
        self.forgone = Self::STEP - units;
    }

    /// Ends the step, and returns its cost.
    #[inline]
    pub fn end_step(&mut self) -> u64 {
        std::mem::take(self).spent
    }
}

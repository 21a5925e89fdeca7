//! Rests for connections whose commands are long, and cannot stop halfway.
//!
//! Another client's confirm takes several turns. If each of them had one message of a very wide fanout,
//! it would wait for all those. A rest lets short turns follow a long one.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use plainsail::time;

use super::env::{Agenda, Alarm, Effort, Timers};
use super::port::Wait;
use crate::model::ConnectionKey;

const LONG_STEP: u64 = 8 * Effort::STEP;
/// A quarter of what a unit takes.
const NANOS_PER_UNIT: u64 = 25;
const REST_MAX: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Rests {
    connections: BTreeSet<ConnectionKey>,
    timer: Option<Instant>,
}

impl Rests {
    #[inline]
    pub fn has(&self, connection: ConnectionKey) -> bool {
        self.connections.contains(&connection)
    }

    #[inline]
    pub fn note_step(&mut self, connection: ConnectionKey, units: u64, timers: &mut Timers) {
        if units >= LONG_STEP {
            self.connections.insert(connection);
            let rest = Duration::from_nanos(units * NANOS_PER_UNIT).min(REST_MAX);
            timers.ring_by(Alarm::Rests, &mut self.timer, time::now() + rest);
        }
    }

    /// All end with the first.
    pub fn timer_rang(&mut self, agenda: &mut Agenda) {
        *self = Rests::default();
        agenda.wake(Wait::Rest);
    }
}

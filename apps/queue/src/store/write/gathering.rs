//! How long a batch stays open once it could be ended.
//!
//! Each costs a sync, and in a cluster syncs and packets on several nodes. Clients that have just had
//! their answer are about to ask again, so under load the next batch waits for them, by turns and with
//! no timer.

use std::time::{Duration, Instant};

/// Enough to write the answers, and to read what comes back at once.
const TURNS: u8 = 8;
/// For when turns are long.
const DELAY_MAX: Duration = Duration::from_micros(500);

#[derive(Default)]
pub struct Gathering {
    turns_left: u8,
    since: Option<Instant>,
}

impl Gathering {
    /// On a single server, a batch of this size is worth its sync, and waiting would leave the disk idle.
    pub const ENOUGH_BYTES_ALONE: usize = 32 << 10;

    /// For a batch that has to wait for the one before it, which is the sign of load.
    pub fn under_load() -> Gathering {
        Gathering { turns_left: TURNS, since: None }
    }

    /// Call it in each turn in which the batch is due.
    pub fn is_over(&mut self, now: Instant) -> bool {
        let is_late = *self.since.get_or_insert(now) + DELAY_MAX <= now;
        self.turns_left = if is_late { 0 } else { self.turns_left.saturating_sub(1) };
        self.turns_left == 0
    }
}

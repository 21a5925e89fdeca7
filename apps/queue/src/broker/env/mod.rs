//! What every owner and flow may use: the log's open batch, the time, the agenda and the count of work.

mod agenda;
mod batch;
mod effort;
mod sync_waits;
mod timers;
mod warnings;

use std::hash::Hash;

pub use agenda::{Agenda, Waiter};
pub use batch::{Batch, StoreKey};
pub use effort::Effort;
pub use sync_waits::SyncWaits;
pub use timers::{Alarm, Grace, Timers};

pub struct Env {
    pub batch: Batch,
    pub timers: Timers,
    pub agenda: Agenda,
    pub effort: Effort,
    pub sync_waits: SyncWaits,
    warnings: warnings::Warnings,
}

impl Env {
    pub fn new(batch: Batch) -> Env {
        let (agenda, effort, sync_waits, warnings) = Default::default();
        Env { batch, timers: Timers::new(), agenda, effort, sync_waits, warnings }
    }

    /// Whether a warning about `subject` is due, among those that clients can set off at will.
    pub fn may_warn(&mut self, subject: impl Hash) -> bool {
        self.warnings.allows(subject, self.timers.now())
    }
}

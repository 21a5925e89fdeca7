//! Times the waits for the disk, for the metrics.

use std::time::Instant;

use serde::Serialize;

use crate::store::SyncPoint;

/// How long confirms, commits and replies wait for the disk. One is timed at a time.
#[derive(Clone, Default, Serialize)]
pub struct SyncWaits {
    pub count: u64,
    pub seconds: f64,
    #[serde(skip)]
    timed: Option<(SyncPoint, Instant)>,
}

impl SyncWaits {
    pub fn begin(&mut self, awaited: Option<SyncPoint>, now: Instant) {
        self.timed = self.timed.or(awaited.map(|point| (point, now)));
    }

    pub fn end(&mut self, synced: SyncPoint, now: Instant) {
        if let Some((_, since)) = self.timed.take_if(|(point, _)| *point <= synced) {
            self.count += 1;
            self.seconds += (now - since).as_secs_f64();
        }
    }
}

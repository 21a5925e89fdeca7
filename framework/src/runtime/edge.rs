//! What is remembered about one direction of a socket, between edge-triggered reports.
//! `tests/loom.rs` checks this file under every ordering.

use super::atomic::{AtomicU64, Ordering};

/// The lowest bit of `reports`, which stays set.
const READS_STOP_EARLY: u64 = 1;
const ONE_REPORT: u64 = 2;
/// Below every count of reports.
const NOT_DRAINED: u64 = 0;

/// A call is worth making unless `drained_at` equals `reports`. A caller stores the count that it
/// read *before* its call, so a report that arrives during the call is never forgotten.
pub(super) struct Edge {
    reports: AtomicU64,
    drained_at: AtomicU64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Reports(u64);

impl Edge {
    pub fn new() -> Self {
        Edge { reports: AtomicU64::new(ONE_REPORT), drained_at: AtomicU64::new(NOT_DRAINED) }
    }

    /// Only under the lock of the waiters, who then have to be woken.
    #[inline]
    pub fn report(&self, reads_stop_early: bool) {
        let flag = if reads_stop_early { READS_STOP_EARLY } else { 0 };
        let reports = self.reports.load(Ordering::Relaxed) + ONE_REPORT;
        self.reports.store(reports | flag, Ordering::Release);
    }

    #[inline]
    pub fn reports(&self) -> Reports {
        Reports(self.reports.load(Ordering::Acquire))
    }

    #[inline]
    pub fn is_drained_at(&self, Reports(reports): Reports) -> bool {
        self.drained_at.load(Ordering::Relaxed) == reports
    }

    #[inline]
    pub fn note_would_block(&self, Reports(before): Reports) {
        self.drained_at.store(before, Ordering::Relaxed);
    }

    /// An ordinary thread gets here without a report, so the mark may have to be lifted.
    #[inline]
    pub fn note_success(&self, Reports(before): Reports, was_short: bool) {
        let is_drained = was_short && before & READS_STOP_EARLY == 0;
        self.drained_at.store(if is_drained { before } else { NOT_DRAINED }, Ordering::Relaxed);
    }
}

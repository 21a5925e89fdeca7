//! What the requests of one connection share when several run at once.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::state::State;
use super::{Limits, Origin, StopSignal};

pub(crate) struct Multiplex {
    pub origin: Origin,
    pub(super) server: Arc<State>,
}

impl Multiplex {
    pub fn limits(&self) -> &Limits {
        &self.server.limits
    }

    pub fn stop_signal(&self) -> StopSignal {
        self.server.stop_signal.clone()
    }

    pub fn is_stopping(&self) -> bool {
        self.server.is_stopping()
    }

    /// Counts a request as in progress until `end_request`, and returns whether it has to be shed.
    pub fn begin_request(&self) -> bool {
        let others = self.server.requests_in_progress.fetch_add(1, Ordering::Relaxed);
        let is_shed = others >= self.server.limits.max_requests;
        if is_shed {
            self.server.shed.fetch_add(1, Ordering::Relaxed);
        }
        is_shed
    }

    pub fn end_request(&self) {
        self.server.requests_in_progress.fetch_sub(1, Ordering::Relaxed);
    }
}

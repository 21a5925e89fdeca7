//! The store of a leader. It runs ahead on a copy of the committed catalog, and is dropped when the
//! reign ends, so nothing is ever undone.

use std::time::Instant;

use plainsail::sync::{self, Receiver, Sender};
use plainsail::time;

use super::Replica;
use super::entry::{Batch, Term};
use crate::store::Store;
use crate::store::files::error::StoreError;
use crate::store::helpers::Helpers;
use crate::store::report::{Event, Report};
use crate::store::write::journal::{Job, Journal};

type Renewal = Box<dyn FnMut() -> Result<Instant, StoreError> + Send>;

/// For how long no other node can be leading.
pub struct Lease {
    until: Instant,
    renew: Renewal,
}

impl Lease {
    /// `renew` parks until it can name a moment that has yet to come, or fails.
    pub fn new(renew: impl FnMut() -> Result<Instant, StoreError> + Send + 'static) -> Lease {
        Lease { until: time::now(), renew: Box::new(renew) }
    }

    pub(in crate::store) fn hold(&mut self) -> Result<(), StoreError> {
        if self.until <= time::now() {
            self.until = (self.renew)()?;
        }
        Ok(())
    }
}

/// The other end of a leader's store. Dropping it makes the store fail with [`StoreError::Deposed`].
pub struct Proposals {
    jobs: Receiver<Job>,
    reports: Sender<Event>,
}

impl Proposals {
    /// Parks until the store has ended a batch. `None` once it is gone, or the wait fails.
    pub fn next(&self) -> Option<Batch> {
        self.jobs.iter().find_map(|job| match job {
            Job::Write { start, mut batch, .. } => {
                batch.shrink_to_fit();
                Some(Batch::new(start, batch.into()))
            }
            Job::Roll(_) => None,
        })
    }
}

impl Drop for Proposals {
    fn drop(&mut self) {
        let _ = self.reports.try_send(Event(Report::Failed(StoreError::Deposed)));
    }
}

impl Replica {
    /// A store for the leader of `term`, who has applied its whole log. Pass on its proposals, and
    /// [`sync`](Store::sync) it before anything else. Parks.
    pub fn lead(&self, term: Term, lease: Lease) -> Result<(Store, Proposals), StoreError> {
        let (reports, events) = sync::channel(usize::MAX);
        let (catalog, end) = {
            let (mut committed, log) = (self.committed.lock(), self.log.lock());
            if committed.applied() != log.last_id() || committed.applied().term != term {
                return Err(StoreError::Deposed);
            }
            committed.report_to(reports.clone());
            (committed.catalog().clone(), log.end())
        };
        let (journal, jobs) = Journal::new(end);
        let helpers = Helpers::new(reports.clone());
        let mut store =
            Store::assemble(self.settings, self.space.clone(), catalog, journal, events, helpers)?;
        store.lease = Some(lease);
        store.begin();
        Ok((store, Proposals { jobs, reports }))
    }
}

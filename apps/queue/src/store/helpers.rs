//! The coroutines that do the store's I/O.

use std::io;
use std::panic::{self, AssertUnwindSafe};

use plainsail::sync::Sender;
use plainsail::{Builder, JoinHandle};

use super::files::error::StoreError;
use super::report::{Event, Report};

/// Dropping this ends them, and parks until they have let go of the folder.
pub struct Helpers {
    reports: Sender<Event>,
    running: Vec<JoinHandle<()>>,
}

impl Helpers {
    pub fn new(reports: Sender<Event>) -> Helpers {
        Helpers { reports, running: Vec::new() }
    }

    pub fn reports(&self) -> Sender<Event> {
        self.reports.clone()
    }

    /// A failure or a panic of `work` is reported.
    pub fn start(
        &mut self,
        name: &'static str,
        work: impl FnOnce() -> Result<(), StoreError> + 'static,
    ) -> io::Result<()> {
        let reports = self.reports();
        let helper = Builder::new().name(name).without_deadline().spawn_local(move || {
            let outcome = panic::catch_unwind(AssertUnwindSafe(work));
            if let Err(error) = outcome.unwrap_or(Err(StoreError::Panicked(name))) {
                let _ = reports.send(Event(Report::Failed(error)));
            }
        })?;
        self.running.push(helper);
        Ok(())
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        self.running.iter().for_each(JoinHandle::cancel);
        plainsail::shield(|| self.running.iter().for_each(|helper| _ = helper.wait()));
    }
}

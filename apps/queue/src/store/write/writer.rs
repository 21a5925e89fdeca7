//! The coroutine that writes a single server's log, one batch at a time.

use plainsail::sync::{Receiver, Sender};

use super::appender::Appender;
use super::journal::Job;
use crate::store::files::checkpoint::Checkpoint;
use crate::store::files::error::StoreError;
use crate::store::report::Report;

pub fn run(
    mut appender: Appender,
    jobs: &Receiver<Job>,
    checkpoints: &Sender<Box<Checkpoint>>,
) -> Result<(), StoreError> {
    while let Ok(job) = jobs.recv() {
        match job {
            Job::Write { start, mut batch, insets } => {
                let length = batch.len();
                appender.write_with_insets(start, &mut batch, &[length], &insets)?;
                batch.shrink_to_fit();
                appender.report(Report::Synced { start, batch: batch.into(), insets })?;
            }
            Job::Roll(checkpoint) => {
                appender.start_segment(checkpoint.segment)?;
                // This parks while the housekeeper is behind, which bounds the next recovery.
                checkpoints.send(checkpoint).map_err(std::io::Error::from)?;
            }
        }
    }
    Ok(())
}

//! The coroutine that makes a node's changes durable, in the order in which they were asked for.
//! All the batches that are waiting share one sync, or a node that is late would never catch up.

use std::sync::Arc;

use plainsail::sync::Receiver;

use super::changes;
use super::entry::Batch;
use super::ledger::{Change, Ledger};
use crate::store::files::error::StoreError;
use crate::store::files::space::Space;
use crate::store::format::address::Position;
use crate::store::write::appender::Appender;

/// A larger buffer is not kept for the next write.
const KEPT_BYTES_MAX: usize = 8 << 20;

type Callback = Box<dyn FnOnce() + Send>;

pub enum Job {
    Write(Batch),
    Save(Box<Ledger>),
    Change(Box<Ledger>, Change),
    /// To be called once all earlier jobs are durable.
    Then(Callback),
}

pub struct Writer {
    space: Arc<Space>,
    appender: Appender,
    /// Where the gathered batches go.
    start: Position,
    gathered: Vec<u8>,
    lengths: Vec<usize>,
    callbacks: Vec<Callback>,
}

impl Writer {
    /// `appender` is ready to write at `end`.
    pub fn new(space: Arc<Space>, appender: Appender, end: Position) -> Writer {
        let (gathered, lengths, callbacks) = Default::default();
        Writer { space, appender, start: end, gathered, lengths, callbacks }
    }

    pub fn run(&mut self, jobs: &Receiver<Job>) -> Result<(), StoreError> {
        while let Ok(first) = jobs.recv() {
            for job in [first].into_iter().chain(jobs.try_iter().take(jobs.len())) {
                self.take(job)?;
            }
            self.flush()?;
        }
        Ok(())
    }

    fn take(&mut self, job: Job) -> Result<(), StoreError> {
        match job {
            Job::Write(batch) => {
                if batch.start().segment() != self.start.segment() {
                    self.flush()?;
                    self.appender.start_segment(batch.start().segment())?;
                    self.start = batch.start();
                }
                assert_eq!(batch.start(), self.start.plus(self.gathered.len()));
                self.gathered.extend_from_slice(&batch.bytes);
                self.lengths.push(batch.bytes.len());
            }
            Job::Save(ledger) => {
                self.flush()?;
                ledger.write(&self.space)?;
            }
            Job::Change(mut ledger, change) => {
                self.flush()?;
                changes::make(&self.space, &mut ledger, change)?;
                if let Change::Cut { end, next_sequence } = change {
                    self.start = Position(end);
                    self.appender.resume(self.start.segment(), next_sequence)?;
                }
            }
            Job::Then(callback) => self.callbacks.push(callback),
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), StoreError> {
        if !self.lengths.is_empty() {
            self.appender.write(self.start, &mut self.gathered, &self.lengths)?;
            self.start = self.start.plus(self.gathered.len());
            self.lengths.clear();
            self.gathered.clear();
            self.gathered.shrink_to(KEPT_BYTES_MAX);
        }
        self.callbacks.drain(..).for_each(|callback| callback());
        Ok(())
    }
}

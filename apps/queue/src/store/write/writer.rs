//! The coroutine that writes the log. Every durability promise rests on [`Writer::write`].

use std::sync::Arc;

use plainsail::sync::{self, Receiver, Sender};

use crate::store::files::checkpoint::Checkpoint;
use crate::store::files::error::StoreError;
use crate::store::files::file::DataFile;
use crate::store::files::folder::Name;
use crate::store::files::seal::Seal;
use crate::store::files::segment::SegmentHeader;
use crate::store::files::space::{Space, unless_out_of_space};
use crate::store::format::address::Position;
use crate::store::format::batch::{self, END_MARK};
use crate::store::report::{Event, Report};

/// How often free space is measured while the log grows.
const MEASUREMENTS_PER_SEGMENT: u64 = 32;

pub enum Job {
    Write {
        start: Position,
        batch: Vec<u8>,
    },
    /// Start the checkpoint's segment, then pass the checkpoint to the housekeeper.
    Roll(Box<Checkpoint>),
}

pub struct Writer {
    space: Arc<Space>,
    jobs: Receiver<Job>,
    checkpoints: Sender<Box<Checkpoint>>,
    reports: Sender<Event>,
    /// With its salt.
    segment: Option<(DataFile, u64)>,
    next_sequence: u64,
    unmeasured_bytes: usize,
}

impl Writer {
    pub fn new(
        space: Arc<Space>,
        next_sequence: u64,
        checkpoints: Sender<Box<Checkpoint>>,
        reports: Sender<Event>,
    ) -> (Sender<Job>, Writer) {
        // Bounded in bytes by `Store::shortage`, not by count: the store's owner never parks.
        let (sender, jobs) = sync::channel(usize::MAX);
        let segment = None;
        let writer = Writer {
            space,
            jobs,
            checkpoints,
            reports,
            segment,
            next_sequence,
            unmeasured_bytes: 0,
        };
        (sender, writer)
    }

    pub fn run(mut self) -> Result<(), StoreError> {
        while let Ok(job) = self.jobs.recv() {
            match job {
                Job::Write { start, batch } => self.write(start, batch)?,
                Job::Roll(checkpoint) => {
                    self.start_segment(checkpoint.segment)?;
                    // This parks while the housekeeper is behind, which bounds the next recovery.
                    self.checkpoints.send(checkpoint).map_err(std::io::Error::from)?;
                }
            }
        }
        Ok(())
    }

    /// Writes, syncs, and only then reports. One batch is in flight at a time, so each header can
    /// vouch for all before it. A failed sync ends the writer: it must never be retried.
    fn write(&mut self, start: Position, mut batch: Vec<u8>) -> Result<(), StoreError> {
        let (file, salt) = self.segment.as_ref().expect("a roll comes before the first batch");
        let length = batch.len();
        batch.extend_from_slice(&END_MARK);
        self.space.note_batch_size(length);
        self.unmeasured_bytes += length;
        let measures =
            self.unmeasured_bytes as u64 >= self.space.segment_bytes() / MEASUREMENTS_PER_SEGMENT;
        let free_bytes = self.space.insist(|| {
            batch::stamp(&mut batch[..length], start, *salt, self.next_sequence);
            file.write(&batch, start.offset().into())?;
            file.sync()?;
            Ok(measures.then(|| self.space.free_bytes().ok()).flatten())
        })?;
        if length == batch::BATCH_HEADER_BYTES {
            let seal = Seal { segment: start.segment(), sequence: self.next_sequence - 1 };
            unless_out_of_space(plainsail::blocking(|| seal.write(self.space.folder()))?)?;
        }
        self.next_sequence += 1;

        if let Some(free_bytes) = free_bytes {
            self.unmeasured_bytes = 0;
            self.report(Report::Space { free_bytes })?;
        }
        batch.truncate(length);
        batch.shrink_to_fit();
        self.report(Report::Synced { start, batch: batch.into() })
    }

    /// The file gets its name only with a synced header, so a segment without one is damaged.
    fn start_segment(&mut self, segment: u32) -> Result<(), StoreError> {
        let folder = self.space.folder();
        let salt = plainsail::random::u64();
        let _spare = self.space.lock_spare()?;
        let file = self.space.insist(|| {
            let mut file = folder.edit(Name::Spare)?;
            let header = SegmentHeader {
                salt,
                first_sequence: self.next_sequence,
                prepared_bytes: file.size()?,
            };
            file.write(&[&header.encode(segment)[..], &END_MARK].concat(), 0)?;
            file.sync()?;
            folder.rename(Name::Spare, Name::Segment(segment))?;
            file.path = folder.path_of(Name::Segment(segment));
            folder.sync()?;
            Ok(file)
        })?;
        self.segment = Some((file, salt));
        Ok(())
    }

    fn report(&self, report: Report) -> Result<(), StoreError> {
        Ok(self.reports.send(Event(report)).map_err(std::io::Error::from)?)
    }
}

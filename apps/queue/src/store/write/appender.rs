//! Adding batches to the log's last segment. Every durability promise rests on [`Appender::write`].

use std::sync::Arc;

use plainsail::sync::Sender;

use crate::store::files::error::StoreError;
use crate::store::files::file::DataFile;
use crate::store::files::folder::Name;
use crate::store::files::seal::Seal;
use crate::store::files::segment::SegmentHeader;
use crate::store::files::space::{Space, unless_out_of_space};
use crate::store::format::address::Position;
use crate::store::format::batch::{self, BATCH_HEADER_BYTES, END_MARK, Inset};
use crate::store::report::{Event, Report};

/// How often free space is measured while the log grows.
const MEASUREMENTS_PER_SEGMENT: u64 = 32;

/// Its calls park.
pub struct Appender {
    space: Arc<Space>,
    reports: Sender<Event>,
    /// With its salt.
    segment: Option<(DataFile, u64)>,
    next_sequence: u64,
    unmeasured_bytes: usize,
}

impl Appender {
    pub fn new(space: Arc<Space>, next_sequence: u64, reports: Sender<Event>) -> Appender {
        Appender { space, reports, segment: None, next_sequence, unmeasured_bytes: 0 }
    }

    /// Writes and syncs batches of these lengths, which lie end to end in `batches`. All earlier
    /// ones are synced, so each header vouches for those. A failed sync must never be retried.
    pub fn write(
        &mut self,
        start: Position,
        batches: &mut Vec<u8>,
        lengths: &[usize],
    ) -> Result<(), StoreError> {
        self.write_with_insets(start, batches, lengths, &[])
    }

    /// Likewise. Only a batch that is written alone may have insets, which its length leaves out.
    pub fn write_with_insets(
        &mut self,
        start: Position,
        batches: &mut Vec<u8>,
        lengths: &[usize],
        insets: &[Inset],
    ) -> Result<(), StoreError> {
        assert!(insets.is_empty() || lengths.len() == 1);
        let (file, salt) = self.segment.as_ref().expect("a segment comes before the first batch");
        let (buffered_bytes, durable) = (batches.len(), self.next_sequence - 1);
        let bytes = batch::parts(batches, 0, insets).map(<[u8]>::len).sum();
        batches.extend_from_slice(&END_MARK);
        self.space.note_batch_size(bytes);
        self.unmeasured_bytes += bytes;
        let measures =
            self.unmeasured_bytes as u64 >= self.space.segment_bytes() / MEASUREMENTS_PER_SEGMENT;
        let free_bytes = self.space.insist(|| {
            let mut at = 0;
            for (sequence, length) in (durable + 1..).zip(lengths) {
                let batch = (&mut batches[at..at + length], insets);
                batch::stamp_with_insets(durable, batch, start.plus(at), *salt, sequence);
                at += length;
            }
            let mut offset = start.offset().into();
            for part in batch::parts(batches, 0, insets) {
                file.write(part, offset)?;
                offset += part.len() as u64;
            }
            file.sync()?;
            Ok(measures.then(|| self.space.free_bytes().ok()).flatten())
        })?;
        batches.truncate(buffered_bytes);
        self.next_sequence += lengths.len() as u64;
        if lengths.last() == Some(&BATCH_HEADER_BYTES) {
            let seal = Seal { segment: start.segment(), sequence: self.next_sequence - 2 };
            unless_out_of_space(plainsail::blocking(|| seal.write(self.space.folder()))?)?;
        }
        if let Some(free_bytes) = free_bytes {
            self.unmeasured_bytes = 0;
            self.report(Report::Space { free_bytes })?;
        }
        Ok(())
    }

    /// The file gets its name only with a synced header, so a segment without one is damaged.
    pub fn start_segment(&mut self, segment: u32) -> Result<(), StoreError> {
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

    /// Goes on in a segment that has only zeros behind its last batch.
    pub fn resume(&mut self, segment: u32, next_sequence: u64) -> Result<(), StoreError> {
        let file = self.space.folder().edit(Name::Segment(segment))?;
        let salt = SegmentHeader::read(&file, segment)?.salt;
        (self.segment, self.next_sequence) = (Some((file, salt)), next_sequence);
        Ok(())
    }

    pub fn report(&self, report: Report) -> Result<(), StoreError> {
        Ok(self.reports.send(Event(report)).map_err(std::io::Error::from)?)
    }
}

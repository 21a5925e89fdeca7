//! Segment files, and reading messages back from them.
//!
//! ```text
//! as written: | header: salt, first sequence, prepared size | batches ... | zeros or old bytes |
//! packed:     | header: frames | table: logical offset, physical offset | frames ... |
//! ```

use std::ops::Range;

use super::error::StoreError;
use super::file::DataFile;
use super::folder::{Folder, Name};
use crate::store::format::address::{Entry, Position};
use crate::store::format::header::{HEADER_BYTES, Header, Kind};
use crate::store::format::table::Table;
use crate::store::format::{CHECKSUM_BYTES, checksum_at};

/// Reading across a gap this small is cheaper than another call.
const GAP_BYTES_MAX: u64 = 4096;
const READ_BYTES_MAX: u64 = 1 << 20;
const TABLE_ROWS_PER_READ: u64 = 256;

#[derive(Clone, Copy, Debug)]
pub struct SegmentHeader {
    pub salt: u64,
    /// Every earlier batch was synced before this file got its name.
    pub first_sequence: u64,
    /// The file was this long before its first batch, so a shorter one has been cut.
    pub prepared_bytes: u64,
}

impl SegmentHeader {
    pub fn encode(&self, segment: u32) -> [u8; HEADER_BYTES] {
        let fields = [self.salt, self.first_sequence, self.prepared_bytes];
        Header { kind: Kind::Segment, segment, fields }.encode()
    }

    pub fn read(file: &DataFile, segment: u32) -> Result<SegmentHeader, StoreError> {
        let [salt, first_sequence, prepared_bytes] =
            file.read_header(&[Kind::Segment], Some(segment))?.fields;
        Ok(SegmentHeader { salt, first_sequence, prepared_bytes })
    }
}

/// The start of a packed file. The frames of `entries`, which are sorted by offset, follow it.
pub fn encode_packed_head(segment: u32, entries: &[Entry]) -> Vec<u8> {
    let fields = [entries.len() as u64, 0, 0];
    let mut head = Header { kind: Kind::PackedSegment, segment, fields }.encode().to_vec();
    let mut physical = (HEADER_BYTES + entries.len() * Table::<2>::ROW_BYTES) as u64;
    for entry in entries {
        Table::push(&mut head, segment, [entry.offset.into(), physical]);
        physical += frame_bytes(entry);
    }
    head
}

pub fn frame_bytes(entry: &Entry) -> u64 {
    CHECKSUM_BYTES as u64 + u64::from(entry.size)
}

/// A segment of either kind, open for reading messages.
pub struct SegmentFile {
    file: DataFile,
    segment: u32,
    packing: Option<Table<2>>,
    /// The stretch of `packing` that was read last.
    rows: Vec<[u64; 2]>,
}

impl SegmentFile {
    pub fn open(folder: &Folder, segment: u32) -> Result<SegmentFile, StoreError> {
        let file = folder.open(Name::Segment(segment))?;
        let header = file.read_header(&[Kind::Segment, Kind::PackedSegment], Some(segment))?;
        let packing = (header.kind == Kind::PackedSegment).then_some(Table {
            segment,
            start: HEADER_BYTES as u64,
            rows: header.fields[0],
        });
        Ok(SegmentFile { file, segment, packing, rows: Vec::new() })
    }

    /// Appends to `frames` the checked frames of a leading part of `entries`, which are sorted by
    /// offset, and returns how many. That is at least one, or else an error about the first.
    pub fn read_frames(
        &mut self,
        entries: &[Entry],
        frames: &mut Vec<u8>,
    ) -> Result<usize, StoreError> {
        let mut places = vec![self.locate(&entries[0])?];
        let start = places[0].start;
        for entry in &entries[1..] {
            let end = places[places.len() - 1].end;
            match self.locate(entry) {
                Ok(place)
                    if (end..=end + GAP_BYTES_MAX).contains(&place.start)
                        && place.end - start <= READ_BYTES_MAX =>
                {
                    places.push(place);
                }
                _ => break,
            }
        }

        let base = frames.len();
        frames.resize(base + (places[places.len() - 1].end - start) as usize, 0);
        if let Err(error) = self.file.read(&mut frames[base..], start) {
            frames.truncate(base);
            // The fault may lie past the first message.
            return if places.len() > 1 {
                self.read_frames(&entries[..1], frames)
            } else {
                Err(error)
            };
        }
        let (mut kept_end, mut kept) = (base, 0);
        for (entry, place) in entries.iter().zip(places) {
            let frame = base + (place.start - start) as usize..base + (place.end - start) as usize;
            let (checksum, message) = frames[frame.clone()].split_at(CHECKSUM_BYTES);
            if checksum != checksum_at(Position::new(self.segment, entry.offset), message) {
                break;
            }
            frames.copy_within(frame.clone(), kept_end);
            kept_end += frame.len();
            kept += 1;
        }
        frames.truncate(kept_end);
        if kept == 0 {
            Err(self.file.damaged(start, "a message fails its checksum"))
        } else {
            Ok(kept)
        }
    }

    /// Fills `part` from the offset `start` in the entry's message. The caller has to check it.
    pub fn read_part(
        &mut self,
        entry: &Entry,
        start: usize,
        part: &mut [u8],
        is_sound: impl FnOnce(&[u8]) -> bool,
    ) -> Result<(), StoreError> {
        let offset = self.locate(entry)?.start + (CHECKSUM_BYTES + start) as u64;
        self.file.read(part, offset)?;
        match is_sound(part) {
            true => Ok(()),
            false => Err(self.file.damaged(offset, "a message fails its checksum")),
        }
    }

    /// Where in the file the entry's frame is.
    fn locate(&mut self, entry: &Entry) -> Result<Range<u64>, StoreError> {
        let logical = u64::from(entry.offset);
        let Some(table) = &self.packing else { return Ok(logical..logical + frame_bytes(entry)) };
        let find = |rows: &[[u64; 2]]| rows.binary_search_by_key(&logical, |row| row[0]);
        if find(&self.rows).is_err() {
            let row = self.file.find_row(table, |[offset, _]| offset < logical)?;
            self.rows = self.file.read_rows(table, row, TABLE_ROWS_PER_READ)?;
        }
        let Ok(row) = find(&self.rows) else {
            let problem = format!("the message with logical offset {logical} is missing");
            return Err(self.file.damaged(table.start, problem));
        };
        let physical = self.rows[row][1];
        Ok(physical..physical + frame_bytes(entry))
    }
}

//! Segments and indexes, read whole and in spite of damage.

use std::collections::BTreeMap;

use super::Findings;
use crate::store::files::error::StoreError;
use crate::store::files::folder::{Folder, Name};
use crate::store::files::segment::{SegmentHeader, frame_bytes};
use crate::store::format::address::{Entry, LaneId, Position};
use crate::store::format::header::{HEADER_BYTES, Header, Kind};
use crate::store::format::table::Table;
use crate::store::format::{CHECKSUM_BYTES, checksum_at, read_words, split};

const BLOCK_BYTES: usize = 4096;

/// A message in a lane.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Found {
    pub lane: LaneId,
    pub number: u64,
    /// Its true number may be higher by this much, as appends before it are lost.
    pub slack: u64,
    pub entry: Entry,
}

impl Found {
    /// The slack of a message whose number is no bound at all.
    pub const UNNUMBERED: u64 = u64::MAX;
}

/// A missing file is empty, and a block that the disk refuses is zeros.
fn load(
    folder: &Folder,
    name: Name,
    (segment, kinds): (u32, &[Kind]),
    findings: &mut Findings,
) -> Result<(Vec<u8>, Option<Header>), StoreError> {
    if !folder.has(name)? {
        findings.note(folder.path_of(name), 0, "the file is missing");
        return Ok((Vec::new(), None));
    }
    let file = folder.open(name)?;
    let mut contents = vec![0; file.size()? as usize];
    if let Err(error) = file.read(&mut contents, 0) {
        findings.note_error(error)?;
        for (block, offset) in contents.chunks_mut(BLOCK_BYTES).zip((0..).step_by(BLOCK_BYTES)) {
            if file.read(block, offset).is_err() {
                block.fill(0);
            }
        }
    }
    match file.read_header(kinds, Some(segment)) {
        Ok(header) => Ok((contents, Some(header))),
        Err(error) => findings.note_error(error).map(|_| (contents, None)),
    }
}

fn words_at<const N: usize>(contents: &[u8], segment: u32, at: usize) -> Option<[u64; N]> {
    read_words(contents.get(at..)?, Position::new(segment, at.try_into().ok()?))
}

/// The rows of a table, by where they lie, and where the first bad one lies.
fn rows<const N: usize>(
    contents: &[u8],
    segment: u32,
    start: usize,
    count: u64,
) -> (Vec<Option<[u64; N]>>, Option<usize>) {
    let width = Table::<N>::ROW_BYTES;
    let offsets = (start..contents.len()).step_by(width).take(count as usize);
    let rows: Vec<_> = offsets.map(|at| words_at(contents, segment, at)).collect();
    let sound = rows.iter().take_while(|row| row.is_some()).count();
    (rows, ((sound as u64) < count).then_some(start + sound * width))
}

/// How many rows a table has whose header is lost.
fn count_rows<const N: usize>(contents: &[u8], segment: u32, start: usize) -> u64 {
    let rows = rows::<N>(contents, segment, start, u64::MAX).0;
    rows.iter().rposition(Option::is_some).map_or(0, |last| last as u64 + 1)
}

pub struct Segment {
    pub number: u32,
    pub contents: Vec<u8>,
    /// `None` if it is packed, or too damaged to find batches in.
    pub log: Option<SegmentHeader>,
    /// Physical offsets by logical ones, if it is packed.
    pub packing: BTreeMap<u64, u64>,
}

impl Segment {
    pub fn load(folder: &Folder, number: u32, findings: &mut Findings) -> Result<Self, StoreError> {
        let (name, kinds) = (Name::Segment(number), [Kind::Segment, Kind::PackedSegment]);
        let (contents, header) = load(folder, name, (number, &kinds), findings)?;
        let (mut log, mut packed) = (None, 0);
        match (header, words_at(&contents, number, HEADER_BYTES)) {
            (Some(Header { kind: Kind::PackedSegment, fields, .. }), _) => packed = fields[0],
            (Some(Header { fields: [salt, first_sequence, prepared_bytes], .. }), _) => {
                log = Some(SegmentHeader { salt, first_sequence, prepared_bytes });
            }
            (None, Some([salt, first_sequence, _, _])) => {
                log = Some(SegmentHeader { salt, first_sequence, prepared_bytes: 0 });
            }
            (None, None) => {
                log = find_log(&contents, number);
                if log.is_none() {
                    packed = count_rows::<2>(&contents, number, HEADER_BYTES);
                }
            }
        }
        let (table, bad) = rows::<2>(&contents, number, HEADER_BYTES, packed);
        if let Some(at) = bad {
            findings.note(folder.path_of(name), at, "a row of a table fails its checksum");
        }
        if log.is_some_and(|log| (contents.len() as u64) < log.prepared_bytes) {
            findings.note(folder.path_of(name), contents.len(), "the file has been cut short");
        }
        let packing = table.into_iter().flatten().map(<(u64, u64)>::from).collect();
        Ok(Segment { number, contents, log, packing })
    }

    /// Where in the file the entry's frame should be.
    pub fn place_of(&self, entry: &Entry) -> usize {
        *self.packing.get(&entry.offset.into()).unwrap_or(&entry.offset.into()) as usize
    }

    /// The entry's frame, if it is sound.
    pub fn frame(&self, entry: &Entry) -> Option<&[u8]> {
        let frame =
            self.contents.get(self.place_of(entry)..)?.get(..frame_bytes(entry) as usize)?;
        let (checksum, message) = frame.split_at(CHECKSUM_BYTES);
        (checksum == checksum_at(Position::new(self.number, entry.offset), message))
            .then_some(frame)
    }
}

/// Learns the salt from any batch header, when the start of the file is lost. What comes before
/// that batch is then a gap.
fn find_log(contents: &[u8], segment: u32) -> Option<SegmentHeader> {
    let word = |at: usize| Some(u64::from_le_bytes(*contents.get(at..)?.first_chunk()?));
    (HEADER_BYTES..contents.len())
        .filter(|at| word(at + 8).is_some_and(|sequence| word(at + 16) == sequence.checked_sub(1)))
        .find_map(|at| words_at::<4>(contents, segment, at))
        .map(|[salt, sequence, ..]| SegmentHeader {
            salt,
            first_sequence: sequence - 1,
            prepared_bytes: 0,
        })
}

/// What is sound in a segment's index, by lane and number. Anything else is noted as damage.
pub fn load_index(
    folder: &Folder,
    segment: u32,
    findings: &mut Findings,
) -> Result<Vec<Found>, StoreError> {
    let name = Name::Index(segment);
    let (contents, header) = load(folder, name, (segment, &[Kind::Index]), findings)?;
    let span_count = header
        .map_or_else(|| count_rows::<3>(&contents, segment, HEADER_BYTES), |found| found.fields[0]);
    let (spans, bad_span) = rows::<3>(&contents, segment, HEADER_BYTES, span_count);
    let start = HEADER_BYTES + spans.len() * Table::<3>::ROW_BYTES;
    let entry_count =
        header.map_or_else(|| count_rows::<2>(&contents, segment, start), |found| found.fields[1]);
    let (entries, bad_entry) = rows::<2>(&contents, segment, start, entry_count);
    if let Some(at) = bad_span.or(bad_entry) {
        findings.note(folder.path_of(name), at, "a row of a table fails its checksum");
    }

    let mut found = Vec::new();
    for [lane, first, last] in spans.into_iter().flatten() {
        let (count, first_entry) = split(last);
        let rows = entries.iter().skip(first_entry as usize).take(count as usize);
        found.extend(rows.zip(first..).filter_map(|(row, number)| {
            let [place, stamp] = (*row)?;
            let (offset, size) = split(place);
            Some(Found {
                lane: LaneId(lane),
                number,
                slack: 0,
                entry: Entry { offset, size, stamp },
            })
        }));
    }
    Ok(found)
}

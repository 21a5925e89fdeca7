//! A sealed segment's index: where each lane's messages are.
//!
//! ```text
//! | header: spans, entries | spans: lane, first number, count | first entry | entries: offset | size, stamp |
//! ```
//!
//! A span is a stretch of one lane with consecutive numbers. Spans are sorted by lane and number.

use super::error::StoreError;
use super::file::DataFile;
use super::folder::{Folder, Name};
use crate::store::format::address::{Entry, LaneId};
use crate::store::format::header::{HEADER_BYTES, Header, Kind};
use crate::store::format::table::{ENTRY_BYTES, Table};
use crate::store::format::{join, split};

pub struct Span<'a> {
    pub lane: LaneId,
    pub first: u64,
    pub entries: &'a [Entry],
}

pub fn encode(segment: u32, mut spans: Vec<Span<'_>>) -> Vec<u8> {
    spans.sort_unstable_by_key(|span| (span.lane, span.first));
    let entries: usize = spans.iter().map(|span| span.entries.len()).sum();
    let fields = [spans.len() as u64, entries as u64, 0];
    let mut contents = Header { kind: Kind::Index, segment, fields }.encode().to_vec();
    contents.reserve(spans.len() * Table::<3>::ROW_BYTES + entries * ENTRY_BYTES);
    let mut first_entry = 0;
    for span in &spans {
        let count = span.entries.len() as u32;
        Table::push(&mut contents, segment, [span.lane.0, span.first, join(count, first_entry)]);
        first_entry += count;
    }
    for entry in spans.iter().flat_map(|span| span.entries) {
        Table::push(&mut contents, segment, [join(entry.offset, entry.size), entry.stamp]);
    }
    contents
}

pub struct IndexFile {
    file: DataFile,
    spans: Table<3>,
    entries: Table<2>,
}

impl IndexFile {
    pub fn open(folder: &Folder, segment: u32) -> Result<IndexFile, StoreError> {
        let file = folder.open(Name::Index(segment))?;
        let [spans, entries, _] = file.read_header(&[Kind::Index], Some(segment))?.fields;
        let spans = Table { segment, start: HEADER_BYTES as u64, rows: spans };
        let entries = Table { segment, start: spans.offset_of(spans.rows), rows: entries };
        Ok(IndexFile { file, spans, entries })
    }

    /// At least one and at most `count` consecutive entries of `lane`, from number `first`.
    pub fn read(&self, lane: LaneId, first: u64, count: u64) -> Result<Vec<Entry>, StoreError> {
        let is_before = |[found, number, _]: [u64; 3]| (found, number) <= (lane.0, first);
        let row = self.file.find_row(&self.spans, is_before)?.saturating_sub(1);
        let [found, span_first, last] = self.file.read_rows(&self.spans, row, 1)?[0];
        let (span_count, first_entry) = split(last);
        let span = span_first..span_first + u64::from(span_count);
        if found != lane.0 || !span.contains(&first) {
            let problem = format!("message {first} of lane {} is not in the index", lane.0);
            return Err(self.file.damaged(self.spans.offset_of(row), problem));
        }
        let first_row = u64::from(first_entry) + (first - span.start);
        let rows = self.file.read_rows(&self.entries, first_row, count.min(span.end - first))?;
        let entry = |[place, stamp]: [u64; 2]| {
            let (offset, size) = split(place);
            Entry { offset, size, stamp }
        };
        Ok(rows.into_iter().map(entry).collect())
    }
}

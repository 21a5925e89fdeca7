//! A sealed segment's index: where each lane's messages are.
//!
//! ```text
//! | header: spans, entries | spans: lane, first number, count | first entry | entries: offset | size, stamp |
//! ```
//!
//! A span is a stretch of one lane with consecutive numbers. Spans are sorted by lane and number.

use std::ops::Range;

use super::error::StoreError;
use super::file::DataFile;
use super::folder::{Folder, Name};
use crate::store::format::address::{Entry, LaneId, Row};
use crate::store::format::header::{HEADER_BYTES, Header, Kind};
use crate::store::format::table::{ENTRY_BYTES, Table};
use crate::store::format::{join, split};

/// Spans that are read at once, when looking past the first.
const SPANS_PER_READ: u64 = 512;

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
        let (_, span) = self.span_with(lane, first)?;
        let rows = self.read_spans(&[span], count)?;
        Ok(rows.into_iter().map(|row| row.entry).collect())
    }

    /// Like `read`, and goes on across the gaps in the lane's numbers.
    pub fn read_on(&self, lane: LaneId, first: u64, count: u64) -> Result<Vec<Row>, StoreError> {
        let (row, span) = self.span_with(lane, first)?;
        let missing = count.saturating_sub(span.numbers.end - first).min(SPANS_PER_READ);
        // A fault in a later span only makes the answer shorter.
        let later = self.file.read_rows(&self.spans, row + 1, missing).unwrap_or_default();
        let later = later.into_iter().take_while(|row| row[0] == lane.0).map(SpanRow::from);
        self.read_spans(&[span].into_iter().chain(later).collect::<Vec<_>>(), count)
    }

    /// Its row in the table, and its part from number `first` on.
    fn span_with(&self, lane: LaneId, first: u64) -> Result<(u64, SpanRow), StoreError> {
        let is_before = |[found, number, _]: [u64; 3]| (found, number) <= (lane.0, first);
        let row = self.file.find_row(&self.spans, is_before)?.saturating_sub(1);
        let words = self.file.read_rows(&self.spans, row, 1)?[0];
        let SpanRow { numbers, first_entry } = words.into();
        if words[0] != lane.0 || !numbers.contains(&first) {
            let problem = format!("message {first} of lane {} is not in the index", lane.0);
            return Err(self.file.damaged(self.spans.offset_of(row), problem));
        }
        let first_entry = first_entry + (first - numbers.start);
        Ok((row, SpanRow { numbers: first..numbers.end, first_entry }))
    }

    /// The entries of neighbouring spans are neighbours too.
    fn read_spans(&self, spans: &[SpanRow], count: u64) -> Result<Vec<Row>, StoreError> {
        let available = spans.iter().map(|span| span.numbers.end - span.numbers.start).sum();
        let words =
            self.file.read_rows(&self.entries, spans[0].first_entry, count.min(available))?;
        let mut rows = Vec::with_capacity(words.len());
        let numbers = spans.iter().flat_map(|span| span.numbers.clone());
        for (number, [place, stamp]) in numbers.zip(words) {
            let (offset, size) = split(place);
            rows.push(Row { number, entry: Entry { offset, size, stamp } });
        }
        Ok(rows)
    }
}

struct SpanRow {
    numbers: Range<u64>,
    first_entry: u64,
}

impl From<[u64; 3]> for SpanRow {
    fn from([_, first, last]: [u64; 3]) -> SpanRow {
        let (count, first_entry) = split(last);
        let numbers = first..first.saturating_add(count.into());
        SpanRow { numbers, first_entry: first_entry.into() }
    }
}

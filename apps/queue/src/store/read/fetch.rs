//! The coroutines that read from disk, a page at a time: rows of an index, or the messages they name.

use std::io;

use bytes::Bytes;
use plainsail::blocking;
use plainsail::sync::Receiver;

use crate::store::files::error::StoreError;
use crate::store::files::folder::Folder;
use crate::store::files::index::IndexFile;
use crate::store::files::segment::{SegmentFile, frame_bytes};
use crate::store::format::address::{Entry, LaneId, Row};

pub const FETCHERS: usize = 4;
/// One call reads across a gap that is no larger than a neighbouring message and this.
const GAP_SLACK_BYTES: u64 = 128;
/// About what the log has in front of a frame.
const OPERATION_BYTES: u64 = 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Content {
    /// Rows alone, which is all that counting, dropping and expiring need.
    Rows,
    Messages,
    /// One large message, which all its lanes share.
    Large,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PageKey {
    pub content: Content,
    pub lane: LaneId,
    /// The number of the page's first message.
    pub first: u64,
}

pub struct Fetch {
    pub key: PageKey,
    pub segment: u32,
    pub wanted: Wanted,
}

pub enum Wanted {
    /// Up to so many.
    Rows(u64),
    Messages(Vec<Row>),
}

/// Messages of one lane in one segment, with none that is live left out between them.
#[derive(Default)]
pub struct Page {
    pub rows: Vec<Row>,
    /// Where each row's frame starts in `frames`. Both are empty in a page of rows.
    pub starts: Vec<u32>,
    /// Checked against their checksums.
    pub frames: Bytes,
}

pub struct Outcome {
    pub key: PageKey,
    /// An error is about the first message. A fault in a later one only makes the page shorter.
    pub page: Result<Page, StoreError>,
}

pub fn serve(
    folder: &Folder,
    wanted: &Receiver<Fetch>,
    report: impl Fn(Outcome) -> io::Result<()>,
) -> Result<(), StoreError> {
    for Fetch { key, segment, wanted } in wanted.iter() {
        // Allocated here, or the allocator would keep a cache's worth for each thread of the pool.
        let frames = Vec::with_capacity(match &wanted {
            Wanted::Rows(_) => 0,
            Wanted::Messages(rows) => room_for(rows),
        });
        let page = blocking(|| match wanted {
            Wanted::Rows(count) => {
                let rows = IndexFile::open(folder, segment)?.read_on(key.lane, key.first, count)?;
                Ok(Page { rows, ..Page::default() })
            }
            Wanted::Messages(rows) => {
                read_messages(SegmentFile::open(folder, segment)?, rows, frames)
            }
        })?;
        report(Outcome { key, page })?;
    }
    Ok(())
}

/// Their frames, and the operations that lie between neighbours while those are read.
fn room_for(rows: &[Row]) -> usize {
    rows.iter().map(|row| (frame_bytes(&row.entry) + OPERATION_BYTES) as usize).sum()
}

fn read_messages(
    mut file: SegmentFile,
    mut rows: Vec<Row>,
    mut frames: Vec<u8>,
) -> Result<Page, StoreError> {
    let entries: Vec<_> = rows.iter().map(|row| row.entry).collect();
    let (mut starts, mut bytes) = (Vec::with_capacity(entries.len()), 0);
    for entry in &entries {
        starts.push(bytes as u32);
        bytes += frame_bytes(entry);
    }

    let mut done = 0;
    'page: for mut neighbours in entries.chunk_by(are_close) {
        while !neighbours.is_empty() {
            let count = match file.read_frames(neighbours, &mut frames) {
                Ok(count) => count,
                Err(error) if done == 0 => return Err(error),
                Err(_) => break 'page,
            };
            neighbours = &neighbours[count..];
            done += count;
        }
    }
    rows.truncate(done);
    rows.shrink_to_fit();
    frames.shrink_to_fit();
    Ok(Page { rows, starts, frames: frames.into() })
}

/// So that a lane whose messages lie among those of many others reads little besides its own.
fn are_close(one: &Entry, next: &Entry) -> bool {
    u64::from(next.offset) <= u64::from(one.offset) + 2 * frame_bytes(one) + GAP_SLACK_BYTES
}

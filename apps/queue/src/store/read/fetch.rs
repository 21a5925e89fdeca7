//! The coroutines that read messages back from disk, a page at a time.

use std::io;

use bytes::Bytes;
use plainsail::blocking;
use plainsail::sync::Receiver;

use crate::store::files::error::StoreError;
use crate::store::files::folder::Folder;
use crate::store::files::index::IndexFile;
use crate::store::files::segment::{SegmentFile, frame_bytes};
use crate::store::format::address::{Entry, LaneId};

pub const FETCHERS: usize = 4;

/// A lane, and the number of a page's first message.
pub type PageKey = (LaneId, u64);

pub struct Fetch {
    pub key: PageKey,
    pub segment: u32,
    pub count: u64,
    /// The first message is read whatever its size.
    pub bytes_max: u64,
    /// If the segment has no index yet.
    pub entries: Option<Vec<Entry>>,
}

/// Consecutive messages of one lane, checked against their checksums.
pub struct Page {
    pub entries: Vec<Entry>,
    /// Where each entry's frame starts in `frames`.
    pub starts: Vec<u32>,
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
    for fetch in wanted.iter() {
        let outcome = Outcome { key: fetch.key, page: blocking(|| read_page(folder, fetch))? };
        report(outcome)?;
    }
    Ok(())
}

fn read_page(folder: &Folder, fetch: Fetch) -> Result<Page, StoreError> {
    let Fetch { key: (lane, first), segment, count, bytes_max, entries } = fetch;
    let mut entries = match entries {
        Some(entries) => entries,
        None => IndexFile::open(folder, segment)?.read(lane, first, count)?,
    };
    let mut starts = Vec::with_capacity(entries.len());
    let mut bytes = 0;
    for entry in &entries {
        if bytes > 0 && bytes + frame_bytes(entry) > bytes_max {
            break;
        }
        starts.push(bytes as u32);
        bytes += frame_bytes(entry);
    }

    let mut file = SegmentFile::open(folder, segment)?;
    let mut frames = Vec::new();
    let mut done = file.read_frames(&entries[..starts.len()], &mut frames)?;
    while done < starts.len()
        && let Ok(more) = file.read_frames(&entries[done..starts.len()], &mut frames)
    {
        done += more;
    }
    entries.truncate(done);
    starts.truncate(done);
    entries.shrink_to_fit();
    starts.shrink_to_fit();
    frames.shrink_to_fit();
    Ok(Page { entries, starts, frames: frames.into() })
}

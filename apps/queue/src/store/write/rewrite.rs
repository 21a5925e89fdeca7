//! Rewriting a sparse segment with only its live messages.
//!
//! The new segment and the new index each replace the old in one rename, and each works with the
//! other's old or new form. Positions do not change, so nobody has to be told.

use plainsail::blocking;

use crate::store::catalog::LiveRun;
use crate::store::files::error::StoreError;
use crate::store::files::folder::{Folder, Name};
use crate::store::files::index::{self, IndexFile, Span};
use crate::store::files::segment::{self, SegmentFile};
use crate::store::files::space::Space;

const ENTRIES_PER_READ: usize = 4096;
/// Two file headers, and slack so that a rewritten segment does not look sparse again.
const FIXED_BYTES: u64 = 256;
const SPAN_BYTES: u64 = 32;

/// About how large the segment and its index would be. A message in several lanes counts in each.
pub fn size_after(runs: &[LiveRun<'_>]) -> u64 {
    FIXED_BYTES + runs.iter().map(|live| live.run.packed_bytes() + SPAN_BYTES).sum::<u64>()
}

/// May spend the reserve, but gives up rather than wait for space.
pub fn rewrite(space: &Space, segment: u32, runs: &[LiveRun<'_>]) -> Result<(), StoreError> {
    loop {
        let outcome = blocking(|| replace(space.folder(), segment, runs))?;
        if outcome.is_err() {
            space.folder().remove(Name::Draft)?;
        }
        if !outcome.as_ref().is_err_and(StoreError::is_out_of_space) || !space.spend_reserve()? {
            return outcome;
        }
    }
}

fn replace(folder: &Folder, segment: u32, runs: &[LiveRun<'_>]) -> Result<(), StoreError> {
    let draft = folder.create(Name::Draft)?;
    let index = pack(folder, segment, runs, |bytes, offset| draft.write(bytes, offset))?;
    draft.sync()?;
    folder.rename(Name::Draft, Name::Segment(segment))?;
    folder.replace(Name::Index(segment), &index)?;
    folder.sync()
}

/// Hands `write` the packed segment piece by piece, each with its offset, and returns its index.
/// Every message is verified on the way. Blocks.
pub fn pack(
    folder: &Folder,
    segment: u32,
    runs: &[LiveRun<'_>],
    mut write: impl FnMut(&[u8], u64) -> Result<(), StoreError>,
) -> Result<Vec<u8>, StoreError> {
    let old_index = IndexFile::open(folder, segment)?;
    let mut stretches = Vec::new();
    for live in runs {
        for mut numbers in live.live_ranges() {
            while !numbers.is_empty() {
                let entries =
                    old_index.read(live.id, numbers.start, numbers.end - numbers.start)?;
                let first = numbers.start;
                numbers.start += entries.len() as u64;
                stretches.push((live.id, first, entries));
            }
        }
    }
    let mut messages: Vec<_> = stretches.iter().flat_map(|stretch| &stretch.2).copied().collect();
    messages.sort_unstable_by_key(|entry| entry.offset);
    messages.dedup_by_key(|entry| entry.offset);

    let mut old_segment = SegmentFile::open(folder, segment)?;
    let mut pending = segment::encode_packed_head(segment, &messages);
    let (mut rest, mut written) = (&messages[..], 0);
    while !rest.is_empty() {
        let some = &rest[..rest.len().min(ENTRIES_PER_READ)];
        rest = &rest[old_segment.read_frames(some, &mut pending)?..];
        if rest.is_empty() || pending.len() >= 1 << 20 {
            write(&pending, written)?;
            written += pending.len() as u64;
            pending.clear();
        }
    }
    let spans =
        stretches.iter().map(|(lane, first, entries)| Span { lane: *lane, first: *first, entries });
    Ok(index::encode(segment, spans.collect()))
}

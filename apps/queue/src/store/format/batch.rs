//! Batches, the unit of writing and of atomicity, and how to tell a torn one from a damaged one.
//!
//! ```text
//! | salt u64 | sequence u64 | durable u64 | payload checksum u32, length u32 | checksum | payload |
//! ```
//!
//! `durable` is the last sequence that was synced when this batch was written. The salt is random
//! for each segment, so neither a message body nor the former contents of a reused file can pass
//! for a header. Each write ends with a header's worth of zeros, which the next one overwrites.

use std::ops::Range;

use bytes::Bytes;

use super::address::Position;
use super::header::HEADER_BYTES;
use super::{CHECKSUM_BYTES, join, read_words, split, write_words};

pub const BATCH_HEADER_BYTES: usize = 4 * 8 + CHECKSUM_BYTES;
/// What is set aside of a tail whose length is unknown. The rest may be a reused file's old bytes.
const HEADLESS_TAIL_BYTES_MAX: usize = 1 << 20;
pub const END_MARK: [u8; BATCH_HEADER_BYTES] = [0; _];

/// Fills in the header at the start of `batch`. Every earlier batch must be synced.
#[cfg(any(test, feature = "fuzzing"))]
pub fn stamp(batch: &mut [u8], start: Position, salt: u64, sequence: u64) {
    stamp_after(sequence - 1, batch, start, salt, sequence);
}

/// Likewise when the batches are synced only up to the sequence `durable`.
pub fn stamp_after(durable: u64, batch: &mut [u8], start: Position, salt: u64, sequence: u64) {
    stamp_with_insets(durable, (batch, &[]), start, salt, sequence);
}

/// Likewise for a batch that has insets.
pub fn stamp_with_insets(
    durable: u64,
    (batch, insets): (&mut [u8], &[Inset]),
    start: Position,
    salt: u64,
    sequence: u64,
) {
    let (mut length, mut hasher) = (0, crc32fast::Hasher::new());
    for part in parts(batch, BATCH_HEADER_BYTES, insets) {
        length += part.len() as u32;
        hasher.update(part);
    }
    let words = [salt, sequence, durable, join(length, hasher.finalize())];
    write_words(&mut batch[..BATCH_HEADER_BYTES], &words, start);
}

/// A large message of a batch, which is not copied into the batch's buffer.
pub struct Inset {
    /// The offset in that buffer before which it belongs.
    pub at: usize,
    pub message: Bytes,
}

/// The bytes of a batch in the order of the log, from the offset `from` in its buffer.
pub fn parts<'a>(
    buffer: &'a [u8],
    mut from: usize,
    insets: &'a [Inset],
) -> impl Iterator<Item = &'a [u8]> {
    let tail = &buffer[insets.last().map_or(from, |inset| inset.at)..];
    let pairs = insets.iter().flat_map(move |Inset { at, message }| {
        [&buffer[std::mem::replace(&mut from, *at)..*at], &message[..]]
    });
    pairs.chain([tail])
}

/// An unstamped batch after which the next start flags every message as redelivered. It is for a copy
/// of a log that has gone on elsewhere.
pub fn casting_doubt() -> Vec<u8> {
    let mut batch = vec![0; BATCH_HEADER_BYTES];
    super::op::Op::Start.encode(&mut batch);
    batch
}

/// Whether `batch`, which was read from `start`, is whole and has this sequence.
pub fn is_sound(batch: &[u8], start: Position, sequence: u64) -> bool {
    read_words(batch, start).is_some_and(|[_, found, _, last]| {
        let payload = &batch[BATCH_HEADER_BYTES..];
        (found, last) == (sequence, join(payload.len() as u32, crc32fast::hash(payload)))
    })
}

pub struct BatchHeader {
    pub sequence: u64,
    pub durable: u64,
    pub payload: Range<usize>,
    pub payload_checksum: u32,
}

/// Walks the batches of one segment.
pub struct Scanner<'a> {
    contents: &'a [u8],
    segment: u32,
    salt: u64,
    /// Where the next batch should start.
    pub offset: usize,
    pub next_sequence: u64,
}

/// What follows the last sound batch.
#[derive(Debug, PartialEq, Eq)]
pub enum Tail {
    /// Nothing was written.
    Clean,
    /// A write that was never known to be durable, in this range of the file.
    Torn(Range<usize>),
    /// A later batch shows that the next one was durable.
    Damaged,
}

impl<'a> Scanner<'a> {
    pub fn new(contents: &'a [u8], segment: u32, salt: u64, first_sequence: u64) -> Self {
        Scanner { contents, segment, salt, offset: HEADER_BYTES, next_sequence: first_sequence }
    }

    /// The range of the next batch's payload, if that batch is sound.
    pub fn next_payload(&mut self) -> Option<Range<usize>> {
        let header = self.header_at(self.offset)?;
        let payload = self.contents.get(header.payload.clone())?;
        if header.sequence != self.next_sequence
            || crc32fast::hash(payload) != header.payload_checksum
        {
            return None;
        }
        self.offset = header.payload.end;
        self.next_sequence += 1;
        Some(header.payload)
    }

    /// Call it once `next_payload` has returned `None`.
    pub fn tail(&self) -> Tail {
        let rest = self.contents.get(self.offset..).unwrap_or_default();
        let shows_durable = |at| {
            self.header_at(self.offset + at)
                .is_some_and(|later| later.durable >= self.next_sequence)
        };
        if memchr::memmem::find_iter(rest, &self.salt.to_le_bytes()).any(shows_durable) {
            return Tail::Damaged;
        }
        if rest.iter().take(END_MARK.len()).all(|&byte| byte == 0) {
            return Tail::Clean;
        }
        let end = match self.header_at(self.offset) {
            Some(header) => header.payload.end.min(self.contents.len()),
            None => {
                let near = &rest[..rest.len().min(HEADLESS_TAIL_BYTES_MAX)];
                self.offset + near.iter().rposition(|&byte| byte != 0).map_or(0, |at| at + 1)
            }
        };
        Tail::Torn(self.offset..end)
    }

    pub fn header_at(&self, offset: usize) -> Option<BatchHeader> {
        let position = Position::new(self.segment, offset.try_into().ok()?);
        let [salt, sequence, durable, last] = read_words(self.contents.get(offset..)?, position)?;
        let ((length, payload_checksum), start) = (split(last), offset + BATCH_HEADER_BYTES);
        let payload = start..start + length as usize;
        (salt == self.salt).then_some(BatchHeader { sequence, durable, payload, payload_checksum })
    }
}

//! Walking a segment's operations, past damage.

use std::ops::Range;

use super::load::Segment;
use crate::store::files::segment::SegmentHeader;
use crate::store::format::address::Position;
use crate::store::format::batch::{Scanner, Tail};
use crate::store::format::op::Op;
use crate::store::format::{CHECKSUM_BYTES, checksum_at};

#[derive(Debug, PartialEq)]
pub enum Step<'a> {
    /// With the offset of its frame, or of its end if it has none.
    Op(Op<'a>, u32),
    /// The batch at this offset is damaged, but only within messages. Its operations follow.
    Mended(usize),
    /// Synced operations are lost from `offset`, for so many bytes or to the end of the segment.
    Gap { offset: usize, bytes: Option<usize> },
    /// The log ends in a write that was never known to be durable.
    Torn(usize),
}

/// What other files say of a segment's end.
#[derive(Clone, Copy)]
pub enum End {
    /// The next segment starts with this sequence.
    Before(u64),
    /// Batches up to this sequence were synced, and more may follow.
    AtLeast(u64),
}

pub fn walk<'a>(
    segment: &'a Segment,
    log: SegmentHeader,
    end: End,
    mut visit: impl FnMut(Step<'a>),
) {
    let contents = &segment.contents[..];
    let mut scanner = Scanner::new(contents, segment.number, log.salt, log.first_sequence);
    while !matches!(end, End::Before(end) if scanner.next_sequence >= end) {
        let offset = scanner.offset;
        if let Some(payload) = scanner.next_payload() {
            visit_batch(contents, payload, &mut visit);
            continue;
        }
        if matches!(end, End::AtLeast(synced) if scanner.next_sequence > synced) {
            match scanner.tail() {
                Tail::Damaged => {}
                Tail::Torn(_) => return visit(Step::Torn(offset)),
                Tail::Clean => return,
            }
        }
        if let Some(header) = scanner.header_at(offset)
            && header.sequence == scanner.next_sequence
            && mended_checksum(segment, header.payload.clone()) == Some(header.payload_checksum)
        {
            visit(Step::Mended(offset));
            (scanner.offset, scanner.next_sequence) = (header.payload.end, header.sequence + 1);
            visit_batch(contents, header.payload, &mut visit);
            continue;
        }
        let rest = contents.get(offset..).unwrap_or_default();
        let later = memchr::memmem::find_iter(rest, &log.salt.to_le_bytes())
            .filter_map(|at| Some((at, scanner.header_at(offset + at)?.sequence)))
            .find(|&(_, sequence)| sequence > scanner.next_sequence);
        visit(Step::Gap { offset, bytes: later.map(|(bytes, _)| bytes) });
        let Some((bytes, sequence)) = later else { return };
        (scanner.offset, scanner.next_sequence) = (offset + bytes, sequence);
    }
}

fn visit_batch<'a>(contents: &'a [u8], payload: Range<usize>, visit: &mut impl FnMut(Step<'a>)) {
    let mut rest = &contents[payload.clone()];
    while !rest.is_empty() {
        let (offset, bytes) = (payload.end - rest.len(), Some(rest.len()));
        let Some((op, frame)) = Op::take(&mut rest) else {
            return visit(Step::Gap { offset, bytes });
        };
        visit(Step::Op(op, (payload.end - rest.len() - frame.len()) as u32));
    }
}

/// The checksum that the payload would have if each message were as its own checksum says. A CRC
/// is linear: an error in a message puts both checksums off by the same amount at the message's
/// end. So a match with the batch's header proves that the operations around the messages are sound.
fn mended_checksum(segment: &Segment, payload: Range<usize>) -> Option<u32> {
    let (mut rest, mut checksum) = (segment.contents.get(payload.clone())?, 0);
    while !rest.is_empty() {
        let before = rest;
        let (_, frame) = Op::take(&mut rest)?;
        let mut hasher = crc32fast::Hasher::new_with_initial(checksum);
        hasher.update(&before[..before.len() - rest.len()]);
        checksum = hasher.finalize();
        if let Some((stored, message)) = frame.split_first_chunk::<CHECKSUM_BYTES>() {
            let offset = payload.end - rest.len() - frame.len();
            let computed = checksum_at(Position::new(segment.number, offset as u32), message);
            checksum ^= u32::from_le_bytes(*stored) ^ u32::from_le_bytes(computed);
        }
    }
    Some(checksum)
}

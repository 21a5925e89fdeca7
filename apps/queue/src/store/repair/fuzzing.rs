//! Ways into the parsers that lie behind checksums, which a fuzzer could not guess.

use super::load::Segment;
use super::replay::{Replay, SegmentReplay};
use super::walk::{End, Step, walk};
use crate::store::catalog::Catalog;
use crate::store::files::segment::SegmentHeader;
use crate::store::format::address::Position;
use crate::store::format::batch::{self, BATCH_HEADER_BYTES, END_MARK};
use crate::store::format::op::Op;

pub(super) const SEGMENT: u32 = 7;
pub(super) const HEADER: SegmentHeader =
    SegmentHeader { salt: 0x5A17_C0DE_1234_ABCD, first_sequence: 40, prepared_bytes: 0 };

/// Ends the batch whose header is to be at `start`.
pub(super) fn stamp(contents: &mut [u8], start: usize, sequence: u64) {
    batch::stamp(
        &mut contents[start..],
        Position::new(SEGMENT, start as u32),
        HEADER.salt,
        sequence,
    );
}

/// Makes a segment with a batch for each payload, overwrites some bytes, and reads it as recovery
/// and the tools do. Panics if either does.
pub fn read_log(payloads: &[&[u8]], overwrites: &[(u16, u8)]) {
    let mut contents = HEADER.encode(SEGMENT).to_vec();
    for (payload, sequence) in payloads.iter().zip(HEADER.first_sequence..) {
        let start = contents.len();
        contents.resize(start + BATCH_HEADER_BYTES, 0);
        contents.extend_from_slice(payload);
        stamp(&mut contents, start, sequence);
    }
    contents.extend_from_slice(&END_MARK);
    for &(at, byte) in overwrites {
        let at = usize::from(at) % contents.len();
        contents[at] = byte;
    }

    let segment = Segment { number: SEGMENT, contents, log: Some(HEADER), packing: [].into() };
    let (mut strict, mut tolerant) = (Some(Catalog::default()), Replay::default());
    let mut replay = SegmentReplay::new(&mut tolerant, SEGMENT, Vec::new(), false);
    walk(&segment, HEADER, End::AtLeast(0), |step| {
        replay.take(&step);
        strict = strict.take().and_then(|mut catalog| {
            match step {
                Step::Op(Op::Append { lanes, stamp, size }, offset) => {
                    catalog.append(&lanes, Position::new(SEGMENT, offset), size, stamp);
                }
                Step::Op(op, _) => catalog.apply(&op)?,
                Step::Mended(_) | Step::Gap { .. } | Step::Torn(_) => return None,
            }
            Some(catalog)
        });
    });
    for found in replay.finish() {
        std::hint::black_box((tolerant.is_live(SEGMENT, &found), segment.frame(&found.entry)));
    }
    if let Some(mut catalog) = strict {
        let encoded = postcard::to_stdvec(&catalog.seal(1)).expect("a vector takes any catalog");
        assert!(read_catalog(&encoded), "a checkpoint cannot be read back");
    }
}

/// Whether `payload` passes for the contents of a checkpoint.
pub fn read_catalog(payload: &[u8]) -> bool {
    let Ok(catalog) = postcard::from_bytes::<Catalog>(payload) else { return false };
    std::hint::black_box((catalog.runs_by_segment(), Replay::from(&catalog)));
    true
}

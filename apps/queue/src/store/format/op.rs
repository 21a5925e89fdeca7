//! The operations in a batch, each in postcard's encoding.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::CHECKSUM_BYTES;
use super::address::{Id, LaneId};

/// A variant's place in this list is its tag on disk, so new ones go at the end.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Op<'a> {
    /// A server has started: volatile lanes go, and unless there was a `Marked` since the last
    /// start, every message may have been delivered.
    Start,
    /// Until the next `Start`, a `Delivered` covers all that may have been delivered. In format 1, only
    /// a clean stop said so.
    Marked,
    Define {
        id: Id,
        #[serde(with = "serde_bytes")]
        definition: &'a [u8],
    },
    Forget(Id),
    /// Followed by the message's *frame*: its checksum, then its `size` bytes.
    Append {
        lanes: Cow<'a, [LaneId]>,
        stamp: u64,
        size: u32,
    },
    /// Neighbouring messages, all in one segment.
    Remove {
        lane: LaneId,
        first: u64,
        count: u32,
        bytes: u64,
    },
    /// Every message from `first` on.
    RemoveFrom {
        lane: LaneId,
        first: u64,
        bytes: u64,
    },
    DropLane(LaneId),
    /// Messages numbered below `below` may have been delivered.
    Delivered {
        lane: LaneId,
        below: u64,
    },
    /// A consumer has given this message back once more.
    Returned {
        lane: LaneId,
        number: u64,
    },
}

impl<'a> Op<'a> {
    #[inline]
    pub fn encode(&self, output: &mut Vec<u8>) {
        postcard::to_io(self, output).expect("a vector takes any operation");
    }

    /// Takes the next operation off `payload`, and its frame, which is empty but for `Append`.
    pub fn take(payload: &mut &'a [u8]) -> Option<(Op<'a>, &'a [u8])> {
        let (op, rest) = postcard::take_from_bytes(payload).ok()?;
        *payload = rest;
        let frame_bytes = match op {
            Op::Append { size, .. } => CHECKSUM_BYTES + size as usize,
            _ => 0,
        };
        Some((op, payload.split_off(..frame_bytes)?))
    }
}

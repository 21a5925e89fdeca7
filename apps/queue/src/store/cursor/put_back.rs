//! Messages that a cursor has taken and been given back. Neighbours share one entry, so a mass
//! requeue takes next to no memory.

use std::collections::BTreeMap;

use rangemap::RangeMap;

use crate::store::format::address::{LaneId, Stored};
use crate::store::format::op::Op;

#[derive(Default)]
pub struct PutBack {
    /// From their numbers to their segments.
    segments: RangeMap<u64, u32>,
    bytes_by_segment: BTreeMap<u32, u64>,
    /// The first message, once it has been looked up.
    pub front: Option<Stored>,
}

impl PutBack {
    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    /// The lowest number that is here, from `number` on.
    pub fn first_from(&self, number: u64) -> Option<u64> {
        Some(self.segments.overlapping(number..u64::MAX).next()?.0.start.max(number))
    }

    pub fn insert(&mut self, message: &Stored) {
        let segment = message.position.segment();
        self.segments.insert(message.number..message.number + 1, segment);
        *self.bytes_by_segment.entry(segment).or_default() += u64::from(message.size);
        self.front.take_if(|front| front.number > message.number);
    }

    /// It has to be here.
    pub fn remove(&mut self, message: &Stored) {
        self.segments.remove(message.number..message.number + 1);
        *self.bytes_by_segment.entry(message.position.segment()).or_default() -=
            u64::from(message.size);
        self.front.take_if(|front| front.number == message.number);
    }

    pub fn bytes(&self) -> u64 {
        self.bytes_by_segment.values().sum()
    }

    /// The catalog keeps one sum of bytes for a lane in a segment, so the first removal there has all.
    pub fn into_removals(mut self, lane: LaneId) -> impl Iterator<Item = Op<'static>> {
        self.segments.into_iter().map(move |(numbers, segment)| Op::Remove {
            lane,
            first: numbers.start,
            count: (numbers.end - numbers.start) as u32,
            bytes: self.bytes_by_segment.remove(&segment).unwrap_or(0),
        })
    }
}

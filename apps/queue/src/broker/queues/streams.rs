//! Reading a stream. A message's offset is its number in the queue's durable lane. Readers keep their
//! own offsets and take nothing out; only retention takes from the backlog.

use std::ops::Range;

use super::Queue;
use crate::broker::env::Batch;
use crate::model::Stamp;
use crate::model::streams::{Place, Start};
use crate::store::{LaneId, Miss, Stored};

impl Queue {
    /// From the oldest message that is kept to the next that will come.
    pub fn offsets(&self, batch: &Batch) -> Range<u64> {
        self.backlog.stream_offsets(batch)
    }

    pub fn place_of(&self, start: Start, batch: &Batch) -> Place {
        let offsets = self.offsets(batch);
        match start {
            Start::First => Place::At(offsets.start),
            Start::Last => Place::At(offsets.end.saturating_sub(1).max(offsets.start)),
            Start::Next => Place::At(offsets.end),
            Start::Offset(offset) => Place::At(offset),
            Start::Time(time_ms) => Place::Seeking { time_ms, within: offsets },
        }
    }

    /// The offset of `place`. After a miss it goes on from where it was.
    pub fn seek(&self, place: &mut Place, batch: &mut Batch) -> Result<u64, Miss> {
        loop {
            let (time_ms, within) = match place {
                Place::At(offset) => return Ok(*offset),
                Place::Seeking { time_ms, within } => (*time_ms, within),
            };
            if within.is_empty() {
                *place = Place::At(within.start.max(self.offsets(batch).start));
                continue;
            }
            let middle = within.start.midpoint(within.end);
            match self.message_from(middle, batch)? {
                Some(found) if Stamp(found.stamp).time_ms() < time_ms => within.start = middle + 1,
                _ => within.end = middle,
            }
        }
    }

    /// Whether retention is about to drop the message at this offset, as far as that can be told.
    pub fn is_condemned(&self, offset: u64, batch: &Batch) -> bool {
        self.owes_drops && offset < self.offsets(batch).end - self.depth()
    }

    /// The first message that is kept at or after `offset`.
    pub fn message_from(&self, offset: u64, batch: &mut Batch) -> Result<Option<Stored>, Miss> {
        let first = offset.max(self.offsets(batch).start);
        batch.first_from(LaneId::durable(self.id, 0), first)
    }
}

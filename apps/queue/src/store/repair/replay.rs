//! What a log with gaps adds up to.
//!
//! An append does not carry its number, so after a gap a lane's numbers are known only within
//! bounds. A message goes by the lowest number that it can have, and counts as removed only if every
//! number that it can have was. So doubt makes duplicates, never losses.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use rangemap::RangeSet;

use super::load::Found;
use super::walk::Step;
use crate::store::catalog::Catalog;
use crate::store::format::address::{Entry, Id, LaneId, Position};
use crate::store::format::op::Op;

/// A tag, one lane, a stamp, a size and a checksum.
const APPEND_BYTES_MIN: usize = 9;

#[derive(Clone, Default)]
pub struct Lane {
    /// The bounds of the next message's number.
    pub next_min: u64,
    next_max: u64,
    pub delivered_below: u64,
    /// By true numbers.
    removed: RangeSet<u64>,
    /// By lowest numbers.
    purged: RangeSet<u64>,
    /// Messages before this belonged to a lane that was dropped.
    since: Position,
}

impl Lane {
    fn reach(&mut self, next: u64) {
        self.next_min = self.next_min.max(next);
        self.next_max = self.next_max.max(next);
    }
}

#[derive(Clone, Default)]
pub struct Replay {
    pub definitions: BTreeMap<Id, Bytes>,
    /// Only the durable ones.
    pub lanes: BTreeMap<LaneId, Lane>,
    pub last_id: Id,
    pub is_marked: bool,
    pub has_gaps: bool,
    /// How many appends the gaps so far can have held.
    appends_lost_max: u64,
}

impl Replay {
    pub fn from(catalog: &Catalog) -> Replay {
        let lanes = catalog.lanes.iter().filter(|(id, _)| !id.is_volatile()).map(|(&id, lane)| {
            let (removed, delivered_below) = (lane.removed.clone(), lane.delivered_below);
            let (next_min, next_max) = (lane.next_number, lane.next_number);
            (id, Lane { next_min, next_max, delivered_below, removed, ..Lane::default() })
        });
        Replay {
            definitions: BTreeMap::clone(&catalog.definitions),
            lanes: lanes.collect(),
            last_id: catalog.last_id,
            is_marked: catalog.is_marked,
            ..Replay::default()
        }
    }

    /// Operations are lost here, of a known size or not.
    pub fn skip(&mut self, bytes: Option<usize>) {
        let appends = bytes.map_or(u64::MAX, |bytes| (bytes / APPEND_BYTES_MIN) as u64);
        self.has_gaps = true;
        self.appends_lost_max = self.appends_lost_max.saturating_add(appends);
        for lane in self.lanes.values_mut() {
            lane.next_max = lane.next_max.saturating_add(appends);
        }
    }

    /// Whether a message in `segment` has to be kept, going by everything replayed so far.
    pub fn is_live(&self, segment: u32, found: &Found) -> bool {
        self.lanes.get(&found.lane).is_some_and(|lane| {
            let highest = found.number.saturating_add(found.slack);
            Position::new(segment, found.entry.offset) >= lane.since
                && (found.slack == Found::UNNUMBERED || !lane.purged.contains(&found.number))
                && lane.removed.get(&found.number).is_none_or(|removed| removed.end <= highest)
        })
    }

    fn lane(&mut self, id: LaneId, since: Position) -> &mut Lane {
        self.last_id = self.last_id.max(id.owner());
        let next_max = self.appends_lost_max;
        self.lanes.entry(id).or_insert_with(|| Lane { next_max, since, ..Lane::default() })
    }

    fn apply(&mut self, op: &Op<'_>, position: Position) {
        match *op {
            Op::Start if !std::mem::take(&mut self.is_marked) => {
                self.lanes.values_mut().for_each(|lane| lane.delivered_below = lane.next_min);
            }
            Op::Marked => self.is_marked = true,
            Op::Define { id, definition } => {
                self.last_id = self.last_id.max(id);
                self.definitions.insert(id, Bytes::copy_from_slice(definition));
            }
            Op::Forget(id) => drop(self.definitions.remove(&id)),
            Op::Remove { lane, first, count, .. } if !lane.is_volatile() => {
                let (lane, end) = (self.lane(lane, position), first.saturating_add(count.into()));
                if first < end {
                    lane.reach(end);
                    lane.removed.insert(first..end);
                }
            }
            Op::RemoveFrom { lane, first, .. } if !lane.is_volatile() => {
                let lane = self.lane(lane, position);
                if first < lane.next_min {
                    lane.removed.insert(first..lane.next_min);
                    lane.purged.insert(first..lane.next_min);
                }
            }
            Op::DropLane(lane) => drop(self.lanes.remove(&lane)),
            Op::Delivered { lane, below } if !lane.is_volatile() => {
                self.lane(lane, position).delivered_below = below;
            }
            Op::Start
            | Op::Append { .. }
            | Op::Remove { .. }
            | Op::RemoveFrom { .. }
            | Op::Delivered { .. }
            | Op::Returned { .. } => {}
        }
    }
}

/// Replays one segment, and numbers its messages.
pub struct SegmentReplay<'a> {
    replay: &'a mut Replay,
    segment: u32,
    /// The part of the segment's index that is yet to come, which gives exact numbers.
    indexed: VecDeque<Found>,
    /// So a message that it leaves out was removed.
    is_index_whole: bool,
    found: Vec<Found>,
}

impl<'a> SegmentReplay<'a> {
    pub fn new(
        replay: &'a mut Replay,
        segment: u32,
        mut index: Vec<Found>,
        is_index_whole: bool,
    ) -> Self {
        index.retain(|found| !found.lane.is_volatile());
        index.sort_unstable_by_key(|found| (found.entry.offset, found.lane));
        SegmentReplay { replay, segment, indexed: index.into(), is_index_whole, found: Vec::new() }
    }

    pub fn take(&mut self, step: &Step<'_>) {
        match step {
            Step::Gap { bytes, .. } => self.replay.skip(*bytes),
            Step::Mended(_) | Step::Torn(_) => {}
            Step::Op(Op::Append { lanes, stamp, size }, offset) => {
                self.take_indexed_below(*offset);
                for &lane in lanes.iter().filter(|lane| !lane.is_volatile()) {
                    self.append(lane, Entry { offset: *offset, size: *size, stamp: *stamp });
                }
            }
            Step::Op(op, offset) => {
                self.take_indexed_below(*offset);
                self.replay.apply(op, Position::new(self.segment, *offset));
            }
        }
    }

    /// The segment's messages, of which some may have been removed.
    pub fn finish(mut self) -> Vec<Found> {
        self.take_indexed_below(u32::MAX);
        self.found
    }

    fn append(&mut self, id: LaneId, entry: Entry) {
        let lane = self.replay.lane(id, Position::new(self.segment, entry.offset));
        let key = |found: &Found| (found.entry.offset, found.lane);
        if let Ok(at) = self.indexed.binary_search_by_key(&(entry.offset, id), key) {
            let next = self.indexed[at].number + 1;
            (lane.next_min, lane.next_max) = (next, next);
            return;
        }
        if !self.is_index_whole {
            let (number, slack) = (lane.next_min, lane.next_max - lane.next_min);
            self.found.push(Found { lane: id, number, slack, entry });
        }
        lane.next_min = lane.next_min.saturating_add(1);
        lane.next_max = lane.next_max.saturating_add(1);
    }

    fn take_indexed_below(&mut self, offset: u32) {
        while let Some(found) = self.indexed.pop_front_if(|found| found.entry.offset < offset) {
            let position = Position::new(self.segment, found.entry.offset);
            self.replay.lane(found.lane, position).reach(found.number + 1);
            self.found.push(found);
        }
    }
}

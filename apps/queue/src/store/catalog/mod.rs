//! What the log adds up to: the definitions, and which messages of each lane are still there.
//! Running and recovery both change it only by applying operations, so they cannot disagree.
//! It does no I/O, so anything that has the log's batches can keep one.

mod encoding;
mod shareable;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::format::address::{Entry, Id, IdMap, LaneId, Position, Stored};
use super::format::op::Op;
use super::format::table::{ENTRY_BYTES, PACKED_OVERHEAD_BYTES};
use shareable::Shareable;

/// A checkpoint is a clone of it, so the definitions and each lane are shared until they change.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "encoding::Decoded")]
pub(super) struct Catalog {
    pub last_id: Id,
    /// There has been a `Marked` since the last `Start`.
    pub is_marked: bool,
    pub definitions: Arc<BTreeMap<Id, Bytes>>,
    pub lanes: IdMap<LaneId, Shareable<Lane>>,
    /// The next number of each lane that has been retired, as it had no live message. Which lanes are
    /// here makes no difference to any operation.
    spent: BTreeMap<LaneId, u64>,
    /// Appended since the last seal.
    pub open_entries: usize,
    /// Likewise for each seal whose index has not been written, with the segment that followed it.
    unindexed: VecDeque<(u32, usize)>,
    /// Removed from sealed segments since the last seal.
    pub freed_bytes: u64,
    /// Anything at all has been removed since the last seal.
    pub has_garbage: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Lane {
    pub next_number: u64,
    /// Lower numbers may have been delivered.
    pub delivered_below: u64,
    /// One range, plus one for each message that a consumer has held back.
    #[serde(deserialize_with = "decode_ranges")]
    pub removed: RangeSet<u64>,
    /// In order. Only an open run stays when it has nothing live.
    pub runs: VecDeque<Run>,
    /// How often each live message has been given back, if its owner counts that.
    pub returns: BTreeMap<u64, u32>,
}

/// A lane's messages in one segment.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Run {
    pub segment: u32,
    pub numbers: Range<u64>,
    pub live: u32,
    pub live_bytes: u64,
    /// How much of all its messages, removed ones too, is not body. Format 1 and salvage do not tell.
    #[serde(skip)]
    pub head_bytes: Option<u64>,
    #[serde(skip)]
    entries: Entries,
}

#[derive(Clone, Default)]
enum Entries {
    Open(Vec<Entry>),
    /// Shared with the housekeeper, until it has written the index.
    Sealed(Arc<Vec<Entry>>),
    #[default]
    OnDisk,
}

/// `RangeSet`'s own decoder panics on an empty range.
fn decode_ranges<'de, D: serde::Deserializer<'de>>(input: D) -> Result<RangeSet<u64>, D::Error> {
    let range = |(start, end)| match start < end {
        true => Ok(start..end),
        false => Err(serde::de::Error::custom("an empty range")),
    };
    Vec::<(u64, u64)>::deserialize(input)?.into_iter().map(range).collect()
}

impl Run {
    /// An empty run whose entries are in an index file.
    pub fn on_disk(segment: u32, first: u64) -> Run {
        let (live, live_bytes, head_bytes, entries) = Default::default();
        Run { segment, numbers: first..first, live, live_bytes, head_bytes, entries }
    }

    /// The entries for some of its numbers, unless they have to be read from the index.
    pub fn entries(&self, numbers: Range<u64>) -> Option<&[Entry]> {
        let all = match &self.entries {
            Entries::Open(entries) => entries,
            Entries::Sealed(entries) => &**entries,
            Entries::OnDisk => return None,
        };
        let index = |number| (number - self.numbers.start) as usize;
        Some(&all[index(numbers.start)..index(numbers.end)])
    }

    /// What its live messages would take on disk after a rewrite.
    pub fn packed_bytes(&self) -> u64 {
        packed_bytes(self.live, self.live_bytes)
    }

    /// Returns what that frees in a sealed segment, or `None` if the run does not have that much.
    fn subtract(&mut self, count: u32, bytes: u64) -> Option<u64> {
        self.live = self.live.checked_sub(count)?;
        self.live_bytes = self.live_bytes.checked_sub(bytes)?;
        let Entries::Open(entries) = &mut self.entries else {
            return Some(packed_bytes(count, bytes));
        };
        if self.live == 0 {
            entries.clear();
            self.head_bytes = Some(0);
            self.numbers.start = self.numbers.end;
        }
        Some(0)
    }

    fn is_spent(&self) -> bool {
        self.live == 0 && !matches!(self.entries, Entries::Open(_))
    }
}

fn packed_bytes(count: u32, bytes: u64) -> u64 {
    bytes + u64::from(count) * (ENTRY_BYTES + PACKED_OVERHEAD_BYTES) as u64
}

impl Lane {
    /// One whose messages have all been removed.
    fn empty(next_number: u64) -> Lane {
        let removed = (next_number > 0).then_some(0..next_number).into_iter().collect();
        Lane { next_number, delivered_below: next_number, removed, ..Lane::default() }
    }

    pub fn live_ranges<'a>(&'a self, within: &'a Range<u64>) -> impl Iterator<Item = Range<u64>> {
        self.removed.gaps(within)
    }

    /// The first stretch of live messages at or after `from` that lies in one run, and that run.
    pub fn next_live(&self, from: u64) -> Option<(Range<u64>, &Run)> {
        let live = self.live_ranges(&(from.min(self.next_number)..self.next_number)).next()?;
        let run = self.runs.get(self.run_index(live.start))?;
        Some((live.start..live.end.min(run.numbers.end), run))
    }

    fn run_index(&self, number: u64) -> usize {
        self.runs.partition_point(|run| run.numbers.end <= number)
    }

    fn remove(&mut self, first: u64, count: u32, bytes: u64) -> Option<u64> {
        let numbers = first..first.checked_add(count.into())?;
        let index = self.run_index(first);
        let run = self.runs.get_mut(index)?;
        if count == 0 || first < run.numbers.start || numbers.end > run.numbers.end {
            return None;
        }
        let freed = run.subtract(count, bytes)?;
        if run.is_spent() {
            self.runs.remove(index);
        }
        self.returns.extract_if(numbers.clone(), |_, _| true).for_each(drop);
        self.removed.insert(numbers);
        Some(freed)
    }

    fn remove_from(&mut self, first: u64, mut bytes: u64) -> Option<u64> {
        let mut freed = 0;
        for run in self.runs.iter_mut().rev().take_while(|run| run.numbers.end > first) {
            let (count, run_bytes) = if run.numbers.start >= first {
                (run.live, run.live_bytes)
            } else {
                let part = first..run.numbers.end;
                (self.removed.gaps(&part).map(|live| (live.end - live.start) as u32).sum(), bytes)
            };
            bytes = bytes.checked_sub(run_bytes)?;
            freed += run.subtract(count, run_bytes)?;
        }
        self.runs.retain(|run| !run.is_spent());
        self.returns.split_off(&first);
        if first < self.next_number {
            self.removed.insert(first..self.next_number);
        }
        Some(freed)
    }

    fn close_run(&mut self) {
        if let Some(run) = self.runs.back_mut()
            && let Entries::Open(entries) = &mut run.entries
        {
            run.entries = Entries::Sealed(Arc::new(std::mem::take(entries)));
            self.runs.pop_back_if(|run| run.is_spent());
        }
    }

    /// Which of its runs below `segment` still have their entries in memory.
    fn loaded_runs_below(&self, segment: u32) -> Range<usize> {
        let end = self.runs.partition_point(|run| run.segment < segment);
        let is_on_disk = |run: &Run| matches!(run.entries, Entries::OnDisk);
        self.runs.range(..end).rposition(is_on_disk).map_or(0, |last| last + 1)..end
    }

    fn packed_bytes(&self) -> u64 {
        self.runs.iter().map(Run::packed_bytes).sum()
    }
}

impl Catalog {
    pub fn new_id(&mut self) -> Id {
        self.last_id.0 += 1;
        self.last_id
    }

    #[inline]
    pub fn append(&mut self, lanes: &[LaneId], position: Position, size: u32, stamp: u64) {
        self.open_entries += lanes.len();
        let entry = Entry { offset: position.offset(), size, stamp };
        let head = Stored::head_bytes(stamp);
        for id in lanes {
            let revive = || Lane::empty(self.spent.remove(id).unwrap_or(0)).into();
            let lane = &mut **self.lanes.entry(*id).or_insert_with(revive);
            let number = lane.next_number;
            lane.next_number += 1;
            match lane.runs.back_mut() {
                Some(Run {
                    entries: Entries::Open(entries),
                    numbers,
                    live,
                    live_bytes,
                    head_bytes,
                    ..
                }) => {
                    entries.push(entry);
                    numbers.end += 1;
                    *live += 1;
                    *head_bytes = head_bytes.map(|sum| sum + head);
                    *live_bytes += u64::from(size);
                }
                _ => lane.runs.push_back(Run {
                    segment: position.segment(),
                    numbers: number..number + 1,
                    live: 1,
                    live_bytes: size.into(),
                    head_bytes: Some(head),
                    entries: Entries::Open(vec![entry]),
                }),
            }
        }
    }

    /// Applies a batch's payload, which lies at `start`. Fails with the position of an operation that
    /// cannot be decoded or does not fit the state; those before it stay applied.
    pub fn apply_batch(&mut self, start: Position, payload: &[u8]) -> Result<(), Position> {
        let mut rest = payload;
        while !rest.is_empty() {
            let here = start.plus(payload.len() - rest.len());
            match Op::take(&mut rest).ok_or(here)? {
                (Op::Append { lanes, stamp, size }, frame) => {
                    let position = start.plus(payload.len() - rest.len() - frame.len());
                    self.append(&lanes, position, size, stamp);
                }
                (other, _) => self.apply(&other).ok_or(here)?,
            }
        }
        Ok(())
    }

    /// Applies anything but an `Append`, which needs its position. Returns `None` if the operation
    /// does not fit the state.
    pub fn apply(&mut self, op: &Op<'_>) -> Option<()> {
        self.has_garbage |=
            matches!(op, Op::Remove { .. } | Op::RemoveFrom { .. } | Op::DropLane(_));
        match *op {
            Op::Start => self.start(),
            Op::Marked => self.is_marked = true,
            Op::Define { id, definition } => {
                self.last_id = self.last_id.max(id);
                Arc::make_mut(&mut self.definitions).insert(id, Bytes::copy_from_slice(definition));
            }
            Op::Forget(id) => drop(Arc::make_mut(&mut self.definitions).remove(&id)?),
            Op::Append { .. } => return None,
            Op::Remove { lane, first, count, bytes } => {
                self.freed_bytes += self.lane_mut(lane)?.remove(first, count, bytes)?;
            }
            Op::RemoveFrom { lane, first, bytes } => {
                self.freed_bytes += self.lane_mut(lane)?.remove_from(first, bytes)?;
            }
            Op::DropLane(lane) if self.spent.remove(&lane).is_some() => {}
            Op::Delivered { lane, .. } if self.spent.contains_key(&lane) => {}
            Op::DropLane(lane) => self.freed_bytes += self.lanes.remove(&lane)?.packed_bytes(),
            Op::Delivered { lane, below } => self.lane_mut(lane)?.delivered_below = below,
            Op::Returned { lane, number } => {
                let count = self.lane_mut(lane)?.returns.entry(number).or_default();
                *count = count.saturating_add(1);
            }
        }
        Some(())
    }

    fn lane_mut(&mut self, id: LaneId) -> Option<&mut Lane> {
        self.lanes.get_mut(&id).map(|lane| &mut **lane)
    }

    fn start(&mut self) {
        let is_marked = std::mem::take(&mut self.is_marked);
        self.spent.retain(|id, _| !id.is_volatile());
        self.lanes.retain(|id, lane| {
            if id.is_volatile() {
                self.freed_bytes += lane.packed_bytes();
            } else if !is_marked {
                lane.delivered_below = lane.next_number;
            }
            !id.is_volatile()
        });
    }

    pub fn next_number(&self, lane: LaneId) -> u64 {
        let in_use = self.lanes.get(&lane).map(|lane| lane.next_number);
        in_use.or_else(|| self.spent.get(&lane).copied()).unwrap_or(0)
    }

    /// Does nothing, and returns false, if the lane has a live message.
    pub fn retire(&mut self, id: LaneId) -> bool {
        let Some(lane) = self.lanes.get(&id) else { return true };
        let is_empty = lane.runs.iter().all(|run| run.live == 0);
        if is_empty {
            self.spent.insert(id, lane.next_number);
            self.lanes.remove(&id);
        }
        is_empty
    }

    pub fn spent_among(&self, lanes: Range<LaneId>) -> Vec<LaneId> {
        self.spent.range(lanes).map(|(&lane, _)| lane).collect()
    }

    /// Ends the open segment's runs, and retires the lanes that have no others.
    pub fn close_runs(&mut self) {
        self.lanes.retain(|&id, lane| {
            if let Some(Run { entries: Entries::Open(_), .. }) = lane.runs.back() {
                lane.close_run();
            }
            self.spent.extend(lane.runs.is_empty().then_some((id, lane.next_number)));
            !lane.runs.is_empty()
        });
        self.lanes.shrink_to(2 * self.lanes.len());
    }

    /// What indexes are yet to take on disk, at most. After a wide fanout that is more than their segments.
    #[inline]
    pub fn owed_bytes(&self) -> u64 {
        let sealed_entries: usize = self.unindexed.iter().map(|&(_, entries)| entries).sum();
        ((sealed_entries + self.open_entries) * ENTRY_BYTES) as u64
    }

    /// Ends the open segment, and returns the state for the checkpoint of the next.
    pub fn seal(&mut self, next_segment: u32) -> Catalog {
        self.close_runs();
        self.lanes.values_mut().for_each(Shareable::share);
        self.unindexed.push_back((next_segment, self.open_entries));
        (self.open_entries, self.freed_bytes, self.has_garbage) = (0, 0, false);
        self.clone()
    }

    /// Frees the entries that are now in index files.
    pub fn forget_entries_below(&mut self, segment: u32) {
        self.unindexed.retain(|&(next, _)| next > segment);
        for lane in self.lanes.values_mut() {
            for index in lane.loaded_runs_below(segment) {
                lane.runs[index].entries = Entries::OnDisk;
            }
        }
    }

    /// The runs with live messages, by segment.
    pub fn runs_by_segment(&self) -> BTreeMap<u32, Vec<LiveRun<'_>>> {
        let mut segments: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (&id, lane) in &self.lanes {
            for run in lane.runs.iter().filter(|run| run.live > 0) {
                segments.entry(run.segment).or_default().push(LiveRun { id, lane, run });
            }
        }
        segments
    }
}

pub(super) struct LiveRun<'a> {
    pub id: LaneId,
    lane: &'a Lane,
    pub run: &'a Run,
}

impl LiveRun<'_> {
    pub fn live_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.lane.live_ranges(&self.run.numbers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_shares_what_has_not_changed_and_keeps_what_has() {
        let mut catalog = Catalog::default();
        let [idle, busy] = [(); 2].map(|()| LaneId::durable(catalog.new_id(), 0));
        catalog.append(&[idle, busy], Position::new(1, 100), 10, 0);
        let first = catalog.seal(2);
        assert_eq!(catalog.owed_bytes(), 40);
        catalog.forget_entries_below(2);
        assert_eq!(catalog.owed_bytes(), 0);
        assert!(first.lanes[&idle].runs[0].entries(0..1).is_some());
        assert!(catalog.lanes[&idle].runs[0].entries(0..1).is_none());

        let second = catalog.seal(3);
        catalog.append(&[busy], Position::new(3, 100), 10, 0);
        let third = catalog.seal(4);
        catalog.forget_entries_below(4);
        assert_eq!([&second, &third].map(|it| it.lanes[&busy].next_number), [1, 2]);
        assert!(std::ptr::eq(&*second.lanes[&idle], &*catalog.lanes[&idle]));
        assert!(Arc::ptr_eq(&first.definitions, &catalog.definitions));
    }
}

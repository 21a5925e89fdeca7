//! The ids of recent pushes. They are kept as hashes, in memory and in a lane of their own.
//!
//! The window is counted in ticks of a timer, so neither downtime nor the wall clock uses it up.
//! No id is forgotten early: at the bound on memory, the queue that has most of them is refused more.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::definitions::Definition;
use super::timers::Alarm;
use super::{Broker, QueueKey};
use crate::store::{Cursor, Id, LaneId, StoreError};

const TICK_MS: u64 = 5000;
const WINDOW_TICKS: u64 = 10 * 60 * 1000 / TICK_MS;
/// Whatever the settings, the largest round has to fit.
const CAPACITY_MIN: usize = 250_000;
/// A queue may have this many times the room that is left. So one alone gets four fifths of all, and
/// there is always some for the next.
const SHARE_OF_ROOM: usize = 4;

// An entry tells its tick by the lowest byte.
const _: () = assert!(WINDOW_TICKS < u8::MAX as u64);

/// Stands for one id in one queue.
pub(super) type Fingerprint = [u8; 16];

/// With the two bytes that choose its bucket, it has 88 bits of a fingerprint.
struct Entry {
    rest: [u8; 9],
    tick: u8,
}

fn split(id: &Fingerprint) -> (u16, [u8; 9]) {
    let [low, high, rest @ .., _, _, _, _, _] = *id;
    (u16::from_le_bytes([low, high]), rest)
}

pub(super) struct RecentIds {
    /// Each record holds the ids of one push, and is stamped with its tick in milliseconds.
    records: Option<Cursor>,
    tick: u64,
    /// Each has its oldest first.
    buckets: HashMap<u16, VecDeque<Entry>, foldhash::fast::FixedState>,
    /// How many ids each tick brought to each queue. Those from before the start belong to no queue.
    arrivals: BTreeMap<(u64, Option<QueueKey>), usize>,
    by_queue: BTreeMap<Option<QueueKey>, usize>,
    count: usize,
    capacity: usize,
    timer: Option<Instant>,
}

impl RecentIds {
    pub fn new(memory_bytes: usize) -> RecentIds {
        RecentIds {
            records: None,
            tick: 0,
            buckets: HashMap::default(),
            arrivals: BTreeMap::new(),
            by_queue: BTreeMap::new(),
            count: 0,
            capacity: (memory_bytes / size_of::<Entry>()).max(CAPACITY_MIN),
            timer: None,
        }
    }

    pub fn contains(&self, id: &Fingerprint) -> bool {
        let (bucket, rest) = split(id);
        self.buckets.get(&bucket).is_some_and(|all| all.iter().any(|entry| entry.rest == rest))
    }

    /// A queue that may not have its share of these new ids, of which there is one for each item.
    pub fn first_without_room(&self, queues: impl Iterator<Item = QueueKey>) -> Option<QueueKey> {
        let mut additions = BTreeMap::<_, usize>::new();
        queues.for_each(|queue| *additions.entry(queue).or_default() += 1);
        let room = self.capacity.saturating_sub(self.count + additions.values().sum::<usize>());
        let held = |queue| self.by_queue.get(&Some(queue)).copied().unwrap_or(0);
        let mut additions = additions.into_iter();
        let greedy = additions.find(|&(queue, added)| held(queue) + added > SHARE_OF_ROOM * room);
        greedy.map(|(queue, _)| queue)
    }

    pub fn is_owner(&self, id: Id) -> bool {
        self.records.as_ref().is_some_and(|records| records.lane().owner() == id)
    }

    fn add(&mut self, queue: Option<QueueKey>, id: &Fingerprint) {
        let (bucket, rest) = split(id);
        let bucket = self.buckets.entry(bucket).or_default();
        // All buckets fill at the same pace, so doubling them would double the whole.
        if bucket.len() == bucket.capacity() {
            bucket.reserve_exact(bucket.len() / 4 + 2);
        }
        bucket.push_back(Entry { rest, tick: self.tick as u8 });
        *self.arrivals.entry((self.tick, queue)).or_default() += 1;
        *self.by_queue.entry(queue).or_default() += 1;
        self.count += 1;
    }

    fn has_expired(&self, tick: u64) -> bool {
        tick + WINDOW_TICKS < self.tick
    }

    fn advance_to(&mut self, tick: u64) {
        self.tick = tick;
        let mut expired = [false; 256];
        while let Some((&(then, queue), &count)) = self.arrivals.first_key_value()
            && self.has_expired(then)
        {
            self.arrivals.pop_first();
            expired[usize::from(then as u8)] = true;
            self.by_queue.entry(queue).and_modify(|held| *held -= count);
            self.count -= count;
        }
        if expired.contains(&true) {
            self.by_queue.retain(|_, held| *held > 0);
            self.buckets.retain(|_, bucket| {
                while bucket.pop_front_if(|entry| expired[usize::from(entry.tick)]).is_some() {}
                bucket.shrink_to(2 * bucket.len());
                !bucket.is_empty()
            });
            self.buckets.shrink_to_fit();
        }
    }
}

impl Broker {
    pub(super) fn fingerprint(&self, queue: QueueKey, id: &str) -> Fingerprint {
        xxh3_128_with_seed(id.as_bytes(), self.queues[queue].id.number()).to_le_bytes()
    }

    /// Goes in the same batch as the messages, so an id counts exactly when its message is stored.
    pub(super) fn remember_ids(&mut self, ids: impl Iterator<Item = (QueueKey, Fingerprint)>) {
        let mut record = Vec::new();
        for (queue, id) in ids {
            self.recent_ids.add(Some(queue), &id);
            record.extend(id);
        }
        if record.is_empty() {
            return;
        }
        let mut records = self.recent_ids.records.take().unwrap_or_else(|| {
            let id = self.holdings.store.new_id();
            self.write_definition(id, None, Definition::RecentIds {});
            self.holdings.store.cursor(LaneId::durable(id, 0))
        });
        self.holdings.store.append(&[records.lane()], self.recent_ids.tick * TICK_MS, &record);
        records.note_appended(record.len());
        self.recent_ids.records = Some(records);
        self.await_tick();
    }

    fn await_tick(&mut self) {
        if self.recent_ids.count > 0 {
            let next = self.timers.now + Duration::from_millis(TICK_MS);
            self.timers.ring_by(Alarm::Deduplication, &mut self.recent_ids.timer, next);
        }
    }

    pub(super) fn deduplication_timer_rang(&mut self) {
        self.recent_ids.timer = None;
        self.recent_ids.advance_to(self.recent_ids.tick + 1);
        self.remove_expired_id_records();
        self.await_tick();
    }

    /// After a miss, it is called again when the read has ended.
    pub(super) fn remove_expired_id_records(&mut self) {
        let Some(mut records) = self.recent_ids.records.take() else { return };
        while let Ok(Some(record)) = self.holdings.store.peek(&mut records)
            && self.recent_ids.has_expired(record.stamp / TICK_MS)
        {
            self.holdings.store.remove(&record);
            records.advance();
        }
        self.recent_ids.records = Some(records);
    }

    /// The ticks go on from that of the newest record.
    pub(super) fn restore_recent_ids(&mut self, id: Id) -> Result<(), StoreError> {
        let (store, ids) = (&mut self.holdings.store, &mut self.recent_ids);
        let mut cursor = store.cursor(LaneId::durable(id, 0));
        while let Some(record) = store.wait_for(|store| store.peek(&mut cursor))? {
            let bytes = store.wait_for(|store| store.read(&record).map(|bytes| bytes.to_vec()))?;
            if record.stamp / TICK_MS > ids.tick {
                ids.advance_to(record.stamp / TICK_MS);
            }
            bytes.as_chunks().0.iter().for_each(|id| ids.add(None, id));
            cursor.advance();
        }
        ids.records = Some(store.cursor(cursor.lane()));
        self.await_tick();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::iter::repeat_n;

    use slotmap::SlotMap;

    use super::*;

    fn id(number: u32) -> Fingerprint {
        xxh3_128_with_seed(&number.to_le_bytes(), 0).to_le_bytes()
    }

    #[test]
    fn each_id_lasts_its_window_and_then_gives_its_memory_back() {
        let mut ids = RecentIds::new(0);
        for tick in 0..600 {
            ids.advance_to(tick.into());
            ids.add(None, &id(tick));
            let oldest = tick.saturating_sub(WINDOW_TICKS as u32);
            assert!((0..=tick).all(|then| ids.contains(&id(then)) == (then >= oldest)), "{tick}");
        }
        ids.advance_to(1_000_000);
        assert!(ids.count == 0 && ids.buckets.capacity() == 0 && ids.by_queue.is_empty());
    }

    #[test]
    fn one_queue_cannot_take_all_the_room() {
        let (mut ids, mut keys) = (RecentIds::new(0), SlotMap::<QueueKey, ()>::default());
        let (bulk, other) = (keys.insert(()), keys.insert(()));
        let mut count = 0;
        while ids.first_without_room(repeat_n(bulk, 1000)).is_none() {
            (count..count + 1000).for_each(|number| ids.add(Some(bulk), &id(number)));
            count += 1000;
        }
        assert_eq!(count as usize, CAPACITY_MIN / 5 * 4);
        assert_eq!(ids.first_without_room(repeat_n(other, 10_000)), None);
        ids.advance_to(WINDOW_TICKS + 1);
        assert_eq!(ids.first_without_room(repeat_n(bulk, 100_000)), None);
    }
}

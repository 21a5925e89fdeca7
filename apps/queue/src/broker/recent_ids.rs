//! The ids of recent pushes. They are kept as hashes, in memory and in a lane of their own.
//!
//! The window is counted in ticks of a timer, so neither downtime nor the wall clock uses it up.
//! No id is forgotten early: at the bound on memory, the queue that has most of them is refused more.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::env::{Alarm, Batch, Env, StoreKey, Timers};
use crate::model::Fingerprint;
use crate::model::documents::Definition;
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

/// A record's stamp has its tick in milliseconds in this many bits, and its queue's `Share` above them.
const TIME_BITS: u32 = 44;

/// Tells queues apart, for their shares of the room: the low bits of their ids.
type Share = u64;

fn share_of(queue: Id) -> Share {
    queue.number() % (1 << (u64::BITS - TIME_BITS))
}

fn tick_of(stamp: u64) -> u64 {
    stamp % (1 << TIME_BITS) / TICK_MS
}

pub fn fingerprint(queue: Id, id: &str) -> Fingerprint {
    xxh3_128_with_seed(id.as_bytes(), queue.number()).to_le_bytes()
}

/// With the two bytes that choose its bucket, it has 88 bits of a fingerprint.
struct Entry {
    rest: [u8; 9],
    tick: u8,
}

fn split(id: &Fingerprint) -> (u16, [u8; 9]) {
    let [low, high, rest @ .., _, _, _, _, _] = *id;
    (u16::from_le_bytes([low, high]), rest)
}

pub struct RecentIds {
    /// Each record holds the ids of one push to one queue.
    records: Option<Cursor>,
    tick: u64,
    /// Each has its oldest first.
    buckets: HashMap<u16, VecDeque<Entry>, foldhash::fast::FixedState>,
    /// How many ids each tick brought to each queue.
    arrivals: BTreeMap<(u64, Share), usize>,
    by_queue: BTreeMap<Share, usize>,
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
    pub fn first_without_room(&self, queues: impl Iterator<Item = Id>) -> Option<Id> {
        let mut additions = BTreeMap::<_, usize>::new();
        queues.for_each(|queue| *additions.entry(queue).or_default() += 1);
        let room = self.capacity.saturating_sub(self.count + additions.values().sum::<usize>());
        let held = |queue| self.by_queue.get(&share_of(queue)).copied().unwrap_or(0);
        let mut additions = additions.into_iter();
        let greedy = additions.find(|&(queue, added)| held(queue) + added > SHARE_OF_ROOM * room);
        greedy.map(|(queue, _)| queue)
    }

    pub fn is_owner(&self, id: Id) -> bool {
        self.records.as_ref().is_some_and(|records| records.lane().owner() == id)
    }

    fn add(&mut self, queue: Share, id: &Fingerprint) {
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

    /// Goes in the same batch as the messages, so an id counts exactly when its message is stored.
    pub fn remember(&mut self, ids: &[(Id, Fingerprint)], env: &mut Env) {
        for alike in ids.chunk_by(|one, next| one.0 == next.0) {
            let share = share_of(alike[0].0);
            alike.iter().for_each(|(_, id)| self.add(share, id));
            let records = self.records.get_or_insert_with(|| {
                let id = env.batch.new_id();
                env.batch.define(id, None, Definition::RecentIds {});
                env.batch.cursor(LaneId::durable(id, 0))
            });
            let record: Vec<u8> = alike.iter().flat_map(|&(_, id)| id).collect();
            env.batch.append_to(records, (share << TIME_BITS) + self.tick * TICK_MS, &record);
        }
        self.await_tick(&mut env.timers);
    }

    fn await_tick(&mut self, timers: &mut Timers) {
        if self.count > 0 {
            let next = timers.now() + Duration::from_millis(TICK_MS);
            timers.ring_by(Alarm::RecentIds, &mut self.timer, next);
        }
    }

    pub fn timer_rang(&mut self, env: &mut Env) {
        self.timer = None;
        self.advance_to(self.tick + 1);
        self.remove_expired(&mut env.batch);
        self.await_tick(&mut env.timers);
    }

    /// Removes their records. After a miss, it is called again when the read has ended.
    pub fn remove_expired(&mut self, batch: &mut Batch) {
        let Some(mut records) = self.records.take() else { return };
        while let Ok(Some(record)) = batch.peek(&mut records)
            && self.has_expired(tick_of(record.stamp))
        {
            batch.remove_next(&mut records, &record);
        }
        self.records = Some(records);
    }

    /// The ticks go on from that of the newest record. Parks.
    pub fn restore(&mut self, id: Id, env: &mut Env, key: &StoreKey) -> Result<(), StoreError> {
        let batch = &mut env.batch;
        let mut cursor = batch.cursor(LaneId::durable(id, 0));
        while let Some(record) = batch.wait_for(key, |batch| batch.peek(&mut cursor))? {
            let bytes = batch.wait_for(key, |batch| batch.read(&record).map(|it| it.to_vec()))?;
            if tick_of(record.stamp) > self.tick {
                self.advance_to(tick_of(record.stamp));
            }
            bytes.as_chunks().0.iter().for_each(|id| self.add(record.stamp >> TIME_BITS, id));
            cursor.advance();
        }
        self.records = Some(batch.cursor(cursor.lane()));
        self.await_tick(&mut env.timers);
        Ok(())
    }

    pub fn check_invariants(&self) {
        assert_eq!(self.count, self.arrivals.values().sum::<usize>());
        assert_eq!(self.count, self.by_queue.values().sum::<usize>());
        assert!(self.count == 0 || self.timer.is_some(), "they would never expire");
    }
}

#[cfg(test)]
mod tests {
    use std::iter::repeat_n;

    use super::*;
    use crate::broker::testing::with_env;

    fn id(number: u32) -> Fingerprint {
        xxh3_128_with_seed(&number.to_le_bytes(), 0).to_le_bytes()
    }

    #[test]
    fn each_id_lasts_its_window_and_then_gives_its_memory_back() {
        let mut ids = RecentIds::new(0);
        for tick in 0..600 {
            ids.advance_to(tick.into());
            ids.add(0, &id(tick));
            let oldest = tick.saturating_sub(WINDOW_TICKS as u32);
            assert!((0..=tick).all(|then| ids.contains(&id(then)) == (then >= oldest)), "{tick}");
        }
        ids.advance_to(1_000_000);
        assert!(ids.count == 0 && ids.buckets.capacity() == 0 && ids.by_queue.is_empty());
    }

    #[test]
    fn one_queue_cannot_take_all_the_room_even_by_a_restart() {
        with_env(|env, key| {
            let mut ids = RecentIds::new(0);
            let (bulk, other, mut count) = (env.batch.new_id(), env.batch.new_id(), 0);
            while ids.first_without_room(repeat_n(bulk, 1000)).is_none() {
                ids.remember(&Vec::from_iter((count..count + 1000).map(|it| (bulk, id(it)))), env);
                count += 1000;
            }
            assert_eq!(count as usize, CAPACITY_MIN / 5 * 4);

            let (owner, mut ids) = (ids.records.unwrap().lane().owner(), RecentIds::new(0));
            ids.restore(owner, env, key).unwrap();
            assert_eq!(ids.first_without_room(repeat_n(bulk, 1000)), Some(bulk));
            assert_eq!(ids.first_without_room(repeat_n(other, 10_000)), None);
            ids.advance_to(WINDOW_TICKS + 1);
            assert_eq!(ids.first_without_room(repeat_n(bulk, 100_000)), None);
        });
    }
}

//! Delayed messages, in a timer wheel on disk.
//!
//! A *bucket* is a lane of the messages that are due within one span of time: 256^level milliseconds.
//! When its span begins it is sorted into finer buckets, down to those of one millisecond, which are
//! released. So memory holds at most 256 buckets for each level, whatever the number of messages, and a
//! message is rewritten once for each level below its delay.
//!
//! A large bucket is sorted ahead of its span, so that what is due early in it is not late for that.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::Queues;
use crate::broker::env::{Batch, Env, Timers};
use crate::broker::port::Halt;
use crate::model::QueueKey;
use crate::model::documents::{Bucket, Definition};
use crate::store::{Cursor, Id, LaneId};

const LEVEL_BITS: u32 = 8;
const SORTED_EARLY_MIN: u64 = 1024;
/// Far fewer than it sorts on an idle server, so that a busy one is done in time too.
const SORTED_PER_MS: u64 = 25;

/// Of two buckets that start together, the coarser is older.
type Span = (u64, Reverse<u32>);

#[derive(Default)]
pub struct Delays {
    buckets: BTreeMap<Span, Cursor>,
    /// When to begin with each large bucket. It may name one twice, or one that is gone.
    early: BTreeSet<(u64, Span)>,
    pub count: u64,
    /// Of whole messages, as a bucket's index does not tell how much of each is body.
    pub(super) bytes: u64,
}

impl Delays {
    pub(super) fn is_empty(&self) -> bool {
        self.buckets.is_empty()
    }

    fn sort_early(&mut self, span @ (start_ms, Reverse(level)): Span, count: u64) {
        if level > 0 && count >= SORTED_EARLY_MIN {
            self.early.insert((start_ms.saturating_sub(count / SORTED_PER_MS), span));
        }
    }

    fn next_early(&mut self) -> Option<(u64, Span)> {
        while !self.buckets.contains_key(&self.early.first()?.1) {
            self.early.pop_first();
        }
        self.early.first().copied()
    }

    pub(super) fn check_invariants(&self) {
        assert_eq!(self.count, self.buckets.values().map(Cursor::waiting).sum::<u64>());
        assert_eq!(self.bytes, self.buckets.values().map(Cursor::waiting_bytes).sum::<u64>());
    }
}

/// What one step of the wheel has done.
pub enum WheelStep {
    NothingDue,
    /// It has moved a message to a finer bucket, or dropped an empty one.
    Sorted,
    /// This message has left the wheel, and the caller has to pass it on.
    Due(Vec<u8>),
}

impl Queues {
    pub fn delay(&mut self, key: QueueKey, message: &[u8], delay_ms: u64, env: &mut Env) {
        let now_ms = env.timers.wall_ms();
        self.put_in_bucket(key, message, env.timers.due_ms(delay_ms), now_ms, &mut env.batch);
        env.agenda.schedule_queue(key);
    }

    fn put_in_bucket(
        &mut self,
        key: QueueKey,
        message: &[u8],
        due_ms: u64,
        now_ms: u64,
        batch: &mut Batch,
    ) {
        let level = ((due_ms ^ now_ms) | 1).ilog2() / LEVEL_BITS;
        let start_ms = due_ms >> (level * LEVEL_BITS) << (level * LEVEL_BITS);
        let (span, queue) = ((start_ms, Reverse(level)), &self[key]);
        if !queue.delays.buckets.contains_key(&span) {
            let (id, bucket) = (batch.new_id(), Bucket { owner: queue.id, start_ms, level });
            if queue.is_stored {
                batch.define(id, Some(&queue.vhost), Definition::Bucket(bucket));
            }
            self.add_bucket(key, id, bucket, batch);
        }
        let delays = &mut self.slots[key].delays;
        let bucket = delays.buckets.get_mut(&span).expect("it has been added");
        batch.append_to(bucket, due_ms, message);
        if let count = bucket.waiting()
            && count.is_power_of_two()
        {
            delays.sort_early(span, count);
        }
        delays.count += 1;
        delays.bytes += message.len() as u64;
    }

    pub fn add_bucket(&mut self, key: QueueKey, id: Id, bucket: Bucket, batch: &Batch) {
        let lane = if self[key].is_stored { LaneId::durable } else { LaneId::volatile };
        let (cursor, delays) = (batch.cursor(lane(id, 0)), &mut self.slots[key].delays);
        delays.count += cursor.waiting();
        delays.bytes += cursor.waiting_bytes();
        let span = (bucket.start_ms, Reverse(bucket.level));
        delays.sort_early(span, cursor.waiting());
        delays.buckets.insert(span, cursor);
        self.by_id.insert(id, key);
    }

    /// The bucket to take a message from. If there is none, this sets the queue's timer.
    fn due_bucket(&mut self, key: QueueKey, timers: &mut Timers) -> Option<Span> {
        let (&span, first) = self[key].delays.buckets.first_key_value()?;
        // The clock's reading is rounded down, so only the next one shows that the time has come.
        if first.waiting() == 0 || self.has_come(key, span.0 + 1, timers) {
            return Some(span);
        }
        let (from_ms, span) = self.slots[key].delays.next_early()?;
        self.has_come(key, from_ms, timers).then_some(span)
    }

    /// Takes one step.
    pub fn turn_wheel(&mut self, key: QueueKey, env: &mut Env) -> Result<WheelStep, Halt> {
        let Some(span @ (start_ms, Reverse(level))) = self.due_bucket(key, &mut env.timers) else {
            return Ok(WheelStep::NothingDue);
        };
        let (delays, batch) = (&mut self.slots[key].delays, &mut env.batch);
        let bucket = delays.buckets.get_mut(&span).expect("it is due");
        let Some(stored) = batch.peek(bucket)? else {
            let spent = delays.buckets.remove(&span).expect("it is due");
            delays.next_early();
            self.drop_bucket(&spent, batch);
            return Ok(WheelStep::Sorted);
        };
        if let Some(shortage) = batch.shortage_for_move(stored.size as usize) {
            return Err(shortage.into());
        }
        let message = batch.read(&stored)?.to_vec();
        batch.remove_next(bucket, &stored);
        env.effort.spend_on_message(message.len());
        delays.count -= 1;
        delays.bytes -= u64::from(stored.size);
        if level == 0 {
            return Ok(WheelStep::Due(message));
        }
        self.put_in_bucket(key, &message, stored.stamp, start_ms, batch);
        Ok(WheelStep::Sorted)
    }

    /// Returns how many messages there were.
    pub(super) fn drop_delayed(&mut self, key: QueueKey, batch: &mut Batch) -> u64 {
        let delays = std::mem::take(&mut self.slots[key].delays);
        delays.buckets.values().for_each(|bucket| self.drop_bucket(bucket, batch));
        delays.count
    }

    fn drop_bucket(&mut self, bucket: &Cursor, batch: &mut Batch) {
        let id = bucket.lane().owner();
        batch.drop_lane(bucket.lane());
        if !bucket.lane().is_volatile() {
            batch.forget(id);
        }
        self.by_id.remove(&id);
    }
}

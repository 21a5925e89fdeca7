//! Delayed messages, in a timer wheel on disk.
//!
//! A *bucket* is a lane of the messages that are due within one span of time: 256^level milliseconds.
//! When its span begins it is sorted into finer buckets, down to those of one millisecond, which are
//! released. So memory holds at most 256 buckets for each level, whatever the number of messages, and a
//! message is rewritten once for each level below its delay.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Queues;
use crate::broker::env::{Batch, Env};
use crate::broker::port::Halt;
use crate::model::QueueKey;
use crate::model::documents::{Bucket, Definition};
use crate::store::{Cursor, Id, LaneId};

const LEVEL_BITS: u32 = 8;

/// Of two buckets that start together, the coarser is older.
type Span = (u64, Reverse<u32>);

#[derive(Default)]
pub struct Delays {
    buckets: BTreeMap<Span, Cursor>,
    pub count: u64,
    /// Of whole messages, as a bucket's index does not tell how much of each is body.
    pub(super) bytes: u64,
}

impl Delays {
    pub(super) fn is_empty(&self) -> bool {
        self.buckets.is_empty()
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
        batch.append_to(delays.buckets.get_mut(&span).expect("it has been added"), due_ms, message);
        delays.count += 1;
        delays.bytes += message.len() as u64;
    }

    pub fn add_bucket(&mut self, key: QueueKey, id: Id, bucket: Bucket, batch: &Batch) {
        let lane = if self[key].is_stored { LaneId::durable } else { LaneId::volatile };
        let (cursor, delays) = (batch.cursor(lane(id, 0)), &mut self.slots[key].delays);
        delays.count += cursor.waiting();
        delays.bytes += cursor.waiting_bytes();
        delays.buckets.insert((bucket.start_ms, Reverse(bucket.level)), cursor);
        self.by_id.insert(id, key);
    }

    /// Takes one step. If nothing is due, this sets the queue's timer.
    pub fn turn_wheel(&mut self, key: QueueKey, env: &mut Env) -> Result<WheelStep, Halt> {
        let Some((&(start_ms, Reverse(level)), first)) = self[key].delays.buckets.first_key_value()
        else {
            return Ok(WheelStep::NothingDue);
        };
        // The clock's reading is rounded down, so only the next one shows that the time has come.
        if first.waiting() > 0 && !self.has_come(key, start_ms + 1, &mut env.timers) {
            return Ok(WheelStep::NothingDue);
        }
        let (delays, batch) = (&mut self.slots[key].delays, &mut env.batch);
        let mut first = delays.buckets.first_entry().expect("there is one");
        let Some(stored) = batch.peek(first.get_mut())? else {
            let spent = first.remove();
            self.drop_bucket(&spent, batch);
            return Ok(WheelStep::Sorted);
        };
        if let Some(shortage) = batch.shortage_for_move(stored.size as usize) {
            return Err(shortage.into());
        }
        let message = batch.read(&stored)?.to_vec();
        batch.remove_next(first.get_mut(), &stored);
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

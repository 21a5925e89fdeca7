//! Delayed messages, in a timer wheel on disk.
//!
//! A *bucket* is a lane of the messages that are due within one span of time: 256^level milliseconds.
//! When its span begins it is sorted into finer buckets, down to those of one millisecond, which are
//! released. So memory holds at most 256 buckets for each level, whatever the number of messages, and a
//! message is rewritten once for each level below its delay.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use plainsail_amqp::wire::Value;
use serde::{Deserialize, Serialize};

use super::dead_letters::Letter;
use super::definitions::Definition;
use super::message::TTL_MS_MAX;
use super::queues::Role;
use super::routing::Route;
use super::timers::Alarm;
use super::{Broker, Message, QueueKey, arguments};
use crate::store::{Cursor, Id, LaneId, Miss};

const LEVEL_BITS: u32 = 8;
const DELAY_HEADER: &str = "x-delay";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct BucketDefinition {
    pub owner: Id,
    start_ms: u64,
    level: u32,
}

/// Of two buckets that start together, the coarser is older.
type Span = (u64, Reverse<u32>);

#[derive(Default)]
pub(super) struct Delays {
    buckets: BTreeMap<Span, Cursor>,
    pub count: u64,
    /// Of whole messages, as a bucket's index does not tell how much of each is body.
    pub bytes: u64,
}

/// How long a message asks an `x-delayed-message` exchange to hold it, if at all.
pub(super) fn asked_for(message: &Message<'_>) -> Option<u64> {
    let millis = match message.edit().header(DELAY_HEADER)? {
        Value::Float(millis) => millis as i64,
        Value::Double(millis) => millis as i64,
        Value::LongString(text) => str::from_utf8(text.as_bytes()).ok()?.parse().ok()?,
        other => arguments::integer(&other)?,
    };
    (millis > 0).then(|| (millis as u64).min(TTL_MS_MAX))
}

impl Broker {
    /// The header's sign is turned, as by RabbitMQ's plugin, so that nothing holds the message again.
    pub(super) fn delay_in_exchange(&mut self, key: QueueKey, message: &Message<'_>) {
        let (delay_ms, mut properties) = (asked_for(message).unwrap_or(0), message.edit());
        let served = Value::LongLongInt(-(delay_ms as i64));
        properties.set_header(DELAY_HEADER, &served).expect("a number fits");
        let message = Message { properties: &properties.encode(), ..*message }.encode();
        self.delay(key, &message, self.timers.wall_ms + delay_ms);
    }

    pub(super) fn delay(&mut self, key: QueueKey, message: &[u8], due_ms: u64) {
        self.put_in_bucket(key, message, due_ms, self.timers.wall_ms);
        self.queues[key].schedule(key, &mut self.agenda);
    }

    fn put_in_bucket(&mut self, key: QueueKey, message: &[u8], due_ms: u64, present_ms: u64) {
        let level = ((due_ms ^ present_ms) | 1).ilog2() / LEVEL_BITS;
        let start_ms = due_ms >> (level * LEVEL_BITS) << (level * LEVEL_BITS);
        let span = (start_ms, Reverse(level));
        if !self.queues[key].delays.buckets.contains_key(&span) {
            let (id, queue) = (self.holdings.store.new_id(), &self.queues[key]);
            let definition = BucketDefinition { owner: queue.id, start_ms, level };
            if queue.is_stored {
                self.write_definition(id, queue.vhost, Definition::Bucket(definition));
            }
            self.add_bucket(id, key, definition);
        }
        let delays = &mut self.queues[key].delays;
        let bucket = delays.buckets.get_mut(&span).expect("it has been added");
        self.holdings.store.append(&[bucket.lane()], due_ms, message);
        bucket.note_appended(message.len());
        delays.count += 1;
        delays.bytes += message.len() as u64;
    }

    pub(super) fn add_bucket(&mut self, id: Id, key: QueueKey, definition: BucketDefinition) {
        let lane = if self.queues[key].is_stored { LaneId::durable } else { LaneId::volatile };
        let (cursor, delays) =
            (self.holdings.store.cursor(lane(id, 0)), &mut self.queues[key].delays);
        delays.count += cursor.waiting();
        delays.bytes += cursor.waiting_bytes();
        delays.buckets.insert((definition.start_ms, Reverse(definition.level)), cursor);
        self.queues_by_id.insert(id, key);
    }

    /// Moves on what is due.
    pub(super) fn release_due(&mut self, key: QueueKey) -> Result<(), Miss> {
        while !self.queues[key].delays.buckets.is_empty() && self.take_a_move(key) {
            let queue = &mut self.queues[key];
            let mut first = queue.delays.buckets.first_entry().expect("there is one");
            let (start_ms, Reverse(level)) = *first.key();
            let store = &mut self.holdings.store;
            // The clock's reading is rounded down, so only the next one shows that the time has come.
            if first.get().waiting() > 0 && start_ms >= self.timers.wall_ms {
                self.timers.ring_by_wall_clock(Alarm::Queue(key), &mut queue.timer, start_ms + 1);
                self.agenda.moves_left += 1;
                break;
            }
            let Some(stored) = store.peek(first.get_mut())? else {
                let spent = first.remove();
                self.drop_bucket(&spent);
                continue;
            };
            if store.shortage_for_move(stored.size as usize).is_some() {
                return Err(Miss::Unsynced);
            }
            let message = store.read(&stored)?.to_vec();
            first.get_mut().advance();
            store.remove(&stored);
            queue.delays.count -= 1;
            queue.delays.bytes -= u64::from(stored.size);
            match level {
                0 => self.release_delayed(key, message),
                _ => self.put_in_bucket(key, &message, stored.stamp, start_ms),
            }
            self.holdings.store.end_batch_if_large();
        }
        Ok(())
    }

    /// An exchange routes by the bindings that it has now.
    fn release_delayed(&mut self, key: QueueKey, message: Vec<u8>) {
        let Role::Delaying(exchange) = self.queues[key].role else {
            self.enqueue(&message, true, &[key]);
            return;
        };
        let (view, mut route) = (Message::view(&message), Route::default());
        self.route_from(exchange, &view, &mut route);
        if route.queues.is_empty() {
            return self.note_unroutable(key, "delayed messages");
        }
        let is_persistent = view.scan().is_persistent();
        self.forward(Letter { message, queues: route.queues }, is_persistent);
    }

    /// Returns how many messages there were.
    pub(super) fn drop_delayed(&mut self, key: QueueKey) -> u64 {
        let delays = std::mem::take(&mut self.queues[key].delays);
        delays.buckets.values().for_each(|bucket| self.drop_bucket(bucket));
        delays.count
    }

    fn drop_bucket(&mut self, bucket: &Cursor) {
        let id = bucket.lane().owner();
        self.holdings.store.drop_lane(bucket.lane());
        if !bucket.lane().is_volatile() {
            self.holdings.store.forget(id);
        }
        self.queues_by_id.remove(&id);
    }
}

//! Handing a message out, and what becomes of it afterwards.

use super::{Front, Queue, Queues, Sight};
use crate::broker::env::{Batch, Env};
use crate::broker::port::{Halt, Outgoing, Wait};
use crate::model::{Item, Kind, QueueKey, Reason, streams};
use crate::store::{Loaded, Miss, Stored};

const DELIVERY_COUNT: &str = "x-delivery-count";

/// How a message that was held ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Acknowledged,
    /// Removed, with no acknowledgement to count.
    Taken,
    Rejected,
    /// Its consumer has refused it for now.
    Requeued,
    /// Its consumer has left.
    Abandoned,
    /// Its round has failed. That counts in every kind of queue, but only toward a limit that the user set.
    RolledBack,
    /// Requeued without counting toward a delivery limit.
    Untried,
}

impl Queue {
    #[inline]
    fn count_delivery(&mut self, redelivered: bool) {
        self.traffic.delivered += 1;
        self.traffic.redelivered += u64::from(redelivered);
    }

    /// The message has not left the backlog yet.
    #[inline]
    fn send<T>(
        &mut self,
        item: &Item,
        redelivered: bool,
        batch: &mut Batch,
        send: impl FnOnce(Outgoing<'_>) -> T,
    ) -> Result<T, Miss> {
        let header = match item {
            Item::Streamed(stored) => Some((streams::OFFSET, stored.number)),
            Item::Stored(stored) if redelivered && self.rules.kind == Kind::Quorum => {
                Some((DELIVERY_COUNT, batch.returns_of(stored).into()))
            }
            _ => None,
        };
        let message = batch.load_to_deliver(item)?;
        self.count_delivery(redelivered);
        let remaining = self.backlog.len().saturating_sub(1);
        Ok(send(Outgoing { message, redelivered, header, remaining }))
    }

    #[inline]
    fn count_held(&mut self, key: QueueKey, item: &Item, env: &mut Env) {
        self.unacked += 1;
        self.unacked_bytes += item.body_bytes();
        env.effort.spend_on_message(item.body_bytes() as usize);
        if self.waitlist.waiting() > 0 {
            env.agenda.schedule_queue(key);
        }
    }
}

impl Queues {
    /// Shows the next message to `send`, and then holds it. After a halt, `send` has not run.
    #[inline]
    pub fn hand_out<T>(
        &mut self,
        key: QueueKey,
        env: &mut Env,
        send: impl FnOnce(Outgoing<'_>) -> T,
    ) -> Result<Option<(Item, T)>, Halt> {
        let queue = &mut self.slots[key];
        // Most queues have all their messages in one place, which spares them the merging.
        if queue.dead_letters.len() == 0 && queue.long_requeues == 0 && !queue.has_to_drop() {
            if let Some(cursor) = queue.backlog.only_lane()
                && let Some(stored) = env.batch.peek(cursor)?
            {
                let (item, redelivered) = (Item::Stored(stored), cursor.was_delivered(&stored));
                let sent = queue.send(&item, redelivered, &mut env.batch, send)?;
                queue.backlog.take_from_only_lane(&item);
                queue.count_held(key, &item, env);
                return Ok(Some((item, sent)));
            }
            if let Some(kept) = queue.backlog.take_if_all_in_memory() {
                let (message, remaining) = (Loaded::whole(&kept.message), queue.backlog.len());
                let sent = send(Outgoing { message, redelivered: false, header: None, remaining });
                queue.count_delivery(false);
                let item = Item::InMemory(kept);
                queue.count_held(key, &item, env);
                return Ok(Some((item, sent)));
            }
        }
        let Some(front) = self.first_fresh(key, env)? else { return Ok(None) };
        let sent = self.slots[key].send(&front.item, front.redelivered, &mut env.batch, send);
        if let (Err(Miss::Unsynced), Item::Stored(stored)) = (&sent, &front.item)
            && env.batch.has_synced(stored)
        {
            env.effort.spend(2 * self.slots[key].backlog.expect_deliveries(&mut env.batch));
        }
        let sent = sent?;
        Ok(Some((self.hold(key, front, env), sent)))
    }

    /// Like `hand_out`, for a stream's message, which stays in the stream.
    pub fn hand_out_streamed<T>(
        &mut self,
        key: QueueKey,
        message: Stored,
        env: &mut Env,
        send: impl FnOnce(Outgoing<'_>) -> T,
    ) -> Result<(Item, T), Halt> {
        let (queue, item) = (&mut self.slots[key], Item::Streamed(message));
        let sent = queue.send(&item, false, &mut env.batch, send)?;
        queue.count_held(key, &item, env);
        Ok((item, sent))
    }

    /// Takes what `first_fresh` has just returned out of the backlog. The caller has to `release` it.
    #[inline]
    pub fn hold(&mut self, key: QueueKey, front: Front, env: &mut Env) -> Item {
        self.slots[key].count_held(key, &front.item, env);
        self.slots[key].backlog.take(front)
    }

    /// Like `hold`, and counts it as delivered.
    pub fn hold_pulled(&mut self, key: QueueKey, front: Front, env: &mut Env) -> Item {
        self.note_reader(key, env);
        env.batch.note_delivery(&front.item);
        self.slots[key].count_delivery(front.redelivered);
        self.hold(key, front, env)
    }

    /// Takes a message that `Backlog::look` has returned from its place, if it still waits there. The
    /// caller has to `release` it as taken, before anything else is asked of this queue's backlog.
    pub fn hold_if_waiting(&mut self, key: QueueKey, sight: &Sight, env: &mut Env) -> Option<Item> {
        let item = self.slots[key].backlog.take_if_waiting(sight, &mut env.batch)?;
        self.slots[key].count_held(key, &item, env);
        Some(item)
    }

    /// A requeue that takes several turns keeps the queue from handing out, or later messages would
    /// overtake those that are yet to come back. The queue may be gone.
    pub fn begin_long_requeue(&mut self, key: QueueKey) {
        if let Some(queue) = self.slots.get_mut(key) {
            queue.long_requeues += 1;
        }
    }

    pub fn end_long_requeue(&mut self, key: QueueKey, env: &mut Env) {
        if let Some(queue) = self.slots.get_mut(key) {
            queue.long_requeues -= 1;
            env.agenda.schedule_queue(key);
            env.agenda.wake(Wait::Queue(key));
        }
    }

    /// The queue may be gone.
    #[inline]
    pub fn release(&mut self, key: QueueKey, item: Item, fate: Fate, env: &mut Env) {
        let Some(queue) = self.slots.get_mut(key) else { return self.memory.forget(&item) };
        queue.unacked -= 1;
        queue.note_release(&item, fate, env.timers.wall_ms());
        queue.unacked_bytes -= item.body_bytes();
        self.untidy.note(key, &mut queue.is_untidy, &mut env.timers);
        match fate {
            Fate::Acknowledged | Fate::Taken => {
                queue.traffic.acknowledged += u64::from(fate == Fate::Acknowledged);
                self.memory.remove(item, &mut env.batch);
            }
            Fate::Rejected => self.discard(key, item, Reason::Rejected, env),
            _ => self.requeue(key, item, fate, env),
        }
    }

    fn requeue(&mut self, key: QueueKey, mut item: Item, fate: Fate, env: &mut Env) {
        let queue = &mut self.slots[key];
        env.agenda.schedule_queue(key);
        let (counts, is_limited) = match fate {
            Fate::RolledBack => (true, !queue.rules.is_delivery_limit_default),
            _ => (fate != Fate::Untried && queue.rules.kind == Kind::Quorum, true),
        };
        if !counts {
            return queue.backlog.requeue(item, &env.batch);
        }
        env.batch.count_requeue(&mut item);
        let requeues = u64::from(env.batch.requeues_of(&item));
        match queue.rules.delivery_limit.filter(|_| is_limited) {
            Some(most) if requeues > most => self.discard(key, item, Reason::DeliveryLimit, env),
            // Nothing else would keep a message that always fails from holding up the rest.
            None if fate == Fate::Requeued => queue.backlog.requeue_last(item, &env.batch),
            _ => queue.backlog.requeue(item, &env.batch),
        }
    }
}

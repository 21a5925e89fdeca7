//! Messages that leave a queue because it is too long or they are too old, and queues that go unused.

use super::backlog::{Front, Item};
use super::dead_letters::Reason;
use super::rules::Kind;
use super::timers::Alarm;
use super::{Broker, QueueKey};
use crate::store::Miss;

/// How long a message with a TTL of 0 may wait for the disk on its way to a consumer that is ready.
const SYNC_ALLOWANCE_MS: u64 = 10_000;

impl Broker {
    /// The first message that is still fit to be delivered.
    #[inline]
    pub(super) fn first_fresh(&mut self, key: QueueKey) -> Result<Option<Front>, Miss> {
        loop {
            let queue = &mut self.queues[key];
            queue.check_room_for_dead()?;
            let Some(front) = queue.backlog.front(&mut self.holdings.store)? else {
                if queue.waitlist.waiting() > 0 && self.admit_one_waitlisted(key)? {
                    continue;
                }
                return Ok(None);
            };
            // Only a new message may go straight to a consumer when there is no room for it.
            if queue.has_to_drop()
                && queue.rules.kind == Kind::Classic
                && queue.backlog.has_returned()
            {
                self.discard_front(key, front, Reason::MaxLength);
                continue;
            }
            if front.expiry_ms.is_none_or(|expiry| {
                expiry > self.timers.wall_ms
                    || (queue.backlog.is_for_now_only(&front)
                        && expiry + SYNC_ALLOWANCE_MS > self.timers.wall_ms)
            }) {
                return Ok(Some(front));
            }
            self.discard_front(key, front, Reason::Expired);
        }
    }

    /// Drops messages until the queue is within its limits, and sets its timer for the next expiry.
    /// Call it once consumers have had what they can take.
    #[inline]
    pub(super) fn enforce_limits(&mut self, key: QueueKey) -> Result<(), Miss> {
        let pinned_from = self.first_offset_in_use(key);
        let is_free = |front: &Front| !matches!(&front.item, Item::Stored(stored) if stored.number >= pinned_from);
        // An expired message must not be delivered, but retention can afford to be sure of the time.
        let doubt_ms = match self.queues[key].rules.is_stream() {
            true => self.timers.wall_ms - self.timers.certain_ms,
            false => 0,
        };
        while let queue = &mut self.queues[key]
            && let Some(front) = queue.backlog.first_to_expire(&mut self.holdings.store)?
            && let Some(expiry) = front.expiry_ms.filter(|_| is_free(&front))
        {
            let expiry = expiry.saturating_add(doubt_ms);
            if expiry > self.timers.wall_ms {
                self.timers.ring_by_wall_clock(Alarm::Queue(key), &mut queue.timer, expiry);
                break;
            }
            queue.check_room_for_dead()?;
            self.discard_front(key, front, Reason::Expired);
        }
        while let queue = &mut self.queues[key]
            && let Some(expiry) = queue.backlog.first_given_back_expiry_ms()
        {
            if expiry > self.timers.wall_ms {
                self.timers.ring_by_wall_clock(Alarm::Queue(key), &mut queue.timer, expiry);
                break;
            }
            queue.check_room_for_dead()?;
            let item = queue.backlog.take_given_back_to_expire();
            self.discard(key, item, Reason::Expired);
        }
        if self.queues[key].counts_bodies() {
            self.queues[key].backlog.measure(&mut self.holdings.store)?;
        }
        while let queue = &mut self.queues[key]
            && queue.has_to_drop()
            && let Some(front) = queue.backlog.front(&mut self.holdings.store)?.filter(is_free)
        {
            queue.check_room_for_dead()?;
            self.discard_front(key, front, Reason::MaxLength);
        }
        Ok(())
    }

    fn discard_front(&mut self, key: QueueKey, front: Front, reason: Reason) {
        let item = self.queues[key].backlog.take(front);
        self.discard(key, item, reason);
    }

    /// Puts off the queue's expiry.
    pub(super) fn note_used(&mut self, key: QueueKey) {
        let queue = &mut self.queues[key];
        queue.last_used = self.timers.now;
        if let Some(lease) = queue.rules.expires {
            self.timers.ring_by(Alarm::Queue(key), &mut queue.timer, self.timers.now + lease);
        }
    }

    /// Tells whether the queue is due to be deleted unasked. If it will be later, this sets its timer.
    #[inline]
    pub(super) fn has_ended(&mut self, key: QueueKey) -> bool {
        let queue = &mut self.queues[key];
        if !queue.consumers.is_empty() || !queue.transactions.is_empty() {
            return false;
        }
        // An exclusive queue locks its name, so it does not wait for what may never come.
        let gives_up = queue.is_burial_stuck && queue.owner.is_some();
        if !queue.doomed.is_empty() && !gives_up {
            return false;
        }
        let Some(lease) = queue.rules.expires.filter(|_| !queue.is_abandoned) else {
            return queue.is_abandoned;
        };
        let end = queue.last_used + lease;
        let has_expired = queue.grace.has_run_out(end, self.timers.now);
        if !has_expired {
            self.timers.ring_by(Alarm::Queue(key), &mut queue.timer, queue.grace.after(end));
        }
        has_expired
    }
}

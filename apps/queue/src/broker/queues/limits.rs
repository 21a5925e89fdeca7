//! Messages that leave a queue because it is too long or they are too old, and queues that go unused.

use std::time::{Duration, Instant};

use super::{Chore, Front, Queues};
use crate::broker::env::{Alarm, Env, Timers};
use crate::broker::port::{Halt, Wait};
use crate::model::{Item, Kind, QueueKey, Reason};

/// How long a message with a TTL of 0 may wait for the disk on its way to a consumer that is ready.
const SYNC_ALLOWANCE_MS: u64 = 10_000;
/// After a read has failed. Nobody else would prompt a queue to move its delayed or expired messages.
const READ_RETRY_PAUSE: Duration = Duration::from_secs(5);

#[inline]
fn expiry_of(front: &Front, timers: &Timers) -> Option<u64> {
    front.expiry_ms.map(|expiry_ms| timers.expiry_ms(front.item.arrival_ms(), expiry_ms))
}

impl Queues {
    /// The first message that is still fit to be delivered.
    #[inline]
    pub fn first_fresh(&mut self, key: QueueKey, env: &mut Env) -> Result<Option<Front>, Halt> {
        let now_ms = env.timers.wall_ms();
        loop {
            let queue = &mut self.slots[key];
            queue.dead_letters.check_room(key)?;
            if queue.long_requeues > 0 {
                return Err(Wait::Queue(key).into());
            }
            let Some(front) = queue.backlog.front(&mut env.batch)? else {
                if self.admit_waitlisted(key, env)? {
                    continue;
                }
                return Ok(None);
            };
            // Only a new message may go straight to a consumer when there is no room for it.
            let is_over = queue.has_to_drop();
            queue.owes_drops &= is_over;
            if queue.owes_drops
                || (is_over && queue.rules.kind == Kind::Classic && queue.backlog.has_requeued())
            {
                self.discard_front(key, front, Reason::MaxLength, env)?;
                continue;
            }
            let expiry_ms = expiry_of(&front, &env.timers);
            if expiry_ms.is_none_or(|expiry| {
                expiry > now_ms
                    || (queue.backlog.is_for_now_only(&front)
                        && expiry + SYNC_ALLOWANCE_MS > now_ms)
            }) {
                return Ok(Some(front));
            }
            // While the clock may be wrong, it is neither delivered nor dropped.
            if expiry_ms.is_some_and(|expiry| !self.has_come(key, expiry, &mut env.timers)) {
                return Ok(None);
            }
            self.discard_front(key, front, Reason::Expired, env)?;
        }
    }

    /// Drops messages until the queue is within its limits, and sets its timer for the next expiry.
    /// A stream keeps all from the offset `keep_from`.
    #[inline]
    pub fn enforce_limits(
        &mut self,
        key: QueueKey,
        keep_from: u64,
        env: &mut Env,
    ) -> Result<(), Halt> {
        let may_go =
            |front: &Front| !matches!(&front.item, Item::Stored(it) if it.number >= keep_from);
        // An expired message must not be delivered, but retention can afford to be sure of the time.
        let doubt_ms = if self[key].rules.is_stream() { env.timers.doubt_ms() } else { 0 };
        while let Some(front) = self.slots[key].backlog.first_to_expire(&mut env.batch)?
            && let Some(expiry) = expiry_of(&front, &env.timers).filter(|_| may_go(&front))
            && self.has_come(key, expiry.saturating_add(doubt_ms), &mut env.timers)
        {
            self.discard_front(key, front, Reason::Expired, env)?;
        }
        while let Some((arrival, expiry)) = self.slots[key].backlog.first_requeued_to_expire()
            && self.has_come(key, env.timers.expiry_ms(arrival, expiry), &mut env.timers)
        {
            env.effort.check()?;
            self[key].dead_letters.check_room(key)?;
            let item = self.slots[key].backlog.take_requeued_to_expire();
            self.discard(key, item, Reason::Expired, env);
        }
        // Without a limit in bytes the sum is only for reports, and holds nothing up.
        let measured = self.slots[key].backlog.measure(&mut env.batch);
        if self[key].counts_bodies() {
            measured?;
        }
        while self[key].has_to_drop()
            && let Some(front) = self.slots[key].backlog.front(&mut env.batch)?.filter(may_go)
        {
            self.discard_front(key, front, Reason::MaxLength, env)?;
        }
        // A stream's readers may have been waiting for this.
        if std::mem::take(&mut self.slots[key].owes_drops) {
            env.agenda.schedule_queue(key);
        }
        Ok(())
    }

    /// If the time has not come, it has the queue looked at when it does.
    pub(super) fn has_come(&mut self, key: QueueKey, time_ms: u64, timers: &mut Timers) -> bool {
        let has_come = timers.has_come(time_ms);
        if !has_come {
            timers.ring_by_wall_clock(Alarm::Queue(key), &mut self.slots[key].timer, time_ms);
        }
        has_come
    }

    fn discard_front(
        &mut self,
        key: QueueKey,
        front: Front,
        why: Reason,
        env: &mut Env,
    ) -> Result<(), Halt> {
        env.effort.check()?;
        self[key].dead_letters.check_room(key)?;
        let item = self.slots[key].backlog.take(front);
        self.discard(key, item, why, env);
        Ok(())
    }

    /// Has the queue looked at by then.
    pub fn wake_by(&mut self, key: QueueKey, moment: Instant, timers: &mut Timers) {
        timers.ring_by(Alarm::Queue(key), &mut self.slots[key].timer, moment);
    }

    pub fn timer_rang(&mut self, key: QueueKey, env: &mut Env) {
        self.slots[key].timer = None;
        env.agenda.schedule_queue(key);
    }

    /// After a read has failed. That has the queue looked at too, so without a pause for the chore, if
    /// it was one, two would set each other off for ever.
    pub fn retry_read_later(&mut self, key: QueueKey, chore: Option<Chore>, timers: &mut Timers) {
        let end = timers.now() + READ_RETRY_PAUSE;
        if let Some(chore) = chore {
            self.slots[key].chore_pauses[chore as usize] = Some(end);
        }
        self.wake_by(key, end, timers);
    }

    #[inline]
    pub fn is_paused(&mut self, key: QueueKey, chore: Chore, timers: &mut Timers) -> bool {
        let end = self[key].chore_pauses[chore as usize].filter(|&end| end > timers.now());
        end.map(|end| self.wake_by(key, end, timers)).is_some()
    }

    /// Puts off the queue's expiry.
    pub fn note_used(&mut self, key: QueueKey, timers: &mut Timers) {
        self.slots[key].last_used = timers.now();
        if let Some(expires) = self[key].rules.expires {
            self.wake_by(key, timers.now() + expires, timers);
        }
    }

    pub fn set_abandoned(&mut self, key: QueueKey, is_abandoned: bool) {
        self.slots[key].is_abandoned = is_abandoned;
    }

    /// Tells whether a queue that nobody uses is due to be deleted. If it will be, this sets its timer.
    #[inline]
    pub fn has_ended(&mut self, key: QueueKey, timers: &mut Timers) -> bool {
        let queue = &mut self.slots[key];
        // An exclusive queue locks its name, so it does not wait for what may never come.
        let gives_up = queue.dead_letters.are_stuck() && queue.owner.is_some();
        if queue.dead_letters.len() > 0 && !gives_up {
            return false;
        }
        let Some(expires) = queue.rules.expires.filter(|_| !queue.is_abandoned) else {
            return queue.is_abandoned;
        };
        let end = queue.last_used + expires;
        let has_expired = queue.grace.has_run_out(end, timers.now());
        if !has_expired {
            timers.ring_by(Alarm::Queue(key), &mut queue.timer, queue.grace.after(end));
        }
        has_expired
    }

    /// When the oldest message arrived, unless that has to be looked up on disk first.
    pub fn oldest_arrival_ms(&mut self, key: QueueKey, env: &mut Env) -> Option<u64> {
        self.slots[key].backlog.oldest_arrival_ms(&mut env.batch).ok()?
    }

    /// Whether any of its messages will expire, with the same proviso.
    pub fn has_expiring(&mut self, key: QueueKey, env: &mut Env) -> Option<bool> {
        Some(self.slots[key].backlog.first_to_expire(&mut env.batch).ok()?.is_some())
    }
}

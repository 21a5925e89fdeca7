//! Adding a message to the queues that it has been routed to.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{Queues, Role};
use crate::broker::env::Env;
use crate::model::{Level, Message, Overflow, QueueKey, Stamp};

impl Queues {
    /// Whether `enqueue` would write to the log.
    #[inline]
    pub fn needs_log(&self, message: &[u8], is_persistent: bool, keys: &[QueueKey]) -> bool {
        keys.iter().filter_map(|&key| self.get(key)).any(|queue| {
            queue.keeps_durably(is_persistent)
                || !self.memory.may_keep(message)
                || !queue.backlog.has_memory_for(message, keys.len(), &self.memory)
                || matches!(queue.role, Role::Delaying(_))
                || queue.rules.overflow == Overflow::RefuseAndDeadLetter
        })
    }

    /// A queue that would refuse its share of these messages.
    pub fn first_without_room<'a>(
        &self,
        additions: impl Iterator<Item = (QueueKey, &'a [u8])>,
    ) -> Option<QueueKey> {
        let is_bounded = |key| self.get(key).is_some_and(|queue| queue.rules.refuses_overflow());
        let mut totals = BTreeMap::<_, (u64, u64)>::new();
        for (key, message) in additions.filter(|&(key, _)| is_bounded(key)) {
            let (count, bytes) = totals.entry(key).or_default();
            *count += 1;
            *bytes += Message::view(message).body.len() as u64;
        }
        let full =
            totals.into_iter().find(|&(key, (count, bytes))| self[key].refuses(count, bytes));
        full.map(|(key, _)| key)
    }

    /// Adds the message to those of the queues that still exist, and tells whether any keeps it
    /// durably. Its bytes go to the log once for all queues in which it expires at the same time.
    #[inline]
    pub fn enqueue(
        &mut self,
        message: &Bytes,
        is_persistent: bool,
        keys: &[QueueKey],
        env: &mut Env,
    ) -> bool {
        let (view, now_ms) = (Message::view(message), env.timers.wall_ms());
        let (own_ttl_ms, arrival) = (view.ttl_ms(), Stamp::new(now_ms, message));
        let (mut own_copy, mut priority, mut is_durable) = (None, None, false);
        let (mut lanes, mut expiring) = (std::mem::take(&mut self.lanes), Vec::new());
        env.effort.spend_on_message(message.len());
        env.effort.spend(keys.len());
        self.keep_pace(keys);
        let may_keep = self.memory.may_keep(message);
        for &key in keys {
            let Some(queue) = self.slots.get_mut(key) else { continue };
            let is_durable_here = queue.keeps_durably(is_persistent);
            is_durable |= is_durable_here;
            if let Role::Delaying(_) = queue.role {
                self.delay(key, &view.with_delay_served(), view.delay_ms().unwrap_or(0), env);
                continue;
            }
            queue.note_arrival(now_ms);
            let (rules, mut place) = (&queue.rules, (Level::PLAIN, arrival));
            if rules.max_priority > 0 || (own_ttl_ms.is_some() && !rules.is_stream()) {
                let priority = *priority.get_or_insert_with(|| view.scan().priority.unwrap_or(0));
                let ttl_ms = own_ttl_ms.map(|own| own.min(rules.max_age_ms.unwrap_or(own)));
                let stamp = Stamp::new(now_ms + ttl_ms.unwrap_or(0), message);
                place = (Level::new(rules.rank(priority), ttl_ms), stamp);
            }
            if !is_durable_here
                && may_keep
                && queue.backlog.has_memory_for(message, 1, &self.memory)
            {
                let copy = || self.memory.keep(message);
                // Sharing costs a second allocation.
                let copy = match keys.len() {
                    1 => copy(),
                    _ => own_copy.get_or_insert_with(copy).clone(),
                };
                queue.backlog.push_in_memory(copy, place, &mut self.memory, &env.batch);
            } else {
                match queue.backlog.push_stored(message.len(), place, is_durable_here, &env.batch) {
                    lane if place.1 == arrival => lanes.push(lane),
                    lane => expiring.push((place.1, lane)),
                }
            }
            queue.traffic.published += 1;
            env.agenda.schedule_queue(key);
        }
        if !lanes.is_empty() {
            env.batch.append_shared(&lanes, arrival.0, message);
        }
        expiring.sort_unstable();
        for alike in expiring.chunk_by(|one, next| one.0 == next.0) {
            lanes.clear();
            lanes.extend(alike.iter().map(|&(_, lane)| lane));
            env.batch.append_shared(&lanes, alike[0].0.0, message);
        }
        lanes.clear();
        self.lanes = lanes;
        is_durable
    }
}

//! Adding a message to the queues that it has been routed to.

use bytes::Bytes;

use super::backlog::{Level, Stamp};
use super::queues::Role;
use super::rules::Overflow;
use super::{Broker, Message, QueueKey};

impl Broker {
    /// Whether `enqueue` would write to the log.
    #[inline]
    pub(super) fn needs_log(
        &self,
        message: &[u8],
        is_persistent: bool,
        queues: &[QueueKey],
    ) -> bool {
        queues.iter().filter_map(|&key| self.queues.get(key)).any(|queue| {
            queue.keeps_durably(is_persistent)
                || !queue.backlog.has_memory_for(message, queues.len(), &self.holdings)
                || matches!(queue.role, Role::Delaying(_))
                || queue.rules.overflow == Overflow::RefuseAndDeadLetter
        })
    }

    /// Adds the message to those of `queues` that still exist, and tells whether any keeps it
    /// durably. Its bytes go to the log once for all queues in which it expires at the same time.
    #[inline]
    pub(super) fn enqueue(
        &mut self,
        message: &[u8],
        is_persistent: bool,
        queues: &[QueueKey],
    ) -> bool {
        let (view, now_ms) = (Message::view(message), self.timers.wall_ms);
        let (own_ttl_ms, arrival) = (view.ttl_ms(), Stamp::new(now_ms, message));
        let (mut own_copy, mut priority, mut is_durable) = (None, None, false);
        let (mut lanes, mut expiring) = (std::mem::take(&mut self.scratch.lanes), Vec::new());
        for &key in queues {
            let Some(queue) = self.queues.get_mut(key) else { continue };
            let is_durable_here = queue.keeps_durably(is_persistent);
            is_durable |= is_durable_here;
            if let Role::Delaying(_) = queue.role {
                self.delay_in_exchange(key, &view);
                continue;
            }
            let (rules, mut place) = (&queue.rules, (Level::PLAIN, arrival));
            if rules.max_priority > 0 || (own_ttl_ms.is_some() && !rules.is_stream()) {
                let priority = *priority.get_or_insert_with(|| view.scan().priority.unwrap_or(0));
                let ttl_ms = own_ttl_ms.map(|own| own.min(rules.max_age_ms.unwrap_or(own)));
                let stamp = Stamp::new(now_ms + ttl_ms.unwrap_or(0), message);
                place = (Level::new(rules.rank(priority), ttl_ms), stamp);
            }
            if !is_durable_here && queue.backlog.has_memory_for(message, 1, &self.holdings) {
                // Copied, or one small message would keep its whole batch of commands in memory.
                let copy = || Bytes::copy_from_slice(message);
                // Sharing costs a second allocation.
                let copy = if queues.len() == 1 {
                    copy()
                } else {
                    own_copy.get_or_insert_with(copy).clone()
                };
                queue.backlog.push_in_memory(copy, place, &mut self.holdings);
            } else {
                let store = &self.holdings.store;
                match queue.backlog.push_stored(message.len(), place, is_durable_here, store) {
                    lane if place.1 == arrival => lanes.push(lane),
                    lane => expiring.push((place.1, lane)),
                }
            }
            queue.traffic.published += 1;
            queue.schedule(key, &mut self.agenda);
        }
        if !lanes.is_empty() {
            self.holdings.store.append(&lanes, arrival.0, message);
        }
        expiring.sort_unstable();
        for alike in expiring.chunk_by(|one, next| one.0 == next.0) {
            lanes.clear();
            lanes.extend(alike.iter().map(|&(_, lane)| lane));
            self.holdings.store.append(&lanes, alike[0].0.0, message);
        }
        lanes.clear();
        self.scratch.lanes = lanes;
        is_durable
    }
}

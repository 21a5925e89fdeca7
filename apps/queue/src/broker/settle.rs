//! What becomes of a delivery: acknowledged, discarded or requeued.

use super::backlog::Item;
use super::dead_letters::Reason;
use super::publish::Mode;
use super::rules::Kind;
use super::sessions::Outcome;
use super::unacked::Delivery;
use super::{Broker, Error, QueueKey, Reply, SessionKey, Verdict};

impl Broker {
    #[inline]
    pub(super) fn settle(
        &mut self,
        key: SessionKey,
        tag: u64,
        multiple: bool,
        verdict: Verdict,
    ) -> Result<Outcome, Error> {
        let unknown = || Error::precondition(format!("unknown delivery tag {tag}"));
        let unacked = &mut self.sessions[key].state.unacked;
        if !multiple {
            let delivery = unacked.take(tag).ok_or_else(unknown)?;
            self.stage_or_apply(key, delivery, verdict);
        } else if tag == 0 || unacked.contains(tag) {
            let last = if tag == 0 { u64::MAX } else { tag };
            while let Some(delivery) = self.sessions[key].state.unacked.take_oldest(last) {
                self.stage_or_apply(key, delivery, verdict);
            }
        } else {
            return Err(unknown());
        }
        Ok(Outcome::Silent)
    }

    /// Requeues everything that the session has not settled.
    pub(super) fn recover(&mut self, key: SessionKey, verdict: Verdict) -> Outcome {
        while let Some(delivery) = self.sessions[key].state.unacked.take_oldest(u64::MAX) {
            self.apply_verdict(key, delivery, verdict);
        }
        Outcome::Reply(Reply::Done)
    }

    #[inline]
    fn stage_or_apply(&mut self, key: SessionKey, delivery: Delivery, verdict: Verdict) {
        match &mut self.sessions[key].state.mode {
            Mode::Transactions(staged) => staged.verdicts.push((delivery, verdict)),
            _ => self.apply_verdict(key, delivery, verdict),
        }
    }

    #[inline]
    pub(super) fn apply_verdict(&mut self, key: SessionKey, delivery: Delivery, verdict: Verdict) {
        let Delivery { queue: queue_key, item, .. } = delivery;
        self.sessions[key].state.has_written |=
            item.is_durable() && matches!(verdict, Verdict::Ack | Verdict::Discard);
        // The management API gets messages only to show them.
        let is_attempt = || self.links[self.sessions[key].link].client.connection.is_some();
        if let Some(queue) = self.queues.get_mut(queue_key) {
            queue.unacked -= 1;
            match verdict {
                Verdict::Ack => {
                    queue.traffic.acknowledged += 1;
                    self.holdings.remove(item);
                }
                Verdict::Discard => self.discard(queue_key, item, Reason::Rejected),
                _ if is_attempt() => self.requeue(queue_key, item, verdict),
                Verdict::Requeue | Verdict::Abandon => {
                    queue.backlog.give_back(item);
                    queue.schedule(queue_key, &mut self.agenda);
                }
            }
        } else {
            self.holdings.forget(&item);
        }

        let session = &mut self.sessions[key];
        let link = session.link;
        self.links[link].unacked -= 1;
        if let Some(consumer) = delivery.consumer {
            session.state.consumed -= 1;
            self.consumer_settled(consumer);
            self.unstall_session(key);
        }
        self.unstall_link(link);
    }

    fn requeue(&mut self, key: QueueKey, item: Item, verdict: Verdict) {
        let (queue, store) = (&mut self.queues[key], &mut self.holdings.store);
        if let (Kind::Quorum, Item::Stored(stored)) = (queue.rules.kind, &item) {
            store.note_returned(stored);
            match queue.rules.delivery_limit {
                Some(most) if u64::from(store.returns_of(stored)) > most => {
                    return self.discard(key, item, Reason::DeliveryLimit);
                }
                // Nothing else would keep a message that always fails from holding up the rest.
                None if verdict == Verdict::Requeue => queue.backlog.requeue_last(item, store),
                _ => queue.backlog.give_back(item),
            }
        } else {
            queue.backlog.give_back(item);
        }
        queue.schedule(key, &mut self.agenda);
    }
}

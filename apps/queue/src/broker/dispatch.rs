//! Handing messages out, to consumers in turn and to `Get`.

use std::time::{Duration, Instant};

use super::backlog::{Front, Item};
use super::consumers::Consumer;
use super::rules::Kind;
use super::sessions::{Outcome, Pause};
use super::timers::Alarm;
use super::unacked::Delivery;
use super::{
    Broker, ConsumerKey, Error, Fault, Notice, Origin, QueueKey, Reply, SessionKey, streams,
};
use crate::store::Miss;

/// Deliveries from one queue before the next has its turn.
pub(super) const QUANTUM: usize = 64;
/// After a read has failed. Nobody else would prompt a queue to move its delayed or expired messages.
const READ_RETRY_PAUSE: Duration = Duration::from_secs(5);
const DELIVERY_COUNT: &str = "x-delivery-count";

/// What a queue does unasked, and has to read messages for.
#[derive(Clone, Copy)]
enum Chore {
    Release,
    Bury,
    Limit,
    Admit,
}

/// For each `Chore` that has met an unreadable message, when to try it again.
#[derive(Default)]
pub(super) struct ChorePauses([Option<Instant>; 4]);

impl Broker {
    pub(super) fn dispatch_scheduled_queues(&mut self) {
        while let Some(key) = self.agenda.queues.pop_front() {
            let Some(queue) = self.queues.get_mut(key) else { continue };
            queue.is_scheduled = false;
            let getters = std::mem::take(&mut queue.getters);
            self.agenda.sessions.extend(&getters);
            match self.attend(key) {
                Ok(true) => self.queues[key].schedule(key, &mut self.agenda),
                Ok(false) => {}
                // What it has yet to read may turn out to be dead letters.
                Err(miss @ (Miss::Fetching | Miss::Unsynced)) => {
                    let _ = self.await_message(key, miss);
                    continue;
                }
                Err(miss) => {
                    if let Err(error) = self.await_message(key, miss) {
                        self.fail_takers(key, getters, &error);
                    }
                }
            }
            if self.has_ended(key) {
                self.remove_queue(key);
            }
        }
    }

    /// Does all that is due in one queue, and tells whether there may be more of it now.
    fn attend(&mut self, key: QueueKey) -> Result<bool, Miss> {
        // Messages that are ready go out whatever becomes of the delayed and the dead.
        for moved in [self.do_chore(key, Chore::Release), self.do_chore(key, Chore::Bury)] {
            let _ = moved.or_else(|miss| self.await_message(key, miss));
        }
        self.serve_pullers(key);
        Ok(match self.queues[key].rules.is_stream() {
            true => {
                let fed = self.dispatch_stream(key);
                if let Err(miss) = self.do_chore(key, Chore::Limit) {
                    let _ = self.await_message(key, miss);
                }
                fed?
            }
            false if self.dispatch(key)? => true,
            false => {
                self.do_chore(key, Chore::Limit)?;
                if let Err(miss) = self.do_chore(key, Chore::Admit) {
                    let _ = self.await_message(key, miss);
                }
                false
            }
        })
    }

    /// A failed read has the queue dispatched too, so without a pause two would set each other off for ever.
    #[inline]
    fn do_chore(&mut self, key: QueueKey, chore: Chore) -> Result<(), Miss> {
        let queue = &mut self.queues[key];
        if let Some(end) = queue.chore_pauses.0[chore as usize].filter(|&end| end > self.timers.now)
        {
            self.timers.ring_by(Alarm::Queue(key), &mut queue.timer, end);
            return Ok(());
        }
        let done = match chore {
            Chore::Release => self.release_due(key),
            Chore::Bury => self.bury(key),
            Chore::Limit => self.enforce_limits(key),
            Chore::Admit => self.admit_waitlisted(key),
        };
        if let Err(Miss::Unreadable(_)) = done {
            let end = self.timers.now + READ_RETRY_PAUSE;
            self.queues[key].chore_pauses.0[chore as usize] = Some(end);
        }
        done
    }

    /// Whether the turn has time for one more move between queues. If not, this queue gets the next.
    pub(super) fn take_a_move(&mut self, key: QueueKey) -> bool {
        let Some(left) = self.agenda.moves_left.checked_sub(1) else {
            self.timers.ring_by(Alarm::Queue(key), &mut self.queues[key].timer, self.timers.now);
            return false;
        };
        self.agenda.moves_left = left;
        true
    }

    fn dispatch(&mut self, key: QueueKey) -> Result<bool, Miss> {
        for served in 0..QUANTUM {
            let Some(consumer) = self.queues[key].rotation.front() else { break };
            if self.queues[key].backlog.len() == 0 {
                break;
            }
            if !self.admit_or_stall(consumer) {
                self.queues[key].rotation.pop_front();
                return Ok(true);
            }
            let Consumer { session, auto_ack, .. } = self.consumers[consumer];
            let queue = &mut self.queues[key];
            queue.check_room_for_dead()?;
            if let Some(cursor) = queue.backlog.only_lane()
                && let Some(stored) = self.holdings.store.peek(cursor)?
            {
                let (item, redelivered) = (Item::Stored(stored), cursor.was_delivered(&stored));
                let tag = self.send_message(key, &item, redelivered, session, Some(consumer))?;
                self.queues[key].backlog.take_from_only_lane(&item);
                self.note_sent(key, item, tag, session, Some(consumer), auto_ack);
            } else if let Some(item) = queue.backlog.take_if_all_in_memory() {
                let sent = self.send_message(key, &item, false, session, Some(consumer));
                self.note_sent(
                    key,
                    item,
                    sent.expect("it is in memory"),
                    session,
                    Some(consumer),
                    auto_ack,
                );
            } else {
                let Some(front) = self.first_fresh(key)? else { break };
                self.hand_over(key, front, session, Some(consumer), auto_ack)?;
            }
            self.queues[key].rotation.advance();
            if served + 1 == QUANTUM || self.has_just_run_out(consumer) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the consumer used up room that it shares with other queues. They then have to stall
    /// before this queue does, or it would be first in line every time.
    fn has_just_run_out(&self, consumer: ConsumerKey) -> bool {
        let session = &self.sessions[self.consumers[consumer].session];
        let limit = usize::from(session.state.shared_prefetch);
        (limit > 0 && session.state.consumed >= limit)
            || !self.links[session.link].takes_deliveries()
    }

    pub(super) fn get(
        &mut self,
        key: SessionKey,
        queue: &str,
        auto_ack: bool,
    ) -> Result<Outcome, Error> {
        let queue = self.usable_queue(key, queue)?;
        self.refuse_for_stream(queue, "basic.get")?;
        let rules = &self.queues[queue].rules;
        if rules.kind == Kind::Quorum && rules.has_single_active_consumer {
            let text = format!(
                "cannot obtain access to locked {}. basic.get operations are not supported by quorum \
                 queues with single active consumer",
                self.describe_queue(queue)
            );
            return Err(Error::new(Fault::ResourceLocked, text));
        }
        self.note_used(queue);
        if !self.links[self.sessions[key].link].is_listening() {
            return Ok(Outcome::Silent);
        }
        let got = self.first_fresh(queue).and_then(|front| match front {
            Some(front) => {
                self.hand_over(queue, front, key, None, auto_ack).map(|()| Outcome::Silent)
            }
            None => Ok(Outcome::Reply(Reply::Done)),
        });
        if got.is_ok() {
            self.queues[queue].note_room(queue, &mut self.agenda);
        }
        got.or_else(|miss| self.stall_for(key, queue, miss))
    }

    /// Has the session try again once the message that it missed may be there.
    pub(super) fn stall_for(
        &mut self,
        key: SessionKey,
        queue: QueueKey,
        miss: Miss,
    ) -> Result<Outcome, Error> {
        self.await_message(queue, miss)?;
        self.queues[queue].getters.push(key);
        Ok(Outcome::Stalled)
    }

    /// Changes nothing after a miss.
    #[inline]
    fn hand_over(
        &mut self,
        queue_key: QueueKey,
        front: Front,
        session: SessionKey,
        consumer: Option<ConsumerKey>,
        auto_ack: bool,
    ) -> Result<(), Miss> {
        let tag =
            self.send_message(queue_key, &front.item, front.redelivered, session, consumer)?;
        let item = self.queues[queue_key].backlog.take(front);
        self.note_sent(queue_key, item, tag, session, consumer, auto_ack);
        Ok(())
    }

    #[inline]
    fn note_sent(
        &mut self,
        queue_key: QueueKey,
        item: Item,
        tag: u64,
        session: SessionKey,
        consumer: Option<ConsumerKey>,
        auto_ack: bool,
    ) {
        if auto_ack {
            self.sessions[session].state.has_written |= item.is_durable();
            self.holdings.remove(item);
        } else {
            self.await_verdict(queue_key, item, tag, session, consumer);
        }
    }

    /// Returns the delivery's tag.
    #[inline]
    pub(super) fn send_message(
        &mut self,
        queue: QueueKey,
        item: &Item,
        redelivered: bool,
        session: SessionKey,
        consumer: Option<ConsumerKey>,
    ) -> Result<u64, Miss> {
        let queue = &mut self.queues[queue];
        let header = match item {
            Item::Streamed(stored) => Some((streams::OFFSET, stored.number)),
            Item::Stored(stored) if redelivered && queue.rules.kind == Kind::Quorum => {
                Some((DELIVERY_COUNT, self.holdings.store.returns_of(stored).into()))
            }
            _ => None,
        };
        let message = self.holdings.read(item)?;
        queue.traffic.delivered += 1;
        queue.traffic.redelivered += u64::from(redelivered);
        let session = &mut self.sessions[session];
        let tag = session.state.unacked.next_tag();
        let notice = match consumer.map(|key| self.consumers[key].tag.as_str()) {
            Some(consumer) => Notice::Deliver { consumer, tag, redelivered, message, header },
            None => Notice::Got {
                tag,
                redelivered,
                remaining: queue.backlog.len() - 1,
                message,
                header,
            },
        };
        // A client that awaits a reply, as to a commit, gets both in one write.
        match (&session.pause, &mut self.links[session.link]) {
            (Some(Pause::Sync(_, _, Some(_))), link) => {
                link.notify_with_next(session.number, notice)
            }
            (_, link) => link.notify(&mut self.agenda, session.number, notice),
        }
        Ok(tag)
    }

    #[inline]
    pub(super) fn await_verdict(
        &mut self,
        queue: QueueKey,
        item: Item,
        tag: u64,
        session: SessionKey,
        consumer: Option<ConsumerKey>,
    ) {
        let source = &mut self.queues[queue];
        source.unacked += 1;
        let mut patience = source.rules.consumer_timeout.or(self.settings.consumer_timeout);
        if let Some(key) = consumer {
            self.sessions[session].state.consumed += 1;
            self.consumers[key].unacked += 1;
            patience = self.consumers[key].timeout.or(patience);
        }
        let deadline = patience.map(|patience| self.timers.now + patience);
        self.expect_verdict_by(session, deadline);
        let session = &mut self.sessions[session];
        session.state.unacked.push(Delivery { tag, queue, consumer, item, deadline });
        self.links[session.link].unacked += 1;
    }

    /// Has the queue dispatched again when the log gets further.
    pub(super) fn await_sync(&mut self, key: QueueKey) {
        if !std::mem::replace(&mut self.queues[key].awaits_sync, true) {
            self.agenda.queues_after_sync.push(key);
        }
    }

    /// Arranges for the queue to be dispatched again, unless its first message is unreadable.
    fn await_message(&mut self, key: QueueKey, miss: Miss) -> Result<(), Error> {
        match miss {
            Miss::Unsynced => {
                self.await_sync(key);
                Ok(())
            }
            Miss::Fetching => Ok(()),
            Miss::Unreadable(error) => {
                let retry = self.timers.now + READ_RETRY_PAUSE;
                self.timers.ring_by(Alarm::Queue(key), &mut self.queues[key].timer, retry);
                let queue = self.describe_queue(key);
                log::error!(
                    "the next message of {queue:?} cannot be delivered, and stays: {error}"
                );
                Err(Error::new(
                    Fault::Internal,
                    format!("{queue} has a message that cannot be read"),
                ))
            }
        }
    }

    /// Skipping the message would drop it silently, so those who wait for it are told instead.
    fn fail_takers(&mut self, key: QueueKey, mut takers: Vec<SessionKey>, error: &Error) {
        takers.extend(
            self.queues[key].consumers.iter().map(|&consumer| self.consumers[consumer].session),
        );
        for taker in takers {
            if let Some(session) = self.sessions.get(taker) {
                self.fail_link(session.link, session.number, Origin::default(), error);
            }
        }
    }
}

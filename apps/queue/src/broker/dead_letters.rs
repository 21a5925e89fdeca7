//! Dead-lettering. A message's removal and its arrival elsewhere go in one batch of the log, so a crash
//! leaves it in exactly one of the two places.
//!
//! The move needs the message's bytes and room on disk. Until it has both, the message is *doomed*: out
//! of its queue's backlog, but still stored there.

use std::collections::VecDeque;
use std::time::Duration;

use super::backlog::Item;
use super::deaths::History;
use super::queues::Queue;
use super::routing::Route;
use super::rules::Overflow;
use super::timers::Alarm;
use super::{Broker, Message, QueueKey, SessionKey};
use crate::store::{Miss, Shortage};

/// With this many, a queue hands out no more.
const DOOMED_MAX: usize = 16_384;
/// Between two tries to move a message that has no route.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How many full queues may pass one message on, each to its own dead-letter exchange.
const BOUNCES_MAX: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Reason::Rejected => "rejected",
            Reason::Expired => "expired",
            Reason::MaxLength => "maxlen",
            Reason::DeliveryLimit => "delivery_limit",
        }
    }
}

/// A message that the broker itself passes on.
pub(super) struct Letter {
    pub message: Vec<u8>,
    pub queues: Vec<QueueKey>,
}

/// What a purge or a delete waits for, so as not to take along the messages that died before it came:
/// a queue, and the count that its `buried` has to reach.
#[derive(Default)]
pub(crate) struct Burials(Option<(QueueKey, u64)>);

impl Burials {
    /// Once they are not, it is ready for the next request.
    pub(super) fn are_pending(&mut self, key: QueueKey, queue: &Queue) -> bool {
        let earlier = self.0.take().filter(|earlier| earlier.0 == key);
        let awaited = earlier.map_or(queue.buried + queue.doomed.len() as u64, |it| it.1);
        self.0 = (queue.buried < awaited && !queue.is_burial_stuck).then_some((key, awaited));
        self.0.is_some()
    }
}

impl Queue {
    /// Whether it keeps a message that died for this reason, if there is nowhere to pass it on to.
    fn spares(&self, reason: Reason) -> bool {
        reason == Reason::DeliveryLimit && self.rules.is_delivery_limit_default
    }

    #[inline]
    pub fn check_room_for_dead(&self) -> Result<(), Miss> {
        if self.doomed.len() < DOOMED_MAX { Ok(()) } else { Err(Miss::Unsynced) }
    }
}

impl Broker {
    /// For a message that has been taken out of the queue's backlog.
    pub(super) fn discard(&mut self, key: QueueKey, item: Item, reason: Reason) {
        let queue = &mut self.queues[key];
        if queue.rules.dead_lettering.is_some() {
            queue.doomed.push_back((item, reason));
            queue.schedule(key, &mut self.agenda);
        } else if queue.spares(reason) {
            self.send_to_the_back(key, item);
        } else {
            queue.traffic.discarded += 1;
            self.holdings.remove(item);
            if reason == Reason::DeliveryLimit
                && self.warnings.allows(("limit", key), self.timers.now)
            {
                let queue = self.describe_queue(key);
                log::warn!("{queue:?} drops messages that have passed its x-delivery-limit");
            }
        }
    }

    /// For one that has passed the default delivery limit and has nowhere else to go.
    fn send_to_the_back(&mut self, key: QueueKey, item: Item) {
        let queue = &mut self.queues[key];
        queue.backlog.requeue_last(item, &self.holdings.store);
        queue.schedule(key, &mut self.agenda);
        if self.warnings.allows(("failing", key), self.timers.now) {
            log::warn!(
                "{:?} has messages that keep failing; they go to its back, as no dead-letter \
                 exchange takes them",
                self.describe_queue(key)
            );
        }
    }

    /// Moves the queue's doomed messages, as far as it can.
    pub(super) fn bury(&mut self, key: QueueKey) -> Result<(), Miss> {
        let progress = |queue: &Queue| (queue.buried, queue.is_burial_stuck);
        let before = progress(&self.queues[key]);
        let buried = self.bury_in_order(key);
        // Pulls and deletions may be waiting for this.
        if progress(&self.queues[key]) != before {
            self.calls.store_moved_on(self.holdings.store.synced());
        }
        buried
    }

    fn bury_in_order(&mut self, key: QueueKey) -> Result<(), Miss> {
        while let Some((item, reason)) = self.queues[key].doomed.front().cloned() {
            if !self.take_a_move(key) {
                break;
            }
            let is_stuck = &mut self.queues[key].is_burial_stuck;
            let read = self.holdings.read(&item);
            *is_stuck |= matches!(read, Err(Miss::Unreadable(_)));
            let message = read?.to_vec();
            if let Some(shortage) = self.holdings.store.shortage_for_move(message.len()) {
                *is_stuck = shortage == Shortage::Disk;
                return Err(Miss::Unsynced);
            }
            let has_left = self.dead_letter(key, &message, item.is_durable(), reason);
            let queue = &mut self.queues[key];
            queue.is_burial_stuck = !has_left && !queue.spares(reason);
            if queue.is_burial_stuck {
                let retry = self.timers.now + RETRY_PAUSE;
                self.timers.ring_by(Alarm::Queue(key), &mut queue.timer, retry);
                break;
            }
            queue.doomed.pop_front();
            queue.buried += 1;
            if queue.doomed.is_empty() {
                queue.doomed = VecDeque::new();
            }
            if has_left {
                self.holdings.remove(item);
            } else {
                self.send_to_the_back(key, item);
            }
            self.holdings.store.end_batch_if_large();
        }
        Ok(())
    }

    /// Whether a purge or a delete has to wait. If so, the session will be resumed.
    pub(super) fn awaits_burials(&mut self, session: SessionKey, name: &str) -> bool {
        let Ok(key) = self.usable_queue(session, name) else { return false };
        let queue = &mut self.queues[key];
        let waits = self.sessions[session].state.awaited_burials.are_pending(key, queue);
        queue.getters.extend(waits.then_some(session));
        waits
    }

    /// Stores what becomes of `message` when it dies in this queue. It returns false, and stores nothing,
    /// if the queue has to keep it.
    pub(super) fn dead_letter(
        &mut self,
        key: QueueKey,
        message: &[u8],
        was_durable: bool,
        reason: Reason,
    ) -> bool {
        let addressed = self.address(key, message, reason);
        let queue = &mut self.queues[key];
        let insists = queue.rules.dead_lettering.as_ref().is_some_and(|rule| rule.insists);
        match addressed {
            Some((letter, _)) if !letter.queues.is_empty() => {
                queue.traffic.dead_lettered += 1;
                self.forward(letter, was_durable || Message::view(message).scan().is_persistent());
            }
            _ if queue.spares(reason) => return false,
            Some((_, false)) if insists => return false,
            Some(_) => self.note_unroutable(key, "dead letters"),
            None => {}
        }
        self.queues[key].traffic.discarded += 1;
        true
    }

    /// For a message that the queue passes on, and that no queue takes.
    pub(super) fn note_unroutable(&mut self, key: QueueKey, what: &str) {
        self.queues[key].traffic.unroutable += 1;
        if self.warnings.allows(("unroutable", key), self.timers.now) {
            let source = self.describe_queue(key);
            log::warn!("{what} of {source:?} are dropped, as they have no route to a queue");
        }
    }

    /// Also tells whether it matched any queue, even one that it may not go to again.
    fn address(&mut self, key: QueueKey, message: &[u8], reason: Reason) -> Option<(Letter, bool)> {
        let (queue, message) = (&self.queues[key], Message::view(message));
        let (rule, mut history) = (queue.rules.dead_lettering.as_ref()?, History::of(&message));
        let death = (queue.definition.name.as_str(), reason);
        let message = history.record(&message, death, rule, self.timers.wall_ms);
        let mut route = Route::default();
        // An exchange that is missing routes nowhere.
        let _ = self.route_own(queue.vhost, &Message::view(&message), &mut route);
        let has_route = !route.queues.is_empty();
        route.queues.retain(|&target| !history.would_loop_at(&self.queues[target].definition.name));
        Some((Letter { message, queues: route.queues }, has_route))
    }

    /// There is no publisher to tell of a refusal, so a full queue puts the message on its waitlist,
    /// unless it is set to dead-letter what it refuses and can.
    pub(super) fn forward(&mut self, letter: Letter, is_persistent: bool) {
        let (mut letters, mut bounces) = (vec![letter], 0);
        while let Some(Letter { message, mut queues }) = letters.pop() {
            let body_bytes = Message::view(&message).body.len() as u64;
            let is_full = |key: &mut QueueKey| {
                let queue = &self.queues[*key];
                queue.waitlist.waiting() > 0 || queue.refuses(1, body_bytes)
            };
            for full in queues.extract_if(.., is_full).collect::<Vec<_>>() {
                if self.queues[full].rules.overflow == Overflow::RefuseAndDeadLetter
                    && bounces < BOUNCES_MAX
                    && let Some((bounced, _)) = self.address(full, &message, Reason::MaxLength)
                    && !bounced.queues.is_empty()
                {
                    bounces += 1;
                    letters.push(bounced);
                    self.queues[full].traffic.discarded += 1;
                    self.queues[full].traffic.dead_lettered += 1;
                } else {
                    self.add_to_waitlist(full, &message, is_persistent);
                }
            }
            self.enqueue(&message, is_persistent, &queues);
        }
    }
}

//! Publishing: routing a message, storing it and confirming it.

use std::collections::VecDeque;

use super::dead_letters::Reason;
use super::message::flags;
use super::queues::Role;
use super::routing::Route;
use super::rules::Overflow;
use super::sessions::Outcome;
use super::transactions::Staged;
use super::{Broker, Error, Message, Notice, Publication, QueueKey, Reply, SessionKey};
use crate::store::{LaneId, Loaded, SyncPoint};

#[derive(Default)]
pub(super) enum Mode {
    #[default]
    Plain,
    Confirms(Confirms),
    Transactions(Staged),
}

#[derive(Default)]
pub(super) struct Confirms {
    published: u64,
    confirmed: u64,
    /// The last publish that each sync will answer, and whether with a refusal. Answers keep the order of
    /// their publishes.
    pending: VecDeque<(SyncPoint, u64, bool)>,
}

/// Buffers that every publish reuses.
#[derive(Default)]
pub(super) struct Scratch {
    route: Route,
    pub lanes: Vec<LaneId>,
}

impl Mode {
    pub fn last_unconfirmed(&self) -> Option<SyncPoint> {
        match self {
            Mode::Confirms(confirms) => confirms.pending.back().map(|pending| pending.0),
            _ => None,
        }
    }
}

impl Broker {
    #[inline]
    pub(super) fn publish(
        &mut self,
        key: SessionKey,
        publication: &Publication,
    ) -> Result<Outcome, Error> {
        let (session, message) = (&self.sessions[key], Message::view(&publication.message));
        let vhost = session.vhost;
        self.check_publish(session.link, message.exchange)?;
        let addressed = match message.has(flags::WANTS_DIRECT_REPLY) {
            true => Some(self.with_reply_address(key, publication)?),
            false => None,
        };
        let mut route = std::mem::take(&mut self.scratch.route);
        let outcome = self.route(vhost, &message, &mut route).and_then(|()| {
            if publication.is_mandatory && self.is_delayed_in_vain(vhost, &message, &route.queues) {
                route.queues.clear();
            }
            self.publish_to(key, addressed.as_ref().unwrap_or(publication), &mut route.queues)
        });
        self.scratch.route = route;
        outcome
    }

    /// Whether only delaying exchanges would take the message, and their bindings lead to no queue.
    fn is_delayed_in_vain(
        &mut self,
        vhost: usize,
        message: &Message<'_>,
        queues: &[QueueKey],
    ) -> bool {
        let is_delaying = |&key: &QueueKey| matches!(self.queues[key].role, Role::Delaying(_));
        if queues.is_empty() || !queues.iter().all(is_delaying) {
            return false;
        }
        let mut later = Route::without_delays();
        self.route_own(vhost, message, &mut later).is_ok() && later.queues.is_empty()
    }

    #[inline]
    fn publish_to(
        &mut self,
        key: SessionKey,
        publication: &Publication,
        queues: &mut Vec<QueueKey>,
    ) -> Result<Outcome, Error> {
        if matches!(self.sessions[key].state.mode, Mode::Transactions(_)) {
            return self.stage(key, publication, queues);
        }
        let Publication { message, is_persistent, .. } = publication;
        if self.needs_log(message, *is_persistent, queues)
            && let Some(shortage) = self.holdings.store.shortage(message.len())
        {
            return Ok(Outcome::Blocked(shortage));
        }
        let body_bytes = Message::view(message).body.len() as u64;
        let mut full = Vec::new();
        queues.retain(|&queue| {
            let is_full = self.queues[queue].refuses(1, body_bytes);
            full.extend(is_full.then_some(queue));
            !is_full
        });
        let is_refused = !full.is_empty();
        let is_durable = self.enqueue_for(key, publication, queues, is_refused);
        for queue in full {
            if self.queues[queue].rules.overflow == Overflow::RefuseAndDeadLetter {
                self.dead_letter(queue, message, false, Reason::MaxLength);
            }
        }

        if let Mode::Confirms(confirms) = &mut self.sessions[key].state.mode {
            let store = &mut self.holdings.store;
            let point = if is_durable { store.sync_point() } else { SyncPoint::default() };
            confirms.published += 1;
            match confirms.pending.back_mut() {
                Some((later, last, was_refused))
                    if *later >= point && *was_refused == is_refused =>
                {
                    *last = confirms.published;
                }
                earlier => {
                    let point = earlier.map_or(point, |earlier| earlier.0.max(point));
                    confirms.pending.push_back((point, confirms.published, is_refused));
                    match point > store.synced() {
                        true => self.agenda.sessions_by_sync.entry(point).or_default().push(key),
                        false => self.agenda.sessions.push_back(key),
                    }
                }
            }
        }
        Ok(Outcome::Silent)
    }

    /// Like `enqueue`, and returns a mandatory message that found no queue.
    #[inline]
    pub(super) fn enqueue_for(
        &mut self,
        key: SessionKey,
        publication: &Publication,
        queues: &[QueueKey],
        was_refused: bool,
    ) -> bool {
        let is_durable = self.enqueue(&publication.message, publication.is_persistent, queues);
        let session = &mut self.sessions[key];
        session.state.has_written |= is_durable;
        self.vhosts[session.vhost].published += 1;
        if was_refused || queues.iter().any(|&queue| self.queues.contains_key(queue)) {
            return is_durable;
        }
        if publication.is_mandatory {
            let notice = Notice::Returned(Loaded::whole(&publication.message));
            self.links[session.link].notify(&mut self.agenda, session.number, notice);
            return false;
        }
        let (vhost, message) =
            (&mut self.vhosts[session.vhost], Message::view(&publication.message));
        vhost.past_traffic.unroutable += 1;
        if self.warnings.allows((session.vhost, message.exchange), self.timers.now) {
            log::warn!(
                "messages to exchange {:?} in vhost {:?} are dropped, as they have no route to a \
                 queue; one had the key {:?}",
                String::from_utf8_lossy(message.exchange),
                vhost.name,
                String::from_utf8_lossy(message.routing_key)
            );
        }
        false
    }

    /// Sends the confirms whose sync is done. This is the only place that confirms anything.
    pub(super) fn confirm_synced(&mut self, key: SessionKey) {
        let session = &mut self.sessions[key];
        let Mode::Confirms(confirms) = &mut session.state.mode else { return };
        let synced = self.holdings.store.synced();
        while let Some((_, last, is_refused)) =
            confirms.pending.pop_front_if(|pending| pending.0 <= synced)
        {
            let count = last - std::mem::replace(&mut confirms.confirmed, last);
            let notice = Notice::Confirmed { last, count, is_refused };
            self.links[session.link].notify(&mut self.agenda, session.number, notice);
        }
    }

    pub(super) fn select_confirms(&mut self, key: SessionKey) -> Result<Outcome, Error> {
        match &mut self.sessions[key].state.mode {
            Mode::Transactions(_) => {
                return Err(Error::precondition("cannot switch from tx to confirm mode"));
            }
            mode @ Mode::Plain => *mode = Mode::Confirms(Confirms::default()),
            Mode::Confirms(_) => {}
        }
        Ok(Outcome::Reply(Reply::Done))
    }
}

//! Queues: adding, finding, purging and deleting them.

use std::collections::{BTreeSet, VecDeque};
use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::admin::{Rates, Traffic};
use super::backlog::{Backlog, Item};
use super::dead_letters::Reason;
use super::declarations::rules_for;
use super::delays::Delays;
use super::dispatch::ChorePauses;
use super::line::Line;
use super::rotation::Rotation;
use super::rules::{Kind, Rules};
use super::sessions::Outcome;
use super::standby::Succession;
use super::timers::{Alarm, Grace};
use super::{
    Agenda, Broker, ConsumerKey, Error, ExchangeKey, Fault, LinkKey, Notice, QueueDefinition,
    QueueKey, Reply, SessionKey, TransactionKey, waitlist,
};
use crate::store::{Cursor, Id};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Plain,
    /// Hidden, for direct reply-to.
    Replies,
    /// Hidden and nameless: it only has the delayed messages of this exchange, whose id it shares.
    Delaying(ExchangeKey),
}

pub(super) struct Queue {
    pub id: Id,
    pub vhost: usize,
    pub role: Role,
    pub definition: QueueDefinition,
    /// The link that an exclusive queue belongs to.
    pub owner: Option<LinkKey>,
    /// Durable and not exclusive: an exclusive queue cannot outlive its link.
    pub is_stored: bool,
    /// From its arguments and its policy.
    pub rules: Rules,
    pub policy: Option<String>,
    pub backlog: Backlog,
    /// On their way to the dead-letter exchange.
    pub doomed: VecDeque<(Item, Reason)>,
    /// How many of those have left since the start.
    pub buried: u64,
    /// The first of those waits for something that may never come: room, a route or a sound disk.
    pub is_burial_stuck: bool,
    /// It has lost its owner or its last consumer, and stays only for its doomed messages.
    pub is_abandoned: bool,
    pub waitlist: Cursor,
    pub unacked: u64,
    pub traffic: Traffic,
    pub rates: Rates,
    pub last_used: Instant,
    pub grace: Grace,
    pub delays: Delays,
    pub bindings: BTreeSet<Id>,
    pub consumers: BTreeSet<ConsumerKey>,
    pub has_exclusive_consumer: bool,
    pub rotation: Rotation,
    /// With a single active consumer.
    pub succession: Option<Box<Succession>>,
    /// Sessions that wait for one of its messages to be read.
    pub getters: Vec<SessionKey>,
    /// The transactions that name it, and those among them whose pull waits.
    pub transactions: BTreeSet<TransactionKey>,
    pub pullers: Line<TransactionKey>,
    pub timer: Option<Instant>,
    pub chore_pauses: ChorePauses,
    pub is_scheduled: bool,
    pub awaits_sync: bool,
}

impl Queue {
    /// The messages that wait, less any that are about to be dropped for being too many.
    pub fn depth(&self) -> u64 {
        let most = self
            .rules
            .max_messages
            .filter(|_| !self.rules.refuses_overflow() && !self.rules.is_stream());
        self.backlog.len().min(most.unwrap_or(u64::MAX))
    }

    /// What `max_bytes` is compared with.
    pub fn counted_bytes(&self) -> u64 {
        if self.rules.is_stream() { self.backlog.stored_bytes() } else { self.backlog.body_bytes }
    }

    pub fn counts_bodies(&self) -> bool {
        self.rules.max_bytes.is_some() && !self.rules.is_stream()
    }

    #[inline]
    pub fn has_to_drop(&self) -> bool {
        self.rules.is_exceeded_by(self.backlog.len(), self.counted_bytes())
            && !self.rules.refuses_overflow()
    }

    /// Whether it turns away this many more messages, with bodies of this size together.
    #[inline]
    pub fn refuses(&self, messages: u64, bytes: u64) -> bool {
        self.rules.refuses_overflow()
            && (self.waitlist.waiting() > 0 || self.is_too_full_for(messages, bytes))
    }

    /// As in RabbitMQ, a quorum queue takes the message that brings it past its limit.
    pub fn is_too_full_for(&self, messages: u64, bytes: u64) -> bool {
        let (messages, bytes) = match self.rules.kind {
            Kind::Quorum => (messages - 1, bytes - bytes / messages),
            _ => (messages, bytes),
        };
        let held = self.backlog.len() + self.delays.count + self.doomed_that_count();
        let held_bytes = self.counted_bytes() + self.delays.bytes;
        self.rules.is_exceeded_by(held + messages, held_bytes + bytes)
    }

    /// A queue that cannot get rid of its dead letters pushes back on its publishers.
    fn doomed_that_count(&self) -> u64 {
        let insists = self.rules.dead_lettering.as_ref().is_some_and(|rule| rule.insists);
        if insists { self.doomed.len() as u64 } else { 0 }
    }

    #[inline]
    pub fn keeps_durably(&self, is_persistent: bool) -> bool {
        self.is_stored
            && (is_persistent || self.rules.kind != Kind::Classic || self.role != Role::Plain)
    }

    pub fn is_listed(&self) -> bool {
        self.role == Role::Plain
    }

    /// Whether only a request can delete it.
    pub fn is_lasting(&self) -> bool {
        self.is_stored && !self.definition.auto_delete && self.rules.expires.is_none()
    }

    /// Has the queue dispatched before the turn ends.
    #[inline]
    pub fn schedule(&mut self, key: QueueKey, agenda: &mut Agenda) {
        if !std::mem::replace(&mut self.is_scheduled, true) {
            agenda.queues.push_back(key);
        }
    }
}

pub(super) fn generate_name(prefix: &str) -> String {
    let mut random = [0; 16];
    plainsail::random::fill(&mut random);
    format!("{prefix}{}", URL_SAFE_NO_PAD.encode(random))
}

impl Broker {
    pub(super) fn add_queue(
        &mut self,
        id: Id,
        vhost: usize,
        definition: QueueDefinition,
        owner: Option<LinkKey>,
        role: Role,
    ) -> Result<QueueKey, Error> {
        let rules = rules_for(&definition)?;
        let name = definition.name.clone().into_bytes();
        let is_stored = definition.durable && owner.is_none();
        let key = self.queues.insert(Queue {
            id,
            vhost,
            role,
            owner,
            is_stored,
            backlog: Backlog::open(id, rules.kind == Kind::Quorum, &self.holdings.store),
            succession: rules.has_single_active_consumer.then(Box::default),
            rules,
            policy: None,
            definition,
            doomed: VecDeque::new(),
            buried: 0,
            is_burial_stuck: false,
            is_abandoned: false,
            waitlist: waitlist::open(id, is_stored, &self.holdings.store),
            grace: Grace::default(),
            unacked: 0,
            traffic: Traffic::default(),
            rates: Rates::default(),
            last_used: self.timers.now,
            delays: Delays::default(),
            bindings: BTreeSet::new(),
            consumers: BTreeSet::new(),
            has_exclusive_consumer: false,
            rotation: Rotation::default(),
            getters: Vec::new(),
            transactions: BTreeSet::new(),
            pullers: Line::new(),
            timer: None,
            chore_pauses: ChorePauses::default(),
            is_scheduled: false,
            awaits_sync: false,
        });
        if !matches!(role, Role::Delaying(_)) {
            self.vhosts[vhost].queues.insert(name, key);
        }
        self.apply_policy_to_queue(key);
        self.queues_by_id.insert(id, key);
        if let Some(link) = owner {
            self.links[link].exclusive_queues.insert(key);
        }
        Ok(key)
    }

    /// Those that clients see, by name.
    pub(super) fn queues_of(&self, vhost: usize) -> Vec<QueueKey> {
        let keys = self.vhosts[vhost].queues.values().copied();
        let mut keys: Vec<_> = keys.filter(|&key| self.queues[key].is_listed()).collect();
        keys.sort_unstable_by_key(|&key| &self.queues[key].definition.name);
        keys
    }

    /// The queue that the session means by `name`, if it may use it.
    pub(super) fn usable_queue(&self, key: SessionKey, name: &str) -> Result<QueueKey, Error> {
        let session = &self.sessions[key];
        let name = self.queue_name(key, name)?;
        let vhost = &self.vhosts[session.vhost];
        let found = vhost.queues.get(name.as_bytes());
        let &queue =
            found.ok_or_else(|| Error::not_found("queue", name.as_bytes(), &vhost.name))?;
        self.check_owner(queue, Some(session.link)).map(|()| queue)
    }

    pub(super) fn check_owner(&self, queue: QueueKey, link: Option<LinkKey>) -> Result<(), Error> {
        match self.queues[queue].owner {
            Some(owner) if Some(owner) != link => Err(self.locked(queue)),
            _ => Ok(()),
        }
    }

    pub(super) fn refuse_for_stream(&self, queue: QueueKey, what: &str) -> Result<(), Error> {
        match self.queues[queue].rules.is_stream() {
            true => Err(Error::new(
                Fault::NotImplemented,
                format!("{what} not supported by stream {}", self.describe_queue(queue)),
            )),
            false => Ok(()),
        }
    }

    /// Like `usable_queue`, for requests that succeed on a queue that is missing.
    pub(super) fn usable_queue_if_any(
        &self,
        key: SessionKey,
        name: &str,
    ) -> Result<Option<QueueKey>, Error> {
        match self.usable_queue(key, self.queue_name(key, name)?) {
            Err(error) if error.fault == Fault::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    pub(super) fn queue_name<'a>(
        &'a self,
        key: SessionKey,
        name: &'a str,
    ) -> Result<&'a str, Error> {
        match (name, self.sessions[key].state.last_queue.as_str()) {
            ("", "") => Err(Error::new(Fault::NotFound, "no previously declared queue")),
            ("", last) => Ok(last),
            _ => Ok(name),
        }
    }

    pub(super) fn describe_queue(&self, key: QueueKey) -> String {
        let queue = &self.queues[key];
        if let Role::Delaying(exchange) = queue.role {
            return self.describe_exchange(exchange);
        }
        format!("queue '{}' in vhost '{}'", queue.definition.name, self.vhosts[queue.vhost].name)
    }

    pub(super) fn locked(&self, key: QueueKey) -> Error {
        let text = format!(
            "cannot obtain exclusive access to locked {}. It could be originally declared on \
             another connection or the exclusive property value does not match that of the \
             original declaration.",
            self.describe_queue(key)
        );
        Error::new(Fault::ResourceLocked, text)
    }

    pub(super) fn purge_queue(&mut self, key: SessionKey, name: &str) -> Result<Outcome, Error> {
        let key = self.usable_queue(key, name)?;
        self.refuse_for_stream(key, "queue.purge")?;
        let reply = Reply::Removed(self.queues[key].depth() + self.drop_delayed(key));
        let queue = &mut self.queues[key];
        queue.backlog.purge(&mut self.holdings);
        (queue.is_burial_stuck, queue.chore_pauses) = Default::default();
        queue.buried += queue.doomed.len() as u64;
        std::mem::take(&mut queue.doomed)
            .into_iter()
            .for_each(|(item, _)| self.holdings.remove(item));
        queue.schedule(key, &mut self.agenda);
        Ok(match queue.is_stored {
            true => Outcome::ReplyAfter(self.holdings.store.sync_point(), reply),
            false => Outcome::Reply(reply),
        })
    }

    pub(super) fn delete_queue(
        &mut self,
        key: SessionKey,
        name: &str,
        if_unused: bool,
        if_empty: bool,
    ) -> Result<Reply, Error> {
        let Some(key) = self.usable_queue_if_any(key, name)? else { return Ok(Reply::Removed(0)) };
        let queue = &self.queues[key];
        let messages = queue.depth() + queue.delays.count + queue.waitlist.waiting();
        if if_empty && messages > 0 {
            return Err(Error::precondition(format!("{} not empty", self.describe_queue(key))));
        }
        if if_unused && !queue.consumers.is_empty() {
            return Err(Error::precondition(format!("{} in use", self.describe_queue(key))));
        }
        self.check_not_named(key)?;
        self.remove_queue(key);
        Ok(Reply::Removed(messages))
    }

    /// Deletes a queue that has lost its owner or its last consumer, once its dead letters have left.
    pub(super) fn abandon_queue(&mut self, key: QueueKey) {
        let queue = &mut self.queues[key];
        if queue.doomed.is_empty() {
            return self.remove_queue(key);
        }
        queue.is_abandoned = true;
        queue.schedule(key, &mut self.agenda);
    }

    pub(super) fn remove_queue(&mut self, key: QueueKey) {
        self.remove_bindings(self.queues[key].bindings.iter().copied().collect());
        self.drop_delayed(key);
        let queue = self.queues.remove(key).expect("the queue exists");
        self.timers.cancel(Alarm::Queue(key), queue.timer);
        self.vhosts[queue.vhost].queues.remove(queue.definition.name.as_bytes());
        self.queues_by_id.remove(&queue.id);
        if let Some(link) = queue.owner.and_then(|link| self.links.get_mut(link)) {
            link.exclusive_queues.remove(&key);
        }
        for consumer in queue.consumers {
            let consumer =
                self.consumers.remove(consumer).expect("a queue lists only live consumers");
            let session = &mut self.sessions[consumer.session];
            session.state.consumers.remove(&consumer.tag);
            let notice = Notice::Cancelled { consumer: &consumer.tag };
            self.links[session.link].notify(&mut self.agenda, session.number, notice);
        }
        self.agenda.sessions.extend(queue.getters);
        self.vhosts[queue.vhost].past_traffic += &queue.traffic;
        queue.doomed.iter().for_each(|(item, _)| self.holdings.forget(item));
        self.holdings.store.drop_lane(queue.waitlist.lane());
        queue.backlog.destroy(&mut self.holdings);
        if queue.is_stored && queue.role == Role::Plain {
            self.forget_definition(queue.id);
        }
    }
}

//! Sessions, and running their commands strictly in order.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use super::definitions::DEFINITION_BYTES;
use super::publish::Mode;
use super::timers::{Alarm, Grace};
use super::unacked::Unacked;
use super::{
    Action, Broker, Burials, Command, ConsumerKey, Error, LinkKey, Notice, Origin, QueueKey, Reply,
    Request, SessionKey, Verdict,
};
use crate::store::{Shortage, SyncPoint};

pub(super) struct Session {
    pub link: LinkKey,
    pub vhost: usize,
    pub number: u16,
    pub pause: Option<Pause>,
    /// For the consumer timeout.
    pub timer: Option<Instant>,
    pub grace: Grace,
    /// Commands behind the pause. The first may be the one that has to be tried again.
    deferred: VecDeque<Command>,
    pub state: SessionState,
}

/// What a close resets.
#[derive(Default)]
pub(super) struct SessionState {
    has_failed: bool,
    pub is_open: bool,
    pub mode: Mode,
    pub consumers: BTreeMap<String, ConsumerKey>,
    pub stalled_consumers: Vec<ConsumerKey>,
    pub prefetch: u16,
    pub shared_prefetch: u16,
    /// Unacknowledged deliveries to consumers, which is what `shared_prefetch` limits.
    pub consumed: usize,
    pub unacked: Unacked,
    pub last_queue: String,
    pub reply_queue: Option<QueueKey>,
    /// Of a stalled purge or delete.
    pub awaited_burials: Burials,
    /// It has published or removed stored messages, so its close waits for a sync.
    pub has_written: bool,
}

pub(super) enum Pause {
    /// The command is done, and its reply waits for the disk.
    Sync(SyncPoint, Origin, Option<Reply>),
    /// The command will be tried again when the store has room.
    Blocked(Shortage),
    /// The command will be tried again when its queue or its link moves on.
    Stalled,
}

pub(super) enum Outcome {
    Silent,
    Reply(Reply),
    ReplyAfter(SyncPoint, Reply),
    Blocked(Shortage),
    /// Whoever returns this has arranged for the session to be resumed.
    Stalled,
}

impl Command {
    pub(super) fn close() -> Command {
        let action = Action::Request { request: Box::new(Request::Close), wants_reply: false };
        Command { session: 0, origin: Origin::default(), action }
    }

    pub(super) fn fail(error: Error) -> Command {
        Command { session: 0, origin: Origin::default(), action: Action::Fail(error.into()) }
    }

    fn is_close(&self) -> bool {
        matches!(&self.action, Action::Request { request, .. } if matches!(**request, Request::Close))
    }
}

impl Session {
    pub fn new(link: LinkKey, vhost: usize, number: u16) -> Session {
        let (grace, deferred, state) = Default::default();
        Session { link, vhost, number, pause: None, timer: None, grace, deferred, state }
    }
}

impl Broker {
    #[inline]
    pub(super) fn submit(&mut self, key: SessionKey, command: Command) {
        let session = &mut self.sessions[key];
        if session.pause.is_some() {
            return session.deferred.push_back(command);
        }
        let link = session.link;
        if self.step(key, command) {
            self.links[link].paused_sessions += 1;
        }
    }

    /// Looks at a session again. That is harmless if nothing has changed for it.
    pub(super) fn resume(&mut self, key: SessionKey) {
        if !self.sessions.contains_key(key) {
            return;
        }
        self.answer_synced(key);
        let session = &mut self.sessions[key];
        let (link_key, synced) = (session.link, self.holdings.store.synced());
        let is_waiting = |pause: &Pause| matches!(pause, Pause::Sync(point, ..) if *point > synced);
        if session.pause.take_if(|pause| !is_waiting(pause)).is_none() {
            return;
        }
        while let Some(command) = self.sessions[key].deferred.pop_front() {
            if self.step(key, command) {
                return;
            }
        }
        self.sessions[key].deferred.shrink_to_fit();
        self.session_unpaused(link_key);
    }

    /// Sends the confirms and the reply that were waiting for what is now synced.
    pub(super) fn answer_synced(&mut self, key: SessionKey) {
        self.confirm_synced(key);
        let session = &mut self.sessions[key];
        if let Some(Pause::Sync(point, origin, reply)) = &mut session.pause
            && *point <= self.holdings.store.synced()
            && let Some(reply) = reply.take()
        {
            let notice = Notice::Reply(*origin, reply);
            self.links[session.link].notify(&mut self.agenda, session.number, notice);
        }
    }

    /// Runs one command, and tells whether the session is now paused.
    #[inline]
    fn step(&mut self, key: SessionKey, command: Command) -> bool {
        let session = &self.sessions[key];
        let link = &mut self.links[session.link];
        if link.has_failed || (session.state.has_failed && !command.is_close()) {
            return false;
        }
        let outcome = if link.takes_replies() {
            self.execute(key, &command.action)
        } else {
            link.stalled_sessions.push(key);
            Ok(Outcome::Stalled)
        };
        self.holdings.store.end_batch_if_large();
        match outcome {
            Ok(Outcome::Silent) => false,
            Ok(outcome) => self.conclude(key, command, outcome),
            Err(error) => {
                self.fail_session(key, command.origin, &error);
                false
            }
        }
    }

    fn conclude(&mut self, key: SessionKey, command: Command, outcome: Outcome) -> bool {
        let wants_reply = matches!(command.action, Action::Request { wants_reply: true, .. });
        let session = &mut self.sessions[key];
        let link = &mut self.links[session.link];
        let pause = match outcome {
            Outcome::Silent => return false,
            Outcome::ReplyAfter(point, reply)
                if point > self.holdings.store.synced() && (wants_reply || command.is_close()) =>
            {
                self.agenda.sessions_by_sync.entry(point).or_default().push(key);
                session.pause =
                    Some(Pause::Sync(point, command.origin, wants_reply.then_some(reply)));
                return true;
            }
            Outcome::Reply(reply) | Outcome::ReplyAfter(_, reply) => {
                if wants_reply {
                    link.notify(
                        &mut self.agenda,
                        session.number,
                        Notice::Reply(command.origin, reply),
                    );
                }
                return false;
            }
            // Nobody is left to wait for, and nothing here has been confirmed.
            Outcome::Blocked(Shortage::Disk) if !link.is_listening() => {
                session.deferred.clear();
                return false;
            }
            Outcome::Blocked(shortage) => Pause::Blocked(shortage),
            Outcome::Stalled => Pause::Stalled,
        };
        let is_blocked = matches!(pause, Pause::Blocked(_));
        session.deferred.push_front(command);
        session.pause = Some(pause);
        if is_blocked {
            self.note_blocked(key);
        }
        true
    }

    #[inline]
    fn execute(&mut self, key: SessionKey, action: &Action) -> Result<Outcome, Error> {
        match action {
            Action::Publish(publication) => self.publish(key, publication),
            &Action::Settle { tag, multiple, verdict } => self.settle(key, tag, multiple, verdict),
            Action::Request { request, .. } => {
                // What earlier commands made deliverable goes out first, as if they had come alone.
                self.dispatch_scheduled_queues();
                self.answer(key, request)
            }
            Action::Fail(error) => Err((**error).clone()),
        }
    }

    fn answer(&mut self, key: SessionKey, request: &Request) -> Result<Outcome, Error> {
        self.check_request(key, request)?;
        if self.adds_definition(key, request)
            && let Some(shortage) = self.holdings.store.shortage_for_definitions(DEFINITION_BYTES)
        {
            return match shortage {
                Shortage::Memory => Ok(Outcome::Blocked(shortage)),
                Shortage::Disk => Err(Error::precondition(
                    "the disk is full, and has no room for more durable definitions",
                )),
            };
        }
        if let Request::PurgeQueue { name } | Request::DeleteQueue { name, .. } = request
            && self.awaits_burials(key, name)
        {
            return Ok(Outcome::Stalled);
        }
        let reply = match request {
            Request::DeclareQueue { definition, passive } => {
                self.declare_queue(key, definition, *passive)?
            }
            Request::DeleteQueue { name, if_unused, if_empty } => {
                self.delete_queue(key, name, *if_unused, *if_empty)?
            }
            Request::DeclareExchange { definition, passive } => {
                self.declare_exchange(key, definition, *passive)?
            }
            Request::DeleteExchange { name, if_unused } => {
                self.delete_exchange(key, name, *if_unused)?
            }
            Request::Bind(definition) => self.bind(key, definition)?,
            Request::Unbind(definition) => self.unbind(key, definition)?,

            Request::Echo => return Ok(Outcome::Reply(Reply::Done)),
            Request::Open => {
                self.sessions[key].state.is_open = true;
                return Ok(Outcome::Reply(Reply::Done));
            }
            Request::Close => return Ok(self.close_session(key)),
            Request::PurgeQueue { name } => return self.purge_queue(key, name),
            Request::Prefetch { count, is_shared } => {
                return Ok(self.set_prefetch(key, *count, *is_shared));
            }
            Request::Consume(definition) => return self.consume(key, definition),
            Request::Cancel { tag } => return Ok(self.cancel(key, tag)),
            Request::Get { queue, auto_ack } => return self.get(key, queue, *auto_ack),
            Request::Recover => return Ok(self.recover(key, Verdict::Requeue)),
            Request::SelectConfirms => return self.select_confirms(key),
            Request::SelectTransactions => return self.select_transactions(key),
            Request::Commit => return self.commit(key),
            Request::Rollback => return self.rollback(key),
        };
        // Even if this request changed nothing, what it found may not be on disk yet.
        Ok(Outcome::ReplyAfter(self.definitions_point, reply))
    }

    /// A client that has seen its close answered has had its confirms, and its acks are durable.
    fn close_session(&mut self, key: SessionKey) -> Outcome {
        if let Some(point) = self.sessions[key].state.mode.last_unconfirmed() {
            if point > self.holdings.store.synced() {
                // The publish has arranged for the session to be resumed at that point.
                return Outcome::Stalled;
            }
            self.confirm_synced(key);
        }
        match self.reset_session(key) {
            true => Outcome::ReplyAfter(self.holdings.store.sync_point(), Reply::Done),
            false => Outcome::Reply(Reply::Done),
        }
    }

    /// Gives back all that the session holds, and tells whether it had written to the store.
    pub(super) fn reset_session(&mut self, key: SessionKey) -> bool {
        for consumer in std::mem::take(&mut self.sessions[key].state.consumers).into_values() {
            self.remove_consumer(consumer);
        }
        self.abandon_transaction(key);
        self.recover(key, Verdict::Abandon);
        self.timers.cancel(Alarm::Session(key), self.sessions[key].timer.take());
        std::mem::take(&mut self.sessions[key].state).has_written
    }

    fn fail_session(&mut self, key: SessionKey, origin: Origin, error: &Error) {
        let Session { link, number, .. } = self.sessions[key];
        if error.fault.ends_link() {
            return self.fail_link(link, number, origin, error);
        }
        self.confirm_synced(key);
        let has_written = self.reset_session(key);
        self.sessions[key].state =
            SessionState { has_failed: true, has_written, ..Default::default() };
        self.links[link].notify(&mut self.agenda, number, Notice::Failed(origin, error));
    }
}

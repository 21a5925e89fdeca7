//! One queue, and what can be told from it.

use std::time::Instant;

use super::backlog::Backlog;
use super::dead_letters::DeadLetters;
use super::delays::Delays;
use super::progress::Progress;
use super::traffic::{Rates, Traffic};
use crate::broker::env::{Env, Grace};
use crate::model::{
    AppliedPolicies, ConnectionKey, Error, ExchangeKey, Fault, Kind, Level, QueueDefinition, Rules,
    Vhost,
};
use crate::store::{Cursor, Id, LaneId};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Plain,
    /// Hidden, for direct reply-to.
    Replies,
    /// Hidden: it only has the delayed messages of this exchange, whose id and name it shares.
    Delaying(ExchangeKey),
}

/// What a queue does unasked.
#[derive(Clone, Copy, PartialEq)]
pub enum Chore {
    ReleaseDelayed,
    MoveDeadLetters,
    EnforceLimits,
    AdmitWaitlisted,
}

pub struct Queue {
    pub id: Id,
    pub vhost: Vhost,
    pub role: Role,
    pub definition: QueueDefinition,
    /// The connection that an exclusive queue belongs to.
    pub owner: Option<ConnectionKey>,
    /// Durable and not exclusive: an exclusive queue cannot outlive its connection.
    pub is_stored: bool,
    /// From its arguments and its policy.
    pub rules: Rules,
    pub policies: AppliedPolicies,
    pub backlog: Backlog,
    pub delays: Delays,
    pub dead_letters: DeadLetters,
    pub waitlist: Cursor,
    /// The messages that consumers and rounds hold.
    pub unacked: u64,
    /// Their bodies.
    pub unacked_bytes: u64,
    pub traffic: Traffic,
    pub(super) rates: Rates,
    pub progress: Progress,
    /// It has lost its owner or its last consumer, and stays only until its dead letters have left.
    pub(super) is_abandoned: bool,
    /// What is over its limits has to go before anything is handed out.
    pub(super) owes_drops: bool,
    /// How many channels are in the middle of giving messages back to it.
    pub(super) long_requeues: u32,
    pub(super) is_untidy: bool,
    /// These two are for `x-expires`.
    pub(super) last_used: Instant,
    pub(super) grace: Grace,
    pub(super) timer: Option<Instant>,
    /// For each `Chore` that has met an unreadable message, when to try it again.
    pub(super) chore_pauses: [Option<Instant>; 4],
}

impl Queue {
    /// With whatever the store has under `id`.
    pub fn new(
        id: Id,
        vhost: &Vhost,
        definition: QueueDefinition,
        owner: Option<ConnectionKey>,
        role: Role,
        env: &Env,
    ) -> Result<Queue, Error> {
        let (rules, is_stored) = (definition.rules()?, definition.durable && owner.is_none());
        let lane = if is_stored { LaneId::durable } else { LaneId::volatile };
        Ok(Queue {
            id,
            vhost: vhost.clone(),
            role,
            definition,
            owner,
            is_stored,
            policies: AppliedPolicies::default(),
            backlog: Backlog::open(id, rules.kind == Kind::Quorum, &env.batch),
            rules,
            delays: Delays::default(),
            dead_letters: DeadLetters::default(),
            waitlist: env.batch.cursor(lane(id, Level::WAITLIST.0)),
            unacked: 0,
            unacked_bytes: 0,
            traffic: Traffic::default(),
            rates: Rates::default(),
            progress: Progress::default(),
            is_abandoned: false,
            owes_drops: false,
            long_requeues: 0,
            is_untidy: false,
            last_used: env.timers.now(),
            grace: Grace::default(),
            timer: None,
            chore_pauses: Default::default(),
        })
    }

    pub fn describe(&self) -> String {
        let kind = if self.has_name() { "queue" } else { "exchange" };
        self.vhost.describe(kind, &self.definition.name)
    }

    /// Whether the default exchange can reach it.
    pub fn has_name(&self) -> bool {
        !matches!(self.role, Role::Delaying(_))
    }

    pub fn is_listed(&self) -> bool {
        self.role == Role::Plain
    }

    /// The messages that wait, less any that are about to be dropped. Until those that are over a limit
    /// in bytes have been looked up, they are taken to be of average size.
    pub fn depth(&self) -> u64 {
        let (len, bytes) = (self.backlog.len(), self.counted_bytes());
        // A stream keeps what an open round has read, whatever its limits.
        if !self.has_to_drop() || (self.rules.is_stream() && !self.owes_drops) {
            return len;
        }
        let share = |most: u64| (u128::from(len) * u128::from(most) / u128::from(bytes)) as u64;
        let fitting = self.rules.max_bytes.filter(|&most| most < bytes).map_or(len, share);
        fitting.min(self.rules.max_messages.unwrap_or(len))
    }

    /// Of the bodies that wait. Just after a start, some may not have been added up yet.
    pub fn ready_bytes(&self) -> u64 {
        let most = self.rules.max_bytes.filter(|_| self.counts_bodies() && self.has_to_drop());
        self.backlog.body_bytes.min(most.unwrap_or(u64::MAX))
    }

    pub fn owes_drops(&self) -> bool {
        self.owes_drops
    }

    pub fn has_limit(&self) -> bool {
        self.rules.is_exceeded_by(u64::MAX, u64::MAX)
    }

    /// What `max_bytes` is compared with.
    pub fn counted_bytes(&self) -> u64 {
        if self.rules.is_stream() { self.backlog.stored_bytes() } else { self.backlog.body_bytes }
    }

    pub(super) fn counts_bodies(&self) -> bool {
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

    pub(super) fn is_too_full_for(&self, messages: u64, bytes: u64) -> bool {
        // As in RabbitMQ, a quorum queue takes the message that brings it past its limit.
        let (messages, bytes) = match self.rules.kind {
            Kind::Quorum => (messages - 1, bytes - bytes / messages),
            _ => (messages, bytes),
        };
        // One that has to keep its dead letters pushes back on its publishers.
        let kept = if self.rules.keeps_unroutable() { self.dead_letters.len() as u64 } else { 0 };
        let held = self.backlog.len() + self.delays.count + kept;
        self.rules.is_exceeded_by(held + messages, self.counted_bytes() + self.delays.bytes + bytes)
    }

    #[inline]
    pub(super) fn keeps_durably(&self, is_persistent: bool) -> bool {
        self.is_stored
            && (is_persistent || self.rules.kind != Kind::Classic || self.role != Role::Plain)
    }

    /// Whether the chore may have anything to do.
    #[inline]
    pub fn has_work_for(&self, chore: Chore) -> bool {
        match chore {
            Chore::ReleaseDelayed => !self.delays.is_empty(),
            Chore::MoveDeadLetters => self.dead_letters.len() > 0,
            Chore::EnforceLimits => true,
            Chore::AdmitWaitlisted => self.waitlist.waiting() > 0,
        }
    }

    pub fn check_owner(&self, connection: Option<ConnectionKey>) -> Result<(), Error> {
        if self.owner.is_some() && self.owner != connection { Err(self.locked()) } else { Ok(()) }
    }

    pub fn locked(&self) -> Error {
        let text = format!(
            "cannot obtain exclusive access to locked {}. It could be originally declared on \
             another connection or the exclusive property value does not match that of the \
             original declaration.",
            self.describe()
        );
        Error::new(Fault::ResourceLocked, text)
    }

    pub fn refuse_if_stream(&self, what: &str) -> Result<(), Error> {
        if !self.rules.is_stream() {
            return Ok(());
        }
        let text = format!("{what} not supported by stream {}", self.describe());
        Err(Error::new(Fault::NotImplemented, text))
    }
}

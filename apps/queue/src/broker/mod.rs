//! The one owner of all queue state. It knows no sockets and no frames.
//!
//! A front end attaches a [`Link`], sends batches of [`Command`]s for its numbered sessions, and
//! hears back through its [`Outlet`]. The broker never parks but to wait for input: a command that
//! has to wait pauses its own session, and the session's later commands queue behind it.

pub(crate) mod admin;
mod arguments;
mod backlog;
mod bindings;
mod calls;
mod consumers;
mod dead_letters;
mod deaths;
mod declarations;
mod dedup;
mod definitions;
mod delays;
mod dispatch;
mod enqueue;
mod error;
mod exchanges;
mod handle;
mod limits;
mod line;
mod links;
mod message;
mod named;
mod overdue;
mod permissions;
mod policies;
mod protocol;
mod publish;
mod push;
mod queue_calls;
mod queues;
mod replies;
mod rotation;
mod routing;
mod rules;
mod sessions;
mod settle;
mod standby;
mod streams;
mod timers;
mod transactions;
mod unacked;
mod waitlist;
mod warnings;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use plainsail::sync::{self, Receiver};
use plainsail::{select, time};
use slotmap::{SlotMap, new_key_type};

pub(crate) use arguments::timeout;
pub(crate) use calls::{Halt, Refusal};
pub(crate) use dead_letters::Burials;
pub(crate) use error::{Error, Fault};
pub(crate) use handle::{BrokerHandle, Link, Receipts};
pub(crate) use message::{Message, TTL_MS_MAX};
pub(crate) use named::{
    Presented, Pull, Pulled, Seeking, Step, TransactionDefinition, TransactionReport,
};
pub(crate) use policies::PolicyDefinition;
pub(crate) use protocol::*;
pub(crate) use push::Push;
pub(crate) use queue_calls::QueueReport;
pub(crate) use rules::{Kind, Overflow, Rules};
pub(crate) use streams::Start;

use crate::access::{Grant, Users};
use crate::store::{Event, Id, Progress, Store, StoreError, SyncPoint};
use backlog::Holdings;
use bindings::Binding;
use consumers::Consumer;
use exchanges::Exchange;
use handle::Input;
use links::LinkState;
use queues::Queue;
use sessions::Session;
use timers::{Alarm, Timers};

/// Front ends park when this many inputs are waiting.
const INPUTS_MAX: usize = 1024;
/// Inputs between two rounds of deliveries, confirms and flushes. With many more, clients that each await
/// a reply fall into step in one batch, and the disk and this thread take turns to be idle.
const INPUTS_PER_TURN: usize = 16;
/// Delayed and dead messages that are moved in a turn, before clients are heard again.
const MOVES_PER_TURN: usize = 2048;

new_key_type! {
    struct LinkKey;
    struct SessionKey;
    struct ConsumerKey;
    struct QueueKey;
    struct ExchangeKey;
    pub(crate) struct TransactionKey;
}

/// Keyed by names that clients choose, so seeded at random. Sort whatever is gathered from one.
type NameMap<V> = HashMap<Vec<u8>, V, foldhash::fast::RandomState>;

#[derive(Clone)]
pub(crate) struct Settings {
    /// `None` if the settings do not mention them.
    pub vhosts: Option<Vec<String>>,
    pub passwords: Option<BTreeMap<String, String>>,
    pub password_cost: u8,
    pub consumer_timeout: Option<Duration>,
    /// Memory for the ids of recent pushes.
    pub id_bytes: usize,
    /// Transient messages stay out of the log until they take this much memory.
    pub transient_bytes: usize,
    /// What one connection may have in open transactions.
    pub staged_bytes_max: usize,
}

#[derive(Default)]
struct Vhost {
    name: String,
    /// Of its details. One that a salvaged folder only mentions has none.
    id: Option<Id>,
    details: admin::VhostDetails,
    /// By user.
    grants: BTreeMap<String, (Id, Arc<Grant>)>,
    policies: BTreeMap<String, (Id, policies::Policy)>,
    published: u64,
    /// That of queues which are gone, and of messages that reached none.
    past_traffic: admin::Traffic,
    rates: admin::Rates,
    queues: NameMap<QueueKey>,
    exchanges: NameMap<ExchangeKey>,
    transactions: BTreeMap<String, TransactionKey>,
}

pub(crate) struct Broker {
    settings: Settings,
    inputs: Receiver<Input>,
    holdings: Holdings,
    users: Users,
    user_ids: BTreeMap<String, Id>,
    /// A deleted one keeps its place, as links may still be leaving it.
    vhosts: Vec<Vhost>,
    vhosts_by_name: BTreeMap<String, usize>,
    exchanges: SlotMap<ExchangeKey, Exchange>,
    bindings: BTreeMap<Id, Binding>,
    queues: SlotMap<QueueKey, Queue>,
    /// By the owners of their lanes: their own ids, and those of their buckets.
    queues_by_id: BTreeMap<Id, QueueKey>,
    transactions: SlotMap<TransactionKey, named::Transaction>,
    recent_ids: dedup::RecentIds,
    calls: calls::Calls,
    links: SlotMap<LinkKey, LinkState>,
    sessions: SlotMap<SessionKey, Session>,
    consumers: SlotMap<ConsumerKey, Consumer>,
    consumers_ever: u64,
    agenda: Agenda,
    /// The last change to a stored definition. No declaration is answered before it is synced.
    definitions_point: SyncPoint,
    sync_waits: admin::SyncWaits,
    timers: Timers,
    /// Of the stored mark of the clock.
    clock_id: Option<Id>,
    warnings: warnings::Warnings,
    scratch: publish::Scratch,
}

/// What has to be looked at again, and when.
#[derive(Default)]
struct Agenda {
    /// In this turn.
    queues: VecDeque<QueueKey>,
    sessions: VecDeque<SessionKey>,
    links_to_flush: Vec<LinkKey>,
    moves_left: usize,
    /// When the log gets further.
    queues_after_sync: Vec<QueueKey>,
    sessions_by_sync: BTreeMap<SyncPoint, Vec<SessionKey>>,
    blocked_sessions: Vec<SessionKey>,
    /// Links with a blocked session, now or in the last turn.
    blocked_links: Vec<LinkKey>,
}

impl Broker {
    pub fn new(store: Store, settings: Settings) -> Result<(Broker, BrokerHandle), StoreError> {
        let (sender, inputs) = sync::channel(INPUTS_MAX);
        let mut broker = Broker {
            holdings: Holdings::new(store, settings.transient_bytes),
            recent_ids: dedup::RecentIds::new(settings.id_bytes),
            settings,
            inputs,
            users: Users::default(),
            user_ids: BTreeMap::new(),
            vhosts: Vec::new(),
            vhosts_by_name: BTreeMap::new(),
            exchanges: SlotMap::default(),
            bindings: BTreeMap::new(),
            queues: SlotMap::default(),
            queues_by_id: BTreeMap::new(),
            transactions: SlotMap::default(),
            calls: Default::default(),
            links: SlotMap::default(),
            sessions: SlotMap::default(),
            consumers: SlotMap::default(),
            consumers_ever: 0,
            agenda: Agenda::default(),
            definitions_point: SyncPoint::default(),
            sync_waits: Default::default(),
            timers: Timers::new(),
            clock_id: None,
            warnings: Default::default(),
            scratch: publish::Scratch::default(),
        };
        broker.restore()?;
        Ok((broker, BrokerHandle::new(sender)))
    }

    /// Front ends check logins against these, which the broker keeps up to date.
    pub fn users(&self) -> Users {
        self.users.clone()
    }

    /// Serves until it is told to stop or the store fails. Either way every link is told.
    pub fn run(mut self) -> Result<(), StoreError> {
        let served = self.serve().and_then(|()| self.holdings.store.sync());
        let error = match &served {
            Ok(()) => {
                self.calls.store_moved_on(self.holdings.store.synced());
                for key in self.sessions.keys().collect::<Vec<_>>() {
                    self.answer_synced(key);
                }
                Error::new(Fault::Forced, "broker forced connection closure with reason 'shutdown'")
            }
            Err(_) => Error::new(Fault::Internal, "the broker cannot write to its data folder"),
        };
        for link in self.links.values_mut() {
            link.fail(0, Origin::default(), &error);
        }
        served?;
        self.store_clock_mark(self.timers.clock.mark());
        for queue in self.queues.values_mut() {
            queue.backlog.note_delivered(&mut self.holdings.store);
        }
        self.holdings.store.close()
    }

    fn serve(&mut self) -> Result<(), StoreError> {
        let (events, inputs) = (self.holdings.store.events(), self.inputs.clone());
        let mut wake_at = Some(time::now());
        loop {
            let pause =
                wake_at.map_or(Duration::MAX, |at| at.saturating_duration_since(time::now()));
            let (mut event, mut input) = (None, None);
            select! {
                recv(events) -> received => event = received.ok(),
                recv(inputs) -> received => input = Some(received.unwrap_or(Input::Stop)),
                after(pause) => {},
            }?;
            self.timers.read_clocks();
            if let Some(mark) = self.timers.clock.take_new_mark() {
                self.store_clock_mark(mark);
            }
            self.agenda.moves_left = MOVES_PER_TURN;

            for event in event.into_iter().chain(events.try_iter()) {
                self.take_event(event)?;
            }
            for input in input.into_iter().chain(inputs.try_iter()).take(INPUTS_PER_TURN) {
                match input {
                    Input::Attach { vhost, client, outlet, reply } => {
                        drop(reply.try_send(self.attach(&vhost, *client, outlet)))
                    }
                    Input::Commands { link, commands, credit } => {
                        self.take_commands(link, commands, credit)
                    }
                    Input::Receipt { link, receipt } => self.take_receipt(link, receipt),
                    Input::Leave { link, is_graceful } => self.begin_leaving(link, is_graceful),
                    Input::Call(call) => self.run_call(call),
                    Input::Stop => return Ok(()),
                }
            }
            wake_at = self.finish_turn()?;
        }
    }

    fn take_event(&mut self, event: Event) -> Result<(), StoreError> {
        match self.holdings.store.handle(event)? {
            Progress::Log => {
                let agenda = &mut self.agenda;
                let synced = self.holdings.store.synced();
                self.sync_waits.end(synced, self.timers.now);
                self.calls.store_moved_on(synced);
                while let Some(due) = agenda.sessions_by_sync.first_entry()
                    && *due.key() <= synced
                {
                    agenda.sessions.extend(due.remove());
                }
                agenda.sessions.extend(agenda.blocked_sessions.drain(..));
                for key in std::mem::take(&mut agenda.queues_after_sync) {
                    if let Some(queue) = self.queues.get_mut(key) {
                        queue.awaits_sync = false;
                        queue.schedule(key, agenda);
                    }
                }
            }
            Progress::Read(owner) => {
                self.calls.store_moved_on(self.holdings.store.synced());
                if let Some(&key) = self.queues_by_id.get(&owner) {
                    self.queues[key].schedule(key, &mut self.agenda);
                } else if self.recent_ids.is_owner(owner) {
                    self.remove_expired_id_records();
                }
            }
            Progress::None => {}
        }
        Ok(())
    }

    /// Does all that the turn's inputs made possible, and returns when to look again unprompted.
    fn finish_turn(&mut self) -> Result<Option<Instant>, StoreError> {
        while let Some(alarm) = self.timers.take_due() {
            self.ring(alarm);
        }
        loop {
            while let Some(call) = self.calls.ready.pop_front() {
                self.run_call(call);
            }
            while let Some(session) = self.agenda.sessions.pop_front() {
                self.resume(session);
            }
            self.dispatch_scheduled_queues();
            if self.agenda.sessions.is_empty() && self.calls.ready.is_empty() {
                break;
            }
        }
        let awaited = self.agenda.sessions_by_sync.keys().next_back().copied();
        self.sync_waits.begin(awaited.max(self.calls.last_awaited()), self.timers.now);
        let now = time::now();
        let announce_at = self.announce_blocking(now);
        let flush_at = self.holdings.store.flush(now);
        self.holdings.store.trim_cache();
        for key in self.agenda.links_to_flush.drain(..) {
            if let Some(link) = self.links.get_mut(key) {
                link.flush();
            }
        }
        // The log's writer shares this thread, and the disk should not wait for the next turn.
        plainsail::yield_now()?;
        Ok(flush_at.into_iter().chain(announce_at).chain(self.timers.next()).min())
    }

    fn ring(&mut self, alarm: Alarm) {
        match alarm {
            Alarm::Queue(key) => {
                self.queues[key].timer = None;
                self.queues[key].schedule(key, &mut self.agenda);
            }
            Alarm::Session(key) => self.check_for_overdue(key),
            Alarm::Transaction(key) => self.transaction_timer_rang(key),
            Alarm::Deduplication => self.deduplication_timer_rang(),
        }
    }
}

//! The one coroutine that has all queue state. It knows no sockets and no frames.
//!
//! `docs/broker.md` explains its parts, and `docs/architecture.md` its words.
//! Imports go down this list:
//!
//! | Part | Job |
//! |---|---|
//! | This file, `commands`, `attend`, `rests`, `handle` | The loop, which alone ends a batch, and the way to reach it |
//! | [`reports`] | Listings |
//! | [`flows`] | Each operation, once |
//! | `transactions`, `clients`, `topology`, `queues`, `recent_ids`, `accounts` | The [`Owners`] of the state |
//! | `env` | The open batch, the timers and the agenda |
//! | [`port`] | What front ends and the broker say to each other |

mod accounts;
mod attend;
mod clients;
mod commands;
mod env;
pub mod flows;
mod handle;
mod janitor;
mod owners;
pub mod port;
mod queues;
mod recent_ids;
pub mod reports;
mod rests;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod topology;
mod transactions;

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use plainsail::sync::{self, Receiver};
use plainsail::{select, time};
use slotmap::SlotMap;

pub use flows::settings::AccountSettings;
pub use handle::{BrokerHandle, ConnectionHandle, Receipts};
pub use owners::Owners;

use crate::access::Users;
use crate::model::{CallKey, ConnectionKey, Error, Fault, TransactionKey};
use crate::store::{Event, Id, Progress, Store, StoreError};
use env::{Alarm, Batch, Effort, Env, StoreKey, Waiter};
use handle::{Call, Input};
use janitor::Janitor;
use port::{Inbound, Wait};

/// Front ends park when this many inputs are waiting.
const INPUTS_MAX: usize = 1024;
/// With many more, clients that each await a reply fall into step in one batch, and the disk and this
/// thread are idle by turns.
const INPUTS_PER_TURN: usize = 16;
/// A turn that has run out of time for commands, or follows one of many deliveries, takes this many. So a
/// client that sends little is not held up behind the batches, acks and receipts of all the others.
const INPUTS_PER_FULL_TURN: usize = 256;
/// How often reads that wait for memory are looked at. Nothing tells when a socket has let go of it.
const READ_LINE_INTERVAL: Duration = Duration::from_millis(2);
/// Likewise for claims on memory.
const CLAIM_INTERVAL: Duration = Duration::from_millis(5);

/// The work of the running turn, in the units of [`Effort`].
#[derive(Default)]
struct Spent {
    /// In the running part of the turn: new inputs, timers, or woken calls and channels.
    on_commands: u64,
    /// What each connection has had of that since the part ran out of time.
    by_latecomer: BTreeMap<ConnectionKey, u64>,
    on_queues: u64,
}

impl Spent {
    /// Queues get more time than commands, so that consumers keep up with publishers.
    const COMMANDS_MAX: u64 = 2 * Effort::STEP;
    const QUEUES_MAX: u64 = 8 * Effort::STEP;
    /// A connection's writer shares the thread.
    const WRITE_COST: u64 = 64;
    const ALARM_COST: u64 = 2;

    fn begin_part(&mut self) {
        *self = Spent { on_queues: self.on_queues, ..Spent::default() };
    }

    fn has_time_for_commands(&self) -> bool {
        self.on_commands < Self::COMMANDS_MAX
    }

    /// Confirms and replies count among the writes, and must not take all the time of queues.
    fn has_time_for_queues(&self, writes: usize) -> bool {
        self.on_queues < Effort::STEP
            || self.on_queues + writes as u64 * Self::WRITE_COST < Self::QUEUES_MAX
    }
}

pub struct Settings {
    pub accounts: AccountSettings,
    pub consumer_timeout: Option<Duration>,
    /// Memory for the ids of recent pushes.
    pub id_bytes: usize,
    /// Transient messages stay out of the log until they take this much memory.
    pub transient_bytes: usize,
    /// What all connections may hold of messages on their way in.
    pub inbound_bytes: usize,
    /// For the messages in replies to calls.
    pub reply_bytes: usize,
    /// For those that commits and moves read before they take effect.
    pub gathered_bytes: usize,
    /// What one connection may have in open transactions.
    pub staged_bytes_max: usize,
}

pub struct Broker {
    owners: Owners,
    store_key: StoreKey,
    inputs: Receiver<Input>,
    waiting_calls: SlotMap<CallKey, Call>,
    spent: Spent,
    rests: rests::Rests,
    claim_timer: Option<Instant>,
}

impl Broker {
    /// Parks while it restores what the store has.
    pub fn new(store: Store, settings: Settings) -> Result<(Broker, BrokerHandle), StoreError> {
        let (batch, store_key) = Batch::new(store);
        let inbound = Inbound::new(settings.inbound_bytes);
        let mut owners = Owners {
            accounts: Default::default(),
            topology: Default::default(),
            queues: queues::Queues::new(settings.transient_bytes),
            clients: clients::Clients::new(settings.consumer_timeout, settings.staged_bytes_max),
            transactions: Default::default(),
            recent_ids: recent_ids::RecentIds::new(settings.id_bytes),
            env: Env::new(batch),
            route: Default::default(),
            inbound: inbound.clone(),
            gathered: port::Pool::new(settings.gathered_bytes),
        };
        let configured = flows::restore::restore(&mut owners, &store_key)?;
        flows::settings::follow_settings(&mut owners, settings.accounts, configured)?;
        let (sender, inputs) = sync::channel(INPUTS_MAX);
        let broker = Broker {
            owners,
            store_key,
            inputs,
            waiting_calls: SlotMap::default(),
            spent: Spent::default(),
            rests: Default::default(),
            claim_timer: None,
        };
        Ok((broker, BrokerHandle::new(sender, inbound, port::Pool::new(settings.reply_bytes))))
    }

    /// Front ends check logins against these, which the broker keeps up to date.
    pub fn users(&self) -> Users {
        self.owners.accounts.users().clone()
    }

    #[inline]
    fn store(&mut self) -> &mut Store {
        self.owners.env.batch.store(&self.store_key)
    }

    /// Serves until it is told to stop or the store fails. Either way every connection is told.
    pub fn run(mut self) -> Result<(), StoreError> {
        let served = self.serve().and_then(|()| self.store().sync());
        let mut error = Error::new(Fault::Internal, "the broker cannot write to its data folder");
        if let Err(deposed @ StoreError::Deposed) = &served {
            error = Error::new(Fault::Forced, deposed.to_string());
        } else if served.is_ok() {
            self.answer_all_synced();
            error = Error::new(
                Fault::Forced,
                "broker forced connection closure with reason 'shutdown'",
            );
        }
        let Owners { mut clients, mut env, .. } = self.owners;
        for key in clients.connections().map(|(key, _)| key).collect::<Vec<_>>() {
            clients.fail_connection(key, None, &error, &mut env.agenda);
        }
        served?;
        env.timers.store_clock(&mut env.batch);
        env.batch.into_store(self.store_key).close()
    }

    /// Sends the confirms and answers that waited only for the last sync, and starts nothing new.
    fn answer_all_synced(&mut self) {
        let synced = self.store().synced();
        for mut call in std::mem::take(&mut self.waiting_calls).into_iter().map(|(_, call)| call) {
            call(None);
        }
        let clients = &mut self.owners.clients;
        for channel in clients.connections().flat_map(|it| it.1.channels()).collect::<Vec<_>>() {
            clients.resume(channel, synced);
        }
    }

    fn serve(&mut self) -> Result<(), StoreError> {
        let (events, inputs) = (self.store().events(), self.inputs.clone());
        let is_simulated = plainsail::sim::is_running();
        let mut janitor = (!is_simulated).then(Janitor::start).transpose()?;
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
            // The lease vouches only for what had been asked before it was checked.
            let waiting = inputs.len();
            self.store().await_lease()?;
            let env = &mut self.owners.env;
            env.timers.read_clocks();
            env.timers.store_clock_if_due(event.is_some(), &mut env.batch);
            janitor.iter_mut().for_each(|janitor| janitor.note_activity(env.timers.now()));
            let follows_long_turn = std::mem::take(&mut self.spent).on_queues >= Effort::STEP;

            for event in event.into_iter().chain(events.try_iter()) {
                self.take_event(event)?;
            }
            for (count, input) in
                (1..).zip(input.into_iter().chain(inputs.try_iter().take(waiting)))
            {
                if self.take_input(input).is_break() {
                    return Ok(());
                }
                let is_short = self.spent.has_time_for_commands() && !follows_long_turn;
                if count >= if is_short { INPUTS_PER_TURN } else { INPUTS_PER_FULL_TURN } {
                    break;
                }
            }
            self.work_off_agenda();
            wake_at = self.finish_turn();
            if is_simulated {
                self.owners.check_invariants();
                flows::limits::check_invariants(&self.owners);
            }
            // The log's writer shares this thread, and the disk should not wait for the next turn.
            // Parking lets it run too, without the look at the sockets that a yield costs.
            let has_work_left = wake_at.is_some_and(|at| at <= time::now());
            if has_work_left || !inputs.is_empty() || !events.is_empty() {
                plainsail::yield_now()?;
            }
        }
    }

    fn take_input(&mut self, input: Input) -> ControlFlow<()> {
        let Owners { clients, env, .. } = &mut self.owners;
        match input {
            Input::Attach { vhost, client, outlet, staged, reply } => {
                drop(reply.try_send(self.attach(&vhost, *client, outlet, staged)))
            }
            Input::Commands { connection, commands, credit } => {
                self.take_commands(connection, commands, credit)
            }
            Input::Starving { connection, is_starving } => {
                clients.set_starving(connection, is_starving)
            }
            Input::Receipt { connection, receipt } => {
                clients.take_receipt(connection, receipt, &mut env.agenda)
            }
            Input::Leave { connection, is_graceful } => self.leave(connection, is_graceful),
            Input::Call(call) if self.spent.has_time_for_commands() => self.run_call(call),
            Input::Call(call) => env.agenda.schedule_call(self.waiting_calls.insert(call)),
            Input::Stop => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    }

    fn take_event(&mut self, event: Event) -> Result<(), StoreError> {
        let progress = self.store().handle(event)?;
        let env = &mut self.owners.env;
        match progress {
            Progress::Log => {
                env.sync_waits.end(env.batch.synced(), env.timers.now());
                env.agenda.wake_synced(env.batch.synced());
            }
            Progress::Read(owner) => self.wake_readers(Some(owner)),
            Progress::None => {}
        }
        Ok(())
    }

    /// Those of the lanes of `first`, and of any others that the store names.
    fn wake_readers(&mut self, mut first: Option<Id>) {
        while let Some(owner) = first.take().or_else(|| self.store().next_woken_reader()) {
            let Owners { queues, recent_ids, env, .. } = &mut self.owners;
            env.agenda.wake(Wait::Read);
            match queues.with_id(owner) {
                Some(queue) => env.agenda.schedule_queue(queue),
                None if recent_ids.is_owner(owner) => recent_ids.remove_expired(&mut env.batch),
                None => {}
            }
        }
    }

    /// Does what the turn's events, inputs and timers have made possible, as far as there is time.
    fn work_off_agenda(&mut self) {
        self.spent.begin_part();
        while self.spent.has_time_for_commands()
            && let Some(alarm) = self.owners.env.timers.take_due()
        {
            let started = time::now();
            self.ring(alarm);
            self.owners.env.effort.cover_time_since(started);
            self.spent.on_commands += Spent::ALARM_COST + self.owners.env.effort.end_step();
        }
        if self.owners.topology.has_policy_changes() {
            flows::policies::apply_changes(&mut self.owners);
            self.owners.env.effort.end_step();
        }
        if self.owners.topology.has_remains() {
            self.owners.topology.sweep(&mut self.owners.env.effort);
            self.owners.env.effort.end_step();
        }
        self.spent.begin_part();
        loop {
            while self.spent.has_time_for_commands()
                && let Some(key) = self.owners.env.agenda.next_call()
            {
                self.resume_call(key);
            }
            while let Some(key) = self.owners.env.agenda.next_channel() {
                self.resume_channel(key);
            }
            self.attend_scheduled_queues();
            let has_time = self.spent.has_time_for_commands() && self.has_time_for_queues();
            if !has_time || !self.owners.env.agenda.has_calls_or_channels() {
                break;
            }
        }
    }

    /// Hands on what the turn has written and said, and returns when to look again unprompted.
    fn finish_turn(&mut self) -> Option<Instant> {
        let (Owners { clients, env, .. }, now) = (&mut self.owners, time::now());
        env.sync_waits.begin(env.agenda.last_awaited(), env.timers.now());
        let announce_at = clients.announce_blocking(now);
        let store = env.batch.store(&self.store_key);
        let flush_at = store.flush(now);
        store.trim_cache();
        let read_at = store.has_reads_in_line().then(|| now + READ_LINE_INTERVAL);
        clients.flush();
        self.wake_readers(None);

        let Owners { topology, clients, env, .. } = &mut self.owners;
        env.agenda.wake(Wait::Turn);
        if env.agenda.has_waiters(Wait::Claim) {
            env.timers.ring_by(Alarm::Claims, &mut self.claim_timer, now + CLAIM_INTERVAL);
        }
        let has_chores = topology.has_policy_changes() || topology.has_remains();
        if !env.agenda.is_done() || clients.has_room_to_pass_on() || has_chores {
            return Some(now);
        }
        [flush_at, announce_at, read_at, env.timers.next()].into_iter().flatten().min()
    }

    fn ring(&mut self, alarm: Alarm) {
        let Owners { queues, clients, transactions, recent_ids, env, .. } = &mut self.owners;
        match alarm {
            Alarm::Queue(key) => queues.timer_rang(key, env),
            Alarm::Channel(key) => {
                if let Err(error) = clients.check_consumer_timeout(key, &mut env.timers) {
                    flows::close::interrupt_channel(&mut self.owners, key, error);
                }
            }
            Alarm::Transaction(key) => {
                if transactions[key].is_pull_overdue(env.timers.now()) {
                    self.resume_pulls(key);
                }
                flows::transactions::rounds::check_timeouts(&mut self.owners, key);
            }
            Alarm::RecentIds => recent_ids.timer_rang(env),
            Alarm::Tidy => queues.tidy(env),
            Alarm::Rests => self.rests.timer_rang(&mut env.agenda),
            Alarm::Claims => {
                self.claim_timer = None;
                env.agenda.wake(Wait::Claim);
            }
        }
    }

    fn run_call(&mut self, mut call: Call) {
        let started = time::now();
        if let Some(wait) = call(Some(&mut self.owners)) {
            self.owners.env.agenda.wait(Waiter::Call(self.waiting_calls.insert(call)), wait);
        }
        self.owners.env.effort.cover_time_since(started);
        self.spent.on_commands += self.owners.env.effort.end_step();
        self.store().end_batch_if_large();
    }

    fn resume_call(&mut self, key: CallKey) {
        let call = self.waiting_calls.remove(key).expect("a call waits for one thing at a time");
        self.run_call(call);
    }

    /// Runs the transaction's pending pull, and its retries, at once.
    fn resume_pulls(&mut self, key: TransactionKey) {
        for waiter in self.owners.env.agenda.take_waiters(Wait::Pull(key)) {
            if let Waiter::Call(call) = waiter {
                self.resume_call(call);
            }
        }
    }
}

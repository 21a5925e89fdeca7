//! The one coroutine that has all queue state. It knows no sockets and no frames.
//!
//! `docs/broker.md` explains its parts and its words. Imports go down this list:
//!
//! | Part | Job |
//! |---|---|
//! | This file, `commands`, `attend`, `handle` | The loop, which alone ends a batch, and the way to reach it |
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
mod owners;
pub mod port;
mod queues;
mod recent_ids;
pub mod reports;
#[cfg(test)]
mod testing;
mod topology;
mod transactions;

use std::time::{Duration, Instant};

use plainsail::sync::{self, Receiver};
use plainsail::{select, time};
use slotmap::SlotMap;

pub use flows::settings::AccountSettings;
pub use handle::{BrokerHandle, ConnectionHandle, Receipts};
pub use owners::Owners;

use crate::access::Users;
use crate::model::{CallKey, Error, Fault, TransactionKey};
use crate::store::{Event, Progress, Store, StoreError};
use env::{Alarm, Batch, Env, StoreKey, Waiter};
use handle::{Call, Input};
use port::Wait;

/// Front ends park when this many inputs are waiting.
const INPUTS_MAX: usize = 1024;
/// With many more, clients that each await a reply fall into step in one batch, and the disk and this
/// thread are idle by turns.
const INPUTS_PER_TURN: usize = 16;
/// Delayed, dead and waitlisted messages that are moved in a turn, before clients are heard again.
const MOVES_PER_TURN: usize = 2048;

pub struct Settings {
    pub accounts: AccountSettings,
    pub consumer_timeout: Option<Duration>,
    /// Memory for the ids of recent pushes.
    pub id_bytes: usize,
    /// Transient messages stay out of the log until they take this much memory.
    pub transient_bytes: usize,
    /// What one connection may have in open transactions.
    pub staged_bytes_max: usize,
}

pub struct Broker {
    owners: Owners,
    store_key: StoreKey,
    inputs: Receiver<Input>,
    waiting_calls: SlotMap<CallKey, Call>,
    moves_left: usize,
}

impl Broker {
    /// Parks while it restores what the store has.
    pub fn new(store: Store, settings: Settings) -> Result<(Broker, BrokerHandle), StoreError> {
        let (batch, store_key) = Batch::new(store);
        let mut owners = Owners {
            accounts: Default::default(),
            topology: Default::default(),
            queues: queues::Queues::new(settings.transient_bytes),
            clients: clients::Clients::new(settings.consumer_timeout, settings.staged_bytes_max),
            transactions: Default::default(),
            recent_ids: recent_ids::RecentIds::new(settings.id_bytes),
            env: Env::new(batch),
            route: Default::default(),
        };
        let configured = flows::restore::restore(&mut owners, &store_key)?;
        flows::settings::follow_settings(&mut owners, settings.accounts, configured)?;
        let (sender, inputs) = sync::channel(INPUTS_MAX);
        let broker =
            Broker { owners, store_key, inputs, waiting_calls: SlotMap::default(), moves_left: 0 };
        Ok((broker, BrokerHandle::new(sender)))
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
        let Owners { mut queues, mut clients, mut env, .. } = self.owners;
        for key in clients.connections().map(|(key, _)| key).collect::<Vec<_>>() {
            clients.fail_connection(key, None, &error, &mut env.agenda);
        }
        served?;
        queues.note_delivered(&mut env.batch);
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
        let checks_invariants = plainsail::sim::is_running();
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
            self.store().await_lease()?;
            let env = &mut self.owners.env;
            env.timers.read_clocks();
            env.timers.store_clock_if_due(event.is_some(), &mut env.batch);
            self.moves_left = MOVES_PER_TURN;

            for event in event.into_iter().chain(events.try_iter()) {
                self.take_event(event)?;
            }
            for input in input.into_iter().chain(inputs.try_iter()).take(INPUTS_PER_TURN) {
                match input {
                    Input::Attach { vhost, client, outlet, reply } => {
                        drop(reply.try_send(self.attach(&vhost, *client, outlet)))
                    }
                    Input::Commands { connection, commands, credit } => {
                        self.take_commands(connection, commands, credit)
                    }
                    Input::Receipt { connection, receipt } => {
                        let Owners { clients, env, .. } = &mut self.owners;
                        clients.take_receipt(connection, receipt, &mut env.agenda)
                    }
                    Input::Leave { connection, is_graceful } => self.leave(connection, is_graceful),
                    Input::Call(call) => self.run_call(call),
                    Input::Stop => return Ok(()),
                }
            }
            self.work_off_agenda();
            wake_at = self.finish_turn();
            if checks_invariants {
                self.owners.check_invariants();
            }
            // The log's writer shares this thread, and the disk should not wait for the next turn.
            plainsail::yield_now()?;
        }
    }

    fn take_event(&mut self, event: Event) -> Result<(), StoreError> {
        let progress = self.store().handle(event)?;
        let Owners { queues, recent_ids, env, .. } = &mut self.owners;
        match progress {
            Progress::Log => {
                env.sync_waits.end(env.batch.synced(), env.timers.now());
                env.agenda.wake_synced(env.batch.synced());
            }
            Progress::Read(owner) => {
                env.agenda.wake(Wait::Read);
                match queues.with_id(owner) {
                    Some(queue) => env.agenda.schedule_queue(queue),
                    None if recent_ids.is_owner(owner) => recent_ids.remove_expired(&mut env.batch),
                    None => {}
                }
            }
            Progress::None => {}
        }
        Ok(())
    }

    /// Does all that the turn's events, inputs and timers have made possible.
    fn work_off_agenda(&mut self) {
        while let Some(alarm) = self.owners.env.timers.take_due() {
            self.ring(alarm);
        }
        while !self.owners.env.agenda.is_done() {
            while let Some(key) = self.owners.env.agenda.next_call() {
                self.resume_call(key);
            }
            while let Some(key) = self.owners.env.agenda.next_channel() {
                self.resume_channel(key);
            }
            self.attend_scheduled_queues();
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
        clients.flush();
        flush_at.into_iter().chain(announce_at).chain(env.timers.next()).min()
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
        }
    }

    fn run_call(&mut self, mut call: Call) {
        if let Some(wait) = call(Some(&mut self.owners)) {
            self.owners.env.agenda.wait(Waiter::Call(self.waiting_calls.insert(call)), wait);
        }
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

//! The part of the loop that runs connections' commands.
//!
//! The broker never parks but to wait for input. A command that has to wait pauses its own channel,
//! and the channel's later commands queue behind it. So do the commands that a turn has no time for.

use std::ops::Range;

use super::env::Effort;
use super::flows::{close, limits, publish, requests, settle};
use super::port::{Action, Charge, Client, Command, Credit, Halt, Outlet, Wait};
use super::{Broker, Owners};
use crate::model::{ChannelKey, ConnectionKey, Error, Fault};

/// What a connection may spend once the turn is short of time: enough for a client that sends
/// little, and at least one command.
const SMALL_SHARE: u64 = 64;
const COMMAND_COST: usize = 1;
const REQUEST_COST: usize = 16;

impl Broker {
    pub(super) fn attach(
        &mut self,
        vhost: &str,
        client: Client,
        outlet: Box<dyn Outlet>,
        staged: Charge,
    ) -> Result<ConnectionKey, Error> {
        let Owners { accounts, topology, .. } = &self.owners;
        let refusal = |text| Error::new(Fault::NotAllowed, text);
        let vhost =
            topology.vhost(vhost).map_err(|_| refusal(format!("vhost {vhost} not found")))?;
        let actor = accounts.actor(&client.user, vhost).map_err(|error| refusal(error.text))?;
        limits::admit_connection(&mut self.owners, &actor, &client)?;
        let Owners { clients, env, .. } = &mut self.owners;
        Ok(clients.add_connection(actor, client, outlet, staged, env.timers.wall_ms()))
    }

    pub(super) fn take_commands(
        &mut self,
        key: ConnectionKey,
        commands: Vec<Command>,
        credit: Credit,
    ) {
        let (share, mut last) = (self.begin_share(key), None);
        for command in commands {
            let Some(channel) = self.owners.clients.channel(key, command.channel) else { break };
            self.submit(channel, command, share.end);
            last = Some(channel);
        }
        self.end_share(key, share);
        if let Some(channel) = last {
            self.owners.clients.note_input_ended(channel);
        }
        self.owners.clients.hold_credit(key, credit);
    }

    /// From where `spent.on_commands` is to where it may go, for the batch or channel that is next.
    fn begin_share(&self, key: ConnectionKey) -> Range<u64> {
        let had = || self.spent.by_latecomer.get(&key).copied().unwrap_or(0);
        let units = match self.spent.has_time_for_commands() {
            true => Effort::STEP,
            false => SMALL_SHARE.saturating_sub(had()),
        };
        self.spent.on_commands..self.spent.on_commands + units
    }

    fn end_share(&mut self, key: ConnectionKey, share: Range<u64>) {
        if share.end - share.start <= SMALL_SHARE && self.spent.on_commands > share.start {
            *self.spent.by_latecomer.entry(key).or_default() +=
                self.spent.on_commands - share.start;
        }
    }

    /// For work that can stop halfway.
    #[inline]
    fn shorten_step_if_late(&mut self) {
        if !self.spent.has_time_for_commands() {
            self.owners.env.effort.shorten_to(SMALL_SHARE);
        }
    }

    /// What the client sent before it went still takes effect, unless the disk has no room for it.
    pub(super) fn leave(&mut self, key: ConnectionKey, is_graceful: bool) {
        for channel in self.owners.clients.begin_leaving(key, is_graceful) {
            if is_graceful {
                self.submit(channel, Command::close(), u64::MAX);
            }
            self.run_deferred(channel);
        }
        self.remove_if_done(key);
    }

    pub(super) fn resume_channel(&mut self, key: ChannelKey) {
        if self.owners.clients.has_channel(key) {
            self.run_deferred(key);
            self.remove_if_done(self.owners.clients[key].connection);
        }
    }

    fn run_deferred(&mut self, key: ChannelKey) {
        self.owners.clients.resume(key, self.owners.env.batch.synced());
        let connection = self.owners.clients[key].connection;
        let share = self.begin_share(connection);
        while let Some(command) = self.owners.clients.next_deferred(key) {
            self.run_command(key, command, share.end);
        }
        self.end_share(connection, share);
    }

    fn remove_if_done(&mut self, key: ConnectionKey) {
        if self.owners.clients.release_credit(key) {
            // What it has just rejected leaves the queues that go with it.
            self.attend_scheduled_queues();
            self.shorten_step_if_late();
            close::remove_connection(&mut self.owners, key);
            self.spent.on_commands += self.owners.env.effort.end_step();
        }
    }

    #[inline(always)]
    fn submit(&mut self, key: ChannelKey, command: Command, share_end: u64) {
        match self.owners.clients[key].is_paused() {
            true => self.owners.clients.defer(key, command),
            false => self.run_command(key, command, share_end),
        }
    }

    /// Inlined, so that the command is not moved unless it has to wait.
    #[inline(always)]
    fn run_command(&mut self, key: ChannelKey, command: Command, share_end: u64) {
        if let Some(wait) = self.try_command(key, &command, share_end) {
            self.owners.clients.retry_later(key, command, wait, &mut self.owners.env.agenda);
        }
    }

    /// Returns what it waits for, unless it is done.
    fn try_command(&mut self, key: ChannelKey, command: &Command, share_end: u64) -> Option<Wait> {
        let clients = &self.owners.clients;
        if clients.ignores(key, command) {
            return None;
        }
        let connection = clients[key].connection;
        // Other clients may be waiting for the end of a long requeue.
        let wait = match clients.connection_of(key).takes_replies() || clients.is_settling(key) {
            true if self.rests.has(connection) => Some(Wait::Rest),
            true if self.spent.on_commands >= share_end => Some(Wait::Turn),
            true => match self.run_flow(key, command) {
                Ok(()) => None,
                Err(Halt::Wait(wait)) => Some(wait),
                Err(Halt::Failed(error)) => {
                    close::fail_channel(&mut self.owners, key, command.origin, &error);
                    None
                }
            },
            false => Some(Wait::Receipt(connection)),
        };
        self.store().end_batch_if_large();
        self.owners.env.effort.spend(COMMAND_COST);
        let units = self.owners.env.effort.end_step();
        self.spent.on_commands += units;
        self.rests.note_step(connection, units, &mut self.owners.env.timers);
        wait
    }

    #[inline]
    fn run_flow(&mut self, key: ChannelKey, command: &Command) -> Result<(), Halt> {
        match &command.action {
            Action::Publish(publication) => publish::publish(&mut self.owners, key, publication)?,
            &Action::Settle { tag, multiple, verdict } => {
                self.shorten_step_if_late();
                settle::settle(&mut self.owners, key, tag, multiple, verdict)?
            }
            Action::Request { request, .. } => {
                // What earlier commands made deliverable goes out first, as if they had come alone.
                self.attend_scheduled_queues();
                self.shorten_step_if_late();
                self.owners.env.effort.spend(REQUEST_COST);
                let started = plainsail::time::now();
                let outcome = requests::answer(&mut self.owners, key, request);
                self.owners.env.effort.cover_time_since(started);
                if let Some(answer) = outcome? {
                    self.owners.clients.answer(key, command, answer, &mut self.owners.env);
                }
            }
            Action::Fail(error) => return Err(Halt::Failed((**error).clone())),
        }
        Ok(())
    }
}

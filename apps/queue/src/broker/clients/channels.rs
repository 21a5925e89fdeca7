//! Channels. One runs its commands strictly in order, so it pauses while one of them waits.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use super::confirms::Confirms;
use super::deliveries::Settling;
use super::unacked::Unacked;
use super::{Clients, Staged};
use crate::broker::env::{Agenda, Alarm, Env, Grace, Timers, Waiter};
use crate::broker::port::{Command, Notice, Origin, Reply, Wait};
use crate::model::{ChannelKey, ConnectionKey, ConsumerKey, Error, Fault, QueueKey};
use crate::store::{Shortage, SyncPoint};

pub struct Channel {
    pub connection: ConnectionKey,
    pub number: u16,
    pub(super) pause: Option<Pause>,
    /// Commands behind the pause. The first may be the one that has to be tried again.
    deferred: VecDeque<Command>,
    /// These two are for the consumer timeout.
    pub(super) timer: Option<Instant>,
    pub(super) grace: Grace,
    pub state: ChannelState,
}

/// What a close resets.
#[derive(Default)]
pub struct ChannelState {
    has_failed: bool,
    pub is_open: bool,
    pub mode: Mode,
    pub consumers: BTreeMap<String, ConsumerKey>,
    pub(super) stalled_consumers: VecDeque<ConsumerKey>,
    pub prefetch: u16,
    pub shared_prefetch: u16,
    /// Unacknowledged deliveries to consumers, which is what `shared_prefetch` limits.
    pub(super) consumed: usize,
    pub unacked: Unacked,
    pub(super) settling: Option<Settling>,
    pub(super) has_published: bool,
    last_queue: String,
    pub reply_queue: Option<QueueKey>,
    /// It has published or removed stored messages, so its close waits for a sync.
    pub(super) has_written: bool,
}

#[derive(Default)]
pub enum Mode {
    #[default]
    Plain,
    Confirms(Confirms),
    Transactions(Staged),
}

pub(super) enum Pause {
    /// The command is done, and its reply waits for the disk.
    Reply(SyncPoint, Origin, Option<Reply>),
    /// The command will be tried again.
    Retry(Wait),
}

/// A reply, and the point that has to be synced before it is sent.
pub struct Answer(pub Reply, pub SyncPoint);

impl From<Reply> for Answer {
    fn from(reply: Reply) -> Answer {
        Answer(reply, SyncPoint::default())
    }
}

impl Channel {
    pub(super) fn new(connection: ConnectionKey, number: u16) -> Channel {
        let (pause, deferred, timer, grace, state) = Default::default();
        Channel { connection, number, pause, deferred, timer, grace, state }
    }

    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    pub(super) fn shortage(&self) -> Option<Shortage> {
        match self.pause {
            Some(Pause::Retry(Wait::Disk)) => Some(Shortage::Disk),
            Some(Pause::Retry(Wait::Memory)) => Some(Shortage::Memory),
            _ => None,
        }
    }

    /// An empty name means the last queue that the channel declared.
    pub fn queue_name(&self, name: &str) -> Result<String, Error> {
        match (name, self.state.last_queue.as_str()) {
            ("", "") => Err(Error::new(Fault::NotFound, "no previously declared queue")),
            ("", name) | (name, _) => Ok(name.into()),
        }
    }
}

impl Clients {
    /// After a failure, a channel takes only a close, and a connection nothing.
    #[inline]
    pub fn ignores(&self, key: ChannelKey, command: &Command) -> bool {
        self.connection_of(key).has_failed || (self[key].state.has_failed && !command.is_close())
    }

    /// For a channel that is paused.
    pub fn defer(&mut self, key: ChannelKey, command: Command) {
        self.channels[key].deferred.push_back(command);
    }

    fn pause(&mut self, key: ChannelKey, pause: Pause) {
        let channel = &mut self.channels[key];
        channel.pause = Some(pause);
        self.connections[channel.connection].paused_channels += 1;
    }

    pub fn retry_later(
        &mut self,
        key: ChannelKey,
        command: Command,
        wait: Wait,
        agenda: &mut Agenda,
    ) {
        // Nobody is left to wait for, and nothing here has been confirmed.
        if wait == Wait::Disk && !self.connection_of(key).is_listening() {
            return self.channels[key].deferred.clear();
        }
        self.channels[key].deferred.push_front(command);
        self.pause(key, Pause::Retry(wait));
        agenda.wait(Waiter::Channel(key), wait);
        if self[key].shortage().is_some() {
            self.note_blocked(self[key].connection);
        }
    }

    pub fn answer(&mut self, key: ChannelKey, command: &Command, answer: Answer, env: &mut Env) {
        let Answer(reply, point) = answer;
        let reply = command.wants_reply().then_some(reply);
        if point > env.batch.synced() && (reply.is_some() || command.is_close()) {
            self.pause(key, Pause::Reply(point, command.origin, reply));
            env.agenda.wait(Waiter::Channel(key), Wait::Synced(point));
        } else if let Some(reply) = reply {
            self.notify(key, Notice::Reply(command.origin, reply));
        }
    }

    /// Sends the confirms and the reply that are now synced, and ends the pause unless that still
    /// waits for a sync. The caller has to run the deferred commands.
    pub fn resume(&mut self, key: ChannelKey, synced: SyncPoint) {
        self.send_confirms(key, synced);
        let channel = &mut self.channels[key];
        let goes_on =
            |pause: &mut Pause| matches!(pause, Pause::Reply(point, ..) if *point > synced);
        let Some(pause) = channel.pause.take_if(|pause| !goes_on(pause)) else { return };
        self.connections[channel.connection].paused_channels -= 1;
        if let Pause::Reply(_, origin, Some(reply)) = pause {
            self.notify(key, Notice::Reply(origin, reply));
        }
    }

    /// `None` while the channel is paused.
    pub fn next_deferred(&mut self, key: ChannelKey) -> Option<Command> {
        let channel = Some(&mut self.channels[key]).filter(|channel| !channel.is_paused())?;
        if channel.deferred.is_empty() {
            channel.deferred.shrink_to_fit();
        }
        channel.deferred.pop_front()
    }

    pub fn open(&mut self, key: ChannelKey) {
        self.channels[key].state.is_open = true;
    }

    /// Selecting the mode that it has changes nothing.
    pub fn select(&mut self, key: ChannelKey, wanted: Mode) -> Result<(), Error> {
        match (&mut self.channels[key].state.mode, wanted) {
            (mode @ Mode::Plain, wanted) => *mode = wanted,
            (Mode::Transactions(_), Mode::Confirms(_)) => {
                return Err(Error::precondition("cannot switch from tx to confirm mode"));
            }
            (Mode::Confirms(_), Mode::Transactions(_)) => {
                return Err(Error::precondition("cannot switch from confirm to tx mode"));
            }
            _ => {}
        }
        Ok(())
    }

    pub fn note_declared(&mut self, key: ChannelKey, queue: &str) {
        self.channels[key].state.last_queue = queue.into();
    }

    pub fn set_reply_queue(&mut self, key: ChannelKey, queue: QueueKey) {
        self.channels[key].state.reply_queue = Some(queue);
    }

    #[inline]
    pub fn note_written(&mut self, key: ChannelKey, has_written: bool) {
        self.channels[key].state.has_written |= has_written;
    }

    /// Makes a channel that holds nothing new again, and tells whether it had written to the store.
    pub fn reset(&mut self, key: ChannelKey, timers: &mut Timers) -> bool {
        timers.cancel(Alarm::Channel(key), self.channels[key].timer.take());
        let state = std::mem::take(&mut self.channels[key].state);
        self.totals.publishers -= u64::from(state.has_published);
        state.has_written
    }

    /// For one that has just been reset.
    pub fn fail_channel(&mut self, key: ChannelKey, origin: Origin, error: &Error) {
        self.channels[key].state.has_failed = true;
        self.notify(key, Notice::Failed(origin, error));
    }
}

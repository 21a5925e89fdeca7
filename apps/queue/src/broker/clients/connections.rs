//! Connections: their arrival and departure, and the bounds on what flows through them.

use std::collections::VecDeque;
use std::sync::Arc;

use super::blocking::Blocking;
use super::{Channel, Clients};
use crate::access::{Grant, Right};
use crate::broker::accounts::{Actor, Resource};
use crate::broker::env::Agenda;
use crate::broker::port::{
    ByNumber, Charge, Client, Credit, Notice, Origin, Outlet, Receipt, Wait,
};
use crate::model::{ChannelKey, ConnectionKey, ConsumerKey, Error};

/// Deliveries stop while this much of a connection's output has no receipt.
const DELIVERY_BYTES_MAX: usize = 512 << 10;
/// Commands wait while this much of the answers to them has none. It is counted apart, so that a
/// client that publishes without reading its deliveries does not deadlock.
const REPLY_BYTES_MAX: usize = 4 << 20;
const RECEIPT_BYTES: usize = DELIVERY_BYTES_MAX / 2;
/// What a notice is taken to cost besides its message.
const NOTICE_BYTES: usize = 128;
/// A connection that never acknowledges stops getting deliveries here, whatever its prefetch.
const UNACKED_MAX: usize = 1 << 20;

pub struct Connection {
    pub actor: Actor,
    pub client: Client,
    pub since_ms: u64,
    /// The last that the actor was found to be allowed to publish to.
    last_exchange: Option<Vec<u8>>,
    /// `None` once nobody listens.
    outlet: Option<Box<dyn Outlet>>,
    needs_flush: bool,
    /// It has been sent something since its input was last acknowledged. The system delays its own
    /// acknowledgements only then.
    has_been_answered: bool,
    /// The output that has no receipt yet, and the part of it that none has been asked for.
    unreceipted: Receipt,
    unclaimed: Receipt,
    pub(super) channels: ByNumber<ChannelKey>,
    pub(super) stalled_consumers: VecDeque<ConsumerKey>,
    pub(super) unacked: usize,
    /// What its open transactions hold.
    pub(super) staged: Charge,
    pub(super) paused_channels: usize,
    /// Kept while any channel is paused, which stops the client's reader and bounds what piles up.
    held_credit: Vec<Credit>,
    pub(super) blocking: Blocking,
    is_leaving: bool,
    /// After a fault that ends the connection, its commands are ignored.
    pub(super) has_failed: bool,
}

impl Connection {
    /// The notice goes out with whatever is flushed next.
    #[inline]
    pub(super) fn notify_with_next(&mut self, channel: u16, notice: Notice<'_>) {
        let Some(outlet) = &mut self.outlet else { return };
        let (delivery_bytes, reply_bytes) = match &notice {
            Notice::Deliver { outgoing, .. } => (NOTICE_BYTES + outgoing.message.len(), 0),
            Notice::Got { outgoing, .. } => (0, NOTICE_BYTES + outgoing.message.len()),
            Notice::Returned(message) => (0, NOTICE_BYTES + message.len()),
            _ => (0, NOTICE_BYTES),
        };
        for count in [&mut self.unreceipted, &mut self.unclaimed] {
            count.delivery_bytes += delivery_bytes;
            count.reply_bytes += reply_bytes;
        }
        outlet.notify(channel, notice);
    }

    #[inline]
    pub(super) fn flush_later(&mut self, key: ConnectionKey, to_flush: &mut Vec<ConnectionKey>) {
        if !std::mem::replace(&mut self.needs_flush, true) {
            to_flush.push(key);
        }
    }

    /// Sends the connection's last notice.
    fn close_outlet(&mut self, channel: u16, notice: Notice<'_>) {
        if let Some(mut outlet) = self.outlet.take() {
            outlet.notify(channel, notice);
            outlet.flush(None);
        }
    }

    pub(super) fn takes_deliveries(&self) -> bool {
        self.unreceipted.delivery_bytes < DELIVERY_BYTES_MAX
            && self.unacked < UNACKED_MAX
            && self.outlet.is_some()
            && !self.is_leaving
    }

    pub fn takes_replies(&self) -> bool {
        self.unreceipted.reply_bytes < REPLY_BYTES_MAX || self.outlet.is_none()
    }

    pub fn is_listening(&self) -> bool {
        self.outlet.is_some()
    }

    pub fn is_blocked(&self) -> bool {
        self.blocking.is_blocked()
    }

    pub fn channels(&self) -> Vec<ChannelKey> {
        self.channels.values().copied().collect()
    }
}

impl Clients {
    pub fn add_connection(
        &mut self,
        actor: Actor,
        client: Client,
        outlet: Box<dyn Outlet>,
        staged: Charge,
        now_ms: u64,
    ) -> ConnectionKey {
        self.connections.insert_with_key(|key| Connection {
            actor: Actor { connection: Some(key), ..actor },
            client,
            since_ms: now_ms,
            last_exchange: None,
            outlet: Some(outlet),
            needs_flush: false,
            has_been_answered: true,
            unreceipted: Receipt::default(),
            unclaimed: Receipt::default(),
            channels: ByNumber::default(),
            stalled_consumers: VecDeque::new(),
            unacked: 0,
            staged,
            paused_channels: 0,
            held_credit: Vec::new(),
            blocking: Blocking::default(),
            is_leaving: false,
            has_failed: false,
        })
    }

    /// A channel exists from its first command. `None` if the connection takes no more commands.
    #[inline]
    pub fn channel(&mut self, key: ConnectionKey, number: u16) -> Option<ChannelKey> {
        let connection = self.connections.get_mut(key).filter(|it| !it.has_failed)?;
        if let Some(&mut channel) = connection.channels.get_mut(number) {
            return Some(channel);
        }
        let channel = self.channels.insert(Channel::new(key, number));
        connection.channels.insert(number, channel);
        Some(channel)
    }

    /// A client mostly publishes to the exchange that it last did, so that one is not matched again.
    #[inline]
    pub fn authorize_publish(&mut self, key: ConnectionKey, exchange: &[u8]) -> Result<(), Error> {
        let Connection { actor, last_exchange, .. } = &mut self.connections[key];
        if !actor.grant.write.is_everything() && last_exchange.as_deref() != Some(exchange) {
            actor
                .authorize(Right::Write, Resource::Exchange(&String::from_utf8_lossy(exchange)))?;
            *last_exchange = Some(exchange.into());
        }
        Ok(())
    }

    pub fn set_grant(&mut self, key: ConnectionKey, grant: Arc<Grant>) {
        self.connections[key].actor.grant = grant;
        self.connections[key].last_exchange = None;
    }

    #[inline]
    pub(super) fn notify_connection(
        &mut self,
        key: ConnectionKey,
        channel: u16,
        notice: Notice<'_>,
    ) {
        let connection = &mut self.connections[key];
        connection.notify_with_next(channel, notice);
        connection.flush_later(key, &mut self.to_flush);
    }

    /// For a channel whose command was the last of its batch.
    #[inline]
    pub fn note_input_ended(&mut self, key: ChannelKey) {
        let channel = &self.channels[key];
        if !channel.is_paused() && !channel.owes_confirms() {
            self.to_acknowledge.push(channel.connection);
        }
    }

    /// How many connections have output in this turn.
    #[inline]
    pub fn with_output(&self) -> usize {
        self.to_flush.len()
    }

    pub fn flush(&mut self) {
        for key in self.to_acknowledge.drain(..) {
            if let Some(connection) = self.connections.get_mut(key).filter(|it| !it.needs_flush)
                && std::mem::take(&mut connection.has_been_answered)
                && let Some(outlet) = &mut connection.outlet
            {
                outlet.acknowledge_input();
            }
        }
        for key in self.to_flush.drain(..) {
            let Some(connection) = self.connections.get_mut(key) else { continue };
            let Connection { needs_flush, has_been_answered, outlet, unclaimed, .. } = connection;
            (*needs_flush, *has_been_answered) = (false, true);
            if let Some(outlet) = outlet {
                let is_due = unclaimed.delivery_bytes + unclaimed.reply_bytes >= RECEIPT_BYTES;
                outlet.flush(is_due.then(|| std::mem::take(unclaimed)));
            }
        }
    }

    pub fn take_receipt(&mut self, key: ConnectionKey, receipt: Receipt, agenda: &mut Agenda) {
        let Some(connection) = self.connections.get_mut(key) else { return };
        connection.unreceipted.delivery_bytes -= receipt.delivery_bytes;
        connection.unreceipted.reply_bytes -= receipt.reply_bytes;
        agenda.wake(Wait::Receipt(key));
        self.unstall_connection(key, agenda);
    }

    /// Takes the credit for a batch of commands, and gives it back once none of them waits.
    pub fn hold_credit(&mut self, key: ConnectionKey, credit: Credit) {
        if let Some(connection) = self.connections.get_mut(key).filter(|it| it.paused_channels > 0)
        {
            connection.held_credit.push(credit);
        }
    }

    /// Call it when channels have been resumed. Tells whether the connection can now be removed.
    pub fn release_credit(&mut self, key: ConnectionKey) -> bool {
        let idle = self.connections.get_mut(key).filter(|it| it.paused_channels == 0);
        idle.is_some_and(|connection| {
            connection.held_credit.clear();
            connection.is_leaving
        })
    }

    /// Returns its channels.
    pub fn begin_leaving(&mut self, key: ConnectionKey, is_graceful: bool) -> Vec<ChannelKey> {
        let Some(connection) = self.connections.get_mut(key) else { return Vec::new() };
        connection.is_leaving = true;
        connection.outlet.take_if(|_| !is_graceful);
        connection.channels()
    }

    /// Ends the connection at once, blaming a channel and one of its commands if `cause` has them.
    pub fn fail_connection(
        &mut self,
        key: ConnectionKey,
        cause: Option<(u16, Origin)>,
        error: &Error,
        agenda: &mut Agenda,
    ) {
        let (connection, (channel, origin)) =
            (&mut self.connections[key], cause.unwrap_or_default());
        connection.has_failed = true;
        connection.close_outlet(channel, Notice::Failed(origin, error));
        connection.channels().into_iter().for_each(|channel| agenda.schedule_channel(channel));
    }

    /// Its channels must have been reset.
    pub fn remove_connection(&mut self, key: ConnectionKey, agenda: &mut Agenda) {
        let mut connection = self.connections.remove(key).expect("it was leaving");
        for channel in connection.channels() {
            self.channels.remove(channel);
        }
        connection.close_outlet(0, Notice::Finished);
        agenda.wake(Wait::Receipt(key));
    }
}

//! Connections, their channels and consumers, and the deliveries that those hold.
//!
//! Anyone may read a [`Connection`], [`Channel`] or [`Consumer`], and only [`Clients`] changes one.
//! It knows queues only by their keys.

mod blocking;
mod channels;
mod confirms;
mod connections;
mod consumers;
mod deliveries;
mod invariants;
mod rotation;
mod staging;
mod totals;
mod unacked;

use std::ops::Index;
use std::time::Duration;

use slotmap::{SecondaryMap, SlotMap};

pub use channels::{Answer, Channel, Mode};
pub use connections::Connection;
pub use consumers::Consumer;
pub use deliveries::Recipient;
pub use staging::Staged;
pub use totals::Totals;
pub use unacked::Delivery;

use super::port::Notice;
use crate::model::{ChannelKey, ConnectionKey, ConsumerKey, QueueKey};

#[derive(Default)]
pub struct Clients {
    connections: SlotMap<ConnectionKey, Connection>,
    channels: SlotMap<ChannelKey, Channel>,
    consumers: SlotMap<ConsumerKey, Consumer>,
    consumers_ever: u64,
    /// Only a queue that has consumers has one.
    groups: SecondaryMap<QueueKey, consumers::Group>,
    to_flush: Vec<ConnectionKey>,
    /// Those whose last commands of this turn may get no answer.
    to_acknowledge: Vec<ConnectionKey>,
    /// Channels that may have room for more of their stalled consumers, and how many to try next.
    with_room: Vec<(ChannelKey, usize)>,
    /// Those that are blocked, or were in the last turn.
    blocked: Vec<ConnectionKey>,
    is_memory_alarm_on: bool,
    totals: Totals,
    consumer_timeout: Option<Duration>,
    /// What one connection may have in open transactions.
    staged_bytes_max: usize,
}

impl Index<ConnectionKey> for Clients {
    type Output = Connection;

    fn index(&self, key: ConnectionKey) -> &Connection {
        &self.connections[key]
    }
}

impl Index<ChannelKey> for Clients {
    type Output = Channel;

    fn index(&self, key: ChannelKey) -> &Channel {
        &self.channels[key]
    }
}

impl Index<ConsumerKey> for Clients {
    type Output = Consumer;

    fn index(&self, key: ConsumerKey) -> &Consumer {
        &self.consumers[key]
    }
}

impl Clients {
    pub fn new(consumer_timeout: Option<Duration>, staged_bytes_max: usize) -> Clients {
        Clients { consumer_timeout, staged_bytes_max, ..Clients::default() }
    }

    pub fn connections(&self) -> impl Iterator<Item = (ConnectionKey, &Connection)> {
        self.connections.iter()
    }

    pub fn has_connection(&self, key: ConnectionKey) -> bool {
        self.connections.contains_key(key)
    }

    pub fn has_channel(&self, key: ChannelKey) -> bool {
        self.channels.contains_key(key)
    }

    #[inline]
    pub fn connection_of(&self, key: ChannelKey) -> &Connection {
        &self.connections[self.channels[key].connection]
    }

    /// The notice goes out at the end of the turn.
    #[inline]
    pub fn notify(&mut self, key: ChannelKey, notice: Notice<'_>) {
        let Channel { connection, number, .. } = self.channels[key];
        self.notify_connection(connection, number, notice);
    }
}

#[cfg(test)]
mod tests;

//! Connections, channels and consumers.

use std::net::SocketAddr;

use plainsail_amqp::wire::FieldTable;

use super::in_vhost;
use crate::access::User;
use crate::broker::clients::{Channel, Clients, Mode};
use crate::broker::flows::lookup;
use crate::broker::owners::Owners;
use crate::broker::port::{ConnectionDetails, Halt};
use crate::model::rules::CONSUMER_TIMEOUT;
use crate::model::{ChannelKey, ConnectionKey, ConsumerKey, InVhost, QueueKey, arguments};

pub struct ConnectionInfo {
    pub name: String,
    pub user: String,
    pub is_blocked: bool,
    pub channels: usize,
    pub since_ms: u64,
    pub details: ConnectionDetails,
}

/// Which channel it is, and whose.
pub struct ChannelAddress {
    pub connection: String,
    pub number: u16,
    pub user: String,
    pub peer: Option<SocketAddr>,
}

pub struct ChannelInfo {
    pub address: ChannelAddress,
    pub is_blocked: bool,
    pub consumers: usize,
    pub unacked: usize,
    pub prefetch: u16,
    pub shared_prefetch: u16,
    pub has_confirms: bool,
    pub has_transactions: bool,
}

pub struct ConsumerInfo {
    pub tag: String,
    pub queue: InVhost<String>,
    pub channel: ChannelAddress,
    pub auto_ack: bool,
    pub is_exclusive: bool,
    pub prefetch: u16,
    pub unacked: usize,
    /// `None` unless its queue has a single active consumer.
    pub is_on_standby: Option<bool>,
    /// From its arguments or its queue's.
    pub timeout_ms: Option<u64>,
    pub arguments: FieldTable,
}

impl ConnectionDetails {
    /// Something that the client has said about itself.
    pub fn client_property(&self, name: &str) -> Option<&str> {
        arguments::text_of(&self.client_properties, name).ok()?
    }
}

pub(super) fn open_channels(
    clients: &Clients,
    key: ConnectionKey,
) -> impl Iterator<Item = ChannelKey> {
    clients[key].channels().into_iter().filter(|&key| clients[key].state.is_open)
}

pub fn connection_info(owners: &mut Owners, key: ConnectionKey) -> Option<InVhost<ConnectionInfo>> {
    let connection = owners.clients.has_connection(key).then(|| &owners.clients[key])?;
    let info = ConnectionInfo {
        name: connection.client.name.clone(),
        user: connection.client.user.clone(),
        is_blocked: connection.is_blocked(),
        channels: open_channels(&owners.clients, key).count(),
        since_ms: connection.since_ms,
        details: connection.client.connection.clone()?,
    };
    Some(in_vhost(&connection.actor.vhost, info))
}

/// Of one vhost or all. `name` narrows that to one connection.
pub fn connection_keys(
    owners: &Owners,
    user: &User,
    only: Option<&str>,
    name: Option<&str>,
) -> Result<Vec<ConnectionKey>, Halt> {
    let mut keys = lookup::visible_connections(owners, user, only)?;
    keys.retain(|&key| name.is_none_or(|name| owners.clients[key].client.name == name));
    Ok(keys)
}

pub fn channel_keys(owners: &Owners, connections: Vec<ConnectionKey>) -> Vec<ChannelKey> {
    connections.into_iter().flat_map(|key| open_channels(&owners.clients, key)).collect()
}

fn address_of(clients: &Clients, key: ChannelKey) -> ChannelAddress {
    let client = &clients.connection_of(key).client;
    ChannelAddress {
        connection: client.name.clone(),
        number: clients[key].number,
        user: client.user.clone(),
        peer: client.connection.as_ref().map(|it| it.peer),
    }
}

pub fn channel_info(
    Owners { clients, .. }: &mut Owners,
    key: ChannelKey,
) -> Option<InVhost<ChannelInfo>> {
    let Channel { state, .. } = clients.has_channel(key).then(|| &clients[key])?;
    let info = ChannelInfo {
        address: address_of(clients, key),
        is_blocked: clients.connection_of(key).is_blocked(),
        consumers: state.consumers.len(),
        unacked: state.unacked.len(),
        prefetch: state.prefetch,
        shared_prefetch: state.shared_prefetch,
        has_confirms: matches!(state.mode, Mode::Confirms(_)),
        has_transactions: matches!(state.mode, Mode::Transactions(_)),
    };
    Some(in_vhost(&clients.connection_of(key).actor.vhost, info))
}

/// By priority, and then by age.
pub fn consumer_keys(owners: &Owners, queues: Vec<QueueKey>) -> Vec<ConsumerKey> {
    queues.into_iter().flat_map(|queue| owners.clients.consumer_keys(queue)).collect()
}

pub fn consumer_info(
    Owners { queues, clients, .. }: &mut Owners,
    key: ConsumerKey,
) -> Option<ConsumerInfo> {
    let consumer = clients.has_consumer(key).then(|| &clients[key])?;
    let queue = queues.get(consumer.queue).filter(|queue| queue.is_listed())?;
    let own = arguments::integer_of(&consumer.arguments, CONSUMER_TIMEOUT, 1);
    let own = own.ok().flatten().map(|millis| millis as u64);
    Some(ConsumerInfo {
        tag: consumer.tag.clone(),
        queue: in_vhost(&queue.vhost, queue.definition.name.clone()),
        channel: address_of(clients, consumer.channel),
        auto_ack: consumer.auto_ack,
        is_exclusive: consumer.is_exclusive,
        prefetch: clients[consumer.channel].state.prefetch,
        unacked: consumer.unacked,
        is_on_standby: queue.rules.has_single_active_consumer.then_some(consumer.is_on_standby),
        timeout_ms: own.or(queue.rules.consumer_timeout.map(|it| it.as_millis() as u64)),
        arguments: consumer.arguments.clone(),
    })
}

//! Connections, channels and consumers.

use plainsail_amqp::wire::FieldTable;
use serde::Serialize;

use super::{NODE, in_vhost};
use crate::access::User;
use crate::broker::clients::{Channel, Clients, Connection, Consumer, Mode};
use crate::broker::flows::lookup;
use crate::broker::owners::Owners;
use crate::broker::port::{ConnectionDetails, Halt};
use crate::model::{ConnectionKey, InVhost, Vhost};
use crate::tables;

#[derive(Serialize)]
pub struct ConnectionInfo {
    pub name: String,
    pub user: String,
    state: &'static str,
    node: &'static str,
    protocol: &'static str,
    channels: usize,
    connected_at: u64,
    #[serde(flatten)]
    details: Option<ConnectionDetails>,
}

#[derive(Serialize)]
pub struct ChannelInfo {
    pub name: String,
    number: u16,
    user: String,
    state: &'static str,
    node: &'static str,
    consumer_count: usize,
    messages_unacknowledged: usize,
    prefetch_count: u16,
    global_prefetch_count: u16,
    confirm: bool,
    transactional: bool,
    pub connection_details: Named,
}

#[derive(Serialize)]
pub struct Named {
    pub name: String,
}

#[derive(Serialize)]
pub struct ConsumerInfo {
    consumer_tag: String,
    pub queue: InVhost<Named>,
    channel_details: ConsumersChannel,
    ack_required: bool,
    exclusive: bool,
    prefetch_count: u16,
    messages_unacknowledged: usize,
    active: bool,
    activity_status: &'static str,
    #[serde(serialize_with = "tables::serialize")]
    arguments: FieldTable,
}

#[derive(Serialize)]
struct ConsumersChannel {
    name: String,
    number: u16,
    connection_name: String,
    user: String,
}

pub(super) fn open_channels(
    clients: &Clients,
    key: ConnectionKey,
) -> impl Iterator<Item = &Channel> {
    clients[key].channels().into_iter().map(|key| &clients[key]).filter(|it| it.state.is_open)
}

fn state_of(connection: &Connection) -> &'static str {
    if connection.is_blocked() { "blocked" } else { "running" }
}

pub fn connection_infos(
    owners: &Owners,
    user: &User,
    only: Option<&str>,
) -> Result<Vec<InVhost<ConnectionInfo>>, Halt> {
    let describe = |key: ConnectionKey| {
        let (connection, client) = (&owners.clients[key], owners.clients[key].client.clone());
        let info = ConnectionInfo {
            name: client.name,
            user: client.user,
            state: state_of(connection),
            node: NODE,
            protocol: "AMQP 0-9-1",
            channels: open_channels(&owners.clients, key).count(),
            connected_at: connection.since_ms,
            details: client.connection,
        };
        in_vhost(&connection.actor.vhost, info)
    };
    Ok(lookup::visible_connections(owners, user, only)?.into_iter().map(describe).collect())
}

pub fn channel_infos(
    owners: &Owners,
    user: &User,
    only: Option<&str>,
) -> Result<Vec<InVhost<ChannelInfo>>, Halt> {
    let describe = |Channel { connection, number, state, .. }: &Channel| {
        let connection = &owners.clients[*connection];
        let info = ChannelInfo {
            name: format!("{} ({number})", connection.client.name),
            number: *number,
            user: connection.client.user.clone(),
            state: state_of(connection),
            node: NODE,
            consumer_count: state.consumers.len(),
            messages_unacknowledged: state.unacked.len(),
            prefetch_count: state.prefetch,
            global_prefetch_count: state.shared_prefetch,
            confirm: matches!(state.mode, Mode::Confirms(_)),
            transactional: matches!(state.mode, Mode::Transactions(_)),
            connection_details: Named { name: connection.client.name.clone() },
        };
        in_vhost(&connection.actor.vhost, info)
    };
    let connections = lookup::visible_connections(owners, user, only)?.into_iter();
    Ok(connections.flat_map(|key| open_channels(&owners.clients, key)).map(describe).collect())
}

/// Of one vhost or all, or of one queue.
pub fn consumer_infos(
    owners: &Owners,
    user: &User,
    only: Option<&str>,
    queue: Option<&str>,
) -> Result<Vec<ConsumerInfo>, Halt> {
    let Owners { queues, clients, .. } = owners;
    let describe = |consumer: &Consumer| {
        let (queue, channel) = (&queues[consumer.queue], &clients[consumer.channel]);
        let client = &clients[channel.connection].client;
        ConsumerInfo {
            consumer_tag: consumer.tag.clone(),
            queue: in_vhost(&queue.vhost, Named { name: queue.definition.name.clone() }),
            channel_details: ConsumersChannel {
                name: format!("{} ({})", client.name, channel.number),
                number: channel.number,
                connection_name: client.name.clone(),
                user: client.user.clone(),
            },
            ack_required: !consumer.auto_ack,
            exclusive: consumer.is_exclusive,
            prefetch_count: channel.state.prefetch,
            messages_unacknowledged: consumer.unacked,
            active: !consumer.is_on_standby,
            activity_status: match (queue.rules.has_single_active_consumer, consumer.is_on_standby)
            {
                (false, _) => "up",
                (_, false) => "single_active",
                (_, true) => "waiting",
            },
            arguments: consumer.arguments.clone(),
        }
    };
    let queues_of = |vhost: Vhost| match queue {
        Some(name) => Vec::from_iter(queues.find(vhost.key, name.as_bytes())),
        None => queues.listed(vhost.key),
    };
    let keys = lookup::visible_vhosts(owners, user, only)?.into_iter().flat_map(queues_of);
    Ok(keys.flat_map(|key| clients.consumers_of(key)).map(describe).collect())
}

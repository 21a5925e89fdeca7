//! The broker's reports under RabbitMQ's names.
//!
//! Typed clients refuse a reply that lacks a field, so one that has no meaning here gets a neutral value.

use std::net::SocketAddr;

use plainsail_amqp::wire::FieldTable;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use super::place;
use crate::broker::reports::*;
use crate::model::{BindingDefinition, DestinationName, InVhost, Kind, VhostDetails};
use crate::tables::to_json;

/// Some members of a JSON object. They are written straight out, as a listing may have 100,000 rows.
trait Fields {
    fn write<M: SerializeMap>(&self, map: &mut M) -> Result<(), M::Error>;
}

impl<T: Serialize> Fields for (&str, T) {
    fn write<M: SerializeMap>(&self, map: &mut M) -> Result<(), M::Error> {
        map.serialize_entry(self.0, &self.1)
    }
}

impl<T: Fields> Fields for Option<T> {
    fn write<M: SerializeMap>(&self, map: &mut M) -> Result<(), M::Error> {
        self.as_ref().map_or(Ok(()), |fields| fields.write(map))
    }
}

/// Serializes a type as an object with these members. `..` adds other [`Fields`].
macro_rules! row {
    ($type:ty, |$it:pat_param| { $($name:literal: $value:expr,)* $(..$more:expr,)* }) => {
        impl Fields for $type {
            fn write<M: SerializeMap>(&self, map: &mut M) -> Result<(), M::Error> {
                let $it = self;
                $(map.serialize_entry($name, &$value)?;)*
                $($more.write(map)?;)*
                Ok(())
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let mut map = serializer.serialize_map(None)?;
                self.write(&mut map)?;
                map.end()
            }
        }
    };
}

struct Rate(f64);

const NO_RATE: Rate = Rate(0.0);

row!(Rate, |it| {
    "rate": (it.0 * 10.0).round() / 10.0,
});

row!(MessageStats, |MessageStats { traffic, rates }| {
    "publish": traffic.published,
    "publish_details": Rate(rates[0]),
    "deliver_get": traffic.delivered,
    "deliver_get_details": Rate(rates[1]),
    "redeliver": traffic.redelivered,
    "redeliver_details": Rate(rates[2]),
    "ack": traffic.acknowledged,
    "ack_details": Rate(rates[3]),
    "discard": traffic.discarded,
    "discard_details": Rate(rates[4]),
    "dead_letter": traffic.dead_lettered,
    "dead_letter_details": Rate(rates[5]),
    "drop_unroutable": traffic.unroutable,
    "drop_unroutable_details": Rate(rates[6]),
});

row!(Depths, |it| {
    "messages": it.total,
    "messages_details": NO_RATE,
    "messages_ready": it.ready,
    "messages_ready_details": NO_RATE,
    "messages_unacknowledged": it.unacked,
    "messages_unacknowledged_details": NO_RATE,
    "messages_delayed": it.delayed,
    "messages_waitlisted": it.waitlisted,
    "messages_dlx": it.pending_dead_letters,
    "messages_in_streams": it.in_streams,
    "message_bytes": it.total_bytes,
    "message_bytes_ready": it.ready_bytes,
    "message_bytes_unacknowledged": it.unacked_bytes,
});

/// A policy's keys are the arguments' names without the `x-`.
fn policy_keys(arguments: &FieldTable) -> Map<String, Value> {
    let key = |(name, value): (String, _)| (name.trim_start_matches("x-").into(), value);
    to_json(arguments).into_iter().map(key).collect()
}

/// The members of a quorum queue or a stream.
struct Replicas;

row!(Replicas, |_| {
    "leader": place::current().node,
    "members": place::current().members,
    "online": place::current().online,
});

row!(QueueInfo, |it| {
    "name": it.definition.name,
    "type": it.kind,
    "durable": it.definition.durable,
    "auto_delete": it.definition.auto_delete,
    "exclusive": it.definition.exclusive,
    "arguments": to_json(&it.definition.arguments),
    "policy": it.policy,
    "operator_policy": it.operator_policy,
    "effective_policy_definition": policy_keys(&it.policy_arguments),
    "state": "running",
    "node": place::current().node,
    "memory": 0,
    "consumers": it.consumers,
    "oldest_message_age_ms": it.oldest_message_age_ms,
    "message_stats": it.stats,
    ..it.depths,
    ..(it.kind != Kind::Classic).then_some(Replicas),
    ..(it.kind == Kind::Quorum).then(|| {
        ("delivery_limit", it.delivery_limit.map_or("unlimited".into(), Value::from))
    }),
});

row!(ExchangeInfo, |it| {
    "name": it.definition.name,
    "type": it.definition.kind,
    "durable": it.definition.durable,
    "auto_delete": it.definition.auto_delete,
    "internal": it.definition.internal,
    "arguments": to_json(&it.definition.arguments),
    "policy": it.policy,
    "alternate_exchange": it.alternate,
    ..it.delayed.map(|count| ("messages_delayed", count)),
});

/// A binding's far end.
pub(super) struct End<'a>(pub &'a DestinationName);

row!(End<'_>, |End(end)| {
    "destination": end.name(),
    "destination_type": if matches!(end, DestinationName::Queue(_)) { "queue" } else { "exchange" },
});

pub(super) struct Binding(pub BindingDefinition);

row!(Binding, |Binding(it)| {
    "source": it.source,
    "routing_key": it.key,
    "arguments": to_json(&it.arguments),
    ..End(&it.destination),
});

pub(super) struct Metadata<'a>(pub &'a VhostDetails);

row!(Metadata<'_>, |Metadata(it)| {
    "description": it.description,
    "tags": it.tags,
    "default_queue_type": it.default_queue_type,
    "protected_from_deletion": it.protected_from_deletion,
});

row!(VhostInfo, |it| {
    "name": it.name,
    "metadata": Metadata(&it.details),
    "tracing": false,
    "cluster_state": Map::from_iter(place::current().online.iter().map(|node| (node.clone(), "running".into()))),
    "message_stats": it.stats,
    ..Metadata(&it.details),
    ..it.depths,
});

fn state(is_blocked: bool) -> &'static str {
    if is_blocked { "blocked" } else { "running" }
}

/// A connection's name ends with it.
fn own_address(connection: &str) -> Option<SocketAddr> {
    connection.rsplit(' ').next()?.parse().ok()
}

row!(ConnectionInfo, |it| {
    "name": it.name,
    "user": it.user,
    "state": state(it.is_blocked),
    "node": place::current().node,
    "type": "network",
    "protocol": "AMQP 0-9-1",
    "channels": it.channels,
    "connected_at": it.since_ms,
    "host": own_address(&it.name).map(|own| own.ip().to_canonical()),
    "port": own_address(&it.name).map(|own| own.port()),
    "peer_host": it.details.peer.ip(),
    "peer_port": it.details.peer.port(),
    "ssl": it.details.is_tls,
    "auth_mechanism": it.details.auth_mechanism,
    "channel_max": it.details.channel_max,
    "frame_max": it.details.frame_max,
    "timeout": it.details.heartbeat_seconds,
    "client_properties": to_json(&it.details.client_properties),
    "recv_oct": 0,
    "recv_oct_details": NO_RATE,
    "send_oct": 0,
    "send_oct_details": NO_RATE,
    ..it.details.client_property("connection_name").map(|name| ("user_provided_name", name)),
});

struct Peer(Option<SocketAddr>);

row!(Peer, |Peer(address)| {
    "peer_host": address.map(|it| it.ip()),
    "peer_port": address.map(|it| it.port()),
});

struct ConnectionOf<'a>(&'a ChannelAddress);

row!(ConnectionOf<'_>, |ConnectionOf(it)| {
    "name": it.connection,
    ..Peer(it.peer),
});

pub(super) fn channel_name(address: &ChannelAddress) -> String {
    format!("{} ({})", address.connection, address.number)
}

row!(ChannelAddress, |it| {
    "name": channel_name(it),
    "number": it.number,
    "connection_name": it.connection,
    "user": it.user,
    "node": place::current().node,
    ..Peer(it.peer),
});

row!(ChannelInfo, |it| {
    "state": state(it.is_blocked),
    "consumer_count": it.consumers,
    "messages_unacknowledged": it.unacked,
    "messages_unconfirmed": 0,
    "messages_uncommitted": 0,
    "acks_uncommitted": 0,
    "prefetch_count": it.prefetch,
    "global_prefetch_count": it.shared_prefetch,
    "confirm": it.has_confirms,
    "transactional": it.has_transactions,
    "connection_details": ConnectionOf(&it.address),
    ..it.address,
});

struct QueueName<'a>(&'a InVhost<String>);

row!(QueueName<'_>, |QueueName(it)| {
    "name": it.thing,
    "vhost": it.vhost,
});

row!(ConsumerInfo, |it| {
    "consumer_tag": it.tag,
    "queue": QueueName(&it.queue),
    "channel_details": it.channel,
    "ack_required": !it.auto_ack,
    "exclusive": it.is_exclusive,
    "prefetch_count": it.prefetch,
    "messages_unacknowledged": it.unacked,
    "active": it.is_on_standby != Some(true),
    "activity_status": match it.is_on_standby {
        None => "up",
        Some(false) => "single_active",
        Some(true) => "waiting",
    },
    "consumer_timeout": it.timeout_ms.unwrap_or(0),
    "arguments": to_json(&it.arguments),
});

row!(Hop, |it| {
    "source": it.source,
    ..End(&it.destination),
});

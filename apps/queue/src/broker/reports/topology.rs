//! The server, its virtual hosts, queues, exchanges and bindings.

use plainsail_amqp::wire::FieldTable;
use serde::Serialize;
use serde_json::{Map, Value};

use super::clients::open_channels;
use super::{NODE, gather, in_vhost};
use crate::access::{Tag, User};
use crate::broker::env::SyncWaits;
use crate::broker::flows::lookup;
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::broker::queues::{MessageStats, Queue};
use crate::broker::topology::{Binding, Destination, Exchange};
use crate::model::{InVhost, Kind, QueueKey, Vhost, VhostDetails, VhostKey};
use crate::tables;

#[derive(Clone, Default, Serialize)]
pub struct Depths {
    pub messages: u64,
    pub messages_ready: u64,
    pub messages_unacknowledged: u64,
    pub messages_delayed: u64,
    pub messages_waitlisted: u64,
    /// The part of `messages_ready` that is kept rather than waiting.
    messages_in_streams: u64,
}

impl Depths {
    fn of(queue: &Queue) -> Depths {
        let (ready, is_stream) = (queue.depth(), queue.rules.is_stream());
        Depths {
            messages: ready
                + if is_stream { 0 } else { queue.unacked + queue.dead_letters.len() as u64 },
            messages_ready: ready,
            messages_unacknowledged: queue.unacked,
            messages_delayed: queue.delays.count,
            messages_waitlisted: queue.waitlist.waiting(),
            messages_in_streams: if is_stream { ready } else { 0 },
        }
    }

    fn add(&mut self, other: &Depths) {
        self.messages += other.messages;
        self.messages_ready += other.messages_ready;
        self.messages_unacknowledged += other.messages_unacknowledged;
        self.messages_delayed += other.messages_delayed;
        self.messages_waitlisted += other.messages_waitlisted;
        self.messages_in_streams += other.messages_in_streams;
    }
}

#[derive(Serialize)]
pub struct QueueInfo {
    pub name: String,
    #[serde(rename = "type")]
    kind: Kind,
    durable: bool,
    auto_delete: bool,
    exclusive: bool,
    #[serde(serialize_with = "tables::serialize")]
    arguments: FieldTable,
    policy: Option<String>,
    effective_policy_definition: Map<String, Value>,
    state: &'static str,
    node: &'static str,
    pub consumers: usize,
    #[serde(flatten)]
    pub depths: Depths,
    /// Those that wait to be moved to the dead-letter exchange.
    messages_dlx: usize,
    /// `None` while it is being looked up on disk, too.
    pub oldest_message_age_ms: Option<u64>,
    pub message_stats: MessageStats,
}

#[derive(Default, Serialize)]
pub struct ExchangeInfo {
    pub name: String,
    #[serde(rename = "type")]
    kind: String,
    durable: bool,
    auto_delete: bool,
    internal: bool,
    #[serde(serialize_with = "tables::serialize")]
    arguments: FieldTable,
    policy: Option<String>,
    /// From its arguments or its policy.
    alternate_exchange: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    messages_delayed: Option<u64>,
}

#[derive(Serialize)]
pub struct BindingInfo {
    pub source: String,
    pub destination: String,
    pub destination_type: &'static str,
    pub routing_key: String,
    #[serde(serialize_with = "tables::serialize")]
    pub arguments: FieldTable,
}

#[derive(Serialize)]
pub struct VhostInfo {
    name: String,
    #[serde(flatten)]
    details: VhostDetails,
    metadata: VhostDetails,
    tracing: bool,
    #[serde(flatten)]
    depths: Depths,
    message_stats: MessageStats,
}

#[derive(Default, Serialize)]
pub struct ObjectTotals {
    pub connections: usize,
    pub channels: usize,
    pub consumers: usize,
    pub queues: usize,
    pub exchanges: usize,
}

#[derive(Default, Serialize)]
pub struct Overview {
    pub queue_totals: Depths,
    pub object_totals: ObjectTotals,
    pub message_stats: MessageStats,
    pub sync_waits: SyncWaits,
    pub blocked_connections: usize,
}

pub struct Disk {
    /// Less the reserve.
    pub free_bytes: u64,
    pub is_full: bool,
}

pub(super) fn queue_info(owners: &mut Owners, key: QueueKey) -> InVhost<QueueInfo> {
    let Owners { topology, queues, clients, env, .. } = owners;
    let (arrival_ms, message_stats) =
        (queues.oldest_arrival_ms(key, env), queues.stats(key, &env.timers));
    let Queue { vhost, definition, rules, policy, dead_letters, .. } = &queues[key];
    let found = policy.as_ref().and_then(|name| topology.policy(vhost.key, name));
    let info = QueueInfo {
        name: definition.name.clone(),
        kind: rules.kind,
        durable: definition.durable,
        auto_delete: definition.auto_delete,
        exclusive: definition.exclusive,
        arguments: definition.arguments.clone(),
        policy: policy.clone(),
        effective_policy_definition: found
            .map(|it| it.definition.definition.clone())
            .unwrap_or_default(),
        state: "running",
        node: NODE,
        consumers: clients.consumer_count(key),
        depths: Depths::of(&queues[key]),
        messages_dlx: dead_letters.len(),
        oldest_message_age_ms: arrival_ms.map(|then| env.timers.wall_ms().saturating_sub(then)),
        message_stats,
    };
    in_vhost(vhost, info)
}

pub fn queue_infos(
    owners: &mut Owners,
    user: &User,
    only: Option<&str>,
) -> Result<Vec<InVhost<QueueInfo>>, Halt> {
    let vhosts = lookup::visible_vhosts(owners, user, only)?;
    let keys: Vec<_> = vhosts.iter().flat_map(|vhost| owners.queues.listed(vhost.key)).collect();
    Ok(keys.into_iter().map(|key| queue_info(owners, key)).collect())
}

pub fn one_queue_info(
    owners: &mut Owners,
    user: &User,
    vhost: &str,
    name: &str,
) -> Result<InVhost<QueueInfo>, Halt> {
    let key =
        owners.queues.named(lookup::vhost(owners, user, vhost, Tag::Monitoring)?.key, name)?;
    Ok(queue_info(owners, key))
}

pub fn exchange_infos(
    owners: &Owners,
    user: &User,
    only: Option<&str>,
) -> Result<Vec<InVhost<ExchangeInfo>>, Halt> {
    let describe =
        |Exchange { definition, policy, alternate, delay_queue, .. }: &Exchange| ExchangeInfo {
            name: definition.name.clone(),
            kind: definition.kind.clone(),
            durable: definition.durable,
            auto_delete: definition.auto_delete,
            internal: definition.internal,
            arguments: definition.arguments.clone(),
            policy: policy.clone(),
            alternate_exchange: alternate.as_ref().map(|name| String::from_utf8_lossy(name).into()),
            messages_delayed: delay_queue.map(|queue| owners.queues[queue].delays.count),
        };
    gather(owners, user, only, |vhost| {
        let default = ExchangeInfo { kind: "direct".into(), durable: true, ..Default::default() };
        let keys = owners.topology.exchanges_of(vhost).into_iter();
        [default].into_iter().chain(keys.map(|key| describe(&owners.topology[key])))
    })
}

/// Its type and its name.
pub(super) fn name_of(owners: &Owners, destination: Destination) -> (&'static str, String) {
    match destination {
        // A delay queue shows as one without a name.
        Destination::Queue(key) if !owners.queues[key].has_name() => ("queue", String::new()),
        Destination::Queue(key) => ("queue", owners.queues[key].definition.name.clone()),
        Destination::Exchange(key) => ("exchange", owners.topology[key].definition.name.clone()),
    }
}

pub(super) fn binding_info(owners: &Owners, binding: &Binding) -> BindingInfo {
    let (destination_type, destination) = name_of(owners, binding.destination);
    let source = owners.topology[binding.source].definition.name.clone();
    let (routing_key, arguments) = (binding.key.clone(), binding.arguments.clone());
    BindingInfo { source, destination, destination_type, routing_key, arguments }
}

/// Each queue's binding to the default exchange comes first.
pub fn binding_infos(
    owners: &Owners,
    user: &User,
    only: Option<&str>,
) -> Result<Vec<InVhost<BindingInfo>>, Halt> {
    let Owners { topology, queues, .. } = owners;
    let implied = |key: QueueKey| BindingInfo {
        source: String::new(),
        destination: queues[key].definition.name.clone(),
        destination_type: "queue",
        routing_key: queues[key].definition.name.clone(),
        arguments: FieldTable::default(),
    };
    gather(owners, user, only, |vhost| {
        let declared =
            topology.exchanges_of(vhost).into_iter().flat_map(|key| topology.bindings_from(key));
        queues
            .listed(vhost)
            .into_iter()
            .map(implied)
            .chain(declared.map(|it| binding_info(owners, it)))
    })
}

fn totals_of(
    Owners { topology, queues, env, .. }: &mut Owners,
    vhost: VhostKey,
) -> (Depths, MessageStats) {
    let exchanges = topology.exchanges_of(vhost).into_iter();
    let keys: Vec<_> = queues
        .of_vhost(vhost)
        .chain(exchanges.filter_map(|key| topology[key].delay_queue))
        .collect();
    let mut depths = Depths::default();
    keys.iter().for_each(|&key| depths.add(&Depths::of(&queues[key])));
    (depths, queues.stats_of_vhost(vhost, &keys, &env.timers))
}

pub fn vhost_infos(
    owners: &mut Owners,
    user: &User,
    only: Option<&str>,
) -> Result<Vec<VhostInfo>, Halt> {
    let vhosts = lookup::visible_vhosts(owners, user, only)?;
    let describe = |Vhost { key, name }| {
        let (depths, message_stats) = totals_of(owners, key);
        let (name, details) = (name.to_string(), owners.topology.details(key).clone());
        VhostInfo {
            name,
            metadata: details.clone(),
            details,
            tracing: false,
            depths,
            message_stats,
        }
    };
    Ok(vhosts.into_iter().map(describe).collect())
}

pub fn overview(owners: &mut Owners, user: &User) -> Result<Overview, Halt> {
    let mut overview =
        Overview { sync_waits: owners.env.sync_waits.clone(), ..Overview::default() };
    let totals = &mut overview.object_totals;
    for vhost in lookup::visible_vhosts(owners, user, None)? {
        let (depths, message_stats) = totals_of(owners, vhost.key);
        overview.queue_totals.add(&depths);
        overview.message_stats += &message_stats;
        totals.exchanges += 1 + owners.topology.exchanges_of(vhost.key).len();
        for key in owners.queues.of_vhost(vhost.key) {
            totals.queues += usize::from(owners.queues[key].is_listed());
            totals.consumers += owners.clients.consumer_count(key);
        }
    }
    for key in lookup::visible_connections(owners, user, None)? {
        totals.connections += 1;
        totals.channels += open_channels(&owners.clients, key).count();
        overview.blocked_connections += usize::from(owners.clients[key].is_blocked());
    }
    Ok(overview)
}

pub fn disk(owners: &Owners) -> Disk {
    Disk { free_bytes: owners.env.batch.usable_bytes(), is_full: owners.env.batch.is_disk_full() }
}

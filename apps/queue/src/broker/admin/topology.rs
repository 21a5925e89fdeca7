//! Reports on the server, its virtual hosts, queues, exchanges and bindings.

use plainsail_amqp::wire::FieldTable;
use serde::Serialize;
use serde_json::{Map, Value};

use super::traffic::{MessageStats, SyncWaits};
use super::{InVhost, NODE, VhostDetails};
use crate::broker::routing::Destination;
use crate::broker::{Broker, ExchangeKey, Halt, Kind, QueueKey, Refusal};
use crate::store::Id;
use crate::tables;

#[derive(Clone, Default, Serialize)]
pub(crate) struct Depths {
    pub messages: u64,
    pub messages_ready: u64,
    pub messages_unacknowledged: u64,
    pub messages_delayed: u64,
    pub messages_waitlisted: u64,
    /// The part of `messages_ready` that is kept rather than waiting.
    messages_in_streams: u64,
}

impl Depths {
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
pub(crate) struct QueueInfo {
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
pub(crate) struct ExchangeInfo {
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
pub(crate) struct BindingInfo {
    pub source: String,
    pub destination: String,
    pub destination_type: &'static str,
    pub routing_key: String,
    #[serde(serialize_with = "tables::serialize")]
    pub arguments: FieldTable,
}

#[derive(Serialize)]
pub(crate) struct VhostInfo {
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
pub(crate) struct ObjectTotals {
    pub connections: usize,
    pub channels: usize,
    pub consumers: usize,
    pub queues: usize,
    pub exchanges: usize,
}

#[derive(Default, Serialize)]
pub(crate) struct Overview {
    pub queue_totals: Depths,
    pub object_totals: ObjectTotals,
    pub message_stats: MessageStats,
    pub sync_waits: SyncWaits,
    pub blocked_connections: usize,
}

pub(crate) struct Disk {
    /// Less the reserve.
    pub free_bytes: u64,
    pub is_full: bool,
}

impl Broker {
    fn depths_of(&self, key: QueueKey) -> Depths {
        let queue = &self.queues[key];
        let (messages_ready, messages_unacknowledged) = (queue.depth(), queue.unacked);
        let messages = messages_ready + if queue.rules.is_stream() { 0 } else { queue.unacked };
        Depths {
            messages,
            messages_ready,
            messages_unacknowledged,
            messages_delayed: queue.delays.count,
            messages_waitlisted: queue.waitlist.waiting(),
            messages_in_streams: if queue.rules.is_stream() { messages_ready } else { 0 },
        }
    }

    fn queue_info(&mut self, key: QueueKey) -> InVhost<QueueInfo> {
        let (depths, queue) = (self.depths_of(key), &mut self.queues[key]);
        let vhost = &self.vhosts[queue.vhost];
        let policy = queue.policy.as_ref().and_then(|name| vhost.policies.get(name));
        let arrival_ms = queue.backlog.oldest_arrival_ms(&mut self.holdings.store).ok().flatten();
        let thing = QueueInfo {
            name: queue.definition.name.clone(),
            kind: queue.rules.kind,
            durable: queue.definition.durable,
            auto_delete: queue.definition.auto_delete,
            exclusive: queue.definition.exclusive,
            arguments: queue.definition.arguments.clone(),
            policy: queue.policy.clone(),
            effective_policy_definition: policy
                .map(|it| it.1.definition.definition.clone())
                .unwrap_or_default(),
            state: "running",
            node: NODE,
            consumers: queue.consumers.len(),
            depths,
            messages_dlx: queue.doomed.len(),
            oldest_message_age_ms: arrival_ms.map(|then| self.timers.wall_ms.saturating_sub(then)),
            message_stats: queue.rates.sample(&self.timers, queue.traffic),
        };
        InVhost { vhost: vhost.name.clone(), thing }
    }

    pub(crate) fn queue_infos(
        &mut self,
        only: Option<&str>,
    ) -> Result<Vec<InVhost<QueueInfo>>, Halt> {
        let keys: Vec<_> =
            self.visible_vhosts(only)?.into_iter().flat_map(|at| self.queues_of(at)).collect();
        Ok(keys.into_iter().map(|key| self.queue_info(key)).collect())
    }

    fn visible_queue(&self, vhost: &str, name: &str) -> Result<QueueKey, Refusal> {
        self.queue_named(self.visible_vhosts(Some(vhost))?[0], name.as_bytes())
    }

    pub(crate) fn one_queue_info(
        &mut self,
        vhost: &str,
        name: &str,
    ) -> Result<InVhost<QueueInfo>, Halt> {
        Ok(self.queue_info(self.visible_queue(vhost, name)?))
    }

    pub(crate) fn exchange_infos(
        &self,
        only: Option<&str>,
    ) -> Result<Vec<InVhost<ExchangeInfo>>, Halt> {
        let describe = |key: ExchangeKey| {
            let (exchange, definition) =
                (&self.exchanges[key], self.exchanges[key].definition.clone());
            ExchangeInfo {
                name: definition.name,
                kind: definition.kind,
                durable: definition.durable,
                auto_delete: definition.auto_delete,
                internal: definition.internal,
                arguments: definition.arguments,
                policy: exchange.policy.clone(),
                alternate_exchange: exchange
                    .alternate
                    .as_ref()
                    .map(|name| String::from_utf8_lossy(name).into()),
                messages_delayed: exchange.delaying.map(|queue| self.queues[queue].delays.count),
            }
        };
        Ok(self.gather(only, |vhost| {
            let default =
                ExchangeInfo { kind: "direct".into(), durable: true, ..Default::default() };
            [default].into_iter().chain(self.exchanges_of(vhost).into_iter().map(describe))
        })?)
    }

    /// Its type and its name.
    pub(super) fn name_destination(&self, destination: Destination) -> (&'static str, String) {
        match destination {
            Destination::Queue(key) => ("queue", self.queues[key].definition.name.clone()),
            Destination::Exchange(key) => ("exchange", self.exchanges[key].definition.name.clone()),
        }
    }

    pub(super) fn binding_info(&self, id: &Id) -> BindingInfo {
        let binding = &self.bindings[id];
        let (destination_type, destination) = self.name_destination(binding.identity.0);
        BindingInfo {
            source: self.exchanges[binding.source].definition.name.clone(),
            destination,
            destination_type,
            routing_key: binding.identity.1.clone(),
            arguments: binding.arguments.clone(),
        }
    }

    /// Each queue's binding to the default exchange comes first.
    pub(crate) fn binding_infos(
        &self,
        only: Option<&str>,
    ) -> Result<Vec<InVhost<BindingInfo>>, Halt> {
        let implied = |key: QueueKey| BindingInfo {
            source: String::new(),
            destination: self.queues[key].definition.name.clone(),
            destination_type: "queue",
            routing_key: self.queues[key].definition.name.clone(),
            arguments: FieldTable::default(),
        };
        Ok(self.gather(only, |vhost| {
            let sources = self.exchanges_of(vhost).into_iter();
            let ids = sources.flat_map(|key| self.exchanges[key].outgoing.values());
            self.queues_of(vhost)
                .into_iter()
                .map(implied)
                .chain(ids.map(|id| self.binding_info(id)))
        })?)
    }

    /// `publish` counts a message once, however many queues it reaches.
    fn totals_of(&mut self, index: usize) -> (Depths, MessageStats) {
        let (mut depths, mut traffic) = (Depths::default(), self.vhosts[index].past_traffic);
        for &key in self.vhosts[index].queues.values() {
            depths.add(&self.depths_of(key));
            traffic += &self.queues[key].traffic;
        }
        let vhost = &mut self.vhosts[index];
        let delaying = vhost.exchanges.values().filter_map(|&key| self.exchanges[key].delaying);
        for queue in delaying.map(|key| &self.queues[key]) {
            depths.messages_delayed += queue.delays.count;
            traffic += &queue.traffic;
        }
        traffic.published = vhost.published;
        (depths, vhost.rates.sample(&self.timers, traffic))
    }

    pub(crate) fn vhost_infos(&mut self, only: Option<&str>) -> Result<Vec<VhostInfo>, Halt> {
        let vhosts = self.visible_vhosts(only)?;
        let describe = |index| {
            let ((depths, message_stats), vhost) = (self.totals_of(index), &self.vhosts[index]);
            let (name, details) = (vhost.name.clone(), vhost.details.clone());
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

    pub(crate) fn overview(&mut self) -> Result<Overview, Halt> {
        let mut overview = Overview { sync_waits: self.sync_waits.clone(), ..Overview::default() };
        for vhost in self.visible_vhosts(None)? {
            let (depths, message_stats) = self.totals_of(vhost);
            overview.queue_totals.add(&depths);
            overview.message_stats += &message_stats;
            let (totals, vhost) = (&mut overview.object_totals, &self.vhosts[vhost]);
            totals.exchanges += 1 + vhost.exchanges.len();
            for queue in vhost.queues.values().map(|&key| &self.queues[key]) {
                totals.queues += usize::from(queue.is_listed());
                totals.consumers += queue.consumers.len();
            }
        }
        for link in self.visible_links(None)? {
            overview.object_totals.connections += 1;
            overview.object_totals.channels += self.open_sessions(link).count();
            overview.blocked_connections += usize::from(self.links[link].is_blocked());
        }
        Ok(overview)
    }

    pub(crate) fn disk(&self) -> Disk {
        let store = &self.holdings.store;
        Disk { free_bytes: store.usable_bytes(), is_full: store.is_disk_full() }
    }
}

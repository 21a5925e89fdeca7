//! The overview, this node, and the lists of what RabbitMQ has and we do not.

use plainsail::http::{Method, Response, Result};
use plainsail::process;
use serde_json::{Value, json};

use super::limits::CLUSTER_NAME;
use super::{Call, Route, done, first, json, place};
use crate::access::Tag::{Administrator, Management, Monitoring};
use crate::broker::reports::{self, Overview, Vitals};
use crate::front::http::caller::{Api, Caller};
use crate::model::RABBITMQ_VERSION;

const EXCHANGE_TYPES: [&str; 6] =
    ["direct", "fanout", "headers", "topic", "x-consistent-hash", "x-delayed-message"];
/// Those of RabbitMQ's whose features are here. Frameworks check them before they start.
const FEATURE_FLAGS: [&str; 7] = [
    "classic_queue_type_delivery_support",
    "detailed_queues_endpoint",
    "implicit_default_bindings",
    "quorum_queue",
    "stream_queue",
    "user_limits",
    "virtual_host_metadata",
];

pub(super) const ROUTES: &[Route] = &[
    (Method::GET, "/overview", Management, overview),
    (Method::GET, "/version", Management, |_| json(RABBITMQ_VERSION)),
    (Method::GET, "/cluster-name", Management, |call| {
        json(json!({"name": cluster_name(&call.caller)?}))
    }),
    (Method::GET, "/nodes", Monitoring, |call| call.list([node(call)?])),
    (Method::GET, "/nodes/{node}", Monitoring, |call| json(node(call)?)),
    (Method::GET, "/nodes/{node}/memory", Monitoring, |call| {
        node(call).and_then(|_| json(json!({"memory": "not_available"})))
    }),
    (Method::GET, "/auth/attempts/{node}", Monitoring, none),
    (Method::GET, "/feature-flags", Management, |call| {
        call.list(FEATURE_FLAGS.map(|name| {
            json!({
                "name": name, "state": "enabled", "stability": "required", "provided_by": "plainsail",
                "desc": "", "doc_url": "",
            })
        }))
    }),
    (Method::PUT, "/feature-flags/{name}/enable", Administrator, |call| {
        let name = call.name("name")?;
        first(FEATURE_FLAGS.iter().find(|&&flag| flag == name), "feature flag", &name).map(done)
    }),
    // One node has every queue, so they are as balanced as they can be.
    (Method::POST, "/rebalance/queues", Administrator, |_| Ok(done(()))),
    // None of these can be made, and tools that gather a broker's state ask for them.
    (Method::GET, "/deprecated-features", Management, none),
    (Method::GET, "/deprecated-features/used", Management, none),
    (Method::GET, "/extensions", Management, none),
    (Method::GET, "/federation-links", Management, none),
    (Method::GET, "/federation-links/{vhost}", Management, none),
    (Method::GET, "/shovels", Management, none),
    (Method::GET, "/shovels/{vhost}", Management, none),
    (Method::GET, "/stream/connections", Management, none),
    (Method::GET, "/stream/connections/{vhost}", Management, none),
    (Method::GET, "/stream/consumers", Management, none),
    (Method::GET, "/stream/consumers/{vhost}", Management, none),
    (Method::GET, "/stream/publishers", Management, none),
    (Method::GET, "/stream/publishers/{vhost}", Management, none),
];

/// 404 only if the path names a vhost that is missing.
fn none(call: &mut Call<'_, '_>) -> Result<Response> {
    call.in_vhosts(reports::vhost_details)?;
    call.list([(); 0])
}

pub(super) fn versions() -> Value {
    json!({
        "product_name": "Plainsail",
        "product_version": env!("CARGO_PKG_VERSION"),
        "rabbit_version": RABBITMQ_VERSION,
        "rabbitmq_version": RABBITMQ_VERSION,
        "management_version": RABBITMQ_VERSION,
    })
}

pub(super) fn cluster_name(caller: &Caller<'_>) -> Result<String> {
    let parameters = caller.ask(|owners, _| Ok(reports::parameters(owners)))?;
    let set = parameters.iter().find(|it| it.name == CLUSTER_NAME).and_then(|it| it.value.as_str());
    Ok(set.unwrap_or(place::SINGLE_NODE).into())
}

pub(super) fn figures(caller: &Caller<'_>) -> Result<(Overview, Vitals)> {
    caller.ask(|owners, user| Ok((reports::overview(owners, user)?, reports::vitals(owners))))
}

fn exchange_types() -> Value {
    EXCHANGE_TYPES
        .iter()
        .map(|name| json!({"name": name, "description": "", "enabled": true}))
        .collect()
}

fn overview(call: &mut Call<'_, '_>) -> Result<Response> {
    let (overview, vitals) = figures(&call.caller)?;
    let mut listeners = json!(call.caller.api.station.listeners());
    for listener in listeners.as_array_mut().into_iter().flatten() {
        listener["node"] = json!(place::current().node);
    }
    let Value::Object(own) = json!({
        "node": place::current().node,
        "cluster_name": cluster_name(&call.caller)?,
        "erlang_version": "0",
        "erlang_full_version": "none",
        "rates_mode": "basic",
        "disable_stats": false,
        "enable_queue_totals": false,
        "is_op_policy_updating_enabled": true,
        "statistics_db_event_queue": 0,
        "contexts": [],
        "listeners": listeners,
        "exchange_types": exchange_types(),
        "queue_totals": overview.depths,
        "message_stats": overview.stats,
        "object_totals": {
            "connections": overview.connections,
            "channels": overview.channels,
            "consumers": overview.consumers,
            "queues": overview.queues,
            "exchanges": overview.exchanges,
        },
        "churn_rates": {
            "connection_created": vitals.connections.opened,
            "connection_closed": vitals.connections.closed,
            "channel_created": vitals.channels.opened,
            "channel_closed": vitals.channels.closed,
            "queue_declared": vitals.queue_declarations,
            "queue_created": vitals.queues.opened,
            "queue_deleted": vitals.queues.closed,
        },
        "blocked_connections": overview.blocked_connections,
        "sync_waits": vitals.sync_waits,
        "disk_free_alarm": vitals.is_disk_full,
        "mem_alarm": vitals.is_memory_short,
    }) else {
        unreachable!("it is an object")
    };
    let mut fields = versions();
    own.into_iter().for_each(|(name, value)| fields[name] = value);
    json(fields)
}

/// What the process has and may have.
pub(super) struct Resources {
    pub resident_bytes: u64,
    /// About where it would block publishers.
    pub resident_bytes_max: u64,
    pub descriptors: u64,
    pub descriptors_max: u64,
    /// Of every protocol, the one that asks included.
    pub sockets: u64,
    pub sockets_max: u64,
}

impl Resources {
    /// Parks.
    pub fn of(api: &Api, vitals: &Vitals) -> Resources {
        let (resident_bytes, descriptors_max) =
            (process::resident_bytes().unwrap_or(0), process::raise_descriptor_limit());
        let [sockets, sockets_max] = api.station.connections();
        Resources {
            resident_bytes,
            resident_bytes_max: resident_bytes + vitals.inbound_free_bytes,
            descriptors: plainsail::fs::list_dir("/dev/fd").map_or(0, |open| open.len() as u64),
            descriptors_max,
            sockets,
            sockets_max,
        }
    }
}

fn node(call: &Call<'_, '_>) -> Result<Value> {
    // Monitoring scripts build a node's name from `rabbit@` and the host that they check.
    let name = call.optional("node").unwrap_or_else(|| place::current().node.clone());
    first(
        (name == place::current().node || name.starts_with("rabbit@")).then_some(()),
        "node",
        &name,
    )?;
    let (api, vitals) =
        (call.caller.api, call.caller.ask(|owners, _| Ok(reports::vitals(owners)))?);
    let resources = Resources::of(api, &vitals);
    Ok(json!({
        "name": place::current().node,
        "type": "disc",
        "running": true,
        "being_drained": false,
        "uptime": (plainsail::time::now() - api.started).as_millis() as u64,
        "os_pid": std::process::id().to_string(),
        "processors": std::thread::available_parallelism().map_or(1, usize::from),
        "run_queue": 0,
        "rates_mode": "basic",
        "mem_used": resources.resident_bytes,
        "mem_limit": resources.resident_bytes_max,
        "mem_alarm": vitals.is_memory_short,
        "disk_free": vitals.disk_free_bytes,
        "disk_free_limit": 0,
        "disk_free_alarm": vitals.is_disk_full,
        "fd_used": resources.descriptors,
        "fd_total": resources.descriptors_max,
        "sockets_used": resources.sockets,
        "sockets_total": resources.sockets_max,
        // Connections are what use up coroutines, which stand in for Erlang's processes.
        "proc_used": resources.sockets,
        "proc_total": resources.sockets_max,
        "partitions": [],
        "enabled_plugins": [],
        "applications": [{"name": "rabbit", "description": "Plainsail", "version": RABBITMQ_VERSION}],
        "exchange_types": exchange_types(),
    }))
}

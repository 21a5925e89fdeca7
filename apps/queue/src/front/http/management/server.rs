//! The overview, the one node, and health checks.

use plainsail::http::{IntoResponse, Json, Method, Response, Result, StatusCode};
use serde_json::{Value, json};

use super::{Call, Route, first, json};
use crate::access::Tag::{Administrator, Management, Monitoring};
use crate::broker::flows::lookup;
use crate::broker::reports::{self, NODE};

/// The version whose API this is. Tools choose their requests by it.
const RABBITMQ_VERSION: &str = "4.2.0";
const EXCHANGE_TYPES: [&str; 5] = ["direct", "fanout", "headers", "topic", "x-delayed-message"];

pub(super) const ROUTES: &[Route] = &[
    (Method::GET, "/overview", Management, overview),
    (Method::GET, "/version", Management, |_| json(RABBITMQ_VERSION)),
    (Method::GET, "/cluster-name", Management, |_| json(json!({"name": NODE}))),
    (Method::GET, "/nodes", Monitoring, |call| call.list([node(call)?])),
    (Method::GET, "/nodes/{name}", Monitoring, |call| {
        let name = call.name("name")?;
        json(first((name == NODE).then_some(node(call)?), "node", &name)?)
    }),
    (Method::GET, "/aliveness-test/{vhost}", Management, |call| {
        let vhost = call.name("vhost")?;
        call.caller.ask(move |owners, user| Ok(lookup::actor(owners, user, &vhost).map(drop)?))?;
        check_alarms(call)
    }),
    (Method::GET, "/health/checks/alarms", Management, check_alarms),
    (Method::GET, "/health/checks/local-alarms", Management, check_alarms),
    (Method::GET, "/healthchecks/node", Management, check_alarms),
    (Method::GET, "/health/checks/virtual-hosts", Management, check_broker),
    (Method::GET, "/health/checks/metadata-store/initialized", Management, check_broker),
    (Method::GET, "/health/checks/node-is-quorum-critical", Management, check_broker),
    (Method::GET, "/health/checks/is-in-service", Management, check_broker),
    (Method::GET, "/health/checks/ready-to-serve-clients", Management, check_broker),
    (Method::GET, "/health/checks/port-listener/{port}", Management, |call| {
        let port: u16 = call.request.parse_param("port")?;
        let listens = call.caller.api.listeners().iter().any(|listener| listener.port == port);
        verdict((!listens).then(|| format!("nothing listens on port {port}")))
    }),
    (Method::GET, "/health/checks/protocol-listener/{protocols}", Management, |call| {
        let (wanted, listeners) =
            (call.name("protocols")?.to_lowercase(), call.caller.api.listeners());
        let is_missing = |name: &&str| {
            let name = match *name {
                "amqp091" | "amqp0-9-1" => "amqp",
                "amqps" => "amqp/ssl",
                other => other,
            };
            listeners.iter().all(|listener| listener.protocol != name)
        };
        verdict(
            wanted.split(',').find(is_missing).map(|name| format!("nothing listens for {name}")),
        )
    }),
    // None of these can be made, and tools that gather a broker's state ask for them.
    (Method::GET, "/parameters", Management, none),
    (Method::GET, "/global-parameters", Management, none),
    (Method::GET, "/operator-policies", Management, none),
    (Method::GET, "/parameters/{component}", Management, none),
    (Method::GET, "/operator-policies/{vhost}", Management, none),
    (Method::GET, "/vhost-limits", Management, none),
    (Method::GET, "/user-limits", Administrator, none),
    (Method::GET, "/feature-flags", Management, none),
    (Method::GET, "/topic-permissions", Administrator, none),
    (Method::GET, "/users/{user}/topic-permissions", Administrator, none),
];

fn none(_: &mut Call<'_, '_>) -> Result<Response> {
    json(json!([]))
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

fn overview(call: &mut Call<'_, '_>) -> Result<Response> {
    let (overview, disk) = call
        .caller
        .ask(|owners, user| Ok((reports::overview(owners, user)?, reports::disk(owners))))?;
    let mut fields = versions();
    for (name, value) in json!(overview).as_object().into_iter().flatten() {
        fields[name] = value.clone();
    }
    (fields["node"], fields["cluster_name"]) = (NODE.into(), NODE.into());
    fields["disk_free_alarm"] = disk.is_full.into();
    fields["listeners"] = json!(call.caller.api.listeners());
    fields["exchange_types"] =
        EXCHANGE_TYPES.iter().map(|name| json!({"name": name, "enabled": true})).collect();
    json(fields)
}

fn node(call: &Call<'_, '_>) -> Result<Value> {
    let disk = call.caller.ask(|owners, _| Ok(reports::disk(owners)))?;
    Ok(json!({
        "name": NODE,
        "type": "disc",
        "running": true,
        "uptime": (plainsail::time::now() - call.caller.api.started).as_millis() as u64,
        "mem_used": plainsail::process::resident_bytes(),
        "mem_alarm": false,
        "disk_free": disk.free_bytes,
        "disk_free_limit": 0,
        "disk_free_alarm": disk.is_full,
        "partitions": [],
    }))
}

fn verdict(failure: Option<String>) -> Result<Response> {
    let Some(reason) = failure else { return json(json!({"status": "ok"})) };
    let body = Json(json!({"status": "failed", "reason": reason}));
    Ok(body.into_response().with_status(StatusCode::SERVICE_UNAVAILABLE))
}

/// The broker answers a call only once its log is synced that far.
fn check_broker(call: &mut Call<'_, '_>) -> Result<Response> {
    verdict(call.caller.ask(|_, _| Ok(())).err().map(|error| error.message().into()))
}

fn check_alarms(call: &mut Call<'_, '_>) -> Result<Response> {
    let is_full = call.caller.ask(|owners, _| Ok(reports::disk(owners).is_full))?;
    verdict(is_full.then(|| "the disk is full, so publishers are blocked".into()))
}

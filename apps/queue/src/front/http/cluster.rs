//! What a node of a cluster adds to the management API, and the answers there that it changes.

use std::sync::Arc;

use plainsail::http::{
    Error, IntoResponse, Json, Method, Next, Request, Response, Result, Router, StatusCode, header,
};
use plainsail::metrics::{CONTENT_TYPE, Registry};
use serde_json::{Value, json};

use super::guard::require;
use super::management::{self, place};
use crate::access::{Tag, User, audit};
use crate::cluster::{Node, Refusal, Role, Status};

pub(super) const STATUS: &str = "/api/cluster";
const NODES: &str = "/api/nodes";
const METRICS: &str = "/metrics";
const QUORUM_CRITICAL: &str = "/api/health/checks/node-is-quorum-critical";
const LOCAL_ALARMS: &str = "/api/health/checks/local-alarms";
const ALARMS: &str = "/api/health/checks/alarms";

pub(super) fn is_health_check(path: &str) -> bool {
    ["/health", "/api/health", "/api/aliveness-test/"].iter().any(|start| path.starts_with(start))
}

/// Whether a node that does not lead answers `request` by itself.
pub(super) fn is_answered_here(request: &Request<'_>, node: &Node) -> bool {
    let path = request.path().trim_end_matches('/');
    request.method().is_safe()
        && !node.is_leading()
        && ([STATUS, METRICS, QUORUM_CRITICAL, LOCAL_ALARMS].contains(&path)
            || management::is_about_the_station(path)
            || (path == NODES && !node.has_leader()))
}

pub(super) fn add_removal(routes: Router, node: &Arc<Node>) -> Router {
    let node = node.clone();
    routes.delete("/api/cluster/nodes/{node}", move |request| {
        require(request, Tag::Administrator)?;
        let address = request.param("node").unwrap_or_default();
        node.remove(&address).map_err(|refusal| {
            let (status, code) = match refusal {
                Refusal::NoSuchNode(_) => (StatusCode::NOT_FOUND, "not_found"),
                Refusal::Unsafe(_) => (StatusCode::CONFLICT, "conflict"),
                Refusal::TryAgain(_) => (StatusCode::SERVICE_UNAVAILABLE, "try_again"),
            };
            Error::new(status, code, refusal.to_string())
        })?;
        let user = request.extensions().get::<Arc<User>>().map_or("", |user| &user.name);
        audit!(user; "the node {address:?} is removed from the cluster");
        Ok::<_, Error>(Response::new(StatusCode::NO_CONTENT))
    })
}

/// `routes` have to be wrapped in the guard already, which finds the user.
pub(super) fn amend(routes: Router, node: &Arc<Node>) -> Router {
    let node = node.clone();
    routes.wrap(move |request, next| answer(&node, request, next))
}

fn answer(node: &Node, request: &mut Request<'_>, next: Next<'_>) -> Result<Response> {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        return Ok(next.run(request));
    }
    let path = request.path().trim_end_matches('/').to_owned();
    if path == METRICS {
        return require(request, Tag::Monitoring).map(|()| add_metrics(node, request, next));
    } else if !path.starts_with("/api/") || management::needs_no_login(&path) {
        return Ok(next.run(request));
    }
    let status = node.status();
    place::update(&status);
    let parse = |response: Response| -> Value {
        serde_json::from_slice(response.bytes().unwrap_or_default()).unwrap_or_default()
    };
    match (&*path, path.strip_prefix("/api/nodes/").filter(|name| !name.contains('/'))) {
        (STATUS, _) => require(request, Tag::Monitoring).map(|()| Json(status).into_response()),
        (QUORUM_CRITICAL | LOCAL_ALARMS | ALARMS, _) => {
            require(request, Tag::Management)?;
            Ok(match failure(&path, &status) {
                Some(reason) => check_failed(&reason),
                None if node.is_leading() && path != QUORUM_CRITICAL => next.run(request),
                None => check_passed(),
            })
        }
        (NODES, _) => {
            require(request, Tag::Monitoring)?;
            Ok(Json(node_rows(&status, &parse(next.run(request))[0])).into_response())
        }
        (_, Some(name)) => {
            require(request, Tag::Monitoring)?;
            let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
            match status.nodes.iter().position(|it| place::node_name(&it.node) == name) {
                Some(at) => {
                    Ok(Json(&node_rows(&status, &parse(next.run(request)))[at]).into_response())
                }
                None => Ok(next.run(request)),
            }
        }
        _ => Ok(next.run(request)),
    }
}

pub(super) fn add_metrics(node: &Node, request: &mut Request<'_>, next: Next<'_>) -> Response {
    let status = node.status();
    place::update(&status);
    let (is_wanted, response) =
        (request.path().trim_end_matches('/') == METRICS, next.run(request));
    let text = response.bytes().filter(|_| is_wanted && response.status().is_success());
    let text = text.map(|text| String::from_utf8_lossy(text).into_owned());
    text.map_or(response, |text| exposition(text + &metrics(&status)))
}

pub(super) fn describe(node: &Node) -> Response {
    Json(node.status()).into_response()
}

pub(super) fn check_passed() -> Response {
    Json(json!({"status": "ok"})).into_response()
}

pub(super) fn check_failed(reason: &str) -> Response {
    let body = Json(json!({"status": "failed", "reason": reason}));
    body.into_response().with_status(StatusCode::SERVICE_UNAVAILABLE)
}

pub(super) fn exposition(text: String) -> Response {
    text.into_response().with_header(header::CONTENT_TYPE, CONTENT_TYPE)
}

fn failure(check: &str, status: &Status) -> Option<String> {
    let is_full = |name: &str| format!("the disk of {name} is full");
    match check {
        QUORUM_CRITICAL => (status.tolerates == 0 && status.own().counts())
            .then(|| "the cluster would have no majority without this node".into()),
        LOCAL_ALARMS => status.own().disk_free_alarm.then(|| is_full(&status.node)),
        _ => status
            .nodes
            .iter()
            .find(|it| it.reachable && it.disk_free_alarm)
            .map(|it| is_full(&it.node)),
    }
}

/// In RabbitMQ's shape. `own` has the further figures of the node that answers.
fn node_rows(status: &Status, own: &Value) -> Vec<Value> {
    let rows = status.nodes.iter().map(|node| {
        let mut row = match node.node == status.node && own.get("name").is_some() {
            true => own.clone(),
            false => json!({"mem_alarm": false}),
        };
        let known = json!({
            "name": place::node_name(&node.node),
            "type": "disc",
            "role": node.role,
            "running": node.reachable,
            "being_drained": false,
            "uptime": node.uptime,
            "mem_used": node.mem_used,
            "disk_free": node.disk_free,
            "disk_free_limit": 0,
            "disk_free_alarm": node.disk_free_alarm,
            "partitions": [],
        });
        for (name, value) in known.as_object().into_iter().flatten().filter(|(_, it)| !it.is_null())
        {
            row[name] = value.clone();
        }
        row
    });
    rows.collect()
}

fn metrics(status: &Status) -> String {
    let registry = Registry::new();
    let gauge = |name: &str, help: &str, labels: &[(&str, &str)], value: u64| {
        registry.gauge(&format!("plainsail_cluster_{name}"), help, labels).set(value as i64);
    };
    let is_leader = status.own().role == Role::Leader;
    gauge("is_leader", "1 on the node that runs the broker.", &[], is_leader.into());
    gauge("has_quorum", "1 while this node knows of a leader.", &[], status.has_quorum.into());
    gauge("tolerated_failures", "Further voters that may fail.", &[], status.tolerates as u64);
    gauge("term", "It grows with each election.", &[], status.term);
    gauge("alarms", "Those that /api/cluster lists.", &[], status.alarms.len() as u64);
    for node in &status.nodes {
        let labels = &[("node", &*node.node)];
        gauge("node_reachable", "1 while it answers.", labels, node.reachable.into());
        gauge("node_is_voter", "0 for a learner.", labels, (node.role != Role::Learner).into());
        if let Some(lag) = node.lag {
            gauge("node_lag_entries", "How far it is behind the furthest node.", labels, lag);
        }
        let files_left = node.copying.map_or(0, |it| it.files - it.files_done);
        gauge("node_files_to_copy", "What it lacks to catch up.", labels, files_left as u64);
    }
    registry.render()
}

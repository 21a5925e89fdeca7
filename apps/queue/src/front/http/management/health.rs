//! Health checks. A failed one carries the details that RabbitMQ's does, as typed clients read them.

use std::time::Duration;

use plainsail::http::{Error, IntoResponse, Json, Method, Response, Result, StatusCode};
use serde_json::{Value, json};

use super::rows::NODE;
use super::{Call, Route, json};
use crate::access::Tag::Management;
use crate::broker::flows::lookup;
use crate::broker::reports;

/// These tell only whether the broker answers, so they need no login.
pub(super) const OPEN_ROUTES: &[Route] = &[
    (Method::GET, "/health", Management, check_broker),
    (Method::GET, "/api/health/checks/is-in-service", Management, check_broker),
    (Method::GET, "/api/health/checks/ready-to-serve-clients", Management, check_broker),
];

pub(super) const ROUTES: &[Route] = &[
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
    (Method::GET, "/health/checks/metadata-store/initialized/with-data", Management, check_broker),
    (Method::GET, "/health/checks/node-is-quorum-critical", Management, check_broker),
    (Method::GET, "/health/checks/port-listener/{port}", Management, |call| {
        let port: u16 = call.request.parse_param("port")?;
        match call.caller.api.listeners().iter().any(|listener| listener.port == port) {
            true => passed(),
            false => failed(&format!("nothing listens on port {port}"), json!({"missing": port})),
        }
    }),
    (Method::GET, "/health/checks/protocol-listener/{protocols}", Management, check_protocols),
    (
        Method::GET,
        "/health/checks/certificate-expiration/{within}/{unit}",
        Management,
        check_certificate,
    ),
    (Method::GET, "/health/checks/below-node-connection-limit", Management, |call| {
        match call.request.is_spare() {
            true => failed("the server has reached its limit on connections", json!({})),
            false => passed(),
        }
    }),
];

fn passed() -> Result<Response> {
    json(json!({"status": "ok"}))
}

fn failed(reason: &str, mut details: Value) -> Result<Response> {
    (details["status"], details["reason"]) = ("failed".into(), reason.into());
    Ok(Json(details).into_response().with_status(StatusCode::SERVICE_UNAVAILABLE))
}

/// The broker answers a call only once its log is synced that far.
fn check_broker(call: &mut Call<'_, '_>) -> Result<Response> {
    match call.caller.ask(|_, _| Ok(())) {
        Ok(()) => passed(),
        Err(error) => failed(error.message(), json!({})),
    }
}

fn check_alarms(call: &mut Call<'_, '_>) -> Result<Response> {
    let vitals = call.caller.ask(|owners, _| Ok(reports::vitals(owners)))?;
    let (resource, reason) = match (vitals.is_disk_full, vitals.is_memory_short) {
        (true, _) => ("disk", "the disk is full, so publishers are blocked"),
        (_, true) => ("memory", "memory is short, so some publishers are blocked"),
        _ => return passed(),
    };
    failed(reason, json!({"alarms": [{"node": NODE, "resource": resource}]}))
}

fn check_protocols(call: &mut Call<'_, '_>) -> Result<Response> {
    let wanted = call.name("protocols")?.to_lowercase();
    let protocols: Vec<_> = call.caller.api.listeners().iter().map(|it| it.protocol).collect();
    let is_missing = |name: &&str| {
        !protocols.contains(&match *name {
            "amqp091" | "amqp0-9-1" => "amqp",
            "amqps" => "amqp/ssl",
            "prometheus" => "http/prometheus",
            other => other,
        })
    };
    let missing: Vec<_> = wanted.split(',').filter(is_missing).collect();
    if missing.is_empty() {
        return passed();
    }
    let reason = format!("nothing listens for {}", missing.join(", "));
    failed(&reason, json!({"missing": missing, "protocols": protocols}))
}

fn check_certificate(call: &mut Call<'_, '_>) -> Result<Response> {
    const DAYS: [(&str, u64); 4] = [("days", 1), ("weeks", 7), ("months", 30), ("years", 365)];
    let (within, unit) = (call.request.parse_param::<u16>("within")?, call.name("unit")?);
    let days =
        DAYS.iter().find(|(name, _)| *name == unit).map(|(_, days)| days * u64::from(within));
    let days =
        days.ok_or_else(|| Error::bad_request("the unit is days, weeks, months or years"))?;
    let horizon = plainsail::time::wall_clock() + Duration::from_secs(days * 86_400);
    match call.caller.api.acceptor.as_ref().and_then(|acceptor| acceptor.expiry()) {
        Some(expiry) if expiry <= horizon => {
            let expiry = jiff::Timestamp::try_from(expiry)?.to_string();
            let expired = json!({"expired": [{"node": NODE, "certificate_expires_on": [expiry]}]});
            failed(&format!("the certificate expires at {expiry}"), expired)
        }
        _ => passed(),
    }
}

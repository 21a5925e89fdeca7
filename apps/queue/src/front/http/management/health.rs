//! Health checks. A failed one carries the details that RabbitMQ's does, as typed clients read them.

use std::sync::Arc;
use std::time::Duration;

use plainsail::http::{
    Error, IntoResponse, Json, Method, Request, Response, Result, Router, StatusCode,
};
use serde_json::{Value, json};

use super::{Call, Route, json, place};
use crate::access::Tag::Management;
use crate::broker::flows::lookup;
use crate::broker::reports;
use crate::front::http::{Station, guard};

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
];

type StationCheck = fn(&Request<'_>, &Station) -> Result<Response>;

/// These need no broker, so each node of a cluster answers them for itself.
const STATION_CHECKS: [(&str, &str, StationCheck); 4] = [
    ("port-listener", "/{port}", |request, station| {
        let port: u16 = request.parse_param("port")?;
        match station.listeners().iter().any(|listener| listener.port == port) {
            true => passed(),
            false => failed(&format!("nothing listens on port {port}"), json!({"missing": port})),
        }
    }),
    ("protocol-listener", "/{protocols}", check_protocols),
    ("certificate-expiration", "/{within}/{unit}", check_certificate),
    ("below-node-connection-limit", "", |_, station| match station.connections() {
        [open, most] if open < most => passed(),
        _ => failed("the server has reached its limit on connections", json!({})),
    }),
];
const CHECKS: &str = "/api/health/checks/";

pub(in crate::front::http) fn is_about_the_station(path: &str) -> bool {
    let name = path.strip_prefix(CHECKS).and_then(|rest| rest.split('/').next());
    STATION_CHECKS.iter().any(|check| name == Some(check.0))
}

pub(in crate::front::http) fn station_router(station: &Arc<Station>) -> Router {
    let mut router = Router::new();
    for (name, parameters, check) in STATION_CHECKS {
        for end in ["", "/"] {
            let station = station.clone();
            router = router.get(&format!("{CHECKS}{name}{parameters}{end}"), move |request| {
                guard::require(request, Management).and_then(|()| check(request, &station))
            });
        }
    }
    router
}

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
    failed(reason, json!({"alarms": [{"node": place::current().node, "resource": resource}]}))
}

fn check_protocols(request: &Request<'_>, station: &Station) -> Result<Response> {
    let wanted = request.param("protocols").unwrap_or_default().to_lowercase();
    let protocols: Vec<_> = station.listeners().iter().map(|it| it.protocol).collect();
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

fn check_certificate(request: &Request<'_>, station: &Station) -> Result<Response> {
    const DAYS: [(&str, u64); 4] = [("days", 1), ("weeks", 7), ("months", 30), ("years", 365)];
    let (within, unit) =
        (request.parse_param::<u16>("within")?, request.param("unit").unwrap_or_default());
    let days =
        DAYS.iter().find(|(name, _)| *name == unit).map(|(_, days)| days * u64::from(within));
    let days =
        days.ok_or_else(|| Error::bad_request("the unit is days, weeks, months or years"))?;
    let horizon = plainsail::time::wall_clock() + Duration::from_secs(days * 86_400);
    match station.acceptor.as_ref().and_then(|acceptor| acceptor.expiry()) {
        Some(expiry) if expiry <= horizon => {
            let expiry = jiff::Timestamp::try_from(expiry)?.to_string();
            let expired = json!({"expired": [{"node": place::current().node, "certificate_expires_on": [expiry]}]});
            failed(&format!("the certificate expires at {expiry}"), expired)
        }
        _ => passed(),
    }
}

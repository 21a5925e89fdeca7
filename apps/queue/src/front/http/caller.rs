//! What the handlers of both APIs share: the server, the user behind a request, and its calls to the broker.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use plainsail::http::{Error, Request, Result, StatusCode};
use plainsail::metrics::Registry;
use serde::Serialize;

use crate::access::{Logins, User, Users};
use crate::broker::{Broker, BrokerHandle, Halt, Refusal};
use crate::config::Config;

pub(crate) struct Api {
    pub broker: BrokerHandle,
    pub users: Users,
    pub logins: Logins,
    pub config: Arc<Config>,
    /// The framework's own metrics.
    pub registry: Registry,
    pub started: Instant,
    /// Known once all are bound. AMQP, HTTP and framed TCP come first, in that order.
    pub listeners: OnceLock<Vec<Listener>>,
}

impl Api {
    pub fn listeners(&self) -> &[Listener] {
        self.listeners.get().expect("they are bound before they serve")
    }
}

#[derive(Serialize)]
pub(crate) struct Listener {
    /// As RabbitMQ calls it.
    pub protocol: &'static str,
    pub ip_address: std::net::IpAddr,
    pub port: u16,
    pub tls: bool,
}

/// The user behind a request.
pub(crate) struct Caller<'a> {
    pub api: &'a Api,
    pub user: Arc<User>,
}

impl<'a> Caller<'a> {
    pub fn of(api: &'a Api, request: &Request<'_>) -> Caller<'a> {
        Caller {
            api,
            user: request.extensions().get().cloned().expect("the guard has logged it in"),
        }
    }

    /// Parks until the broker has done `work` and its effects are on disk.
    pub fn ask<T: Send + 'static>(
        &self,
        work: impl FnMut(&mut Broker) -> Result<T, Halt> + Send + 'static,
    ) -> Result<T> {
        self.api.broker.call(self.user.clone(), work)?.map_err(refusal)
    }
}

pub(super) fn refusal(refusal: Refusal) -> Error {
    let (status, code) = match refusal {
        Refusal::Invalid(_) => (StatusCode::BAD_REQUEST, "bad_request"),
        Refusal::OutsideDefinition { .. } => (StatusCode::FORBIDDEN, "outside_definition"),
        Refusal::Forbidden(_) => (StatusCode::FORBIDDEN, "forbidden"),
        Refusal::NoSuchVhost(_) => (StatusCode::NOT_FOUND, "no_such_vhost"),
        Refusal::NoSuchQueue(_) => (StatusCode::NOT_FOUND, "no_such_queue"),
        Refusal::NoSuchTransaction(_) => (StatusCode::NOT_FOUND, "no_such_transaction"),
        Refusal::NoSuch(..) => (StatusCode::NOT_FOUND, "not_found"),
        Refusal::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
        Refusal::StaleToken { .. } => (StatusCode::CONFLICT, "stale_token"),
        Refusal::Superseded => (StatusCode::CONFLICT, "superseded"),
        Refusal::Overtaken { .. } => (StatusCode::GONE, "overtaken"),
        Refusal::RoundTooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "round_too_large"),
        Refusal::QueueFull(_) => (StatusCode::TOO_MANY_REQUESTS, "queue_full"),
        Refusal::TooManyIds(_) => (StatusCode::TOO_MANY_REQUESTS, "too_many_ids"),
        Refusal::Unreadable => (StatusCode::INTERNAL_SERVER_ERROR, "unreadable"),
        Refusal::Stopping => (StatusCode::SERVICE_UNAVAILABLE, "stopping"),
        Refusal::DiskFull => (StatusCode::INSUFFICIENT_STORAGE, "disk_full"),
    };
    let error = Error::new(status, code, refusal.to_string());
    match refusal {
        Refusal::StaleToken { last_committed_round, mark, .. } => {
            error.with("last_committed_round", last_committed_round).with("mark", mark)
        }
        Refusal::Overtaken { queue, lost, first_offset } => {
            error.with("queue", queue).with("lost", lost).with("first_offset", first_offset)
        }
        _ => error,
    }
}

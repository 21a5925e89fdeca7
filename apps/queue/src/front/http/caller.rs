//! What the handlers of both APIs share: the server, the user behind a request, and its calls to the broker.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use plainsail::http::{Error, Request, Result, StatusCode};
use plainsail::metrics::Registry;
use plainsail::server::Stopper;
use serde::Serialize;

use crate::access::{Logins, User, Users};
use crate::broker::port::Claim;
use crate::broker::port::Halt;
use crate::broker::{BrokerHandle, Owners};
use crate::config::Config;
use crate::model::{self, Fault};

pub(crate) struct Api {
    pub broker: BrokerHandle,
    pub users: Users,
    pub logins: Logins,
    pub config: Arc<Config>,
    /// The framework's own metrics.
    pub registry: Registry,
    pub started: Instant,
    pub station: Arc<Station>,
}

/// Where clients reach this process, whether it runs a broker or not.
pub(crate) struct Station {
    /// The server's certificate, if it has one.
    pub acceptor: Option<plainsail::tls::Acceptor>,
    /// Known once all are bound. AMQP, HTTP and framed TCP come first, in that order.
    pub listeners: OnceLock<Vec<Listener>>,
    /// Of their server, likewise.
    pub stopper: OnceLock<Stopper>,
}

impl Station {
    /// Of all listeners together: how many are open, and how many there is room for.
    pub fn connections(&self) -> [u64; 2] {
        let stats = self.stopper.get().expect("they are bound before they serve").stats();
        [stats.connections as u64, stats.connections_max as u64]
    }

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
    /// For the messages in the reply.
    pub claim: Arc<Claim>,
}

impl<'a> Caller<'a> {
    pub fn of(api: &'a Api, request: &Request<'_>) -> Caller<'a> {
        Caller {
            api,
            user: request.extensions().get().cloned().expect("the guard has logged it in"),
            claim: request
                .extensions()
                .get()
                .cloned()
                .unwrap_or_else(|| api.broker.claim_for_reply().into()),
        }
    }

    /// Parks until the broker has done `work` and its effects are on disk.
    pub fn ask<T: Send + 'static>(
        &self,
        work: impl FnMut(&mut Owners, &User) -> Result<T, Halt> + Send + 'static,
    ) -> Result<T> {
        self.api.broker.call(self.user.clone(), work)?.map_err(refusal)
    }
}

pub(super) fn refusal(model::Error { fault, text, fields }: model::Error) -> Error {
    let (status, code) = match fault {
        Fault::BadRequest => (StatusCode::BAD_REQUEST, "bad_request"),
        Fault::OutsideDefinition => (StatusCode::FORBIDDEN, "outside_definition"),
        Fault::AccessRefused | Fault::NotAllowed => (StatusCode::FORBIDDEN, "forbidden"),
        Fault::NoSuchVhost => (StatusCode::NOT_FOUND, "no_such_vhost"),
        Fault::NoSuchQueue => (StatusCode::NOT_FOUND, "no_such_queue"),
        Fault::NoSuchTransaction => (StatusCode::NOT_FOUND, "no_such_transaction"),
        Fault::NotFound => (StatusCode::NOT_FOUND, "not_found"),
        Fault::PreconditionFailed | Fault::ResourceLocked | Fault::NotImplemented => {
            (StatusCode::CONFLICT, "conflict")
        }
        Fault::StaleToken => (StatusCode::CONFLICT, "stale_token"),
        Fault::Superseded => (StatusCode::CONFLICT, "superseded"),
        Fault::Overtaken => (StatusCode::GONE, "overtaken"),
        Fault::RoundTooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "round_too_large"),
        Fault::QueueFull => (StatusCode::TOO_MANY_REQUESTS, "queue_full"),
        Fault::TooManyIds => (StatusCode::TOO_MANY_REQUESTS, "too_many_ids"),
        Fault::Internal => (StatusCode::INTERNAL_SERVER_ERROR, "internal"),
        Fault::Unreadable => (StatusCode::INTERNAL_SERVER_ERROR, "unreadable"),
        Fault::Forced => (StatusCode::SERVICE_UNAVAILABLE, "stopping"),
        Fault::DiskFull => (StatusCode::INSUFFICIENT_STORAGE, "disk_full"),
    };
    let error = Error::new(status, code, text);
    fields.into_iter().fold(error, |error, (name, value)| error.with(name, value))
}

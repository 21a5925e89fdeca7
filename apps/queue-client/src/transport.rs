//! Trying a call again, on the next server if there are several.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use plainsail::http::{self, Method, StatusCode};
use plainsail::pool::{Backoff, is_outage};
use plainsail::rpc::CallError;
use plainsail::tls::Connector;
use plainsail::{WaitError, time};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::address::Address;
use super::node::Node;

const TIMEOUT: Duration = Duration::from_secs(30);
/// How long a reply may take before the call is sent again.
const PATIENCE: Duration = Duration::from_secs(10);
/// The same for a first try, when there is another server to turn to.
const FIRST_PATIENCE: Duration = Duration::from_secs(2);
const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub(super) enum Retry {
    IfNotSent,
    /// The server may wait this long on purpose.
    Always {
        wait: Duration,
    },
}

impl Retry {
    pub fn always() -> Retry {
        Retry::Always { wait: Duration::ZERO }
    }
}

#[derive(Clone)]
pub(super) struct Transport(Arc<Servers>);

struct Servers {
    address: Address,
    /// One for each of the address's hosts.
    nodes: Vec<Node>,
    /// The one to try first. Calls stay with it until it fails.
    current: AtomicUsize,
    /// Whom to trust in place of the system's authorities.
    trust: Option<Connector>,
}

impl Transport {
    pub fn new(address: Address, trust: Option<Connector>) -> io::Result<Transport> {
        let nodes = address.hosts.iter().map(|url| Node::new(url, &address, trust.as_ref()));
        let nodes = nodes.collect::<io::Result<_>>()?;
        Ok(Transport(Arc::new(Servers { address, nodes, current: AtomicUsize::new(0), trust })))
    }

    pub fn trust(&self) -> Option<&Connector> {
        self.0.trust.as_ref()
    }

    pub fn is_secure(&self) -> bool {
        matches!(self.0.address.hosts[0].scheme(), "https" | "tls")
    }

    fn host(&self) -> &str {
        self.0.address.hosts[self.0.current.load(Ordering::Relaxed)].host_str().unwrap_or_default()
    }

    /// On the host that has answered last.
    pub fn amqp_url(&self, port: u16, is_secure: bool, vhost: &str) -> String {
        let Address { user, password, .. } = &self.0.address;
        let [user, password, vhost] =
            [user, password, vhost].map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC));
        let scheme = if is_secure { "amqps" } else { "amqp" };
        format!("{scheme}://{user}:{password}@{}:{port}/{vhost}", self.host())
    }

    pub fn call<Out: DeserializeOwned>(
        &self,
        path: &str,
        input: &impl Serialize,
        retry: Retry,
    ) -> Result<Out, CallError> {
        let input = serde_json::value::to_raw_value(input)
            .map_err(|error| CallError::NotSent(error.into()))?;
        self.keep_trying(retry, |node| node.call(path, &input))
    }

    pub fn manage(&self, method: Method, path: &str, body: &[u8]) -> Result<Value, CallError> {
        let path = format!("/api/{path}");
        self.keep_trying(Retry::IfNotSent, |node| node.request(method.clone(), &path, body))
    }

    fn keep_trying<Out>(
        &self,
        retry: Retry,
        attempt: impl Fn(&Node) -> Result<Out, CallError>,
    ) -> Result<Out, CallError> {
        let Servers { nodes, current, .. } = &*self.0;
        let (is_repeatable, wait) = match retry {
            Retry::Always { wait } => (true, wait),
            Retry::IfNotSent => (false, Duration::ZERO),
        };
        let patience = |tries: usize| match is_repeatable {
            true if tries + 1 < nodes.len() => FIRST_PATIENCE.saturating_add(wait),
            true => PATIENCE.saturating_add(wait),
            false => Duration::MAX,
        };
        let limit =
            if time::deadline().is_some() { Duration::MAX } else { TIMEOUT.saturating_add(wait) };
        time::timeout(limit, || {
            let mut backoff = Backoff::new(PAUSE_MIN, PAUSE_MAX);
            let (mut unanswered, mut unsent, mut tries) = (None, None, 0);
            loop {
                let index = current.load(Ordering::Relaxed);
                match time::timeout(patience(tries), || attempt(&nodes[index])) {
                    // That time ran out says less than why the tries before it failed.
                    Err(CallError::NotSent(cause))
                        if unsent.is_some() && WaitError::of(&cause).is_some() => {}
                    Err(error) if will_pass_unsent(&error) => unsent = Some(error),
                    Err(error) if is_repeatable && will_pass_unanswered(&error) => {
                        unanswered = Some(error)
                    }
                    Err(error @ CallError::NotSent(_)) => return Err(unanswered.unwrap_or(error)),
                    Err(error) if hides_earlier_tries(&error) => {
                        return Err(unanswered.unwrap_or(error));
                    }
                    outcome => return outcome,
                }
                let next = (index + 1) % nodes.len();
                let _ = current.compare_exchange(index, next, Ordering::Relaxed, Ordering::Relaxed);
                tries += 1;
                // Over HTTP a person is likely waiting, who should hear at once that no server is there.
                let is_nobody_there = matches!(nodes[index], Node::Http { .. })
                    && tries == nodes.len()
                    && matches!((&unanswered, &unsent), (None, Some(CallError::NotSent(_))));
                if is_nobody_there || backoff.pause().is_err() {
                    return Err(unanswered.or(unsent).expect("a try has failed"));
                }
            }
        })
    }
}

/// Whether the call has not run, and may go better next time.
fn will_pass_unsent(error: &CallError) -> bool {
    match error {
        CallError::NotSent(cause) => is_outage(cause),
        CallError::Refused(refusal) => refusal.code() == "overloaded",
        _ => false,
    }
}

/// Whether the call may have run, and a repeat may get its answer.
fn will_pass_unanswered(error: &CallError) -> bool {
    match error {
        CallError::NoReply(cause) => is_outage(cause),
        CallError::Refused(refusal) => leaves_outcome_open(refusal),
        _ => false,
    }
}

/// Whether the server no longer knows what became of an earlier try of the call.
fn hides_earlier_tries(error: &CallError) -> bool {
    error.refusal().is_some_and(|refusal| match refusal.code() {
        "no_such_transaction" => true,
        "stale_token" => refusal.detail("committed").is_none(),
        _ => false,
    })
}

/// Whether this refusal, unlike the others, does not say that nothing has changed.
pub(super) fn leaves_outcome_open(refusal: &http::Error) -> bool {
    matches!(
        refusal.status(),
        StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE | StatusCode::GATEWAY_TIMEOUT
    ) && refusal.code() != "overloaded"
}

/// It leaves out the password.
impl std::fmt::Debug for Transport {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}@{}", self.0.address.user, self.host())
    }
}

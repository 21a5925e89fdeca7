//! Typed calls over a pool of framed connections.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::connection::{Connection, Target};
use super::frame::Reply;
use crate::http::{Error, StatusCode, context_headers};
use crate::metrics::Registry;
use crate::pool::{Backoff, Options, Pool, is_outage};
use crate::{WaitError, time};

/// How long a connection beyond the minimum is kept.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a call has no result.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The server answered with an error.
    #[error("{0}")]
    Refused(Error),
    /// The call never reached the server whole, so it has not run.
    #[error("the call was not sent: {0}")]
    NotSent(#[source] io::Error),
    /// The call was sent and no reply came. It may have run.
    #[error("the call got no reply, and may have run: {0}")]
    NoReply(#[source] io::Error),
    /// The call succeeded, but its reply is not of the expected type.
    #[error("the reply is not of the expected type: {0}")]
    BadReply(#[source] serde_json::Error),
}

impl CallError {
    /// The server's error, if it answered with one. Never parks.
    pub fn refusal(&self) -> Option<&Error> {
        if let CallError::Refused(error) = self { Some(error) } else { None }
    }
}

impl From<CallError> for io::Error {
    fn from(error: CallError) -> io::Error {
        match &error {
            CallError::NotSent(cause) | CallError::NoReply(cause) => {
                io::Error::new(cause.kind(), error)
            }
            _ => io::Error::other(error),
        }
    }
}

/// Settings for a [`Client`]. None of its calls park.
#[derive(Clone)]
pub struct ClientBuilder {
    target: Target,
    pool: Options,
    timeout: Duration,
    headers: BTreeMap<String, String>,
}

impl ClientBuilder {
    /// `min` connections are kept open with heartbeats, and further calls wait while `max` are in use.
    /// The defaults are 1 and 64.
    pub fn connections(self, min: usize, max: usize) -> Self {
        ClientBuilder { pool: Options { min, max, ..self.pool }, ..self }
    }

    /// The limit for a call, retries included, when the caller has no deadline; 30 s by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        ClientBuilder { timeout, ..self }
    }

    /// The largest reply; 64 MiB by default.
    pub fn max_reply_bytes(mut self, reply_bytes_max: usize) -> Self {
        self.target.reply_bytes_max = reply_bytes_max;
        self
    }

    /// Adds to the head of every call.
    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.insert(name.to_ascii_lowercase(), value.into());
        self
    }

    /// Sends HTTP Basic credentials with every call.
    pub fn basic_auth(self, user: &str, password: &str) -> Self {
        self.header(
            "authorization",
            format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))),
        )
    }

    /// Connects with TLS, to a server that has to prove that it is `host`.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, connector: crate::tls::Connector, host: impl Into<String>) -> Self {
        self.target.tls = Some((connector, host.into()));
        self
    }

    /// Starts the pool, which connects in the background. Never parks; fails outside a runtime.
    pub fn build(self) -> io::Result<Client> {
        let target = self.target.clone();
        let pool =
            Pool::new(&self.target.address, self.pool.clone(), move || Connection::open(&target))?;
        Ok(Client { pool, settings: Arc::new(self) })
    }
}

/// Calls controllers over framed TCP. Clones share one pool, which closes with the last of them.
#[derive(Clone)]
pub struct Client {
    pool: Pool<Connection>,
    settings: Arc<ClientBuilder>,
}

impl Client {
    /// With the default settings. `address` is `"host:port"` or `"unix:PATH"`. Never parks.
    pub fn new(address: impl fmt::Display) -> io::Result<Client> {
        Client::builder(address).build()
    }

    /// The default settings, to be changed. Never parks.
    pub fn builder(address: impl fmt::Display) -> ClientBuilder {
        let target = Target {
            address: address.to_string(),
            reply_bytes_max: 64 << 20,
            #[cfg(feature = "tls")]
            tls: None,
        };
        let pool = Options {
            min: 1,
            max: 64,
            wait_timeout: Duration::MAX,
            idle_timeout: IDLE_TIMEOUT,
            lifetime: Duration::MAX,
            check_after: Duration::MAX,
            ..Options::default()
        };
        ClientBuilder { target, pool, timeout: Duration::from_secs(30), headers: BTreeMap::new() }
    }

    /// Adds its pool's [metrics](Pool::report_to). Never parks.
    pub fn report_to(&self, registry: &Registry) {
        self.pool.report_to(registry);
    }

    /// Parks until the reply is here or the caller's deadline, which the server is told, has passed.
    /// The call carries the caller's [trace](crate::trace).
    ///
    /// It reconnects and tries again for as long as the call is known not to have run: it was never
    /// sent whole, or the server shed it.
    pub fn call<Out: DeserializeOwned>(
        &self,
        path: &str,
        input: &impl Serialize,
    ) -> Result<Out, CallError> {
        self.keep_trying(path, input, None)
    }

    /// Like [`call`](Self::call), for a call that is safe to repeat: it is also sent again if its
    /// connection breaks, or no reply has come within `patience`. Parks.
    pub fn call_idempotent<Out: DeserializeOwned>(
        &self,
        path: &str,
        input: &impl Serialize,
        patience: Duration,
    ) -> Result<Out, CallError> {
        self.keep_trying(path, input, Some(patience))
    }

    /// Like [`call`](Self::call), with one try only: a refused connection fails at once, as `NotSent`.
    /// It suits a caller that has other addresses to turn to. Parks.
    pub fn call_once<Out: DeserializeOwned>(
        &self,
        path: &str,
        input: &impl Serialize,
    ) -> Result<Out, CallError> {
        let body = encode(input)?;
        time::timeout(self.limit(), || self.attempt(path, &body, &mut false))
    }

    /// The client's own timeout applies only to a caller with no deadline.
    fn limit(&self) -> Duration {
        if time::deadline().is_some() { Duration::MAX } else { self.settings.timeout }
    }

    fn keep_trying<Out: DeserializeOwned>(
        &self,
        path: &str,
        input: &impl Serialize,
        patience: Option<Duration>,
    ) -> Result<Out, CallError> {
        let body = encode(input)?;
        time::timeout(self.limit(), || {
            let mut backoff = Backoff::default();
            let (mut unanswered, mut earlier) = (None, None);
            loop {
                let mut was_shed = false;
                let attempt = || self.attempt(path, &body, &mut was_shed);
                match time::timeout(patience.unwrap_or(Duration::MAX), attempt) {
                    Err(error) if was_shed => earlier = Some(error),
                    Err(CallError::NoReply(cause)) if patience.is_some() && is_outage(&cause) => {
                        unanswered = Some(CallError::NoReply(cause))
                    }
                    Err(CallError::Refused(error)) if patience.is_some() && is_passing(&error) => {
                        unanswered = Some(CallError::Refused(error));
                    }
                    Err(CallError::NotSent(cause)) if is_outage(&cause) => {
                        // That time ran out says less than why the tries before it failed.
                        if earlier.is_none() || WaitError::of(&cause).is_none() {
                            earlier = Some(CallError::NotSent(cause));
                        }
                    }
                    Err(error @ CallError::NotSent(_)) => return Err(unanswered.unwrap_or(error)),
                    outcome => return outcome,
                }
                if backoff.pause().is_err() {
                    return Err(unanswered.or(earlier).expect("a try has failed"));
                }
            }
        })
    }

    fn attempt<Out: DeserializeOwned>(
        &self,
        path: &str,
        body: &[u8],
        was_shed: &mut bool,
    ) -> Result<Out, CallError> {
        let mut connection = self.pool.get().map_err(CallError::NotSent)?;

        let given = &self.settings.headers;
        let context = context_headers(|name| given.get(name).map(String::as_bytes));
        let mut head: BTreeMap<_, _> =
            given.iter().map(|(name, value)| (&**name, &**value)).collect();
        head.extend(context.iter().map(|(name, value)| (*name, &**value)));
        let read = |status: StatusCode, reply: &Reply<'_>| {
            *was_shed = reply.shed;
            let body = reply.body.get();
            match status.is_success() {
                true => serde_json::from_str(body).map_err(CallError::BadReply),
                false => Err(CallError::Refused(Error::from_reply(status, body.as_bytes()))),
            }
        };
        connection.send(path, &head, body).map_err(CallError::NotSent)?;
        connection
            .receive(self.settings.target.reply_bytes_max, read)
            .map_err(CallError::NoReply)?
    }
}

fn encode(input: &impl Serialize) -> Result<Vec<u8>, CallError> {
    serde_json::to_vec(input).map_err(|error| CallError::NotSent(error.into()))
}

/// Whether a refusal says only "not now".
fn is_passing(error: &Error) -> bool {
    matches!(error.code(), "overloaded" | "stopping" | "deadline_exceeded")
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Client").field(&self.settings.target.address).finish()
    }
}

/// It leaves out the headers, which may hold secrets.
impl fmt::Debug for ClientBuilder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("ClientBuilder")
            .field("address", &self.target.address)
            .finish_non_exhaustive()
    }
}

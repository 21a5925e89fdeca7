//! Calls over framed TCP or HTTP, as the URL says.

use std::io;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use plainsail::http::{self, Method, header};
use plainsail::rpc::{self, CallError};
use plainsail::time;
use plainsail::tls::{Connector, rustls};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(30);
/// How long a reply may take before the call is sent again.
const PATIENCE: Duration = Duration::from_secs(10);
const HTTP_RETRY_PAUSE: Duration = Duration::from_millis(200);
const REPLY_BYTES_MAX: usize = 1 << 30;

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
pub(super) struct Transport {
    host: String,
    user: String,
    password: String,
    carrier: Carrier,
    pub is_secure: bool,
    /// Whom to trust in place of the system's authorities.
    pub trust: Option<Connector>,
}

#[derive(Clone)]
enum Carrier {
    Framed(rpc::Client),
    /// With the URL up to the path.
    Http(http::Client, String),
}

impl Transport {
    /// Also returns the URL's virtual host.
    pub fn new(url: &str, trust: Option<Connector>) -> io::Result<(Transport, Option<String>)> {
        // The URL itself is not repeated, as it holds a password.
        let invalid = |problem: &dyn std::fmt::Display| {
            let text = format!(
                "the URL has to be like http://USER:PASSWORD@HOST:PORT, or start with https://, tcp:// or tls://: {problem}"
            );
            io::Error::new(io::ErrorKind::InvalidInput, text)
        };
        let url = Url::parse(url).map_err(|error| invalid(&error))?;
        // Part of the password would be taken for the host, and appear in errors.
        if url[url::Position::BeforePath..].contains('@') {
            return Err(invalid(&"in a password or a vhost, write / ? # @ as %2F %3F %23 %40"));
        }
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let host = url.host_str().ok_or_else(|| invalid(&"it has no host"))?.to_owned();
        let (user, password) = match url.username() {
            "" => ("guest".into(), "guest".into()),
            user => (decode(user), decode(url.password().unwrap_or_default())),
        };
        let carrier = match url.scheme() {
            scheme @ ("tcp" | "tls") => {
                let mut builder =
                    rpc::Client::builder(format!("{host}:{}", url.port().unwrap_or(15673)))
                        .basic_auth(&user, &password)
                        .connections(1, 1024)
                        .max_reply_bytes(REPLY_BYTES_MAX);
                if scheme == "tls" {
                    builder = builder.tls(trust.clone().map_or_else(Connector::system, Ok)?, &host);
                }
                Carrier::Framed(builder.build()?)
            }
            "http" | "https" => Carrier::Http(
                trust
                    .clone()
                    .into_iter()
                    .fold(http::Client::new().timeout(Duration::MAX), http::Client::tls),
                url.origin().ascii_serialization(),
            ),
            other => return Err(invalid(&format!("the scheme is {other:?}"))),
        };
        let vhost = url.path().strip_prefix('/').filter(|path| !path.is_empty()).map(decode);
        let is_secure = matches!(url.scheme(), "https" | "tls");
        Ok((Transport { host, user, password, carrier, is_secure, trust }, vhost))
    }

    pub fn amqp_url(&self, port: u16, is_secure: bool, vhost: &str) -> String {
        let [user, password, vhost] = [&self.user, &self.password, vhost]
            .map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC));
        let scheme = if is_secure { "amqps" } else { "amqp" };
        format!("{scheme}://{user}:{password}@{}:{port}/{vhost}", self.host)
    }

    pub fn call<Out: DeserializeOwned>(
        &self,
        path: &str,
        input: &impl Serialize,
        retry: Retry,
    ) -> Result<Out, CallError> {
        let wait = if let Retry::Always { wait } = retry { wait } else { Duration::ZERO };
        let limit =
            if time::deadline().is_some() { Duration::MAX } else { TIMEOUT.saturating_add(wait) };
        let patience = PATIENCE.saturating_add(wait);
        time::timeout(limit, || match (&self.carrier, retry) {
            (Carrier::Framed(client), Retry::IfNotSent) => client.call(path, input),
            (Carrier::Framed(client), Retry::Always { .. }) => {
                client.call_idempotent(path, input, patience)
            }
            (Carrier::Http(client, origin), _) => {
                let body =
                    serde_json::to_vec(input).map_err(|error| CallError::NotSent(error.into()))?;
                let post = || {
                    time::timeout(patience, || {
                        self.send(client, Method::POST, &format!("{origin}{path}"), &body)
                    })
                };
                let mut outcome = post();
                // A server that is not there at all is reported at once, as a person is likely waiting.
                if matches!(retry, Retry::Always { .. })
                    && !matches!(outcome, Err(CallError::NotSent(_)))
                {
                    while outcome.as_ref().is_err_and(is_passing)
                        && time::sleep(HTTP_RETRY_PAUSE).is_ok()
                    {
                        outcome = post();
                    }
                }
                outcome
            }
        })
    }

    pub fn manage(&self, method: Method, path: &str, body: &[u8]) -> Result<Value, CallError> {
        let Carrier::Http(client, origin) = &self.carrier else {
            return Err(CallError::NotSent(io::Error::other(
                "this needs an http:// or https:// URL",
            )));
        };
        let limit = if time::deadline().is_some() { Duration::MAX } else { TIMEOUT };
        time::timeout(limit, || self.send(client, method, &format!("{origin}/api/{path}"), body))
    }

    fn send<Out: DeserializeOwned>(
        &self,
        client: &http::Client,
        method: Method,
        url: &str,
        body: &[u8],
    ) -> Result<Out, CallError> {
        let request = http::types::Request::builder()
            .method(method)
            .uri(url)
            .header(
                header::AUTHORIZATION,
                format!("Basic {}", STANDARD.encode(format!("{}:{}", self.user, self.password))),
            )
            .header(header::CONTENT_TYPE, "application/json");
        let request =
            request.body(body).map_err(|error| CallError::NotSent(io::Error::other(error)))?;
        let mut response = client.send(request).map_err(|error| match error.kind() {
            io::ErrorKind::ConnectionRefused => CallError::NotSent(io::Error::new(
                error.kind(),
                format!("nothing listens at {url}"),
            )),
            _ if is_untrusted(&error) => CallError::NotSent(error),
            io::ErrorKind::InvalidData => CallError::NoReply(io::Error::new(
                error.kind(),
                format!("{error}; check the port, and whether it takes http:// or https://"),
            )),
            _ => CallError::NoReply(error),
        })?;
        let mut reply = Vec::new();
        io::Read::read_to_end(
            &mut io::Read::take(response.body_mut(), REPLY_BYTES_MAX as u64),
            &mut reply,
        )
        .map_err(CallError::NoReply)?;
        match response.status() {
            status if status.is_success() => {
                serde_json::from_slice(if reply.is_empty() { b"null" } else { &reply })
                    .map_err(CallError::BadReply)
            }
            status => Err(CallError::Refused(read_refusal(status, &reply))),
        }
    }
}

/// The management API has RabbitMQ's shape for them.
fn read_refusal(status: http::StatusCode, reply: &[u8]) -> http::Error {
    let mut fields: Value = serde_json::from_slice(reply).unwrap_or_default();
    let (Some(code), Some(reason)) = (fields["error"].as_str(), fields["reason"].as_str()) else {
        return http::Error::from_reply(status, reply);
    };
    let refusal = http::Error::new(status, code.to_owned(), reason);
    ["problems", "is_blocked"].into_iter().fold(refusal, |it, key| it.with(key, fields[key].take()))
}

/// That comes out in the handshake, before anything is sent.
fn is_untrusted(error: &io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidCertificate(_)))
}

fn is_passing(error: &CallError) -> bool {
    match error {
        CallError::Refused(refusal) => matches!(refusal.code(), "overloaded" | "stopping"),
        // What speaks another protocol will go on doing so.
        CallError::NotSent(cause) | CallError::NoReply(cause) => {
            cause.kind() != io::ErrorKind::InvalidData
        }
        CallError::BadReply(_) => false,
    }
}

/// It leaves out the password.
impl std::fmt::Debug for Transport {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}@{}", self.user, self.host)
    }
}

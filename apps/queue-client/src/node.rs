//! One try of one call on one server, over framed TCP or HTTP.

use std::io;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use plainsail::http::{self, Method, header};
use plainsail::rpc::{self, CallError};
use plainsail::tls::{Connector, rustls};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use url::Url;

use super::address::Address;

const REPLY_BYTES_MAX: usize = 1 << 30;

pub(super) enum Node {
    Framed(rpc::Client),
    Http { client: http::Client, origin: String, authorization: String },
}

impl Node {
    /// `url` is one of the address's hosts.
    pub fn new(url: &Url, address: &Address, trust: Option<&Connector>) -> io::Result<Node> {
        let (Address { user, password, .. }, trust) = (address, trust.cloned());
        if matches!(url.scheme(), "http" | "https") {
            return Ok(Node::Http {
                client: trust
                    .into_iter()
                    .fold(http::Client::new().timeout(Duration::MAX), http::Client::tls),
                origin: url.origin().ascii_serialization(),
                authorization: format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))),
            });
        }
        let host = url.host_str().unwrap_or_default();
        let mut builder = rpc::Client::builder(format!("{host}:{}", url.port().unwrap_or(15673)))
            .basic_auth(user, password)
            .connections(1, 1024)
            .max_reply_bytes(REPLY_BYTES_MAX);
        if url.scheme() == "tls" {
            builder = builder.tls(trust.map_or_else(Connector::system, Ok)?, host);
        }
        builder.build().map(Node::Framed)
    }

    pub fn call<Out: DeserializeOwned>(
        &self,
        path: &str,
        input: &RawValue,
    ) -> Result<Out, CallError> {
        match self {
            Node::Framed(client) => client.call_once(path, &input),
            Node::Http { .. } => self.request(Method::POST, path, input.get().as_bytes()),
        }
    }

    pub fn request<Out: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &[u8],
    ) -> Result<Out, CallError> {
        let Node::Http { client, origin, authorization } = self else {
            let text = "this needs an http:// or https:// URL";
            return Err(CallError::NotSent(io::Error::new(io::ErrorKind::Unsupported, text)));
        };
        let url = format!("{origin}{path}");
        let request = http::types::Request::builder()
            .method(method)
            .uri(&url)
            .header(header::AUTHORIZATION, authorization)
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

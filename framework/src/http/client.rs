//! A small HTTP client.

use std::fmt;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::body::{Decoder, Framing};
use super::client_head::{self, invalid};
use super::client_pools::{Connection, Lent, Pools};
#[cfg(feature = "http2")]
use super::http2;
use super::send::{self, BodyWriter};
use super::types::{self, request::Parts};
use super::{IntoResponse, Method, Response, header};
use crate::pool::Lease;
use crate::time;

/// For `bytes`, `text` and `json`. Reading the body as a stream has no limit.
const COLLECTED_BYTES_MAX: u64 = 64 << 20;
/// How often a request is sent again that an HTTP/2 server did not take.
#[cfg(feature = "http2")]
pub(crate) const REFUSALS_MAX: u32 = 3;
/// As in gRPC's own libraries. It is shorter than a unary call's default deadline.
#[cfg(feature = "grpc")]
const GRPC_CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// An HTTP client that keeps connections for reuse. Clones share them. It follows no redirects.
///
/// Each request carries the caller's deadline as `timeout-ms`, and its [trace](crate::trace).
#[derive(Clone)]
pub struct Client {
    pools: Arc<Pools>,
    timeout: Duration,
}

/// A request's body. Text and bytes convert to it.
pub enum ClientBody<'a> {
    /// All at once.
    Bytes(&'a [u8]),
    /// Copied as it comes, in chunks unless its length is given.
    Stream(&'a mut dyn Read, Option<u64>),
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for ClientBody<'a> {
    fn from(bytes: &'a T) -> Self {
        ClientBody::Bytes(bytes.as_ref())
    }
}

impl Default for Client {
    fn default() -> Self {
        Client { pools: Arc::default(), timeout: Duration::from_secs(30) }
    }
}

impl Client {
    /// With the `tls` feature it speaks `https` too, trusting the system's authorities. Never parks.
    pub fn new() -> Client {
        Client::default()
    }

    /// How long any one step may make no progress; 30 s by default. To limit a whole request, use
    /// [`time::timeout`]. Never parks.
    pub fn timeout(self, timeout: Duration) -> Client {
        Client { timeout, ..self }
    }

    /// Whom to trust for `https`. Never parks.
    #[cfg(feature = "tls")]
    pub fn tls(self, connector: crate::tls::Connector) -> Client {
        Client { pools: self.pools.changed(|dialer| dialer.tls = connector.into()).into(), ..self }
    }

    /// Parks until the response's head is here. Any status is `Ok`.
    pub fn get(&self, url: &str) -> io::Result<types::Response<ResponseBody>> {
        self.send(types::Request::get(url).body("").map_err(invalid)?)
    }

    /// Like [`get`](Self::get), posting `value` as JSON. Parks.
    pub fn post_json(
        &self,
        url: &str,
        value: &impl Serialize,
    ) -> io::Result<types::Response<ResponseBody>> {
        let request = types::Request::post(url).header(header::CONTENT_TYPE, "application/json");
        self.send(request.body(&serde_json::to_vec(value)?).map_err(invalid)?)
    }

    /// Like [`get`](Self::get), for any request with a whole URL. If a reused connection turns out to
    /// be closed, a `GET` or `HEAD` is sent again, and so is any request that an HTTP/2 server says it
    /// did not take; nothing else ever is. A login in the URL is sent as
    /// `Authorization: Basic`, unless the request has that header. Parks.
    pub fn send<'a>(
        &self,
        request: types::Request<impl Into<ClientBody<'a>>>,
    ) -> io::Result<types::Response<ResponseBody>> {
        let (mut parts, body) = request.into_parts();
        let (mut body, origin) = (body.into(), client_head::prepare(&mut parts)?);
        let origin = self.pools.of(origin, &parts.uri)?;
        let is_in_memory = matches!(body, ClientBody::Bytes(_));
        let mut may_repeat = is_in_memory && matches!(parts.method, Method::GET | Method::HEAD);
        #[cfg(feature = "http2")]
        let mut refusals = 0..REFUSALS_MAX;
        loop {
            let lent = time::timeout(self.timeout, || origin.lend())?;
            client_head::add_context(&mut parts.headers);
            let outcome = match lent {
                Lent::Http1(connection) => {
                    may_repeat &= connection.is_reused();
                    self.exchange(connection, &parts, &mut body)
                }
                #[cfg(feature = "http2")]
                Lent::Http2(slot) => {
                    may_repeat &= slot.is_reused();
                    match self.exchange_on(slot, &parts, &mut body) {
                        Err(error)
                            if is_in_memory
                                && http2::is_unprocessed(&error)
                                && refusals.next().is_some() =>
                        {
                            continue;
                        }
                        Err(error) if http2::is_deliberate(&error) => return Err(error),
                        outcome => outcome,
                    }
                }
            };
            match outcome {
                Err(error)
                    if may_repeat
                        && (is_cut_off(&error) || error.kind() == io::ErrorKind::UnexpectedEof) =>
                {
                    may_repeat = false;
                    origin.pool.close_idle();
                }
                outcome => return outcome,
            }
        }
    }

    fn exchange(
        &self,
        mut connection: Lease<Connection>,
        parts: &Parts,
        body: &mut ClientBody<'_>,
    ) -> io::Result<types::Response<ResponseBody>> {
        connection.begin_request(self.timeout);
        let is_sent = is_whole(send_request(&mut connection, parts, body))?;
        let (response, framing, is_reusable) = client_head::read(&mut *connection, &parts.method)?;
        let (decoder, is_reusable) = (Decoder::new(framing), is_reusable && is_sent);
        let mut body = Http1Body { connection: Some(connection), decoder, is_reusable };
        body.release_if_done();
        Ok(response.map(|()| ResponseBody(Source::Http1(body))))
    }
}

#[cfg(feature = "http2")]
impl Client {
    /// Speaks HTTP/2 alone, also without TLS, to servers that are known to. Otherwise the client uses
    /// it only where an `https` server offers it. Never parks.
    pub fn http2_only(self) -> Client {
        Client { pools: self.pools.changed(|dialer| dialer.is_http2_only = true).into(), ..self }
    }

    /// Completes `parts`, and parks until there is a place for that request.
    #[cfg(feature = "grpc")]
    pub(crate) fn slot(&self, parts: &mut Parts) -> io::Result<http2::StreamSlot> {
        let origin = self.pools.of(client_head::prepare(parts)?, &parts.uri)?;
        let lend = || origin.lend();
        let lent =
            time::timeout(self.timeout.min(GRPC_CONNECT_TIMEOUT), lend).map_err(|error| {
                // Only the caller's own deadline may show as a wait that timed out.
                if error.kind() != io::ErrorKind::TimedOut || http2::is_past_deadline() {
                    return error;
                }
                io::Error::new(error.kind(), format!("{} does not answer", origin.pool.name()))
            })?;
        client_head::add_context(&mut parts.headers);
        let Lent::Http2(slot) = lent else { return Err(invalid("gRPC needs HTTP/2")) };
        Ok(slot)
    }

    fn exchange_on(
        &self,
        slot: http2::StreamSlot,
        parts: &Parts,
        body: &mut ClientBody<'_>,
    ) -> io::Result<types::Response<ResponseBody>> {
        let length = body.length();
        let (send_half, mut pending) = slot.open(parts.clone(), length, self.timeout)?;
        if length != Some(0) {
            let sent = body.write(BodyWriter::new(&send_half, &mut Vec::new(), length, false));
            is_whole(sent.and_then(|()| send_half.finish(Default::default(), None)))?;
        }
        let response = pending.response()?;
        let stated = response.headers().get(header::CONTENT_LENGTH);
        let length = match response.body().has_ended() {
            true => Some(0),
            false => stated.and_then(|length| length.to_str().ok()?.parse().ok()),
        };
        Ok(response.map(|recv_half| ResponseBody(Source::Http2(recv_half, length))))
    }
}

fn is_cut_off(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset)
}

/// A server may refuse a body and close before it has all been sent. Its response then still counts.
fn is_whole(sent: io::Result<()>) -> io::Result<bool> {
    sent.map(|()| true).or_else(|error| if is_cut_off(&error) { Ok(false) } else { Err(error) })
}

impl ClientBody<'_> {
    fn length(&self) -> Option<u64> {
        match self {
            ClientBody::Bytes(bytes) => Some(bytes.len() as u64),
            ClientBody::Stream(_, length) => *length,
        }
    }

    fn write(&mut self, mut writer: BodyWriter<'_, impl Write>) -> io::Result<()> {
        match self {
            ClientBody::Bytes(bytes) => writer.write_all(bytes)?,
            ClientBody::Stream(reader, length) => {
                send::copy_as_it_comes(reader, &mut writer, *length)?
            }
        }
        writer.finish()
    }
}

fn send_request(
    connection: &mut Connection,
    parts: &Parts,
    body: &mut ClientBody<'_>,
) -> io::Result<()> {
    let mut output = Vec::new();
    client_head::write(&mut output, parts)?;
    let length = body.length();
    if length != Some(0) || !parts.method.is_safe() {
        send::length_line(&mut output, length);
    }
    output.extend_from_slice(b"\r\n");
    body.write(BodyWriter::new(connection, &mut output, length, length.is_none()))
}

/// A response's body, which parks as it is read. Read to its end, it frees the connection for reuse.
pub struct ResponseBody(Source);

enum Source {
    Http1(Http1Body),
    /// With the length that is left, if that is known.
    #[cfg(feature = "http2")]
    Http2(http2::RecvHalf, Option<u64>),
}

struct Http1Body {
    connection: Option<Lease<Connection>>,
    decoder: Decoder,
    is_reusable: bool,
}

impl ResponseBody {
    /// Parks until the rest of the body is here. It fails past 64 MiB.
    pub fn bytes(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if self.take(COLLECTED_BYTES_MAX + 1).read_to_end(&mut bytes)? as u64 > COLLECTED_BYTES_MAX
        {
            return Err(invalid(format!(
                "the body is over {COLLECTED_BYTES_MAX} bytes; read it as a stream"
            )));
        }
        Ok(bytes)
    }

    /// Like [`bytes`](Self::bytes), as UTF-8. Parks.
    pub fn text(&mut self) -> io::Result<String> {
        String::from_utf8(self.bytes()?).map_err(invalid)
    }

    /// Like [`bytes`](Self::bytes), as JSON. Parks.
    pub fn json<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        Ok(serde_json::from_slice(&self.bytes()?)?)
    }
}

impl Http1Body {
    fn release_if_done(&mut self) {
        if self.decoder.is_done()
            && let Some(mut connection) = self.connection.take()
            && self.is_reusable
        {
            connection.end_request();
        }
    }
}

impl Read for ResponseBody {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.0 {
            Source::Http1(body) => body.read(buffer),
            #[cfg(feature = "http2")]
            Source::Http2(recv_half, left) => recv_half.read(buffer).inspect(|&count| {
                *left = left.map(|left| left.saturating_sub(count as u64));
            }),
        }
    }
}

impl Read for Http1Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(connection) = &mut self.connection else { return Ok(0) };
        let count = self.decoder.read(&mut **connection, buffer)?;
        self.release_if_done();
        Ok(count)
    }
}

/// For a proxy: the body is passed on as it comes.
impl IntoResponse for ResponseBody {
    fn into_response(self) -> Response {
        let length = match &self.0 {
            Source::Http1(body) if let Framing::Length(left) = body.decoder.framing => Some(left),
            Source::Http1(_) => None,
            #[cfg(feature = "http2")]
            Source::Http2(_, left) => *left,
        };
        Response::reader(self, length)
    }
}

macro_rules! opaque_debug {
    ($($name:literal $kind:ty),*) => {$(
        impl fmt::Debug for $kind {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.debug_struct($name).finish_non_exhaustive()
            }
        }
    )*};
}

opaque_debug!("Client" Client, "ClientBody" ClientBody<'_>, "ResponseBody" ResponseBody);

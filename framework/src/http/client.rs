//! A small HTTP/1.1 client.

use std::fmt;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::body::{Decoder, Framing};
use super::client_head::{self, invalid};
use super::client_pools::{Connection, Pools};
use super::send::{self, BodyWriter};
use super::types;
use super::{IntoResponse, Method, Response, header};
use crate::pool::Lease;
use crate::time;

/// For `bytes`, `text` and `json`. Reading the body as a stream has no limit.
const COLLECTED_BYTES_MAX: u64 = 64 << 20;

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
        Client { pools: Arc::new(Pools::trusting(connector)), ..self }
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
    /// be closed, a `GET` or `HEAD` is sent again; nothing else ever is. A login in the URL is sent as
    /// `Authorization: Basic`, unless the request has that header. Parks.
    pub fn send<'a>(
        &self,
        request: types::Request<impl Into<ClientBody<'a>>>,
    ) -> io::Result<types::Response<ResponseBody>> {
        let (mut parts, body) = request.into_parts();
        let (mut body, origin) = (body.into(), client_head::prepare(&mut parts)?);
        let pool = self.pools.of(origin, &parts.uri)?;
        let mut may_repeat = matches!(parts.method, Method::GET | Method::HEAD)
            && matches!(body, ClientBody::Bytes(_));
        loop {
            let mut connection = time::timeout(self.timeout, || pool.get())?;
            may_repeat &= connection.is_reused();
            connection.begin_request(self.timeout);
            client_head::add_context(&mut parts.headers);
            let sent = send_request(&mut connection, &parts, &mut body);
            // A server may refuse a body and close before it has all been sent.
            let is_cut_off = |error: &io::Error| {
                matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset)
            };
            let received = match sent {
                Err(error) if !is_cut_off(&error) => return Err(error),
                _ => client_head::read(&mut *connection, &parts.method),
            };
            match received {
                Ok((response, framing, is_reusable)) => {
                    let (decoder, is_reusable) =
                        (Decoder::new(framing), is_reusable && sent.is_ok());
                    let mut body =
                        ResponseBody { connection: Some(connection), decoder, is_reusable };
                    body.release_if_done();
                    return Ok(response.map(|()| body));
                }
                Err(error)
                    if may_repeat
                        && (is_cut_off(&error) || error.kind() == io::ErrorKind::UnexpectedEof) =>
                {
                    may_repeat = false;
                    pool.close_idle();
                }
                Err(error) => return Err(error),
            }
        }
    }
}

fn send_request(
    connection: &mut Connection,
    parts: &types::request::Parts,
    body: &mut ClientBody<'_>,
) -> io::Result<()> {
    let mut output = Vec::new();
    client_head::write(&mut output, parts)?;
    let length = match body {
        ClientBody::Bytes(bytes) => Some(bytes.len() as u64),
        ClientBody::Stream(_, length) => *length,
    };
    if length != Some(0) || !parts.method.is_safe() {
        send::length_line(&mut output, length);
    }
    output.extend_from_slice(b"\r\n");
    let mut writer = BodyWriter::new(connection, &mut output, length, length.is_none());
    match body {
        ClientBody::Bytes(bytes) => writer.write_all(bytes)?,
        ClientBody::Stream(reader, _) => send::copy_as_it_comes(reader, &mut writer, length)?,
    }
    writer.finish()
}

/// A response's body, which parks as it is read. Read to its end, it frees the connection for reuse.
pub struct ResponseBody {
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
        let Some(connection) = &mut self.connection else { return Ok(0) };
        let count = self.decoder.read(&mut **connection, buffer)?;
        self.release_if_done();
        Ok(count)
    }
}

/// For a proxy: the body is passed on as it comes.
impl IntoResponse for ResponseBody {
    fn into_response(self) -> Response {
        let length =
            if let Framing::Length(length) = self.decoder.framing { Some(length) } else { None };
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

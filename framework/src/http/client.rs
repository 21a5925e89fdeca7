//! A small HTTP/1.1 client.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::body::{Decoder, Framing, Input};
use super::client_head::{self, invalid};
use super::send::{self, BodyWriter};
use super::types::{self, Uri};
use super::{IntoResponse, Method, Response, header};
use crate::net::{InputBuffer, Stream, TcpStream};
use crate::time;

const IDLE_CONNECTIONS_MAX: usize = 64;
const IDLE_TIME_MAX: Duration = Duration::from_secs(30);
/// For `bytes`, `text` and `json`. Reading the body as a stream has no limit.
const COLLECTED_BYTES_MAX: u64 = 64 << 20;

/// By origin, each with the time when it became idle.
type IdleLinks = BTreeMap<String, Vec<(Link, Instant)>>;

/// An HTTP client that keeps connections for reuse. Clones share them. It follows no redirects.
#[derive(Clone)]
pub struct Client {
    idle: Arc<Mutex<IdleLinks>>,
    timeout: Duration,
    #[cfg(feature = "tls")]
    tls: Arc<std::sync::OnceLock<crate::tls::Connector>>,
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

struct Link {
    stream: Stream,
    input: InputBuffer,
    timeout: Duration,
}

impl Input for Link {
    fn buffer(&mut self) -> &mut InputBuffer {
        &mut self.input
    }

    fn fill(&mut self) -> io::Result<usize> {
        time::timeout(self.timeout, || self.input.fill(&self.stream))
    }
}

impl Write for Link {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        time::timeout(self.timeout, || self.stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Default for Client {
    fn default() -> Self {
        Client {
            idle: Arc::default(),
            timeout: Duration::from_secs(30),
            #[cfg(feature = "tls")]
            tls: Arc::default(),
        }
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
        Client { tls: Arc::new(connector.into()), idle: Arc::default(), ..self }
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
        let mut reused = self.take_idle(&origin);
        loop {
            let may_repeat = reused.is_some()
                && matches!(parts.method, Method::GET | Method::HEAD)
                && matches!(body, ClientBody::Bytes(_));
            let mut link = match reused.take() {
                Some(link) => Link { timeout: self.timeout, ..link },
                None => time::timeout(self.timeout, || self.connect(&parts.uri))?,
            };
            let sent = send_request(&mut link, &parts, &mut body);
            // A server may refuse a body and close before it has all been sent.
            let is_cut_off = |error: &io::Error| {
                matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset)
            };
            let received = match sent {
                Err(error) if !is_cut_off(&error) => return Err(error),
                _ => client_head::read(&mut link, &parts.method),
            };
            match received {
                Ok((response, framing, is_reusable)) => {
                    let home = (is_reusable && sent.is_ok()).then(|| (self.clone(), origin));
                    let mut body =
                        ResponseBody { link: Some(link), decoder: Decoder::new(framing), home };
                    body.release_if_done();
                    return Ok(response.map(|()| body));
                }
                Err(error)
                    if may_repeat
                        && (is_cut_off(&error) || error.kind() == io::ErrorKind::UnexpectedEof) => {
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn take_idle(&self, origin: &str) -> Option<Link> {
        let mut idle = self.idle.lock();
        std::iter::from_fn(|| idle.get_mut(origin)?.pop())
            .find(|(link, since)| time::now() - *since < IDLE_TIME_MAX && link.stream.is_quiet())
            .map(|(link, _)| link)
    }

    fn keep_idle(&self, origin: String, link: Link) {
        let (now, mut idle) = (time::now(), self.idle.lock());
        idle.retain(|_, links| {
            links.retain(|(_, since)| now - *since < IDLE_TIME_MAX);
            !links.is_empty()
        });
        if idle.values().map(Vec::len).sum::<usize>() < IDLE_CONNECTIONS_MAX {
            idle.entry(origin).or_default().push((link, now));
        }
    }

    fn connect(&self, url: &Uri) -> io::Result<Link> {
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let dial = |port| TcpStream::connect((host, url.port_u16().unwrap_or(port)));
        let stream = match url.scheme_str() {
            Some("http") => dial(80)?.into(),
            #[cfg(feature = "tls")]
            Some("https") => {
                if self.tls.get().is_none() {
                    let _ = self.tls.set(crate::tls::Connector::system()?);
                }
                self.tls.get().expect("it has just been set").connect(host, dial(443)?)?
            }
            other => {
                return Err(invalid(format!(
                    "the scheme {other:?} is unknown, or needs the tls feature"
                )));
            }
        };
        Ok(Link { stream, input: InputBuffer::default(), timeout: self.timeout })
    }
}

fn send_request(
    link: &mut Link,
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
    let mut writer = BodyWriter::new(link, &mut output, length, length.is_none());
    match body {
        ClientBody::Bytes(bytes) => writer.write_all(bytes)?,
        ClientBody::Stream(reader, _) => send::copy_as_it_comes(reader, &mut writer, length)?,
    }
    writer.finish()
}

/// A response's body, which parks as it is read. Read to its end, it frees the connection for reuse.
pub struct ResponseBody {
    link: Option<Link>,
    decoder: Decoder,
    home: Option<(Client, String)>,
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
            && let Some((link, (client, origin))) = self.link.take().zip(self.home.take())
            && link.input.available().is_empty()
        {
            client.keep_idle(origin, link);
        }
    }
}

impl Read for ResponseBody {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(link) = &mut self.link else { return Ok(0) };
        let count = self.decoder.read(link, buffer)?;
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

//! One log line for each request.

use std::io::{self, Write};
use std::mem;
use std::net::SocketAddr;
use std::time::Instant;

use log::Level;

use crate::http::group::Rank;
use crate::http::response::Body;
use crate::http::{HeaderName, Method, Next, Request, Response, Router, StatusCode};
use crate::time;
use crate::trace::{self, Trace};

const ID_HEADER: HeaderName = HeaderName::from_static(trace::ID_HEADER);
const TARGET: &str = "access";
/// Room for the longest address.
const ADDRESS_BYTES_MAX: usize = 48;

impl Router {
    /// Logs each request when its response is ready, or its streamed body has ended, at `info` with the
    /// target `access` and the fields `method`, `path`, `route`, `status`, `bytes`, `micros` and `peer`.
    /// The query is left out, as it may hold secrets. The response gets the [request's id](Trace) as
    /// `x-request-id`. Wherever this is called, it goes outside all other middleware.
    pub fn access_log(self) -> Router {
        self.layer(Rank::AccessLog, log_request)
    }
}

fn log_request(request: &mut Request<'_>, next: Next<'_>) -> Response {
    let started = time::now();
    let mut response = next.run(request);
    if log::log_enabled!(target: TARGET, Level::Info) {
        log_or_defer(request, &mut response, started);
    }
    if let Some(id) = Trace::current().and_then(|trace| trace.request_id().parse().ok()) {
        response.headers_mut().insert(ID_HEADER, id);
    }
    response
}

/// Apart, so that a parked handler's stack does not hold its frame.
#[inline(never)]
fn log_or_defer(request: &mut Request<'_>, response: &mut Response, started: Instant) {
    let bytes = bytes_to_send(request, response);
    let method = request.method().as_str();
    let (path, route, peer) = (request.path(), request.route(), request.peer());
    let status = response.status();
    let (None, Body::Stream { write, .. }) = (bytes, &mut response.body) else {
        return Line { method, path, route, peer, status, bytes, started }.log();
    };
    let (method, path, route) = (method.into(), path.into(), route.map(String::from));
    let mut line = LogOnDrop(Line { method, path, route, peer, status, bytes: Some(0), started });
    let inner = mem::replace(write, Box::new(|_| Ok(())));
    *write = Box::new(move |output| inner(&mut Counted { output, line: &mut line }));
}

/// `None` for an upgrade, and for a body that is yet to be streamed.
fn bytes_to_send(request: &mut Request<'_>, response: &Response) -> Option<u64> {
    #[cfg(feature = "grpc")]
    if let Some(bytes) = crate::grpc::reply_bytes(request, response) {
        return Some(bytes);
    }
    let length = response.bytes()?.len() as u64;
    Some(if request.method() == Method::HEAD || response.has_no_body() { 0 } else { length })
}

struct Line<Text> {
    method: Text,
    path: Text,
    route: Option<Text>,
    peer: Option<SocketAddr>,
    status: StatusCode,
    bytes: Option<u64>,
    started: Instant,
}

impl<Text: AsRef<str>> Line<Text> {
    fn log(&self) {
        let mut address = io::Cursor::new([0; ADDRESS_BYTES_MAX]);
        let peer = self.peer.and_then(|peer| {
            write!(address, "{}", peer.ip().to_canonical()).ok()?;
            str::from_utf8(&address.get_ref()[..address.position() as usize]).ok()
        });
        log::info!(
            target: TARGET,
            method = self.method.as_ref(),
            path = self.path.as_ref(),
            route = self.route.as_ref().map(Text::as_ref),
            status = self.status.as_u16(),
            bytes = self.bytes,
            micros = (time::now() - self.started).as_micros() as u64,
            peer;
            "request"
        );
    }
}

/// A streamed body may end, fail or never be asked for. Each of those drops this.
struct LogOnDrop(Line<String>);

impl Drop for LogOnDrop {
    fn drop(&mut self) {
        self.0.log();
    }
}

struct Counted<'a> {
    output: &'a mut dyn Write,
    line: &'a mut LogOnDrop,
}

impl Write for Counted<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.output.write(bytes)?;
        *self.line.0.bytes.get_or_insert(0) += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

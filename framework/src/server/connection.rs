//! One accepted connection, under its server's limits.

use std::fmt;
use std::io::{self, BufRead, IoSlice, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::endpoint::Preamble;
use super::state::{Seat, State};
use super::{Limits, StopSignal};
use crate::net::{InputBuffer, Stream};
use crate::time;

/// How long a refused client's input is read and dropped, so that it sees the reply and not a reset.
const LINGER: Duration = Duration::from_secs(2);

/// A client's connection. Reads are buffered and writes are not; both park. So does `next_request`, and
/// no other call.
///
/// A read fails after [`Limits::idle_timeout`] without data, and a write after
/// [`Limits::write_timeout`] without progress.
pub struct Connection {
    stream: Stream,
    pub(crate) input: InputBuffer,
    pub(crate) origin: Origin,
    server: Arc<State>,
    seat: (usize, Arc<Seat>),
    requests: u64,
    /// How many were in progress, this one included, when its request began.
    load: Option<usize>,
}

/// Who is at the far end, past any proxy, and how they got in.
#[derive(Clone, Copy, Default)]
pub(crate) struct Origin {
    pub peer: Option<SocketAddr>,
    pub is_tls: bool,
    pub is_proxied: bool,
    pub is_spare: bool,
}

impl Origin {
    pub fn is_local(&self) -> bool {
        !self.is_proxied && self.peer.is_some_and(|peer| peer.ip().to_canonical().is_loopback())
    }
}

impl Connection {
    /// Apart, so that an idle connection's stack does not hold its frame.
    #[inline(never)]
    pub(super) fn open(
        stream: Stream,
        peer: Option<SocketAddr>,
        is_spare: bool,
        preamble: &Preamble,
        server: &Arc<State>,
    ) -> io::Result<Connection> {
        let mut origin = Origin { is_spare, ..preamble.origin(&stream, peer, &server.limits)? };
        if origin.peer.is_some_and(|client| server.refuses(client)) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let stream = preamble.secure(stream, &server.limits)?;
        origin.is_tls |= !matches!(stream, Stream::Tcp(_) | Stream::Unix(_));
        let (input, seat) = (InputBuffer::default(), server.take_seat());
        Ok(Connection {
            stream,
            input,
            origin,
            server: server.clone(),
            seat,
            requests: 0,
            load: None,
        })
    }

    /// Parks until the next request starts to arrive, and returns false if there is none to serve: the
    /// client has closed or been idle too long, the server is stopping, or it allows one request only.
    ///
    /// Call it before each request. That is how the server knows which connections it may close at
    /// shutdown, and how many requests are in progress.
    #[inline(always)]
    pub fn next_request(&mut self) -> io::Result<bool> {
        if self.is_last_request() {
            return Ok(false);
        }
        if self.input.available().is_empty() {
            self.end_request();
            if !self.await_input()? {
                return Ok(false);
            }
        }
        self.begin_request();
        self.requests += 1;
        Ok(true)
    }

    /// Counts the present request as in progress. Pipelined ones keep the place of the first.
    #[inline(always)]
    pub(crate) fn begin_request(&mut self) {
        if self.load.is_none_or(|load| load > self.server.limits.max_requests) {
            self.end_request();
            self.load = Some(self.server.requests_in_progress.fetch_add(1, Ordering::Relaxed) + 1);
        }
    }

    #[inline(always)]
    fn await_input(&mut self) -> io::Result<bool> {
        let is_idle = &self.seat.1.is_idle;
        is_idle.store(true, Ordering::SeqCst);
        if self.server.is_stopping() {
            return Ok(false);
        }
        let filled = time::timeout(self.silence_max(), || self.input.fill(&self.stream));
        match filled {
            _ if !is_idle.swap(false, Ordering::SeqCst) => Ok(false),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => Ok(false),
            filled => filled.map(|count| count > 0),
        }
    }

    /// Whether the connection ends after the present request.
    #[inline]
    pub fn is_last_request(&self) -> bool {
        // A client that kept a spare place would shut out the operator for whom it is meant.
        let is_single = self.server.limits.idle_timeout.is_zero() || self.origin.is_spare;
        self.requests > 0 && (is_single || self.server.is_stopping())
    }

    /// Whether the present request is one more than [`Limits::max_requests`] allows, and so should be
    /// refused at once. A true answer is counted in [`Stats::shed`](super::Stats::shed).
    #[inline]
    pub fn shed_if_overloaded(&self) -> bool {
        let is_overloaded = self.load.is_some_and(|load| load > self.server.limits.max_requests);
        if is_overloaded {
            self.server.shed.fetch_add(1, Ordering::Relaxed);
        }
        is_overloaded
    }

    /// Stops counting the present request as in progress, as for a reply that streams for long.
    #[inline]
    pub fn end_request(&mut self) {
        if self.load.take().is_some() {
            self.server.requests_in_progress.fetch_sub(1, Ordering::Relaxed);
        }
    }

    /// A preamble does not use up a connection that allows one request.
    pub(crate) fn forget_requests(&mut self) {
        self.requests = 0;
    }

    /// For a heartbeat or the like, which does not use up a connection that allows one request.
    pub(crate) fn was_no_request(&mut self) {
        self.requests -= 1;
    }

    /// The client's address, or `None` on a Unix socket.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.origin.peer
    }

    /// Whether the client uses TLS, to this server or to a proxy that says so.
    pub fn is_tls(&self) -> bool {
        self.origin.is_tls
    }

    /// Whether the peer is a loopback address, and no [proxy](super::Endpoint) that the listener knows of
    /// stands between.
    pub fn is_local(&self) -> bool {
        self.origin.is_local()
    }

    /// Whether the server was full, and this took one of its listener's
    /// [spare places](super::Endpoint::spare_connections).
    pub fn is_spare(&self) -> bool {
        self.origin.is_spare
    }

    /// Replaces [`peer`](Self::peer) and [`is_tls`](Self::is_tls), for a protocol in which a trusted
    /// relay names its client.
    pub fn set_client(&mut self, peer: Option<SocketAddr>, is_tls: bool) {
        self.origin = Origin { peer, is_tls, is_proxied: false, ..self.origin };
    }

    /// What tells that the server is stopping.
    pub fn stop_signal(&self) -> StopSignal {
        self.server.stop_signal.clone()
    }

    /// From now on, a stopping server closes the connection if it falls silent.
    pub(crate) fn set_endless(&self) {
        self.seat.1.is_endless.store(true, Ordering::Relaxed);
    }

    #[inline(always)]
    fn note_traffic(&self) {
        self.seat.1.has_spoken.store(true, Ordering::Relaxed);
    }

    /// The server's limits.
    #[inline]
    pub fn limits(&self) -> &Limits {
        &self.server.limits
    }

    /// The stream itself, which a reader and a writer coroutine can share. It has no timeouts, and
    /// knows nothing of input that is already buffered here.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    #[inline]
    pub(crate) fn silence_max(&self) -> Duration {
        let Limits { idle_timeout, read_timeout, .. } = self.server.limits;
        if idle_timeout.is_zero() { read_timeout } else { idle_timeout }
    }

    /// Hands the stream and its unread input to a protocol that runs several requests at once, and
    /// ends the connection by itself once `on_stop` is notified.
    #[cfg(feature = "http2")]
    pub(crate) fn multiplex(
        &mut self,
        on_stop: crate::source::Notifier,
    ) -> (super::Multiplex, &mut Stream, InputBuffer) {
        self.end_request();
        self.forget_requests();
        *self.seat.1.on_stop.lock() = Some(on_stop);
        // HTTP/2 without TLS is the only sign that a bare gRPC proxy gives.
        let origin = Origin { is_proxied: self.origin.is_proxied || !self.is_tls(), ..self.origin };
        let shared = super::Multiplex { origin, server: self.server.clone() };
        (shared, &mut self.stream, std::mem::take(&mut self.input))
    }

    #[cfg(feature = "http2")]
    pub(crate) fn is_first_request(&self) -> bool {
        self.requests == 1
    }

    /// Reads more input, within the caller's deadline only.
    pub(crate) fn fill(&mut self) -> io::Result<usize> {
        self.input.fill(&self.stream)
    }

    /// Closes a connection whose client may still be sending.
    pub(crate) fn linger(&mut self) {
        self.end_request();
        time::timeout(LINGER, || {
            let _ = self.stream.shutdown(Shutdown::Write);
            while let Ok(1..) = self.fill() {
                self.input.consume(usize::MAX / 2);
            }
        });
    }

    /// Closing over unread input sends a reset, which can destroy the end of the last reply.
    fn linger_if_cut_short(&mut self) {
        if self.is_last_request() && !(self.input.available().is_empty() && self.stream.is_quiet())
        {
            self.linger();
        }
    }

    /// Without TLS's own goodbye, a client cannot tell the end from an attack.
    #[inline(never)]
    pub(super) fn say_goodbye(&mut self) {
        self.linger_if_cut_short();
        #[cfg(feature = "tls")]
        if let Stream::Tls(_) = self.stream {
            let _ =
                crate::shield(|| time::timeout(LINGER, || self.stream.shutdown(Shutdown::Write)));
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.end_request();
        self.server.leave_seat(self.seat.0);
    }
}

impl BufRead for Connection {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.input.available().is_empty() {
            time::timeout(self.silence_max(), || self.fill())?;
            self.note_traffic();
        }
        Ok(self.input.available())
    }

    fn consume(&mut self, count: usize) {
        self.input.consume(count);
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !buffer.is_empty() {
            self.fill_buf()?;
        }
        Ok(self.input.take(buffer))
    }
}

impl Write for Connection {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.note_traffic();
        time::timeout(self.server.limits.write_timeout, || (&self.stream).write(bytes))
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.note_traffic();
        time::timeout(self.server.limits.write_timeout, || (&self.stream).write_vectored(parts))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Connection").field("peer", &self.peer()).finish_non_exhaustive()
    }
}

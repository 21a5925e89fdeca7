//! One HTTP connection, request after request.

use std::io::{self, Write};
use std::net::SocketAddr;

use super::body::Framing;
use super::incoming::Caller;
use super::receive::RequestBody;
use super::response::Body;
use super::send::{self, BodyWriter, DateLine, GATHER_BYTES_MAX};
use super::{
    Error, Head, IntoResponse, Method, Request, Response, Result, Router, StatusCode, events,
};
use crate::server::{Connection, Endpoint, Server, with_last_chance};
use crate::time;

const IDLE_OUTPUT_BYTES_MAX: usize = 4096;

impl Server {
    /// Serves `router` over HTTP/1.1. With the feature `http2` it also speaks HTTP/2, to clients that
    /// choose it in the TLS handshake or simply begin with it.
    /// See [`listen`](Self::listen). Parks only to look up a name.
    pub fn http(
        &mut self,
        endpoint: impl Into<Endpoint>,
        router: impl Into<Router>,
    ) -> io::Result<SocketAddr> {
        let router = router.into();
        router.start_counting_failures();
        #[cfg(all(feature = "http2", feature = "tls"))]
        let endpoint = endpoint.into().offering_http2();
        self.listen_as("HTTP", endpoint, move |connection| serve(connection, &router))
    }
}

impl Router {
    /// Serves HTTP on `connection` until it ends, for a [protocol of your own](Server::listen) that
    /// has first read a preamble. Parks.
    pub fn serve(&self, connection: &mut Connection) -> io::Result<()> {
        connection.forget_requests();
        serve(connection, self)
    }
}

fn serve(connection: &mut Connection, router: &Router) -> io::Result<()> {
    let mut head = Head::default();
    let mut exchange = Exchange { connection, output: Vec::new(), date: send::date_line() };
    while exchange.connection.next_request()? {
        if !exchange.serve_one(&mut head, router)? {
            return with_last_chance(|| exchange.flush().map(|()| exchange.connection.linger()));
        }
        // The responses to pipelined requests go out together.
        if exchange.connection.input.available().is_empty()
            || exchange.output.len() >= GATHER_BYTES_MAX
        {
            exchange.flush()?;
        }
    }
    exchange.flush()
}

pub(super) struct Exchange<'a> {
    pub connection: &'a mut Connection,
    output: Vec<u8>,
    date: DateLine,
}

/// What the request allows its response.
#[derive(Clone, Copy, Default)]
struct Terms {
    keeps_alive: bool,
    is_http_10: bool,
    omits_body: bool,
}

impl Exchange<'_> {
    #[inline(always)]
    pub fn flush(&mut self) -> io::Result<()> {
        let mut sent = 0;
        while sent < self.output.len() {
            // After a handler's deadline has cut this short, the next flush goes on from here.
            let written = self.connection.write(&self.output[sent..]);
            sent += written.inspect_err(|_| drop(self.output.drain(..sent)))?;
        }
        self.output.clear();
        if self.output.capacity() > IDLE_OUTPUT_BYTES_MAX
            && self.connection.input.available().is_empty()
        {
            self.output = Vec::new();
        }
        Ok(())
    }

    pub fn queue_continue(&mut self) {
        self.output.extend_from_slice(b"HTTP/1.1 100 Continue\r\n\r\n");
    }

    /// Returns whether the connection can take another request.
    #[inline]
    fn serve_one(&mut self, head: &mut Head, router: &Router) -> io::Result<bool> {
        let framing = self.read_head(head)?.and_then(|()| self.framing(head));
        let omits_body = head.method == Method::HEAD;
        match framing {
            Ok(framing) => head.trace().into_scope(|| self.answer(head, framing, router)),
            #[cfg(feature = "http2")]
            Err(_) if super::http2::is_begun(self.connection) => {
                super::http2::serve(self.connection, router).map(|()| false)
            }
            Err(error) => {
                self.respond(error.into_response(), Terms { omits_body, ..Terms::default() })
            }
        }
    }

    #[inline]
    fn answer(&mut self, head: &Head, framing: Framing, router: &Router) -> io::Result<bool> {
        let (peer, is_shed) = (self.connection.peer(), self.connection.shed_if_overloaded());
        let length = if let Framing::Length(length) = framing { Some(length) } else { None };
        let mut body = RequestBody::new(self, head, framing);
        let mut request = Request::new(head, &mut body, length, peer);
        let mut response = router.answer(&mut request, is_shed);
        let _kept_until_written = request.into_extensions();
        // The handler has acted, so a fault that shows only now cannot be answered with a refusal.
        let is_whole = body.finish();
        if matches!(response.body, Body::Upgrade(_)) && (head.is_http_10 || !is_whole) {
            let message = "an upgrade needs HTTP/1.1 and a whole request";
            response = Error::bad_request(message).into_response();
        }
        let terms = Terms {
            keeps_alive: is_whole && head.keeps_alive() && !self.connection.is_last_request(),
            is_http_10: head.is_http_10,
            omits_body: head.method == Method::HEAD,
        };
        self.respond(response, terms)
    }

    /// The inner error is for the client.
    #[inline]
    fn read_head(&mut self, head: &mut Head) -> io::Result<Result<()>> {
        let limit = self.connection.limits().max_head_bytes;
        match head.parse(self.connection.input.available(), limit) {
            Ok(None) => self.await_head(head, limit),
            parsed => Ok(parsed.map(|length| self.connection.input.consume(length.unwrap_or(0)))),
        }
    }

    #[cold]
    fn await_head(&mut self, head: &mut Head, limit: usize) -> io::Result<Result<()>> {
        self.flush()?;
        // Slow senders must not use up the places of requests.
        self.connection.end_request();
        let read_timeout = self.connection.limits().read_timeout;
        time::timeout(read_timeout, || {
            loop {
                let count = match self.connection.fill() {
                    Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                        return Ok(Err(Error::too_slow()));
                    }
                    Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                    filled => filled?,
                };
                // Parsing starts over each time, so it waits for what could be the head's end, which
                // empty lines before the head would pass for.
                while let [b'\r', b'\n', ..] | [b'\n', ..] = self.connection.input.available() {
                    self.connection.input.consume(1);
                }
                let input = self.connection.input.available();
                let recent = &input[input.len().saturating_sub(count + 2)..];
                let may_end = recent.windows(2).any(|pair| pair == b"\n\r" || pair == b"\n\n");
                if (may_end || input.len() >= limit)
                    && let Some(parsed) = head.parse(input, limit).transpose()
                {
                    self.connection.begin_request();
                    return Ok(parsed.map(|length| self.connection.input.consume(length)));
                }
            }
        })
    }

    #[inline]
    fn framing(&self, head: &Head) -> Result<Framing> {
        if head.notes.needs_tls && !self.connection.is_tls() {
            let message = "an https URL needs a connection with TLS";
            return Err(Error::new(StatusCode::MISDIRECTED_REQUEST, "bad_request", message));
        }
        head.framing()
    }

    #[inline]
    fn respond(&mut self, mut response: Response, mut terms: Terms) -> io::Result<bool> {
        response.conform();
        if matches!(response.body, Body::Stream { .. }) {
            // Earlier responses neither wait for a stream nor fail with it.
            self.flush()?;
        }
        if self.output.is_empty() {
            self.date = send::date_line();
        }
        send::status_and_headers(&mut self.output, &response, &self.date);
        let has_no_body = response.has_no_body();
        terms.omits_body |= has_no_body;
        match response.body {
            Body::Bytes(bytes) => {
                if !has_no_body {
                    send::length_line(&mut self.output, Some(bytes.len() as u64));
                }
                self.end_head(terms);
                if terms.omits_body {
                } else if bytes.len() < GATHER_BYTES_MAX {
                    self.output.extend_from_slice(&bytes);
                } else {
                    self.flush()?;
                    self.connection.write_all(&bytes)?;
                }
            }
            Body::Stream { length, write } => {
                // HTTP/1.0 has no chunks, so there the close ends the body.
                let ends_with_close = length.is_none() && terms.is_http_10;
                terms.keeps_alive &= !ends_with_close;
                if !has_no_body && !ends_with_close {
                    send::length_line(&mut self.output, length);
                }
                self.end_head(terms);
                if !terms.omits_body {
                    self.connection.end_request();
                    let stop = response.is_events.then(|| self.connection.stop_signal());
                    let is_chunked = length.is_none() && !ends_with_close;
                    let mut body = BodyWriter::new(
                        &mut *self.connection,
                        &mut self.output,
                        length,
                        is_chunked,
                    );
                    let sent =
                        events::write_body(write, &mut body, stop).and_then(|()| body.finish());
                    sent.inspect_err(|error| log_cut_off(error, self.connection))?;
                }
            }
            Body::Upgrade(serve) => {
                self.output.extend_from_slice(b"connection: upgrade\r\n\r\n");
                self.flush()?;
                self.connection.end_request();
                self.connection.set_endless();
                return serve(self.connection).map(|()| false);
            }
        }
        Ok(terms.keeps_alive)
    }

    #[inline]
    fn end_head(&mut self, terms: Terms) {
        match (terms.keeps_alive, terms.is_http_10) {
            (true, false) => self.output.extend_from_slice(b"\r\n"),
            (true, true) => self.output.extend_from_slice(b"connection: keep-alive\r\n\r\n"),
            (false, _) => self.output.extend_from_slice(b"connection: close\r\n\r\n"),
        }
    }
}

/// A stream's own failure is news. A client that leaves or stalls, and a stop, are not.
#[cold]
pub(super) fn log_cut_off(error: &io::Error, caller: &dyn Caller) {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, TimedOut};
    let is_usual =
        matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | TimedOut);
    if !is_usual && !caller.is_gone() && !crate::is_cancelled() {
        crate::log_limited!(log::Level::Warn, "a response was cut off: {error}");
    }
}

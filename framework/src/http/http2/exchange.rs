//! One stream on a server, from its request to the end of its response.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Read};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::Reason;

use super::{RecvHalf, SendHalf, remove_framing};
use crate::http::incoming::Caller;
use crate::http::progress::Progress;
use crate::http::receive::{UNASKED_BYTES_MAX, is_body_read};
use crate::http::response::Body;
use crate::http::send::{BodyWriter, DateLine, date_line};
use crate::http::serve::log_cut_off;
use crate::http::{
    Error, Head, HeaderMap, HeaderValue, Incoming, IntoResponse, Method, Request, Response, Result,
    Router, StatusCode, events, header, types,
};
use crate::net::Stream;
use crate::server::{Multiplex, Origin, StopSignal, with_last_chance};
use crate::time;

/// A stream that is dropped while its client still sends is reset. Some clients, such as curl 7, then
/// discard a response that they have not had time to read.
const LINGER: Duration = Duration::from_millis(250);

pub(crate) struct Exchange {
    /// `None` once gRPC has taken it.
    recv_half: Option<RecvHalf>,
    send_half: Arc<SendHalf>,
    server: Arc<Multiplex>,
    /// Towards `max_requests`.
    is_counted: bool,
    #[cfg(feature = "grpc")]
    is_grpc: bool,
    is_body_read: bool,
    owes_continue: bool,
    length: Option<u64>,
    progress: Progress,
    /// Read by `check`, and not yet by the handler.
    ahead: VecDeque<u8>,
}

pub(super) fn serve(
    request: types::Request<RecvHalf>,
    send_half: Arc<SendHalf>,
    server: &Arc<Multiplex>,
    router: &Router,
) {
    let (limits, (parts, body)) = (server.limits(), request.into_parts());
    let mut head = Head::roomy();
    let taken = head.take_parts(&parts, limits.max_head_bytes);
    let length = match parts.headers.get(header::CONTENT_LENGTH) {
        Some(length) => length.to_str().ok().and_then(|digits| digits.parse().ok()),
        None => body.has_ended().then_some(0),
    };
    #[cfg(feature = "grpc")]
    let is_grpc = crate::grpc::is_call(&parts.headers);
    #[cfg(feature = "grpc")]
    let taken =
        if is_grpc { taken.and_then(|()| crate::grpc::adopt_timeout(&mut head)) } else { taken };
    drop(parts);

    let is_shed = server.begin_request();
    let mut exchange = Exchange {
        recv_half: Some(body),
        send_half,
        server: server.clone(),
        is_counted: true,
        #[cfg(feature = "grpc")]
        is_grpc,
        is_body_read: is_body_read(&head.method),
        owes_continue: head.notes.expects_continue,
        length,
        progress: Progress::new(limits.max_body_bytes),
        ahead: VecDeque::new(),
    };
    head.trace().into_scope(|| {
        let mut request = Request::new(&head, &mut exchange, length, server.origin.peer);
        let response = match taken {
            Ok(()) => router.answer(&mut request, is_shed),
            Err(refusal) => refusal.into_response(),
        };
        let _kept_until_written = request.into_extensions();
        exchange.stop_counting();
        let sent = with_last_chance(|| {
            #[cfg(feature = "grpc")]
            if is_grpc {
                let is_routed = || router.has_route(&head.method, head.path());
                return crate::grpc::respond(&exchange.send_half, response, is_routed);
            }
            exchange.drain();
            exchange.respond(response, head.method == Method::HEAD)
        });
        if let Err(error) = sent {
            log_cut_off(&error, &exchange);
            exchange.send_half.reset(Reason::INTERNAL_ERROR);
        } else if exchange.is_left_unread() {
            // A client that gives up by itself ends this early.
            let _ = time::sleep(LINGER);
        }
    });
}

/// Made once a second on each thread.
fn date() -> HeaderValue {
    thread_local! {
        static LAST: RefCell<(DateLine, HeaderValue)> = const { RefCell::new(([0; _], HeaderValue::from_static(""))) };
    }
    let line = date_line();
    LAST.with_borrow_mut(|(known, value)| {
        if mem::replace(known, line) != line {
            *value =
                HeaderValue::from_bytes(line["date:".len()..].trim_ascii()).expect("it is text");
        }
        value.clone()
    })
}

impl Exchange {
    pub fn stop_counting(&mut self) {
        if mem::take(&mut self.is_counted) {
            self.server.end_request();
        }
    }

    #[cfg(feature = "grpc")]
    pub fn is_grpc(&self) -> bool {
        self.is_grpc
    }

    #[cfg(feature = "grpc")]
    pub fn send_half(&self) -> &SendHalf {
        &self.send_half
    }

    /// The stream's halves, and the route's limit on a body.
    #[cfg(feature = "grpc")]
    pub fn take_over(&mut self) -> Option<(RecvHalf, Arc<SendHalf>, u64)> {
        Some((self.recv_half.take()?, self.send_half.clone(), self.progress.bytes_max))
    }

    fn respond(&self, mut response: Response, is_head: bool) -> io::Result<()> {
        if matches!(response.body, Body::Upgrade(_)) {
            response = Error::bad_request("an upgrade needs HTTP/1.1").into_response();
        }
        response.conform();
        let mut headers = match response.headers.take() {
            Some(mut headers) => {
                remove_framing(&mut headers);
                *headers
            }
            None => HeaderMap::with_capacity(3),
        };
        if let Some(content_type) = response.content_type {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        }
        if let Some(length) = response.length().filter(|_| !response.has_no_body()) {
            headers.insert(header::CONTENT_LENGTH, length.into());
        }
        headers.insert(header::DATE, date());
        let is_all = is_head || response.has_no_body() || response.bytes() == Some(&[]);
        self.send_half.begin(response.status, headers, is_all)?;
        let rest = match response.body {
            _ if is_all => return Ok(()),
            Body::Bytes(Cow::Borrowed(bytes)) => bytes.into(),
            Body::Bytes(Cow::Owned(bytes)) => bytes.into(),
            Body::Stream { length, write } => {
                let (mut unsent, stop) =
                    (Vec::new(), response.is_events.then(|| self.stop_signal()));
                let mut body = BodyWriter::new(&*self.send_half, &mut unsent, length, false);
                events::write_body(write, &mut body, stop).and_then(|()| body.finish())?;
                Bytes::new()
            }
            Body::Upgrade(_) => unreachable!("it has been refused"),
        };
        self.send_half.finish(rest, None)
    }

    /// Drops what the handler left of a short body, as over HTTP/1.1.
    fn drain(&mut self) {
        if self.length != Some(0) && !self.owes_continue && self.announced() <= UNASKED_BYTES_MAX {
            self.ahead.clear();
            let _ = io::copy(&mut self.take(UNASKED_BYTES_MAX + 1), &mut io::sink());
        }
    }

    fn is_left_unread(&self) -> bool {
        #[cfg(feature = "grpc")]
        if self.is_grpc {
            return false;
        }
        self.length != Some(0) && self.recv_half.as_ref().is_some_and(|half| !half.has_ended())
    }

    /// What the stated length says is still to come.
    fn announced(&self) -> u64 {
        self.length.unwrap_or(0).saturating_sub(self.progress.bytes())
    }

    fn ensure_sound(&mut self) -> Result<()> {
        self.progress.ensure_sound(self.announced())
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.ensure_sound()?;
        if mem::take(&mut self.owes_continue) {
            self.send_half.begin(StatusCode::CONTINUE, HeaderMap::new(), false)?;
        }
        let read = self.recv_half.as_mut().map_or(Ok(0), |recv_half| recv_half.read(buffer));
        let count = self.progress.note(read);
        self.ensure_sound().map(|()| count)
    }

    #[cold]
    fn read_ahead(&mut self) -> Result<()> {
        let mut buffer = [0; 1024];
        while self.progress.bytes() <= UNASKED_BYTES_MAX
            && let count @ 1.. = self.receive(&mut buffer)?
        {
            self.ahead.extend(&buffer[..count]);
        }
        Ok(())
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.stop_counting();
    }
}

impl Read for Exchange {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ahead.is_empty() { Ok(self.receive(buffer)?) } else { self.ahead.read(buffer) }
    }
}

impl Incoming for Exchange {
    fn set_limit(&mut self, bytes_max: u64) {
        self.progress.bytes_max = bytes_max;
    }

    fn check(&mut self) -> Result<()> {
        self.ensure_sound()?;
        if self.is_body_read { Ok(()) } else { self.read_ahead() }
    }

    fn take_fault(&mut self) -> Option<Error> {
        self.progress.take_fault()
    }

    fn caller(&self) -> Option<&dyn Caller> {
        Some(self)
    }

    #[cfg(feature = "grpc")]
    fn http2(&mut self) -> Option<&mut Exchange> {
        Some(self)
    }
}

impl Caller for Exchange {
    fn origin(&self) -> Origin {
        self.server.origin
    }

    fn stop_signal(&self) -> StopSignal {
        self.server.stop_signal()
    }

    fn is_gone(&self) -> bool {
        self.send_half.is_reset()
    }

    fn socket(&self) -> Option<&Stream> {
        None
    }
}

//! A client's connections to one origin, each of which many requests share.

use std::future::Future;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use h2::Reason;
use h2::client::{ResponseFuture, SendRequest};
use parking_lot::Mutex;

use super::send_half::QUEUED_BYTES_MAX;
use super::transport::{Borrowed, Transport, await_next_round};
use super::{RecvHalf, SendHalf, WINDOW_BYTES_MAX, at_once, io_error, remove_framing};
use crate::http::client_head::{HEAD_BYTES_MAX, invalid};
use crate::http::client_pools::{Connection, IDLE_TIMEOUT};
use crate::http::header;
use crate::http::types::{self, request::Parts};
use crate::net::{InputBuffer, Stream};
use crate::pool::Lease;
use crate::source::Notifier;
use crate::{Builder, WaitError, block_on, sync, time};

/// How much of a body may arrive ahead of its reader.
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// A connection takes no more than this, so that every stream's window fits in its own.
const STREAMS_MAX: usize = 1000;

#[derive(Default)]
struct SharedConnection {
    /// `None` once it is retired: its streams go on, and it closes after the last.
    sender: Mutex<Option<SendRequest<Bytes>>>,
    slots: AtomicUsize,
    /// Those that there have ever been.
    slots_taken: AtomicU64,
    /// It grows whenever the server is heard.
    input_bytes: AtomicU64,
}

impl SharedConnection {
    fn retire(&self) {
        self.sender.lock().take();
    }

    /// How many more streams it can take, or `None` if it never will again.
    fn room(&self) -> Option<usize> {
        let mut sender = self.sender.lock();
        sender.take_if(|sender| {
            matches!(at_once(|context| sender.poll_ready(context)), Poll::Ready(Err(_)))
        });
        let allowed = sender.as_ref()?.current_max_send_streams().clamp(1, STREAMS_MAX);
        Some(allowed.saturating_sub(self.slots.load(Ordering::Relaxed)))
    }

    fn allows_streams(&self) -> bool {
        self.sender.lock().as_ref().is_some_and(|sender| sender.current_max_send_streams() > 0)
    }

    /// Runs the connection until it ends, or has been idle for too long. It drops `until_open` once the
    /// server has said how many streams it takes: any sent on a guess could be refused again and again.
    fn drive(&self, stream: &mut Stream, until_open: &mut Option<UntilOpen>) -> io::Result<()> {
        let transport = &Transport::new(stream, InputBuffer::default());
        let handshake = h2::client::Builder::new()
            .enable_push(false)
            .initial_max_send_streams(0)
            .max_header_list_size(HEAD_BYTES_MAX as u32)
            .max_send_buffer_size(QUEUED_BYTES_MAX)
            .initial_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES_MAX)
            .handshake(Borrowed(transport));
        let (sender, mut frames) = block_on(handshake)?.map_err(io_error)?;
        *self.sender.lock() = Some(sender);
        let bell = Notifier::new();
        let waker = bell.waker();
        let context = &mut Context::from_waker(&waker);
        let mut run = || loop {
            transport.borrow_mut().begin_round();
            let polled = Pin::new(&mut frames).poll(context).map_err(io_error);
            self.input_bytes.store(transport.borrow().input_bytes(), Ordering::Relaxed);
            if let Poll::Ready(ended) = polled {
                return ended;
            }
            let _ = transport.borrow_mut().poll_flush(context)?;
            until_open.take_if(|_| self.allows_streams());
            await_next_round(transport, &bell)?;
        };
        loop {
            let slots_taken = self.slots_taken.load(Ordering::Relaxed);
            match time::timeout(IDLE_TIMEOUT / 2, &mut run) {
                Err(error) if WaitError::of(&error) == Some(WaitError::TimedOut) => {}
                ended => return ended,
            }
            transport.borrow_mut().free_buffer();
            let mut sender = self.sender.lock();
            let is_idle = self.slots.load(Ordering::Relaxed) == 0
                && self.slots_taken.load(Ordering::Relaxed) == slots_taken;
            if is_idle && sender.take().is_none() {
                return Err(io::Error::other("the server does not let it close"));
            }
        }
    }
}

/// Closes when a connection can be used, or gives the reason why it cannot.
type UntilOpen = sync::Sender<io::Error>;

/// Dropping this closes the connections, each after its last stream.
#[derive(Default)]
pub(crate) struct SharedConnections(Mutex<Vec<Arc<SharedConnection>>>);

impl SharedConnections {
    /// A place on a connection that has room. Never parks.
    pub fn slot(&self) -> Option<StreamSlot> {
        let mut slot = None;
        self.0.lock().retain(|connection| {
            let room = connection.room();
            if slot.is_none() && room > Some(0) {
                slot = Some(StreamSlot::on(connection));
            }
            room.is_some()
        });
        slot
    }

    /// Starts HTTP/2 on `leased`, and gives a place on it. Parks until the server has answered.
    pub(in crate::http) fn add(&self, mut leased: Lease<Connection>) -> io::Result<StreamSlot> {
        let connection = Arc::<SharedConnection>::default();
        let (until_open, failures) = sync::channel(1);
        let (slot, driven) = (StreamSlot::on(&connection), connection.clone());
        let driver =
            Builder::new().name("HTTP/2 connection").without_context().spawn(move || {
                let mut until_open = Some(until_open);
                let ended = driven.drive(leased.keep_for_good(), &mut until_open);
                driven.retire();
                let error = ended.err().unwrap_or_else(|| io::ErrorKind::UnexpectedEof.into());
                log::debug!("an HTTP/2 connection ended: {error}");
                if let Some(until_open) = until_open {
                    let problem = format!("the server did not begin HTTP/2: {error}");
                    let _ =
                        until_open.try_send(io::Error::new(io::ErrorKind::NotConnected, problem));
                }
            })?;
        match failures.recv() {
            Ok(error) => Err(error),
            Err(sync::RecvError::Wait(error)) => {
                driver.cancel();
                Err(error.into())
            }
            Err(_) => {
                self.0.lock().push(connection);
                Ok(slot)
            }
        }
    }
}

impl Drop for SharedConnections {
    fn drop(&mut self) {
        self.0.get_mut().iter().for_each(|connection| connection.retire());
    }
}

/// The place of one stream on a connection.
pub(crate) struct StreamSlot {
    connection: Arc<SharedConnection>,
    is_reused: bool,
}

/// A request that the server has not acted on, and never will.
#[derive(Debug, thiserror::Error)]
#[error("the server did not take the request")]
struct Unprocessed(#[source] Option<h2::Error>);

fn unprocessed(cause: Option<h2::Error>) -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, Unprocessed(cause))
}

/// Whether the request that failed so can be sent again, whatever it does.
pub(crate) fn is_unprocessed(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<Unprocessed>())
}

impl StreamSlot {
    fn on(connection: &Arc<SharedConnection>) -> StreamSlot {
        connection.slots.fetch_add(1, Ordering::Relaxed);
        StreamSlot {
            connection: connection.clone(),
            is_reused: connection.slots_taken.fetch_add(1, Ordering::Relaxed) > 0,
        }
    }

    pub fn is_reused(&self) -> bool {
        self.is_reused
    }

    /// Sends the head of a request whose body has `length`, if that is known. `timeout` is for each
    /// later wait. Never parks.
    pub fn open(
        self,
        mut head: Parts,
        length: Option<u64>,
        timeout: Duration,
    ) -> io::Result<(SendHalf, PendingResponse)> {
        remove_framing(&mut head.headers);
        head.headers.remove(header::EXPECT);
        if let Some(length) = length.filter(|&length| length > 0 || !head.method.is_safe()) {
            head.headers.insert(header::CONTENT_LENGTH, length.into());
        }
        // The URL's own authority may hold a login.
        if let Some(host) = head.headers.remove(header::HOST) {
            let mut url = head.uri.into_parts();
            url.authority = Some(host.as_bytes().try_into().map_err(invalid)?);
            head.uri = url.try_into().map_err(invalid)?;
        }
        head.version = types::Version::HTTP_2;
        let input_bytes = self.connection.input_bytes.load(Ordering::Relaxed);
        let mut sender = self.connection.sender.lock().clone().ok_or_else(|| unprocessed(None))?;
        let opened = sender.send_request(types::Request::from_parts(head, ()), length == Some(0));
        let (response, stream) = opened.map_err(|error| {
            self.connection.retire();
            unprocessed(Some(error))
        })?;
        Ok((
            SendHalf::of_request(stream, timeout),
            PendingResponse { response, slot: Some(self), input_bytes, timeout },
        ))
    }
}

impl Drop for StreamSlot {
    fn drop(&mut self) {
        self.connection.slots.fetch_sub(1, Ordering::Relaxed);
    }
}

/// A response that has yet to come.
pub(crate) struct PendingResponse {
    response: ResponseFuture,
    /// `None` once it has come.
    slot: Option<StreamSlot>,
    /// The connection's, when the request was sent.
    input_bytes: u64,
    timeout: Duration,
}

impl PendingResponse {
    /// Parks until its head is here. After a timeout it may be called again.
    pub fn response(&mut self) -> io::Result<types::Response<RecvHalf>> {
        let receive = || block_on(&mut self.response);
        let received = time::timeout(self.timeout, receive);
        // A server that has said nothing at all since may be lost, so later requests connect anew.
        if let (Err(WaitError::TimedOut), Some(StreamSlot { connection, .. })) =
            (&received, &self.slot)
            && connection.input_bytes.load(Ordering::Relaxed) == self.input_bytes
        {
            connection.retire();
        }
        let response = received?.map_err(|error| {
            let is_refused = error.reason() == Some(Reason::REFUSED_STREAM)
                || (error.is_go_away() && error.reason() == Some(Reason::NO_ERROR));
            if is_refused && error.is_remote() { unprocessed(Some(error)) } else { io_error(error) }
        })?;
        let slot = self.slot.take().expect("a response comes once");
        Ok(response.map(|body| RecvHalf::of_response(body, slot, self.timeout)))
    }
}

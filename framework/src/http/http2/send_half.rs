//! The sending half of a stream, which is also where a reset shows.
//!
//! `h2` keeps one waker for both room to send and a reset, and calls it with its lock held. So that
//! waker only passes the news on: to a parked sender, and to the connection's driver, which then looks
//! whether the stream was reset.

use std::io::{self, Write};
#[cfg(feature = "grpc")]
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, SendStream};
use parking_lot::Mutex;

use super::{at_once, cancelled, io_error, is_past_deadline, wait};
use crate::http::{HeaderMap, StatusCode, types};
use crate::runtime::{Canceller, begin_wait};
use crate::source::Notifier;
use crate::time;

/// A long body goes in pieces of this size, each once the peer has room for the one before.
const PIECE_BYTES: usize = 32 << 10;
/// No further piece is queued on a stream that has this much unsent.
pub(super) const QUEUED_BYTES_MAX: usize = 128 << 10;

/// Only one coroutine may send at a time. A stream that is dropped unfinished is reset.
pub(crate) struct SendHalf {
    sending: Mutex<Sending>,
    alert: Arc<Alert>,
    /// For each wait for room.
    timeout: Duration,
    /// On a server, what a reset cancels.
    handler: Option<Canceller>,
    #[cfg(feature = "grpc")]
    pub metadata: Mutex<Option<Box<crate::grpc::Outgoing>>>,
    /// Of the gRPC messages that have been streamed.
    #[cfg(feature = "grpc")]
    pub streamed_bytes: AtomicU64,
}

enum Sending {
    Head(SendResponse<Bytes>),
    Body(SendStream<Bytes>),
}

#[derive(Default)]
struct Alert {
    sender: Mutex<Option<Waker>>,
    watch: Option<(Arc<ResetWatch>, Weak<SendHalf>)>,
}

impl Wake for Alert {
    fn wake(self: Arc<Self>) {
        if let Some(sender) = self.sender.lock().take() {
            sender.wake();
        }
        if let Some((watch, send_half)) = self.watch.as_ref().filter(|it| it.1.strong_count() > 0) {
            watch.suspects.lock().push(send_half.clone());
            watch.driver.notify();
        }
    }
}

/// The streams of one connection that may have been reset.
pub(super) struct ResetWatch {
    suspects: Mutex<Vec<Weak<SendHalf>>>,
    driver: Notifier,
}

impl ResetWatch {
    pub fn new(driver: Notifier) -> Arc<ResetWatch> {
        Arc::new(ResetWatch { suspects: Mutex::default(), driver })
    }

    pub fn cancel_handlers_of_reset_streams(&self) {
        let suspects = std::mem::take(&mut *self.suspects.lock());
        for send_half in suspects.iter().filter_map(Weak::upgrade) {
            if send_half.is_reset() {
                send_half.handler.iter().for_each(Canceller::cancel);
            }
        }
    }
}

impl SendHalf {
    fn new(
        sending: Sending,
        alert: Alert,
        timeout: Duration,
        handler: Option<Canceller>,
    ) -> SendHalf {
        SendHalf {
            sending: sending.into(),
            alert: alert.into(),
            timeout,
            handler,
            #[cfg(feature = "grpc")]
            metadata: Mutex::default(),
            #[cfg(feature = "grpc")]
            streamed_bytes: AtomicU64::new(0),
        }
    }

    /// From the first call of `watch_for_reset` on, a reset cancels the calling coroutine.
    pub(super) fn of_response(
        stream: SendResponse<Bytes>,
        watch: &Arc<ResetWatch>,
        timeout: Duration,
    ) -> Arc<SendHalf> {
        Arc::new_cyclic(|send_half| {
            let alert =
                Alert { watch: Some((watch.clone(), send_half.clone())), ..Alert::default() };
            SendHalf::new(Sending::Head(stream), alert, timeout, Some(Canceller::current()))
        })
    }

    pub(super) fn of_request(stream: SendStream<Bytes>, timeout: Duration) -> SendHalf {
        SendHalf::new(Sending::Body(stream), Alert::default(), timeout, None)
    }

    /// True also if the connection has broken.
    pub fn is_reset(&self) -> bool {
        self.watch_for_reset().is_ready()
    }

    /// Ready if the stream has been reset. Otherwise it leaves the alert with `h2`.
    pub(super) fn watch_for_reset(&self) -> Poll<()> {
        let waker = self.alert.clone().into();
        let context = &mut Context::from_waker(&waker);
        match &mut *self.sending.lock() {
            Sending::Head(stream) => stream.poll_reset(context).map(drop),
            Sending::Body(stream) => stream.poll_reset(context).map(drop),
        }
    }

    pub fn reset(&self, reason: Reason) {
        match &mut *self.sending.lock() {
            Sending::Head(stream) => stream.send_reset(reason),
            Sending::Body(stream) => stream.send_reset(reason),
        }
    }

    #[cfg(feature = "grpc")]
    pub fn has_begun(&self) -> bool {
        matches!(*self.sending.lock(), Sending::Body(_))
    }

    /// Sends a response's head, or a 1xx before it. Never parks.
    pub fn begin(&self, status: StatusCode, headers: HeaderMap, is_all: bool) -> io::Result<()> {
        let mut head = types::Response::new(());
        *head.status_mut() = status;
        *head.headers_mut() = headers;
        let mut sending = self.sending.lock();
        let Sending::Head(stream) = &mut *sending else { return Err(out_of_order()) };
        if status.is_informational() {
            return stream.send_informational(head).map_err(|error| self.failure(error));
        }
        let body = stream.send_response(head, is_all).map_err(|error| self.failure(error))?;
        *sending = Sending::Body(body);
        Ok(())
    }

    /// Parks until the peer has room for all but the last piece. If the caller gives up before the
    /// first, nothing has happened. Any other failure resets the stream.
    pub fn send(&self, mut bytes: Bytes) -> io::Result<()> {
        let length = bytes.len();
        while !bytes.is_empty() {
            self.await_room().inspect_err(|error| {
                let has_stalled = error.kind() == io::ErrorKind::TimedOut && !is_past_deadline();
                if has_stalled || bytes.len() < length {
                    self.reset(Reason::CANCEL);
                }
            })?;
            let piece = bytes.split_to(bytes.len().min(PIECE_BYTES));
            self.on_body(|stream| stream.send_data(piece, false))?;
        }
        Ok(())
    }

    fn await_room(&self) -> io::Result<()> {
        begin_wait()?;
        if at_once(|context| self.poll_room(context))?.is_pending() {
            time::timeout(self.timeout, || wait(|context| self.poll_room(context)))?;
        }
        Ok(())
    }

    /// Ends the stream. Parks only if `rest` is long.
    pub fn finish(&self, mut rest: Bytes, trailers: Option<HeaderMap>) -> io::Result<()> {
        if rest.len() > PIECE_BYTES {
            self.send(rest.split_to((rest.len() - 1) / PIECE_BYTES * PIECE_BYTES))?;
        }
        self.on_body(|stream| match trailers {
            None => stream.send_data(rest, true),
            Some(trailers) if rest.is_empty() => stream.send_trailers(trailers),
            Some(trailers) => {
                stream.send_data(rest, false).and_then(|()| stream.send_trailers(trailers))
            }
        })
    }

    fn poll_room(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Sending::Body(stream) = &mut *self.sending.lock() else {
            return Poll::Ready(Err(out_of_order()));
        };
        // This is on top of what is queued.
        stream.reserve_capacity(1);
        if stream.capacity() > 0 {
            return Poll::Ready(Ok(()));
        }
        *self.alert.sender.lock() = Some(context.waker().clone());
        let room =
            ready!(stream.poll_capacity(&mut Context::from_waker(&self.alert.clone().into())));
        let room = room.unwrap_or_else(|| Err(Reason::STREAM_CLOSED.into()));
        Poll::Ready(room.map(drop).map_err(|error| self.failure(error)))
    }

    fn on_body(
        &self,
        act: impl FnOnce(&mut SendStream<Bytes>) -> Result<(), h2::Error>,
    ) -> io::Result<()> {
        let Sending::Body(stream) = &mut *self.sending.lock() else { return Err(out_of_order()) };
        act(stream).map_err(|error| self.failure(error))
    }

    fn failure(&self, error: h2::Error) -> io::Error {
        if self.handler.is_some() { cancelled() } else { io_error(error) }
    }
}

fn out_of_order() -> io::Error {
    io::Error::other("a stream has one head, and then its body")
}

impl Write for &SendHalf {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE_BYTES)];
        if !piece.is_empty() {
            self.send(Bytes::copy_from_slice(piece))?;
        }
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

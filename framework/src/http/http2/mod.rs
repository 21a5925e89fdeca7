//! HTTP/2, on the `h2` crate, which does all the framing.
//!
//! One coroutine drives each connection: it alone touches the socket. Each stream is used from a
//! coroutine of its own, through a [`RecvHalf`] and a [`SendHalf`], whose calls park.

mod client;
mod exchange;
mod recv_half;
mod send_half;
mod serve;
mod transport;

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, Waker};

#[cfg(feature = "grpc")]
pub(crate) use client::PendingResponse;
pub(crate) use client::{SharedConnections, StreamSlot, is_unprocessed};
#[cfg(feature = "grpc")]
pub(crate) use exchange::Exchange;
pub(crate) use recv_half::RecvHalf;
pub(crate) use send_half::SendHalf;
pub(super) use serve::{is_begun, serve};

use super::{HeaderMap, header};
use crate::{WaitError, block_on, time};

/// The most that HTTP/2 allows.
const WINDOW_BYTES_MAX: u32 = i32::MAX as u32;

/// Polls once, for what is usually ready, without the cost of a waker.
fn at_once<T>(poll: impl FnOnce(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
    poll(&mut Context::from_waker(Waker::noop()))
}

fn wait<T>(poll: impl FnMut(&mut Context<'_>) -> Poll<io::Result<T>>) -> io::Result<T> {
    block_on(poll_fn(poll))?
}

fn io_error(error: h2::Error) -> io::Error {
    match error.get_io() {
        Some(inner) => io::Error::new(inner.kind(), error),
        None => io::Error::new(io::ErrorKind::ConnectionReset, error),
    }
}

/// Whether `error` is a reset or a GOAWAY, and not a connection that turned out to be closed.
pub(crate) fn is_deliberate(error: &io::Error) -> bool {
    let inner = error.get_ref().and_then(|inner| inner.downcast_ref::<h2::Error>());
    inner.is_some_and(|inner| inner.reason().is_some())
}

/// It tells the caller's own timeout from that of a peer which has stalled.
pub(crate) fn is_past_deadline() -> bool {
    time::deadline().is_some_and(|deadline| deadline <= time::now())
}

/// A reset cancels a stream's handler, whose calls on that stream then fail like its other waits.
fn cancelled() -> io::Error {
    WaitError::Cancelled.into()
}

/// Removes the headers that only HTTP/1.1 may have, and the length, which is ours to state.
pub(crate) fn remove_framing(headers: &mut HeaderMap) {
    for name in
        [header::CONNECTION, header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::UPGRADE]
    {
        headers.remove(name);
    }
    for name in ["keep-alive", "proxy-connection"] {
        headers.remove(name);
    }
    if headers.get(header::TE).is_some_and(|codings| codings != "trailers") {
        headers.remove(header::TE);
    }
}

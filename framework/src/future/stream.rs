//! A socket for futures.

use std::io::{self, IoSlice, Read, Write};
#[cfg(any(feature = "futures-io", feature = "tokio-io"))]
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::net::{Polled, Stream};

/// A task that never has to wait gives way after this many calls, so that `block_on` can notice its
/// deadline and let other coroutines run.
const READY_CALLS_MAX: u8 = 32;

/// A TCP, Unix or TLS stream for futures. It has tokio's `AsyncRead` and `AsyncWrite` with the feature
/// `tokio-io`, and those of the futures crates with `futures-io`. None of its calls park.
///
/// It keeps one waker for reading and one for writing. Its first wait has to be on a coroutine, whose
/// runtime then watches it. With TLS, what was written is sent in full only by a flush.
#[derive(Debug)]
pub struct AsyncStream {
    stream: Stream,
    ready_calls: u8,
}

impl AsyncStream {
    /// Wraps a connected stream. A timeout that was set on it does not apply here.
    pub fn new(stream: impl Into<Stream>) -> AsyncStream {
        AsyncStream { stream: stream.into(), ready_calls: 0 }
    }

    /// The stream inside.
    pub fn get_ref(&self) -> &Stream {
        &self.stream
    }

    /// Gives the stream back. Flush first.
    pub fn into_inner(self) -> Stream {
        self.stream
    }

    /// Reads what has arrived; 0 bytes is the end.
    pub fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.poll(context, |mut stream| stream.read(buffer))
    }

    /// Writes as much of `parts` as there is room for.
    pub fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll(context, |mut stream| stream.write_vectored(parts))
    }

    /// Sends what TLS still holds.
    pub fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        pending_if_blocked(Polled(&mut self.stream, context).flush())
    }

    /// Flushes, and closes the direction of writing.
    pub fn poll_shutdown(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        pending_if_blocked(Polled(&mut self.stream, context).shutdown())
    }

    fn poll<T>(
        &mut self,
        context: &mut Context<'_>,
        call: impl FnOnce(Polled<'_, '_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        let polled = if self.ready_calls < READY_CALLS_MAX {
            pending_if_blocked(call(Polled(&mut self.stream, context)))
        } else {
            context.waker().wake_by_ref();
            Poll::Pending
        };
        self.ready_calls = if polled.is_ready() { self.ready_calls + 1 } else { 0 };
        polled
    }
}

pub(crate) fn pending_if_blocked<T>(outcome: io::Result<T>) -> Poll<io::Result<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
        outcome => Poll::Ready(outcome),
    }
}

#[cfg(feature = "tokio-io")]
impl tokio::io::AsyncRead for AsyncStream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut tokio::io::ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // Room has to be zeroed first, which must not cost more than a read is likely to bring.
        let ready = buffer.initialized().len() - buffer.filled().len();
        let room = buffer.initialize_unfilled_to(buffer.remaining().min(ready.max(64 << 10)));
        self.get_mut().poll_read(context, room).map_ok(|count| buffer.advance(count))
    }
}

#[cfg(feature = "futures-io")]
impl futures_io::AsyncRead for AsyncStream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll_read(context, buffer)
    }
}

/// The two traits differ only in what they call closing, and in one hint.
#[cfg(any(feature = "futures-io", feature = "tokio-io"))]
macro_rules! async_write {
    ($name:path, $close:ident $(, $hint:item)?) => {
        impl $name for AsyncStream {
            fn poll_write(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                self.get_mut().poll_write(context, &[IoSlice::new(bytes)])
            }

            fn poll_write_vectored(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                parts: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                self.get_mut().poll_write(context, parts)
            }

            fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.get_mut().poll_flush(context)
            }

            fn $close(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.get_mut().poll_shutdown(context)
            }

            $($hint)?
        }
    };
}

#[cfg(feature = "futures-io")]
async_write!(futures_io::AsyncWrite, poll_close);

#[cfg(feature = "tokio-io")]
async_write!(
    tokio::io::AsyncWrite,
    poll_shutdown,
    fn is_write_vectored(&self) -> bool {
        true
    }
);

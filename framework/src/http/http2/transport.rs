//! The socket as `h2` sees it.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::future::pending_if_blocked;
use crate::net::{InputBuffer, Polled, Stream};
use crate::source::Notifier;
use crate::{WaitError, time};

/// Output is sent early once this much has gathered.
const GATHER_BYTES_MAX: usize = 64 << 10;
const IDLE_OUTPUT_BYTES_MAX: usize = 16 << 10;
const READ_BYTES_MAX: usize = 64 << 10;
/// After this many reads in a row, the streams and the thread's other coroutines get to run.
const READS_PER_ROUND: usize = 16;
/// After this long in silence, the kernel checks that the other host is still there.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// `h2` flushes after every frame of data. This gathers them until the driver calls
/// [`poll_flush`](Self::poll_flush), so that a batch of responses takes one system call.
pub(super) struct Transport<'a> {
    stream: &'a mut Stream,
    /// What was read before the connection was known to be HTTP/2.
    early: InputBuffer,
    output: Vec<u8>,
    stalled_since: Option<Instant>,
    input_bytes: u64,
    /// In the present round.
    reads_left: usize,
}

impl<'a> Transport<'a> {
    pub fn new(stream: &'a mut Stream, early: InputBuffer) -> RefCell<Transport<'a>> {
        keep_alive(stream);
        let (output, stalled_since, input_bytes) = Default::default();
        let reads_left = usize::MAX;
        RefCell::new(Transport { stream, early, output, stalled_since, input_bytes, reads_left })
    }

    /// Call it before polling the connection, and [`await_next_round`] after.
    pub fn begin_round(&mut self) {
        self.reads_left = READS_PER_ROUND;
    }

    /// Since when the peer has taken none of the output that waits.
    pub fn stalled_since(&self) -> Option<Instant> {
        self.stalled_since
    }

    /// All that has been read so far.
    pub fn input_bytes(&self) -> u64 {
        self.input_bytes
    }

    pub fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut socket = Polled(self.stream, context);
        let mut flush = || {
            while !self.output.is_empty() {
                let count = socket.write(&self.output)?;
                self.output.drain(..count);
                self.stalled_since = None;
            }
            socket.flush()
        };
        let flushed = pending_if_blocked(flush());
        self.stalled_since =
            flushed.is_pending().then(|| self.stalled_since.unwrap_or_else(time::now));
        flushed
    }

    /// For a connection with nothing to do.
    pub fn free_buffer(&mut self) {
        if self.output.is_empty() && self.output.capacity() > IDLE_OUTPUT_BYTES_MAX {
            self.output = Vec::new();
        }
    }

    fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if !self.early.available().is_empty() {
            return Poll::Ready(Ok(self.early.take(buffer)));
        }
        if self.reads_left == 0 {
            return Poll::Pending;
        }
        let count = ready!(pending_if_blocked(Polled(self.stream, context).read(buffer)))?;
        self.input_bytes += count as u64;
        self.reads_left -= 1;
        Poll::Ready(Ok(count))
    }
}

/// Parks until `bell` rings, or only briefly if the last round left input unread.
pub(super) fn await_next_round(
    transport: &RefCell<Transport<'_>>,
    bell: &Notifier,
) -> Result<(), WaitError> {
    let has_more = transport.borrow().reads_left == 0;
    if has_more { crate::yield_now() } else { bell.wait() }
}

/// Streams may be silent for hours, so nothing else would find that their peer has vanished.
fn keep_alive(stream: &Stream) {
    match stream {
        Stream::Tcp(socket) => drop(socket.set_keepalive(KEEPALIVE)),
        Stream::Unix(_) => {}
        #[cfg(feature = "tls")]
        Stream::Tls(stream) => keep_alive(&stream.socket),
    }
}

/// What `h2` owns, while the driver keeps the transport.
pub(super) struct Borrowed<'a, 'b>(pub &'a RefCell<Transport<'b>>);

impl AsyncRead for Borrowed<'_, '_> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        thread_local! {
            /// Copying what came is cheaper than zeroing `buffer` for every try.
            static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES_MAX]);
        }
        SCRATCH.with_borrow_mut(|scratch| {
            let room = &mut scratch[..buffer.remaining().min(READ_BYTES_MAX)];
            let read = self.0.borrow_mut().poll_read(context, room);
            read.map_ok(|count| buffer.put_slice(&room[..count]))
        })
    }
}

impl AsyncWrite for Borrowed<'_, '_> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut transport = self.0.borrow_mut();
        if transport.output.len() >= GATHER_BYTES_MAX {
            ready!(transport.poll_flush(context))?;
        }
        transport.output.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut transport = self.0.borrow_mut();
        ready!(transport.poll_flush(context))?;
        pending_if_blocked(Polled(transport.stream, context).shutdown())
    }
}

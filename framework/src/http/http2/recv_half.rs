//! The receiving half of a stream.

use std::io::{self, Read};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use h2::RecvStream;

use super::{StreamSlot, at_once, cancelled, io_error, wait};
use crate::http::Patience;
use crate::time;

/// Its reads park. The peer may send more only as this is read.
pub(crate) struct RecvHalf {
    frames: Frames,
    /// A server's, for a body that has to keep coming.
    patience: Option<Patience>,
    /// For each wait, without that.
    timeout: Duration,
}

struct Frames {
    stream: RecvStream,
    unread: Bytes,
    /// A client's stream keeps its place on the connection.
    slot: Option<StreamSlot>,
}

impl Frames {
    /// Gives how much is unread, which is 0 only at the end.
    fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        while self.unread.is_empty() {
            let Some(frame) = ready!(self.stream.poll_data(context)) else { break };
            let is_client = self.slot.is_some();
            self.unread =
                frame.map_err(|error| if is_client { io_error(error) } else { cancelled() })?;
            self.stream.flow_control().release_capacity(self.unread.len()).map_err(io_error)?;
        }
        Poll::Ready(Ok(self.unread.len()))
    }
}

impl RecvHalf {
    pub(super) fn of_request(stream: RecvStream, patience: Patience) -> RecvHalf {
        let frames = Frames { stream, unread: Bytes::new(), slot: None };
        RecvHalf { frames, patience: Some(patience), timeout: Duration::MAX }
    }

    pub(super) fn of_response(stream: RecvStream, slot: StreamSlot, timeout: Duration) -> RecvHalf {
        let frames = Frames { stream, unread: Bytes::new(), slot: Some(slot) };
        RecvHalf { frames, patience: None, timeout }
    }

    pub fn has_ended(&self) -> bool {
        self.frames.unread.is_empty() && self.frames.stream.is_end_stream()
    }

    /// Parks until there is something to read, and returns false at the end.
    fn fill(&mut self) -> io::Result<bool> {
        let RecvHalf { frames, patience, timeout } = self;
        if !frames.unread.is_empty() {
            return Ok(true);
        }
        let count = match (at_once(|context| frames.poll_fill(context))?, patience) {
            (Poll::Ready(count), None) => count,
            (Poll::Ready(count), Some(patience)) => {
                patience.note_arrival(count);
                count
            }
            (Poll::Pending, None) => {
                time::timeout(*timeout, || wait(|context| frames.poll_fill(context)))?
            }
            (Poll::Pending, Some(patience)) => {
                patience.read(|| wait(|context| frames.poll_fill(context)))?
            }
        };
        Ok(count > 0)
    }
}

#[cfg(feature = "grpc")]
impl RecvHalf {
    /// For a stream of messages, which may pause for as long as it likes.
    pub fn allow_pauses(&mut self) {
        self.patience = None;
    }

    /// Up to `count` bytes, without a copy; none at the end. Parks.
    pub fn next_bytes(&mut self, count: usize) -> io::Result<Bytes> {
        self.fill()?;
        let unread = &mut self.frames.unread;
        Ok(if count < unread.len() { unread.split_to(count) } else { std::mem::take(unread) })
    }

    /// For when the body has been read. Parks.
    pub fn trailers(&mut self) -> io::Result<crate::http::HeaderMap> {
        let trailers = wait(|context| self.frames.stream.poll_trailers(context).map_err(io_error))?;
        Ok(trailers.unwrap_or_default())
    }
}

impl Read for RecvHalf {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() || !self.fill()? {
            return Ok(0);
        }
        let count = buffer.len().min(self.frames.unread.len());
        self.frames.unread.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

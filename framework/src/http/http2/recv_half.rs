//! The receiving half of a stream.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::mem;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{Buf, Bytes};
use h2::RecvStream;
use parking_lot::Mutex;

use super::{StreamSlot, at_once, cancelled, io_error, wait};
use crate::http::Patience;
use crate::time;

/// About what `h2` takes to keep one frame, beside its data.
const FRAME_OVERHEAD_BYTES: usize = 256;
/// A connection's unread frames are packed after this much input.
const PACKING_INTERVAL_BYTES: u64 = 64 << 10;

/// Its reads park. The peer may send more only as this is read.
pub(crate) struct RecvHalf {
    /// `None` if there never was a body.
    frames: Option<Arc<Mutex<Frames>>>,
    unread: Bytes,
    /// A server's, for a body that has to keep coming.
    patience: Option<Patience>,
    /// For each wait, without that.
    timeout: Duration,
    /// A client's stream keeps its place on the connection.
    slot: Option<StreamSlot>,
}

struct Frames {
    stream: RecvStream,
    /// Taken from `stream`, and still counted in its window.
    packed: VecDeque<Bytes>,
    /// `stream` keeps one waker, which packing must not take from a parked reader.
    reader: Option<Waker>,
}

impl Frames {
    fn new(stream: RecvStream) -> Arc<Mutex<Frames>> {
        Arc::new(Frames { stream, packed: VecDeque::new(), reader: None }.into())
    }

    /// Gives no bytes only at the end.
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Bytes, h2::Error>> {
        let mut bytes = self.packed.pop_front().unwrap_or_default();
        while bytes.is_empty() {
            match self.stream.poll_data(context)? {
                Poll::Ready(Some(frame)) => bytes = frame,
                Poll::Ready(None) => return Poll::Ready(Ok(bytes)),
                Poll::Pending => {
                    self.reader = Some(context.waker().clone());
                    return Poll::Pending;
                }
            }
        }
        Poll::Ready(self.stream.flow_control().release_capacity(bytes.len()).map(|()| bytes))
    }

    /// The stream's end, or its failure, is left for the reader to find.
    fn pack(&mut self) {
        let context = &mut Context::from_waker(self.reader.as_ref().unwrap_or(Waker::noop()));
        let mut small = Vec::new();
        loop {
            match self.stream.poll_data(context) {
                Poll::Ready(Some(Ok(frame))) if frame.len() < FRAME_OVERHEAD_BYTES => {
                    small.extend_from_slice(&frame)
                }
                polled => {
                    self.packed.extend((!small.is_empty()).then(|| mem::take(&mut small).into()));
                    let Poll::Ready(Some(Ok(frame))) = polled else { return };
                    self.packed.push_back(frame);
                }
            }
        }
    }
}

/// The bodies that a server receives on one connection.
///
/// A window full of tiny frames costs `h2` many times its size, and `h2` closes a connection that has
/// too many. So the driver joins the frames that handlers have left unread.
#[derive(Default)]
pub(super) struct Bodies {
    open: Vec<Weak<Mutex<Frames>>>,
    /// The connection's count of input, when they were last packed.
    packed_at: u64,
}

impl Bodies {
    pub fn add(&mut self, stream: RecvStream, patience: Patience) -> RecvHalf {
        let frames = (!stream.is_end_stream()).then(|| Frames::new(stream));
        if let Some(frames) = &frames {
            if self.open.len() == self.open.capacity() {
                self.open.retain(|frames| frames.strong_count() > 0);
                self.open.reserve(self.open.len());
            }
            self.open.push(Arc::downgrade(frames));
        }
        let (unread, patience) = (Bytes::new(), Some(patience));
        RecvHalf { frames, unread, patience, timeout: Duration::MAX, slot: None }
    }

    pub fn pack_if_due(&mut self, input_bytes: u64) {
        if input_bytes - self.packed_at >= PACKING_INTERVAL_BYTES {
            self.packed_at = input_bytes;
            self.open.iter().filter_map(Weak::upgrade).for_each(|frames| frames.lock().pack());
        }
    }
}

impl RecvHalf {
    pub(super) fn of_response(stream: RecvStream, slot: StreamSlot, timeout: Duration) -> RecvHalf {
        let frames = Some(Frames::new(stream));
        RecvHalf { frames, unread: Bytes::new(), patience: None, timeout, slot: Some(slot) }
    }

    pub fn has_ended(&self) -> bool {
        let frames = self.frames.as_ref().map(|frames| frames.lock());
        self.unread.is_empty()
            && frames.is_none_or(|frames| frames.packed.is_empty() && frames.stream.is_end_stream())
    }

    /// Parks until there is something to read, and returns false at the end.
    fn fill(&mut self) -> io::Result<bool> {
        let RecvHalf { frames: Some(frames), unread, patience, timeout, slot } = self else {
            return Ok(false);
        };
        if !unread.is_empty() {
            return Ok(true);
        }
        let mut poll = |context: &mut Context<'_>| {
            let polled = frames.lock().poll_next(context).map_ok(|bytes| {
                *unread = bytes;
                unread.len()
            });
            polled.map_err(|error| if slot.is_some() { io_error(error) } else { cancelled() })
        };
        let count = match (at_once(&mut poll)?, patience) {
            (Poll::Ready(count), None) => count,
            (Poll::Ready(count), Some(patience)) => {
                patience.note_arrival(count);
                count
            }
            (Poll::Pending, None) => time::timeout(*timeout, || wait(poll))?,
            (Poll::Pending, Some(patience)) => patience.read(|| wait(poll))?,
        };
        Ok(count > 0)
    }
}

#[cfg(feature = "grpc")]
impl RecvHalf {
    /// Parks until there is input or the end, however long that takes. What follows has to keep coming.
    pub fn await_input(&mut self) -> io::Result<()> {
        let patience = self.patience.take();
        let filled = self.fill();
        self.patience = patience.map(Patience::renewed);
        filled.map(drop)
    }

    /// Up to `count` bytes, without a copy; none at the end. Parks.
    pub fn next_bytes(&mut self, count: usize) -> io::Result<Bytes> {
        self.fill()?;
        let unread = &mut self.unread;
        Ok(if count < unread.len() { unread.split_to(count) } else { mem::take(unread) })
    }

    /// For when the body has been read. Parks.
    pub fn trailers(&mut self) -> io::Result<crate::http::HeaderMap> {
        let Some(frames) = &self.frames else { return Ok(Default::default()) };
        let trailers =
            wait(|context| frames.lock().stream.poll_trailers(context).map_err(io_error));
        Ok(trailers?.unwrap_or_default())
    }
}

impl Read for RecvHalf {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() || !self.fill()? {
            return Ok(0);
        }
        let count = buffer.len().min(self.unread.len());
        self.unread.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

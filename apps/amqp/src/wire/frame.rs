//! Cutting a byte stream into frames.
//!
//! ```text
//! | type u8 | channel u16 | size u32 | payload | 0xCE |
//! ```

use std::io::{self, Read};

use super::WireError;

/// What a client sends first.
pub const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x00\x00\x09\x01";
/// What a frame adds to its payload.
pub const FRAME_OVERHEAD_BYTES: usize = HEAD_BYTES + 1;
/// The smallest `frame_max` that the protocol allows.
pub const FRAME_BYTES_MIN: usize = 4096;

pub(super) const FRAME_END: u8 = 0xCE;
const HEAD_BYTES: usize = 7;
const BUFFER_BYTES_MIN: usize = 2048;
/// The buffer doubles up to this while reads fill it, and past it only for a larger frame.
const BUFFER_BYTES_BUSY: usize = 128 << 10;
const SMALL_READS_BEFORE_SHRINKING: u8 = 64;

/// The four types of frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    /// A method.
    Method = 1,
    /// A message's size and properties.
    Header = 2,
    /// Part of a message's body.
    Body = 3,
    /// A sign of life.
    Heartbeat = 8,
}

/// One frame, borrowed from its [`FrameReader`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// What the payload is.
    pub kind: FrameKind,
    /// 0 for the connection itself.
    pub channel: u16,
    /// The bytes between the head and the end octet.
    pub payload: &'a [u8],
}

/// Buffers input and hands out whole frames. Its buffer follows the traffic, so a quiet connection
/// holds little.
#[derive(Debug)]
pub struct FrameReader {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    frame_max: usize,
    small_reads: u8,
}

impl FrameReader {
    /// A reader that refuses frames longer than `frame_max` bytes in all.
    pub fn new(frame_max: usize) -> Self {
        FrameReader {
            buffer: vec![0; BUFFER_BYTES_MIN],
            start: 0,
            end: 0,
            frame_max,
            small_reads: 0,
        }
    }

    /// Applies the limit that the handshake agreed.
    pub fn set_frame_max(&mut self, frame_max: usize) {
        self.frame_max = frame_max;
    }

    /// How much has been read and not handed out.
    pub fn buffered_bytes(&self) -> usize {
        self.end - self.start
    }

    /// Whether [`next_frame`](Self::next_frame) has a frame or an error without a further `fill`.
    pub fn has_frame(&self) -> bool {
        self.head() != Ok(None)
    }

    /// The next frame if all of it is buffered. An oversized one is refused from its head alone.
    #[inline]
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>, WireError> {
        let Some((kind, channel, size)) = self.head()? else { return Ok(None) };
        let frame = &self.buffer[self.start..self.start + size];
        if frame[size - 1] != FRAME_END {
            return Err(WireError::BadFrameEnd);
        }
        self.start += size;
        Ok(Some(Frame { kind, channel, payload: &frame[HEAD_BYTES..size - 1] }))
    }

    /// Reads from `input` until there is a frame. Parks or blocks as `input` does.
    pub fn read_frame(&mut self, mut input: impl Read) -> io::Result<Frame<'_>> {
        while !self.has_frame() {
            self.fill(&mut input)?;
        }
        Ok(self.next_frame()?.expect("a whole frame is buffered"))
    }

    /// Reads from `input` once; call it when no whole frame is left. The end of the input is
    /// `UnexpectedEof`. Parks or blocks as `input` does.
    pub fn fill(&mut self, mut input: impl Read) -> io::Result<()> {
        let was_filled = self.end == self.buffer.len();
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        let capacity = self.buffer.len();
        if self.end == capacity || (was_filled && capacity < BUFFER_BYTES_BUSY) {
            self.buffer.resize(capacity * 2, 0);
        } else if self.end == 0 && self.small_reads >= SMALL_READS_BEFORE_SHRINKING {
            self.buffer = vec![0; (capacity / 4).max(BUFFER_BYTES_MIN)];
            self.small_reads = 0;
        }

        let count = input.read(&mut self.buffer[self.end..])?;
        if count == 0 {
            return Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "the peer closed the connection",
            ));
        }
        self.end += count;
        let is_small = self.buffer.len() > BUFFER_BYTES_MIN && self.end < self.buffer.len() / 8;
        self.small_reads = if is_small { self.small_reads.saturating_add(1) } else { 0 };
        Ok(())
    }

    /// The kind, channel and whole size of the next frame, if all of it is here.
    #[inline]
    fn head(&self) -> Result<Option<(FrameKind, u16, usize)>, WireError> {
        let buffered = &self.buffer[self.start..self.end];
        let Some(&[kind, high, low, size @ ..]) = buffered.first_chunk::<HEAD_BYTES>() else {
            return Ok(None);
        };
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            other => return Err(WireError::UnknownFrameType(other)),
        };
        let size = u32::from_be_bytes(size) as usize + FRAME_OVERHEAD_BYTES;
        if size > self.frame_max {
            return Err(WireError::FrameTooLarge { size, limit: self.frame_max });
        }
        Ok((size <= buffered.len()).then_some((kind, u16::from_be_bytes([high, low]), size)))
    }
}

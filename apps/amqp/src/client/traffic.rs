//! The bytes that a connection holds in both directions, and who waits on their limits.

use super::handshake::Tuning;
use super::waiters::Waiters;
use super::{Delivery, Result};
use crate::wire::{FrameWriter, Method, WireError};

/// Callers park once this much waits for the writer.
const OUTPUT_BYTES_MAX: usize = 64 << 10;
/// The reader pauses once this much is unread, unless a caller is parked.
const UNREAD_BYTES_PAUSE: usize = 4 << 20;
/// The reader always pauses once this much is unread.
const UNREAD_BYTES_MAX: usize = 256 << 20;

/// What a connection's channels have in common.
#[derive(Default)]
pub(super) struct Traffic {
    pub tuning: Tuning,
    pub output: Vec<u8>,
    /// The part of `output` that the reader queued, as it cannot park for room.
    pub answer_bytes: usize,
    unread_bytes: usize,
    pub reader: Waiters,
    pub writer: Waiters,
    /// Callers that wait for room in `output`, or for the connection to end.
    pub callers: Waiters,
}

impl Traffic {
    #[inline]
    pub fn has_room(&self) -> bool {
        self.output.len() < OUTPUT_BYTES_MAX
    }

    /// The writer runs once the caller parks, so all that is queued until then is one write.
    #[inline]
    pub fn frames(&mut self, channel: u16) -> FrameWriter<'_> {
        self.writer.wake();
        FrameWriter::new(&mut self.output, channel)
    }

    pub fn send(&mut self, channel: u16, method: &Method) -> Result<()> {
        let start = self.output.len();
        self.frames(channel).method(method)?;
        let (size, limit) = (self.output.len() - start, self.tuning.frame_max);
        if size > limit {
            self.output.truncate(start);
            return Err(WireError::FrameTooLarge { size, limit }.into());
        }
        Ok(())
    }

    /// For methods that hold nothing of the user's, and so cannot fail.
    pub fn send_own(&mut self, channel: u16, method: Method) {
        self.send(channel, &method).expect("the client's own methods are short and valid");
    }

    #[inline]
    pub fn hold(&mut self, delivery: &Delivery) {
        self.unread_bytes += delivery.held_bytes();
    }

    #[inline]
    pub fn release(&mut self, delivery: &Delivery) {
        let before = self.unread_bytes;
        self.unread_bytes -= delivery.held_bytes();
        let crossed = |limit| before >= limit && self.unread_bytes < limit;
        if crossed(UNREAD_BYTES_PAUSE) || crossed(UNREAD_BYTES_MAX) {
            self.reader.wake();
        }
    }

    pub fn has_few_unread(&self) -> bool {
        self.unread_bytes < UNREAD_BYTES_PAUSE
    }

    pub fn is_overrun(&self) -> bool {
        self.unread_bytes >= UNREAD_BYTES_MAX
    }
}

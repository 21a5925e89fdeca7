//! Putting a published message together from its method, header and body frames.

use bytes::{Bytes, BytesMut};
use plainsail_amqp::wire::{ContentHeader, PropertiesView, Publish};

use super::refusal::{FRAME_ERROR, Refusal, UNEXPECTED_FRAME};
use crate::broker::port::{Action, Publication};
use crate::front::limits::MessageLimits;
use crate::model::Message;

/// Between messages a channel keeps no larger buffer than this.
const IDLE_CAPACITY_MAX: usize = 1024;
const ARENA_BYTES_MIN: usize = 1024;
const ARENA_BYTES_MAX: usize = 128 << 10;

/// Memory that a batch's small messages share, so that they cost no allocation each.
#[derive(Default)]
pub(super) struct Arena {
    free: BytesMut,
    used_in_batch: usize,
    used_in_last_batch: usize,
}

impl Arena {
    #[inline]
    fn join(&mut self, head: &[u8], body: &[u8]) -> Bytes {
        let size = head.len() + body.len();
        self.used_in_batch += size;
        if !self.free.try_reclaim(size) {
            let expected = self.used_in_last_batch.max(self.used_in_batch);
            self.free =
                BytesMut::with_capacity(expected.clamp(ARENA_BYTES_MIN, ARENA_BYTES_MAX).max(size));
        }
        self.free.extend_from_slice(head);
        self.free.extend_from_slice(body);
        self.free.split().freeze()
    }

    pub fn end_batch(&mut self) {
        self.used_in_last_batch = std::mem::take(&mut self.used_in_batch);
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Idle,
    AwaitsHeader,
    AwaitsBody,
    /// The message has been refused, and the rest of its body is skipped.
    Skips,
}

/// One channel's message in the making.
#[derive(Default)]
pub(super) struct Assembly {
    stage: Stage,
    /// Grows as bytes arrive, never by what a header merely announces.
    message: Vec<u8>,
    body_bytes_missing: u64,
    has_body_part: bool,
    is_persistent: bool,
    is_mandatory: bool,
}

impl Assembly {
    pub fn is_idle(&self) -> bool {
        self.stage == Stage::Idle
    }

    pub fn buffered_bytes(&self) -> usize {
        self.message.len()
    }

    #[inline]
    pub fn begin(&mut self, publish: &Publish<'_>) {
        Message::begin(&mut self.message, publish.exchange, publish.routing_key);
        (self.stage, self.is_mandatory) = (Stage::AwaitsHeader, publish.mandatory);
    }

    #[inline]
    pub fn header(
        &mut self,
        payload: &[u8],
        limits: &MessageLimits<'_>,
        arena: &mut Arena,
    ) -> Result<Option<Action>, Refusal> {
        if self.stage != Stage::AwaitsHeader {
            return Err(UNEXPECTED_FRAME.because("a content header has to follow 'basic.publish'"));
        }
        let header = ContentHeader::decode(payload)?;
        let properties = PropertiesView::scan(header.properties)?;
        (self.body_bytes_missing, self.has_body_part) = (header.body_size, false);
        let checked = limits.check(header.body_size, &properties);
        let set = |()| Message::set_properties(&mut self.message, header.properties, &properties);
        if let Err(error) = checked.and_then(set) {
            self.reset(if header.body_size == 0 { Stage::Idle } else { Stage::Skips });
            return Ok(Some(Action::Fail(error.into())));
        }
        (self.stage, self.is_persistent) = (Stage::AwaitsBody, properties.is_persistent());
        if header.body_size == 0 { self.body(&[], arena) } else { Ok(None) }
    }

    #[inline]
    pub fn body(&mut self, part: &[u8], arena: &mut Arena) -> Result<Option<Action>, Refusal> {
        if !matches!(self.stage, Stage::AwaitsBody | Stage::Skips) {
            return Err(UNEXPECTED_FRAME.because("a content body has to follow a content header"));
        }
        self.body_bytes_missing = (self.body_bytes_missing.checked_sub(part.len() as u64))
            .ok_or_else(|| FRAME_ERROR.because("a body is longer than its header says"))?;
        let message = match (self.stage, self.body_bytes_missing, self.has_body_part) {
            (Stage::Skips, 0, _) => None,
            (Stage::Skips, ..) => return Ok(None),
            (_, 0, false) => Some(arena.join(&self.message, part)),
            (_, missing, _) => {
                self.append(part);
                if missing > 0 {
                    return Ok(None);
                }
                Some(std::mem::take(&mut self.message).into())
            }
        };
        self.reset(Stage::Idle);
        let Assembly { is_persistent, is_mandatory, .. } = *self;
        Ok(message
            .map(|message| Action::Publish(Publication { message, is_persistent, is_mandatory })))
    }

    /// The buffer grows eightfold, as each move copies it, but not past the message's size.
    fn append(&mut self, part: &[u8]) {
        if self.message.capacity() - self.message.len() < part.len() {
            let ahead =
                (7 * (self.message.len() + part.len())).min(self.body_bytes_missing as usize);
            self.message.reserve_exact(part.len() + ahead);
        }
        self.message.extend_from_slice(part);
        self.has_body_part = true;
    }

    #[inline]
    fn reset(&mut self, stage: Stage) {
        self.stage = stage;
        self.message.clear();
        self.message.shrink_to(IDLE_CAPACITY_MAX);
    }
}

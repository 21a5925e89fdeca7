//! Putting a published message together from its method, header and body frames.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use plainsail_amqp::wire::{ContentHeader, PropertiesView, Publish};

use super::refusal::{FRAME_ERROR, Refusal, UNEXPECTED_FRAME};
use crate::broker::port::{Action, Claim, Command, Origin, Pool, Publication};
use crate::front::limits::MessageLimits;
use crate::model::Message;

/// Between messages a channel keeps no larger buffer than this.
const IDLE_CAPACITY_MAX: usize = 1024;
const ARENA_BYTES_MIN: usize = 1024;
const ARENA_BYTES_MAX: usize = 128 << 10;

/// Memory that a batch's small messages share, so that they cost no allocation each.
pub(super) struct Arena {
    /// For larger ones, of all connections: the parts of their buffers that they have yet to fill.
    set_aside: Arc<Pool>,
    free: BytesMut,
    used_in_batch: usize,
    used_in_last_batch: usize,
}

impl Arena {
    pub fn new(set_aside: Arc<Pool>) -> Arena {
        Arena { set_aside, free: BytesMut::new(), used_in_batch: 0, used_in_last_batch: 0 }
    }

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

/// Where a frame's command goes, if it completes one. Returning that through several calls would stall the
/// processor on each copy.
pub(super) struct Sink<'a> {
    pub commands: &'a mut Vec<Command>,
    pub channel: u16,
    pub origin: Origin,
}

impl Sink<'_> {
    #[inline(always)]
    pub fn put(self, action: Action) {
        self.commands.push(Command { channel: self.channel, origin: self.origin, action });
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
    message: Vec<u8>,
    /// Without it, the buffer grows as bytes arrive, and not by what a header merely announces.
    set_aside: Option<Claim>,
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
        sink: Sink<'_>,
    ) -> Result<(), Refusal> {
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
            sink.put(Action::Fail(error.into()));
            return Ok(());
        }
        (self.stage, self.is_persistent) = (Stage::AwaitsBody, properties.is_persistent());
        if header.body_size == 0 { self.body(&[], arena, sink) } else { Ok(()) }
    }

    #[inline]
    pub fn body(&mut self, part: &[u8], arena: &mut Arena, sink: Sink<'_>) -> Result<(), Refusal> {
        if !matches!(self.stage, Stage::AwaitsBody | Stage::Skips) {
            return Err(UNEXPECTED_FRAME.because("a content body has to follow a content header"));
        }
        self.body_bytes_missing = (self.body_bytes_missing.checked_sub(part.len() as u64))
            .ok_or_else(|| FRAME_ERROR.because("a body is longer than its header says"))?;
        let is_last = self.body_bytes_missing == 0;
        if self.stage == Stage::AwaitsBody {
            let message = if is_last && !self.has_body_part {
                arena.join(&self.message, part)
            } else {
                self.append(part, &arena.set_aside);
                if !is_last {
                    return Ok(());
                }
                std::mem::take(&mut self.message).into()
            };
            let Assembly { is_persistent, is_mandatory, .. } = *self;
            sink.put(Action::Publish(Publication { message, is_persistent, is_mandatory }));
        }
        if is_last {
            self.reset(Stage::Idle);
        }
        Ok(())
    }

    /// Each move of the buffer copies it, so it gets its whole size at once if few others have. Were that
    /// done for all, none could reuse what another has freed, and the allocator would keep every one.
    fn append(&mut self, part: &[u8], set_aside: &Arc<Pool>) {
        if self.message.capacity() - self.message.len() < part.len() {
            let missing = self.body_bytes_missing as usize;
            self.set_aside = set_aside.fits(missing).then(|| set_aside.take(missing));
            let ahead =
                if self.set_aside.is_some() { missing } else { missing.min(self.message.len()) };
            self.message.reserve_exact(part.len() + ahead);
        }
        self.message.extend_from_slice(part);
        self.has_body_part = true;
    }

    #[inline]
    fn reset(&mut self, stage: Stage) {
        self.stage = stage;
        self.set_aside = None;
        self.message.clear();
        self.message.shrink_to(IDLE_CAPACITY_MAX);
    }
}

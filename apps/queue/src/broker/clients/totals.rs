//! What all clients have done since the start, for the metrics.

use bytes::Bytes;

use super::{Clients, Recipient};
use crate::broker::port::Notice;
use crate::model::ChannelKey;
use crate::store::Loaded;

#[derive(Clone, Copy, Default)]
pub struct Totals {
    /// The bodies that were published: how many fell under each of `SIZE_BOUNDS` first, or under none.
    pub by_size: [u64; Totals::SIZE_BOUNDS.len() + 1],
    pub body_bytes: u64,
    pub received_with_confirms: u64,
    pub confirmed: u64,
    /// Mandatory, and without a route.
    pub returned: u64,
    /// The copies that publishes have put in queues.
    pub routed: u64,
    pub consumed_auto_ack: u64,
    pub got_auto_ack: u64,
    pub got_manual_ack: u64,
    pub got_nothing: u64,
    /// Open channels that have published.
    pub publishers: u64,
}

impl Totals {
    pub const SIZE_BOUNDS: [usize; 8] =
        [100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000];

    #[inline]
    pub(super) fn count_delivery(&mut self, to: Recipient) {
        match (to.consumer.is_some(), to.auto_ack) {
            (true, false) => {}
            (true, true) => self.consumed_auto_ack += 1,
            (false, true) => self.got_auto_ack += 1,
            (false, false) => self.got_manual_ack += 1,
        }
    }
}

impl Clients {
    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    #[inline]
    pub fn note_published(
        &mut self,
        key: ChannelKey,
        body_bytes: usize,
        copies: usize,
        is_durable: bool,
    ) {
        let state = &mut self.channels[key].state;
        state.has_written |= is_durable;
        self.totals.publishers += u64::from(!std::mem::replace(&mut state.has_published, true));
        self.totals.routed += copies as u64;
        self.totals.body_bytes += body_bytes as u64;
        let bounds_passed = Totals::SIZE_BOUNDS.iter().take_while(|&&bound| bound < body_bytes);
        self.totals.by_size[bounds_passed.count()] += 1;
    }

    pub fn return_unroutable(&mut self, key: ChannelKey, message: &Bytes) {
        self.totals.returned += 1;
        let message = self.connection_of(key).staged.extend_to(message);
        self.notify(key, Notice::Returned(Loaded::whole(&message)));
    }

    pub fn count_empty_get(&mut self) {
        self.totals.got_nothing += 1;
    }
}

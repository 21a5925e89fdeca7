//! What all clients have done since the start, for the metrics.

use bytes::Bytes;

use super::{Clients, Recipient};
use crate::broker::port::Notice;
use crate::model::ChannelKey;
use crate::store::Loaded;

#[derive(Clone, Copy, Default)]
pub struct Totals {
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
    #[allow(dead_code)]
    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    #[inline]
    pub fn note_published(&mut self, key: ChannelKey, copies: usize, is_durable: bool) {
        let state = &mut self.channels[key].state;
        state.has_written |= is_durable;
        self.totals.publishers += u64::from(!std::mem::replace(&mut state.has_published, true));
        self.totals.routed += copies as u64;
    }

    pub fn return_unroutable(&mut self, key: ChannelKey, message: &Bytes) {
        self.totals.returned += 1;
        self.notify(key, Notice::Returned(Loaded::whole(message)));
    }

    pub fn count_empty_get(&mut self) {
        self.totals.got_nothing += 1;
    }
}

//! Publisher confirms.

use std::collections::VecDeque;

use super::{Channel, Clients, Mode};
use crate::broker::env::{Env, Waiter};
use crate::broker::port::{Notice, Wait};
use crate::model::ChannelKey;
use crate::store::SyncPoint;

#[derive(Default)]
pub struct Confirms {
    published: u64,
    confirmed: u64,
    /// The last publish that each sync will answer, and whether with a refusal. Answers keep the order of
    /// their publishes.
    pending: VecDeque<(SyncPoint, u64, bool)>,
}

impl Channel {
    pub fn owes_confirms(&self) -> bool {
        matches!(&self.state.mode, Mode::Confirms(confirms) if !confirms.pending.is_empty())
    }
}

impl Clients {
    /// Arranges the answer to the publish that has just taken effect, if the channel wants one.
    #[inline]
    pub fn confirm_later(
        &mut self,
        key: ChannelKey,
        is_durable: bool,
        is_refused: bool,
        env: &mut Env,
    ) {
        let Mode::Confirms(confirms) = &mut self.channels[key].state.mode else { return };
        let point = if is_durable { env.batch.sync_point() } else { SyncPoint::default() };
        confirms.published += 1;
        self.totals.received_with_confirms += 1;
        match confirms.pending.back_mut() {
            Some((later, last, was_refused)) if *later >= point && *was_refused == is_refused => {
                *last = confirms.published;
            }
            earlier => {
                let point = earlier.map_or(point, |earlier| earlier.0.max(point));
                confirms.pending.push_back((point, confirms.published, is_refused));
                match point > env.batch.synced() {
                    true => env.agenda.wait(Waiter::Channel(key), Wait::Synced(point)),
                    false => env.agenda.schedule_channel(key),
                }
            }
        }
    }

    /// Sends the confirms whose sync is done. This is the only place that confirms anything.
    pub fn send_confirms(&mut self, key: ChannelKey, synced: SyncPoint) {
        while let Mode::Confirms(confirms) = &mut self.channels[key].state.mode
            && let Some((_, last, is_refused)) = confirms.pending.pop_front_if(|it| it.0 <= synced)
        {
            let count = last - std::mem::replace(&mut confirms.confirmed, last);
            self.totals.confirmed += if is_refused { 0 } else { count };
            self.notify(key, Notice::Confirmed { last, count, is_refused });
        }
    }
}

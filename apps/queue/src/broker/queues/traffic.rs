//! Counts of messages since the start, and their rates.

use std::ops::AddAssign;

use super::{InOneVhost, Queue, Queues};
use crate::broker::env::{Env, Timers};
use crate::model::{Message, QueueKey, Vhost, VhostKey};

/// A rate covers the period that is running and those before it, so 4 to 6 s.
const PERIOD_MS: u64 = 2000;
const PERIODS: usize = 3;

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub published: u64,
    pub delivered: u64,
    pub redelivered: u64,
    pub acknowledged: u64,
    /// Dropped or dead-lettered.
    pub discarded: u64,
    /// The part of `discarded` that has reached another queue.
    pub dead_lettered: u64,
    /// Dropped for want of a route.
    pub unroutable: u64,
}

impl Traffic {
    pub fn counts(&self) -> [u64; 7] {
        [
            self.published,
            self.delivered,
            self.redelivered,
            self.acknowledged,
            self.discarded,
            self.dead_lettered,
            self.unroutable,
        ]
    }
}

impl AddAssign<&Traffic> for Traffic {
    fn add_assign(&mut self, other: &Traffic) {
        self.published += other.published;
        self.delivered += other.delivered;
        self.redelivered += other.redelivered;
        self.acknowledged += other.acknowledged;
        self.discarded += other.discarded;
        self.dead_lettered += other.dead_lettered;
        self.unroutable += other.unroutable;
    }
}

/// The counts at the start of each of the last periods. They are noted before the first change in a
/// period, so an idle server does nothing, and a rate does not depend on when it was last asked for.
#[derive(Default)]
pub struct Rates {
    period_end_ms: u64,
    /// The oldest first. `None` while all are 0.
    at_starts: Option<Box<[Traffic; PERIODS]>>,
}

impl Rates {
    /// Before `traffic` changes.
    #[inline]
    pub(super) fn advance(&mut self, now_ms: u64, traffic: &Traffic) {
        if now_ms >= self.period_end_ms {
            self.start_period(now_ms, traffic);
        }
    }

    #[cold]
    fn start_period(&mut self, now_ms: u64, traffic: &Traffic) {
        let begun = 1 + (now_ms - self.period_end_ms) / PERIOD_MS;
        self.period_end_ms += begun * PERIOD_MS;
        if traffic.counts() != [0; _] {
            let at_starts = self.at_starts.get_or_insert_default();
            let new = begun.min(PERIODS as u64) as usize;
            at_starts.rotate_left(new);
            at_starts[PERIODS - new..].fill(*traffic);
        }
    }

    fn stats(&mut self, now_ms: u64, traffic: Traffic) -> MessageStats {
        self.advance(now_ms, &traffic);
        let millis = (now_ms + PERIODS as u64 * PERIOD_MS).saturating_sub(self.period_end_ms);
        let before = self.at_starts.as_ref().map_or([0; _], |at_starts| at_starts[0].counts());
        let rate = |index: usize| {
            (traffic.counts()[index] - before[index]) as f64 * 1000.0 / millis.max(PERIOD_MS) as f64
        };
        MessageStats { traffic, rates: std::array::from_fn(rate) }
    }
}

impl InOneVhost {
    /// What none of its queues counts.
    #[inline]
    fn own_traffic(&self) -> Traffic {
        let (published, unroutable) = (self.published, self.other_traffic.unroutable);
        Traffic { published, unroutable, ..Traffic::default() }
    }
}

#[derive(Clone, Default)]
pub struct MessageStats {
    pub traffic: Traffic,
    /// A second, in the order of `Traffic::counts`.
    pub rates: [f64; 7],
}

impl AddAssign<&MessageStats> for MessageStats {
    fn add_assign(&mut self, other: &MessageStats) {
        self.traffic += &other.traffic;
        self.rates.iter_mut().zip(other.rates).for_each(|(rate, more)| *rate += more);
    }
}

impl Queues {
    #[inline]
    pub fn count_published(&mut self, vhost: VhostKey, timers: &Timers) {
        let vhost = self.vhost(vhost);
        vhost.rates.advance(timers.wall_ms(), &vhost.own_traffic());
        vhost.published += 1;
    }

    /// Before the queue delivers or drops anything.
    #[inline]
    pub fn advance_rates(&mut self, key: QueueKey, timers: &Timers) {
        let queue = &mut self.slots[key];
        queue.rates.advance(timers.wall_ms(), &queue.traffic);
    }

    /// For a message that has died in this queue and left it.
    pub fn count_discarded(&mut self, key: QueueKey, has_reached_a_queue: bool) {
        self.slots[key].traffic.discarded += 1;
        self.slots[key].traffic.dead_lettered += u64::from(has_reached_a_queue);
    }

    /// For a message that the queue passes on, and that no queue takes.
    pub fn count_unroutable(&mut self, key: QueueKey, what: &str, env: &mut Env) {
        self.slots[key].traffic.unroutable += 1;
        self.slots[key].progress.lost_ms = Some(env.timers.wall_ms());
        if env.may_warn(("unroutable", key)) {
            let source = self[key].describe();
            log::warn!("{source:?} drops {what}, as they have no route to another queue");
        }
    }

    pub fn count_unroutable_publish(
        &mut self,
        vhost: &Vhost,
        message: &Message<'_>,
        env: &mut Env,
    ) {
        self.vhost(vhost.key).other_traffic.unroutable += 1;
        if env.may_warn((vhost.key, message.exchange)) {
            let [exchange, key] =
                [message.exchange, message.routing_key].map(String::from_utf8_lossy);
            log::warn!(
                "messages to {:?} are dropped, as they have no route to a queue; one had the key {key:?}",
                vhost.describe("exchange", &exchange)
            );
        }
    }

    pub fn stats(&mut self, key: QueueKey, timers: &Timers) -> MessageStats {
        let queue = &mut self.slots[key];
        queue.rates.stats(timers.wall_ms(), queue.traffic)
    }

    /// In the order in which they lie in memory, which is by far the fastest.
    pub fn each_with_stats(
        &mut self,
        timers: &Timers,
        mut each: impl FnMut(QueueKey, &Queue, MessageStats),
    ) {
        for (key, queue) in &mut self.slots {
            let stats = queue.rates.stats(timers.wall_ms(), queue.traffic);
            each(key, queue, stats);
        }
    }

    /// `stats` are the sum over the vhost's queues.
    pub fn stats_of_vhost(
        &mut self,
        vhost: VhostKey,
        mut stats: MessageStats,
        timers: &Timers,
    ) -> MessageStats {
        let vhost = self.vhost(vhost);
        let own = vhost.rates.stats(timers.wall_ms(), vhost.own_traffic());
        // A message counts as published once, however many queues it reaches.
        stats.rates[0] = 0.0;
        stats += &MessageStats { traffic: vhost.other_traffic, ..own };
        stats.traffic.published = vhost.published;
        stats
    }
}

//! Counts of messages since the start, and their rates.

use std::ops::AddAssign;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::ser::SerializeMap;

use super::Queues;
use crate::broker::env::{Env, Timers};
use crate::model::{Message, QueueKey, Vhost, VhostKey};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);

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
    const NAMES: [&str; 7] =
        ["publish", "deliver_get", "redeliver", "ack", "discard", "dead_letter", "drop_unroutable"];

    fn counts(&self) -> [u64; 7] {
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

/// Samples are taken when somebody asks, so an idle server does nothing. A rate is the mean since a
/// request that is at least `SAMPLE_INTERVAL` old, or else since the start.
#[derive(Default)]
pub struct Rates(Option<Box<[(Instant, Traffic); 2]>>);

impl Rates {
    pub fn sample(&mut self, timers: &Timers, traffic: Traffic) -> MessageStats {
        let (now, start) = (timers.now(), (timers.started(), Traffic::default()));
        let [older, newer] = &mut **self.0.get_or_insert_with(|| [start; 2].into());
        if now - newer.0 >= SAMPLE_INTERVAL {
            *older = std::mem::replace(newer, (now, traffic));
        }
        let (seconds, before) =
            ((now - older.0).max(SAMPLE_INTERVAL).as_secs_f64(), older.1.counts());
        let rate = |index: usize| (traffic.counts()[index] - before[index]) as f64 / seconds;
        MessageStats { traffic, rates: std::array::from_fn(rate) }
    }
}

#[derive(Clone, Default)]
pub struct MessageStats {
    pub traffic: Traffic,
    rates: [f64; 7],
}

impl AddAssign<&MessageStats> for MessageStats {
    fn add_assign(&mut self, other: &MessageStats) {
        self.traffic += &other.traffic;
        self.rates.iter_mut().zip(other.rates).for_each(|(rate, more)| *rate += more);
    }
}

impl Serialize for MessageStats {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for ((name, count), rate) in
            Traffic::NAMES.iter().zip(self.traffic.counts()).zip(self.rates)
        {
            map.serialize_entry(name, &count)?;
            let details = serde_json::json!({"rate": (rate * 10.0).round() / 10.0});
            map.serialize_entry(&format!("{name}_details"), &details)?;
        }
        map.end()
    }
}

impl Queues {
    #[inline]
    pub fn count_published(&mut self, vhost: VhostKey) {
        self.vhost(vhost).published += 1;
    }

    /// For a message that has died in this queue and left it.
    pub fn count_discarded(&mut self, key: QueueKey, has_reached_a_queue: bool) {
        self.slots[key].traffic.discarded += 1;
        self.slots[key].traffic.dead_lettered += u64::from(has_reached_a_queue);
    }

    /// For a message that the queue passes on, and that no queue takes.
    pub fn count_unroutable(&mut self, key: QueueKey, what: &str, env: &mut Env) {
        self.slots[key].traffic.unroutable += 1;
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
        queue.rates.sample(timers, queue.traffic)
    }

    /// `keys` are all of the vhost's queues.
    pub fn stats_of_vhost(
        &mut self,
        vhost: VhostKey,
        keys: &[QueueKey],
        timers: &Timers,
    ) -> MessageStats {
        let mut traffic = self.vhost(vhost).other_traffic;
        keys.iter().for_each(|&key| traffic += &self[key].traffic);
        traffic.published = self.vhost(vhost).published;
        self.vhost(vhost).rates.sample(timers, traffic)
    }
}

//! Counts of messages since the start, and their rates.

use std::ops::AddAssign;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::ser::SerializeMap;

use crate::broker::timers::Timers;
use crate::store::SyncPoint;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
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
pub(in crate::broker) struct Rates(Option<Box<[(Instant, Traffic); 2]>>);

impl Rates {
    pub(super) fn sample(&mut self, timers: &Timers, traffic: Traffic) -> MessageStats {
        let (now, start) = (timers.now, (timers.started, Traffic::default()));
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
pub(crate) struct MessageStats {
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

/// How long confirms, commits and replies wait for the disk. One is timed at a time.
#[derive(Clone, Default, Serialize)]
pub(crate) struct SyncWaits {
    pub count: u64,
    pub seconds: f64,
    #[serde(skip)]
    timed: Option<(SyncPoint, Instant)>,
}

impl SyncWaits {
    pub(in crate::broker) fn begin(&mut self, awaited: Option<SyncPoint>, now: Instant) {
        self.timed = self.timed.or(awaited.map(|point| (point, now)));
    }

    pub(in crate::broker) fn end(&mut self, synced: SyncPoint, now: Instant) {
        if let Some((_, since)) = self.timed.take_if(|(point, _)| *point <= synced) {
            self.count += 1;
            self.seconds += (now - since).as_secs_f64();
        }
    }
}

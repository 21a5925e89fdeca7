//! Requeued messages. A classic queue puts them where they were, and a quorum queue
//! in the order in which they came back.

use super::Backlog;
use super::track::{Source, Track};
use crate::broker::env::Batch;
use crate::model::{Item, Level, Order};
use crate::store::Position;

impl Backlog {
    pub fn requeue(&mut self, item: Item, batch: &Batch) {
        if matches!(item, Item::Streamed(_)) {
            return;
        }
        let (level, is_classic) = (item.level(), self.fair_place.is_none());
        let order = if is_classic { item.order() } else { (Position::default(), self.requeues) };
        self.count_in(&item, level, order);
        // The track of a message that is only in memory may have been closed meanwhile.
        self.track_for_arrival(level, batch);
        let track = self.track_to_change(level);
        match item {
            Item::Stored(stored) if is_classic => {
                track.lanes[usize::from(stored.lane.is_volatile())].put_back(&stored)
            }
            item => drop(track.requeued.insert(order, item)),
        }
    }

    /// Like `requeue`, but behind all that waits now, and without its priority.
    pub fn requeue_last(&mut self, item: Item, batch: &Batch) {
        let order = (batch.end(), self.requeues);
        self.count_in(&item, Level::PLAIN, order);
        self.track_for_arrival(Level::PLAIN, batch).sent_back.insert(order, item);
    }

    fn count_in(&mut self, item: &Item, track: Level, order: Order) {
        self.len += 1;
        self.requeues += 1;
        self.body_bytes += item.body_bytes();
        let expiry_ms = self.fair_place.and(item.expiry_ms(self.max_age_ms));
        self.requeued_by_expiry.extend(expiry_ms.map(|expiry| (expiry, track, order)));
    }

    /// Before the track's first message is taken.
    pub(super) fn forget_expiry(&mut self, expiry_ms: u64, level: Level, source: Source) {
        let first = match source {
            Source::Requeued => self.track(level).requeued.first_key_value(),
            Source::SentBack => self.track(level).sent_back.first_key_value(),
            Source::Lane(_) | Source::Memory => None,
        };
        if let Some((&order, _)) = first {
            self.requeued_by_expiry.remove(&(expiry_ms, level, order));
        }
    }

    /// After the queue's TTL has changed.
    pub(super) fn sort_requeued(&mut self) {
        if self.fair_place.is_none() {
            return;
        }
        let (max_age_ms, others) = (self.max_age_ms, self.others.iter().flat_map(|it| &it.0));
        let tracks = others.chain([(&Level::PLAIN, &self.plain)]);
        let expiries = tracks.flat_map(|(&level, track)| {
            let items = track.requeued.iter().chain(&track.sent_back);
            items
                .filter_map(move |(&order, item)| Some((item.expiry_ms(max_age_ms)?, level, order)))
        });
        self.requeued_by_expiry = expiries.collect();
    }

    pub fn has_requeued(&self) -> bool {
        let others = self.others.iter().flat_map(|others| others.0.values());
        others.chain([&self.plain]).any(Track::has_requeued)
    }

    /// Of those that `first_to_expire` may not see: when the first arrived, and when it was to expire.
    #[inline]
    pub fn first_requeued_to_expire(&mut self) -> Option<(u64, u64)> {
        let &(expiry_ms, level, order) = self.requeued_by_expiry.first()?;
        let track = self.track(level);
        let item = track.requeued.get(&order).or_else(|| track.sent_back.get(&order))?;
        Some((item.arrival_ms(), expiry_ms))
    }

    /// Takes out the message that has that expiry.
    pub fn take_requeued_to_expire(&mut self) -> Item {
        let (_, level, order) = self.requeued_by_expiry.pop_first().expect("one expires");
        let track = self.track_to_change(level);
        let item = track.requeued.remove(&order).or_else(|| track.sent_back.remove(&order));
        let item = item.expect("it is listed only while it waits");
        self.len -= 1;
        self.body_bytes -= item.body_bytes();
        item
    }
}

//! Looking through a backlog, by priority and arrival, without taking anything out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::Backlog;
use super::heads::Rank;
use super::track::{Head, Source, Track};
use crate::broker::env::{Batch, Effort};
use crate::broker::port::Halt;
use crate::model::{InMemory, Item, Level, Order};
use crate::store::{Miss, Stored};

const TRACK_COST: usize = 2;

/// How far a look has got in each source of each track. The backlog may change between two steps.
#[derive(Default)]
pub struct Walk {
    passed: BTreeMap<(Level, Source), (Order, u64)>,
    /// What each lane has next. The cache may be too small to hold a page of every lane at once.
    upcoming: BTreeMap<(Level, Source), Stored>,
    /// Tracks by what each had next when it was last looked at. There may be thousands.
    ranked: BTreeSet<(Rank, Level)>,
    unranked: Vec<Level>,
    /// Since the last `pass`. A track that had run out may have got more by then.
    has_ranked_all: bool,
}

pub struct Sight {
    pub item: Item,
    pub redelivered: bool,
    place: (Level, Source),
    order: Order,
}

impl Walk {
    pub fn pass(&mut self, sight: &Sight) {
        let next_number = if let Item::Stored(stored) = sight.item { stored.number + 1 } else { 0 };
        self.passed.insert(sight.place, (sight.order, next_number));
        self.has_ranked_all = false;
    }

    /// The next of each source.
    fn heads(&mut self, level: Level, track: &Track, batch: &mut Batch) -> Result<Vec<Head>, Miss> {
        let passed = |source| self.passed.get(&(level, source)).copied();
        let is_passed = |source, order| passed(source).is_some_and(|(last, _)| order <= last);
        let head = |source, order, item, redelivered| Head { item, order, redelivered, source };

        let requeued = |source, items: &BTreeMap<Order, Item>| {
            let from = passed(source).map_or(Bound::Unbounded, |(last, _)| Bound::Excluded(last));
            let (&order, item) = items.range((from, Bound::Unbounded)).next()?;
            Some(head(source, order, item.clone(), true))
        };
        let mut heads = Vec::from_iter(requeued(Source::Requeued, &track.requeued));
        heads.extend(requeued(Source::SentBack, &track.sent_back));
        let kept = track.in_memory.partition_point(|it| is_passed(Source::Memory, it.order));
        heads.extend(
            track
                .in_memory
                .get(kept)
                .map(|it| head(Source::Memory, it.order, Item::InMemory(it.clone()), false)),
        );
        for (index, cursor) in
            track.lanes.iter().enumerate().filter(|(_, cursor)| cursor.waiting() > 0)
        {
            let source = Source::Lane(index);
            let from = passed(source).map_or(0, |it| it.1);
            let Some(number) = batch.next_waiting(cursor, from) else { continue };
            let known = self.upcoming.get(&(level, source)).copied();
            let next = match known.filter(|it| it.lane == cursor.lane() && it.number == number) {
                None => batch.first_from(cursor.lane(), number)?,
                known => known,
            };
            if let Some(stored) = next {
                self.upcoming.insert((level, source), stored);
                let item = Item::Stored(stored);
                heads.push(head(source, item.order(), item, cursor.was_delivered(&stored)));
            }
        }
        Ok(heads)
    }
}

impl Backlog {
    /// The first message that `walk` has not passed. One that comes meanwhile may be seen out of turn.
    pub fn look(
        &self,
        walk: &mut Walk,
        batch: &mut Batch,
        effort: &mut Effort,
    ) -> Result<Option<Sight>, Halt> {
        loop {
            effort.check()?;
            effort.spend(TRACK_COST);
            if let Some(&level) = walk.unranked.last() {
                let first = self.first_in(level, walk, batch)?;
                walk.ranked.extend(first.map(|(rank, _)| (rank, level)));
                walk.unranked.pop();
            } else if let Some(&(_, level)) = walk.ranked.first() {
                let rival = walk.ranked.iter().nth(1).map(|&(rank, _)| rank);
                match self.first_in(level, walk, batch)? {
                    Some((rank, sight)) if rival.is_none_or(|rival| rank <= rival) => {
                        return Ok(Some(sight));
                    }
                    later => {
                        walk.ranked.pop_first();
                        walk.ranked.extend(later.map(|(rank, _)| (rank, level)));
                    }
                }
            } else if std::mem::replace(&mut walk.has_ranked_all, true) {
                return Ok(None);
            } else {
                let others = self.others.iter().flat_map(|others| others.0.keys().copied());
                walk.unranked = others.chain([Level::PLAIN]).collect();
            }
        }
    }

    fn first_in(
        &self,
        level: Level,
        walk: &mut Walk,
        batch: &mut Batch,
    ) -> Result<Option<(Rank, Sight)>, Miss> {
        let Some(track) = self.track_if_open(level) else { return Ok(None) };
        let ranked = |Head { item, order, redelivered, source }| {
            let rank = (Reverse(self.priority_of(level, source)), order);
            (rank, Sight { item, redelivered, place: (level, source), order })
        };
        Ok(walk.heads(level, track, batch)?.into_iter().map(ranked).min_by_key(|&(rank, _)| rank))
    }

    fn track_if_open(&self, level: Level) -> Option<&Track> {
        if level == Level::PLAIN { Some(&self.plain) } else { self.others.as_ref()?.0.get(&level) }
    }

    /// Whether a message that `look` has returned is still in that place.
    pub fn has(&self, sight: &Sight, batch: &mut Batch) -> bool {
        let Sight { place: (level, source), order, .. } = *sight;
        let Some(track) = self.track_if_open(level) else { return false };
        match (source, &sight.item) {
            (Source::Requeued, _) => track.requeued.contains_key(&order),
            (Source::SentBack, _) => track.sent_back.contains_key(&order),
            (Source::Lane(index), Item::Stored(stored)) => {
                batch.is_waiting(&track.lanes[index], stored)
            }
            _ => track.in_memory.binary_search_by_key(&order, |it| it.order).is_ok(),
        }
    }

    /// Takes out a message that `look` has returned, if it still waits there.
    pub fn take_if_waiting(&mut self, sight: &Sight, batch: &mut Batch) -> Option<Item> {
        let Sight { place: (level, source), order, .. } = *sight;
        if !self.has(sight, batch) {
            return None;
        }
        let (track, mut is_counted) = (self.track_to_change(level), true);
        let item = match (source, &sight.item) {
            (Source::Requeued, _) => track.requeued.remove(&order)?,
            (Source::SentBack, _) => track.sent_back.remove(&order)?,
            (Source::Lane(index), Item::Stored(stored)) => {
                track.lanes[index].take_out(stored);
                is_counted = index > 0 || !track.unmeasured.contains(&stored.number);
                sight.item.clone()
            }
            _ => {
                let index = track.in_memory.binary_search_by_key(&order, |it| it.order).ok()?;
                let kept = track.in_memory.remove(index)?;
                self.in_memory_bytes -= InMemory::cost(&kept.message);
                Item::InMemory(kept)
            }
        };
        self.len -= 1;
        self.body_bytes -= if is_counted { item.body_bytes() } else { 0 };
        if let Some(expiry_ms) = item.expiry_ms(self.max_age_ms) {
            self.requeued_by_expiry.remove(&(expiry_ms, level, order));
        }
        Some(item)
    }
}

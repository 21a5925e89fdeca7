//! The messages that wait in one queue: by priority, and then in the order they came.

mod given_back;
mod heads;
mod item;
mod level;
mod track;
mod walk;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::Bytes;

pub(super) use item::{Holdings, Item, Order, Stamp};
pub(super) use level::Level;
pub(super) use walk::Walk;

use crate::store::{Cursor, Id, LaneId, Miss, Store, StoreError};
use heads::Heads;
use item::{InMemory, memory_cost};
use track::{Head, Source, Track};

/// So that one idle queue does not push all others onto the disk.
const QUEUES_SHARING_MEMORY: usize = 4;
/// A quorum queue gives every third turn to its oldest message, whatever its priority.
const FAIR_CYCLE: u8 = 3;
/// Tracks whose heads are fetched at once. Each fetch that ends has the rest looked at again.
const HEAD_FETCHES_MAX: usize = 16;

/// The first message of a track.
pub(super) struct Front {
    pub item: Item,
    pub redelivered: bool,
    /// In milliseconds since 1970.
    pub expiry_ms: Option<u64>,
    track: Level,
    source: Source,
}

pub(super) struct Backlog {
    queue: Id,
    plain: Track,
    /// Only in a queue that has seen a priority or a message with a TTL. A track stays once it has
    /// been opened, as its cursors know which messages are in flight.
    others: Option<Box<(BTreeMap<Level, Track>, Heads)>>,
    len: u64,
    in_memory_bytes: usize,
    /// It leaves out what was stored before the start, until `measure` has succeeded.
    pub body_bytes: u64,
    is_measured: bool,
    max_age_ms: Option<u64>,
    /// In a quorum queue, the place in the `FAIR_CYCLE`.
    turn: Option<u8>,
    /// A quorum queue hands out what was given back before all else, in the order it came back.
    returns: u64,
    /// Those are out of the order in which they expire, so here they are in it, with their places.
    given_back_by_expiry: BTreeSet<(u64, Level, Order)>,
}

impl Backlog {
    /// With the store's plain messages for `queue`. Call `reopen` for its other lanes.
    pub fn open(queue: Id, is_quorum: bool, store: &Store) -> Backlog {
        let plain = Track::open(queue, Level::PLAIN, store);
        Backlog {
            queue,
            len: plain.lanes[0].waiting(),
            plain,
            others: None,
            in_memory_bytes: 0,
            body_bytes: 0,
            is_measured: false,
            max_age_ms: None,
            turn: is_quorum.then_some(0),
            returns: 0,
            given_back_by_expiry: BTreeSet::new(),
        }
    }

    pub fn reopen(&mut self, lane: LaneId, store: &Store) {
        self.track_for_arrival(Level(lane.level()), store);
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn set_max_age(&mut self, max_age_ms: Option<u64>) {
        if std::mem::replace(&mut self.max_age_ms, max_age_ms) != max_age_ms {
            self.forget_heads();
            self.sort_given_back();
        }
    }

    fn forget_heads(&mut self) {
        if let Some((tracks, heads)) = self.others.as_deref_mut() {
            tracks.keys().chain([&Level::PLAIN]).for_each(|&level| heads.changed(level));
        }
    }

    fn tracks(&mut self) -> impl Iterator<Item = &mut Track> {
        let others = self.others.iter_mut().flat_map(|others| others.0.values_mut());
        others.chain([&mut self.plain])
    }

    #[inline]
    fn track(&mut self, level: Level) -> &mut Track {
        match &mut self.others {
            Some(others) if level != Level::PLAIN => others.0.get_mut(&level).expect("it is open"),
            _ => &mut self.plain,
        }
    }

    /// For a change at its front.
    #[inline]
    fn track_to_change(&mut self, level: Level) -> &mut Track {
        if let Some(others) = &mut self.others {
            others.1.changed(level);
        }
        self.track(level)
    }

    #[inline]
    fn track_for_arrival(&mut self, level: Level, store: &Store) -> &mut Track {
        if level != Level::PLAIN || self.others.is_some() {
            let (tracks, heads) = &mut **self.others.get_or_insert_default();
            if level != Level::PLAIN && !tracks.contains_key(&level) {
                let track = Track::open(self.queue, level, store);
                self.len += track.lanes[0].waiting();
                tracks.insert(level, track);
                heads.appended(Level::PLAIN);
            }
            heads.appended(level);
        }
        self.track(level)
    }

    /// `copies` is how many queues are about to get the message.
    pub fn has_memory_for(&self, message: &[u8], copies: usize, holdings: &Holdings) -> bool {
        let cost = memory_cost(message);
        holdings.memory_used + cost * copies <= holdings.memory_max
            && self.in_memory_bytes + cost <= holdings.memory_max / QUEUES_SHARING_MEMORY
    }

    pub fn push_in_memory(
        &mut self,
        message: Bytes,
        (level, stamp): (Level, Stamp),
        holdings: &mut Holdings,
    ) {
        self.len += 1;
        self.body_bytes += stamp.body_bytes(message.len());
        holdings.kept_in_memory += 1;
        holdings.memory_used += memory_cost(&message);
        self.in_memory_bytes += memory_cost(&message);
        let order = (holdings.store.end(), holdings.kept_in_memory);
        let track = self.track_for_arrival(level, &holdings.store);
        track.in_memory.push_back(InMemory { order, stamp, level, message });
    }

    /// Counts in a message, and returns the lane that the caller has to append it to.
    #[inline]
    pub fn push_stored(
        &mut self,
        size: usize,
        (level, stamp): (Level, Stamp),
        is_durable: bool,
        store: &Store,
    ) -> LaneId {
        self.len += 1;
        self.body_bytes += stamp.body_bytes(size);
        let cursor = &mut self.track_for_arrival(level, store).lanes[usize::from(!is_durable)];
        cursor.note_appended(size);
        cursor.lane()
    }

    #[inline]
    fn front_of(&mut self, level: Level, store: &mut Store) -> Result<Option<Front>, Miss> {
        Ok(self.track(level).first(store)?.map(|Head { item, redelivered, source, .. }| Front {
            expiry_ms: item.expiry_ms(self.max_age_ms),
            item,
            redelivered,
            track: level,
            source,
        }))
    }

    fn priority_of(&self, level: Level, source: Source) -> u8 {
        let goes_first = self.turn.is_some() && source == Source::Returned;
        if goes_first { u8::MAX } else { level.priority() }
    }

    /// Looks at several stale tracks before it reports a miss, so that their reads overlap.
    fn heads(&mut self, store: &mut Store) -> Result<&Heads, Miss> {
        let mut others = self.others.take().expect("there are several tracks");
        let ((tracks, heads), mut missed) = (&mut *others, None);
        let mut still_stale = Vec::new();
        while still_stale.len() < HEAD_FETCHES_MAX
            && let Some(level) = heads.stale.pop_first()
        {
            match tracks.get_mut(&level).unwrap_or(&mut self.plain).first(store) {
                Ok(Some(Head { item, order, source, .. })) => {
                    let priority = self.priority_of(level, source);
                    heads.set(level, (Reverse(priority), order), item.expiry_ms(self.max_age_ms));
                }
                Ok(None) => {}
                Err(miss) => {
                    still_stale.push(level);
                    if !matches!(missed, Some(Miss::Unreadable(_))) {
                        missed = Some(miss);
                    }
                }
            }
        }
        heads.stale.extend(still_stale);
        let others = self.others.insert(others);
        missed.map_or(Ok(&others.1), Err)
    }

    /// The durable lane's cursor, if all that waits is there and never expires. Most queues are like
    /// that, and taking from it directly spares them the merging.
    #[inline]
    pub fn only_lane(&mut self) -> Option<&mut Cursor> {
        let is_simple = self.is_simple();
        let cursor = &mut self.plain.lanes[0];
        (is_simple && cursor.waiting() == self.len).then_some(cursor)
    }

    /// Likewise takes out the next message, if all that wait are in memory.
    #[inline]
    pub fn take_if_all_in_memory(&mut self) -> Option<Item> {
        let are_all = self.is_simple() && self.plain.in_memory.len() as u64 == self.len;
        let kept = are_all.then(|| self.plain.take_from_memory())??;
        self.len -= 1;
        self.in_memory_bytes -= memory_cost(&kept.message);
        self.body_bytes -= kept.stamp.body_bytes(kept.message.len());
        Some(Item::InMemory(kept))
    }

    #[inline]
    fn is_simple(&self) -> bool {
        self.others.is_none() && self.max_age_ms.is_none() && self.turn.is_none()
    }

    /// Takes out the next message of `only_lane`.
    #[inline]
    pub fn take_from_only_lane(&mut self, item: &Item) {
        self.len -= 1;
        if self.plain.take(item, Source::Lane(0)) {
            self.body_bytes -= item.body_bytes();
        }
    }

    /// The message whose turn it is.
    #[inline]
    pub fn front(&mut self, store: &mut Store) -> Result<Option<Front>, Miss> {
        if self.others.is_none() {
            return self.front_of(Level::PLAIN, store);
        }
        let wants_oldest = self.turn == Some(FAIR_CYCLE - 1);
        let heads = self.heads(store)?;
        let Some(((Reverse(priority), order), level)) = heads.first_up_to(u8::MAX) else {
            return Ok(None);
        };
        let is_older = |(rank, _): &(heads::Rank, Level)| rank.1 < order;
        let passed_over = heads.first_up_to(0).filter(is_older);
        let passed_over = passed_over.filter(|_| wants_oldest && priority < u8::MAX);
        self.front_of(passed_over.map_or(level, |(_, level)| level), store)
    }

    /// The message that expires next.
    #[inline]
    pub fn first_to_expire(&mut self, store: &mut Store) -> Result<Option<Front>, Miss> {
        let level = match self.others {
            None => self.max_age_ms.map(|_| Level::PLAIN),
            Some(_) => self.heads(store)?.first_to_expire(),
        };
        level.map_or(Ok(None), |level| self.front_of(level, store))
    }

    pub fn oldest_arrival_ms(&mut self, store: &mut Store) -> Result<Option<u64>, Miss> {
        let level = match self.others {
            None => Level::PLAIN,
            Some(_) => self.heads(store)?.oldest().unwrap_or_default(),
        };
        Ok(self.front_of(level, store)?.map(|front| front.item.arrival_ms()))
    }

    /// Whether its TTL is 0, so that it may only go to a consumer that is ready for it.
    pub fn is_for_now_only(&self, front: &Front) -> bool {
        !front.redelivered
            && [self.max_age_ms, front.item.level().shortest_ttl_ms()].contains(&Some(0))
    }

    /// Takes out a message that has just been returned as a `Front`.
    #[inline]
    pub fn take(&mut self, Front { item, track, source, expiry_ms, .. }: Front) -> Item {
        self.len -= 1;
        if let Some(expiry_ms) = expiry_ms {
            self.forget_expiry(expiry_ms, track, source);
        }
        if self.track_to_change(track).take(&item, source) {
            self.body_bytes -= item.body_bytes();
        }
        if let (Item::InMemory(kept), Source::Memory) = (&item, source) {
            self.in_memory_bytes -= memory_cost(&kept.message);
        }
        if let Some(turn) = self.turn.as_mut().filter(|_| source != Source::Returned) {
            *turn = (*turn + 1) % FAIR_CYCLE;
        }
        item
    }

    /// Removes every waiting message. Those that consumers hold stay.
    pub fn purge(&mut self, holdings: &mut Holdings) {
        self.tracks().for_each(|track| track.purge(holdings));
        self.given_back_by_expiry.clear();
        self.forget_heads();
        (self.len, self.body_bytes, self.turn) = (0, 0, self.turn.map(|_| 0));
        holdings.memory_used -= std::mem::take(&mut self.in_memory_bytes);
    }

    pub fn destroy(mut self, holdings: &mut Holdings) {
        for track in self.tracks() {
            track.take_given_back().for_each(|item| holdings.forget(&item));
            track.lanes.iter().for_each(|cursor| holdings.store.drop_lane(cursor.lane()));
        }
        holdings.memory_used -= self.in_memory_bytes;
    }

    pub fn stream_offsets(&self, store: &Store) -> Range<u64> {
        store.numbers_ahead(&self.plain.lanes[0])
    }

    /// Of a stream.
    pub fn stored_bytes(&self) -> u64 {
        self.plain.lanes[0].waiting_bytes()
    }

    /// Adds up the bodies that were stored before the start.
    pub fn measure(&mut self, store: &mut Store) -> Result<(), Miss> {
        if self.is_measured {
            return Ok(());
        }
        let mut found = 0;
        let measured = self.tracks().try_for_each(|track| track.measure(store, &mut found));
        self.body_bytes += found;
        self.is_measured = measured.is_ok();
        measured
    }

    /// At the start, takes out the messages that open rounds hold. Those between them were in flight
    /// too, and count as given back. Parks.
    pub fn withhold(
        &mut self,
        held: &BTreeSet<(LaneId, u64)>,
        store: &mut Store,
    ) -> Result<(), StoreError> {
        let mut between = Vec::new();
        for &(lane, number) in held {
            let level = Level(lane.level());
            while let Some(front) = store.wait_for(|store| self.front_of(level, store))? {
                match self.take(front) {
                    Item::Stored(stored) if stored.number == number => break,
                    item => between.push(item),
                }
            }
        }
        between.into_iter().for_each(|item| self.give_back(item));
        Ok(())
    }

    pub fn note_delivered(&mut self, store: &mut Store) {
        self.tracks().for_each(|track| store.note_delivered(&track.lanes[0]));
    }
}

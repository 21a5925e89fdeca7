//! The messages that wait in one queue: by priority, and then in the order they came.

mod heads;
mod memory;
mod requeued;
mod track;
mod walk;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::Bytes;

pub use memory::Memory;
pub use walk::{Sight, Walk};

use crate::broker::env::{Batch, StoreKey};
use crate::model::{InMemory, Item, Level, Order, Stamp};
use crate::store::{Cursor, Id, LaneId, Miss, StoreError};
use heads::Heads;
use track::{Head, Source, Track};

/// So that one idle queue does not push all others onto the disk.
const QUEUES_SHARING_MEMORY: usize = 4;
/// A quorum queue hands out its oldest message every third time, whatever its priority.
const FAIR_CYCLE: u8 = 3;
/// Tracks whose heads are fetched at once. Each fetch that ends has the rest looked at again.
const HEAD_FETCHES_MAX: usize = 16;
/// With this many tracks, the marks of the next so many move together.
const TRACKS_MARKED_AHEAD: Range<usize> = 16..256;

/// The first message of a track.
pub struct Front {
    pub item: Item,
    pub redelivered: bool,
    /// In milliseconds since 1970.
    pub expiry_ms: Option<u64>,
    track: Level,
    source: Source,
}

pub struct Backlog {
    queue: Id,
    plain: Track,
    /// Only in a queue that has messages with a priority or a TTL. A track stays while any of its
    /// stored messages are in flight, as its cursors know which those are.
    others: Option<Box<(BTreeMap<Level, Track>, Heads)>>,
    len: u64,
    in_memory_bytes: usize,
    /// It leaves out what was stored before the start, until `measure` has succeeded.
    pub body_bytes: u64,
    is_measured: bool,
    max_age_ms: Option<u64>,
    /// In a quorum queue, the place in the `FAIR_CYCLE`.
    fair_place: Option<u8>,
    /// A quorum queue hands out what was requeued before all else, in the order it came back.
    requeues: u64,
    /// That is not the order in which they expire, so this lists them by expiry, with where each is.
    requeued_by_expiry: BTreeSet<(u64, Level, Order)>,
}

impl Backlog {
    /// With the store's plain messages for `queue`. Call `reopen` for its other lanes.
    pub fn open(queue: Id, is_quorum: bool, batch: &Batch) -> Backlog {
        let plain = Track::open(queue, Level::PLAIN, batch);
        Backlog {
            queue,
            len: plain.lanes[0].waiting(),
            plain,
            others: None,
            in_memory_bytes: 0,
            body_bytes: 0,
            is_measured: false,
            max_age_ms: None,
            fair_place: is_quorum.then_some(0),
            requeues: 0,
            requeued_by_expiry: BTreeSet::new(),
        }
    }

    pub fn reopen(&mut self, lane: LaneId, batch: &Batch) {
        self.track_for_arrival(Level(lane.level()), batch);
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn set_max_age(&mut self, max_age_ms: Option<u64>) {
        if std::mem::replace(&mut self.max_age_ms, max_age_ms) != max_age_ms {
            self.forget_heads();
            self.sort_requeued();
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
    fn track_for_arrival(&mut self, level: Level, batch: &Batch) -> &mut Track {
        if level != Level::PLAIN || self.others.is_some() {
            let (tracks, heads) = &mut **self.others.get_or_insert_default();
            if level != Level::PLAIN && !tracks.contains_key(&level) {
                let track = Track::open(self.queue, level, batch);
                self.len += track.lanes[0].waiting();
                tracks.insert(level, track);
                heads.appended(Level::PLAIN);
            }
            heads.appended(level);
        }
        self.track(level)
    }

    /// `copies` is how many queues are about to get the message.
    pub fn has_memory_for(&self, message: &[u8], copies: usize, memory: &Memory) -> bool {
        memory.has_room_for(message, copies)
            && self.in_memory_bytes + InMemory::cost(message)
                <= memory.bytes_max / QUEUES_SHARING_MEMORY
    }

    pub fn push_in_memory(
        &mut self,
        message: Bytes,
        (level, stamp): (Level, Stamp),
        memory: &mut Memory,
        batch: &Batch,
    ) {
        self.len += 1;
        self.body_bytes += stamp.body_bytes(message.len());
        memory.arrivals += 1;
        memory.used_bytes += InMemory::cost(&message);
        self.in_memory_bytes += InMemory::cost(&message);
        let order = (batch.end(), memory.arrivals);
        let track = self.track_for_arrival(level, batch);
        track.in_memory.push_back(InMemory { order, stamp, level, requeues: 0, message });
    }

    /// Counts in a message, and returns the lane that the caller has to append it to.
    #[inline]
    pub fn push_stored(
        &mut self,
        size: usize,
        (level, stamp): (Level, Stamp),
        is_durable: bool,
        batch: &Batch,
    ) -> LaneId {
        self.len += 1;
        self.body_bytes += stamp.body_bytes(size);
        let cursor = &mut self.track_for_arrival(level, batch).lanes[usize::from(!is_durable)];
        cursor.note_appended(size);
        cursor.lane()
    }

    #[inline]
    fn front_of(&mut self, level: Level, batch: &mut Batch) -> Result<Option<Front>, Miss> {
        Ok(self.track(level).first(batch)?.map(|Head { item, redelivered, source, .. }| Front {
            expiry_ms: item.expiry_ms(self.max_age_ms),
            item,
            redelivered,
            track: level,
            source,
        }))
    }

    fn priority_of(&self, level: Level, source: Source) -> u8 {
        let goes_first = self.fair_place.is_some() && source == Source::Requeued;
        if goes_first { u8::MAX } else { level.priority() }
    }

    /// Looks at several stale tracks before it reports a miss, so that their reads overlap.
    fn heads(&mut self, batch: &mut Batch) -> Result<&Heads, Miss> {
        let mut others = self.others.take().expect("there are several tracks");
        let ((tracks, heads), mut missed) = (&mut *others, None);
        let mut still_stale = Vec::new();
        while still_stale.len() < HEAD_FETCHES_MAX
            && let Some(level) = heads.stale.pop_first()
        {
            match tracks.get_mut(&level).unwrap_or(&mut self.plain).first(batch) {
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
    pub fn take_if_all_in_memory(&mut self) -> Option<InMemory> {
        let are_all = self.is_simple() && self.plain.in_memory.len() as u64 == self.len;
        let kept = are_all.then(|| self.plain.take_from_memory())??;
        self.len -= 1;
        self.in_memory_bytes -= InMemory::cost(&kept.message);
        self.body_bytes -= kept.stamp.body_bytes(kept.message.len());
        Some(kept)
    }

    #[inline]
    fn is_simple(&self) -> bool {
        self.others.is_none() && self.max_age_ms.is_none() && self.fair_place.is_none()
    }

    /// Takes out the next message of `only_lane`.
    #[inline]
    pub fn take_from_only_lane(&mut self, item: &Item) {
        self.len -= 1;
        if self.plain.take(item, Source::Lane(0)) {
            self.body_bytes -= item.body_bytes();
        }
    }

    /// The message that goes next.
    #[inline]
    pub fn front(&mut self, batch: &mut Batch) -> Result<Option<Front>, Miss> {
        if self.others.is_none() {
            return self.front_of(Level::PLAIN, batch);
        }
        let wants_oldest = self.fair_place == Some(FAIR_CYCLE - 1);
        let heads = self.heads(batch)?;
        let Some(((Reverse(priority), order), level)) = heads.first_up_to(u8::MAX) else {
            return Ok(None);
        };
        let is_older = |(rank, _): &(heads::Rank, Level)| rank.1 < order;
        let passed_over = heads.first_up_to(0).filter(is_older);
        let passed_over = passed_over.filter(|_| wants_oldest && priority < u8::MAX);
        self.front_of(passed_over.map_or(level, |(_, level)| level), batch)
    }

    /// For when the front has to wait for its lane's mark. With many tracks, most of the next messages
    /// would each wait for a sync of their own. Returns how many it has looked at.
    pub fn expect_deliveries(&mut self, batch: &mut Batch) -> usize {
        let Some((tracks, heads)) = self.others.as_deref_mut() else { return 0 };
        if heads.levels().len() < TRACKS_MARKED_AHEAD.start {
            return 0;
        }
        for level in heads.levels().take(TRACKS_MARKED_AHEAD.end) {
            let track = tracks.get_mut(&level).unwrap_or(&mut self.plain);
            if let Ok(Some(stored)) = batch.peek(&mut track.lanes[0]) {
                batch.expect_delivery(&stored);
            }
        }
        heads.levels().len().min(TRACKS_MARKED_AHEAD.end)
    }

    /// The message that expires next.
    #[inline]
    pub fn first_to_expire(&mut self, batch: &mut Batch) -> Result<Option<Front>, Miss> {
        let level = match self.others {
            None => self.max_age_ms.map(|_| Level::PLAIN),
            Some(_) => self.heads(batch)?.first_to_expire(),
        };
        level.map_or(Ok(None), |level| self.front_of(level, batch))
    }

    pub fn oldest_arrival_ms(&mut self, batch: &mut Batch) -> Result<Option<u64>, Miss> {
        let level = match self.others {
            None => Level::PLAIN,
            Some(_) => self.heads(batch)?.oldest().unwrap_or_default(),
        };
        Ok(self.front_of(level, batch)?.map(|front| front.item.arrival_ms()))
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
            self.in_memory_bytes -= InMemory::cost(&kept.message);
        }
        if let Some(place) = self.fair_place.as_mut().filter(|_| source != Source::Requeued) {
            *place = (*place + 1) % FAIR_CYCLE;
        }
        item
    }

    /// Removes every waiting message. Those that consumers hold stay.
    pub fn purge(&mut self, memory: &mut Memory, batch: &mut Batch) {
        self.tracks().for_each(|track| track.purge(memory, batch));
        self.requeued_by_expiry.clear();
        self.forget_heads();
        (self.len, self.body_bytes, self.fair_place) = (0, 0, self.fair_place.map(|_| 0));
        memory.used_bytes -= std::mem::take(&mut self.in_memory_bytes);
    }

    pub fn destroy(mut self, memory: &mut Memory, batch: &mut Batch) {
        for track in self.tracks() {
            track.take_requeued().for_each(|item| memory.forget(&item));
            track.lanes.iter().for_each(|cursor| batch.drop_lane(cursor.lane()));
        }
        batch.drop_retired_lanes(self.queue);
        memory.used_bytes -= self.in_memory_bytes;
    }

    /// Closes empty tracks, and frees spare buffers. Returns how many tracks it has looked at.
    pub fn tidy(&mut self, batch: &mut Batch) -> usize {
        self.plain.tidy(batch);
        let Some((tracks, heads)) = self.others.as_deref_mut() else { return 1 };
        let count = 1 + tracks.len();
        for (level, _) in tracks.extract_if(.., |_, track| track.tidy(batch)) {
            heads.forget(level);
        }
        self.others.take_if(|others| others.0.is_empty());
        count
    }

    pub fn stream_offsets(&self, batch: &Batch) -> Range<u64> {
        batch.numbers_ahead(&self.plain.lanes[0])
    }

    /// Of a stream.
    pub fn stored_bytes(&self) -> u64 {
        self.plain.lanes[0].waiting_bytes()
    }

    /// Adds up the bodies that were stored before the start.
    #[inline]
    pub fn measure(&mut self, batch: &mut Batch) -> Result<(), Miss> {
        if self.is_measured {
            return Ok(());
        }
        let mut found = 0;
        let measured = self.tracks().try_for_each(|track| track.measure(batch, &mut found));
        self.body_bytes += found;
        self.is_measured = measured.is_ok();
        measured
    }

    /// At the start, takes out the messages that open rounds hold. Those between them were in flight
    /// too, and count as requeued. Returns the size of the bodies that are held. Parks.
    pub fn withhold(
        &mut self,
        held: &BTreeSet<(LaneId, u64)>,
        batch: &mut Batch,
        key: &StoreKey,
    ) -> Result<u64, StoreError> {
        let (mut between, mut bytes) = (Vec::new(), 0);
        for &(lane, number) in held {
            let level = Level(lane.level());
            while let Some(front) = batch.wait_for(key, |batch| self.front_of(level, batch))? {
                match self.take(front) {
                    item @ Item::Stored(stored) if stored.number == number => {
                        bytes += item.body_bytes();
                        break;
                    }
                    item => between.push(item),
                }
            }
        }
        between.into_iter().for_each(|item| self.requeue(item, batch));
        Ok(bytes)
    }

    /// Returns what its messages take of the memory for transient ones.
    pub fn check_invariants(&self) -> usize {
        let (mut len, mut in_memory_bytes, mut requeued_bytes) = (0, 0, 0);
        let others = self.others.iter().flat_map(|others| others.0.values());
        for Track { requeued, sent_back, lanes, in_memory, .. } in others.chain([&self.plain]) {
            len += (requeued.len() + sent_back.len() + in_memory.len()) as u64;
            len += lanes[0].waiting() + lanes[1].waiting();
            in_memory_bytes +=
                in_memory.iter().map(|it| InMemory::cost(&it.message)).sum::<usize>();
            requeued_bytes +=
                requeued.values().chain(sent_back.values()).map(Item::memory_bytes).sum::<usize>();
        }
        assert_eq!((self.len, self.in_memory_bytes), (len, in_memory_bytes));
        assert!(len > 0 || (self.body_bytes == 0 && self.requeued_by_expiry.is_empty()));
        in_memory_bytes + requeued_bytes
    }
}

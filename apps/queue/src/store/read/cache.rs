//! The only place where stored messages are in memory: batches just written, and pages read back.
//! Each kind has half of the budget, and its oldest go first.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Deref;
use std::time::{Duration, Instant};

use bytes::Bytes;
use plainsail::sync::Sender;
use plainsail::time;

use super::fetch::{FETCHERS, Fetch, Outcome, Page, PageKey};
use crate::store::catalog::Catalog;
use crate::store::files::error::StoreError;
use crate::store::format::CHECKSUM_BYTES;
use crate::store::format::address::{Entry, IdMap, LaneId, Position, Stored};

/// A miss reads little, as many lanes may share the cache. Reading on doubles the next page.
const PAGE_MESSAGES_MIN: u64 = 16;
const PAGE_MESSAGES_MAX: u64 = 4096;
const PAGES_IN_BUDGET: usize = 16;
/// What keeping a batch or a page costs besides its bytes.
const BOOKKEEPING_BYTES: usize = 128;
/// After this, a read that failed says nothing about the next.
const FAILURE_LIFETIME: Duration = Duration::from_secs(1);

/// A message's bytes, in the cache.
#[derive(Clone, Copy)]
pub struct Loaded<'a> {
    block: &'a Bytes,
    bytes: &'a [u8],
}

impl<'a> Loaded<'a> {
    /// For a message that is in memory by itself.
    pub fn whole(message: &'a Bytes) -> Self {
        Loaded { block: message, bytes: message }
    }

    /// A handle on part of the message. It keeps the whole block in memory, so copy small parts.
    pub fn share(&self, part: &[u8]) -> Bytes {
        self.block.slice_ref(part)
    }

    fn frame_at(block: &'a Bytes, start: usize, size: u32) -> Self {
        Loaded { block, bytes: &block[start + CHECKSUM_BYTES..][..size as usize] }
    }
}

impl Deref for Loaded<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.bytes
    }
}

/// Why a message cannot be had now.
#[derive(Debug)]
pub enum Miss {
    /// It is not synced yet.
    Unsynced,
    /// It is being read from disk.
    Fetching,
    /// It could not be read. It stays in its lane, and the next request tries again.
    Unreadable(Box<StoreError>),
}

pub struct Cache {
    half_budget: usize,
    batches: VecDeque<(Position, Bytes)>,
    batch_bytes: usize,
    pages: BTreeMap<PageKey, Page>,
    page_order: VecDeque<PageKey>,
    page_bytes: usize,
    fetches: Sender<Fetch>,
    /// Queued or running, and whether somebody is waiting for it.
    requested: IdMap<PageKey, bool>,
    queued: VecDeque<Fetch>,
    running: usize,
    /// A fetch can fail only because its message was removed meanwhile, so a failure counts only
    /// when that very message is asked for again.
    failures: IdMap<PageKey, (StoreError, Instant)>,
}

impl Cache {
    pub fn new(budget_bytes: usize, fetches: Sender<Fetch>) -> Cache {
        Cache {
            half_budget: budget_bytes / 2,
            batches: VecDeque::new(),
            batch_bytes: 0,
            pages: BTreeMap::new(),
            page_order: VecDeque::new(),
            page_bytes: 0,
            fetches,
            requested: IdMap::default(),
            queued: VecDeque::new(),
            running: 0,
            failures: IdMap::default(),
        }
    }

    pub fn add_batch(&mut self, start: Position, batch: Bytes) {
        self.batch_bytes += batch.len() + BOOKKEEPING_BYTES;
        self.batches.push_back((start, batch));
    }

    /// `message` must be live and synced.
    #[inline]
    pub fn read(&mut self, catalog: &Catalog, message: &Stored) -> Result<Loaded<'_>, Miss> {
        if self.has_batch_of(message.position) {
            let is_later = |&(start, _): &(Position, Bytes)| start > message.position;
            let recent = self.batches.iter().rev().take(4).position(|batch| !is_later(batch));
            let index = match recent {
                Some(age) => self.batches.len() - 1 - age,
                None => self.batches.partition_point(|batch| !is_later(batch)) - 1,
            };
            let (start, batch) = &self.batches[index];
            let at = (message.position.offset() - start.offset()) as usize;
            return Ok(Loaded::frame_at(batch, at, message.size));
        }

        let Some((key, page)) = self.page_with(message.lane, message.number) else {
            return Err(self.demand(catalog, message.lane, message.number));
        };
        let (index, length) = (message.number - key.1, page.entries.len() as u64);
        let (start, key) = (page.starts[index as usize] as usize, *key);
        if index == 0 {
            self.read_ahead(catalog, message.lane, key.1 + length, length * 2);
        }
        Ok(Loaded::frame_at(&self.pages[&key].frames, start, message.size))
    }

    /// Batches leave in order, so every message from the oldest batch on is here.
    fn has_batch_of(&self, position: Position) -> bool {
        self.batches.front().is_some_and(|(start, _)| *start <= position)
    }

    /// The index entries from a live message on, as far as one page goes.
    pub fn entries(
        &mut self,
        catalog: &Catalog,
        lane: LaneId,
        first: u64,
    ) -> Result<&[Entry], Miss> {
        match self.page_with(lane, first) {
            Some((&key, _)) => Ok(&self.pages[&key].entries[(first - key.1) as usize..]),
            None => Err(self.demand(catalog, lane, first)),
        }
    }

    fn page_with(&self, lane: LaneId, number: u64) -> Option<(&PageKey, &Page)> {
        let (key, page) = self.pages.range(..=(lane, number)).next_back()?;
        (key.0 == lane && number - key.1 < page.entries.len() as u64).then_some((key, page))
    }

    fn demand(&mut self, catalog: &Catalog, lane: LaneId, number: u64) -> Miss {
        if let Some((error, when)) = self.failures.remove(&(lane, number))
            && time::now() - when < FAILURE_LIFETIME
        {
            return Miss::Unreadable(error.into());
        }
        if self.requested.insert((lane, number), true).is_none() {
            self.request(self.plan(catalog, lane, number, PAGE_MESSAGES_MIN).expect("it is live"));
        }
        Miss::Fetching
    }

    fn read_ahead(&mut self, catalog: &Catalog, lane: LaneId, from: u64, count: u64) {
        let Some((live, run)) = catalog.lanes[&lane].next_live(from) else { return };
        let is_recent = run.entries(live.start..live.start + 1).is_some_and(|first| {
            self.batches.is_empty()
                || self.has_batch_of(Position::new(run.segment, first[0].offset))
        });
        if !is_recent
            && self.queued.is_empty()
            && self.page_with(lane, live.start).is_none()
            && !self.requested.contains_key(&(lane, live.start))
        {
            self.requested.insert((lane, live.start), false);
            self.request(self.plan(catalog, lane, live.start, count).expect("it is live"));
        }
    }

    fn plan(&self, catalog: &Catalog, lane: LaneId, from: u64, count: u64) -> Option<Fetch> {
        let (live, run) = catalog.lanes.get(&lane)?.next_live(from)?;
        let count = count.clamp(PAGE_MESSAGES_MIN, PAGE_MESSAGES_MAX).min(live.end - live.start);
        Some(Fetch {
            key: (lane, live.start),
            segment: run.segment,
            count,
            bytes_max: (self.half_budget / PAGES_IN_BUDGET) as u64,
            entries: run.entries(live.start..live.start + count).map(<[Entry]>::to_vec),
        })
    }

    fn request(&mut self, fetch: Fetch) {
        self.queued.push_back(fetch);
        self.start_fetches();
    }

    fn start_fetches(&mut self) {
        while self.running < FETCHERS
            && let Some(fetch) = self.queued.pop_front()
        {
            self.running += 1;
            // Fetchers that are gone have reported why.
            let _ = self.fetches.try_send(fetch);
        }
    }

    /// Returns the lane that it was for.
    pub fn fetched(&mut self, Outcome { key, page }: Outcome) -> LaneId {
        self.running -= 1;
        self.start_fetches();
        let is_awaited = self.requested.remove(&key) == Some(true);
        match page {
            Ok(page) => {
                self.page_bytes += page_cost(&page);
                match self.pages.insert(key, page) {
                    Some(replaced) => self.page_bytes -= page_cost(&replaced),
                    None => self.page_order.push_back(key),
                }
            }
            Err(error) if is_awaited => {
                let now = time::now();
                self.failures.retain(|_, (_, when)| now - *when < FAILURE_LIFETIME);
                self.failures.insert(key, (error, now));
            }
            Err(_) => {}
        }
        key.0
    }

    pub fn trim(&mut self) {
        while self.batch_bytes > self.half_budget
            && let Some((_, batch)) = self.batches.pop_front()
        {
            self.batch_bytes -= batch.len() + BOOKKEEPING_BYTES;
        }
        while self.page_bytes > self.half_budget
            && let Some(page) = self.page_order.pop_front().and_then(|key| self.pages.remove(&key))
        {
            self.page_bytes -= page_cost(&page);
        }
    }
}

fn page_cost(page: &Page) -> usize {
    page.frames.len() + page.entries.len() * (size_of::<Entry>() + 4) + BOOKKEEPING_BYTES
}

//! The only place where stored messages are in memory: batches just written, pages read back, and
//! large messages on loan. Batches and pages each have half of the budget.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use plainsail::sync::Sender;
use plainsail::time;

use super::fetch::{Content, FETCHERS, Fetch, Outcome, PageKey, Wanted};
use super::loaded::Loaded;
use super::loans::{Found, LARGE_BYTES, Loans};
use super::pages::{Pages, Successor};
use crate::store::catalog::Catalog;
use crate::store::files::error::StoreError;
use crate::store::files::space::Space;
use crate::store::format::CHECKSUM_BYTES;
use crate::store::format::address::{self, LaneId, Position, Row, Stored};
use crate::store::format::batch::Inset;

/// A miss reads little, as many lanes may share the cache. Reading on doubles the next page.
const FIRST_PAGE_BYTES: usize = 16 << 10;
const PAGE_ROWS_MIN: usize = 64;
const PAGE_ROWS_MAX: usize = 4096;
const PAGES_IN_BUDGET: usize = 16;
/// With more readers than this the disk is busy anyway, and nothing is read ahead.
const READING_AHEAD_MAX: usize = 32;
/// Loans may take this many halves of the budget.
const HALF_BUDGETS_ON_LOAN: usize = 10;
/// Reads wait while this much, or half the budget if that is more, has not been collected.
const UNCOLLECTED_BYTES_MAX: usize = 1 << 20;
/// What keeping a batch costs besides its bytes.
const BOOKKEEPING_BYTES: usize = 128;
/// After this, a read that failed says nothing about the next.
const FAILURE_LIFETIME: Duration = Duration::from_secs(1);
/// All who waited for the read hear of its failure. Were it told once, the same one could take it each
/// time, and leave another to try for ever.
const FAILURE_ECHO: Duration = Duration::from_millis(20);

/// Why a message cannot be had now.
#[derive(Debug)]
pub enum Miss {
    /// It is not synced yet.
    Unsynced,
    /// It is being read from disk, or waits for memory to be read into.
    Fetching,
    /// It could not be read. It stays in its lane, and a later request tries again.
    Unreadable(Arc<StoreError>),
}

/// A fetch that is queued or running.
struct Request {
    /// Somebody has missed it, so it is not only read ahead.
    is_awaited: bool,
    planned_bytes: usize,
    /// For a large message.
    loan: Option<Position>,
}

pub struct Cache {
    half_budget: usize,
    /// One with insets is here in parts.
    batches: VecDeque<(Position, Bytes)>,
    batch_bytes: usize,
    pages: Pages,
    loans: Loans,
    fetches: Sender<Fetch>,
    requested: BTreeMap<PageKey, Request>,
    /// For rows, which are small and never wait for memory, and for messages.
    queued: [VecDeque<Fetch>; 2],
    running: usize,
    /// A fetch can fail only because its message was removed meanwhile, so a failure counts only
    /// when that very message is asked for again. Each has the time at which it lapses.
    failures: BTreeMap<PageKey, (Arc<StoreError>, Instant)>,
    has_failed: bool,
}

impl Cache {
    pub fn new(budget_bytes: usize, fetches: Sender<Fetch>, space: Arc<Space>) -> Cache {
        Cache {
            half_budget: budget_bytes / 2,
            batches: VecDeque::new(),
            batch_bytes: 0,
            pages: Pages::new(time::now()),
            loans: Loans::new(budget_bytes / 2 * HALF_BUDGETS_ON_LOAN, space),
            fetches,
            requested: BTreeMap::new(),
            queued: Default::default(),
            running: 0,
            failures: BTreeMap::new(),
            has_failed: false,
        }
    }

    pub fn add_batch(&mut self, mut start: Position, batch: Bytes, insets: Vec<Inset>) {
        let mut add = |part: Bytes| {
            let next = start.plus(part.len());
            self.batch_bytes += part.len() + BOOKKEEPING_BYTES;
            self.batches.push_back((std::mem::replace(&mut start, next), part));
        };
        let mut from = 0;
        for Inset { at, message } in insets {
            add(batch.slice(std::mem::replace(&mut from, at)..at));
            add(message);
        }
        add(batch.slice(from..));
    }

    /// `message` must be live and synced.
    #[inline]
    pub fn read(&mut self, catalog: &Catalog, message: &Stored) -> Result<Loaded<'_>, Miss> {
        if message.size as usize >= LARGE_BYTES {
            return self.borrow(message);
        }
        if self.has_batch_of(message.position) {
            return Ok(self.read_from_batch(message));
        }
        let wanted =
            PageKey { content: Content::Messages, lane: message.lane, first: message.number };
        let Some((key, index)) = self.pages.find(wanted) else {
            return Err(self.demand(catalog, wanted, message.position.segment()));
        };
        self.touch(catalog, key, index);
        let page = self.pages.get(key);
        Ok(Loaded::within(&page.frames, page.starts[index] as usize + CHECKSUM_BYTES, message.size))
    }

    /// Batches leave in order, so every message from the oldest batch on is here.
    fn has_batch_of(&self, position: Position) -> bool {
        self.batches.front().is_some_and(|(start, _)| *start <= position)
    }

    #[inline]
    fn read_from_batch(&self, message: &Stored) -> Loaded<'_> {
        let position = message.position.plus(CHECKSUM_BYTES);
        let is_later = |&(start, _): &(Position, Bytes)| start > position;
        let recent = self.batches.iter().rev().take(4).position(|batch| !is_later(batch));
        let index = match recent {
            Some(age) => self.batches.len() - 1 - age,
            None => self.batches.partition_point(|batch| !is_later(batch)) - 1,
        };
        let (start, batch) = &self.batches[index];
        Loaded::within(batch, (position.offset() - start.offset()) as usize, message.size)
    }

    fn borrow(&mut self, message: &Stored) -> Result<Loaded<'_>, Miss> {
        let &Stored { lane, number, position, size, stamp } = message;
        let key = PageKey { content: Content::Large, lane, first: number };
        self.check_failure(key)?;
        match self.loans.ask(message) {
            Found::Here => Ok(self.loans.current()),
            Found::Later => Err(Miss::Fetching),
            Found::Admitted if self.has_batch_of(position) => {
                self.loans.supply(position, self.read_from_batch(message).to_bytes(), time::now());
                self.borrow(message)
            }
            Found::Admitted => {
                let entry = address::Entry { offset: position.offset(), size, stamp };
                let wanted = Wanted::Messages(vec![Row { number, entry }]);
                let request = Request { is_awaited: true, planned_bytes: 0, loan: Some(position) };
                self.request(Fetch { key, segment: position.segment(), wanted }, request);
                Err(Miss::Fetching)
            }
        }
    }

    /// Shows `each` up to `count` live messages of one segment, from number `from` on: at least one,
    /// if there is any. It reads nothing but the index.
    #[inline]
    pub fn list(
        &mut self,
        catalog: &Catalog,
        lane: LaneId,
        from: u64,
        count: usize,
        mut each: impl FnMut(Stored),
    ) -> Result<(), Miss> {
        let mut left = count;
        let shown = self.show_rows(catalog, lane, from, |segment, Row { number, entry }| {
            let position = Position::new(segment, entry.offset);
            each(Stored { lane, number, position, size: entry.size, stamp: entry.stamp });
            left -= 1;
            left > 0
        });
        shown.map_err(|(key, segment)| self.demand(catalog, key, segment))
    }

    /// Goes on while `wants_more` says so and rows are at hand. Fails with the page that it lacks, and
    /// that page's segment.
    #[inline]
    fn show_rows(
        &mut self,
        catalog: &Catalog,
        id: LaneId,
        from: u64,
        mut wants_more: impl FnMut(u32, Row) -> bool,
    ) -> Result<(), (PageKey, u32)> {
        let Some(lane) = catalog.lanes.get(&id) else { return Ok(()) };
        let Some((live, run)) = lane.next_live(from) else { return Ok(()) };
        let rest = live.end..run.numbers.end;
        let later = std::iter::once_with(|| lane.live_ranges(&rest)).flatten();
        let mut numbers = live.clone().chain(later.flatten());
        if let Some(entries) = run.entries(run.numbers.clone()) {
            let entry = |number| entries[(number - run.numbers.start) as usize];
            numbers.all(|number| wants_more(run.segment, Row { number, entry: entry(number) }));
            return Ok(());
        }

        let wanted = PageKey { content: Content::Rows, lane: id, first: live.start };
        let found = self.pages.find(wanted);
        let found =
            found.or_else(|| self.pages.find(PageKey { content: Content::Messages, ..wanted }));
        let (key, mut index) = found.ok_or((wanted, run.segment))?;
        let rows = &self.pages.get(key).rows;
        for number in numbers {
            let Some(skipped) = rows[index..].iter().position(|row| row.number == number) else {
                index = rows.len() - 1;
                break;
            };
            index += skipped;
            if !wants_more(run.segment, rows[index]) {
                break;
            }
        }
        if key.content == Content::Rows {
            self.touch(catalog, key, index);
        }
        Ok(())
    }

    fn touch(&mut self, catalog: &Catalog, key: PageKey, index: usize) {
        if let Some(successor) = self.pages.touch(key, index)
            && self.read_ahead(catalog, key, successor)
        {
            self.pages.note_successor(key);
        }
    }

    /// Returns false if it is worth trying again.
    fn read_ahead(&mut self, catalog: &Catalog, after: PageKey, successor: Successor) -> bool {
        let next = catalog.lanes[&after.lane].next_live(successor.from);
        let Some((live, run)) = next else { return true };
        let key = PageKey { first: live.start, ..after };
        let is_in_memory = run.entries(live.start..live.start + 1).is_some_and(|first| {
            key.content == Content::Rows
                || self.batches.is_empty()
                || self.has_batch_of(Position::new(run.segment, first[0].offset))
        });
        let is_crowded = self.pages.readers(key.content) + self.requested.len() > READING_AHEAD_MAX;
        if is_in_memory || is_crowded || self.pages.find(key).is_some() {
            return true;
        }
        self.plan(catalog, key, run.segment, Some(successor.after_bytes), false) == key
    }

    /// Whether a live message has ever been unreadable.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// The error of a [`Miss::Unreadable`], for a caller that gives up.
    pub fn take_failure(&mut self, error: Arc<StoreError>) -> StoreError {
        self.failures.clear();
        Arc::into_inner(error).expect("only the cache had another handle")
    }

    fn check_failure(&mut self, key: PageKey) -> Result<(), Miss> {
        match self.failures.get_mut(&key) {
            Some((error, lapses)) if time::now() < *lapses => {
                self.has_failed = true;
                *lapses = (time::now() + FAILURE_ECHO).min(*lapses);
                Err(Miss::Unreadable(error.clone()))
            }
            _ => Ok(()),
        }
    }

    #[cold]
    fn demand(&mut self, catalog: &Catalog, key: PageKey, segment: u32) -> Miss {
        let rows = PageKey { content: Content::Rows, ..key };
        if let Err(miss) = self.check_failure(key).and_then(|()| self.check_failure(rows)) {
            return miss;
        }
        self.plan(catalog, key, segment, self.pages.bytes_before(key), true);
        Miss::Fetching
    }

    /// Asks for the page, or first for its rows if those are not at hand. Returns which.
    fn plan(
        &mut self,
        catalog: &Catalog,
        key: PageKey,
        segment: u32,
        after_bytes: Option<usize>,
        is_awaited: bool,
    ) -> PageKey {
        if let Some(request) = self.requested.get_mut(&key) {
            request.is_awaited |= is_awaited;
            return key;
        }
        // Each reader has a page in use and one ahead, and leaves room for those of the others.
        let readers = self.pages.readers(key.content) + self.requested.len() + 1;
        let share = self.half_budget / (2 * readers).max(PAGES_IN_BUDGET);
        let doubled = after_bytes.map(|bytes| 2 * bytes);
        let (wanted, planned_bytes) = if key.content == Content::Rows {
            let count = doubled.unwrap_or(0).min(share / 4) / size_of::<Row>();
            let count = count.clamp(PAGE_ROWS_MIN, PAGE_ROWS_MAX);
            (Wanted::Rows(count as u64), count * size_of::<Row>())
        } else {
            let bytes = doubled.unwrap_or(FIRST_PAGE_BYTES).min(share);
            match self.choose_messages(catalog, key, bytes) {
                Ok(rows) if rows.is_empty() => return key,
                Ok(rows) => (Wanted::Messages(rows), bytes),
                Err((rows, _)) => {
                    let after_bytes = self.pages.bytes_before(rows);
                    return self.plan(catalog, rows, segment, after_bytes, is_awaited);
                }
            }
        };
        self.request(
            Fetch { key, segment, wanted },
            Request { is_awaited, planned_bytes, loan: None },
        );
        key
    }

    /// The first is chosen whatever its size, unless it is large.
    fn choose_messages(
        &mut self,
        catalog: &Catalog,
        key: PageKey,
        bytes_max: usize,
    ) -> Result<Vec<Row>, (PageKey, u32)> {
        let first_batch = self.batches.front().map(|&(start, _)| start);
        let (mut rows, mut bytes) = (Vec::new(), 0);
        self.show_rows(catalog, key.lane, key.first, |segment, row| {
            bytes += row.entry.size as usize + size_of::<Row>() + 2 * CHECKSUM_BYTES;
            let position = Position::new(segment, row.entry.offset);
            let is_chosen = (rows.is_empty() || bytes <= bytes_max)
                && (row.entry.size as usize) < LARGE_BYTES
                && first_batch.is_none_or(|start| position < start);
            rows.extend(is_chosen.then_some(row));
            is_chosen && rows.len() < PAGE_ROWS_MAX
        })?;
        Ok(rows)
    }

    fn request(&mut self, fetch: Fetch, request: Request) {
        self.requested.insert(fetch.key, request);
        self.queued[usize::from(fetch.key.content != Content::Rows)].push_back(fetch);
        self.start_fetches();
    }

    fn start_fetches(&mut self) {
        let has_room = self.pages.awaited_bytes() < self.half_budget.max(UNCOLLECTED_BYTES_MAX);
        let [rows, messages] = &mut self.queued;
        while self.running < FETCHERS
            && let Some(fetch) = rows.pop_front().or_else(|| messages.pop_front_if(|_| has_room))
        {
            self.running += 1;
            // Fetchers that are gone have reported why.
            let _ = self.fetches.try_send(fetch);
        }
    }

    /// Returns the lane that it was for.
    pub fn fetched(&mut self, Outcome { key, page }: Outcome) -> LaneId {
        let Request { is_awaited, planned_bytes, loan } =
            self.requested.remove(&key).expect("each fetch is reported once");
        let now = time::now();
        match (page, loan) {
            (Ok(page), None) => self.pages.insert(key, page, planned_bytes, is_awaited),
            (Ok(page), Some(position)) => {
                self.loans.supply(position, page.frames.slice(CHECKSUM_BYTES..), now)
            }
            (Err(error), _) => {
                if let Some(position) = loan {
                    self.loans.give_up(position);
                }
                self.failures.retain(|_, (_, lapses)| now < *lapses);
                let failure = (Arc::new(error), now + FAILURE_LIFETIME);
                self.failures.extend(is_awaited.then_some((key, failure)));
            }
        }
        self.running -= 1;
        self.start_fetches();
        key.lane
    }

    /// A lane that has waited for a loan.
    pub fn next_woken(&mut self) -> Option<LaneId> {
        self.loans.next_woken()
    }

    /// Whether anybody waits for something that only `trim` brings about.
    pub fn has_line(&self) -> bool {
        self.loans.has_line() || (self.running == 0 && !self.queued[1].is_empty())
    }

    pub fn trim(&mut self) {
        while self.batch_bytes > self.half_budget
            && let Some((_, batch)) = self.batches.pop_front()
        {
            self.batch_bytes -= batch.len() + BOOKKEEPING_BYTES;
        }
        if !self.pages.is_empty() || !self.loans.is_empty() {
            let now = time::now();
            self.pages.trim(self.half_budget, now);
            self.loans.trim(now);
            self.start_fetches();
        }
    }
}

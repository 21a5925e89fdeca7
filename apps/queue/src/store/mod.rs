//! One log for all queues. `docs/storage.md` describes the files.
//!
//! The store holds *definitions*, which are opaque bytes under an id, and *lanes*, which are
//! numbered sequences of messages. Its owner changes them through [`Store`], whose calls never
//! park: they update the catalog and add an operation to the open batch. Helper
//! coroutines do the I/O and report back with [`Event`]s.
//!
//! A batch takes effect whole or not at all, and ends only in [`Store::flush`] and
//! [`Store::end_batch_if_large`]. So whatever is done between two such calls is atomic.
//!
//! Imports go up this list:
//!
//! | Module | Job |
//! |---|---|
//! | `format` | Bytes and addresses. No I/O |
//! | `catalog` | What the operations of the log add up to. No I/O |
//! | `files` | The folder, its space, and each kind of file |
//! | `read` | Recovery, and reading messages back through the cache |
//! | `report`, `write` | The open batch, and the helpers that write, index and collect |
//! | [`Store`], `cursor`, `marks` | The owner's side |
//! | [`replica`] | The log of a node in a cluster |
//! | [`repair`] | Check, salvage and backup |

mod catalog;
mod cursor;
mod files;
mod format;
mod helpers;
mod marks;
mod read;
pub mod repair;
pub mod replica;
mod report;
mod write;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use plainsail::sync::{self, Receiver};

pub use cursor::Cursor;
pub use files::error::StoreError;
pub use format::address::{Id, LaneId, Position, Stored};
pub use read::cache::Miss;
pub use read::loaded::{Loaded, Parcel};
pub use read::loans::LARGE_BYTES;
pub use report::Event;
pub use write::journal::SyncPoint;

use catalog::Catalog;
use files::folder::{Folder, Name};
use files::space::Space;
use format::op::Op;
use helpers::Helpers;
use marks::Marks;
use read::cache::Cache;
use read::{fetch, recover};
use replica::Lease;
use report::Report;
use write::appender::Appender;
use write::gathering::Gathering;
use write::housekeeper::Housekeeper;
use write::journal::Journal;
use write::room::Room;
use write::writer;

/// Helpers park when this many of their reports are unread.
const EVENTS_MAX: usize = 64;
/// A single server syncs one batch at a time. A longer line would only keep a small message waiting.
const LINE_BYTES_MAX: usize = 6 << 20;
/// A checkpoint costs something for each lane, so a full index asks for one only after this much work.
const ENTRIES_PER_LANE_MIN: usize = 32;

/// Sizes that shape the store.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The log moves to a new file, and a checkpoint is written, after this much.
    pub segment_bytes: u32,
    /// Memory for messages just written or just read back.
    pub cache_bytes: usize,
    /// New messages wait while this much is accepted and not yet synced.
    pub unsynced_bytes_max: usize,
}

/// What an [`Event`] means for the store's owner.
pub enum Progress {
    /// More is synced, or there may be room for new messages.
    Log,
    /// A read from a lane of this owner has finished.
    Read(Id),
    /// Nothing to act on.
    None,
}

/// Why new messages have to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// The disk is full, but for the reserve.
    Disk,
    /// Too much is waiting to be synced.
    Memory,
}

/// The owner's side of the store.
pub struct Store {
    settings: Settings,
    catalog: Catalog,
    journal: Journal,
    cache: Cache,
    /// Neighbouring removals, which become one operation.
    removing: Option<Removal>,
    marks: Marks,
    room: Room,
    /// A checkpoint is on its way, so that garbage need not ask for another.
    checkpointing: bool,
    /// `None` on a single server.
    lease: Option<Lease>,
    gathering: Gathering,
    space: Arc<Space>,
    events: Receiver<Event>,
    _helpers: Helpers,
}

struct Removal {
    first: Stored,
    count: u32,
    bytes: u64,
}

impl Store {
    /// Locks the folder, creating it if need be, and recovers what is in it. Parks.
    pub fn open(path: &Path, mut settings: Settings) -> Result<Store, StoreError> {
        settings.unsynced_bytes_max = settings.unsynced_bytes_max.min(LINE_BYTES_MAX);
        let folder = Arc::new(Folder::lock(path)?);
        if folder.has(Name::Ledger)? {
            return Err(StoreError::InCluster(path.into()));
        }
        let (reports, events) = sync::channel(EVENTS_MAX);
        let space = Arc::new(Space::new(folder, settings.segment_bytes)?);
        let recovered = recover::recover(&space)?;
        space.measure_again()?;
        space.prepare_spare()?;

        let (journal, jobs) = Journal::new(Position::new(recovered.last_segment, u32::MAX));
        let (checkpoints, mut housekeeper) =
            Housekeeper::new(space.clone(), recovered.indexed_below, reports.clone());
        let appender = Appender::new(space.clone(), recovered.next_sequence, reports.clone());
        let mut helpers = Helpers::new(reports);
        helpers.start("log writer", move || writer::run(appender, &jobs, &checkpoints))?;
        helpers.start("housekeeper", move || housekeeper.run())?;
        let mut store =
            Store::assemble(settings, space, recovered.catalog, journal, events, helpers)?;
        // Never append after a tail that may be torn.
        store.roll();
        store.begin();
        store.sync()?;
        Ok(store)
    }

    /// Adds the readers to `helpers`, whose reports arrive in `events`.
    fn assemble(
        settings: Settings,
        space: Arc<Space>,
        catalog: Catalog,
        journal: Journal,
        events: Receiver<Event>,
        mut helpers: Helpers,
    ) -> Result<Store, StoreError> {
        let (fetches, wanted) = sync::channel(fetch::FETCHERS);
        for _ in 0..fetch::FETCHERS {
            let (space, wanted, reports) = (space.clone(), wanted.clone(), helpers.reports());
            let report = move |page| Ok(reports.send(Event(Report::Fetched(page)))?);
            helpers.start("log reader", move || fetch::serve(space.folder(), &wanted, report))?;
        }
        let definition_bytes = catalog.definitions.values().map(|it| it.len() as u64).sum();
        let mut room = Room::new(settings.segment_bytes, space.free_bytes()?, definition_bytes);
        room.set_owed_bytes(catalog.owed_bytes());
        Ok(Store {
            settings,
            catalog,
            journal,
            cache: Cache::new(settings.cache_bytes, fetches, space.clone()),
            removing: None,
            marks: Marks::default(),
            room,
            checkpointing: false,
            lease: None,
            gathering: Gathering::default(),
            space,
            events,
            _helpers: helpers,
        })
    }

    /// Nothing may be delivered until this is synced.
    fn begin(&mut self) {
        self.record(Op::Start);
        self.record(Op::Marked);
    }

    /// In a cluster, parks until this node is sure that it still leads, or fails. Call it before
    /// answering anyone.
    #[inline]
    pub fn await_lease(&mut self) -> Result<(), StoreError> {
        self.lease.as_mut().map_or(Ok(()), Lease::hold)
    }

    /// Seals the log and waits for the helpers. Parks.
    pub fn close(mut self) -> Result<(), StoreError> {
        self.make_marks_exact();
        self.sync()?;
        self.journal.end_batch();
        self.await_writer()
    }

    /// Parks until everything so far is on disk.
    pub fn sync(&mut self) -> Result<(), StoreError> {
        self.finish_removal();
        if self.journal.has_open_batch() {
            self.move_due_marks();
            self.journal.end_batch();
        }
        self.await_writer()
    }

    fn await_writer(&mut self) -> Result<(), StoreError> {
        while !self.journal.is_writer_idle() {
            let event = self.events.recv().map_err(io::Error::from)?;
            self.handle(event)?;
        }
        Ok(())
    }

    /// Where the helpers report.
    pub fn events(&self) -> Receiver<Event> {
        self.events.clone()
    }

    /// Takes in a report. After an error nothing more is synced, and the store has to be dropped.
    pub fn handle(&mut self, Event(report): Event) -> Result<Progress, StoreError> {
        Ok(match report {
            Report::Synced { start, batch, insets } => {
                if self.journal.batch_synced(start).has_messages {
                    self.cache.add_batch(start, batch, insets);
                }
                self.marks.note_synced(self.journal.synced());
                Progress::Log
            }
            Report::Indexed { below_segment } => {
                self.catalog.forget_entries_below(below_segment);
                self.room.set_owed_bytes(self.catalog.owed_bytes());
                self.checkpointing = below_segment < self.journal.end().segment();
                Progress::None
            }
            Report::Space { free_bytes } => {
                self.room.measured(free_bytes);
                self.watch_if_full();
                Progress::Log
            }
            Report::Fetched(outcome) => Progress::Read(self.cache.fetched(outcome).owner()),
            Report::Failed(error) => return Err(error),
        })
    }

    /// An id that nothing in the store has.
    pub fn new_id(&mut self) -> Id {
        self.catalog.new_id()
    }

    /// Every definition, in the order of their ids.
    pub fn definitions(&self) -> impl Iterator<Item = (Id, &Bytes)> {
        self.catalog.definitions.iter().map(|(&id, bytes)| (id, bytes))
    }

    /// Adds or replaces a definition.
    pub fn define(&mut self, id: Id, definition: &[u8]) {
        self.room.note_definition(self.size_of_definition(id), definition.len());
        self.record(Op::Define { id, definition });
    }

    /// Removes a definition.
    pub fn forget(&mut self, id: Id) {
        self.room.note_definition(self.size_of_definition(id), 0);
        self.record(Op::Forget(id));
    }

    fn size_of_definition(&self, id: Id) -> usize {
        self.catalog.definitions.get(&id).map_or(0, Bytes::len)
    }

    /// What stands in the way of appending `bytes` more, if anything. A report follows when that
    /// may have changed.
    pub fn shortage(&self, bytes: usize) -> Option<Shortage> {
        self.shortage_unless(|unsynced| self.room.takes_message(unsynced + bytes as u64))
    }

    /// Likewise for a message that leaves one lane for another, which goes on a little longer.
    pub fn shortage_for_move(&self, bytes: usize) -> Option<Shortage> {
        self.shortage_unless(|unsynced| self.room.takes_move(unsynced + bytes as u64))
    }

    /// Likewise for new definitions, of which a full disk takes a limited amount.
    pub fn shortage_for_definitions(&self, bytes: usize) -> Option<Shortage> {
        self.shortage_unless(|unsynced| self.room.takes_definitions(unsynced, bytes as u64))
    }

    #[inline]
    fn shortage_unless(&self, fits_after: impl FnOnce(u64) -> bool) -> Option<Shortage> {
        let unsynced = self.journal.unsynced_bytes();
        let fits = fits_after(unsynced as u64);
        self.watch_if_full();
        match fits {
            true => (unsynced >= self.settings.unsynced_bytes_max).then_some(Shortage::Memory),
            false => Some(Shortage::Disk),
        }
    }

    #[inline]
    fn watch_if_full(&self) {
        if self.room.is_alarm_on() {
            self.space.watch();
        }
    }

    /// Whether nothing fits on the disk, or something that was offered still does not.
    pub fn is_disk_full(&self) -> bool {
        self.shortage(1) == Some(Shortage::Disk) || self.room.is_alarm_on()
    }

    /// Stores `message` once, and adds it to the end of each lane. Tell their cursors.
    pub fn append(&mut self, lanes: &[LaneId], stamp: u64, message: &[u8]) -> Position {
        let position = self.journal.append(lanes, stamp, message);
        self.note_appended(lanes, stamp, message, position)
    }

    /// Like [`append`](Self::append), but a large message is not copied, unless other nodes need its
    /// batch in one piece.
    #[inline]
    pub fn append_shared(&mut self, lanes: &[LaneId], stamp: u64, message: &Bytes) -> Position {
        if message.len() < LARGE_BYTES || self.lease.is_some() {
            return self.append(lanes, stamp, message);
        }
        let position = self.journal.append_inset(lanes, stamp, message);
        self.note_appended(lanes, stamp, message, position)
    }

    #[inline]
    fn note_appended(
        &mut self,
        lanes: &[LaneId],
        stamp: u64,
        message: &[u8],
        at: Position,
    ) -> Position {
        self.catalog.append(lanes, at, message.len() as u32, stamp);
        self.room.set_owed_bytes(self.catalog.owed_bytes());
        self.marks.note_appended(lanes);
        at
    }

    /// Like [`append`](Self::append), for a caller that keeps track of the message itself.
    pub fn append_one(&mut self, lane: LaneId, stamp: u64, message: &[u8]) -> Stored {
        let position = self.append(&[lane], stamp, message);
        let number = self.catalog.lanes[&lane].next_number - 1;
        Stored { lane, number, position, size: message.len() as u32, stamp }
    }

    /// Repeats `attempt`, parking in between, until it does not miss. It swallows other reports, so it is
    /// only for starting up.
    pub fn wait_for<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Store) -> Result<T, Miss>,
    ) -> Result<T, StoreError> {
        loop {
            match attempt(self) {
                Ok(found) => return Ok(found),
                Err(Miss::Unreadable(error)) => return Err(self.cache.take_failure(error)),
                Err(Miss::Unsynced) => self.sync()?,
                Err(Miss::Fetching) => {
                    self.cache.trim();
                    let event = self.events.recv().map_err(io::Error::from)?;
                    self.handle(event)?;
                }
            }
        }
    }

    /// Above the position of every message so far, and at most that of the next.
    pub fn end(&self) -> Position {
        self.journal.end()
    }

    /// Removes a message from its lane, for good once that is synced.
    pub fn remove(&mut self, message: &Stored) {
        if let Some(removal) = &mut self.removing
            && removal.first.lane == message.lane
            && removal.first.number + u64::from(removal.count) == message.number
            && removal.first.position.segment() == message.position.segment()
        {
            removal.count += 1;
            removal.bytes += u64::from(message.size);
            return;
        }
        self.finish_removal();
        self.removing = Some(Removal { first: *message, count: 1, bytes: message.size.into() });
    }

    /// Counts one more return of a live message.
    pub fn note_returned(&mut self, message: &Stored) {
        self.record(Op::Returned { lane: message.lane, number: message.number });
    }

    /// How often that has been done.
    pub fn returns_of(&self, message: &Stored) -> u32 {
        let lane = self.catalog.lanes.get(&message.lane);
        lane.and_then(|lane| lane.returns.get(&message.number)).copied().unwrap_or(0)
    }

    /// Every lane, in no particular order.
    pub fn lanes(&self) -> impl Iterator<Item = LaneId> {
        self.catalog.lanes.keys().copied()
    }

    /// What new messages may still take on disk.
    pub fn usable_bytes(&self) -> u64 {
        self.room.usable_bytes()
    }

    /// Removes a lane with all its messages, those in flight too. Never append to it again:
    /// `salvage` relies on a lane's numbers not being reused.
    pub fn drop_lane(&mut self, lane: LaneId) {
        if self.catalog.lanes.contains_key(&lane) {
            self.record(Op::DropLane(lane));
        }
    }

    /// Whether the message is on disk.
    #[inline]
    pub fn has_synced(&self, message: &Stored) -> bool {
        message.position < self.journal.synced_end()
    }

    /// The message's bytes. After a miss, ask again once there is [`Progress`].
    pub fn read(&mut self, message: &Stored) -> Result<Loaded<'_>, Miss> {
        if !self.has_synced(message) {
            return Err(Miss::Unsynced);
        }
        self.cache.read(&self.catalog, message)
    }

    /// Asks for everything so far to be synced without delay, and returns the point to wait for.
    pub fn sync_point(&mut self) -> SyncPoint {
        self.finish_removal();
        self.journal.hurry()
    }

    /// Everything up to this point survives power loss. In a cluster, it is on the disks of a
    /// majority, and on ours.
    pub fn synced(&self) -> SyncPoint {
        self.journal.synced()
    }

    /// Keeps batches to a moderate size. Call it between steps that need not be atomic together.
    #[inline]
    pub fn end_batch_if_large(&mut self) {
        if self.journal.open_bytes() >= self.settings.segment_bytes as usize / 16
            || self.is_index_full()
        {
            self.end_batch();
        }
    }

    /// Hands the open batch to the writer if it is free: group commit needs no timer. Returns when
    /// to call again if no event comes first.
    pub fn flush(&mut self, now: Instant) -> Option<Instant> {
        self.finish_removal();
        let sweep_at = self.sweep_marks(now);
        if self.lease.is_none() && self.journal.open_bytes() >= Gathering::ENOUGH_BYTES_ALONE {
            self.gathering = Gathering::default();
        } else if !self.journal.is_writer_idle() && self.journal.has_open_batch() {
            self.gathering = Gathering::under_load();
        }
        if self.journal.due(now).is_some_and(|due| due <= now) && self.gathering.is_over(now) {
            self.end_batch();
        }
        // Removals take little room in the log, so a drain alone would never reach a checkpoint.
        let segment_bytes = u64::from(self.settings.segment_bytes);
        let (is_idle, is_pressed) = (self.journal.is_sealed(), self.space.is_pressed());
        let worth_a_checkpoint =
            if is_idle || is_pressed { segment_bytes / 8 } else { segment_bytes * 2 };
        if !self.checkpointing
            && (self.catalog.freed_bytes >= worth_a_checkpoint
                || (is_idle && is_pressed && self.catalog.has_garbage))
        {
            self.roll();
        }
        self.journal.due(now).into_iter().chain(sweep_at).min()
    }

    /// Brings the cache back to its size. Call it only after acting on [`Progress`], or a large
    /// message could be evicted before it is ever used.
    pub fn trim_cache(&mut self) {
        if self.cache.has_failed() {
            self.space.note_damage();
        }
        self.cache.trim();
    }

    fn record(&mut self, op: Op<'_>) {
        self.finish_removal();
        if let Op::DropLane(lane) = op {
            self.marks.forget(lane);
        }
        self.journal.record(&op);
        self.catalog.apply(&op).expect("the store records only what its catalog allows");
    }

    fn finish_removal(&mut self) {
        if let Some(Removal { first, count, bytes }) = self.removing.take() {
            self.record(Op::Remove { lane: first.lane, first: first.number, count, bytes });
        }
    }

    /// A wide fanout fills the open segment's index, which is in memory, long before its file.
    fn is_index_full(&self) -> bool {
        self.catalog.open_entries >= self.settings.segment_bytes as usize / 64
            && self.catalog.open_entries >= self.catalog.lanes.len() * ENTRIES_PER_LANE_MIN
    }

    fn end_batch(&mut self) {
        self.finish_removal();
        self.move_due_marks();
        self.journal.end_batch();
        if self.journal.end().offset() >= self.settings.segment_bytes || self.is_index_full() {
            self.roll();
        }
    }

    fn roll(&mut self) {
        self.checkpointing = true;
        self.move_due_marks();
        self.journal.roll(&mut self.catalog);
        if self.lease.is_some() {
            // Only the first batch of a segment tells the other nodes of it.
            self.journal.demand_batch();
        }
    }
}

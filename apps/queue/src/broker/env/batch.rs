//! The store, as flows and owners see it: they can read, append, remove and define, and cannot end
//! the open batch. So whatever one flow does takes effect whole or not at all.

use std::ops::{Deref, Range};

use bytes::Bytes;

use crate::broker::port::Halt;
use crate::model::documents::{Definition, Document};
use crate::model::{Error, Item, Vhost};
use crate::store::{
    Cursor, Id, LaneId, Loaded, Miss, Shortage, Store, StoreError, Stored, SyncPoint,
};

/// What creating something is taken to need on disk.
const DEFINITION_BYTES: usize = 1024;

/// It derefs to a shared [`Store`], for all that changes nothing.
pub struct Batch {
    store: Store,
    declarations_point: SyncPoint,
    answer_point: Option<SyncPoint>,
}

/// Gives the whole store, with the calls that end a batch. There is one, and the loop has it.
pub struct StoreKey(());

impl Deref for Batch {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

impl Batch {
    pub fn new(store: Store) -> (Batch, StoreKey) {
        let (declarations_point, answer_point) = Default::default();
        (Batch { store, declarations_point, answer_point }, StoreKey(()))
    }

    pub fn store(&mut self, _: &StoreKey) -> &mut Store {
        &mut self.store
    }

    pub fn into_store(self, _: StoreKey) -> Store {
        self.store
    }

    pub fn new_id(&mut self) -> Id {
        self.store.new_id()
    }

    /// Adds or replaces a document of the broker's own.
    pub fn define(&mut self, id: Id, vhost: Option<&Vhost>, definition: Definition) {
        let document = Document { vhost: vhost.map(|vhost| vhost.name.to_string()), definition };
        let json = serde_json::to_vec(&document).expect("a decoded table can be encoded again");
        self.store.define(id, &json);
    }

    pub fn forget(&mut self, id: Id) {
        self.store.forget(id);
    }

    /// Adds a document for something that clients can see, and returns its id.
    pub fn declare(&mut self, vhost: Option<&Vhost>, definition: Definition) -> Id {
        let id = self.new_id();
        self.define(id, vhost, definition);
        self.declarations_point = self.sync_point();
        id
    }

    pub fn redeclare(&mut self, id: Id, vhost: &Vhost, definition: Definition) {
        self.define(id, Some(vhost), definition);
        self.declarations_point = self.sync_point();
    }

    pub fn undeclare(&mut self, ids: impl IntoIterator<Item = Id>) {
        for id in ids {
            self.forget(id);
            self.declarations_point = self.sync_point();
        }
    }

    /// When all that has been declared or undeclared is on disk.
    pub fn declarations_point(&self) -> SyncPoint {
        self.declarations_point
    }

    /// Asks for everything so far to be synced without delay, and returns the point to wait for.
    #[inline]
    pub fn sync_point(&mut self) -> SyncPoint {
        self.store.sync_point()
    }

    /// Says that the running call's answer depends on less than everything so far.
    pub fn answer_after(&mut self, point: SyncPoint) {
        self.answer_point = Some(point);
    }

    pub fn take_answer_point(&mut self) -> Option<SyncPoint> {
        self.answer_point.take()
    }

    /// For a call. A full disk may last, so its caller is told. A backlog of syncs will not.
    pub fn require_room(&self, shortage: impl Fn(&Store) -> Option<Shortage>) -> Result<(), Halt> {
        match shortage(self) {
            Some(Shortage::Disk) => Err(Error::disk_full().into()),
            Some(shortage) => Err(shortage.into()),
            None => Ok(()),
        }
    }

    pub fn require_room_to_declare(&self, count: usize) -> Result<(), Halt> {
        self.require_room(|store| store.shortage_for_definitions(count * DEFINITION_BYTES))
    }

    #[inline]
    pub fn append(&mut self, lanes: &[LaneId], stamp: u64, message: &[u8]) {
        self.store.append(lanes, stamp, message);
    }

    /// Likewise, without a copy if it is large.
    #[inline]
    pub fn append_shared(&mut self, lanes: &[LaneId], stamp: u64, message: &Bytes) {
        self.store.append_shared(lanes, stamp, message);
    }

    /// Appends to the lane that `cursor` walks.
    pub fn append_to(&mut self, cursor: &mut Cursor, stamp: u64, message: &[u8]) {
        self.append(&[cursor.lane()], stamp, message);
        cursor.note_appended(message.len());
    }

    pub fn append_one(&mut self, lane: LaneId, stamp: u64, message: &[u8]) -> Stored {
        self.store.append_one(lane, stamp, message)
    }

    #[inline]
    pub fn peek(&mut self, cursor: &mut Cursor) -> Result<Option<Stored>, Miss> {
        self.store.peek(cursor)
    }

    pub fn first_from(&mut self, lane: LaneId, number: u64) -> Result<Option<Stored>, Miss> {
        self.store.first_from(lane, number)
    }

    pub fn read(&mut self, message: &Stored) -> Result<Loaded<'_>, Miss> {
        self.store.read(message)
    }

    /// A queue's message, wherever its bytes are.
    #[inline]
    pub fn load<'a>(&'a mut self, item: &'a Item) -> Result<Loaded<'a>, Miss> {
        match item {
            Item::Stored(stored) | Item::Streamed(stored) => self.store.read(stored),
            Item::InMemory(kept) => Ok(Loaded::whole(&kept.message)),
        }
    }

    #[inline]
    pub fn remove(&mut self, message: &Stored) {
        self.store.remove(message);
    }

    /// Removes what `peek` has just returned.
    pub fn remove_next(&mut self, cursor: &mut Cursor, message: &Stored) {
        cursor.advance();
        self.remove(message);
    }

    pub fn remove_waiting(&mut self, cursor: &mut Cursor) {
        self.store.remove_waiting(cursor);
    }

    pub fn drop_lane(&mut self, lane: LaneId) {
        self.store.drop_lane(lane);
        self.store.drop_retired(lane.alone());
    }

    /// Tells whether the lane has no live message, and if so frees its memory.
    pub fn retire(&mut self, lane: LaneId) -> bool {
        self.store.retire(lane)
    }

    pub fn drop_retired_lanes(&mut self, owner: Id) {
        self.store.drop_retired(LaneId::all_of(owner));
    }

    pub fn next_waiting(&mut self, cursor: &Cursor, number: u64) -> Option<u64> {
        self.store.next_waiting(cursor, number)
    }

    pub fn is_waiting(&mut self, cursor: &Cursor, message: &Stored) -> bool {
        self.store.is_waiting(cursor, message)
    }

    pub fn add_up_bodies(
        &mut self,
        lane: LaneId,
        numbers: &mut Range<u64>,
        total: &mut u64,
    ) -> Result<(), Miss> {
        self.store.add_up_bodies(lane, numbers, total)
    }

    /// Counts a requeue of a live message.
    pub fn count_requeue(&mut self, item: &mut Item) {
        match item {
            Item::Stored(stored) | Item::Streamed(stored) => self.store.note_returned(stored),
            Item::InMemory(kept) => kept.requeues = kept.requeues.saturating_add(1),
        }
    }

    /// How many have been counted.
    pub fn requeues_of(&self, item: &Item) -> u32 {
        match item {
            Item::Stored(stored) | Item::Streamed(stored) => self.returns_of(stored),
            Item::InMemory(kept) => kept.requeues,
        }
    }

    /// Like `load`, for a message that is about to be sent.
    #[inline]
    pub fn load_to_deliver<'a>(&'a mut self, item: &'a Item) -> Result<Loaded<'a>, Miss> {
        if let Item::Stored(stored) = item {
            self.store.clear_for_delivery(stored)?;
        }
        self.load(item)
    }

    pub fn expect_delivery(&mut self, message: &Stored) {
        self.store.expect_delivery(message);
    }

    /// For a message that is sent only once the open batch is synced.
    pub fn note_delivery(&mut self, item: &Item) {
        if let Item::Stored(stored) = item {
            self.store.note_delivery(stored);
        }
    }

    /// Repeats `attempt` until it does not miss. It parks and may sync, so it is only for the start.
    pub fn wait_for<T>(
        &mut self,
        _: &StoreKey,
        mut attempt: impl FnMut(&mut Batch) -> Result<T, Miss>,
    ) -> Result<T, StoreError> {
        loop {
            let mut miss = match attempt(self) {
                Ok(found) => return Ok(found),
                Err(miss) => Some(miss),
            };
            self.store.wait_for(|_| miss.take().map_or(Ok(()), Err))?;
        }
    }
}

//! The one entry that says whether a partition has a copy of an object.
//!
//! A write that timed out may still land, at any later time. So a slot is only ever changed from the
//! bytes that were seen, it never becomes empty again, and no bytes come back: whoever relies on what
//! a slot says gives it a new *revision*, which makes every write still on its way fail.

use plainsail::random;
use serde::Serialize;

use super::format::{self, Absence, BATCH_CHUNKS, Record, Tombstone};
use super::{Fetch, Object, Shelf};
use crate::backend::Entry;
use crate::error::{Error, Result};
use crate::id::Id;

pub enum Slot {
    Empty,
    Gone(Tombstone),
    Held(Box<Object>),
}

impl Slot {
    pub fn is_deleted(&self) -> bool {
        matches!(self, Slot::Gone(Tombstone { gone: Absence::Deleted, .. }))
    }

    pub fn is_unlocked(&self) -> bool {
        matches!(self, Slot::Gone(Tombstone { gone: Absence::Unlocked, .. }))
    }

    /// Of a slot in a locked partition: whether no lock, unlock or delete has ever taken effect.
    pub fn is_unwritten(&self) -> bool {
        matches!(self, Slot::Empty | Slot::Gone(Tombstone { gone: Absence::Unwritten, .. }))
    }

    pub fn into_object(self) -> Option<Object> {
        match self {
            Slot::Held(object) => Some(*object),
            Slot::Empty | Slot::Gone(_) => None,
        }
    }
}

impl Shelf {
    pub fn slot(&self, partition: &str, id: Id, fetch: Fetch) -> Result<Slot> {
        let key = format::record_key(id);
        let mut fetched = match fetch {
            Fetch::Record => self.backend.scan(partition, key..=key, 1)?,
            Fetch::FirstChunks => {
                self.backend.scan(partition, format::object_keys(id), 1 + BATCH_CHUNKS)?
            }
        };
        if fetched.first().is_none_or(|entry| entry.0 != key) {
            return Ok(Slot::Empty);
        }
        self.decode_slot(partition, fetched.remove(0), fetched)
    }

    /// The slot that locks, unlocks and deletes go through.
    pub fn lock_slot(&self, id: Id) -> Result<Slot> {
        self.slot(&format::locked_partition(id), id, Fetch::Record)
    }

    pub fn home_slot(&self, id: Id) -> Result<Slot> {
        self.slot(&format::home_partition(id), id, Fetch::Record)
    }

    pub(super) fn decode_slot(
        &self,
        partition: &str,
        (key, value): Entry,
        chunks: Vec<Entry>,
    ) -> Result<Slot> {
        let damaged = || {
            Error::Damaged(format!("the record of object {} in {partition}", format::id_of(key)))
        };
        let json = format::Chunk::unseal(key, value).ok_or_else(damaged)?.bytes;
        match serde_json::from_slice(&json) {
            Ok(record) => Ok(Slot::Held(Box::new(Object::new(self, partition, record, chunks)))),
            Err(_) => serde_json::from_slice(&json).map(Slot::Gone).map_err(|_| damaged()),
        }
    }

    /// Puts a record or a tombstone in a slot, unless that is no longer `old`. The chunks of an
    /// object that it displaces are removed.
    pub fn fill(&self, partition: &str, id: Id, old: &Slot, new: &impl Serialize) -> Result<bool> {
        let Slot::Held(object) = old else { return self.swap_slot(partition, id, old, new) };
        let intent = self.intent(partition, &object.record);
        let _underway = self.announce(&intent)?;
        let is_replaced = self.swap_slot(partition, id, old, new)?;
        self.settle(&intent).map(|()| is_replaced)
    }

    /// Like [`fill`](Self::fill), but leaves the chunks.
    pub(super) fn swap_slot(
        &self,
        partition: &str,
        id: Id,
        old: &Slot,
        new: &impl Serialize,
    ) -> Result<bool> {
        let key = format::record_key(id);
        match old {
            Slot::Empty => self.swap(partition, key, None::<&()>, Some(new)),
            Slot::Gone(tombstone) => self.swap(partition, key, Some(tombstone), Some(new)),
            Slot::Held(object) => self.swap(partition, key, Some(&object.record), Some(new)),
        }
    }

    /// Gives a slot a new revision, durably, and leaves what it says. Returns false if it is no
    /// longer `old`.
    pub(super) fn renew(&self, partition: &str, id: Id, old: &Slot) -> Result<bool> {
        match old {
            Slot::Empty => self.swap_slot(partition, id, old, &Tombstone::new(Absence::Unwritten)),
            Slot::Gone(it) => self.swap_slot(partition, id, old, &Tombstone::new(it.gone)),
            Slot::Held(object) => {
                let new = Record { revision: Some(random::u64()), ..object.record.clone() };
                self.swap_slot(partition, id, old, &new)
            }
        }
    }
}

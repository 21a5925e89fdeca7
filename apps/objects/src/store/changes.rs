//! Locks, unlocks and deletes, of objects in the back end, in the spool, or in both. Every call parks.
//!
//! An object is in both when the reply to its put was lost, or its replay was cut off. Other servers
//! can then change it, so every change goes through the back end, and fails while that is away.

use super::availability::Use;
use super::{Store, roster, spool};
use crate::error::{Error, Result};
use crate::id::Id;
use crate::shelf::format::{Record, SPOOL};
use crate::shelf::{Fetch, Object, Shelf, Slot};

impl Store {
    /// `object` is what [`find`](Self::find) gave.
    pub fn is_locked(&self, object: &Object) -> Result<bool> {
        match object.partition == SPOOL {
            true => Ok(object.record.wants_lock == Some(true)),
            false => {
                self.availability.attempt(Use::Read, || self.is_locked_on_shelf(&object.record))
            }
        }
    }

    /// Fails if another server may have acknowledged a lock that is still in its spool.
    fn is_locked_on_shelf(&self, record: &Record) -> Result<bool> {
        let id = record.id;
        if record.wants_lock == Some(true)
            && self.shelf.lock_slot(id)?.is_unwritten()
            && roster::may_be_spooled_elsewhere(&self.shelf, id)?
        {
            return Err(Error::MaybeSpooled(id));
        }
        self.shelf.is_locked(id)
    }

    /// A spooled record, with the lock or the delete that the back end has for it.
    pub(super) fn brought_up_to_date(&self, spooled: &Record) -> Result<Record> {
        let mut record = spooled.clone();
        if !record.is_only_here {
            let slot = self.availability.attempt(Use::Read, || self.shelf.lock_slot(record.id))?;
            record.wants_delete |= slot.is_deleted();
            if !slot.is_unwritten() {
                record.wants_lock = matches!(slot, Slot::Held(_)).then_some(true);
            }
        }
        Ok(record)
    }

    /// Returns once the change is durable.
    pub fn set_lock(&self, id: Id, is_locked: bool) -> Result<()> {
        let guard = self.spool.object_mutex.lock(id)?;
        let change = if is_locked { Shelf::lock } else { Shelf::unlock };
        let Some(mut spooled) = self.spool.find(id, Fetch::Record)? else {
            return self.availability.attempt(Use::Write, || change(&self.shelf, id));
        };
        if spooled.record.wants_delete {
            return Err(Error::NoSuchObject(id));
        }
        if !spooled.record.is_only_here {
            self.availability.attempt(Use::Write, || {
                if is_locked {
                    spool::deliver(&mut spooled, &self.shelf)?;
                }
                change(&self.shelf, id)
            })?;
        }
        self.spool.set_lock(spooled.record, is_locked, &guard)
    }

    /// Returns once it is durably gone. `record` is what [`find`](Self::find) gave.
    pub fn delete(&self, record: &Record) -> Result<()> {
        let id = record.id;
        let guard = self.spool.object_mutex.lock(id)?;
        let spooled = self.spool.find(id, Fetch::Record)?;
        let is_locked = match &spooled {
            Some(it) => self.brought_up_to_date(&it.record)?.wants_lock == Some(true),
            None => self.availability.attempt(Use::Read, || self.is_locked_on_shelf(record))?,
        };
        if is_locked {
            return Err(Error::Locked(id));
        }
        if spooled.as_ref().is_none_or(|it| !it.record.is_only_here) {
            self.availability.attempt(Use::Write, || self.shelf.delete(id))?;
        }
        if let Some(object) = spooled {
            self.spool.delete(object, &guard)?;
        }
        self.answers.lock().forget(record);
        Ok(())
    }
}

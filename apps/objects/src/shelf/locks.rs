//! Locking and deleting, which exclude each other.
//!
//! A lock is a second copy of the object, in a yearly partition that is never dropped. It holds from
//! the moment that copy's record is written, and until then nothing has changed. A delete first puts
//! its tombstone in the same slot, so that one swap decides a race between the two.

use super::format::{self, Absence, Record, Tombstone, home_partition, locked_partition};
use super::{Fetch, Shelf, Slot};
use crate::error::{Error, Result};
use crate::id::Id;

impl Shelf {
    pub fn is_locked(&self, id: Id) -> Result<bool> {
        Ok(self.find_in(&locked_partition(id), id, Fetch::Record)?.is_some())
    }

    pub fn lock(&self, id: Id) -> Result<()> {
        self.lock_as(id, Some(plainsail::random::u64()))
    }

    /// A lock that came with its put has no revision, until another call relies on it.
    pub(super) fn lock_as(&self, id: Id, revision: Option<u64>) -> Result<()> {
        let mut object = self.find(id, Fetch::Record)?;
        object.record = Record { revision, wants_lock: None, ..object.record };
        match self.copy(&mut object, &locked_partition(id)) {
            // Chunks also go missing when their partition is dropped.
            Err(error @ Error::Damaged(_)) => self.find(id, Fetch::Record).and(Err(error)),
            // A delete has won, and may have been cut off.
            Err(error @ Error::NoSuchObject(_)) => self.erase(id).and(Err(error)),
            copied => copied.map(drop),
        }
    }

    pub fn unlock(&self, id: Id) -> Result<()> {
        self.unlock_if(id, |_| true)
    }

    /// For an unlock in a spool of format 1. A lock through another server may be the later call.
    pub fn undo_own_lock(&self, id: Id) -> Result<()> {
        self.unlock_if(id, |locked| locked.revision.is_none())
    }

    fn unlock_if(&self, id: Id, may_go: fn(&Record) -> bool) -> Result<()> {
        let partition = locked_partition(id);
        loop {
            let mut slot = self.slot(&partition, id, Fetch::Record)?;
            if matches!(&slot, Slot::Held(locked) if !may_go(&locked.record)) {
                return Ok(());
            }
            // The copy that it goes back to may be damaged, or dropped under a wrong clock.
            if let Slot::Held(locked) = &mut slot
                && !locked.record.has_expired(self.clock.certain_seconds())
            {
                match self.copy(locked, &home_partition(id)) {
                    // Another unlock may have removed the chunks.
                    Err(Error::Damaged(_)) if !self.is_locked(id)? => continue,
                    copied => copied?,
                };
            }
            let gone = if slot.is_deleted() { Absence::Deleted } else { Absence::Unlocked };
            if self.fill(&partition, id, &slot, &Tombstone::new(gone))? {
                return Ok(());
            }
        }
    }

    /// Makes sure that the id never has content again. Fails while it is locked.
    pub fn delete(&self, id: Id) -> Result<()> {
        let underway = self.announce(&self.intent_to_delete(id))?;
        loop {
            let slot = self.lock_slot(id)?;
            if let Slot::Held(_) = slot {
                return self.conclude(underway).and(Err(Error::Locked(id)));
            }
            if self.fill(&locked_partition(id), id, &slot, &Tombstone::new(Absence::Deleted))? {
                self.erase(id)?;
                return self.conclude(underway);
            }
        }
    }

    /// The second half of a delete, which the delete's intent covers.
    pub(super) fn erase(&self, id: Id) -> Result<()> {
        let home = home_partition(id);
        match self.keep_until(&home, Some(id.seconds())) {
            // The whole partition is going.
            Err(Error::Contended(_)) => return Ok(()),
            kept => kept?,
        }
        while !self.swap_slot(&home, id, &self.home_slot(id)?, &Tombstone::new(Absence::Deleted))? {
        }
        // Those of all attempts, as writes that were cut off may have left some.
        self.backend.remove(&home, format::chunk_keys(id))?;
        self.backend.remove(&locked_partition(id), format::chunk_keys(id))
    }
}

//! Objects that wait on the local disk for the back end to return.
//!
//! An object leaves only after the back end's copy has been read back and compared. A replay that is
//! cut off starts again and finds its own work, so each object arrives exactly once.
//!
//! Once a write of an object has been sent, by its put or by a replay, other servers may have it. From
//! then on the back end decides whether it is locked or deleted, and the spool only follows.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use plainsail::sync;

use super::local::Local;
use super::roster::Span;
use super::upload::Staged;
use crate::backend::Key;
use crate::error::{Error, Result};
use crate::id::Id;
use crate::keyed_mutex::{KeyGuard, KeyedMutex};
use crate::shelf::format::{self, Record, SPOOL, Tally};
use crate::shelf::{Fetch, Object, Shelf, Slot};

/// What an object counts for beyond its content and description. It bounds the ledger too.
const OVERHEAD_BYTES: u64 = 4096;

pub struct Spool {
    local: Arc<Local>,
    bytes_max: u64,
    ledger: Mutex<Ledger>,
    /// Held to enter the ledger, and to drop the partition while the ledger is empty.
    door: sync::Mutex<()>,
    /// Held to write, lock or move an object. Whoever needs its claim's mutex too takes that first.
    pub object_mutex: KeyedMutex<Id>,
    pub claim_mutex: KeyedMutex<Key>,
}

#[derive(Default)]
struct Ledger {
    charges: BTreeMap<Id, u64>,
    bytes: u64,
}

impl Ledger {
    fn enter(&mut self, record: &Record) {
        self.bytes += charge(record);
        self.charges.insert(record.id, charge(record));
    }

    fn strike(&mut self, id: Id) {
        self.bytes -= self.charges.remove(&id).unwrap_or(0);
    }
}

fn charge(record: &Record) -> u64 {
    record.content.size + record.description.as_ref().map_or(0, String::len) as u64 + OVERHEAD_BYTES
}

impl Spool {
    pub fn open(local: Arc<Local>, bytes_max: u64) -> Result<Spool> {
        let mut ledger = Ledger::default();
        for id in local.shelf.ids_in(SPOOL.into(), Id(0)) {
            let id = id?;
            match local.shelf.find_in(SPOOL, id, Fetch::Record) {
                // It stays, for the replay to report.
                Err(Error::Damaged(_)) => _ = ledger.charges.insert(id, 0),
                found => found?.iter().for_each(|object| ledger.enter(&object.record)),
            }
        }
        let (ledger, door) = (Mutex::new(ledger), sync::Mutex::new(()));
        Ok(Spool {
            local,
            bytes_max,
            ledger,
            door,
            object_mutex: KeyedMutex::new(),
            claim_mutex: KeyedMutex::new(),
        })
    }

    /// How many objects and bytes it holds.
    pub fn usage(&self) -> (usize, u64) {
        let ledger = self.ledger.lock();
        (ledger.charges.len(), ledger.bytes)
    }

    pub fn spans(&self) -> Vec<Span> {
        Span::around(self.ledger.lock().charges.keys().copied())
    }

    /// Also those that arrive meanwhile.
    pub fn ids(&self) -> impl Iterator<Item = Id> {
        let after =
            |id: Id| self.ledger.lock().charges.range(id..).map(|it| *it.0).find(|&it| it > id);
        let first = self.ledger.lock().charges.keys().next().copied();
        std::iter::successors(first, move |&id| after(id))
    }

    pub fn find(&self, id: Id, fetch: Fetch) -> Result<Option<Object>> {
        let is_here = self.ledger.lock().charges.contains_key(&id);
        if is_here { self.local.shelf.find_in(SPOOL, id, fetch) } else { Ok(None) }
    }

    /// The live object here that was put with `record`'s idempotency key. The caller holds the
    /// claim's mutex.
    pub fn find_claimant(&self, record: &Record) -> Result<Option<Object>> {
        let id =
            record.claim.map(|claim| self.local.shelf.get(SPOOL, claim)).transpose()?.flatten();
        let found = id.map(|id| self.find(id, Fetch::Record)).transpose()?.flatten();
        let is_alive =
            |it: &Object| !it.record.wants_delete && !it.record.has_expired(record.created);
        Ok(found.filter(is_alive))
    }

    /// Stores an object durably. The caller holds its claim's mutex.
    pub fn put(&self, record: Record, staged: &Staged<'_>) -> Result<Record> {
        let id = record.id;
        let _guard = self.object_mutex.lock(id)?;
        {
            let (_door, mut ledger) = (self.door.lock()?, self.ledger.lock());
            if ledger.bytes + charge(&record) > self.bytes_max {
                return Err(Error::SpoolFull);
            }
            ledger.enter(&record);
        }
        let claimed = record.claim.map_or(Ok(()), |claim| self.local.shelf.set(SPOOL, claim, &id));
        let written =
            claimed.and_then(|()| self.local.shelf.write(SPOOL, record, &mut staged.chunks()));
        written.inspect_err(|_| self.ledger.lock().strike(id))
    }

    pub fn set_lock(&self, record: Record, is_locked: bool, _: &KeyGuard<'_, Id>) -> Result<()> {
        self.update(&Record { wants_lock: is_locked.then_some(true), ..record })
    }

    fn update(&self, record: &Record) -> Result<()> {
        self.local.shelf.set(SPOOL, format::record_key(record.id), record)
    }

    /// Erases the content. The id stays for the replay, which marks it as deleted in the back end.
    pub fn delete(&self, object: Object, _: &KeyGuard<'_, Id>) -> Result<()> {
        let id = object.record.id;
        let emptied = Record {
            wants_delete: true,
            content: Tally::default(),
            attempt: 0,
            description: None,
            digest: None,
            ..object.record.clone()
        };
        self.local.shelf.fill(SPOOL, id, &Slot::Held(Box::new(object)), &emptied)?;
        let mut ledger = self.ledger.lock();
        ledger.strike(id);
        ledger.enter(&emptied);
        Ok(())
    }

    /// Moves one object to `shelf`, with its lock and its claim. Returns false if it is still being
    /// written, or is gone.
    pub fn replay(&self, id: Id, shelf: &Shelf) -> Result<bool> {
        let Some(Object { record: Record { claim, .. }, .. }) = self.find(id, Fetch::Record)?
        else {
            return Ok(false);
        };
        let _claim_guard = claim.map(|claim| self.claim_mutex.lock(claim)).transpose()?;
        let _guard = self.object_mutex.lock(id)?;
        let Some(mut object) = self.find(id, Fetch::Record)? else { return Ok(false) };
        if object.record.wants_lock == Some(false) {
            // The put, or an earlier replay, may have got as far as locking it.
            shelf.undo_own_lock(id)?;
            object.record.wants_lock = None;
            self.update(&object.record)?;
        }
        if std::mem::take(&mut object.record.is_only_here) {
            self.update(&object.record)?;
        }
        deliver(&mut object, shelf)?;
        self.local.shelf.backend.remove(SPOOL, format::object_keys(id))?;
        self.ledger.lock().strike(id);
        Ok(true)
    }

    /// Like [`replay`](Self::replay), but changes nothing here. Returns false if `shelf` had it.
    pub fn copy(&self, id: Id, shelf: &Shelf) -> Result<bool> {
        self.find(id, Fetch::Record)?.map_or(Ok(false), |mut object| deliver(&mut object, shelf))
    }

    /// Gives the disk space back, and forgets the claims, if no object is left.
    pub fn drop_if_empty(&self) -> Result<()> {
        let _door = self.door.lock()?;
        if self.usage().0 == 0 { self.local.shelf.backend.drop_partition(SPOOL) } else { Ok(()) }
    }
}

/// Gives `shelf` a spooled object, its lock and its claim. Returns whether it had to be copied.
pub fn deliver(object: &mut Object, shelf: &Shelf) -> Result<bool> {
    let id = object.record.id;
    if object.record.wants_delete {
        return shelf.delete(id).map(|()| false);
    }
    let copied = shelf.copy(object, &format::home_partition(id)).and_then(|is_new| {
        if object.record.wants_lock == Some(true) && !shelf.lock_slot(id)?.is_unlocked() {
            shelf.copy(object, &format::locked_partition(id))?;
        }
        shelf.adopt_claim(&object.record).map(|()| is_new)
    });
    match copied {
        // It arrived before, and was deleted there.
        Err(Error::NoSuchObject(_)) => Ok(false),
        copied => copied,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::{Clock, SystemClock};
    use crate::shelf::format::Chunk;

    #[test]
    fn an_unlock_in_the_spool_does_not_undo_a_later_lock_by_another_server() {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let clock: Arc<dyn Clock> = Arc::new(SystemClock::default());
        let [local, other] = folders.each_ref().map(|it| Local::open(it.path(), &clock).unwrap());
        let shared = &other.shelf;
        let (id, claim) = (Id(7), format::Kind::Claim.key(1));
        let record = Record {
            claim: Some(claim),
            created: shared.clock.now_seconds(),
            wants_lock: Some(false),
            ..Record::sample(id)
        };
        let claims = format::day_partition(id.group(), record.created);
        local.shelf.write(SPOOL, record, &mut || Ok(Chunk::new(b"only".into()))).unwrap();
        let spool = Spool::open(local, u64::MAX).unwrap();

        // The put has arrived although its server saw an outage, and another server locks it.
        let mut arrived = spool.find(id, Fetch::Record).unwrap().unwrap();
        shared.copy(&mut arrived, &format::home_partition(id)).unwrap();
        shared.lock(id).unwrap();

        // The first replay fails after the copy, at a claim that it cannot read.
        shared.swap(&claims, claim, None::<&()>, Some(&"no id")).unwrap();
        spool.replay(id, shared).unwrap_err();
        shared.backend.remove(&claims, claim..=claim).unwrap();
        assert!(spool.replay(id, shared).unwrap());
        assert!(shared.is_locked(id).unwrap());
    }
}

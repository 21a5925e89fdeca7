//! Writing an object: its chunks, and then the record that makes it exist.

use std::mem;

use super::format::{self, BATCH_CHUNKS, Chunk, Record, Tally};
use super::intents::{Intent, Underway};
use super::{Fetch, Object, Shelf, Slot};
use crate::backend::Batch;
use crate::error::{Error, Result};

/// Gives chunk after chunk, up to the last.
pub type Source<'a> = &'a mut dyn FnMut() -> Result<Chunk>;

impl Shelf {
    /// Stores a new object durably. With a claim that was made before, it takes that claim's id.
    pub fn put(&self, mut record: Record, lock: bool, source: Source<'_>) -> Result<Record> {
        self.claim(&mut record)?;
        let has_claim = record.claim.is_some();
        let home = format::home_partition(record.id);
        let stored = self.write(&home, record, source).and_then(|record| {
            if lock {
                self.lock_as(record.id, None).map_err(Error::after_a_write)?;
            }
            Ok(record)
        });
        stored.map_err(|error| match error {
            Error::NoSuchObject(id) => Error::Contended(format!("object {id} was just deleted")),
            error if has_claim => error.after_a_write(),
            error => error,
        })
    }

    /// Makes sure that `partition` has a sound, durable copy of `object`, which is read back and
    /// compared. Returns false if it had one already, and fails if it was deleted there.
    pub fn copy(&self, object: &mut Object, partition: &str) -> Result<bool> {
        let id = object.record.id;
        let mut record = Record { is_only_here: false, ..object.record.clone() };
        let slot = self.slot(partition, id, Fetch::FirstChunks)?;
        if slot.is_deleted() {
            return Err(Error::NoSuchObject(id));
        }
        if let Slot::Held(mut present) = slot {
            if record.digest.is_none() {
                record.digest = Some(match object.verify() {
                    // A sound copy of the same put is all that is left of it.
                    Err(Error::Damaged(_)) if present.record.is_same_put(&record) => {
                        present.verify()?
                    }
                    digest => digest?,
                });
            }
            if self.can_stand_for(&mut present, &record)? {
                return Ok(false);
            }
        }
        let written = self.write(partition, record, &mut object.chunks())?;
        let Some(mut copy) = self.find_in(partition, id, Fetch::FirstChunks)? else {
            return Err(Error::Contended(format!("object {id} was removed while being copied")));
        };
        match Some(copy.verify()?) == written.digest {
            true => Ok(true),
            false => Err(Error::Differs(id)),
        }
    }

    /// Returns the record that is durable in `partition`. An object that is there already stays if it
    /// is the same, is replaced if it is damaged, and otherwise makes this fail.
    pub fn write(&self, partition: &str, mut record: Record, source: Source<'_>) -> Result<Record> {
        record.attempt = format::new_attempt();
        let intent = self.intent(partition, &record);
        let mut underway = None;
        let written = self.write_attempt(&intent, &mut underway, &mut record, source);
        match (&written, underway) {
            (Ok(None), Some(underway)) => self.conclude(underway).map_err(Error::after_a_write)?,
            (Ok(None) | Err(Error::Unreachable { .. }), _) => {}
            (Err(Error::Io(_) | Error::TooLarge(_) | Error::Refused(_)), None) => {}
            _ => {
                if let Err(error) = plainsail::shield(|| self.settle(&intent)) {
                    log::warn!("unused chunks of object {} are left for later: {error}", record.id);
                }
            }
        }
        let digest = record.digest;
        Ok(Record { digest, ..written?.unwrap_or(record) })
    }

    /// Returns the record of an earlier attempt, if that stays in place of this one.
    fn write_attempt<'a>(
        &'a self,
        intent: &Intent,
        underway: &mut Option<Underway<'a>>,
        record: &mut Record,
        source: Source<'_>,
    ) -> Result<Option<Record>> {
        let (partition, id) = (&intent.partition, record.id);
        let (mut entries, mut follows) = (Vec::new(), None);
        record.content = Tally::default();
        for index in 0.. {
            let chunk = source()?;
            record.content.add(&chunk);
            record.digest = chunk.digest;
            let (key, is_last) = (format::chunk_key(id, record.attempt, index), chunk.is_last());
            if !chunk.bytes.is_empty() {
                entries.push((key, chunk.seal(key)));
            }
            if is_last {
                break;
            }
            if entries.len() == BATCH_CHUNKS {
                if underway.is_none() {
                    *underway = Some(self.announce(intent)?);
                }
                self.keep_until(partition, record.expires)?;
                let batch = Batch { entries: mem::take(&mut entries), follows, is_last: false };
                if !self.backend.insert(partition, batch)? {
                    return Err(Error::Contended(format!("object {id} is being written twice")));
                }
                follows = Some(key);
            }
        }

        let key = format::record_key(id);
        entries.push((key, format::encode(key, record)));
        self.keep_until(partition, record.expires)?;
        if self.backend.insert(partition, Batch { entries, follows, is_last: true })? {
            return Ok(None);
        }
        self.take_used_slot(partition, record, underway.as_ref()).map_err(Error::after_a_write)
    }

    /// Ends a write whose chunks are stored and whose slot was not empty.
    fn take_used_slot(
        &self,
        partition: &str,
        record: &Record,
        underway: Option<&Underway<'_>>,
    ) -> Result<Option<Record>> {
        loop {
            let mut slot = self.slot(partition, record.id, Fetch::FirstChunks)?;
            if slot.is_deleted() {
                return Err(Error::NoSuchObject(record.id));
            }
            // A lock that was acknowledged from a spool must not undo an unlock that followed it.
            if slot.is_unlocked() && record.wants_lock == Some(true) {
                return Err(Error::Contended(format!("object {} was just unlocked", record.id)));
            }
            if let Slot::Held(present) = &mut slot
                && self.can_stand_for(present, record)?
            {
                return Ok(Some(present.record.clone()));
            }
            // Whoever gives up on the write after this look renews the slot, so that `fill` fails.
            underway.map_or(Ok(()), |underway| self.ensure_not_given_up(underway))?;
            if self.fill(partition, record.id, &slot, record)? {
                return Ok(None);
            }
        }
    }

    /// Whether `present` is a sound and durable copy of what `record` describes. Fails if it is, or may
    /// be, another object.
    fn can_stand_for(&self, present: &mut Object, record: &Record) -> Result<bool> {
        if present.record.contradicts(record) {
            return Err(Error::Differs(record.id));
        }
        let is_known_alike = present.record.digest.is_some() || present.record.is_same_put(record);
        match present.verify() {
            Ok(digest) if Some(digest) == record.digest => {}
            Ok(_) => return Err(Error::Differs(record.id)),
            Err(Error::Damaged(_)) if is_known_alike => return Ok(false),
            Err(error) => return Err(error),
        }
        // It may be visible and not yet durable, or about to be removed by a write that timed out.
        loop {
            let slot = self.slot(&present.partition, record.id, Fetch::Record)?;
            if !matches!(&slot, Slot::Held(now) if now.record.attempt == present.record.attempt) {
                return Ok(false);
            }
            if self.renew(&present.partition, record.id, &slot)? {
                return Ok(true);
            }
        }
    }
}

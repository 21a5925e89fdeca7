//! Finding an object, and reading its chunks. No chunk leaves here unchecked.

use std::collections::VecDeque;
use std::iter;
use std::sync::Arc;

use super::Shelf;
use super::format::{self, BATCH_CHUNKS, CHUNK_BYTES, Chunk, Kind, Record, Tally};
use crate::backend::{Backend, Entry};
use crate::error::{Error, Result};
use crate::id::Id;

/// What a lookup brings along.
#[derive(Clone, Copy, PartialEq)]
pub enum Fetch {
    Record,
    FirstChunks,
}

/// One copy of an object. It holds nothing on the back end, so it may be read at any pace.
pub struct Object {
    pub record: Record,
    pub partition: String,
    backend: Arc<dyn Backend>,
    fetched: VecDeque<Entry>,
}

impl Shelf {
    /// The copy in one partition, expired or not.
    pub fn find_in(&self, partition: &str, id: Id, fetch: Fetch) -> Result<Option<Object>> {
        let key = format::record_key(id);
        let mut fetched = VecDeque::from(match fetch {
            Fetch::Record => self.backend.scan(partition, key..=key, 1)?,
            Fetch::FirstChunks => {
                self.backend.scan(partition, format::object_keys(id), 1 + BATCH_CHUNKS)?
            }
        });
        let Some((_, value)) = fetched.pop_front().filter(|entry| entry.0 == key) else {
            return Ok(None);
        };
        let damaged = || Error::Damaged(format!("the record of object {id} in {partition}"));
        let record = format::decode(key, value).ok_or_else(damaged)?;
        let (partition, backend) = (partition.into(), self.backend.clone());
        Ok(Some(Object { record, partition, backend, fetched }))
    }

    /// The object, if it is locked or has not expired.
    pub fn find(&self, id: Id, fetch: Fetch) -> Result<Object> {
        let locked = || self.find_in(&format::locked_partition(id), id, fetch);
        match self.find_in(&format::home_partition(id), id, fetch) {
            Ok(Some(object)) if !object.record.has_expired(self.clock.wall_seconds()) => Ok(object),
            Ok(_) => locked()?.ok_or(Error::NoSuchObject(id)),
            Err(damage) if damage.is_unreadable_copy() => {
                let Some(locked) = locked()? else { return Err(damage) };
                log::error!("{damage}; using the locked copy of object {id}");
                Ok(locked)
            }
            Err(error) => Err(error),
        }
    }

    /// The ids in a partition, in order. It ends after an error.
    pub fn ids_in<'a>(&'a self, partition: &'a str) -> impl Iterator<Item = Result<Id>> + 'a {
        let (first, last) = Kind::Object.keys().into_inner();
        let mut from = Some(first);
        iter::from_fn(move || {
            loop {
                let keys = from.take()?..=last;
                let turn = plainsail::yield_now().map_err(Error::from);
                let key = match turn.and_then(|()| self.backend.scan(partition, keys, 1)) {
                    Ok(entries) => entries.first()?.0,
                    Err(error) => return Some(Err(error)),
                };
                let id = format::id_of(key);
                from = id.0.checked_add(1).map(|next| format::record_key(Id(next)));
                if key == format::record_key(id) {
                    return Some(Ok(id));
                }
            }
        })
    }
}

impl Object {
    /// Chunk `index`. A fetch reads ahead, but not past chunk `last_wanted`.
    pub fn chunk(&mut self, index: u64, last_wanted: u64) -> Result<Chunk> {
        let Record { id, attempt, content, .. } = self.record;
        let length =
            content.size.saturating_sub(index * CHUNK_BYTES as u64).min(CHUNK_BYTES as u64);
        if length == 0 {
            return Ok(Chunk::new(Vec::new()));
        }
        let key = format::chunk_key(id, attempt, index);
        if self.fetched.front().is_none_or(|entry| entry.0 != key) {
            // A scan need not park, and others on this thread want their turn.
            plainsail::yield_now()?;
            let keys = key..=format::chunk_key(id, attempt, last_wanted);
            self.fetched = self.backend.scan(&self.partition, keys, BATCH_CHUNKS)?.into();
        }
        let chunk = self.fetched.pop_front().and_then(|(_, value)| Chunk::unseal(key, value));
        chunk.filter(|chunk| chunk.bytes.len() as u64 == length).ok_or_else(|| {
            Error::Damaged(format!("chunk {index} of object {id} in {}", self.partition))
        })
    }

    /// All chunks in turn. The last one fails unless they add up to the record's checksum.
    pub fn chunks(&mut self) -> impl FnMut() -> Result<Chunk> {
        let (mut tally, Record { id, content, .. }) = (Tally::default(), &self.record);
        let (id, content) = (*id, *content);
        move || {
            let [index, last] = [tally, content].map(|tally| tally.size / CHUNK_BYTES as u64);
            let chunk = self.chunk(index, last)?;
            tally.add(&chunk);
            if chunk.is_last() && tally != content {
                return Err(Error::Damaged(format!("object {id} in {}", self.partition)));
            }
            Ok(chunk)
        }
    }

    /// Reads all of it.
    pub fn verify(&mut self) -> Result<()> {
        let mut next = self.chunks();
        while !next()?.is_last() {}
        Ok(())
    }
}

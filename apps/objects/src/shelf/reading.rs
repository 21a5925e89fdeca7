//! Finding an object, and reading its chunks. No chunk leaves here unchecked.

use std::collections::VecDeque;
use std::sync::Arc;

use sha2::Sha256;

use super::Shelf;
use super::format::{self, BATCH_CHUNKS, CHUNK_BYTES, Chunk, Record, Tally};
use crate::backend::{Backend, Entry};
use crate::digest::Digest;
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
        Ok(self.slot(partition, id, fetch)?.into_object())
    }

    /// The object, if it is locked or has not expired.
    pub fn find(&self, id: Id, fetch: Fetch) -> Result<Object> {
        let locked = || self.find_in(&format::locked_partition(id), id, fetch);
        match self.find_in(&format::home_partition(id), id, fetch) {
            Ok(Some(object)) if !object.record.has_expired(self.clock.now_seconds()) => Ok(object),
            Ok(_) => locked()?.ok_or(Error::NoSuchObject(id)),
            Err(damage) if damage.is_unreadable_copy() => {
                let Some(locked) = locked()? else { return Err(damage) };
                log::error!("{damage}; using the locked copy of object {id}");
                Ok(locked)
            }
            Err(error) => Err(error),
        }
    }
}

impl Object {
    /// `fetched` are the entries that followed the record.
    pub(super) fn new(
        shelf: &Shelf,
        partition: &str,
        record: Record,
        fetched: Vec<Entry>,
    ) -> Object {
        let backend = shelf.backend.clone();
        Object { record, partition: partition.into(), backend, fetched: fetched.into() }
    }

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

    /// All chunks in turn. The last one carries the digest, and fails unless they add up to what the
    /// record says.
    pub fn chunks(&mut self) -> impl FnMut() -> Result<Chunk> {
        let Record { id, content, digest, .. } = self.record;
        let (mut tally, mut hasher) = (Tally::default(), Sha256::default());
        move || {
            let [index, last] = [tally, content].map(|tally| tally.size / CHUNK_BYTES as u64);
            let chunk = self.chunk(index, last)?.digested(&mut hasher);
            tally.add(&chunk);
            if chunk.is_last() && (tally != content || digest.is_some() && chunk.digest != digest) {
                return Err(Error::Damaged(format!("object {id} in {}", self.partition)));
            }
            Ok(chunk)
        }
    }

    /// Reads all of it, and returns its digest.
    pub fn verify(&mut self) -> Result<Digest> {
        let mut next = self.chunks();
        loop {
            if let Some(digest) = next()?.digest {
                return Ok(digest);
            }
        }
    }
}

//! Where each key's value is in a partition's log. Every call blocks unless it says otherwise.
//!
//! The log alone makes a change durable. The index keeps recent changes in memory, and saves them to
//! its redb file many at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use redb::backends::FileBackend;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};

use super::cache::{Cache, Family, Places};
use super::log::{Frame, Place};
use crate::backend::{Key, Keys};

/// A frame's offset and its value's length.
const PLACES: TableDefinition<Key, (u64, u32)> = TableDefinition::new("places");
/// One entry: the fields of [`Summary`].
const SUMMARY: TableDefinition<(), (u64, u64, u64)> = TableDefinition::new("summary");
/// From start to end, the bytes of the log that the last save left unused.
const UNUSED: TableDefinition<u64, u64> = TableDefinition::new("unused");
/// The kernel's cache does the rest.
const REDB_CACHE_BYTES: usize = 1 << 20;
/// A larger family is not cached.
const FAMILY_PLACES_MAX: usize = 2048;

type Result<T> = std::result::Result<T, redb::Error>;

#[derive(Clone, Copy)]
pub struct Summary {
    pub salt: u64,
    /// How much of the log the file covers.
    pub end: u64,
    /// How much of that is in use.
    pub used_bytes: u64,
}

pub struct Index {
    database: Database,
    saved: Summary,
    unsaved: Mutex<Unsaved>,
    cache: Arc<Cache>,
    name_in_cache: u64,
}

#[derive(Default)]
struct Unsaved {
    /// `None` for a key that was removed.
    places: BTreeMap<Key, Option<Place>>,
    unused: Vec<Range<u64>>,
    frames: usize,
}

impl Index {
    pub fn create(file: File, salt: u64) -> Result<()> {
        let database = Database::builder().create_with_backend(FileBackend::new(file))?;
        let transaction = database.begin_write()?;
        transaction.open_table(PLACES)?;
        commit(transaction, Summary { salt, end: 0, used_bytes: 0 }, &[])?;
        Ok(database.close()?)
    }

    /// Also returns what the last save left to erase, which may not have been done.
    pub fn open(path: &Path, cache: Arc<Cache>) -> Result<(Index, Vec<Range<u64>>)> {
        static OPENINGS: AtomicU64 = AtomicU64::new(0);
        let database = Database::builder().set_cache_size(REDB_CACHE_BYTES).open(path)?;
        let transaction = database.begin_read()?;
        let summary = transaction.open_table(SUMMARY)?.get(())?.map(|summary| summary.value());
        let (salt, end, used_bytes) =
            summary.ok_or_else(|| redb::Error::Corrupted("it has no summary".into()))?;
        let mut unused = Vec::new();
        for range in transaction.open_table(UNUSED)?.iter()? {
            let (start, end) = range?;
            unused.push(start.value()..end.value());
        }
        let (saved, name_in_cache) =
            (Summary { salt, end, used_bytes }, OPENINGS.fetch_add(1, Ordering::Relaxed));
        Ok((Index { database, saved, unsaved: Mutex::default(), cache, name_in_cache }, unused))
    }

    /// Never blocks.
    pub fn saved(&self) -> Summary {
        self.saved
    }

    /// Never blocks.
    pub fn unsaved_frames(&self) -> usize {
        self.unsaved.lock().frames
    }

    /// Takes note of frames that were appended. Never blocks.
    pub fn add(&self, frames: Vec<Frame>) {
        let mut unsaved = self.unsaved.lock();
        unsaved.frames += frames.len();
        for Frame { key, place, is_removal } in frames {
            let displaced = unsaved.places.insert(key, (!is_removal).then_some(place)).flatten();
            let unused = displaced.into_iter().chain(is_removal.then_some(place));
            unsaved.unused.extend(unused.map(Place::bytes));
        }
    }

    /// The first `limit` entries among `keys`.
    pub fn find(&self, keys: &Keys, limit: usize) -> Result<Vec<(Key, Place)>> {
        if let Some(found) = self.find_cached(keys, limit) {
            return Ok(found);
        }
        if let Some(family) = Family::containing(keys) {
            let places = self.read(&family.keys(), FAMILY_PLACES_MAX)?;
            if places.len() < FAMILY_PLACES_MAX {
                let places = Places::from(places);
                self.cache.set((self.name_in_cache, family), Some(places.clone()));
                return self.merge(keys, limit, |limit| Ok(among(&places, keys, limit)));
            }
        }
        self.merge(keys, limit, |limit| self.read(keys, limit))
    }

    /// Never blocks. `None` if it would have to.
    pub fn find_cached(&self, keys: &Keys, limit: usize) -> Option<Vec<(Key, Place)>> {
        let places = self.cache.get((self.name_in_cache, Family::containing(keys)?))?;
        self.merge(keys, limit, |limit| Ok(among(&places, keys, limit))).ok()
    }

    fn read(&self, keys: &Keys, limit: usize) -> Result<Vec<(Key, Place)>> {
        let table = self.database.begin_read()?.open_table(PLACES)?;
        let entries = table.range(keys.clone())?.take(limit);
        entries.map(|entry| Ok(entry.map(|(key, at)| (key.value(), place(at.value())))?)).collect()
    }

    /// Lays the unsaved changes over the first so many entries that `saved` gives.
    fn merge(
        &self,
        keys: &Keys,
        limit: usize,
        saved: impl FnOnce(usize) -> Result<Vec<(Key, Place)>>,
    ) -> Result<Vec<(Key, Place)>> {
        let (mut merged, mut removals) = (BTreeMap::new(), 0);
        for (&key, &place) in self.unsaved.lock().places.range(keys.clone()) {
            if merged.len() - removals == limit {
                break;
            }
            merged.insert(key, place);
            removals += usize::from(place.is_none());
        }
        for (key, place) in saved(limit.saturating_add(removals))? {
            merged.entry(key).or_insert(Some(place));
        }
        Ok(merged.into_iter().filter_map(|(key, place)| Some((key, place?))).take(limit).collect())
    }

    /// Makes the file cover the log up to `end`, which is durable. Returns the bytes that nothing
    /// points at any more, together with `unused`, in order.
    pub fn save(&mut self, end: u64, mut unused: Vec<Range<u64>>) -> Result<Vec<Range<u64>>> {
        let (transaction, unsaved) = (self.database.begin_write()?, self.unsaved.get_mut());
        let (mut table, mut summary) =
            (transaction.open_table(PLACES)?, Summary { end, ..self.saved });
        let size = |place: Place| place.bytes().end - place.offset;
        for (key, new) in &unsaved.places {
            let old = match new {
                Some(new) => table.insert(key, (new.offset, new.length))?,
                None => table.remove(key)?,
            };
            let old = old.map(|old| place(old.value()));
            summary.used_bytes += new.map_or(0, size);
            summary.used_bytes = summary.used_bytes.saturating_sub(old.map_or(0, size));
            unused.extend(old.map(Place::bytes));
        }
        drop(table);
        unused.extend_from_slice(&unsaved.unused);
        let unused = joined(unused);
        commit(transaction, summary, &unused)?;

        let mut families: Vec<_> = unsaved.places.keys().copied().map(Family::of).collect();
        families.dedup();
        for family in families {
            let places = self.find_cached(&family.keys(), FAMILY_PLACES_MAX);
            let places = places.filter(|places| places.len() < FAMILY_PLACES_MAX);
            self.cache.set((self.name_in_cache, family), places.map(Places::from));
        }
        *self.unsaved.get_mut() = Unsaved::default();
        self.saved = summary;
        Ok(unused)
    }
}

fn commit(
    mut transaction: WriteTransaction,
    summary: Summary,
    unused: &[Range<u64>],
) -> Result<()> {
    // Otherwise opening the file after a crash would read all of it.
    transaction.set_quick_repair(true);
    transaction.open_table(SUMMARY)?.insert((), (summary.salt, summary.end, summary.used_bytes))?;
    let mut table = transaction.open_table(UNUSED)?;
    table.retain(|_, _| false)?;
    for range in unused {
        table.insert(range.start, range.end)?;
    }
    drop(table);
    Ok(transaction.commit()?)
}

fn place((offset, length): (u64, u32)) -> Place {
    Place { offset, length }
}

fn among(places: &Places, keys: &Keys, limit: usize) -> Vec<(Key, Place)> {
    let rest = &places[places.partition_point(|(key, _)| key < keys.start())..];
    rest.iter().take_while(|(key, _)| key <= keys.end()).take(limit).copied().collect()
}

fn joined(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    ranges
}

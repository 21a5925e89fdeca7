//! Objects on one back end, which other servers may be using too. Servers agree only through
//! [`Shelf::swap`], never through their clocks. Every call parks.

mod claims;
mod expiry;
pub mod format;
mod intents;
mod listing;
mod locks;
mod reading;
mod slots;
mod writing;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::format::{CONTROL, Kind, Origin, VERSION};
pub use self::listing::{Listed, Page};
pub use self::reading::{Fetch, Object};
pub use self::slots::Slot;
pub use self::writing::Source;
use crate::backend::{Backend, Batch, Key};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::keyed_mutex::KeyedMutex;

/// The `owner` of whoever has a back end to itself, and of a migration.
pub const SOLE_OWNER: u64 = 0;
const PAGE_ENTRIES: usize = 1000;

pub struct Shelf {
    pub backend: Arc<dyn Backend>,
    pub clock: Arc<dyn Clock>,
    /// Marks unfinished work as this server's, also after a restart.
    owner: AtomicU64,
    /// The intents that this process is acting on.
    busy: KeyedMutex<Key>,
    /// For each partition, a horizon that it is known to have, and when that was learned.
    horizons: Mutex<BTreeMap<String, (u64, Instant)>>,
    overdue: Watch<expiry::Horizon>,
    intents: Watch<intents::Intent>,
}

impl Shelf {
    pub fn new(backend: Arc<dyn Backend>, owner: u64, clock: Arc<dyn Clock>) -> Shelf {
        Shelf {
            backend,
            clock,
            owner: owner.into(),
            busy: KeyedMutex::new(),
            horizons: Mutex::default(),
            overdue: Watch(Mutex::default()),
            intents: Watch(Mutex::default()),
        }
    }

    pub fn owner(&self) -> u64 {
        self.owner.load(Ordering::Relaxed)
    }

    pub fn set_owner(&self, owner: u64) {
        self.owner.store(owner, Ordering::Relaxed);
    }

    /// `None` if the back end has never been a store. Fails if its format is a later one.
    pub fn version(&self) -> Result<Option<u32>> {
        match self.get::<u32>(CONTROL, Kind::Version.key(0))? {
            Some(later) if later > VERSION => Err(Error::Backend(format!(
                "the data has format {later} and this program knows {VERSION}; upgrade the program"
            ))),
            version => Ok(version),
        }
    }

    /// Marks the back end as a store of this format, which keeps earlier releases out. What format 1
    /// stored is valid as it is.
    pub fn format(&self) -> Result<()> {
        loop {
            let old = self.version()?;
            if old == Some(VERSION)
                || self.swap(CONTROL, Kind::Version.key(0), old.as_ref(), Some(&VERSION))?
            {
                return Ok(());
            }
        }
    }

    /// The random number that the store was given by its first server.
    pub fn identity(&self) -> Result<Option<u64>> {
        self.get(CONTROL, Kind::Identity.key(0))
    }

    /// `None` unless the store began as a copy.
    pub fn origin(&self) -> Result<Option<Origin>> {
        self.get(CONTROL, Kind::Origin.key(0))
    }

    pub fn set_origin(&self, origin: Origin) -> Result<()> {
        self.set(CONTROL, Kind::Origin.key(0), &origin)
    }

    pub fn is_unfinished(&self) -> Result<bool> {
        Ok(self.origin()?.is_some_and(|origin| !origin.is_finished))
    }

    pub fn get<T: DeserializeOwned>(&self, partition: &str, key: Key) -> Result<Option<T>> {
        let entry = self.backend.scan(partition, key..=key, 1)?.pop();
        entry.map(|(key, value)| decode(partition, key, value)).transpose()
    }

    /// All entries of one kind in the control partition.
    pub fn list<T: DeserializeOwned>(&self, kind: Kind) -> Result<BTreeMap<Key, T>> {
        let (mut values, (mut first, last)) = (BTreeMap::new(), kind.keys().into_inner());
        loop {
            let page = self.backend.scan(CONTROL, first..=last, PAGE_ENTRIES)?;
            let is_last = page.len() < PAGE_ENTRIES;
            for (key, value) in page {
                values.insert(key, decode(CONTROL, key, value)?);
                first = key + 1;
            }
            if is_last {
                return Ok(values);
            }
        }
    }

    /// Changes an entry from `old` to `new` durably and in one step, or else returns false.
    pub fn swap<Old: Serialize, New: Serialize>(
        &self,
        partition: &str,
        key: Key,
        old: Option<&Old>,
        new: Option<&New>,
    ) -> Result<bool> {
        let old = old.map(|value| format::encode(key, value));
        let new = new.map(|value| format::encode(key, value));
        let Some(old) = old else {
            let entries = vec![(key, new.expect("a swap has a value on some side"))];
            return self.backend.insert(partition, Batch { entries, follows: None, is_last: true });
        };
        self.backend.replace(partition, (key, old), new)
    }

    /// Stores `new` whatever is there.
    pub fn set<T: Serialize + DeserializeOwned>(
        &self,
        partition: &str,
        key: Key,
        new: &T,
    ) -> Result<()> {
        while !self.swap(partition, key, self.get::<T>(partition, key)?.as_ref(), Some(new))? {}
        Ok(())
    }
}

fn decode<T: DeserializeOwned>(partition: &str, key: Key, value: Vec<u8>) -> Result<T> {
    format::decode(key, value)
        .ok_or_else(|| Error::Damaged(format!("entry {key:x} in {partition}")))
}

/// Since when entries have been seen in one state.
struct Watch<T>(Mutex<BTreeMap<Key, (T, Instant)>>);

impl<T: Clone + PartialEq> Watch<T> {
    /// Forgets all but `present`, and returns how long each of those has been as it is.
    fn observe(&self, present: BTreeMap<Key, T>, now: Instant) -> Vec<(Key, T, Duration)> {
        let mut seen = self.0.lock();
        seen.retain(|key, (value, _)| present.get(key) == Some(value));
        let age = |(key, value): (Key, T)| {
            let (_, since) = seen.entry(key).or_insert_with(|| (value.clone(), now));
            (key, value, now - *since)
        };
        present.into_iter().map(age).collect()
    }
}

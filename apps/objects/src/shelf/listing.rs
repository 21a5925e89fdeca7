//! Going through objects in the order of their ids.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;

use super::format::{self, DAY_PREFIX, Kind, LOCKED_PREFIX, Record};
use super::{Shelf, Slot};
use crate::error::{Error, Result};
use crate::id::Id;

const KEYS_AT_ONCE: usize = 1000;
/// With the longest descriptions, this many records are a megabyte.
const RECORDS_AT_ONCE: usize = 64;

/// An object that a get would find.
pub struct Listed {
    pub record: Record,
    pub is_locked: bool,
}

/// An error in place of an object says that its record is damaged.
pub type Page = BTreeMap<Id, Result<Listed>>;

impl Shelf {
    /// The ids from `first` on whose slots in a partition are not empty. It ends after an error.
    pub fn ids_in(&self, partition: String, first: Id) -> impl Iterator<Item = Result<Id>> {
        let mut from = Some(first);
        let pages = iter::from_fn(move || {
            let keys = format::record_key(from.take()?)..=*Kind::Object.keys().end();
            let yielded = plainsail::yield_now().map_err(Error::from);
            let keys =
                match yielded.and_then(|()| self.backend.keys(&partition, keys, KEYS_AT_ONCE)) {
                    Ok(keys) => keys,
                    Err(error) => return Some(vec![Err(error)]),
                };
            let last = keys.get(KEYS_AT_ONCE - 1).map(|&key| format::id_of(key));
            from = last.and_then(Id::next);
            let slots =
                keys.into_iter().filter(|&key| key == format::record_key(format::id_of(key)));
            Some(slots.map(|key| Ok(format::id_of(key))).collect())
        });
        pages.flatten()
    }

    /// The first `count` objects of a group, from the id `first` on.
    pub fn page(&self, group: u16, first: Id, count: usize) -> Result<Page> {
        let mut partitions = self.backend.partitions()?;
        partitions.retain(|name| format::group_of(name) == Some(group));
        partitions.sort();
        let expired = self.expired_partitions()?;
        let first_of_group = first.with_group(group);
        let ids_among = |prefix: &'static str, least: String| {
            let is_wanted = move |name: &&String| name.starts_with(prefix) && **name >= least;
            let names = partitions.iter().filter(is_wanted).filter(|it| !expired.contains(*it));
            names.flat_map(move |name| self.ids_in(name.clone(), first))
        };
        let mut at_home = ids_among(DAY_PREFIX, format::home_partition(first_of_group));
        let mut locked = ids_among(LOCKED_PREFIX, format::locked_partition(first_of_group));

        let (mut page, mut ahead) = (Page::new(), [BTreeSet::new(), BTreeSet::new()]);
        while page.len() < count {
            let wanted = (count - page.len()).clamp(RECORDS_AT_ONCE / 4, RECORDS_AT_ONCE);
            let sources: [&mut dyn Iterator<Item = Result<Id>>; 2] = [&mut at_home, &mut locked];
            for (ids, source) in ahead.iter_mut().zip(sources) {
                for id in source.take(wanted.saturating_sub(ids.len())) {
                    ids.insert(id?);
                }
            }
            let ids: Vec<Id> = ahead[0].union(&ahead[1]).copied().take(wanted).collect();
            let Some(last) = ids.last() else { break };
            ahead.iter_mut().for_each(|ids| ids.retain(|id| id > last));
            self.add_to_page(&ids, &mut page)?;
        }
        Ok(page.into_iter().take(count).collect())
    }

    fn add_to_page(&self, ids: &[Id], page: &mut Page) -> Result<()> {
        let now = self.clock.now_seconds();
        for (id, record) in self.records(ids, format::home_partition)? {
            if !record.as_ref().is_ok_and(|record| record.has_expired(now)) {
                page.insert(id, record.map(|record| Listed { record, is_locked: false }));
            }
        }
        for (id, record) in self.records(ids, format::locked_partition)? {
            page.insert(id, record.map(|record| Listed { record, is_locked: true }));
        }
        Ok(())
    }

    fn records(
        &self,
        ids: &[Id],
        partition_of: fn(Id) -> String,
    ) -> Result<Vec<(Id, Result<Record>)>> {
        let mut records = Vec::new();
        for ids in ids.chunk_by(|&one, &other| partition_of(one) == partition_of(other)) {
            let partition = partition_of(ids[0]);
            let keys: Vec<_> = ids.iter().copied().map(format::record_key).collect();
            for entry in self.backend.pick(&partition, &keys)? {
                let id = format::id_of(entry.0);
                let object = self.decode_slot(&partition, entry, Vec::new()).map(Slot::into_object);
                records.extend(object.transpose().map(|found| (id, found.map(|it| it.record))));
            }
        }
        Ok(records)
    }
}

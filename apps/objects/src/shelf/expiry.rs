//! Dropping day partitions.
//!
//! A partition's *horizon* is a time by which all of its objects have expired. Writers raise it before
//! they write. It is marked before the partition is dropped, after which nobody can raise it.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Shelf;
use super::format::{CONTROL, DAY_PREFIX, Kind};
use crate::backend::Key;
use crate::clock::HOUR_SECONDS;
use crate::error::{Error, Result};

/// How long a horizon is trusted without being read again.
const KNOWN_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Horizon {
    partition: String,
    seconds: u64,
    /// The owner that is dropping the partition.
    dropper: Option<u64>,
}

impl Shelf {
    /// Keeps `partition` at least until `expires`, where `None` is for ever.
    pub(super) fn keep_until(&self, partition: &str, expires: Option<u64>) -> Result<()> {
        let (needed, now) = (expires.unwrap_or(u64::MAX), self.clock.steady());
        let is_enough = |&(known, since): &(u64, _)| known >= needed && now - since < KNOWN_FOR;
        if !partition.starts_with(DAY_PREFIX)
            || self.horizons.lock().get(partition).is_some_and(is_enough)
        {
            return Ok(());
        }
        let key = Kind::Horizon.key_for_text(partition);
        // Rounding up makes this one write an hour, instead of one a second.
        let rounded = needed.checked_next_multiple_of(HOUR_SECONDS).unwrap_or(u64::MAX);
        loop {
            let old = self.get::<Horizon>(CONTROL, key)?;
            if old.as_ref().is_some_and(|old| old.dropper.is_some()) {
                return Err(Error::Contended(format!("{partition} is being dropped")));
            }
            let seconds = old.as_ref().map_or(rounded, |old| old.seconds.max(rounded));
            let new = Horizon { partition: partition.into(), seconds, dropper: None };
            if old.as_ref() == Some(&new) || self.swap(CONTROL, key, old.as_ref(), Some(&new))? {
                let mut horizons = self.horizons.lock();
                horizons.retain(|_, (_, since)| now - *since < KNOWN_FOR);
                horizons.insert(new.partition, (seconds, now));
                return Ok(());
            }
        }
    }

    /// The partitions in which no object can be found any more.
    pub(super) fn expired_partitions(&self) -> Result<BTreeSet<String>> {
        let (horizons, now) = (self.list::<Horizon>(Kind::Horizon)?, self.clock.now_seconds());
        Ok(horizons.into_values().filter(|it| it.seconds <= now).map(|it| it.partition).collect())
    }

    /// Drops the partitions that every call has found past their horizon for `grace`, by the steady
    /// clock. Returns how many.
    pub fn expire(&self, grace: Duration) -> Result<u64> {
        let (mut overdue, mut dropped) = (self.list::<Horizon>(Kind::Horizon)?, 0);
        let now = self.clock.certain_seconds();
        overdue.retain(|_, horizon| horizon.seconds <= now || horizon.dropper.is_some());
        for (key, horizon, age) in self.overdue.observe(overdue, self.clock.steady()) {
            // Another server's mark starts the wait again, so two never drop a partition at once.
            if age >= grace || horizon.dropper == Some(self.owner()) {
                dropped += u64::from(self.drop_partition(key, horizon)?);
            }
        }
        Ok(dropped)
    }

    /// For a copy of a store: drops the partitions that have expired, and are not among the `kept` of
    /// its source. So the source's grace and its care about the clock hold here too.
    pub fn expire_all_but(&self, kept: &[String]) -> Result<()> {
        for (key, horizon) in self.list::<Horizon>(Kind::Horizon)? {
            if horizon.seconds <= self.clock.certain_seconds() && !kept.contains(&horizon.partition)
            {
                self.drop_partition(key, horizon)?;
            }
        }
        Ok(())
    }

    /// Returns false if its horizon has changed.
    fn drop_partition(&self, key: Key, horizon: Horizon) -> Result<bool> {
        let marked = Horizon { dropper: Some(self.owner()), ..horizon.clone() };
        if !self.swap(CONTROL, key, Some(&horizon), Some(&marked))? {
            return Ok(false);
        }
        self.horizons.lock().remove(&horizon.partition);
        self.backend.drop_partition(&horizon.partition)?;
        self.swap(CONTROL, key, Some(&marked), None::<&()>)?;
        log::info!("dropped {}, whose objects have all expired", horizon.partition);
        Ok(true)
    }
}

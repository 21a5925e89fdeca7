//! Cleaning up after work that takes several writes and may be cut off between them.
//!
//! Such work first stores an *intent*, which names one attempt's chunks. Settling an intent removes
//! those chunks unless the object's record points at them. Before it settles another's intent, a
//! server renews the slot, so that no record can arrive late and point at chunks that are gone.
//!
//! A delete stores one too. Settling that finishes the delete if its first tombstone is in place.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::format::{self, CONTROL, Kind, Record};
use super::{Fetch, Shelf};
use crate::backend::Key;
use crate::clock::HOUR_SECONDS;
use crate::error::{Error, Result};
use crate::id::Id;
use crate::keyed_mutex::KeyGuard;

/// After this, another server's intent is taken for abandoned. If it was not, its write fails.
const ABANDONED_AFTER: Duration = Duration::from_secs(HOUR_SECONDS);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Intent {
    pub partition: String,
    id: Id,
    attempt: u32,
    owner: u64,
    is_abandoned: bool,
    /// Then `attempt` only tells it from other deletes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_delete: bool,
}

/// Keeps [`Shelf::tidy`] away from an intent.
pub(super) struct Underway<'a> {
    intent: Intent,
    _guard: KeyGuard<'a, Key>,
}

impl Intent {
    fn key(&self) -> Key {
        Kind::Intent.key(format::chunk_key(self.id, self.attempt, 0))
    }
}

impl Shelf {
    pub(super) fn intent(&self, partition: &str, record: &Record) -> Intent {
        self.new_intent(partition.into(), record.id, record.attempt)
    }

    pub(super) fn intent_to_delete(&self, id: Id) -> Intent {
        let intent = self.new_intent(format::locked_partition(id), id, format::new_attempt());
        Intent { is_delete: true, ..intent }
    }

    fn new_intent(&self, partition: String, id: Id, attempt: u32) -> Intent {
        Intent {
            partition,
            id,
            attempt,
            owner: self.owner(),
            is_abandoned: false,
            is_delete: false,
        }
    }

    pub(super) fn announce(&self, intent: &Intent) -> Result<Underway<'_>> {
        let guard = self.busy.lock(intent.key())?;
        // One that is there already serves as well.
        self.swap(CONTROL, intent.key(), None::<&()>, Some(intent))?;
        Ok(Underway { intent: intent.clone(), _guard: guard })
    }

    /// Ends an intent whose work is done.
    pub(super) fn conclude(&self, underway: Underway<'_>) -> Result<()> {
        let intent = &underway.intent;
        self.swap(CONTROL, intent.key(), Some(intent), None::<&()>).map(drop)
    }

    pub(super) fn ensure_not_given_up(&self, underway: &Underway<'_>) -> Result<()> {
        let intent = &underway.intent;
        match self.get::<Intent>(CONTROL, intent.key())?.as_ref() == Some(intent) {
            true => Ok(()),
            false => {
                Err(Error::Contended(format!("another server gave up on object {}", intent.id)))
            }
        }
    }

    /// The caller knows that no record of the intent's attempt is on its way.
    pub(super) fn settle(&self, intent: &Intent) -> Result<()> {
        let object = self.find_in(&intent.partition, intent.id, Fetch::Record)?;
        if object.is_none_or(|object| object.record.attempt != intent.attempt) {
            self.backend
                .remove(&intent.partition, format::attempt_keys(intent.id, intent.attempt))?;
        }
        self.forget(intent)
    }

    fn forget(&self, intent: &Intent) -> Result<()> {
        let stored = self.get::<Intent>(CONTROL, intent.key())?;
        stored
            .map_or(Ok(false), |it| self.swap(CONTROL, it.key(), Some(&it), None::<&()>))
            .map(drop)
    }

    fn settle_abandoned(&self, intent: &Intent) -> Result<()> {
        let Intent { partition, id, attempt, is_delete, .. } = intent;
        // Renewing a slot would bring back a partition that has been dropped.
        if !is_delete
            && self.backend.keys(partition, format::attempt_keys(*id, *attempt), 1)?.is_empty()
        {
            return self.forget(intent);
        }
        while !self.renew(partition, *id, &self.slot(partition, *id, Fetch::Record)?)? {}
        if *is_delete && self.lock_slot(*id)?.is_deleted() {
            self.erase(*id)?;
        }
        self.settle(intent)
    }

    /// Settles the intents that nobody is acting on.
    pub fn tidy(&self) -> Result<()> {
        let intents = self.list(Kind::Intent)?;
        for (key, intent, age) in self.intents.observe(intents, self.clock.steady()) {
            let abandoned = Intent { is_abandoned: true, ..intent.clone() };
            if (intent.owner == self.owner() || age >= ABANDONED_AFTER)
                && let Some(_guard) = self.busy.try_lock(key)
                && self.swap(CONTROL, key, Some(&intent), Some(&abandoned))?
            {
                match self.settle_abandoned(&abandoned) {
                    Ok(()) => {
                        log::info!("cleaned up after cut-off work on object {}", intent.id)
                    }
                    Err(error) if error.ends_all_work() => return Err(error),
                    Err(error) => {
                        log::error!("cannot clean up after object {}: {error}", intent.id)
                    }
                }
            }
        }
        Ok(())
    }
}

//! Cleaning up after work that takes several writes and may be cut off between them.
//!
//! Such work first stores an *intent*, which names one attempt's chunks. Settling an intent removes
//! those chunks unless the object's record points at them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::format::{self, CONTROL, Kind, Record};
use super::{Fetch, Object, Shelf};
use crate::backend::Key;
use crate::clock::HOUR_SECONDS;
use crate::error::{Error, Result};
use crate::id::Id;
use crate::turns::Turn;

/// After this, another server's intent is taken for abandoned. If it was not, its write fails.
const ABANDONED_AFTER: Duration = Duration::from_secs(HOUR_SECONDS);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Intent {
    pub partition: String,
    id: Id,
    attempt: u32,
    owner: u64,
    is_abandoned: bool,
}

/// Keeps [`Shelf::tidy`] away from an intent.
pub(super) struct Underway<'a> {
    intent: Intent,
    _turn: Turn<'a, Key>,
}

impl Intent {
    fn key(&self) -> Key {
        Kind::Intent.key(format::chunk_key(self.id, self.attempt, 0))
    }
}

impl Shelf {
    pub(super) fn intent(&self, partition: &str, record: &Record) -> Intent {
        let Record { id, attempt, .. } = *record;
        Intent { partition: partition.into(), id, attempt, owner: self.owner, is_abandoned: false }
    }

    pub(super) fn announce(&self, intent: &Intent) -> Result<Underway<'_>> {
        let turn = self.busy.take(intent.key())?;
        // One that is there already serves as well.
        self.swap(CONTROL, intent.key(), None, Some(intent))?;
        Ok(Underway { intent: intent.clone(), _turn: turn })
    }

    /// Ends an intent whose record is written. Fails if its chunks may have been removed meanwhile.
    pub(super) fn conclude(&self, underway: Underway<'_>) -> Result<()> {
        let intent = &underway.intent;
        match self.swap(CONTROL, intent.key(), Some(intent), None)? {
            true => Ok(()),
            false => {
                Err(Error::Contended(format!("another server gave up on object {}", intent.id)))
            }
        }
    }

    /// Whether a copy's chunks may be about to go, although its record has been seen. That happens when
    /// a record arrives late: whoever gave up on it looked before it was there. Whoever gives up after
    /// this call will find it.
    pub(super) fn is_given_up(&self, copy: &Object) -> Result<bool> {
        let key = self.intent(&copy.partition, &copy.record).key();
        Ok(self.get::<Intent>(CONTROL, key)?.is_some_and(|intent| intent.is_abandoned))
    }

    pub(super) fn settle(&self, intent: &Intent) -> Result<()> {
        let object = self.find_in(&intent.partition, intent.id, Fetch::Record)?;
        if object.is_none_or(|object| object.record.attempt != intent.attempt) {
            self.backend
                .remove(&intent.partition, format::attempt_keys(intent.id, intent.attempt))?;
        }
        self.backend.remove(CONTROL, intent.key()..=intent.key())
    }

    /// Settles the intents that nobody is acting on.
    pub fn tidy(&self) -> Result<()> {
        let intents = self.list(Kind::Intent)?;
        for (key, intent, age) in self.intents.observe(intents, self.clock.steady()) {
            let abandoned = Intent { is_abandoned: true, ..intent.clone() };
            if (intent.owner == self.owner || age >= ABANDONED_AFTER)
                && let Some(_turn) = self.busy.try_take(key)
                && self.swap(CONTROL, key, Some(&intent), Some(&abandoned))?
            {
                match self.settle(&abandoned) {
                    Ok(()) => {
                        log::info!("cleaned up after a cut-off write of object {}", intent.id)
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::backend::Embedded;
    use crate::clock::SystemClock;
    use crate::shelf::SOLE_OWNER;
    use crate::shelf::format::{Chunk, SPOOL};

    #[test]
    fn a_copy_does_not_rely_on_chunks_that_are_being_cleaned_up() {
        let (folder, id, home) = (tempfile::tempdir().unwrap(), Id(7), "home");
        let shelf =
            Shelf::new(Embedded::open(folder.path()).unwrap(), SOLE_OWNER, Arc::new(SystemClock));
        let [_, late] = [SPOOL, home].map(|partition| {
            shelf
                .write(partition, Record::sample(id), &mut || Ok(Chunk::new(b"only".into())))
                .unwrap()
        });
        let find = |partition| shelf.find_in(partition, id, Fetch::Record).unwrap().unwrap();

        // A sweep gave up on the late write before its record arrived, and goes on after the replay.
        let abandoned = Intent { is_abandoned: true, ..shelf.intent(home, &late) };
        shelf.set(CONTROL, abandoned.key(), &abandoned).unwrap();
        shelf.copy(&mut find(SPOOL), home).unwrap();
        shelf.backend.remove(home, format::attempt_keys(id, late.attempt)).unwrap();
        assert_eq!(find(home).chunk(0, 0).unwrap().bytes, b"only");
    }
}

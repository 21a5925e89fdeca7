//! A put, from its request to the place where it is durable.

use std::collections::{BTreeMap, VecDeque};
use std::io::Read;

use plainsail::http::{self, StatusCode};

use super::Store;
use super::availability::Use;
use super::scratch::Scratch;
use super::upload::{Promised, Staged, chunks_of};
use crate::backend::Key;
use crate::clock::DAY_SECONDS;
use crate::config::Group;
use crate::error::{Error, Result};
use crate::id::Id;
use crate::shelf::Source;
use crate::shelf::format::{Kind, Record, Tally};

const ANSWERS_MAX: usize = 50_000;

pub struct Put<'a> {
    pub group: &'a Group,
    pub description: Option<&'a str>,
    pub content_type: Option<&'a str>,
    pub content_encoding: Option<&'a str>,
    pub promised: Promised,
    pub idempotency_key: Option<&'a str>,
    pub lock: bool,
    pub length: Option<u64>,
}

/// The latest puts with a claim. During an outage their retries are refused: to store them would
/// repeat the object, and to name its id would hide that another server has deleted it.
#[derive(Default)]
pub(super) struct Answers {
    /// The id, and when retries cease to count.
    by_claim: BTreeMap<Key, (Id, u64)>,
    oldest_first: VecDeque<Key>,
}

impl Answers {
    fn remember(&mut self, record: &Record) {
        let Some(claim) = record.claim else { return };
        if self.by_claim.insert(claim, (record.id, record.created + DAY_SECONDS)).is_none() {
            self.oldest_first.push_back(claim);
        }
        if self.oldest_first.len() > ANSWERS_MAX {
            self.by_claim.remove(&self.oldest_first.pop_front().expect("it is not empty"));
        }
    }

    /// A retry of a deleted object's put is a new put.
    pub(super) fn forget(&mut self, record: &Record) {
        let answer = record.claim.and_then(|claim| self.by_claim.get_mut(&claim));
        if let Some((_, until)) = answer.filter(|(id, _)| *id == record.id) {
            *until = 0;
        }
    }

    fn has_earlier_try(&self, record: &Record) -> bool {
        let answer = record.claim.and_then(|claim| self.by_claim.get(&claim));
        answer.is_some_and(|&(_, until)| record.created < until)
    }
}

impl Store {
    /// Parks until the object is durable, in the back end or the spool.
    pub fn put(&self, put: &Put<'_>, body: &mut dyn Read) -> Result<Record> {
        if put.length.is_some_and(|length| length > self.object_bytes_max) {
            return Err(Error::TooLarge(self.object_bytes_max));
        }
        let mut plain = chunks_of(body, put.length, self.object_bytes_max);
        // A digest costs as much as the rest of a large put, and only these puts are ever compared.
        let source: Source<'_> = match put.idempotency_key.is_some() || !put.promised.is_empty() {
            true => &mut put.promised.check(&mut plain),
            false => &mut plain,
        };
        if !self.ids.is_fresh()? {
            match self.availability.attempt(Use::Write, || self.renew_lease()) {
                Ok(()) | Err(Error::Unreachable { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        let new = self.ids.next(put.group.id)?;
        let record = self.new_record(put, new.id);
        let stored = match &self.scratch {
            None => self.shelf.put(record, put.lock, source),
            Some(scratch) => self.put_or_spool(record, put.lock, source, scratch),
        };
        stored.map_err(|error| match (error, put.idempotency_key) {
            (Error::Differs(_), Some(key)) => {
                let message = format!(
                    "the Idempotency-Key {key:?} was used for other content or another description; \
                     give each object a key of its own"
                );
                http::Error::new(StatusCode::CONFLICT, "idempotency_key_reused", message).into()
            }
            (error, _) => error,
        })
    }

    fn put_or_spool(
        &self,
        record: Record,
        lock: bool,
        source: Source<'_>,
        scratch: &Scratch,
    ) -> Result<Record> {
        let record = Record { wants_lock: lock.then_some(true), ..record };
        let store = |record: &Record, source: Source<'_>| {
            self.availability.attempt(Use::Write, || self.shelf.put(record.clone(), lock, source))
        };
        // A claim has to name its content, so a put with one is received before it is stored.
        let store_at_once =
            |source: Source<'_>| record.claim.is_none().then(|| store(&record, source));
        let (staged, stored) = Staged::receive(source, scratch, store_at_once)?;
        let record = Record { content: staged.content, digest: staged.digest, ..record };

        let _guard = record.claim.map(|claim| self.spool.claim_mutex.lock(claim)).transpose()?;
        if let Some(earlier) = self.first_try_in_spool(&record)? {
            if lock {
                self.set_lock(earlier.id, true)?;
            }
            return Ok(earlier);
        }
        // Another server may have given up on an upload that came slowly.
        let is_second_try = matches!(stored, Some(Err(Error::Contended(_))));
        let stored = stored.filter(|_| !is_second_try);
        let stored = match stored.unwrap_or_else(|| store(&record, &mut staged.chunks())) {
            Err(Error::Unreachable { is_in_doubt, .. })
                if !self.answers.lock().has_earlier_try(&record) =>
            {
                // It keeps its id, so if the write above did arrive, the replay finds it there.
                let is_only_here = !is_in_doubt && !is_second_try;
                self.spool.put(Record { is_only_here, ..record }, &staged)
            }
            stored => stored,
        };
        stored.inspect(|stored| self.answers.lock().remember(stored))
    }

    /// What the spool has of a put that `record` repeats. Fails if its key was used for something
    /// else. The caller holds the claim's mutex.
    fn first_try_in_spool(&self, record: &Record) -> Result<Option<Record>> {
        let Some(mut earlier) = self.spool.find_claimant(record)? else { return Ok(None) };
        if self.brought_up_to_date(&earlier.record)?.wants_delete {
            return Ok(None);
        }
        let digest = earlier.record.digest.map_or_else(|| earlier.verify(), Ok)?;
        match !earlier.record.contradicts(record) && Some(digest) == record.digest {
            true => Ok(Some(earlier.record)),
            false => Err(Error::Differs(earlier.record.id)),
        }
    }

    fn new_record(&self, put: &Put<'_>, id: Id) -> Record {
        let (group, created) = (put.group, self.shelf.clock.now_seconds());
        // The two readings may fall on either side of a second.
        let latest = Some(self.shelf.clock.latest_seconds())
            .filter(|&it| it > created + 1)
            .unwrap_or(created);
        let lifetime = u64::from(group.alive_days) * DAY_SECONDS;
        let claim = |key| Kind::Claim.key_for_text(&format!("{} {key}", group.id));
        Record {
            id,
            group: group.name.clone(),
            lockable: group.lockable,
            created,
            expires: (lifetime > 0).then(|| latest + lifetime),
            description: put.description.map(str::to_owned),
            claim: put.idempotency_key.map(claim),
            content: Tally::default(),
            attempt: 0,
            wants_lock: None,
            wants_delete: false,
            is_only_here: false,
            digest: None,
            content_type: put.content_type.map(str::to_owned),
            content_encoding: put.content_encoding.map(str::to_owned),
            revision: None,
        }
    }
}

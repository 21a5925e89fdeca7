//! A put, from its request to the place where it is durable.

use std::collections::{BTreeMap, VecDeque};
use std::io::Read;

use plainsail::http::{self, StatusCode};

use super::Store;
use super::scratch::Scratch;
use super::upload::{Staged, chunks_of};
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
    pub idempotency_key: Option<&'a str>,
    pub lock: bool,
    pub length: Option<u64>,
}

/// The latest puts with a claim, so that their retries get the same id during an outage too.
#[derive(Default)]
pub(super) struct Answers {
    by_claim: BTreeMap<Key, Answer>,
    oldest_first: VecDeque<Key>,
}

#[derive(Clone, Copy)]
struct Answer {
    id: Id,
    created: u64,
    fingerprint: (Tally, Option<u32>),
    was_locked: bool,
}

fn fingerprint(record: &Record) -> (Tally, Option<u32>) {
    (record.content, record.description.as_ref().map(|text| crc32fast::hash(text.as_bytes())))
}

impl Answers {
    fn remember(&mut self, record: &Record, was_locked: bool) {
        let (Some(claim), Record { id, created, .. }) = (record.claim, record) else { return };
        let answer =
            Answer { id: *id, created: *created, fingerprint: fingerprint(record), was_locked };
        if self.by_claim.insert(claim, answer).is_none() {
            self.oldest_first.push_back(claim);
        }
        if self.oldest_first.len() > ANSWERS_MAX {
            self.by_claim.remove(&self.oldest_first.pop_front().expect("it is not empty"));
        }
    }

    fn recall(&self, record: &Record) -> Option<Answer> {
        let answer = *self.by_claim.get(&record.claim?)?;
        (record.created < answer.created + DAY_SECONDS).then_some(answer)
    }
}

impl Store {
    /// Parks until the object is durable, in the back end or the spool.
    pub fn put(&self, put: &Put<'_>, body: &mut dyn Read) -> Result<Record> {
        if put.length.is_some_and(|length| length > self.object_bytes_max) {
            return Err(Error::TooLarge(self.object_bytes_max));
        }
        let source = &mut chunks_of(body, put.length, self.object_bytes_max);
        let stored = match &self.scratch {
            None => self.shelf.put(self.new_record(put)?, put.lock, source),
            Some(scratch) => self.put_or_spool(put, source, scratch),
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

    fn put_or_spool(&self, put: &Put<'_>, source: Source<'_>, scratch: &Scratch) -> Result<Record> {
        let record = self.new_record(put)?;
        let _turn = record.claim.map(|claim| self.spool.claim_turns.take(claim)).transpose()?;
        if let Some(claim) = record.claim
            && let Some(earlier) = self.spool.find_by_claim(claim)?
            && !earlier.record.has_expired(record.created)
        {
            let record =
                Record { content: Staged::receive(source, scratch, |_| ())?.0.content, ..record };
            if !earlier.record.is_same_object(&record) {
                return Err(Error::Differs(earlier.record.id));
            }
            if put.lock {
                self.set_lock(earlier.record.id, true)?;
            }
            return Ok(earlier.record);
        }

        let store =
            |source: Source<'_>| self.online(|shelf| shelf.put(record.clone(), put.lock, source));
        let (staged, mut stored) = Staged::receive(source, scratch, store)?;
        // Another server may have given up on an upload that came slowly.
        if let Err(Error::Contended(_)) = stored {
            stored = store(&mut staged.chunks());
        }
        let outage = match stored {
            Err(outage @ Error::Unreachable(_)) => outage,
            stored => {
                return stored.inspect(|stored| self.answers.lock().remember(stored, put.lock));
            }
        };
        let record = Record { content: staged.content, ..record };
        let earlier = self.answers.lock().recall(&record);
        match earlier {
            Some(earlier) if earlier.fingerprint != fingerprint(&record) => {
                Err(Error::Differs(earlier.id))
            }
            Some(earlier) if put.lock && !earlier.was_locked => Err(outage),
            Some(earlier) => Ok(Record { id: earlier.id, ..record }),
            None => {
                // It keeps its id, so if the write above did arrive, the replay finds it there.
                let record = Record { wants_lock: put.lock.then_some(true), ..record };
                let stored = self.spool.put(record, &staged);
                stored.inspect(|stored| self.answers.lock().remember(stored, put.lock))
            }
        }
    }

    fn new_record(&self, put: &Put<'_>) -> Result<Record> {
        match self.online(|shelf| self.ids.renew_if_due(shelf)) {
            Ok(()) | Err(Error::Unreachable(_)) => {}
            Err(error) => return Err(error),
        }
        let (group, created) = (put.group, self.shelf.clock.wall_seconds());
        let lifetime = u64::from(group.alive_days) * DAY_SECONDS;
        let claim = |key| Kind::Claim.key_for_text(&format!("{} {key}", group.id));
        Ok(Record {
            id: self.ids.next(group.id)?,
            group: group.name.clone(),
            lockable: group.lockable,
            created,
            expires: (lifetime > 0).then_some(created + lifetime),
            description: put.description.map(str::to_owned),
            claim: put.idempotency_key.map(claim),
            content: Tally::default(),
            attempt: 0,
            wants_lock: None,
        })
    }
}

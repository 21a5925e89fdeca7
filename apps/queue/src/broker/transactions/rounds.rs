//! An open round: its staged pushes, and its end in a commit or a rollback.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use super::{Held, Transaction};
use crate::broker::env::{Batch, Env};
use crate::broker::port::Halt;
use crate::model::{Error, Fault, Fingerprint, Message, QueueKey};
use crate::store::{Cursor, Id};

/// Pulled and pushed together.
const ROUND_MESSAGES_MAX: usize = 100_000;
const ROUND_PUSHED_BYTES_MAX: usize = 64 << 20;
/// A staged record starts with its id's fingerprint, or this.
const NO_ID: Fingerprint = [0; _];
/// A staged record's stamp is its delay, with this bit if it has to find a queue.
const MANDATORY: u64 = 1 << 62;
/// Likewise, for one that goes through an exchange, which may be the default one.
const ROUTED: u64 = MANDATORY >> 1;

/// How a pushed message finds its queues.
#[derive(Clone, Copy, PartialEq)]
pub enum Via {
    Queue(QueueKey),
    /// By the bindings that its exchange has when it is stored.
    Exchange {
        is_mandatory: bool,
    },
}

/// A pushed message that its sender may send.
pub struct Arrival {
    pub via: Via,
    pub message: Bytes,
    pub id: Option<Fingerprint>,
    pub delay_ms: u64,
}

pub(super) struct Round {
    pub held: Vec<Held>,
    /// The documents of its pulls.
    pub pull_records: Vec<Id>,
    /// What it has read of each stream.
    pub read: BTreeMap<QueueKey, Range<u64>>,
    staged: Cursor,
}

impl Round {
    pub fn new(staged: Cursor) -> Round {
        let (held, pull_records, read) = Default::default();
        Round { held, pull_records, read, staged }
    }
}

/// A round's staged records, as far as a commit has read them back.
pub struct StagedReading {
    cursor: Cursor,
    /// Each with its stamp.
    records: Vec<(u64, Bytes)>,
}

impl Transaction {
    /// What the round has pulled.
    pub fn held(&self) -> &[Held] {
        &self.round.held
    }

    pub fn staged_count(&self) -> u64 {
        self.round.staged.waiting()
    }

    pub fn staged_bytes(&self) -> usize {
        self.round.staged.waiting_bytes() as usize
    }

    pub fn is_open(&self) -> bool {
        !self.held().is_empty() || self.staged_count() > 0
    }

    pub(super) fn check_room(&self, messages: usize, bytes: usize) -> Result<(), Error> {
        let limit =
            if self.held().len() + self.staged_count() as usize + messages > ROUND_MESSAGES_MAX {
                format!("pull and push at most {ROUND_MESSAGES_MAX} messages")
            } else if self.staged_bytes() + bytes > ROUND_PUSHED_BYTES_MAX {
                format!("push at most {ROUND_PUSHED_BYTES_MAX} bytes")
            } else {
                return Ok(());
            };
        let text = format!("a round may {limit}; commit what it has, and go on in the next");
        Err(Error::new(Fault::RoundTooLarge, text))
    }

    pub fn check_room_to_push(&self, arrivals: &[Arrival]) -> Result<(), Error> {
        let bytes = arrivals.iter().map(|arrival| NO_ID.len() + arrival.message.len()).sum();
        self.check_room(arrivals.len(), bytes)
    }

    /// The place of `queue` in one of the definition's lists.
    pub(super) fn place_in(
        &self,
        list: &[String],
        action: &str,
        queue: &str,
    ) -> Result<usize, Error> {
        list.binary_search_by(|known| known.as_str().cmp(queue)).map_err(|_| {
            let name = &self.definition.name;
            let text = format!(
                "transaction {name:?} may not {action} queue {queue:?}; alter it to name that queue"
            );
            Error::new(Fault::OutsideDefinition, text)
        })
    }

    /// Fails unless the transaction may push to it.
    pub fn target(&self, queue: &str) -> Result<QueueKey, Error> {
        Ok(self.targets[self.place_in(&self.definition.push, "push to", queue)?])
    }

    pub fn stage(&mut self, arrivals: &[Arrival], batch: &mut Batch) {
        for Arrival { via, message, id, delay_ms } in arrivals {
            let flag = match *via {
                Via::Queue(_) => 0,
                Via::Exchange { is_mandatory } => ROUTED | if is_mandatory { MANDATORY } else { 0 },
            };
            let record = [&id.unwrap_or(NO_ID)[..], message].concat();
            batch.append_to(&mut self.round.staged, delay_ms | flag, &record);
        }
    }

    /// Reads back all that is staged. After a wait it goes on from where it was.
    pub fn read_staged(
        &self,
        reading: &mut Option<StagedReading>,
        env: &mut Env,
    ) -> Result<Vec<Arrival>, Halt> {
        if self.staged_count() == 0 {
            return Ok(Vec::new());
        }
        let StagedReading { cursor, records } = reading.get_or_insert_with(|| StagedReading {
            cursor: env.batch.cursor(self.round.staged.lane()),
            records: Vec::new(),
        });
        while let Some(stored) = env.batch.peek(cursor)? {
            env.effort.check()?;
            records.push((stored.stamp, Bytes::copy_from_slice(&env.batch.read(&stored)?)));
            env.effort.spend_on_message(stored.size as usize);
            cursor.advance();
        }
        let arrival = |(stamp, record): &(u64, Bytes)| {
            let id = record.first_chunk().copied().filter(|id| *id != NO_ID);
            let message = record.slice(NO_ID.len()..);
            let Message { exchange, routing_key, .. } = Message::view(&message);
            let via = match exchange.is_empty() && stamp & ROUTED == 0 {
                true => Via::Queue(self.target(&String::from_utf8_lossy(routing_key))?),
                false => Via::Exchange { is_mandatory: stamp & MANDATORY != 0 },
            };
            Ok(Arrival { via, message, id, delay_ms: stamp & !(MANDATORY | ROUTED) })
        };
        records.iter().map(arrival).collect()
    }

    pub fn note_refused_commit(&mut self, refusal: Fault, env: &mut Env) {
        let is_limit = matches!(refusal, Fault::QueueFull | Fault::TooManyIds | Fault::DiskFull);
        if std::mem::replace(&mut self.state.has_met_a_limit, is_limit) != is_limit {
            self.save_state(env);
        }
    }

    /// Whether the round could not commit for a cause that says nothing about its messages.
    pub fn has_met_a_limit(&self) -> bool {
        self.state.has_met_a_limit
    }

    /// Before `end_round`.
    pub fn note_commit(&mut self, mark: Option<&serde_json::Value>) {
        self.state.last_committed_round = self.state.round;
        if let Some(mark) = mark {
            self.state.mark = mark.clone();
        }
    }

    /// Returns what the round held, which the caller has to release. The round's number advances even
    /// if it was idle, so that no two holders ever share one.
    pub fn end_round(&mut self, is_committed: bool, batch: &mut Batch) -> Vec<Held> {
        let round = &mut self.round;
        round.pull_records.drain(..).for_each(|id| batch.forget(id));
        self.state.has_met_a_limit = false;
        batch.remove_waiting(&mut round.staged);
        for (queue, name) in self.sources.iter().zip(&self.definition.pull) {
            if let Some(read) = round.read.remove(queue)
                && let Some(position) = self.state.positions.get_mut(name)
            {
                position.end_round(read.end, is_committed);
            }
        }
        self.state.round += 1;
        std::mem::take(&mut round.held)
    }
}

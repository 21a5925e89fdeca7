//! A transaction's pending pull: what it has taken so far, and how long it may wait for more.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::{Transaction, Transactions};
use crate::broker::env::{Agenda, Batch, Timers};
use crate::broker::port::Wait;
use crate::model::documents::Definition;
use crate::model::transactions::{PullRecord, StreamPosition, Stretch};
use crate::model::{Error, Item, QueueKey, TransactionKey};
use crate::store::{Id, Stored};

/// A pull stops short of its count once it has this much.
const PULL_BYTES_MAX: u64 = 16 << 20;
/// How long a pull may wait for the disk before what it has taken goes back.
const DISK_ALLOWANCE: Duration = Duration::from_secs(60);

pub(super) struct PendingPull {
    fingerprint: u64,
    count: usize,
    /// When the transaction's timer has to look at it.
    pub deadline: Instant,
    waits_until: Instant,
    pub taken: Vec<Held>,
    /// The bytes of each, unless it was still on its way to the disk.
    messages: Vec<Option<Vec<u8>>>,
    taken_bytes: u64,
    /// `Round::read` as it was before.
    read_before: BTreeMap<QueueKey, Range<u64>>,
}

/// A message that a round has pulled.
pub struct Held {
    /// Its queue's place in the definition.
    pub source: usize,
    /// What a rollback requeues. `None` for a stream's, and for a transient one after a restart.
    pub item: Option<Item>,
    /// Where its bytes can be read, also after a restart.
    pub stored: Stored,
    pub redelivered: bool,
    /// How many earlier attempts it has had.
    pub failures: u32,
}

impl Transactions {
    /// Tells whether the pull has nothing yet and may wait. If so, it is in line at these sources.
    pub fn await_messages(
        &mut self,
        key: TransactionKey,
        sources: Range<usize>,
        timers: &mut Timers,
    ) -> bool {
        let transaction = &mut self.slots[key];
        let pending = transaction.pending();
        if !pending.taken.is_empty() || pending.waits_until <= timers.now() {
            return false;
        }
        pending.deadline = pending.waits_until;
        transaction.set_timer(timers);
        for &queue in &transaction.sources[sources] {
            self.by_queue[queue].pullers.insert_if_absent(key);
        }
        true
    }

    /// Ends the pending pull, if any, and has its callers look at the transaction again. Returns what
    /// it had taken and not recorded, which the caller has to release.
    pub fn end_pull(&mut self, key: TransactionKey, agenda: &mut Agenda) -> Vec<Held> {
        let transaction = &mut self.slots[key];
        let Some(pending) = transaction.pending.take() else { return Vec::new() };
        transaction.round.read = pending.read_before;
        transaction.sources.iter().for_each(|&queue| self.by_queue[queue].pullers.remove(&key));
        agenda.wake(Wait::Pull(key));
        pending.taken
    }
}

impl Transaction {
    fn pending(&mut self) -> &mut PendingPull {
        self.pending.as_mut().expect("a pull has begun")
    }

    /// The fingerprint of the call whose pull is pending.
    pub fn pending_call(&self) -> Option<u64> {
        self.pending.as_ref().map(|pending| pending.fingerprint)
    }

    pub fn is_pull_overdue(&self, now: Instant) -> bool {
        self.pending.as_ref().is_some_and(|pending| pending.deadline <= now)
    }

    /// The places in the definition of one queue, or of all that it pulls from.
    pub fn sources_named(&self, queue: Option<&str>) -> Result<Range<usize>, Error> {
        let (name, all) = (&self.definition.name, &self.definition.pull);
        match queue {
            Some(queue) => self.place_in(all, "pull from", queue).map(|source| source..source + 1),
            None if all.is_empty() => Err(Error::access_refused(format!(
                "transaction {name:?} names no queue to pull from"
            ))),
            None => Ok(0..all.len()),
        }
    }

    pub fn check_room_to_pull(&self, count: usize) -> Result<(), Error> {
        self.check_room(count, 0)
    }

    /// No other may be pending.
    pub fn begin_pull(&mut self, fingerprint: u64, count: usize, waits_until: Instant) {
        self.pending = Some(PendingPull {
            fingerprint,
            count,
            deadline: waits_until,
            waits_until,
            taken: Vec::new(),
            messages: Vec::new(),
            taken_bytes: 0,
            read_before: self.round.read.clone(),
        });
    }

    pub fn await_disk(&mut self, timers: &mut Timers) {
        self.pending().deadline = timers.now() + DISK_ALLOWANCE;
        self.set_timer(timers);
    }

    pub fn has_taken_any(&self) -> bool {
        self.pending.as_ref().is_some_and(|pending| !pending.taken.is_empty())
    }

    pub fn taken_bytes(&self) -> usize {
        self.pending.as_ref().map_or(0, |pending| pending.taken_bytes as usize)
    }

    /// Which of `sources` is next in turn, unless the pull has enough.
    pub fn next_source(&self, sources: &Range<usize>) -> Option<usize> {
        let PendingPull { taken, count, taken_bytes, .. } = self.pending.as_ref()?;
        let wants_more = taken.len() < *count && *taken_bytes < PULL_BYTES_MAX;
        wants_more.then(|| sources.start + self.next_source % sources.len())
    }

    /// Adds what that source had, with its bytes if they could be read.
    pub fn add_taken(&mut self, taken: Option<(Held, Option<Vec<u8>>)>) {
        self.next_source = self.next_source.wrapping_add(1);
        let Some((held, message)) = taken else { return };
        self.note_read(&held);
        let pending = self.pending();
        pending.taken_bytes += u64::from(held.stored.size);
        pending.taken.push(held);
        pending.messages.push(message);
    }

    fn note_read(&mut self, held: &Held) {
        if held.item.is_none() && held.stored.lane != self.copies_lane() {
            let (stream, offset) = (self.sources[held.source], held.stored.number);
            self.round.read.entry(stream).or_insert(offset..offset).end = offset + 1;
        }
    }

    /// The offset that the round reads next in a stream, and the position that it began from.
    pub fn stream_position(&self, source: usize) -> (u64, &StreamPosition) {
        let position = &self.state.positions[&self.definition.pull[source]];
        let read = self.round.read.get(&self.sources[source]);
        (read.map_or(position.committed, |read| read.end), position)
    }

    pub fn skip_to(&mut self, source: usize, offset: u64) {
        let position = self.state.positions.get_mut(&self.definition.pull[source]);
        position.expect("it is a stream").seek(offset);
    }

    /// Makes what the pull has taken the round's. Returns the bytes of each, as far as they were read.
    pub fn record_pull(&mut self, batch: &mut Batch) -> Vec<Option<Vec<u8>>> {
        self.pending().read_before = self.round.read.clone();
        let taken = std::mem::take(&mut self.pending().taken);
        let is_next = |one: &Held, next: &Held| {
            let kind =
                |held: &Held| (held.source, held.stored.lane, held.redelivered, held.failures);
            kind(one) == kind(next) && one.stored.number + 1 == next.stored.number
        };
        let stretches = taken.chunk_by(is_next).map(|run| {
            let Held { source, stored: Stored { lane, number, .. }, redelivered, failures, .. } =
                run[0];
            let (are_copies, numbers) =
                (lane == self.copies_lane(), number..number + run.len() as u64);
            Stretch { source, are_copies, level: lane.level(), numbers, redelivered, failures }
        });
        if !taken.is_empty() {
            let record = PullRecord { of: self.state.of, stretches: stretches.collect() };
            let id = batch.new_id();
            batch.define(id, Some(&self.vhost), Definition::Pull(record));
            self.round.pull_records.push(id);
        }
        self.round.held.extend(taken);
        std::mem::take(&mut self.pending().messages)
    }

    /// At the start: a pull's document, and the messages that it names.
    pub fn restore_pull(&mut self, id: Id, held: Vec<Held>) {
        self.round.pull_records.push(id);
        held.iter().for_each(|held| self.note_read(held));
        self.round.held.extend(held);
    }
}

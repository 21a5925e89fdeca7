//! Pulling. A pull reads and takes its messages, which may mean waiting, and then notes them in the log.
//! So one that cannot be read is refused before the token changes. A repeat reads them again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::tokens::{Presented, Standing, Step};
use super::{Position, Transaction};
use crate::broker::backlog::Item;
use crate::broker::calls::{Halt, Refusal};
use crate::broker::definitions::Definition;
use crate::broker::{Broker, QueueKey, TransactionKey};
use crate::store::{Id, Miss, Stored};

/// A pull stops short of its count once it has this much.
const PULL_BYTES_MAX: u64 = 16 << 20;
/// How long a pull may wait for the disk before what it has taken goes back.
const DISK_ALLOWANCE: Duration = Duration::from_secs(60);

/// A pull, with what it has done so far.
pub(crate) struct Pull {
    call: Presented,
    queue: Option<String>,
    count: usize,
    wait: Duration,
    skips_lost: bool,
    has_begun: bool,
    /// From `PendingPull::messages`.
    messages: Vec<Option<Vec<u8>>>,
    reply: Vec<Pulled>,
}

pub(crate) struct Pulled {
    pub queue: String,
    /// In the encoding of [`Message`](crate::broker::Message).
    pub message: Vec<u8>,
    pub redelivered: bool,
    /// In a stream.
    pub offset: Option<u64>,
}

pub(super) struct PendingPull {
    fingerprint: u64,
    /// When the transaction's timer has to look at it.
    pub deadline: Instant,
    waits_until: Instant,
    taken: Vec<Held>,
    /// The bytes of each, unless it was still on its way to the disk.
    messages: Vec<Option<Vec<u8>>>,
    taken_bytes: u64,
    /// `Round::read` as it was before.
    read_before: BTreeMap<QueueKey, Range<u64>>,
}

/// A message that a round has pulled.
pub(super) struct Held {
    /// Its queue's place in the definition.
    pub source: usize,
    /// What a rollback gives back. `None` for a stream's, and for a transient one after a restart.
    pub item: Option<Item>,
    /// Where its bytes can be read, also after a restart.
    pub stored: Stored,
    pub redelivered: bool,
}

#[derive(Serialize, Deserialize)]
pub(in crate::broker) struct PullRecord {
    pub of: Id,
    pub(super) stretches: Vec<Stretch>,
}

/// Held messages with consecutive numbers.
#[derive(Serialize, Deserialize)]
pub(super) struct Stretch {
    pub source: usize,
    /// They are in the transaction's lane of copies, not in their queue's.
    pub are_copies: bool,
    pub level: u32,
    pub numbers: Range<u64>,
    pub redelivered: bool,
}

impl Pull {
    pub fn new(
        call: Presented,
        queue: Option<String>,
        count: usize,
        wait: Duration,
        skips_lost: bool,
    ) -> Pull {
        let (messages, reply) = Default::default();
        Pull { call, queue, count, wait, skips_lost, has_begun: false, messages, reply }
    }
}

impl Broker {
    pub(crate) fn pull(&mut self, pull: &mut Pull) -> Result<(Step, Vec<Pulled>), Halt> {
        let (key, standing) = self.check_token(&pull.call)?;
        let step = match standing {
            Standing::Repeated(step) => step,
            Standing::New => {
                self.take_for(key, pull)?;
                self.record_pull(key, pull)
            }
        };
        let Transaction { round, definition, sources, .. } = &self.transactions[key];
        let last_pull = &round.held[round.held.len().saturating_sub(step.count as usize)..];
        for held in last_pull.iter().skip(pull.reply.len()) {
            let message = match pull.messages.get_mut(pull.reply.len()).and_then(Option::take) {
                Some(message) => message,
                None => self.holdings.store.read(&held.stored)?.to_vec(),
            };
            pull.reply.push(Pulled {
                message,
                queue: definition.pull[held.source].clone(),
                redelivered: held.redelivered,
                offset: self.queues[sources[held.source]]
                    .rules
                    .is_stream()
                    .then_some(held.stored.number),
            });
        }
        Ok((step, std::mem::take(&mut pull.reply)))
    }

    /// Succeeds once the pending pull has all that it is going to get.
    fn take_for(&mut self, key: TransactionKey, pull: &mut Pull) -> Result<(), Halt> {
        let sources = self.sources_of(key, pull)?;
        let pending = self.transactions[key].pending.as_ref();
        if pending.is_none_or(|pending| pending.fingerprint != pull.call.fingerprint) {
            if pull.has_begun && pending.is_some() {
                return Err(Refusal::Superseded.into());
            }
            self.begin_pull(key, pull)?;
        } else if !pull.has_begun {
            // Running the earlier tries again weeds out those whose callers have gone.
            self.calls.ready.extend(self.transactions[key].parked.drain(..));
        }
        pull.has_begun = true;

        let took = self.take_from_each(key, pull, sources.clone());
        let transaction = &mut self.transactions[key];
        let pending = transaction.pending.as_mut().expect("it has begun");
        match took {
            Err(Halt::AwaitsStore) => {
                pending.deadline = self.timers.now + DISK_ALLOWANCE;
                self.set_transaction_timer(key);
            }
            // What it has is worth having. The next pull will meet the refusal.
            Err(_) if !pending.taken.is_empty() => return Ok(()),
            Err(_) => {
                self.abandon_pull(key);
                self.note_activity(key);
            }
            Ok(()) if pending.taken.is_empty() && self.timers.now < pending.waits_until => {
                pending.deadline = pending.waits_until;
                for source in sources {
                    self.queues[transaction.sources[source]].pullers.insert_if_absent(key);
                }
                self.set_transaction_timer(key);
                return Err(Halt::AwaitsPull(key));
            }
            Ok(()) => {}
        }
        took
    }

    fn sources_of(&self, key: TransactionKey, pull: &Pull) -> Result<Range<usize>, Refusal> {
        let definition = &self.transactions[key].definition;
        match &pull.queue {
            None if definition.pull.is_empty() => Err(Refusal::Forbidden(format!(
                "transaction {:?} names no queue to pull from",
                definition.name
            ))),
            None => Ok(0..definition.pull.len()),
            Some(queue) => {
                definition.pull.binary_search(queue).map(|source| source..source + 1).map_err(
                    |_| Refusal::OutsideDefinition {
                        transaction: definition.name.clone(),
                        action: "pull from",
                        queue: queue.clone(),
                    },
                )
            }
        }
    }

    fn begin_pull(&mut self, key: TransactionKey, pull: &Pull) -> Result<(), Refusal> {
        self.transactions[key].round.check_room(pull.count, 0)?;
        self.abandon_pull(key);
        let (transaction, waits_until) = (&mut self.transactions[key], self.timers.now + pull.wait);
        transaction.pending = Some(PendingPull {
            fingerprint: pull.call.fingerprint,
            deadline: waits_until,
            waits_until,
            taken: Vec::new(),
            messages: Vec::new(),
            taken_bytes: 0,
            read_before: transaction.round.read.clone(),
        });
        Ok(())
    }

    /// Takes from the sources in turn, so that none starves, until all are empty or it has enough.
    fn take_from_each(
        &mut self,
        key: TransactionKey,
        pull: &Pull,
        sources: Range<usize>,
    ) -> Result<(), Halt> {
        let mut empty_in_a_row = 0;
        while empty_in_a_row < sources.len() {
            let transaction = &self.transactions[key];
            let pending = transaction.pending.as_ref().expect("it has begun");
            if pending.taken.len() >= pull.count || pending.taken_bytes >= PULL_BYTES_MAX {
                break;
            }
            let source = sources.start + transaction.next_source % sources.len();
            let held = match self.queues[transaction.sources[source]].rules.is_stream() {
                true => self.read_stream(key, source, pull.skips_lost)?,
                false => self.take_work(key, source)?,
            };
            let transaction = &mut self.transactions[key];
            transaction.next_source = transaction.next_source.wrapping_add(1);
            empty_in_a_row = if held.is_some() { 0 } else { empty_in_a_row + 1 };
            let pending = transaction.pending.as_mut().expect("it has begun");
            pending.taken_bytes += held.as_ref().map_or(0, |held| u64::from(held.stored.size));
            pending.taken.extend(held);
        }
        Ok(())
    }

    /// For a message that the pending pull takes next, whatever happens.
    fn read_for_reply(&mut self, key: TransactionKey, stored: &Stored) -> Result<(), Miss> {
        let message = match self.holdings.store.read(stored) {
            // The sync that the reply waits for anyway leaves it in the cache.
            Err(Miss::Unsynced) => None,
            read => Some(read?.to_vec()),
        };
        self.transactions[key].pending.as_mut().expect("it has begun").messages.push(message);
        Ok(())
    }

    fn take_work(&mut self, key: TransactionKey, source: usize) -> Result<Option<Held>, Halt> {
        let queue = self.transactions[key].sources[source];
        let Some(front) = self.first_fresh(queue)? else { return Ok(None) };
        let stored = match &front.item {
            Item::Stored(stored) if front.item.is_durable() => *stored,
            transient => {
                let message = self.holdings.read(transient)?.to_vec();
                self.require_room_for_move(message.len())?;
                self.holdings.store.append_one(
                    Transaction::copies_lane(self.transactions[key].id),
                    0,
                    &message,
                )
            }
        };
        self.read_for_reply(key, &stored)?;
        self.queues[queue].unacked += 1;
        self.queues[queue].note_room(queue, &mut self.agenda);
        let (redelivered, traffic) = (front.redelivered, &mut self.queues[queue].traffic);
        traffic.delivered += 1;
        traffic.redelivered += u64::from(redelivered);
        Ok(Some(Held {
            source,
            item: Some(self.queues[queue].backlog.take(front)),
            stored,
            redelivered,
        }))
    }

    fn read_stream(
        &mut self,
        key: TransactionKey,
        source: usize,
        skips_lost: bool,
    ) -> Result<Option<Held>, Halt> {
        let transaction = &self.transactions[key];
        let (queue, name) = (transaction.sources[source], &transaction.definition.pull[source]);
        let position = transaction.state.positions[name];
        let offset = transaction.round.read.get(&queue).map_or(position.committed, |read| read.end);
        let first_offset = self.offsets(queue).start;
        if offset < first_offset && !skips_lost {
            return Err(Refusal::Overtaken {
                queue: name.clone(),
                lost: first_offset - offset,
                first_offset,
            }
            .into());
        }
        let Some(stored) = self.message_from(queue, offset)? else {
            // With nothing read, no commit would take the position past what is lost.
            if offset < first_offset {
                let Transaction { state, definition, .. } = &mut self.transactions[key];
                let skipped = Position { committed: first_offset, ..position };
                state.positions.insert(definition.pull[source].clone(), skipped);
            }
            return Ok(None);
        };
        self.read_for_reply(key, &stored)?;
        self.transactions[key].round.note_read(queue, stored.number);
        let redelivered = stored.number < position.read_below;
        Ok(Some(Held { source, item: None, stored, redelivered }))
    }

    fn record_pull(&mut self, key: TransactionKey, pull: &mut Pull) -> Step {
        let transaction = &mut self.transactions[key];
        let pending = transaction.pending.as_mut().expect("it has begun");
        let taken = std::mem::take(&mut pending.taken);
        pull.messages = std::mem::take(&mut pending.messages);
        pending.read_before = transaction.round.read.clone();

        let mut stretches: Vec<Stretch> = Vec::new();
        for &Held { source, stored, redelivered, .. } in &taken {
            let (are_copies, level) = (stored.lane.owner() == transaction.id, stored.lane.level());
            match stretches.last_mut() {
                Some(last)
                    if (
                        last.source,
                        last.are_copies,
                        last.level,
                        last.numbers.end,
                        last.redelivered,
                    ) == (source, are_copies, level, stored.number, redelivered) =>
                {
                    last.numbers.end += 1;
                }
                _ => stretches.push(Stretch {
                    source,
                    are_copies,
                    level,
                    numbers: stored.number..stored.number + 1,
                    redelivered,
                }),
            }
        }
        let (count, of, vhost) = (taken.len() as u64, transaction.id, transaction.vhost);
        transaction.round.held.extend(taken);
        if count > 0 {
            let id = self.holdings.store.new_id();
            transaction.round.pull_records.push(id);
            self.write_definition(id, vhost, Definition::Pull(PullRecord { of, stretches }));
        }
        self.renew_token(key, Some((&pull.call, count)))
    }

    /// Ends the pending pull, if any, and has its callers look at the transaction again.
    pub(super) fn abandon_pull(&mut self, key: TransactionKey) {
        let transaction = &mut self.transactions[key];
        let Some(pending) = transaction.pending.take() else { return };
        transaction.round.read = pending.read_before;
        self.calls.ready.extend(transaction.parked.drain(..));
        transaction.sources.iter().for_each(|&queue| self.queues[queue].pullers.remove(&key));
        pending.taken.into_iter().for_each(|held| self.release(key, held, false));
    }

    /// Removes a held message for good, or gives it back.
    pub(super) fn release(&mut self, key: TransactionKey, held: Held, is_consumed: bool) {
        let transaction = &self.transactions[key];
        if held.stored.lane.owner() == transaction.id {
            self.holdings.store.remove(&held.stored);
        }
        let queue = transaction.sources[held.source];
        self.queues[queue].unacked -= u64::from(held.item.is_some());
        match held.item {
            Some(item) if is_consumed => {
                self.queues[queue].traffic.acknowledged += 1;
                return self.holdings.remove(item);
            }
            Some(item) => self.queues[queue].backlog.give_back(item),
            // A stream's retention may have been waiting for this.
            None => {}
        }
        self.queues[queue].schedule(queue, &mut self.agenda);
    }

    /// Offers a queue's messages to the pulls that wait for it, as far as they go.
    pub(in crate::broker) fn serve_pullers(&mut self, key: QueueKey) {
        for _ in 0..self.queues[key].pullers.len() {
            let queue = &mut self.queues[key];
            if queue.backlog.len() > 0
                && let Some(puller) = queue.pullers.pop_front()
            {
                self.run_parked_pulls(puller);
            }
        }
    }

    pub(super) fn run_parked_pulls(&mut self, key: TransactionKey) {
        std::mem::take(&mut self.transactions[key].parked)
            .into_iter()
            .for_each(|call| self.run_call(call));
    }
}

//! Pulling. A pull reads and takes its messages, which may mean waiting, and then notes them in the log.
//! So one that cannot be read is refused before the token changes. A repeat reads them again.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::rounds::{self, Presented, Step};
use crate::access::User;
use crate::broker::env::Batch;
use crate::broker::owners::Owners;
use crate::broker::port::{Claim, Halt, Wait};
use crate::broker::transactions::Held;
use crate::model::{Error, Fault, Item, TransactionKey};
use crate::store::{Miss, Stored};

pub struct Pull {
    /// `None` for all of the transaction's.
    pub queue: Option<String>,
    pub count: usize,
    pub wait: Duration,
    pub skips_lost: bool,
    /// For the reply.
    pub claim: Arc<Claim>,
    pub progress: Progress,
}

impl Pull {
    pub fn may_wait(&self) -> bool {
        !self.wait.is_zero()
    }
}

/// What a pull has done before it had to wait.
#[derive(Default)]
pub struct Progress {
    has_begun: bool,
    /// The bytes of what it has taken, as far as they could be read then.
    messages: Vec<Option<Vec<u8>>>,
    reply: Vec<Pulled>,
}

pub struct Pulled {
    pub queue: String,
    /// In the encoding of [`Message`](crate::model::Message).
    pub message: Vec<u8>,
    pub redelivered: bool,
    pub attempt: u64,
    /// In a stream.
    pub offset: Option<u64>,
}

type Taken = Option<(Held, Option<Vec<u8>>)>;

pub fn pull(
    owners: &mut Owners,
    user: &User,
    call: &Presented,
    pull: &mut Pull,
) -> Result<(Step, Vec<Pulled>), Halt> {
    let (key, repeated) = rounds::check_token(owners, user, call)?;
    let step = match repeated {
        Some(step) => step,
        None => {
            let count = take_and_record(owners, key, call, pull)?;
            owners.transactions[key].answer(call, count, &mut owners.env)
        }
    };
    let messages = read_last(owners, key, step.count, pull)?;
    Ok((step, messages))
}

/// Returns how many messages it has added to the round.
pub(super) fn take_and_record(
    owners: &mut Owners,
    key: TransactionKey,
    call: &Presented,
    pull: &mut Pull,
) -> Result<u64, Halt> {
    take_all(owners, key, call.fingerprint, pull)?;
    pull.progress.messages = owners.transactions[key].record_pull(&mut owners.env.batch);
    rounds::end_pull(owners, key);
    Ok(pull.progress.messages.len() as u64)
}

/// The last `count` messages that the round has pulled.
pub(super) fn read_last(
    owners: &mut Owners,
    key: TransactionKey,
    count: u64,
    Pull { claim, progress: Progress { messages, reply, .. }, .. }: &mut Pull,
) -> Result<Vec<Pulled>, Halt> {
    let transaction = &owners.transactions[key];
    let first = transaction.held().len().saturating_sub(count as usize);
    claim.cover(transaction.held()[first..].iter().map(|held| held.stored.size as usize).sum())?;
    for &Held { source, stored, redelivered, failures, .. } in
        transaction.held().iter().skip(first + reply.len())
    {
        let message = match messages.get_mut(reply.len()).and_then(Option::take) {
            Some(message) => message,
            None => owners.env.batch.read(&stored)?.to_vec(),
        };
        let queue = &owners.queues[transaction.sources()[source]];
        let offset = queue.rules.is_stream().then_some(stored.number);
        let (queue, attempt) = (queue.definition.name.clone(), u64::from(failures) + 1);
        reply.push(Pulled { queue, message, redelivered, attempt, offset });
    }
    Ok(std::mem::take(reply))
}

/// Succeeds once the pending pull has all that it is going to get.
fn take_all(
    owners: &mut Owners,
    key: TransactionKey,
    fingerprint: u64,
    pull: &mut Pull,
) -> Result<(), Halt> {
    let sources = owners.transactions[key].sources_named(pull.queue.as_deref())?;
    match (owners.transactions[key].pending_call(), pull.progress.has_begun) {
        (Some(call), true) if call == fingerprint => {}
        // Running the earlier tries again weeds out those whose callers have gone.
        (Some(call), false) if call == fingerprint => owners.env.agenda.wake(Wait::Pull(key)),
        (Some(_), true) => {
            let text = "a later call with the same token has ended this pull";
            return Err(Error::new(Fault::Superseded, text).into());
        }
        _ => {
            owners.transactions[key].check_room_to_pull(pull.count)?;
            rounds::end_pull(owners, key);
            let waits_until = owners.env.timers.now() + pull.wait;
            owners.transactions[key].begin_pull(fingerprint, pull.count, waits_until);
            // Only a pull that was waiting may get what a stream has no room for.
            for &queue in &owners.transactions[key].sources()[sources.clone()] {
                if owners.queues[queue].rules.is_stream() {
                    owners.queues.condemn_excess(queue);
                }
            }
        }
    }
    pull.progress.has_begun = true;

    let outcome = take_from_each(owners, key, &sources, pull);
    let Owners { transactions, env, .. } = owners;
    match outcome {
        Ok(()) if transactions.await_messages(key, sources, &mut env.timers) => {
            // Another may have taken the message that it had begun to read.
            pull.claim.release();
            return Err(Wait::Pull(key).into());
        }
        Ok(()) => {}
        Err(Halt::Wait(Wait::Claim)) if transactions[key].has_taken_any() => return Ok(()),
        Err(Halt::Wait(_)) => transactions[key].await_disk(&mut env.timers),
        // What it has is worth having. The next pull will meet the refusal.
        Err(Halt::Failed(_)) if transactions[key].has_taken_any() => return Ok(()),
        Err(Halt::Failed(_)) => rounds::give_up_pull(owners, key),
    }
    outcome
}

/// Takes from the sources in turn, so that none starves, until all are empty or it has enough.
fn take_from_each(
    owners: &mut Owners,
    key: TransactionKey,
    sources: &Range<usize>,
    pull: &Pull,
) -> Result<(), Halt> {
    let mut empty_in_a_row = 0;
    while empty_in_a_row < sources.len()
        && let Some(source) = owners.transactions[key].next_source(sources)
    {
        let taken =
            match owners.queues[owners.transactions[key].sources()[source]].rules.is_stream() {
                true => read_stream(owners, key, source, pull)?,
                false => take_work(owners, key, source, &pull.claim)?,
            };
        empty_in_a_row = if taken.is_some() { 0 } else { empty_in_a_row + 1 };
        owners.transactions[key].add_taken(taken);
    }
    Ok(())
}

fn read_for_reply(stored: &Stored, batch: &mut Batch) -> Result<Option<Vec<u8>>, Miss> {
    match batch.read(stored) {
        // The sync that the reply waits for anyway leaves it in the cache.
        Err(Miss::Unsynced) => Ok(None),
        read => Ok(Some(read?.to_vec())),
    }
}

fn take_work(
    owners: &mut Owners,
    key: TransactionKey,
    source: usize,
    claim: &Claim,
) -> Result<Taken, Halt> {
    let Owners { queues, transactions, env, .. } = owners;
    let queue = transactions[key].sources()[source];
    let Some(front) = queues.first_fresh(queue, env)? else { return Ok(None) };
    claim.cover(transactions[key].taken_bytes() + front.item.size())?;
    let stored = match &front.item {
        Item::Stored(stored) if front.item.is_durable() => *stored,
        transient => {
            let message = env.batch.load(transient)?.to_vec();
            env.batch.require_room(|store| store.shortage_for_move(message.len()))?;
            env.batch.append_one(transactions[key].copies_lane(), 0, &message)
        }
    };
    let (message, redelivered) = (read_for_reply(&stored, &mut env.batch)?, front.redelivered);
    let failures = env.batch.requeues_of(&front.item);
    let item = Some(queues.hold_pulled(queue, front, env));
    Ok(Some((Held { source, item, stored, redelivered, failures }, message)))
}

fn read_stream(
    owners: &mut Owners,
    key: TransactionKey,
    source: usize,
    pull: &Pull,
) -> Result<Taken, Halt> {
    let queue = owners.transactions[key].sources()[source];
    // Once the round has read a message, retention keeps all from there on.
    if owners.queues[queue].owes_drops() {
        let keep_from = owners.transactions.first_offset_in_use(queue);
        owners.queues.enforce_limits(queue, keep_from, &mut owners.env)?;
    }
    let (transaction, batch) = (&mut owners.transactions[key], &mut owners.env.batch);
    let stream = &owners.queues[queue];
    let (offset, position) = transaction.stream_position(source);
    let first_offset = stream.offsets(batch).start;
    if offset < first_offset && !pull.skips_lost {
        let (name, lost) = (stream.definition.name.as_str(), first_offset - offset);
        let text = format!(
            "retention has dropped {lost} unread messages of stream {name:?}; pull with \
             \"skip_lost\": true to go on from offset {first_offset}"
        );
        let error = Error::new(Fault::Overtaken, text).with("queue", name).with("lost", lost);
        return Err(error.with("first_offset", first_offset).into());
    }
    let Some(stored) = stream.message_from(offset, batch)? else {
        // With nothing read, no commit would take the position past what is lost.
        if offset < first_offset {
            transaction.skip_to(source, first_offset);
        }
        return Ok(None);
    };
    pull.claim.cover(transaction.taken_bytes() + stored.size as usize)?;
    let redelivered = stored.number < position.read_below;
    let failures = position.failures_at(stored.number);
    let held = Held { source, item: None, stored, redelivered, failures };
    Ok(Some((held, read_for_reply(&stored, batch)?)))
}

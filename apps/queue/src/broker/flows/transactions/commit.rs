//! The commit of a round: its pushes are stored and its rejections dead-lettered, all or nothing. The
//! next round's first pull may come with it.

use serde_json::Value;

use super::pull::{self, Pull, Pulled};
use super::rounds::{self, Presented, Step};
use crate::access::User;
use crate::broker::flows::pass_on;
use crate::broker::flows::push::{self, Pushes};
use crate::broker::owners::Owners;
use crate::broker::port::{Claim, Halt};
use crate::broker::queues::Fate;
use crate::broker::transactions::Held;
use crate::broker::transactions::StagedReading;
use crate::model::transactions::UnmadePull;
use crate::model::{Error, Fault, Reason, TransactionKey};

/// Rejected messages are all in memory at once. A single one may be larger.
const REJECTED_BYTES_MAX: u64 = 64 << 20;

pub struct Commit {
    pub call: Presented,
    pub pushes: Vec<Pushes>,
    pub mark: Option<Value>,
    /// Places among the round's pulled messages, in order and each once.
    pub rejected: Vec<usize>,
    pub pull: Option<Pull>,
    pub gathered: Option<Gathered>,
}

/// What a commit has read before it had to wait.
pub struct Gathered {
    _claim: Option<Claim>,
    /// The rejected messages.
    letters: Vec<Vec<u8>>,
    staged: Option<StagedReading>,
}

pub struct Committed {
    pub step: Step,
    /// What its pull has taken, or why that was refused.
    pub pulled: Option<Result<Vec<Pulled>, String>>,
}

pub fn commit_round(
    owners: &mut Owners,
    user: &User,
    commit: &mut Commit,
) -> Result<Committed, Halt> {
    let (key, repeated) = rounds::check_token(owners, user, &commit.call)?;
    if repeated.is_none() {
        let outcome = take_effect(owners, user, key, commit);
        if let Err(Halt::Failed(refusal)) = &outcome {
            owners.transactions[key].note_refused_commit(refusal.fault, &mut owners.env);
        }
        outcome?;
    }
    commit.gathered = None;
    let (Commit { call, pull, .. }, transaction) = (commit, &mut owners.transactions[key]);
    let Some(pull) = pull else {
        let step = repeated.unwrap_or_else(|| transaction.answer(call, 0, &mut owners.env));
        return Ok(Committed { step, pulled: None });
    };

    let step = match repeated {
        Some(step) if transaction.unmade_pull() != Some(&UnmadePull::Owed) => step,
        Some(_) => make_owed_pull(owners, key, call, pull)?,
        None => {
            transaction.owe_pull(call);
            // The commit has to reach the disk while its pull waits.
            make_owed_pull(owners, key, call, pull)
                .inspect_err(|_| owners.transactions[key].save_state(&mut owners.env))?
        }
    };
    let pulled = match owners.transactions[key].unmade_pull() {
        Some(UnmadePull::Refused(why)) => Err(why.clone()),
        _ => Ok(pull::read_last(owners, key, step.count, pull)?),
    };
    Ok(Committed { step, pulled: Some(pulled) })
}

/// It may wait, but never fails: the commit stands, so the call has to succeed.
fn make_owed_pull(
    owners: &mut Owners,
    key: TransactionKey,
    call: &Presented,
    pull: &mut Pull,
) -> Result<Step, Halt> {
    let outcome = match pull::take_and_record(owners, key, call, pull) {
        Ok(count) => Ok(count),
        Err(Halt::Failed(error)) => Err(error.text),
        Err(wait) => return Err(wait),
    };
    Ok(owners.transactions[key].answer_owed_pull(outcome, &mut owners.env))
}

fn take_effect(
    owners: &mut Owners,
    user: &User,
    key: TransactionKey,
    commit: &mut Commit,
) -> Result<(), Halt> {
    if let Some(pull) = &commit.pull {
        owners.transactions[key].sources_named(pull.queue.as_deref())?;
    }
    let last = rounds::arrivals(owners, user, key, &commit.pushes)?;
    let rejected_bytes = check_rejected(owners, key, &commit.rejected)?;
    let (transaction, env) = (&owners.transactions[key], &mut owners.env);
    let Gathered { letters, staged, .. } = match &mut commit.gathered {
        Some(gathered) => gathered,
        none => {
            let _claim = owners.gathered.claim(rejected_bytes + transaction.staged_bytes())?;
            none.insert(Gathered { _claim, letters: Vec::new(), staged: None })
        }
    };
    for &place in &commit.rejected[letters.len()..] {
        letters.push(env.batch.read(&transaction.held()[place].stored)?.to_vec());
    }
    if rejected_bytes > 0 {
        env.batch.require_room(|store| store.shortage_for_move(rejected_bytes))?;
    }
    let mut arrivals = transaction.read_staged(staged, env)?;
    arrivals.extend(last);
    let vhost = owners.transactions[key].vhost().clone();
    push::store_all(owners, &vhost, arrivals)?;

    owners.transactions[key].note_commit(commit.mark.as_ref());
    rounds::end_pull(owners, key);
    let held = owners.transactions[key].end_round(true, &mut owners.env.batch);
    let mut rejected = commit.rejected.iter().zip(std::mem::take(letters)).peekable();
    for (place, held) in held.into_iter().enumerate() {
        let fate = match rejected.next_if(|&(&at, _)| at == place) {
            Some((_, letter)) => dead_letter(owners, key, &held, &letter),
            None => Fate::Acknowledged,
        };
        rounds::release(owners, key, held, fate);
    }
    Ok(())
}

/// Returns their size.
fn check_rejected(owners: &Owners, key: TransactionKey, rejected: &[usize]) -> Result<usize, Halt> {
    let (transaction, mut bytes) = (&owners.transactions[key], 0);
    for &place in rejected {
        let Some(held) = transaction.held().get(place) else {
            let count = transaction.held().len();
            let text = format!(
                "reject has position {place}, but the round has pulled {count} messages; positions count from 0"
            );
            return Err(Error::new(Fault::BadRequest, text).into());
        };
        let queue = &owners.queues[transaction.sources()[held.source]];
        if queue.rules.is_stream() {
            let text = format!(
                "position {place} is from stream {:?}, which has no dead letters; push it to a queue instead",
                queue.definition.name
            );
            return Err(Error::new(Fault::BadRequest, text).into());
        }
        bytes += u64::from(held.stored.size);
    }
    if bytes > REJECTED_BYTES_MAX && rejected.len() > 1 {
        let text = format!(
            "a commit may reject at most {REJECTED_BYTES_MAX} bytes; roll back, and pull fewer"
        );
        return Err(Error::new(Fault::RoundTooLarge, text).into());
    }
    Ok(bytes as usize)
}

/// Returns what is left to do with the message in its own queue.
fn dead_letter(owners: &mut Owners, key: TransactionKey, held: &Held, message: &[u8]) -> Fate {
    let queue = owners.transactions[key].sources()[held.source];
    let was_durable = held.item.as_ref().is_some_and(|item| item.is_durable());
    match pass_on::dead_letter(owners, queue, message, Reason::Rejected, was_durable) {
        true => Fate::Taken,
        false => Fate::Rejected,
    }
}

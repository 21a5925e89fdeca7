//! The rounds of a named transaction: staging pushes, and the end in a commit, a rollback or a timeout.

use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::access::User;
use crate::broker::flows::lookup;
use crate::broker::flows::push::{self, Push};
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::broker::queues::Fate;
use crate::broker::transactions::{Arrival, Held};
pub use crate::broker::transactions::{Presented, Step};
use crate::model::{Error, TransactionKey};

/// The call's transaction, and the step to give again if it repeats the last call.
pub(super) fn check_token(
    owners: &mut Owners,
    user: &User,
    call: &Presented,
) -> Result<(TransactionKey, Option<Step>), Error> {
    let actor = lookup::actor(owners, user, &call.vhost)?;
    let key = lookup::transaction(owners, &actor, &call.transaction)?;
    Ok((key, owners.transactions[key].check_token(call, &mut owners.env)?))
}

/// Checks that the round may push these.
fn arrivals<'a>(
    owners: &Owners,
    key: TransactionKey,
    groups: impl IntoIterator<Item = (&'a str, &'a [Push])>,
) -> Result<Vec<Arrival>, Error> {
    let (transaction, mut arrivals) = (&owners.transactions[key], Vec::new());
    for (name, pushes) in groups {
        let queue = transaction.target(name)?;
        arrivals.extend(pushes.iter().map(|push| push.arriving_at(queue, &owners.queues)));
    }
    transaction.check_room_to_push(&arrivals).map(|()| arrivals)
}

/// Nobody sees them until the commit.
pub fn stage_pushes(
    owners: &mut Owners,
    user: &User,
    call: &Presented,
    queue: &str,
    pushes: &[Push],
) -> Result<Step, Halt> {
    let (key, repeated) = check_token(owners, user, call)?;
    if let Some(step) = repeated {
        return Ok(step);
    }
    let arrivals = arrivals(owners, key, [(queue, pushes)])?;
    let bytes = arrivals.iter().map(|arrival| arrival.message.len()).sum();
    owners.env.batch.require_room(|store| store.shortage(bytes))?;
    end_pull(owners, key);
    let transaction = &mut owners.transactions[key];
    transaction.stage(&arrivals, &mut owners.env.batch);
    Ok(transaction.renew_token(Some((call, arrivals.len() as u64)), &mut owners.env))
}

pub fn commit_round(
    owners: &mut Owners,
    user: &User,
    call: &Presented,
    pushes: &[(String, Vec<Push>)],
    mark: Option<&Value>,
) -> Result<Step, Halt> {
    let (key, repeated) = check_token(owners, user, call)?;
    if let Some(step) = repeated {
        return Ok(step);
    }
    let last = arrivals(owners, key, pushes.iter().map(|(queue, pushes)| (&**queue, &**pushes)))?;
    let mut all = owners.transactions[key].read_staged(&mut owners.env.batch)?;
    all.extend(last);
    let stored = push::store_all(owners, all)?;
    owners.transactions[key].note_commit(mark);
    end_round(owners, key, true);
    Ok(owners.transactions[key].renew_token(Some((call, stored)), &mut owners.env))
}

pub fn roll_back(owners: &mut Owners, user: &User, call: &Presented) -> Result<Step, Halt> {
    let (key, repeated) = check_token(owners, user, call)?;
    Ok(repeated.unwrap_or_else(|| {
        end_round(owners, key, false);
        owners.transactions[key].renew_token(Some((call, 0)), &mut owners.env)
    }))
}

/// A rollback without a token.
pub fn take_over(
    owners: &mut Owners,
    user: &User,
    vhost: &str,
    name: &str,
    request_id: Option<&str>,
) -> Result<Step, Halt> {
    let key = lookup::transaction(owners, &lookup::actor(owners, user, vhost)?, name)?;
    let request = request_id.map(|id| xxh3_64(id.as_bytes()));
    if let Some(answer) = request.and_then(|it| owners.transactions[key].repeat_takeover(it)) {
        return Ok(answer?);
    }
    end_round(owners, key, false);
    owners.transactions[key].note_takeover(request);
    Ok(owners.transactions[key].renew_token(None, &mut owners.env))
}

/// When the transaction's timer has rung, and any callers of an overdue pull have been run again.
pub(in crate::broker) fn check_timeouts(owners: &mut Owners, key: TransactionKey) {
    // If it is still overdue, its callers have gone.
    if owners.transactions[key].is_pull_overdue(owners.env.timers.now()) {
        end_pull(owners, key);
        owners.transactions[key].note_activity(&mut owners.env.timers);
    }
    if owners.transactions[key].has_timed_out(&mut owners.env.timers) {
        let name = &owners.transactions[key].definition().name;
        log::warn!("transaction {name:?} was idle for too long, and is rolled back");
        end_round(owners, key, false);
        owners.transactions[key].renew_token(None, &mut owners.env);
    }
}

pub(super) fn end_round(owners: &mut Owners, key: TransactionKey, is_committed: bool) {
    end_pull(owners, key);
    let held = owners.transactions[key].end_round(is_committed, &mut owners.env.batch);
    release(owners, key, held, if is_committed { Fate::Acknowledged } else { Fate::Untried });
}

/// Ends the pending pull, if any. What it has taken and not recorded is requeued.
pub(super) fn end_pull(owners: &mut Owners, key: TransactionKey) {
    let taken = owners.transactions.end_pull(key, &mut owners.env.agenda);
    release(owners, key, taken, Fate::Untried);
}

fn release(owners: &mut Owners, key: TransactionKey, held: Vec<Held>, fate: Fate) {
    let Owners { queues, transactions, env, .. } = owners;
    for Held { source, item, stored, .. } in held {
        if stored.lane == transactions[key].copies_lane() {
            env.batch.remove(&stored);
        }
        let queue = transactions[key].sources()[source];
        match item {
            Some(item) => queues.release(queue, item, fate, env),
            // A stream's retention may have been waiting for this.
            None => env.agenda.schedule_queue(queue),
        }
    }
}

//! The rounds of a named transaction: staging pushes, and the end in a rollback or a lockout.

use xxhash_rust::xxh3::xxh3_64;

use super::define;
use crate::access::{User, refused};
use crate::broker::flows::lookup;
use crate::broker::flows::push::{self, Pushes};
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::broker::queues::Fate;
use crate::broker::transactions::{Arrival, Held};
pub use crate::broker::transactions::{Presented, Step};
use crate::model::transactions::Cause;
use crate::model::{Error, TransactionDefinition, TransactionKey};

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
pub(super) fn arrivals(
    owners: &Owners,
    user: &User,
    key: TransactionKey,
    groups: &[Pushes],
) -> Result<Vec<Arrival>, Error> {
    let (transaction, mut arrivals) = (&owners.transactions[key], Vec::new());
    for pushes in groups {
        let find = |queue: &str| transaction.target(queue);
        arrivals.extend(push::arrivals(owners, user, transaction.vhost(), pushes, find)?);
    }
    transaction.check_room_to_push(&arrivals).map(|()| arrivals)
}

/// Nobody sees them until the commit.
pub fn stage_pushes(
    owners: &mut Owners,
    user: &User,
    call: &Presented,
    pushes: &Pushes,
) -> Result<Step, Halt> {
    let (key, repeated) = check_token(owners, user, call)?;
    if let Some(step) = repeated {
        return Ok(step);
    }
    let arrivals = arrivals(owners, user, key, std::slice::from_ref(pushes))?;
    let bytes = arrivals.iter().map(|arrival| arrival.message.len()).sum();
    owners.env.batch.require_room(|store| store.shortage(bytes))?;
    end_pull(owners, key);
    let transaction = &mut owners.transactions[key];
    transaction.stage(&arrivals, &mut owners.env.batch);
    Ok(transaction.answer(call, 0, &mut owners.env))
}

/// Puts the timeout off, and leaves the token as it is.
pub fn touch(owners: &mut Owners, user: &User, call: &Presented) -> Result<Step, Halt> {
    let (key, _) = check_token(owners, user, call)?;
    Ok(owners.transactions[key].step(0))
}

pub fn roll_back(owners: &mut Owners, user: &User, call: &Presented) -> Result<Step, Halt> {
    let (key, repeated) = check_token(owners, user, call)?;
    Ok(repeated.unwrap_or_else(|| {
        undo_round(owners, key, Fate::RolledBack);
        owners.transactions[key].answer(call, 0, &mut owners.env)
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
    let actor = lookup::actor(owners, user, vhost)?;
    let key = lookup::transaction(owners, &actor, name)?;
    let request = request_id.map(|id| xxh3_64(id.as_bytes()));
    if let Some(answer) = request.and_then(|it| owners.transactions[key].repeat_takeover(it)) {
        return Ok(answer?);
    }
    if owners.transactions[key].is_open() {
        actor.log_change(format_args!(
            "transaction {name:?} is taken over, and its round rolled back"
        ));
    }
    owners.transactions[key].note_takeover(request);
    lock_out(owners, key, Cause::Takeover);
    Ok(owners.transactions[key].issue_token(&mut owners.env))
}

/// For a call whose client has gone while its pull waited. A retry that has joined it begins again.
pub fn abandon_pull(owners: &mut Owners, user: &User, call: &Presented) -> Result<(), Halt> {
    let actor = lookup::actor(owners, user, &call.vhost)?;
    let key = lookup::transaction(owners, &actor, &call.transaction)?;
    if owners.transactions[key].pending_call() == Some(call.fingerprint) {
        give_up_pull(owners, key);
    }
    Ok(())
}

/// When the transaction's timer has rung, and any callers of an overdue pull have been run again.
pub(in crate::broker) fn check_timeouts(owners: &mut Owners, key: TransactionKey) {
    // If it is still overdue, its callers have gone.
    if owners.transactions[key].is_pull_overdue(owners.env.timers.now()) {
        give_up_pull(owners, key);
    }
    let transaction = &mut owners.transactions[key];
    if !transaction.has_timed_out(&mut owners.env.timers) {
        return;
    }
    // A temporary one stays for another timeout after its round, to tell a slow holder what happened.
    if !transaction.is_open() {
        return define::remove_transaction(owners, key);
    }
    let (TransactionDefinition { name, pull, .. }, vhost) =
        (transaction.definition(), &*transaction.vhost().name);
    refused!(vhost, pull:?; "transaction {name:?} was idle for too long, and is rolled back");
    lock_out(owners, key, Cause::Timeout);
    owners.transactions[key].issue_token(&mut owners.env);
}

/// Rolls the round back against its holder's will. Issue a new token afterwards.
pub(super) fn lock_out(owners: &mut Owners, key: TransactionKey, cause: Cause) {
    owners.transactions[key].note_lockout(cause);
    undo_round(owners, key, Fate::RolledBack);
}

pub(super) fn undo_round(owners: &mut Owners, key: TransactionKey, fate: Fate) {
    end_pull(owners, key);
    let fate = if owners.transactions[key].has_met_a_limit() { Fate::Untried } else { fate };
    for held in owners.transactions[key].end_round(false, &mut owners.env.batch) {
        release(owners, key, held, fate);
    }
}

/// Ends the pending pull, if any. What it has taken and not recorded is requeued.
pub(super) fn end_pull(owners: &mut Owners, key: TransactionKey) {
    for held in owners.transactions.end_pull(key, &mut owners.env.agenda) {
        release(owners, key, held, Fate::Untried);
    }
}

/// Ends it without a reply, and starts the time that the transaction may be idle.
pub(super) fn give_up_pull(owners: &mut Owners, key: TransactionKey) {
    end_pull(owners, key);
    owners.transactions[key].note_activity(&mut owners.env.timers);
}

pub(super) fn release(owners: &mut Owners, key: TransactionKey, held: Held, fate: Fate) {
    let Owners { queues, transactions, env, .. } = owners;
    if held.stored.lane == transactions[key].copies_lane() {
        env.batch.remove(&held.stored);
    }
    let queue = transactions[key].sources()[held.source];
    match held.item {
        Some(item) => queues.release(queue, item, fate, env),
        // A stream's retention may have been waiting for this.
        None => env.agenda.schedule_queue(queue),
    }
}

//! Creating, altering and dropping named transactions.

use std::collections::BTreeMap;

use super::rounds;
use crate::access::{Right, User};
use crate::broker::accounts::{Actor, Resource};
use crate::broker::flows::lookup;
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::broker::queues::{Fate, Queue, Queues};
use crate::model::documents::Definition;
use crate::model::rules::EXPIRES;
use crate::model::streams::{Place, Start};
use crate::model::transactions::{Cause, StreamPosition, TransactionState};
use crate::model::{Error, Fault, QueueKey, TransactionDefinition, TransactionKey, VhostKey};

/// Workers need no right to configure, so their number in a vhost and their lives have bounds.
const TRANSACTIONS_MAX_FOR_WORKERS: usize = 100_000;
const WORKER_TIMEOUT_MS_MAX: u64 = 3600 * 1000;

/// The places in streams that a call has found so far, if it has had to wait.
#[derive(Default)]
pub struct Seeking(BTreeMap<QueueKey, Place>);

/// What is `None` stays as it is.
pub struct Alteration {
    pub push: Option<Vec<String>>,
    pub pull: Option<Vec<String>>,
    pub start: Option<Start>,
    pub timeout_ms: Option<u64>,
    /// New positions, by stream.
    pub seeks: BTreeMap<String, Start>,
}

/// Returns its first token, unless it exists as `wanted` already.
pub fn create_transaction(
    owners: &mut Owners,
    user: &User,
    vhost: &str,
    wanted: &TransactionDefinition,
    seeking: &mut Seeking,
) -> Result<Option<String>, Halt> {
    let actor = lookup::actor(owners, user, vhost)?;
    authorize_definition(&actor, wanted)?;
    if let Some(key) = owners.transactions.find(actor.vhost.key, &wanted.name) {
        return match owners.transactions[key].definition() == wanted {
            true => Ok(None),
            false => Err(Error::precondition(format!(
                "transaction {:?} exists with another definition; alter it, or use another name",
                wanted.name
            ))
            .into()),
        };
    }
    if wanted.is_temporary
        && owners.transactions.count_in(actor.vhost.key) >= TRANSACTIONS_MAX_FOR_WORKERS
    {
        let text = format!(
            "the vhost has {TRANSACTIONS_MAX_FOR_WORKERS} transactions; a worker can keep one for all its rounds"
        );
        return Err(Error::precondition(text).into());
    }
    let named = lasting_queues_of(&owners.queues, actor.vhost.key, wanted)?;
    let mut positions = BTreeMap::<_, StreamPosition>::new();
    for (stream, offset) in find_offsets(owners, &named[0], |_| Some(wanted.start), seeking)? {
        positions.entry(stream).or_default().seek(offset);
    }
    let Owners { transactions, env, .. } = owners;
    env.batch.require_room_to_declare(1)?;

    let of = env.batch.declare(Some(&actor.vhost), Definition::Transaction(wanted.clone()));
    if !wanted.is_temporary {
        actor.log_change(format_args!("transaction {:?} is created", wanted.name));
    }
    let state = TransactionState { of, round: 1, positions, ..Default::default() };
    let key =
        transactions.add(&actor.vhost, wanted.clone(), named, (env.batch.new_id(), state), env);
    Ok(Some(transactions[key].issue_token(env).token))
}

/// Keeps its rounds' numbers, its mark and its other positions. Returns a new token if anything changed.
pub fn alter_transaction(
    owners: &mut Owners,
    user: &User,
    vhost: &str,
    name: &str,
    change: &Alteration,
    seeking: &mut Seeking,
) -> Result<Option<String>, Halt> {
    let actor = lookup::actor(owners, user, vhost)?;
    let key = lookup::transaction(owners, &actor, name)?;
    let before = owners.transactions[key].definition().clone();
    let wanted = TransactionDefinition {
        push: change.push.as_ref().unwrap_or(&before.push).clone(),
        pull: change.pull.as_ref().unwrap_or(&before.pull).clone(),
        start: change.start.unwrap_or(before.start),
        timeout_ms: change.timeout_ms.unwrap_or(before.timeout_ms),
        ..before.clone()
    };
    authorize_definition(&actor, &wanted)?;
    if wanted == before && change.seeks.is_empty() {
        return Ok(None);
    }
    let named = lasting_queues_of(&owners.queues, actor.vhost.key, &wanted)?;
    let start_in = |stream: &String| {
        let is_new = before.pull.binary_search(stream).is_err();
        change.seeks.get(stream).copied().or(is_new.then_some(wanted.start))
    };
    let offsets = find_offsets(owners, &named[0], start_in, seeking)?;
    if let Some(other) = change.seeks.keys().find(|name| !offsets.contains_key(*name)) {
        let text = format!(
            "cannot seek in {other:?}, which is not a stream that transaction {name:?} pulls from"
        );
        return Err(Error::precondition(text).into());
    }
    for stream in named[0].iter().map(|&key| &owners.queues[key]) {
        let (name, end) = (&stream.definition.name, || stream.offsets(&owners.env.batch).end);
        if change.seeks.contains_key(name) && offsets[name] > end() {
            let text =
                format!("cannot seek past the end of {name:?}, whose next offset is {}", end());
            return Err(Error::precondition(text).into());
        }
    }
    owners.env.batch.require_room_to_declare(1)?;

    actor.log_change(format_args!("transaction {name:?} is altered"));
    rounds::lock_out(owners, key, Cause::Altered);
    let Owners { queues, transactions, env, .. } = owners;
    for queue in transactions.redefine(key, wanted, named, offsets, env) {
        queues.note_used(queue, &mut env.timers);
    }
    Ok(Some(transactions[key].issue_token(env).token))
}

/// A temporary transaction is its worker's own, and needs only the rights to its queues.
fn authorize_definition(actor: &Actor, definition: &TransactionDefinition) -> Result<(), Error> {
    if !definition.is_temporary {
        actor.authorize(Right::Configure, Resource::Transaction(&definition.name))?;
    } else if definition.pull.is_empty() && definition.push.is_empty() {
        return Err(Error::new(Fault::BadRequest, "a worker needs a queue in pull or push"));
    } else if definition.timeout_ms > WORKER_TIMEOUT_MS_MAX {
        let text = format!(
            "a worker's timeout_ms is at most {WORKER_TIMEOUT_MS_MAX}; send /v1/touch during longer work"
        );
        return Err(Error::new(Fault::BadRequest, text));
    }
    lookup::authorize_use(actor, definition)
}

/// By name, the offset in each stream among `sources` for which there is a start.
fn find_offsets(
    Owners { queues, env, .. }: &mut Owners,
    sources: &[QueueKey],
    start_in: impl Fn(&String) -> Option<Start>,
    seeking: &mut Seeking,
) -> Result<BTreeMap<String, u64>, Halt> {
    let mut offsets = BTreeMap::new();
    for &key in sources.iter().filter(|&&key| queues[key].rules.is_stream()) {
        let (stream, name) = (&queues[key], &queues[key].definition.name);
        if let Some(start) = start_in(name) {
            let place = seeking.0.entry(key).or_insert_with(|| stream.place_of(start, &env.batch));
            offsets.insert(name.clone(), stream.seek(place, &mut env.batch)?);
        }
    }
    Ok(offsets)
}

fn lasting_queues_of(
    queues: &Queues,
    vhost: VhostKey,
    of: &TransactionDefinition,
) -> Result<[Vec<QueueKey>; 2], Error> {
    let named = queues_of(queues, vhost, of)?;
    // A policy's `expires` spares a queue that a transaction names.
    let is_lasting = |Queue { is_stored, definition, .. }: &Queue| {
        *is_stored && !definition.auto_delete && !definition.arguments.contains_key(EXPIRES)
    };
    match named.iter().flatten().find(|&&key| !is_lasting(&queues[key])) {
        Some(&fleeting) => Err(Error::precondition(format!(
            "queue {:?} may vanish by itself; a transaction needs durable queues that do not expire",
            queues[fleeting].definition.name
        ))),
        None => Ok(named),
    }
}

/// Those that it pulls from, and those that it pushes to.
pub(super) fn queues_of(
    queues: &Queues,
    vhost: VhostKey,
    of: &TransactionDefinition,
) -> Result<[Vec<QueueKey>; 2], Error> {
    let find = |names: &[String]| -> Result<Vec<_>, _> {
        names.iter().map(|name| queues.named(vhost, name)).collect()
    };
    let targets = find(&of.push)?;
    Ok([find(&of.pull)?, targets])
}

pub fn drop_transaction(
    owners: &mut Owners,
    user: &User,
    vhost: &str,
    name: &str,
) -> Result<(), Halt> {
    let actor = lookup::actor(owners, user, vhost)?;
    let key = lookup::transaction(owners, &actor, name)?;
    authorize_definition(&actor, owners.transactions[key].definition())?;
    if !owners.transactions[key].definition().is_temporary {
        actor.log_removal(format_args!("transaction {name:?} is deleted"));
    }
    rounds::undo_round(owners, key, Fate::RolledBack);
    remove_transaction(owners, key);
    Ok(())
}

/// Only temporary transactions may name a queue that is deleted, and they go with it.
pub fn remove_workers_of(owners: &mut Owners, queue: QueueKey) {
    for key in owners.transactions.naming(queue).collect::<Vec<_>>() {
        remove_transaction(owners, key);
    }
}

/// An open round counts as no attempt, so that it makes no dead letters in a queue that is going too.
pub fn remove_transaction(owners: &mut Owners, key: TransactionKey) {
    rounds::undo_round(owners, key, Fate::Untried);
    for queue in owners.transactions.remove(key, &mut owners.env) {
        owners.queues.note_used(queue, &mut owners.env.timers);
    }
}

//! Creating and dropping named transactions.

use std::collections::BTreeMap;

use super::rounds;
use crate::access::{Right, User};
use crate::broker::accounts::Resource;
use crate::broker::flows::lookup;
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::broker::queues::Queues;
use crate::model::documents::Definition;
use crate::model::streams::Place;
use crate::model::transactions::{StreamPosition, TransactionState};
use crate::model::{
    Error, QueueKey, TransactionDefinition, TransactionKey, VhostKey, generate_name,
};

/// The places in streams that a creation has found so far, if it has had to wait.
#[derive(Default)]
pub struct Seeking(BTreeMap<QueueKey, Place>);

/// Returns its first token, unless it exists as `wanted` already.
pub fn create_transaction(
    owners: &mut Owners,
    user: &User,
    vhost: &str,
    wanted: &TransactionDefinition,
    seeking: &mut Seeking,
) -> Result<Option<String>, Halt> {
    let actor = lookup::actor(owners, user, vhost)?;
    actor.authorize(Right::Configure, Resource::Transaction(&wanted.name))?;
    lookup::authorize_use(&actor, wanted)?;
    let Owners { queues, transactions, env, .. } = owners;
    if let Some(key) = transactions.find(actor.vhost.key, &wanted.name) {
        return match transactions[key].definition() == wanted {
            true => Ok(None),
            false => Err(Error::defined_otherwise("transaction", &wanted.name).into()),
        };
    }
    let named = queues_of(queues, actor.vhost.key, wanted)?;
    if let Some(&fleeting) = named.iter().flatten().find(|&&key| !queues[key].is_lasting()) {
        let text = format!(
            "queue {:?} may vanish by itself; a transaction needs durable queues that do not expire",
            queues[fleeting].definition.name
        );
        return Err(Error::precondition(text).into());
    }
    let mut positions = BTreeMap::new();
    for &key in named[0].iter().filter(|&&key| queues[key].rules.is_stream()) {
        let stream = &queues[key];
        let place =
            seeking.0.entry(key).or_insert_with(|| stream.place_of(wanted.start, &env.batch));
        let offset = stream.seek(place, &mut env.batch)?;
        let position = StreamPosition { committed: offset, read_below: offset };
        positions.insert(stream.definition.name.clone(), position);
    }
    env.batch.require_room_to_declare(1)?;

    let of = env.batch.declare(Some(&actor.vhost), Definition::Transaction(wanted.clone()));
    let (state_id, token) = (env.batch.new_id(), generate_name(""));
    let state =
        TransactionState { of, token: token.clone(), round: 1, positions, ..Default::default() };
    let key = transactions.add(&actor.vhost, wanted.clone(), named, (state_id, state), env);
    transactions[key].save_state(env);
    Ok(Some(token))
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
    actor.authorize(Right::Configure, Resource::Transaction(name))?;
    remove_transaction(owners, key);
    Ok(())
}

/// Only temporary transactions may name a queue that is deleted, and they go with it.
pub fn remove_workers_of(owners: &mut Owners, queue: QueueKey) {
    for key in owners.transactions.naming(queue).collect::<Vec<_>>() {
        remove_transaction(owners, key);
    }
}

pub fn remove_transaction(owners: &mut Owners, key: TransactionKey) {
    rounds::end_round(owners, key, false);
    for queue in owners.transactions.remove(key, &mut owners.env) {
        owners.queues.note_used(queue, &mut owners.env.timers);
    }
}

//! Bringing everything back from the store at a start. It parks to read.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::{declare, transactions};
use crate::broker::accounts::Actor;
use crate::broker::env::StoreKey;
use crate::broker::owners::Owners;
use crate::broker::queues::{Queue, Role};
use crate::broker::transactions::{Held, lanes_of};
use crate::model::documents::*;
use crate::model::{Error, Item, Policy, QueueKey, TransactionDefinition, TransactionKey, Vhost};
use crate::store::{Id, LaneId, StoreError};

/// One transaction's documents. Only a salvaged folder lacks any that it should have.
#[derive(Default)]
struct Documents {
    definition: Option<(Vhost, TransactionDefinition)>,
    state: Option<(Id, TransactionState)>,
    pulls: Vec<(Id, PullRecord)>,
}

/// The messages of each work queue that open rounds hold.
type Claims = BTreeMap<QueueKey, BTreeSet<(LaneId, u64)>>;

/// Returns the settings that were last applied. Ids grow with time, so a binding comes after both of
/// its ends.
pub fn restore(
    owners: &mut Owners,
    key: &StoreKey,
) -> Result<Option<(Id, Configured)>, StoreError> {
    let stored: Vec<_> =
        owners.env.batch.definitions().map(|(id, json)| (id, json.clone())).collect();
    let (mut transactions, mut configured) = (BTreeMap::new(), None);
    for (id, json) in stored {
        // The document is not quoted, as it may hold a token or a password's hash.
        let unusable =
            |problem| io::Error::other(format!("stored definition {id} is unusable: {problem}"));
        let Document { vhost, definition } =
            serde_json::from_slice(&json).map_err(|error| unusable(error.to_string()))?;
        let Owners { accounts, topology, recent_ids, env, .. } = owners;
        match definition {
            Definition::RecentIds {} => recent_ids.restore(id, env, key)?,
            Definition::Clock(mark) => env.timers.resume_clock(id, mark),
            Definition::User(user) => accounts.put_user(user, Some(id), &mut env.batch),
            Definition::Configured(last) => configured = Some((id, last)),
            definition => {
                let vhost = topology.find_or_add_vhost(&vhost.unwrap_or_default());
                restore_in_vhost(owners, id, vhost, definition, &mut transactions)
                    .map_err(|error| unusable(error.text))?
            }
        }
    }
    for vhost in owners.topology.vhosts().map(|vhost| vhost.key).collect::<Vec<_>>() {
        declare::apply_policies(owners, vhost);
    }
    owners.queues.reopen_lanes(&mut owners.env.batch, key)?;
    let mut claims = Claims::new();
    // Of two with one name, the older was dropped.
    for (id, documents) in transactions.into_iter().rev() {
        restore_transaction(owners, id, documents, &mut claims, key)?;
    }
    for (queue, held) in claims {
        owners.queues.withhold(queue, &held, &mut owners.env.batch, key)?;
    }
    Ok(configured)
}

fn restore_in_vhost(
    owners: &mut Owners,
    id: Id,
    vhost: Vhost,
    definition: Definition,
    transactions: &mut BTreeMap<Id, Documents>,
) -> Result<(), Error> {
    let Owners { accounts, topology, queues, env, .. } = owners;
    match definition {
        Definition::Queue(definition) => {
            let queue = Queue::new(id, &vhost, definition, None, Role::Plain, env)?;
            declare::add_queue(owners, queue);
        }
        Definition::Exchange(definition) => declare::add_exchange(owners, id, &vhost, definition)?,
        Definition::Binding(binding) => {
            let ends = declare::ends_of(owners, &Actor::importing_into(&vhost), &binding)?;
            if owners.topology.find_binding(ends, &binding)?.is_none() {
                owners.topology.add_binding(id, ends, &binding, true)?;
            }
        }
        Definition::Transaction(it) => {
            transactions.entry(id).or_default().definition = Some((vhost, it))
        }
        Definition::TransactionState(state) => {
            let of = state.of;
            transactions.entry(of).or_default().state = Some((id, state));
        }
        Definition::Pull(record) => {
            transactions.entry(record.of).or_default().pulls.push((id, record))
        }
        Definition::Bucket(bucket) => match queues.with_id(bucket.owner) {
            Some(queue) => queues.add_bucket(queue, id, bucket, &env.batch),
            None => log::warn!("delayed messages are out of reach, as their queue is lost"),
        },
        Definition::VhostDetails(it) => topology.put_details(&vhost, it, Some(id), &mut env.batch),
        Definition::Permission(it) => accounts.put_grant(&vhost, it, Some(id), &mut env.batch),
        Definition::Policy(definition) => {
            let policy = Policy::new(definition).map_err(Error::precondition)?;
            topology.put_policy(&vhost, policy, Some(id), &mut env.batch);
        }
        Definition::RecentIds {}
        | Definition::Clock(_)
        | Definition::User(_)
        | Definition::Configured(_) => {}
    }
    Ok(())
}

/// With its open round.
fn restore_transaction(
    owners: &mut Owners,
    id: Id,
    documents: Documents,
    claims: &mut Claims,
    store_key: &StoreKey,
) -> Result<(), StoreError> {
    let Documents { definition, state, pulls } = documents;
    let ids = [definition.as_ref().map(|_| id), state.as_ref().map(|state| state.0)];
    let added = definition.zip(state).and_then(|(it, state)| add_transaction(owners, it, state));
    let Owners { queues, transactions, env, .. } = owners;
    let Some(key) = added else {
        log::warn!("a transaction is dropped, as part of it or one of its queues is lost");
        env.batch.undeclare(ids.into_iter().flatten().chain(pulls.iter().map(|pull| pull.0)));
        lanes_of(id).into_iter().for_each(|lane| env.batch.drop_lane(lane));
        return Ok(());
    };
    let (transaction, batch) = (&mut transactions[key], &mut env.batch);
    let (copies, mut next_copy) = (transaction.copies_lane(), 0);
    for (id, PullRecord { stretches, .. }) in pulls {
        let mut held = Vec::new();
        for Stretch { source, are_copies, level, numbers, redelivered } in stretches {
            let queue = transaction.sources()[source];
            let lane = if are_copies { copies } else { LaneId::durable(queues[queue].id, level) };
            let is_work = !are_copies && !queues[queue].rules.is_stream();
            next_copy = if are_copies { next_copy.max(numbers.end) } else { next_copy };
            for number in numbers {
                let found = batch.wait_for(store_key, |batch| batch.first_from(lane, number))?;
                let Some(stored) = found.filter(|found| found.number == number) else { continue };
                if !is_work || claims.entry(queue).or_default().insert((lane, number)) {
                    let item = is_work.then_some(Item::Stored(stored));
                    held.push(Held { source, item, stored, redelivered });
                }
            }
        }
        transaction.restore_pull(id, held);
    }
    // A pull that the crash interrupted may have made copies without getting to record them.
    while let Some(copy) = batch.wait_for(store_key, |batch| batch.first_from(copies, next_copy))? {
        next_copy = copy.number + 1;
        batch.remove(&copy);
    }
    transaction.note_activity(&mut env.timers);
    Ok(())
}

fn add_transaction(
    Owners { queues, transactions: all, env, .. }: &mut Owners,
    (vhost, definition): (Vhost, TransactionDefinition),
    (state_id, mut state): (Id, TransactionState),
) -> Option<TransactionKey> {
    let named = transactions::queues_of(queues, vhost.key, &definition).ok();
    let named = named.filter(|_| all.find(vhost.key, &definition.name).is_none())?;
    for stream in named[0].iter().map(|&key| &queues[key]).filter(|it| it.rules.is_stream()) {
        state.positions.entry(stream.definition.name.clone()).or_default();
    }
    Some(all.add(&vhost, definition, named, (state_id, state), env))
}

//! Bringing everything back from the store at a start. It parks to read.

use std::io;

use super::transactions::restore::StoredTransactions;
use super::{declare, policies};
use crate::broker::accounts::Actor;
use crate::broker::env::StoreKey;
use crate::broker::owners::Owners;
use crate::broker::queues::{Queue, Role};
use crate::broker::topology::Reach;
use crate::model::documents::*;
use crate::model::{Error, Policy, Tier, Vhost};
use crate::store::{Id, StoreError};

/// Returns the settings that were last applied. Ids grow with time, so a binding comes after both of
/// its ends.
pub fn restore(
    owners: &mut Owners,
    key: &StoreKey,
) -> Result<Option<(Id, Configured)>, StoreError> {
    let stored: Vec<_> =
        owners.env.batch.definitions().map(|(id, json)| (id, json.clone())).collect();
    let (mut transactions, mut configured) = (StoredTransactions::default(), None);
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
            Definition::Parameter(it) => _ = topology.put_parameter(it, Some(id), &mut env.batch),
            Definition::Configured(last) => configured = Some((id, last)),
            definition => {
                let vhost = topology.find_or_add_vhost(&vhost.unwrap_or_default());
                restore_in_vhost(owners, id, vhost, definition, &mut transactions)
                    .map_err(|error| unusable(error.text))?
            }
        }
    }
    let vhosts = owners.topology.vhosts().map(|vhost| vhost.key).collect();
    policies::begin_change(owners, Reach::Vhosts(vhosts));
    policies::finish_changes(owners);
    owners.queues.reopen_lanes(&mut owners.env.batch, key)?;
    transactions.restore(owners, key)?;
    Ok(configured)
}

fn restore_in_vhost(
    owners: &mut Owners,
    id: Id,
    vhost: Vhost,
    definition: Definition,
    transactions: &mut StoredTransactions,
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
        Definition::Transaction(it) => transactions.add_definition(id, vhost, it),
        Definition::TransactionState(state) => transactions.add_state(id, state),
        Definition::Pull(record) => transactions.add_pull(id, record),
        Definition::Bucket(bucket) => match queues.with_id(bucket.owner) {
            Some(queue) => queues.add_bucket(queue, id, bucket, &env.batch),
            None => log::warn!("delayed messages are out of reach, as their queue is lost"),
        },
        Definition::VhostDetails(it) => topology.put_details(&vhost, it, Some(id), &mut env.batch),
        Definition::Permission(it) => accounts.put_grant(&vhost, it, Some(id), &mut env.batch),
        Definition::TopicPermission(it) => {
            accounts.put_topic_permission(&vhost, it, Some(id), &mut env.batch)?;
        }
        Definition::Policy(it) => {
            let policy = Policy::new(Tier::Plain, it).map_err(Error::precondition)?;
            topology.put_policy(&vhost, policy, Some(id), &mut env.batch);
        }
        Definition::OperatorPolicy(it) => {
            let policy = Policy::new(Tier::Operator, it).map_err(Error::precondition)?;
            topology.put_policy(&vhost, policy, Some(id), &mut env.batch);
        }
        Definition::RecentIds {}
        | Definition::Clock(_)
        | Definition::User(_)
        | Definition::Parameter(_)
        | Definition::Configured(_) => {}
    }
    Ok(())
}

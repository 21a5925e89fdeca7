//! Bringing named transactions back at a start, with their open rounds. It parks to read.

use std::collections::{BTreeMap, BTreeSet};

use super::define;
use crate::broker::env::StoreKey;
use crate::broker::owners::Owners;
use crate::broker::transactions::{Held, lanes_of};
use crate::model::transactions::{PullRecord, Stretch, TransactionState};
use crate::model::{Item, QueueKey, TransactionDefinition, TransactionKey, Vhost};
use crate::store::{Id, LaneId, StoreError};

/// The documents found so far, by the id of their transaction.
#[derive(Default)]
pub struct StoredTransactions(BTreeMap<Id, Documents>);

/// One transaction's documents. Only a salvaged folder lacks any that it should have.
#[derive(Default)]
struct Documents {
    definition: Option<(Vhost, TransactionDefinition)>,
    state: Option<(Id, TransactionState)>,
    pulls: Vec<(Id, PullRecord)>,
}

/// The messages of each work queue that open rounds hold.
type Claims = BTreeMap<QueueKey, BTreeSet<(LaneId, u64)>>;

impl StoredTransactions {
    pub fn add_definition(&mut self, id: Id, vhost: Vhost, definition: TransactionDefinition) {
        self.0.entry(id).or_default().definition = Some((vhost, definition));
    }

    pub fn add_state(&mut self, id: Id, state: TransactionState) {
        let documents = self.0.entry(state.of).or_default();
        documents.state = Some((id, state));
    }

    pub fn add_pull(&mut self, id: Id, record: PullRecord) {
        self.0.entry(record.of).or_default().pulls.push((id, record));
    }

    /// The queues have to be back.
    pub fn restore(self, owners: &mut Owners, key: &StoreKey) -> Result<(), StoreError> {
        let mut claims = Claims::new();
        // Of two with one name, the older was dropped.
        for (id, documents) in self.0.into_iter().rev() {
            restore_transaction(owners, id, documents, &mut claims, key)?;
        }
        for (queue, held) in claims {
            owners.queues.withhold(queue, &held, &mut owners.env.batch, key)?;
        }
        Ok(())
    }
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
        for Stretch { source, are_copies, level, numbers, redelivered, failures } in stretches {
            let queue = transaction.sources()[source];
            let lane = if are_copies { copies } else { LaneId::durable(queues[queue].id, level) };
            let is_work = !are_copies && !queues[queue].rules.is_stream();
            next_copy = if are_copies { next_copy.max(numbers.end) } else { next_copy };
            for number in numbers {
                let found = batch.wait_for(store_key, |batch| batch.first_from(lane, number))?;
                let Some(stored) = found.filter(|found| found.number == number) else { continue };
                if !is_work || claims.entry(queue).or_default().insert((lane, number)) {
                    let item = is_work.then_some(Item::Stored(stored));
                    held.push(Held { source, item, stored, redelivered, failures });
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
    let named = define::queues_of(queues, vhost.key, &definition).ok();
    let named = named.filter(|_| all.find(vhost.key, &definition.name).is_none())?;
    for stream in named[0].iter().map(|&key| &queues[key]).filter(|it| it.rules.is_stream()) {
        state.positions.entry(stream.definition.name.clone()).or_default();
    }
    Some(all.add(&vhost, definition, named, (state_id, state), env))
}

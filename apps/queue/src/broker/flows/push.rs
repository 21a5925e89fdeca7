//! Pushes: messages that a call stores in a queue of its choice, at once or with a commit.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::lookup;
use crate::access::User;
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::broker::queues::Queues;
use crate::broker::recent_ids::fingerprint;
use crate::broker::transactions::Arrival;
use crate::model::{Error, Fault, QueueKey};

/// A message on its way in. It is persistent, and its routing key is its queue's name.
pub struct Push {
    pub message: Bytes,
    pub id: Option<String>,
    pub delay_ms: u64,
}

impl Push {
    pub(super) fn arriving_at(&self, queue: QueueKey, queues: &Queues) -> Arrival {
        let id = self.id.as_ref().map(|id| fingerprint(queues[queue].id, id));
        Arrival { queue, message: self.message.clone(), id, delay_ms: self.delay_ms }
    }
}

/// Returns how many were stored, which leaves out repeated ids.
pub fn push(
    owners: &mut Owners,
    user: &User,
    vhost: &str,
    queue: &str,
    pushes: &[Push],
) -> Result<u64, Halt> {
    let actor = lookup::actor(owners, user, vhost)?;
    actor.authorize_push(queue)?;
    let key = owners.queues.named(actor.vhost.key, queue)?;
    if !owners.queues[key].is_stored {
        let text =
            format!("queue {queue:?} is not durable, so it could lose a push; use a durable one");
        return Err(Error::precondition(text).into());
    }
    store_all(owners, pushes.iter().map(|push| push.arriving_at(key, &owners.queues)).collect())
}

/// Stores all but those with repeated ids, or none. Returns how many.
pub(super) fn store_all(owners: &mut Owners, mut arrivals: Vec<Arrival>) -> Result<u64, Halt> {
    let Owners { queues, recent_ids, env, .. } = owners;
    let mut new_ids = BTreeSet::new();
    arrivals.retain(|it| it.id.is_none_or(|id| !recent_ids.contains(&id) && new_ids.insert(id)));
    if let Some(full) =
        queues.first_without_room(arrivals.iter().map(|it| (it.queue, &*it.message)))
    {
        return Err(Error::queue_full(&queues[full].definition.name).into());
    }
    let ids: Vec<_> =
        arrivals.iter().filter_map(|it| Some((queues[it.queue].id, it.id?))).collect();
    if let Some(full) = recent_ids.first_without_room(ids.iter().map(|&(queue, _)| queue)) {
        let text = format!(
            "queue {:?} has as many recent ids as the server can remember; push without ids, try \
             again in some minutes, or raise memory_bytes",
            queues[queues.with_id(full).expect("it exists")].definition.name
        );
        return Err(Error::new(Fault::TooManyIds, text).into());
    }
    if !arrivals.is_empty() {
        let bytes = arrivals.iter().map(|arrival| arrival.message.len()).sum();
        env.batch.require_room(|store| store.shortage(bytes))?;
    }

    for &Arrival { queue, ref message, delay_ms, .. } in &arrivals {
        queues.count_published(queues[queue].vhost.key, &env.timers);
        match delay_ms {
            0 => drop(queues.enqueue(message, true, &[queue], env)),
            _ => queues.delay(queue, message, delay_ms, env),
        }
    }
    recent_ids.remember(&ids, env);
    Ok(arrivals.len() as u64)
}

//! Pushes: messages that a call stores in a queue or through an exchange, at once or with a commit.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::{lookup, overflow};
use crate::access::{Right, User};
use crate::broker::accounts::Resource;
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::broker::recent_ids::fingerprint;
use crate::broker::transactions::{Arrival, Via};
use crate::model::{Error, Fault, Message, QueueKey, Vhost};
use crate::store::Id;

/// All that a call stores is one batch, in memory. A place is one message in one queue.
const PLACES_MAX: usize = 250_000;
/// A delayed message is written once for each of its queues.
const COPIED_BYTES_MAX: usize = 64 << 20;

/// Persistent messages on their way in.
pub struct Pushes {
    pub target: Target,
    pub messages: Vec<Push>,
}

pub enum Target {
    /// The messages have its name as their routing key.
    Queue(String),
    Exchange {
        name: String,
        is_mandatory: bool,
    },
}

pub struct Push {
    pub message: Bytes,
    pub id: Option<String>,
    pub delay_ms: u64,
}

/// Returns how many were stored, which leaves out repeated ids.
pub fn push(owners: &mut Owners, user: &User, vhost: &str, pushes: &Pushes) -> Result<u64, Halt> {
    let actor = lookup::actor(owners, user, vhost)?;
    let find = |queue: &str| {
        actor.authorize_push(queue)?;
        let key = owners.queues.named(actor.vhost.key, queue)?;
        match owners.queues[key].is_stored {
            true => Ok(key),
            false => Err(Error::precondition(format!(
                "queue {queue:?} is not durable, so it could lose a push; use a durable one"
            ))),
        }
    };
    let arrivals = arrivals(owners, user, &actor.vhost, pushes, find)?;
    store_all(owners, &actor.vhost, arrivals)
}

/// Checks that the user may send these. For a queue, `find` does that.
pub(super) fn arrivals(
    owners: &Owners,
    user: &User,
    vhost: &Vhost,
    Pushes { target, messages }: &Pushes,
    find: impl FnOnce(&str) -> Result<QueueKey, Error>,
) -> Result<Vec<Arrival>, Error> {
    let via = match target {
        Target::Queue(name) => Via::Queue(find(name)?),
        Target::Exchange { name, is_mandatory } => {
            let actor = owners.accounts.actor(&user.name, vhost)?;
            actor.authorize(Right::Write, Resource::Exchange(name))?;
            if !name.is_empty() {
                let exchange =
                    &owners.topology[owners.topology.exchange(vhost, name.as_bytes())?];
                for Push { message, .. } in messages {
                    lookup::authorize_route(&actor, exchange, &Message::view(message))?;
                }
            }
            Via::Exchange { is_mandatory: *is_mandatory }
        }
    };
    let arrival = |Push { message, id, delay_ms }: &Push| {
        let id = id.as_ref().map(|id| match via {
            Via::Queue(queue) => fingerprint(owners.queues[queue].id, id),
            Via::Exchange { .. } => {
                let Message { exchange, routing_key, .. } = Message::view(message);
                fingerprint(
                    Id::default(),
                    &format!("{:?}", (&vhost.name, exchange, routing_key, id)),
                )
            }
        });
        Arrival { via, message: message.clone(), id, delay_ms: *delay_ms }
    };
    Ok(messages.iter().map(arrival).collect())
}

/// Stores all but those with repeated ids, or none. Returns how many reached a queue.
pub(super) fn store_all(
    owners: &mut Owners,
    vhost: &Vhost,
    mut arrivals: Vec<Arrival>,
) -> Result<u64, Halt> {
    let mut new_ids = BTreeSet::new();
    arrivals
        .retain(|it| it.id.is_none_or(|id| !owners.recent_ids.contains(&id) && new_ids.insert(id)));
    let (routes, bytes) = route_all(owners, vhost, &arrivals)?;
    let routed = || arrivals.iter().zip(&routes);

    let Owners { queues, recent_ids, env, .. } = owners;
    let additions = routed().flat_map(|(it, keys)| keys.iter().map(|&key| (key, &*it.message)));
    if let Some(full) = queues.first_without_room(additions) {
        return Err(Error::queue_full(&queues[full].definition.name).into());
    }
    routes.iter().try_for_each(|keys| queues.check_pace(keys))?;
    // An id counts toward the share of the first queue that gets its message.
    let ids: Vec<_> =
        routed().filter_map(|(it, keys)| Some((queues[*keys.first()?].id, it.id?))).collect();
    if let Some(full) = recent_ids.first_without_room(ids.iter().map(|&(queue, _)| queue)) {
        let text = format!(
            "queue {:?} has as many recent ids as the server can remember; push without ids, try \
             again in some minutes, or raise memory_bytes",
            queues[queues.with_id(full).expect("it exists")].definition.name
        );
        return Err(Error::new(Fault::TooManyIds, text).into());
    }
    if !arrivals.is_empty() {
        env.batch.require_room(|store| store.shortage(bytes))?;
    }

    for (Arrival { message, delay_ms, .. }, keys) in routed() {
        let _ = overflow::drop_earlier_excess(owners, message, keys);
        let Owners { queues, env, .. } = owners;
        queues.count_published(vhost.key, &env.timers);
        if keys.is_empty() {
            queues.count_unroutable_publish(vhost, &Message::view(message), env);
        } else if *delay_ms == 0 {
            queues.enqueue(message, true, keys, env);
        } else {
            keys.iter().for_each(|&key| queues.delay(key, message, *delay_ms, env));
        }
    }
    owners.recent_ids.remember(&ids, &mut owners.env);
    Ok(routes.iter().filter(|keys| !keys.is_empty()).count() as u64)
}

/// The queues of each, and the bytes that storing them all takes.
fn route_all(
    owners: &mut Owners,
    vhost: &Vhost,
    arrivals: &[Arrival],
) -> Result<(Vec<Vec<QueueKey>>, usize), Error> {
    let (mut routes, mut places, mut bytes, mut copied_bytes) = (Vec::new(), 0, 0, 0);
    for arrival in arrivals {
        let keys = queues_for(owners, vhost, arrival)?;
        places += keys.len();
        bytes += arrival.message.len();
        if arrival.delay_ms > 0 {
            copied_bytes += arrival.message.len() * keys.len().saturating_sub(1);
        }
        if places > PLACES_MAX.max(keys.len()) || copied_bytes > COPIED_BYTES_MAX {
            let text = format!(
                "one call may make {PLACES_MAX} entries in queues, and {COPIED_BYTES_MAX} bytes of \
                 further copies of delayed messages; send fewer at a time"
            );
            return Err(Error::new(Fault::RoundTooLarge, text));
        }
        routes.push(keys);
    }
    Ok((routes, bytes + copied_bytes))
}

fn queues_for(
    owners: &mut Owners,
    vhost: &Vhost,
    arrival: &Arrival,
) -> Result<Vec<QueueKey>, Error> {
    let is_mandatory = match arrival.via {
        Via::Queue(queue) => return Ok(vec![queue]),
        Via::Exchange { is_mandatory } => is_mandatory,
    };
    let Owners { topology, queues, route, env, .. } = owners;
    let message = Message::view(&arrival.message);
    lookup::route(topology, queues, vhost, &message, route)?;
    env.effort.spend(std::mem::take(&mut route.steps));
    if is_mandatory {
        lookup::drop_dead_end(topology, queues, vhost, &message, route)?;
    }
    if is_mandatory && !route.queues.iter().any(|&key| queues[key].is_stored) {
        let [exchange, key] = [message.exchange, message.routing_key].map(String::from_utf8_lossy);
        let text = format!(
            "exchange {exchange:?} has no durable queue for the routing key {key:?}; bind one, or \
             publish with \"mandatory\": false if such messages may be lost"
        );
        return Err(Error::precondition(text).with("exchange", exchange).with("routing_key", key));
    }
    Ok(route.queues.clone())
}

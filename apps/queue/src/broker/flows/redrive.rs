//! Sending dead letters back to the queues that they died in.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::Serialize;

use super::lookup;
use crate::access::User;
use crate::broker::accounts::Actor;
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::broker::queues::Fate;
use crate::model::{Error, History, Item, Message, Order, QueueKey};

/// It stops short of its count once it has this much.
const BYTES_MAX: usize = 32 << 20;

/// What it has read so far, as a wait makes it start again: for each message its queue, and the
/// message as it was addressed there.
#[derive(Default)]
pub struct Redriving(BTreeMap<Order, (String, Vec<u8>)>);

#[derive(Serialize)]
pub struct Redriven {
    moved: usize,
    /// Why the next message cannot go back.
    stopped: Option<String>,
}

/// Moves them from the front of a queue.
pub fn redrive(
    owners: &mut Owners,
    user: &User,
    (vhost, name): (&str, &str),
    count: usize,
    read: &mut Redriving,
) -> Result<Redriven, Halt> {
    let actor = lookup::actor(owners, user, vhost)?;
    let key = lookup::readable_queue(&owners.queues, &actor, name)?;
    owners.queues[key].refuse_if_stream("sending back")?;
    let mut taken = Vec::new();
    let outcome = take(owners, &actor, (key, count), read, &mut taken);
    let Owners { queues, env, .. } = owners;
    let stopped = match outcome {
        Ok(()) => None,
        Err(Halt::Failed(error)) if !taken.is_empty() => Some(error.text),
        Err(halt) => {
            taken.into_iter().for_each(|(item, _)| queues.release(key, item, Fate::Untried, env));
            return Err(halt);
        }
    };
    let moved = taken.len();
    for (item, target) in taken {
        let (_, message) = &read.0[&item.order()];
        let is_persistent = item.is_durable() || Message::view(message).scan().is_persistent();
        queues.enqueue(message, is_persistent, &[target], env);
        queues.release(key, item, Fate::Taken, env);
    }
    Ok(Redriven { moved, stopped })
}

/// Adds to `taken` each message that can go back, with the queue that it goes to.
fn take(
    Owners { queues, env, .. }: &mut Owners,
    actor: &Actor,
    (key, count): (QueueKey, usize),
    read: &mut Redriving,
    taken: &mut Vec<(Item, QueueKey)>,
) -> Result<(), Halt> {
    let (mut bytes, mut additions) = (0, BTreeMap::<_, (u64, u64)>::new());
    while taken.len() < count
        && bytes < BYTES_MAX
        && let Some(front) = queues.first_fresh(key, env)?
    {
        let (name, message) = match read.0.entry(front.item.order()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let whole = env.batch.load(&front.item)?;
                let dead = Message::view(&whole);
                place.insert(History::of(&dead).undo(&dead).ok_or_else(|| {
                    Error::precondition("the message was not dead-lettered by this server")
                })?)
            }
        };
        actor.authorize_push(name)?;
        let target = queues.named(actor.vhost.key, name)?;
        let (queue, added) = (&queues[target], additions.entry(target).or_default());
        *added = (added.0 + 1, added.1 + Message::view(message).body.len() as u64);
        // One that drops its oldest would make room at another message's cost.
        if queue
            .rules
            .is_exceeded_by(queue.backlog.len() + added.0, queue.counted_bytes() + added.1)
        {
            return Err(Error::queue_full(name).into());
        }
        bytes += message.len();
        env.batch.require_room(|store| store.shortage(bytes))?;
        taken.push((queues.hold(key, front, env), target));
    }
    Ok(())
}

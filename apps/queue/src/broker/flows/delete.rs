//! Purging and deleting queues, and deleting exchanges and bindings.

use super::{declare, lookup, transactions};
use crate::access::{Right, User, audit};
use crate::broker::accounts::{Actor, Resource, Use};
use crate::broker::clients::Answer;
use crate::broker::owners::Owners;
use crate::broker::port::{AwaitedDeadLetters, Halt, Reply};
use crate::broker::topology::refuse_default;
use crate::model::{BindingDefinition, DestinationName, Error, QueueKey};

/// Leaves room for the suffix, in a name of 255 bytes.
const WAITLIST_STEM_BYTES_MAX: usize = 235;

pub(super) fn purge_queue(
    owners: &mut Owners,
    actor: &Actor,
    name: &str,
    awaited: &AwaitedDeadLetters,
) -> Result<Answer, Halt> {
    let Owners { queues, env, .. } = owners;
    let key = lookup::readable_queue(queues, actor, name)?;
    queues[key].refuse_if_stream("queue.purge")?;
    queues[key].dead_letters.await_earlier(key, awaited)?;
    let count = queues.purge(key, env);
    actor.log_removal(format_args!("queue {name:?} is purged of {count} messages"));
    let reply = Reply::Removed(count);
    Ok(if queues[key].is_stored { Answer(reply, env.batch.sync_point()) } else { reply.into() })
}

/// Returns how many messages the queue had, if there was one.
pub(super) fn delete_queue(
    owners: &mut Owners,
    actor: &Actor,
    name: &str,
    (if_unused, if_empty): (bool, bool),
    awaited: &AwaitedDeadLetters,
) -> Result<Option<u64>, Halt> {
    actor.authorize(Right::Configure, Resource::Queue(name))?;
    let Some(key) = lookup::queue_if_any(&owners.queues, actor, name)? else { return Ok(None) };
    let queue = &owners.queues[key];
    let refuse = |why: &str| Err(Error::precondition(format!("{} {why}", queue.describe())).into());
    queue.dead_letters.await_earlier(key, awaited)?;
    let waitlisted = queue.waitlist.waiting();
    let spared = if queue.is_stored && queue.has_limit() { waitlisted } else { 0 };
    let messages = queue.depth() + queue.delays.count + queue.dead_letters.len() as u64;
    let messages = messages + waitlisted - spared;
    // A round that has pulled from it could no longer commit.
    let is_pulled = || owners.transactions.held().any(|(queue, _)| queue == key);
    if if_empty && (messages + spared > 0 || is_pulled()) {
        return refuse("not empty");
    }
    if let Some(name) = owners.transactions.depending_on(key) {
        return refuse(&format!("in use by transaction '{name}'; drop that first"));
    }
    if if_unused && is_in_use(owners, key) {
        return refuse("in use");
    }
    transactions::remove_workers_of(owners, key);
    actor.log_removal(format_args!("queue {name:?} is deleted with {messages} messages"));
    match spared {
        0 => remove_queue(owners, key),
        _ => leave_waitlist(owners, key),
    }
    Ok(Some(messages))
}

/// Deletes all of a queue but its waitlist, which becomes a queue of its own. Those messages never
/// entered it, so whoever deletes it may not know of them.
fn leave_waitlist(owners: &mut Owners, key: QueueKey) {
    detach(owners, key);
    let Owners { queues, clients, env, .. } = owners;
    let (vhost, old) = (queues[key].vhost.key, &queues[key].definition.name);
    let stem = &old[..old.floor_char_boundary(WAITLIST_STEM_BYTES_MAX)];
    let numbered = (2..).map(|number| format!("{stem}.waitlist-{number}"));
    let mut names = [format!("{stem}.waitlist")].into_iter().chain(numbered);
    let name = names.find(|name| queues.find(vhost, name.as_bytes()).is_none());
    let (name, count) = (name.expect("there is no end of them"), queues[key].waitlist.waiting());
    let queue = queues[key].describe();
    log::warn!("{queue:?} is deleted, and the {count} messages on its waitlist go to {name:?}");
    let held = clients.held().filter(|held| held.0 == key).map(|(_, item)| item);
    queues.replace_by_remnant(key, name, held, env);
}

/// The JSON API's form, for which the queue has to exist.
pub fn drop_queue(
    owners: &mut Owners,
    user: &User,
    vhost: &str,
    name: &str,
    awaited: &AwaitedDeadLetters,
) -> Result<(), Halt> {
    let actor = lookup::actor(owners, user, vhost)?;
    let deleted = delete_queue(owners, &actor, name, (false, false), awaited)?;
    Ok(deleted.map(drop).ok_or_else(|| Error::no_such_queue(name))?)
}

/// Deletes a queue that has lost its owner or its last consumer, once its dead letters have left.
pub(super) fn abandon_queue(owners: &mut Owners, key: QueueKey) {
    owners.queues.set_abandoned(key, true);
    owners.env.agenda.schedule_queue(key);
    remove_if_ended(owners, key);
}

/// Deletes a queue that has been abandoned, or has gone unused for its `x-expires`.
#[inline]
pub(in crate::broker) fn remove_if_ended(owners: &mut Owners, key: QueueKey) {
    if !is_in_use(owners, key) && owners.queues.has_ended(key, &mut owners.env.timers) {
        let (queue, messages) = (&owners.queues[key], owners.queues[key].depth());
        if queue.is_stored || (messages > 0 && queue.is_listed()) {
            let (name, vhost) = (&queue.definition.name, &*queue.vhost.name);
            audit!(vhost; "queue {name:?} is deleted with {messages} messages, as nobody uses it");
        }
        remove_queue(owners, key);
    }
}

#[inline]
fn is_in_use(owners: &Owners, key: QueueKey) -> bool {
    owners.clients.consumer_count(key) > 0 || owners.transactions.naming(key).next().is_some()
}

/// No transaction may name it.
pub(super) fn remove_queue(owners: &mut Owners, key: QueueKey) {
    detach(owners, key);
    let Owners { accounts, queues, env, .. } = owners;
    if queues[key].is_listed() {
        accounts.usage.remove(Use::queue_in(queues[key].vhost.key));
    }
    queues.remove(key, env);
}

/// From its bindings and its consumers.
fn detach(Owners { topology, queues, clients, env, .. }: &mut Owners, key: QueueKey) {
    let delay_queues = topology.remove_bindings_to(key, &mut env.batch);
    clients.cancel_consumers_of(key);
    delay_queues.into_iter().for_each(|key| queues.remove(key, env));
}

/// Succeeds if it is missing.
pub(super) fn delete_exchange(
    owners: &mut Owners,
    actor: &Actor,
    name: &str,
    if_unused: bool,
) -> Result<(), Error> {
    let Owners { topology, queues, env, .. } = owners;
    actor.authorize(Right::Configure, Resource::Exchange(name))?;
    refuse_default(name)?;
    if name.starts_with("amq.") {
        let exchange = actor.vhost.describe("exchange", name);
        return Err(Error::access_refused(format!("deletion of system {exchange} not allowed")));
    }
    let Ok(key) = topology.exchange(&actor.vhost, name.as_bytes()) else { return Ok(()) };
    if if_unused && topology[key].has_bindings() {
        return Err(Error::precondition(format!("{} in use", topology[key].describe())));
    }
    actor.log_removal(format_args!("exchange {name:?} is deleted"));
    for delay_queue in topology.remove_exchange(key, &mut env.batch) {
        queues.remove(delay_queue, env);
    }
    Ok(())
}

/// Succeeds if the binding, or either of its ends, is missing.
pub(super) fn unbind(
    owners: &mut Owners,
    actor: &Actor,
    binding: &BindingDefinition,
) -> Result<(), Error> {
    declare::authorize_binding(actor, binding)?;
    if let DestinationName::Queue(name) = &binding.destination {
        lookup::queue_if_any(&owners.queues, actor, name)?;
    }
    let Ok(ends) = declare::ends_of(owners, actor, binding) else { return Ok(()) };
    declare::authorize_key(owners, actor, ends, &binding.key)?;
    let Owners { topology, queues, env, .. } = owners;
    let Some(id) = topology.find_binding(ends, binding)? else { return Ok(()) };
    actor.log_change(format_args!("{binding} is deleted"));
    for delay_queue in topology.remove_binding(id, &mut env.batch) {
        queues.remove(delay_queue, env);
    }
    Ok(())
}

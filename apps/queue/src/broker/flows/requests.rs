//! Which flow answers each of a channel's requests.

use super::{close, commit, consume, declare, delete, deliver, limits, lookup, settle};
use crate::broker::accounts::Actor;
use crate::broker::clients::{Answer, Channel, Mode};
use crate::broker::owners::Owners;
use crate::broker::port::{Halt, Reply, Request};
use crate::broker::queues::Fate;
use crate::broker::topology::refuse_default;
use crate::model::{
    BindingDefinition, ChannelKey, DestinationName, Error, QueueDefinition, REPLY_TO,
    is_reply_address,
};

/// `None` if the flow has sent something in place of a reply.
pub fn answer(
    owners: &mut Owners,
    channel: ChannelKey,
    request: &Request,
) -> Result<Option<Answer>, Halt> {
    let Owners { clients, env, .. } = owners;
    match request {
        Request::Open => limits::open_channel(owners, channel)?,
        Request::Close => return close::close_channel(owners, channel).map(Some),
        Request::Echo => {}
        Request::Prefetch { count, is_shared } => {
            clients.set_prefetch(channel, *count, *is_shared, &mut env.agenda)
        }
        Request::Consume(wanted) => {
            let tag = consume::consume(owners, channel, wanted)?;
            return Ok(Some(Reply::Consumer { tag }.into()));
        }
        Request::Cancel { tag } => {
            if let Some(&consumer) = clients[channel].state.consumers.get(tag) {
                consume::cancel(owners, consumer);
            }
            return Ok(Some(Reply::Consumer { tag: tag.clone() }.into()));
        }
        Request::Get { queue, auto_ack } => return deliver::get(owners, channel, queue, *auto_ack),
        Request::Recover => settle::requeue_all(owners, channel, Fate::Requeued)?,
        Request::SelectConfirms => clients.select(channel, Mode::Confirms(Default::default()))?,
        Request::SelectTransactions => {
            clients.select(channel, Mode::Transactions(Default::default()))?
        }
        Request::Commit => return commit::commit(owners, channel).map(Some),
        Request::Rollback => clients.roll_back(channel, &mut env.timers)?,
        _ => return change_topology(owners, channel, request).map(Some),
    }
    Ok(Some(Reply::Done.into()))
}

fn change_topology(
    owners: &mut Owners,
    key: ChannelKey,
    request: &Request,
) -> Result<Answer, Halt> {
    let (channel, actor) = (&owners.clients[key], &owners.clients.connection_of(key).actor.clone());
    let mut reply = Reply::Done;
    match request {
        Request::DeclareQueue { definition, passive } => {
            reply = declare_queue(owners, key, actor, definition, *passive)?
        }
        Request::DeleteQueue { name, if_unused, if_empty, awaited } => {
            let (name, conditions) = (channel.queue_name(name)?, (*if_unused, *if_empty));
            let count = delete::delete_queue(owners, actor, &name, conditions, awaited)?;
            reply = Reply::Removed(count.unwrap_or(0));
        }
        Request::PurgeQueue { name, awaited } => {
            let name = channel.queue_name(name)?;
            return delete::purge_queue(owners, actor, &name, awaited);
        }
        Request::DeclareExchange { definition, passive: true } => {
            refuse_default(&definition.name)?;
            owners.topology.exchange(&actor.vhost, definition.name.as_bytes())?;
        }
        Request::DeclareExchange { definition, .. } => {
            declare::declare_exchange(owners, actor, definition)?
        }
        Request::DeleteExchange { name, if_unused } => {
            delete::delete_exchange(owners, actor, name, *if_unused)?
        }
        Request::Bind(wanted) => _ = declare::bind(owners, actor, &complete(channel, wanted)?)?,
        Request::Unbind(wanted) => delete::unbind(owners, actor, &complete(channel, wanted)?)?,
        _ => unreachable!("`answer` has the other requests"),
    }
    // Even if this request changed nothing, what it found may not be on disk yet.
    Ok(Answer(reply, owners.env.batch.declarations_point()))
}

fn declare_queue(
    owners: &mut Owners,
    channel: ChannelKey,
    actor: &Actor,
    wanted: &QueueDefinition,
    passive: bool,
) -> Result<Reply, Halt> {
    let name = &wanted.name;
    // A server declares a reply address to learn whether its client is still there.
    if is_reply_address(name) {
        if name != REPLY_TO && owners.queues.find(actor.vhost.key, name.as_bytes()).is_none() {
            return Err(Error::not_found("queue", name.as_bytes(), &actor.vhost.name).into());
        }
        return Ok(Reply::Queue { name: name.clone(), messages: 0, consumers: 1 });
    }
    let key = match passive {
        true => lookup::queue(&owners.queues, actor, &owners.clients[channel].queue_name(name)?)?,
        false => declare::declare_queue(owners, actor, wanted)?,
    };
    let Owners { queues, clients, env, .. } = owners;
    queues.note_used(key, &mut env.timers);
    let name = queues[key].definition.name.clone();
    clients.note_declared(channel, &name);
    Ok(Reply::Queue { name, messages: queues[key].depth(), consumers: clients.consumer_count(key) })
}

/// Fills in the shorthand for the last declared queue.
fn complete(channel: &Channel, wanted: &BindingDefinition) -> Result<BindingDefinition, Error> {
    let mut binding = wanted.clone();
    if let DestinationName::Queue(name) = &mut binding.destination
        && name.is_empty()
    {
        *name = channel.queue_name("")?;
        if binding.key.is_empty() {
            binding.key.clone_from(name);
        }
    }
    Ok(binding)
}

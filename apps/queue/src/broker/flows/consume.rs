//! Starting and cancelling a consumer.

use super::{declare, delete, lookup};
use crate::broker::owners::Owners;
use crate::broker::port::ConsumerDefinition;
use crate::broker::queues::{Queue, Role};
use crate::model::streams::{self, Start};
use crate::model::*;

/// Returns its tag.
pub fn consume(
    owners: &mut Owners,
    channel: ChannelKey,
    wanted: &ConsumerDefinition,
) -> Result<String, Error> {
    let mut wanted = wanted.clone();
    if wanted.tag.is_empty() {
        wanted.tag = generate_name("amq.ctag-");
    }
    let tag = wanted.tag.clone();
    if owners.clients[channel].state.consumers.contains_key(&tag) {
        let text = format!("attempt to reuse consumer tag '{tag}'");
        return Err(Error::new(Fault::NotAllowed, text));
    }
    let named = match wanted.queue.as_str() {
        REPLY_TO => None,
        name if is_reply_address(name) => {
            return Err(Error::precondition(
                "only its own channel can consume from a reply address",
            ));
        }
        name => {
            let actor = &owners.clients.connection_of(channel).actor;
            let name = owners.clients[channel].queue_name(name)?;
            Some(lookup::readable_queue(&owners.queues, actor, &name)?)
        }
    };
    wanted.check()?;
    let key = named.map_or_else(|| add_reply_queue(owners, channel, wanted.auto_ack), Ok)?;

    let Owners { queues, clients, env, .. } = owners;
    let (queue, first) = (&queues[key], clients.consumers_of(key).next());
    // RabbitMQ's quorum queues pass over the flag, so programs that set it expect to share.
    wanted.exclusive &= queue.rules.kind != Kind::Quorum;
    let is_shared = first.is_some() || queue.rules.has_single_active_consumer;
    if first.is_some_and(|first| first.is_exclusive) || (wanted.exclusive && is_shared) {
        return Err(Error::access_refused(format!("{} in exclusive use", queue.describe())));
    }
    if wanted.auto_ack {
        queue.refuse_if_stream("automatic acknowledgement")?;
    }
    let mut place = None;
    if queue.rules.is_stream() {
        if clients[channel].state.prefetch == 0 {
            let text =
                format!("consumer prefetch count is not set for stream {}", queue.describe());
            return Err(Error::precondition(text));
        }
        let start = Start::from_arguments(&wanted.arguments, env.timers.wall_ms())?;
        place = Some(queue.place_of(start, &env.batch));
    } else if named.is_some() && wanted.arguments.contains_key(streams::OFFSET) {
        return Err(arguments::invalid(streams::OFFSET, "it is only for a stream"));
    }
    let is_first = first.is_none() && place.is_none();
    clients.add_consumer(channel, (key, &queue.rules), wanted, place, &mut env.agenda);
    queues.note_reader(key, env);
    if is_first {
        queues.condemn_excess(key);
    }
    Ok(tag)
}

/// Direct reply-to: a consumer of the pseudo-queue gets a hidden queue, which goes with it.
fn add_reply_queue(
    owners: &mut Owners,
    channel: ChannelKey,
    auto_ack: bool,
) -> Result<QueueKey, Error> {
    let Owners { queues, clients, env, .. } = owners;
    if !auto_ack {
        return Err(Error::precondition("reply consumer cannot acknowledge"));
    }
    if clients[channel].state.reply_queue.is_some_and(|key| queues.get(key).is_some()) {
        return Err(Error::precondition("reply consumer already set"));
    }
    let name = generate_name(&format!("{REPLY_TO}."));
    let definition =
        QueueDefinition { name, exclusive: true, auto_delete: true, ..Default::default() };
    let (id, actor) = (env.batch.new_id(), &clients.connection_of(channel).actor);
    let queue = Queue::new(id, &actor.vhost, definition, actor.connection, Role::Replies, env)?;
    let key = declare::add_queue(owners, queue);
    owners.clients.set_reply_queue(channel, key);
    Ok(key)
}

pub fn cancel(owners: &mut Owners, consumer: ConsumerKey) {
    let Owners { queues, clients, env, .. } = owners;
    let queue = clients.remove_consumer(consumer, &mut env.agenda);
    queues.note_used(queue, &mut env.timers);
    if queues[queue].definition.auto_delete && clients.consumer_count(queue) == 0 {
        delete::abandon_queue(owners, queue);
    }
}

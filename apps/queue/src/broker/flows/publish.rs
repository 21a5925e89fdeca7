//! Publishing: routing a message, storing it and arranging its confirm.

use plainsail_amqp::wire::TextProperty;

use super::{lookup, overflow, pass_on};
use crate::broker::owners::Owners;
use crate::broker::port::{Halt, Publication};
use crate::model::{ChannelKey, Error, Message, Overflow, QueueKey, Reason, flags};

#[inline]
pub fn publish(
    owners: &mut Owners,
    channel: ChannelKey,
    publication: &Publication,
) -> Result<(), Halt> {
    let message = Message::view(&publication.message);
    owners.clients.authorize_publish(owners.clients[channel].connection, message.exchange)?;
    let addressed = match message.has(flags::WANTS_DIRECT_REPLY) {
        true => Some(with_reply_address(owners, channel, publication)?),
        false => None,
    };
    let publication = addressed.as_ref().unwrap_or(publication);
    find_queues(owners, channel, &message, publication.is_mandatory)?;
    if owners.clients[channel].staged().is_some() {
        return Ok(owners.clients.stage(channel, publication, &owners.route.queues)?);
    }

    let Owners { queues, clients, route, env, .. } = owners;
    if queues.needs_log(&publication.message, publication.is_persistent, &route.queues)
        && let Some(shortage) = clients.shortage(channel, publication.message.len(), &mut env.batch)
    {
        return Err(shortage.into());
    }
    queues.check_pace(&route.queues)?;
    let (mut takers, mut full) = (std::mem::take(&mut route.queues), Vec::new());
    overflow::drop_earlier_excess(owners, &publication.message, &takers)?;
    let queues = &owners.queues;
    takers.retain(|&queue| {
        let is_full = queues[queue].refuses(1, message.body.len() as u64);
        full.extend(is_full.then_some(queue));
        !is_full
    });
    let is_refused = !full.is_empty();
    let is_durable = store(owners, channel, publication, &takers, is_refused);
    owners.route.queues = takers;
    for queue in full {
        if owners.queues[queue].rules.overflow == Overflow::RefuseAndDeadLetter {
            pass_on::dead_letter(owners, queue, &publication.message, Reason::MaxLength, false);
        }
    }
    owners.clients.confirm_later(channel, is_durable, is_refused, &mut owners.env);
    Ok(())
}

/// Leaves them in `owners.route`.
#[inline]
fn find_queues(
    owners: &mut Owners,
    channel: ChannelKey,
    message: &Message<'_>,
    is_mandatory: bool,
) -> Result<(), Error> {
    let Owners { topology, queues, clients, route, env, .. } = owners;
    let actor = &clients.connection_of(channel).actor;
    let vhost = &actor.vhost;
    if let Some(exchange) = lookup::route(topology, queues, vhost, message, route)? {
        lookup::authorize_route(actor, &topology[exchange], message)?;
    }
    env.effort.spend(std::mem::take(&mut route.steps));
    if is_mandatory {
        lookup::drop_dead_end(topology, queues, vhost, message, route)?;
    }
    Ok(())
}

/// Adds the message to those of `takers` that exist, and tells whether any keeps it durably. One that
/// found no queue, not even a full one, is returned or dropped.
#[inline]
pub(super) fn store(
    owners: &mut Owners,
    channel: ChannelKey,
    publication: &Publication,
    takers: &[QueueKey],
    was_refused: bool,
) -> bool {
    let Owners { queues, clients, env, .. } = owners;
    let is_durable = queues.enqueue(&publication.message, publication.is_persistent, takers, env);
    let body_bytes = Message::view(&publication.message).body.len();
    clients.note_published(channel, body_bytes, takers.len(), is_durable);
    let vhost = &clients.connection_of(channel).actor.vhost;
    queues.count_published(vhost.key, &env.timers);
    if was_refused || takers.iter().any(|&queue| queues.get(queue).is_some()) {
        return is_durable;
    }
    if publication.is_mandatory {
        clients.return_unroutable(channel, &publication.message);
    } else {
        queues.count_unroutable_publish(vhost, &Message::view(&publication.message), env);
    }
    false
}

/// Direct reply-to: the name of the channel's hidden queue replaces the pseudo-queue's in `reply-to`.
fn with_reply_address(
    owners: &Owners,
    channel: ChannelKey,
    publication: &Publication,
) -> Result<Publication, Error> {
    let queue = owners.clients[channel].state.reply_queue.and_then(|key| owners.queues.get(key));
    let queue = queue.ok_or_else(|| Error::precondition("fast reply consumer does not exist"))?;
    let message = Message::view(&publication.message);
    let mut properties = message.edit();
    let address = queue.definition.name.as_bytes();
    properties.set_text(TextProperty::ReplyTo, Some(address)).expect("it is short");
    let message = Message { properties: &properties.encode(), ..message }.encode().into();
    Ok(Publication { message, ..*publication })
}

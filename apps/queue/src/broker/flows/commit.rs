//! AMQP's commit: staged publishes and verdicts take effect together.

use bytes::Bytes;

use super::{pass_on, publish, settle};
use crate::broker::clients::{Answer, Staged};
use crate::broker::owners::Owners;
use crate::broker::port::{Halt, Reply};
use crate::broker::queues::Fate;
use crate::model::{ChannelKey, Error, Reason};

pub fn commit(owners: &mut Owners, channel: ChannelKey) -> Result<Answer, Halt> {
    let Owners { queues, clients, env, .. } = owners;
    while let Some(rejected) = clients.next_rejected(channel)? {
        let message =
            match queues.get(rejected.queue).and_then(|it| it.rules.dead_lettering.as_ref()) {
                Some(_) => Some(Bytes::copy_from_slice(&env.batch.load(&rejected.item)?)),
                None => None,
            };
        env.effort.spend_on_message(message.as_ref().map_or(0, Bytes::len));
        clients.note_rejected(channel, message)?;
        env.effort.check()?;
    }
    let bytes = clients[channel].staged().expect("it has been found to be transactional").bytes;
    if bytes > 0
        && let Some(shortage) = clients.shortage(channel, bytes, &mut env.batch)
    {
        return Err(shortage.into());
    }
    let staged = clients[channel].staged().expect("it has been found to be transactional");
    let additions = staged.publications.iter().flat_map(|(publication, takers)| {
        takers.iter().map(|&queue| (queue, &publication.message[..]))
    });
    if let Some(full) = queues.first_without_room(additions) {
        let text = format!("{} is full, so nothing was committed", queues[full].describe());
        return Err(Error::precondition(text).into());
    }
    // All of it goes in, but only once each of its queues takes any.
    staged.publications.iter().try_for_each(|(_, takers)| queues.check_pace(takers))?;

    let Staged { publications, verdicts, rejected, .. } = clients.take_staged(channel)?;
    let mut is_durable = !rejected.is_empty();
    for (publication, takers) in &publications {
        is_durable |= publish::store(owners, channel, publication, takers, false);
    }
    for (delivery, verdict) in verdicts {
        let (queue, was_durable) = (delivery.queue, delivery.item.is_durable());
        is_durable |= was_durable;
        let has_left = rejected.get(&delivery.tag).is_some_and(|message| {
            owners.queues.get(queue).is_some()
                && pass_on::dead_letter(owners, queue, message, Reason::Rejected, was_durable)
        });
        let fate = if has_left { Fate::Taken } else { settle::fate_of(verdict) };
        settle::apply(owners, channel, delivery, fate);
    }
    let point = if is_durable { owners.env.batch.sync_point() } else { Default::default() };
    Ok(Answer(Reply::Done, point))
}

//! AMQP's commit: staged publishes and verdicts take effect together.

use bytes::Bytes;

use super::{pass_on, publish, settle};
use crate::broker::clients::{Answer, Staged};
use crate::broker::owners::Owners;
use crate::broker::port::{Halt, Reply, Verdict};
use crate::broker::queues::Fate;
use crate::model::{ChannelKey, Error, Reason};
use crate::store::Shortage;

pub fn commit(owners: &mut Owners, channel: ChannelKey) -> Result<Answer, Halt> {
    read_rejected(owners, channel)?;
    let Owners { queues, clients, env, .. } = owners;
    let bytes = clients[channel].staged().expect("it has been found to be transactional").bytes;
    if bytes > 0
        && let Some(shortage) = clients.shortage(channel, bytes, &mut env.batch)
    {
        // That may last, and other commits need the memory.
        if shortage == Shortage::Disk {
            clients.forget_rejected(channel)?;
        }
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

/// Those that are to be dead-lettered. After a wait it goes on where it was.
fn read_rejected(owners: &mut Owners, channel: ChannelKey) -> Result<(), Halt> {
    let Owners { queues, clients, gathered, env, .. } = owners;
    let is_passed_on =
        |queue| queues.get(queue).is_some_and(|it| it.rules.dead_lettering.is_some());
    if let Some(staged) = clients[channel].staged().filter(|staged| staged.claim.is_none()) {
        let letters = staged
            .verdicts
            .iter()
            .filter(|it| it.1 == Verdict::Discard && is_passed_on(it.0.queue));
        let bytes = letters.map(|(delivery, _)| delivery.item.size()).sum();
        if bytes > 0 && env.batch.shortage(staged.bytes + bytes) == Some(Shortage::Disk) {
            return Err(Shortage::Disk.into());
        }
        let claim = gathered.claim(bytes)?;
        clients.set_claim(channel, claim)?;
    }
    while let Some(rejected) = clients.next_rejected(channel)? {
        let message = match is_passed_on(rejected.queue) {
            true => Some(Bytes::copy_from_slice(&env.batch.load(&rejected.item)?)),
            false => None,
        };
        env.effort.spend_on_message(message.as_ref().map_or(0, Bytes::len));
        clients.note_rejected(channel, message)?;
        env.effort.check()?;
    }
    Ok(())
}

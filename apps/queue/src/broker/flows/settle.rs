//! What becomes of a delivery: acknowledged, rejected or requeued.

use crate::broker::clients::Delivery;
use crate::broker::owners::Owners;
use crate::broker::port::{Halt, Verdict, Wait};
use crate::broker::queues::Fate;
use crate::model::{ChannelKey, Error};

/// With `multiple`, every delivery up to `tag`, or all if that is 0.
#[inline]
pub fn settle(
    owners: &mut Owners,
    channel: ChannelKey,
    tag: u64,
    multiple: bool,
    verdict: Verdict,
) -> Result<(), Halt> {
    let unknown = || Error::precondition(format!("unknown delivery tag {tag}"));
    let stage_or_apply = |owners: &mut Owners, delivery| {
        if let Some(delivery) = owners.clients.stage_verdict(channel, delivery, verdict) {
            apply(owners, channel, delivery, fate_of(verdict));
        }
    };
    if !multiple {
        let delivery = owners.clients.take_delivery(channel, tag).ok_or_else(unknown)?;
        stage_or_apply(owners, delivery);
    } else if tag == 0 || owners.clients[channel].state.unacked.contains(tag) {
        let last = if tag == 0 { u64::MAX } else { tag };
        let requeues = verdict == Verdict::Requeue;
        settle_up_to(owners, channel, (last, false), requeues, stage_or_apply)?;
    } else {
        return Err(unknown().into());
    }
    Ok(())
}

/// For all that the channel has given no verdict on.
pub fn requeue_all(owners: &mut Owners, channel: ChannelKey, fate: Fate) -> Result<(), Wait> {
    let requeue = |owners: &mut Owners, delivery| apply(owners, channel, delivery, fate);
    settle_up_to(owners, channel, (u64::MAX, fate == Fate::Abandoned), true, requeue)
}

/// After a wait it goes on where it was. With `covers_later`, it takes in deliveries made meanwhile.
#[inline]
fn settle_up_to(
    owners: &mut Owners,
    channel: ChannelKey,
    (tag, covers_later): (u64, bool),
    requeues: bool,
    mut settle: impl FnMut(&mut Owners, Delivery),
) -> Result<(), Wait> {
    let clients = &mut owners.clients;
    let fits_in_step = clients[channel].state.unacked.len() as u64 <= owners.env.effort.left();
    if fits_in_step && !clients.is_settling(channel) {
        while let Some(delivery) = owners.clients.take_oldest_delivery(channel, tag) {
            settle(owners, delivery);
        }
        return Ok(());
    }
    owners.env.effort.check()?;
    let last = clients.begin_settling(channel, tag, covers_later);
    while let Some(delivery) = owners.clients.take_oldest_delivery(channel, last) {
        if requeues && owners.clients.note_requeuing_to(channel, delivery.queue) {
            owners.queues.begin_long_requeue(delivery.queue);
        }
        let is_last = delivery.tag == last;
        settle(owners, delivery);
        if !is_last {
            owners.env.effort.check()?;
        }
    }
    for queue in owners.clients.end_settling(channel) {
        owners.queues.end_long_requeue(queue, &mut owners.env);
    }
    Ok(())
}

#[inline]
pub fn fate_of(verdict: Verdict) -> Fate {
    match verdict {
        Verdict::Ack => Fate::Acknowledged,
        Verdict::Requeue => Fate::Requeued,
        Verdict::Discard => Fate::Rejected,
    }
}

#[inline]
pub fn apply(owners: &mut Owners, channel: ChannelKey, delivery: Delivery, mut fate: Fate) {
    let Owners { queues, clients, env, .. } = owners;
    if !matches!(fate, Fate::Requeued | Fate::Abandoned) {
        clients.note_written(channel, delivery.item.is_durable());
    } else if clients.connection_of(channel).client.connection.is_none() {
        // The management API gets messages only to show them.
        fate = Fate::Untried;
    }
    env.effort.spend(1);
    queues.release(delivery.queue, delivery.item, fate, env);
    clients.release(channel, delivery.consumer, env);
}

//! What becomes of a delivery: acknowledged, rejected or requeued.

use crate::broker::clients::Delivery;
use crate::broker::owners::Owners;
use crate::broker::port::Verdict;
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
) -> Result<(), Error> {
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
        while let Some(delivery) = owners.clients.take_oldest_delivery(channel, last) {
            stage_or_apply(owners, delivery);
        }
    } else {
        return Err(unknown());
    }
    Ok(())
}

/// For all that the channel has given no verdict on.
pub fn settle_all(owners: &mut Owners, channel: ChannelKey, fate: Fate) {
    while let Some(delivery) = owners.clients.take_oldest_delivery(channel, u64::MAX) {
        apply(owners, channel, delivery, fate);
    }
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
    queues.release(delivery.queue, delivery.item, fate, env);
    clients.release(channel, delivery.consumer, env);
}

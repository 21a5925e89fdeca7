//! AMQP's commit: staged publishes and verdicts take effect together.

use super::{overflow, pass_on, publish, settle};
use crate::broker::clients::{Answer, Staged};
use crate::broker::env::Env;
use crate::broker::owners::Owners;
use crate::broker::port::{Halt, Reply, Verdict, Wait};
use crate::broker::queues::Fate;
use crate::model::{ChannelKey, Error, Reason};
use crate::store::Shortage;

/// About what a first death adds to a message.
const DEATH_BYTES: usize = 400;

pub fn commit(owners: &mut Owners, channel: ChannelKey) -> Result<Answer, Halt> {
    write_letters(owners, channel)?;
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

    let Staged { publications, verdicts, rejections, .. } = clients.take_staged(channel)?;
    let mut letters = rejections.letters.into_iter().peekable();
    let mut is_durable = letters.peek().is_some();
    for (publication, takers) in &publications {
        let _ = overflow::drop_earlier_excess(owners, &publication.message, takers);
        is_durable |= publish::store(owners, channel, publication, takers, false);
    }
    for (delivery, verdict) in verdicts {
        let (queue, was_durable) = (delivery.queue, delivery.item.is_durable());
        is_durable |= was_durable;
        let has_left =
            letters.next_if(|(tag, _)| *tag == delivery.tag).is_some_and(|(_, letter)| {
                owners.queues.get(queue).is_some()
                    && pass_on::send_rejection(owners, queue, letter, was_durable)
            });
        let fate = if has_left { Fate::Taken } else { settle::fate_of(verdict) };
        settle::apply(owners, channel, delivery, fate);
    }
    let point = if is_durable { owners.env.batch.sync_point() } else { Default::default() };
    Ok(Answer(Reply::Done, point))
}

/// For the rejected messages that are to be dead-lettered. After a wait it goes on where it was.
fn write_letters(owners: &mut Owners, channel: ChannelKey) -> Result<(), Halt> {
    let Owners { queues, clients, gathered, env, .. } = owners;
    let rule_of = |queue| queues.get(queue)?.rules.dead_lettering.as_deref();
    if let Some(staged) = clients[channel].staged().filter(|it| !it.rejections.is_begun) {
        let letters = staged
            .verdicts
            .iter()
            .filter(|it| it.1 == Verdict::Discard && rule_of(it.0.queue).is_some());
        let bytes = letters.map(|(delivery, _)| delivery.item.size() + DEATH_BYTES).sum();
        if bytes > 0 && env.batch.shortage(staged.bytes + bytes) == Some(Shortage::Disk) {
            return Err(Shortage::Disk.into());
        }
        let claim = gathered.claim(bytes)?;
        clients.begin_rejections(channel, claim)?;
    }
    let Env { batch, timers, effort, .. } = env;
    while let Some(rejected) = clients.next_rejected(channel)? {
        effort.spend(1);
        if let Some(rule) = rule_of(rejected.queue) {
            let (queue, message) = (&queues[rejected.queue], batch.load(&rejected.item)?);
            let (letter, _) =
                pass_on::write((queue, rule), &message, Reason::Rejected, timers, effort);
            effort.spend_on_message(letter.len());
            clients.add_letter(channel, letter, rule)?;
        } else {
            clients.skip_rejected(channel)?;
        }
        effort.check()?;
    }
    // A policy may have changed meanwhile where they have to go.
    let rules =
        &clients[channel].staged().expect("it has been found to be transactional").rejections.rules;
    let holds = |queue, rule: &Option<_>| rule.is_some() && rule.as_ref() == rule_of(queue);
    if rules.iter().any(|(&queue, rule)| queues.get(queue).is_some() && !holds(queue, rule)) {
        clients.forget_rejected(channel)?;
        return Err(Wait::Turn.into());
    }
    Ok(())
}

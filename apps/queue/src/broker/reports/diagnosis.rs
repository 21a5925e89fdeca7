//! Whether one queue is stuck, and why, in plain words. `docs/console.md` has the rules.

use serde::Serialize;

use super::routes::{DeadLetterRoutes, Targets};
use crate::broker::owners::Owners;
use crate::broker::queues::{PATIENCE_MS, Queue};
use crate::model::QueueKey;

/// For one consumer, while others get on with the queue.
const CONSUMER_PATIENCE_MS: u64 = 30_000;
/// How long a loss is reported, if there is no telling whether the next dead letter will have a route.
const LOSS_MEMORY_MS: u64 = 300_000;
/// Fewer may be a worker's restart.
const RETURNS_MIN: u64 = 2;

#[derive(Serialize)]
pub struct Finding {
    pub reason: &'static str,
    /// How many it concerns, and so how bad it is.
    pub messages: u64,
    /// How long it has lasted, where that is known.
    for_ms: Option<u64>,
    /// It reads on from the queue's name.
    text: String,
}

pub(super) struct Diagnosis {
    /// Whether a message has waited long, in a queue that is not meant for that.
    pub is_overdue: bool,
    pub findings: Vec<Finding>,
}

pub(super) fn diagnose(
    owners: &mut Owners,
    routes: &mut DeadLetterRoutes,
    key: QueueKey,
) -> Diagnosis {
    let targets = routes.of(owners, key);
    let Owners { queues, env, .. } = owners;
    let now_ms = env.timers.wall_ms();
    let is_for_waiting = queues[key].rules.is_stream()
        || (!queues[key].definition.was_read
            && targets.as_ref().is_some_and(|targets| targets.lead_on)
            && queues.has_expiring(key, env) != Some(false));
    let arrival_ms = if is_for_waiting { None } else { queues.oldest_arrival_ms(key, env) };
    let oldest_ms = arrival_ms.map_or(0, |then| now_ms.saturating_sub(then));

    let queue = &owners.queues[key];
    let of_messages = (!is_for_waiting).then(|| {
        standstill(owners, key, oldest_ms)
            .or_else(|| repeater(queue, now_ms))
            .or_else(|| shortfall(queue))
    });
    let of_messages = of_messages.flatten().or_else(|| silent_consumer(owners, key));
    let of_dead_letters = targets.and_then(|targets| dead_letters(queue, &targets, now_ms));
    let findings = of_messages.into_iter().chain(of_dead_letters).collect();
    Diagnosis { is_overdue: oldest_ms >= PATIENCE_MS, findings }
}

/// It has had messages for a while, and no reader has finished with any.
fn standstill(owners: &Owners, key: QueueKey, oldest_ms: u64) -> Option<Finding> {
    let (queue, timers) = (&owners.queues[key], &owners.env.timers);
    let (now_ms, messages) = (timers.wall_ms(), queue.depth() + queue.unacked);
    let for_ms = match queue.progress.moved_ms() {
        Some(moved_ms) => now_ms.saturating_sub(moved_ms),
        None => oldest_ms.max((timers.now() - timers.started()).as_millis() as u64),
    };
    if messages == 0 || for_ms < PATIENCE_MS {
        return None;
    }
    let returns = queue.progress.returns(now_ms).filter(|returns| returns.count >= RETURNS_MIN);
    let (held, has_consumers) =
        (counted(queue.unacked, "message"), owners.clients.consumer_count(key) > 0);
    let (reason, why) = match (returns, queue.unacked > 0, has_consumers) {
        (Some(returns), ..) => {
            let times = counted(returns.count, "time");
            (
                "redelivering",
                format!("Deliveries have come back {times}: its workers fail or leave"),
            )
        }
        (_, true, true) => ("unacknowledged", format!("Its consumers hold {held}")),
        (_, true, false) => (
            "unacknowledged",
            format!("A transaction's open round, or a client that used basic.get, holds {held}"),
        ),
        (_, false, true) => ("not_reading", "Its consumers are not reading".into()),
        (_, false, false) => ("no_consumers", "Nobody is consuming from it".into()),
    };
    let (all, time) = (counted(messages, "message"), duration(for_ms));
    let text = format!("has {all}, and none has been acknowledged for {time}. {why}.");
    Some(Finding { reason, messages, for_ms: Some(for_ms), text })
}

/// One message goes round and round, while others get through.
fn repeater(queue: &Queue, now_ms: u64) -> Option<Finding> {
    let returns = queue.progress.returns_of_one(now_ms)?;
    let for_ms = now_ms.saturating_sub(returns.first_ms);
    let is_news = returns.count > RETURNS_MIN && for_ms >= PATIENCE_MS;
    (is_news && queue.depth() + queue.unacked > 0).then(|| {
        let (times, time) = (counted(returns.count, "time"), duration(for_ms));
        let text =
            format!("has a message that has come back {times} in {time}. No worker finishes it.");
        Finding { reason: "redelivering", messages: 1, for_ms: Some(for_ms), text }
    })
}

/// It is losing ground, and has more than its readers finished in the last stretch.
fn shortfall(queue: &Queue) -> Option<Finding> {
    let messages = queue.depth() + queue.unacked;
    let stretch = queue.progress.shortfall().filter(|stretch| messages > stretch.finished)?;
    let text = format!(
        "has {}, and they arrive faster than they are taken: lately {} came while {} left.",
        counted(messages, "message"),
        grouped(stretch.published),
        grouped(stretch.finished),
    );
    Some(Finding { reason: "falling_behind", messages, for_ms: None, text })
}

fn silent_consumer(owners: &Owners, key: QueueKey) -> Option<Finding> {
    let holders = owners.clients.consumers_of(key).filter(|consumer| consumer.unacked > 0);
    let consumer = holders.min_by_key(|consumer| consumer.silent_since_ms)?;
    let for_ms = owners.env.timers.wall_ms().saturating_sub(consumer.silent_since_ms);
    (for_ms >= CONSUMER_PATIENCE_MS).then(|| {
        let (messages, tag, time) = (consumer.unacked as u64, &consumer.tag, duration(for_ms));
        let held = counted(messages, "message");
        let text = format!(
            "has a consumer, {tag:?}, that holds {held} and has acknowledged none for {time}."
        );
        Finding { reason: "unacknowledged", messages, for_ms: Some(for_ms), text }
    })
}

fn dead_letters(queue: &Queue, targets: &Targets, now_ms: u64) -> Option<Finding> {
    if queue.has_stuck_dead_letters() {
        let messages = queue.dead_letters.len() as u64;
        let text = format!(
            "cannot pass on {}: the disk is full, or no queue behind its dead-letter exchange takes them.",
            counted(messages, "dead letter")
        );
        return Some(Finding { reason: "dead_letters_blocked", messages, for_ms: None, text });
    }
    let (rule, messages) = (queue.rules.dead_lettering.as_ref()?, queue.traffic.unroutable);
    let lost = counted(messages, "dead letter");
    let text = if !targets.are_certain {
        let ago_ms = now_ms.saturating_sub(queue.progress.lost_ms()?);
        let ago = (ago_ms < LOSS_MEMORY_MS).then(|| duration(ago_ms))?;
        format!("has dropped {lost} for want of a route, the last {ago} ago.")
    } else if targets.queues.is_empty() && !rule.keeps_unroutable {
        let cause = match (rule.exchange.as_str(), &rule.key) {
            ("", Some(name)) => format!("there is no queue {name:?}"),
            (name, _) if targets.exchanges.is_empty() => format!("there is no exchange {name:?}"),
            (name, _) => format!("the exchange {name:?} routes them to no queue"),
        };
        let so_far = if messages > 0 { format!(" It has lost {lost}.") } else { String::new() };
        format!("drops the messages that are rejected or expire in it, as {cause}.{so_far}")
    } else {
        return None;
    };
    Some(Finding { reason: "dead_letters_lost", messages, for_ms: None, text })
}

fn grouped(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

fn duration(millis: u64) -> String {
    match millis / 1000 {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

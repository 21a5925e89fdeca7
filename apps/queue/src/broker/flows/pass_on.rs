//! Messages that the broker itself passes on: dead letters, and delayed messages that are due. Each
//! leaves one place and reaches the next in one flow, so a crash leaves it in exactly one of the two.

use super::{lookup, overflow, policies};
use crate::broker::env::{Effort, Env, Timers};
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::broker::queues::{Queue, Role, WheelStep};
use crate::broker::topology::Route;
use crate::model::{DeadLettering, History, Message, Overflow, QueueKey, Reason};

/// How many full queues may pass one message on, each to its own dead-letter exchange.
const BOUNCES_MAX: usize = 100;
/// For adding a death to a message's headers.
const WRITE_COST: usize = 16;
const PROPERTY_BYTES_PER_UNIT: usize = 8;

struct Letter {
    message: Vec<u8>,
    queues: Vec<QueueKey>,
    /// Whether it matched any queue, even one that it may not go to again.
    has_route: bool,
}

/// Moves the queue's first pending dead letter, and tells whether the next can follow.
pub fn move_dead_letter(owners: &mut Owners, key: QueueKey) -> Result<bool, Halt> {
    let (message, reason, was_durable) = owners.queues.read_dead_letter(key, &mut owners.env)?;
    let has_left = dead_letter(owners, key, &message, reason, was_durable);
    Ok(owners.queues.settle_dead_letter(key, has_left, &mut owners.env))
}

/// Stores what becomes of `message` when it dies in this queue. It returns false, and stores nothing,
/// if the queue has to keep it.
pub fn dead_letter(
    owners: &mut Owners,
    key: QueueKey,
    message: &[u8],
    reason: Reason,
    was_durable: bool,
) -> bool {
    let letter = address(owners, key, message, reason);
    send_off(owners, key, letter, reason, was_durable)
}

/// The costly part of `dead_letter`, which changes nothing: `message` as it would leave the queue.
pub fn write(
    (queue, rule): (&Queue, &DeadLettering),
    message: &[u8],
    reason: Reason,
    timers: &Timers,
    effort: &mut Effort,
) -> (Vec<u8>, History) {
    let (message, name) = (Message::view(message), &*queue.definition.name);
    effort.spend(WRITE_COST + message.properties.len() / PROPERTY_BYTES_PER_UNIT);
    let mut history = History::of(&message);
    (history.record(&message, (name, reason), rule, timers.wall_ms()), history)
}

/// The rest of it, for a rejection. That may go round a loop, so its history does not matter.
pub fn send_rejection(
    owners: &mut Owners,
    key: QueueKey,
    letter: Vec<u8>,
    was_durable: bool,
) -> bool {
    let letter = route(owners, key, letter);
    send_off(owners, key, Some(letter), Reason::Rejected, was_durable)
}

fn send_off(
    owners: &mut Owners,
    key: QueueKey,
    letter: Option<Letter>,
    reason: Reason,
    was_durable: bool,
) -> bool {
    let rules = &owners.queues[key].rules;
    let is_passed_on = letter.as_ref().is_some_and(|letter| !letter.queues.is_empty());
    match letter {
        Some(letter) if is_passed_on => {
            let is_persistent =
                was_durable || Message::view(&letter.message).scan().is_persistent();
            forward(owners, letter, is_persistent)
        }
        _ if rules.spares(reason) => return false,
        Some(letter) if !letter.has_route && rules.keeps_unroutable() => return false,
        Some(Letter { has_route, .. }) => {
            let what =
                if has_route { "dead letters that would go round a loop" } else { "dead letters" };
            owners.queues.count_unroutable(key, what, &mut owners.env)
        }
        None => {}
    }
    owners.queues.count_discarded(key, is_passed_on);
    true
}

/// The dead letter that `message` becomes, if the queue has a dead-letter exchange.
fn address(owners: &mut Owners, key: QueueKey, message: &[u8], reason: Reason) -> Option<Letter> {
    let (queue, Env { timers, effort, .. }) = (&owners.queues[key], &mut owners.env);
    let rule = queue.rules.dead_lettering.as_deref()?;
    let (message, history) = write((queue, rule), message, reason, timers, effort);
    let (mut letter, queues) = (route(owners, key, message), &owners.queues);
    let has_default_limit = |name: &[u8]| {
        queues
            .find(queues[key].vhost.key, name)
            .is_some_and(|it| queues[it].rules.is_delivery_limit_default)
    };
    letter.queues.retain(|&to| {
        !queues[to].has_name()
            || !history.would_loop_at(&queues[to].definition.name, has_default_limit)
    });
    Some(letter)
}

fn route(owners: &mut Owners, from: QueueKey, message: Vec<u8>) -> Letter {
    let (Owners { topology, queues, env, .. }, mut route) = (owners, Route::default());
    // An exchange that is missing routes nowhere.
    let _ =
        lookup::route(topology, queues, &queues[from].vhost, &Message::view(&message), &mut route);
    env.effort.spend(route.steps);
    Letter { message, has_route: !route.queues.is_empty(), queues: route.queues }
}

/// There is no publisher to tell of a refusal, so a full queue puts the message on its waitlist,
/// unless it is set to dead-letter what it refuses and can.
fn forward(owners: &mut Owners, letter: Letter, is_persistent: bool) {
    let (mut letters, mut bounces) = (vec![letter], 0);
    while let Some(Letter { message, mut queues, .. }) = letters.pop() {
        // The change that has killed the message may have lifted a limit of theirs too.
        if owners.topology.has_policy_changes() {
            for &key in &queues {
                if owners.queues[key].has_name() {
                    policies::apply_to_queue(owners, key);
                }
            }
        }
        let body_bytes = Message::view(&message).body.len() as u64;
        let is_full = |key: &mut QueueKey| {
            owners.queues[*key].waitlist.waiting() > 0 || owners.queues[*key].refuses(1, body_bytes)
        };
        for full in queues.extract_if(.., is_full).collect::<Vec<_>>() {
            if owners.queues[full].rules.overflow == Overflow::RefuseAndDeadLetter
                && bounces < BOUNCES_MAX
                && let Some(bounced) = address(owners, full, &message, Reason::MaxLength)
                && !bounced.queues.is_empty()
            {
                bounces += 1;
                letters.push(bounced);
                owners.queues.count_discarded(full, true);
            } else {
                owners.queues.add_to_waitlist(full, &message, is_persistent, &mut owners.env);
            }
        }
        let _ = overflow::drop_earlier_excess(owners, &message, &queues);
        owners.queues.enqueue(&message.into(), is_persistent, &queues, &mut owners.env);
    }
}

/// Takes one step with the queue's delayed messages, and tells whether there may be another.
pub fn release_delayed(owners: &mut Owners, key: QueueKey) -> Result<bool, Halt> {
    let Owners { topology, queues, env, .. } = owners;
    let message = match queues.turn_wheel(key, env)? {
        WheelStep::NothingDue => return Ok(false),
        WheelStep::Sorted => return Ok(true),
        WheelStep::Due(message) => message,
    };
    let Role::Delaying(exchange) = queues[key].role else {
        // It has counted toward the queue's limits all along.
        let _ = overflow::drop_earlier_excess(owners, &message, &[key]);
        owners.queues.enqueue(&message.into(), true, &[key], &mut owners.env);
        return Ok(true);
    };
    // An exchange routes by the bindings that it has now.
    let (view, mut route) = (Message::view(&message), Route::default());
    topology.route(exchange, &view, &mut route);
    env.effort.spend(route.steps);
    if route.queues.is_empty() {
        queues.count_unroutable(key, "delayed messages", env);
    }
    let is_persistent = view.scan().is_persistent();
    forward(owners, Letter { message, queues: route.queues, has_route: true }, is_persistent);
    Ok(true)
}

//! An operator's work on waiting messages: moving them, sending dead letters back, and deleting some.
//!
//! The messages are looked up and read first, over as many turns as that takes, while consumers go on.
//! Then all that are still there change places in one batch.
//!
//! | `Whither` | With `Choice::First` | With `Choice::These` |
//! |---|---|---|
//! | `Queue` | All or none, in as many steps as it takes | All or none |
//! | `WhereTheyDied` | Passes over other messages, and stops at a full or forbidden queue | All or none |
//! | `Nowhere` | Not offered, as there is the purge | All or none |

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::lookup;
use crate::access::User;
use crate::broker::accounts::Actor;
use crate::broker::owners::Owners;
use crate::broker::port::{Claim, Halt};
use crate::broker::queues::{Fate, Queue, Sight, Walk};
use crate::model::{Error, Fault, History, Message, QueueKey, flags};

/// One step holds this much in memory at most, besides its last message.
const STEP_BYTES_MAX: usize = 64 << 20;
/// And looks at this many.
const STEP_MESSAGES_MAX: u64 = 100_000;
const LOOK_COST: usize = 4;

#[derive(Clone)]
pub enum Choice {
    /// As many as there are, up to this. For dead letters, other messages are passed over.
    First(u64),
    /// All of these or none, by `Item::id`.
    These(BTreeSet<u64>),
}

#[derive(Clone)]
pub enum Whither {
    Queue(String),
    WhereTheyDied,
    Nowhere,
}

/// One atomic step, with how far it has got.
pub struct Relocation {
    choice: Choice,
    whither: Whither,
    source: Option<QueueKey>,
    walk: Walk,
    found: Vec<Found>,
    bytes: usize,
    skipped: u64,
    looks: u64,
    claim: Option<Claim>,
}

struct Found {
    sight: Sight,
    /// A queue's name, and the message as it is to be there.
    onward: Option<(String, Bytes)>,
}

#[derive(Default)]
pub struct Relocated {
    pub count: u64,
    /// Those that had no queue to go back to.
    pub skipped: u64,
    /// Why the next dead letter cannot go back.
    pub stopped: Option<String>,
    /// What a move leaves for further steps.
    pub remaining: u64,
}

impl Relocation {
    pub fn new(choice: Choice, whither: Whither) -> Relocation {
        let (source, walk, found, bytes, skipped, looks, claim) = Default::default();
        Relocation { choice, whither, source, walk, found, bytes, skipped, looks, claim }
    }

    fn has_found_enough(&self) -> bool {
        let wanted = match &self.choice {
            Choice::First(count) => *count,
            Choice::These(ids) => ids.len() as u64,
        };
        self.found.len() as u64 == wanted
    }

    fn is_full(&self) -> bool {
        self.bytes >= STEP_BYTES_MAX || self.looks >= STEP_MESSAGES_MAX
    }

    /// Whether one message that cannot go keeps all the others from going.
    fn is_all_or_nothing(&self) -> bool {
        !matches!((&self.choice, &self.whither), (Choice::First(_), Whither::WhereTheyDied))
    }
}

pub fn relocate(
    owners: &mut Owners,
    user: &User,
    (vhost, name): (&str, &str),
    step: &mut Relocation,
) -> Result<Relocated, Halt> {
    let actor = lookup::actor(owners, user, vhost)?;
    let source = lookup::readable_queue(&owners.queues, &actor, name)?;
    owners.queues[source].refuse_if_stream("taking messages out")?;
    if *step.source.get_or_insert(source) != source {
        return Err(
            Error::precondition(format!("queue {name:?} has been deleted meanwhile")).into()
        );
    }
    let planned = plan_move(owners, &actor, source, step)?;
    if step.claim.is_none() && !matches!(step.whither, Whither::Nowhere) {
        let backlog = &owners.queues[source].backlog;
        let bytes = backlog.stored_bytes().max(backlog.body_bytes) as usize;
        step.claim = owners.gathered.claim(bytes.min(STEP_BYTES_MAX))?;
    }
    search(owners, &actor, source, step)?;
    keep_those_still_there(owners, source, step)?;
    let (targets, stopped) = find_targets(owners, &actor, step)?;
    if step.bytes > 0 {
        owners.env.batch.require_room(|store| store.shortage(step.bytes))?;
    }

    let Owners { queues, env, .. } = owners;
    for (Found { sight, onward }, target) in step.found.iter().zip(&targets) {
        let item = queues.hold_if_waiting(source, sight, env).expect("it has just been there");
        let was_durable = item.is_durable();
        queues.release(source, item, Fate::Taken, env);
        if let (Some((_, message)), Some(target)) = (onward, target) {
            let is_persistent = was_durable || Message::view(message).scan().is_persistent();
            queues.enqueue(message, is_persistent, &[*target], env);
        }
    }
    env.agenda.schedule_queue(source);
    let count = targets.len() as u64;
    actor.log_removal(format_args!(
        "{count} messages of queue {name:?} are {}",
        match &step.whither {
            Whither::Queue(to) => format!("moved to {to:?}"),
            Whither::WhereTheyDied => "sent back".into(),
            Whither::Nowhere => "deleted".into(),
        }
    ));
    let remaining = if step.is_full() { planned.saturating_sub(count) } else { 0 };
    Ok(Relocated { count, skipped: step.skipped, stopped, remaining })
}

/// For a move to one queue, checks what can be known beforehand, and returns how many all its steps move.
fn plan_move(
    owners: &Owners,
    actor: &Actor,
    source: QueueKey,
    step: &Relocation,
) -> Result<u64, Error> {
    let Whither::Queue(name) = &step.whither else { return Ok(0) };
    let (from, to) = (&owners.queues[source], writable_queue(owners, actor, name)?);
    if to == source {
        return Err(Error::new(Fault::BadRequest, "messages can be moved only to another queue"));
    }
    if from.is_stored && !owners.queues[to].is_stored {
        let text =
            format!("queue {name:?} is not durable, so it could lose them; use a durable one");
        return Err(Error::precondition(text));
    }
    let Choice::First(most) = step.choice else { return Ok(0) };
    let count = most.min(from.depth());
    let bytes = if count == from.depth() { from.ready_bytes() } else { 0 };
    check_room(&owners.queues[to], (count, bytes)).map(|()| count)
}

fn writable_queue(owners: &Owners, actor: &Actor, name: &str) -> Result<QueueKey, Error> {
    actor.authorize_push(name)?;
    lookup::queue(&owners.queues, actor, name)
}

/// A queue that drops its oldest would make room at other messages' cost, so it is full too.
fn check_room(queue: &Queue, (count, bytes): (u64, u64)) -> Result<(), Error> {
    let is_full = match queue.rules.refuses_overflow() {
        true => count > 0 && queue.refuses(count, bytes),
        false => queue.rules.is_exceeded_by(queue.depth() + count, queue.ready_bytes() + bytes),
    };
    match is_full && !queue.rules.is_stream() {
        true => Err(Error::precondition(format!(
            "queue {:?} is full, or would be with {count} more",
            queue.definition.name
        ))),
        false => Ok(()),
    }
}

/// Fills `step.found`. After a wait it goes on from where it was.
fn search(
    Owners { queues, env, .. }: &mut Owners,
    actor: &Actor,
    source: QueueKey,
    step: &mut Relocation,
) -> Result<(), Halt> {
    let find = |name: &str| queues.find(actor.vhost.key, name.as_bytes());
    while !step.has_found_enough()
        && !step.is_full()
        && let Some(sight) =
            queues[source].backlog.look(&mut step.walk, &mut env.batch, &mut env.effort)?
    {
        env.effort.spend(LOOK_COST);
        let is_chosen = match &step.choice {
            Choice::First(_) => true,
            Choice::These(ids) => ids.contains(&sight.item.id()),
        };
        let onward: Option<(String, Bytes)> = match &step.whither {
            Whither::Queue(name) if is_chosen => {
                let whole = env.batch.load(&sight.item)?;
                let target = &queues[find(name).expect("it has been checked")];
                Some((name.clone(), as_moved_to(target, Message::view(&whole)).into()))
            }
            Whither::WhereTheyDied if is_chosen => {
                let whole = env.batch.load(&sight.item)?;
                let dead = Message::view(&whole);
                let history = History::claimed_by(&dead);
                let home =
                    history.last_queue().filter(|it| find(it).is_some_and(|it| it != source));
                home.map(|name| (name.into(), history.undo(&dead).into()))
            }
            _ => None,
        };
        step.walk.pass(&sight);
        step.looks += 1;
        if !is_chosen {
            continue;
        }
        if let Some((_, message)) = &onward {
            env.effort.spend_on_message(message.len());
            step.bytes += message.len();
        }
        match (&step.whither, &onward) {
            (Whither::WhereTheyDied, None) if step.is_all_or_nothing() => {
                let text = "a chosen message is no dead letter, or has no queue to go back to";
                return Err(Error::precondition(text).into());
            }
            (Whither::WhereTheyDied, None) => step.skipped += 1,
            _ => step.found.push(Found { sight, onward }),
        }
    }
    Ok(())
}

/// A message that is moved up a chain of queues starts its history afresh. Otherwise its way down again
/// would look like a loop, and it would be dropped.
fn as_moved_to(target: &Queue, mut message: Message<'_>) -> Vec<u8> {
    if target.rules.dead_lettering.is_some()
        && History::of(&message).last_queue() != Some(&target.definition.name)
    {
        message.flags &= !flags::HAS_DIED;
    }
    message.encode()
}

fn keep_those_still_there(
    Owners { queues, env, .. }: &mut Owners,
    source: QueueKey,
    step: &mut Relocation,
) -> Result<(), Error> {
    step.found.retain(|found| queues[source].backlog.has(&found.sight, &mut env.batch));
    match step.choice {
        Choice::These(_) if !step.has_found_enough() && step.bytes >= STEP_BYTES_MAX => {
            let text =
                format!("the chosen messages have over {STEP_BYTES_MAX} bytes; choose fewer");
            Err(Error::new(Fault::BadRequest, text))
        }
        Choice::These(_) if !step.has_found_enough() => Err(Error::new(
            Fault::NotFound,
            "a chosen message no longer waits near the front of the queue, so nothing was changed",
        )),
        _ => Ok(()),
    }
}

/// One for each message that can go, from the first on, and why the next cannot.
fn find_targets(
    owners: &Owners,
    actor: &Actor,
    step: &Relocation,
) -> Result<(Vec<Option<QueueKey>>, Option<String>), Error> {
    let (mut targets, mut additions) = (Vec::new(), BTreeMap::new());
    for Found { onward, .. } in &step.found {
        let target = onward.as_ref().map(|(name, message)| {
            let (key, added) = match additions.get(name) {
                Some(&known) => known,
                None => (writable_queue(owners, actor, name)?, (0, 0)),
            };
            let added = (added.0 + 1, added.1 + Message::view(message).body.len() as u64);
            additions.insert(name, (key, added));
            check_room(&owners.queues[key], added).map(|()| key)
        });
        match target.transpose() {
            Ok(target) => targets.push(target),
            Err(error) if step.is_all_or_nothing() || targets.is_empty() => return Err(error),
            Err(error) => return Ok((targets, Some(error.text))),
        }
    }
    Ok((targets, None))
}

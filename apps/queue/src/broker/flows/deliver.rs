//! Handing messages out: to a queue's consumers in turn, to a stream's each, and to `Get`.

use super::lookup;
use crate::broker::clients::{Answer, Clients, Recipient};
use crate::broker::env::Env;
use crate::broker::owners::Owners;
use crate::broker::port::{Halt, Reply, Wait};
use crate::broker::queues::{Fate, Queues};
use crate::model::streams::Place;
use crate::model::{ChannelKey, ConsumerKey, Error, Fault, Kind, QueueKey};

/// Deliveries from one queue, or to one reader of a stream, before the next is served.
const QUANTUM: usize = 64;
const WAITING_READER_COST: usize = 4;

/// Gives the queue's consumers what they can take. Tells whether there may be more to deliver now.
pub fn dispatch(owners: &mut Owners, key: QueueKey) -> Result<bool, Halt> {
    let Owners { queues, clients, env, .. } = owners;
    if queues[key].rules.is_stream() {
        return dispatch_stream(queues, clients, env, key);
    }
    for _ in 0..QUANTUM {
        let Some(consumer) = clients.in_rotation(key, 0) else { return Ok(false) };
        if queues[key].backlog.len() == 0 {
            return Ok(false);
        }
        if !clients.is_ready(consumer, key, 0) {
            break;
        }
        let recipient = clients.recipient(consumer);
        if !deliver(queues, clients, env, recipient)? {
            return Ok(false);
        }
        clients.rotate(key);
        // Other queues have to stall the consumer before this one does, or this one would be first in
        // line every time.
        if clients.has_run_out(recipient.channel) || env.effort.check().is_err() {
            break;
        }
    }
    Ok(true)
}

/// Tells whether the queue had a message.
#[inline]
fn deliver(
    queues: &mut Queues,
    clients: &mut Clients,
    env: &mut Env,
    to: Recipient,
) -> Result<bool, Halt> {
    let Some(sent) = queues.hand_out(to.queue, env, |message| clients.send(to, message))? else {
        return Ok(false);
    };
    if to.auto_ack {
        clients.note_written(to.channel, sent.0.is_durable());
        queues.release(to.queue, sent.0, Fate::Taken, env);
    } else {
        clients.hold(to, sent, queues[to.queue].rules.consumer_timeout, &mut env.timers);
    }
    Ok(true)
}

/// One reader that has to wait holds up no other.
fn dispatch_stream(
    queues: &mut Queues,
    clients: &mut Clients,
    env: &mut Env,
    key: QueueKey,
) -> Result<bool, Halt> {
    let (mut index, mut has_more, mut halt) = (0, false, None);
    clients.wake_readers(key, queues[key].offsets(&env.batch).end);
    while let Some(consumer) = clients.in_rotation(key, index) {
        let fed = feed(queues, clients, env, (key, index), consumer);
        index += usize::from(!matches!(fed, Ok(None)));
        match fed {
            Ok(more) => has_more |= more == Some(true),
            // A read reports back by itself, so the other halts matter more.
            Err(Halt::Wait(Wait::Read)) => {}
            Err(_) if matches!(halt, Some(Halt::Failed(_))) => {}
            Err(other) => halt = Some(other),
        }
        if env.effort.check().is_err() {
            // The readers that have had their go wait behind the rest.
            (0..index).for_each(|_| clients.rotate(key));
            return Ok(true);
        }
    }
    // Those that wait count toward the turn only now, or a crowd of them would keep the stream scheduled.
    env.effort.spend(index * WAITING_READER_COST);
    match halt {
        Some(Halt::Wait(_)) if has_more => Ok(true),
        Some(halt) => Err(halt),
        None => Ok(has_more),
    }
}

/// `None` if the consumer has left its place in the rotation.
fn feed(
    queues: &mut Queues,
    clients: &mut Clients,
    env: &mut Env,
    (key, index): (QueueKey, usize),
    consumer: ConsumerKey,
) -> Result<Option<bool>, Halt> {
    for _ in 0..QUANTUM {
        if !clients.is_ready(consumer, key, index) {
            return Ok(None);
        }
        let offset = queues[key].seek(clients.place_in_stream(consumer), &mut env.batch)?;
        if queues[key].is_condemned(offset, &env.batch) {
            return Ok(Some(false));
        }
        let Some(stored) = queues[key].message_from(offset, &mut env.batch)? else {
            clients.note_caught_up(consumer, key, index);
            return Ok(None);
        };
        let to = clients.recipient(consumer);
        let sent =
            queues.hand_out_streamed(key, stored, env, |message| clients.send(to, message))?;
        clients.hold(to, sent, queues[key].rules.consumer_timeout, &mut env.timers);
        *clients.place_in_stream(consumer) = Place::At(stored.number + 1);
        if env.effort.check().is_err() {
            break;
        }
    }
    Ok(Some(true))
}

/// The message takes the place of a reply.
pub fn get(
    owners: &mut Owners,
    channel: ChannelKey,
    name: &str,
    auto_ack: bool,
) -> Result<Option<Answer>, Halt> {
    let Owners { queues, clients, env, .. } = owners;
    let connection = clients.connection_of(channel);
    let key =
        lookup::readable_queue(queues, &connection.actor, &clients[channel].queue_name(name)?)?;
    let queue = &queues[key];
    queue.refuse_if_stream("basic.get")?;
    if queue.rules.kind == Kind::Quorum && queue.rules.has_single_active_consumer {
        let text = format!(
            "cannot obtain access to locked {}. basic.get operations are not supported by quorum \
             queues with single active consumer",
            queue.describe()
        );
        return Err(Error::new(Fault::ResourceLocked, text).into());
    }
    queues.note_used(key, &mut env.timers);
    // The management API only looks.
    if connection.client.connection.is_some() {
        queues.note_reader(key, env);
    }
    if clients.consumer_count(key) == 0 {
        queues.condemn_excess(key);
    }
    let recipient = Recipient { queue: key, channel, consumer: None, auto_ack };
    let is_empty = connection.is_listening() && !deliver(queues, clients, env, recipient)?;
    if is_empty {
        clients.count_empty_get();
    }
    Ok(is_empty.then(|| Reply::Done.into()))
}

/// Skipping a message that cannot be read would drop it silently, so its consumers are told instead.
pub fn fail_consumers(Owners { queues, clients, env, .. }: &mut Owners, key: QueueKey) {
    let text = format!("{} has a message that cannot be read", queues[key].describe());
    log::error!("{text:?}");
    let error = Error::new(Fault::Unreadable, text);
    for channel in clients.consumers_of(key).map(|it| it.channel).collect::<Vec<_>>() {
        let cause = (clients[channel].number, Default::default());
        clients.fail_connection(clients[channel].connection, Some(cause), &error, &mut env.agenda);
    }
    queues.retry_read_later(key, None, &mut env.timers);
}

//! The end of a channel or a connection, and of what it holds.

use super::{consume, delete, limits, lookup, settle};
use crate::access::{Tag, User};
use crate::broker::clients::Answer;
use crate::broker::env::Waiter;
use crate::broker::owners::Owners;
use crate::broker::port::{Client, Command, Halt, Origin, Reply, Wait};
use crate::broker::queues::Fate;
use crate::model::{ChannelKey, ConnectionKey, Error, Fault};

const CANCEL_COST: usize = 4;

/// A client that has seen its close answered has had its confirms, and its acks are durable.
pub(super) fn close_channel(owners: &mut Owners, key: ChannelKey) -> Result<Answer, Halt> {
    owners.clients.send_confirms(key, owners.env.batch.synced());
    if owners.clients[key].owes_confirms() {
        return Err(Wait::Sync.into());
    }
    let has_written = reset_channel(owners, key)?;
    let point = if has_written { owners.env.batch.sync_point() } else { Default::default() };
    Ok(Answer(Reply::Done, point))
}

/// Requeues all that the channel holds, and tells whether it had written to the store.
fn reset_channel(owners: &mut Owners, key: ChannelKey) -> Result<bool, Wait> {
    while let Some((_, &consumer)) = owners.clients[key].state.consumers.first_key_value() {
        owners.env.effort.check()?;
        owners.env.effort.spend(CANCEL_COST);
        consume::cancel(owners, consumer);
    }
    if owners.clients[key].staged().is_some() {
        owners.clients.roll_back(key, &mut owners.env.timers).expect("it is transactional");
    }
    settle::requeue_all(owners, key, Fate::Abandoned)?;
    limits::release_channel(owners, key);
    Ok(owners.clients.reset(key, &mut owners.env.timers))
}

/// Ends the channel, or its whole connection if the fault calls for that.
pub(in crate::broker) fn fail_channel(
    owners: &mut Owners,
    key: ChannelKey,
    origin: Origin,
    error: &Error,
) {
    let Owners { clients, env, .. } = owners;
    if error.fault.ends_connection() {
        let (connection, cause) = (clients[key].connection, (clients[key].number, origin));
        return clients.fail_connection(connection, Some(cause), error, &mut env.agenda);
    }
    clients.send_confirms(key, env.batch.synced());
    let has_written = match reset_channel(owners, key) {
        Ok(has_written) => has_written,
        Err(wait) => {
            let again = Command { origin, ..Command::fail(error.clone()) };
            return owners.clients.retry_later(key, again, wait, &mut owners.env.agenda);
        }
    };
    let (number, connection) = (owners.clients[key].number, owners.clients.connection_of(key));
    if connection.client.connection.is_some() {
        let Client { name, user, .. } = &connection.client;
        plainsail::log_limited!(
            log::Level::Warn, user = user.as_str(), vhost = &*connection.actor.vhost.name, connection = name.as_str();
            "channel {number} is closed: {:?}", error.text
        );
    }
    owners.clients.note_written(key, has_written);
    owners.clients.fail_channel(key, origin, error);
}

/// Like `fail_channel`, for a fault that none of its commands has caused. Those that it has sent go first.
pub(in crate::broker) fn interrupt_channel(owners: &mut Owners, key: ChannelKey, error: Error) {
    match owners.clients[key].is_paused() {
        true => owners.clients.defer(key, Command::fail(error)),
        false => fail_channel(owners, key, Origin::default(), &error),
    }
}

/// For one that is leaving, once all its commands have run. If that takes another turn, a channel
/// of it is woken then.
pub(in crate::broker) fn remove_connection(owners: &mut Owners, key: ConnectionKey) {
    let channels = owners.clients[key].channels();
    if let Err(wait) = let_go_of_all(owners, key, &channels) {
        return owners.env.agenda.wait(Waiter::Channel(channels[0]), wait);
    }
    limits::release_connection(owners, key);
    owners.clients.remove_connection(key, &mut owners.env.agenda);
}

/// A connection without channels has nothing, and so never waits.
fn let_go_of_all(
    owners: &mut Owners,
    key: ConnectionKey,
    channels: &[ChannelKey],
) -> Result<(), Wait> {
    for &channel in channels {
        reset_channel(owners, channel)?;
    }
    while let Some(queue) = owners.queues.first_owned_by(key) {
        owners.env.effort.check()?;
        delete::abandon_queue(owners, queue);
    }
    Ok(())
}

pub(in crate::broker) fn force_close(owners: &mut Owners, keys: &[ConnectionKey], reason: &str) {
    let error = Error::new(Fault::Forced, reason);
    for &key in keys {
        owners.clients.fail_connection(key, None, &error, &mut owners.env.agenda);
    }
}

/// Returns how many it closed. Only an administrator can close another user's.
pub fn close_connections(
    owners: &mut Owners,
    user: &User,
    is_chosen: impl Fn(&Client) -> bool,
    reason: &str,
) -> Result<usize, Halt> {
    let mut keys = lookup::visible_connections(owners, user, None)?;
    keys.retain(|&key| is_chosen(&owners.clients[key].client));
    let is_anothers = |&key: &ConnectionKey| owners.clients[key].client.user != user.name;
    if !user.has(Tag::Administrator) && keys.iter().any(is_anothers) {
        let text = "only an administrator can close another user's connection";
        return Err(Error::access_refused(text).into());
    }
    force_close(owners, &keys, reason);
    Ok(keys.len())
}

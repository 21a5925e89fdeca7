//! The limits of users and virtual hosts: setting them, and counting what they limit. A lower limit
//! closes nothing that is open.

use crate::access::{Limit, Limits, User};
use crate::broker::accounts::{Actor, Use};
use crate::broker::owners::Owners;
use crate::broker::port::{Client, Halt};
use crate::model::{ChannelKey, ConnectionKey, Error, Fault};

/// `None` lifts it.
pub fn set_user_limit(
    owners: &mut Owners,
    name: &str,
    limit: Limit,
    value: Option<i64>,
) -> Result<(), Halt> {
    let Owners { accounts, env, .. } = owners;
    let user = accounts.users().get(name).ok_or_else(|| Error::no_such("user", name))?;
    env.batch.require_room_to_declare(1)?;
    let mut user = User::clone(&user);
    user.limits.set(limit, value);
    accounts.put_user(user, None, &mut env.batch);
    Ok(())
}

/// `None` lifts it.
pub fn set_vhost_limit(
    owners: &mut Owners,
    name: &str,
    limit: Limit,
    value: Option<i64>,
) -> Result<(), Halt> {
    let Owners { topology, env, .. } = owners;
    let vhost = topology.vhost(name)?.clone();
    env.batch.require_room_to_declare(1)?;
    let mut details = topology.details(vhost.key).clone();
    details.limits.set(limit, value);
    topology.put_details(&vhost, details, None, &mut env.batch);
    Ok(())
}

fn reached_by_user(owners: &Owners, actor: &Actor, kind: Limit) -> Option<u64> {
    let user = owners.accounts.users().get(&actor.user)?;
    user.limits.reached_by(kind, owners.accounts.usage.of_user(&actor.user, kind))
}

fn reached_by_vhost(owners: &Owners, actor: &Actor, kind: Limit) -> Option<u64> {
    let limits: &Limits = &owners.topology.details(actor.vhost.key).limits;
    limits.reached_by(kind, owners.accounts.usage.of_vhost(actor.vhost.key, kind))
}

/// Before the connection is added. One that the server opens for a request of its own does not count.
pub(in crate::broker) fn admit_connection(
    owners: &mut Owners,
    actor: &Actor,
    client: &Client,
) -> Result<(), Error> {
    if client.connection.is_none() {
        return Ok(());
    }
    let (user, vhost) = (&actor.user, &actor.vhost.name);
    let refuse = |whose: &str, most: u64| {
        let text = format!(
            "access to vhost '{vhost}' refused for user '{user}': {whose}connection limit ({most}) is reached"
        );
        Err(Error::new(Fault::NotAllowed, text))
    };
    if let Some(most) = reached_by_vhost(owners, actor, Limit::Connections) {
        return refuse("", most);
    }
    if let Some(most) = reached_by_user(owners, actor, Limit::Connections) {
        return refuse("user ", most);
    }
    owners.accounts.usage.add(Use::by(actor, Limit::Connections));
    Ok(())
}

/// Before the connection is removed.
pub(super) fn release_connection(owners: &mut Owners, key: ConnectionKey) {
    let connection = &owners.clients[key];
    if connection.client.connection.is_some() {
        owners.accounts.usage.remove(Use::by(&connection.actor, Limit::Connections));
    }
}

pub(super) fn open_channel(owners: &mut Owners, key: ChannelKey) -> Result<(), Error> {
    let actor = &owners.clients.connection_of(key).actor;
    if owners.clients[key].state.is_open {
        return Ok(());
    }
    if let Some(most) = reached_by_user(owners, actor, Limit::Channels) {
        let text = format!(
            "number of channels opened for user '{}' has reached the maximum allowed user limit of ({most})",
            actor.user
        );
        return Err(Error::new(Fault::NotAllowed, text));
    }
    owners.accounts.usage.add(Use::by(actor, Limit::Channels));
    owners.clients.open(key);
    Ok(())
}

/// Before the channel is reset.
pub(super) fn release_channel(owners: &mut Owners, key: ChannelKey) {
    if owners.clients[key].state.is_open {
        let actor = &owners.clients.connection_of(key).actor;
        owners.accounts.usage.remove(Use::by(actor, Limit::Channels));
    }
}

/// An import is exempt, as it may bring a vhost whose limit was lowered after its queues were made.
pub(super) fn check_room_for_queue(
    owners: &Owners,
    actor: &Actor,
    name: &str,
) -> Result<(), Error> {
    match reached_by_vhost(owners, actor, Limit::Queues) {
        Some(most) if !actor.is_import => Err(Error::precondition(format!(
            "cannot declare queue '{name}': queue limit in vhost '{}' ({most}) is reached",
            actor.vhost.name
        ))),
        _ => Ok(()),
    }
}

pub(in crate::broker) fn check_invariants(Owners { accounts, queues, clients, .. }: &Owners) {
    let listed = queues.iter().filter(|(_, queue)| queue.is_listed());
    let mut all: Vec<_> = listed.map(|(_, queue)| Use::queue_in(queue.vhost.key)).collect();
    for (_, connection) in clients.connections().filter(|it| it.1.client.connection.is_some()) {
        all.push(Use::by(&connection.actor, Limit::Connections));
        let open = connection.channels().into_iter().filter(|&key| clients[key].state.is_open);
        all.extend(open.map(|_| Use::by(&connection.actor, Limit::Channels)));
    }
    accounts.usage.check_invariants(all.into_iter());
}

//! From the names in a request to what they stand for.

use std::collections::BTreeSet;

use crate::access::{Limit, Limits, Right, Tag, User};
use crate::broker::accounts::{Actor, Resource};
use crate::broker::owners::Owners;
use crate::broker::queues::Queues;
use crate::broker::topology::{Exchange, Route, Topology};
use crate::model::{
    ConnectionKey, Error, ExchangeKey, Fault, Message, QueueKey, TransactionDefinition,
    TransactionKey, Vhost,
};

/// Fails unless the user has permissions in the vhost. A limit of no connections at all shuts out calls
/// too, except those of a user who may manage the server.
pub fn actor(owners: &Owners, user: &User, vhost: &str) -> Result<Actor, Error> {
    let actor = owners.accounts.actor(&user.name, owners.topology.vhost(vhost)?)?;
    let is_closed = |limits: &Limits| limits.reached_by(Limit::Connections, 0).is_some();
    let of_vhost = &owners.topology.details(actor.vhost.key).limits;
    if (is_closed(&user.limits) || is_closed(of_vhost)) && !user.has(Tag::Management) {
        let name = &user.name;
        let text = format!(
            "access to vhost '{vhost}' refused for user '{name}': the connection limit is 0"
        );
        return Err(Error::access_refused(text));
    }
    Ok(actor)
}

/// One that the user has permissions in, or any if it has `tag`.
pub fn vhost(owners: &Owners, user: &User, name: &str, tag: Tag) -> Result<Vhost, Error> {
    match user.has(tag) {
        true => owners.topology.vhost(name).cloned(),
        false => actor(owners, user, name).map(|actor| actor.vhost),
    }
}

/// One vhost or all, as far as the user may look into them, by name.
pub fn visible_vhosts(
    owners: &Owners,
    user: &User,
    only: Option<&str>,
) -> Result<Vec<Vhost>, Error> {
    let find = |name: &str| vhost(owners, user, name, Tag::Monitoring);
    match only {
        Some(name) => Ok(vec![find(name)?]),
        None => Ok(owners.topology.vhosts().filter_map(|it| find(&it.name).ok()).collect()),
    }
}

/// Without the monitoring tag, a user sees only its own.
pub fn visible_connections(
    owners: &Owners,
    user: &User,
    only: Option<&str>,
) -> Result<Vec<ConnectionKey>, Error> {
    let vhosts = visible_vhosts(owners, user, only)?;
    let vhosts: BTreeSet<_> = vhosts.iter().map(|vhost| vhost.key).collect();
    let visible = owners.clients.connections().filter(|(_, connection)| {
        connection.client.connection.is_some()
            && connection.is_listening()
            && vhosts.contains(&connection.actor.vhost.key)
            && (user.has(Tag::Monitoring) || connection.client.user == user.name)
    });
    Ok(visible.map(|(key, _)| key).collect())
}

/// Fails if the queue is another connection's.
pub fn queue_if_any(queues: &Queues, actor: &Actor, name: &str) -> Result<Option<QueueKey>, Error> {
    let found = queues.find(actor.vhost.key, name.as_bytes());
    found.map(|key| queues[key].check_owner(actor.connection).map(|()| key)).transpose()
}

/// Fails also if it is missing.
pub fn queue(queues: &Queues, actor: &Actor, name: &str) -> Result<QueueKey, Error> {
    queue_if_any(queues, actor, name)?.ok_or_else(|| match actor.connection {
        Some(_) => Error::not_found("queue", name.as_bytes(), &actor.vhost.name),
        None => Error::no_such_queue(name),
    })
}

/// Fails also if the actor may not read from it.
pub fn readable_queue(queues: &Queues, actor: &Actor, name: &str) -> Result<QueueKey, Error> {
    actor.authorize(Right::Read, Resource::Queue(name))?;
    queue(queues, actor, name)
}

/// A transaction is for those who may push to and pull from all of its queues.
pub fn authorize_use(actor: &Actor, definition: &TransactionDefinition) -> Result<(), Error> {
    definition.push.iter().try_for_each(|name| actor.authorize_push(name))?;
    definition.pull.iter().try_for_each(|name| actor.authorize(Right::Read, Resource::Queue(name)))
}

/// One that the actor may use.
pub fn transaction(owners: &Owners, actor: &Actor, name: &str) -> Result<TransactionKey, Error> {
    let key = owners.transactions.find(actor.vhost.key, name).ok_or_else(|| {
        let advice = if name.starts_with("amq.worker-") {
            "call /v1/createworker"
        } else {
            "create it first"
        };
        let text = format!("there is no transaction {name:?}; {advice}");
        Error::new(Fault::NoSuchTransaction, text)
    })?;
    authorize_use(actor, owners.transactions[key].definition()).map(|()| key)
}

/// For a message that the actor sends to an exchange that it may write to.
#[inline]
pub fn authorize_route(
    actor: &Actor,
    exchange: &Exchange,
    message: &Message<'_>,
) -> Result<(), Error> {
    if exchange.definition.internal {
        let text = format!("cannot publish to internal {}", exchange.describe());
        return Err(Error::access_refused(text));
    }
    if actor.grant.topics.is_empty() || !exchange.routes_by_topic() {
        return Ok(());
    }
    let name = &exchange.definition.name;
    message.keys().try_for_each(|key| actor.authorize_topic(Right::Write, name, Some(key)))
}

/// Fills `route` with the queues that a message goes to. Returns its exchange, unless that is the default.
#[inline]
pub fn route(
    topology: &mut Topology,
    queues: &Queues,
    vhost: &Vhost,
    message: &Message<'_>,
    route: &mut Route,
) -> Result<Option<ExchangeKey>, Error> {
    route.queues.clear();
    if message.exchange.is_empty() {
        route.queues.extend(message.keys().filter_map(|name| queues.find(vhost.key, name)));
        route.drop_repeats();
        return Ok(None);
    }
    let exchange = topology.exchange(vhost, message.exchange)?;
    topology.route(exchange, message, route);
    Ok(Some(exchange))
}

/// Empties the route of a delayed message that no binding would take now. Later, nobody could be told.
#[inline]
pub fn drop_dead_end(
    topology: &mut Topology,
    queues: &Queues,
    vhost: &Vhost,
    message: &Message<'_>,
    found: &mut Route,
) -> Result<(), Error> {
    if !found.queues.is_empty() && found.queues.iter().all(|&it| !queues[it].has_name()) {
        let mut later = Route::without_delays();
        route(topology, queues, vhost, message, &mut later)?;
        found.queues.retain(|_| !later.queues.is_empty());
    }
    Ok(())
}

//! Declaring queues, exchanges and bindings, for AMQP, the JSON API, the management API and imports.

use plainsail_amqp::wire::{FieldTable, Value};

use super::{limits, lookup, policies};
use crate::access::{Right, User};
use crate::broker::accounts::{Actor, Resource, Use};
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::broker::queues::{Queue, Role};
use crate::broker::topology::{
    Destination, Exchange, check_exchange, compare_exchanges, refuse_default,
};
use crate::model::arguments::{self, ALTERNATE_EXCHANGE, Comparison};
use crate::model::documents::Definition;
use crate::model::rules::{DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY, QUEUE_TYPE};
use crate::model::*;
use crate::store::Id;

/// Stands for any name that the broker would generate for a queue.
const GENERATED_NAME: &str = "amq.gen-AAAAAAAAAAAAAAAAAAAAAA";

/// Whoever declares something that passes messages on, by the argument `outlet`, has to be allowed to
/// do that by hand.
fn authorize(
    actor: &Actor,
    what: Resource<'_>,
    table: &FieldTable,
    outlet: &str,
) -> Result<(), Error> {
    actor.authorize(Right::Configure, what)?;
    let Some(exchange) = arguments::text_of(table, outlet)? else { return Ok(()) };
    actor.authorize(Right::Read, what)?;
    actor.authorize(Right::Write, Resource::Exchange(exchange))?;
    let key = arguments::get(table, DEAD_LETTER_KEY).filter(|_| outlet == DEAD_LETTER_EXCHANGE);
    actor.authorize_topic(Right::Write, exchange, key.and_then(arguments::text))
}

/// The id for something new, with its document if it is to be stored.
fn store(owners: &mut Owners, actor: &Actor, document: Option<Definition>) -> Result<Id, Halt> {
    let batch = &mut owners.env.batch;
    let Some(document) = document else { return Ok(batch.new_id()) };
    if !actor.is_import {
        batch.require_room_to_declare(1)?;
    }
    Ok(batch.declare(Some(&actor.vhost), document))
}

/// An import may bring names that a broker has generated.
pub(super) fn check_queue_name(name: &str, is_import: bool) -> Result<(), Error> {
    let is_reserved = name.starts_with("amq.") && !(is_import && name.starts_with("amq.gen-"));
    if is_reserved { Err(Error::reserved_name("queue", name)) } else { Ok(()) }
}

/// Finds the queue as `wanted`, or creates it.
pub(super) fn declare_queue(
    owners: &mut Owners,
    actor: &Actor,
    wanted: &QueueDefinition,
) -> Result<QueueKey, Halt> {
    let name = if wanted.name.is_empty() { GENERATED_NAME } else { &wanted.name };
    authorize(actor, Resource::Queue(name), &wanted.arguments, DEAD_LETTER_EXCHANGE)?;
    check_queue_name(&wanted.name, actor.is_import)?;
    owners.accounts.usage.count_declaration();
    let owner = actor.connection.filter(|_| wanted.exclusive);
    let default_kind = owners.topology.details(actor.vhost.key).default_queue_type;
    if let Some(key) = owners.queues.find(actor.vhost.key, wanted.name.as_bytes()) {
        let queue = &owners.queues[key];
        if queue.owner != owner {
            return Err(queue.locked().into());
        }
        wanted.compare(&queue.definition, default_kind, Comparison(queue.describe()))?;
        owners.queues.set_abandoned(key, false);
        return Ok(key);
    }

    let mut definition = wanted.with_default_kind(default_kind);
    definition.rules()?;
    if definition.name.is_empty() {
        definition.name = generate_name("amq.gen-");
    }
    limits::check_room_for_queue(owners, actor, &definition.name)?;
    let is_stored = definition.durable && owner.is_none();
    let id = store(owners, actor, is_stored.then(|| Definition::Queue(definition.clone())))?;
    let queue = Queue::new(id, &actor.vhost, definition, owner, Role::Plain, &owners.env)?;
    if is_stored {
        actor.log_change(format_args!("queue {:?} is created", queue.definition.name));
    }
    Ok(add_queue(owners, queue))
}

/// The JSON API's form: a durable queue with these rules, however its arguments are spelled.
pub fn create_queue(
    owners: &mut Owners,
    user: &User,
    vhost: &str,
    name: &str,
    rules: &Rules,
) -> Result<(), Halt> {
    let actor = lookup::actor(owners, user, vhost)?;
    actor.authorize(Right::Configure, Resource::Queue(name))?;
    if let Some(key) = owners.queues.find(actor.vhost.key, name.as_bytes()) {
        let Queue { definition, is_stored, .. } = &owners.queues[key];
        let is_same = definition.rules()? == *rules && *is_stored && !definition.auto_delete;
        return if is_same { Ok(()) } else { Err(Error::defined_otherwise("queue", name).into()) };
    }
    check_queue_name(name, false).map_err(|error| Error { fault: Fault::BadRequest, ..error })?;
    let mut arguments = rules.to_arguments();
    if owners.topology.details(actor.vhost.key).default_queue_type != Kind::Classic {
        arguments.insert(QUEUE_TYPE.into(), Value::LongString(rules.kind.name().into()));
    }
    let wanted =
        QueueDefinition { name: name.into(), durable: true, arguments, ..Default::default() };
    declare_queue(owners, &actor, &wanted).map(drop)
}

pub(super) fn add_queue(owners: &mut Owners, queue: Queue) -> QueueKey {
    if queue.is_listed() {
        owners.accounts.usage.add(Use::queue_in(queue.vhost.key));
    }
    let key = owners.queues.add(queue);
    policies::apply_to_queue(owners, key);
    key
}

/// Finds the exchange as `wanted`, or creates it.
pub(super) fn declare_exchange(
    owners: &mut Owners,
    actor: &Actor,
    wanted: &ExchangeDefinition,
) -> Result<(), Halt> {
    authorize(actor, Resource::Exchange(&wanted.name), &wanted.arguments, ALTERNATE_EXCHANGE)?;
    check_exchange(wanted)?;
    if let Ok(key) = owners.topology.exchange(&actor.vhost, wanted.name.as_bytes()) {
        let current = &owners.topology[key];
        return Ok(compare_exchanges(wanted, &current.definition, Comparison(current.describe()))?);
    }
    if wanted.name.starts_with("amq.") {
        return Err(Error::reserved_name("exchange", &wanted.name).into());
    }
    let id = store(owners, actor, wanted.durable.then(|| Definition::Exchange(wanted.clone())))?;
    actor.log_change(format_args!("exchange {:?} is created", wanted.name));
    Ok(add_exchange(owners, id, &actor.vhost, wanted.clone())?)
}

/// With its delay queue, if it needs one.
pub(super) fn add_exchange(
    owners: &mut Owners,
    id: Id,
    vhost: &Vhost,
    definition: ExchangeDefinition,
) -> Result<(), Error> {
    let (name, durable) = (definition.name.clone(), definition.durable);
    let key = owners.topology.add_exchange(durable.then_some(id), vhost, definition)?;
    if owners.topology[key].delays_messages() {
        let hidden = QueueDefinition { name, durable, ..Default::default() };
        let queue = Queue::new(id, vhost, hidden, None, Role::Delaying(key), &owners.env)?;
        let queue = add_queue(owners, queue);
        owners.topology.set_delay_queue(key, queue);
    }
    Ok(())
}

pub(super) fn authorize_binding(actor: &Actor, binding: &BindingDefinition) -> Result<(), Error> {
    let destination = match &binding.destination {
        DestinationName::Queue(name) => Resource::Queue(name),
        DestinationName::Exchange(name) => {
            refuse_default(name).map(|()| Resource::Exchange(name))?
        }
    };
    actor.authorize(Right::Write, destination)?;
    actor.authorize(Right::Read, Resource::Exchange(&binding.source))?;
    refuse_default(&binding.source)
}

/// A binding reads its key from its source. What it brings to another exchange may have any key.
pub(super) fn authorize_key(
    owners: &Owners,
    actor: &Actor,
    (source, destination): (ExchangeKey, Destination),
    key: &str,
) -> Result<(), Error> {
    let authorize = |right, exchange: &Exchange, key| match exchange.routes_by_topic() {
        true => actor.authorize_topic(right, &exchange.definition.name, key),
        false => Ok(()),
    };
    authorize(Right::Read, &owners.topology[source], Some(key.as_bytes()))?;
    match destination {
        Destination::Exchange(next) => authorize(Right::Write, &owners.topology[next], None),
        Destination::Queue(_) => Ok(()),
    }
}

/// A binding's source and destination.
pub(super) fn ends_of(
    owners: &Owners,
    actor: &Actor,
    binding: &BindingDefinition,
) -> Result<(ExchangeKey, Destination), Error> {
    let exchange = |name: &str| owners.topology.exchange(&actor.vhost, name.as_bytes());
    let source = exchange(&binding.source)?;
    let destination = match &binding.destination {
        DestinationName::Queue(name) => {
            Destination::Queue(lookup::queue(&owners.queues, actor, name)?)
        }
        DestinationName::Exchange(name) => Destination::Exchange(exchange(name)?),
    };
    Ok((source, destination))
}

/// Finds the binding, or creates it and returns its destination.
pub(super) fn bind(
    owners: &mut Owners,
    actor: &Actor,
    wanted: &BindingDefinition,
) -> Result<Option<Destination>, Halt> {
    authorize_binding(actor, wanted)?;
    let ends = ends_of(owners, actor, wanted)?;
    authorize_key(owners, actor, ends, &wanted.key)?;
    if owners.topology.find_binding(ends, wanted)?.is_some() {
        return Ok(None);
    }
    owners.topology.check_binding(ends.0, wanted)?;
    let is_stored = owners.topology[ends.0].definition.durable
        && match ends.1 {
            Destination::Queue(key) => owners.queues[key].is_stored,
            Destination::Exchange(key) => owners.topology[key].definition.durable,
        };
    let id = store(owners, actor, is_stored.then(|| Definition::Binding(wanted.clone())))?;
    if is_stored {
        actor.log_change(format_args!("{wanted} is created"));
    }
    owners.topology.add_binding(id, ends, wanted, is_stored)?;
    Ok(Some(ends.1))
}

//! Exchanges and bindings. The default exchange and its bindings are listed too, though nothing keeps them.

use super::in_vhost;
use crate::access::{Tag, User};
use crate::broker::flows::lookup;
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::broker::topology::{Binding, Destination, Exchange};
use crate::model::*;
use crate::store::Id;

pub struct ExchangeInfo {
    pub definition: ExchangeDefinition,
    pub policy: Option<String>,
    /// From its arguments or its policy.
    pub alternate: Option<String>,
    /// `None` unless it delays messages.
    pub delayed: Option<u64>,
}

#[derive(Clone)]
pub enum AnyExchange {
    Default(Vhost),
    Declared(ExchangeKey),
}

#[derive(Clone)]
pub enum AnyBinding {
    /// From the default exchange.
    Implied(QueueKey),
    Declared(Id),
}

/// Of one vhost or all, in no particular order.
pub fn exchange_keys(
    owners: &Owners,
    user: &User,
    only: Option<&str>,
) -> Result<Vec<AnyExchange>, Halt> {
    let keys_of = |vhost: Vhost| {
        let declared = owners.topology.exchange_keys(vhost.key).map(AnyExchange::Declared);
        declared.chain([AnyExchange::Default(vhost)])
    };
    Ok(lookup::visible_vhosts(owners, user, only)?.into_iter().flat_map(keys_of).collect())
}

pub fn exchange_key(
    owners: &Owners,
    user: &User,
    vhost: &str,
    name: &str,
) -> Result<AnyExchange, Halt> {
    let vhost = lookup::vhost(owners, user, vhost, Tag::Monitoring)?;
    if name.is_empty() {
        return Ok(AnyExchange::Default(vhost));
    }
    let key = owners.topology.exchange(&vhost, name.as_bytes());
    Ok(AnyExchange::Declared(key.map_err(|_| Error::no_such("exchange", name))?))
}

pub fn exchange_info(owners: &mut Owners, key: AnyExchange) -> Option<InVhost<ExchangeInfo>> {
    match key {
        AnyExchange::Default(vhost) => {
            let definition =
                ExchangeDefinition { kind: "direct".into(), durable: true, ..Default::default() };
            Some(in_vhost(
                &vhost,
                ExchangeInfo { definition, policy: None, alternate: None, delayed: None },
            ))
        }
        AnyExchange::Declared(key) if owners.topology.has_exchange(key) => {
            let Exchange { vhost, definition, policy, alternate, delay_queue, .. } =
                &owners.topology[key];
            let info = ExchangeInfo {
                definition: definition.clone(),
                policy: policy.clone(),
                alternate: alternate.as_ref().map(|name| String::from_utf8_lossy(name).into()),
                delayed: delay_queue.map(|queue| owners.queues[queue].delays.count),
            };
            Some(in_vhost(vhost, info))
        }
        AnyExchange::Declared(_) => None,
    }
}

pub fn bindings_from(owners: &Owners, source: AnyExchange) -> Vec<AnyBinding> {
    match source {
        AnyExchange::Default(vhost) => {
            owners.queues.of_vhost(vhost.key).map(AnyBinding::Implied).collect()
        }
        AnyExchange::Declared(key) => {
            owners.topology.binding_ids_from(key).map(AnyBinding::Declared).collect()
        }
    }
}

pub fn bindings_to_queue(owners: &Owners, key: QueueKey) -> Vec<AnyBinding> {
    let declared =
        owners.topology.binding_ids_to(Destination::Queue(key)).map(AnyBinding::Declared);
    declared.chain([AnyBinding::Implied(key)]).collect()
}

pub fn bindings_to_exchange(owners: &Owners, key: AnyExchange) -> Vec<AnyBinding> {
    let AnyExchange::Declared(key) = key else { return Vec::new() };
    owners.topology.binding_ids_to(Destination::Exchange(key)).map(AnyBinding::Declared).collect()
}

/// Of one vhost or all, in no particular order.
pub fn binding_keys(
    owners: &Owners,
    user: &User,
    only: Option<&str>,
) -> Result<Vec<AnyBinding>, Halt> {
    let sources = exchange_keys(owners, user, only)?.into_iter();
    Ok(sources.flat_map(|source| bindings_from(owners, source)).collect())
}

pub fn binding_info(owners: &mut Owners, key: AnyBinding) -> Option<InVhost<BindingDefinition>> {
    match key {
        AnyBinding::Implied(key) => {
            let queue = owners.queues.get(key).filter(|queue| queue.is_listed())?;
            let (key, (source, arguments)) = (queue.definition.name.clone(), Default::default());
            let destination = DestinationName::Queue(key.clone());
            Some(in_vhost(&queue.vhost, BindingDefinition { source, destination, key, arguments }))
        }
        AnyBinding::Declared(id) => {
            let binding = owners.topology.binding(id)?;
            Some(in_vhost(&owners.topology[binding.source].vhost, definition_of(owners, binding)))
        }
    }
}

pub(super) fn definition_of(owners: &Owners, binding: &Binding) -> BindingDefinition {
    BindingDefinition {
        source: owners.topology[binding.source].definition.name.clone(),
        destination: name_of(owners, binding.destination),
        key: binding.key.clone(),
        arguments: binding.arguments.clone(),
    }
}

/// A delay queue shows as one without a name.
pub(super) fn name_of(owners: &Owners, destination: Destination) -> DestinationName {
    match destination {
        Destination::Queue(key) if !owners.queues[key].has_name() => {
            DestinationName::Queue(String::new())
        }
        Destination::Queue(key) => {
            DestinationName::Queue(owners.queues[key].definition.name.clone())
        }
        Destination::Exchange(key) => {
            DestinationName::Exchange(owners.topology[key].definition.name.clone())
        }
    }
}

//! Exchanges.

use std::collections::BTreeMap;
use std::ops::Index;

use super::bindings::Identity;
use super::{Destination, Router, Topology, hashing};
use crate::model::arguments::{self, ALTERNATE_EXCHANGE, Comparison};
use crate::model::{
    Error, ExchangeDefinition, ExchangeKey, Policy, QueueKey, Tier, Vhost, VhostKey,
};
use crate::store::Id;

/// RabbitMQ copies messages to it while tracing is on, which here it never is.
const TRACE: &str = "amq.rabbitmq.trace";

/// Every virtual host has these. They are not stored.
const STANDARD: [(&str, &str); 6] = [
    ("amq.direct", "direct"),
    ("amq.fanout", "fanout"),
    ("amq.topic", "topic"),
    ("amq.headers", "headers"),
    ("amq.match", "headers"),
    (TRACE, "topic"),
];

const DELAYED_KIND: &str = "x-delayed-message";
/// How such an exchange routes.
const DELAYED_TYPE: &str = "x-delayed-type";

pub struct Exchange {
    /// Of its document, if it is stored.
    pub(super) id: Option<Id>,
    pub vhost: Vhost,
    pub definition: ExchangeDefinition,
    pub(super) router: Router,
    /// Gets what no binding matches.
    pub alternate: Option<Vec<u8>>,
    pub policy: Option<String>,
    /// The hidden queue in which an `x-delayed-message` exchange keeps what is not due.
    pub delay_queue: Option<QueueKey>,
    /// Like the router, it has dead bindings until they are swept.
    pub(super) outgoing: BTreeMap<Identity, Id>,
    pub(super) live_bindings: usize,
}

impl Exchange {
    pub fn describe(&self) -> String {
        self.vhost.describe("exchange", &self.definition.name)
    }

    pub fn has_bindings(&self) -> bool {
        self.live_bindings > 0
    }

    pub fn routes_by_topic(&self) -> bool {
        matches!(self.router, Router::Topic(_))
    }

    pub fn delays_messages(&self) -> bool {
        self.definition.kind == DELAYED_KIND
    }
}

pub fn standard_exchanges() -> impl Iterator<Item = ExchangeDefinition> {
    STANDARD.into_iter().map(|(name, kind)| ExchangeDefinition {
        name: name.into(),
        kind: kind.into(),
        durable: true,
        auto_delete: false,
        internal: name == TRACE,
        arguments: Default::default(),
    })
}

/// Checks the name, the kind and the arguments, and returns an empty router for them.
pub fn check_exchange(definition: &ExchangeDefinition) -> Result<Router, Error> {
    refuse_default(&definition.name)?;
    arguments::text_of(&definition.arguments, ALTERNATE_EXCHANGE)?;
    if definition.kind != DELAYED_KIND {
        return Router::new(&definition.kind, &definition.arguments);
    }
    let kind = arguments::text_of(&definition.arguments, DELAYED_TYPE)?.unwrap_or_default();
    Router::new(kind, &definition.arguments)
        .map_err(|error| arguments::invalid(DELAYED_TYPE, error))
}

pub fn refuse_default(name: &str) -> Result<(), Error> {
    match name {
        "" => Err(Error::access_refused("operation not permitted on the default exchange")),
        _ => Ok(()),
    }
}

/// Whether declaring `wanted` finds `current`.
pub fn compare_exchanges(
    wanted: &ExchangeDefinition,
    current: &ExchangeDefinition,
    what: Comparison,
) -> Result<(), Error> {
    what.flag("type", &wanted.kind, &current.kind)?;
    what.flag("durable", wanted.durable, current.durable)?;
    what.flag("auto_delete", wanted.auto_delete, current.auto_delete)?;
    what.flag("internal", wanted.internal, current.internal)?;
    let names = (wanted.kind == DELAYED_KIND).then_some(DELAYED_TYPE).into_iter();
    let is_hashing = matches!(check_exchange(current)?, Router::Hash(_));
    let names = names.chain(hashing::ARGUMENTS.into_iter().filter(|_| is_hashing));
    what.arguments(names.chain([ALTERNATE_EXCHANGE]), &wanted.arguments, &current.arguments)
}

impl Index<ExchangeKey> for Topology {
    type Output = Exchange;

    fn index(&self, key: ExchangeKey) -> &Exchange {
        &self.exchanges[key]
    }
}

impl Topology {
    #[inline]
    pub fn exchange(&self, vhost: &Vhost, name: &[u8]) -> Result<ExchangeKey, Error> {
        let found = self.vhosts[vhost.key].exchanges.get(name).copied();
        found.ok_or_else(|| Error::not_found("exchange", name, &vhost.name))
    }

    pub fn has_exchange(&self, key: ExchangeKey) -> bool {
        self.exchanges.contains_key(key) && !self.remains.has(Destination::Exchange(key))
    }

    /// In no particular order.
    pub fn exchange_keys(&self, vhost: VhostKey) -> impl ExactSizeIterator<Item = ExchangeKey> {
        self.vhosts[vhost].exchanges.values().copied()
    }

    /// By name.
    pub fn exchanges_of(&self, vhost: VhostKey) -> Vec<ExchangeKey> {
        let mut keys: Vec<_> = self.exchange_keys(vhost).collect();
        keys.sort_unstable_by_key(|&key| &self.exchanges[key].definition.name);
        keys
    }

    pub fn add_exchange(
        &mut self,
        id: Option<Id>,
        vhost: &Vhost,
        definition: ExchangeDefinition,
    ) -> Result<ExchangeKey, Error> {
        let (name, router) = (definition.name.clone(), check_exchange(&definition)?);
        let (vhost, (alternate, policy, delay_queue, outgoing, live_bindings)) =
            (vhost.clone(), Default::default());
        let names = &mut self.vhosts[vhost.key].exchanges;
        let exchange = Exchange {
            id,
            vhost,
            definition,
            router,
            alternate,
            policy,
            delay_queue,
            outgoing,
            live_bindings,
        };
        let key = self.exchanges.insert(exchange);
        names.insert(name.into_bytes(), key);
        self.apply_policy(key);
        self.sweep_one();
        Ok(key)
    }

    pub fn set_delay_queue(&mut self, key: ExchangeKey, queue: QueueKey) {
        self.exchanges[key].delay_queue = Some(queue);
    }

    pub fn apply_policy(&mut self, key: ExchangeKey) {
        let exchange = &mut self.exchanges[key];
        let vhost = &self.vhosts[exchange.vhost.key];
        let policy =
            vhost.policy_for(Tier::Plain, &exchange.definition.name, Policy::is_for_exchanges);
        let alternate = arguments::get(&exchange.definition.arguments, ALTERNATE_EXCHANGE)
            .or_else(|| arguments::get(&policy?.arguments, ALTERNATE_EXCHANGE));
        exchange.alternate = alternate.and_then(arguments::text).map(Vec::from);
        exchange.policy = policy.map(|policy| policy.definition.name.clone());
    }
}

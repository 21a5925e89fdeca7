//! Policies: arguments that an operator gives to every queue or exchange whose name matches a pattern.

use std::borrow::Cow;
use std::sync::Arc;

use plainsail_amqp::wire::FieldTable;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::arguments::{self, ALTERNATE_EXCHANGE};
use super::rules::{ARGUMENTS, DEAD_LETTER_EXCHANGE, Kind};
use crate::access::Pattern;
use crate::tables;

/// They say where RabbitMQ keeps replicas, which no client can tell on one node. There, each also
/// keeps its policy off all but these kinds of queue.
const REPLICA_KEYS: [(&str, &[Kind]); 7] = [
    ("ha-mode", &[Kind::Classic]),
    ("ha-params", &[Kind::Classic]),
    ("ha-promote-on-failure", &[Kind::Classic]),
    ("ha-promote-on-shutdown", &[Kind::Classic]),
    ("ha-sync-batch-size", &[Kind::Classic, Kind::Quorum, Kind::Stream]),
    ("ha-sync-mode", &[Kind::Classic]),
    ("target-group-size", &[Kind::Quorum, Kind::Stream]),
];

/// All that an operator policy may have, besides the keys above.
const OPERATOR_KEYS: [&str; 9] = [
    "delivery-limit",
    "expires",
    "max-in-memory-bytes",
    "max-in-memory-length",
    "max-length",
    "max-length-bytes",
    "message-ttl",
    "overflow",
    "queue-version",
];

/// A queue gets one policy of each. An operator policy sets bounds that the other cannot lift.
#[derive(Clone, Copy, PartialEq)]
pub enum Tier {
    Plain,
    Operator,
}

impl Tier {
    pub fn noun(self) -> &'static str {
        if self == Tier::Plain { "policy" } else { "operator policy" }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    #[default]
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

/// In the form that RabbitMQ's management API has.
#[derive(Clone, Serialize, Deserialize)]
pub struct PolicyDefinition {
    #[serde(default)]
    pub name: String,
    pub pattern: Pattern,
    #[serde(default, rename = "apply-to")]
    pub scope: Scope,
    pub definition: Map<String, Value>,
    #[serde(default)]
    pub priority: i64,
}

impl PolicyDefinition {
    fn replica_keys(&self) -> impl Iterator<Item = (&'static str, &'static [Kind])> {
        REPLICA_KEYS.into_iter().filter(|(key, _)| self.definition.contains_key(*key))
    }

    /// The empty pattern matches every name here, though none in a permission.
    pub fn matches(&self, name: &str) -> bool {
        self.pattern.is_empty() || self.pattern.matches(name)
    }

    /// Names the keys that are ignored, if it has any.
    pub fn notice(&self) -> Option<String> {
        let ignored = self.replica_keys().map(|(key, _)| key).collect::<Vec<_>>().join(", ");
        (!ignored.is_empty()).then(|| format!("ignored {ignored}, as one node has no replicas"))
    }

    /// Says why a policy cannot have this key with this value, if it cannot.
    pub fn check_key(tier: Tier, key: &str, value: &Value) -> Result<(), String> {
        let table = tables::from_json(&Map::from_iter([(key.into(), value.clone())]))?;
        read_keys(tier, &table, &mut Vec::new()).map(drop)
    }
}

/// Gives the keys the names that a declaration would use, and takes out of `kinds` those that cannot
/// follow all of them.
fn read_keys(tier: Tier, keys: &FieldTable, kinds: &mut Vec<Kind>) -> Result<FieldTable, String> {
    let mut arguments = FieldTable::default();
    for (key, value) in keys {
        if REPLICA_KEYS.iter().any(|(ignored, _)| *ignored == key.as_str()) {
            continue;
        }
        if tier == Tier::Operator && !OPERATOR_KEYS.contains(&key.as_str()) {
            return Err(format!("the key {:?} is not for an operator policy", key.as_str()));
        }
        if key.as_str() == ALTERNATE_EXCHANGE {
            arguments::text(value).ok_or_else(|| format!("{key} has to be a string"))?;
            arguments.insert(key.clone(), value.clone());
            continue;
        }
        let known = ARGUMENTS.iter().find(|known| {
            known.name.strip_prefix("x-") == Some(key.as_str()) && !known.kinds_by_policy.is_empty()
        });
        let known = known.ok_or_else(|| format!("the key {:?} is not supported", key.as_str()))?;
        known.check(value).map_err(|problem| format!("{key}: {problem}"))?;
        kinds.retain(|kind| known.kinds_by_policy.contains(kind));
        arguments.insert(known.name.into(), value.clone());
    }
    Ok(arguments)
}

pub struct Policy {
    pub tier: Tier,
    pub definition: PolicyDefinition,
    /// Under the names that a declaration would use.
    pub arguments: FieldTable,
    /// As in RabbitMQ, it passes over a kind of queue that cannot follow all of it.
    kinds: Vec<Kind>,
    /// The kinds that it would be for without its replica keys. A queue of these that has no other
    /// policy and no dead-letter exchange gets only `dead_lettering`, which can lose it nothing.
    fallback_kinds: Vec<Kind>,
    dead_lettering: FieldTable,
}

impl Policy {
    pub fn new(tier: Tier, definition: PolicyDefinition) -> Result<Policy, String> {
        if definition.definition.is_empty() {
            return Err("its definition is empty".into());
        }
        let mut kinds = match definition.scope {
            Scope::All | Scope::Queues => vec![Kind::Classic, Kind::Quorum, Kind::Stream],
            Scope::Exchanges => vec![],
            Scope::ClassicQueues => vec![Kind::Classic],
            Scope::QuorumQueues => vec![Kind::Quorum],
            Scope::Streams => vec![Kind::Stream],
        };
        let arguments = read_keys(tier, &tables::from_json(&definition.definition)?, &mut kinds)?;
        let mut dead_lettering = arguments.inner().clone();
        dead_lettering.retain(|key, _| key.as_str().starts_with("x-dead-letter-"));
        let fallback_kinds =
            if arguments.contains_key(DEAD_LETTER_EXCHANGE) { kinds.clone() } else { Vec::new() };
        kinds.retain(|kind| definition.replica_keys().all(|(_, only)| only.contains(kind)));
        let dead_lettering = dead_lettering.into();
        Ok(Policy { tier, definition, arguments, kinds, fallback_kinds, dead_lettering })
    }

    /// Lays this policy over the arguments of another. Of two limits the lower counts, and a negative
    /// one is none.
    fn impose_on(&self, others: &mut FieldTable) {
        let limit = |value| u64::try_from(arguments::integer(value)?).ok();
        for (name, value) in &self.arguments {
            let other = arguments::get(others, name.as_str()).and_then(arguments::integer);
            let other = other.and_then(|other| u64::try_from(other).ok());
            if other.is_none_or(|other| limit(value).is_some_and(|own| own < other)) {
                others.insert(name.clone(), value.clone());
            }
        }
    }

    pub fn is_for_queues_of(&self, kind: Kind) -> bool {
        self.kinds.contains(&kind)
    }

    pub fn is_fallback_for(&self, kind: Kind) -> bool {
        self.fallback_kinds.contains(&kind)
    }

    pub fn is_for_exchanges(&self) -> bool {
        matches!(self.definition.scope, Scope::All | Scope::Exchanges)
    }
}

/// The policies that count for one queue.
#[derive(Default)]
pub struct AppliedPolicies {
    pub plain: Option<Arc<Policy>>,
    pub operator: Option<Arc<Policy>>,
}

impl AppliedPolicies {
    /// What a queue of this kind gets from them.
    pub fn arguments(&self, kind: Kind) -> Cow<'_, FieldTable> {
        let mut arguments = match &self.plain {
            Some(policy) if policy.is_for_queues_of(kind) => Cow::Borrowed(&policy.arguments),
            Some(fallback) => Cow::Borrowed(&fallback.dead_lettering),
            None => Cow::default(),
        };
        if let Some(policy) = &self.operator {
            policy.impose_on(arguments.to_mut());
        }
        arguments
    }
}

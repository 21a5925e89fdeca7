//! Virtual hosts with their policies, exchanges and bindings, and so where a message goes.
//!
//! It knows queues only by their keys. Whatever removes an exchange returns the queues in which that
//! held delayed messages, and the flow removes those.

mod bindings;
mod exchanges;
mod hashing;
mod headers;
mod policy_changes;
mod removal;
mod router;
mod routing;
mod topic;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use slotmap::SlotMap;

pub use bindings::Binding;
pub use exchanges::{
    Exchange, check_exchange, compare_exchanges, refuse_default, standard_exchanges,
};
pub use policy_changes::{PolicyChange, Reach};
pub use router::{Destination, Router};
pub use routing::Route;

use super::env::Batch;
use crate::model::documents::Definition;
use crate::model::rules::DEAD_LETTER_EXCHANGE;
use crate::model::*;
use crate::store::Id;

/// A `put` takes the id of the thing's document if it has one, and otherwise stores one.
#[derive(Default)]
pub struct Topology {
    policy_changes: std::collections::VecDeque<PolicyChange>,
    vhosts: SlotMap<VhostKey, Contents>,
    vhosts_by_name: BTreeMap<Arc<str>, Vhost>,
    exchanges: SlotMap<ExchangeKey, Exchange>,
    bindings: BTreeMap<Id, Binding>,
    bindings_by_destination: BTreeSet<(Destination, Id)>,
    remains: removal::Remains,
    parameters: BTreeMap<String, (Id, Parameter)>,
}

#[derive(Default)]
struct Contents {
    /// The id of the vhost's stored document. `None` if salvage could not find it.
    id: Option<Id>,
    details: VhostDetails,
    /// By tier and name.
    policies: [BTreeMap<String, (Id, Arc<Policy>)>; 2],
    exchanges: NameMap<ExchangeKey>,
}

impl Contents {
    /// Only one counts: that with the highest priority, and of those the first by name.
    fn policy_for(
        &self,
        tier: Tier,
        name: &str,
        is_in_scope: impl Fn(&Policy) -> bool,
    ) -> Option<&Arc<Policy>> {
        let policies = self.policies[tier as usize].values().rev().map(|(_, policy)| policy);
        policies
            .filter(|policy| is_in_scope(policy) && policy.definition.matches(name))
            .max_by_key(|policy| policy.definition.priority)
    }
}

impl Topology {
    pub fn vhost(&self, name: &str) -> Result<&Vhost, Error> {
        let missing = || Error::new(Fault::NoSuchVhost, format!("there is no vhost {name:?}"));
        self.vhosts_by_name.get(name).ok_or_else(missing)
    }

    /// By name.
    pub fn vhosts(&self) -> impl Iterator<Item = &Vhost> {
        self.vhosts_by_name.values()
    }

    pub fn details(&self, vhost: VhostKey) -> &VhostDetails {
        &self.vhosts[vhost].details
    }

    pub fn find_or_add_vhost(&mut self, name: &str) -> Vhost {
        if let Ok(found) = self.vhost(name) {
            return found.clone();
        }
        let vhost = Vhost { key: self.vhosts.insert(Contents::default()), name: name.into() };
        self.vhosts_by_name.insert(vhost.name.clone(), vhost.clone());
        for definition in standard_exchanges() {
            self.add_exchange(None, &vhost, definition).expect("the kind is known");
        }
        vhost
    }

    pub fn put_details(
        &mut self,
        of: &Vhost,
        new: VhostDetails,
        id: Option<Id>,
        batch: &mut Batch,
    ) {
        let id =
            id.unwrap_or_else(|| batch.declare(Some(of), Definition::VhostDetails(new.clone())));
        self.vhosts[of.key].details = new;
        batch.undeclare(self.vhosts[of.key].id.replace(id));
    }

    /// With its exchanges, bindings and policies.
    pub fn remove_vhost(&mut self, vhost: &Vhost, batch: &mut Batch) {
        for key in self.exchanges_of(vhost.key) {
            self.remove_exchange(key, batch);
        }
        let Contents { id, policies, .. } = self.vhosts.remove(vhost.key).expect("it exists");
        batch.undeclare(policies.iter().flat_map(BTreeMap::values).map(|it| it.0).chain(id));
        self.vhosts_by_name.remove(&vhost.name);
    }

    /// By name.
    pub fn policies(&self, vhost: VhostKey, tier: Tier) -> impl Iterator<Item = &Policy> {
        self.vhosts[vhost].policies[tier as usize].values().map(|(_, policy)| &**policy)
    }

    /// Of both tiers.
    pub fn policy_count(&self, vhost: VhostKey) -> usize {
        self.vhosts[vhost].policies.iter().map(BTreeMap::len).sum()
    }

    pub fn policies_for_queue(
        &self,
        vhost: VhostKey,
        queue: &QueueDefinition,
        kind: Kind,
    ) -> AppliedPolicies {
        let best = |tier, is_in_scope: fn(&Policy, Kind) -> bool| {
            self.vhosts[vhost].policy_for(tier, &queue.name, |it| is_in_scope(it, kind)).cloned()
        };
        let mut plain = best(Tier::Plain, Policy::is_for_queues_of);
        if plain.is_none() && !queue.arguments.contains_key(DEAD_LETTER_EXCHANGE) {
            plain = best(Tier::Plain, Policy::is_fallback_for);
        }
        AppliedPolicies { plain, operator: best(Tier::Operator, Policy::is_for_queues_of) }
    }

    /// Returns the one that it replaces. The caller has to apply the vhost's policies afterwards, as after
    /// `remove_policy`.
    pub fn put_policy(
        &mut self,
        vhost: &Vhost,
        policy: Policy,
        id: Option<Id>,
        batch: &mut Batch,
    ) -> Option<PolicyDefinition> {
        let document = match policy.tier {
            Tier::Plain => Definition::Policy(policy.definition.clone()),
            Tier::Operator => Definition::OperatorPolicy(policy.definition.clone()),
        };
        let id = id.unwrap_or_else(|| batch.declare(Some(vhost), document));
        let policies = &mut self.vhosts[vhost.key].policies[policy.tier as usize];
        let (old_id, old) = policies.insert(policy.definition.name.clone(), (id, policy.into()))?;
        batch.undeclare([old_id]);
        Some(old.definition.clone())
    }

    pub fn remove_policy(
        &mut self,
        vhost: VhostKey,
        tier: Tier,
        name: &str,
        batch: &mut Batch,
    ) -> Option<PolicyDefinition> {
        let (id, policy) = self.vhosts[vhost].policies[tier as usize].remove(name)?;
        batch.undeclare([id]);
        Some(policy.definition.clone())
    }

    /// By name.
    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters.values().map(|(_, parameter)| parameter)
    }

    /// Tells whether it is new.
    pub fn put_parameter(&mut self, new: Parameter, id: Option<Id>, batch: &mut Batch) -> bool {
        let id = id.unwrap_or_else(|| batch.declare(None, Definition::Parameter(new.clone())));
        let old = self.parameters.insert(new.name.clone(), (id, new)).map(|(id, _)| id);
        batch.undeclare(old);
        old.is_none()
    }

    /// Tells whether there was one.
    pub fn remove_parameter(&mut self, name: &str, batch: &mut Batch) -> bool {
        self.parameters.remove(name).map(|(id, _)| batch.undeclare([id])).is_some()
    }

    pub fn check_invariants(&self, exists: impl Fn(QueueKey) -> bool) {
        assert_eq!(self.vhosts.len(), self.vhosts_by_name.len());
        let named = self.vhosts.values().map(|vhost| vhost.exchanges.len());
        let live = self.exchanges.keys().filter(|&key| self.has_exchange(key));
        assert_eq!(named.sum::<usize>(), live.count());
        assert!(self.exchanges.values().filter_map(|it| it.delay_queue).all(&exists));
        let outgoing = self.exchanges.values().map(|exchange| exchange.outgoing.len());
        assert_eq!(outgoing.sum::<usize>(), self.bindings.len());
        assert_eq!(self.bindings_by_destination.len(), self.bindings.len());
        for exchange in self.exchanges.values() {
            let live = exchange.outgoing.values().filter_map(|&id| self.binding(id));
            assert_eq!(live.count(), exchange.live_bindings);
        }
        for &(destination, id) in &self.bindings_by_destination {
            let binding = &self.bindings[&id];
            assert!(binding.destination == destination);
            let has_destination = match destination {
                Destination::Queue(key) => exists(key),
                Destination::Exchange(key) => self.has_exchange(key),
            };
            assert_eq!(binding.is_live, self.has_exchange(binding.source) && has_destination);
            let ends = [Destination::Exchange(binding.source), destination];
            assert_eq!(binding.is_live, !ends.iter().any(|&end| self.remains.has(end)));
        }
    }
}

#[cfg(test)]
mod tests;

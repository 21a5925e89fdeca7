//! Giving queues and exchanges what their vhost's policies say.

use crate::access::User;
use crate::broker::owners::Owners;
use crate::broker::port::{Halt, Wait};
use crate::broker::queues::Queue;
use crate::broker::topology::PolicyChange;
use crate::model::{PolicyDefinition, QueueKey, Tier, VhostKey};

const LOOK_COST: usize = 3;
const APPLY_COST: usize = 16;

pub(super) fn apply_to_queue(Owners { topology, queues, env, .. }: &mut Owners, key: QueueKey) {
    let Queue { vhost, definition, rules, .. } = &queues[key];
    let applied = topology.policies_for_queue(vhost.key, definition, rules.kind);
    let name = applied.policy.or(applied.operator_policy);
    let name = name.filter(|_| queues[key].is_listed() && !definition.is_remnant);
    queues.apply_policy(key, name.map(|name| (name, &*applied.arguments)), env);
}

/// After the vhost's policies have changed.
pub(super) fn apply_all(owners: &mut Owners, vhost: VhostKey) {
    let mut keys: Vec<_> = owners.queues.of_vhost(vhost).collect();
    keys.sort_unstable();
    keys.into_iter().for_each(|key| apply_to_queue(owners, key));
    for key in owners.topology.exchanges_of(vhost) {
        owners.topology.apply_policy(key);
    }
}

/// After one has changed, which had or has these patterns. Queues follow over as many turns as that takes.
pub(super) fn begin_change(owners: &mut Owners, vhost: VhostKey, patterns: Vec<PolicyDefinition>) {
    let policy_count = owners.topology.policies(vhost, Tier::Plain).count();
    let change = PolicyChange { vhost, patterns, policy_count, last_queue: None };
    for key in owners.topology.exchanges_of(vhost) {
        if change.affects(&owners.topology[key].definition.name) {
            owners.topology.apply_policy(key);
        }
    }
    owners.topology.push_policy_change(change);
    apply_changes(owners);
}

/// Goes as far as it can in one step.
pub(in crate::broker) fn apply_changes(owners: &mut Owners) {
    while let Some(mut change) = owners.topology.pop_policy_change() {
        while let Some(key) = next_queue(owners, &change) {
            if owners.env.effort.check().is_err() {
                return owners.topology.push_policy_change(change);
            }
            let queue = &owners.queues[key];
            change.last_queue = Some(queue.id);
            owners.env.effort.spend(LOOK_COST);
            if queue.vhost.key == change.vhost
                && queue.has_name()
                && change.affects(&queue.definition.name)
            {
                owners.env.effort.spend(APPLY_COST + change.policy_count);
                apply_to_queue(owners, key);
            }
        }
    }
}

fn next_queue(owners: &Owners, change: &PolicyChange) -> Option<QueueKey> {
    owners.queues.after(change.last_queue).next()
}

/// For the caller of a change, who expects all queues to have it.
pub fn await_changes(owners: &mut Owners, _: &User) -> Result<(), Halt> {
    if owners.topology.has_policy_changes() { Err(Wait::Turn.into()) } else { Ok(()) }
}

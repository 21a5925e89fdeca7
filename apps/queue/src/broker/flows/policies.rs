//! Giving queues and exchanges what their vhost's policies say.

use crate::access::User;
use crate::broker::owners::Owners;
use crate::broker::port::{Halt, Wait};
use crate::broker::queues::Queue;
use crate::broker::topology::{PolicyChange, Reach};
use crate::model::{AppliedPolicies, PolicyDefinition, QueueKey, VhostKey};

const LOOK_COST: usize = 3;
const APPLY_COST: usize = 16;

pub(super) fn apply_to_queue(Owners { topology, queues, env, .. }: &mut Owners, key: QueueKey) {
    let Queue { vhost, definition, rules, .. } = &queues[key];
    let applied = match queues[key].is_listed() && !definition.is_remnant {
        true => topology.policies_for_queue(vhost.key, definition, rules.kind),
        false => AppliedPolicies::default(),
    };
    queues.apply_policies(key, applied, env);
}

/// Exchanges follow at once, and queues over as many turns as that takes.
pub(super) fn begin_change(Owners { topology, .. }: &mut Owners, reach: Reach) {
    for vhost in reach.vhosts() {
        for key in Vec::from_iter(topology.exchange_keys(vhost)) {
            if reach.covers(vhost, &topology[key].definition.name) {
                topology.apply_policy(key);
            }
        }
    }
    topology.push_policy_change(PolicyChange { reach, last_queue: None });
}

/// After one has changed, which had or has these patterns.
pub(super) fn change_one(owners: &mut Owners, vhost: VhostKey, patterns: Vec<PolicyDefinition>) {
    begin_change(owners, Reach::Matching(vhost, patterns));
    apply_changes(owners);
}

/// However long it takes.
pub(super) fn finish_changes(owners: &mut Owners) {
    while owners.topology.has_policy_changes() {
        apply_changes(owners);
        owners.env.effort.end_step();
    }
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
            if queue.has_name() && change.reach.covers(queue.vhost.key, &queue.definition.name) {
                owners.env.effort.spend(APPLY_COST + owners.topology.policy_count(queue.vhost.key));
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

//! Giving queues and exchanges what their vhost's policies say.

use crate::broker::owners::Owners;
use crate::broker::queues::Queue;
use crate::model::{PolicyDefinition, QueueKey, VhostKey};

pub(super) fn apply_to_queue(Owners { topology, queues, env, .. }: &mut Owners, key: QueueKey) {
    let Queue { vhost, definition, rules, .. } = &queues[key];
    let applied = topology.policies_for_queue(vhost.key, definition, rules.kind);
    let name = applied.policy.or(applied.operator_policy);
    let name = name.filter(|_| queues[key].is_listed() && !definition.is_remnant);
    queues.apply_policy(key, name.map(|name| (name, &*applied.arguments)), env);
}

/// After the vhost's policies have changed.
pub(super) fn apply_all(owners: &mut Owners, vhost: VhostKey) {
    apply_where(owners, vhost, |_| true);
}

/// After one has changed, which had or has these patterns. Matching every policy against every queue
/// would hold up all clients.
pub(super) fn apply_matching(owners: &mut Owners, vhost: VhostKey, changed: &[&PolicyDefinition]) {
    apply_where(owners, vhost, |name| changed.iter().any(|policy| policy.matches(name)));
}

fn apply_where(owners: &mut Owners, vhost: VhostKey, is_affected: impl Fn(&str) -> bool) {
    let queues = &owners.queues;
    let keys = queues.of_vhost(vhost).filter(|&key| is_affected(&queues[key].definition.name));
    let mut keys: Vec<_> = keys.collect();
    keys.sort_unstable();
    for key in keys {
        apply_to_queue(owners, key);
    }
    for key in owners.topology.exchanges_of(vhost) {
        if is_affected(&owners.topology[key].definition.name) {
            owners.topology.apply_policy(key);
        }
    }
}

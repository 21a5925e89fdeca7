//! Changes of policy that have not reached every queue yet.

use super::Topology;
use crate::model::{PolicyDefinition, VhostKey};
use crate::store::Id;

pub struct PolicyChange {
    pub vhost: VhostKey,
    /// The policy as it was and as it is. Matching every policy against every queue would take long.
    pub patterns: Vec<PolicyDefinition>,
    /// How many an affected queue has to be matched against.
    pub policy_count: usize,
    /// Queues are visited in the order of their ids.
    pub last_queue: Option<Id>,
}

impl PolicyChange {
    pub fn affects(&self, name: &str) -> bool {
        self.patterns.iter().any(|policy| policy.matches(name))
    }
}

impl Topology {
    #[inline]
    pub fn has_policy_changes(&self) -> bool {
        !self.policy_changes.is_empty()
    }

    pub fn push_policy_change(&mut self, change: PolicyChange) {
        self.policy_changes.push_back(change);
    }

    pub fn pop_policy_change(&mut self) -> Option<PolicyChange> {
        self.policy_changes.pop_front()
    }
}

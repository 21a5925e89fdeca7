//! Changes of policy that have not reached every queue yet.

use super::Topology;
use crate::model::{PolicyDefinition, VhostKey};
use crate::store::Id;

pub struct PolicyChange {
    pub reach: Reach,
    /// Queues are visited in the order of their ids.
    pub last_queue: Option<Id>,
}

/// Which queues a change may concern.
pub enum Reach {
    All,
    /// By one policy as it was and as it is. Matching every policy against every queue would take long.
    Matching(VhostKey, Vec<PolicyDefinition>),
}

impl Reach {
    pub fn covers(&self, vhost: VhostKey, name: &str) -> bool {
        match self {
            Reach::All => true,
            Reach::Matching(only, policies) => {
                *only == vhost && policies.iter().any(|policy| policy.matches(name))
            }
        }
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

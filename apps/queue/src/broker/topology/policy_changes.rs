//! Changes of policy that have not reached every queue yet.

use std::collections::BTreeSet;

use super::Topology;
use crate::model::{PolicyDefinition, VhostKey};
use crate::store::Id;

pub struct PolicyChange {
    pub reach: Reach,
    /// Queues are visited in the order of their ids.
    pub last_queue: Option<Id>,
}

/// Which queues and exchanges a change may concern.
pub enum Reach {
    Vhosts(BTreeSet<VhostKey>),
    /// By one policy as it was and as it is. Matching every policy against every queue would take long.
    Matching(VhostKey, Vec<PolicyDefinition>),
}

impl Reach {
    pub fn vhosts(&self) -> Vec<VhostKey> {
        match self {
            Reach::Vhosts(all) => all.iter().copied().collect(),
            Reach::Matching(only, _) => vec![*only],
        }
    }

    pub fn covers(&self, vhost: VhostKey, name: &str) -> bool {
        match self {
            Reach::Vhosts(all) => all.contains(&vhost),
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

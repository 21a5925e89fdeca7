//! What operators set: permissions, policies, limits and parameters.

use super::gather;
use crate::access::User;
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::model::{
    InVhost, Parameter, Permission, PolicyDefinition, Tier, TopicPermission, VhostDetails,
};

type Found<T> = Result<Vec<InVhost<T>>, Halt>;

pub fn permissions(owners: &Owners, user: &User, only: Option<&str>) -> Found<Permission> {
    gather(owners, user, only, |vhost| owners.accounts.permissions(vhost))
}

pub fn topic_permissions(
    owners: &Owners,
    user: &User,
    only: Option<&str>,
) -> Found<TopicPermission> {
    gather(owners, user, only, |vhost| owners.accounts.topic_permissions(vhost))
}

pub fn policies(
    owners: &Owners,
    user: &User,
    only: Option<&str>,
    tier: Tier,
) -> Found<PolicyDefinition> {
    gather(owners, user, only, |vhost| {
        owners.topology.policies(vhost, tier).map(|it| it.definition.clone())
    })
}

pub fn vhost_details(owners: &Owners, user: &User, only: Option<&str>) -> Found<VhostDetails> {
    gather(owners, user, only, |vhost| [owners.topology.details(vhost).clone()])
}

pub fn parameters(owners: &Owners) -> Vec<Parameter> {
    owners.topology.parameters().cloned().collect()
}

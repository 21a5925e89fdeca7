//! Permissions, policies, and the export of all definitions.

use super::gather;
use super::topology::{BindingInfo, binding_info};
use crate::access::User;
use crate::broker::flows::import::Definitions;
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::broker::topology::{Binding, Destination};
use crate::model::{InVhost, Permission, PolicyDefinition, QueueKey};

pub fn permissions(
    owners: &Owners,
    user: &User,
    only: Option<&str>,
) -> Result<Vec<InVhost<Permission>>, Halt> {
    gather(owners, user, only, |vhost| owners.accounts.permissions(vhost))
}

pub fn policies(
    owners: &Owners,
    user: &User,
    only: Option<&str>,
) -> Result<Vec<InVhost<PolicyDefinition>>, Halt> {
    gather(owners, user, only, |vhost| {
        owners.topology.policies(vhost).map(|it| it.definition.clone())
    })
}

/// Exclusive queues are left out, as they go with their connections.
pub fn export(
    owners: &Owners,
    user: &User,
    only: Option<&str>,
) -> Result<Definitions<BindingInfo>, Halt> {
    let Owners { accounts, topology, queues, .. } = owners;
    let is_shared = |key: &QueueKey| queues[*key].owner.is_none();
    let is_exported =
        |it: &&Binding| !matches!(it.destination, Destination::Queue(key) if !is_shared(&key));
    Ok(Definitions {
        users: accounts.users().all(),
        vhosts: gather(owners, user, only, |vhost| [topology.details(vhost).clone()])?,
        permissions: permissions(owners, user, only)?,
        policies: policies(owners, user, only)?,
        exchanges: gather(owners, user, only, |vhost| {
            let all = topology.exchanges_of(vhost).into_iter().map(|key| &topology[key].definition);
            all.filter(|definition| !definition.name.starts_with("amq.")).cloned()
        })?,
        queues: gather(owners, user, only, |vhost| {
            queues
                .listed(vhost)
                .into_iter()
                .filter(is_shared)
                .map(|key| queues[key].definition.clone())
        })?,
        bindings: gather(owners, user, only, |vhost| {
            let all = topology
                .exchanges_of(vhost)
                .into_iter()
                .flat_map(|key| topology.bindings_from(key));
            all.filter(is_exported).map(|binding| binding_info(owners, binding))
        })?,
        topic_limits: Vec::new(),
        dead_ends: Default::default(),
    })
}

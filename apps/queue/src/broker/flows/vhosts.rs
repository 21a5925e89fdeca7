//! Virtual hosts, their policies, and the server's parameters. A `put` tells whether the thing is new.

use super::{close, lookup, policies, transactions};
use crate::access::{Grant, Tag, User};
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::model::{
    Error, Fault, Parameter, Permission, Policy, PolicyDefinition, Tier, Vhost, VhostDetails,
};

/// It keeps its protection from deletion, and the limits that `details` does not mention.
pub(super) fn set_vhost(owners: &mut Owners, name: &str, mut details: VhostDetails) -> Vhost {
    let vhost = owners.topology.find_or_add_vhost(name);
    let old = owners.topology.details(vhost.key);
    details.protected_from_deletion |= old.protected_from_deletion;
    details.limits = details.limits.over(&old.limits);
    owners.topology.put_details(&vhost, details, None, &mut owners.env.batch);
    vhost
}

/// As in RabbitMQ, whoever creates one gets every permission in it.
pub fn put_vhost(
    owners: &mut Owners,
    user: &User,
    name: &str,
    details: &VhostDetails,
) -> Result<bool, Halt> {
    owners.env.batch.require_room_to_declare(1)?;
    let is_new = owners.topology.vhost(name).is_err();
    let vhost = set_vhost(owners, name, details.clone());
    if is_new && owners.accounts.has_user(&user.name) {
        let permission = Permission { user: user.name.clone(), grant: Grant::full() };
        owners.accounts.put_grant(&vhost, permission, None, &mut owners.env.batch);
    }
    Ok(is_new)
}

pub fn protect_vhost(owners: &mut Owners, name: &str, is_protected: bool) -> Result<(), Halt> {
    let Owners { topology, env, .. } = owners;
    let vhost = topology.vhost(name)?.clone();
    env.batch.require_room_to_declare(1)?;
    let details = topology.details(vhost.key).clone();
    let details = VhostDetails { protected_from_deletion: is_protected, ..details };
    topology.put_details(&vhost, details, None, &mut env.batch);
    Ok(())
}

/// With all that is in it.
pub fn delete_vhost(owners: &mut Owners, name: &str) -> Result<(), Halt> {
    let vhost = owners.topology.vhost(name)?.clone();
    if owners.topology.details(vhost.key).protected_from_deletion {
        let text = format!(
            "vhost {name:?} is protected from deletion; `plainsail-queue vhost unprotect` lifts that"
        );
        return Err(Error::precondition(text).into());
    }
    let connections = owners.clients.connections().filter(|it| it.1.actor.vhost.key == vhost.key);
    let connections: Vec<_> = connections.map(|(key, _)| key).collect();
    close::force_close(owners, &connections, &format!("vhost '{name}' is deleted"));
    for key in owners.transactions.of_vhost(vhost.key) {
        transactions::remove_transaction(owners, key);
    }
    let Owners { accounts, topology, queues, clients, env, .. } = owners;
    topology.remove_vhost(&vhost, &mut env.batch);
    accounts.remove_vhost(vhost.key, &mut env.batch);
    for queue in queues.remove_vhost(vhost.key, env) {
        clients.cancel_consumers_of(queue);
    }
    Ok(())
}

pub fn put_policy(
    owners: &mut Owners,
    user: &User,
    vhost: &str,
    tier: Tier,
    definition: &PolicyDefinition,
) -> Result<bool, Halt> {
    let vhost = lookup::vhost(owners, user, vhost, Tag::Administrator)?;
    let policy = Policy::new(tier, definition.clone()).map_err(|problem| {
        Error::new(Fault::BadRequest, format!("the {} cannot be used: {problem}", tier.noun()))
    })?;
    owners.env.batch.require_room_to_declare(1)?;
    if let Some(notice) = definition.notice() {
        log::info!("policy {:?}: {notice}", definition.name);
    }
    let old = owners.topology.put_policy(&vhost, policy, None, &mut owners.env.batch);
    let is_new = old.is_none();
    policies::change_one(owners, vhost.key, old.into_iter().chain([definition.clone()]).collect());
    Ok(is_new)
}

pub fn delete_policy(
    owners: &mut Owners,
    user: &User,
    vhost: &str,
    tier: Tier,
    name: &str,
) -> Result<(), Halt> {
    let vhost = lookup::vhost(owners, user, vhost, Tag::Administrator)?.key;
    let old = owners.topology.remove_policy(vhost, tier, name, &mut owners.env.batch);
    let old = old.ok_or_else(|| Error::no_such(tier.noun(), name))?;
    policies::change_one(owners, vhost, vec![old]);
    Ok(())
}

pub fn put_parameter(owners: &mut Owners, parameter: &Parameter) -> Result<bool, Halt> {
    owners.env.batch.require_room_to_declare(1)?;
    Ok(owners.topology.put_parameter(parameter.clone(), None, &mut owners.env.batch))
}

pub fn delete_parameter(owners: &mut Owners, name: &str) -> Result<(), Halt> {
    match owners.topology.remove_parameter(name, &mut owners.env.batch) {
        true => Ok(()),
        false => Err(Error::no_such("parameter", name).into()),
    }
}

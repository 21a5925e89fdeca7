//! Users and their permissions. A `put` tells whether the thing is new.

use std::collections::BTreeSet;

use super::close;
use crate::access::{PasswordHash, Right, User};
use crate::broker::accounts::Resource;
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::model::{Error, Permission, TopicPermission, Vhost, VhostKey, is_reply_address};

pub(super) const LAST_ADMINISTRATOR: &str =
    "that would leave no administrator who can log in; add another one first";

/// If `changed` replaced the user of its name.
pub(super) fn would_leave_no_administrator(owners: &Owners, changed: &User) -> bool {
    let users = owners.accounts.users();
    !changed.can_administer() && users.would_lose_administrators(|name| name == changed.name)
}

/// What is `None` stays as it is.
pub fn put_user(
    owners: &mut Owners,
    name: &str,
    password: Option<&PasswordHash>,
    tags: Option<&[String]>,
) -> Result<bool, Halt> {
    owners.env.batch.require_room_to_declare(1)?;
    let old = owners.accounts.users().get(name);
    let password = password.or(old.as_ref().map(|old| &old.password)).cloned().unwrap_or_default();
    let tags = tags.or(old.as_ref().map(|old| &old.tags[..])).unwrap_or_default();
    let limits = old.as_ref().map(|old| old.limits.clone()).unwrap_or_default();
    let user = User { name: name.into(), password, tags: tags.into(), limits };
    if would_leave_no_administrator(owners, &user) {
        return Err(Error::precondition(LAST_ADMINISTRATOR).into());
    }
    owners.accounts.put_user(user, None, &mut owners.env.batch);
    Ok(old.is_none())
}

/// Closes their connections, and tells how many of them existed.
pub fn delete_users(owners: &mut Owners, names: &[String]) -> Result<usize, Halt> {
    let leaving: BTreeSet<_> = names.iter().map(String::as_str).collect();
    if owners.accounts.users().would_lose_administrators(|name| leaving.contains(name)) {
        return Err(Error::precondition(LAST_ADMINISTRATOR).into());
    }
    let mut count = 0;
    for name in names {
        count += usize::from(owners.accounts.has_user(name));
        for vhost in owners.accounts.remove_user(name, &mut owners.env.batch) {
            review_connections(owners, vhost, name);
        }
    }
    Ok(count)
}

/// The vhost in which the user is about to get a permission.
fn prepare_grant(owners: &Owners, vhost: &str, user: &str) -> Result<Vhost, Halt> {
    let vhost = owners.topology.vhost(vhost)?.clone();
    if !owners.accounts.has_user(user) {
        return Err(Error::no_such("user", user).into());
    }
    owners.env.batch.require_room_to_declare(1).map(|()| vhost)
}

pub fn put_permission(
    owners: &mut Owners,
    vhost: &str,
    permission: &Permission,
) -> Result<bool, Halt> {
    let (vhost, user) = (prepare_grant(owners, vhost, &permission.user)?, &permission.user);
    let is_new = owners.accounts.grant(vhost.key, user).is_none();
    owners.accounts.put_grant(&vhost, permission.clone(), None, &mut owners.env.batch);
    review_connections(owners, vhost.key, user);
    Ok(is_new)
}

pub fn delete_permission(owners: &mut Owners, vhost: &str, user: &str) -> Result<(), Halt> {
    let vhost = owners.topology.vhost(vhost)?.key;
    if !owners.accounts.revoke(vhost, user, &mut owners.env.batch) {
        return Err(Error::no_such("permission for the user", user).into());
    }
    review_connections(owners, vhost, user);
    Ok(())
}

/// Bindings that exist stay, whatever their keys.
pub fn put_topic_permission(
    owners: &mut Owners,
    vhost: &str,
    permission: &TopicPermission,
) -> Result<bool, Halt> {
    let vhost = prepare_grant(owners, vhost, &permission.user)?;
    let Owners { accounts, env, .. } = owners;
    let is_new = accounts.put_topic_permission(&vhost, permission.clone(), None, &mut env.batch)?;
    review_connections(owners, vhost.key, &permission.user);
    Ok(is_new)
}

/// For one exchange, or all.
pub fn delete_topic_permissions(
    owners: &mut Owners,
    vhost: &str,
    user: &str,
    exchange: Option<&str>,
) -> Result<(), Halt> {
    let vhost = owners.topology.vhost(vhost)?.key;
    if !owners.accounts.remove_topic_permissions(vhost, user, exchange, &mut owners.env.batch) {
        return Err(Error::no_such("topic permission for the user", user).into());
    }
    review_connections(owners, vhost, user);
    Ok(())
}

/// Brings the user's connections to this vhost in line with its permissions, which have changed.
pub(super) fn review_connections(owners: &mut Owners, vhost: VhostKey, user: &str) {
    let affected = owners.clients.connections();
    let affected = affected.filter(|(_, it)| it.actor.vhost.key == vhost && it.client.user == user);
    let affected: Vec<_> = affected.map(|(key, _)| key).collect();
    let Some(grant) = owners.accounts.grant(vhost, user).cloned() else {
        let reason = format!("user '{user}' no longer has access to this vhost");
        return close::force_close(owners, &affected, &reason);
    };
    for key in affected {
        owners.clients.set_grant(key, grant.clone());
        for channel in owners.clients[key].channels() {
            let Owners { queues, clients, .. } = &*owners;
            let consumers = clients[channel].state.consumers.values();
            let names = consumers.map(|&consumer| &queues[clients[consumer].queue].definition.name);
            let may_read =
                |name: &String| clients[key].actor.authorize(Right::Read, Resource::Queue(name));
            if let Err(error) = names.filter(|name| !is_reply_address(name)).try_for_each(may_read)
            {
                close::interrupt_channel(owners, channel, error);
            }
        }
    }
}

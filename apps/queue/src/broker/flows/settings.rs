//! The users, virtual hosts and definitions that the settings give. What has changed in the two lists
//! since the last start is applied, and nothing else, so that it does not undo what was done through the
//! API. A list or a key that the settings leave out stays as it was, so a start without it opens no door.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use plainsail::WaitError;
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::import::{self, Definitions, Findings, ImportMode};
use super::{accounts, vhosts};
use crate::access::{GUEST, Grant, PasswordHash, Tag, User};
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::model::documents::{Configured, Definition, Role};
use crate::model::{Permission, VhostDetails};
use crate::store::Id;

/// Passwords and roles, by name.
type Listed = BTreeMap<String, (String, Role)>;

/// A list is `None` if the settings do not mention it.
pub struct AccountSettings {
    pub vhosts: Option<Vec<String>>,
    pub users: Option<Listed>,
    pub password_cost: u8,
    /// A definitions file, with what reading it has found.
    pub definitions: Option<(Definitions, Findings)>,
}

/// Parks while it hashes passwords.
pub fn follow_settings(
    owners: &mut Owners,
    settings: AccountSettings,
    last: Option<(Id, Configured)>,
) -> io::Result<()> {
    let AccountSettings { vhosts, users, password_cost, definitions } = settings;
    let (is_first, has_list) = (last.is_none(), users.is_some());
    let (id, last) = last.unwrap_or_else(|| (owners.env.batch.new_id(), Configured::default()));
    let brings_users = definitions.as_ref().is_some_and(|(file, _)| !file.users.is_empty());
    let needs_guest = is_first && !brings_users && owners.accounts.users().all().is_empty();
    let users =
        users.or(needs_guest.then(|| [(GUEST.into(), (GUEST.into(), Role::default()))].into()));
    let vhosts = vhosts.or(is_first.then(|| vec!["/".into()]));
    let mut next = Configured { vhosts: vhosts.unwrap_or(last.vhosts.clone()), ..last.clone() };

    let mut newcomers = BTreeSet::new();
    if let Some(listed) = &users {
        newcomers = set_passwords(owners, listed, password_cost, &mut next)?;
        set_tags(owners, listed, &newcomers, &mut next);
        delete_unlisted(owners, listed, &mut next);
    }
    let is_listed = |name: &str| users.as_ref().is_none_or(|all| all.contains_key(name));
    let members: Vec<_> = next.users.keys().filter(|name| is_listed(name)).collect();
    set_permissions(owners, &members, &newcomers, [&last, &next]);
    let is_new = |file: &Definitions| file.file_hash.is_none_or(|hash| !last.files.contains(&hash));
    if let Some(mut file) = definitions.filter(|(file, _)| is_new(file)) {
        yield_to_settings(owners, &users.filter(|_| has_list).unwrap_or_default(), &mut file);
        let policies = keep_changed_policies(owners, &mut file.0, &last.policies);
        let file_hash = file.0.file_hash;
        match import_at_start(owners, file.0, file.1) {
            Ok(true) => {
                next.policies = policies;
                next.files.extend(file_hash);
            }
            Ok(false) => {}
            Err(error) if file_hash.is_some() && !is_first => log::error!("{error}"),
            Err(error) => return Err(error),
        }
    }
    if json!(next) != json!(last) {
        owners.env.batch.define(id, None, Definition::Configured(next));
        owners.env.batch.sync_point();
    }
    if !owners.accounts.users().all().iter().any(User::can_administer) {
        log::warn!("there is no administrator; add a new name to users in the settings");
    }
    Ok(())
}

/// Returns the users that are new to the server or to the list.
fn set_passwords(
    owners: &mut Owners,
    listed: &Listed,
    cost: u8,
    next: &mut Configured,
) -> Result<BTreeSet<String>, WaitError> {
    let mut newcomers = BTreeSet::new();
    for (name, (password, role)) in listed {
        let (recorded, old) = (next.users.get(name).cloned(), owners.accounts.users().get(name));
        // Checking the user's own copy of the hash also spares its first login the wait.
        let own =
            old.as_ref().map(|old| &old.password).filter(|own| Some(*own) == recorded.as_ref());
        let is_unchanged = own
            .or(recorded.as_ref())
            .map_or(Ok(false), |hash| hash.matches(password.as_bytes()))?;
        if is_unchanged {
            continue;
        }
        let password = match name == GUEST && password == GUEST {
            true => PasswordHash::fast(password)?,
            false => PasswordHash::slow(password, cost)?,
        };
        next.users.insert(name.clone(), password.clone());
        if old.is_none() || recorded.is_none() {
            newcomers.insert(name.clone());
        }
        let user = old.as_deref().cloned().unwrap_or_else(|| {
            let tags = role.tags.clone().or_else(|| next.roles.get(name)?.tags.clone());
            // An administrator could grant itself more than its `permissions`.
            let default = role.permissions.is_none().then(|| Tag::Administrator.names()[0].into());
            let tags = tags.unwrap_or_else(|| Vec::from_iter(default));
            User { name: name.clone(), tags, ..User::default() }
        });
        owners.accounts.put_user(User { password, ..user }, None, &mut owners.env.batch);
    }
    Ok(newcomers)
}

/// It also records the users' permissions, for `set_permissions`.
fn set_tags(
    owners: &mut Owners,
    listed: &Listed,
    newcomers: &BTreeSet<String>,
    next: &mut Configured,
) {
    let mut changed = Vec::new();
    for (name, (_, Role { tags, permissions })) in listed {
        let recorded = next.roles.entry(name.clone()).or_default();
        recorded.permissions = permissions.clone().or(recorded.permissions.take());
        if let (Some(tags), Some(old)) = (tags, owners.accounts.users().get(name))
            && (recorded.tags.as_ref() != Some(tags) || newcomers.contains(name))
        {
            changed.push(User { tags: tags.clone(), ..User::clone(&old) });
        }
    }
    // One user may be taking over from another.
    changed.sort_by_key(|user| !user.can_administer());
    for user in changed {
        if accounts::would_leave_no_administrator(owners, &user) {
            log::warn!("user {:?} keeps its tags, as it is the last administrator", user.name);
            continue;
        }
        next.roles.entry(user.name.clone()).or_default().tags = Some(user.tags.clone());
        owners.accounts.put_user(user, None, &mut owners.env.batch);
    }
}

fn delete_unlisted(owners: &mut Owners, listed: &Listed, next: &mut Configured) {
    next.users.retain(|name, _| {
        if listed.contains_key(name) {
            return true;
        }
        if accounts::delete_users(owners, std::slice::from_ref(name)).is_err() {
            log::warn!(
                "user {name:?} stays though the settings no longer list it, as it is the last administrator"
            );
            return true;
        }
        log::info!("user {name:?} is deleted, as the settings no longer list it");
        next.roles.remove(name);
        false
    });
}

/// It also creates the vhosts that are new to the list.
fn set_permissions(
    owners: &mut Owners,
    users: &[&String],
    newcomers: &BTreeSet<String>,
    [last, next]: [&Configured; 2],
) {
    for name in &next.vhosts {
        let is_new = !last.vhosts.contains(name);
        if is_new && owners.topology.vhost(name).is_err() {
            vhosts::set_vhost(owners, name, VhostDetails::default());
        }
        let Ok(vhost) = owners.topology.vhost(name).cloned() else { continue };
        for &user in users {
            let grant_in = |settings: &Configured| {
                let permissions =
                    settings.roles.get(user).and_then(|role| role.permissions.as_ref());
                permissions.map_or(Some(Grant::full()), |by_vhost| by_vhost.get(name).cloned())
            };
            let is_unchanged = !is_new
                && !newcomers.contains(user)
                && json!(grant_in(last)) == json!(grant_in(next));
            let Owners { accounts, env, .. } = owners;
            match grant_in(next) {
                _ if is_unchanged || !accounts.has_user(user) => {}
                Some(grant) => accounts.put_grant(
                    &vhost,
                    Permission { user: user.clone(), grant },
                    None,
                    &mut env.batch,
                ),
                None => _ = accounts.revoke(vhost.key, user, &mut env.batch),
            }
        }
    }
}

/// The settings have the last word on the users that they list. Otherwise a file that was exported once
/// would bring back an old password at every start.
fn yield_to_settings(
    owners: &Owners,
    listed: &Listed,
    (file, findings): &mut (Definitions, Findings),
) {
    file.users.retain_mut(|user| {
        if !listed.contains_key(&user.name) {
            return true;
        }
        let name = &user.name;
        findings.notices.push(format!("user {name:?} stays as the settings have it"));
        let Some(own) = owners.accounts.users().get(name) else { return false };
        (user.password, user.tags) = (own.password.clone(), own.tags.clone());
        true
    });
    let is_gone = |name: &String| listed.contains_key(name) && !owners.accounts.has_user(name);
    let has_own =
        |name: &String| listed.get(name).is_some_and(|(_, role)| role.permissions.is_some());
    file.permissions.retain(|it| !is_gone(&it.thing.user) && !has_own(&it.thing.user));
    file.topic_permissions.retain(|it| !is_gone(&it.thing.user));
}

/// Leaves out those that were `applied` before, as putting an old limit back would drop a backlog.
/// Returns the hashes of all.
fn keep_changed_policies(
    owners: &Owners,
    file: &mut Definitions,
    applied: &BTreeSet<u64>,
) -> BTreeSet<u64> {
    let mut hashes = BTreeSet::new();
    for (tier, policies) in
        [&mut file.policies, &mut file.operator_policies].into_iter().enumerate()
    {
        policies.retain(|policy| {
            let hash = xxh3_64(json!([tier, policy]).to_string().as_bytes());
            hashes.insert(hash);
            !applied.contains(&hash) || owners.topology.vhost(&policy.vhost).is_err()
        });
    }
    hashes
}

/// Tells whether the file is imported.
fn import_at_start(
    owners: &mut Owners,
    mut wanted: Definitions,
    mut findings: Findings,
) -> io::Result<bool> {
    match import::import(owners, &mut wanted, &mut findings, ImportMode::AtStart) {
        Ok(findings) if ImportMode::AtStart.goes_ahead(&findings) => findings.log(),
        Ok(Findings { problems, .. }) => {
            let text = format!(
                "cannot import the file of `definitions`; mend these: {}",
                problems.join("; ")
            );
            return Err(io::Error::other(text));
        }
        // Only a server that runs can be drained.
        Err(Halt::Failed(error)) => {
            log::error!("the definitions are not imported: {error}");
            return Ok(false);
        }
        Err(Halt::Wait(_)) => unreachable!("an import at the start waits for nothing"),
    }
    Ok(true)
}

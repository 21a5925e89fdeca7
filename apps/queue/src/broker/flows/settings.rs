//! The users and virtual hosts that the settings list. What has changed in those lists since the last
//! start is applied, and nothing else, so that it does not undo what was done through the API.

use std::collections::{BTreeMap, BTreeSet};

use plainsail::WaitError;

use super::{accounts, vhosts};
use crate::access::{GUEST, Grant, PasswordHash, Tag, User};
use crate::broker::owners::Owners;
use crate::model::documents::{Configured, Definition};
use crate::model::{Permission, VhostDetails};
use crate::store::Id;

/// A list is `None` if the settings do not mention it.
pub struct AccountSettings {
    pub vhosts: Option<Vec<String>>,
    pub passwords: Option<BTreeMap<String, String>>,
    pub password_cost: u8,
}

/// A list that the settings leave out stays as it was, so a start without them opens no door.
/// Parks while it hashes passwords.
pub fn follow_settings(
    owners: &mut Owners,
    settings: AccountSettings,
    last: Option<(Id, Configured)>,
) -> Result<(), WaitError> {
    let is_first = last.is_none();
    let (id, last) = last.unwrap_or_else(|| (owners.env.batch.new_id(), Configured::default()));
    let guest = (is_first && owners.accounts.users().all().is_empty())
        .then(|| [(GUEST.into(), GUEST.into())].into());
    let passwords = settings.passwords.or(guest);
    let vhosts = settings.vhosts.or(is_first.then(|| vec!["/".into()]));
    let mut next = Configured { vhosts: vhosts.unwrap_or(last.vhosts.clone()), ..last.clone() };
    let mut has_changed = is_first || next.vhosts != last.vhosts;
    let mut newcomers = BTreeSet::new();

    for (name, password) in passwords.iter().flatten() {
        let (recorded, old) = (last.users.get(name), owners.accounts.users().get(name));
        let is_unchanged = recorded.map_or(Ok(false), |hash| hash.matches(password.as_bytes()))?;
        let is_public = name == GUEST && password == GUEST;
        if is_unchanged && (is_public || recorded.is_some_and(PasswordHash::is_slow)) {
            continue;
        }
        let password = match is_public {
            true => PasswordHash::fast(password)?,
            false => PasswordHash::slow(password, settings.password_cost)?,
        };
        next.users.insert(name.clone(), password.clone());
        has_changed = true;
        // A fast hash is replaced only if it is still the user's.
        if is_unchanged && old.as_ref().map(|old| &old.password) != recorded {
            continue;
        }
        if old.is_none() || recorded.is_none() {
            newcomers.insert(name.clone());
        }
        let administrator = || vec![Tag::Administrator.names()[0].into()];
        let tags = old.map_or_else(administrator, |old| old.tags.clone());
        let user = User { name: name.clone(), password, tags };
        owners.accounts.put_user(user, None, &mut owners.env.batch);
    }
    let is_unlisted =
        |name: &&String| passwords.as_ref().is_some_and(|all| !all.contains_key(*name));
    for name in last.users.keys().filter(is_unlisted) {
        if accounts::delete_users(owners, std::slice::from_ref(name)).is_err() {
            log::warn!(
                "user {name:?} stays though the settings no longer list it, as it is the last administrator"
            );
            continue;
        }
        log::info!("user {name:?} is deleted, as the settings no longer list it");
        next.users.remove(name);
        has_changed = true;
    }
    for name in &next.vhosts {
        let is_new = !last.vhosts.contains(name);
        if is_new && owners.topology.vhost(name).is_err() {
            vhosts::set_vhost(owners, name, VhostDetails::default());
        }
        let Ok(vhost) = owners.topology.vhost(name).cloned() else { continue };
        for user in next.users.keys().filter(|user| is_new || newcomers.contains(*user)) {
            if owners.accounts.has_user(user) && !is_unlisted(&user) {
                let permission = Permission { user: user.clone(), grant: Grant::full() };
                owners.accounts.put_grant(&vhost, permission, None, &mut owners.env.batch);
            }
        }
    }
    if has_changed {
        owners.env.batch.define(id, None, Definition::Configured(next));
        owners.env.batch.sync_point();
    }
    if !owners.accounts.users().all().iter().any(User::can_administer) {
        log::warn!("there is no administrator; add a new name to users in the settings");
    }
    Ok(())
}

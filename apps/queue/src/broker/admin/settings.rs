//! The users and virtual hosts that the settings list. What has changed in those lists since the last
//! start is applied, and nothing else, so that it does not undo what was done through the API.

use std::collections::{BTreeMap, BTreeSet};

use plainsail::WaitError;
use serde::{Deserialize, Serialize};

use super::{Permission, VhostDetails};
use crate::access::{GUEST, Grant, PasswordHash, Tag, User};
use crate::broker::Broker;
use crate::broker::definitions::Definition;
use crate::store::Id;

/// The lists as they were last applied.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::broker) struct Configured {
    users: BTreeMap<String, PasswordHash>,
    vhosts: Vec<String>,
}

impl Broker {
    /// A list that the settings leave out stays as it was, so a start without them opens no door.
    /// Parks while it hashes passwords.
    pub(in crate::broker) fn follow_settings(
        &mut self,
        last: Option<(Id, Configured)>,
    ) -> Result<(), WaitError> {
        let is_first = last.is_none();
        let (id, last) =
            last.unwrap_or_else(|| (self.holdings.store.new_id(), Configured::default()));
        let guest =
            (is_first && self.user_ids.is_empty()).then(|| [(GUEST.into(), GUEST.into())].into());
        let passwords = self.settings.passwords.take().or(guest);
        let vhosts = self.settings.vhosts.take().or(is_first.then(|| vec!["/".into()]));
        let mut next = Configured { vhosts: vhosts.unwrap_or(last.vhosts.clone()), ..last.clone() };
        let mut has_changed = is_first || next.vhosts != last.vhosts;
        let mut newcomers = BTreeSet::new();

        for (name, password) in passwords.iter().flatten() {
            let (recorded, old) = (last.users.get(name), self.users.get(name));
            let is_unchanged =
                recorded.map_or(Ok(false), |hash| hash.matches(password.as_bytes()))?;
            let is_public = name == GUEST && password == GUEST;
            if is_unchanged && (is_public || recorded.is_some_and(PasswordHash::is_slow)) {
                continue;
            }
            let password = match is_public {
                true => PasswordHash::fast(password)?,
                false => PasswordHash::slow(password, self.settings.password_cost)?,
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
            self.set_user(User { name: name.clone(), password, tags });
        }
        let is_unlisted =
            |name: &&String| passwords.as_ref().is_some_and(|all| !all.contains_key(*name));
        for name in last.users.keys().filter(is_unlisted) {
            if self.delete_users(std::slice::from_ref(name)).is_err() {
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
            if is_new && self.vhost_named(name).is_err() {
                self.set_vhost(name, VhostDetails::default());
            }
            let Ok(vhost) = self.vhost_named(name) else { continue };
            for user in next.users.keys().filter(|user| is_new || newcomers.contains(*user)) {
                if self.user_ids.contains_key(user) && !is_unlisted(&user) {
                    let permission = Permission { user: user.clone(), grant: Grant::full() };
                    self.set_permission(vhost, permission);
                }
            }
        }
        if has_changed {
            self.store_definition(id, None, Definition::Configured(next));
        }
        if !self.users.all().iter().any(User::can_administer) {
            log::warn!("there is no administrator; add a new name to users in the settings");
        }
        Ok(())
    }
}

//! Users, virtual hosts, permissions and policies. A `put` tells whether the thing is new.

use serde::{Deserialize, Serialize};

use crate::access::{Grant, PasswordHash, User};
use crate::broker::definitions::Definition;
use crate::broker::policies::{Policy, PolicyDefinition};
use crate::broker::{Broker, Error, Fault, Halt, Kind, Origin, Refusal, Vhost};
use crate::store::Id;

pub(super) const LAST_ADMINISTRATOR: &str =
    "that would leave no administrator who can log in; add another one first";

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct VhostDetails {
    pub description: String,
    pub tags: Vec<String>,
    /// For durable queues that ask for no type.
    pub default_queue_type: Kind,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub protected_from_deletion: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Permission {
    pub user: String,
    #[serde(flatten)]
    pub grant: Grant,
}

#[derive(Clone, Serialize)]
pub(crate) struct InVhost<T> {
    pub vhost: String,
    #[serde(flatten)]
    pub thing: T,
}

impl Broker {
    /// A change is a new document, so the one that it replaces has to go.
    fn forget_replaced(&mut self, old: Option<Id>) {
        old.into_iter().for_each(|old| self.forget_definition(old));
    }

    fn store_new(&mut self, vhost: Option<usize>, definition: Definition) -> Id {
        let id = self.holdings.store.new_id();
        self.store_definition(id, vhost, definition);
        id
    }

    pub(in crate::broker) fn add_user(&mut self, id: Id, user: User) {
        let old = self.user_ids.insert(user.name.clone(), id);
        self.forget_replaced(old);
        self.users.insert(user);
    }

    pub(super) fn set_user(&mut self, user: User) {
        let id = self.store_new(None, Definition::User(user.clone()));
        self.add_user(id, user);
    }

    /// What is `None` stays as it is.
    pub(crate) fn put_user(
        &mut self,
        name: &str,
        password: Option<&PasswordHash>,
        tags: Option<&[String]>,
    ) -> Result<bool, Halt> {
        self.require_room_for_definitions(1)?;
        let old = self.users.get(name);
        let password = password.or(old.as_ref().map(|old| &old.password));
        let password = password.cloned().unwrap_or_default();
        let tags = tags.or(old.as_ref().map(|old| &old.tags[..])).unwrap_or_default();
        let user = User { name: name.into(), password, tags: tags.into() };
        if !user.can_administer() && self.users.would_lose_administrators(|other| other == name) {
            return Err(Refusal::Conflict(LAST_ADMINISTRATOR.into()).into());
        }
        self.set_user(user);
        Ok(old.is_none())
    }

    /// Closes their connections, and tells how many of them existed.
    pub(crate) fn delete_users(&mut self, names: &[String]) -> Result<usize, Halt> {
        if self.users.would_lose_administrators(|name| names.iter().any(|other| other == name)) {
            return Err(Refusal::Conflict(LAST_ADMINISTRATOR.into()).into());
        }
        let count = self.user_ids.len();
        for name in names {
            let Some(id) = self.user_ids.remove(name) else { continue };
            self.forget_definition(id);
            self.users.remove(name);
            (0..self.vhosts.len()).for_each(|vhost| _ = self.revoke(vhost, name));
        }
        Ok(count - self.user_ids.len())
    }

    pub(in crate::broker) fn find_or_add_vhost(&mut self, name: &str) -> usize {
        self.vhost_named(name).unwrap_or_else(|_| {
            let vhost = self.vhosts.len();
            self.vhosts.push(Vhost { name: name.into(), ..Vhost::default() });
            self.vhosts_by_name.insert(name.into(), vhost);
            self.add_standard_exchanges(vhost);
            vhost
        })
    }

    pub(in crate::broker) fn add_vhost_details(
        &mut self,
        id: Id,
        vhost: usize,
        details: VhostDetails,
    ) {
        self.vhosts[vhost].details = details;
        let old = self.vhosts[vhost].id.replace(id);
        self.forget_replaced(old);
    }

    /// It keeps its protection from deletion, if it has that.
    pub(super) fn set_vhost(&mut self, name: &str, mut details: VhostDetails) -> usize {
        let vhost = self.find_or_add_vhost(name);
        details.protected_from_deletion |= self.vhosts[vhost].details.protected_from_deletion;
        let id = self.store_new(Some(vhost), Definition::VhostDetails(details.clone()));
        self.add_vhost_details(id, vhost, details);
        vhost
    }

    pub(crate) fn protect_vhost(&mut self, name: &str, is_protected: bool) -> Result<(), Halt> {
        let vhost = self.vhost_named(name)?;
        self.require_room_for_definitions(1)?;
        self.vhosts[vhost].details.protected_from_deletion = is_protected;
        self.set_vhost(name, self.vhosts[vhost].details.clone());
        Ok(())
    }

    /// As in RabbitMQ, whoever creates one gets every permission in it.
    pub(crate) fn put_vhost(&mut self, name: &str, details: &VhostDetails) -> Result<bool, Halt> {
        self.require_room_for_definitions(1)?;
        let (is_new, user) = (self.vhost_named(name).is_err(), self.calls.user.name.clone());
        let vhost = self.set_vhost(name, details.clone());
        if is_new && self.user_ids.contains_key(&user) {
            self.set_permission(vhost, Permission { user, grant: Grant::full() });
        }
        Ok(is_new)
    }

    /// With all that is in it.
    pub(crate) fn delete_vhost(&mut self, name: &str) -> Result<(), Halt> {
        let vhost = self.vhost_named(name)?;
        if self.vhosts[vhost].details.protected_from_deletion {
            return Err(Refusal::Conflict(format!(
                "vhost {name:?} is protected from deletion; `plainsail-queue vhost unprotect` lifts that"
            ))
            .into());
        }
        let closure = Error::new(Fault::Forced, format!("vhost '{name}' is deleted"));
        let links = self.links.iter().filter(|(_, link)| link.vhost == vhost);
        for key in links.map(|(key, _)| key).collect::<Vec<_>>() {
            self.fail_link(key, 0, Origin::default(), &closure);
        }
        for key in self.vhosts[vhost].transactions.values().copied().collect::<Vec<_>>() {
            self.remove_transaction(key);
        }
        for key in self.exchanges_of(vhost) {
            if self.exchanges.contains_key(key) {
                let bindings = self.remove_exchange(key);
                self.remove_bindings(bindings);
            }
        }
        let queues = self.queues.iter().filter(|(_, queue)| queue.vhost == vhost);
        queues
            .map(|(key, _)| key)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|key| self.remove_queue(key));

        let emptied = Vhost { name: name.into(), ..Vhost::default() };
        let Vhost { id, grants, policies, .. } =
            std::mem::replace(&mut self.vhosts[vhost], emptied);
        let ids =
            grants.values().map(|grant| grant.0).chain(policies.values().map(|policy| policy.0));
        ids.chain(id).for_each(|id| self.forget_definition(id));
        self.vhosts_by_name.remove(name);
        Ok(())
    }

    pub(in crate::broker) fn add_permission(
        &mut self,
        id: Id,
        vhost: usize,
        permission: Permission,
    ) {
        let Permission { user, grant } = permission;
        let old = self.vhosts[vhost].grants.insert(user, (id, grant.into()));
        self.forget_replaced(old.map(|(old, _)| old));
    }

    /// The caller has to review the user's links afterwards.
    pub(super) fn set_permission(&mut self, vhost: usize, permission: Permission) {
        let id = self.store_new(Some(vhost), Definition::Permission(permission.clone()));
        self.add_permission(id, vhost, permission);
    }

    pub(crate) fn put_permission(
        &mut self,
        vhost: &str,
        permission: &Permission,
    ) -> Result<bool, Halt> {
        let vhost = self.vhost_named(vhost)?;
        if !self.user_ids.contains_key(&permission.user) {
            return Err(Refusal::NoSuch("user", permission.user.clone()).into());
        }
        self.require_room_for_definitions(1)?;
        let is_new = !self.vhosts[vhost].grants.contains_key(&permission.user);
        self.set_permission(vhost, permission.clone());
        self.review_links(vhost, &permission.user);
        Ok(is_new)
    }

    fn revoke(&mut self, vhost: usize, user: &str) -> Option<()> {
        let (id, _) = self.vhosts[vhost].grants.remove(user)?;
        self.forget_definition(id);
        self.review_links(vhost, user);
        Some(())
    }

    pub(crate) fn delete_permission(&mut self, vhost: &str, user: &str) -> Result<(), Halt> {
        let revoked = self.revoke(self.vhost_named(vhost)?, user);
        Ok(revoked.ok_or_else(|| Refusal::NoSuch("permission for the user", user.into()))?)
    }

    pub(crate) fn permissions(&self, only: Option<&str>) -> Result<Vec<InVhost<Permission>>, Halt> {
        Ok(self.gather(only, |vhost| {
            let grants = self.vhosts[vhost].grants.iter();
            grants.map(|(user, (_, grant))| Permission {
                user: user.clone(),
                grant: Grant::clone(grant),
            })
        })?)
    }

    /// The caller has to apply the vhost's policies afterwards.
    pub(in crate::broker) fn add_policy(&mut self, id: Id, vhost: usize, policy: Policy) {
        let old = self.vhosts[vhost].policies.insert(policy.definition.name.clone(), (id, policy));
        self.forget_replaced(old.map(|(old, _)| old));
    }

    pub(super) fn set_policy(&mut self, vhost: usize, policy: Policy) {
        let id = self.store_new(Some(vhost), Definition::Policy(policy.definition.clone()));
        self.add_policy(id, vhost, policy);
    }

    pub(crate) fn put_policy(
        &mut self,
        vhost: &str,
        definition: &PolicyDefinition,
    ) -> Result<bool, Halt> {
        let vhost = self.governed_vhost(vhost)?;
        let policy = Policy::new(definition.clone())
            .map_err(|problem| Refusal::Invalid(format!("the policy cannot be used: {problem}")))?;
        self.require_room_for_definitions(1)?;
        let is_new = !self.vhosts[vhost].policies.contains_key(&definition.name);
        if let Some(notice) = definition.notice() {
            log::info!("policy {:?}: {notice}", definition.name);
        }
        self.set_policy(vhost, policy);
        self.apply_policies(vhost);
        Ok(is_new)
    }

    pub(crate) fn delete_policy(&mut self, vhost: &str, name: &str) -> Result<(), Halt> {
        let vhost = self.governed_vhost(vhost)?;
        let removed = self.vhosts[vhost].policies.remove(name);
        self.forget_definition(removed.ok_or_else(|| Refusal::NoSuch("policy", name.into()))?.0);
        self.apply_policies(vhost);
        Ok(())
    }

    pub(crate) fn policies(
        &self,
        only: Option<&str>,
    ) -> Result<Vec<InVhost<PolicyDefinition>>, Halt> {
        Ok(self.gather(only, |vhost| {
            self.vhosts[vhost].policies.values().map(|(_, policy)| policy.definition.clone())
        })?)
    }

    pub(super) fn gather<T, Things: IntoIterator<Item = T>>(
        &self,
        only: Option<&str>,
        things_of: impl Fn(usize) -> Things,
    ) -> Result<Vec<InVhost<T>>, Refusal> {
        let label = |vhost: usize| {
            let name = &self.vhosts[vhost].name;
            things_of(vhost).into_iter().map(|thing| InVhost { vhost: name.clone(), thing })
        };
        Ok(self.visible_vhosts(only)?.into_iter().flat_map(label).collect())
    }
}

//! Users and their permissions, and the one check of a right.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::env::Batch;
use crate::access::{DEFAULT_EXCHANGE, Grant, Right, User, Users};
use crate::model::documents::Definition;
use crate::model::{ConnectionKey, Error, Permission, Vhost, VhostKey};
use crate::store::Id;

#[derive(Clone, Copy)]
pub enum Resource<'a> {
    Queue(&'a str),
    Exchange(&'a str),
    Transaction(&'a str),
}

/// Who asks for an operation, and in which vhost.
#[derive(Clone)]
pub struct Actor {
    pub user: Arc<str>,
    pub vhost: Vhost,
    pub grant: Arc<Grant>,
    /// `None` for a call.
    pub connection: Option<ConnectionKey>,
    /// An import has checked for room once, so that it cannot stop half-way.
    pub is_import: bool,
}

impl Actor {
    pub fn importing_into(vhost: &Vhost) -> Actor {
        let (user, grant) = (Arc::default(), Grant::full().into());
        Actor { user, vhost: vhost.clone(), grant, connection: None, is_import: true }
    }

    pub fn authorize(&self, right: Right, resource: Resource<'_>) -> Result<(), Error> {
        let (kind, name) = match resource {
            Resource::Queue(name) => ("queue", name),
            Resource::Exchange("") => ("exchange", DEFAULT_EXCHANGE),
            Resource::Exchange(name) => ("exchange", name),
            Resource::Transaction(name) => ("transaction", name),
        };
        if self.grant.allows(right, name) {
            return Ok(());
        }
        let (what, user) = (self.vhost.describe(kind, name), &self.user);
        Err(Error::access_refused(format!("{right} access to {what} refused for user '{user}'")))
    }

    /// Whoever may write to the default exchange can reach any queue over AMQP, and so by a push too.
    pub fn authorize_push(&self, queue: &str) -> Result<(), Error> {
        self.authorize(Right::Write, Resource::Queue(queue))
            .or_else(|error| self.authorize(Right::Write, Resource::Exchange("")).or(Err(error)))
    }
}

/// A `put` takes the id of the thing's document if it has one, and otherwise stores one.
#[derive(Default)]
pub struct Accounts {
    users: Users,
    user_ids: BTreeMap<String, Id>,
    /// By vhost and user.
    grants: BTreeMap<VhostKey, BTreeMap<String, (Id, Arc<Grant>)>>,
}

impl Accounts {
    pub fn users(&self) -> &Users {
        &self.users
    }

    pub fn has_user(&self, name: &str) -> bool {
        self.user_ids.contains_key(name)
    }

    pub fn put_user(&mut self, user: User, id: Option<Id>, batch: &mut Batch) {
        let id = id.unwrap_or_else(|| batch.declare(None, Definition::User(user.clone())));
        batch.undeclare(self.user_ids.insert(user.name.clone(), id));
        self.users.insert(user);
    }

    /// Returns the vhosts in which it had permissions.
    pub fn remove_user(&mut self, name: &str, batch: &mut Batch) -> Vec<VhostKey> {
        batch.undeclare(self.user_ids.remove(name));
        self.users.remove(name);
        let mut vhosts: Vec<_> = self.grants.keys().copied().collect();
        vhosts.retain(|&vhost| self.revoke(vhost, name, batch));
        vhosts
    }

    pub fn grant(&self, vhost: VhostKey, user: &str) -> Option<&Arc<Grant>> {
        Some(&self.grants.get(&vhost)?.get(user)?.1)
    }

    /// Fails if the user has no permissions in the vhost.
    pub fn actor(&self, user: &str, vhost: &Vhost) -> Result<Actor, Error> {
        let grant = self.grant(vhost.key, user).cloned().ok_or_else(|| {
            let name = &vhost.name;
            Error::access_refused(format!("access to vhost '{name}' refused for user '{user}'"))
        })?;
        let (user, vhost) = (user.into(), vhost.clone());
        Ok(Actor { user, vhost, grant, connection: None, is_import: false })
    }

    pub fn permissions(&self, vhost: VhostKey) -> impl Iterator<Item = Permission> {
        let grants = self.grants.get(&vhost).into_iter().flatten();
        grants.map(|(user, (_, grant))| Permission { user: user.clone(), grant: (**grant).clone() })
    }

    pub fn put_grant(&mut self, vhost: &Vhost, to: Permission, id: Option<Id>, batch: &mut Batch) {
        let id =
            id.unwrap_or_else(|| batch.declare(Some(vhost), Definition::Permission(to.clone())));
        let old = self.grants.entry(vhost.key).or_default().insert(to.user, (id, to.grant.into()));
        batch.undeclare(old.map(|(id, _)| id));
    }

    /// Tells whether there was a grant.
    pub fn revoke(&mut self, vhost: VhostKey, user: &str, batch: &mut Batch) -> bool {
        let removed = self.grants.get_mut(&vhost).and_then(|grants| grants.remove(user));
        removed.map(|(id, _)| batch.undeclare([id])).is_some()
    }

    pub fn remove_vhost(&mut self, vhost: VhostKey, batch: &mut Batch) {
        batch
            .undeclare(self.grants.remove(&vhost).unwrap_or_default().into_values().map(|it| it.0));
    }

    pub fn check_invariants(&self) {
        let names = self.users.all().into_iter().map(|user| user.name);
        assert!(names.eq(self.user_ids.keys().cloned()), "the users and their documents differ");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::testing::{vhost, with_env};

    #[test]
    fn a_removed_user_leaves_no_grant_and_no_document() {
        with_env(|env, _| {
            let (mut accounts, vhost, batch) = (Accounts::default(), vhost(), &mut env.batch);
            let pattern = |text: &str| text.to_owned().try_into().unwrap();
            let grant =
                Grant { configure: pattern(""), write: pattern("^amq"), read: pattern("^q$") };
            for _ in 0..2 {
                accounts.put_user(User { name: "ann".into(), ..User::default() }, None, batch);
                let permission = Permission { user: "ann".into(), grant: grant.clone() };
                accounts.put_grant(&vhost, permission, None, batch);
            }
            assert_eq!(batch.definitions().count(), 2);

            let actor = accounts.actor("ann", &vhost).unwrap();
            let may = |right| actor.authorize(right, Resource::Queue("q")).is_ok();
            assert_eq!(
                [Right::Configure, Right::Write, Right::Read].map(may),
                [false, false, true]
            );
            assert!(actor.authorize_push("q").is_ok());

            assert_eq!(accounts.remove_user("ann", batch), [vhost.key]);
            assert!(accounts.actor("ann", &vhost).is_err() && batch.definitions().count() == 0);
        });
    }
}

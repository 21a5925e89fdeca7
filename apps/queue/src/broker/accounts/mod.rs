//! Users, their permissions and what they use, and the one check of a right.

mod usage;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use usage::{Churn, Usage, Use};

use super::env::Batch;
use crate::access::{DEFAULT_EXCHANGE, Grant, Right, User, Users, audit};
use crate::model::documents::Definition;
use crate::model::{ConnectionKey, Error, Permission, TopicPermission, Vhost, VhostKey};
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

    /// An import is logged as a whole instead.
    pub fn log_change(&self, change: std::fmt::Arguments<'_>) {
        if !self.is_import {
            let (user, vhost) = (&*self.user, &*self.vhost.name);
            audit!(user, vhost; "{change}");
        }
    }

    /// Has a place of its own in the code, so that a flood of other changes cannot crowd it out.
    pub fn log_removal(&self, removal: std::fmt::Arguments<'_>) {
        let (user, vhost) = (&*self.user, &*self.vhost.name);
        audit!(user, vhost; "{removal}");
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

    /// For a routing key on a topic exchange: to publish with it, or to bind with it. `None` asks for
    /// every key.
    pub fn authorize_topic(
        &self,
        right: Right,
        exchange: &str,
        key: Option<&[u8]>,
    ) -> Result<(), Error> {
        let Some(keys) = self.grant.topics.get(exchange).map(|it| it.keys(right)) else {
            return Ok(());
        };
        let key = key.map(String::from_utf8_lossy);
        if keys.is_everything() || key.as_ref().is_some_and(|key| keys.matches(key)) {
            return Ok(());
        }
        let topic = key.map_or("all topics".into(), |key| format!("topic '{key}'"));
        let (what, user) = (self.vhost.describe("exchange", exchange), &self.user);
        Err(Error::access_refused(format!(
            "{right} access to {topic} in {what} refused for user '{user}'"
        )))
    }

    /// Whoever may write to the default exchange can reach any queue over AMQP, and so by a push too.
    pub fn authorize_push(&self, queue: &str) -> Result<(), Error> {
        self.authorize(Right::Write, Resource::Queue(queue))
            .or_else(|error| self.authorize(Right::Write, Resource::Exchange("")).or(Err(error)))
    }
}

/// What one user has been given in one vhost.
#[derive(Default)]
struct Member {
    /// Of its permission. Without one it is shut out, and its topic permissions wait for the next.
    id: Option<Id>,
    grant: Arc<Grant>,
    /// By exchange.
    topics: BTreeMap<String, (Id, TopicPermission)>,
}

impl Member {
    fn into_ids(self) -> impl Iterator<Item = Id> {
        self.topics.into_values().map(|(id, _)| id).chain(self.id)
    }
}

/// A `put` takes the id of the thing's document if it has one, and otherwise stores one.
#[derive(Default)]
pub struct Accounts {
    users: Users,
    user_ids: BTreeMap<String, Id>,
    /// By vhost and user.
    members: BTreeMap<VhostKey, BTreeMap<String, Member>>,
    pub usage: Usage,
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
        let mut vhosts = Vec::new();
        for (&vhost, members) in &mut self.members {
            if let Some(member) = members.remove(name) {
                batch.undeclare(member.into_ids());
                vhosts.push(vhost);
            }
        }
        vhosts
    }

    pub fn grant(&self, vhost: VhostKey, user: &str) -> Option<&Arc<Grant>> {
        let member = self.members.get(&vhost)?.get(user)?;
        member.id.map(|_| &member.grant)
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

    fn members(&self, vhost: VhostKey) -> impl Iterator<Item = (&String, &Member)> {
        self.members.get(&vhost).into_iter().flatten()
    }

    fn member(&mut self, vhost: VhostKey, user: &str) -> &mut Member {
        self.members.entry(vhost).or_default().entry(user.into()).or_default()
    }

    pub fn permissions(&self, vhost: VhostKey) -> impl Iterator<Item = Permission> {
        let admitted = self.members(vhost).filter(|(_, member)| member.id.is_some());
        admitted.map(|(user, it)| Permission { user: user.clone(), grant: Grant::clone(&it.grant) })
    }

    pub fn topic_permissions(&self, vhost: VhostKey) -> impl Iterator<Item = TopicPermission> {
        self.members(vhost).flat_map(|(_, member)| member.topics.values()).map(|it| it.1.clone())
    }

    pub fn put_grant(&mut self, vhost: &Vhost, to: Permission, id: Option<Id>, batch: &mut Batch) {
        let id =
            id.unwrap_or_else(|| batch.declare(Some(vhost), Definition::Permission(to.clone())));
        let member = self.member(vhost.key, &to.user);
        member.grant = Arc::new(Grant { topics: member.grant.topics.clone(), ..to.grant });
        batch.undeclare(member.id.replace(id));
    }

    /// Tells whether there was a grant.
    pub fn revoke(&mut self, vhost: VhostKey, user: &str, batch: &mut Batch) -> bool {
        let id = self.members.get_mut(&vhost).and_then(|members| members.get_mut(user)?.id.take());
        batch.undeclare(id);
        id.is_some()
    }

    /// Tells whether it is the user's first for that exchange.
    pub fn put_topic_permission(
        &mut self,
        vhost: &Vhost,
        permission: TopicPermission,
        id: Option<Id>,
        batch: &mut Batch,
    ) -> Result<bool, Error> {
        let (grant, exchange) = (permission.compile(&vhost.name)?, permission.exchange.clone());
        let document = Definition::TopicPermission(permission.clone());
        let id = id.unwrap_or_else(|| batch.declare(Some(vhost), document));
        let member = self.member(vhost.key, &permission.user);
        Arc::make_mut(&mut member.grant).topics.insert(exchange.clone(), grant);
        let old = member.topics.insert(exchange, (id, permission)).map(|(id, _)| id);
        batch.undeclare(old);
        Ok(old.is_none())
    }

    /// For one exchange or all. Tells whether there were any.
    pub fn remove_topic_permissions(
        &mut self,
        vhost: VhostKey,
        user: &str,
        only: Option<&str>,
        batch: &mut Batch,
    ) -> bool {
        let member = self.members.get_mut(&vhost).and_then(|members| members.get_mut(user));
        let Some(Member { grant, topics, .. }) = member else { return false };
        let (count, is_chosen) = (topics.len(), |name: &str| only.is_none_or(|only| only == name));
        batch.undeclare(topics.extract_if(.., |name, _| is_chosen(name)).map(|(_, (id, _))| id));
        Arc::make_mut(grant).topics.retain(|name, _| !is_chosen(name));
        topics.len() < count
    }

    pub fn remove_vhost(&mut self, vhost: VhostKey, batch: &mut Batch) {
        let members = self.members.remove(&vhost).unwrap_or_default();
        batch.undeclare(members.into_values().flat_map(Member::into_ids));
        self.usage.remove_vhost(vhost);
    }

    pub fn check_invariants(&self) {
        let names = self.users.all().into_iter().map(|user| user.name);
        assert!(names.eq(self.user_ids.keys().cloned()), "the users and their documents differ");
        for Member { grant, topics, .. } in self.members.values().flat_map(BTreeMap::values) {
            assert!(grant.topics.keys().eq(topics.keys()));
        }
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
            let grant = Grant { write: pattern("^amq"), read: pattern("^q$"), ..Grant::default() };
            let [user, exchange, write, read] = ["ann", "x", "^{username}$", ""].map(String::from);
            let topics = TopicPermission { user, exchange, write, read };
            for _ in 0..2 {
                accounts.put_user(User { name: "ann".into(), ..User::default() }, None, batch);
                accounts.put_topic_permission(&vhost, topics.clone(), None, batch).unwrap();
                let permission = Permission { user: "ann".into(), grant: grant.clone() };
                accounts.put_grant(&vhost, permission, None, batch);
            }
            assert_eq!(batch.definitions().count(), 3);

            let actor = accounts.actor("ann", &vhost).unwrap();
            let may = |right| actor.authorize(right, Resource::Queue("q")).is_ok();
            assert_eq!(
                [Right::Configure, Right::Write, Right::Read].map(may),
                [false, false, true]
            );
            assert!(actor.authorize_push("q").is_ok());
            let may_write = |key: Option<&str>| {
                actor.authorize_topic(Right::Write, "x", key.map(str::as_bytes)).is_ok()
            };
            assert_eq!([Some("ann"), Some("bob"), None].map(may_write), [true, false, false]);

            assert_eq!(accounts.remove_user("ann", batch), [vhost.key]);
            assert!(accounts.actor("ann", &vhost).is_err() && batch.definitions().count() == 0);
        });
    }
}

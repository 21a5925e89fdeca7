//! What users and virtual hosts have of the things that can be limited.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Actor;
use crate::access::Limit;
use crate::model::VhostKey;

/// How many of one kind of thing have come and gone since the start.
#[derive(Clone, Copy, Default)]
pub struct Churn {
    pub opened: u64,
    pub closed: u64,
}

/// One thing, and whom it counts against.
pub struct Use<'a> {
    kind: Limit,
    vhost: VhostKey,
    user: Option<&'a Arc<str>>,
}

impl<'a> Use<'a> {
    pub fn by(actor: &'a Actor, kind: Limit) -> Use<'a> {
        Use { kind, vhost: actor.vhost.key, user: Some(&actor.user) }
    }

    pub fn queue_in(vhost: VhostKey) -> Use<'a> {
        Use { kind: Limit::Queues, vhost, user: None }
    }
}

/// A count that falls to 0 is removed, so nothing stays of a user or a vhost that is gone.
#[derive(Default)]
pub struct Usage {
    by_user: BTreeMap<(Arc<str>, Limit), u64>,
    by_vhost: BTreeMap<(VhostKey, Limit), u64>,
    churn: [Churn; 3],
    /// Of queues, those that found one included.
    declarations: u64,
}

fn decrement<Key: Ord>(counts: &mut BTreeMap<Key, u64>, key: Key) {
    let count = counts.get_mut(&key).expect("it has been counted");
    *count -= 1;
    if *count == 0 {
        counts.remove(&key);
    }
}

impl Usage {
    pub fn of_user(&self, user: &Arc<str>, kind: Limit) -> u64 {
        self.by_user.get(&(user.clone(), kind)).copied().unwrap_or(0)
    }

    pub fn of_vhost(&self, vhost: VhostKey, kind: Limit) -> u64 {
        self.by_vhost.get(&(vhost, kind)).copied().unwrap_or(0)
    }

    pub fn churn(&self, kind: Limit) -> Churn {
        self.churn[kind as usize]
    }

    pub fn declarations(&self) -> u64 {
        self.declarations
    }

    pub fn count_declaration(&mut self) {
        self.declarations += 1;
    }

    pub fn add(&mut self, Use { kind, vhost, user }: Use<'_>) {
        self.churn[kind as usize].opened += 1;
        *self.by_vhost.entry((vhost, kind)).or_default() += 1;
        if let Some(user) = user {
            *self.by_user.entry((user.clone(), kind)).or_default() += 1;
        }
    }

    pub fn remove(&mut self, Use { kind, vhost, user }: Use<'_>) {
        self.churn[kind as usize].closed += 1;
        decrement(&mut self.by_vhost, (vhost, kind));
        if let Some(user) = user {
            decrement(&mut self.by_user, (user.clone(), kind));
        }
    }

    /// Its queues go at once. Its connections and channels are removed as they close.
    pub(super) fn remove_vhost(&mut self, vhost: VhostKey) {
        let count = self.by_vhost.remove(&(vhost, Limit::Queues)).unwrap_or(0);
        self.churn[Limit::Queues as usize].closed += count;
    }

    pub fn check_invariants<'a>(&self, all: impl Iterator<Item = Use<'a>>) {
        let mut counted = Usage::default();
        all.for_each(|thing| counted.add(thing));
        assert!(counted.by_user == self.by_user && counted.by_vhost == self.by_vhost);
    }
}

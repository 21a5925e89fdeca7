//! Who may log in, and what each user may do. The model is RabbitMQ's.

mod grants;
mod limits;
mod logins;
mod passwords;
mod tokens;
mod verdicts;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

pub(crate) use grants::{DEFAULT_EXCHANGE, Grant, Pattern, Right, TopicGrant};
pub(crate) use limits::{Limit, Limits};
pub(crate) use logins::{Attempt, Denial, Logins};
pub(crate) use passwords::{Algorithm, COSTS, PasswordHash};
pub(crate) use tokens::Tokens;

/// Everybody knows its password, so it works from loopback only.
pub(crate) const GUEST: &str = "guest";
const NAME_BYTES_MAX: usize = 255;

/// Logs who did what. Clients set such lines off, so each place in the code has a bounded rate.
macro_rules! audit {
    ($($line:tt)+) => { plainsail::log_limited!(burst: 1000, log::Level::Info, $($line)+) };
}

/// Likewise, for what was refused and why.
macro_rules! refused {
    ($($line:tt)+) => { plainsail::log_limited!(burst: 100, log::Level::Warn, $($line)+) };
}
pub(crate) use {audit, refused};

/// For a user, a vhost or anything in one.
pub(crate) fn check_name(what: &str, name: &str) -> Result<(), String> {
    match (1..=NAME_BYTES_MAX).contains(&name.len()) && !name.contains(['\0', '\r', '\n']) {
        true => Ok(()),
        false => Err(format!("the {what} has to have 1 to 255 bytes, and no NUL or line break")),
    }
}

/// What a user may do in the management API. Each tag includes those that it lists.
#[derive(Clone, Copy)]
pub(crate) enum Tag {
    Management,
    Policymaker,
    Monitoring,
    Administrator,
    /// May publish with any `user-id`.
    Impersonator,
}

impl Tag {
    /// Says so, if one of `tags` allows nothing. RabbitMQ lets people make up their own.
    pub fn find_unknown(tags: &[String]) -> Option<String> {
        let known = [Tag::Management.names(), Tag::Impersonator.names()].concat();
        let unknown = tags.iter().find(|tag| !known.contains(&tag.as_str()))?;
        Some(format!("the tag {unknown:?} allows nothing, as it is none of {}", known.join(", ")))
    }

    pub fn names(self) -> &'static [&'static str] {
        match self {
            Tag::Management => &["management", "policymaker", "monitoring", "administrator"],
            Tag::Policymaker => &["policymaker", "administrator"],
            Tag::Monitoring => &["monitoring", "administrator"],
            Tag::Administrator => &["administrator"],
            Tag::Impersonator => &["impersonator"],
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct User {
    pub name: String,
    #[serde(flatten)]
    pub password: PasswordHash,
    pub tags: Vec<String>,
    #[serde(default)]
    pub limits: Limits,
}

impl User {
    pub fn has(&self, tag: Tag) -> bool {
        self.tags.iter().any(|own| tag.names().contains(&own.as_str()))
    }

    /// An administrator with no password is none, as it cannot log in.
    pub fn can_administer(&self) -> bool {
        self.has(Tag::Administrator) && !self.password.is_empty()
    }
}

/// The broker writes these, and the front ends read them, so a login costs the broker nothing.
#[derive(Clone, Default)]
pub(crate) struct Users(Arc<RwLock<BTreeMap<String, Arc<User>>>>);

impl Users {
    pub fn get(&self, name: &str) -> Option<Arc<User>> {
        self.0.read().get(name).cloned()
    }

    pub fn all(&self) -> Vec<User> {
        self.0.read().values().map(|user| User::clone(user)).collect()
    }

    pub fn insert(&self, user: User) {
        self.0.write().insert(user.name.clone(), user.into());
    }

    pub fn remove(&self, name: &str) {
        self.0.write().remove(name);
    }

    /// Whether there is an administrator now, and would be none without the users that are leaving.
    pub fn would_lose_administrators(&self, is_leaving: impl Fn(&str) -> bool) -> bool {
        let users = self.0.read();
        let mut administrators = users.values().filter(|user| user.can_administer()).peekable();
        administrators.peek().is_some() && administrators.all(|user| is_leaving(&user.name))
    }
}

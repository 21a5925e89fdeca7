//! How much a user or a virtual host may have at once.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Limit {
    #[serde(rename = "max-connections")]
    Connections,
    #[serde(rename = "max-channels")]
    Channels,
    #[serde(rename = "max-queues")]
    Queues,
}

impl Limit {
    pub const OF_USERS: [Limit; 2] = [Limit::Connections, Limit::Channels];
    pub const OF_VHOSTS: [Limit; 2] = [Limit::Connections, Limit::Queues];

    /// Finds it among those that are `allowed` here.
    pub fn named(name: &str, allowed: [Limit; 2]) -> Result<Limit, String> {
        let found = serde_json::from_value(name.into()).ok().filter(|it| allowed.contains(it));
        found.ok_or_else(|| {
            format!("the limit {name:?} is not among {}", serde_json::json!(allowed))
        })
    }
}

/// A negative limit is none. It is kept all the same, as tools read back what they have set.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Limits(BTreeMap<Limit, i64>);

impl Limits {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn set(&mut self, limit: Limit, value: Option<i64>) {
        match value {
            Some(value) => self.0.insert(limit, value),
            None => self.0.remove(&limit),
        };
    }

    /// With those of `earlier` that these do not mention.
    pub fn over(self, earlier: &Limits) -> Limits {
        Limits(earlier.0.clone().into_iter().chain(self.0).collect())
    }

    /// The limit's value, if `count` leaves no room for one more.
    pub fn reached_by(&self, limit: Limit, count: u64) -> Option<u64> {
        u64::try_from(*self.0.get(&limit)?).ok().filter(|&most| count >= most)
    }
}

//! What an import brings, and what it finds wrong with that.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::access::{Limits, User};
use crate::model::arguments::{self, ALTERNATE_EXCHANGE};
use crate::model::rules::DEAD_LETTER_EXCHANGE;
use crate::model::*;

#[derive(Clone, Default)]
pub struct Definitions {
    pub users: Vec<User>,
    pub parameters: Vec<Parameter>,
    pub vhosts: Vec<InVhost<VhostDetails>>,
    pub vhost_limits: Vec<InVhost<Limits>>,
    pub permissions: Vec<InVhost<Permission>>,
    pub topic_permissions: Vec<InVhost<TopicPermission>>,
    pub policies: Vec<InVhost<PolicyDefinition>>,
    pub operator_policies: Vec<InVhost<PolicyDefinition>>,
    pub exchanges: Vec<InVhost<ExchangeDefinition>>,
    pub queues: Vec<InVhost<QueueDefinition>>,
    pub bindings: Vec<InVhost<BindingDefinition>>,
    /// Queues that are left out, and exchanges that lose a binding.
    pub dead_ends: BTreeSet<Stop>,
    /// Only for the file that a node of a cluster starts with. A broker begins at every change of leader,
    /// so such a file is imported once, and a problem in it must not stop each node in turn.
    pub file_hash: Option<u64>,
}

/// A place that a message can reach, by its vhost and its name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stop {
    Queue(String, String),
    Exchange(String, String),
}

#[derive(Clone, Default, Serialize)]
pub struct Findings {
    /// What cannot be imported.
    pub problems: Vec<String>,
    /// What is imported, and has no effect.
    pub notices: Vec<String>,
    /// The rest is not safe to import without one of the problems.
    pub is_blocked: bool,
    /// How many of the file's entries can be imported.
    pub accepted: usize,
}

impl Findings {
    /// Once the import has gone ahead.
    pub fn log(&self) {
        log::info!("imported {} definitions", self.accepted);
        self.notices.iter().for_each(|notice| log::info!("import: {notice}"));
        self.problems.iter().for_each(|problem| log::warn!("import skipped: {problem}"));
    }

    pub fn block(&mut self, problem: impl std::fmt::Display) {
        self.problems.push(format!("cannot be skipped: {problem}"));
        self.is_blocked = true;
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum ImportMode {
    OnlyCheck,
    AllOrNothing,
    WhatIsSound,
    /// Like `AllOrNothing`, but a queue or an exchange that exists with another definition only gets a
    /// notice. A client may have made it since the last start, and that must not keep the server down.
    AtStart,
}

impl ImportMode {
    pub fn goes_ahead(self, findings: &Findings) -> bool {
        match self {
            ImportMode::OnlyCheck => false,
            ImportMode::AllOrNothing | ImportMode::AtStart => findings.problems.is_empty(),
            ImportMode::WhatIsSound => !findings.is_blocked,
        }
    }
}

impl Definitions {
    pub(super) fn len(&self) -> usize {
        let accounts = self.users.len() + self.permissions.len() + self.topic_permissions.len();
        let settings = self.parameters.len() + self.vhosts.len() + self.vhost_limits.len();
        let policies = self.policies.len() + self.operator_policies.len();
        accounts
            + settings
            + policies
            + self.exchanges.len()
            + self.queues.len()
            + self.bindings.len()
    }

    /// Where its dead letters and unroutable messages go, and the exchanges that pass them on.
    pub(super) fn safety_net(&self) -> BTreeSet<Stop> {
        let named = |table, key| arguments::text_of(table, key).ok().flatten();
        // Each is a vhost, an exchange and a routing key.
        let mut outlets = Vec::new();
        for InVhost { vhost, thing: QueueDefinition { arguments, .. } } in &self.queues {
            let key = named(arguments, "x-dead-letter-routing-key");
            outlets.push((vhost, named(arguments, DEAD_LETTER_EXCHANGE), key));
        }
        for InVhost { vhost, thing } in &self.exchanges {
            outlets.push((vhost, named(&thing.arguments, ALTERNATE_EXCHANGE), None));
        }
        for InVhost { vhost, thing } in &self.policies {
            let named = |key| thing.definition.get(key).and_then(|name| name.as_str());
            outlets.push((vhost, named("dead-letter-exchange"), named("dead-letter-routing-key")));
            outlets.push((vhost, named(ALTERNATE_EXCHANGE), None));
        }
        let mut onward = BTreeMap::<_, Vec<_>>::new();
        for InVhost { vhost, thing } in &self.bindings {
            if let DestinationName::Exchange(next) = &thing.destination {
                onward.entry((vhost, &*thing.source)).or_default().push((
                    vhost,
                    Some(&**next),
                    None,
                ));
            }
        }
        let mut net = BTreeSet::new();
        while let Some((vhost, exchange, key)) = outlets.pop() {
            let key = key.filter(|_| exchange.is_none_or(str::is_empty));
            net.extend(key.map(|key| Stop::Queue(vhost.clone(), key.into())));
            if let Some(exchange) = exchange {
                net.insert(Stop::Exchange(vhost.clone(), exchange.into()));
                outlets.extend(onward.remove(&(vhost, exchange)).unwrap_or_default());
            }
        }
        net
    }
}

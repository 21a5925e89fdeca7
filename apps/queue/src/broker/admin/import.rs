//! Exporting definitions, and importing them: all are checked first, and then added in one batch.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::accounts::LAST_ADMINISTRATOR;
use super::{BindingInfo, InVhost, Permission, VhostDetails};
use crate::access::{Grant, Right, User};
use crate::broker::arguments::{self, ALTERNATE_EXCHANGE, Comparison};
use crate::broker::policies::{Policy, PolicyDefinition};
use crate::broker::routing::Destination;
use crate::broker::rules::DEAD_LETTER_EXCHANGE;
use crate::broker::{
    BindingDefinition, Broker, DestinationName, Error, ExchangeDefinition, Halt, QueueDefinition,
    declarations, exchanges,
};

#[derive(Clone)]
pub(crate) struct Definitions<Binding = BindingDefinition> {
    pub users: Vec<User>,
    pub vhosts: Vec<InVhost<VhostDetails>>,
    pub permissions: Vec<InVhost<Permission>>,
    pub policies: Vec<InVhost<PolicyDefinition>>,
    pub exchanges: Vec<InVhost<ExchangeDefinition>>,
    pub queues: Vec<InVhost<QueueDefinition>>,
    pub bindings: Vec<InVhost<Binding>>,
    pub topic_limits: Vec<InVhost<TopicLimit>>,
    /// Queues that are left out, and exchanges that lose a binding.
    pub dead_ends: BTreeSet<Stop>,
}

/// A place that a message can reach, by its vhost and its name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stop {
    Queue(String, String),
    Exchange(String, String),
}

/// A right that a topic permission limits to some routing keys. It is withheld altogether.
#[derive(Clone)]
pub(crate) struct TopicLimit {
    pub user: String,
    pub right: Right,
    pub exchange: String,
}

#[derive(Clone, Default, Serialize)]
pub(crate) struct Findings {
    /// What cannot be imported.
    pub problems: Vec<String>,
    /// What is imported, and has no effect.
    pub notices: Vec<String>,
    /// The rest is not safe to import without one of the problems.
    pub is_blocked: bool,
}

impl Findings {
    pub fn block(&mut self, problem: impl std::fmt::Display) {
        self.problems.push(format!("cannot be skipped: {problem}"));
        self.is_blocked = true;
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ImportMode {
    OnlyCheck,
    AllOrNothing,
    WhatIsSound,
}

impl ImportMode {
    pub fn goes_ahead(self, findings: &Findings) -> bool {
        match self {
            ImportMode::OnlyCheck => false,
            ImportMode::AllOrNothing => findings.problems.is_empty(),
            ImportMode::WhatIsSound => !findings.is_blocked,
        }
    }
}

impl Definitions {
    /// Where its dead letters and unroutable messages go, and the exchanges that pass them on.
    fn safety_net(&self) -> BTreeSet<Stop> {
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

/// What would exist after the import, beside what does now.
#[derive(Default)]
struct Planned {
    users: BTreeSet<String>,
    vhosts: BTreeMap<String, VhostDetails>,
    exchanges: BTreeMap<(String, String), ExchangeDefinition>,
    queues: BTreeMap<(String, String), QueueDefinition>,
}

impl Broker {
    /// Exclusive queues are left out, as they go with their connections.
    pub(crate) fn export(&self, only: Option<&str>) -> Result<Definitions<BindingInfo>, Halt> {
        let is_shared = |key| self.queues[key].owner.is_none();
        let exchanges =
            |vhost| self.exchanges_of(vhost).into_iter().map(|key| &self.exchanges[key]);
        Ok(Definitions {
            users: self.users.all(),
            vhosts: self.gather(only, |vhost| [self.vhosts[vhost].details.clone()])?,
            permissions: self.permissions(only)?,
            policies: self.policies(only)?,
            exchanges: self.gather(only, |vhost| {
                let definitions = exchanges(vhost).map(|exchange| exchange.definition.clone());
                definitions.filter(|definition| !definition.name.starts_with("amq."))
            })?,
            queues: self.gather(only, |vhost| {
                let keys = self.queues_of(vhost).into_iter().filter(|&key| is_shared(key));
                keys.map(|key| self.queues[key].definition.clone())
            })?,
            bindings: self.gather(only, |vhost| {
                let bindings = exchanges(vhost).flat_map(|exchange| &exchange.outgoing);
                bindings
                    .filter(|(identity, _)| !matches!(identity.0, Destination::Queue(key) if !is_shared(key)))
                    .map(|(_, id)| self.binding_info(id))
            })?,
            topic_limits: Vec::new(),
            dead_ends: BTreeSet::new(),
        })
    }

    /// Adds to the `findings` of reading the file, and returns them.
    pub(crate) fn import(
        &mut self,
        mut wanted: Definitions,
        mut findings: Findings,
        mode: ImportMode,
    ) -> Result<Findings, Halt> {
        self.sift(&mut wanted, &mut findings);
        if !mode.goes_ahead(&findings) {
            return Ok(findings);
        }
        self.withhold_limited_rights(&mut wanted);
        let Definitions {
            users, vhosts, permissions, policies, exchanges, queues, bindings, ..
        } = wanted;
        let accounts = users.len() + vhosts.len() + permissions.len() + policies.len();
        self.require_room_for_definitions(
            accounts + exchanges.len() + queues.len() + bindings.len(),
        )?;
        users.into_iter().for_each(|user| self.set_user(user));
        vhosts.into_iter().for_each(|InVhost { vhost, thing }| _ = self.set_vhost(&vhost, thing));
        let mut regranted = BTreeSet::new();
        for InVhost { vhost, thing } in permissions {
            let vhost = self.vhost_named(&vhost)?;
            regranted.insert((vhost, thing.user.clone()));
            self.set_permission(vhost, thing);
        }
        let mut governed = BTreeSet::new();
        for InVhost { vhost, thing } in policies {
            let vhost = self.vhost_named(&vhost)?;
            self.set_policy(vhost, Policy::new(thing).expect("it has been checked"));
            governed.insert(vhost);
        }
        governed.into_iter().for_each(|vhost| self.apply_policies(vhost));
        for InVhost { vhost, thing } in exchanges {
            let vhost = self.vhost_named(&vhost)?;
            if !self.check_exchange(vhost, &thing)? {
                self.create_exchange(vhost, &thing)?;
            }
        }
        for InVhost { vhost, thing } in queues {
            self.find_or_create_queue(self.vhost_named(&vhost)?, None, &thing)?;
        }
        for InVhost { vhost, thing } in bindings {
            self.create_binding(self.vhost_named(&vhost)?, thing)?;
        }
        regranted.into_iter().for_each(|(vhost, user)| self.review_links(vhost, &user));
        Ok(findings)
    }

    /// Narrows the permissions that `wanted` has, or else those that exist.
    fn withhold_limited_rights(&self, wanted: &mut Definitions) {
        let mut limits = BTreeMap::<_, Vec<_>>::new();
        for InVhost { vhost, thing } in &wanted.topic_limits {
            limits.entry((vhost.clone(), thing.user.clone())).or_default().push(thing);
        }
        let existing = limits.keys().filter_map(|(vhost, user)| {
            let (_, grant) = self.vhosts[self.vhost_named(vhost).ok()?].grants.get(user)?;
            let thing = Permission { user: user.clone(), grant: Grant::clone(grant) };
            Some(InVhost { vhost: vhost.clone(), thing })
        });
        // In front, so that the file's own replace them.
        wanted.permissions.splice(..0, existing);
        for InVhost { vhost, thing: Permission { user, grant } } in &mut wanted.permissions {
            let Some(limits) = limits.get(&(vhost.clone(), user.clone())) else { continue };
            let exchanges = |right| {
                limits
                    .iter()
                    .filter(move |limit| limit.right == right)
                    .map(|limit| &*limit.exchange)
            };
            grant.write = grant.write.without(exchanges(Right::Write));
            grant.read = grant.read.without(exchanges(Right::Read));
        }
    }

    /// Takes out of `wanted` whatever would fail.
    fn sift(&self, wanted: &mut Definitions, findings: &mut Findings) {
        // Of two entries with one name, the later counts.
        let users: BTreeMap<_, _> = wanted.users.iter().map(|user| (&*user.name, user)).collect();
        if !users.values().any(|user| user.can_administer())
            && self.users.would_lose_administrators(|name| users.contains_key(name))
        {
            findings.block(format!("users: {LAST_ADMINISTRATOR}"));
        }
        let (problems, mut plan) = (&mut findings.problems, Planned::default());
        plan.users.extend(wanted.users.iter().map(|user| user.name.clone()));
        plan.vhosts.extend(wanted.vhosts.iter().map(|it| (it.vhost.clone(), it.thing.clone())));
        let mut keep = |what: String,
                        vhost: &str,
                        check: &dyn Fn(&mut Planned) -> Result<(), Error>| {
            let checked = match plan.vhosts.contains_key(vhost) || self.vhost_named(vhost).is_ok() {
                true => check(&mut plan),
                false => Err(Error::precondition("there is no such vhost")),
            };
            checked
                .map_err(|error| {
                    problems.push(format!("{what} in vhost {vhost:?}: {}", error.text))
                })
                .is_ok()
        };
        wanted.permissions.retain(|InVhost { vhost, thing: Permission { user, .. } }| {
            keep(format!("permission for {user:?}"), vhost, &|plan| {
                let exists = plan.users.contains(user) || self.user_ids.contains_key(user);
                exists.then_some(()).ok_or_else(|| Error::precondition("there is no such user"))
            })
        });
        wanted.policies.retain(|InVhost { vhost, thing }| {
            let check =
                |_: &mut _| Policy::new(thing.clone()).map(drop).map_err(Error::precondition);
            keep(format!("policy {:?}", thing.name), vhost, &check)
        });
        wanted.exchanges.retain(|InVhost { vhost, thing }| {
            keep(format!("exchange {:?}", thing.name), vhost, &|plan| {
                self.plan_exchange(plan, vhost, thing)
            })
        });
        wanted.queues.retain(|InVhost { vhost, thing }| {
            let what = format!("queue {:?}", thing.name);
            let is_sound = keep(what, vhost, &|plan| self.plan_queue(plan, vhost, thing));
            wanted
                .dead_ends
                .extend((!is_sound).then(|| Stop::Queue(vhost.clone(), thing.name.clone())));
            is_sound
        });
        wanted.bindings.retain(|InVhost { vhost, thing }| {
            let (DestinationName::Queue(to) | DestinationName::Exchange(to)) = &thing.destination;
            let what = format!("binding from {:?} to {to:?}", thing.source);
            let is_sound = keep(what, vhost, &|plan| self.plan_binding(plan, vhost, thing));
            wanted
                .dead_ends
                .extend((!is_sound).then(|| Stop::Exchange(vhost.clone(), thing.source.clone())));
            is_sound
        });
        let exists = |vhost, name: &str| {
            self.vhost_named(vhost).is_ok_and(|at| self.queue_named(at, name.as_bytes()).is_ok())
        };
        for stop in wanted.safety_net().intersection(&wanted.dead_ends) {
            let (kind, vhost, name) = match stop {
                Stop::Queue(vhost, name) if exists(vhost, name) => continue,
                Stop::Queue(vhost, name) => ("queue", vhost, name),
                Stop::Exchange(vhost, name) => ("a binding from exchange", vhost, name),
            };
            findings.block(format!(
                "dead or unroutable messages would vanish without {kind} {name:?} in vhost {vhost:?}"
            ));
        }
    }

    fn future_exchange(
        &self,
        plan: &Planned,
        vhost: &str,
        name: &str,
    ) -> Result<ExchangeDefinition, Error> {
        exchanges::refuse_default(name)?;
        let existing =
            self.vhost_named(vhost).ok().and_then(|at| self.exchange(at, name.as_bytes()).ok());
        (existing.map(|key| self.exchanges[key].definition.clone()))
            .or_else(|| plan.exchanges.get(&(vhost.into(), name.into())).cloned())
            .or_else(|| exchanges::standard().find(|standard| standard.name == name))
            .ok_or_else(|| Error::not_found("exchange", name.as_bytes(), vhost))
    }

    fn plan_exchange(
        &self,
        plan: &mut Planned,
        vhost: &str,
        wanted: &ExchangeDefinition,
    ) -> Result<(), Error> {
        exchanges::refuse_default(&wanted.name)?;
        exchanges::router_for(wanted)?;
        if let Ok(current) = self.future_exchange(plan, vhost, &wanted.name) {
            return exchanges::compare(
                &Comparison("the exchange of that name".into()),
                wanted,
                &current,
            );
        }
        if wanted.name.starts_with("amq.") {
            return Err(Error::reserved_name("exchange", &wanted.name));
        }
        plan.exchanges.insert((vhost.into(), wanted.name.clone()), wanted.clone());
        Ok(())
    }

    /// A name that a broker has generated is welcome here, though it starts with `amq.`.
    fn plan_queue(
        &self,
        plan: &mut Planned,
        vhost: &str,
        wanted: &QueueDefinition,
    ) -> Result<(), Error> {
        if wanted.name.starts_with("amq.") && !wanted.name.starts_with("amq.gen-") {
            return Err(Error::reserved_name("queue", &wanted.name));
        }
        let index = self.vhost_named(vhost).ok();
        let details = plan.vhosts.get(vhost).or(index.map(|index| &self.vhosts[index].details));
        let usual = details.expect("the vhost has been found").default_queue_type;
        let existing = index.and_then(|index| self.queue_named(index, wanted.name.as_bytes()).ok());
        let current = match (existing, plan.queues.entry((vhost.into(), wanted.name.clone()))) {
            (Some(key), _) => self.check_owner(key, None).map(|()| &self.queues[key].definition)?,
            (None, Entry::Occupied(planned)) => planned.into_mut(),
            (None, Entry::Vacant(place)) => {
                let definition = wanted.of_kind(usual);
                return declarations::rules_for(&definition).map(|_| _ = place.insert(definition));
            }
        };
        declarations::compare(&Comparison("the queue of that name".into()), wanted, current, usual)
    }

    fn plan_binding(
        &self,
        plan: &Planned,
        vhost: &str,
        wanted: &BindingDefinition,
    ) -> Result<(), Error> {
        let source = self.future_exchange(plan, vhost, &wanted.source)?;
        exchanges::router_for(&source)?.check(&wanted.arguments)?;
        match &wanted.destination {
            DestinationName::Exchange(name) => self.future_exchange(plan, vhost, name).map(drop),
            DestinationName::Queue(name)
                if plan.queues.contains_key(&(vhost.into(), name.clone())) =>
            {
                Ok(())
            }
            DestinationName::Queue(name) => {
                let found =
                    self.vhost_named(vhost).and_then(|at| self.queue_named(at, name.as_bytes()));
                self.check_owner(
                    found.map_err(|_| Error::not_found("queue", name.as_bytes(), vhost))?,
                    None,
                )
            }
        }
    }
}

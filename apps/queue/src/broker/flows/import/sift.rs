//! Finding what an import would fail on, before anything changes.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Arguments;

use super::definitions::{Definitions, Findings, ImportMode, Stop};
use crate::broker::flows::accounts::LAST_ADMINISTRATOR;
use crate::broker::flows::declare::check_queue_name;
use crate::broker::owners::Owners;
use crate::broker::queues::Queue;
use crate::broker::topology::{
    check_exchange, compare_exchanges, refuse_default, standard_exchanges,
};
use crate::model::arguments::Comparison;
use crate::model::*;

/// What would exist after the import, beside what does now.
#[derive(Default)]
struct Planned {
    users: BTreeSet<String>,
    vhosts: BTreeMap<String, VhostDetails>,
    exchanges: BTreeMap<(String, String), ExchangeDefinition>,
    queues: BTreeMap<(String, String), QueueDefinition>,
}

/// Takes out of `wanted` whatever would fail.
pub fn sift(owners: &Owners, wanted: &mut Definitions, findings: &mut Findings, mode: ImportMode) {
    // Of two entries with one name, the later counts.
    let users: BTreeMap<_, _> = wanted.users.iter().map(|user| (&*user.name, user)).collect();
    if !users.values().any(|user| user.can_administer())
        && owners.accounts.users().would_lose_administrators(|name| users.contains_key(name))
    {
        findings.block(format!("users: {LAST_ADMINISTRATOR}"));
    }
    if mode == ImportMode::AtStart {
        yield_to_existing(owners, wanted, &mut findings.notices);
    }
    let (problems, mut plan) = (&mut findings.problems, Planned::default());
    plan.users.extend(wanted.users.iter().map(|user| user.name.clone()));
    plan.vhosts.extend(wanted.vhosts.iter().map(|it| (it.vhost.clone(), it.thing.clone())));
    let mut keep = |what: Arguments<'_>,
                    vhost: &str,
                    check: &dyn Fn(&mut Planned) -> Result<(), Error>| {
        let checked = match plan.vhosts.contains_key(vhost) || owners.topology.vhost(vhost).is_ok()
        {
            true => check(&mut plan),
            false => Err(Error::precondition("there is no such vhost")),
        };
        checked
            .map_err(|error| problems.push(format!("{what} in vhost {vhost:?}: {}", error.text)))
            .is_ok()
    };
    let find_user = |plan: &Planned, user: &str| {
        let exists = plan.users.contains(user) || owners.accounts.has_user(user);
        exists.then_some(()).ok_or_else(|| Error::precondition("there is no such user"))
    };
    wanted.permissions.retain(|InVhost { vhost, thing: Permission { user, .. } }| {
        keep(format_args!("permission for {user:?}"), vhost, &|plan| find_user(plan, user))
    });
    wanted.topic_permissions.retain(|InVhost { vhost, thing: TopicPermission { user, .. } }| {
        keep(format_args!("topic permission for {user:?}"), vhost, &|plan| find_user(plan, user))
    });
    wanted.vhost_limits.retain(|limits| keep(format_args!("limits"), &limits.vhost, &|_| Ok(())));
    for (tier, all) in
        [(Tier::Plain, &mut wanted.policies), (Tier::Operator, &mut wanted.operator_policies)]
    {
        all.retain(|InVhost { vhost, thing }| {
            let check =
                |_: &mut _| Policy::new(tier, thing.clone()).map(drop).map_err(Error::precondition);
            keep(format_args!("{} {:?}", tier.noun(), thing.name), vhost, &check)
        });
    }
    wanted.exchanges.retain(|InVhost { vhost, thing }| {
        keep(format_args!("exchange {:?}", thing.name), vhost, &|plan| {
            plan_exchange(owners, plan, vhost, thing)
        })
    });
    wanted.queues.retain(|InVhost { vhost, thing }| {
        let what = format_args!("queue {:?}", thing.name);
        let is_sound = keep(what, vhost, &|plan| plan_queue(owners, plan, vhost, thing));
        wanted
            .dead_ends
            .extend((!is_sound).then(|| Stop::Queue(vhost.clone(), thing.name.clone())));
        is_sound
    });
    wanted.bindings.retain(|InVhost { vhost, thing }| {
        let what =
            format_args!("binding from {:?} to {:?}", thing.source, thing.destination.name());
        let is_sound = keep(what, vhost, &|plan| plan_binding(owners, plan, vhost, thing));
        wanted
            .dead_ends
            .extend((!is_sound).then(|| Stop::Exchange(vhost.clone(), thing.source.clone())));
        is_sound
    });
    for stop in wanted.safety_net().intersection(&wanted.dead_ends) {
        let (kind, vhost, name) = match stop {
            Stop::Queue(vhost, name) if existing_queue(owners, vhost, name).is_some() => continue,
            Stop::Queue(vhost, name) => ("queue", vhost, name),
            Stop::Exchange(vhost, name) => ("a binding from exchange", vhost, name),
        };
        findings.block(format!(
            "dead or unroutable messages would vanish without {kind} {name:?} in vhost {vhost:?}"
        ));
    }
}

/// Takes out the queues and exchanges that exist, with a notice for each that differs.
fn yield_to_existing(owners: &Owners, wanted: &mut Definitions, notices: &mut Vec<String>) {
    let mut note = |kind: &str, vhost: &str, name: &str, compared: Result<(), Error>| {
        let describe =
            |error| format!("{kind} {name:?} in vhost {vhost:?} stays as it is: {error}");
        notices.extend(compared.err().map(describe));
    };
    let plan = &mut Planned::default();
    wanted.exchanges.retain(|InVhost { vhost, thing }| {
        let exists = future_exchange(owners, plan, vhost, &thing.name).is_ok();
        if exists {
            note("exchange", vhost, &thing.name, plan_exchange(owners, plan, vhost, thing));
        }
        !exists
    });
    wanted.queues.retain(|InVhost { vhost, thing }| {
        let exists = existing_queue(owners, vhost, &thing.name).is_some();
        if exists {
            note("queue", vhost, &thing.name, plan_queue(owners, plan, vhost, thing));
        }
        !exists
    });
}

fn future_exchange(
    owners: &Owners,
    plan: &Planned,
    vhost: &str,
    name: &str,
) -> Result<ExchangeDefinition, Error> {
    refuse_default(name)?;
    let existing = owners
        .topology
        .vhost(vhost)
        .ok()
        .and_then(|at| owners.topology.exchange(at, name.as_bytes()).ok());
    (existing.map(|key| owners.topology[key].definition.clone()))
        .or_else(|| plan.exchanges.get(&(vhost.into(), name.into())).cloned())
        .or_else(|| standard_exchanges().find(|standard| standard.name == name))
        .ok_or_else(|| Error::not_found("exchange", name.as_bytes(), vhost))
}

fn plan_exchange(
    owners: &Owners,
    plan: &mut Planned,
    vhost: &str,
    wanted: &ExchangeDefinition,
) -> Result<(), Error> {
    check_exchange(wanted)?;
    if let Ok(current) = future_exchange(owners, plan, vhost, &wanted.name) {
        return compare_exchanges(wanted, &current, Comparison("the exchange of that name".into()));
    }
    if wanted.name.starts_with("amq.") {
        return Err(Error::reserved_name("exchange", &wanted.name));
    }
    plan.exchanges.insert((vhost.into(), wanted.name.clone()), wanted.clone());
    Ok(())
}

fn existing_queue<'a>(owners: &'a Owners, vhost: &str, name: &str) -> Option<&'a Queue> {
    Some(
        &owners.queues
            [owners.queues.find(owners.topology.vhost(vhost).ok()?.key, name.as_bytes())?],
    )
}

fn plan_queue(
    owners: &Owners,
    plan: &mut Planned,
    vhost: &str,
    wanted: &QueueDefinition,
) -> Result<(), Error> {
    check_queue_name(&wanted.name, true)?;
    let details = match plan.vhosts.get(vhost) {
        Some(planned) => planned,
        None => owners.topology.details(owners.topology.vhost(vhost)?.key),
    };
    let (default_kind, place) = (details.default_queue_type, (vhost.into(), wanted.name.clone()));
    let current = match (existing_queue(owners, vhost, &wanted.name), plan.queues.entry(place)) {
        (Some(queue), _) => queue.check_owner(None).map(|()| &queue.definition)?,
        (None, Entry::Occupied(planned)) => planned.into_mut(),
        (None, Entry::Vacant(place)) => {
            let definition = wanted.with_default_kind(default_kind);
            return definition.rules().map(|_| _ = place.insert(definition));
        }
    };
    wanted.compare(current, default_kind, Comparison("the queue of that name".into()))
}

fn plan_binding(
    owners: &Owners,
    plan: &Planned,
    vhost: &str,
    wanted: &BindingDefinition,
) -> Result<(), Error> {
    let source = future_exchange(owners, plan, vhost, &wanted.source)?;
    check_exchange(&source)?.check(&wanted.key, &wanted.arguments)?;
    match &wanted.destination {
        DestinationName::Exchange(name) => future_exchange(owners, plan, vhost, name).map(drop),
        DestinationName::Queue(name) if plan.queues.contains_key(&(vhost.into(), name.clone())) => {
            Ok(())
        }
        DestinationName::Queue(name) => match existing_queue(owners, vhost, name) {
            Some(queue) => queue.check_owner(None),
            None => Err(Error::not_found("queue", name.as_bytes(), vhost)),
        },
    }
}

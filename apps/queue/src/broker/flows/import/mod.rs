//! Importing definitions: all are checked first, and then added together.

mod definitions;
mod sift;

use std::collections::BTreeSet;

use serde_json::json;

pub use definitions::{Definitions, Findings, ImportMode, Stop};

use super::{accounts, declare, policies, vhosts};
use crate::broker::accounts::Actor;
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::broker::topology::{Destination, Reach};
use crate::model::{InVhost, Policy, Tier, VhostDetails};

/// Adds to the `findings` of reading the file, and returns them. Both are used up unless it has to wait.
/// Its policies reach the queues that were there before over the next turns.
pub fn import(
    owners: &mut Owners,
    wanted: &mut Definitions,
    findings: &mut Findings,
    mode: ImportMode,
) -> Result<Findings, Halt> {
    sift::sift(owners, wanted, findings, mode);
    findings.accepted = wanted.len();
    if !mode.goes_ahead(findings) {
        return Ok(std::mem::take(findings));
    }
    match owners.env.batch.require_room_to_declare(wanted.len()) {
        // No loop runs yet that could end the wait, and no client competes for the memory.
        Err(Halt::Wait(_)) if mode == ImportMode::AtStart => {}
        room => room?,
    }

    let wanted = std::mem::take(wanted);
    for InVhost { vhost, thing } in wanted.vhosts {
        vhosts::set_vhost(owners, &vhost, thing);
    }
    for InVhost { vhost, thing: limits } in wanted.vhost_limits {
        let details = owners.topology.details(owners.topology.vhost(&vhost)?.key).clone();
        vhosts::set_vhost(owners, &vhost, VhostDetails { limits, ..details });
    }
    let Owners { accounts, topology, env, .. } = owners;
    for parameter in wanted.parameters {
        topology.put_parameter(parameter, None, &mut env.batch);
    }
    for mut user in wanted.users {
        if let Some(old) = accounts.users().get(&user.name) {
            user.limits = user.limits.over(&old.limits);
        }
        accounts.put_user(user, None, &mut env.batch);
    }
    let (mut regranted, mut governed) = (BTreeSet::new(), BTreeSet::new());
    for InVhost { vhost, thing } in wanted.permissions {
        let vhost = topology.vhost(&vhost)?;
        regranted.insert((vhost.key, thing.user.clone()));
        accounts.put_grant(vhost, thing, None, &mut env.batch);
    }
    for InVhost { vhost, thing } in wanted.topic_permissions {
        let vhost = topology.vhost(&vhost)?;
        regranted.insert((vhost.key, thing.user.clone()));
        accounts.put_topic_permission(vhost, thing, None, &mut env.batch)?;
    }
    for (tier, all) in [(Tier::Plain, wanted.policies), (Tier::Operator, wanted.operator_policies)]
    {
        for InVhost { vhost, thing } in all {
            let new = json!(thing);
            let (vhost, policy) = (topology.vhost(&vhost)?.clone(), Policy::new(tier, thing));
            let old =
                topology.put_policy(&vhost, policy.expect("it is sound"), None, &mut env.batch);
            if let Some(old) =
                old.map(|it| json!(it)).filter(|it| mode == ImportMode::AtStart && *it != new)
            {
                let (noun, vhost) = (tier.noun(), &*vhost.name);
                log::warn!(vhost; "the definitions file replaces the {noun} {old} by {new}");
            }
            governed.insert(vhost.key);
        }
    }
    if !governed.is_empty() {
        policies::begin_change(owners, Reach::Vhosts(governed));
    }
    if mode == ImportMode::AtStart {
        policies::finish_changes(owners);
    }

    let actor =
        |owners: &Owners, vhost: &str| owners.topology.vhost(vhost).map(Actor::importing_into);
    for InVhost { vhost, thing } in wanted.exchanges {
        declare::declare_exchange(owners, &actor(owners, &vhost)?, &thing)?;
    }
    let before_queues = owners.env.batch.new_id();
    for InVhost { vhost, thing } in wanted.queues {
        declare::declare_queue(owners, &actor(owners, &vhost)?, &thing)?;
    }
    let mut bound_anew = BTreeSet::new();
    for InVhost { vhost, thing } in wanted.bindings {
        let bound = declare::bind(owners, &actor(owners, &vhost)?, &thing)?;
        bound_anew.extend(bound.filter(|_| owners.topology.has_policy_changes()));
    }
    // The traffic that a new binding brings must not meet a limit that the file has lifted.
    for destination in bound_anew {
        match destination {
            Destination::Queue(key) if owners.queues[key].id > before_queues => {}
            Destination::Queue(key) => policies::apply_to_queue(owners, key),
            Destination::Exchange(_) => policies::finish_changes(owners),
        }
    }
    // Last, as a channel that is closed may take a queue along that the rest relies on.
    regranted.iter().for_each(|(vhost, user)| accounts::review_connections(owners, *vhost, user));
    Ok(std::mem::take(findings))
}

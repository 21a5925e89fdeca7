//! Importing definitions: all are checked first, and then added together.

mod definitions;
mod sift;

use std::collections::{BTreeMap, BTreeSet};

pub use definitions::{Definitions, Findings, ImportMode, Stop, TopicLimit};

use super::{accounts, declare, vhosts};
use crate::access::{Grant, Right};
use crate::broker::accounts::Actor;
use crate::broker::owners::Owners;
use crate::broker::port::Halt;
use crate::model::{InVhost, Permission, Policy};

/// Adds to the `findings` of reading the file, and returns them.
pub fn import(
    owners: &mut Owners,
    mut wanted: Definitions,
    mut findings: Findings,
    mode: ImportMode,
) -> Result<Findings, Halt> {
    sift::sift(owners, &mut wanted, &mut findings);
    if !mode.goes_ahead(&findings) {
        return Ok(findings);
    }
    withhold_limited_rights(owners, &mut wanted);
    let Definitions { users, vhosts, permissions, policies, exchanges, queues, bindings, .. } =
        wanted;
    let count = users.len() + vhosts.len() + permissions.len() + policies.len();
    owners
        .env
        .batch
        .require_room_to_declare(count + exchanges.len() + queues.len() + bindings.len())?;

    let actor =
        |owners: &Owners, vhost: &str| owners.topology.vhost(vhost).map(Actor::importing_into);
    for user in users {
        owners.accounts.put_user(user, None, &mut owners.env.batch);
    }
    for InVhost { vhost, thing } in vhosts {
        vhosts::set_vhost(owners, &vhost, thing);
    }
    let (mut regranted, mut governed) = (BTreeSet::new(), BTreeSet::new());
    for InVhost { vhost, thing } in permissions {
        let vhost = owners.topology.vhost(&vhost)?;
        regranted.insert((vhost.key, thing.user.clone()));
        owners.accounts.put_grant(vhost, thing, None, &mut owners.env.batch);
    }
    for InVhost { vhost, thing } in policies {
        let (vhost, policy) = (owners.topology.vhost(&vhost)?.clone(), Policy::new(thing));
        owners.topology.put_policy(
            &vhost,
            policy.expect("it is sound"),
            None,
            &mut owners.env.batch,
        );
        governed.insert(vhost.key);
    }
    governed.into_iter().for_each(|vhost| declare::apply_policies(owners, vhost));
    for InVhost { vhost, thing } in exchanges {
        declare::declare_exchange(owners, &actor(owners, &vhost)?, &thing)?;
    }
    for InVhost { vhost, thing } in queues {
        declare::declare_queue(owners, &actor(owners, &vhost)?, &thing)?;
    }
    for InVhost { vhost, thing } in bindings {
        declare::bind(owners, &actor(owners, &vhost)?, &thing)?;
    }
    // Last, as a channel that is closed may take a queue along that the rest relies on.
    regranted.iter().for_each(|(vhost, user)| accounts::review_connections(owners, *vhost, user));
    Ok(findings)
}

/// Narrows the permissions that `wanted` has, or else those that exist.
fn withhold_limited_rights(owners: &Owners, wanted: &mut Definitions) {
    let mut limits = BTreeMap::<_, Vec<_>>::new();
    for InVhost { vhost, thing } in &wanted.topic_limits {
        limits.entry((vhost.clone(), thing.user.clone())).or_default().push(thing);
    }
    let existing = limits.keys().filter_map(|(vhost, user)| {
        let grant = owners.accounts.grant(owners.topology.vhost(vhost).ok()?.key, user)?;
        let thing = Permission { user: user.clone(), grant: Grant::clone(grant) };
        Some(InVhost { vhost: vhost.clone(), thing })
    });
    // In front, so that the file's own replace them.
    wanted.permissions.splice(..0, existing);
    for InVhost { vhost, thing: Permission { user, grant } } in &mut wanted.permissions {
        let Some(limits) = limits.get(&(vhost.clone(), user.clone())) else { continue };
        let exchanges = |right| {
            limits.iter().filter(move |limit| limit.right == right).map(|limit| &*limit.exchange)
        };
        grant.write = grant.write.without(exchanges(Right::Write));
        grant.read = grant.read.without(exchanges(Right::Read));
    }
}

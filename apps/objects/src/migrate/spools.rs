//! Finding the spools that hold objects of a migration's source.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use plainsail::time;

use crate::backend::Embedded;
use crate::clock::{Clock, rfc3339};
use crate::shelf::Shelf;
use crate::shelf::format::SPOOL;
use crate::store::local::{LOCAL_FOLDER, Local, Site};
use crate::store::roster::{self, Member};
use crate::store::{Spool, UnlistedServer, binding, lease_token, unlisted_servers};

/// Three times what a server waits between its check-ins.
const PATIENCE: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Spools {
    /// Those that could be opened here.
    pub open: Vec<Spool>,
    /// The servers that may have others.
    pub out_of_reach: Vec<String>,
}

/// Parks.
pub fn has_spool(data: &Path) -> std::io::Result<bool> {
    Embedded::has_partition(&data.join(LOCAL_FOLDER), SPOOL)
}

/// Parks.
pub fn of_folder(data: &Path, clock: &Arc<dyn Clock>) -> anyhow::Result<Spools> {
    let mut spools = Spools::default();
    if has_spool(data)? {
        spools.open.push(Spool::open(Local::open(data, clock)?, u64::MAX)?);
    }
    Ok(spools)
}

/// Accounts for every object that a server of the database has acknowledged so far: it is in the
/// database or in an open spool, unless its server is named. `data` is one more folder to try. Parks.
pub fn of_database(shelf: &Shelf, name: &str, data: &Path) -> anyhow::Result<Spools> {
    let (mut spools, members) = (Spools::default(), roster::members(shelf)?);
    // Clones of a machine have one site, and nothing tells which of them this is.
    let is_here = |member: &Member| {
        Site::of(&member.data).is_ok_and(|site| site == member.site)
            && members.values().filter(|it| it.site == member.site).count() == 1
    };
    let mut folders: BTreeSet<PathBuf> =
        members.values().filter(|it| is_here(it)).map(|member| member.data.clone()).collect();
    if Site::of(data).is_ok_and(|site| members.values().all(|it| it.site != site || !is_here(it))) {
        folders.insert(data.into());
    }

    let (mut awaited, mut unlisted) = (members.clone(), unlisted_servers(shelf)?);
    for folder in folders {
        let is_its_server = |member: &Member| member.data == folder && is_here(member);
        let is_known = members.values().any(is_its_server);
        if is_known && !has_spool(&folder).unwrap_or(true) {
            awaited.retain(|_, member| !is_its_server(member));
            continue;
        }
        match Local::open(&folder, &shelf.clock) {
            Ok(local) => {
                awaited.remove(&roster::key_of(local.owner()?));
                let token = lease_token(&local)?;
                unlisted.retain(|server| Some(server.token) != token);
                if binding::other_database(&local, shelf, name)?.is_none() {
                    let spool = Spool::open(local, u64::MAX);
                    spools.open.push(spool.with_context(|| format!("the spool in {folder:?}"))?);
                }
            }
            // If it is in use, its server will report.
            Err(_) if is_known => {}
            Err(_) if !has_spool(&folder).unwrap_or(true) => {}
            Err(error) => spools.out_of_reach.push(format!("{folder:?} ({error:#})")),
        }
    }

    // Only a report from now on will do. A server that stopped with an empty spool may since have run
    // during an outage, so it is named unless its folder is here.
    let may_report = |member: &Member| member.is_running || is_here(member);
    let deadline = time::now() + PATIENCE;
    while awaited.values().any(may_report) && time::now() < deadline {
        time::sleep(PAUSE)?;
        let members = roster::members(shelf)?;
        awaited.retain(|key, old| {
            members.get(key).is_some_and(|new| new.revision == old.revision || new.spooled > 0)
        });
    }
    let describe = |member: Member| format!("{:?} on {}", member.data, member.host);
    spools.out_of_reach.extend(awaited.into_values().map(describe));
    let describe = |server: UnlistedServer| {
        format!("a server of format 1 that renewed its lease at {}", rfc3339(server.seconds))
    };
    spools.out_of_reach.extend(unlisted.into_iter().map(describe));
    Ok(spools)
}

//! Finding the spools that hold objects of a migration's source.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use plainsail::time;

use crate::backend::Embedded;
use crate::clock::Clock;
use crate::shelf::Shelf;
use crate::shelf::format::SPOOL;
use crate::store::local::{LOCAL_FOLDER, Local, Site};
use crate::store::roster::{self, Member};
use crate::store::{Spool, binding};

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
    let (mut spools, mut awaited) = (Spools::default(), roster::members(shelf)?);
    let is_here = |member: &Member| Site::of(&member.data).is_ok_and(|site| site == member.site);
    let mut folders = BTreeSet::<PathBuf>::new();
    folders.extend(awaited.values().filter(|it| is_here(it)).map(|member| member.data.clone()));
    if Site::of(data).is_ok_and(|site| awaited.values().all(|member| member.site != site)) {
        folders.insert(data.into());
    }

    let mut in_use = BTreeSet::new();
    for folder in folders {
        if !has_spool(&folder).unwrap_or(true) {
            awaited.retain(|_, member| member.data != folder || !is_here(member));
            continue;
        }
        match Local::open(&folder, &shelf.clock) {
            Ok(local) => {
                awaited.retain(|_, member| member.site != local.site);
                if binding::other_database(&local, shelf, name)?.is_none() {
                    spools.open.push(Spool::open(local, u64::MAX)?);
                }
            }
            Err(_) if awaited.values().any(|it| it.data == folder) => drop(in_use.insert(folder)),
            Err(error) => spools.out_of_reach.push(format!("{folder:?} ({error:#})")),
        }
    }

    // A server that stopped cleanly may since have started in an outage, which only its folder shows.
    awaited.retain(|_, it| it.is_running || it.spooled > 0 || in_use.contains(&it.data));
    let deadline = time::now() + PATIENCE;
    while !awaited.is_empty() && time::now() < deadline {
        time::sleep(PAUSE)?;
        let members = roster::members(shelf)?;
        awaited.retain(|key, old| {
            members.get(key).is_some_and(|new| new.revision == old.revision || new.spooled > 0)
        });
    }
    let describe = |member: Member| format!("{:?} on {}", member.data, member.host);
    spools.out_of_reach.extend(awaited.into_values().map(describe));
    Ok(spools)
}

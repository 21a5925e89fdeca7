//! Copying every object from one back end to another, with its id, lifetime, lock and claim.
//!
//! The target is the only record of progress: what it has already is verified and not written again.

mod spools;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, bail, ensure};
use plainsail::fs;

use self::spools::Spools;
use crate::backend::Mongo;
use crate::backend::served::Served;
use crate::clock::{Clock, SystemClock};
use crate::error::{Error, Result};
use crate::id::Id;
use crate::shelf::format::{Origin, group_of};
use crate::shelf::{Fetch, SOLE_OWNER, Shelf, Slot};
use crate::store::copy_grants;
use crate::store::local::{STORE_FOLDER, open_folder};
use crate::workers;

/// One end of a migration.
#[derive(PartialEq)]
pub enum Place {
    /// A data folder, which no server may be using.
    Folder(PathBuf),
    /// A URL, which may hold a password.
    Mongo(String),
    /// A running server with the embedded back end, which can only be a source.
    Server {
        /// With a scheme, and no path.
        url: String,
        /// An access key for all groups.
        key: Option<String>,
    },
}

/// Counts of objects. A locked one counts twice while it has both of its copies.
#[derive(Debug)]
pub struct Report {
    /// Written and read back.
    pub copied: u64,
    /// Found in the target and read back.
    pub present: u64,
    /// Damaged in the source, or different in the target. The log names each.
    pub failed: u64,
    /// The servers of the source whose spools could not be checked.
    pub unchecked_spools: Vec<String>,
}

impl Place {
    /// Takes a `mongodb://` URL, a data folder's path, `embedded:PATH`, or `embedded` for `data`.
    pub fn parse(text: &str, data: &Path) -> anyhow::Result<Place> {
        Ok(match text.split_once(':') {
            None if text == "embedded" => Place::Folder(data.into()),
            Some(("mongodb", _)) => Place::Mongo(text.into()),
            Some(("embedded", path)) => Place::Folder(path.into()),
            Some((_, rest)) if rest.starts_with("//") || rest.contains('@') => {
                bail!("expected a data folder, or a URL that starts with mongodb://")
            }
            _ => Place::Folder(text.into()),
        })
    }

    fn open_target(&self, clock: &Arc<dyn Clock>) -> anyhow::Result<Shelf> {
        match self {
            Place::Folder(data) => open_folder(&data.join(STORE_FOLDER), clock),
            Place::Mongo(url) => {
                let shelf = Shelf::new(Arc::new(Mongo::new(url)?), SOLE_OWNER, clock.clone());
                Ok(shelf.format().map(|()| shelf)?)
            }
            Place::Server { .. } => bail!("a running server can only be copied from"),
        }
    }

    /// The folder of a server on MongoDB has a spool and no store.
    fn open_source(
        &self,
        data: &Path,
        clock: &Arc<dyn Clock>,
    ) -> anyhow::Result<(Option<Shelf>, Spools)> {
        match self {
            Place::Folder(data) => {
                let folder = data.join(STORE_FOLDER);
                let shelf =
                    fs::exists(&folder)?.then(|| open_folder(&folder, clock)).transpose()?;
                let spools = spools::of_folder(data, clock)?;
                ensure!(
                    shelf.is_some() || !spools.open.is_empty(),
                    "{data:?} holds no embedded store"
                );
                Ok((shelf, spools))
            }
            Place::Mongo(url) => {
                let mongo = Arc::new(Mongo::new(url)?);
                let shelf = Shelf::new(mongo.clone(), SOLE_OWNER, clock.clone());
                ensure!(shelf.version()?.is_some(), "{} holds no store", mongo.name());
                let spools = spools::of_database(&shelf, mongo.name(), data)?;
                Ok((Some(shelf), spools))
            }
            Place::Server { url, key } => {
                let served = Served::new(url.clone(), key.clone());
                let shelf = Shelf::new(Arc::new(served), SOLE_OWNER, clock.clone());
                shelf.version()?;
                Ok((Some(shelf), Spools::default()))
            }
        }
    }
}

/// Changes no object in `from`. If that is a database, `data` may be a folder with a spool for it. It
/// tells `progress` how many objects are done, and of how many. Parks.
pub fn migrate(
    from: &Place,
    to: &Place,
    data: &Path,
    progress: impl Fn(u64, u64) + Sync,
) -> anyhow::Result<Report> {
    ensure!(from != to, "--from and --to are the same");
    let clock: Arc<dyn Clock> = Arc::new(SystemClock::default());
    let (source, spools) = from.open_source(data, &clock).context("cannot open the source")?;
    let target = to.open_target(&clock).context("cannot open --to")?;
    let identity = source.as_ref().map(Shelf::identity).transpose()?.flatten();
    if target.backend.partitions()?.iter().all(|name| group_of(name).is_none()) {
        target.set_origin(Origin { identity, is_finished: false })?;
    }
    // Only then does an id mean the same object on both sides.
    let is_own_copy =
        identity.is_some() && target.origin()?.is_some_and(|it| it.identity == identity);
    ensure!(
        is_own_copy || !matches!(from, Place::Server { .. }),
        "--to holds objects of another store; give each store a folder of its own"
    );
    target.tidy()?;
    // A server gives its store an identity, and may have locked objects there that the source has not.
    let follows =
        Follows { deletes: is_own_copy, unlocks: is_own_copy && target.identity()?.is_none() };

    let mut partitions = Vec::new();
    let mut total = spools.open.iter().map(|spool| spool.usage().0 as u64).sum();
    if let Some(source) = &source {
        copy_grants(source, &target)?;
        let names = source.backend.partitions()?;
        if is_own_copy {
            target.expire_all_but(&names)?;
        }
        for name in names.into_iter().filter(|it| group_of(it).is_some()) {
            total = source
                .ids_in(name.clone(), Id(0))
                .try_fold(total, |sum, id| id.map(|_| sum + 1))?;
            partitions.push((source, name));
        }
        partitions.sort_by(|one, other| one.1.cmp(&other.1));
    }

    let ([copied, present, done], mut failed) = (<[AtomicU64; 3]>::default(), 0);
    let count = |was_copied: Option<bool>| {
        was_copied.map(|it| if it { &copied } else { &present }.fetch_add(1, Ordering::Relaxed));
        progress(done.fetch_add(1, Ordering::Relaxed) + 1, total);
    };
    for (source, partition) in &partitions {
        failed += workers::for_each(source.ids_in(partition.clone(), Id(0)), "copy", |id| {
            copy_slot(source, &target, partition, id, follows).map(count)
        })?;
    }
    for spool in &spools.open {
        let copy = |id| spool.copy(id, &target).map(Some).map(count);
        failed += workers::for_each(spool.ids().map(Ok), "copy", copy)?;
    }
    // A running server may have taken a lease meanwhile.
    source.iter().try_for_each(|source| copy_grants(source, &target))?;
    if let Some(origin) =
        target.origin()?.filter(|it| !it.is_finished && it.identity.is_none_or(|_| is_own_copy))
    {
        target.set_origin(Origin { is_finished: true, ..origin })?;
    }
    target.backend.catch_up();
    ensure!(
        !source.map_or(Ok(false), |source| source.is_unfinished())?,
        "the source is a copy that was cut off; all that it has is copied, and objects are missing"
    );
    let (copied, present) = (copied.into_inner(), present.into_inner());
    Ok(Report { copied, present, failed, unchecked_spools: spools.out_of_reach })
}

/// Which of the source's removals are made in the target too.
#[derive(Clone, Copy)]
struct Follows {
    deletes: bool,
    unlocks: bool,
}

/// Whether the object had to be copied. `None` if there is none to copy.
fn copy_slot(
    source: &Shelf,
    target: &Shelf,
    partition: &str,
    id: Id,
    follows: Follows,
) -> Result<Option<bool>> {
    let mut slot = source.slot(partition, id, Fetch::FirstChunks)?;
    while let Slot::Held(mut object) = slot {
        object.record.wants_lock = None;
        match target.copy(&mut object, partition) {
            Ok(is_new) => return target.adopt_claim(&object.record).map(|()| Some(is_new)),
            // A delete of it may be under way in the source too.
            Err(Error::NoSuchObject(_)) => {
                return match source.lock_slot(id)?.is_deleted() {
                    true => Ok(None),
                    false => Err(Error::Backend(
                        "it was deleted in the target; copy to a new place".into(),
                    )),
                };
            }
            Err(error) => {
                // A running server may have removed this copy meanwhile.
                slot = source.slot(partition, id, Fetch::FirstChunks)?;
                if matches!(&slot, Slot::Held(now) if now.record.attempt == object.record.attempt) {
                    return Err(error);
                }
            }
        }
    }
    if slot.is_unlocked() && follows.unlocks && target.is_locked(id)? {
        target.unlock(id)?;
    }
    if !slot.is_deleted() {
        return Ok(None);
    }
    let (at_home, is_locked) = (target.home_slot(id)?, target.is_locked(id)?);
    if follows.deletes && !at_home.is_deleted() {
        if is_locked {
            target.unlock(id)?;
        }
        target.delete(id)?;
    } else if is_locked || matches!(at_home, Slot::Held(_)) {
        let problem =
            "it was deleted in the source, and stays in the target, which began as another store";
        return Err(Error::Backend(problem.into()));
    }
    Ok(None)
}

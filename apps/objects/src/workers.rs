//! Working on several objects at once, so that they share round trips and syncs.

use std::sync::atomic::{AtomicU64, Ordering};

use plainsail::sync;

use crate::error::Result;
use crate::id::Id;

const WORKERS: usize = 8;

/// Runs `work` on each id, and returns how many failed. Those are logged as "cannot `verb` object".
/// An error that [ends all work](crate::error::Error::ends_all_work), or a full disk, is returned
/// instead. Parks.
pub fn for_each(
    ids: impl Iterator<Item = Result<Id>> + Send,
    verb: &str,
    work: impl Fn(Id) -> Result<()> + Sync,
) -> Result<u64> {
    let (ids, failures) = (sync::Mutex::new(ids.fuse()), AtomicU64::new(0));
    let worker = || loop {
        plainsail::yield_now()?;
        let Some(id) = ids.lock()?.next().transpose()? else { return Ok(()) };
        match work(id) {
            Err(error) if error.ends_all_work() || error.is_disk_full() => return Err(error),
            Err(error) => {
                log::error!("cannot {verb} object {id}: {error}");
                failures.fetch_add(1, Ordering::Relaxed);
            }
            Ok(()) => {}
        }
    };
    plainsail::scope(|scope| {
        let workers = (0..WORKERS).map(|_| scope.spawn(worker)).collect::<Result<Vec<_>, _>>()?;
        workers.into_iter().try_for_each(|worker| worker.join().map_err(std::io::Error::from)?)
    })?;
    Ok(failures.into_inner())
}

//! One server's view of its objects: the back end, and the spool that stands in while that is down.

mod ids;
mod put;
mod scratch;
mod spool;
mod upload;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use plainsail::metrics::{Counter, Registry};
use plainsail::{random, sync};

use self::ids::Ids;
pub use self::ids::copy_grants;
pub use self::put::Put;
use self::scratch::Scratch;
use self::spool::Spool;
use crate::backend::{Embedded, Mongo};
use crate::clock::Clock;
use crate::config::{BackendChoice, Config};
use crate::error::{Error, Result};
use crate::id::Id;
use crate::shelf::format::{CONTROL, Chunk, Kind, SPOOL, locked_partition};
use crate::shelf::{Fetch, Object, SOLE_OWNER, Shelf};
use crate::workers;

/// In the data folder: the embedded back end, and what belongs to this server alone.
pub const STORE_FOLDER: &str = "store";
const LOCAL_FOLDER: &str = "local";

pub struct Store {
    shelf: Shelf,
    local: Arc<Shelf>,
    ids: Ids,
    spool: Spool,
    /// While false, nobody waits for the back end but [`Store::reconnect`].
    is_online: AtomicBool,
    /// Given if the back end can be unreachable.
    scratch: Option<Scratch>,
    object_bytes_max: u64,
    answers: Mutex<put::Answers>,
    sweeping: sync::Mutex<()>,
    replayed: Counter,
    dropped: Counter,
}

/// Parks.
pub fn open_folder(folder: &Path, clock: &Arc<dyn Clock>) -> anyhow::Result<Shelf> {
    let open = || {
        let shelf = Shelf::new(Embedded::open(folder)?, SOLE_OWNER, clock.clone());
        shelf.format_if_new().map(|()| shelf)
    };
    open().with_context(|| format!("cannot use the folder {folder:?}"))
}

impl Store {
    /// A back end that is unreachable does not make this fail. Parks.
    pub fn open(
        config: &Config,
        clock: Arc<dyn Clock>,
        registry: &Registry,
    ) -> anyhow::Result<Arc<Store>> {
        let mongo = match &config.backend {
            BackendChoice::Embedded => None,
            BackendChoice::Mongo(url) => Some(Mongo::new(url)?),
        };
        let local_folder = config.data.join(LOCAL_FOLDER);
        let local = Arc::new(open_folder(&local_folder, &clock)?);
        let spool = Spool::open(local.clone(), config.spool_bytes)?;
        // Replaying them into the embedded store would hide them from the servers that expect them.
        ensure!(
            mongo.is_some() || spool.usage().0 == 0,
            "the spool in {:?} holds objects that are bound for MongoDB; give its URL as --backend",
            config.data
        );
        let name = mongo.as_ref().map_or("embedded", Mongo::name).to_owned();
        let scratch = mongo.is_some().then(|| Scratch::new(local_folder));
        let shelf = match mongo {
            Some(mongo) => Shelf::new(mongo, owner(&local)?, clock),
            None => open_folder(&config.data.join(STORE_FOLDER), &clock)?,
        };
        log::info!("the back end is {name}, and the data folder is {:?}", config.data);

        let counter = |name, help| registry.counter(name, help, &[]);
        let store = Arc::new(Store {
            shelf,
            ids: Ids::open(local.clone(), &name)?,
            spool,
            local,
            is_online: AtomicBool::new(true),
            scratch,
            object_bytes_max: config.max_object_bytes,
            answers: Mutex::default(),
            sweeping: sync::Mutex::new(()),
            replayed: counter(
                "plainsail_objects_replayed_total",
                "Objects moved out of the spool.",
            ),
            dropped: counter(
                "plainsail_objects_partitions_dropped_total",
                "Partitions that expired.",
            ),
        });
        store.report_to(registry);
        match store.online(|_| store.connect()) {
            Ok(()) | Err(Error::Unreachable(_)) => Ok(store),
            Err(error) => Err(error).with_context(|| format!("cannot use the back end {name}")),
        }
    }

    fn report_to(self: &Arc<Self>, registry: &Registry) {
        let gauge = |name, help, read: fn(&Store) -> f64| {
            let store = self.clone();
            registry.gauge_fn(name, help, &[], move || read(&store));
        };
        gauge("plainsail_objects_backend_up", "Whether the back end answers.", |store| {
            store.is_online.load(Ordering::SeqCst).into()
        });
        gauge("plainsail_objects_spool_objects", "Objects in the spool.", |store| {
            store.spool.usage().0 as f64
        });
        gauge(
            "plainsail_objects_spool_bytes",
            "What they count for against spool_bytes.",
            |store| store.spool.usage().1 as f64,
        );
    }

    fn connect(&self) -> Result<()> {
        self.shelf.format_if_new()?;
        self.ids.renew(&self.shelf)
    }

    /// Runs `work` unless the back end is known to be down, and takes note if it turns out to be.
    fn online<T>(&self, work: impl FnOnce(&Shelf) -> Result<T>) -> Result<T> {
        if !self.is_online.load(Ordering::SeqCst) {
            return Err(Error::Unreachable("it has not come back yet".into()));
        }
        work(&self.shelf).inspect_err(|error| {
            if matches!(error, Error::Unreachable(_))
                && self.is_online.swap(false, Ordering::SeqCst)
            {
                log::warn!("puts go to the spool, as {error}");
            }
        })
    }

    /// The object, if it is locked or has not expired. Parks.
    pub fn find(&self, id: Id, fetch: Fetch) -> Result<Object> {
        let Some(object) = self.spool.find(id, fetch)? else {
            return self.online(|shelf| shelf.find(id, fetch));
        };
        let has_expired = object.record.has_expired(self.shelf.clock.wall_seconds());
        if has_expired && !self.is_locked(&object)? {
            Err(Error::NoSuchObject(id))
        } else {
            Ok(object)
        }
    }

    /// Like [`Object::chunk`], but turns to another copy if this one has gone or is damaged. Parks.
    pub fn chunk(&self, object: &mut Object, index: u64, last_wanted: u64) -> Result<Chunk> {
        match object.chunk(index, last_wanted) {
            Err(damage) if damage.is_unreadable_copy() => {
                let id = object.record.id;
                let mut moved = self.find(id, Fetch::Record)?;
                if (&moved.partition, moved.record.attempt)
                    == (&object.partition, object.record.attempt)
                {
                    let locked =
                        |shelf: &Shelf| shelf.find_in(&locked_partition(id), id, Fetch::Record);
                    let Ok(Some(locked)) = self.online(locked) else { return Err(damage) };
                    log::error!("{damage}; trying its locked copy");
                    moved = locked;
                }
                if !moved.record.is_same_object(&object.record) {
                    return Err(Error::Differs(id));
                }
                *object = moved;
                object.chunk(index, last_wanted)
            }
            chunk => chunk,
        }
    }

    /// Parks.
    pub fn is_locked(&self, object: &Object) -> Result<bool> {
        match object.partition == SPOOL {
            true => Ok(object.record.wants_lock == Some(true)),
            false => self.online(|shelf| shelf.is_locked(object.record.id)),
        }
    }

    /// Parks until the change is durable.
    pub fn set_lock(&self, id: Id, is_locked: bool) -> Result<()> {
        if self.spool.set_lock(id, is_locked)? {
            return Ok(());
        }
        let _turn = self.spool.turns.take(id)?;
        self.online(|shelf| if is_locked { shelf.lock(id) } else { shelf.unlock(id) })
    }

    /// Tries a back end that was down. Parks.
    pub fn reconnect(&self) -> Result<()> {
        if !self.is_online.load(Ordering::SeqCst) {
            self.connect()?;
            self.is_online.store(true, Ordering::SeqCst);
            log::info!("the back end is reachable");
        }
        Ok(())
    }

    /// Empties the spool into the back end. Returns how many objects failed to move. Parks.
    pub fn replay(&self) -> Result<u64> {
        let replay = |id| {
            self.online(|shelf| self.spool.replay(id, shelf))
                .map(|moved| self.replayed.add(moved.into()))
        };
        let failures = match self.spool.usage() {
            (0, _) => 0,
            _ => workers::for_each(self.spool.ids().map(Ok), "replay", replay)?,
        };
        self.spool.drop_if_empty().map(|()| failures)
    }

    /// Cleans up after cut-off writes, renews the lease and drops expired partitions. Parks.
    pub fn sweep(&self, grace: Duration) -> Result<()> {
        let _alone = self.sweeping.lock()?;
        self.scratch.iter().for_each(Scratch::release);
        self.local.tidy()?;
        self.online(|shelf| {
            shelf.tidy()?;
            self.ids.renew(shelf)?;
            shelf.expire(grace).map(|count| self.dropped.add(count))
        })
    }
}

/// What tells this data folder's unfinished work from that of other servers.
fn owner(local: &Shelf) -> Result<u64> {
    let key = Kind::Server.key(0);
    if let Some(owner) = local.get(CONTROL, key)? {
        return Ok(owner);
    }
    let owner = random::u64();
    local.set(CONTROL, key, &owner).map(|()| owner)
}

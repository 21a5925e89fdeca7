//! One server's view of its objects: the back end, and the spool that stands in while that is down.

mod availability;
pub mod binding;
mod changes;
mod ids;
pub mod local;
mod put;
pub mod roster;
mod scratch;
mod spool;
mod upkeep;
mod upload;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use plainsail::metrics::{Counter, Registry};
use plainsail::sync;

use self::availability::Availability;
pub use self::availability::Use;
use self::ids::Ids;
pub use self::ids::{UnlistedServer, copy_grants, lease_token, unlisted_servers};
use self::local::{LOCAL_FOLDER, Local, Note, STORE_FOLDER, open_folder};
pub use self::put::Put;
use self::scratch::Scratch;
pub use self::spool::Spool;
pub use self::upload::Promised;
use crate::backend::{Backend, Mongo};
use crate::clock::Clock;
use crate::config::{BackendChoice, Config};
use crate::error::{Error, Result};
use crate::id::Id;
use crate::shelf::format::{Chunk, Record, locked_partition};
use crate::shelf::{Fetch, Listed, Object, Page, Shelf, Slot};

pub struct Store {
    shelf: Shelf,
    /// The back end's, without credentials.
    name: String,
    availability: Availability,
    local: Arc<Local>,
    ids: Ids,
    spool: Spool,
    /// Given if the back end is shared, and so can be unreachable.
    scratch: Option<Scratch>,
    object_bytes_max: u64,
    answers: Mutex<put::Answers>,
    /// Whether the clock has been told what earlier runs knew.
    is_clock_anchored: AtomicBool,
    /// Held to renew the lease, and to write this server's entry in the roster.
    signing: sync::Mutex<roster::Signer>,
    sweeping: sync::Mutex<()>,
    replayed: Counter,
    dropped: Counter,
}

impl Store {
    /// A database that is unreachable, or takes no writes, does not make this fail. Parks.
    pub fn open(
        config: &Config,
        clock: Arc<dyn Clock>,
        registry: &Registry,
    ) -> anyhow::Result<Arc<Store>> {
        let mongo = match &config.backend {
            BackendChoice::Embedded => None,
            BackendChoice::Mongo(url) => Some(Mongo::new(url)?),
        };
        let local = Local::open(&config.data, &clock)?;
        let is_clock_anchored = local.get(Note::Clock)?.map(|mark| clock.resume(mark)).is_some();
        let spool = Spool::open(local.clone(), config.spool_bytes)?;
        // Replaying them into the embedded store would hide them from the servers that expect them.
        ensure!(
            mongo.is_some() || spool.usage().0 == 0,
            "the spool in {:?} holds objects that are bound for MongoDB; give its URL as --backend",
            config.data
        );
        let name = mongo.as_ref().map_or("embedded", Mongo::name).to_owned();
        let scratch = mongo.is_some().then(|| Scratch::new(config.data.join(LOCAL_FOLDER)));
        let shelf = match mongo {
            Some(mongo) => Shelf::new(Arc::new(mongo), local.owner()?, clock),
            None => open_folder(&config.data.join(STORE_FOLDER), &clock)?,
        };
        log::info!("the back end is {name}, and the data folder is {:?}", config.data);

        let counter = |name, help| registry.counter(name, help, &[]);
        let store = Arc::new(Store {
            shelf,
            ids: Ids::open(local.clone(), &name, scratch.is_some())?,
            name,
            availability: Availability::default(),
            spool,
            local,
            scratch,
            object_bytes_max: config.max_object_bytes,
            answers: Mutex::default(),
            is_clock_anchored: is_clock_anchored.into(),
            signing: sync::Mutex::new(roster::Signer::new()),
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
        match store.check_in() {
            Ok(()) | Err(Error::Unreachable { .. }) => Ok(store),
            Err(Error::Backend(_)) if store.is_shared() && store.takes(Use::Read) => Ok(store),
            Err(error) => {
                Err(error).with_context(|| format!("cannot use the back end {}", store.name))
            }
        }
    }

    fn report_to(self: &Arc<Self>, registry: &Registry) {
        let gauge = |name, help, read: fn(&Store) -> f64| {
            let store = self.clone();
            registry.gauge_fn(name, help, &[], move || read(&store));
        };
        gauge("plainsail_objects_backend_up", "Whether the back end takes writes.", |store| {
            store.takes(Use::Write).into()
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

    pub fn is_shared(&self) -> bool {
        self.scratch.is_some()
    }

    /// As far as is known.
    pub fn takes(&self, wanted: Use) -> bool {
        self.availability.is_up(wanted)
    }

    /// The back end, if it is this server's alone.
    pub fn embedded(&self) -> Option<&dyn Backend> {
        (!self.is_shared()).then_some(&*self.shelf.backend)
    }

    /// The object, if it is locked or has not expired. Parks.
    pub fn find(&self, id: Id, fetch: Fetch) -> Result<Object> {
        match self.find_in_spool(id, fetch)? {
            Some(object) if self.is_alive_in_spool(&object.record) => Ok(object),
            Some(_) => Err(Error::NoSuchObject(id)),
            None => self.availability.attempt(Use::Read, || self.find_on_shelf(id, fetch)),
        }
    }

    /// With what other servers have done to it, as far as the back end can be asked.
    fn find_in_spool(&self, id: Id, fetch: Fetch) -> Result<Option<Object>> {
        let Some(mut object) = self.spool.find(id, fetch)? else { return Ok(None) };
        // One that has expired here may have been locked there.
        let is_decided = object.record.wants_delete || self.is_alive_in_spool(&object.record);
        match self.brought_up_to_date(&object.record) {
            Err(Error::Unreachable { .. }) if is_decided => {}
            record => object.record = record?,
        }
        Ok(Some(object))
    }

    fn is_alive_in_spool(&self, record: &Record) -> bool {
        let has_expired = record.has_expired(self.shelf.clock.now_seconds());
        !record.wants_delete && (!has_expired || record.wants_lock == Some(true))
    }

    fn find_on_shelf(&self, id: Id, fetch: Fetch) -> Result<Object> {
        match self.shelf.find(id, fetch) {
            Err(Error::NoSuchObject(_)) if self.is_shared() => {}
            found => return found,
        }
        self.shelf.backend.await_earlier_writes()?;
        if roster::may_be_spooled_elsewhere(&self.shelf, id)? {
            let slot = self.shelf.home_slot(id)?;
            if !slot.is_deleted() && !matches!(slot, Slot::Held(_)) {
                return Err(Error::MaybeSpooled(id));
            }
        }
        // It may have been replayed since the first look, or hidden from it by an election.
        self.shelf.find(id, fetch)
    }

    /// The first `count` objects of a group, from the id `first` on. Parks.
    pub fn page(&self, group: u16, first: Id, count: usize) -> Result<Page> {
        let (mut spooled, mut hidden) = (Page::new(), Vec::new());
        for id in self.spool.ids().filter(|&id| id >= first && id.group() == group) {
            match self.find_in_spool(id, Fetch::Record).map(|found| found.map(|it| it.record)) {
                Ok(None) => {}
                Ok(Some(record)) if !self.is_alive_in_spool(&record) => hidden.push(id),
                Ok(Some(record)) => {
                    let is_locked = record.wants_lock == Some(true);
                    spooled.insert(id, Ok(Listed { record, is_locked }));
                }
                Err(error) => drop(spooled.insert(id, Err(error))),
            }
            if spooled.len() == count {
                break;
            }
        }
        let read = || self.shelf.page(group, first, count + hidden.len());
        let mut page = self.availability.attempt(Use::Read, read)?;
        hidden.iter().for_each(|id| drop(page.remove(id)));
        page.extend(spooled);
        Ok(page.into_iter().take(count).collect())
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
                    let locked = || self.shelf.find_in(&locked_partition(id), id, Fetch::Record);
                    let Ok(Some(locked)) = self.availability.attempt(Use::Read, locked) else {
                        return Err(damage);
                    };
                    log::error!("{damage}; trying its locked copy");
                    moved = locked;
                }
                if moved.record.contradicts(&object.record) {
                    return Err(Error::Differs(id));
                }
                *object = moved;
                object.chunk(index, last_wanted)
            }
            chunk => chunk,
        }
    }
}

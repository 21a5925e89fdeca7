//! What a data folder knows that belongs to its server alone. Every call parks.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Context;
use plainsail::blocking;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::backend::Embedded;
use crate::clock::Clock;
use crate::error::Result;
use crate::shelf::format::{CONTROL, Kind};
use crate::shelf::{SOLE_OWNER, Shelf};

/// In the data folder: the embedded back end, and what this module keeps.
pub const STORE_FOLDER: &str = "store";
pub const LOCAL_FOLDER: &str = "local";

#[derive(Clone, Copy)]
pub enum Note {
    Owner = 0,
    Lease = 1,
    Site = 2,
    Binding = 3,
    Clock = 4,
}

/// What tells a folder from a copy of it, and stays the same when it is renamed.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Site {
    inode: u64,
    /// Not every file system keeps it.
    created: Option<SystemTime>,
}

fn local_metadata(data: &Path) -> Result<std::fs::Metadata> {
    Ok(blocking(|| std::fs::metadata(data.join(LOCAL_FOLDER)))??)
}

impl Site {
    pub fn of(data: &Path) -> Result<Site> {
        let found = local_metadata(data)?;
        Ok(Site { inode: found.ino(), created: found.created().ok() })
    }
}

/// What tells a folder from the same one on a clone of its disk. It also changes when the machine
/// restarts, as nothing tells that from the start of a clone.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    boot_id: Option<String>,
    device: u64,
}

pub struct Local {
    /// It has the notes and the spool.
    pub shelf: Shelf,
    pub data: PathBuf,
    pub site: Site,
    pub mount: Mount,
}

pub fn open_folder(folder: &Path, clock: &Arc<dyn Clock>) -> anyhow::Result<Shelf> {
    let open = || {
        let shelf = Shelf::new(Arc::new(Embedded::open(folder)?), SOLE_OWNER, clock.clone());
        shelf.format().map(|()| shelf)
    };
    open().with_context(|| format!("cannot use the folder {folder:?}"))
}

impl Local {
    pub fn open(data: &Path, clock: &Arc<dyn Clock>) -> anyhow::Result<Arc<Local>> {
        let shelf = open_folder(&data.join(LOCAL_FOLDER), clock)?;
        let mount = Mount { boot_id: clock.boot_id(), device: local_metadata(data)?.dev() };
        let (data, site) = (std::path::absolute(data)?, Site::of(data)?);
        Ok(Arc::new(Local { shelf, data, site, mount }))
    }

    pub fn get<T: DeserializeOwned>(&self, note: Note) -> Result<Option<T>> {
        self.shelf.get(CONTROL, Kind::Server.key(note as u128))
    }

    pub fn set<T: Serialize + DeserializeOwned>(&self, note: Note, value: &T) -> Result<()> {
        self.shelf.set(CONTROL, Kind::Server.key(note as u128), value)
    }

    /// What tells this server's entries in a shared back end from those of others. A copy of the
    /// folder gets one of its own.
    pub fn owner(&self) -> Result<u64> {
        let site = self.get::<Site>(Note::Site)?;
        let known = self.get(Note::Owner)?.filter(|_| site.is_none_or(|site| site == self.site));
        let owner = known.unwrap_or_else(plainsail::random::u64);
        if known.is_none() || site.is_none() {
            self.set(Note::Owner, &owner)?;
            self.set(Note::Site, &self.site)?;
        }
        Ok(owner)
    }
}

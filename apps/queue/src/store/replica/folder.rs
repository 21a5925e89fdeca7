//! A node's data folder, from before it has a log that can be opened.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use plainsail::{blocking, fs, sync, time};

use super::changes;
use super::entry::{EntryId, Members, Summary, Term};
use super::ledger::{Change, Identity, Ledger};
use super::log::{Log, Place, start_of};
use crate::store::Settings;
use crate::store::catalog::Catalog;
use crate::store::files::checkpoint::Checkpoint;
use crate::store::files::error::{FileResult, StoreError};
use crate::store::files::folder::{self, Folder, Name};
use crate::store::files::space::Space;
use crate::store::format::batch::{self, BATCH_HEADER_BYTES};
use crate::store::read::recover;
use crate::store::write::appender::Appender;
use crate::store::write::housekeeper;

/// It is locked for as long as this lives. Its calls park.
pub struct NodeFolder {
    pub(super) space: Arc<Space>,
    pub(super) settings: Settings,
}

/// What a folder holds.
pub enum Contents {
    /// No log.
    Nothing,
    /// The log of a single server.
    Unreplicated,
    /// The log of this node.
    Node(Identity),
}

pub struct Recovered {
    pub log: Log,
    pub checkpoint: Checkpoint,
    /// With every batch applied, committed or not.
    pub latest: Catalog,
}

impl NodeFolder {
    /// Creates the folder if need be.
    pub fn lock(path: &Path, settings: Settings) -> Result<NodeFolder, StoreError> {
        let space = Space::new(Arc::new(Folder::lock(path)?), settings.segment_bytes)?;
        let folder = NodeFolder { space: Arc::new(space), settings };
        folder.settle_names().map(|()| folder)
    }

    /// Power loss could have left a draft as a second name of what it was renamed to, and a crash
    /// could have left names unsynced.
    pub(super) fn settle_names(&self) -> Result<(), StoreError> {
        for draft in [Name::Draft, Name::LedgerDraft, Name::IncomingDraft] {
            self.space.folder().remove(draft)?;
        }
        self.space.folder().sync()
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        self.space.folder().path()
    }

    /// Looks at what is there now.
    pub fn contents(&self) -> Result<Contents, StoreError> {
        let folder = self.space.folder();
        Ok(match Ledger::read(folder)? {
            Some(ledger) => Contents::Node(ledger.identity),
            None if folder.numbered_files()?.is_empty() => Contents::Nothing,
            None => Contents::Unreplicated,
        })
    }

    /// Makes this the only node of a new cluster. What the folder holds is in no entry, so it goes
    /// into a checkpoint, which every other node has to copy. Until the last step, it is still the
    /// folder of a single server.
    pub fn found(&self, identity: Identity) -> Result<(), StoreError> {
        let space = &self.space;
        let mut recovered = recover::recover(space)?;
        let (segment, next_sequence) = (recovered.last_segment + 1, recovered.next_sequence);
        Appender::new(space.clone(), next_sequence, sync::channel(1).0).start_segment(segment)?;
        let checkpoint = Checkpoint { segment, catalog: recovered.catalog.seal(segment) };
        let live = checkpoint.catalog.runs_by_segment();
        housekeeper::write_checkpoint(space, recovered.indexed_below, &checkpoint, &live)?;

        let id = EntryId { term: Term { number: 1, node: identity.node }, index: 0 };
        let members = Members {
            voters: vec![BTreeSet::from([identity.node])],
            addresses: [(identity.node, identity.address.clone())].into(),
        };
        Ledger::new(identity, Summary { id, members, members_id: id, next_sequence }).write(space)
    }

    /// Makes it the folder of a single server, with all of its log, committed or not. The others may
    /// have delivered any of its messages, so it adds a batch that has them flagged.
    pub fn leave_cluster(&self) -> Result<(), StoreError> {
        let log = self.recover()?.log;
        let (end, next_sequence) = (log.end(), log.next_sequence());
        // A node must have no batch that its leader has not made. So after a crash, this cut takes
        // the batch back, unless the ledger is gone.
        let unfinished = Some(Change::Cut { end: end.0, next_sequence });
        Ledger { unfinished, ..log.ledger().clone() }.write(&self.space)?;

        let (reports, _unread) = sync::channel(1);
        let mut appender = Appender::new(self.space.clone(), next_sequence, reports);
        appender.resume(end.segment(), next_sequence)?;
        let mut doubt = batch::casting_doubt();
        let length = doubt.len();
        appender.write(end, &mut doubt, &[length])?;

        self.space.folder().remove(Name::Ledger)?;
        self.space.folder().sync()
    }

    /// Moves all of its files into a new folder within it, and returns that.
    pub fn set_aside(&self) -> Result<PathBuf, StoreError> {
        let folder = self.space.folder();
        let seconds = time::wall_clock().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let aside = folder.path().join(format!("set-aside-{seconds}"));
        folder::create_durably(&aside)?;
        let mut names = folder.files()?;
        names.retain(|name| {
            ![Name::Lock, Name::BackupLock, Name::Reserve, Name::Spare].contains(name)
        });
        // With the ledger last, a crash leaves a node that refuses to start, and not a single server.
        names.sort_by_key(|&name| name == Name::Ledger);
        for name in names {
            if name == Name::Ledger {
                folder.sync()?;
            }
            let (from, to) = (folder.path_of(name), Folder::unlocked(&aside).path_of(name));
            fs::rename(&from, to).doing("move", &from)?;
        }
        Folder::unlocked(&aside).sync()?;
        folder.sync().map(|()| aside)
    }

    /// Whether a backup wants to hear that the log has all that has been confirmed by now.
    pub fn is_backup_waiting(&self) -> Result<bool, StoreError> {
        self.space.folder().has(Name::BackupRequest)
    }

    /// Tells it so.
    pub fn let_backup_begin(&self) -> Result<(), StoreError> {
        self.space.folder().remove(Name::BackupRequest)
    }

    /// Reads the log, and makes its end safe to build on.
    pub(super) fn recover(&self) -> Result<Recovered, StoreError> {
        let folder = self.space.folder();
        let damaged = |name, problem| StoreError::damaged(&folder.path_of(name), 0, problem);
        let missing = |name| damaged(name, "the file is missing");
        self.settle_names()?;
        let mut ledger = Ledger::read(folder)?.ok_or_else(|| missing(Name::Ledger))?;
        changes::finish(&self.space, &mut ledger)?;

        let checkpoint = blocking(|| Checkpoint::read(folder))??;
        let checkpoint = checkpoint.ok_or_else(|| missing(Name::Checkpoint))?;
        let (mut places, mut unvouched) = (VecDeque::new(), 0);
        let mut replayed = blocking(|| {
            recover::read_noting(folder, &mut |start, header| {
                let length = (BATCH_HEADER_BYTES + header.payload.len()) as u32;
                places.push_back(Place { start, length });
                unvouched = (header.sequence - header.durable) as usize;
            })
        })??;
        let last_group = places.get(places.len() - unvouched);
        let doubtful = last_group.map_or(start_of(checkpoint.segment), |place| place.start);
        let first_sequence = replayed.next_sequence - places.len() as u64;
        let log = Log::new(ledger, checkpoint.segment, first_sequence, places);
        let log = log.ok_or_else(|| damaged(Name::Ledger, "it does not fit the segments"))?;
        replayed.set_torn_tail_aside(folder)?;
        self.space.insist(|| changes::end_log_at(folder, doubtful, log.end()))?;
        Ok(Recovered { log, checkpoint, latest: replayed.catalog })
    }
}

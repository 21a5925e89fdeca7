//! Catching up from files: another node's checkpoint, and the segments that this one lacks.
//!
//! A sealed segment only ever loses messages. So a node keeps its own, and what it copied for one
//! checkpoint still serves for any later one.

use std::collections::BTreeSet;
use std::sync::Arc;

use plainsail::{blocking, time};
use serde::{Deserialize, Serialize};

use super::entry::Summary;
use super::folder::NodeFolder;
use super::ledger::{Change, Identity, Ledger};
use super::{Replica, changes};
use crate::store::files::checkpoint::Checkpoint;
use crate::store::files::error::StoreError;
use crate::store::files::file::DataFile;
use crate::store::files::folder::{Folder, Incoming, Name, Part};
use crate::store::files::segment::SegmentHeader;
use crate::store::files::space::{RETRY_PAUSE, Space};
use crate::store::format::batch::END_MARK;
use crate::store::format::header::Kind;
use crate::store::write::rewrite;

/// A checkpoint, and the segments that it needs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    cluster: u64,
    segment: u32,
    summary: Summary,
    live: Vec<u32>,
    #[serde(with = "serde_bytes")]
    checkpoint: Vec<u8>,
}

impl Manifest {
    /// The part of the log that it stands for.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    fn name(&self, segment: u32, part: Part) -> Incoming {
        Incoming { segment, as_of: self.segment, cluster: self.cluster as u32, part }
    }
}

/// A checkpoint whose segments another node may ask for.
pub struct Offer {
    /// For that node.
    pub manifest: Manifest,
    checkpoint: Checkpoint,
    space: Arc<Space>,
    lock: Option<DataFile>,
}

impl Replica {
    /// Offers the latest checkpoint. While an offer is `firm`, the housekeeper leaves all files
    /// alone. `None` if that cannot be had just now. Parks.
    pub fn offer(&self, is_firm: bool) -> Result<Option<Offer>, StoreError> {
        let folder = self.space.folder();
        let lock = if is_firm { folder.try_lock(Name::BackupLock)? } else { None };
        if is_firm && lock.is_none() {
            return Ok(None);
        }
        let (segment, summary) = self.log.lock().checkpoint().clone();
        let cluster = self.identity().cluster;
        blocking(|| {
            let checkpoint = Checkpoint::read(folder)?.filter(|found| found.segment == segment);
            Ok(checkpoint.map(|checkpoint| {
                let live = checkpoint.catalog.runs_by_segment().into_keys().collect();
                let manifest =
                    Manifest { cluster, segment, summary, live, checkpoint: checkpoint.encode() };
                Offer { manifest, checkpoint, space: self.space.clone(), lock }
            }))
        })?
    }
}

impl Offer {
    /// Calls `serve` with a function that makes a segment and its index, with only the live
    /// messages, each of them verified. That function parks. Unless the offer is firm, it may fail
    /// because the messages have gone since.
    pub fn serve<T>(
        &self,
        serve: impl FnOnce(&dyn Fn(u32) -> Result<[Vec<u8>; 2], StoreError>) -> T,
    ) -> T {
        let live = self.checkpoint.catalog.runs_by_segment();
        serve(&|segment| {
            let (runs, mut packed) = (live.get(&segment).map_or(&[][..], |runs| runs), Vec::new());
            let index = blocking(|| {
                rewrite::pack(self.space.folder(), segment, runs, |bytes, _| {
                    packed.extend_from_slice(bytes);
                    Ok(())
                })
            })?;
            if self.lock.is_some() && index.as_ref().is_err_and(StoreError::is_unreadable) {
                self.space.note_damage();
            }
            Ok([packed, index?])
        })
    }
}

impl NodeFolder {
    /// The segments that have yet to be copied. Removes copies that are of no use any more.
    pub fn missing(&self, manifest: &Manifest) -> Result<Vec<u32>, StoreError> {
        let folder = self.space.folder();
        let own_below = own_checkpoint(folder)?;
        let files = folder.files()?;
        let is_wanted =
            |segment| segment >= own_below && manifest.live.binary_search(&segment).is_ok();
        let mut copied = BTreeSet::new();
        for &name in &files {
            let Name::Incoming(incoming @ Incoming { segment, as_of, cluster, .. }) = name else {
                continue;
            };
            let has = |part| files.binary_search(&Name::Incoming(Incoming { part, ..incoming }));
            if is_wanted(segment)
                && cluster == manifest.cluster as u32
                && as_of <= manifest.segment
                && incoming.part != Part::Checkpoint
                && has(Part::Segment).is_ok()
                && has(Part::Index).is_ok()
            {
                copied.insert(segment);
            } else {
                folder.remove(name)?;
            }
        }
        let lacks = |segment: &u32| is_wanted(*segment) && !copied.contains(segment);
        Ok(manifest.live.iter().copied().filter(lacks).collect())
    }

    /// Keeps a segment and its index, beside the files that are in use.
    pub fn keep_copy(
        &self,
        manifest: &Manifest,
        segment: u32,
        [packed, index]: [&[u8]; 2],
    ) -> Result<(), StoreError> {
        self.put(manifest.name(segment, Part::Segment), packed)?;
        self.put(manifest.name(segment, Part::Index), index)
    }

    fn put(&self, name: Incoming, contents: &[u8]) -> Result<(), StoreError> {
        let folder = self.space.folder();
        let put = || folder.replace_through(Name::IncomingDraft, Name::Incoming(name), contents);
        blocking(put)?.inspect_err(|_| _ = folder.remove(Name::IncomingDraft))
    }

    /// Replaces the log by the manifest's checkpoint, or returns false if a segment is missing.
    /// No replica may be open, and the log must not cover the checkpoint's last entry: only then is
    /// all that it has beyond the checkpoint sure to be uncommitted.
    pub fn install(&self, identity: Identity, manifest: &Manifest) -> Result<bool, StoreError> {
        let folder = self.space.folder();
        let _lock = loop {
            match folder.try_lock(Name::BackupLock)? {
                Some(lock) => break lock,
                None => time::sleep(RETRY_PAUSE)?,
            }
        };
        self.settle_names()?;
        if !self.missing(manifest)?.is_empty() {
            return Ok(false);
        }
        let Manifest { segment, summary, .. } = manifest;
        let (salt, first_sequence) = (plainsail::random::u64(), summary.next_sequence);
        let header = SegmentHeader { salt, first_sequence, prepared_bytes: 0 }.encode(*segment);
        self.put(manifest.name(*segment, Part::Segment), &[&header[..], &END_MARK].concat())?;
        self.put(manifest.name(*segment, Part::Checkpoint), &manifest.checkpoint)?;
        folder.sync()?;

        let mut ledger = Ledger::new(identity, summary.clone());
        if let Some(old) = Ledger::read(folder)? {
            ledger.vote = ledger.vote.max(old.vote);
            ledger.was_voter |= old.was_voter;
        }
        let clear = Change::Clear { from: own_checkpoint(folder)? };
        changes::make(&self.space, &mut ledger, clear).map(|()| true)
    }
}

/// The segments before this one have their index, and only committed batches. 0 if there are none.
fn own_checkpoint(folder: &Folder) -> Result<u32, StoreError> {
    if !folder.has(Name::Checkpoint)? {
        return Ok(0);
    }
    Ok(folder.open(Name::Checkpoint)?.read_header(&[Kind::Checkpoint], None)?.segment)
}

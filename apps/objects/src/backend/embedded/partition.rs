//! An open partition: a folder with a log and its index. Every call blocks unless it says otherwise.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, mem};

use parking_lot::Mutex;

use super::cache::Cache;
use super::index::Index;
use super::log::{Log, Place, Tail};
use crate::backend::{Batch, Entry, Key, Keys};

const LOG_FILE: &str = "log";
const INDEX_FILE: &str = "index";
/// With this much to read after a crash, the index is saved.
const UNSAVED_BYTES_MAX: u64 = 32 << 20;
const UNSAVED_FRAMES_MAX: usize = 4096;
/// Content is refused before it takes this last part of the disk, so that deleting still works.
const RESERVE_BYTES: u64 = 16 << 20;
const RESERVE_SHARE_MAX: u64 = 20;
/// A lone entry up to this size, such as a tombstone, may use the reserve.
const BOOKKEEPING_BYTES_MAX: usize = 512;
/// A log is rewritten if it is mostly holes, and so little is left that nobody waits long.
const REWRITTEN_BYTES: Range<u64> = 4 << 20..16 << 20;
const REWRITTEN_SHARE: u64 = 4;
const COPIED_AT_ONCE: usize = 16;

pub enum Change {
    Insert(Batch),
    Replace(Entry, Option<Vec<u8>>),
    Remove(Keys),
}

impl Change {
    pub fn bytes(&self) -> usize {
        match self {
            Change::Insert(batch) => batch.entries.iter().map(|(_, value)| value.len()).sum(),
            Change::Replace(_, new) => new.as_ref().map_or(0, Vec::len),
            Change::Remove(_) => 0,
        }
    }
}

pub struct Partition {
    log: Log,
    index: Index,
    /// Held by whoever writes to the log.
    tail: Mutex<Tail>,
    /// The saved index does not point at these bytes, which are still to be erased.
    unused: Mutex<Vec<Range<u64>>>,
    is_broken: AtomicBool,
    /// How much of the disk content may not take.
    reserve_bytes: u64,
}

/// The frames of one commit, which readers do not see until they are written.
#[derive(Default)]
struct Draft<'a> {
    frames: Vec<(Key, Option<&'a [u8]>)>,
    latest: BTreeMap<Key, Option<&'a [u8]>>,
    bytes: usize,
}

impl<'a> Draft<'a> {
    fn set(&mut self, key: Key, value: Option<&'a [u8]>) {
        self.bytes += value.map_or(0, <[u8]>::len);
        self.frames.push((key, value));
        self.latest.insert(key, value);
    }
}

/// Fails if there is a file at `path`.
pub fn create_private(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).mode(0o600).open(path)
}

pub fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Keeps the kind of an I/O error, and calls anything else invalid data.
pub fn from_redb(error: impl Into<redb::Error>) -> io::Error {
    match error.into() {
        redb::Error::Io(error) => error,
        error => io::Error::new(io::ErrorKind::InvalidData, error.to_string()),
    }
}

impl Partition {
    /// Makes a new, durable folder at `path`, with the entries that `fill` inserts.
    pub fn build(
        path: &Path,
        fill: impl FnOnce(&mut dyn FnMut(Vec<Entry>) -> io::Result<()>) -> io::Result<()>,
    ) -> io::Result<()> {
        fs::DirBuilder::new().mode(0o700).create(path)?;
        let build = || {
            create_private(&path.join(LOG_FILE))?.sync_all()?;
            let index = create_private(&path.join(INDEX_FILE))?;
            Index::create(index, plainsail::random::u64() | 1).map_err(from_redb)?;
            let mut partition = Partition::open(path, Arc::default())?;
            fill(&mut |entries| {
                let frames: Vec<_> =
                    entries.iter().map(|(key, value)| (*key, Some(&value[..]))).collect();
                partition.index.add(partition.log.append(partition.tail.get_mut(), &frames)?);
                if partition.should_save() { partition.save() } else { Ok(()) }
            })?;
            partition.save()?;
            sync_folder(path)
        };
        build().inspect_err(|_| drop(fs::remove_dir_all(path)))
    }

    pub fn open(path: &Path, cache: Arc<Cache>) -> io::Result<Partition> {
        let (index, mut unused) = Index::open(&path.join(INDEX_FILE), cache).map_err(from_redb)?;
        let file = File::options().read(true).write(true).open(path.join(LOG_FILE))?;
        let log = Log::new(file, index.saved().salt);
        let (frames, tail) = log.recover(index.saved().end)?;
        index.add(frames);
        // A failure must not keep readers out, and is reported after the next save.
        if log.erase(&unused).is_ok() {
            unused.clear();
        }
        let (tail, unused) = (Mutex::new(tail), Mutex::new(unused));
        let reserve_bytes = RESERVE_BYTES.min(log.disk_bytes()?.1 / RESERVE_SHARE_MAX);
        Ok(Partition { log, index, tail, unused, is_broken: false.into(), reserve_bytes })
    }

    /// After some failures it has to be opened again. Never blocks.
    pub fn is_broken(&self) -> bool {
        self.is_broken.load(Ordering::SeqCst)
    }

    fn breaking(&self, error: io::Error) -> io::Error {
        self.is_broken.store(true, Ordering::SeqCst);
        error
    }

    pub fn find(&self, keys: &Keys, limit: usize) -> io::Result<Vec<(Key, Place)>> {
        self.index.find(keys, limit).map_err(|error| self.breaking(from_redb(error)))
    }

    pub fn scan(&self, keys: &Keys, limit: usize) -> io::Result<Vec<Entry>> {
        let places = self.find(keys, limit)?.into_iter();
        places.map(|(key, place)| Ok((key, self.log.read(place)?))).collect()
    }

    /// Never blocks. `None` if it would have to.
    pub fn scan_cached(&self, keys: &Keys, limit: usize) -> Option<Vec<Entry>> {
        let places = self.index.find_cached(keys, limit)?.into_iter();
        places.map(|(key, place)| Some((key, self.log.read_cached(place)?))).collect()
    }

    /// Carries out `changes` in order, with one write and at most one sync. Returns their outcomes.
    pub fn commit(&self, changes: &[Change]) -> io::Result<Vec<io::Result<bool>>> {
        let (mut tail, mut draft) = (self.tail.lock(), Draft::default());
        let outcomes = changes.iter().map(|change| self.plan(change, &mut draft)).collect();
        let frames = self.log.append(&mut tail, &draft.frames).inspect_err(|_| {
            self.is_broken.fetch_or(self.log.cut(tail.end).is_err(), Ordering::SeqCst);
        })?;
        let may_wait = |change| matches!(change, &Change::Insert(Batch { is_last: false, .. }));
        if !changes.iter().all(may_wait) {
            self.sync_locked(&mut tail)?;
        }
        self.index.add(frames);
        Ok(outcomes)
    }

    fn plan<'a>(&self, change: &'a Change, draft: &mut Draft<'a>) -> io::Result<bool> {
        match change {
            Change::Insert(Batch { entries, follows, is_last }) => {
                if entries.len() > 1 || !is_last || change.bytes() > BOOKKEEPING_BYTES_MAX {
                    self.ensure_room((draft.bytes + change.bytes()) as u64)?;
                }
                if let Some(key) = *follows
                    && !self.has(key, draft)?
                {
                    return Err(io::Error::other("earlier chunks were lost"));
                }
                for (key, value) in entries {
                    if self.has(*key, draft)? {
                        return Ok(false);
                    }
                    draft.set(*key, Some(value));
                }
            }
            Change::Replace((key, old), new) => {
                let is_unchanged = match draft.latest.get(key) {
                    Some(drafted) => *drafted == Some(old),
                    None => self.scan(&(*key..=*key), 1)?.pop().is_some_and(|it| it.1 == *old),
                };
                if !is_unchanged {
                    return Ok(false);
                }
                draft.set(*key, new.as_deref());
            }
            Change::Remove(keys) => {
                let stored = self.find(keys, usize::MAX)?.into_iter().map(|(key, _)| key);
                let drafted = draft.latest.range(keys.clone()).map(|(key, _)| *key);
                for key in stored.chain(drafted).collect::<Vec<_>>() {
                    draft.set(key, None);
                }
            }
        }
        Ok(true)
    }

    fn has(&self, key: Key, draft: &Draft<'_>) -> io::Result<bool> {
        match draft.latest.get(&key) {
            Some(drafted) => Ok(drafted.is_some()),
            None => Ok(!self.find(&(key..=key), 1)?.is_empty()),
        }
    }

    fn ensure_room(&self, bytes: u64) -> io::Result<()> {
        let (free, total) = self.log.disk_bytes()?;
        // Some file systems report no size at all.
        match total == 0 || free >= bytes + self.reserve_bytes {
            true => Ok(()),
            false => Err(io::Error::new(io::ErrorKind::StorageFull, "the disk is nearly full")),
        }
    }

    pub fn sync(&self) -> io::Result<()> {
        self.sync_locked(&mut self.tail.lock())
    }

    fn sync_locked(&self, tail: &mut Tail) -> io::Result<()> {
        if self.is_broken() {
            return Err(io::Error::other("an earlier write failed"));
        }
        self.log.sync(tail).map_err(|error| {
            // What a failed sync left out may read back well and never reach the disk.
            let _ = self.log.cut(tail.synced);
            self.breaking(error)
        })
    }

    pub fn has_unsaved_work(&self) -> bool {
        self.index.unsaved_frames() > 0 || !self.unused.lock().is_empty()
    }

    pub fn should_save(&self) -> bool {
        self.index.unsaved_frames() >= UNSAVED_FRAMES_MAX
            || self.tail.lock().end - self.index.saved().end >= UNSAVED_BYTES_MAX
    }

    /// Brings the index's file up to date. No reader is left with a place that [`erase`](Self::erase)
    /// may then clear, as this takes the partition for itself.
    pub fn save(&mut self) -> io::Result<()> {
        if self.has_unsaved_work() {
            self.sync()?;
            let saved = self.index.save(self.tail.get_mut().end, self.unused.get_mut().clone());
            *self.unused.get_mut() = saved.map_err(|error| self.breaking(from_redb(error)))?;
        }
        Ok(())
    }

    /// Clears the bytes that the last save left unused.
    pub fn erase(&self) -> io::Result<()> {
        let _no_appends = self.tail.lock();
        let unused = mem::take(&mut *self.unused.lock());
        self.log.erase(&unused).inspect_err(|_| *self.unused.lock() = unused.clone())
    }

    /// As of the last save. Never blocks.
    pub fn is_worth_rewriting(&self) -> bool {
        let saved = self.index.saved();
        saved.end >= REWRITTEN_BYTES.start
            && saved.used_bytes < REWRITTEN_BYTES.end.min(saved.end / REWRITTEN_SHARE)
    }

    /// Builds a copy without the holes.
    pub fn copy_to(&self, path: &Path) -> io::Result<()> {
        Partition::build(path, |insert| {
            let mut first = Some(0);
            while let Some(key) = first {
                let entries = self.scan(&(key..=Key::MAX), COPIED_AT_ONCE)?;
                first = entries.last().and_then(|(key, _)| key.checked_add(1));
                insert(entries)?;
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shelf::format::{Absence, Tombstone, encode};

    #[test]
    fn the_disks_reserve_refuses_content_and_takes_what_a_delete_writes() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("partition");
        Partition::build(&path, |insert| insert(vec![(1, b"record".into()), (2, b"chunk".into())]))
            .unwrap();
        let mut partition = Partition::open(&path, Arc::default()).unwrap();
        assert!(partition.reserve_bytes > 0);
        partition.reserve_bytes = partition.log.disk_bytes().unwrap().1;

        let insert = |entries, is_last| Change::Insert(Batch { entries, follows: None, is_last });
        let tombstone = encode(3, &Tombstone::new(Absence::Deleted));
        let changes = [
            insert(vec![(4, b"a tiny object".into()), (5, b"and its record".into())], true),
            insert(vec![(6, b"the start of an upload".into())], false),
            insert(vec![(7, vec![0; 4096])], true),
            insert(vec![(3, tombstone.clone())], true),
            Change::Replace((1, b"record".into()), Some(tombstone.clone())),
            Change::Remove(2..=2),
        ];
        let outcomes = partition.commit(&changes).unwrap();
        let outcomes: Vec<_> = outcomes.into_iter().map(|it| it.map_err(|it| it.kind())).collect();
        assert_eq!(outcomes, [[Err(io::ErrorKind::StorageFull); 3], [Ok(true); 3]].concat());
        assert_eq!(partition.scan(&(0..=9), 9).unwrap(), [(1, tombstone.clone()), (3, tombstone)]);
    }
}

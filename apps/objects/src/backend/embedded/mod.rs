//! A folder with a folder for each partition, which holds an append-only log and its index.
//!
//! Writers wait on their coroutines, not on the blocking pool, and whoever comes first commits the
//! changes of all who wait. A read that the kernel can answer from memory stays on its own thread.

mod cache;
mod format_1;
mod index;
mod log;
mod partition;

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use plainsail::{blocking, shield, sync};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use self::cache::Cache;
use self::partition::{Change, Partition, sync_folder};
use super::{Backend, Batch, Entry, Key, Keys};
use crate::error::{Error, Result};

const LOCK_FILE: &str = "lock";
/// Files and folders with this ending are removed at the start.
const SCRATCH_EXTENSION: &str = ".scratch";
const OPEN_PARTITIONS_MAX: usize = 32;
/// One commit stops taking changes at this size, which bounds what is read after a crash.
const COMMIT_BYTES_MAX: usize = 16 << 20;

pub struct Embedded {
    folder: PathBuf,
    handles: Mutex<BTreeMap<String, Arc<Handle>>>,
    cache: Arc<Cache>,
    uses: AtomicU64,
    _lock: File,
}

/// A partition that may or may not exist, and may or may not be open.
#[derive(Default)]
struct Handle {
    path: PathBuf,
    exists: AtomicBool,
    /// A rewrite has failed, as it always does on some file systems.
    keeps_holes: AtomicBool,
    /// Waited for on the pool only. Reads and commits share it; all else takes it alone.
    open: RwLock<Option<Partition>>,
    /// The count of `uses` when it was last used, or 0 while it is closed.
    last_use: AtomicU64,
    waiting: Mutex<VecDeque<(Change, Outcome)>>,
    writer: sync::Mutex<()>,
}

type Outcome = Arc<Mutex<Option<io::Result<bool>>>>;

/// A new path in `folder`, where nothing outlasts the next [`Embedded::open`].
pub fn scratch_path(folder: &Path) -> PathBuf {
    folder.join(format!("{:016x}{SCRATCH_EXTENSION}", plainsail::random::u64()))
}

/// Blocks.
fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().into_string().ok()));
    let mut names = names.filter_map(Result::transpose).collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

/// Blocks. Creates the folder if need be, and keeps other processes out while the file is open.
fn lock(folder: &Path) -> io::Result<File> {
    let missing = folder.ancestors().take_while(|path| !path.exists()).count();
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // The folder too, as the last process may have died between a rename and its sync.
    folder.ancestors().take(missing + 1).try_for_each(sync_folder)?;
    let mut options = File::options();
    let lock = options.write(true).create(true).mode(0o600).open(folder.join(LOCK_FILE))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(io::Error::other("another process is using it")),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

impl Embedded {
    /// Creates or converts the folder if need be, and keeps other processes out of it. Parks.
    pub fn open(folder: &Path) -> io::Result<Embedded> {
        let folder = std::path::absolute(folder)?;
        blocking(|| {
            let _lock = lock(&folder)?;
            for name in names_in(&folder)?.iter().filter(|it| it.ends_with(SCRATCH_EXTENSION)) {
                let path = folder.join(name);
                if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
            }
            format_1::convert(&folder)?;
            let (handles, cache) = Default::default();
            let backend = Embedded { folder, handles, cache, uses: 1.into(), _lock };
            for name in names_in(&backend.folder)? {
                if backend.folder.join(&name).is_dir() {
                    backend.handle(&name).exists.store(true, Ordering::SeqCst);
                }
            }
            Ok(backend)
        })?
    }

    /// Whether a folder, which may be in use or of format 1, has this partition. Parks.
    pub fn has_partition(folder: &Path, partition: &str) -> io::Result<bool> {
        let path = folder.join(partition);
        blocking(|| Ok(fs::exists(&path)? || fs::exists(path.with_added_extension("redb"))?))?
    }

    fn handle(&self, partition: &str) -> Arc<Handle> {
        let new = || Arc::new(Handle { path: self.folder.join(partition), ..Handle::default() });
        self.handles.lock().entry(partition.into()).or_insert_with(new).clone()
    }

    fn existing(&self, partition: &str) -> Option<Arc<Handle>> {
        self.handles.lock().get(partition).filter(|it| it.exists.load(Ordering::SeqCst)).cloned()
    }

    fn note_use(&self, handle: &Handle) {
        handle.last_use.store(self.uses.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
    }

    /// Least recently used first.
    fn open_handles(&self) -> Vec<Arc<Handle>> {
        let last_use = |handle: &Arc<Handle>| handle.last_use.load(Ordering::Relaxed);
        let mut open: Vec<_> =
            self.handles.lock().values().filter(|handle| last_use(handle) > 0).cloned().collect();
        open.sort_by_cached_key(last_use);
        open
    }

    /// Blocks. Holds `None` if there is no such partition and none may be created.
    fn opened<'a>(
        &self,
        handle: &'a Handle,
        may_create: bool,
    ) -> io::Result<RwLockReadGuard<'a, Option<Partition>>> {
        let is_usable = |open: &Option<Partition>| open.as_ref().is_some_and(|it| !it.is_broken());
        let mut open = handle.open.read();
        if !is_usable(&open) {
            drop(open);
            self.close_least_used();
            let mut closed = handle.open.write();
            if !is_usable(&closed) {
                handle.close(&mut closed);
                if may_create && !handle.exists.load(Ordering::SeqCst) {
                    self.create(handle)?;
                }
                if handle.exists.load(Ordering::SeqCst) {
                    // The rename that put it there may not be durable yet.
                    sync_folder(&self.folder)?;
                    *closed = Some(Partition::open(&handle.path, self.cache.clone())?);
                }
            }
            open = RwLockWriteGuard::downgrade(closed);
        }
        if open.is_some() {
            self.note_use(handle);
        }
        Ok(open)
    }

    /// Blocks. A crash must not leave half a partition under the real name.
    fn create(&self, handle: &Handle) -> io::Result<()> {
        let scratch = scratch_path(&self.folder);
        Partition::build(&scratch, |_| Ok(()))?;
        fs::rename(scratch, &handle.path)?;
        handle.exists.store(true, Ordering::SeqCst);
        Ok(())
    }

    /// Blocks.
    fn close_least_used(&self) {
        let open = self.open_handles();
        for handle in &open[..(open.len() + 1).saturating_sub(OPEN_PARTITIONS_MAX)] {
            let Some(mut open) = handle.open.try_write() else { continue };
            if let Some(Err(error)) = open.as_mut().map(|it| it.save().and_then(|()| it.erase())) {
                handle.report(&error);
            }
            handle.close(&mut open);
        }
    }

    /// Runs `read` on the pool. A partition that does not exist gives the default. Parks.
    fn read<T: Default + Send>(
        &self,
        partition: &str,
        read: impl FnOnce(&Partition) -> io::Result<T> + Send,
    ) -> Result<T> {
        let Some(handle) = self.existing(partition) else { return Ok(T::default()) };
        handle.on_pool(|| self.opened(&handle, false)?.as_ref().map_or(Ok(T::default()), read))
    }

    fn change(&self, handle: Option<Arc<Handle>>, change: Change) -> Result<bool> {
        let Some(handle) = handle else { return Ok(false) };
        let outcome = Outcome::default();
        handle.waiting.lock().push_back((change, outcome.clone()));
        // Someone else may be committing the change, so its caller cannot give up.
        shield(|| {
            let _guard = handle.writer.lock()?;
            while outcome.lock().is_none() && Arc::strong_count(&outcome) > 1 {
                // A panic drops the changes that were taken, which their callers see below.
                let commit = AssertUnwindSafe(|| self.commit_waiting(&handle));
                blocking(|| drop(panic::catch_unwind(commit)))?;
            }
            Ok::<_, Error>(())
        })?;
        let outcome = outcome.lock().take();
        Ok(outcome.ok_or_else(|| handle.damaged())?.map_err(|error| handle.explain(&error))?)
    }

    /// Blocks. The caller holds `writer`.
    fn commit_waiting(&self, handle: &Handle) {
        let (mut changes, mut outcomes, mut bytes) = (Vec::new(), Vec::new(), 0);
        while bytes < COMMIT_BYTES_MAX
            && let Some((change, outcome)) = handle.waiting.lock().pop_front()
        {
            bytes += change.bytes();
            changes.push(change);
            outcomes.push(outcome);
        }
        let may_create = changes.iter().any(|change| matches!(change, Change::Insert(_)));
        let mut should_save = false;
        let committed = self.opened(handle, may_create).and_then(|open| match &*open {
            Some(open) => open.commit(&changes).inspect(|_| should_save = open.should_save()),
            None => Ok(changes.iter().map(|_| Ok(false)).collect()),
        });
        let results = committed.unwrap_or_else(|error| {
            changes.iter().map(|_| Err(io::Error::new(error.kind(), error.to_string()))).collect()
        });
        for (outcome, result) in outcomes.into_iter().zip(results) {
            *outcome.lock() = Some(result);
        }
        if should_save && let Err(error) = self.save(handle) {
            handle.report(&error);
        }
    }

    /// Saves the index and erases what is unused. Blocks. The caller holds `writer`.
    fn save(&self, handle: &Handle) -> io::Result<()> {
        match &*self.opened(handle, false)? {
            // Readers need not wait for this part.
            Some(partition) if partition.has_unsaved_work() => partition.sync()?,
            _ => return Ok(()),
        }
        let mut open = handle.open.write();
        open.as_mut().map_or(Ok(()), Partition::save)?;
        let open = RwLockWriteGuard::downgrade(open);
        let Some(partition) = &*open else { return Ok(()) };
        partition.erase()?;
        if !partition.is_worth_rewriting() || handle.keeps_holes.load(Ordering::Relaxed) {
            return Ok(());
        }
        let scratch = scratch_path(&self.folder);
        let copied = partition.copy_to(&scratch);
        drop(open);
        if let Err(error) = copied.and_then(|()| self.exchange(handle, &scratch)) {
            handle.keeps_holes.store(true, Ordering::Relaxed);
            ::log::debug!("{:?} keeps its holes: {error}", handle.path);
        }
        Ok(())
    }

    /// Puts `copy` in the partition's place. Blocks. The caller holds `writer`.
    fn exchange(&self, handle: &Handle, copy: &Path) -> io::Result<()> {
        let mut open = handle.open.write();
        handle.close(&mut open);
        let exchanged = renameat_with(CWD, copy, CWD, &handle.path, RenameFlags::EXCHANGE);
        drop(open);
        sync_folder(&self.folder)?;
        fs::remove_dir_all(copy)?;
        Ok(exchanged?)
    }

    /// Parks.
    fn save_as_writer(&self, handle: &Handle) -> Result<()> {
        let _guard = handle.writer.lock()?;
        handle.on_pool(|| self.save(handle))
    }
}

impl Handle {
    /// redb may panic on a damaged file, which must not end the sweeper or the spool's replay. Parks.
    fn on_pool<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> Result<T> {
        let outcome = blocking(|| panic::catch_unwind(AssertUnwindSafe(work)))?;
        Ok(outcome.map_err(|_| self.damaged())?.map_err(|error| self.explain(&error))?)
    }

    fn damaged(&self) -> Error {
        Error::Damaged(format!("the partition {:?}", self.path.file_name().unwrap_or_default()))
    }

    fn explain(&self, error: &io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("{:?}: {error}", self.path))
    }

    /// For a save that failed. The log still has all that it would have saved.
    fn report(&self, error: &io::Error) {
        ::log::error!("cannot save the index of {}", self.explain(error));
    }

    fn close(&self, open: &mut Option<Partition>) {
        *open = None;
        self.last_use.store(0, Ordering::Relaxed);
    }
}

impl Backend for Embedded {
    fn scan(&self, partition: &str, keys: Keys, limit: usize) -> Result<Vec<Entry>> {
        let Some(handle) = self.existing(partition) else { return Ok(Vec::new()) };
        let cached = handle.open.try_read().and_then(|open| {
            let entries = open.as_ref()?.scan_cached(&keys, limit);
            entries.inspect(|_| self.note_use(&handle))
        });
        cached.map_or_else(|| self.read(partition, |open| open.scan(&keys, limit)), Ok)
    }

    fn keys(&self, partition: &str, keys: Keys, limit: usize) -> Result<Vec<Key>> {
        let places = self.read(partition, |open| open.find(&keys, limit))?;
        Ok(places.into_iter().map(|(key, _)| key).collect())
    }

    fn pick(&self, partition: &str, keys: &[Key]) -> Result<Vec<Entry>> {
        self.read(partition, |open| {
            let entries = keys.iter().map(|&key| Ok(open.scan(&(key..=key), 1)?.pop()));
            entries.filter_map(Result::transpose).collect()
        })
    }

    fn insert(&self, partition: &str, batch: Batch) -> Result<bool> {
        self.change(Some(self.handle(partition)), Change::Insert(batch))
    }

    fn replace(&self, partition: &str, old: Entry, new: Option<Vec<u8>>) -> Result<bool> {
        self.change(self.existing(partition), Change::Replace(old, new))
    }

    fn remove(&self, partition: &str, keys: Keys) -> Result<()> {
        let Some(handle) = self.existing(partition) else { return Ok(()) };
        self.change(Some(handle.clone()), Change::Remove(keys))?;
        self.save_as_writer(&handle)
    }

    fn partitions(&self) -> Result<Vec<String>> {
        let handles = self.handles.lock();
        let existing = handles.iter().filter(|(_, handle)| handle.exists.load(Ordering::SeqCst));
        Ok(existing.map(|(name, _)| name.clone()).collect())
    }

    fn drop_partition(&self, partition: &str) -> Result<()> {
        let Some(handle) = self.existing(partition) else { return Ok(()) };
        let _guard = handle.writer.lock()?;
        handle.on_pool(|| {
            let (mut open, scratch) = (handle.open.write(), scratch_path(&self.folder));
            handle.close(&mut open);
            if !handle.exists.load(Ordering::SeqCst) {
                return Ok(());
            }
            let _ = fs::remove_file(format_1::damaged_path(&handle.path));
            fs::rename(&handle.path, &scratch)?;
            handle.exists.store(false, Ordering::SeqCst);
            drop(open);
            sync_folder(&self.folder)?;
            fs::remove_dir_all(scratch)
        })
    }

    fn catch_up(&self) {
        for handle in self.open_handles() {
            match self.save_as_writer(&handle) {
                Ok(()) | Err(Error::Wait(_)) => {}
                Err(error) => ::log::error!("cannot save an index: {error}"),
            }
        }
    }
}

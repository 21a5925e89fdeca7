//! A folder with one redb file for each partition.
//!
//! Writers wait on their coroutines, not on the blocking pool, and whoever's turn it is commits the
//! changes of all who wait. No transaction outlives a call.

use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::{io, mem};

use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use plainsail::{blocking, fs, shield, sync};
use redb::{
    CompactionMode, Database, Durability, ReadTransaction, ReadableDatabase, ReadableTable, Table,
    TableDefinition,
};

use super::cached_reads::{Storage, without_disk};
use super::{Backend, Batch, Entry, Key, Keys};
use crate::error::{Error, Result};

const TABLE: TableDefinition<Key, &[u8]> = TableDefinition::new("entries");
const EXTENSION: &str = ".redb";
/// Files with this ending are removed at the start.
const SCRATCH_EXTENSION: &str = ".scratch";
/// For each open file. The kernel's cache does the rest.
const CACHE_BYTES: usize = 2 << 20;
const OPEN_FILES_MAX: usize = 32;
/// A removal shrinks its file if it frees this much, and this fraction of the file.
const COMPACTED_BYTES_MIN: u64 = 4 << 20;
const COMPACTED_SHARE: u64 = 4;
const UNDONE_BYTES_GUESS: u64 = 256 << 20;

pub struct Embedded {
    folder: PathBuf,
    files: Mutex<BTreeMap<String, Arc<PartitionFile>>>,
    uses: AtomicU64,
    _lock: fs::File,
}

#[derive(Default)]
struct PartitionFile {
    path: PathBuf,
    exists: AtomicBool,
    /// Waited for on the pool only. Transactions share it; opening, closing and removing do not.
    database: RwLock<Option<Database>>,
    /// The count of `uses` when it was last used, or 0 while it is closed.
    last_use: AtomicU64,
    /// During a commit, and after one that was not durable, even a reader may have to write or wait.
    /// A reader on a business thread holds this, so that no commit begins under it.
    is_unsettled: RwLock<bool>,
    waiting: Mutex<Vec<(Change, Outcome)>>,
    writer: sync::Mutex<()>,
    has_had_crash_cleanup: AtomicBool,
}

enum Change {
    Insert(Batch),
    Replace(Entry, Option<Vec<u8>>),
    /// It counts the bytes that it frees.
    Remove(Keys, Arc<AtomicU64>),
}

type Outcome = Arc<Mutex<Option<io::Result<bool>>>>;

impl Embedded {
    /// Creates the folder if need be, and keeps other processes out of it. Parks.
    pub fn open(folder: &Path) -> io::Result<Embedded> {
        let folder = std::path::absolute(folder)?;
        let mut to_sync = Vec::new();
        for (child, parent) in folder.ancestors().zip(folder.ancestors().skip(1)) {
            if !fs::exists(child)? {
                to_sync.push(parent);
            }
        }
        fs::create_private_dir_all(&folder)?;
        to_sync.into_iter().try_for_each(fs::sync_dir)?;
        let lock = fs::File::create(folder.join("lock"))?;
        if !lock.try_lock()? {
            return Err(io::Error::other("another process is using it"));
        }
        // The last process may have died between renaming a file and syncing that.
        fs::sync_dir(&folder)?;
        let backend = Embedded { folder, files: Mutex::default(), uses: 1.into(), _lock: lock };
        for name in fs::list_dir(&backend.folder)?.iter().filter_map(|name| name.to_str()) {
            if let Some(partition) = name.strip_suffix(EXTENSION) {
                backend.file(partition).exists.store(true, Ordering::SeqCst);
            } else if name.ends_with(SCRATCH_EXTENSION) {
                fs::remove_file(backend.folder.join(name))?;
            }
        }
        Ok(backend)
    }

    /// A new path in `folder`, whose file will not outlast the next [`open`](Self::open).
    pub fn scratch_path(folder: &Path) -> PathBuf {
        folder.join(format!("{:016x}{SCRATCH_EXTENSION}", plainsail::random::u64()))
    }

    fn file(&self, partition: &str) -> Arc<PartitionFile> {
        let new = || {
            let path = self.folder.join(format!("{partition}{EXTENSION}"));
            Arc::new(PartitionFile { path, ..PartitionFile::default() })
        };
        self.files.lock().entry(partition.into()).or_insert_with(new).clone()
    }

    fn existing_file(&self, partition: &str) -> Option<Arc<PartitionFile>> {
        self.files.lock().get(partition).filter(|file| file.exists.load(Ordering::SeqCst)).cloned()
    }

    /// Blocks. Gives `None` if there is no file and none may be created.
    fn with_database<T>(
        &self,
        file: &PartitionFile,
        may_create: bool,
        work: impl FnOnce(&Database) -> Result<T, redb::Error>,
    ) -> io::Result<Option<T>> {
        let mut database = file.database.read();
        if database.is_none() {
            drop(database);
            self.close_least_used();
            let mut closed = file.database.write();
            if closed.is_none() {
                if !may_create && !file.exists.load(Ordering::SeqCst) {
                    return Ok(None);
                }
                *closed = Some(self.open_database(file).map_err(|error| file.explain(error))?);
            }
            database = RwLockWriteGuard::downgrade(closed);
        }
        file.last_use.store(self.uses.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
        let outcome = work(database.as_ref().expect("it is open"));
        drop(database);
        if let Err(redb::Error::Io(_) | redb::Error::PreviousIo | redb::Error::LockPoisoned(_)) =
            outcome
        {
            // redb refuses all work until it is opened again, even once a full disk has room.
            file.close(&mut file.database.write());
        }
        outcome.map(Some).map_err(|error| file.explain(error))
    }

    /// Neither blocks nor parks. Gives `None` if it would have to, and leaves errors to the pool too.
    fn scan_in_memory(&self, file: &PartitionFile, keys: Keys, limit: usize) -> Option<Vec<Entry>> {
        let _settled = file.is_unsettled.try_read().filter(|is_unsettled| !**is_unsettled)?;
        let database = file.database.try_read()?;
        let transaction = database.as_ref()?.begin_read().ok()?;
        file.last_use.store(self.uses.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
        without_disk(|| read(&transaction, keys, limit))?.ok()
    }

    fn open_database(&self, file: &PartitionFile) -> Result<Database, redb::Error> {
        let mut builder = Database::builder();
        builder.set_cache_size(CACHE_BYTES);
        if !file.exists.load(Ordering::SeqCst) {
            // A crash must not leave half a header under the real name.
            let scratch = Embedded::scratch_path(&self.folder);
            let create = || {
                let database = builder.create(&scratch)?;
                commit(&database, &[])?;
                database.close()?;
                fs::rename(&scratch, &file.path)?;
                Ok::<_, redb::Error>(fs::sync_dir(&self.folder)?)
            };
            create().inspect_err(|_| drop(fs::remove_file(&scratch)))?;
            file.exists.store(true, Ordering::SeqCst);
        }
        Ok(builder.create_with_backend(Storage::open(&file.path)?)?)
    }

    fn close_least_used(&self) {
        let last_use = |file: &Arc<PartitionFile>| file.last_use.load(Ordering::Relaxed);
        let mut open: Vec<_> =
            self.files.lock().values().filter(|file| last_use(file) > 0).cloned().collect();
        open.sort_by_cached_key(last_use);
        for file in &open[..(open.len() + 1).saturating_sub(OPEN_FILES_MAX)] {
            if let Some(mut database) = file.database.try_write() {
                file.close(&mut database);
            }
        }
    }

    fn change(&self, file: Option<Arc<PartitionFile>>, change: Change) -> Result<bool> {
        let Some(file) = file else { return Ok(false) };
        let outcome = Outcome::default();
        file.waiting.lock().push((change, outcome.clone()));
        // Someone else may be committing the change, so its caller cannot give up.
        shield(|| {
            let _turn = file.writer.lock()?;
            if outcome.lock().is_some() {
                return Ok(());
            }
            file.on_pool(|| self.commit_waiting(&file))
        })?;
        let outcome = outcome.lock().take();
        Ok(outcome.ok_or_else(|| file.damaged())??)
    }

    fn commit_waiting(&self, file: &PartitionFile) {
        let (changes, outcomes): (Vec<_>, Vec<_>) =
            mem::take(&mut *file.waiting.lock()).into_iter().unzip();
        let may_create = changes.iter().any(|change| matches!(change, Change::Insert(_)));
        *file.is_unsettled.write() = true;
        let committed = self.with_database(file, may_create, |database| commit(database, &changes));
        *file.is_unsettled.write() = may_wait(&changes) || committed.is_err();
        for (index, outcome) in outcomes.iter().enumerate() {
            *outcome.lock() = Some(match &committed {
                Ok(Some(applied)) => {
                    applied[index].ok_or_else(|| io::Error::other("earlier chunks were lost"))
                }
                Ok(None) => Ok(false),
                Err(error) => Err(io::Error::new(error.kind(), error.to_string())),
            });
        }
    }
}

impl PartitionFile {
    /// redb may panic on a damaged file, which must not end the sweeper or the spool's replay. Parks.
    fn on_pool<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        blocking(|| panic::catch_unwind(AssertUnwindSafe(work)))?.map_err(|_| self.damaged())
    }

    fn damaged(&self) -> Error {
        Error::Damaged(format!("the file {:?}", self.path.file_name().unwrap_or_default()))
    }

    fn close(&self, database: &mut Option<Database>) {
        *database = None;
        self.last_use.store(0, Ordering::Relaxed);
    }

    /// Blocks. Free pages are used again anyway, and compacting reads the whole file while its readers
    /// wait, so only a removal that is a large share of the file pays for it.
    fn compact_if_worthwhile(&self, freed_bytes: u64) -> Result<(), redb::Error> {
        let size = fs::File::open(&self.path)?.size()?;
        if size < COMPACTED_BYTES_MIN || freed_bytes < size / COMPACTED_SHARE {
            return Ok(());
        }
        let mut slot = self.database.write();
        let Some(database) = slot.as_mut() else { return Ok(()) };
        let compacted = database.compact(CompactionMode::Balanced).map_err(redb::Error::from);
        // Closing saves what a quick repair needs, and clears a failure.
        self.close(&mut slot);
        compacted.map(drop)
    }

    fn explain(&self, error: redb::Error) -> io::Error {
        let kind = match &error {
            redb::Error::Io(cause) => cause.kind(),
            _ => io::ErrorKind::Other,
        };
        io::Error::new(kind, format!("{:?}: {error}", self.path))
    }
}

fn read(
    transaction: &ReadTransaction,
    keys: Keys,
    limit: usize,
) -> Result<Vec<Entry>, redb::Error> {
    let table = transaction.open_table(TABLE)?;
    let entries = table.range(keys)?.take(limit);
    entries
        .map(|entry| Ok(entry.map(|(key, bytes)| (key.value(), bytes.value().into()))?))
        .collect()
}

/// Whether they may become durable with a later commit.
fn may_wait(changes: &[Change]) -> bool {
    let is_partial = |change| matches!(change, &Change::Insert(Batch { is_last: false, .. }));
    !changes.is_empty() && changes.iter().all(is_partial)
}

fn commit(database: &Database, changes: &[Change]) -> Result<Vec<Option<bool>>, redb::Error> {
    let mut transaction = database.begin_write()?;
    if may_wait(changes) {
        transaction.set_durability(Durability::None)?;
    } else {
        // Otherwise opening the file after a crash would read all of it.
        transaction.set_quick_repair(true);
    }
    let mut table = transaction.open_table(TABLE)?;
    let applied =
        changes.iter().map(|change| apply(&mut table, change)).collect::<Result<_, _>>()?;
    drop(table);
    transaction.commit()?;
    Ok(applied)
}

/// Gives `None` for a batch whose predecessor is lost.
fn apply(table: &mut Table<Key, &[u8]>, change: &Change) -> redb::Result<Option<bool>> {
    match change {
        Change::Insert(Batch { entries, follows, .. }) => {
            if let Some(key) = follows
                && table.get(key)?.is_none()
            {
                return Ok(None);
            }
            for (key, value) in entries {
                let displaced = table.insert(key, &value[..])?.map(|old| old.value().to_vec());
                // This is rare, and looking first would read a neighbour's large page each time.
                if let Some(old) = displaced {
                    table.insert(key, &old[..])?;
                    return Ok(Some(false));
                }
            }
        }
        Change::Replace((key, old), new) => {
            if table.get(key)?.is_none_or(|present| present.value() != old) {
                return Ok(Some(false));
            }
            match new {
                Some(new) => table.insert(key, &new[..])?,
                None => table.remove(key)?,
            };
        }
        Change::Remove(keys, freed_bytes) => table.retain_in(keys.clone(), |_, value| {
            freed_bytes.fetch_add(value.len() as u64, Ordering::Relaxed);
            false
        })?,
    }
    Ok(Some(true))
}

impl Backend for Embedded {
    fn scan(&self, partition: &str, keys: Keys, limit: usize) -> Result<Vec<Entry>> {
        let Some(file) = self.existing_file(partition) else { return Ok(Vec::new()) };
        if let Some(entries) = self.scan_in_memory(&file, keys.clone(), limit) {
            return Ok(entries);
        }
        let read = |database: &Database| read(&database.begin_read()?, keys, limit);
        Ok(file.on_pool(|| self.with_database(&file, false, read))??.unwrap_or_default())
    }

    fn insert(&self, partition: &str, batch: Batch) -> Result<bool> {
        self.change(Some(self.file(partition)), Change::Insert(batch))
    }

    fn replace(&self, partition: &str, old: Entry, new: Option<Vec<u8>>) -> Result<bool> {
        self.change(self.existing_file(partition), Change::Replace(old, new))
    }

    fn remove(&self, partition: &str, keys: Keys) -> Result<()> {
        let Some(file) = self.existing_file(partition) else { return Ok(()) };
        let freed_bytes = Arc::<AtomicU64>::default();
        self.change(Some(file.clone()), Change::Remove(keys, freed_bytes.clone()))?;
        let freed_bytes = match freed_bytes.load(Ordering::Relaxed) {
            // Chunks that a crash undid were never entries, but they did grow the file.
            0 if !file.has_had_crash_cleanup.swap(true, Ordering::Relaxed) => UNDONE_BYTES_GUESS,
            counted => counted,
        };
        if freed_bytes >= COMPACTED_BYTES_MIN {
            let _turn = file.writer.lock()?;
            if let Err(error) = file.on_pool(|| file.compact_if_worthwhile(freed_bytes))? {
                log::warn!("a file keeps its free space: {}", file.explain(error));
            }
        }
        Ok(())
    }

    fn partitions(&self) -> Result<Vec<String>> {
        let files = self.files.lock();
        let existing = files.iter().filter(|(_, file)| file.exists.load(Ordering::SeqCst));
        Ok(existing.map(|(name, _)| name.clone()).collect())
    }

    fn drop_partition(&self, partition: &str) -> Result<()> {
        let Some(file) = self.existing_file(partition) else { return Ok(()) };
        file.on_pool(|| {
            let mut database = file.database.write();
            file.close(&mut database);
            if fs::exists(&file.path)? {
                fs::remove_file(&file.path)?;
            }
            file.exists.store(false, Ordering::SeqCst);
            Ok(fs::sync_dir(&self.folder)?)
        })?
    }
}

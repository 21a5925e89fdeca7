//! Reading a redb file without leaving the business thread, as long as the kernel has it in memory.
//!
//! The trip to the blocking pool and back takes as long as reading and sending a chunk does.
//!
//! redb takes any error from its file for the end of the database, so a miss unwinds instead. That
//! calls no panic hook, and is caught before anything can park. It leaves redb as it was, because a
//! read transaction fetches a page before it touches the cache, under no lock but a shared one, which
//! unwinding does not poison. redb does not promise this, so its version is exact: before raising it,
//! read `PagedCachedFile::read` again and run the test below.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::unix::fs::FileExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use redb::{BackendError, StorageBackend};
use rustix::io::{ReadWriteFlags, preadv2};

thread_local! {
    static MAY_BLOCK: Cell<bool> = const { Cell::new(true) };
}

/// Runs `read`, which must neither park nor write, and gives it up at the first page that needs the
/// disk. It gives up on a panic too, for the pool to meet again and report.
pub fn without_disk<T>(read: impl FnOnce() -> T) -> Option<T> {
    if !cfg!(panic = "unwind") {
        return None;
    }
    MAY_BLOCK.set(false);
    let outcome = panic::catch_unwind(AssertUnwindSafe(read));
    MAY_BLOCK.set(true);
    outcome.ok()
}

fn miss() -> ! {
    panic::resume_unwind(Box::new(()))
}

/// It takes no file locks, as its folder has one.
#[derive(Debug)]
pub struct Storage(File);

impl Storage {
    /// Blocks.
    pub fn open(path: &Path) -> io::Result<Storage> {
        let file = File::options().read(true).write(true).open(path)?;
        match file.metadata()?.len() {
            // redb would make a new database of it.
            0 => Err(io::Error::other("the file is empty")),
            _ => Ok(Storage(file)),
        }
    }
}

impl StorageBackend for Storage {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.metadata()?.len())
    }

    fn read(&self, offset: u64, page: &mut [u8]) -> Result<(), BackendError> {
        if MAY_BLOCK.get() {
            return Ok(self.0.read_exact_at(page, offset)?);
        }
        let (length, parts) = (page.len(), &mut [IoSliceMut::new(page)]);
        match preadv2(&self.0, parts, offset, ReadWriteFlags::NOWAIT) == Ok(length) {
            true => Ok(()),
            false => miss(),
        }
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        Ok(self.0.set_len(length)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.sync_data()?)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        Ok(self.0.write_all_at(bytes, offset)?)
    }
}

#[cfg(test)]
mod tests {
    use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition};

    use super::*;

    const TABLE: TableDefinition<u32, &[u8]> = TableDefinition::new("entries");
    const ENTRIES: u32 = 20;

    thread_local! {
        static HITS_LEFT: Cell<u32> = const { Cell::new(0) };
    }

    /// A file of which the kernel has only the next `HITS_LEFT` pages.
    #[derive(Debug)]
    struct Patchy(Storage);

    impl StorageBackend for Patchy {
        fn read(&self, offset: u64, page: &mut [u8]) -> Result<(), BackendError> {
            if !MAY_BLOCK.get() {
                HITS_LEFT.set(HITS_LEFT.get().checked_sub(1).unwrap_or_else(|| miss()));
            }
            Ok(self.0.0.read_exact_at(page, offset)?)
        }

        fn len(&self) -> Result<u64, BackendError> {
            self.0.len()
        }

        fn set_len(&self, length: u64) -> Result<(), BackendError> {
            self.0.set_len(length)
        }

        fn sync_data(&self) -> Result<(), BackendError> {
            self.0.sync_data()
        }

        fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
            self.0.write(offset, bytes)
        }
    }

    fn fill(database: &Database, byte: u8) {
        let transaction = database.begin_write().unwrap();
        let mut table = transaction.open_table(TABLE).unwrap();
        (0..ENTRIES).for_each(|key| drop(table.insert(key, &[byte; 3000][..]).unwrap()));
        drop(table);
        transaction.commit().unwrap();
    }

    fn count(transaction: &ReadTransaction, byte: u8) -> u32 {
        let table = transaction.open_table(TABLE).unwrap();
        let entries = table.iter().unwrap().map(Result::unwrap);
        entries.filter(|(_, value)| value.value() == [byte; 3000]).count() as u32
    }

    #[test]
    fn a_miss_at_any_page_leaves_redb_fit_for_reading_and_writing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("test.redb");
        drop(Database::create(&path).unwrap());
        let file = Patchy(Storage::open(&path).unwrap());
        let mut database = Database::builder().set_cache_size(0).create_with_backend(file).unwrap();
        let is_enough = |&hits: &u8| {
            fill(&database, hits);
            HITS_LEFT.set(hits.into());
            let transaction = database.begin_read().unwrap();
            let counted = without_disk(|| count(&transaction, hits));
            assert_eq!(count(&database.begin_read().unwrap(), hits), ENTRIES);
            counted.inspect(|&counted| assert_eq!(counted, ENTRIES)).is_some()
        };
        let pages = (0..=u8::MAX).find(is_enough).unwrap();
        assert!(u32::from(pages) > ENTRIES / 2, "only {pages} pages came from the file");
        assert!(database.check_integrity().unwrap());
    }
}

//! Converting a folder of format 1, which had one redb file of keys and values for each partition.
//!
//! A partition's new folder appears in one step, and only then is its old file removed, so a start
//! after a kill goes on where it was. Every call blocks.

use std::io::{self, ErrorKind, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::{fs, mem};

use redb::{Database, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition};

use super::partition::{Partition, create_private, from_redb, sync_folder};
use super::{names_in, scratch_path};
use crate::backend::{Entry, Key, Keys};

const TABLE: TableDefinition<Key, &[u8]> = TableDefinition::new("entries");
const EXTENSION: &str = ".redb";
const CACHE_BYTES: usize = 2 << 20;
const BATCH_BYTES: usize = 1 << 20;
/// The file that a program of format 1 opens first. Without it, it would start an empty store here.
const BARRIER_FILE: &str = "control.redb";
const BARRIER: &str = "This file keeps releases that know only format 1 out of this folder.\n";

type Insert<'a> = &'a mut dyn FnMut(Vec<Entry>) -> io::Result<()>;

/// Where an old file is kept if not all of it could be read.
pub fn damaged_path(partition: &Path) -> PathBuf {
    partition.with_added_extension("damaged")
}

pub fn convert(folder: &Path) -> io::Result<()> {
    put_up_barrier(folder)?;
    for name in names_in(folder)?.into_iter().filter(|name| name != BARRIER_FILE) {
        let Some(partition) = name.strip_suffix(EXTENSION) else { continue };
        let (old, new) = (folder.join(&name), folder.join(partition));
        if !new.exists() {
            log::info!("converting {old:?} to the new format");
            convert_file(&old, &new, true)?;
        }
        fs::remove_file(&old)?;
        sync_folder(folder)?;
    }
    Ok(())
}

/// Until this is done the folder is still one of format 1, which such a program may have used again.
fn put_up_barrier(folder: &Path) -> io::Result<()> {
    let (old, new) = (folder.join(BARRIER_FILE), folder.join("control"));
    if fs::exists(&old)? {
        if fs::metadata(&old)?.len() == BARRIER.len() as u64 {
            return Ok(());
        }
        if fs::exists(&new)? {
            fs::remove_dir_all(&new)?;
        }
        convert_file(&old, &new, false)?;
    }
    let scratch = scratch_path(folder);
    let mut file = create_private(&scratch)?;
    file.write_all(BARRIER.as_bytes())?;
    file.sync_all()?;
    fs::rename(scratch, old)?;
    sync_folder(folder)
}

fn convert_file(old: &Path, new: &Path, may_be_damaged: bool) -> io::Result<()> {
    let folder = new.parent().expect("a partition is in a folder");
    let scratch = scratch_path(folder);
    let built = Partition::build(&scratch, |insert| match read(old, insert) {
        Err(damage) if may_be_damaged && is_damage(&damage) => {
            let kept = damaged_path(new);
            log::error!("{old:?} is damaged ({damage}); converted the rest, and keeping {kept:?}");
            if fs::exists(&kept)? { Ok(()) } else { fs::hard_link(old, kept) }
        }
        outcome => outcome,
    });
    built.map_err(|error| {
        io::Error::new(error.kind(), format!("cannot convert {old:?}: {error}"))
    })?;
    fs::rename(scratch, new)?;
    sync_folder(folder)
}

fn is_damage(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof)
}

/// redb may panic on a damaged file.
fn guarded<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    outcome.unwrap_or_else(|_| Err(io::Error::new(ErrorKind::InvalidData, "a page is malformed")))
}

/// Gives `insert` every entry that can be read, and then fails if some could not.
fn read(path: &Path, insert: Insert<'_>) -> io::Result<()> {
    let open = || Database::builder().set_cache_size(CACHE_BYTES).open(path).map_err(from_redb);
    let database = guarded(open)?;
    let table =
        guarded(|| database.begin_read().map_err(from_redb)?.open_table(TABLE).map_err(from_redb))?;
    let (mut first, mut outcome) = (0, Ok(()));
    loop {
        let mut reached = first;
        match walk(&table, first..=Key::MAX, false, &mut reached, insert) {
            Err(damage) if is_damage(&damage) => outcome = Err(damage),
            walked => return walked.and(outcome),
        }
        // Strides that double get past the damage, and what they skipped is read from its far end.
        let mut strides = (0..Key::BITS).map_while(|bit| reached.checked_add(1 << bit));
        let is_sound = |&key: &Key| {
            let next = || {
                table
                    .range(key..)
                    .map_err(from_redb)?
                    .next()
                    .transpose()
                    .map_err(from_redb)
                    .map(drop)
            };
            guarded(next).is_ok()
        };
        let beyond = strides.find(is_sound);
        let skipped = reached..=beyond.map_or(Key::MAX, |key| key - 1);
        if let Err(error) = walk(&table, skipped, true, &mut 0, insert)
            && !is_damage(&error)
        {
            return Err(error);
        }
        let Some(beyond) = beyond else { return outcome };
        first = beyond;
    }
}

/// Gives `insert` the entries among `keys` up to the first that cannot be read.
fn walk(
    table: &ReadOnlyTable<Key, &[u8]>,
    keys: Keys,
    is_backwards: bool,
    reached: &mut Key,
    insert: Insert<'_>,
) -> io::Result<()> {
    let (mut batch, mut batch_bytes) = (Vec::new(), 0);
    let outcome = guarded(|| {
        let mut entries = table.range(keys).map_err(from_redb)?;
        while let Some(entry) = if is_backwards { entries.next_back() } else { entries.next() } {
            let (key, value) = entry.map_err(from_redb)?;
            batch.push((key.value(), value.value().to_vec()));
            *reached = key.value();
            batch_bytes += value.value().len();
            if batch_bytes >= BATCH_BYTES {
                insert(mem::take(&mut batch))?;
                batch_bytes = 0;
            }
        }
        Ok(())
    });
    insert(batch).and(outcome)
}

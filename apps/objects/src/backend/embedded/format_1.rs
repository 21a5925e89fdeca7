//! Converting a folder of format 1, which had one redb file of keys and values for each partition.
//!
//! A partition's new folder appears in one step, and only then is its old file removed, so a start
//! after a kill goes on where it was. Every call blocks.

use std::io::{self, ErrorKind, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::{fs, mem};

use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use super::partition::{Partition, create_private, from_redb, sync_folder};
use super::{names_in, scratch_path};
use crate::backend::{Entry, Key};

const TABLE: TableDefinition<Key, &[u8]> = TableDefinition::new("entries");
const EXTENSION: &str = ".redb";
const CACHE_BYTES: usize = 2 << 20;
const BATCH_BYTES: usize = 1 << 20;
/// The file that a program of format 1 opens first. Without it, it would start an empty store here.
const BARRIER_FILE: &str = "control.redb";
const BARRIER: &str = "This file keeps releases that know only format 1 out of this folder.\n";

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
    let built = Partition::build(&scratch, |insert| match read(old, false, insert) {
        Err(damage) if may_be_damaged && is_damage(&damage) => {
            let kept = damaged_path(new);
            log::error!("{old:?} is damaged ({damage}); converting the rest, and keeping {kept:?}");
            // From its other end, the file can be read up to the same damage.
            read(old, true, insert).or_else(|it| if is_damage(&it) { Ok(()) } else { Err(it) })?;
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

/// Gives all entries to `insert`, or those before the first that cannot be read.
fn read(
    path: &Path,
    is_backwards: bool,
    insert: &mut dyn FnMut(Vec<Entry>) -> io::Result<()>,
) -> io::Result<()> {
    let (mut batch, mut batch_bytes) = (Vec::new(), 0);
    let read_all = || {
        let database =
            Database::builder().set_cache_size(CACHE_BYTES).open(path).map_err(from_redb)?;
        let table =
            database.begin_read().map_err(from_redb)?.open_table(TABLE).map_err(from_redb)?;
        let mut entries = table.iter().map_err(from_redb)?;
        while let Some(entry) = if is_backwards { entries.next_back() } else { entries.next() } {
            let (key, value) = entry.map_err(from_redb)?;
            batch.push((key.value(), value.value().to_vec()));
            batch_bytes += value.value().len();
            if batch_bytes >= BATCH_BYTES {
                insert(mem::take(&mut batch))?;
                batch_bytes = 0;
            }
        }
        Ok(())
    };
    // redb may panic on a damaged file.
    let outcome = panic::catch_unwind(AssertUnwindSafe(read_all));
    insert(batch)?;
    outcome.unwrap_or_else(|_| Err(io::Error::new(ErrorKind::InvalidData, "a page is malformed")))
}

//! Files, shaped like `std::fs`. Every call parks while the blocking pool does the work, and is
//! never abandoned half done.
//!
//! Within [`blocking`] these are plain calls, so a write and its sync can share one trip to the pool.

mod file;

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::panic::Location;
use std::path::Path;
use std::thread;

pub use file::{File, Metadata, OpenOptions};

use crate::runtime::{is_simulated, note_wait};
use crate::sim::file as simulated;
use crate::{blocking, shield};

/// The pool notes a real call. Calls made in this file keep the place that their caller noted.
#[track_caller]
fn note_simulated_wait() {
    if Location::caller().file() != file!() {
        note_wait("a file");
    }
}

#[track_caller]
fn on_path<T: Send>(
    path: impl AsRef<Path>,
    simulated: impl FnOnce(&Path) -> io::Result<T>,
    real: impl FnOnce(&Path) -> io::Result<T> + Send,
) -> io::Result<T> {
    let path = path.as_ref();
    if is_simulated() {
        note_simulated_wait();
        simulated(path)
    } else {
        blocking(|| real(path))?
    }
}

/// A destructor's removal has to work in just the cases in which other waits fail.
#[track_caller]
fn remove(
    path: &Path,
    simulated: fn(&Path) -> io::Result<()>,
    real: fn(&Path) -> io::Result<()>,
) -> io::Result<()> {
    if thread::panicking() && !is_simulated() {
        return real(path);
    }
    note_wait("a file");
    shield(|| on_path(path, simulated, real))
}

/// Reads a whole file. Parks.
#[track_caller]
pub fn read(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let (path, mut contents) = (path.as_ref(), Vec::new());
    blocking(|| File::open(path)?.read_to_end(&mut contents))??;
    Ok(contents)
}

/// Reads a whole file of UTF-8. Parks.
#[track_caller]
pub fn read_to_string(path: impl AsRef<Path>) -> io::Result<String> {
    String::from_utf8(read(path)?)
        .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// Creates or replaces a file. It does not sync. Parks.
#[track_caller]
pub fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> io::Result<()> {
    let (path, contents) = (path.as_ref(), contents.as_ref());
    let options = *OpenOptions::new().write(true).create(true).truncate(true);
    blocking(|| io::Write::write_all(&mut options.open(path)?, contents))?
}

/// Whether there is a file or folder at `path`. Parks.
#[track_caller]
pub fn exists(path: impl AsRef<Path>) -> io::Result<bool> {
    on_path(path, simulated::exists, |path| std::fs::exists(path))
}

/// Creates a folder and any missing parents. Parks.
#[track_caller]
pub fn create_dir_all(path: impl AsRef<Path>) -> io::Result<()> {
    on_path(path, simulated::create_dir_all, |path| std::fs::create_dir_all(path))
}

/// Like [`create_dir_all`], but what it creates is closed to other users. Parks.
#[track_caller]
pub fn create_private_dir_all(path: impl AsRef<Path>) -> io::Result<()> {
    on_path(path, simulated::create_dir_all, crate::sys::create_private_dir_all)
}

/// Closes an existing file or folder to all but its owner. For a new file, use
/// [`OpenOptions::private`], which leaves no moment in which others can open it. Parks.
#[track_caller]
pub fn make_private(path: impl AsRef<Path>) -> io::Result<()> {
    let real = |path: &Path| match std::fs::metadata(path)?.permissions().mode() {
        mode if mode & 0o077 == 0 => Ok(()),
        mode => std::fs::set_permissions(path, PermissionsExt::from_mode(mode & 0o700)),
    };
    on_path(path, |_| Ok(()), real)
}

/// The names in a folder, sorted. Parks.
#[track_caller]
pub fn list_dir(path: impl AsRef<Path>) -> io::Result<Vec<OsString>> {
    on_path(path, simulated::list_dir, |path| {
        let names = std::fs::read_dir(path)?.map(|entry| Ok(entry?.file_name()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    })
}

/// Makes the creations, renames and removals in a folder survive power loss. Parks.
#[track_caller]
pub fn sync_dir(path: impl AsRef<Path>) -> io::Result<()> {
    on_path(path, simulated::sync_dir, |path| std::fs::File::open(path)?.sync_all())
}

/// The bytes that an unprivileged user can still write to the file system that holds `path`.
/// Parks.
#[track_caller]
pub fn available_space(path: impl AsRef<Path>) -> io::Result<u64> {
    on_path(path, simulated::available_space, crate::sys::available_space)
}

/// Renames a file, replacing any at `to` in one step. Parks.
#[track_caller]
pub fn rename(from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
    let to = to.as_ref();
    on_path(from, |from| simulated::rename(from, to), |from| std::fs::rename(from, to))
}

/// Removes a file. Parks. So that a destructor can rely on it, it ignores cancellation and deadlines,
/// and during a panic it blocks the thread instead.
#[track_caller]
pub fn remove_file(path: impl AsRef<Path>) -> io::Result<()> {
    remove(path.as_ref(), simulated::remove_file, |path| std::fs::remove_file(path))
}

/// Removes a folder and all that is in it. Parks, like [`remove_file`].
#[track_caller]
pub fn remove_dir_all(path: impl AsRef<Path>) -> io::Result<()> {
    remove(path.as_ref(), simulated::remove_dir_all, |path| std::fs::remove_dir_all(path))
}

//! An open file.

use std::fs::TryLockError;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use super::{note_simulated_wait, on_path};
use crate::{blocking, sim, sys};

/// How to open a file, as in [`std::fs::OpenOptions`]. Only `open` parks.
#[derive(Clone, Copy, Debug, Default)]
pub struct OpenOptions {
    pub(crate) read: bool,
    pub(crate) write: bool,
    pub(crate) append: bool,
    pub(crate) truncate: bool,
    pub(crate) create: bool,
    pub(crate) create_new: bool,
    private: bool,
}

macro_rules! switches {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(&mut self, $name: bool) -> &mut Self {
            self.$name = $name;
            self
        }
    )*};
}

impl OpenOptions {
    /// With every switch off.
    pub fn new() -> Self {
        OpenOptions::default()
    }

    switches! {
        /// Allows reading.
        read,
        /// Allows writing.
        write,
        /// Allows writing, always at the end.
        append,
        /// Empties the file.
        truncate,
        /// Creates the file if it is missing.
        create,
        /// Creates the file, and fails if it exists.
        create_new,
        /// A file that this creates is closed to other users from the start.
        private,
    }

    /// Parks while the file is opened.
    #[track_caller]
    pub fn open(&self, path: impl AsRef<Path>) -> io::Result<File> {
        let real = |path: &Path| {
            let mut options = std::fs::OpenOptions::new();
            options.read(self.read).write(self.write).append(self.append);
            options.truncate(self.truncate).create(self.create).create_new(self.create_new);
            options.mode(if self.private { 0o600 } else { 0o666 });
            options.open(path).map(Kind::Real)
        };
        on_path(path, |path| sim::file::File::open(path, self).map(Kind::Simulated), real).map(File)
    }
}

/// What is known about an open file.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Metadata {
    /// Its length in bytes.
    pub size: u64,
    /// When it was last written.
    pub modified: std::time::SystemTime,
    /// It is a folder.
    pub is_dir: bool,
}

/// An open file, all of whose calls park. Dropping it closes it on the calling thread.
#[derive(Debug)]
pub struct File(Kind);

#[derive(Debug)]
enum Kind {
    Real(std::fs::File),
    Simulated(sim::file::File),
}

/// Runs the first expression on the pool for a real file, and the second for a simulated one.
macro_rules! on_file {
    ($kind:expr, |$file:ident| $real:expr, $simulated:expr) => {
        match $kind {
            Kind::Real($file) => blocking(|| $real)?,
            Kind::Simulated($file) => {
                note_simulated_wait();
                $simulated
            }
        }
    };
    ($kind:expr, |$file:ident| $both:expr) => {
        on_file!($kind, |$file| $both, $both)
    };
}

impl File {
    /// Opens a file for reading.
    #[track_caller]
    pub fn open(path: impl AsRef<Path>) -> io::Result<File> {
        OpenOptions::new().read(true).open(path)
    }

    /// Creates or empties a file, for reading and writing.
    #[track_caller]
    pub fn create(path: impl AsRef<Path>) -> io::Result<File> {
        OpenOptions::new().read(true).write(true).create(true).truncate(true).open(path)
    }

    /// Fills `buffer` from `offset`, without moving the file's cursor.
    #[track_caller]
    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        on_file!(&self.0, |file| file.read_exact_at(buffer, offset))
    }

    /// Writes all of `bytes` at `offset`, without moving the file's cursor.
    #[track_caller]
    pub fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        on_file!(&self.0, |file| file.write_all_at(bytes, offset))
    }

    /// The file's length in bytes.
    #[track_caller]
    pub fn size(&self) -> io::Result<u64> {
        on_file!(&self.0, |file| file.metadata().map(|metadata| metadata.len()), file.size())
    }

    /// The file's length, age and kind.
    #[track_caller]
    pub fn metadata(&self) -> io::Result<Metadata> {
        let real = |found: std::fs::Metadata| {
            Ok(Metadata { size: found.len(), modified: found.modified()?, is_dir: found.is_dir() })
        };
        let simulated = |(size, modified)| Metadata { size, modified, is_dir: false };
        on_file!(
            &self.0,
            |file| file.metadata().and_then(real),
            file.size_and_date().map(simulated)
        )
    }

    /// Cuts the file to `size` bytes, or extends it with zeros.
    #[track_caller]
    pub fn set_len(&self, size: u64) -> io::Result<()> {
        on_file!(&self.0, |file| file.set_len(size), file.resize(|_| size))
    }

    /// Extends the file to at least `size` bytes and sets disk space aside for all of them, on
    /// file systems that can.
    #[track_caller]
    pub fn allocate(&self, size: u64) -> io::Result<()> {
        on_file!(
            &self.0,
            |file| sys::allocate(file, size),
            file.resize(|present| present.max(size))
        )
    }

    /// Makes the file's contents and length survive power loss.
    #[track_caller]
    pub fn sync_data(&self) -> io::Result<()> {
        on_file!(&self.0, |file| file.sync_data(), file.sync())
    }

    /// Like [`sync_data`](Self::sync_data), with the file's times and other metadata too.
    #[track_caller]
    pub fn sync_all(&self) -> io::Result<()> {
        on_file!(&self.0, |file| file.sync_all(), file.sync())
    }

    /// Takes an exclusive lock that lasts until the file is closed or the process ends. Returns
    /// false if it is held already.
    #[track_caller]
    pub fn try_lock(&self) -> io::Result<bool> {
        on_file!(&self.0, |file| try_lock(file), file.try_lock())
    }
}

fn try_lock(file: &std::fs::File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

impl Read for File {
    #[track_caller]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        on_file!(&mut self.0, |file| file.read(buffer))
    }

    #[track_caller]
    fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        on_file!(&mut self.0, |file| file.read_exact(buffer))
    }

    #[track_caller]
    fn read_to_end(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        on_file!(&mut self.0, |file| file.read_to_end(buffer))
    }
}

impl Write for File {
    #[track_caller]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        on_file!(&mut self.0, |file| file.write(bytes))
    }

    #[track_caller]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        on_file!(&mut self.0, |file| file.write_all(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for File {
    #[track_caller]
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        on_file!(&mut self.0, |file| file.seek(position))
    }
}

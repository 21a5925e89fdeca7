//! Files for uploads in progress. They have no names, so nothing is left of them whatever happens.
//!
//! They are used again, as the kernel overwrites cached pages much faster than it finds new ones.

use std::io;
use std::path::PathBuf;

use parking_lot::Mutex;
use plainsail::{blocking, fs};

use crate::backend::scratch_path;

const IDLE_BYTES_MAX: u64 = 256 << 20;
const IDLE_FILES_MAX: usize = 16;

pub struct Scratch {
    folder: PathBuf,
    /// With their sizes.
    idle: Mutex<Vec<(fs::File, u64)>>,
}

/// What has not been written through this handle is left over from another upload.
pub struct ScratchFile<'a> {
    home: &'a Scratch,
    file: Option<fs::File>,
    size: u64,
}

impl Scratch {
    pub fn new(folder: PathBuf) -> Scratch {
        Scratch { folder, idle: Mutex::default() }
    }

    /// Parks.
    pub fn file(&self) -> io::Result<ScratchFile<'_>> {
        let create = || {
            let path = scratch_path(&self.folder);
            let options =
                *fs::OpenOptions::new().read(true).write(true).create_new(true).private(true);
            options.open(&path).and_then(|file| fs::remove_file(&path).map(|()| (file, 0)))
        };
        let idle = self.idle.lock().pop();
        let (file, size) = idle.map_or_else(|| blocking(create)?, Ok)?;
        Ok(ScratchFile { home: self, file: Some(file), size })
    }

    /// Gives the idle files' disk space back. Parks.
    pub fn release(&self) {
        let idle = std::mem::take(&mut *self.idle.lock());
        if !idle.is_empty() {
            let _ = blocking(|| drop(idle));
        }
    }
}

impl ScratchFile<'_> {
    /// Parks.
    pub fn write_all_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.size = self.size.max(offset + bytes.len() as u64);
        self.file.as_ref().expect("only `drop` takes it").write_all_at(bytes, offset)
    }

    /// Parks.
    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.as_ref().expect("only `drop` takes it").read_exact_at(buffer, offset)
    }
}

impl Drop for ScratchFile<'_> {
    fn drop(&mut self) {
        let mut idle = self.home.idle.lock();
        let bytes = self.size + idle.iter().map(|(_, size)| size).sum::<u64>();
        if idle.len() < IDLE_FILES_MAX && bytes <= IDLE_BYTES_MAX {
            return idle.extend(self.file.take().map(|file| (file, self.size)));
        }
        drop(idle);
        // Freeing a large file takes a while.
        let _ = blocking(|| drop(self.file.take()));
    }
}

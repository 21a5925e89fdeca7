//! The calls of [`fs`](crate::fs) on the caller's simulated disk: each takes time, and may fail.

use std::ffi::OsString;
use std::io::{self, SeekFrom};
use std::path::Path;
use std::thread;
use std::time::{Duration, SystemTime};

use rustix::io::Errno;

use super::disk::Disk;
use super::world::{Dice, here, try_with_world, wall_clock, with_world};
use crate::fs::OpenOptions;
use crate::runtime::{begin_wait, spend_time};

const SLOW_SYNC_MAX: Duration = Duration::from_secs(10);

fn with_disk<R>(action: impl FnOnce(&mut Disk, &mut Dice) -> io::Result<R>) -> io::Result<R> {
    let machine = here()?;
    with_world(|world| action(&mut world.machines[machine].disk, &mut world.dice))
}

/// Lets time pass, then acts. As on the blocking pool, a call that has begun is never abandoned.
fn call<R>(action: impl FnOnce(&mut Disk, &mut Dice) -> io::Result<R>) -> io::Result<R> {
    begin_wait()?;
    spend_time(with_disk(|disk, dice| Ok(dice.duration(&disk.faults.latency)))?)?;
    with_disk(|disk, dice| {
        disk.count_call();
        action(disk, dice)
    })
}

/// Like `call`. During a panic it takes no time, as the coroutine may not park.
fn remove(action: impl FnOnce(&mut Disk, &mut Dice) -> io::Result<()>) -> io::Result<()> {
    if !thread::panicking() {
        return call(action);
    }
    begin_wait()?;
    with_disk(action)
}

/// `finish` is told whether the sync fails.
fn sync<T>(
    begin: impl FnOnce(&mut Disk) -> io::Result<T>,
    finish: impl FnOnce(&mut Disk, &mut Dice, T, bool) -> io::Result<()>,
) -> io::Result<()> {
    let (begun, duration) = call(|disk, dice| {
        let delay = if dice.chance(disk.faults.slow_sync) { SLOW_SYNC_MAX } else { Duration::ZERO };
        let duration =
            dice.duration(&disk.faults.sync_latency) + dice.duration(&(Duration::ZERO..=delay));
        Ok((begin(disk)?, duration))
    })?;
    spend_time(duration)?;
    with_disk(|disk, dice| {
        disk.count_call();
        let fails = dice.chance(disk.faults.failed_sync);
        if !disk.faults.ignores_syncs {
            finish(disk, dice, begun, fails)?;
        }
        if fails { Err(Errno::IO.into()) } else { Ok(()) }
    })
}

pub(crate) fn exists(path: &Path) -> io::Result<bool> {
    call(|disk, _| Ok(disk.exists(path)))
}

pub(crate) fn create_dir_all(path: &Path) -> io::Result<()> {
    call(|disk, dice| disk.create_folders(path, dice))
}

pub(crate) fn list_dir(path: &Path) -> io::Result<Vec<OsString>> {
    call(|disk, _| disk.list(path))
}

pub(crate) fn sync_dir(path: &Path) -> io::Result<()> {
    sync(
        |disk| disk.begin_folder_sync(path),
        |disk, _, mark, fails| {
            if !fails {
                disk.finish_folder_sync(path, mark);
            }
            Ok(())
        },
    )
}

pub(crate) fn available_space(_: &Path) -> io::Result<u64> {
    call(|disk, _| Ok(disk.available()))
}

pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    call(|disk, dice| disk.rename(from, to, dice))
}

pub(crate) fn remove_file(path: &Path) -> io::Result<()> {
    remove(|disk, dice| disk.remove_file(path, dice))
}

pub(crate) fn remove_dir_all(path: &Path) -> io::Result<()> {
    remove(|disk, dice| disk.remove_tree(path, dice))
}

#[derive(Debug)]
pub(crate) struct File {
    machine: usize,
    handle: u64,
    options: OpenOptions,
    cursor: u64,
}

impl File {
    pub fn open(path: &Path, options: &OpenOptions) -> io::Result<File> {
        let now = wall_clock();
        let handle = call(|disk, dice| {
            let handle = disk.open(path, options, dice)?;
            let inode = disk.inode(handle)?;
            if options.truncate || inode.modified.is_none() {
                inode.modified = Some(now);
            }
            Ok(handle)
        })?;
        Ok(File { machine: here()?, handle, options: *options, cursor: 0 })
    }

    /// Like `call`, for what the file has to be open for.
    fn call_if<R>(
        &self,
        is_allowed: bool,
        action: impl FnOnce(&mut Disk, &mut Dice) -> io::Result<R>,
    ) -> io::Result<R> {
        if is_allowed && here()? == self.machine { call(action) } else { Err(Errno::BADF.into()) }
    }

    /// Like `call`, for a change to the contents.
    fn change<R>(
        &self,
        action: impl FnOnce(&mut Disk, &mut Dice) -> io::Result<R>,
    ) -> io::Result<R> {
        let now = wall_clock();
        self.call_if(self.options.write || self.options.append, |disk, dice| {
            disk.maybe_fail(dice)?;
            let result = action(disk, dice)?;
            disk.inode(self.handle)?.modified = Some(now);
            Ok(result)
        })
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.call_if(self.options.read, |disk, dice| {
            disk.maybe_fail(dice)?;
            Ok(disk.inode(self.handle)?.read(buffer, offset))
        })
    }

    /// Returns how many bytes it took, and where they end.
    fn write_some(&self, bytes: &[u8], offset: u64) -> io::Result<(usize, u64)> {
        self.change(|disk, dice| {
            let size = disk.inode(self.handle)?.size;
            let offset = if self.options.append { size } else { offset };
            let mut count = dice.maybe_fewer(disk.faults.short_write, bytes.len());
            if offset + count as u64 > size {
                count = count.min((size + disk.available()).saturating_sub(offset) as usize);
            }
            if (count == 0 && !bytes.is_empty()) || dice.chance(disk.faults.no_space) {
                return Err(Errno::NOSPC.into());
            }
            disk.inode(self.handle)?.write(&bytes[..count], offset, dice);
            Ok((count, offset + count as u64))
        })
    }

    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        match self.read_at(buffer, offset)? == buffer.len() {
            true => Ok(()),
            false => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    pub fn write_all_at(&self, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
        while !bytes.is_empty() {
            let (count, end) = self.write_some(bytes, offset)?;
            (bytes, offset) = (&bytes[count..], end);
        }
        Ok(())
    }

    pub fn size(&self) -> io::Result<u64> {
        self.call_if(true, |disk, _| Ok(disk.inode(self.handle)?.size))
    }

    pub fn size_and_date(&self) -> io::Result<(u64, SystemTime)> {
        self.call_if(true, |disk, _| {
            let inode = disk.inode(self.handle)?;
            Ok((inode.size, inode.modified.expect("it was set at the file's creation")))
        })
    }

    /// Simulated files have no holes, so growing takes space.
    pub fn resize(&self, new_size: impl FnOnce(u64) -> u64) -> io::Result<()> {
        self.change(|disk, dice| {
            let size = disk.inode(self.handle)?.size;
            let new_size = new_size(size);
            if new_size > size
                && (new_size - size > disk.available() || dice.chance(disk.faults.no_space))
            {
                return Err(Errno::NOSPC.into());
            }
            disk.inode(self.handle)?.resize(new_size, dice);
            Ok(())
        })
    }

    pub fn sync(&self) -> io::Result<()> {
        sync(
            |disk| Ok(disk.inode(self.handle)?.begin_sync()),
            |disk, dice, flush, fails| {
                disk.inode(self.handle).map(|file| file.finish_sync(flush, fails, dice))
            },
        )
    }

    pub fn try_lock(&self) -> io::Result<bool> {
        self.call_if(true, |disk, _| disk.try_lock(self.handle))
    }
}

impl io::Read for File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_at(buffer, self.cursor).inspect(|&count| self.cursor += count as u64)
    }
}

impl io::Write for File {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count;
        (count, self.cursor) = self.write_some(bytes, self.cursor)?;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl io::Seek for File {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        let target = match position {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(distance) => self.cursor.checked_add_signed(distance),
            SeekFrom::End(distance) => self.size()?.checked_add_signed(distance),
        };
        self.cursor = target.ok_or(Errno::INVAL)?;
        Ok(self.cursor)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        try_with_world(|world| world.machines[self.machine].disk.close(self.handle));
    }
}

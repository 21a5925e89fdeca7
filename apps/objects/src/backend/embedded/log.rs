//! A partition's values, in a file that is only appended to. Every call blocks unless it says otherwise.
//!
//! ```text
//! frame: | salt: 8 | key: 16 | length: 4 | synced: 8 | value's CRC: 4 | header's CRC: 4 | value |
//! ```
//!
//! The salt is the file's own random number, so content cannot pass for a frame. `synced` is how much
//! of the file was durable when the frame was written. Headers are read only after a crash, for what
//! the index lacks. Before that point, the file has holes where values were erased.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::io::{Errno, ReadWriteFlags, preadv2, pwritev, retry_on_intr};

use crate::backend::Key;

const HEADER_BYTES: usize = 44;
/// In place of a length: the key was removed.
const REMOVED: u32 = u32::MAX;
/// Far above any real value. It keeps a damaged index from asking for gigabytes.
const VALUE_BYTES_MAX: u32 = 16 << 20;
const BLOCK_BYTES: u64 = 4096;
const ZEROS_BYTES: u64 = 1 << 20;

/// Where a frame starts, and its value's length.
#[derive(Clone, Copy)]
pub struct Place {
    pub offset: u64,
    pub length: u32,
}

impl Place {
    pub fn bytes(self) -> Range<u64> {
        self.offset..self.value_offset() + u64::from(self.length)
    }

    fn value_offset(self) -> u64 {
        self.offset + HEADER_BYTES as u64
    }
}

/// A change as it stands in the file.
pub struct Frame {
    pub key: Key,
    pub place: Place,
    pub is_removal: bool,
}

pub struct Log {
    file: File,
    salt: u64,
}

/// How far a log is written, and how far it is durable.
#[derive(Clone, Copy)]
pub struct Tail {
    pub end: u64,
    pub synced: u64,
}

impl Log {
    pub fn new(file: File, salt: u64) -> Log {
        Log { file, salt }
    }

    pub fn read(&self, place: Place) -> io::Result<Vec<u8>> {
        let mut value = buffer_for(place)?;
        self.file.read_exact_at(&mut value, place.value_offset()).map(|()| value)
    }

    /// Never blocks. `None` unless the kernel has the value in memory.
    pub fn read_cached(&self, place: Place) -> Option<Vec<u8>> {
        let mut value = buffer_for(place).ok()?;
        let parts = &mut [IoSliceMut::new(&mut value)];
        let count =
            preadv2(&self.file, parts, place.value_offset(), ReadWriteFlags::NOWAIT).ok()?;
        (count == value.len()).then_some(value)
    }

    /// Writes values, and removals for `None`. After a failure, [`cut`](Self::cut) it to `tail.end`.
    pub fn append(
        &self,
        tail: &mut Tail,
        changes: &[(Key, Option<&[u8]>)],
    ) -> io::Result<Vec<Frame>> {
        let headers: Vec<_> =
            changes.iter().map(|&(key, value)| self.header(key, value, tail.synced)).collect();
        let (mut frames, mut parts, mut end) = (Vec::new(), Vec::new(), tail.end);
        for (&(key, value), header) in changes.iter().zip(&headers) {
            let place = Place { offset: end, length: value.map_or(0, <[u8]>::len) as u32 };
            frames.push(Frame { key, place, is_removal: value.is_none() });
            parts.extend([header, value.unwrap_or_default()].map(IoSlice::new));
            end = place.bytes().end;
        }
        let (mut parts, mut written) = (&mut parts[..], tail.end);
        while written < end {
            let count = retry_on_intr(|| pwritev(&self.file, parts, written))?;
            if count == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            IoSlice::advance_slices(&mut parts, count);
            written += count as u64;
        }
        tail.end = end;
        Ok(frames)
    }

    fn header(&self, key: Key, value: Option<&[u8]>, synced: u64) -> Vec<u8> {
        let mut header = Vec::with_capacity(HEADER_BYTES);
        header.extend(self.salt.to_be_bytes());
        header.extend(key.to_be_bytes());
        header.extend(value.map_or(REMOVED, |value| value.len() as u32).to_be_bytes());
        header.extend(synced.to_be_bytes());
        header.extend(crc32fast::hash(value.unwrap_or_default()).to_be_bytes());
        header.extend(crc32fast::hash(&header).to_be_bytes());
        header
    }

    pub fn sync(&self, tail: &mut Tail) -> io::Result<()> {
        if tail.synced < tail.end {
            self.file.sync_data()?;
            tail.synced = tail.end;
        }
        Ok(())
    }

    pub fn cut(&self, end: u64) -> io::Result<()> {
        self.file.set_len(end)
    }

    /// How many bytes of its disk are free, and how many it has.
    pub fn disk_bytes(&self) -> io::Result<(u64, u64)> {
        let disk = fstatvfs(&self.file)?;
        Ok((
            disk.f_bavail.saturating_mul(disk.f_frsize),
            disk.f_blocks.saturating_mul(disk.f_frsize),
        ))
    }

    /// The frames from `start` on, which it makes durable. The file is cut at the first flaw that a
    /// crash can explain. One that a later frame shows to have been synced is decay, and is passed over.
    pub fn recover(&self, start: u64) -> io::Result<(Vec<Frame>, Tail)> {
        let size = self.file.metadata()?.len();
        let mut bytes = vec![0; size.saturating_sub(start) as usize];
        self.file.read_exact_at(&mut bytes, start)?;

        let (mut found, mut synced, mut at) = (Vec::new(), start, 0);
        while at < bytes.len() {
            let Some(parsed) = self.parse(&bytes[at..], start + at as u64) else {
                at += 1;
                continue;
            };
            at = (parsed.frame.place.bytes().end - start) as usize;
            synced = synced.max(parsed.synced);
            found.push(parsed);
        }
        let (mut frames, mut end) = (Vec::new(), start);
        for Parsed { frame, is_whole, .. } in found {
            if frame.place.offset > end {
                if end >= synced {
                    break;
                }
                log::error!("bytes {end} to {} of a partition are damaged", frame.place.offset);
            }
            if !is_whole && frame.place.offset >= synced {
                break;
            }
            end = frame.place.bytes().end;
            frames.push(frame);
        }
        if size > end {
            self.cut(end)?;
        }
        if size > start {
            self.file.sync_data()?;
        }
        Ok((frames, Tail { end, synced: end }))
    }

    fn parse(&self, bytes: &[u8], offset: u64) -> Option<Parsed> {
        let rest = bytes.strip_prefix(&self.salt.to_be_bytes())?;
        let (key, rest) = rest.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (synced, rest) = rest.split_first_chunk()?;
        let (value_crc, rest) = rest.split_first_chunk()?;
        let (header_crc, rest) = rest.split_first_chunk()?;
        if crc32fast::hash(&bytes[..HEADER_BYTES - 4]).to_be_bytes() != *header_crc {
            return None;
        }
        let length = Some(u32::from_be_bytes(*length)).filter(|&length| length != REMOVED);
        let place = Place { offset, length: length.unwrap_or(0) };
        let value = rest.get(..place.length as usize);
        Some(Parsed {
            frame: Frame { key: Key::from_be_bytes(*key), place, is_removal: length.is_none() },
            synced: u64::from_be_bytes(*synced),
            is_whole: value.is_some_and(|value| crc32fast::hash(value).to_be_bytes() == *value_crc),
        })
    }

    /// Turns these bytes into zeros, durably, and gives their blocks back where the file system can.
    pub fn erase(&self, ranges: &[Range<u64>]) -> io::Result<()> {
        for range in ranges {
            match self.punch(range) {
                Err(Errno::OPNOTSUPP) => self.overwrite(range)?,
                punched => {
                    punched?;
                    self.free_if_blank(range.start / BLOCK_BYTES)?;
                    self.free_if_blank(range.end / BLOCK_BYTES)?;
                }
            }
        }
        if ranges.is_empty() { Ok(()) } else { self.file.sync_all() }
    }

    fn punch(&self, range: &Range<u64>) -> Result<(), Errno> {
        let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        retry_on_intr(|| fallocate(&self.file, mode, range.start, range.end - range.start))
    }

    /// A block that values share can go once the last of them has.
    fn free_if_blank(&self, block: u64) -> io::Result<()> {
        let (start, mut bytes) = (block * BLOCK_BYTES, [0; BLOCK_BYTES as usize]);
        match self.file.read_exact_at(&mut bytes, start) {
            Ok(()) if bytes == [0; _] => Ok(self.punch(&(start..start + BLOCK_BYTES))?),
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            _ => Ok(()),
        }
    }

    fn overwrite(&self, range: &Range<u64>) -> io::Result<()> {
        for start in range.clone().step_by(ZEROS_BYTES as usize) {
            let zeros = vec![0; ZEROS_BYTES.min(range.end - start) as usize];
            self.file.write_all_at(&zeros, start)?;
        }
        Ok(())
    }
}

struct Parsed {
    frame: Frame,
    synced: u64,
    is_whole: bool,
}

fn buffer_for(place: Place) -> io::Result<Vec<u8>> {
    match place.length <= VALUE_BYTES_MAX {
        true => Ok(vec![0; place.length as usize]),
        false => Err(io::Error::new(io::ErrorKind::InvalidData, "the index is damaged")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three commits of one value each, and then two values that were never synced.
    fn written() -> (Log, Vec<Frame>) {
        let (log, mut tail) =
            (Log::new(tempfile::tempfile().unwrap(), 77), Tail { end: 0, synced: 0 });
        let mut frames = Vec::new();
        for key in 0..5 {
            frames.extend(log.append(&mut tail, &[(key, Some(&[key as u8 + 1; 20]))]).unwrap());
            if key < 3 {
                tail.synced = tail.end;
            }
        }
        (log, frames)
    }

    fn recovered_keys(log: &Log) -> Vec<Key> {
        log.recover(0).unwrap().0.iter().map(|frame| frame.key).collect()
    }

    #[test]
    fn a_flaw_ends_the_log_only_where_a_crash_could_have_made_it() {
        for (index, frame) in written().1.into_iter().enumerate() {
            for offset in frame.place.bytes() {
                let (log, mut byte) = (written().0, [0]);
                log.file.read_exact_at(&mut byte, offset).unwrap();
                log.file.write_all_at(&[!byte[0]], offset).unwrap();
                let is_in_header = offset < frame.place.value_offset();
                let is_kept = |&key: &Key| match index {
                    0..3 => key != frame.key || !is_in_header,
                    _ => key < frame.key,
                };
                let expected: Vec<_> = (0..5).filter(is_kept).collect();
                assert_eq!(recovered_keys(&log), expected, "at byte {offset}");
            }
        }
    }

    #[test]
    fn a_log_that_ends_anywhere_keeps_its_whole_frames() {
        let frames = written().1;
        for size in 0..frames[4].place.bytes().end {
            let log = written().0;
            log.cut(size).unwrap();
            let whole = frames.iter().filter(|frame| frame.place.bytes().end <= size);
            assert_eq!(recovered_keys(&log), whole.map(|frame| frame.key).collect::<Vec<_>>());
        }
    }
}

//! One simulated file's contents: what is on the platter, and what is only in the page cache.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::SystemTime;

use super::world::Dice;

/// The unit that power loss keeps or drops whole.
const SECTOR_BYTES: u64 = 512;

type Sector = Rc<[u8; SECTOR_BYTES as usize]>;

struct Cached {
    data: Sector,
    /// A failed sync clears this without writing the sector, as Linux does.
    is_dirty: bool,
}

/// A missing sector reads as zeros.
#[derive(Default)]
pub(super) struct Inode {
    pub size: u64,
    /// By the host's wall clock. `None` only while the file is being created.
    pub modified: Option<SystemTime>,
    durable_size: u64,
    durable: BTreeMap<u64, Sector>,
    cache: BTreeMap<u64, Cached>,
    /// The first sector that an unsynced truncation has dropped.
    dropped_from: Option<u64>,
    /// The syncs under way, oldest first.
    flushes: VecDeque<Flush>,
    flushes_begun: u64,
}

/// What a sync found dirty when it began. Later writes are not its concern.
struct Flush {
    number: u64,
    sectors: Vec<(u64, Sector)>,
}

impl Inode {
    fn sector(&self, number: u64) -> Option<&Sector> {
        let is_dropped = self.dropped_from.is_some_and(|first| number >= first);
        let cached = self.cache.get(&number).map(|cached| &cached.data);
        cached.or_else(|| self.durable.get(&number).filter(|_| !is_dropped))
    }

    /// Returns how much of `buffer` the file fills.
    pub fn read(&self, buffer: &mut [u8], offset: u64) -> usize {
        let count = buffer.len().min(self.size.saturating_sub(offset) as usize);
        for (number, within, part) in pieces(offset, count) {
            match self.sector(number) {
                Some(sector) => {
                    buffer[part.clone()].copy_from_slice(&sector[within..][..part.len()])
                }
                None => buffer[part].fill(0),
            }
        }
        count
    }

    pub fn write(&mut self, bytes: &[u8], offset: u64, dice: &mut Dice) {
        for (number, within, part) in pieces(offset, bytes.len()) {
            let mut data = self.sector(number).map_or([0; _], |sector| **sector);
            data[within..][..part.len()].copy_from_slice(&bytes[part]);
            let replaced =
                self.cache.insert(number, Cached { data: Rc::new(data), is_dirty: true });
            // The kernel writes back when it likes, so the disk may hold any earlier state.
            if let Some(earlier) = replaced
                && earlier.is_dirty
                && self.dropped_from.is_none()
                && dice.chance(0.25)
            {
                self.durable.insert(number, earlier.data);
            }
        }
        if !bytes.is_empty() {
            self.size = self.size.max(offset + bytes.len() as u64);
        }
    }

    pub fn resize(&mut self, size: u64, dice: &mut Dice) {
        if size < self.size {
            let first_dropped = size.div_ceil(SECTOR_BYTES);
            self.write(&vec![0; (first_dropped * SECTOR_BYTES - size) as usize], size, dice);
            self.cache.split_off(&first_dropped);
            for flush in &mut self.flushes {
                flush.sectors.retain(|(number, _)| *number < first_dropped);
            }
            self.dropped_from = Some(self.dropped_from.unwrap_or(u64::MAX).min(first_dropped));
        }
        self.size = size;
    }

    /// Returns the number to pass to `finish_sync`.
    pub fn begin_sync(&mut self) -> u64 {
        let dirty = self.cache.iter().filter(|(_, cached)| cached.is_dirty);
        let sectors = dirty.map(|(&number, cached)| (number, cached.data.clone())).collect();
        self.flushes_begun += 1;
        self.flushes.push_back(Flush { number: self.flushes_begun, sectors });
        self.flushes_begun
    }

    /// Earlier syncs end first, or they would put old contents over what this one has written.
    pub fn finish_sync(&mut self, number: u64, has_failed: bool, dice: &mut Dice) {
        self.commit_size();
        while let Some(flush) = self.flushes.pop_front_if(|flush| flush.number <= number) {
            self.write_back(flush.sectors, has_failed && flush.number == number, dice);
        }
    }

    /// A sync that fails writes some sectors and forgets that the others are dirty.
    fn write_back(&mut self, sectors: Vec<(u64, Sector)>, has_failed: bool, dice: &mut Dice) {
        for (number, data) in sectors {
            let Some(cached) = self.cache.get_mut(&number) else { continue };
            let is_current = Rc::ptr_eq(&cached.data, &data);
            if has_failed && dice.chance(0.5) {
                cached.is_dirty &= !is_current;
                continue;
            }
            if is_current {
                self.cache.remove(&number);
            }
            self.durable.insert(number, data);
        }
    }

    fn commit_size(&mut self) {
        if let Some(first) = self.dropped_from.take() {
            self.durable.split_off(&first);
        }
        self.durable_size = self.size;
    }

    /// Sectors that a failed sync left behind may leave the cache at any time.
    pub fn evict_some(&mut self, dice: &mut Dice) {
        self.cache.retain(|_, cached| cached.is_dirty || dice.chance(0.75));
    }

    pub fn lose_power(&mut self, dice: &mut Dice) {
        self.flushes.clear();
        // All or nothing is as likely as a mixture, which would otherwise be the only case seen.
        let survival = [0.0, 0.5, 0.9, 1.0][dice.0.usize(..4)];
        if dice.chance(0.5) {
            self.commit_size();
        } else if self.size > self.durable_size && self.dropped_from.is_none() && dice.chance(0.5) {
            self.durable_size = dice.0.u64(self.durable_size..self.size);
        }
        for (number, cached) in std::mem::take(&mut self.cache) {
            if cached.is_dirty && dice.chance(survival) {
                self.durable.insert(number, cached.data);
            }
        }
        (self.size, self.dropped_from) = (self.durable_size, None);
        self.durable.split_off(&self.size.div_ceil(SECTOR_BYTES));
        if let Some(last) = self.durable.get_mut(&(self.size / SECTOR_BYTES)) {
            Rc::make_mut(last)[(self.size % SECTOR_BYTES) as usize..].fill(0);
        }
    }

    pub fn flip_bit(&mut self, bit: u64) {
        let (number, within) = (bit / 8 / SECTOR_BYTES, (bit / 8 % SECTOR_BYTES) as usize);
        let durable = self.durable.entry(number).or_insert_with(|| Rc::new([0; _]));
        let cached = self.cache.get_mut(&number).map(|cached| &mut cached.data);
        for sector in [durable].into_iter().chain(cached) {
            Rc::make_mut(sector)[within] ^= 1 << (bit % 8);
        }
    }
}

/// Cuts a range of the file at sector boundaries: the sector, the offset in it, the part of the range.
fn pieces(offset: u64, count: usize) -> impl Iterator<Item = (u64, usize, std::ops::Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let at = offset + done as u64;
        let within = (at % SECTOR_BYTES) as usize;
        let part = done..count.min(done + SECTOR_BYTES as usize - within);
        done = part.end;
        (!part.is_empty()).then_some((at / SECTOR_BYTES, within, part))
    })
}

//! Disk space: the reserve that keeps acks, checkpoints and rewrites going on a full disk, and the
//! spare file that the next segment overwrites.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use plainsail::sync::{self, Mutex, MutexGuard, Receiver, Sender};
use plainsail::{blocking, time};

use super::error::StoreError;
use super::folder::{Folder, Name};

/// How often a full disk is tried again.
pub const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A spare is synced in steps, so that the log's own syncs never queue behind much.
const PREPARE_STEP_BYTES: u64 = 1 << 20;
/// Batches of this mean size hardly notice a slower sync, and zeros would halve their bandwidth.
const BULK_BATCH_BYTES: u64 = 256 << 10;

pub struct Space {
    folder: Arc<Folder>,
    segment_bytes: u64,
    /// One segment each for acks and for a rewrite, and the last checkpoint's size.
    reserve_wanted: AtomicU64,
    /// The reserve file's size. The lock is held while that changes.
    reserve_held: Mutex<u64>,
    reserve_is_short: AtomicBool,
    alarm: (Sender<()>, Receiver<()>),
    /// Some message has not fitted since the housekeeper last measured.
    is_pressed: AtomicBool,
    /// Held by whoever puts a file under the spare's name, or takes it from there.
    spare: Mutex<()>,
    /// Of about the last eight.
    mean_batch_bytes: AtomicU64,
    /// Segments from this one on stay as they were written, as other nodes may need their batches.
    kept_from: AtomicU32,
    /// How many pins each segment has.
    pins: parking_lot::Mutex<BTreeMap<u32, usize>>,
    /// A live message could not be read.
    is_damaged: AtomicBool,
}

impl Space {
    pub fn new(folder: Arc<Folder>, segment_bytes: u32) -> Result<Space, StoreError> {
        let held =
            if folder.has(Name::Reserve)? { folder.open(Name::Reserve)?.size()? } else { 0 };
        Ok(Space {
            folder,
            segment_bytes: segment_bytes.into(),
            reserve_wanted: AtomicU64::new(2 * u64::from(segment_bytes)),
            reserve_held: Mutex::new(held),
            reserve_is_short: AtomicBool::new(true),
            alarm: sync::channel(1),
            is_pressed: AtomicBool::new(false),
            spare: Mutex::new(()),
            mean_batch_bytes: AtomicU64::new(0),
            kept_from: AtomicU32::new(u32::MAX),
            pins: Default::default(),
            is_damaged: AtomicBool::new(false),
        })
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    pub fn segment_bytes(&self) -> u64 {
        self.segment_bytes
    }

    pub fn keep_from(&self, segment: u32) {
        self.kept_from.store(segment, Ordering::Relaxed);
    }

    pub fn kept_from(&self) -> u32 {
        self.kept_from.load(Ordering::Relaxed)
    }

    /// Only for the segment of a live message, which no checkpoint can have given up yet.
    pub fn pin(self: &Arc<Self>, segment: u32) -> Pin {
        *self.pins.lock().entry(segment).or_default() += 1;
        Pin { space: self.clone(), segment }
    }

    pub fn is_pinned(&self, segment: u32) -> bool {
        self.pins.lock().contains_key(&segment)
    }

    pub fn note_damage(&self) {
        self.is_damaged.store(true, Ordering::Relaxed);
    }

    pub fn is_damaged(&self) -> bool {
        self.is_damaged.load(Ordering::Relaxed)
    }

    /// Beside the reserve, and none while that is short.
    pub fn free_bytes(&self) -> Result<u64, StoreError> {
        if self.reserve_is_short.load(Ordering::Relaxed) {
            return Ok(0);
        }
        self.folder.available_bytes()
    }

    /// Asks the housekeeper to measure again shortly. Never parks.
    pub fn watch(&self) {
        self.is_pressed.store(true, Ordering::Relaxed);
        let _ = self.alarm.0.try_send(());
    }

    /// Whether somebody waits for space, so that even a little garbage is worth collecting.
    pub fn is_pressed(&self) -> bool {
        self.is_pressed.load(Ordering::Relaxed)
    }

    /// Tells the free bytes. Whoever still lacks space after hearing them calls `watch` again.
    pub fn measure_again(&self) -> Result<u64, StoreError> {
        self.refill_reserve()?;
        self.is_pressed.store(false, Ordering::Relaxed);
        if self.reserve_is_short.load(Ordering::Relaxed) {
            self.watch();
        }
        self.free_bytes()
    }

    pub fn lock_spare(&self) -> Result<MutexGuard<'_, ()>, StoreError> {
        Ok(self.spare.lock()?)
    }

    /// It does not wait for the writer, which may itself be waiting for the draft's space.
    fn make_draft_the_spare(&self) -> Result<(), StoreError> {
        match self.spare.try_lock() {
            Some(_spare) => self.folder.rename(Name::Draft, Name::Spare),
            None => self.folder.remove(Name::Draft),
        }
    }

    pub fn watch_requests(&self) -> &Receiver<()> {
        &self.alarm.1
    }

    pub fn note_checkpoint_size(&self, bytes: usize) {
        let steps = (bytes as u64).next_multiple_of(self.segment_bytes / 8);
        self.reserve_wanted.store(2 * self.segment_bytes + steps, Ordering::Relaxed);
    }

    /// Runs `work` on the blocking pool. Each time it runs out of space, part of the reserve is
    /// given up and it runs again; with none left, it waits for someone to make room.
    pub fn insist<T: Send>(
        &self,
        mut work: impl FnMut() -> Result<T, StoreError> + Send,
    ) -> Result<T, StoreError> {
        let mut has_complained = false;
        loop {
            match blocking(&mut work)? {
                Err(error) if error.is_out_of_space() => {
                    if !self.spend_reserve()? {
                        if !std::mem::replace(&mut has_complained, true) {
                            log::error!("{error}; waiting for disk space");
                        }
                        time::sleep(RETRY_PAUSE)?;
                    }
                }
                outcome => return outcome,
            }
        }
    }

    /// Gives up part of the reserve, and returns false if none was left.
    pub fn spend_reserve(&self) -> Result<bool, StoreError> {
        let mut held = self.reserve_held.lock()?;
        self.reserve_is_short.store(true, Ordering::Relaxed);
        self.watch();
        if *held == 0 {
            return Ok(false);
        }
        *held = held.saturating_sub(self.segment_bytes / 8);
        let shrunk = self.folder.edit(Name::Reserve).and_then(|file| file.set_size(*held));
        unless_out_of_space(shrunk).map(|_| true)
    }

    fn refill_reserve(&self) -> Result<(), StoreError> {
        let mut held = self.reserve_held.lock()?;
        let wanted = self.reserve_wanted.load(Ordering::Relaxed);
        // Taking the last of the disk would only make the writer give it back.
        if *held < wanted
            && self.folder.available_bytes()? > wanted - *held + self.segment_bytes / 2
        {
            let grown = self.folder.edit(Name::Reserve).and_then(|file| file.allocate(wanted));
            if unless_out_of_space(grown)? {
                *held = wanted;
            }
        }
        self.reserve_is_short.store(*held < wanted, Ordering::Relaxed);
        Ok(())
    }

    /// When a bulk load ends, it has the housekeeper prepare the spare that it went without.
    pub fn note_batch_size(&self, bytes: usize) {
        let was_bulk = self.is_loaded_in_bulk();
        let mean = (self.mean_batch_bytes.load(Ordering::Relaxed) * 7 + bytes as u64) / 8;
        self.mean_batch_bytes.store(mean, Ordering::Relaxed);
        if was_bulk && !self.is_loaded_in_bulk() {
            let _ = self.alarm.0.try_send(());
        }
    }

    fn is_loaded_in_bulk(&self) -> bool {
        self.mean_batch_bytes.load(Ordering::Relaxed) >= BULK_BATCH_BYTES
    }

    /// Writes zeros for the next segment: syncing an overwrite need not touch the file system's
    /// journal, and takes half as long as syncing an append.
    pub fn prepare_spare(&self) -> Result<(), StoreError> {
        if self.is_loaded_in_bulk()
            || self.folder.has(Name::Spare)?
            || self.free_bytes()? < 3 * self.segment_bytes
        {
            return Ok(());
        }
        let prepare = || {
            let draft = self.folder.create(Name::Draft)?;
            let zeros = vec![0; PREPARE_STEP_BYTES.min(self.segment_bytes) as usize];
            for offset in (0..self.segment_bytes).step_by(zeros.len()) {
                // The log's writer would soon be waiting for the housekeeper.
                if self.is_loaded_in_bulk() {
                    return self.folder.remove(Name::Draft);
                }
                blocking(|| draft.write(&zeros, offset).and_then(|()| draft.sync()))??;
            }
            self.make_draft_the_spare()
        };
        if !unless_out_of_space(prepare())? {
            self.folder.remove(Name::Draft)?;
        }
        Ok(())
    }

    /// Removes a segment that nothing needs, or keeps its blocks as the spare.
    pub fn discard_segment(&self, segment: u32, size: u64) -> Result<(), StoreError> {
        let name = Name::Segment(segment);
        if size >= self.segment_bytes && !self.is_pressed() && !self.folder.has(Name::Spare)? {
            // Synced under a name that the writer does not take, or after power loss the old name
            // could come back for a file that holds a new segment.
            if unless_out_of_space(self.folder.rename(name, Name::Draft))? {
                self.folder.sync()?;
                // Large messages make a segment long.
                let size_max = self.segment_bytes * 5 / 4;
                let shorten = || {
                    let draft = self.folder.edit(Name::Draft)?;
                    draft.set_size(size_max).and_then(|()| draft.sync())
                };
                let fits = size <= size_max || unless_out_of_space(shorten())?;
                if !fits || !unless_out_of_space(self.make_draft_the_spare())? {
                    self.folder.remove(Name::Draft)?;
                }
            }
        }
        self.folder.remove(name)
    }
}

/// Keeps a segment from being removed or rewritten.
pub struct Pin {
    space: Arc<Space>,
    segment: u32,
}

impl Pin {
    pub fn folder(&self) -> &Folder {
        self.space.folder()
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let mut pins = self.space.pins.lock();
        match pins.get_mut(&self.segment) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = pins.remove(&self.segment),
        }
    }
}

/// For work that is optional. Returns whether it was done.
pub fn unless_out_of_space(outcome: Result<(), StoreError>) -> Result<bool, StoreError> {
    match outcome {
        Err(error) if error.is_out_of_space() => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

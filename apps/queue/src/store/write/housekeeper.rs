//! The coroutine that follows the writer: it indexes sealed segments, writes checkpoints, and then
//! frees what the checkpoint shows to be dead. It acts only on a checkpoint that is synced, so no
//! crash can bring back a message whose bytes it has dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use plainsail::select;
use plainsail::sync::{self, Receiver, Sender};

use super::rewrite;
use crate::store::catalog::LiveRun;
use crate::store::files::checkpoint::Checkpoint;
use crate::store::files::error::StoreError;
use crate::store::files::folder::Name;
use crate::store::files::index::{self, Span};
use crate::store::files::space::{RETRY_PAUSE, Space};
use crate::store::report::{Event, Report};

/// Sealed files may take this many times the size of their live data, plus two segments.
const DISK_PER_LIVE_BYTE: u64 = 2;
/// For each new segment, so many go ahead even while a newer checkpoint waits, to keep up with the log.
const REWRITES_MIN: usize = 2;
/// With many queues a checkpoint takes longer than bulk takes to fill a segment. The log should not wait
/// for that, so checkpoints queue up, and the newest stands for all.
const WAITING_CHECKPOINTS_MAX: usize = 2;

type LiveRuns<'a> = BTreeMap<u32, Vec<LiveRun<'a>>>;

pub struct Housekeeper {
    space: Arc<Space>,
    checkpoints: Receiver<Box<Checkpoint>>,
    reports: Sender<Event>,
    indexed_below: u32,
    has_checkpointed: bool,
    /// How far the garbage of the latest checkpoint is gone.
    collected_below: Option<u32>,
    /// Of sealed segments and their indexes, as far as they have been measured.
    sizes: BTreeMap<Name, u64>,
    /// Left as they are, for `salvage`.
    unreadable: BTreeSet<u32>,
}

impl Housekeeper {
    pub fn new(
        space: Arc<Space>,
        indexed_below: u32,
        reports: Sender<Event>,
    ) -> (Sender<Box<Checkpoint>>, Housekeeper) {
        let (sender, checkpoints) = sync::channel(WAITING_CHECKPOINTS_MAX);
        let (has_checkpointed, collected_below, sizes, unreadable) = Default::default();
        (
            sender,
            Housekeeper {
                space,
                checkpoints,
                reports,
                indexed_below,
                has_checkpointed,
                collected_below,
                sizes,
                unreadable,
            },
        )
    }

    pub fn run(&mut self) -> Result<(), StoreError> {
        let space = self.space.clone();
        // A checkpoint whose garbage has had to wait for a backup, a slow client or other nodes.
        let mut uncollected = None;
        loop {
            let mut next = None;
            if uncollected.is_none() {
                next = select! {
                    recv(self.checkpoints) -> checkpoint => Some(checkpoint),
                    recv(space.watch_requests()) -> _ => None,
                }?;
            }
            if next.is_none() {
                next = select! {
                    recv(self.checkpoints) -> checkpoint => Some(checkpoint),
                    after(RETRY_PAUSE) => None,
                }?;
            }
            let Ok(next) = next.transpose() else { return Ok(()) };
            let is_new = next.is_some();
            let waiting =
                self.checkpoints.try_iter().take(if is_new { WAITING_CHECKPOINTS_MAX } else { 0 });
            let mut in_order: Vec<_> =
                uncollected.take().into_iter().chain(next).chain(waiting).collect();
            if let Some(newest) = in_order.pop() {
                in_order.into_iter().try_for_each(free)?;
                match self.settle(&newest, is_new)? {
                    true => free(newest)?,
                    false => uncollected = Some(newest),
                }
            }
            self.report(Report::Space { free_bytes: space.measure_again()? })?;
            // A segment that the other nodes have only just finished with will be the spare.
            let expects_spare = is_new && space.kept_from() < self.indexed_below;
            if self.checkpoints.is_empty() && !expects_spare {
                space.prepare_spare()?;
            }
        }
    }

    /// Returns false if some files cannot be touched yet, so that it has to be called again.
    fn settle(&mut self, checkpoint: &Checkpoint, is_new: bool) -> Result<bool, StoreError> {
        let below = checkpoint.segment.min(self.space.kept_from());
        if !is_new && self.collected_below == Some(below) {
            return Ok(false);
        }
        self.collected_below = None;
        let new_segments = checkpoint.segment.saturating_sub(self.indexed_below).max(1) as usize;
        let mut live = plainsail::blocking(|| checkpoint.catalog.runs_by_segment())?;
        if self.indexed_below < checkpoint.segment || !self.has_checkpointed {
            write_checkpoint(&self.space, self.indexed_below, checkpoint, &live)?;
            (self.indexed_below, self.has_checkpointed) = (checkpoint.segment, true);
            // Or the room that the indexes have taken would count as neither owed nor used.
            self.report(Report::Space { free_bytes: self.space.free_bytes()? })?;
            self.report(Report::Indexed { below_segment: checkpoint.segment })?;
        }
        let Some(_lock) = self.space.folder().try_lock(Name::BackupLock)? else { return Ok(false) };
        live.split_off(&below);
        let are_all_gone = self.discard_dead_files(&live, below)?;
        let are_all_packed = self.rewrite_sparse_segments(&live, new_segments * REWRITES_MIN)?;
        self.collected_below = (are_all_gone && are_all_packed).then_some(below);
        Ok(self.collected_below == Some(checkpoint.segment))
    }

    /// Returns false if it has left one that a client is still being sent a message from.
    fn discard_dead_files(&mut self, live: &LiveRuns<'_>, below: u32) -> Result<bool, StoreError> {
        let (folder, mut are_all_gone) = (self.space.folder(), true);
        for name in folder.numbered_files()? {
            let (Name::Segment(segment) | Name::Index(segment)) = name else { continue };
            if segment >= below {
                continue;
            }
            let size = match self.sizes.remove(&name) {
                Some(size) => size,
                None => folder.open(name)?.size()?,
            };
            if live.contains_key(&segment) {
                self.sizes.insert(name, size);
            } else if self.space.is_pinned(segment) {
                are_all_gone = false;
            } else if name == Name::Segment(segment) {
                self.space.discard_segment(segment, size)?;
            } else {
                folder.remove(name)?;
            }
        }
        Ok(are_all_gone)
    }

    /// Rewrites the sparsest segments until the folder is within its bound. Going by the total
    /// spares segments that are about to die anyway. A full disk gets no slack. Returns false
    /// if it has had to leave one that is pinned.
    fn rewrite_sparse_segments(
        &mut self,
        live: &LiveRuns<'_>,
        count_min: usize,
    ) -> Result<bool, StoreError> {
        let measure = |(&segment, runs): (&u32, &Vec<LiveRun<'_>>)| {
            let names = [Name::Segment(segment), Name::Index(segment)];
            let size: u64 = names.iter().filter_map(|name| self.sizes.get(name)).sum();
            (segment, size, rewrite::size_after(runs))
        };
        let mut segments: Vec<_> = live.iter().map(measure).collect();
        let total: u64 = segments.iter().map(|&(_, size, _)| size).sum();
        let needed: u64 = segments.iter().map(|&(_, _, needed)| needed).sum();
        let allowed = match self.space.is_pressed() {
            true => 0,
            false => needed * DISK_PER_LIVE_BYTE + 2 * self.space.segment_bytes(),
        };
        let mut excess = total.saturating_sub(allowed);

        segments.retain(|&(segment, size, needed)| {
            size > needed * DISK_PER_LIVE_BYTE && !self.unreadable.contains(&segment)
        });
        let pinned = segments.extract_if(.., |it| self.space.is_pinned(it.0)).count();
        segments.sort_by_key(|&(segment, size, needed)| (needed * 1024 / size, segment));
        for (done, (segment, size, needed)) in segments.into_iter().enumerate() {
            if excess == 0 || (done >= count_min && !self.checkpoints.is_empty()) {
                break;
            }
            match rewrite::rewrite(&self.space, segment, &live[&segment]) {
                Ok(()) => excess = excess.saturating_sub(size - needed),
                Err(error) if error.is_out_of_space() => break,
                Err(error) if error.is_unreadable() => {
                    log::error!("{error}; the segment is left as it is");
                    self.unreadable.insert(segment);
                    self.space.note_damage();
                }
                Err(error) => return Err(error),
            }
            self.sizes.remove(&Name::Segment(segment));
            self.sizes.remove(&Name::Index(segment));
        }
        Ok(excess == 0 || pinned == 0)
    }

    fn report(&self, report: Report) -> Result<(), StoreError> {
        Ok(self.reports.send(Event(report)).map_err(io::Error::from)?)
    }
}

/// With many queues that takes long, and the broker may share this thread.
fn free(checkpoint: Box<Checkpoint>) -> Result<(), StoreError> {
    Ok(plainsail::blocking(move || drop(checkpoint))?)
}

/// Indexes the segments from `unindexed` on, and then replaces the checkpoint.
pub fn write_checkpoint(
    space: &Space,
    unindexed: u32,
    checkpoint: &Checkpoint,
    live: &LiveRuns<'_>,
) -> Result<(), StoreError> {
    let folder = space.folder();
    let mut has_new_index = false;
    for (&segment, runs) in live.range(unindexed..) {
        let index = || index::encode(segment, runs.iter().flat_map(spans).collect());
        space.insist(|| folder.replace(Name::Index(segment), &index()))?;
        has_new_index = true;
    }
    if has_new_index {
        folder.sync()?;
    }
    space.insist(|| {
        let contents = checkpoint.encode();
        space.note_checkpoint_size(contents.len());
        folder.replace(Name::Checkpoint, &contents)?;
        folder.sync()
    })
}

fn spans<'a>(live: &'a LiveRun<'a>) -> impl Iterator<Item = Span<'a>> {
    live.live_ranges().map(|numbers| Span {
        lane: live.id,
        first: numbers.start,
        entries: live.run.entries(numbers).expect("entries stay in memory until they are indexed"),
    })
}

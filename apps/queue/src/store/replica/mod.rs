//! The log of a node in a cluster. It knows entries and votes, and nothing of consensus.
//!
//! ```text
//!  the leader's Store ── proposals ──> consensus ── append ──> writer
//!          ^                               └─────── apply ───> committed catalog ──> housekeeper
//!          └────────────────── synced ───────────────────────────────┘
//! ```
//!
//! An entry is one batch, at the same position on every node, so the segments are the replicated
//! log and a body is written once. `docs/cluster.md` describes the files.

mod changes;
mod committed;
mod copy;
mod entry;
mod folder;
mod lead;
mod ledger;
mod log;
mod writer;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use plainsail::blocking;
use plainsail::sync::{self, Receiver, Sender};

pub use copy::{Manifest, Offer};
pub use entry::{Batch, Entry, EntryId, Members, NodeId, Payload, Summary, Term, Vote};
pub use folder::{Contents, NodeFolder};
pub use lead::{Lease, Proposals};
pub use ledger::Identity;
pub(super) use ledger::Ledger;

use self::committed::Committed;
use self::folder::Recovered;
use self::log::{Log, OnDisk};
use self::writer::{Job, Writer};
use super::files::checkpoint::Checkpoint;
use super::files::error::StoreError;
use super::files::folder::Name;
use super::files::space::Space;
use super::format::batch;
use super::helpers::Helpers;
use super::report::{Event, Report};
use super::write::appender::Appender;
use super::write::housekeeper::Housekeeper;
use super::{EVENTS_MAX, Id, Settings};

/// A node's log and committed catalog. Calls park only where they say so.
pub struct Replica {
    settings: Settings,
    space: Arc<Space>,
    /// Locked before `log`, if both are.
    committed: Mutex<Committed>,
    log: Mutex<Log>,
    /// The index of the last entry that is on our disk.
    synced: Arc<AtomicU64>,
    jobs: Sender<Job>,
    checkpoints: Sender<Box<Checkpoint>>,
    failures: (Sender<StoreError>, Receiver<StoreError>),
    /// The definitions at the end of the log as it was found, until that index is applied.
    found_definitions: Mutex<Option<(u64, BTreeMap<Id, Bytes>)>>,
    helpers: Mutex<Option<Helpers>>,
}

impl Replica {
    /// Recovers a node's folder. [`close`](Self::close) has to follow. Parks.
    pub fn open(folder: &NodeFolder) -> Result<Arc<Replica>, StoreError> {
        let Recovered { log, checkpoint, latest } = folder.recover()?;
        let space = &folder.space;
        space.keep_from(log.first_segment());
        let free_bytes = space.measure_again()?;

        let (reports, events) = sync::channel(EVENTS_MAX);
        let mut appender = Appender::new(space.clone(), log.next_sequence(), reports.clone());
        appender.resume(log.end().segment(), log.next_sequence())?;
        let mut writer = Writer::new(space.clone(), appender, log.end());
        let (checkpoints, mut housekeeper) =
            Housekeeper::new(space.clone(), checkpoint.segment, reports.clone());
        // So that the garbage of the last run is collected.
        let catalog = checkpoint.catalog.clone();
        let _ = checkpoints.try_send(Box::new(Checkpoint { catalog, ..checkpoint }));

        // Bounded by what a leader sends without an answer.
        let (jobs, queued) = sync::channel(usize::MAX);
        let last_index = log.last_id().index;
        let replica = Arc::new(Replica {
            settings: folder.settings,
            space: space.clone(),
            committed: Committed::new(checkpoint, log.checkpoint().1.id, free_bytes).into(),
            log: log.into(),
            synced: Arc::new(last_index.into()),
            jobs,
            checkpoints,
            failures: sync::channel(1),
            found_definitions: Some((last_index, Arc::unwrap_or_clone(latest.definitions))).into(),
            helpers: None.into(),
        });
        let (mut helpers, listener) = (Helpers::new(reports), replica.clone());
        helpers.start("log writer", replica.watched(move || writer.run(&queued)))?;
        helpers.start("housekeeper", replica.watched(move || housekeeper.run()))?;
        helpers.start("log reports", move || {
            events.iter().for_each(|Event(report)| listener.take_report(report));
            Ok(())
        })?;
        *replica.helpers.lock() = Some(helpers);
        Ok(replica)
    }

    /// Records a failure of `work` while its channels are still open. Whoever finds them closed stops the
    /// node, and a report that was still on its way would be lost.
    fn watched<W: FnMut() -> Result<(), StoreError>>(
        self: &Arc<Self>,
        mut work: W,
    ) -> impl FnOnce() -> Result<(), StoreError> + use<W> {
        let replica = self.clone();
        move || {
            // After `close`, every call on a file fails.
            if let Err(error) = work()
                && !plainsail::is_cancelled()
            {
                replica.fail(error);
            }
            Ok(())
        }
    }

    /// Ends all writing, as a crash would. Parks.
    pub fn close(&self) {
        let helpers = self.helpers.lock().take();
        drop(helpers);
    }

    fn take_report(&self, report: Report) {
        let mut committed = self.committed.lock();
        match report {
            Report::Indexed { below_segment } => {
                if let Some(checkpoint) = committed.indexed(below_segment) {
                    self.log.lock().set_checkpoint(checkpoint);
                }
            }
            Report::Space { free_bytes } => committed.measured(free_bytes),
            Report::Failed(error) => drop(self.fail(error)),
            Report::Synced { .. } | Report::Fetched(_) => unreachable!("no helper here sends it"),
        }
    }

    /// Gets the first error after which the node has to stop.
    pub fn failure(&self) -> &Receiver<StoreError> {
        &self.failures.1
    }

    /// Errors of the calls below go to [`failure`](Self::failure), and the caller gets their text.
    fn fail(&self, error: StoreError) -> io::Error {
        let text = io::Error::other(error.to_string());
        if !matches!(error, StoreError::Runtime(_)) {
            let _ = self.failures.0.try_send(error);
        }
        text
    }

    /// Who this node is.
    pub fn identity(&self) -> Identity {
        self.log.lock().ledger().identity.clone()
    }

    /// Whether it has ever been among the voters.
    pub fn was_voter(&self) -> bool {
        self.log.lock().ledger().was_voter
    }

    /// The last vote that it was asked to save.
    pub fn vote(&self) -> Vote {
        self.log.lock().ledger().vote
    }

    /// The log as far as it has been purged.
    pub fn base(&self) -> Summary {
        self.log.lock().ledger().base.clone()
    }

    /// Of the last entry, which may not be on our disk yet.
    pub fn last_id(&self) -> EntryId {
        self.log.lock().last_id()
    }

    /// Whether it has, or has had, this committed entry.
    pub fn covers(&self, id: EntryId) -> bool {
        self.log.lock().covers(id)
    }

    /// The index of the last entry that is on our disk.
    pub fn synced(&self) -> u64 {
        self.synced.load(Ordering::Acquire)
    }

    /// The log as far as it has been applied.
    pub fn applied(&self) -> Summary {
        let committed = self.committed.lock();
        self.log.lock().summary(committed.applied().index)
    }

    /// Whether the entry at `index` is committed, on our disk, and in the catalog.
    pub fn has_applied(&self, index: u64) -> bool {
        index <= self.committed.lock().applied().index
    }

    /// The log as far as the checkpoint on disk covers it.
    pub fn checkpoint(&self) -> Summary {
        self.log.lock().checkpoint().1.clone()
    }

    /// Calls `visit` with the latest definitions that are known, which after a start may not be
    /// committed yet.
    pub fn read_definitions<T>(&self, visit: impl FnOnce(&BTreeMap<Id, Bytes>) -> T) -> T {
        let (committed, found) = (self.committed.lock(), self.found_definitions.lock());
        visit(found.as_ref().map_or(&committed.catalog().definitions, |found| &found.1))
    }

    /// Parks until the vote is durable.
    pub fn save_vote(&self, vote: Vote) -> io::Result<()> {
        let mut log = self.log.lock();
        log.set_vote(vote);
        self.enqueue(Job::Save(log.ledger().clone().into()))?;
        drop(log);
        self.await_writer()
    }

    /// Adds entries, which can be read at once, and calls `on_synced` when they are durable.
    pub fn append(
        &self,
        entries: impl IntoIterator<Item = Entry>,
        on_synced: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        let mut log = self.log.lock();
        for entry in entries {
            if !log.push(&entry) {
                return Err(io::Error::other(format!("{entry:?} does not follow the log")));
            }
            self.enqueue(match entry.payload {
                Payload::Batch(batch) => Job::Write(batch),
                _ => Job::Save(log.ledger().clone().into()),
            })?;
        }
        log.trim_recent(self.synced(), self.settings.unsynced_bytes_max);
        self.note_synced(log.last_id().index, on_synced)
    }

    /// Drops the entries after `index`, which were never committed. Parks until that is durable.
    pub fn cut_after(&self, index: u64) -> io::Result<()> {
        let mut log = self.log.lock();
        let cut = log.cut_after(index);
        self.enqueue(Job::Change(log.ledger().clone().into(), cut))?;
        self.note_synced(log.last_id().index, || {})?;
        drop(log);
        self.await_writer()
    }

    fn note_synced(&self, index: u64, then: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let synced = self.synced.clone();
        self.enqueue(Job::Then(Box::new(move || {
            synced.store(index, Ordering::Release);
            then();
        })))
    }

    fn enqueue(&self, job: Job) -> io::Result<()> {
        self.jobs.try_send(job).map_err(|_| io::Error::other("the log's writer has stopped"))
    }

    fn await_writer(&self) -> io::Result<()> {
        let (done, waiting) = sync::channel(1);
        self.enqueue(Job::Then(Box::new(move || _ = done.try_send(()))))?;
        Ok(waiting.recv()?)
    }

    /// The entries in `indexes` that the log has, stopping once they exceed `bytes_max`. Parks if
    /// they have left memory.
    pub fn entries(&self, indexes: Range<u64>, bytes_max: usize) -> io::Result<Vec<Entry>> {
        let (mut entries, on_disk) = self.log.lock().entries(indexes, bytes_max);
        let is_in_one_segment =
            |a: &OnDisk, b: &OnDisk| a.place.start.segment() == b.place.start.segment();
        for batches in on_disk.chunk_by(is_in_one_segment) {
            // Consensus takes any error for a broken disk, so a sender that is cancelled reads on.
            let read = plainsail::shield(|| blocking(|| self.read_back(batches, &mut entries)));
            if let Err(error) = read? {
                // Entries that were cut or purged meanwhile are no sign of damage.
                let (last, base) = (entries[entries.len() - 1].id, self.base().id);
                let is_damage = entries[0].id.index > base.index && self.covers(last);
                return if is_damage { Err(self.fail(error)) } else { Ok(Vec::new()) };
            }
        }
        Ok(entries)
    }

    fn read_back(&self, batches: &[OnDisk], entries: &mut [Entry]) -> Result<(), StoreError> {
        let (start, end) = (batches[0].place.start, batches[batches.len() - 1].place.end());
        let file = self.space.folder().open(Name::Segment(start.segment()))?;
        let mut contents = vec![0; (end.offset() - start.offset()) as usize];
        file.read(&mut contents, start.offset().into())?;
        let mut contents = Bytes::from(contents);
        for &OnDisk { slot, place, sequence } in batches {
            let bytes = contents.split_to(place.length as usize);
            if !batch::is_sound(&bytes, place.start, sequence) {
                let problem = format!("batch {sequence} was synced, and is now wrong");
                return Err(file.damaged(place.start.offset().into(), problem));
            }
            entries[slot].payload = Payload::Batch(Batch::new(place.start, bytes));
        }
        Ok(())
    }

    /// Takes the next committed entry. Parks until it is on our own disk too, and while the
    /// housekeeper is behind.
    pub fn apply(&self, Entry { id, payload }: &Entry) -> io::Result<()> {
        if self.synced() < id.index {
            self.await_writer()?;
        }
        let batch = if let Payload::Batch(batch) = payload { Some(batch) } else { None };
        let mut committed = self.committed.lock();
        let summary = || self.log.lock().summary(id.index - 1);
        let checkpoint = batch.and_then(|batch| committed.roll_for(batch, summary));
        let applied = committed.apply(*id, batch);
        self.found_definitions.lock().take_if(|(index, _)| *index <= id.index);
        drop(committed);
        applied.map_err(|misfit| {
            let path = self.space.folder().path_of(Name::Segment(misfit.segment()));
            let problem = "an operation does not fit the log";
            self.fail(StoreError::damaged(&path, misfit.offset().into(), problem))
        })?;
        checkpoint.map_or(Ok(()), |checkpoint| Ok(self.checkpoints.send(checkpoint)?))
    }

    /// How far the log can be purged for a node that has it up to `applied`, and for which at most `kept`
    /// segments before the checkpoint stay.
    pub fn purge_point(&self, applied: u64, kept: u32) -> u64 {
        let log = self.log.lock();
        let (segment, summary) = log.checkpoint();
        let kept = if self.space.is_pressed() { 0 } else { kept };
        applied.max(log.last_index_before(segment.saturating_sub(kept))).min(summary.id.index)
    }

    /// Lets the housekeeper have the segments of the entries up to `index`. A restart purges all
    /// that the checkpoint covers, so this need not be durable.
    pub fn purge(&self, index: u64) {
        let mut log = self.log.lock();
        log.purge(index);
        self.space.keep_from(log.first_segment());
    }

    /// Whether a live message could not be read.
    pub fn is_damaged(&self) -> bool {
        self.space.is_damaged()
    }

    /// Of all that has been applied. Nodes have equal digests at equal indexes.
    pub fn digest(&self) -> u64 {
        self.committed.lock().digest()
    }

    /// What is free on our disk beside the reserve, by the last measurement.
    pub fn free_bytes(&self) -> u64 {
        self.committed.lock().free_bytes()
    }

    /// Measures the disk. A leader's store then takes no more than `shared_free_bytes` either,
    /// which is what a majority has room for. Parks.
    pub fn measure(&self, shared_free_bytes: u64) {
        let measured = self.space.free_bytes();
        let mut committed = self.committed.lock();
        committed.set_shared_free_bytes(shared_free_bytes);
        let free_bytes = measured.unwrap_or(committed.free_bytes());
        committed.measured(free_bytes);
    }
}

//! The open batch, and when it goes to the writer.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use plainsail::sync::{self, Receiver, Sender};

use crate::store::catalog::Catalog;
use crate::store::files::checkpoint::Checkpoint;
use crate::store::format::address::{LaneId, Position};
use crate::store::format::batch::{BATCH_HEADER_BYTES, END_MARK, Inset};
use crate::store::format::checksum_at;
use crate::store::format::header::HEADER_BYTES;
use crate::store::format::op::Op;

/// How long operations that nobody waits for, such as acks, may wait for company. Syncing them at
/// once would keep the writer busy just when the next publish arrives.
const UNHURRIED_DELAY: Duration = Duration::from_millis(10);
/// How long the log is idle before an empty batch vouches for the last real one.
const SEAL_DELAY: Duration = Duration::from_millis(50);
const OPEN_CAPACITY_MAX: usize = 1 << 20;

/// A moment in the log, which is durable once [`Store::synced`](crate::store::Store::synced) reaches it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SyncPoint(u64);

#[cfg(test)]
impl SyncPoint {
    pub(crate) fn batches(self) -> u64 {
        self.0
    }
}

pub enum Job {
    Write {
        start: Position,
        batch: Vec<u8>,
        insets: Vec<Inset>,
    },
    /// Start the checkpoint's segment, then pass the checkpoint to the housekeeper.
    Roll(Box<Checkpoint>),
}

pub struct InFlight {
    pub has_messages: bool,
    bytes: usize,
}

pub struct Journal {
    jobs: Sender<Job>,
    /// Room for a header, then operations.
    open: Vec<u8>,
    insets: Vec<Inset>,
    inset_bytes: usize,
    open_start: Position,
    open_has_messages: bool,
    hurried: bool,
    /// When the writer, being idle, first had something unhurried to do.
    waiting_since: Option<Instant>,
    last_batch_was_empty: bool,
    in_flight: VecDeque<InFlight>,
    in_flight_bytes: usize,
    batches_synced: u64,
    synced_end: Position,
}

impl Journal {
    /// For a log that is synced up to `end`.
    pub fn new(end: Position) -> (Journal, Receiver<Job>) {
        // Bounded in bytes by `Store::shortage`, not by count: the store's owner never parks.
        let (jobs, receiver) = sync::channel(usize::MAX);
        let journal = Journal {
            jobs,
            open: vec![0; BATCH_HEADER_BYTES],
            insets: Vec::new(),
            inset_bytes: 0,
            open_start: end,
            open_has_messages: false,
            hurried: false,
            waiting_since: None,
            last_batch_was_empty: true,
            in_flight: VecDeque::new(),
            in_flight_bytes: 0,
            batches_synced: 0,
            synced_end: end,
        };
        (journal, receiver)
    }

    pub fn record(&mut self, op: &Op<'_>) {
        op.encode(&mut self.open);
    }

    /// Returns the position of the message's frame.
    #[inline]
    pub fn append(&mut self, lanes: &[LaneId], stamp: u64, message: &[u8]) -> Position {
        let position = self.begin_frame(lanes, stamp, message);
        self.open.reserve(message.len() + END_MARK.len());
        self.open.extend_from_slice(message);
        position
    }

    /// Likewise, without a copy.
    pub fn append_inset(&mut self, lanes: &[LaneId], stamp: u64, message: &Bytes) -> Position {
        let position = self.begin_frame(lanes, stamp, message);
        self.insets.push(Inset { at: self.open.len(), message: message.clone() });
        self.inset_bytes += message.len();
        position
    }

    #[inline]
    fn begin_frame(&mut self, lanes: &[LaneId], stamp: u64, message: &[u8]) -> Position {
        self.record(&Op::Append { lanes: Cow::Borrowed(lanes), stamp, size: message.len() as u32 });
        let position = self.end();
        self.open.extend_from_slice(&checksum_at(position, message));
        // A consumer may be waiting, even if no publisher is.
        (self.open_has_messages, self.hurried) = (true, true);
        position
    }

    pub fn end(&self) -> Position {
        self.open_start.plus(self.open.len() + self.inset_bytes)
    }

    pub fn open_bytes(&self) -> usize {
        self.open.len() + self.inset_bytes - BATCH_HEADER_BYTES
    }

    pub fn has_open_batch(&self) -> bool {
        self.open_bytes() > 0
    }

    pub fn unsynced_bytes(&self) -> usize {
        self.in_flight_bytes + self.open_bytes()
    }

    pub fn is_writer_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub fn is_sealed(&self) -> bool {
        self.last_batch_was_empty && !self.has_open_batch()
    }

    pub fn synced(&self) -> SyncPoint {
        SyncPoint(self.batches_synced)
    }

    pub fn synced_end(&self) -> Position {
        self.synced_end
    }

    #[inline]
    pub fn hurry(&mut self) -> SyncPoint {
        let is_open = self.has_open_batch();
        self.hurried |= is_open;
        SyncPoint(self.batches_synced + self.in_flight.len() as u64 + u64::from(is_open))
    }

    /// When the open batch should end, if that does not depend on the writer finishing first.
    pub fn due(&mut self, now: Instant) -> Option<Instant> {
        if !self.is_writer_idle() || self.is_sealed() {
            return None;
        }
        if self.hurried {
            return Some(now);
        }
        let delay = if self.has_open_batch() { UNHURRIED_DELAY } else { SEAL_DELAY };
        Some(*self.waiting_since.get_or_insert(now) + delay)
    }

    /// Ends the open batch, even an empty one.
    pub fn end_batch(&mut self) {
        self.last_batch_was_empty = !self.has_open_batch();
        let mut next = Vec::with_capacity((self.open.len() * 2).min(OPEN_CAPACITY_MAX));
        next.resize(BATCH_HEADER_BYTES, 0);
        let (start, batch) = (self.open_start, std::mem::replace(&mut self.open, next));
        let bytes = batch.len() + std::mem::take(&mut self.inset_bytes);
        let insets = std::mem::take(&mut self.insets);
        self.open_start = start.plus(bytes);
        self.in_flight.push_back(InFlight { has_messages: self.open_has_messages, bytes });
        self.in_flight_bytes += bytes;
        (self.open_has_messages, self.hurried, self.waiting_since) = (false, false, None);
        self.send(Job::Write { start, batch, insets });
    }

    /// Starts the next segment, and seals `catalog`, which reflects every operation so far.
    pub fn roll(&mut self, catalog: &mut Catalog) {
        if self.has_open_batch() {
            self.end_batch();
        }
        let segment = self.open_start.segment() + 1;
        self.open_start = Position::new(segment, HEADER_BYTES as u32);
        self.send(Job::Roll(Box::new(Checkpoint { segment, catalog: catalog.seal(segment) })));
    }

    /// Makes a batch due now, even an empty one.
    pub fn demand_batch(&mut self) {
        (self.last_batch_was_empty, self.hurried) = (false, true);
    }

    pub fn batch_synced(&mut self, start: Position) -> InFlight {
        let batch = self.in_flight.pop_front().expect("the writer reports each batch once");
        self.batches_synced += 1;
        self.synced_end = start.plus(batch.bytes);
        self.in_flight_bytes -= batch.bytes;
        batch
    }

    fn send(&self, job: Job) {
        // A writer that is gone has reported why, and nothing is called synced after that.
        let _ = self.jobs.try_send(job);
    }
}

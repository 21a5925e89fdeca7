//! Which entries the log has, and where. It does no I/O.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use super::entry::{Batch, Entry, EntryId, Payload, Summary, Vote};
use super::ledger::{Change, Ledger, Mark};
use crate::store::format::address::Position;
use crate::store::format::header::HEADER_BYTES;

#[derive(Clone, Copy)]
pub struct Place {
    pub start: Position,
    pub length: u32,
}

impl Place {
    pub fn end(self) -> Position {
        self.start.plus(self.length as usize)
    }
}

/// A batch that has to be read from its segment.
pub struct OnDisk {
    /// Which of the entries lacks its bytes.
    pub slot: usize,
    pub place: Place,
    pub sequence: u64,
}

pub struct Log {
    ledger: Ledger,
    /// Of each batch after the ledger's base.
    places: VecDeque<Place>,
    /// The last of those, and all that are not synced.
    recent: VecDeque<Bytes>,
    recent_bytes: usize,
    /// The segment at whose start the checkpoint was taken, and the log up to there.
    checkpoint: (u32, Summary),
}

pub fn start_of(segment: u32) -> Position {
    Position::new(segment, HEADER_BYTES as u32)
}

impl Log {
    /// `places` are those of the batches from the checkpoint's `segment` on, which begin with
    /// `first_sequence`. `None` if the ledger does not fit them.
    pub fn new(
        ledger: Ledger,
        segment: u32,
        first_sequence: u64,
        places: VecDeque<Place>,
    ) -> Option<Log> {
        let checkpoint = (segment, ledger.base.clone());
        let mut log = Log { ledger, places, recent: VecDeque::new(), recent_bytes: 0, checkpoint };
        if first_sequence < log.ledger.base.next_sequence
            || log.anchors().next_back()?.1 > first_sequence + log.places.len() as u64
        {
            return None;
        }
        let earlier_batch = log.anchors().rfind(|&(_, next)| next < first_sequence);
        if let Some((id, next)) = earlier_batch {
            log.rebase(id.index + (first_sequence - next));
        }
        log.checkpoint.1 = log.ledger.base.clone();
        Some(log)
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn set_vote(&mut self, vote: Vote) {
        self.ledger.vote = vote;
    }

    pub fn checkpoint(&self) -> &(u32, Summary) {
        &self.checkpoint
    }

    pub fn set_checkpoint(&mut self, checkpoint: (u32, Summary)) {
        self.checkpoint = checkpoint;
    }

    /// The base and the marks, each with the sequence of the next batch.
    fn anchors(&self) -> impl DoubleEndedIterator<Item = (EntryId, u64)> {
        let Ledger { base, marks, .. } = &self.ledger;
        let marks = marks.iter().map(|mark| (mark.id, mark.next_sequence));
        [(base.id, base.next_sequence)].into_iter().chain(marks)
    }

    /// An entry's id, and the sequence of the next batch after it.
    fn locate(&self, index: u64) -> (EntryId, u64) {
        let anchor = self.anchors().rfind(|(id, _)| id.index <= index);
        let (id, next_sequence) = anchor.expect("the entry is not purged");
        (EntryId { index, ..id }, next_sequence + (index - id.index))
    }

    pub fn next_sequence(&self) -> u64 {
        self.ledger.base.next_sequence + self.places.len() as u64
    }

    pub fn last_id(&self) -> EntryId {
        let (id, next_sequence) = self.anchors().next_back().expect("there is a base");
        EntryId { index: id.index + (self.next_sequence() - next_sequence), ..id }
    }

    /// Whether it has, or has had, a committed entry.
    pub fn covers(&self, id: EntryId) -> bool {
        id.index <= self.ledger.base.id.index
            || (id.index <= self.last_id().index && self.locate(id.index).0 == id)
    }

    /// Where the next batch goes, unless it starts a segment.
    pub fn end(&self) -> Position {
        let checkpoint = start_of(self.checkpoint.0);
        self.places.back().map_or(checkpoint, |last| last.end().max(checkpoint))
    }

    pub fn first_segment(&self) -> u32 {
        self.places.front().map_or(self.checkpoint.0, |first| first.start.segment())
    }

    /// The last entry that can be purged while the batches from `segment` on stay.
    pub fn last_index_before(&self, segment: u32) -> u64 {
        let earlier = self.places.partition_point(|place| place.start.segment() < segment);
        let sequence = self.ledger.base.next_sequence + earlier as u64;
        let anchor = self.anchors().rfind(|&(_, next)| next <= sequence);
        anchor.map(|(id, next)| id.index + (sequence - next)).expect("the base comes before")
    }

    pub fn summary(&self, index: u64) -> Summary {
        let Ledger { base, marks, .. } = &self.ledger;
        let mut earlier = marks.iter().rev().filter(|mark| mark.id.index <= index);
        let latest = earlier.find_map(|mark| Some((mark.id, mark.members.as_ref()?)));
        let (members_id, members) = latest.unwrap_or((base.members_id, &base.members));
        let (id, next_sequence) = self.locate(index);
        Summary { id, members: members.clone(), members_id, next_sequence }
    }

    /// Returns false, and changes nothing, if the entry cannot come next.
    pub fn push(&mut self, Entry { id, payload }: &Entry) -> bool {
        let (last, end) = (self.last_id(), self.end());
        if id.index != last.index + 1 {
            return false;
        }
        let members = match payload {
            Payload::Blank => None,
            Payload::Members(members) => Some(members.clone()),
            Payload::Batch(batch) => {
                let start = batch.start();
                if id.term != last.term || (start != end && start != start_of(end.segment() + 1)) {
                    return false;
                }
                self.places.push_back(Place { start, length: batch.bytes.len() as u32 });
                self.recent_bytes += batch.bytes.len();
                self.recent.push_back(batch.bytes.clone());
                return true;
            }
        };
        let node = self.ledger.identity.node;
        self.ledger.was_voter |= members.as_ref().is_some_and(|members| members.is_voter(node));
        self.ledger.marks.push(Mark { id: *id, members, next_sequence: self.next_sequence() });
        true
    }

    /// The entries in `indexes` that the log has, stopping once they exceed `bytes_max`.
    pub fn entries(&self, indexes: Range<u64>, bytes_max: usize) -> (Vec<Entry>, Vec<OnDisk>) {
        let Ledger { base, marks, .. } = &self.ledger;
        let (mut entries, mut on_disk, mut total) = (Vec::new(), Vec::new(), 0);
        let end = indexes.end.min(self.last_id().index + 1);
        for index in indexes.start.max(base.id.index + 1)..end {
            let (id, next_sequence) = self.locate(index);
            if let Ok(at) = marks.binary_search_by_key(&index, |mark| mark.id.index) {
                let payload = marks[at].members.clone().map_or(Payload::Blank, Payload::Members);
                entries.push(Entry { id, payload });
                continue;
            }
            let sequence = next_sequence - 1;
            let at = (sequence - base.next_sequence) as usize;
            let place = self.places[at];
            let recent = (at + self.recent.len()).checked_sub(self.places.len());
            if recent.is_none() {
                on_disk.push(OnDisk { slot: entries.len(), place, sequence });
            }
            let bytes = recent.map_or(Bytes::new(), |at| self.recent[at].clone());
            entries.push(Entry { id, payload: Payload::Batch(Batch::new(place.start, bytes)) });
            total += place.length as usize;
            if total >= bytes_max {
                break;
            }
        }
        (entries, on_disk)
    }

    /// Lets go of the bytes of batches up to the entry `synced`, until `bytes_max` are left.
    pub fn trim_recent(&mut self, synced: u64, bytes_max: usize) {
        let synced = synced.clamp(self.ledger.base.id.index, self.last_id().index);
        let unsynced = (self.next_sequence() - self.locate(synced).1) as usize;
        while self.recent_bytes > bytes_max && self.recent.len() > unsynced {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        self.recent_bytes -= self.recent.pop_front().map_or(0, |bytes| bytes.len());
    }

    /// Drops the entries after `index`, and returns what that asks of the segments.
    pub fn cut_after(&mut self, index: u64) -> Change {
        let next_sequence = self.locate(index.min(self.last_id().index)).1;
        while self.next_sequence() > next_sequence {
            self.places.pop_back();
            self.recent_bytes -= self.recent.pop_back().map_or(0, |bytes| bytes.len());
        }
        self.ledger.marks.retain(|mark| mark.id.index <= index);
        Change::Cut { end: self.end().0, next_sequence }
    }

    /// Drops the entries up to `index`, which the checkpoint has to cover.
    pub fn purge(&mut self, index: u64) {
        assert!(index <= self.checkpoint.1.id.index, "only the checkpoint can stand for entries");
        let before = self.ledger.base.next_sequence;
        self.rebase(index.max(self.ledger.base.id.index));
        self.places.drain(..(self.ledger.base.next_sequence - before) as usize);
        while self.recent.len() > self.places.len() {
            self.forget_oldest();
        }
    }

    fn rebase(&mut self, index: u64) {
        self.ledger.base = self.summary(index);
        self.ledger.marks.retain(|mark| mark.id.index > index);
    }
}

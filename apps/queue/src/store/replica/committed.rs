//! What the committed entries add up to. Checkpoints come only from here, so nothing that a leader
//! has merely proposed can reach one, or free a file.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};

use plainsail::sync::Sender;

use super::entry::{Batch, EntryId, Summary};
use crate::store::catalog::Catalog;
use crate::store::files::checkpoint::Checkpoint;
use crate::store::format::address::Position;
use crate::store::format::batch::BATCH_HEADER_BYTES;
use crate::store::report::{Event, Report};

pub struct Committed {
    catalog: Catalog,
    applied: EntryId,
    segment: u32,
    /// Checkpoints that the housekeeper has yet to write.
    unwritten: VecDeque<(u32, Summary)>,
    /// The store that runs ahead of this catalog, while the node leads.
    leader: Option<Sender<Event>>,
    free_bytes: u64,
    /// What a majority has free.
    shared_free_bytes: u64,
}

impl Committed {
    pub fn new(checkpoint: Checkpoint, applied: EntryId, free_bytes: u64) -> Committed {
        let Checkpoint { segment, catalog } = checkpoint;
        let (unwritten, leader, shared_free_bytes) = (VecDeque::new(), None, u64::MAX);
        Committed { catalog, applied, segment, unwritten, leader, free_bytes, shared_free_bytes }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn applied(&self) -> EntryId {
        self.applied
    }

    /// It leaves out what depends on when the catalog was loaded, or last tidied.
    pub fn digest(&self) -> u64 {
        let Catalog { last_id, is_marked, definitions, lanes, .. } = &self.catalog;
        let mut lanes: Vec<_> = lanes.iter().collect();
        lanes.sort_unstable_by_key(|(id, _)| **id);
        let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
        (self.applied.term.number, last_id, is_marked, definitions).hash(&mut hasher);
        for (id, lane) in lanes {
            let Some((first, _)) = lane.next_live(0) else { continue };
            let delivered_below = lane.delivered_below.max(first.start);
            (id, lane.next_number, delivered_below, &lane.returns).hash(&mut hasher);
            lane.removed.iter().for_each(|numbers| numbers.hash(&mut hasher));
            for run in lane.runs.iter().filter(|run| run.live > 0) {
                (run.segment, &run.numbers, run.live, run.live_bytes).hash(&mut hasher);
            }
        }
        hasher.finish()
    }

    /// From now on `reports` hears of each batch, for as long as the term lasts.
    pub fn report_to(&mut self, reports: Sender<Event>) {
        self.leader = Some(reports);
    }

    /// The checkpoint that is due before `batch`, if that starts a segment.
    pub fn roll_for(
        &mut self,
        batch: &Batch,
        summary: impl FnOnce() -> Summary,
    ) -> Option<Box<Checkpoint>> {
        let segment = Some(batch.start().segment()).filter(|&it| it != self.segment)?;
        self.segment = segment;
        self.unwritten.push_back((segment, summary()));
        Some(Box::new(Checkpoint { segment, catalog: self.catalog.seal(segment) }))
    }

    /// Takes the next entry, which is committed and on our disk. That is what the leader's store
    /// calls synced. Fails with the position of an operation that does not fit.
    pub fn apply(&mut self, id: EntryId, batch: Option<&Batch>) -> Result<(), Position> {
        if std::mem::replace(&mut self.applied, id).term != id.term {
            self.leader = None;
        }
        let Some(batch) = batch else { return Ok(()) };
        let payload = &batch.bytes[BATCH_HEADER_BYTES..];
        self.catalog.apply_batch(batch.start().plus(BATCH_HEADER_BYTES), payload)?;
        self.tell(Report::Synced {
            start: batch.start(),
            batch: batch.bytes.clone(),
            insets: Vec::new(),
        });
        Ok(())
    }

    /// Takes the housekeeper's word of a checkpoint, and returns it unless it is the one from the start.
    pub fn indexed(&mut self, below_segment: u32) -> Option<(u32, Summary)> {
        self.catalog.forget_entries_below(below_segment);
        self.tell(Report::Indexed { below_segment });
        // The housekeeper skips a checkpoint once it has a newer one.
        self.unwritten.retain(|(segment, _)| *segment >= below_segment);
        self.unwritten.pop_front_if(|(segment, _)| *segment == below_segment)
    }

    /// Less what indexes are yet to take.
    pub fn free_bytes(&self) -> u64 {
        self.free_bytes.saturating_sub(self.catalog.owed_bytes())
    }

    pub fn measured(&mut self, free_bytes: u64) {
        self.free_bytes = free_bytes;
        // The others have subtracted what is owed, and the leader's store is going to.
        let shared = self.shared_free_bytes.saturating_add(self.catalog.owed_bytes());
        self.tell(Report::Space { free_bytes: free_bytes.min(shared) });
    }

    pub fn set_shared_free_bytes(&mut self, bytes: u64) {
        self.shared_free_bytes = bytes;
    }

    fn tell(&self, report: Report) {
        if let Some(leader) = &self.leader {
            // It has no bound, so this fails only once the store is gone.
            let _ = leader.try_send(Event(report));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::format::address::LaneId;
    use crate::store::format::table::ENTRY_BYTES;
    use crate::store::replica::entry::Term;

    #[test]
    fn owed_indexes_come_off_a_clusters_room_once() {
        let mut catalog = Catalog::default();
        let lanes = [(); 100].map(|()| LaneId::durable(catalog.new_id(), 0));
        catalog.append(&lanes, Position::new(1, 64), 10, 0);
        let owed = 100 * ENTRY_BYTES as u64;
        let applied = EntryId { term: Term { number: 1, node: 1 }, index: 0 };
        let mut committed = Committed::new(Checkpoint { segment: 1, catalog }, applied, 50_000);
        assert_eq!(committed.free_bytes(), 50_000 - owed);

        let (reports, heard) = plainsail::sync::channel(1);
        committed.report_to(reports);
        // The store that hears this subtracts what is owed.
        for (shared, told) in [(u64::MAX, 50_000), (20_000 - owed, 20_000)] {
            committed.set_shared_free_bytes(shared);
            committed.measured(50_000);
            let Some(Event(Report::Space { free_bytes })) = heard.try_iter().next() else {
                panic!("no word of the room");
            };
            assert_eq!(free_bytes, told);
        }
    }
}

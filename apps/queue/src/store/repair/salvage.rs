//! Building a folder from sound messages: packed segments, their indexes and a checkpoint. Ids,
//! positions and numbers stay as they were, and a lost message is simply a removed one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use bytes::Bytes;

use super::load::{Found, Segment};
use super::replay::Replay;
use super::target::Target;
use crate::store::catalog::{Catalog, Lane, Run};
use crate::store::files::checkpoint::Checkpoint;
use crate::store::files::error::StoreError;
use crate::store::files::folder::Name;
use crate::store::files::index::{self, Span};
use crate::store::files::segment::{SegmentHeader, encode_packed_head};
use crate::store::format::address::Id;
use crate::store::format::batch::END_MARK;

pub struct Copy {
    target: Target,
    catalog: Catalog,
    has_doubt: bool,
}

impl Copy {
    pub fn begin(path: &Path, source: &Path) -> Result<Copy, StoreError> {
        let target = Target::create(path, source)?;
        Ok(Copy { target, catalog: Catalog::default(), has_doubt: false })
    }

    /// Segments come in order, and `sound` is sorted by offset.
    pub fn add(&mut self, segment: &Segment, mut sound: Vec<Found>) -> Result<(), StoreError> {
        if sound.is_empty() {
            return Ok(());
        }
        self.has_doubt |= sound.iter().any(|found| found.slack > 0);
        let mut entries: Vec<_> = sound.iter().map(|found| found.entry).collect();
        entries.dedup();
        let mut packed = encode_packed_head(segment.number, &entries);
        for entry in &entries {
            packed.extend_from_slice(segment.frame(entry).expect("it has been verified"));
        }
        self.target.write(Name::Segment(segment.number), &packed)?;

        sound.sort_unstable_by_key(|found| (found.lane, found.number));
        let entries: Vec<_> = sound.iter().map(|found| found.entry).collect();
        let (mut rest, mut spans) = (&entries[..], Vec::new());
        for span in
            sound.chunk_by(|one, next| (one.lane, one.number + 1) == (next.lane, next.number))
        {
            let entries = rest.split_off(..span.len()).expect("there is an entry for each");
            let span = Span { lane: span[0].lane, first: span[0].number, entries };
            self.count_in(segment.number, &span);
            spans.push(span);
        }
        self.target.write(Name::Index(segment.number), &index::encode(segment.number, spans))
    }

    fn count_in(&mut self, segment: u32, span: &Span<'_>) {
        let lane = &mut **self.catalog.lanes.entry(span.lane).or_default();
        assert!(span.first >= lane.next_number, "a lane's numbers grow with its positions");
        skip_to(lane, span.first);
        lane.next_number += span.entries.len() as u64;
        if lane.runs.back().is_none_or(|run| run.segment != segment) {
            lane.runs.push_back(Run::on_disk(segment, span.first));
        }
        let run = lane.runs.back_mut().expect("it has just been seen to");
        run.numbers.end = lane.next_number;
        run.live += span.entries.len() as u32;
        run.live_bytes += span.entries.iter().map(|entry| u64::from(entry.size)).sum::<u64>();
    }

    /// The new log starts with `segment`.
    pub fn finish(
        self,
        replay: &Replay,
        segment: u32,
        define: impl FnOnce(BTreeSet<Id>) -> BTreeMap<Id, Bytes>,
    ) -> Result<(), StoreError> {
        let Copy { target, mut catalog, has_doubt } = self;
        catalog.definitions =
            define(catalog.lanes.keys().map(|lane| lane.owner()).collect()).into();
        for (&id, known) in &replay.lanes {
            let lane = catalog.lanes.entry(id).or_default();
            skip_to(lane, known.next_min);
            lane.delivered_below = known.delivered_below;
        }
        catalog.last_id = replay.last_id;
        // Without this, the server flags every message as redelivered.
        catalog.is_marked = replay.is_marked && !replay.has_gaps && !has_doubt;

        let salt = plainsail::random::u64();
        let header = SegmentHeader { salt, first_sequence: 1, prepared_bytes: 0 };
        target.write(Name::Segment(segment), &[&header.encode(segment)[..], &END_MARK].concat())?;
        target.write(Name::Checkpoint, &Checkpoint { segment, catalog }.encode())?;
        target.finish()
    }
}

fn skip_to(lane: &mut Lane, number: u64) {
    if lane.next_number < number {
        lane.removed.insert(lane.next_number..number);
        lane.next_number = number;
    }
}

//! Finding every live message of a folder, and all damage on the way.
//!
//! The log after the checkpoint is replayed twice: first to learn what is removed in the end, then
//! to list each segment's messages. So nothing is kept per message beyond one segment.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::load::{Found, Segment, load_index};
use super::log::Log;
use super::replay::Replay;
use super::walk::{End, Step, walk};
use super::{Findings, Messages, Meter, add, open_source, salvage};
use crate::store::catalog::LiveRun;
use crate::store::files::error::StoreError;
use crate::store::files::folder::{Folder, Name};
use crate::store::format::address::{Entry, Id, LaneId};
use crate::store::format::op::Op;
use crate::store::read::recover;

/// A folder at rest, locked, with its log read.
pub struct Survey {
    path: PathBuf,
    folder: Folder,
    log: Log,
    findings: Findings,
}

impl Survey {
    /// Blocks while it reads the log.
    pub fn open(path: &Path, meter: Meter<'_>) -> Result<Survey, StoreError> {
        let folder = open_source(path)?;
        // A server creates the lock file, so none is using a folder without one.
        let folder = if folder.has(Name::Lock)? { folder.locked()? } else { folder };
        let mut findings = Findings::default();
        let log = Log::read(&folder, &mut findings, meter)?;
        Ok(Survey { path: path.into(), folder, log, findings })
    }

    /// The definitions, as far as they are known.
    pub fn definitions(&self) -> &BTreeMap<Id, Bytes> {
        &self.log.outcome.definitions
    }

    /// Whether operations are lost, so that the definitions may not fit each other or the lanes.
    pub fn has_gaps(&self) -> bool {
        self.log.outcome.has_gaps
    }

    /// Verifies every index and every live message. Blocks.
    pub fn check(self, meter: Meter<'_>) -> Result<Findings, StoreError> {
        self.log.check(&self.folder, self.findings, meter)
    }

    /// Copies what is sound into a new folder. `define` is given the owners of the messages that
    /// were copied, and returns the new folder's definitions. Blocks.
    pub fn salvage(
        self,
        to: &Path,
        define: impl FnOnce(BTreeSet<Id>) -> BTreeMap<Id, Bytes>,
        meter: Meter<'_>,
    ) -> Result<Findings, StoreError> {
        let Survey { path, folder, log, mut findings } = self;
        let mut copy = salvage::Copy::begin(to, &path)?;
        log.visit(&folder, &mut findings, ("copying", meter), |segment, sound| {
            copy.add(segment, sound)
        })?;
        copy.finish(&log.outcome, log.last + 1, define).map(|()| findings)
    }
}

pub(super) fn check(folder: &Folder, meter: Meter<'_>) -> Result<Findings, StoreError> {
    let mut findings = Findings::default();
    Log::read(folder, &mut findings, meter)?.check(folder, findings, meter)
}

impl Log {
    fn check(
        &self,
        folder: &Folder,
        mut findings: Findings,
        meter: Meter<'_>,
    ) -> Result<Findings, StoreError> {
        self.visit(folder, &mut findings, ("verifying", meter), |_, _| Ok(()))?;
        // The server is stricter about operations, and has the last word on whether it starts.
        if findings.damage.is_empty()
            && let Err(error) = recover::read(folder)
        {
            findings.note_error(error)?.hides_operations = true;
        }
        Ok(findings)
    }

    /// Passes each segment and its sound live messages, in the order of their offsets, to `visit`.
    fn visit(
        &self,
        folder: &Folder,
        findings: &mut Findings,
        (stage, meter): (&'static str, Meter<'_>),
        mut visit: impl FnMut(&Segment, Vec<Found>) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let indexed = self.checkpoint.catalog.runs_by_segment();
        let total = indexed.len() + self.replayed.len();
        for (done, (&number, runs)) in indexed.iter().enumerate() {
            meter(stage, done, total);
            let noted = findings.damage.len();
            let segment = Segment::load(folder, number, findings)?;
            let noted = noted..findings.damage.len();
            let found = self.find_indexed(folder, &segment, runs, findings)?;
            let live = found.iter().filter(|found| self.outcome.is_live(number, found));
            if let Some(damage) = findings.damage[noted].first_mut() {
                live.for_each(|found| add(&mut damage.affected, found.lane, found.number));
            }
            visit(&segment, self.verify(folder, &segment, found, findings))?;
        }
        let mut replay = Replay::from(&self.checkpoint.catalog);
        for at in 0..self.replayed.len() {
            meter(stage, indexed.len() + at, total);
            let (segment, found) =
                self.replay(folder, at, &mut replay, &mut Findings::default())?;
            visit(&segment, self.verify(folder, &segment, found, findings))?;
        }
        Ok(())
    }

    fn verify(
        &self,
        folder: &Folder,
        segment: &Segment,
        mut found: Vec<Found>,
        findings: &mut Findings,
    ) -> Vec<Found> {
        found.retain(|found| self.outcome.is_live(segment.number, found));
        found.sort_unstable_by_key(|found| (found.entry.offset, found.lane));
        let (mut sound, mut follows_damage) = (Vec::with_capacity(found.len()), false);
        for copies in found.chunk_by(|one, other| one.entry == other.entry) {
            let is_damaged = segment.frame(&copies[0].entry).is_none();
            if is_damaged && !follows_damage && !segment.contents.is_empty() {
                let path = folder.path_of(Name::Segment(segment.number));
                findings.note(
                    path,
                    segment.place_of(&copies[0].entry),
                    "a message fails its checksum",
                );
            }
            follows_damage = is_damaged;
            for &found in copies {
                if !is_damaged {
                    if found.slack > 0 {
                        *findings.doubtful.entry(found.lane).or_default() += 1;
                    }
                    sound.push(found);
                    continue;
                }
                add(&mut findings.lost, found.lane, found.number);
                if let Some(damage) =
                    findings.damage.last_mut().filter(|_| !segment.contents.is_empty())
                {
                    add(&mut damage.affected, found.lane, found.number);
                }
            }
        }
        findings.sound += sound.len() as u64;
        sound
    }

    /// The messages of a segment before the checkpoint: from its index, or else from its batches.
    fn find_indexed(
        &self,
        folder: &Folder,
        segment: &Segment,
        runs: &[LiveRun<'_>],
        findings: &mut Findings,
    ) -> Result<Vec<Found>, StoreError> {
        let noted = findings.damage.len();
        let mut found = load_index(folder, segment.number, findings)?;
        let mut missing = self.missing(runs, &found);
        if missing.is_empty() {
            return Ok(found);
        }
        if findings.damage.len() == noted {
            findings.note(
                folder.path_of(Name::Index(segment.number)),
                0,
                "live messages are not in the index",
            );
        }
        findings.damage[noted].affected = missing.clone();

        let (appends, is_exact) = self.appends(folder, segment);
        let is_end_known = matches!(self.end_of(folder, segment.number), End::Before(_));
        let mut is_renumbered = false;
        for live in runs.iter().filter(|live| missing.contains_key(&live.id)) {
            // Counted from the end, as a run starts anew whenever its lane runs empty.
            let entries = appends.get(&live.id).into_iter().flatten().rev();
            let rebuilt: Vec<_> = (live.run.numbers.clone().rev().zip(entries))
                .map(|(number, &entry)| Found { lane: live.id, number, slack: 0, entry })
                .collect();
            // Zeros over the last batches look like the end, but upset the count.
            let count = appends.get(&live.id).map_or(0, Vec::len) as u64;
            if is_exact && (is_end_known || count == live.run.numbers.end - live.run.numbers.start)
            {
                found.extend(
                    rebuilt.iter().filter(|found| missing[&live.id].contains(&found.number)),
                );
            } else if !rebuilt.is_empty() {
                // There is no telling which of them were removed, so they all stay.
                found.retain(|found| found.lane != live.id);
                found.extend(
                    rebuilt.iter().map(|found| Found { slack: Found::UNNUMBERED, ..*found }),
                );
                is_renumbered = true;
            }
        }
        findings.damage[noted].hides_operations = is_renumbered;
        missing = self.missing(runs, &found);
        for (lane, numbers) in missing {
            findings.lost.entry(lane).or_default().extend(numbers);
        }
        Ok(found)
    }

    /// The live messages of `runs` that are not among `found`.
    fn missing(&self, runs: &[LiveRun<'_>], found: &[Found]) -> Messages {
        let mut known: Vec<_> = found.iter().map(|found| (found.lane, found.number)).collect();
        known.sort_unstable();
        let (mut missing, entry) = (Messages::new(), Entry { offset: 0, size: 0, stamp: 0 });
        for live in runs {
            for number in live.live_ranges().flatten() {
                let wanted = Found { lane: live.id, number, slack: 0, entry };
                if known.binary_search(&(live.id, number)).is_err()
                    && self.outcome.is_live(live.run.segment, &wanted)
                {
                    add(&mut missing, live.id, number);
                }
            }
        }
        missing
    }

    /// Each lane's appends in a segment, and whether that is all of them.
    fn appends(&self, folder: &Folder, segment: &Segment) -> (BTreeMap<LaneId, Vec<Entry>>, bool) {
        let (mut appends, mut is_exact) = (BTreeMap::<_, Vec<_>>::new(), true);
        if let Some(log) = segment.log {
            walk(segment, log, self.end_of(folder, segment.number), |step| match step {
                Step::Op(Op::Append { lanes, stamp, size }, offset) => {
                    for &lane in lanes.iter() {
                        appends.entry(lane).or_default().push(Entry { offset, size, stamp });
                    }
                }
                Step::Gap { .. } | Step::Torn(_) => is_exact = false,
                Step::Op(..) | Step::Mended(_) => {}
            });
            is_exact &= segment.contents.len() as u64 >= log.prepared_bytes;
        }
        (appends, is_exact)
    }
}

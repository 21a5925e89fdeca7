//! Reading the checkpoint and the segments after it, and going on past whatever is damaged or missing.

use super::load::{Found, Segment, load_index};
use super::replay::{Replay, SegmentReplay};
use super::walk::{End, Step, walk};
use super::{Findings, Meter, segments_in};
use crate::store::files::checkpoint::Checkpoint;
use crate::store::files::error::StoreError;
use crate::store::files::folder::{Folder, Name};
use crate::store::files::seal::Seal;
use crate::store::files::segment::SegmentHeader;
use crate::store::read::recover::FIRST_SEGMENT;

pub(super) struct Log {
    pub checkpoint: Checkpoint,
    is_checkpoint_lost: bool,
    seal: Seal,
    /// The segments from the checkpoint's on that exist.
    pub replayed: Vec<u32>,
    pub last: u32,
    pub outcome: Replay,
}

impl Log {
    pub fn read(
        folder: &Folder,
        findings: &mut Findings,
        meter: Meter<'_>,
    ) -> Result<Log, StoreError> {
        let mut replayed = segments_in(folder)?;
        let checkpoint = match Checkpoint::read(folder) {
            Ok(None) if replayed.first() != Some(&FIRST_SEGMENT) => {
                let path = folder.path_of(Name::Checkpoint);
                Err(StoreError::damaged(&path, 0, "the file is missing"))
            }
            read => read,
        };
        let is_checkpoint_lost = checkpoint.is_err();
        let checkpoint = checkpoint
            .or_else(|error| {
                findings
                    .note_error(error)
                    .map(|damage| damage.hides_operations = true)
                    .map(|()| None)
            })?
            .unwrap_or(Checkpoint { segment: FIRST_SEGMENT, catalog: Default::default() });
        let seal = Seal::read(folder)
            .or_else(|error| findings.note_error(error).map(|_| Seal::default()))?;
        replayed.retain(|&segment| segment >= checkpoint.segment);
        let last = replayed.iter().copied().fold(checkpoint.segment.max(seal.segment), u32::max);

        let mut outcome = Replay::from(&checkpoint.catalog);
        let mut log = Log {
            checkpoint,
            is_checkpoint_lost,
            seal,
            replayed,
            last,
            outcome: Replay::default(),
        };
        for at in 0..log.replayed.len() {
            meter("reading the log", at, log.replayed.len());
            log.replay(folder, at, &mut outcome, findings)?;
        }
        log.skip_missing(folder, log.replayed.len(), &mut outcome, findings);
        log.outcome = outcome;
        Ok(log)
    }

    pub fn end_of(&self, folder: &Folder, segment: u32) -> End {
        let next = folder.open(Name::Segment(segment + 1));
        match next.and_then(|file| SegmentHeader::read(&file, segment + 1)) {
            Ok(next) => End::Before(next.first_sequence),
            Err(_) if self.seal.segment == segment || segment == self.last => {
                End::AtLeast(self.seal.sequence)
            }
            Err(_) => End::AtLeast(0),
        }
    }

    /// Accounts for the segments that should come before `replayed[at]`, or after them all.
    fn skip_missing(
        &self,
        folder: &Folder,
        at: usize,
        replay: &mut Replay,
        findings: &mut Findings,
    ) {
        let first = at.checked_sub(1).map_or(self.checkpoint.segment, |at| self.replayed[at] + 1);
        let count = self.replayed.get(at).map_or(self.last + 1, |&next| next) - first;
        if count == 0 {
            return;
        }
        replay.skip(None);
        // Without a checkpoint, a lost segment looks like one that was rightly deleted.
        if !self.is_checkpoint_lost {
            let problem = match count {
                1 => "the file is missing".into(),
                _ => format!("{count} segments are missing, from this one on"),
            };
            findings.note(folder.path_of(Name::Segment(first)), 0, problem).hides_operations = true;
        }
    }

    pub fn replay(
        &self,
        folder: &Folder,
        at: usize,
        replay: &mut Replay,
        findings: &mut Findings,
    ) -> Result<(Segment, Vec<Found>), StoreError> {
        self.skip_missing(folder, at, replay, findings);
        let (number, noted) = (self.replayed[at], findings.damage.len());
        let segment = Segment::load(folder, number, findings)?;
        let path = || folder.path_of(Name::Segment(number));
        // The server writes these indexes anew, so they matter only in place of a checkpoint.
        let mut of_index = Findings::default();
        let index = load_index(folder, number, &mut of_index)?;
        let is_index_whole = of_index.damage.is_empty();
        let is_cut =
            segment.log.is_some_and(|log| (segment.contents.len() as u64) < log.prepared_bytes);
        let mut replay = SegmentReplay::new(replay, number, index, is_index_whole);
        if let Some(log) = segment.log {
            let end = self.end_of(folder, number);
            walk(&segment, log, end, |step| {
                match step {
                    Step::Op(..) => {}
                    Step::Mended(offset) => {
                        _ = findings.note(
                            path(),
                            offset,
                            "a message within a synced batch is wrong",
                        )
                    }
                    Step::Gap { offset, bytes } => {
                        let extent = bytes.map_or("the rest of the file".into(), |bytes| {
                            format!("{bytes} bytes")
                        });
                        let problem =
                            format!("a batch was synced, and is now wrong; that costs {extent}");
                        findings.note(path(), offset, problem).hides_operations = true;
                    }
                    Step::Torn(offset) if number == self.last && !is_cut => {
                        findings.torn_tail = Some((path(), offset as u64))
                    }
                    Step::Torn(_) => {}
                }
                replay.take(&step);
            });
            if is_cut || (number < self.last && matches!(end, End::AtLeast(_))) {
                replay.take(&Step::Gap { offset: segment.contents.len(), bytes: None });
            }
        } else {
            replay.take(&Step::Gap { offset: 0, bytes: None });
            if self.is_checkpoint_lost {
                findings.damage.append(&mut of_index.damage);
            }
        }
        if (is_cut || segment.log.is_none())
            && let Some(damage) = findings.damage.get_mut(noted)
        {
            damage.hides_operations = true;
        }
        Ok((segment, replay.finish()))
    }
}

//! Seeded properties of the log's readers: whatever happens to the bytes, they give what was
//! written or say that they cannot.

use std::ops::Range;

use fastrand::Rng;

use super::Findings;
use super::fuzzing::{self, HEADER, SEGMENT};
use super::load::{Segment, load_index};
use super::replay::{Replay, SegmentReplay};
use super::walk::{End, Step, walk};
use crate::store::files::error::StoreError;
use crate::store::files::folder::{Folder, Name};
use crate::store::files::index::{self, IndexFile, Span};
use crate::store::files::segment::{SegmentFile, encode_packed_head, frame_bytes};
use crate::store::format::address::{Entry, Id, LaneId, Position};
use crate::store::format::batch::{BATCH_HEADER_BYTES, END_MARK, Scanner, Tail};
use crate::store::format::checksum_at;
use crate::store::format::header::HEADER_BYTES;
use crate::store::format::op::Op;

/// A segment of random appends to one lane, and removals of them.
struct Sample {
    contents: Vec<u8>,
    batches: Vec<Range<usize>>,
    entries: Vec<Entry>,
    live: Vec<u64>,
}

fn lane() -> LaneId {
    LaneId::durable(Id(1), 0)
}

fn frame_of(entry: &Entry) -> Range<usize> {
    entry.offset as usize..entry.offset as usize + frame_bytes(entry) as usize
}

impl Sample {
    fn new(random: &mut Rng) -> Sample {
        let mut contents = HEADER.encode(SEGMENT).to_vec();
        let (mut batches, mut entries, mut live) = (Vec::new(), Vec::<Entry>::new(), Vec::new());
        for sequence in (HEADER.first_sequence..).take(random.usize(2..12)) {
            let start = contents.len();
            contents.resize(start + BATCH_HEADER_BYTES, 0);
            for _ in 0..random.usize(1..6) {
                if !live.is_empty() && random.u8(..3) == 0 {
                    let first = live.remove(random.usize(..live.len()));
                    let bytes = entries[first as usize].size.into();
                    Op::Remove { lane: lane(), first, count: 1, bytes }.encode(&mut contents);
                    continue;
                }
                let body: Vec<_> = (0..random.usize(1..90)).map(|_| random.u8(..)).collect();
                let (size, stamp) = (body.len() as u32, random.u64(..));
                Op::Append { lanes: vec![lane()].into(), stamp, size }.encode(&mut contents);
                let offset = contents.len() as u32;
                contents.extend(checksum_at(Position::new(SEGMENT, offset), &body));
                contents.extend(body);
                live.push(entries.len() as u64);
                entries.push(Entry { offset, size, stamp });
            }
            fuzzing::stamp(&mut contents, start, sequence);
            batches.push(start..contents.len());
        }
        contents.extend(END_MARK);
        Sample { contents, batches, entries, live }
    }

    /// How many batches are read from `contents`, which have to be as written, and what follows.
    fn scan(&self, contents: &[u8]) -> (usize, Tail) {
        let mut scanner = Scanner::new(contents, SEGMENT, HEADER.salt, HEADER.first_sequence);
        let mut count = 0;
        while let Some(payload) = scanner.next_payload() {
            assert_eq!(payload.end, self.batches[count].end);
            assert_eq!(contents[payload.clone()], self.contents[payload]);
            count += 1;
        }
        (count, scanner.tail())
    }
}

fn for_seeds(seeds: u64, mut test: impl FnMut(&Sample, &mut Rng)) {
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        test(&Sample::new(&mut random), &mut random);
    }
}

/// Flips a bit, zeroes a stretch or cuts the end off.
fn harm(sound: &[u8], random: &mut Rng) -> Vec<u8> {
    let (mut contents, at) = (sound.to_vec(), random.usize(..sound.len()));
    match random.u8(..4) {
        0 => contents.truncate(at),
        1 => contents[at..sound.len().min(at + random.usize(1..200))].fill(0),
        _ => contents[at] ^= 1 << random.u8(..8),
    }
    contents
}

#[test]
fn any_truncation_gives_the_whole_batches_before_it() {
    for_seeds(10, |sample, _| {
        for length in HEADER_BYTES..sample.contents.len() {
            let (count, tail) = sample.scan(&sample.contents[..length]);
            assert_eq!(count, sample.batches.partition_point(|batch| batch.end <= length));
            assert_ne!(tail, Tail::Damaged);
        }
    });
}

#[test]
fn any_subset_of_the_last_write_is_never_damage() {
    for_seeds(500, |sample, random| {
        let (last, mut contents) = (sample.batches.last().unwrap(), sample.contents.clone());
        for sector in contents[last.start..].chunks_mut(32) {
            match random.u8(..4) {
                0 => sector.fill(0),
                1 => random.fill(sector),
                _ => {}
            }
        }
        let is_whole = contents[last.clone()] == sample.contents[last.clone()];
        let (count, tail) = sample.scan(&contents);
        assert_eq!(count, sample.batches.len() - usize::from(!is_whole));
        assert_ne!(tail, Tail::Damaged);
    });
}

#[test]
fn a_flipped_bit_is_damage_in_any_batch_but_the_last() {
    for_seeds(10, |sample, random| {
        for (number, batch) in sample.batches.iter().enumerate() {
            for at in batch.clone() {
                let mut contents = sample.contents.clone();
                contents[at] ^= 1 << random.u8(..8);
                let (count, tail) = sample.scan(&contents);
                assert_eq!(count, number);
                assert_ne!(tail, Tail::Clean);
                assert_eq!(tail == Tail::Damaged, number + 1 < sample.batches.len());
            }
        }
    });
}

#[test]
fn a_body_cannot_imitate_a_header() {
    for_seeds(50, |sample, random| {
        let later = HEADER.first_sequence + 100;
        let (start, mut contents) = (sample.contents.len(), sample.contents.clone());
        contents[start - END_MARK.len()..].fill(1);
        contents.resize(start + BATCH_HEADER_BYTES, 0);
        let mut tail_with = |position, salt| {
            crate::store::format::batch::stamp(&mut contents[start..], position, salt, later);
            sample.scan(&contents).1
        };
        let here = Position::new(SEGMENT, start as u32);
        assert_eq!(tail_with(here, HEADER.salt), Tail::Damaged, "the genuine header counts");
        assert!(matches!(tail_with(here, random.u64(..)), Tail::Torn(_)), "a guessed salt");
        assert!(matches!(tail_with(here.plus(1), HEADER.salt), Tail::Torn(_)), "a copied header");
    });
}

#[test]
fn an_operation_that_is_cut_short_is_refused_and_a_wrong_one_does_not_panic() {
    for_seeds(300, |sample, random| {
        let payload =
            |batch: &Range<usize>| &sample.contents[batch.start + BATCH_HEADER_BYTES..batch.end];
        let (whole, mut rest) = (payload(&sample.batches[0]), payload(&sample.batches[0]));
        Op::take(&mut rest).unwrap();
        assert!((0..whole.len() - rest.len()).all(|cut| Op::take(&mut &whole[..cut]).is_none()));
        let harmed: Vec<_> =
            sample.batches.iter().map(|batch| harm(payload(batch), random)).collect();
        fuzzing::read_log(&harmed.iter().map(Vec::as_slice).collect::<Vec<_>>(), &[]);
    });
}

#[test]
fn salvage_keeps_every_live_message_outside_the_harmed_batches_in_order() {
    let (mut mended, mut dropped_after_a_gap) = (0, 0);
    for_seeds(3000, |sample, random| {
        let contents = harm(&sample.contents, random);
        let segment = Segment { number: SEGMENT, contents, log: Some(HEADER), packing: [].into() };
        let mut outcome = Replay::default();
        let mut replay = SegmentReplay::new(&mut outcome, SEGMENT, Vec::new(), false);
        let end = End::Before(HEADER.first_sequence + sample.batches.len() as u64);
        walk(&segment, HEADER, end, |step| {
            mended += usize::from(matches!(step, Step::Mended(_)));
            replay.take(&step);
        });
        let (kept, dropped): (Vec<_>, Vec<_>) = (replay.finish().into_iter())
            .filter(|found| segment.frame(&found.entry).is_some())
            .partition(|found| outcome.is_live(SEGMENT, found));
        dropped_after_a_gap += usize::from(outcome.has_gaps && !dropped.is_empty());

        assert!(kept.is_sorted_by(|one, next| one.number < next.number));
        for found in &kept {
            let number =
                sample.entries.iter().position(|&entry| entry == found.entry).unwrap() as u64;
            assert!(found.number <= number && number - found.number <= found.slack);
            assert!(outcome.has_gaps || sample.live.contains(&number));
        }
        let is_intact = |range: Range<usize>| {
            segment.contents.get(range.clone()) == Some(&sample.contents[range])
        };
        for entry in sample.live.iter().map(|&number| sample.entries[number as usize]) {
            let batch = sample.batches.iter().find(|batch| batch.contains(&frame_of(&entry).start));
            let needed = if outcome.has_gaps { batch.unwrap().clone() } else { frame_of(&entry) };
            assert!(!is_intact(needed) || kept.iter().any(|found| found.entry == entry));
        }
    });
    assert!(mended > 300 && dropped_after_a_gap > 300, "{mended}, {dropped_after_a_gap}");
}

#[test]
fn a_harmed_index_or_packed_segment_gives_what_was_written_or_damage() {
    let path = tempfile::tempdir().unwrap();
    let (folder, mut refused) = (Folder::unlocked(path.path()), 0);
    let mut refuse = |error| {
        assert!(matches!(error, StoreError::Damaged { .. }), "{error}");
        refused += 1;
    };
    for_seeds(300, |sample, random| {
        let entries = &sample.entries;
        let spans = (entries.chunks(3).zip((0..).step_by(3))).map(|(entries, first)| Span {
            lane: lane(),
            first,
            entries,
        });
        let mut packed = encode_packed_head(SEGMENT, entries);
        packed.extend(entries.iter().flat_map(|entry| &sample.contents[frame_of(entry)]));
        let index = index::encode(SEGMENT, spans.collect());
        for (name, contents) in [(Name::Index(SEGMENT), index), (Name::Segment(SEGMENT), packed)] {
            folder.create(name).unwrap().write(&harm(&contents, random), 0).unwrap();
        }

        for first in 0..entries.len() {
            match IndexFile::open(&folder, SEGMENT)
                .and_then(|file| file.read(lane(), first as u64, 9))
            {
                Ok(read) => assert!(!read.is_empty() && entries[first..].starts_with(&read)),
                Err(error) => refuse(error),
            }
            let mut frames = Vec::new();
            match SegmentFile::open(&folder, SEGMENT)
                .and_then(|mut file| file.read_frames(&entries[first..], &mut frames))
            {
                Ok(count) => {
                    let written = entries[first..][..count]
                        .iter()
                        .flat_map(|entry| &sample.contents[frame_of(entry)]);
                    assert!(count > 0 && frames.iter().eq(written));
                }
                Err(error) => refuse(error),
            }
        }
        let mut findings = Findings::default();
        let found = load_index(&folder, SEGMENT, &mut findings).unwrap();
        assert!(found.iter().all(|found| entries[found.number as usize] == found.entry));
        assert!(found.len() == entries.len() || !findings.damage.is_empty());
    });
    assert!(refused > 1000, "only {refused} reads were refused");
}

#[test]
fn a_checkpoint_with_an_empty_range_is_malformed() {
    // No definitions, and one lane with one removed range, no runs and no returns.
    let with_range =
        |start, end| fuzzing::read_catalog(&[0, 0, 0, 1, 2, 9, 0, 1, start, end, 0, 0]);
    assert!(with_range(1, 2) && !with_range(2, 2) && !with_range(3, 2));
}

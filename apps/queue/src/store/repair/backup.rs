//! Copying a folder that a server may be writing to.
//!
//! While the backup lock is held no segment or index is deleted or rewritten. So a checkpoint, the
//! files that it needs and a prefix of the log after it are a folder as a crash could have left it.

use std::path::Path;
use std::time::Duration;

use super::target::Target;
use super::{Findings, Meter, open_source, segments_in, survey};
use crate::store::files::checkpoint::Checkpoint;
use crate::store::files::error::StoreError;
use crate::store::files::file::DataFile;
use crate::store::files::folder::{Folder, Name};
use crate::store::files::seal::Seal;
use crate::store::files::segment::SegmentHeader;
use crate::store::format::address::Position;
use crate::store::format::batch::{self, Scanner, Tail};
use crate::store::read::recover::FIRST_SEGMENT;

const LOCK_RETRY_PAUSE: Duration = Duration::from_millis(5);
const NODE_PATIENCE: Duration = Duration::from_secs(15);

/// Copies all that was synced in `from` before the call, and verifies the copy. If that finds
/// damage, `to` stays marked as unfinished. Blocks.
pub fn backup(from: &Path, to: &Path, meter: Meter<'_>) -> Result<Findings, StoreError> {
    let source = open_source(from)?;
    let (is_node, is_running) = (source.has(Name::Ledger)?, source.try_lock(Name::Lock)?.is_none());
    if is_node && is_running {
        await_confirmed(&source, meter)?;
    } else if is_node {
        log::warn!("this node is stopped, so the copy lacks what its cluster has confirmed since");
    }
    let target = Target::create(to, from)?;
    let lock = loop {
        if let Some(lock) = source.try_lock(Name::BackupLock)? {
            break lock;
        }
        meter("waiting for housekeeping or another backup", 0, 0);
        plainsail::time::sleep(LOCK_RETRY_PAUSE)?;
    };

    // In this order, so that neither the seal nor the checkpoint is ahead of the last segment.
    let (seal, checkpoint) = (Seal::read(&source)?, Checkpoint::read(&source)?);
    let first = checkpoint.as_ref().map_or(FIRST_SEGMENT, |checkpoint| checkpoint.segment);
    let last = segments_in(&source)?.into_iter().fold(first.max(seal.segment), u32::max);
    let mut indexed = Vec::new();
    if let Some(checkpoint) = checkpoint {
        indexed.extend(checkpoint.catalog.runs_by_segment().into_keys());
        target.write(Name::Checkpoint, &checkpoint.encode())?;
    }

    let file = source.open(Name::Segment(last))?;
    let (mut contents, end, sequence) = sound_prefix(&file, last)?;
    if is_node || is_running {
        let (mut doubt, salt) = (batch::casting_doubt(), SegmentHeader::read(&file, last)?.salt);
        batch::stamp_after(
            sequence,
            &mut doubt,
            Position::new(last, end as u32),
            salt,
            sequence + 1,
        );
        contents.splice(end..end, doubt);
    }
    target.write(Name::Segment(last), &contents)?;
    drop(contents);
    Seal { segment: last, sequence: sequence.max(seal.sequence) }.write(&target.folder)?;

    let total = indexed.len() + (first..last).len();
    let copy = |name| target.write(name, &source.open(name)?.read_all()?);
    for (done, segment) in indexed.into_iter().chain(first..last).enumerate() {
        meter("copying", done, total);
        copy(Name::Segment(segment))?;
        if segment < first {
            copy(Name::Index(segment))?;
        }
    }
    drop(lock);

    let findings = survey::check(&target.folder, meter)?;
    if findings.damage.is_empty() {
        target.finish()?;
    }
    Ok(findings)
}

/// A running node of a cluster may lack what its leader has confirmed, so it is asked to catch up.
fn await_confirmed(source: &Folder, meter: Meter<'_>) -> Result<(), StoreError> {
    let give_up_at = plainsail::time::now() + NODE_PATIENCE;
    let mut await_answer = || {
        while source.has(Name::BackupRequest)? {
            if give_up_at < plainsail::time::now() {
                return Err(StoreError::Behind(source.path().into()));
            }
            meter("waiting for the node to catch up", 0, 0);
            plainsail::time::sleep(LOCK_RETRY_PAUSE)?;
        }
        Ok(())
    };
    // The answer to an earlier request may be about an earlier moment.
    await_answer()?;
    source.edit(Name::BackupRequest)?;
    await_answer()
}

/// The open segment with zeros after its last sound batch, and that batch's end and sequence.
fn sound_prefix(file: &DataFile, segment: u32) -> Result<(Vec<u8>, usize, u64), StoreError> {
    let header = SegmentHeader::read(file, segment)?;
    let mut suspect = None;
    loop {
        let mut contents = file.read_all()?;
        let mut scanner = Scanner::new(&contents, segment, header.salt, header.first_sequence);
        while scanner.next_payload().is_some() {}
        let (end, sequence) = (scanner.offset, scanner.next_sequence - 1);
        // A read that the writer overtakes looks like damage too, but not twice in one place.
        match suspect {
            None if scanner.tail() == Tail::Damaged => suspect = Some(end),
            Some(suspect) if end <= suspect => {
                return Err(file.damaged(end as u64, "a batch was synced, and is now wrong"));
            }
            _ => {
                contents[end..].fill(0);
                return Ok((contents, end, sequence));
            }
        }
    }
}

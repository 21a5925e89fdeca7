//! Changes to several files, which the ledger notes first so that a crash cannot leave them half done.

use super::ledger::{Change, Ledger};
use crate::store::files::error::StoreError;
use crate::store::files::folder::{Folder, Name, Part};
use crate::store::files::seal::Seal;
use crate::store::files::space::Space;
use crate::store::format::address::Position;

const ZEROS_PER_WRITE: u64 = 1 << 20;

/// Stores `ledger`, and carries out `change`. Parks.
pub fn make(space: &Space, ledger: &mut Ledger, change: Change) -> Result<(), StoreError> {
    ledger.unfinished = Some(change);
    ledger.write(space)?;
    finish(space, ledger)
}

/// Each step can be repeated. Parks.
pub fn finish(space: &Space, ledger: &mut Ledger) -> Result<(), StoreError> {
    let folder = space.folder();
    while let Some(change) = ledger.unfinished {
        ledger.unfinished = space.insist(|| match change {
            Change::Cut { end, next_sequence } => {
                let end = Position(end);
                Seal { segment: end.segment(), sequence: next_sequence - 1 }.write(folder)?;
                end_log_at(folder, end, end).map(|()| None)
            }
            Change::Clear { from } => {
                folder.remove(Name::Seal)?;
                remove_from(folder, from).map(|()| Some(Change::MoveIn))
            }
            Change::MoveIn => move_in(folder).map(|()| None),
        })?;
        ledger.write(space)?;
    }
    Ok(())
}

/// Leaves nothing but zeros behind `end`, or an old batch could pass for the one that later takes
/// its place. The bytes from `doubtful` on are written again, as a sync of them may have failed.
pub fn end_log_at(folder: &Folder, doubtful: Position, end: Position) -> Result<(), StoreError> {
    remove_from(folder, end.segment() + 1)?;
    let file = folder.edit(Name::Segment(end.segment()))?;
    let mut bytes = vec![0; (end.offset() - doubtful.offset()) as usize];
    file.read(&mut bytes, doubtful.offset().into())?;
    file.write(&bytes, doubtful.offset().into())?;

    let (start, size) = (u64::from(end.offset()), file.size()?);
    let zeros = vec![0; size.saturating_sub(start).min(ZEROS_PER_WRITE) as usize];
    for offset in (start..size).step_by(ZEROS_PER_WRITE as usize) {
        file.write(&zeros[..(size - offset).min(ZEROS_PER_WRITE) as usize], offset)?;
    }
    file.sync()
}

fn remove_from(folder: &Folder, first: u32) -> Result<(), StoreError> {
    for name in folder.numbered_files()? {
        if matches!(name, Name::Segment(segment) | Name::Index(segment) if segment >= first) {
            folder.remove(name)?;
        }
    }
    folder.sync()
}

fn move_in(folder: &Folder) -> Result<(), StoreError> {
    for name in folder.files()? {
        let Name::Incoming(incoming) = name else { continue };
        let real_name = match incoming.part {
            Part::Segment => Name::Segment(incoming.segment),
            Part::Index => Name::Index(incoming.segment),
            Part::Checkpoint => Name::Checkpoint,
        };
        folder.rename(name, real_name)?;
        // If power loss has left one file with both names, renaming keeps both.
        folder.remove(name)?;
    }
    folder.sync()
}

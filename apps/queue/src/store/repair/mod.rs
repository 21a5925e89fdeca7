//! Checking, salvaging and backing up a data folder. None of them changes what it reads.
//!
//! They hold one segment in memory at a time, and compute for long, so call them within
//! [`plainsail::blocking`].

mod backup;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod load;
mod log;
#[cfg(test)]
mod properties;
mod replay;
mod salvage;
mod survey;
mod target;
mod walk;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rangemap::RangeSet;

pub use backup::backup;
pub use survey::Survey;

use super::files::error::StoreError;
use super::files::folder::{Folder, Name};
use super::format::address::LaneId;
use super::replica::Ledger;

/// Is told the stage of the work, and how many of its segments are done out of how many.
pub type Meter<'a> = &'a mut dyn FnMut(&'static str, usize, usize);

/// Messages by lane and number.
pub type Messages = BTreeMap<LaneId, RangeSet<u64>>;

/// Bytes that were once durable, and are wrong or missing.
#[derive(Debug)]
pub struct Damage {
    /// The file.
    pub path: PathBuf,
    /// Where in it the damage starts.
    pub offset: u64,
    /// What was found.
    pub problem: String,
    /// The live messages that it touches. They are not lost if there is another way to them.
    pub affected: Messages,
    /// Operations are lost with it, so there is no telling which lanes it touches.
    pub hides_operations: bool,
}

/// What is and is not sound in a folder.
#[derive(Debug, Default)]
pub struct Findings {
    /// Empty for a sound folder.
    pub damage: Vec<Damage>,
    /// The file and offset of a last write that was never confirmed. It is harmless.
    pub torn_tail: Option<(PathBuf, u64)>,
    /// How many live messages are sound, counting once for each lane.
    pub sound: u64,
    /// Live messages that cannot be had.
    pub lost: Messages,
    /// How many sound messages of each lane count as live only for want of their exact number.
    pub doubtful: BTreeMap<LaneId, u64>,
}

impl Findings {
    fn note(&mut self, path: PathBuf, offset: usize, problem: impl Into<String>) -> &mut Damage {
        let (offset, problem, affected) = (offset as u64, problem.into(), Messages::new());
        self.damage.push_mut(Damage { path, offset, problem, affected, hides_operations: false })
    }

    /// Notes an error that is about damage, and passes on any other.
    fn note_error(&mut self, error: StoreError) -> Result<&mut Damage, StoreError> {
        match error {
            StoreError::Damaged { path, offset, problem } => {
                Ok(self.note(path, offset as usize, problem))
            }
            StoreError::File { action: "read", path, error } => {
                Ok(self.note(path, 0, format!("it cannot be read: {error}")))
            }
            error => Err(error),
        }
    }
}

fn add(messages: &mut Messages, lane: LaneId, number: u64) {
    messages.entry(lane).or_default().insert(number..number + 1);
}

/// Opens a folder that a server has used, without locking or creating anything.
fn open_source(path: &Path) -> Result<Folder, StoreError> {
    use std::io::ErrorKind::{NotADirectory, NotFound};
    let folder = Folder::unlocked(path);
    let files = match folder.numbered_files() {
        Err(StoreError::File { error, .. }) if matches!(error.kind(), NotFound | NotADirectory) => {
            return Err(StoreError::NotADataFolder(path.into()));
        }
        files => files?,
    };
    folder.refuse_unfinished()?;
    if Ledger::read(&folder).ok().flatten().is_some_and(|ledger| ledger.unfinished.is_some()) {
        return Err(StoreError::Interrupted(path.into()));
    }
    if files.is_empty() && !(folder.has(Name::Checkpoint)? && folder.has(Name::Lock)?) {
        return Err(StoreError::NotADataFolder(path.into()));
    }
    Ok(folder)
}

fn segments_in(folder: &Folder) -> Result<Vec<u32>, StoreError> {
    let segment = |name| if let Name::Segment(segment) = name { Some(segment) } else { None };
    Ok(folder.numbered_files()?.into_iter().filter_map(segment).collect())
}

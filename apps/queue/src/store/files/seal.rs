//! The seal file: a header alone, which names the last batch before the log went idle.
//!
//! An empty batch says the same, but it lies right behind what it vouches for, so one lost block or
//! a file cut short would take both.

use super::error::StoreError;
use super::folder::{Folder, Name};
use crate::store::format::header::{Header, Kind};

#[derive(Clone, Copy, Default)]
pub struct Seal {
    pub segment: u32,
    /// This batch and all before it were synced.
    pub sequence: u64,
}

impl Seal {
    /// It fits in a sector, so overwriting it is atomic.
    pub fn write(&self, folder: &Folder) -> Result<(), StoreError> {
        let header =
            Header { kind: Kind::Seal, segment: self.segment, fields: [self.sequence, 0, 0] };
        let file = folder.edit(Name::Seal)?;
        file.write(&header.encode(), 0)?;
        file.sync()
    }

    /// A file that is missing or unreadable, as its first write can leave it, proves nothing.
    pub fn read(folder: &Folder) -> Result<Seal, StoreError> {
        if !folder.has(Name::Seal)? {
            return Ok(Seal::default());
        }
        match folder.open(Name::Seal)?.read_header(&[Kind::Seal], None) {
            Ok(header) => Ok(Seal { segment: header.segment, sequence: header.fields[0] }),
            Err(StoreError::Damaged { .. }) => Ok(Seal::default()),
            Err(error) => Err(error),
        }
    }
}

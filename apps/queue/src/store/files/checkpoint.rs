//! The checkpoint: the catalog as it stood when a segment began, in postcard's encoding.
//!
//! ```text
//! | header: that segment; length, checksum | catalog |
//! ```

use super::error::StoreError;
use super::folder::{Folder, Name};
use crate::store::catalog::Catalog;
use crate::store::format::header::{HEADER_BYTES, Header, Kind};

pub struct Checkpoint {
    /// Recovery replays this segment and all later ones.
    pub segment: u32,
    pub catalog: Catalog,
}

impl Checkpoint {
    pub fn encode(&self) -> Vec<u8> {
        let mut contents = vec![0; HEADER_BYTES];
        postcard::to_io(&self.catalog, &mut contents).expect("a vector takes any catalog");
        let payload = &contents[HEADER_BYTES..];
        let fields = [payload.len() as u64, crc32fast::hash(payload).into(), 0];
        let header = Header { kind: Kind::Checkpoint, segment: self.segment, fields };
        contents[..HEADER_BYTES].copy_from_slice(&header.encode());
        contents
    }

    pub fn read(folder: &Folder) -> Result<Option<Checkpoint>, StoreError> {
        if !folder.has(Name::Checkpoint)? {
            return Ok(None);
        }
        let file = folder.open(Name::Checkpoint)?;
        let Header { segment, fields: [length, checksum, _], .. } =
            file.read_header(&[Kind::Checkpoint], None)?;
        let contents = file.read_all()?;
        let payload = contents.get(HEADER_BYTES..).unwrap_or_default();
        let damaged = |problem| file.damaged(HEADER_BYTES as u64, problem);
        if payload.len() as u64 != length || u64::from(crc32fast::hash(payload)) != checksum {
            return Err(damaged("the checkpoint fails its checksum"));
        }
        let catalog =
            postcard::from_bytes(payload).map_err(|_| damaged("the catalog is malformed"))?;
        Ok(Some(Checkpoint { segment, catalog }))
    }
}

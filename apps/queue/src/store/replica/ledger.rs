//! The file `raft`: who this node is, its vote, and the entries that are not batches.
//!
//! ```text
//! | "PLAINSQR" | version u32 | checksum | the ledger, in postcard's encoding |
//! ```
//!
//! Every term opens with a blank entry, so a batch's id follows from its sequence, and segments
//! are the same as a single server's.

use serde::{Deserialize, Serialize};

use super::entry::{EntryId, Members, NodeId, Summary, Vote};
use crate::store::files::error::StoreError;
use crate::store::files::folder::{Folder, Name};
use crate::store::files::space::Space;

const MAGIC: [u8; 8] = *b"PLAINSQR";
const VERSION: u32 = 2;

/// Which node of which cluster a folder is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    /// Random, and made at the founding.
    pub cluster: u64,
    /// The node's id.
    pub node: NodeId,
    /// Where its peers reach it.
    pub address: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Ledger {
    pub identity: Identity,
    /// Tells a node that was removed from one that has yet to be admitted.
    pub was_voter: bool,
    pub vote: Vote,
    /// The log begins after this. It is never ahead of the checkpoint.
    pub base: Summary,
    pub marks: Vec<Mark>,
    /// A change to several files that has begun. Recovery finishes it.
    pub unfinished: Option<Change>,
}

/// An entry that is not a batch. The batches before it are synced before it is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Mark {
    pub id: EntryId,
    /// `None` for a blank entry.
    pub members: Option<Members>,
    /// Of the batch that follows it.
    pub next_sequence: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Change {
    /// The log is to end at this position.
    Cut { end: u64, next_sequence: u64 },
    /// The segments from this one on are to go, and then comes `MoveIn`.
    Clear { from: u32 },
    /// The incoming files are to get their real names.
    MoveIn,
}

impl Ledger {
    /// For a log that is empty after `base`.
    pub fn new(identity: Identity, base: Summary) -> Ledger {
        let vote = Vote { term: base.id.term, is_won: false };
        let was_voter = base.members.is_voter(identity.node);
        Ledger { identity, was_voter, vote, base, marks: Vec::new(), unfinished: None }
    }

    pub fn read(folder: &Folder) -> Result<Option<Ledger>, StoreError> {
        if !folder.has(Name::Ledger)? {
            return Ok(None);
        }
        let file = folder.open(Name::Ledger)?;
        let contents = file.read_all()?;
        let damaged = || file.damaged(0, "the file fails its checksum");
        let (head, payload) = contents.split_first_chunk::<16>().ok_or_else(damaged)?;
        let version = u32::from_le_bytes(head.as_chunks().0[2]);
        if *head != encode_head(version, payload) {
            return Err(damaged());
        }
        if version > VERSION {
            return Err(StoreError::TooNew { path: file.path, version });
        }
        postcard::from_bytes(payload).map(Some).map_err(|_| damaged())
    }

    /// Parks until it is durable.
    pub fn write(&self, space: &Space) -> Result<(), StoreError> {
        let payload = postcard::to_stdvec(self).expect("a vector takes any ledger");
        let contents = [&encode_head(VERSION, &payload)[..], &payload].concat();
        space.insist(|| {
            space.folder().replace_through(Name::LedgerDraft, Name::Ledger, &contents)?;
            space.folder().sync()
        })
    }
}

fn encode_head(version: u32, payload: &[u8]) -> [u8; 16] {
    let mut hasher = crc32fast::Hasher::new_with_initial(version);
    hasher.update(payload);
    let head = [&MAGIC[..], &version.to_le_bytes(), &hasher.finalize().to_le_bytes()].concat();
    head.try_into().expect("it has 16 bytes")
}

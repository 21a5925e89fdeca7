//! Raft's requests and answers on the wire.

use std::io;
use std::time::Duration;

use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, VoteRequest, VoteResponse,
};
use serde::{Deserialize, Serialize};

use super::types::{Ours, Theirs, Types};
use crate::cluster::wire::Wire;
use crate::store::replica::{Entry, EntryId, NodeId, Payload, Vote};

/// A request that is answered before the next is sent.
#[derive(Serialize, Deserialize)]
pub enum Call {
    /// Gets `Appended`. It has no entries.
    Heartbeat(Append),
    /// Likewise, and the leader has no entries up to its `previous`: a node that lacks that has to
    /// copy files.
    LastResort(Append),
    /// Each gets a `Verdict`.
    PreVote(Candidacy),
    Vote(Candidacy),
    /// Gets `()`.
    HandOver {
        from: Vote,
        to: NodeId,
        last: Option<EntryId>,
    },
    /// Gets the `u64` index of an entry that is no earlier than any committed one.
    Committed,
}

#[derive(Serialize, Deserialize)]
pub struct Append {
    pub vote: Vote,
    previous: Option<EntryId>,
    committed: Option<EntryId>,
    /// The last entry that the follower has said it has, under this vote.
    pub acknowledged: Option<EntryId>,
    entries: Vec<Entry>,
    /// Of the batches, whose bytes follow this message.
    lengths: Vec<usize>,
}

impl Append {
    pub fn new(request: AppendEntriesRequest<Types>, acknowledged: Option<EntryId>) -> Append {
        let mut append = Append {
            vote: request.vote.ours(),
            previous: request.prev_log_id.ours(),
            committed: request.leader_commit.ours(),
            acknowledged,
            entries: request.entries.into_iter().map(Ours::ours).collect(),
            lengths: Vec::new(),
        };
        append.lengths = append.batches().map(<[u8]>::len).collect();
        append
    }

    pub fn into_request(self) -> AppendEntriesRequest<Types> {
        AppendEntriesRequest {
            vote: self.vote.theirs(),
            prev_log_id: self.previous.theirs(),
            leader_commit: self.committed.theirs(),
            entries: self.entries.into_iter().map(Theirs::theirs).collect(),
        }
    }

    fn batches(&self) -> impl Iterator<Item = &[u8]> {
        self.entries.iter().filter_map(|entry| match &entry.payload {
            Payload::Batch(batch) => Some(&batch.bytes[..]),
            _ => None,
        })
    }

    /// Of its batches.
    pub fn bytes(&self) -> usize {
        self.lengths.iter().sum()
    }

    /// How long a slow network and a slow disk may take over its bytes.
    pub fn allowance(&self) -> Duration {
        const BYTES_PER_MICROSECOND: u64 = 2;
        Duration::from_micros(self.bytes() as u64 / BYTES_PER_MICROSECOND)
    }

    pub fn send(&self, wire: Wire<'_>) -> io::Result<()> {
        wire.send_with(self, self.batches())
    }

    pub fn receive(wire: Wire<'_>) -> io::Result<Append> {
        let mut append: Append = wire.receive()?;
        let mut lengths = append.lengths.iter();
        for entry in &mut append.entries {
            if let Payload::Batch(batch) = &mut entry.payload {
                let length = lengths.next().ok_or(io::ErrorKind::InvalidData)?;
                batch.bytes = wire.receive_bytes(*length)?.into();
            }
        }
        Ok(append)
    }
}

#[derive(Serialize, Deserialize)]
pub enum Appended {
    /// The log is on disk up to here.
    Through(Option<EntryId>),
    /// It lacks this entry, and has those.
    Conflict(EntryId, Option<Vec<EntryId>>),
    HigherVote(Vote),
}

impl Ours<Appended> for AppendResult<Types> {
    fn ours(self) -> Appended {
        match self {
            Ok(last) => Appended::Through(last.ours()),
            Err(AppendError::Conflict { log_id, hint }) => {
                let ids = hint.map(|hint| hint.log_ids.into_iter().map(Ours::ours).collect());
                Appended::Conflict(log_id.ours(), ids)
            }
            Err(AppendError::HigherVote(vote)) => Appended::HigherVote(vote.ours()),
        }
    }
}

impl Theirs<AppendResult<Types>> for Appended {
    fn theirs(self) -> AppendResult<Types> {
        match self {
            Appended::Through(last) => Ok(last.theirs()),
            Appended::Conflict(id, ids) => {
                let ids = ids.map(|ids| ids.into_iter().map(Theirs::theirs).collect());
                Err(AppendError::Conflict { log_id: id.theirs(), hint: ids.map(ConflictHint::new) })
            }
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote.theirs())),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Candidacy {
    vote: Vote,
    last: Option<EntryId>,
    /// The leader that has asked it to take over.
    blessed_by: Option<Vote>,
}

impl Ours<Candidacy> for VoteRequest<Types> {
    fn ours(self) -> Candidacy {
        let blessed_by = self.leadership_transfer_from.ours();
        Candidacy { vote: self.vote.ours(), last: self.last_log_id.ours(), blessed_by }
    }
}

impl Theirs<VoteRequest<Types>> for Candidacy {
    fn theirs(self) -> VoteRequest<Types> {
        VoteRequest {
            vote: self.vote.theirs(),
            last_log_id: self.last.theirs(),
            leadership_transfer_from: self.blessed_by.theirs(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Verdict {
    vote: Vote,
    last: Option<EntryId>,
    is_granted: bool,
}

impl Ours<Verdict> for VoteResponse<Types> {
    fn ours(self) -> Verdict {
        let is_granted = self.vote_granted;
        Verdict { vote: self.vote.ours(), last: self.last_log_id.ours(), is_granted }
    }
}

impl Theirs<VoteResponse<Types>> for Verdict {
    fn theirs(self) -> VoteResponse<Types> {
        VoteResponse::new(self.vote.theirs(), self.last.theirs(), self.is_granted)
    }
}

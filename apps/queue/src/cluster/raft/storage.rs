//! The replica, as openraft's log and state machine.
//!
//! A snapshot here is only a place in the log. A node that lacks it copies files and opens its
//! replica anew, so openraft never installs one.

use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::type_config::alias::{
    EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf, VoteOf,
};
use openraft::{LogState, RaftLogReader, RaftSnapshotBuilder};
use plainsail::source::Notifier;

use super::types::{Ours, Theirs, Types};
use crate::cluster::Witness;
use crate::store::replica::{Replica, Summary};

/// A request to a follower ends with the batch that takes it past this.
pub const REQUEST_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Storage {
    pub replica: Arc<Replica>,
    /// Notified when the vote changes.
    pub new_votes: Notifier,
    pub witness: Option<Arc<dyn Witness>>,
}

impl Storage {
    fn read(&self, start: u64, end: u64, bytes_max: usize) -> io::Result<Vec<EntryOf<Types>>> {
        Ok(self.replica.entries(start..end, bytes_max)?.into_iter().map(Theirs::theirs).collect())
    }
}

fn snapshot(summary: Summary) -> SnapshotOf<Types, ()> {
    openraft::Snapshot { meta: summary.theirs(), snapshot: () }
}

impl RaftLogReader<Types> for Storage {
    async fn try_get_log_entries<R: RangeBounds<u64> + Send>(
        &mut self,
        indexes: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let start = match indexes.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(&before) => before + 1,
            Bound::Unbounded => 0,
        };
        let end = match indexes.end_bound() {
            Bound::Included(&last) => last + 1,
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start, end, usize::MAX)
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        self.read(start, end, REQUEST_BYTES)
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(Some(self.replica.vote().theirs()))
    }
}

impl RaftLogStorage<Types> for Storage {
    type LogReader = Storage;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let (purged, last) = (self.replica.base().id, self.replica.last_id());
        Ok(LogState { last_purged_log_id: Some(purged.theirs()), last_log_id: Some(last.theirs()) })
    }

    async fn get_log_reader(&mut self) -> Storage {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.replica.save_vote(vote.ours()).inspect(|()| self.new_votes.notify())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        self.replica.append(entries.into_iter().map(Ours::ours), || flushed.io_completed(Ok(())))
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.replica.cut_after(last.expect("the log's base is committed").index)
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.replica.purge(last.index);
        Ok(())
    }
}

impl RaftStateMachine<Types> for Storage {
    type SnapshotData = ();
    type SnapshotBuilder = Storage;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let meta = snapshot(self.replica.applied()).meta;
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let index = entry.log_id.index;
            self.replica.apply(&entry.ours())?;
            self.witness.iter().for_each(|witness| witness.applied(index, &self.replica));
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Storage {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, (): ()) -> io::Result<()> {
        Err(io::Error::other("a snapshot is installed only while the replica is closed"))
    }

    /// The least that a follower needs to go on from the log. The checkpoint would move ahead of
    /// one that is copying.
    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, ()>>> {
        Ok(Some(snapshot(self.replica.base())))
    }
}

impl RaftSnapshotBuilder<Types> for Storage {
    type SnapshotData = ();

    /// It tells openraft of the housekeeper's checkpoint, so that it lets the log be purged.
    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, ()>> {
        Ok(snapshot(self.replica.checkpoint()))
    }
}

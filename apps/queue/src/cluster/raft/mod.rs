//! Consensus, which is openraft's. Nothing outside this folder names that crate.

mod channels;
mod messages;
mod network;
mod runtime;
mod serve;
mod storage;
mod types;
mod watch;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use openraft::errors::ClientWriteError;
use openraft::impls::ProgressResponder;
use openraft::raft::WriteOption;
use openraft::rt::WatchReceiver;
use openraft::{BasicNode, ChangeMembers, Raft, RaftMetrics, SnapshotPolicy};
use plainsail::source::Notifier;
use plainsail::sync::{self, Receiver, Sender};
use plainsail::{block_on, time};

use self::messages::Call;
use self::network::Network;
use self::storage::Storage;
use self::types::{Ours, Theirs, Types};
use super::Witness;
use super::settings::Timing;
use super::wire::Dialer;
use crate::store::replica::{Batch, Identity, Members, NodeId, Replica, Term, Vote};

/// How often a leader without a lease tries again.
pub const LEASE_RETRY_PAUSE: Duration = Duration::from_millis(5);

/// What a node learns of itself from the leader.
pub enum Trouble {
    /// It has to copy files, and this node has them.
    FarBehind(String),
    /// Its log lacks entries that it has acknowledged.
    Forgot,
}

pub enum Change {
    AddLearner(NodeId, String),
    RemoveLearner(NodeId),
    /// Those that are left out leave the cluster.
    SetVoters(BTreeSet<NodeId>),
}

/// One node's part in the cluster's agreement. Calls park only where they say so.
pub struct Consensus {
    raft: Raft<Types, Storage>,
    network: Network,
    replica: Arc<Replica>,
    identity: Identity,
    timing: Timing,
    troubles: (Sender<Trouble>, Receiver<Trouble>),
}

fn wait<T, E>(call: impl IntoFuture<Output = Result<T, E>>) -> io::Result<T>
where
    E: std::error::Error + Send + Sync + 'static,
{
    block_on(call)?.map_err(io::Error::other)
}

impl Consensus {
    /// `new_votes` is notified at each change of the vote. Parks.
    pub fn start(
        replica: Arc<Replica>,
        dialer: Dialer,
        new_votes: Notifier,
        witness: Option<Arc<dyn Witness>>,
    ) -> io::Result<Consensus> {
        let (identity, timing) = (replica.identity(), dialer.timing());
        let lease = timing.lease().as_millis() as u64;
        let config = openraft::Config {
            heartbeat_interval: lease / 6,
            election_timeout_min: lease / 2,
            election_timeout_max: lease,
            enable_pre_vote: Some(true),
            // That election has no pre-vote, so a leader that came back would depose its successor.
            enable_leader_restore: Some(false),
            backoff: Some(format!("{}ms {}ms ...{}ms", lease / 12, lease / 6, lease / 3)),
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            max_payload_entries: 4096,
            api_channel_size: Some(128),
            notification_channel_size: Some(256),
            state_machine_channel_size: Some(256),
            ..Default::default()
        };
        let config = Arc::new(config.validate().map_err(io::Error::other)?);
        let network = Network::new(dialer, replica.clone());
        let storage = Storage { replica: replica.clone(), new_votes, witness };
        let raft =
            wait(Raft::new(identity.node, config, network.clone(), storage.clone(), storage))?;
        Ok(Consensus { raft, network, replica, identity, timing, troubles: sync::channel(1) })
    }

    /// Parks until the folder is left alone.
    pub fn stop(&self) {
        self.replica.close();
        let _ = block_on(self.raft.shutdown());
    }

    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn troubles(&self) -> &Receiver<Trouble> {
        &self.troubles.1
    }

    fn read<T>(&self, read: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }

    /// Fails if openraft has stopped.
    pub fn check(&self) -> io::Result<()> {
        self.read(|now| now.running_state.clone()).map_err(io::Error::other)
    }

    /// The latest that this node knows of, which may not be committed.
    pub fn members(&self) -> Members {
        self.read(|now| now.membership_config.membership().ours())
    }

    /// The index of the last entry that this node knows to be committed.
    pub fn committed(&self) -> u64 {
        self.read(|now| now.cluster_committed.map_or(0, |id| id.index))
    }

    /// The term that this node has won, if it knows of no later one.
    pub fn own_term(&self) -> Option<Term> {
        let Vote { term, is_won } = self.replica.vote();
        (is_won && self.raft.as_leader().ok()?.leader_id().ours() == term).then_some(term)
    }

    /// Parks until this node has won a term.
    pub fn await_own_term(&self) -> io::Result<Term> {
        let mut votes = self.raft.watch_vote_progress();
        loop {
            // The rest of openraft's state is published right after the vote.
            self.drain()?;
            if let Some(term) = self.own_term() {
                return Ok(term);
            }
            wait(votes.changed())?;
        }
    }

    /// Parks until openraft has taken every earlier request.
    fn drain(&self) -> io::Result<()> {
        wait(self.raft.with_raft_state(|_| ()))
    }

    /// Parks until the whole log has been applied, for as long as `term` lasts.
    pub fn await_applied(&self, term: Term) -> io::Result<bool> {
        let mut changes = self.raft.metrics();
        self.drain()?;
        while self.own_term() == Some(term) {
            let last = self.replica.last_id();
            if last.term == term && self.replica.applied().id == last {
                return Ok(true);
            }
            wait(changes.changed())?;
        }
        Ok(false)
    }

    /// Until when no other node can be elected, as far as a majority has said. It may have passed.
    pub fn lease(&self) -> Option<Instant> {
        let heard = self.read(|now| match now.membership_config.voter_ids().eq([now.id]) {
            true => Some(time::now()),
            false => now.last_quorum_acked.map(|at| at.into_inner().0),
        });
        // The margin is for clocks that run at different rates.
        heard.map(|at| at + self.timing.lease() * 9 / 10)
    }

    /// Parks until `batch` is in the log, or fails if `term` is over. A leader without a lease refuses
    /// a batch and may accept the next, which would leave a gap. So only one is offered at a time.
    pub fn propose(&self, term: Term, batch: Batch) -> io::Result<()> {
        loop {
            let (responder, outcome) = ProgressResponder::complete_only();
            let fence = WriteOption::expect_leader(term.theirs());
            wait(self.raft.write(batch.clone()).with_option(fence).responder(responder))?;
            self.drain()?;
            match outcome.now_or_never() {
                None | Some(Ok(Ok(_))) => return Ok(()),
                Some(Ok(Err(ClientWriteError::ForwardToLeader(_))))
                    if self.own_term() == Some(term) =>
                {
                    time::sleep(LEASE_RETRY_PAUSE)?;
                }
                Some(_) => return Err(io::Error::other("the term is over")),
            }
        }
    }

    /// Parks until it is committed. Only a leader can do this.
    pub fn change(&self, change: Change) -> io::Result<()> {
        let change = match change {
            Change::AddLearner(node, addr) => {
                ChangeMembers::AddNodes([(node, BasicNode { addr })].into())
            }
            Change::RemoveLearner(node) => ChangeMembers::RemoveNodes([node].into()),
            Change::SetVoters(voters) => ChangeMembers::ReplaceAllVoters(voters),
        };
        wait(self.raft.change_membership(change, false)).map(drop)
    }

    /// The index up to which a leader knows `node` to have its log.
    pub fn matched(&self, node: NodeId) -> Option<u64> {
        self.read(|now| Some((*now.replication.as_ref()?.get(&node)?)?.index))
    }

    /// Sends nothing to other nodes for a while, and still answers them.
    pub fn fall_silent(&self, until: Instant) {
        self.network.fall_silent(until);
    }

    /// Asks for an election, which is held only once the leader's lease is over. Parks briefly.
    pub fn stand(&self) -> io::Result<()> {
        wait(self.raft.trigger().elect(true))
    }

    /// Parks until another node has won a term.
    pub fn hand_over(&self, to: NodeId) -> io::Result<()> {
        let mut votes = self.raft.watch_vote_progress();
        wait(self.raft.trigger().transfer_leader(to))?;
        let is_taken = |vote: Vote| vote.is_won && vote.term.node != self.identity.node;
        while !is_taken(self.replica.vote()) {
            wait(votes.changed())?;
        }
        Ok(())
    }

    /// Asks the leader, and parks, for an index that is no lower than any committed so far.
    pub fn ask_committed(&self, leader: &str) -> io::Result<u64> {
        self.network.peer(self.replica.vote().term.node, leader).call(&Call::Committed)
    }

    /// Lets go of the entries up to `point`, which the checkpoint covers. Parks briefly.
    pub fn purge(&self, point: u64) -> io::Result<()> {
        if point <= self.replica.base().id.index {
            return Ok(());
        }
        if self.read(|now| now.snapshot.is_none_or(|id| id.index < point)) {
            let mut snapshots = self.raft.watch_snapshot_progress();
            wait(self.raft.trigger().snapshot())?;
            let _ = time::timeout(self.timing.tick(), || block_on(snapshots.changed()));
        }
        wait(self.raft.trigger().purge_log(point))
    }
}

//! Sending Raft's requests. Heartbeats and entries have a connection each, as an entry can be huge.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{Stream, StreamExt};
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, stream_append_sequential};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use plainsail::source::Notifier;
use plainsail::{block_on, future, net, sync, time};
use serde::de::DeserializeOwned;

use super::messages::{Append, Appended, Call, Verdict};
use super::storage::REQUEST_BYTES;
use super::types::{Ours, Theirs, Types};
use crate::cluster::wire::{Dialer, Purpose, Wire};
use crate::store::replica::{EntryId, NodeId, Replica, Vote};

/// Requests that a follower may have unanswered. It bounds what a slow one holds in memory.
const WINDOW: usize = 16;
/// Between requests to a spare follower. A commit waits this much longer if another one stalls.
const SPARE_REST: Duration = Duration::from_millis(5);

/// The last entry that a follower has said it has, under a vote.
type Acknowledged = (Vote, Option<EntryId>);
type Answer = Result<AppendResult<Types>, RPCError<Types>>;

#[derive(Clone)]
pub struct Network {
    dialer: Dialer,
    cluster: u64,
    replica: Arc<Replica>,
    acknowledged: Arc<Mutex<BTreeMap<NodeId, Acknowledged>>>,
    silent_until: Arc<Mutex<Instant>>,
}

impl Network {
    pub fn new(dialer: Dialer, replica: Arc<Replica>) -> Network {
        let cluster = replica.identity().cluster;
        let silent_until = Arc::new(time::now().into());
        Network { dialer, cluster, replica, acknowledged: Default::default(), silent_until }
    }

    pub fn fall_silent(&self, until: Instant) {
        *self.silent_until.lock() = until;
    }

    pub fn peer(&self, node: NodeId, address: &str) -> Peer {
        let (network, address) = (self.clone(), address.into());
        Peer { network, node, address, is_pipelined: false, idle: Default::default() }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, node: NodeId, at: &BasicNode) -> Peer {
        Peer { is_pipelined: true, ..self.peer(node, &at.addr) }
    }

    async fn new_heartbeat_client(&mut self, node: NodeId, at: &BasicNode) -> Peer {
        self.peer(node, &at.addr)
    }
}

/// openraft uses each either for calls or for entries.
#[derive(Clone)]
pub struct Peer {
    network: Network,
    node: NodeId,
    address: String,
    is_pipelined: bool,
    /// A connection on which nothing is unanswered.
    idle: Arc<Mutex<Option<net::Stream>>>,
}

/// A follower whose answers come after the commit holds nobody up. It gets the entries of several
/// rounds at once, which saves it most of its syncs, and the leader most of its packets.
#[derive(Default)]
struct Pace {
    is_spare: Cell<bool>,
    needed: Notifier,
}

impl Pace {
    fn note_answer(&self, is_late: bool) {
        if self.is_spare.replace(is_late) && !is_late {
            self.needed.notify();
        }
    }

    /// Parks until the follower should get its next request.
    fn rest(&self) {
        if self.is_spare.get() {
            let _ = time::timeout(SPARE_REST, || self.needed.wait());
        }
    }
}

fn unreachable(error: io::Error) -> Unreachable<Types> {
    Unreachable::new(&error)
}

impl Peer {
    fn connect(&self, purpose: fn(u64, NodeId) -> Purpose) -> io::Result<net::Stream> {
        if time::now() < *self.network.silent_until.lock() {
            return Err(io::Error::other("this node lets the others elect a leader"));
        }
        let idle = self.idle.lock().take().filter(net::Stream::is_quiet);
        let dial =
            || self.network.dialer.dial(&self.address, purpose(self.network.cluster, self.node));
        idle.map_or_else(dial, Ok)
    }

    /// Parks.
    pub fn call<T: DeserializeOwned>(&self, call: &Call) -> io::Result<T> {
        let (stream, timing) = (self.connect(Purpose::Calls)?, self.network.dialer.timing());
        let is_heartbeat = matches!(call, Call::Heartbeat(_));
        let wire = Wire::new(&stream, if is_heartbeat { timing.silence() } else { timing.disk() });
        wire.send(call)?;
        let answer = wire.receive()?;
        *self.idle.lock() = Some(stream);
        Ok(answer)
    }

    fn encode(&self, request: AppendEntriesRequest<Types>) -> Append {
        let known = self.network.acknowledged.lock().get(&self.node).copied();
        let acknowledged = known.filter(|(vote, _)| *vote == request.vote.ours());
        Append::new(request, acknowledged.and_then(|(_, last)| last))
    }

    fn decode(&self, vote: Vote, answer: Appended) -> AppendResult<Types> {
        if let Appended::Through(last) = answer {
            let mut acknowledged = self.network.acknowledged.lock();
            let known = acknowledged.entry(self.node).or_insert((vote, last));
            *known = (vote, last).max(*known);
        }
        answer.theirs()
    }

    /// Sends requests without waiting, and passes on their answers, until either side ends.
    fn pipeline(
        &self,
        mut requests: impl Stream<Item = AppendEntriesRequest<Types>> + Unpin,
        answers: &async_channel::Sender<Answer>,
    ) -> io::Result<()> {
        let stream = self.connect(Purpose::Entries)?;
        let patience = self.network.dialer.timing().disk();
        let (sent, unanswered) = sync::channel::<(Vote, Duration)>(WINDOW);
        let pace = &Pace::default();
        let is_clean = plainsail::scope(|scope| {
            let (stream, requests) = (&stream, &mut requests);
            let sender = scope.spawn_local_named("entry sender", move || {
                let mut is_first = true;
                while let Some(request) = block_on(requests.next())? {
                    // It only tells of a commit, and so will the next entry or heartbeat.
                    if !std::mem::take(&mut is_first) && request.entries.is_empty() {
                        continue;
                    }
                    let append = self.encode(request);
                    sent.send((append.vote, append.allowance()))?;
                    append.send(Wire::new(stream, patience))?;
                    if append.bytes() < REQUEST_BYTES {
                        pace.rest();
                    }
                }
                io::Result::Ok(())
            })?;
            let receive = || {
                for (vote, allowance) in unanswered.iter() {
                    let answer = Wire::new(stream, patience + allowance).receive()?;
                    if let Appended::Through(Some(last)) = answer {
                        pace.note_answer(self.network.replica.has_applied(last.index));
                    }
                    let answer = self.decode(vote, answer);
                    if answer.is_err() | answers.try_send(Ok(answer)).is_err() {
                        return Ok(false);
                    }
                }
                io::Result::Ok(true)
            };
            let received = receive();
            sender.cancel();
            Ok(received? && sender.join().map_err(io::Error::from)?.map(|()| true)?)
        });
        is_clean.map(|is_clean| *self.idle.lock() = is_clean.then_some(stream))
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = ();

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Answer {
        assert!(request.entries.is_empty(), "entries go through the pipeline");
        let vote = request.vote.ours();
        let answer = self.call(&Call::Heartbeat(self.encode(request))).map_err(unreachable)?;
        Ok(self.decode(vote, answer))
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        option: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Answer>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        if !self.is_pipelined {
            return stream_append_sequential(self, requests, option);
        }
        let (peer, (answers, output)) = (self.clone(), async_channel::unbounded());
        let task = future::spawn_local(move || {
            if let Err(error) = peer.pipeline(requests, &answers) {
                let _ = answers.try_send(Err(unreachable(error).into()));
            }
        });
        Box::pin(async {
            let task = task.map_err(unreachable)?;
            // Dropping the stream cancels the task.
            Ok(output.inspect(move |_| _ = &&task).boxed())
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call::<Verdict>(&Call::Vote(request.ours())).map_err(unreachable)?.theirs())
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call::<Verdict>(&Call::PreVote(request.ours())).map_err(unreachable)?.theirs())
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let (from, to) = (request.from_leader().ours(), *request.to_node_id());
        let last = request.last_log_id().copied().ours();
        Ok(Ok(self.call(&Call::HandOver { from, to, last }).map_err(unreachable)?))
    }

    /// Fails, and is tried again, until the follower has copied the files by itself.
    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, ()>,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let prev_log_id = snapshot.meta.last_log_id;
        let probe =
            AppendEntriesRequest { vote, prev_log_id, entries: vec![], leader_commit: None };
        let answer = self.call(&Call::LastResort(self.encode(probe))).map_err(unreachable)?;
        match self.decode(vote.ours(), answer) {
            Ok(_) => Ok(SnapshotResponse::new(vote)),
            Err(AppendError::HigherVote(higher)) => Ok(SnapshotResponse::new(higher)),
            Err(AppendError::Conflict { .. }) => Err(Unreachable::from_string("copying").into()),
        }
    }
}

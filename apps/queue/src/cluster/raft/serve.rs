//! Answering Raft's requests.

use std::io;
use std::pin::pin;

use futures_util::StreamExt;
use openraft::ReadPolicy;
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest};
use plainsail::block_on;

use super::messages::{Append, Appended, Call, Verdict};
use super::types::{Ours, Theirs, Types};
use super::{Consensus, Trouble, wait};
use crate::cluster::wire::Wire;

impl Consensus {
    /// Parks until the connection from `caller` ends.
    pub fn serve_calls(&self, wire: Wire<'_>, caller: &str) -> io::Result<()> {
        let raft = &self.raft;
        loop {
            match wire.receive()? {
                Call::Heartbeat(append) => wire.send(&self.take_probe(append)?),
                Call::LastResort(append) => {
                    let answer = self.take_probe(append)?;
                    if matches!(answer, Appended::Conflict(..)) {
                        let _ = self.troubles.0.try_send(Trouble::FarBehind(caller.into()));
                    }
                    wire.send(&answer)
                }
                Call::PreVote(ask) => {
                    wire.send::<Verdict>(&wait(raft.pre_vote(ask.theirs()))?.ours())
                }
                Call::Vote(ask) => wire.send::<Verdict>(&wait(raft.vote(ask.theirs()))?.ours()),
                Call::HandOver { from, to, last } => {
                    let request = TransferLeaderRequest::new(from.theirs(), to, last.theirs());
                    wait(raft.handle_transfer_leader(request))?.map_err(io::Error::other)?;
                    wire.send(&())
                }
                Call::Committed => {
                    wire.send(&wait(raft.ensure_linearizable(ReadPolicy::ReadIndex))?.index())
                }
            }?;
        }
    }

    /// Parks until the connection ends.
    pub fn serve_entries(&self, wire: Wire<'_>) -> io::Result<()> {
        let (requests, input) = async_channel::bounded(1);
        plainsail::scope(|scope| {
            scope.spawn_local_named("entry receiver", move || {
                while let Ok(request) = Append::receive(wire).and_then(|append| self.admit(append))
                    && matches!(block_on(requests.send(request)), Ok(Ok(())))
                {}
            })?;
            let answer_all = || {
                let mut answers = pin!(self.raft.stream_append(input));
                while let Some(answer) = block_on(answers.next())? {
                    wire.send::<Appended>(&answer.map_err(io::Error::other)?.ours())?;
                }
                Ok(())
            };
            let answered = answer_all();
            scope.cancel();
            answered
        })
    }

    fn take_probe(&self, append: Append) -> io::Result<Appended> {
        Ok(wait(self.raft.append_entries(self.admit(append)?))?.ours())
    }

    /// A node that has lost what it acknowledged could help to elect a leader that lacks it too.
    fn admit(&self, append: Append) -> io::Result<AppendEntriesRequest<Types>> {
        let last = self.replica.last_id();
        if append.acknowledged > Some(last) && append.vote >= self.replica.vote() {
            let _ = self.troubles.0.try_send(Trouble::Forgot);
            return Err(io::Error::other("this node has lost entries"));
        }
        Ok(append.into_request())
    }
}

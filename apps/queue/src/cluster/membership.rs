//! The leader's changes to the members: it admits new nodes, promotes those that have caught up, lets
//! a wiped node replace its old self, and removes a node when it is asked to.

use std::collections::BTreeSet;
use std::io;

use plainsail::time;

use super::raft::{Change, Consensus};
use super::status::LAG_MAX;
use super::{Node, gossip};
use crate::store::replica::{Members, NodeId};

/// Why a node was not removed.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the cluster has no node {0:?}")]
    NoSuchNode(String),
    #[error("{0}")]
    Unsafe(String),
    #[error("{0}; ask again")]
    TryAgain(String),
}

/// It ends only when it is cancelled.
pub fn manage(node: &Node, consensus: &Consensus) -> io::Result<()> {
    // A learner that has all that was committed a moment ago is keeping up.
    let mut recently_committed = u64::MAX;
    loop {
        consensus.await_own_term()?;
        let turn = node.membership_turn.lock()?;
        let members = consensus.members();
        let change = next_change(node, consensus, &members, recently_committed);
        recently_committed = consensus.committed();
        if let Some((change, news)) = change
            && time::timeout(node.timing().disk(), || consensus.change(change)).is_ok()
        {
            log::info!("{news}");
            continue;
        }
        drop(turn);
        let is_settled = members.voters[0].len() >= members.addresses.len().max(3);
        time::sleep(if is_settled { node.timing().tick() } else { gossip::short_pause(node) })?;
    }
}

fn next_change(
    node: &Node,
    consensus: &Consensus,
    members: &Members,
    recently_committed: u64,
) -> Option<(Change, String)> {
    let voters = match &members.voters[..] {
        [voters] => voters,
        [.., last] => {
            return Some((Change::SetVoters(last.clone()), "the voters have changed".into()));
        }
        [] => return None,
    };
    let standings = node.peers.standings(consensus.identity().cluster);
    let learners = || members.addresses.iter().filter(|(id, _)| !voters.contains(id));
    let is_replaced = |id: NodeId, address: &String| {
        standings
            .iter()
            .any(|(other, (at, standing))| *other != id && at == address && !standing.was_voter)
    };
    if let Some((&id, address)) = learners().find(|&(&id, address)| is_replaced(id, address)) {
        return Some((Change::RemoveLearner(id), format!("{address} has started over")));
    }
    let mut newcomers = standings.iter().filter(|(id, _)| !members.addresses.contains_key(id));
    if let Some((&id, (address, _))) = newcomers.find(|(_, (_, standing))| !standing.was_voter) {
        return Some((Change::AddLearner(id, address.clone()), format!("{address} is a learner")));
    }

    let is_ready = |id: NodeId| {
        standings.contains_key(&id) && consensus.matched(id) >= Some(recently_committed)
    };
    let (ready, addresses): (Vec<NodeId>, Vec<_>) =
        learners().filter(|(id, _)| is_ready(**id)).unzip();
    let staying = voters.iter().filter(|id| !addresses.contains(&&members.addresses[id]));
    let next: BTreeSet<_> = staying.chain(&ready).copied().collect();
    // Two voters would stop whenever either did, which is worse than one.
    let is_sound = next.len() != 2 || voters.len() == 2;
    (next != *voters && is_sound)
        .then(|| (Change::SetVoters(next), format!("{addresses:?} can now vote")))
}

impl Node {
    /// Takes the node at `address` out of the cluster, which this node has to lead. Parks.
    pub fn remove(&self, address: &str) -> Result<(), Refusal> {
        let again = |reason: &dyn std::fmt::Display| Refusal::TryAgain(reason.to_string());
        let consensus = self.consensus().filter(|it| it.own_term().is_some());
        let consensus = consensus.ok_or_else(|| again(&"the cluster is changing its leader"))?;
        let _turn = self.membership_turn.lock().map_err(|error| again(&error))?;
        let (members, own) = (consensus.members(), consensus.identity());
        let standings = self.peers.standings(own.cluster);
        let at_address = members.addresses.iter().filter(|(_, at)| *at == address);
        let (voting, learning): (Vec<NodeId>, Vec<_>) =
            at_address.map(|(id, _)| id).partition(|&&id| members.is_voter(id));
        if voting.is_empty() && learning.is_empty() {
            return Err(Refusal::NoSuchNode(address.into()));
        }
        if learning.iter().any(|id| standings.contains_key(id)) {
            return Err(Refusal::Unsafe(format!(
                "{address} is joining the cluster; stop it first"
            )));
        }

        let mut changes: Vec<_> = learning.into_iter().map(Change::RemoveLearner).collect();
        if let ([.., voters], false) = (&members.voters[..], voting.is_empty()) {
            let rest: BTreeSet<_> =
                voters.iter().copied().filter(|id| !voting.contains(id)).collect();
            let recent = consensus
                .committed()
                .saturating_sub(LAG_MAX)
                .max(consensus.replica().base().id.index);
            let keeps_up =
                |id| standings.contains_key(&id) && consensus.matched(id) >= Some(recent);
            let live = rest.iter().filter(|&&id| id == own.node || keeps_up(id)).count();
            if rest.len() < 2 {
                return Err(Refusal::Unsafe(format!("without {address}, there would be one copy")));
            }
            if live * 2 <= rest.len() {
                return Err(Refusal::Unsafe(format!(
                    "without {address}, {live} of {} voters are keeping up, which is no majority",
                    rest.len()
                )));
            }
            if voting.contains(&own.node) {
                let _ = self.resignations.0.try_send(());
                return Err(again(&format_args!(
                    "{address} is the leader, and is handing over first"
                )));
            }
            changes.push(Change::SetVoters(rest));
        }
        for change in changes {
            let changed = time::timeout(self.timing().disk(), || consensus.change(change));
            changed.map_err(|error| again(&format_args!("the members did not change: {error}")))?;
        }
        Ok(())
    }
}

//! A reign: the time in which this node runs the broker. To clients, its end is a restart.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use plainsail::sync::{self, Receiver};
use plainsail::{select, time};

use super::peers::Standing;
use super::raft::{Consensus, LEASE_RETRY_PAUSE};
use super::routes::until_closed;
use super::{Host, Node, gossip};
use crate::store::StoreError;
use crate::store::replica::{Lease, Term};

/// How a reign comes to its end.
#[derive(Clone, Copy, PartialEq)]
enum End {
    /// The broker finishes what it has, and then another node takes over.
    Resign,
    /// Another node takes over, and the broker's batches may or may not commit.
    Yield,
    Deposed,
}

/// Reigns whenever this node is elected. Parks until `stop` closes, and another node has taken over.
pub fn reign_when_elected(
    node: &Node,
    consensus: &Arc<Consensus>,
    host: &dyn Host,
    stop: &Receiver<()>,
) -> Result<()> {
    let is_stopping = || stop.try_recv().is_err_and(|it| it == sync::TryRecvError::Closed);
    while !is_stopping() {
        let ready = until_closed(stop, Default::default(), || await_turn(node, consensus))?;
        let end = match ready.transpose()? {
            Some(Some(term)) => reign(node, consensus, host, term, stop)?,
            Some(None) => End::Yield,
            None => End::Resign,
        };
        if end != End::Deposed {
            hand_over(node, consensus);
        }
    }
    Ok(())
}

/// Parks until this node leads, has applied its whole log, and has enough company. `None` if it leads
/// and does not get that far.
fn await_turn(node: &Node, consensus: &Consensus) -> io::Result<Option<Term>> {
    loop {
        let term = consensus.await_own_term()?;
        if is_short_of_voters(node, consensus) {
            time::sleep(gossip::short_pause(node))?;
            continue;
        }
        let synced = consensus.replica().synced();
        match time::timeout(node.timing().stall(), || consensus.await_applied(term)) {
            Ok(true) => return Ok(Some(term)),
            Err(_) if synced == consensus.replica().synced() && synced < consensus.committed() => {
                return Ok(None);
            }
            _ => plainsail::yield_now()?,
        }
    }
}

/// A new cluster confirms nothing while it is one copy. One that was founded with data has been
/// one copy all along, and serves while the others copy, if that takes them long.
fn is_short_of_voters(node: &Node, consensus: &Consensus) -> bool {
    let voters = consensus.members().voters.iter().map(|set| set.len()).min().unwrap_or(0);
    let listed = node.settings.listed.len();
    let is_young = node.founded().is_some_and(|at| time::now() < at + node.timing().disk());
    (is_young && voters < listed)
        || (voters < listed.min(3) && consensus.replica().read_definitions(|all| all.is_empty()))
}

fn reign(
    node: &Node,
    consensus: &Arc<Consensus>,
    host: &dyn Host,
    term: Term,
    stop: &Receiver<()>,
) -> Result<End> {
    let (lasting, over) = sync::channel::<()>(1);
    let (mut store, proposals) = match consensus.replica().lead(term, lease(consensus, term, over))
    {
        Err(StoreError::Deposed) => return Ok(End::Deposed),
        led => led?,
    };
    let ((resign, resignation), (serving, served)) = (sync::channel(1), sync::channel::<()>(1));
    plainsail::scope(|scope| {
        let proposer = scope.spawn_local_named("proposer", move || {
            while proposals.next().is_some_and(|batch| consensus.propose(term, batch).is_ok()) {}
        })?;
        let broker = scope.spawn_local_named("reign", move || {
            let _serving = serving;
            store.sync()?;
            let admit = || {
                log::info!("this node leads the cluster, in term {}", term.number);
                node.settings.witness.iter().for_each(|witness| witness.reigns(term));
                node.set_reign(Some(term));
            };
            host.reign(store, &admit, &resignation)
        })?;

        let end = watch(node, consensus, term, stop, &served);
        node.set_reign(None);
        drop(resign);
        if end == Ok(End::Resign) {
            let _ = time::timeout(node.timing().silence(), || served.recv());
        }
        drop(lasting);
        proposer.cancel();
        let outcome = broker.join();
        node.set_reign(None);
        match outcome? {
            Err(error) if !matches!(error.downcast_ref(), Some(StoreError::Deposed)) => Err(error),
            _ => Ok(end?),
        }
    })
}

/// Writes are safe whatever clocks do. Answers that need no write rely on this.
fn lease(consensus: &Arc<Consensus>, term: Term, over: Receiver<()>) -> Lease {
    let consensus = consensus.clone();
    Lease::new(move || {
        loop {
            let lease = consensus.lease().filter(|&until| time::now() < until);
            if consensus.own_term() != Some(term) {
                return Err(StoreError::Deposed);
            }
            match lease {
                Some(until) => return Ok(until),
                None => select! {
                    recv(over) -> _ => return Err(StoreError::Deposed),
                    after(LEASE_RETRY_PAUSE) => {},
                }?,
            }
        }
    })
}

/// Parks until the reign has to end.
fn watch(
    node: &Node,
    consensus: &Consensus,
    term: Term,
    stop: &Receiver<()>,
    served: &Receiver<()>,
) -> Result<End, plainsail::WaitError> {
    let (timing, replica, began) = (node.timing(), consensus.replica(), time::now());
    let mut disk: (u64, Instant) = (replica.synced(), began);
    loop {
        let end = select! {
            recv(stop) -> _ => Some(End::Resign),
            recv(node.resignations.1) -> _ => Some(End::Resign),
            recv(served) -> _ => Some(End::Deposed),
            after(timing.tick() / 2) => None,
        }?;
        if let Some(end) = end {
            return Ok(end);
        }
        let now = time::now();
        if replica.synced() != disk.0 || replica.synced() >= consensus.committed() {
            disk = (replica.synced(), now);
        }
        let (end, reason) = if consensus.own_term() != Some(term) {
            (End::Deposed, "another node has been elected")
        } else if consensus.lease().unwrap_or(began).max(began) + timing.stall()
            < now + timing.lease()
        {
            (End::Deposed, "it cannot reach a majority")
        } else if disk.1 + timing.stall() < now {
            (End::Yield, "its disk is holding the others up")
        } else if began + timing.disk() < now && is_alone_in_being_full(node, consensus) {
            (End::Resign, "its disk is full")
        } else if replica.is_damaged() && heir(node, consensus).is_some_and(|it| !it.is_damaged) {
            (End::Resign, "it cannot read some of its data")
        } else {
            continue;
        };
        log::warn!("this node stops leading, as {reason}");
        return Ok(end);
    }
}

/// Those that can be reached.
fn other_voters(node: &Node, consensus: &Consensus) -> Vec<Standing> {
    let (members, standings) =
        (consensus.members(), node.peers.standings(consensus.identity().cluster));
    let voters = standings.into_iter().filter(|(id, _)| members.is_voter(*id));
    voters.map(|(_, (_, standing))| standing).collect()
}

fn has_room(node: &Node, free_bytes: u64) -> bool {
    free_bytes >= 4 * node.settings.segment_bytes
}

fn is_alone_in_being_full(node: &Node, consensus: &Consensus) -> bool {
    consensus.replica().free_bytes() < 2 * node.settings.segment_bytes && {
        let others = other_voters(node, consensus);
        let with_room = others.iter().filter(|it| has_room(node, it.free_bytes)).count();
        consensus.members().voters.iter().all(|voters| with_room * 2 > voters.len())
    }
}

/// The fittest to lead next. One that is far behind would keep clients waiting.
fn heir(node: &Node, consensus: &Consensus) -> Option<Standing> {
    let base = consensus.replica().base().id.index;
    let fitness = |it: &Standing| {
        let matched = consensus.matched(it.node);
        (matched >= Some(base), has_room(node, it.free_bytes), !it.is_damaged, matched)
    };
    other_voters(node, consensus).into_iter().max_by_key(fitness)
}

fn hand_over(node: &Node, consensus: &Consensus) {
    if let Some(heir) = heir(node, consensus).filter(|_| consensus.own_term().is_some())
        && time::timeout(node.timing().silence(), || consensus.hand_over(heir.node)).is_err()
    {
        log::warn!("no other node has taken over");
    }
}

//! A node's life: it founds or joins a cluster, and then is a member until it stops.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use plainsail::select;
use plainsail::sync::{self, Receiver};

use super::raft::{Consensus, Trouble};
use super::routes::until_closed;
use super::{Host, Life, Node, catch_up, forming, membership, reign, upkeep};
use crate::store::replica::{Contents, Manifest, Replica};

/// Refuses a folder that this node must not use. Parks.
pub fn check_folder(node: &Node) -> Result<()> {
    if let Contents::Node(identity) = node.folder.contents()? {
        ensure!(
            identity.address == node.settings.address,
            "the data folder {:?} is that of the node {}, and a copy must never run; give {} an \
             empty folder, or run `plainsail-queue cluster rejoin` on this one",
            node.folder.path(),
            identity.address,
            node.settings.address
        );
    }
    Ok(())
}

/// Parks until `stop` closes, or the node cannot go on.
pub fn live(node: &Node, host: &dyn Host, stop: &Receiver<()>) -> Result<()> {
    let contents = node.folder.contents()?;
    if !matches!(contents, Contents::Node(_)) {
        let has_data = matches!(contents, Contents::Unreplicated);
        node.set_life(Life::Free { has_data });
        let formed = until_closed(stop, Duration::ZERO, || forming::form(node, has_data))?;
        match formed.transpose()? {
            Some(true) => node.note_founding(),
            Some(false) => {}
            None => return Ok(()),
        }
    }
    loop {
        let replica = Replica::open(&node.folder)?;
        let started = Consensus::start(
            replica.clone(),
            node.dialer.clone(),
            node.routes.doubts(),
            node.settings.witness.clone(),
        );
        let served = started.map_err(Into::into).and_then(|consensus| {
            let consensus = Arc::new(consensus);
            node.set_life(Life::Member(consensus.clone()));
            let served = serve(node, &consensus, host, stop);
            node.set_life(Life::Opening);
            consensus.stop();
            served
        });
        replica.close();
        // Whatever else has gone wrong followed from this.
        if let Ok(failure) = replica.failure().try_recv() {
            return Err(failure.into());
        }
        let Some(manifest) = served? else { return Ok(()) };
        if !replica.covers(manifest.summary().id)
            && node.folder.install(replica.identity(), &manifest)?
        {
            log::info!("the files have been copied, and this node goes on from the log");
        }
    }
}

/// Returns a checkpoint whose files have been copied, or `None` after a stop.
fn serve(
    node: &Node,
    consensus: &Arc<Consensus>,
    host: &dyn Host,
    stop: &Receiver<()>,
) -> Result<Option<Manifest>> {
    type Duty<'a> = (&'static str, &'a dyn Fn() -> Result<Option<Manifest>>);
    let duties: [Duty<'_>; 6] = [
        ("reigns", &|| reign::reign_when_elected(node, consensus, host, stop).map(|()| None)),
        ("membership", &|| Ok(membership::manage(node, consensus).map(|()| None)?)),
        ("upkeep", &|| upkeep::look_after(node, consensus).map(|()| None)),
        ("giving way", &|| upkeep::give_way_without_a_majority(node, consensus).map(|()| None)),
        ("backups", &|| upkeep::clear_backups(node, consensus).map(|()| None)),
        ("catch-up", &|| catch_up_when_behind(node, consensus).map(Some)),
    ];
    let (outcomes, first) = sync::channel(duties.len());
    plainsail::scope(|scope| {
        for (name, duty) in duties {
            let outcomes = outcomes.clone();
            scope.spawn_local_named(name, move || {
                drop(outcomes.try_send(super::guard(name, duty)))
            })?;
        }
        let outcome = select! {
            recv(first) -> outcome => outcome.unwrap_or(Ok(None)),
            recv(consensus.replica().failure()) -> failure => failure.map_or(Ok(None), |it| Err(it.into())),
        };
        scope.cancel();
        outcome?
    })
}

fn catch_up_when_behind(node: &Node, consensus: &Consensus) -> Result<Manifest> {
    let (cluster, replica) = (consensus.identity().cluster, consensus.replica());
    let mut pace = catch_up::Pace::default();
    for attempt in 0_usize.. {
        let Trouble::FarBehind(leader) = consensus.troubles().recv()? else { break };
        // Every other try goes to some other node, in case the leader's files are damaged.
        let others: Vec<_> = node.peers.standings(cluster).into_values().collect();
        let other = others.get(attempt / 2 % others.len().max(1)).filter(|_| attempt % 2 == 1);
        let source = other.map_or(&leader, |(address, _)| address);
        match catch_up::copy(node, (cluster, source), &mut pace)? {
            Some(manifest) if !replica.covers(manifest.summary().id) => return Ok(manifest),
            _ => node.set_copying(None),
        }
    }
    bail!(
        "the data folder {:?} lacks entries that this node has acknowledged, so it is an old copy \
         or is damaged; run `plainsail-queue cluster rejoin` on it",
        node.folder.path()
    )
}

//! What every member does from time to time, and the checks that it is where it belongs.

use anyhow::{Context, Result, bail, ensure};
use plainsail::time;

use super::raft::Consensus;
use super::routes::Route;
use super::{Node, gossip};

/// Of the log before the checkpoint, for a node that is away or far behind.
const SEGMENTS_KEPT: u32 = 8;
/// For one that is catching up from the log, or is about to. With fewer, it could copy files for ever.
const SEGMENTS_KEPT_FOR_THE_PRESENT: u32 = 64;

/// It ends only with a reason for the node to stop.
pub fn look_after(node: &Node, consensus: &Consensus) -> Result<()> {
    loop {
        consensus.check().context("consensus has stopped")?;
        check_belonging(node, consensus)?;
        let (members, own) = (consensus.members(), consensus.identity());
        let standings = node.peers.standings(own.cluster);

        consensus.purge(purge_point(node, consensus))?;

        // One full disk does not block publishers while a majority can do without it.
        let voting = standings.iter().filter(|(id, _)| members.is_voter(**id));
        let mut free: Vec<_> = voting.map(|(_, (_, standing))| standing.free_bytes).collect();
        free.sort_unstable_by(|a, b| b.cmp(a));
        let others_needed = members.voters.iter().map(|set| set.len() / 2).max().unwrap_or(0);
        let shared = others_needed.checked_sub(1).and_then(|last| free.get(last));
        consensus.replica().measure(shared.copied().unwrap_or(u64::MAX));

        time::sleep(node.timing().tick())?;
    }
}

/// Nodes that hear a leader vote for no other, so one without a majority falls silent by turns. openraft
/// can do that too, but begins as soon as the lease lapses, so a busy half second would cost an election.
/// It ends only when it is cancelled.
pub fn give_way_without_a_majority(node: &Node, consensus: &Consensus) -> Result<()> {
    let (timing, mut since) = (node.timing(), time::now());
    loop {
        time::sleep(timing.tick())?;
        let now = time::now();
        if consensus.own_term().is_none() || consensus.lease().is_some_and(|until| now < until) {
            since = now;
        } else if since + timing.silence() + timing.lease() <= now {
            since = now + timing.silence();
            consensus.fall_silent(since);
        }
    }
}

/// The last entry that every other node can do without, or has had its chance to get.
fn purge_point(node: &Node, consensus: &Consensus) -> u64 {
    let (replica, own, reports) =
        (consensus.replica(), consensus.identity(), node.peers.reachable());
    let base = replica.base().id.index;
    let present = reports.iter().map(|report| match (report.standing(), report.copying) {
        (_, Some(copying)) if copying.is_last_round => (0, SEGMENTS_KEPT_FOR_THE_PRESENT),
        (Some(it), None) if it.applied >= base => (it.applied, SEGMENTS_KEPT_FOR_THE_PRESENT),
        _ => (0, SEGMENTS_KEPT),
    });
    let is_heard = |address: &String| {
        *address == own.address || reports.iter().any(|it| it.address == *address)
    };
    let absent =
        (!consensus.members().addresses.values().all(is_heard)).then_some((0, SEGMENTS_KEPT));
    let needs = present.chain(absent).chain([(u64::MAX, 0)]);
    needs.map(|(applied, kept)| replica.purge_point(applied, kept)).min().expect("there is one")
}

/// Lets a backup of this folder begin once it has all that was confirmed. It ends only with an error.
pub fn clear_backups(node: &Node, consensus: &Consensus) -> Result<()> {
    loop {
        time::sleep(node.timing().lease())?;
        if !node.folder.is_backup_waiting().unwrap_or(false) {
            continue;
        }
        let leader = match node.routes.current().0 {
            Route::Nowhere => continue,
            Route::Here(_) => node.settings.address.clone(),
            Route::There { address, .. } => address,
        };
        let Ok(committed) = consensus.ask_committed(&leader) else { continue };
        while consensus.replica().applied().id.index < committed {
            time::sleep(gossip::short_pause(node))?;
        }
        node.folder.let_backup_begin()?;
    }
}

fn check_belonging(node: &Node, consensus: &Consensus) -> Result<()> {
    let (own, path, replica) = (consensus.identity(), node.folder.path(), consensus.replica());
    let mut strangers = Vec::new();
    for report in node.peers.reachable() {
        let Some(standing) = report.standing() else { continue };
        if standing.cluster != own.cluster {
            strangers.extend(node.settings.listed.get(&report.address));
        } else if let Some(members) = &standing.reign
            && replica.was_voter()
            // A report with an older log may be from before this node was admitted. Votes tell
            // nothing, as this node may have stood in vain for a higher term than the leader's.
            && standing.last >= replica.last_id()
            && !members.addresses.contains_key(&own.node)
        {
            bail!(
                "this node has been removed from the cluster, or replaced; to add it again, run \
                 `plainsail-queue cluster rejoin --data {path:?}` and start it"
            );
        }
    }
    ensure!(
        !node.settings.is_most(strangers.len()),
        "the data folder {path:?} belongs to another cluster than {strangers:?} do; give this node \
         its own folder, or run `plainsail-queue cluster rejoin` on this one; but if this is the \
         data to keep, stop those nodes and give them empty folders"
    );
    Ok(())
}

/// Fails if most nodes refuse our secret before any has accepted it. Otherwise it parks until one has.
pub fn check_secret(node: &Node) -> Result<()> {
    while node.peers.reachable().is_empty() {
        let listed = node.settings.listed.iter();
        let refusing: Vec<_> = listed.filter(|it| node.peers.get(it).has_other_secret).collect();
        ensure!(
            !node.settings.is_most(refusing.len()),
            "the secret in {:?} is not the one that {refusing:?} have",
            node.settings.secret.clone().unwrap_or_default()
        );
        time::sleep(node.timing().tick())?;
    }
    Ok(())
}

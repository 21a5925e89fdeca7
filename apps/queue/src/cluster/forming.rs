//! How a folder that belongs to no cluster comes to belong to one.
//!
//! A cluster is founded only when all listed nodes answer, list the same nodes and belong to none.
//! So a node whose disk was wiped joins, and never founds a second one.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use plainsail::{random, time};

use super::peers::{Report, Stage};
use super::{Node, catch_up, gossip};
use crate::store::replica::Identity;

const COMPLAINT_INTERVAL: Duration = Duration::from_secs(5);

enum Step {
    Found,
    Join { cluster: u64, source: String },
    Wait(String),
}

/// Parks until the folder is a node's. Returns whether this node has founded the cluster.
pub fn form(node: &Node, has_data: bool) -> Result<bool> {
    let identity =
        |cluster| Identity { cluster, node: random::u64(), address: node.settings.address.clone() };
    let mut complain_at = time::now() + node.timing().silence();
    let mut pace = catch_up::Pace::default();
    loop {
        match next_step(node, has_data)? {
            Step::Found => {
                log::info!("founding a cluster{}", if has_data { " with this data" } else { "" });
                node.folder.found(identity(random::u64()))?;
                return Ok(true);
            }
            Step::Join { cluster, source } => {
                if let Some(manifest) = catch_up::copy(node, (cluster, &source), &mut pace)?
                    && node.folder.install(identity(cluster), &manifest)?
                {
                    log::info!("joining the cluster of {source}");
                    return Ok(false);
                }
            }
            Step::Wait(reason) if complain_at <= time::now() => {
                log::warn!("this node is in no cluster yet: {reason}");
                complain_at = time::now() + COMPLAINT_INTERVAL;
            }
            Step::Wait(_) => {}
        }
        time::sleep(gossip::short_pause(node))?;
    }
}

fn next_step(node: &Node, has_data: bool) -> Result<Step> {
    let (settings, mut reports) = (&node.settings, node.peers.reachable());
    let knows_us = |it: &&Report| it.standing().is_some() && it.listed.contains(&settings.address);
    let caller = reports.iter().find(knows_us).map(|it| it.address.clone());
    reports.retain(|report| settings.listed.contains(&report.address));
    let mut members: Vec<_> =
        reports.iter().filter_map(|report| Some((report.standing()?, &report.address))).collect();
    if let Some(&(first, address)) = members.first() {
        ensure!(
            !has_data,
            "the data folder {:?} has the data of a single server, and {address} already belongs to \
             a cluster; data cannot be merged, so if this is the data to keep, stop the other nodes \
             and give them empty folders, and otherwise give this node one",
            node.folder.path()
        );
        if members.iter().any(|(other, _)| other.cluster != first.cluster) {
            return Ok(Step::Wait("the listed nodes belong to different clusters".into()));
        }
        // Nobody could admit it, and it would pass for a survivor with the few files that it copied.
        if !members.iter().any(|(standing, _)| standing.has_majority) {
            return Ok(Step::Wait(format!(
                "{address} belongs to one, but none of the listed nodes leads that; if most nodes \
                 have lost their data, see `plainsail-queue cluster recover`"
            )));
        }
        // At random, so that one with damaged files holds nobody up.
        let (standing, source) = members.swap_remove(random::u64() as usize % members.len());
        return Ok(Step::Join { cluster: standing.cluster, source: source.clone() });
    }

    if let Some(caller) = caller {
        let reason = format!("{caller} has this node in its cluster; add it to --cluster to join");
        return Ok(Step::Wait(reason));
    }
    ensure!(
        settings.listed.len() >= 3,
        "fewer than three nodes would stop whenever one did; list three or more in --cluster"
    );
    let mut with_data = Vec::from_iter(has_data.then_some(&settings.address));
    for address in settings.listed.iter().filter(|&address| *address != settings.address) {
        match reports.iter().find(|report| report.address == *address) {
            Some(Report { listed, .. }) if *listed != settings.listed => {
                return Ok(Step::Wait(format!("{address} lists other nodes: {listed:?}")));
            }
            Some(Report { stage: Stage::Free { has_data }, .. }) => {
                with_data.extend(has_data.then_some(address));
            }
            _ => {
                let problem = node.peers.get(address).problem.unwrap_or("it is starting".into());
                return Ok(Step::Wait(format!("waiting for {address}: {problem}")));
            }
        }
    }
    let founder = match with_data[..] {
        [] => settings.listed.first().expect("this node is listed"),
        [only] => only,
        _ if has_data => bail!(
            "the folders of {with_data:?} all have data, which cannot be merged; \
             keep one, and give the other nodes empty folders"
        ),
        _ => return Ok(Step::Wait(format!("the folders of {with_data:?} all have data"))),
    };
    Ok(match *founder == settings.address {
        true => Step::Found,
        false => Step::Wait(format!("waiting for {founder} to found it")),
    })
}

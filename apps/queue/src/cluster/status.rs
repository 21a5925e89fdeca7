//! The cluster as one node sees it, with or without a leader.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;

use super::Node;
use super::peers::{Progress, Report, Standing};
use super::routes::Route;
use crate::store::replica::NodeId;

/// Expiry and delays go by the leader's clock, so a failover shifts them by the skew.
const SKEW_MAX: Duration = Duration::from_secs(1);
/// Entries come in thousands a second, and reports are a little old.
pub(super) const LAG_MAX: u64 = 20_000;
const LOST_MAJORITY: &str = "there is no leader, and none can be elected, as too many nodes have no \
    data; if their folders are lost for good, use `cluster recover` on a node with lag 0";

/// `docs/cluster.md` describes the fields.
#[derive(Serialize)]
pub struct Status {
    pub cluster: Option<String>,
    pub node: String,
    pub leader: Option<String>,
    pub term: u64,
    pub has_quorum: bool,
    pub tolerates: usize,
    pub alarms: Vec<String>,
    pub nodes: Vec<NodeStatus>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Leader,
    Follower,
    Learner,
}

#[derive(Serialize)]
pub struct NodeStatus {
    pub node: String,
    pub role: Role,
    pub reachable: bool,
    pub lag: Option<u64>,
    pub disk_free: Option<u64>,
    pub disk_free_alarm: bool,
    pub damaged: bool,
    pub mem_used: Option<u64>,
    pub uptime: Option<u64>,
    pub version: Option<String>,
    pub copying: Option<Progress>,
}

impl NodeStatus {
    /// Whether it could help to make a majority at once.
    pub fn counts(&self) -> bool {
        self.role != Role::Learner
            && self.reachable
            && self.copying.is_none()
            && self.lag.is_some_and(|lag| lag <= LAG_MAX)
    }
}

impl Status {
    pub fn own(&self) -> &NodeStatus {
        self.nodes.iter().find(|it| it.node == self.node).expect("a node lists itself")
    }
}

impl Node {
    pub fn status(&self) -> Status {
        let (own, consensus) = (self.report(), self.consensus());
        let cluster = own.standing().map(|it| it.cluster);
        let mut reachable = self.peers.reachable();
        reachable.push(own.clone());
        let is_ours = |report: &&Report| {
            report.standing().is_none_or(|it| cluster.is_none_or(|ours| ours == it.cluster))
        };
        let heard =
            |address: &str| reachable.iter().filter(is_ours).find(|it| it.address == address);
        let leader = match self.routes.current().0 {
            Route::Nowhere => None,
            Route::Here(_) => Some(&own),
            Route::There { address, .. } => heard(&address),
        };
        let reign = leader.and_then(|it| Some((it, it.standing()?.reign.as_ref()?)));
        let known = consensus.map(|it| it.members()).unwrap_or_default();
        let members = reign.map_or(&known, |(_, members)| members);
        let leader = reign.map(|(report, _)| report.address.clone());

        let is_joining = |it: &&Report| it.standing().is_none_or(|standing| !standing.was_voter);
        let joining = reachable.iter().filter(is_ours).filter(is_joining).map(|it| &it.address);
        let expected =
            self.settings.listed.iter().filter(|_| leader.is_none() && members.addresses.len() < 2);
        let addresses = members.addresses.values().chain(joining).chain(expected);
        let addresses: BTreeSet<_> = addresses.chain([&own.address]).collect();
        let standings = || reachable.iter().filter(is_ours).filter_map(Report::standing);
        let furthest = standings().map(|it| it.applied).max().unwrap_or(0);
        // Without a leader nothing is applied, and 0 has to mean the log that is best to recover from.
        let best = standings().map(|it| it.last).max().filter(|_| leader.is_none());
        let lag = |it: &Standing| match best {
            Some(best) if it.last < best => best.index.saturating_sub(it.last.index).max(1),
            Some(_) => 0,
            None => furthest.saturating_sub(it.applied),
        };

        let (mut alarms, mut nodes) = (Vec::new(), Vec::new());
        for address in addresses {
            let (peer, fresh) = (self.peers.get(address), heard(address));
            let report = fresh.or(peer.last.as_ref().map(|last| &last.0).filter(is_ours));
            let standing = report.and_then(Report::standing);
            let is_voter = match standing.filter(|_| fresh.is_some()) {
                Some(standing) if members.voters.is_empty() => standing.was_voter,
                Some(standing) => members.is_voter(standing.node),
                None if fresh.is_some() => false,
                None => {
                    members.addresses.iter().any(|(&id, at)| at == address && members.is_voter(id))
                }
            };
            let status = NodeStatus {
                node: address.clone(),
                role: match is_voter {
                    _ if leader.as_ref() == Some(address) => Role::Leader,
                    true => Role::Follower,
                    false => Role::Learner,
                },
                reachable: fresh.is_some(),
                lag: standing.map(lag),
                disk_free: standing
                    .map(|it| it.free_bytes.saturating_sub(self.settings.segment_bytes)),
                disk_free_alarm: standing
                    .is_some_and(|it| it.free_bytes <= self.settings.segment_bytes),
                damaged: standing.is_some_and(|it| it.is_damaged),
                mem_used: fresh.and_then(|it| it.resident_bytes),
                uptime: fresh.map(|it| it.uptime.as_millis() as u64),
                version: report.map(|it| it.version.clone()),
                copying: fresh.and_then(|it| it.copying),
            };
            let skew = peer.last.as_ref().map_or(Duration::ZERO, |last| last.2);
            alarms.extend(alarm(&status, peer.problem, skew));
            nodes.push(status);
        }

        let spare_among = |voters: &BTreeSet<NodeId>| {
            let counts =
                |id| nodes.iter().any(|it| it.node == members.addresses[id] && it.counts());
            voters.iter().filter(|&id| counts(id)).count().checked_sub(voters.len() / 2 + 1)
        };
        // While the voters change, both the old and the new ones need a majority.
        let spare = members.voters.iter().map(spare_among).min().flatten();
        let is_stuck = standings().next().is_some() && !standings().any(|it| it.has_majority);
        let empty = nodes.iter().filter(|it| it.reachable && it.lag.is_none()).count();
        match (&leader, spare) {
            (None, _) if is_stuck && empty * 2 >= nodes.len() => {
                alarms.insert(0, LOST_MAJORITY.into())
            }
            (None, _) => alarms.insert(0, "there is no leader, so no client is served".into()),
            (_, None | Some(0)) => {
                alarms.insert(0, "the loss of one more node would stop the cluster".into())
            }
            _ => {}
        }
        Status {
            cluster: cluster.map(|id| format!("{id:016x}")),
            term: own.standing().map_or(0, |it| it.vote.term.number),
            node: own.address.clone(),
            has_quorum: leader.is_some(),
            leader,
            tolerates: spare.unwrap_or(0),
            alarms,
            nodes,
        }
    }
}

fn alarm(status: &NodeStatus, problem: Option<String>, skew: Duration) -> Option<String> {
    let node = &status.node;
    Some(match (status.copying, status.lag) {
        _ if !status.reachable => {
            format!("{node} cannot be reached: {}", problem.as_deref().unwrap_or("it says nothing"))
        }
        _ if status.damaged => {
            format!("{node} cannot read some of its data; stop it, and run `cluster rejoin` there")
        }
        _ if status.disk_free_alarm => format!("the disk of {node} is full"),
        (Some(Progress { files_done, files, .. }), _) => {
            format!("{node} is catching up, and has copied {files_done} of {files} files")
        }
        (_, Some(lag)) if lag > LAG_MAX => format!("{node} is {lag} entries behind"),
        _ if skew > SKEW_MAX => format!("the clock of {node} is {} s off ours", skew.as_secs()),
        _ => return None,
    })
}

//! What each node last said of itself. Nodes exchange reports all the time, with or without a
//! leader, and all that is not consensus goes by them: founding, joining, routing and the status.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use plainsail::sync::{self, Receiver, Sender};
use plainsail::time;
use serde::{Deserialize, Serialize};

use super::settings::Timing;
use crate::store::replica::{EntryId, Members, NodeId, Vote};

/// A node that is not a member is forgotten after this long without a word.
const MEMORY: Duration = Duration::from_secs(60);

#[derive(Clone, Serialize, Deserialize)]
pub struct Report {
    pub address: String,
    pub listed: BTreeSet<String>,
    pub version: String,
    pub uptime: Duration,
    pub wall_clock: SystemTime,
    pub resident_bytes: Option<u64>,
    pub stage: Stage,
    pub copying: Option<Progress>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Stage {
    /// It has yet to look at its folder, or is opening it.
    Opening,
    /// It belongs to no cluster.
    Free {
        has_data: bool,
    },
    Member(Standing),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Standing {
    pub cluster: u64,
    pub node: NodeId,
    pub was_voter: bool,
    pub vote: Vote,
    pub applied: u64,
    pub last: EntryId,
    pub free_bytes: u64,
    pub is_damaged: bool,
    /// It has been elected, and a majority has lately answered it.
    pub has_majority: bool,
    /// Only from a leader that serves clients.
    pub reign: Option<Members>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Progress {
    pub files_done: usize,
    pub files: usize,
    /// It will go on from the log next, so that should stay.
    pub is_last_round: bool,
}

impl Report {
    pub fn standing(&self) -> Option<&Standing> {
        if let Stage::Member(standing) = &self.stage { Some(standing) } else { None }
    }
}

#[derive(Clone, Default)]
pub struct Peer {
    /// With when it came, and how far the peer's wall clock was from ours.
    pub last: Option<(Report, Instant, Duration)>,
    /// Why the last try to reach it failed.
    pub problem: Option<String>,
    pub has_other_secret: bool,
    presence: Option<(Sender<()>, Receiver<()>)>,
}

pub struct Peers {
    timing: Timing,
    by_address: Mutex<BTreeMap<String, Peer>>,
}

impl Peers {
    pub fn new(timing: Timing) -> Peers {
        Peers { timing, by_address: Default::default() }
    }

    pub fn heard(&self, report: Report) {
        let skew = time::wall_clock().duration_since(report.wall_clock);
        let (address, skew) = (report.address.clone(), skew.unwrap_or_else(|it| it.duration()));
        let mut peers = self.by_address.lock();
        peers.entry(address).or_default().last = Some((report, time::now(), skew));
    }

    /// Notes how a try to reach `address` went, and returns whether that is news.
    pub fn tried(&self, address: &str, error: Option<&io::Error>) -> bool {
        let mut peers = self.by_address.lock();
        let peer = peers.entry(address.into()).or_default();
        let had = (peer.problem.is_some(), peer.has_other_secret);
        peer.has_other_secret = error.is_some_and(super::secret::is_mismatch);
        peer.problem = error.map(|error| match error.kind() {
            _ if peer.has_other_secret => "it has another secret".into(),
            io::ErrorKind::UnexpectedEof => "it has closed the connection".into(),
            _ => error.to_string(),
        });
        had != (peer.problem.is_some(), peer.has_other_secret)
    }

    pub fn get(&self, address: &str) -> Peer {
        self.by_address.lock().get(address).cloned().unwrap_or_default()
    }

    /// It closes once the node has said nothing for a long time.
    pub fn presence(&self, address: &str) -> Receiver<()> {
        let mut peers = self.by_address.lock();
        let peer = peers.entry(address.into()).or_default();
        peer.presence.get_or_insert_with(|| sync::channel(1)).1.clone()
    }

    /// The reports of those that have spoken lately and can be reached.
    pub fn reachable(&self) -> Vec<Report> {
        let peers = self.by_address.lock();
        let answering = peers.values().filter(|peer| peer.problem.is_none());
        let fresh = answering.filter_map(|peer| peer.last.as_ref());
        let fresh = fresh.filter(|(_, at, _)| time::now() < *at + self.timing.silence());
        fresh.map(|(report, ..)| report.clone()).collect()
    }

    /// Those of them that are in `cluster`, by id.
    pub fn standings(&self, cluster: u64) -> BTreeMap<NodeId, (String, Standing)> {
        let of_ours = |report: Report| match report.stage {
            Stage::Member(it) if it.cluster == cluster => Some((it.node, (report.address, it))),
            _ => None,
        };
        self.reachable().into_iter().filter_map(of_ours).collect()
    }

    /// Adds to `wanted` whoever has spoken of late, forgets everyone else, and ends the presence of the silent.
    pub fn keep(&self, mut wanted: BTreeSet<String>) -> BTreeSet<String> {
        let mut peers = self.by_address.lock();
        peers.retain(|address, peer| {
            let silence = peer.last.as_ref().map(|(_, at, _)| time::now() - *at);
            peer.presence.take_if(|_| silence > Some(self.timing.disk()));
            wanted.contains(address) || silence.is_some_and(|it| it < MEMORY)
        });
        wanted.extend(peers.keys().cloned());
        wanted
    }
}

//! A node's settings, and the timing that follows from them.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::Witness;
use crate::config::Config;

pub struct Settings {
    pub address: String,
    pub listen: String,
    /// The nodes that a cluster is founded with, and where a new node looks for one.
    pub listed: BTreeSet<String>,
    /// Only a simulation may do without.
    pub secret: Option<PathBuf>,
    pub timing: Timing,
    pub copy_bytes_per_second: u64,
    pub segment_bytes: u64,
    pub witness: Option<Arc<dyn Witness>>,
}

impl Settings {
    /// `None` for a single server.
    pub fn of(config: &Config) -> Result<Option<Settings>> {
        let Config { node, cluster, cluster_secret: secret, cluster_listen, .. } = config;
        let (address, listed) = match (node, cluster, secret) {
            (None, None, None) if cluster_listen.is_none() => return Ok(None),
            (Some(node), Some(cluster), _) if secret.is_some() || plainsail::sim::is_running() => {
                (node.trim().to_owned(), cluster.split(',').map(str::trim))
            }
            _ => bail!(
                "a node of a cluster needs all of --node, --cluster and --cluster-secret; \
                 `plainsail-queue cluster secret` makes a secret"
            ),
        };
        let listed: BTreeSet<_> = listed.filter(|it| !it.is_empty()).map(String::from).collect();
        check_address(&address).context("cannot use --node")?;
        listed.iter().try_for_each(|it| check_address(it)).context("cannot use --cluster")?;
        ensure!(
            listed.contains(&address),
            "--cluster has to list all nodes, this one too, written as in --node: {address:?}"
        );
        Ok(Some(Settings {
            listen: cluster_listen.clone().unwrap_or_else(|| address.clone()),
            address,
            listed,
            secret: secret.clone(),
            timing: Timing(Duration::from_millis(config.cluster_timeout_ms)),
            copy_bytes_per_second: config.cluster_copy_bytes_per_second,
            segment_bytes: config.segment_bytes.into(),
            witness: config.witness.clone(),
        }))
    }

    /// Whether `count` of the listed nodes are more than half of them.
    pub fn is_most(&self, count: usize) -> bool {
        count * 2 > self.listed.len()
    }
}

fn check_address(address: &str) -> Result<()> {
    let (host, port) = address.rsplit_once(':').unwrap_or_default();
    let is_in_name = |it: char| it.is_ascii_alphanumeric() || "-_.:[]%".contains(it);
    ensure!(
        host.chars().all(is_in_name)
            && !["", "0.0.0.0", "[::]"].contains(&host)
            && port.parse::<u16>().is_ok_and(|port| port > 0),
        "{address:?} is not a HOST:PORT at which other nodes can reach a node"
    );
    Ok(())
}

/// Every interval is a multiple of one setting.
#[derive(Clone, Copy)]
pub struct Timing(Duration);

impl Timing {
    /// After hearing from a leader, a node votes for no other for this long.
    pub fn lease(self) -> Duration {
        self.0
    }

    /// How often a node exchanges reports with each peer, and looks after itself.
    pub fn tick(self) -> Duration {
        self.0 / 3
    }

    /// A peer that says nothing for this long is unreachable.
    pub fn silence(self) -> Duration {
        self.0 * 2
    }

    /// A leader that has no majority for this long, or whose own disk holds it up, ends its reign.
    pub fn stall(self) -> Duration {
        self.0 * 4
    }

    /// How long an answer may take that waits for a peer's disk.
    pub fn disk(self) -> Duration {
        self.0 * 8
    }
}

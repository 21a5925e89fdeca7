//! Three nodes that were founded on a fixture's folder.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use plainsail::http::Method;
use plainsail_queue::client::Client;
use serde_json::json;

use super::reading::{check_contents, server_with_a_copy_of};
use super::{SEGMENT_BYTES, copy_data};
use crate::harness::{Server, eventually};

/// A node's folder has its address, so the kept ones always get these two bytes in theirs.
const KEPT_NETWORK: [u8; 2] = [0, 77];

/// Asks the other nodes, once the founder has stopped.
pub fn found_and_check(fixture: &Path) -> Result<()> {
    // Addresses of this process's own, and never the kept ones.
    let [.., high, low] = std::process::id().to_be_bytes();
    let [founder, other, _] = &mut found(fixture, [high | 1, low])?;
    founder.stop();
    check_contents(other, fixture)
}

/// Adds the nodes' folders to the fixture, with a change that only the replicated log has.
pub fn found_and_keep(fixture: &Path) -> Result<()> {
    let mut nodes = found(fixture, KEPT_NETWORK)?;
    client_of(&nodes[0])?.manage(Method::PUT, "vhosts/replicated", b"{}")?;
    nodes.iter_mut().for_each(Server::kill);
    (1..).zip(&nodes).try_for_each(|(host, it)| copy_data(&it.path("data"), &kept(fixture, host)))
}

/// It starts them twice, for the reason that `reading::check` has.
pub fn check_kept(fixture: &Path) -> Result<()> {
    let mut nodes = [(); 3].map(|()| empty());
    (1..)
        .zip(&nodes)
        .try_for_each(|(host, it)| copy_data(&kept(fixture, host), &it.path("data")))?;
    start(&mut nodes, KEPT_NETWORK)?;
    client_of(&nodes[0])?.manage(Method::GET, "vhosts/replicated", b"")?;
    nodes.iter_mut().for_each(Server::stop);
    start(&mut nodes, KEPT_NETWORK)?;
    check_contents(&nodes[2], fixture)
}

fn kept(fixture: &Path, host: u8) -> PathBuf {
    fixture.join(format!("node-{host}"))
}

fn empty() -> Server {
    Server::prepare(json!({"segment_bytes": SEGMENT_BYTES}))
}

fn client_of(node: &Server) -> Result<Client> {
    Ok(Client::new(&format!("http://ops:secret@{}", node.address_of("HTTP")))?)
}

fn found(fixture: &Path, network: [u8; 2]) -> Result<[Server; 3]> {
    let mut nodes = [server_with_a_copy_of(fixture)?, empty(), empty()];
    start(&mut nodes, network).map(|()| nodes)
}

/// Parks until all three vote.
fn start(nodes: &mut [Server; 3], [high, low]: [u8; 2]) -> Result<()> {
    // The system does not hand out this port.
    let addresses = [1, 2, 3].map(|host| format!("127.{high}.{low}.{host}:24681"));
    let secret = plainsail_queue::generate_cluster_secret();
    for (node, address) in nodes.iter_mut().zip(&addresses) {
        fs::write(node.path("secret"), &secret)?;
        let flags = format!("--node {address} --cluster {}", addresses.join(","));
        node.flags = flags.split(' ').chain(["--cluster-secret=secret"]).map(Into::into).collect();
        node.variables = vec![("PLAINSAIL_QUEUE_CLUSTER_TIMEOUT_MS", "2000")];
        node.resume();
    }
    let client = client_of(&nodes[0])?;
    let status = || client.manage(Method::GET, "cluster", b"").ok();
    eventually("three voters", || status().filter(|status| status["tolerates"] == 1));
    Ok(())
}

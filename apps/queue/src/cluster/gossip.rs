//! Exchanging reports with every peer.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use plainsail::{Builder, JoinHandle, WaitError, time};

use super::Node;
use super::peers::Report;
use super::wire::{Purpose, Wire};

/// Cancels its coroutine when it is dropped.
struct Caller(JoinHandle<Result<(), WaitError>>);

impl Drop for Caller {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// Keeps one coroutine for each address that matters. It ends only when it is cancelled.
pub fn call_everyone(node: &Arc<Node>) -> io::Result<()> {
    let mut callers = BTreeMap::new();
    loop {
        let members = node.consensus().map(|it| it.members().addresses).unwrap_or_default();
        let known = node.settings.listed.iter().cloned().chain(members.into_values());
        let mut wanted = node.peers.keep(known.collect());
        wanted.remove(&node.settings.address);
        callers.retain(|address, _| wanted.remove(address));
        for address in wanted {
            let (node, peer) = (node.clone(), address.clone());
            let caller = Builder::new().name("reports").spawn_local(move || call(&node, &peer))?;
            callers.insert(address, Caller(caller));
        }
        time::sleep(node.timing().tick())?;
    }
}

fn call(node: &Node, address: &str) -> Result<(), WaitError> {
    loop {
        let Err(error) = exchange(node, address);
        plainsail::yield_now()?;
        if node.peers.tried(address, Some(&error)) {
            let problem = node.peers.get(address).problem.unwrap_or_default();
            log::warn!("cannot reach the node {address}: {problem}");
            node.routes.reconsider();
        }
        let mut pause = node.timing().tick();
        // A leader whose port is closed is not slow but gone, so its lease is all there is to wait for.
        if error.kind() == io::ErrorKind::ConnectionRefused
            && let Some(consensus) = node.consensus()
            && let vote = consensus.replica().vote()
            && vote.is_won
            && consensus.members().addresses.get(&vote.term.node).is_some_and(|it| it == address)
        {
            let _ = consensus.stand();
            pause = pause.mul_f64(0.05 + (plainsail::random::u64() % 100) as f64 / 1000.0);
        }
        time::sleep(pause)?;
    }
}

fn exchange(node: &Node, address: &str) -> io::Result<std::convert::Infallible> {
    let stream = node.dialer.dial(address, Purpose::Reports)?;
    let wire = Wire::new(&stream, node.timing().silence());
    loop {
        wire.send(&node.report())?;
        let report: Report = wire.receive()?;
        if report.address != address {
            return Err(io::Error::other(format!("it calls itself {:?}", report.address)));
        }
        node.peers.heard(report);
        if node.peers.tried(address, None) {
            log::info!("the node {address} can be reached");
        }
        node.routes.reconsider();
        let _ = time::timeout(node.timing().tick(), || node.await_news());
    }
}

/// Parks until the connection ends.
pub fn answer(node: &Node, wire: Wire<'_>) -> io::Result<()> {
    loop {
        node.peers.heard(wire.receive()?);
        node.routes.reconsider();
        wire.send(&node.report())?;
    }
}

/// How long to wait between looks at the reports while something is about to happen.
pub fn short_pause(node: &Node) -> Duration {
    node.timing().tick() / 8
}

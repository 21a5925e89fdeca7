//! The port on which a node hears from its peers.

use std::io;
use std::time::Duration;

use plainsail::server::Connection;

use super::wire::{Greeting, Purpose, VERSION, Welcome, Wire};
use super::{Host, Node, catch_up, gossip, until_closed};

/// A peer that has nothing to say for this long connects again when it has.
const IDLE_MAX: Duration = Duration::from_secs(3600);

/// TLS has shown by now that the peer knows the secret. Parks.
pub fn serve(node: &Node, host: &dyn Host, connection: &mut Connection) -> io::Result<()> {
    let (stream, timing) = (connection.stream(), node.timing());
    let wire = Wire::new(stream, timing.disk());
    let Greeting { version, group, from, purpose } = wire.receive()?;
    let welcome = || wire.send::<Welcome>(&Ok(()));
    let refuse = |reason: &str| wire.send::<Welcome>(&Err(reason.into()));
    if (version, group) != (VERSION, 0) {
        return refuse(&format!("it speaks version {VERSION} to its peers, and we {version}"));
    }
    // Peers never hang up by themselves.
    let until_stopped = |serve: &dyn Fn() -> io::Result<()>| {
        until_closed(&node.stopped, Duration::ZERO, || welcome().and_then(|()| serve()))?
            .unwrap_or(Ok(()))
    };
    let (cluster, wanted) = match purpose {
        Purpose::Reports => return until_stopped(&|| gossip::answer(node, wire)),
        Purpose::Calls(cluster, id) | Purpose::Entries(cluster, id) => (cluster, Some(id)),
        Purpose::Files(cluster) | Purpose::Relay(cluster) => (cluster, None),
    };
    let Some(consensus) = node.consensus() else { return refuse("it is not ready") };
    let own = consensus.identity();
    if own.cluster != cluster || wanted.is_some_and(|id| id != own.node) {
        return refuse("it is another node than the one that was there");
    }
    if let Purpose::Relay(_) = purpose {
        drop(consensus);
        let Some(expiry) = node.await_reign() else { return refuse("it does not lead") };
        welcome()?;
        // A node that has frozen or lost its power closes nothing, and its clients hold messages.
        let serve = || host.serve_relayed(connection, &expiry);
        return until_closed(&node.peers.presence(&from), Duration::ZERO, serve)?.unwrap_or(Ok(()));
    }
    until_stopped(&|| match purpose {
        Purpose::Calls(..) => consensus.serve_calls(Wire::new(stream, timing.disk()), &from),
        Purpose::Entries(..) => consensus.serve_entries(Wire::new(stream, IDLE_MAX)),
        _ => catch_up::serve(consensus.replica(), Wire::new(stream, catch_up::patience(node))),
    })
}

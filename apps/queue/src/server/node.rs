//! The server as a node of a cluster: it serves clients while it leads, and relays them otherwise.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use plainsail::net::Stream;
use plainsail::server::Connection;
use plainsail::sync::Receiver;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::service::{Common, Protocol, Service};
use crate::broker::flows::import::{Definitions, Findings};
use crate::cluster::{Expiry, Host, Node, Way, Wire, until_closed};
use crate::front::http::{self, Follower, Origin};
use crate::front::{amqp, relay};
use crate::store::Store;

/// For the answers to calls that were in progress when a reign ended.
const GRACE: Duration = Duration::from_millis(200);

/// What a relay tells the leader before it passes on any bytes. The leader judges `guest` by this, and
/// takes it from nowhere but the port for peers.
#[derive(Serialize, Deserialize)]
struct Introduction {
    protocol: Protocol,
    origin: Origin,
    /// AMQP has use for more.
    peer: Option<amqp::Peer>,
}

pub struct Gateway {
    node: Arc<Node>,
    common: Arc<Common>,
    /// Of the present reign.
    service: Mutex<Option<Arc<Service>>>,
    follower: OnceLock<Follower>,
    /// As the file was at the start.
    definitions: Option<(Definitions, Findings)>,
}

impl Gateway {
    /// Parks while it reads the definitions file, which is better refused now than at a failover.
    pub fn new(node: Arc<Node>, common: Arc<Common>) -> Result<Gateway> {
        let mut definitions = http::read_definitions(&common.config)?;
        if let Some(((wanted, _), path)) =
            definitions.as_mut().zip(common.config.definitions.as_ref())
        {
            wanted.file_hash = Some(xxh3_64(&plainsail::fs::read(path)?));
        }
        Ok(Gateway { node, common, service: None.into(), follower: OnceLock::new(), definitions })
    }

    /// Parks until the client is gone, or its leader is.
    pub fn serve(&self, protocol: Protocol, connection: &mut Connection) -> io::Result<()> {
        let (is_leading, expiry) = self.node.leadership();
        match protocol {
            _ if is_leading => return self.serve_here(protocol, connection, None, &expiry),
            Protocol::Http => return self.follower().serve(connection),
            // A scraper that kept its connection would miss that this node has come to lead.
            Protocol::Prometheus => {
                let serve = || self.follower().serve_prometheus(connection);
                return until_closed(&expiry, GRACE, serve)?.unwrap_or(Ok(()));
            }
            // The leader could not tell that this node is full.
            Protocol::Framed if connection.is_spare() => return Ok(()),
            Protocol::Amqp | Protocol::Framed => {}
        }
        match self.node.find_leader(true)? {
            (Way::Here, expiry) => self.serve_here(protocol, connection, None, &expiry),
            (Way::Relay(leader), expiry) => {
                // A loopback address that a proxy has named is no sign of a local client.
                let is_misleading = |ip: std::net::IpAddr| {
                    ip.to_canonical().is_loopback() && !connection.is_local()
                };
                let peer = connection.peer().filter(|peer| !is_misleading(peer.ip()));
                let origin = (peer, connection.is_tls());
                let peer = (protocol == Protocol::Amqp).then(|| amqp::Peer::of(connection));
                Introduction { protocol, origin, peer }.send(&leader)?;
                let write_timeout = connection.limits().write_timeout;
                relay::copy_both_ways(connection.stream(), &leader, &expiry, write_timeout)
            }
        }
    }

    fn follower(&self) -> &Follower {
        self.follower.get_or_init(|| {
            let node = self.node.clone();
            let dial = move |origin| match node.find_leader(false)? {
                (Way::Relay(leader), expiry) => {
                    let introduction =
                        Introduction { protocol: Protocol::Http, origin, peer: None };
                    introduction.send(&leader).map(|()| (leader, expiry))
                }
                (Way::Here, _) => unreachable!("it was ruled out"),
            };
            let Common { registry, config, station, .. } = &*self.common;
            Follower::new(&self.node, station, registry, config.password_cost, Box::new(dial))
        })
    }

    fn serve_here(
        &self,
        protocol: Protocol,
        connection: &mut Connection,
        relayed: Option<amqp::Peer>,
        expiry: &Expiry,
    ) -> io::Result<()> {
        let Some(service) = self.service.lock().clone() else { return Ok(()) };
        if protocol == Protocol::Amqp {
            // The broker closes these itself, with a reason.
            return service.serve(protocol, connection, relayed);
        }
        until_closed(expiry, GRACE, || service.serve(protocol, connection, None))?.unwrap_or(Ok(()))
    }
}

impl Introduction {
    fn send(&self, leader: &Stream) -> io::Result<()> {
        Wire::new(leader, Duration::MAX).send(self)
    }
}

impl Host for Gateway {
    fn reign(&self, store: Store, admit: &dyn Fn(), resignation: &Receiver<()>) -> Result<()> {
        let mut settings = self.common.config.broker_settings();
        if store.definitions().next().is_some() {
            // Or nodes with different files would change the users at each election.
            (settings.accounts.users, settings.accounts.vhosts) = (None, None);
        }
        settings.accounts.definitions = self.definitions.clone();
        let (broker, service) = Service::new(store, settings, &self.common, Some(&self.node))?;
        let service = Arc::new(service);
        *self.service.lock() = Some(service.clone());
        admit();
        let ran = service.run(broker, resignation);
        *self.service.lock() = None;
        ran
    }

    fn serve_relayed(&self, connection: &mut Connection, expiry: &Expiry) -> io::Result<()> {
        let wire = Wire::new(connection.stream(), connection.limits().read_timeout);
        let Introduction { protocol, origin: (address, is_tls), peer } = wire.receive()?;
        connection.set_client(address, is_tls);
        self.serve_here(protocol, connection, peer, expiry)
    }
}

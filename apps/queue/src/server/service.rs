//! One broker, and the front ends that serve its clients.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use plainsail::http::Router;
use plainsail::metrics::Registry;
use plainsail::server::Connection;
use plainsail::sync::{self, Receiver};
use plainsail::tls::Acceptor;
use serde::{Deserialize, Serialize};

use crate::access::Logins;
use crate::broker::{self, Broker};
use crate::cluster::Node;
use crate::config::Config;
use crate::front::amqp;
use crate::front::http::{self, Api, Station};
use crate::store::Store;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Protocol {
    Amqp,
    Http,
    Framed,
    Prometheus,
}

/// What lasts as long as the process, while brokers may come and go.
pub struct Common {
    pub config: Arc<Config>,
    pub registry: Registry,
    pub started: Instant,
    pub station: Arc<Station>,
    pub amqp_acceptor: Option<Acceptor>,
}

pub struct Service {
    api: Arc<Api>,
    router: Router,
    prometheus: Router,
}

impl Service {
    /// Parks while the broker restores what the store has.
    pub fn new(
        store: Store,
        settings: broker::Settings,
        common: &Common,
        node: Option<&Arc<Node>>,
    ) -> Result<(Broker, Service)> {
        let (broker, handle) = Broker::new(store, settings)?;
        let api = Arc::new(Api {
            broker: handle,
            users: broker.users(),
            logins: Logins::new(broker.users(), common.config.password_cost),
            config: common.config.clone(),
            registry: common.registry.clone(),
            started: common.started,
            station: common.station.clone(),
        });
        let (router, prometheus) = (http::router(&api, node), http::prometheus_router(&api, node));
        Ok((broker, Service { api, router, prometheus }))
    }

    /// Parks until the client is gone. `relayed` describes one that has connected to another node.
    #[inline]
    pub fn serve(
        &self,
        protocol: Protocol,
        connection: &mut Connection,
        relayed: Option<amqp::Peer>,
    ) -> io::Result<()> {
        let Api { broker, logins, config, .. } = &*self.api;
        match protocol {
            Protocol::Amqp => {
                let peer = relayed.unwrap_or_else(|| amqp::Peer::of(connection));
                amqp::serve(connection, &peer, broker, logins, config)
            }
            Protocol::Http => self.router.serve(connection),
            Protocol::Framed => self.router.serve_framed(connection),
            Protocol::Prometheus => self.prometheus.serve(connection),
        }
    }

    /// Parks until the store fails, or until `stop` gets a value or closes and the broker has finished.
    pub fn run(&self, broker: Broker, stop: &Receiver<()>) -> Result<()> {
        // It closes when the broker's coroutine ends, however that happens.
        let (alive, ended) = sync::channel::<()>(1);
        plainsail::scope(|scope| {
            let broker = scope.spawn_local_named("broker", move || (broker.run(), alive).0)?;
            let _ = plainsail::select! { recv(stop) -> _ => {}, recv(ended) -> _ => {} };
            self.api.broker.stop();
            Ok(broker.join()??)
        })
    }
}

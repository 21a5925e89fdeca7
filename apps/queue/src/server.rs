//! The whole server: the store, the broker and the listeners, from start to stop.

mod listeners;
mod node;
mod service;

use std::sync::Arc;

use anyhow::{Context, Result};
use plainsail::select;
use plainsail::sync::{self, Receiver};

use self::node::Gateway;
use self::service::{Common, Service};
use crate::cluster::{self, Node};
use crate::config::Config;
use crate::front::http::{self, Station};
use crate::store::Store;
use crate::store::replica::NodeFolder;

/// Runs until its argument closes, or it fails.
type Core = Box<dyn FnOnce(&Receiver<()>) -> Result<()>>;

/// A server that has its data folder and has bound its addresses, and does not serve yet.
pub struct Server {
    listeners: Vec<plainsail::server::Server>,
    core: Core,
}

impl Server {
    /// Parks while a single server recovers.
    pub fn open(config: Config) -> Result<Server> {
        let (acceptor, amqp_acceptor) =
            config.tls.as_ref().map(listeners::acceptors).transpose()?.unzip();
        let common = Arc::new(Common {
            config: Arc::new(config),
            registry: Default::default(),
            started: plainsail::time::now(),
            station: Arc::new(Station {
                acceptor,
                listeners: Default::default(),
                stopper: Default::default(),
            }),
            amqp_acceptor,
        });
        plainsail::Handle::current()
            .iter()
            .for_each(|runtime| common.registry.include_runtime(runtime));
        match cluster::Settings::of(&common.config)? {
            None => Server::alone(&common),
            Some(settings) => Server::in_cluster(&common, settings),
        }
    }

    fn alone(common: &Common) -> Result<Server> {
        let config = &common.config;
        let mut settings = config.broker_settings();
        settings.accounts.definitions = http::read_definitions(config)?;
        let store = Store::open(&config.data, config.store_settings())?;
        let (broker, service) = Service::new(store, settings, common, None)?;
        let service = Arc::new(service);
        let serving = service.clone();
        let clients = listeners::bind(common, move |kind, it| serving.serve(kind, it, None))?;
        Ok(Server {
            listeners: vec![clients],
            core: Box::new(move |stop| service.run(broker, stop)),
        })
    }

    fn in_cluster(common: &Arc<Common>, settings: cluster::Settings) -> Result<Server> {
        let config = &common.config;
        let node = Node::open(settings, NodeFolder::lock(&config.data, config.store_settings())?)?;
        let gateway = Arc::new(Gateway::new(node.clone(), common.clone())?);
        let peers = node.listen(gateway.clone(), listeners::limits(config))?;
        let serving = gateway.clone();
        let clients = listeners::bind(common, move |kind, it| serving.serve(kind, it))?;
        let core = Box::new(move |stop: &_| node.run(&*gateway, stop));
        Ok(Server { listeners: vec![clients, peers], core })
    }

    /// Serves until `stop` gets a value or closes, or the store fails. Parks.
    pub fn run(self, stop: &Receiver<()>) -> Result<()> {
        let Server { listeners, core } = self;
        let stoppers: Vec<_> = listeners.iter().map(|server| server.stopper()).collect();
        let (running, stop_core) = sync::channel::<()>(1);
        // Each coroutine has a sender, and uses it however it ends.
        let (ends, ended) = sync::channel(1);
        let notice = || EndNotice(ends.clone());
        plainsail::scope(|scope| {
            let alive = notice();
            let core = scope.spawn_local_named("core", move || (core(&stop_core), alive).0)?;
            let serve = |server: plainsail::server::Server| {
                let alive = notice();
                scope.spawn_local_named("listeners", move || (server.serve(), alive).0)
            };
            let listeners: Vec<_> = listeners.into_iter().map(serve).collect();
            if listeners.iter().all(Result::is_ok) {
                let _ = select! { recv(stop) -> _ => {}, recv(ended) -> _ => {} };
            }
            drop(running);
            let ran = core.join();
            stoppers.iter().for_each(|stopper| stopper.stop());
            let served: Vec<_> = listeners.into_iter().map(|it| it?.join()?).collect();
            ran??;
            served.into_iter().collect::<Result<(), _>>().context("cannot accept connections")
        })
    }
}

struct EndNotice(sync::Sender<()>);

impl Drop for EndNotice {
    fn drop(&mut self) {
        let _ = self.0.try_send(());
    }
}

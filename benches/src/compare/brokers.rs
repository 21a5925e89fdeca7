//! The brokers that are compared, each with its default settings.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;
use plainsail::tls::Connector;
use plainsail_amqp::{Channel, Connection};
use plainsail_benches::amqp::QueueType;
use plainsail_benches::broker::{self, Identity, Setup};
use plainsail_benches::process::Server;
use tempfile::TempDir;

use crate::table::{Contender, Sample};

pub struct Brokers {
    /// Plainsail's, then RabbitMQ's two kinds of queue if it has been started.
    pub targets: Vec<Target>,
    pub http: SocketAddr,
    pub tcp: SocketAddr,
    pub setup: Setup,
    _servers: Vec<Server>,
    /// After the servers, so that they stop before it is removed.
    data: TempDir,
}

/// One kind of queue on one broker.
#[derive(Clone)]
pub struct Target {
    pub name: &'static str,
    pub pid: u32,
    pub address: SocketAddr,
    pub queue_type: QueueType,
    /// Before it confirms a persistent message.
    pub syncs: bool,
    tls: Option<Connector>,
}

impl Target {
    /// One that syncs, and does without TLS.
    pub fn plain(
        name: &'static str,
        pid: u32,
        address: SocketAddr,
        queue_type: QueueType,
    ) -> Target {
        Target { name, pid, address, queue_type, syncs: true, tls: None }
    }

    /// Parks.
    pub fn connect(&self) -> Result<Connection> {
        Ok(match &self.tls {
            Some(connector) => {
                let url = format!("amqps://localhost:{}", self.address.port());
                Connection::open_trusting(&url, connector)?
            }
            None => Connection::open(&format!("amqp://{}", self.address))?,
        })
    }

    /// On a connection of its own. Parks.
    pub fn channel(&self) -> Result<Channel> {
        Ok(self.connect()?.channel()?)
    }
}

impl Brokers {
    pub fn start(setup: &Setup, with_rabbitmq: bool) -> Result<Brokers> {
        Brokers::start_in(setup.scratch_folder()?, setup, with_rabbitmq, None)
    }

    /// Further ones of the same kinds.
    pub fn start_others(&self, with_tls: bool) -> Result<Brokers> {
        let data = self.setup.scratch_folder()?;
        let identity = with_tls.then(|| Identity::create(data.path())).transpose()?;
        Brokers::start_in(data, &self.setup, self.targets.len() > 1, identity.as_ref())
    }

    fn start_in(
        data: TempDir,
        setup: &Setup,
        with_rabbitmq: bool,
        identity: Option<&Identity>,
    ) -> Result<Brokers> {
        let [ours, theirs] = ["plainsail", "rabbitmq"].map(|name| data.path().join(name));
        let (mut plainsail, address) = broker::start_with(&setup.binary()?, &ours, identity)?;
        let http = plainsail.wait_for_address("HTTP listening on ")?;
        let tcp = plainsail.wait_for_address("TCP listening on ")?;
        let (pid, queue_type) = (plainsail.pid(), QueueType::Classic);
        let tls = identity.map(|it| Connector::from_pem_file(&it.certificate)).transpose()?;
        let first = Target { name: "Plainsail", pid, address, queue_type, syncs: true, tls };
        let (mut targets, mut servers) = (vec![first.clone()], vec![plainsail]);
        if with_rabbitmq {
            let (rabbitmq, address) = broker::start_rabbitmq_with(&theirs, identity)?;
            let pid = rabbitmq.pid();
            let classic = Target { name: "RabbitMQ classic", pid, address, syncs: false, ..first };
            let quorum = Target {
                name: "RabbitMQ quorum",
                queue_type: QueueType::Quorum,
                syncs: true,
                ..classic.clone()
            };
            targets.extend([classic, quorum]);
            servers.push(rabbitmq);
        }
        Ok(Brokers { targets, http, tcp, setup: setup.clone(), _servers: servers, data })
    }

    /// On the disk that is measured.
    pub fn folder(&self) -> &Path {
        self.data.path()
    }

    /// The first `count` targets, each doing `run`.
    pub fn contenders<'a>(
        &'a self,
        count: usize,
        run: impl Fn(&Target) -> Result<Sample> + Clone + 'a,
    ) -> Vec<Contender<'a>> {
        let contender = |target: &'a Target| {
            let run = run.clone();
            Contender {
                name: target.name.into(),
                syncs: target.syncs,
                run: Box::new(move || run(target)),
            }
        };
        self.targets.iter().take(count).map(contender).collect()
    }
}

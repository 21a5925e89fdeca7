//! A broker on a simulated host, with a supervisor that starts it again whenever it ends.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use plainsail::process::{Signal, Signals};
use plainsail::server::Limits;
use plainsail::sim::Host;
use plainsail::{JoinError, JoinHandle, sync, time};
use plainsail_amqp::Connection;
use plainsail_queue::config::Config;
use plainsail_queue::server::Server;
use plainsail_queue::store::StoreError;

thread_local! {
    /// The hosts at which clients are served. Each run has a thread of its own.
    pub static HOSTS: Cell<&'static [&'static str]> = const { Cell::new(&["broker"]) };
}

pub fn any_host() -> &'static str {
    match HOSTS.get() {
        [only] => only,
        several => several[random().usize(..several.len())],
    }
}

pub fn amqp_address() -> String {
    format!("{}:5672", any_host())
}

/// One broker after another, on a single server or on the nodes of a cluster.
pub trait Service {
    /// Counts the brokers.
    fn life(&self) -> u32;

    /// Why there will be no other.
    fn refusal(&self) -> Option<String>;

    /// Tries until it has a connection, and tells which of the broker's lives that belongs to.
    fn connect(&self) -> anyhow::Result<(Connection, u32)> {
        loop {
            if let Some(refusal) = self.refusal() {
                anyhow::bail!("the broker refuses to start: {refusal}");
            }
            let (life, url) = (self.life(), format!("amqp://test:secret@{}/%2F", amqp_address()));
            match time::timeout(millis(500), || Connection::open(&url)) {
                Ok(connection) if life == self.life() => return Ok((connection, life)),
                _ => time::sleep(millis(20))?,
            }
        }
    }
}

/// Runs a server until SIGTERM.
pub fn serve(config: Config) -> anyhow::Result<()> {
    let server = Server::open(config)?;
    let mut signals = Signals::new(&[Signal::Terminate])?;
    let (ask_to_stop, stop) = sync::channel(1);
    plainsail::spawn(move || signals.wait().map(|_| drop(ask_to_stop)))?;
    server.run(&stop)
}

/// Whether a server has stopped for one of the simulated disk's own errors.
pub fn is_disk_fault(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(StoreError::File { error, .. }) if error.raw_os_error() != Some(2))
}

pub fn random() -> fastrand::Rng {
    fastrand::Rng::with_seed(plainsail::random::u64())
}

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub struct Cluster {
    pub host: Host,
    pub config: Config,
    /// Counts the broker's starts.
    life: Cell<u32>,
    is_serving: Cell<bool>,
    /// Why the broker refused its data folder. That ends the supervisor.
    pub refusal: RefCell<Option<String>>,
    supervisor: RefCell<Option<JoinHandle<()>>>,
}

pub fn config(segment_bytes: u32, memory_bytes: usize) -> Config {
    Config {
        data: "/var/lib/queue".into(),
        amqp: "0.0.0.0:5672".into(),
        users: serde_json::from_value(serde_json::json!([{"name": "test", "password": "secret"}]))
            .unwrap(),
        password_cost: 4,
        heartbeat_seconds: 1,
        http: "0.0.0.0:15672".into(),
        tcp: "0.0.0.0:15673".into(),
        limits: Limits {
            read_timeout: millis(2000),
            write_timeout: millis(2000),
            ..Limits::default()
        },
        segment_bytes,
        memory_bytes,
        ..Config::default()
    }
}

impl Cluster {
    pub fn new(segment_bytes: u32, memory_bytes: usize) -> Rc<Cluster> {
        let config = config(segment_bytes, memory_bytes);
        let (life, is_serving, refusal, supervisor) = Default::default();
        Rc::new(Cluster {
            host: Host::new("broker"),
            config,
            life,
            is_serving,
            refusal,
            supervisor,
        })
    }

    pub fn start(self: &Rc<Self>) {
        let cluster = self.clone();
        let supervisor =
            plainsail::Builder::new().name("supervisor").spawn_local(move || cluster.supervise());
        self.supervisor.replace(Some(supervisor.unwrap()));
    }

    /// Ends the supervisor and then the broker: with SIGTERM, or else by cutting its power.
    pub fn stop(&self, is_clean: bool) {
        let supervisor = self.supervisor.take().expect("it was started");
        supervisor.cancel();
        supervisor.join().unwrap();
        while is_clean && self.is_serving.get() {
            self.host.signal(Signal::Terminate);
            time::sleep(millis(50)).unwrap();
        }
        self.host.lose_power();
    }

    pub fn life(&self) -> u32 {
        self.life.get()
    }

    fn supervise(self: Rc<Self>) {
        loop {
            self.life.set(self.life.get() + 1);
            let cluster = self.clone();
            let ended = self.host.spawn(move || cluster.serve()).unwrap().join();
            log::info!("life {} ended: {ended:?}", self.life.get());
            match ended {
                Err(JoinError::Wait(_)) => return,
                Ok(Err(error)) if !is_disk_fault(&error) => {
                    return drop(self.refusal.replace(Some(format!("{error:#}"))));
                }
                _ => {}
            }
            self.host.crash();
            if time::sleep(millis(random().u64(1..30))).is_err() {
                return;
            }
        }
    }

    fn serve(&self) -> anyhow::Result<()> {
        struct Serving<'a>(&'a Cell<bool>);
        impl Drop for Serving<'_> {
            fn drop(&mut self) {
                self.0.set(false);
            }
        }

        self.is_serving.set(true);
        let _serving = Serving(&self.is_serving);
        serve(self.config.clone())
    }

    pub fn connect(&self) -> anyhow::Result<(Connection, u32)> {
        Service::connect(self)
    }
}

impl Service for Cluster {
    fn life(&self) -> u32 {
        self.life.get()
    }

    fn refusal(&self) -> Option<String> {
        self.refusal.borrow().clone()
    }
}

//! The whole server: the store, its listener and its background work.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use plainsail::config::Live;
use plainsail::metrics::Registry;
use plainsail::server::{Endpoint, Limits, Stopper};
use plainsail::tls::Acceptor;
use plainsail::{Handle, time};

use crate::api::{Api, JSON_BYTES_MAX};
use crate::clock::Clock;
use crate::config::Config;
use crate::error::Result;
use crate::store::{Store, Use};

const RECONNECT_PERIOD: Duration = Duration::from_millis(500);
const CHECK_IN_PERIOD: Duration = Duration::from_secs(5);
const SWEEP_PERIOD: Duration = Duration::from_secs(60);
/// The pause after a failed replay doubles up to this.
const REPLAY_PAUSE_MAX: Duration = Duration::from_secs(60);

/// A server that has opened its data and bound its address, and does not serve yet.
pub struct Server {
    listener: plainsail::server::Server,
    address: SocketAddr,
    sweeper: Sweeper,
}

/// Does what a running server does once a minute.
#[derive(Clone)]
pub struct Sweeper {
    store: Arc<Store>,
    config: Live<Config>,
}

impl Sweeper {
    /// Cleans up after cut-off writes and drops expired partitions. Parks.
    pub fn sweep(&self) -> anyhow::Result<()> {
        Ok(self.sweep_store()?)
    }

    fn sweep_store(&self) -> Result<()> {
        self.store.sweep(Duration::from_secs(self.config.get().grace_seconds))
    }
}

impl Server {
    /// Parks.
    pub fn open(config: Live<Config>, clock: Arc<dyn Clock>) -> anyhow::Result<Server> {
        let (settings, registry) = (config.get(), Registry::new());
        let endpoint = match &settings.tls {
            Some(tls) => {
                Endpoint::tls(&settings.http, Acceptor::from_pem_files(&tls.certificate, &tls.key)?)
            }
            None => (&settings.http).into(),
        };
        let store = Store::open(&settings, clock, &registry)?;
        let max_body_bytes = settings.max_object_bytes.max(JSON_BYTES_MAX);
        let mut listener =
            plainsail::server::Server::new(Limits { max_body_bytes, ..settings.limits.clone() });
        listener.report_to(&registry);
        registry.include_runtime(&Handle::current()?);

        let sweeper = Sweeper { store: store.clone(), config: config.clone() };
        let sweeping = sweeper.clone();
        add_job(&mut listener, SWEEP_PERIOD, "sweep", move || sweeping.sweep_store());
        if store.is_shared() {
            add_spool_jobs(&mut listener, &store);
        }
        let api = Api::new(store, config, registry);
        let address =
            listener.http(endpoint, api.router()).context("choose another address with --http")?;
        if settings.access_keys.is_empty() && !address.ip().is_loopback() {
            log::warn!("other machines will be refused until the config file has access_keys");
        }
        Ok(Server { listener, address, sweeper })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// For stopping it from elsewhere.
    pub fn stopper(&self) -> Stopper {
        self.listener.stopper()
    }

    /// For sweeping at a moment of one's own choice.
    pub fn sweeper(&self) -> Sweeper {
        self.sweeper.clone()
    }

    /// Serves until SIGTERM or Ctrl-C. Parks.
    pub fn run(self) -> anyhow::Result<()> {
        self.serve_and_close(plainsail::server::Server::run)
    }

    /// Like [`run`](Self::run), until its [`stopper`](Self::stopper) is used, leaving signals alone.
    pub fn serve(self) -> anyhow::Result<()> {
        self.serve_and_close(plainsail::server::Server::serve)
    }

    fn serve_and_close(
        self,
        serve: fn(plainsail::server::Server) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let served = serve(self.listener);
        if let Err(error) = self.sweeper.store.close() {
            log::warn!("cannot record the stop: {error}");
        }
        Ok(served?)
    }
}

/// Keeps the server in touch with a back end that can be unreachable.
fn add_spool_jobs(listener: &mut plainsail::server::Server, store: &Arc<Store>) {
    // Apart from the replay, or one object that cannot move would prolong every outage.
    let (checking_in, mut last_check_in) = (store.clone(), time::now());
    add_job(listener, RECONNECT_PERIOD, "check-in", move || {
        if checking_in.takes(Use::Write) && time::now() < last_check_in + CHECK_IN_PERIOD {
            return Ok(());
        }
        last_check_in = time::now();
        match checking_in.check_in() {
            Err(error) if !error.ends_all_work() => {
                log::error!("cannot use the back end: {error}");
                Ok(time::sleep(CHECK_IN_PERIOD)?)
            }
            outcome => outcome,
        }
    });
    let (replaying, mut pause, mut last_replay) = (store.clone(), Duration::ZERO, time::now());
    add_job(listener, RECONNECT_PERIOD, "replay", move || {
        // What a new outage brings must not wait for an object that keeps failing.
        if replaying.takes(Use::Write) && time::now() < last_replay + pause {
            return Ok(());
        }
        let failures = replaying.replay();
        let has_failed = failures.as_ref().map_or_else(|it| !it.ends_all_work(), |&it| it > 0);
        let longer = (2 * pause).clamp(RECONNECT_PERIOD, REPLAY_PAUSE_MAX);
        (pause, last_replay) = (if has_failed { longer } else { Duration::ZERO }, time::now());
        failures.map(drop)
    });
}

/// Work that is cut off at a stop, as it goes on after the next start. An outage is no failure of
/// it: that is logged once, where it is noticed.
fn add_job(
    listener: &mut plainsail::server::Server,
    period: Duration,
    name: &'static str,
    mut work: impl FnMut() -> Result<()> + Send + 'static,
) {
    let stop = listener.stop_signal();
    listener.every(period, name, move || {
        let run = || match work() {
            Err(error) if !error.ends_all_work() => Err(io::Error::other(error)),
            _ => Ok(()),
        };
        stop.until(run).map(drop)
    });
}

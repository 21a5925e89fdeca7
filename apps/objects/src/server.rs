//! The whole server: the store, its listener and its background work.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use plainsail::config::Live;
use plainsail::metrics::Registry;
use plainsail::server::{Endpoint, Limits, Stopper};
use plainsail::tls::Acceptor;
use plainsail::{Handle, time};

use crate::api::{Api, JSON_BYTES_MAX};
use crate::clock::Clock;
use crate::config::Config;
use crate::error::Error;
use crate::store::{Store, Use};

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);
const CHECK_IN_PAUSE: Duration = Duration::from_secs(5);
/// Between sweeps, and after a failure that trying at once would only repeat.
const LONG_PAUSE: Duration = Duration::from_secs(60);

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
        Ok(self.store.sweep(Duration::from_secs(self.config.get().grace_seconds))?)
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
        self.work_beside(plainsail::server::Server::run)
    }

    /// Like [`run`](Self::run), until its [`stopper`](Self::stopper) is used, leaving signals alone.
    pub fn serve(self) -> anyhow::Result<()> {
        self.work_beside(plainsail::server::Server::serve)
    }

    fn work_beside(
        self,
        serve: fn(plainsail::server::Server) -> std::io::Result<()>,
    ) -> anyhow::Result<()> {
        let Server { listener, sweeper, .. } = self;
        let store = &sweeper.store;
        let sweep = || sweeper.sweep().map(|()| LONG_PAUSE);
        // Apart from the replay, or one object that cannot move would prolong every outage.
        let last_check_in = Mutex::new(time::now());
        let check_in = || {
            if store.takes(Use::Write) && time::now() < *last_check_in.lock() + CHECK_IN_PAUSE {
                return Ok(RECONNECT_PAUSE);
            }
            *last_check_in.lock() = time::now();
            match store.check_in() {
                Err(error) if !error.ends_all_work() => {
                    log::error!("cannot use the back end: {error}");
                    Ok(CHECK_IN_PAUSE)
                }
                outcome => Ok(outcome.map(|()| RECONNECT_PAUSE)?),
            }
        };
        let replay = || match store.replay()? {
            0 => Ok(RECONNECT_PAUSE),
            _ => Ok(LONG_PAUSE),
        };
        let served = plainsail::scope(|scope| {
            let start_and_serve = || {
                scope.spawn_named("sweeper", || repeat("sweep", sweep))?;
                if store.is_shared() {
                    scope.spawn_named("check-in", || repeat("check in", check_in))?;
                    scope.spawn_named("spool", || repeat("empty the spool", replay))?;
                }
                serve(listener)
            };
            let served = start_and_serve();
            scope.cancel();
            served
        });
        if let Err(error) = store.close() {
            log::warn!("cannot record the stop: {error}");
        }
        Ok(served?)
    }
}

/// Runs `work` until it is cancelled, pausing each time for as long as `work` says.
fn repeat(purpose: &str, work: impl Fn() -> anyhow::Result<Duration>) {
    loop {
        let pause = work().unwrap_or_else(|error| {
            if plainsail::is_cancelled() || error.downcast_ref().is_some_and(Error::ends_all_work) {
                return RECONNECT_PAUSE;
            }
            log::error!("cannot {purpose}: {error:#}");
            LONG_PAUSE
        });
        if time::sleep(pause).is_err() {
            return;
        }
    }
}

//! Listeners with limits, for any protocol that is a function of a connection.
//!
//! ```no_run
//! use std::io::{BufRead, Write};
//! use plainsail::server::{Connection, Server};
//!
//! fn shout(connection: &mut Connection) -> std::io::Result<()> {
//!     while connection.next_request()? {
//!         let mut line = String::new();
//!         std::io::Read::take(&mut *connection, 1024).read_line(&mut line)?;
//!         connection.write_all(line.to_uppercase().as_bytes())?;
//!     }
//!     Ok(())
//! }
//!
//! fn main() -> std::io::Result<()> {
//!     plainsail::run(|| {
//!         let mut server = Server::default();
//!         server.listen("127.0.0.1:7000", shout)?;
//!         server.run()
//!     })
//! }
//! ```

mod accept;
mod connection;
mod endpoint;
mod interrupt;
mod jobs;
mod limits;
#[cfg(feature = "http2")]
mod multiplex;
#[cfg(feature = "proxy-protocol")]
mod proxy;
mod room;
mod state;
mod stop;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{fmt, io};

pub use connection::Connection;
pub(crate) use connection::Origin;
pub use endpoint::Endpoint;
pub(crate) use interrupt::interrupt_on;
pub use limits::{AddressRange, Limits};
#[cfg(feature = "http2")]
pub(crate) use multiplex::Multiplex;
pub use state::{Stats, Stopper};
pub use stop::StopSignal;
pub(crate) use stop::with_last_chance;

use crate::metrics::Registry;
use crate::process::{Signal, Signals};
use crate::{Builder, time};
use accept::accept_all;
use endpoint::Listener;
use jobs::Job;
use room::Room;
use state::State;

/// How long an upgraded connection may be silent, and an event stream go on, once the server is stopping.
pub(crate) const GRACE_AT_STOP: Duration = Duration::from_secs(1);

type Protocol = Arc<dyn Fn(&mut Connection) -> io::Result<()> + Send + Sync>;

/// Any number of listeners under one set of [`Limits`]. Each connection gets a coroutine.
///
/// Adding a listener of any kind parks only to look up a name or to make a Unix socket's file.
pub struct Server {
    state: Arc<State>,
    listeners: Vec<(Listener, Protocol)>,
    jobs: Vec<Job>,
}

impl Default for Server {
    fn default() -> Self {
        Server::new(Limits::default())
    }
}

impl Server {
    /// A server with no listeners yet. Never parks.
    pub fn new(limits: Limits) -> Server {
        Server { state: Arc::new(State::new(limits)), listeners: Vec::new(), jobs: Vec::new() }
    }

    /// Binds `endpoint` for a protocol of your own, logs the address and returns it; a Unix socket
    /// counts as `127.0.0.1:0`. Parks while it binds.
    pub fn listen(
        &mut self,
        endpoint: impl Into<Endpoint>,
        protocol: impl Fn(&mut Connection) -> io::Result<()> + Send + Sync + 'static,
    ) -> io::Result<SocketAddr> {
        self.listen_as("TCP", endpoint, protocol)
    }

    /// Like [`listen`](Self::listen), with the protocol's name for the log and for its coroutines.
    /// Parks while it binds.
    pub fn listen_as(
        &mut self,
        name: &'static str,
        endpoint: impl Into<Endpoint>,
        protocol: impl Fn(&mut Connection) -> io::Result<()> + Send + Sync + 'static,
    ) -> io::Result<SocketAddr> {
        let listener = Listener::bind(name, endpoint.into())?;
        let address = listener.address;
        self.listeners.push((listener, Arc::new(protocol)));
        Ok(address)
    }

    /// For stopping the server from elsewhere, and reading its counts. Never parks.
    pub fn stopper(&self) -> Stopper {
        Stopper(self.state.clone())
    }

    /// For coroutines that should end when the server stops. Never parks.
    pub fn stop_signal(&self) -> StopSignal {
        self.state.stop_signal.clone()
    }

    /// Adds the server's [`Stats`] to `registry`. Never parks.
    pub fn report_to(&self, registry: &Registry) {
        let read = |figure: fn(Stats) -> u64| {
            let stopper = self.stopper();
            move || figure(stopper.stats()) as f64
        };
        registry.gauge_fn(
            "plainsail_connections",
            "Open connections.",
            &[],
            read(|stats| stats.connections as u64),
        );
        registry.gauge_fn(
            "plainsail_requests",
            "Requests being handled.",
            &[],
            read(|stats| stats.requests as u64),
        );
        registry.counter_fn(
            "plainsail_connections_total",
            "Connections served.",
            &[],
            read(|stats| stats.accepted),
        );
        registry.counter_fn(
            "plainsail_connections_refused_total",
            "Connections turned away by the address lists.",
            &[],
            read(|stats| stats.refused),
        );
        registry.counter_fn(
            "plainsail_requests_shed_total",
            "Requests refused during overload.",
            &[],
            read(|stats| stats.shed),
        );
    }

    /// Parks until SIGTERM, Ctrl-C or a [`Stopper`], and then drains like [`serve`](Self::serve). It
    /// ignores SIGHUP, SIGUSR1 and SIGUSR2, unless the program listens for them.
    pub fn run(self) -> io::Result<()> {
        crate::process::ignore_reload_signals()?;
        let (mut signals, stopper) =
            (Signals::new(&[Signal::Terminate, Signal::Interrupt])?, self.stopper());
        let watcher = Builder::new().name("signals").spawn(move || {
            if let Ok(signal) = signals.wait() {
                log::info!("stopping on {signal:?}");
                stopper.stop();
            }
        })?;
        let served = self.serve();
        watcher.cancel();
        served
    }

    /// Parks until a [`Stopper`] is used, leaving signals alone. Then it gives the [`StopSignal`], closes
    /// the listeners and the idle connections, gives requests in progress and then jobs [`Limits::drain_timeout`] to
    /// finish, and cancels the rest. An upgraded connection counts as idle once it has been silent
    /// for a second, and an event stream is cancelled after a second.
    pub fn serve(self) -> io::Result<()> {
        let Server { state, listeners, jobs } = self;
        let (state, room) = (&state, &Room::new(state.limits.max_connections));
        let coroutines = listeners.iter().map(|(listener, _)| listener.coroutines).max();
        state.connections_max.store(room.capacity(coroutines.unwrap_or(1)), Ordering::Relaxed);
        // Requests that are still in progress may need the jobs, so those stop last.
        let stop_jobs = &StopSignal::new();
        crate::scope(|scope| {
            let (mut acceptors, mut workers) = (Vec::new(), Vec::new());
            let start = |(listener, protocol): (Listener, Protocol)| {
                listener.announce();
                let accept = move || accept_all(scope, listener, &protocol, state, room);
                scope.spawn_local_named("listener", accept).map(|acceptor| acceptors.push(acceptor))
            };
            let start_job = |Job { name, run }| {
                scope
                    .spawn_named(name, || run.into_inner()(stop_jobs))
                    .map(|worker| workers.push((name, worker)))
            };
            let started = listeners.into_iter().try_for_each(start);
            let started = started.and_then(|()| jobs.into_iter().try_for_each(start_job));
            let served = started.and_then(|()| Ok(state.stop_signal.wait()?));

            state.stop_signal.give();
            acceptors.iter().for_each(|acceptor| acceptor.cancel());
            state.close_idle_connections();
            time::timeout(state.limits.drain_timeout, || {
                if !drain(state, room) && served.is_ok() {
                    log::warn!(
                        "cutting off {} connections that are still busy",
                        room.connections()
                    );
                }
            });
            stop_jobs.give();
            time::timeout(state.limits.drain_timeout, || {
                for (name, worker) in &workers {
                    if worker.wait().is_err() && !worker.is_finished() && served.is_ok() {
                        log::warn!("cutting off the job {name:?}, which is still busy");
                    }
                }
            });
            scope.cancel();
            served
        })
    }
}

/// Parks until every connection has ended, and returns false if the deadline passes first.
fn drain(state: &State, room: &Room) -> bool {
    while time::timeout(GRACE_AT_STOP, || room.await_empty()).is_err() {
        if crate::yield_now().is_err() {
            return false;
        }
        state.close_silent_connections();
    }
    true
}

impl fmt::Debug for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Server").field("limits", &self.state.limits).finish_non_exhaustive()
    }
}

//! A pool of connections of any kind. The HTTP, RPC, PostgreSQL, Redis and AMQP clients all use it.
//!
//! ```no_run
//! use std::io::Write;
//! use plainsail::net::{Stream, TcpStream};
//! use plainsail::pool::{Options, Pool, Resource};
//!
//! struct Printer(Stream);
//!
//! impl Resource for Printer {
//!     fn seems_open(&mut self) -> bool {
//!         self.0.is_quiet()
//!     }
//! }
//!
//! # plainsail::run(|| {
//! let connect = || Ok(Printer(TcpStream::connect("printer:9100")?.into()));
//! let printers = Pool::new("printers", Options { max: 4, ..Options::default() }, connect)?;
//! let mut printer = printers.get()?;
//! if printer.0.write_all(b"two teapots\n").is_err() {
//!     printer.discard();
//! }
//! # std::io::Result::Ok(()) }).unwrap();
//! ```

mod backoff;
mod line;
mod options;
mod shared;
mod standing;
mod stock;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::{fmt, io};

pub use backoff::{Backoff, is_outage};
pub use options::{Options, Resource, Stats};
use shared::{Loan, Shared};
pub use standing::Standing;
use stock::Entry;

use crate::metrics::Registry;

/// Lends connections to one caller at a time, in the order in which callers ask; one on another
/// thread may be passed by those who ask up to 5 ms after it. Clones share the pool, which closes with
/// the last of them.
pub struct Pool<T: Resource>(Arc<Owner<T>>);

struct Owner<T: Resource>(Arc<Shared<T>>);

impl<T: Resource> Drop for Owner<T> {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl<T: Resource> Pool<T> {
    /// A pool that calls `connect` for each new connection. `name` stands in errors and metrics.
    /// Never parks. With a [minimum](Options::min), it fails outside a runtime.
    pub fn new(
        name: impl Into<String>,
        options: Options,
        connect: impl Fn() -> io::Result<T> + Send + Sync + 'static,
    ) -> io::Result<Pool<T>> {
        let shared = Shared::start(name.into(), options, Box::new(connect))?;
        Ok(Pool(Arc::new(Owner(shared))))
    }

    /// Parks until a connection is free or has been made. It gives up at the caller's deadline or
    /// after [`Options::wait_timeout`], with an error that says what it was waiting for. A connection
    /// that was begun for a caller whose time ran out is finished, for the next.
    #[track_caller]
    pub fn get(&self) -> io::Result<Lease<T>> {
        self.0.0.lend().map(Lease)
    }

    /// The name that it was given. Never parks.
    pub fn name(&self) -> &str {
        self.0.0.name()
    }

    /// Closes the idle connections, as when one of them shows that the server has gone. Never parks.
    pub fn close_idle(&self) {
        self.0.0.close_idle();
    }

    /// Its figures now. Never parks.
    pub fn stats(&self) -> Stats {
        self.0.0.stats()
    }

    /// Adds its [`Stats`] as `plainsail_pool_*`, with its name as the label `pool`. Never parks.
    pub fn report_to(&self, registry: &Registry) {
        let labels = [("pool", self.0.0.name())];
        let reader = |pick: fn(Stats) -> f64| {
            let pool = Arc::downgrade(&self.0.0);
            move || pool.upgrade().map_or(0.0, |pool| pick(pool.stats()))
        };
        let gauge = |name, help, pick| {
            registry.gauge_fn(&format!("plainsail_pool_{name}"), help, &labels, reader(pick));
        };
        let counter = |name, help, pick| {
            let name = format!("plainsail_pool_{name}_total");
            registry.counter_fn(&name, help, &labels, reader(pick));
        };
        gauge("connections", "Connections, open or opening.", |all| all.connections as f64);
        gauge("idle", "Connections that nobody is using.", |all| all.idle as f64);
        gauge("waiting", "Callers in line for a connection.", |all| all.waiting as f64);
        counter("opened", "Connections made.", |all| all.opened as f64);
        counter("connect_failures", "Failures to connect.", |all| all.connect_failures as f64);
        counter("timeouts", "Callers that got no connection in time.", |all| all.timeouts as f64);
        counter("wait_seconds", "Time that callers spent in line.", |all| all.waited.as_secs_f64());
    }
}

impl<T: Resource> Clone for Pool<T> {
    fn clone(&self) -> Self {
        Pool(self.0.clone())
    }
}

impl<T: Resource> fmt::Debug for Pool<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Pool").field(&self.0.0.name()).finish()
    }
}

/// A connection on loan. Dropping this returns it, unless it is [not reusable](Resource::is_reusable)
/// or the holder is panicking. None of its calls park.
pub struct Lease<T: Resource>(Loan<T>);

impl<T: Resource> Lease<T> {
    /// Closes the connection instead of returning it.
    pub fn discard(mut self) {
        self.0.pool.retire(self.0.entry.take());
    }

    /// Whether the connection has been in the pool before, where its server may have closed it.
    pub fn is_reused(&self) -> bool {
        self.0.entry.as_ref().is_some_and(Entry::is_reused)
    }
}

impl<T: Resource> Deref for Lease<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.entry.as_ref().expect("only the lease's end takes it").resource
    }
}

impl<T: Resource> DerefMut for Lease<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0.entry.as_mut().expect("only the lease's end takes it").resource
    }
}

impl<T: Resource> fmt::Debug for Lease<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Lease").field(&self.0.pool.name()).finish()
    }
}

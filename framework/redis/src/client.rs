//! The handle that a service keeps.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use plainsail::metrics::Registry;
use plainsail::pool::{Options, Pool, Stats};
use plainsail::time;
use plainsail::tls::Connector;

use crate::session::{Session, into_redis_error};
use crate::target::Target;
use crate::{Connection, Result, Subscriber};

/// Settings for a [`Redis`]. Only [`connect`](Self::connect) parks.
pub struct Builder {
    url: String,
    pool: Options,
    timeout: Duration,
    connector: Option<Connector>,
}

impl Builder {
    /// The pool's limits. The default is [`Options::default`] with up to 64 connections.
    pub fn pool(self, pool: Options) -> Builder {
        Builder { pool, ..self }
    }

    /// The limit for a command when the caller has no deadline; 30 s by default.
    pub fn timeout(self, timeout: Duration) -> Builder {
        Builder { timeout, ..self }
    }

    /// Connects with TLS, and trusts whom `connector` does.
    pub fn tls(self, connector: Connector) -> Builder {
        Builder { connector: Some(connector), ..self }
    }

    /// Parks until one connection is made, so that a wrong URL shows at the start. It waits for a
    /// server that is down as any call does.
    pub fn connect(self) -> Result<Redis> {
        let target = Arc::new(Target::new(&self.url, self.connector)?);
        let shared = target.clone();
        let pool = Pool::new(target.name(), self.pool, move || Session::open(&shared))?;
        let redis = Redis { pool, target, timeout: self.timeout };
        redis.connection().map(|_| redis)
    }
}

/// It leaves out the URL, which may hold a password.
impl fmt::Debug for Builder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Builder").field("pool", &self.pool).finish_non_exhaustive()
    }
}

/// A pool of connections to one server. Clones share it.
#[derive(Clone)]
pub struct Redis {
    pool: Pool<Session>,
    target: Arc<Target>,
    timeout: Duration,
}

impl Redis {
    /// [Connects](Builder::connect) with the default settings, to a URL such as
    /// `redis://user:password@host:6379/0`, `rediss://host` for TLS, or `redis+unix:///path`. Parks.
    pub fn connect(url: &str) -> Result<Redis> {
        Redis::builder(url).connect()
    }

    /// The default settings, to be changed. Never parks.
    pub fn builder(url: &str) -> Builder {
        let pool = Options { max: 64, ..Options::default() };
        Builder { url: url.into(), pool, timeout: Duration::from_secs(30), connector: None }
    }

    /// Parks until a connection is free or has been made, and waits for a server that is restarting.
    pub fn connection(&self) -> Result<Connection> {
        let session = self.pool.get().map_err(into_redis_error)?;
        Ok(Connection { session, database: self.target.login().db(), timeout: self.timeout })
    }

    /// Subscribes to `channels`, on a connection outside the pool. Parks until the server agrees.
    pub fn subscribe(&self, channels: &[&str]) -> Result<Subscriber> {
        time::timeout(self.timeout, || Subscriber::open(self.target.clone(), channels))
    }

    /// The pool's figures. Never parks.
    pub fn stats(&self) -> Stats {
        self.pool.stats()
    }

    /// Adds the pool's [metrics](Pool::report_to). Never parks.
    pub fn report_to(&self, registry: &Registry) {
        self.pool.report_to(registry);
    }
}

impl fmt::Debug for Redis {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Redis").field(&self.target.name()).finish()
    }
}

//! The handle that a service keeps: a pool, and calls that borrow from it.

use std::fmt;
use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use plainsail::metrics::Registry;
use plainsail::pool::{Options, Pool, Stats};
use plainsail::tls::Connector;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use crate::session::Session;
use crate::target::Target;
use crate::{Connection, Error, Listener, Params, Result};

/// Settings for a [`Postgres`]. Only [`connect`](Self::connect) parks.
pub struct Builder {
    url: String,
    pool: Options,
    connector: Option<Connector>,
}

impl Builder {
    /// The pool's limits; [`Options::default`] by default.
    pub fn pool(self, pool: Options) -> Builder {
        Builder { pool, ..self }
    }

    /// Requires TLS with these settings, such as a client certificate, in place of the URL's.
    pub fn tls(self, connector: Connector) -> Builder {
        Builder { connector: Some(connector), ..self }
    }

    /// Parks until one connection is made, so that a wrong URL shows at the start. It waits for a
    /// server that is down as any call does.
    pub fn connect(self) -> Result<Postgres> {
        let target = Arc::new(Target::new(&self.url, self.connector)?);
        let (wait_timeout, shared) = (self.pool.wait_timeout, target.clone());
        let pool = Pool::new(target.name(), self.pool, move || Ok(Session::open(&shared)?))?;
        pool.get()?;
        Ok(Postgres { pool, target, wait_timeout })
    }
}

/// It leaves out the URL, which may hold a password.
impl fmt::Debug for Builder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Builder").field("pool", &self.pool).finish_non_exhaustive()
    }
}

/// A pool of connections to one database. Clones share it. Each call parks until it has a
/// [`Connection`], and does what the method of the same name does there.
#[derive(Clone)]
pub struct Postgres {
    pool: Pool<Session>,
    target: Arc<Target>,
    wait_timeout: Duration,
}

impl Postgres {
    /// [Connects](Builder::connect) with the default settings, to a URL such as
    /// `postgres://user:password@host:5432/database?sslmode=require`.
    pub fn connect(url: &str) -> Result<Postgres> {
        Postgres::builder(url).connect()
    }

    /// The default settings, to be changed. Never parks.
    pub fn builder(url: &str) -> Builder {
        Builder { url: url.into(), pool: Options::default(), connector: None }
    }

    /// A connection to hold, for calls that need one session.
    pub fn connection(&self) -> Result<Connection> {
        Ok(Connection::new(self.pool.get()?))
    }

    /// See [`Connection::query`].
    pub fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        self.once(|connection| connection.query(sql, params))
    }

    /// See [`Connection::query_one`].
    pub fn query_one(&self, sql: &str, params: Params<'_>) -> Result<Row> {
        self.once(|connection| connection.query_one(sql, params))
    }

    /// See [`Connection::query_opt`].
    pub fn query_opt(&self, sql: &str, params: Params<'_>) -> Result<Option<Row>> {
        self.once(|connection| connection.query_opt(sql, params))
    }

    /// See [`Connection::execute`].
    pub fn execute(&self, sql: &str, params: Params<'_>) -> Result<u64> {
        self.once(|connection| connection.execute(sql, params))
    }

    /// See [`Connection::batch`].
    pub fn batch(&self, sql: &str) -> Result<()> {
        self.once(|connection| connection.batch(sql))
    }

    /// See [`Connection::pipeline`].
    pub fn pipeline<'a, P: AsRef<[&'a (dyn ToSql + Sync)]>>(
        &self,
        queries: impl IntoIterator<Item = (&'a str, P)>,
    ) -> Result<Vec<Vec<Row>>> {
        self.once(|connection| connection.pipeline(queries))
    }

    /// See [`Connection::for_each`].
    pub fn for_each<E: From<Error>>(
        &self,
        sql: &str,
        params: Params<'_>,
        visit: impl FnMut(Row) -> Result<(), E>,
    ) -> Result<(), E> {
        self.connection()?.for_each(sql, params, visit)
    }

    /// See [`Connection::copy_in`].
    pub fn copy_in(&self, sql: &str, input: impl Read) -> Result<u64> {
        self.connection()?.copy_in(sql, input)
    }

    /// See [`Connection::copy_out`].
    pub fn copy_out(&self, sql: &str, output: impl Write) -> Result<u64> {
        self.connection()?.copy_out(sql, output)
    }

    /// See [`Connection::transaction`]. Within `work`, use the connection that it is given: a call on
    /// the pool is outside the transaction, and waits for a second connection.
    pub fn transaction<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T, E>,
    ) -> Result<T, E> {
        self.connection()?.transaction(work)
    }

    /// Listens to `channels`, on a session outside the pool. Their names keep their case. Parks
    /// until the server is listening.
    pub fn listen(&self, channels: &[&str]) -> Result<Listener> {
        Listener::open(self.target.clone(), channels, self.wait_timeout)
    }

    /// The pool's figures. Never parks.
    pub fn stats(&self) -> Stats {
        self.pool.stats()
    }

    /// Adds the pool's [metrics](Pool::report_to). Never parks.
    pub fn report_to(&self, registry: &Registry) {
        self.pool.report_to(registry);
    }

    /// Success must not be reported for work that dropping the connection will roll back.
    fn once<T>(&self, call: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let mut connection = self.connection()?;
        let value = call(&mut connection)?;
        if connection.is_in_transaction()? { Err(Error::LeftOpen) } else { Ok(value) }
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Postgres").field(&self.target.name()).finish()
    }
}

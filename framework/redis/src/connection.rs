//! A connection on loan from the pool, as the redis crate's commands need it.

use std::fmt;
use std::time::Duration;

use plainsail::pool::{Lease, Resource};
use plainsail::time;
use redis::{Cmd, ConnectionLike, Value};

use crate::Result;
use crate::session::{Session, into_redis_error};

/// Runs any command, pipeline or script of the redis crate. Each parks until its reply is here or
/// the caller's deadline has passed, and is never sent twice.
///
/// Dropping it returns it to the pool. It is closed instead if a command was cut short, or if it is
/// left changed by `WATCH`, `MULTI`, `SELECT` or the like.
pub struct Connection {
    pub(crate) session: Lease<Session>,
    pub(crate) database: i64,
    /// For a caller that has no deadline.
    pub(crate) timeout: Duration,
}

impl Connection {
    fn exchange(&mut self, packed: &[u8], count: usize) -> Result<Vec<Value>> {
        let limit = if time::deadline().is_some() { Duration::MAX } else { self.timeout };
        time::timeout(limit, || self.session.exchange(packed, count)).map_err(into_redis_error)
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command(&mut self, packed: &[u8]) -> Result<Value> {
        Ok(self.exchange(packed, 1)?.pop().unwrap_or(Value::Nil))
    }

    fn req_command(&mut self, command: &Cmd) -> Result<Value> {
        let count = usize::from(!command.is_no_response());
        Ok(self.exchange(&command.get_packed_command(), count)?.pop().unwrap_or(Value::Nil))
    }

    /// The first `skipped` replies are those to `MULTI` and to the commands that it queues.
    fn req_packed_commands(
        &mut self,
        packed: &[u8],
        skipped: usize,
        count: usize,
    ) -> Result<Vec<Value>> {
        let mut replies = self.exchange(packed, skipped + count)?;
        let refusal = replies.drain(..skipped).find_map(|reply| reply.extract_error().err());
        refusal.map_or(Ok(replies), Err)
    }

    fn get_db(&self) -> i64 {
        self.database
    }

    fn check_connection(&mut self) -> bool {
        time::timeout(self.timeout, || self.session.check()).is_ok()
    }

    fn is_open(&self) -> bool {
        !self.session.is_broken()
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Connection").finish_non_exhaustive()
    }
}

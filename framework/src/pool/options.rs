//! What a pool is told, and what it tells.

use std::io;
use std::time::Duration;

/// A connection that a [`Pool`](super::Pool) can hold. Dropping it closes it.
pub trait Resource: Send + 'static {
    /// Whether it is between requests, and so fit for another caller. Asked each time that it comes
    /// back. It must not park.
    fn is_reusable(&self) -> bool {
        true
    }

    /// Whether its server has left it open while it was idle. Asked each time that it is lent again.
    /// It must not park.
    fn seems_open(&mut self) -> bool;

    /// Proves that it works, as with a ping, in 5 seconds at most. It may park. The pool calls it
    /// as [`Options::check_after`] and [`heartbeat_interval`](Self::heartbeat_interval) say.
    fn check(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// How often to [check](Self::check) it while it is idle, if at all.
    fn heartbeat_interval(&self) -> Option<Duration> {
        None
    }

    /// Whether a failure to connect may pass, as while a server restarts. If so, the caller waits
    /// and the pool tries again.
    fn is_passing(_failure: &io::Error) -> bool {
        false
    }
}

/// A pool's limits. `Duration::MAX` stands for never.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// Connections that are made in the background and kept while idle; 0 by default.
    pub min: usize,
    /// While this many are in use, callers wait in line; 16 by default.
    pub max: usize,
    /// A connection that comes back while this many are idle is closed; no limit by default.
    pub max_idle: usize,
    /// The longest wait for a connection, making one included; 10 s by default.
    pub wait_timeout: Duration,
    /// A connection beyond the minimum is closed once it has been idle this long; 10 minutes by default.
    pub idle_timeout: Duration,
    /// A connection is replaced at this age, or up to a tenth sooner, but never while it is lent; an
    /// hour by default.
    pub lifetime: Duration,
    /// A connection that has been silent this long is [checked](Resource::check) before it is lent; 1 s
    /// by default.
    pub check_after: Duration,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            min: 0,
            max: 16,
            max_idle: usize::MAX,
            wait_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(600),
            lifetime: Duration::from_secs(3600),
            check_after: Duration::from_secs(1),
        }
    }
}

/// A pool's figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Connections that are idle, lent or being made.
    pub connections: usize,
    /// Connections that nobody is using.
    pub idle: usize,
    /// Callers in line.
    pub waiting: usize,
    /// Connections made so far.
    pub opened: u64,
    /// Attempts to connect that failed.
    pub connect_failures: u64,
    /// Callers that got no connection in time.
    pub timeouts: u64,
    /// The time that all callers have spent in line.
    pub waited: Duration,
}

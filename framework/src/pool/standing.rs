//! One connection that its owner keeps, such as a subscription.

use std::time::Duration;
use std::{fmt, io};

use super::{Lease, Options, Pool, Resource};

/// One connection that is made when it is needed, and made again after it is
/// [discarded](Self::discard). It waits out an outage as a [`Pool`] does.
pub struct Standing<T: Resource> {
    lease: Option<Lease<Unchecked<T>>>,
    pool: Pool<Unchecked<T>>,
}

/// Its owner finds out whether it works, by using it.
struct Unchecked<T> {
    inner: T,
}

impl<T: Resource> Resource for Unchecked<T> {
    fn seems_open(&mut self) -> bool {
        true
    }

    fn is_passing(failure: &io::Error) -> bool {
        T::is_passing(failure)
    }
}

impl<T: Resource> Standing<T> {
    /// As [`Pool::new`]. Never parks.
    pub fn new(
        name: impl Into<String>,
        connect: impl Fn() -> io::Result<T> + Send + Sync + 'static,
    ) -> Standing<T> {
        let never = Duration::MAX;
        let options = Options {
            max: 1,
            wait_timeout: never,
            idle_timeout: never,
            lifetime: never,
            ..Options::default()
        };
        let pool = Pool::new(name, options, move || connect().map(|inner| Unchecked { inner }));
        Standing { lease: None, pool: pool.expect("only a minimum needs a runtime") }
    }

    /// The connection, if it has one. Never parks.
    pub fn current(&mut self) -> Option<&mut T> {
        self.lease.as_mut().map(|lease| &mut lease.inner)
    }

    /// Parks until it has a connection, for as long as the caller's deadline allows.
    #[track_caller]
    pub fn connect(&mut self) -> io::Result<&mut T> {
        let lease = self.lease.take().map_or_else(|| self.pool.get(), Ok)?;
        Ok(&mut self.lease.insert(lease).inner)
    }

    /// Closes the connection. Never parks.
    pub fn discard(&mut self) {
        if let Some(lease) = self.lease.take() {
            lease.discard();
        }
    }

    /// The name that it was given. Never parks.
    pub fn name(&self) -> &str {
        self.pool.name()
    }
}

impl<T: Resource> fmt::Debug for Standing<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Standing").field(&self.name()).finish()
    }
}

//! A request's body as the router sees it, however it arrives.

use std::io::{self, Read};

use super::{Error, Result};
use crate::net::Stream;
use crate::server::{Connection, Origin, StopSignal};

/// `Send + Sync`, so that a handler can lend its request to the children of a scope.
pub(crate) trait Incoming: Read + Send + Sync {
    /// Replaces the server's `max_body_bytes`, before anything is read.
    fn set_limit(&mut self, bytes_max: u64);

    /// Finds the faults that can be found before the handler acts. It may park.
    fn check(&mut self) -> Result<()>;

    /// Why reading failed, the first time that this is asked.
    fn take_fault(&mut self) -> Option<Error>;

    /// `None` for a call in process.
    fn caller(&self) -> Option<&dyn Caller>;

    #[cfg(feature = "grpc")]
    fn http2(&mut self) -> Option<&mut super::http2::Exchange> {
        None
    }
}

/// Where a request came from: a connection, or one stream of it.
pub(crate) trait Caller {
    fn origin(&self) -> Origin;

    fn stop_signal(&self) -> StopSignal;

    fn is_gone(&self) -> bool;

    /// What to watch for the caller's leaving, unless that cancels the handler anyway.
    fn socket(&self) -> Option<&Stream>;
}

impl Caller for Connection {
    fn origin(&self) -> Origin {
        self.origin
    }

    fn stop_signal(&self) -> StopSignal {
        self.stop_signal()
    }

    fn is_gone(&self) -> bool {
        self.stream().is_peer_gone()
    }

    fn socket(&self) -> Option<&Stream> {
        Some(self.stream())
    }
}

/// A body that is all in memory.
pub(crate) struct Whole<'a> {
    unread: &'a [u8],
    length: u64,
    bytes_max: u64,
    connection: Option<&'a Connection>,
}

impl<'a> Whole<'a> {
    pub fn new(bytes: &'a [u8], bytes_max: u64, connection: Option<&'a Connection>) -> Self {
        Whole { unread: bytes, length: bytes.len() as u64, bytes_max, connection }
    }
}

impl Read for Whole<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.check()?;
        self.unread.read(buffer)
    }
}

impl Incoming for Whole<'_> {
    fn set_limit(&mut self, bytes_max: u64) {
        self.bytes_max = bytes_max;
    }

    fn check(&mut self) -> Result<()> {
        if self.length > self.bytes_max { Err(Error::too_large(self.bytes_max)) } else { Ok(()) }
    }

    fn take_fault(&mut self) -> Option<Error> {
        None
    }

    fn caller(&self) -> Option<&dyn Caller> {
        Some(self.connection?)
    }
}

//! How much of a request's body has come, and what is wrong with it, in any version of HTTP.

use std::{io, mem};

use super::{Error, Result};
use crate::{WaitError, time};

pub(super) struct Progress {
    bytes: u64,
    pub bytes_max: u64,
    /// The first one stays, and fails every later read.
    fault: Option<Error>,
    is_fault_taken: bool,
}

impl Progress {
    #[inline]
    pub fn new(bytes_max: u64) -> Progress {
        Progress { bytes: 0, bytes_max, fault: None, is_fault_taken: false }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    #[inline]
    pub fn has_fault(&self) -> bool {
        self.fault.is_some()
    }

    /// Returns the count of a read, or 0 if it failed. `WouldBlock` is no fault.
    pub fn note(&mut self, read: io::Result<usize>) -> usize {
        let count = read.unwrap_or_else(|error| {
            self.fault = (error.kind() != io::ErrorKind::WouldBlock).then(|| refusal(error));
            0
        });
        self.bytes += count as u64;
        count
    }

    /// Fails once there is a fault, or the body will pass the limit with what is `announced` to come.
    pub fn ensure_sound(&mut self, announced: u64) -> Result<()> {
        if self.fault.is_none() && self.bytes.saturating_add(announced) > self.bytes_max {
            self.fault = Some(Error::too_large(self.bytes_max));
        }
        self.fault.clone().map_or(Ok(()), Err)
    }

    /// The fault, the first time that this is asked.
    pub fn take_fault(&mut self) -> Option<Error> {
        let fault = self.fault.clone()?;
        (!mem::replace(&mut self.is_fault_taken, true)).then_some(fault)
    }
}

fn refusal(error: io::Error) -> Error {
    let is_late = time::deadline().is_some_and(|deadline| deadline <= time::now());
    match (error.kind(), WaitError::of(&error)) {
        (io::ErrorKind::TimedOut, _) if !is_late => Error::too_slow(),
        (_, Some(_)) => error.into(),
        (_, None) => Error::bad_request(error.to_string()),
    }
}

//! Whether the back end takes reads, and whether it takes writes. Nobody waits for what it is known
//! not to take, except the server's check-in.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Read,
    Write,
}

#[derive(Default)]
pub struct Availability {
    are_reads_down: AtomicBool,
    are_writes_down: AtomicBool,
}

impl Availability {
    fn flag(&self, wanted: Use) -> &AtomicBool {
        match wanted {
            Use::Read => &self.are_reads_down,
            Use::Write => &self.are_writes_down,
        }
    }

    pub fn is_up(&self, wanted: Use) -> bool {
        !self.flag(wanted).load(Ordering::SeqCst)
    }

    /// Runs `work` unless it is known to be in vain, and takes note if it turns out to be.
    pub fn attempt<T>(&self, wanted: Use, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.is_up(wanted) {
            return Err(Error::unreachable("it has not come back yet".into()));
        }
        work().inspect_err(|error| {
            if let Error::Unreachable { .. } = error {
                self.lose(wanted, error);
            }
        })
    }

    /// Runs `work` in any case, and lets its outcome decide.
    pub fn probe<T>(&self, wanted: Use, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let outcome = work();
        match &outcome {
            Err(Error::Wait(_)) => {}
            Err(error) => self.lose(wanted, error),
            Ok(_) => {
                if self.flag(wanted).swap(false, Ordering::SeqCst) && wanted == Use::Write {
                    log::info!("the back end is reachable");
                }
            }
        }
        outcome
    }

    /// Every write begins with a read.
    fn lose(&self, lost: Use, error: &Error) {
        if !self.are_writes_down.swap(true, Ordering::SeqCst) {
            log::warn!("puts go to the spool, as {error}");
        }
        self.flag(lost).store(true, Ordering::SeqCst);
    }
}

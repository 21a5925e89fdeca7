//! The memory of messages on their way in: unfinished, among commands that have not run, or in an
//! open transaction. All connections share one bound.
//!
//! At the bound, a connection that holds more than a little reads no further. That alone would
//! deadlock on half-sent messages, so one connection at a time gets the *overdraft*, and reads on.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use plainsail::WaitError;
use plainsail::sync::{Permit, Semaphore};

/// What a connection may hold whatever the others do.
const ALLOWANCE_BYTES: usize = 256 << 10;

pub struct Inbound {
    bytes: AtomicUsize,
    bytes_max: usize,
    overdraft: Semaphore,
    waiting: AtomicUsize,
}

impl Inbound {
    pub fn new(bytes_max: usize) -> Arc<Inbound> {
        let (bytes, waiting) = Default::default();
        Arc::new(Inbound { bytes, bytes_max, overdraft: Semaphore::new(1), waiting })
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub fn bytes_max(&self) -> usize {
        self.bytes_max
    }
}

/// One connection's part.
pub struct Account {
    all: Arc<Inbound>,
    bytes: AtomicUsize,
}

impl Account {
    pub fn new(all: &Arc<Inbound>) -> Arc<Account> {
        Arc::new(Account { all: all.clone(), bytes: AtomicUsize::new(0) })
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        let mut charge = Charge { account: self.clone(), bytes: 0 };
        charge.set(bytes);
        charge
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub fn holds_much(&self) -> bool {
        self.bytes() > ALLOWANCE_BYTES
    }

    pub fn holds_a_quarter_of_all(&self) -> bool {
        self.bytes() >= self.all.bytes_max / 4
    }

    pub fn needs_overdraft(&self) -> bool {
        self.holds_much() && self.all.bytes() > self.all.bytes_max
    }

    pub fn try_overdraft(&self) -> Option<Permit> {
        self.all.overdraft.try_acquire()
    }

    /// Parks.
    pub fn await_overdraft(&self) -> Result<Permit, WaitError> {
        self.all.waiting.fetch_add(1, Relaxed);
        let permit = self.all.overdraft.acquire();
        self.all.waiting.fetch_sub(1, Relaxed);
        permit
    }

    pub fn are_others_waiting(&self) -> bool {
        self.all.waiting.load(Relaxed) > 0
    }
}

/// Bytes that count against an account until this is dropped.
pub struct Charge {
    account: Arc<Account>,
    bytes: usize,
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn set(&mut self, bytes: usize) {
        // Adding wraps around, so this serves for less as for more.
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        if change != 0 {
            self.account.bytes.fetch_add(change, Relaxed);
            self.account.all.bytes.fetch_add(change, Relaxed);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// What a batch of commands keeps until all of them have run.
pub struct Credit {
    pub(in crate::broker) _place: Permit,
    pub(in crate::broker) _memory: Charge,
}

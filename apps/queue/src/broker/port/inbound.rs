//! The memory of messages on their way in: unfinished, among commands that have not run, in an open
//! transaction, or being returned. All connections share one bound.
//!
//! At the bound, a connection that takes more than a little reads no further. That alone would
//! deadlock on half-sent messages, so one connection at a time gets the *overdraft*, and reads on.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use plainsail::WaitError;
use plainsail::sync::{Permit, Semaphore};

/// What a connection may add whatever the others do.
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

/// What a connection's reader remembers between reads.
#[derive(Default)]
pub struct Standing {
    /// What it took while there was room, and still holds.
    rightful_bytes: usize,
    pub(in crate::broker) overdraft: Option<Permit>,
}

impl Standing {
    pub fn has_overdraft(&self) -> bool {
        self.overdraft.is_some()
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

    /// Not for what it took while there was room, so an idle connection never does.
    pub fn needs_overdraft(&self, standing: &mut Standing) -> bool {
        let (held, has_room) = (self.bytes(), self.all.bytes() <= self.all.bytes_max);
        standing.rightful_bytes = if has_room { held } else { held.min(standing.rightful_bytes) };
        held > standing.rightful_bytes + ALLOWANCE_BYTES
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

    /// The message, which counts against the same account until its last handle is dropped.
    pub fn extend_to(&self, message: &Bytes) -> Bytes {
        let _charge = self.account.charge(message.len());
        Bytes::from_owner(Charged { message: message.clone(), _charge })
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

struct Charged {
    message: Bytes,
    _charge: Charge,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.message
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_connection_that_grows_past_the_bound_needs_the_overdraft() {
        let all = Inbound::new(4 << 20);
        let (worker, publisher) = (Account::new(&all), Account::new(&all));
        let (mut staged, mut standing) = (worker.charge(1 << 20), Standing::default());
        assert!(!worker.needs_overdraft(&mut standing));

        let returned = publisher.charge(0).extend_to(&vec![0; 4 << 20].into());
        assert!(publisher.needs_overdraft(&mut Standing::default()));
        for (bytes, needs) in [(1 << 20, false), (2 << 20, true), (1, false), (1 << 20, true)] {
            staged.set(bytes);
            assert_eq!(worker.needs_overdraft(&mut standing), needs, "{bytes}");
        }
        drop(returned);
        assert!(!worker.needs_overdraft(&mut standing));
    }
}

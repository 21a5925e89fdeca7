//! The memory of messages on their way in: unfinished, among commands that have not run, in an open
//! transaction, or being returned. All connections share one bound.
//!
//! At the bound, a connection that takes more than a little reads no further. That alone would
//! deadlock on half-sent messages, so one connection at a time gets the *overdraft*, and reads on.
//! One whose messages or transactions overlap may never be done, so it hands on as each of them ends.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use bytes::Bytes;
use plainsail::WaitError;
use plainsail::sync::{Permit, Semaphore};

use super::claims::{Claim, Pool, held_with};

/// What a connection may add whatever the others do.
const ALLOWANCE_BYTES: usize = 256 << 10;
/// What connections that have handed the overdraft on may hold together.
const CARRIED_BYTES_MAX: usize = 64 << 20;

pub struct Inbound {
    bytes: AtomicUsize,
    bytes_max: usize,
    overdraft: Semaphore,
    waiting: AtomicUsize,
    carried: Arc<Pool>,
    set_aside: Arc<Pool>,
}

impl Inbound {
    pub fn new(bytes_max: usize) -> Arc<Inbound> {
        let (bytes, waiting) = Default::default();
        let (overdraft, carried) = (Semaphore::new(1), Pool::new(CARRIED_BYTES_MAX));
        Arc::new(Inbound {
            bytes,
            bytes_max,
            overdraft,
            waiting,
            carried,
            set_aside: Pool::new(bytes_max / 8),
        })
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
    pub(in crate::broker) overdraft: Option<Overdraft>,
}

impl Standing {
    pub fn has_overdraft(&self) -> bool {
        self.overdraft.is_some()
    }

    /// Since when it should have handed the overdraft on, but has held too much for that.
    pub fn overdue_since(&self) -> Option<Instant> {
        self.overdraft.as_ref()?.overdue_since
    }
}

pub struct Overdraft {
    _permit: Permit,
    /// The most that the connection has held under it.
    peak_bytes: usize,
    overdue_since: Option<Instant>,
}

impl From<Permit> for Overdraft {
    fn from(_permit: Permit) -> Overdraft {
        Overdraft { _permit, peak_bytes: 0, overdue_since: None }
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

    /// For room in buffers that nothing has arrived for yet.
    pub fn set_aside(&self) -> Arc<Pool> {
        self.all.set_aside.clone()
    }

    /// Whether other connections are busy with bulk.
    pub fn is_in_a_crowd(&self) -> bool {
        self.all.bytes().saturating_sub(self.bytes()) > 4 * ALLOWANCE_BYTES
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

    /// If the connection has finished something and it is another's turn, the room for what it keeps.
    pub fn room_to_hand_on(&self, overdraft: &mut Overdraft) -> Option<Claim> {
        let (held, carried) = (self.bytes(), &self.all.carried);
        overdraft.peak_bytes = overdraft.peak_bytes.max(held);
        if !self.are_others_waiting() {
            overdraft.overdue_since = None;
        } else if held + ALLOWANCE_BYTES < overdraft.peak_bytes {
            overdraft.overdue_since.get_or_insert_with(plainsail::time::now);
            return carried.fits(held).then(|| carried.take(held));
        }
        None
    }

    pub fn try_overdraft(&self) -> Option<Overdraft> {
        self.all.overdraft.try_acquire().map(Overdraft::from)
    }

    /// Parks.
    pub fn await_overdraft(&self) -> Result<Overdraft, WaitError> {
        self.all.waiting.fetch_add(1, Relaxed);
        let permit = self.all.overdraft.acquire();
        self.all.waiting.fetch_sub(1, Relaxed);
        permit.map(Overdraft::from)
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
        held_with(message, self.account.charge(message.len()))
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

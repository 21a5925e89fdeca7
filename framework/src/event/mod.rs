//! Everything that waits on the operating system: the reactor, the timer thread and the blocking
//! pool. It knows business threads only as mailboxes, and coroutines and sockets only as keys.

mod mailbox;
mod pacer;
mod pool;
mod reactor;
mod sleep_state;
mod spinner;
mod timer;
mod wheel;

use std::panic::{self, AssertUnwindSafe};
// The loom tests supply their own.
use std::sync::atomic;
use std::{io, thread};

pub(crate) use mailbox::{Inbox, Mailbox};
pub(crate) use pool::Pool;
pub use reactor::Placement;
pub(crate) use reactor::{BATCH_EVENTS_MAX, Reactor, Readiness, Watcher};
pub(crate) use spinner::Spinner;
pub(crate) use timer::Timers;

/// Names a coroutine or a socket within one business thread. Slots are reused; the generation
/// lets a late completion be recognised and dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key {
    pub slot: u32,
    pub generation: u32,
}

impl Key {
    /// Matches no slot.
    pub const NONE: Key = Key { slot: u32::MAX, generation: u32::MAX };

    pub const fn to_bits(self) -> u64 {
        (self.generation as u64) << 32 | self.slot as u64
    }

    pub const fn from_bits(bits: u64) -> Key {
        Key { slot: bits as u32, generation: (bits >> 32) as u32 }
    }
}

/// What a business thread is told when something that it waits for has happened.
pub(crate) enum Completion {
    /// A pool job ended, or another thread made progress possible for this coroutine.
    Woken(Key),
    /// This coroutine's timer fired.
    TimerFired(Key),
    /// A batch from the reactor's thread.
    Ready(Vec<Readiness>),
}

/// Without the thread its coroutines would hang unnoticed, so its panic aborts the process.
pub(crate) fn start_vital_thread(
    name: String,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<thread::JoinHandle<()>> {
    thread::Builder::new().name(name).spawn(move || {
        if panic::catch_unwind(AssertUnwindSafe(work)).is_err() {
            std::process::abort();
        }
    })
}

//! The two words through which other threads wake and cancel a coroutine.
//! `tests/loom.rs` checks this file under every ordering.

use super::atomic::{AtomicBool, AtomicU8, Ordering};

/// It has not parked yet, so it has no address to post to. A wake is only noted.
const UNSETTLED: u8 = 0;
/// The next wake has to post a message.
const LISTENING: u8 = 1;
/// A run is coming, so a wake needs no message.
const WOKEN: u8 = 2;

pub(super) struct WakeState {
    /// Both sides swap it. So what a waker wrote before is visible to the run that follows, and the
    /// coroutine's address is visible to a waker that has to post.
    phase: AtomicU8,
    is_cancelled: AtomicBool,
}

impl WakeState {
    pub fn unsettled() -> Self {
        WakeState { phase: AtomicU8::new(UNSETTLED), is_cancelled: AtomicBool::new(false) }
    }

    /// Once the coroutine has an address. Tells whether it was woken before, and so has to run again.
    pub fn settle(&self) -> bool {
        self.phase.swap(LISTENING, Ordering::AcqRel) == WOKEN
    }

    /// Before each run of a settled coroutine.
    #[inline]
    pub fn about_to_run(&self) {
        // A wake that is missed here comes with a message, and so with another run.
        if self.phase.load(Ordering::Relaxed) == WOKEN {
            self.phase.swap(LISTENING, Ordering::AcqRel);
        }
    }

    /// Whether the caller has to post a message to the coroutine's thread.
    #[inline]
    pub fn wake_from_afar(&self) -> bool {
        self.phase.swap(WOKEN, Ordering::AcqRel) == LISTENING
    }

    /// Whether the caller is the first, and so has to wake the coroutine.
    pub fn cancel(&self) -> bool {
        !self.is_cancelled.swap(true, Ordering::AcqRel)
    }

    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Acquire)
    }
}

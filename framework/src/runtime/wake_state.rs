//! The two flags through which other threads wake and cancel a coroutine.
//! `tests/loom.rs` checks this file under every ordering.

use super::atomic::{AtomicBool, Ordering};

pub(super) struct WakeState {
    /// A run is coming, so a wake needs no message. Both sides swap it, so what a waker wrote
    /// before is visible to the run that follows the clearing, and what the thread wrote before
    /// the first run, such as where the coroutine lives, is visible to a waker that has to post.
    is_run_coming: AtomicBool,
    is_cancelled: AtomicBool,
}

impl WakeState {
    pub fn before_first_run() -> Self {
        WakeState { is_run_coming: AtomicBool::new(true), is_cancelled: AtomicBool::new(false) }
    }

    #[inline]
    pub fn about_to_run(&self) {
        // A flag that is missed here comes with a message, and so with another run.
        if self.is_run_coming.load(Ordering::Relaxed) {
            self.is_run_coming.swap(false, Ordering::AcqRel);
        }
    }

    /// Whether the caller has to post a message to the coroutine's thread.
    #[inline]
    pub fn wake_from_afar(&self) -> bool {
        !self.is_run_coming.swap(true, Ordering::AcqRel)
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

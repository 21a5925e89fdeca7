//! The protocol that wakes a business thread only when it sleeps.
//! `tests/loom.rs` checks this file under every ordering.
//!
//! The sleeper sets its state and then looks at the channel; a sender fills the channel and then
//! looks at the state. With a sequentially consistent fence between the two steps on each side, at
//! least one of them sees the other's write, so no message waits on a sleeping thread.

use super::atomic::{AtomicU8, Ordering, fence};

const AWAKE: u8 = 0;

/// The call that a thread sleeps in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sleep {
    Park = 1,
    Poll = 2,
}

pub(super) struct SleepState(AtomicU8);

impl SleepState {
    pub fn awake() -> Self {
        SleepState(AtomicU8::new(AWAKE))
    }

    /// For a sender that has left its message: the sleep that it has to end, if any.
    #[inline]
    pub fn to_end(&self) -> Option<Sleep> {
        fence(Ordering::SeqCst);
        if self.0.load(Ordering::Relaxed) == AWAKE {
            return None;
        }
        let state = self.0.swap(AWAKE, Ordering::Acquire);
        [Sleep::Park, Sleep::Poll].into_iter().find(|&sleep| sleep as u8 == state)
    }

    /// Calls `sleep` if `is_empty` holds, and tells whether it did. `sleep` has to return when it
    /// is woken, even if that was before the call.
    #[inline]
    pub fn sleep_if(
        &self,
        kind: Sleep,
        is_empty: impl FnOnce() -> bool,
        sleep: impl FnOnce(),
    ) -> bool {
        // Stores would do, but loom cannot order a store against a sender's swap.
        self.0.swap(kind as u8, Ordering::Release);
        fence(Ordering::SeqCst);
        let is_empty = is_empty();
        if is_empty {
            sleep();
        }
        self.0.swap(AWAKE, Ordering::Relaxed);
        is_empty
    }
}

//! Whether to try again, and after what pause.

use std::io;
use std::time::Duration;

use crate::{WaitError, random, time};

/// Whether a failure to connect may pass by itself. A malformed address or a failed TLS handshake
/// will not. Never parks.
pub fn is_outage(failure: &io::Error) -> bool {
    use io::ErrorKind::{InvalidData, InvalidInput, Unsupported};
    !matches!(failure.kind(), InvalidInput | InvalidData | Unsupported)
}

/// Pauses that double, with jitter so that clients do not all return at once. By default they go
/// from 10 ms to 1 s.
#[derive(Clone, Debug)]
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    /// Pauses from `first` up to `longest`. Never parks.
    pub fn new(first: Duration, longest: Duration) -> Backoff {
        Backoff { next: first, longest }
    }

    /// Parks for between a half and the whole of the next pause.
    #[track_caller]
    pub fn pause(&mut self) -> Result<(), WaitError> {
        let pause = self.next;
        self.next = pause.saturating_mul(2).min(self.longest);
        time::sleep(pause - up_to(pause / 2))
    }
}

impl Default for Backoff {
    fn default() -> Backoff {
        Backoff::new(Duration::from_millis(10), Duration::from_secs(1))
    }
}

/// A random part of `whole`.
pub(super) fn up_to(whole: Duration) -> Duration {
    whole / 1000 * (random::u64() % 1000) as u32
}

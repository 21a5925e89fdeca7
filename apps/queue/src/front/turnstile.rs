//! Lets only a little bulk work into each round of a thread's coroutines. Otherwise a client that sends
//! one byte would wait, at each step of its way, for all that send megabytes.

use plainsail::WaitError;
use plainsail::sync::Semaphore;

/// Less than this is no bulk.
const BYTES_PER_PERMIT: usize = 32 << 10;
const PERMITS: usize = 32;

thread_local! {
    static ROUND: Semaphore = Semaphore::new(PERMITS);
}

/// Call it between two pieces of work on so many bytes. Parks if they are many.
#[inline]
pub(super) fn pass(bytes: usize) -> Result<(), WaitError> {
    if bytes < BYTES_PER_PERMIT {
        return Ok(());
    }
    let _place =
        ROUND.with(Semaphore::clone).acquire_many((bytes / BYTES_PER_PERMIT).min(PERMITS))?;
    plainsail::yield_now()
}

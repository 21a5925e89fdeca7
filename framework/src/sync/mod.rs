//! Channels and locks that park a coroutine instead of blocking its thread. All of them also work
//! from ordinary threads, and between runtimes.

mod broadcast;
mod causes;
mod channel;
mod condvar;
mod mutex;
#[doc(hidden)]
pub mod select;
mod semaphore;

pub use broadcast::Broadcast;
pub use channel::{Receiver, RecvError, SendError, Sender, TryRecvError, TrySendError, channel};
pub use condvar::Condvar;
pub use mutex::{Mutex, MutexGuard};
pub use semaphore::{Permit, Semaphore};

//! The lock around a connection's state, and parking until that state changes.

use parking_lot::{Mutex, MutexGuard};

use super::Result;
use super::state::State;
use super::waiters::Step;

pub(super) struct Shared(Mutex<State>);

impl Shared {
    pub fn new(state: State) -> Shared {
        Shared(Mutex::new(state))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    /// Repeats `attempt` until it is done, for the reader and the writer.
    pub fn repeat<T>(&self, mut attempt: impl FnMut(&mut State) -> Step<T>) -> Result<T> {
        loop {
            let step = attempt(&mut self.lock());
            match step {
                Step::Done(value) => return Ok(value),
                Step::Park(ticket) => ticket.park()?,
            }
        }
    }

    /// The same for a caller. While one is parked, the reader goes on past unread messages, as
    /// what the caller needs may be behind them.
    #[inline]
    pub fn wait<T>(&self, mut attempt: impl FnMut(&mut State) -> Result<Step<T>>) -> Result<T> {
        let mut state = self.lock();
        loop {
            let ticket = match attempt(&mut state)? {
                Step::Done(value) => return Ok(value),
                Step::Park(ticket) => ticket,
            };
            state.parked_callers += 1;
            state.traffic.reader.wake();
            let woken = MutexGuard::unlocked(&mut state, || ticket.park());
            state.parked_callers -= 1;
            woken?;
        }
    }
}

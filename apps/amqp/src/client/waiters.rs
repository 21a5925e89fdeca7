//! Parking until a part of a connection's state changes.

use plainsail::sync::{Receiver, RecvError, Sender, channel};

use super::Result;

/// Who is parked on one part of the state. Each waits on an empty channel, and dropping its sender
/// wakes it. Unlike a `Condvar`, this works with a lock that destructors can always take.
#[derive(Default)]
pub(super) struct Waiters(Vec<Sender<()>>);

impl Waiters {
    pub fn join(&mut self) -> Ticket {
        self.0.retain(|waiter| !waiter.is_closed());
        let (sender, receiver) = channel(1);
        self.0.push(sender);
        Ticket(receiver)
    }

    #[inline]
    pub fn wake(&mut self) {
        self.0.clear();
    }
}

pub(super) struct Ticket(Receiver<()>);

impl Ticket {
    pub fn park(self) -> Result<()> {
        match self.0.recv() {
            Err(RecvError::Wait(error)) => Err(error.into()),
            _ => Ok(()),
        }
    }
}

pub(super) enum Step<T> {
    Done(T),
    Park(Ticket),
}

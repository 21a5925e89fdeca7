//! A bounded channel with any number of senders and receivers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{fmt, io};

use parking_lot::Mutex;

use crate::runtime::{WaitError, WaitList, Waker, begin_wait, lock_in_bursts, note_wait, wait_for};

/// A channel that holds up to `capacity` values. When it is full, senders park.
///
/// # Panics
/// If `capacity` is 0.
pub fn channel<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    assert!(capacity > 0, "a channel needs room for at least one value");
    let state = Arc::new(Mutex::new(State {
        values: VecDeque::new(),
        room: capacity,
        senders: 1,
        receivers: 1,
        waiting_to_send: WaitList::new(),
        waiting_to_receive: WaitList::new(),
    }));
    (Sender(state.clone()), Receiver(state))
}

pub(super) struct State<T> {
    values: VecDeque<T>,
    /// Places that are neither filled nor promised to a `select!`.
    pub room: usize,
    senders: usize,
    receivers: usize,
    pub waiting_to_send: WaitList,
    pub waiting_to_receive: WaitList,
}

impl<T> State<T> {
    pub fn can_send(&self) -> bool {
        self.room > 0 || self.receivers == 0
    }

    pub fn can_receive(&self) -> bool {
        !self.values.is_empty() || self.senders == 0
    }

    pub fn push(&mut self, value: T) -> Result<Option<Waker>, TrySendError<T>> {
        if self.receivers == 0 {
            return Err(TrySendError::Closed(value));
        }
        if self.room == 0 {
            return Err(TrySendError::Full(value));
        }
        self.room -= 1;
        self.values.push_back(value);
        Ok(self.waiting_to_receive.pick())
    }

    fn pop(&mut self) -> Result<(T, Option<Waker>), TryRecvError> {
        let Some(value) = self.values.pop_front() else {
            return Err(if self.senders == 0 { TryRecvError::Closed } else { TryRecvError::Empty });
        };
        self.room += 1;
        Ok((value, self.waiting_to_send.pick()))
    }
}

pub(super) fn wake(waker: Option<Waker>) {
    if let Some(waker) = waker {
        waker.wake();
    }
}

/// The sending side of a [`channel`]. The channel closes when its last sender is dropped.
pub struct Sender<T>(pub(super) Arc<Mutex<State<T>>>);

impl<T> Sender<T> {
    /// Parks while the channel is full. An error hands the value back.
    #[track_caller]
    pub fn send(&self, value: T) -> Result<(), SendError<T>> {
        note_wait("room in a channel");
        let mut unsent = Some(value);
        let attempt = |state: &mut State<T>| {
            state.can_send().then(|| state.push(unsent.take().expect("sent only once")))
        };
        match begin_wait()
            .and_then(|()| wait_for(&self.0, |state| &mut state.waiting_to_send, attempt))
        {
            Ok(pushed) => pushed.map(wake).map_err(|error| SendError::Closed(error.into_inner())),
            Err(error) => Err(SendError::Wait(unsent.expect("never sent"), error)),
        }
    }

    /// Sends if there is room. Never parks.
    pub fn try_send(&self, value: T) -> Result<(), TrySendError<T>> {
        let pushed = lock_in_bursts(&self.0).push(value);
        pushed.map(wake)
    }

    /// Whether every receiver is gone. Never parks.
    pub fn is_closed(&self) -> bool {
        self.0.lock().receivers == 0
    }
}

/// The receiving side of a [`channel`]. Each value goes to one receiver. Dropping the last one
/// drops the values still in the channel.
pub struct Receiver<T>(pub(super) Arc<Mutex<State<T>>>);

impl<T> Receiver<T> {
    /// Parks while the channel is empty and has a sender.
    #[track_caller]
    pub fn recv(&self) -> Result<T, RecvError> {
        note_wait("a value from a channel");
        begin_wait()?;
        let attempt = |state: &mut State<T>| state.can_receive().then(|| state.pop());
        let popped = wait_for(&self.0, |state| &mut state.waiting_to_receive, attempt)?;
        let (value, sender) = popped.map_err(|_| RecvError::Closed)?;
        wake(sender);
        Ok(value)
    }

    /// Takes a value if there is one. Never parks.
    pub fn try_recv(&self) -> Result<T, TryRecvError> {
        let (value, sender) = lock_in_bursts(&self.0).pop()?;
        wake(sender);
        Ok(value)
    }

    /// [Receives](Self::recv) until the channel closes or a wait fails. Each step parks.
    pub fn iter(&self) -> impl Iterator<Item = T> {
        std::iter::from_fn(|| self.recv().ok())
    }

    /// Takes values until the channel is empty. Never parks.
    pub fn try_iter(&self) -> impl Iterator<Item = T> {
        std::iter::from_fn(|| self.try_recv().ok())
    }

    /// How many values are waiting. Never parks.
    pub fn len(&self) -> usize {
        self.0.lock().values.len()
    }

    /// Whether no value is waiting. Never parks.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        self.0.lock().senders += 1;
        Sender(self.0.clone())
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        self.0.lock().receivers += 1;
        Receiver(self.0.clone())
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.senders -= 1;
        if state.senders == 0 {
            state.waiting_to_receive.wake_all();
        }
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.receivers -= 1;
        if state.receivers == 0 {
            state.waiting_to_send.wake_all();
            let undelivered = std::mem::take(&mut state.values);
            // Their destructors may park, or use this channel.
            drop(state);
            drop(undelivered);
        }
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Sender").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Receiver").finish_non_exhaustive()
    }
}

/// Why [`Sender::send`] did not send this value.
#[derive(PartialEq, Eq, thiserror::Error)]
pub enum SendError<T> {
    /// Every receiver is gone.
    #[error("the channel has no receiver")]
    Closed(T),
    /// The wait for room failed.
    #[error("{1}")]
    Wait(T, WaitError),
}

/// Why [`Sender::try_send`] did not send this value.
#[derive(PartialEq, Eq, thiserror::Error)]
pub enum TrySendError<T> {
    /// Every receiver is gone.
    #[error("the channel has no receiver")]
    Closed(T),
    /// There is no room now.
    #[error("the channel is full")]
    Full(T),
}

/// Why [`Receiver::recv`] has no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecvError {
    /// The channel is empty and every sender is gone.
    #[error("the channel has no sender")]
    Closed,
    /// The wait for a value failed.
    #[error(transparent)]
    Wait(#[from] WaitError),
}

/// Why [`Receiver::try_recv`] has no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TryRecvError {
    /// The channel is empty and every sender is gone.
    #[error("the channel has no sender")]
    Closed,
    /// There is no value now.
    #[error("the channel is empty")]
    Empty,
}

impl<T> SendError<T> {
    /// The value that was not sent. Never parks.
    pub fn into_inner(self) -> T {
        let (SendError::Closed(value) | SendError::Wait(value, _)) = self;
        value
    }
}

impl<T> TrySendError<T> {
    /// The value that was not sent. Never parks.
    pub fn into_inner(self) -> T {
        let (TrySendError::Closed(value) | TrySendError::Full(value)) = self;
        value
    }
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "SendError({self})")
    }
}

impl<T> fmt::Debug for TrySendError<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "TrySendError({self})")
    }
}

impl<T> From<SendError<T>> for io::Error {
    fn from(error: SendError<T>) -> io::Error {
        match error {
            SendError::Wait(_, error) => error.into(),
            closed => io::Error::new(io::ErrorKind::BrokenPipe, closed.to_string()),
        }
    }
}

impl From<RecvError> for io::Error {
    fn from(error: RecvError) -> io::Error {
        match error {
            RecvError::Wait(error) => error.into(),
            closed => io::Error::new(io::ErrorKind::BrokenPipe, closed),
        }
    }
}

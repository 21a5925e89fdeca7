//! The machinery behind [`select!`](crate::select). It is public only for the macro's sake.

use std::time::{Duration, Instant};

use super::channel::{State, wake};
use super::{Receiver, RecvError, SendError, Sender, TryRecvError};
use crate::runtime::{
    Ticket, WaitError, WaitList, begin_wait, next_rotation, note_wait, now, park_in_line,
    unwind_if_crashed,
};

/// Parks until one of several things can happen, and does exactly that one.
///
/// | Arm | Chosen when | The pattern gets |
/// |---|---|---|
/// | `recv(receiver) -> pattern => ...` | there is a value, or the channel closed | what [`recv`](crate::sync::Receiver::recv) returns |
/// | `send(sender, value) -> pattern => ...` | there is room, or the channel closed | what [`send`](crate::sync::Sender::send) returns |
/// | `after(duration) => ...` | that much time has passed and no other arm is ready | |
///
/// Arms end with a comma. `value` is evaluated only if its arm is chosen. Among channels that are
/// ready, none is favoured. The result is `Ok` with the chosen arm's value, or a
/// [`WaitError`](crate::WaitError) if no arm ran.
///
/// ```
/// use std::time::Duration;
///
/// let (orders, incoming) = plainsail::sync::channel(8);
/// orders.send("two teapots").unwrap();
/// let next = plainsail::select! {
///     recv(incoming) -> order => order.ok(),
///     after(Duration::from_secs(1)) => None,
/// };
/// assert_eq!(next, Ok(Some("two teapots")));
/// ```
#[macro_export]
macro_rules! select {
    (@arms [$($done:tt)*] recv($receiver:expr) -> $result:pat => $body:expr $(, $($rest:tt)*)?) => {{
        let mut arm = $crate::sync::select::Recv::new(&$receiver);
        $crate::select!(
            @arms [$($done)* (arm, outcome, { let $result = outcome; $body })] $($($rest)*)?
        )
    }};
    (@arms [$($done:tt)*] send($sender:expr, $value:expr) -> $result:pat => $body:expr $(, $($rest:tt)*)?) => {{
        let mut arm = $crate::sync::select::Send::new(&$sender);
        $crate::select!(
            @arms [$($done)* (arm, place, { let $result = place.fill($value); $body })] $($($rest)*)?
        )
    }};
    (@arms [$($done:tt)*] after($duration:expr) => $body:expr $(, $($rest:tt)*)?) => {{
        let mut arm = $crate::sync::select::After::new($duration);
        $crate::select!(@arms [$($done)* (arm, _elapsed, { $body })] $($($rest)*)?)
    }};
    (@arms [$(($arm:ident, $outcome:ident, $body:block))+]) => {
        match $crate::sync::select::choose(&mut [$(&mut $arm),+]) {
            ::core::result::Result::Err(error) => ::core::result::Result::Err(error),
            #[allow(unreachable_code, clippy::diverging_sub_expression, clippy::unit_arg)]
            ::core::result::Result::Ok(()) => ::core::result::Result::Ok(
                $(if let ::core::option::Option::Some($outcome) = $arm.into_outcome() $body else)+
                { ::core::unreachable!("one arm was chosen") }
            ),
        }
    };
    (@arms $($malformed:tt)*) => {
        ::core::compile_error!(
            "an arm is `recv(r) -> x => ...,`, `send(s, v) -> x => ...,` or `after(d) => ...,`"
        )
    };
    ($($arms:tt)+) => {
        $crate::select!(@arms [] $($arms)+)
    };
}

pub trait Arm {
    /// Does the arm's operation if that needs no wait.
    fn try_commit(&mut self) -> bool;

    /// Asks to be woken, and tells whether the arm is ready already.
    fn enlist(&mut self) -> bool {
        false
    }

    fn withdraw(&mut self) {}

    fn due(&self) -> Option<Instant> {
        None
    }
}

#[inline]
#[track_caller]
pub fn choose(arms: &mut [&mut dyn Arm]) -> Result<(), WaitError> {
    note_wait("an arm of a select");
    begin_wait()?;
    // Timers go last, so that a short one never hides a value that is there.
    let timers = arms.iter().filter(|arm| arm.due().is_some()).count();
    if timers > 0 {
        arms.sort_by_key(|arm| arm.due());
    }
    let channels = arms.len() - timers;
    let first = (next_rotation() * channels) >> 32;
    let due = arms.get(channels).and_then(|arm| arm.due());

    let outcome = loop {
        let mut order = (first..channels).chain(0..first).chain(channels..arms.len());
        if order.any(|index| arms[index].try_commit()) {
            break Ok(());
        }
        if !arms.iter_mut().any(|arm| arm.enlist())
            && let Err(error) = park_in_line(due)
        {
            break Err(error);
        }
    };
    arms.iter_mut().for_each(|arm| arm.withdraw());
    unwind_if_crashed();
    outcome
}

/// An arm's place in one of its channel's lines.
struct Waiter<'a, T> {
    channel: &'a parking_lot::Mutex<State<T>>,
    line: fn(&mut State<T>) -> &mut WaitList,
    is_ready: fn(&State<T>) -> bool,
    ticket: Option<Ticket>,
}

impl<T> Waiter<'_, T> {
    fn enlist(&mut self) -> bool {
        let mut state = self.channel.lock();
        if (self.is_ready)(&state) {
            return true;
        }
        let line = (self.line)(&mut state);
        if !self.ticket.is_some_and(|ticket| line.holds(ticket)) {
            self.ticket = Some(line.join());
        }
        false
    }

    /// A wake that this arm got and did not use belongs to the next in line.
    fn withdraw(&mut self) {
        let Some(ticket) = self.ticket.take() else { return };
        let mut state = self.channel.lock();
        if !(self.line)(&mut state).leave(ticket) && (self.is_ready)(&state) {
            let next = (self.line)(&mut state).pick();
            drop(state);
            wake(next);
        }
    }
}

pub struct Recv<'a, T> {
    receiver: &'a Receiver<T>,
    waiter: Waiter<'a, T>,
    outcome: Option<Result<T, RecvError>>,
}

impl<'a, T> Recv<'a, T> {
    pub fn new(receiver: &'a Receiver<T>) -> Self {
        let waiter = Waiter {
            channel: &receiver.0,
            line: |state| &mut state.waiting_to_receive,
            is_ready: State::can_receive,
            ticket: None,
        };
        Recv { receiver, waiter, outcome: None }
    }

    pub fn into_outcome(self) -> Option<Result<T, RecvError>> {
        self.outcome
    }
}

impl<T> Arm for Recv<'_, T> {
    fn try_commit(&mut self) -> bool {
        self.outcome = match self.receiver.try_recv() {
            Err(TryRecvError::Empty) => None,
            received => Some(received.map_err(|_| RecvError::Closed)),
        };
        self.outcome.is_some()
    }

    fn enlist(&mut self) -> bool {
        self.waiter.enlist()
    }

    fn withdraw(&mut self) {
        self.waiter.withdraw();
    }
}

/// Commits by reserving a place, so that the value is made only for the arm that won.
pub struct Send<'a, T> {
    waiter: Waiter<'a, T>,
    reserved: Option<usize>,
}

impl<'a, T> Send<'a, T> {
    pub fn new(sender: &'a Sender<T>) -> Self {
        let waiter = Waiter {
            channel: &sender.0,
            line: |state| &mut state.waiting_to_send,
            is_ready: State::can_send,
            ticket: None,
        };
        Send { waiter, reserved: None }
    }

    pub fn into_outcome(self) -> Option<Place<'a, T>> {
        self.reserved.map(|reserved| Place { channel: self.waiter.channel, reserved })
    }
}

impl<T> Arm for Send<'_, T> {
    fn try_commit(&mut self) -> bool {
        let mut state = self.waiter.channel.lock();
        if state.can_send() {
            // A closed channel may have no room to reserve.
            let reserved = state.room.min(1);
            state.room -= reserved;
            self.reserved = Some(reserved);
        }
        self.reserved.is_some()
    }

    fn enlist(&mut self) -> bool {
        self.waiter.enlist()
    }

    fn withdraw(&mut self) {
        self.waiter.withdraw();
    }
}

pub struct Place<'a, T> {
    channel: &'a parking_lot::Mutex<State<T>>,
    reserved: usize,
}

impl<T> Place<'_, T> {
    pub fn fill(mut self, value: T) -> Result<(), SendError<T>> {
        let mut state = self.channel.lock();
        state.room += std::mem::take(&mut self.reserved);
        let pushed = state.push(value);
        drop(state);
        pushed.map(wake).map_err(|error| SendError::Closed(error.into_inner()))
    }
}

impl<T> Drop for Place<'_, T> {
    /// Making the value returned early or panicked.
    fn drop(&mut self) {
        if self.reserved > 0 {
            let mut state = self.channel.lock();
            state.room += self.reserved;
            let next = state.waiting_to_send.pick();
            drop(state);
            wake(next);
        }
    }
}

pub struct After {
    due: Option<Instant>,
    elapsed: bool,
}

impl After {
    pub fn new(duration: Duration) -> Self {
        After { due: now().checked_add(duration), elapsed: false }
    }

    pub fn into_outcome(self) -> Option<()> {
        self.elapsed.then_some(())
    }
}

impl Arm for After {
    fn try_commit(&mut self) -> bool {
        self.elapsed = self.due.is_some_and(|due| due <= now());
        self.elapsed
    }

    fn due(&self) -> Option<Instant> {
        self.due
    }
}

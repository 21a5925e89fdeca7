//! Parking, and the three things that end a wait early: cancellation, a deadline and a panic.

use std::cell::Cell;
use std::io;
use std::panic::{self, AssertUnwindSafe, Location};
use std::thread;
use std::time::Instant;

use super::stepper::Crashed;
use super::worker::Worker;

/// Waiting calls that a coroutine may finish without parking before it has to yield.
pub(super) const BUDGET: u32 = 128;

/// Why a call gave up waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WaitError {
    /// The coroutine was cancelled, or its runtime is shutting down. Every later wait fails too.
    #[error("the coroutine was cancelled")]
    Cancelled,
    /// The deadline passed.
    #[error("the deadline passed")]
    TimedOut,
    /// The coroutine is unwinding. It must not park: its neighbours would seem to be panicking.
    #[error("a coroutine cannot wait while it panics")]
    Panicking,
}

impl From<WaitError> for io::Error {
    /// The kind is never `Interrupted` or `WouldBlock`, which std's loops would retry for ever.
    fn from(error: WaitError) -> io::Error {
        match error {
            WaitError::TimedOut => io::Error::new(io::ErrorKind::TimedOut, error),
            WaitError::Cancelled | WaitError::Panicking => io::Error::other(error),
        }
    }
}

/// Belongs to whatever runs on the thread now; `suspend` carries it across a park.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    deadline: Option<Instant>,
    /// What a child inherits that no scope waits for. It leaves out a remote caller's deadline.
    own_deadline: Option<Instant>,
    shielded: bool,
}

impl Limits {
    pub const NONE: Limits = Limits { deadline: None, own_deadline: None, shielded: false };

    pub fn for_child(is_scoped: bool) -> Limits {
        let Limits { deadline, own_deadline, .. } = LIMITS.get();
        let deadline = if is_scoped { deadline } else { own_deadline };
        Limits { deadline, own_deadline, shielded: false }
    }

    #[inline(always)]
    pub fn apply_to<R>(self, body: impl FnOnce() -> R) -> R {
        struct Restore(Limits);
        impl Drop for Restore {
            fn drop(&mut self) {
                LIMITS.set(self.0);
            }
        }

        let _restore = Restore(LIMITS.replace(self));
        body()
    }
}

thread_local! {
    static LIMITS: Cell<Limits> = const { Cell::new(Limits::NONE) };
    static BUDGET_LEFT: Cell<u32> = const { Cell::new(BUDGET) };
    static ROTATION: Cell<u64> = const { Cell::new(0) };
    static IS_CRASHED: Cell<bool> = const { Cell::new(false) };
    static VIRTUAL_TIME: Cell<Option<Instant>> = const { Cell::new(None) };
}

#[inline]
pub(super) fn enter_coroutine(budget: u32, is_crashed: bool) {
    BUDGET_LEFT.set(budget);
    IS_CRASHED.set(is_crashed);
}

#[inline]
pub(super) fn leave_coroutine() {
    LIMITS.set(Limits::NONE);
    IS_CRASHED.set(false);
}

/// Runs `others`, which runs other coroutines, and leaves the caller's limits and budget as they were.
#[inline(always)]
pub(super) fn set_aside(others: impl FnOnce()) {
    let budget = BUDGET_LEFT.get();
    while_lent(|| Limits::NONE.apply_to(others));
    BUDGET_LEFT.set(budget);
}

/// Call it before waiting for a child.
#[inline(always)]
pub(super) fn start_children() {
    Worker::with_running(Worker::start_newborns_in_passing);
}

pub(super) fn set_virtual_time(time: Instant) {
    VIRTUAL_TIME.set(Some(time));
}

#[inline]
pub(crate) fn is_simulated() -> bool {
    VIRTUAL_TIME.get().is_some()
}

#[inline]
pub(crate) fn now() -> Instant {
    VIRTUAL_TIME.get().unwrap_or_else(Instant::now)
}

/// Records what the caller is about to wait for, for reports of stuck coroutines.
#[inline]
#[track_caller]
pub(crate) fn note_wait(what: &'static str) {
    let wait = Some((what, Location::caller()));
    Worker::with_running(|_, running| running.carrier.last_wait().set(wait));
}

/// A coroutine whose simulated host has crashed runs nothing more but its destructors.
#[inline]
pub(crate) fn unwind_if_crashed() {
    if IS_CRASHED.get() && !thread::panicking() {
        panic::resume_unwind(Box::new(Crashed));
    }
}

#[inline]
pub(crate) fn deadline() -> Option<Instant> {
    LIMITS.get().deadline
}

/// An evenly spread sequence of 32 bits, the same in every run, for choosing among things that are all ready.
#[inline]
pub(crate) fn next_rotation() -> usize {
    let state = ROTATION.get().wrapping_add(0x9E37_79B9_7F4A_7C15);
    ROTATION.set(state);
    ((state ^ (state >> 31)).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 32) as usize
}

#[inline(always)]
fn earlier(first: Option<Instant>, second: Option<Instant>) -> Option<Instant> {
    match (first, second) {
        (Some(first), Some(second)) => Some(first.min(second)),
        _ => first.or(second),
    }
}

#[inline(always)]
pub(crate) fn with_deadline<R>(deadline: Option<Instant>, body: impl FnOnce() -> R) -> R {
    let outer = LIMITS.get();
    let own_deadline = earlier(outer.own_deadline, deadline);
    Limits { deadline: earlier(outer.deadline, deadline), own_deadline, ..outer }.apply_to(body)
}

/// A deadline for answering a request. It binds the children of scopes, but not background work
/// that `body` starts with [`spawn`](crate::spawn).
#[inline(always)]
pub(crate) fn with_request_deadline<R>(deadline: Option<Instant>, body: impl FnOnce() -> R) -> R {
    let outer = LIMITS.get();
    Limits { deadline: earlier(outer.deadline, deadline), ..outer }.apply_to(body)
}

/// Runs `body` out of reach of cancellation and of the caller's deadline, for clean-up that has to
/// wait. A [`timeout`](crate::time::timeout) inside `body` applies, and keeps shutdown prompt. Parks
/// only if `body` does. During a panic, waits fail all the same.
pub fn shield<R>(body: impl FnOnce() -> R) -> R {
    Limits { shielded: true, ..Limits::NONE }.apply_to(body)
}

/// Whether the calling coroutine's waits fail with [`WaitError::Cancelled`]. Never parks.
#[inline]
pub fn is_cancelled() -> bool {
    !LIMITS.get().shielded
        && Worker::with_running(|_, running| running.control().is_cancelled()) == Some(true)
}

#[inline]
fn check_limits() -> Result<(), WaitError> {
    if is_cancelled() || IS_CRASHED.get() {
        Err(WaitError::Cancelled)
    } else if deadline().is_some_and(|deadline| deadline <= now()) {
        Err(WaitError::TimedOut)
    } else {
        Ok(())
    }
}

/// Opens every call that may park, so that a loop which never has to park still yields to its
/// neighbours and still notices cancellation.
#[inline]
pub(crate) fn begin_wait() -> Result<(), WaitError> {
    match BUDGET_LEFT.get().checked_sub(1) {
        Some(left) => BUDGET_LEFT.set(left),
        None => give_way(),
    }
    unwind_if_crashed();
    check_limits()
}

/// Lets the thread's other coroutines run first. Parks briefly; fails like any wait, so a long
/// computation can call it to notice cancellation.
pub fn yield_now() -> Result<(), WaitError> {
    give_way();
    unwind_if_crashed();
    check_limits()
}

fn give_way() {
    BUDGET_LEFT.set(BUDGET);
    if !thread::panicking() {
        suspend(|worker, key| worker.schedule_after_others(key));
    }
}

/// Whether the caller is a coroutine that may not park.
pub(super) fn is_unwinding_coroutine() -> bool {
    thread::panicking() && Worker::with_running(|_, _| ()).is_some()
}

/// Parks once: until a wake, `until` or the deadline, or for no reason. Limits are checked before
/// and not after, so the caller's retry still takes what arrived at the last moment.
///
/// Every return after a switch of stacks is mispredicted, so the calls around it are inlined.
#[inline(always)]
pub(crate) fn park(until: Option<Instant>) -> Result<(), WaitError> {
    park_in_line(until).inspect_err(|_| unwind_if_crashed())
}

/// Like `park`, for a caller that has a place in a line to give up. A crash comes as an error, and the
/// caller has to call `unwind_if_crashed` once it has left.
#[inline(always)]
pub(crate) fn park_in_line(until: Option<Instant>) -> Result<(), WaitError> {
    check_limits()?;
    if is_unwinding_coroutine() {
        return Err(WaitError::Panicking);
    }
    let until = earlier(until, deadline());
    let suspended = suspend(|worker, key| {
        if let Some(until) = until {
            worker.wake_by(key, until);
        }
    });
    match (suspended, until) {
        (true, _) => {}
        (false, Some(until)) => thread::park_timeout(until.saturating_duration_since(now())),
        (false, None) => thread::park(),
    }
    if IS_CRASHED.get() { Err(WaitError::Cancelled) } else { Ok(()) }
}

/// Runs `body`, during which others borrow the caller's stack. Unwinding would end those borrows
/// early, so a panic, even one from a logger or a subscriber, aborts the process.
pub(super) fn while_lent<R>(body: impl FnOnce() -> R) -> R {
    panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| std::process::abort())
}

/// Parks on behalf of code that has lent out its stack, and so can neither give up nor unwind.
pub(super) fn park_for_borrowers() {
    if is_unwinding_coroutine() {
        std::process::abort();
    }
    if !suspend(|_, _| ()) {
        thread::park();
    }
}

/// Returns false, having done nothing, outside a coroutine.
#[inline(always)]
fn suspend(arrange_wake: impl FnOnce(&Worker, crate::event::Key)) -> bool {
    let carrier = Worker::with_running(|worker, running| {
        arrange_wake(worker, running.key);
        running.carrier
    });
    let Some(carrier) = carrier else { return false };
    let limits = LIMITS.get();
    carrier.suspend();
    LIMITS.set(limits);
    true
}

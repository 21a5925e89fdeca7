//! A coroutine that a future can await.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::{fmt, io};

use parking_lot::Mutex;

use crate::JoinHandle;

/// Starts `body` as [`spawn`](crate::spawn) does, and makes its result a future. That lets async code
/// call what parks, such as `TcpStream::connect`. For an async task, spawn `|| block_on(future)`.
#[track_caller]
pub fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> io::Result<Task<T>> {
    let slot = Arc::<Mutex<Slot<T>>>::default();
    let promise = Promise(slot.clone());
    Ok(Task { slot, coroutine: Some(crate::spawn(move || promise.keep(body))?) })
}

/// Like [`spawn`], but on the caller's thread, so that nothing has to be `Send`.
#[track_caller]
pub fn spawn_local<T: 'static>(body: impl FnOnce() -> T + 'static) -> io::Result<Task<T>> {
    let slot = Arc::<Mutex<Slot<T>>>::default();
    let promise = Promise(slot.clone());
    Ok(Task { slot, coroutine: Some(crate::spawn_local(move || promise.keep(body))?) })
}

/// A coroutine's result, or an error if it ended without one, as by a panic. Dropping this cancels
/// the coroutine. None of its calls park.
#[must_use = "dropping a task cancels it"]
pub struct Task<T> {
    slot: Arc<Mutex<Slot<T>>>,
    /// `None` once it is detached.
    coroutine: Option<JoinHandle<()>>,
}

struct Slot<T> {
    value: Option<T>,
    has_ended: bool,
    waker: Option<Waker>,
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Slot { value: None, has_ended: false, waker: None }
    }
}

struct Promise<T>(Arc<Mutex<Slot<T>>>);

impl<T> Promise<T> {
    fn keep(self, body: impl FnOnce() -> T) {
        let value = body();
        self.0.lock().value = Some(value);
    }
}

impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        let mut slot = self.0.lock();
        slot.has_ended = true;
        let waker = slot.waker.take();
        drop(slot);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

impl<T> Task<T> {
    /// Lets the coroutine run on when this is dropped. It can still be awaited.
    pub fn detach(&mut self) {
        self.coroutine = None;
    }
}

impl<T> Future for Task<T> {
    type Output = io::Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<T>> {
        let mut slot = self.slot.lock();
        if slot.has_ended {
            let lost = || io::Error::other("the task's coroutine panicked, or never ran");
            return Poll::Ready(slot.value.take().ok_or_else(lost));
        }
        slot.waker = Some(context.waker().clone());
        Poll::Pending
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        if let Some(coroutine) = &self.coroutine {
            coroutine.cancel();
        }
    }
}

impl<T> fmt::Debug for Task<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Task").finish_non_exhaustive()
    }
}

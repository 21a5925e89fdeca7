//! Timers for futures, on the clock of [`time`](crate::time).

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use crate::runtime::{Alarm, WaitError, now};

/// Ready once `duration` has passed from now.
pub fn sleep(duration: Duration) -> Sleep {
    Sleep { due: now().checked_add(duration), alarm: Alarm::default() }
}

/// Ready once `moment` has passed.
pub fn sleep_until(moment: Instant) -> Sleep {
    Sleep { due: Some(moment), alarm: Alarm::default() }
}

/// Gives `future`'s output, or [`WaitError::TimedOut`] once `limit` has passed from now.
pub fn timeout<F: IntoFuture>(limit: Duration, future: F) -> Timeout<F::IntoFuture> {
    Timeout { future: Box::pin(future.into_future()), limit: sleep(limit) }
}

/// Like [`timeout`], with the limit given as a moment.
pub fn timeout_at<F: IntoFuture>(deadline: Instant, future: F) -> Timeout<F::IntoFuture> {
    Timeout { future: Box::pin(future.into_future()), limit: sleep_until(deadline) }
}

/// The future of [`sleep`]. Dropping it removes its timer.
///
/// # Panics
/// If it has to wait and is not polled on a coroutine.
#[must_use = "a future does nothing until it is awaited"]
pub struct Sleep {
    /// `None` is never.
    due: Option<Instant>,
    alarm: Alarm,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Some(due) = self.due else { return Poll::Pending };
        self.alarm.poll(context, due).map(|set| set.expect("a timer is polled on a coroutine"))
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Sleep").field(&self.due).finish()
    }
}

/// The future of [`timeout`]. An output that is ready wins over a limit that has passed.
#[derive(Debug)]
#[must_use = "a future does nothing until it is awaited"]
pub struct Timeout<F> {
    future: Pin<Box<F>>,
    limit: Sleep,
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, WaitError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match self.future.as_mut().poll(context) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => {
                Pin::new(&mut self.limit).poll(context).map(|()| Err(WaitError::TimedOut))
            }
        }
    }
}

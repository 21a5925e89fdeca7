//! Crates that need tokio itself, on one runtime that starts when it is first used.

use std::io;
use std::sync::OnceLock;

use tokio::runtime::{Builder, Handle, Runtime};

use crate::block_on;
use crate::runtime::is_simulated;

/// The shared tokio runtime, for what [`on_tokio`] and [`finish_on_tokio`] do not cover. It lasts
/// as long as the process. Fails in a simulation. Never parks.
pub fn tokio_handle() -> io::Result<&'static Handle> {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    if is_simulated() {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "tokio cannot be simulated"));
    }
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime.handle());
    }
    let mut built = Some(Builder::new_multi_thread().thread_name("tokio").enable_all().build()?);
    let runtime = RUNTIME.get_or_init(|| built.take().expect("this runs once"));
    if let Some(second) = built {
        second.shutdown_background();
    }
    Ok(runtime.handle())
}

/// Runs a future that needs tokio's sockets, timers or `spawn`, such as a call of sqlx or reqwest.
/// It is polled on the caller's stack, so it may borrow. Parks; cancellation or a deadline drops the
/// future.
///
/// ```
/// # plainsail::run(|| {
/// let pause = std::time::Duration::from_millis(1);
/// plainsail::future::on_tokio(async { tokio::time::sleep(pause).await })?;
/// # std::io::Result::Ok(()) }).unwrap();
/// ```
#[track_caller]
pub fn on_tokio<F: IntoFuture>(future: F) -> io::Result<F::Output> {
    let handle = tokio_handle()?;
    if Handle::try_current().is_err() {
        // The thread stays inside for good. Coroutines would drop their guards out of order, and
        // values such as sqlx's transactions need the runtime when they are dropped.
        std::mem::forget(handle.enter());
    }
    Ok(block_on(future)?)
}

/// Like [`on_tokio`], for a future that must never be dropped halfway, such as a call of the MongoDB
/// driver. It runs on tokio's threads. Parks; cancellation or a deadline ends only the wait, and a
/// panic becomes an error.
#[track_caller]
pub fn finish_on_tokio<F>(future: F) -> io::Result<F::Output>
where
    F: IntoFuture<Output: Send, IntoFuture: Send> + Send + 'static,
{
    let handle = tokio_handle()?;
    block_on(async { handle.spawn(async { future.await }).await })?.map_err(io::Error::other)
}

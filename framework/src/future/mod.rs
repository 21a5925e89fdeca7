//! Async crates on coroutines. [`block_on`] polls a future, and this module supplies what it would
//! ask of a runtime: sockets, timers and tasks. All of those work in the [simulator](crate::sim).
//!
//! ```
//! use std::time::Duration;
//! use plainsail::future::{self, block_on};
//!
//! # plainsail::run(|| {
//! let answer = block_on(async {
//!     future::sleep(Duration::from_millis(1)).await;
//!     // Sequential code, such as a call that parks, becomes a future too.
//!     let task = future::spawn(|| 6 * 7)?;
//!     future::timeout(Duration::from_secs(60), task).await?
//! })??;
//! assert_eq!(answer, 42);
//! # std::io::Result::Ok(()) }).unwrap();
//! ```
//!
//! A crate that needs tokio itself runs through `on_tokio`, with the feature `tokio`.

mod stream;
mod task;
mod timer;
#[cfg(feature = "tokio")]
mod tokio_runtime;

pub use stream::AsyncStream;
#[cfg(feature = "http2")]
pub(crate) use stream::pending_if_blocked;
pub use task::{Task, spawn, spawn_local};
pub use timer::{Sleep, Timeout, sleep, sleep_until, timeout, timeout_at};
#[cfg(feature = "tokio")]
pub use tokio_runtime::{finish_on_tokio, on_tokio, tokio_handle};

pub use crate::source::block_on;

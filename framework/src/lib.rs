//! A server framework in which handlers are plain sequential code.
//!
//! ```no_run
//! use plainsail::net::TcpListener;
//!
//! fn main() -> std::io::Result<()> {
//!     plainsail::run(|| {
//!         let listener = TcpListener::bind("127.0.0.1:7000")?;
//!         loop {
//!             let (stream, _) = listener.accept()?;
//!             plainsail::spawn(move || std::io::copy(&mut &stream, &mut &stream))?;
//!         }
//!     })
//! }
//! ```
//!
//! Each handler is a coroutine with a stack of its own, pinned to one *business thread*. A call
//! that **parks** suspends the coroutine and lets the thread run others. Called from an ordinary
//! thread, the same call blocks that thread.
//!
//! A call that can park says so, in its own documentation or in that of its type. **A call of which
//! neither says so never parks**, except in code of yours that it runs.
//!
//! Every call that parks fails with a [`WaitError`], or an [`std::io::Error`] made from one, once
//! its coroutine is [cancelled](JoinHandle::cancel) or its [deadline](time::timeout) has passed.
//!
//! # What a coroutine must not do
//!
//! - Block its thread, with `std::fs`, `std::net`, `std::thread::sleep` or a long computation.
//!   Use this crate's modules, or [`blocking`].
//! - Hold a `std::sync` lock across a call that parks. A neighbour that wants the lock blocks the
//!   thread, so the holder never runs again. Use [`sync::Mutex`].
//! - Hold a borrow of a thread-local across a call that parks. Neighbours share the thread's
//!   locals: a `RefCell` panics, and `scoped-tls` hands out a dangling reference. The closure of
//!   OpenTelemetry's `get_active_span` is such a borrow. Use a [`Local`].
//! - Outgrow its [stack](RuntimeBuilder::stack_bytes). That aborts the process, as on a thread.

pub mod config;
mod event;
pub mod fs;
pub mod future;
#[cfg(feature = "grpc")]
pub mod grpc;
pub mod http;
pub mod logging;
pub mod metrics;
pub mod net;
pub mod pool;
pub mod process;
pub mod random;
mod rate;
pub mod rpc;
mod runtime;
pub mod server;
pub mod sim;
pub mod source;
pub mod sync;
mod sys;
pub mod time;
#[cfg(feature = "tls")]
pub mod tls;
pub mod trace;

pub use event::Placement;
pub use runtime::{
    Builder, CoroutineInfo, CoroutineState, Dump, Handle, JoinError, JoinHandle, Local, Panic,
    Runtime, RuntimeBuilder, Scope, ScopedJoinHandle, WaitError, blocking, dump, is_cancelled, run,
    scope, shield, spawn, spawn_blocking, spawn_local, yield_now,
};
pub use source::block_on;

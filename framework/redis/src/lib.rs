//! Redis and Valkey on Plainsail coroutines: the [`redis`] crate's commands, pipelines and scripts,
//! with a pool and deadlines.
//!
//! ```no_run
//! use plainsail_redis::{Redis, TypedCommands};
//!
//! fn main() -> plainsail_redis::Result<()> {
//!     plainsail::run(|| {
//!         let cache = Redis::connect("redis://127.0.0.1")?;
//!         cache.connection()?.set_ex("price:teapot", 1250, 60)?;
//!         println!("{:?}", cache.connection()?.get("price:teapot")?);
//!         Ok(())
//!     })
//! }
//! ```

#![forbid(unsafe_code)]

mod client;
mod connection;
mod residue;
mod session;
mod subscriber;
mod target;

pub use client::{Builder, Redis};
pub use connection::Connection;
pub use redis::{self, RedisError as Error, RedisResult as Result, TypedCommands, cmd, pipe};
pub use subscriber::{Event, Subscriber};

//! Controllers: plain functions between serde types that answer over HTTP and framed TCP, and a
//! pooled client for them.
//!
//! ```
//! use plainsail::http::{Result, Router};
//! use plainsail::{rpc, server::Server};
//!
//! fn sum(numbers: Vec<i64>) -> Result<i64> {
//!     Ok(numbers.iter().sum())
//! }
//!
//! # plainsail::run(|| {
//! let api = Router::new().controller("/v1/sum", sum);
//! let mut server = Server::default();
//! server.http("127.0.0.1:0", &api)?;
//! let address = server.framed("127.0.0.1:0", &api)?;
//! plainsail::spawn(|| server.serve())?;
//!
//! let client = rpc::Client::new(address)?;
//! assert_eq!(client.call::<i64>("/v1/sum", &[1, 2, 3])?, 6);
//! # std::io::Result::Ok(()) }).unwrap();
//! ```
//!
//! Over HTTP a call is a `POST` with a JSON body. Over TCP each frame is a 4-byte big-endian length and
//! that much JSON: `{"id", "path", "head"?, "body"}` one way and `{"id", "status", "head", "body"}` the
//! other. `head` stands for HTTP's headers. A connection's calls are answered in order, and a frame of
//! length 0 is a heartbeat. A reply with `"shed": true` refuses a call that has not run.

mod client;
mod connection;
mod controller;
mod frame;
#[cfg(feature = "openapi")]
pub(crate) mod openapi;
mod serve;

pub use client::{CallError, Client, ClientBuilder};
pub use controller::{Controller, Output};

//! A store for objects that are written once, read by id, and gone after their group's lifetime unless
//! someone locks them. `docs/objects.md` is the manual.
//!
//! Each layer uses only those below it:
//!
//! | Module | Owns |
//! |---|---|
//! | [`server`], `api` | HTTP, access keys and metrics |
//! | `store`, [`migrate`] | One server's ids and spool; copying between back ends |
//! | `shelf` | Objects, locks and expiry on one back end, safe among several servers |
//! | `backend` | Partitions of keys and bytes, in a folder or MongoDB |

#![forbid(unsafe_code)]

mod api;
mod backend;
pub mod clock;
pub mod config;
mod digest;
mod error;
mod id;
mod keyed_mutex;
pub mod migrate;
pub mod server;
mod shelf;
mod store;
mod workers;

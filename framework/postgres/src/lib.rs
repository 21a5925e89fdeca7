//! PostgreSQL on Plainsail coroutines: [`tokio_postgres`] with a pool, cached statements and
//! deadlines, and with no async runtime.
//!
//! ```no_run
//! use plainsail_postgres::{Postgres, Result};
//!
//! fn main() -> Result<()> {
//!     plainsail::run(|| {
//!         let db = Postgres::connect("postgres://shop:secret@127.0.0.1/shop")?;
//!         let id: i64 = db.transaction(|tx| -> Result<_> {
//!             tx.execute("UPDATE stock SET count = count - 1 WHERE item = $1", &[&"teapot"])?;
//!             let sql = "INSERT INTO orders (item) VALUES ($1) RETURNING id";
//!             Ok(tx.query_one(sql, &[&"teapot"])?.get("id"))
//!         })?;
//!         println!("order {id}");
//!         Ok(())
//!     })
//! }
//! ```
//!
//! Every call that talks to the server parks. When the caller's deadline passes, or it is cancelled,
//! the call fails at once and the server is told to cancel the statement.

#![forbid(unsafe_code)]

mod connection;
mod copy;
mod eagerness;
mod error;
mod listener;
mod pipeline;
mod postgres;
mod session;
mod statements;
mod target;
mod tls;
mod transaction;
mod wire;

pub use connection::{Connection, Params};
pub use error::{Error, Result};
pub use listener::{Event, Listener};
pub use postgres::{Builder, Postgres};
pub use tokio_postgres::error::{DbError, SqlState};
pub use tokio_postgres::types::{self, Json};
pub use tokio_postgres::{self, Notification, Row};

//! HTTP/1.1, and HTTP/2 with the feature `http2`: a router of plain functions, and a small client.
//!
//! ```no_run
//! use plainsail::http::{Request, Router};
//! use plainsail::server::Server;
//!
//! fn greet(request: &mut Request) -> String {
//!     format!("Hello, {}!", request.param("name").unwrap_or_default())
//! }
//!
//! fn main() -> std::io::Result<()> {
//!     plainsail::run(|| {
//!         let mut server = Server::default();
//!         server.http("127.0.0.1:8080", Router::new().get("/hello/{name}", greet))?;
//!         server.run()
//!     })
//! }
//! ```
//!
//! The framework owns the framing. It sets `Content-Length`, `Transfer-Encoding` and `Connection`
//! whatever a handler says, and a body that a handler leaves unread is drained or ends the connection.

mod authority;
mod body;
mod call;
mod client;
mod client_head;
mod client_pools;
#[cfg(feature = "cookies")]
mod cookies;
mod departure;
mod dispatch;
mod envelope;
mod error;
mod events;
mod files;
mod group;
mod head;
#[cfg(feature = "http2")]
pub(crate) mod http2;
mod incoming;
mod inspection;
mod json;
mod layers;
mod locality;
#[cfg(feature = "multipart")]
mod multipart;
#[doc(hidden)]
pub mod own_errors;
mod progress;
mod receive;
mod request;
mod response;
mod router;
mod send;
mod serve;
mod version;
#[cfg(feature = "websocket")]
mod websocket;

pub use client::{Client, ClientBody, ResponseBody};
#[cfg(feature = "cookies")]
pub use cookie;
pub use dispatch::Next;
pub use error::{Error, Result};
pub use events::{Event, Events};
pub use http::{self as types, HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
pub use layers::Cors;
#[cfg(feature = "multipart")]
pub use multipart::{Multipart, Part};
pub use request::Request;
pub use response::{IntoResponse, Json, Response};
pub use router::Router;
pub use version::Version;
#[cfg(feature = "websocket")]
pub use websocket::{Message, WebSocket};

pub(crate) use body::Patience;
#[cfg(feature = "grpc")]
pub(crate) use client::REFUSALS_MAX;
pub(crate) use client_head::context_headers;
pub(crate) use head::Head;
pub(crate) use incoming::{Incoming, Whole};
pub(crate) use json::parse_json;
pub(crate) use request::TIMEOUT_HEADER;
#[cfg(feature = "grpc")]
pub(crate) use response::Body;
pub(crate) use router::Endpoint;

const STANDARD_METHODS: [&str; 8] =
    ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE"];

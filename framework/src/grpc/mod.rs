//! gRPC services and clients, with the feature `grpc`.
//!
//! The crate `plainsail-grpc-build` turns `.proto` files into code, which [`include_protos!`](crate::include_protos)
//! takes in. For a service `Tally` that is a type `Tally`, with a method to give each call its
//! handler, and a `TallyClient`.
//!
//! | The call | Its handler, after `&Call` | Its client's method |
//! |---|---|---|
//! | Unary | `In` → `Result<Out>` | `&In` → [`Reply<Out>`] |
//! | The server streams | `In`, [`&mut Sender<Out>`](Sender) → `Result<()>` | `&In` → [`Replies<Out>`] |
//! | The client streams | [`Inputs<In>`] → `Result<Out>` | An iterator of `In` → [`Reply<Out>`] |
//! | Both stream | [`Inputs<In>`], [`&mut Sender<Out>`](Sender) → `Result<()>` | Gives a [`Sender<In>`] and [`Replies<Out>`] |
//!
//! A service joins a [`Router`](crate::http::Router), whose middleware, state, limits and deadline
//! apply to it, and a handler's errors are [`http::Error`](crate::http::Error)s. A call ends with its
//! handler, so a deadline covers a whole stream.

mod call;
mod client;
mod health;
mod messages;
mod metadata;
mod reflection;
mod service;
mod status;

pub use call::{Call, Inputs};
pub(crate) use call::{reply_bytes, respond};
pub use client::{Channel, Replies, Reply};
pub use messages::Sender;
pub(crate) use metadata::{Outgoing, adopt_timeout, is_call};
pub use service::{Description, Service};
pub use status::{Code, Status};
pub use {prost, prost_types};

pub use crate::http::Result;

const CONTENT_TYPE: &str = "application/grpc";

/// Takes in what `plainsail_grpc_build::compile` has generated: a module for each package.
#[macro_export]
macro_rules! include_protos {
    () => {
        include!(concat!(env!("OUT_DIR"), "/protos.rs"));
    };
}

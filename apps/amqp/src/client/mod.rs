//! The client. Each connection has a reader and a writer coroutine. They share one `State` with
//! the callers, under a lock that is never held across a park.

mod channel;
mod channel_state;
mod confirms;
mod connection;
mod consumer;
mod error;
mod handshake;
mod message;
mod shared;
mod state;
mod topology;
mod traffic;
mod transport;
mod waiters;

pub use channel::Channel;
pub use connection::Connection;
pub(crate) use connection::parse as parse_url;
pub use consumer::{ConsumeOptions, Consumer};
pub use error::{Error, Reply, Result};
pub use message::{AckMode, Delivery, Message, Properties, Returned};
pub use topology::{Binding, ExchangeOptions, QueueInfo, QueueOptions};

use crate::wire::{ShortString, WireError};

fn short(name: &str) -> Result<ShortString> {
    Ok(ShortString::try_new(name).map_err(|_| WireError::NameTooLong(name.len()))?)
}

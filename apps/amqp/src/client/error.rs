//! What a call can fail with.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::{fmt, io};

use plainsail::WaitError;
use plainsail::http::{self, IntoResponse, Response};

use crate::wire::{ShortString, WireError};

/// The result of a client call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The broker's reason for closing something or returning a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    /// Such as 404.
    pub code: u16,
    /// Such as `NOT_FOUND - no queue 'orders' in vhost '/'`.
    pub text: String,
}

impl Reply {
    pub(super) fn new(code: u16, text: ShortString) -> Reply {
        Reply { code, text: text.into() }
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {:?}", self.code, self.text)
    }
}

/// Why a call failed. Once a channel or a connection has ended, later calls repeat the reason.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The broker closed the channel. The connection can open another.
    #[error("the broker closed the channel: {0}")]
    ChannelClosed(Reply),
    /// The broker closed the connection, or refused it.
    #[error("the broker closed the connection: {0}")]
    ConnectionClosed(Reply),
    /// This side closed the channel or its connection.
    #[error("the channel or its connection has been closed")]
    Closed,
    /// The connection could not be made, or was lost.
    #[error("the connection failed: {0}")]
    Io(Arc<io::Error>),
    /// The broker was silent for two heartbeat intervals, and the connection was dropped.
    #[error("the broker's heartbeats stopped")]
    HeartbeatLost,
    /// The broker broke the protocol, and the connection was dropped.
    #[error("the broker broke the protocol: {0}")]
    Protocol(String),
    /// Unread deliveries and returns filled the client's buffer, and the connection was dropped.
    #[error("too many messages were left unread; set a prefetch limit, and take returned messages")]
    Overrun,
    /// The broker refused this many published messages. The channel stays usable.
    #[error("the broker refused {0} published messages")]
    Nacked(u64),
    /// No queue took some of a [`Publisher`](crate::Publisher)'s messages. The others were confirmed.
    #[error("no queue took the messages with the routing keys {0:?}")]
    Unroutable(BTreeSet<String>),
    /// A [`Publisher`](crate::Publisher) gave up. The messages from this position on may or may not
    /// have arrived.
    #[error("only the first {confirmed} messages were confirmed: {cause}")]
    Unconfirmed {
        /// How many at the start of the call's messages are safe.
        confirmed: usize,
        /// Why the others are not.
        #[source]
        cause: Box<Error>,
    },
    /// The caller timed out or was cancelled. The channel stays usable, but the broker may still
    /// carry out the request.
    #[error("{0}")]
    Wait(#[from] WaitError),
    /// A value that AMQP cannot carry. Nothing was sent.
    #[error(transparent)]
    Wire(#[from] WireError),
    /// The connection has as many channels as were agreed.
    #[error("all {0} channels of the connection are in use")]
    OutOfChannels(u16),
    /// The URL cannot be used.
    #[error("bad AMQP URL: {0}")]
    Url(String),
    /// The call needs [`Channel::enable_confirms`](super::Channel::enable_confirms) first.
    #[error("confirms are off on this channel; call enable_confirms first")]
    ConfirmsOff,
}

impl Error {
    /// The broker's code and text, if it closed the channel or the connection. Never parks.
    pub fn reply(&self) -> Option<&Reply> {
        match self {
            Error::ChannelClosed(reply) | Error::ConnectionClosed(reply) => Some(reply),
            Error::Unconfirmed { cause, .. } => cause.reply(),
            _ => None,
        }
    }

    pub(super) fn unexpected(what: impl fmt::Debug) -> Error {
        Error::Protocol(format!("unexpected {what:?}"))
    }

    /// Bytes from the broker that do not decode are its fault, not the caller's.
    pub(super) fn blame_broker(self) -> Error {
        match self {
            Error::Wire(error) => Error::Protocol(error.to_string()),
            other => other,
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        error.downcast().unwrap_or_else(|error| {
            WaitError::of(&error).map_or_else(|| Error::Io(Arc::new(error)), Error::Wait)
        })
    }
}

/// A 504 if the deadline passed, and otherwise a 500 whose cause is only logged.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        http::Error::from(self).into_response()
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> io::Error {
        match &error {
            Error::Wait(wait) => (*wait).into(),
            Error::Io(inner) => io::Error::new(inner.kind(), error),
            _ => io::Error::other(error),
        }
    }
}

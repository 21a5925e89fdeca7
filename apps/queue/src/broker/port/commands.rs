//! What a connection asks of the broker.

use std::time::Duration;

use bytes::Bytes;
use plainsail_amqp::wire::FieldTable;

use super::wait::AwaitedDeadLetters;
use crate::model::rules::CONSUMER_TIMEOUT;
use crate::model::{BindingDefinition, Error, ExchangeDefinition, QueueDefinition, arguments};

const PRIORITY: &str = "x-priority";
/// RabbitMQ filters a stream by these, and we do not.
const UNSUPPORTED: [&str; 2] = ["x-stream-filter", "x-stream-match-unfiltered"];

/// The front end's own note of what a command came from. It comes back with a refusal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin(pub u16, pub u16);

/// Who is behind a connection.
#[derive(Clone, Default)]
pub struct Client {
    pub name: String,
    pub user: String,
    /// `None` for a connection that the server opens for one request of its own, and does not list.
    pub connection: Option<ConnectionDetails>,
}

/// What a client's handshake has settled.
#[derive(Clone)]
pub struct ConnectionDetails {
    pub peer: std::net::SocketAddr,
    pub is_tls: bool,
    pub auth_mechanism: String,
    pub channel_max: u16,
    pub frame_max: usize,
    pub heartbeat_seconds: u16,
    pub client_properties: FieldTable,
}

pub struct Command {
    /// A channel exists from its first command.
    pub channel: u16,
    pub origin: Origin,
    pub action: Action,
}

pub enum Action {
    Publish(Publication),
    /// With `multiple`, every delivery up to `tag`, or all if that is 0.
    Settle {
        tag: u64,
        multiple: bool,
        verdict: Verdict,
    },
    Request {
        request: Box<Request>,
        wants_reply: bool,
    },
    /// The front end has found a fault that ends the channel.
    Fail(Box<Error>),
}

pub struct Publication {
    /// In the encoding of [`Message`](crate::model::Message). It may share a buffer with others.
    pub message: Bytes,
    pub is_persistent: bool,
    /// Return it if no queue takes it.
    pub is_mandatory: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ack,
    Requeue,
    Discard,
}

/// An empty queue name means the last queue that the channel declared.
pub enum Request {
    Open,
    /// Requeues what is unacknowledged and makes the channel new again, also after a failure.
    Close,
    /// Does nothing, in order.
    Echo,
    DeclareQueue {
        definition: QueueDefinition,
        passive: bool,
    },
    DeleteQueue {
        name: String,
        if_unused: bool,
        if_empty: bool,
        awaited: AwaitedDeadLetters,
    },
    PurgeQueue {
        name: String,
        awaited: AwaitedDeadLetters,
    },
    DeclareExchange {
        definition: ExchangeDefinition,
        passive: bool,
    },
    DeleteExchange {
        name: String,
        if_unused: bool,
    },
    Bind(BindingDefinition),
    Unbind(BindingDefinition),
    /// For each consumer, or with `is_shared` for the channel as a whole. 0 is no limit.
    Prefetch {
        count: u16,
        is_shared: bool,
    },
    Consume(ConsumerDefinition),
    Cancel {
        tag: String,
    },
    Get {
        queue: String,
        auto_ack: bool,
    },
    Recover,
    SelectConfirms,
    SelectTransactions,
    Commit,
    Rollback,
}

#[derive(Clone, Default)]
pub struct ConsumerDefinition {
    pub queue: String,
    /// Empty for the broker to choose.
    pub tag: String,
    pub auto_ack: bool,
    pub exclusive: bool,
    pub arguments: FieldTable,
}

impl ConsumerDefinition {
    pub fn check(&self) -> Result<(), Error> {
        arguments::refuse(&self.arguments, &UNSUPPORTED)?;
        arguments::integer_of(&self.arguments, PRIORITY, i64::MIN)?;
        arguments::integer_of(&self.arguments, CONSUMER_TIMEOUT, 1).map(drop)
    }

    pub fn priority(&self) -> i64 {
        arguments::get(&self.arguments, PRIORITY).and_then(arguments::integer).unwrap_or(0)
    }

    pub fn timeout(&self) -> Option<Duration> {
        let millis = arguments::get(&self.arguments, CONSUMER_TIMEOUT).and_then(arguments::integer);
        millis.map(|millis| arguments::timeout(millis as u64))
    }
}

impl Command {
    pub fn close() -> Command {
        let action = Action::Request { request: Box::new(Request::Close), wants_reply: false };
        Command { channel: 0, origin: Origin::default(), action }
    }

    pub fn fail(error: Error) -> Command {
        Command { channel: 0, origin: Origin::default(), action: Action::Fail(error.into()) }
    }

    pub fn wants_reply(&self) -> bool {
        matches!(self.action, Action::Request { wants_reply: true, .. })
    }

    pub fn is_close(&self) -> bool {
        matches!(&self.action, Action::Request { request, .. } if matches!(**request, Request::Close))
    }
}

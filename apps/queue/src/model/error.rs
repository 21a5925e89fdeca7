//! Why the broker refuses a command or a call. Each front end has its own codes for these.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    // These are named after AMQP's reply codes.
    AccessRefused,
    NotFound,
    ResourceLocked,
    PreconditionFailed,
    NotAllowed,
    NotImplemented,
    Internal,
    Forced,
    // These are named after the JSON API's codes.
    BadRequest,
    NoSuchVhost,
    NoSuchQueue,
    NoSuchTransaction,
    OutsideDefinition,
    StaleToken,
    Superseded,
    QueueFull,
    TooManyIds,
    RoundTooLarge,
    Overtaken,
    DiskFull,
    Unreadable,
}

impl Fault {
    /// Whether it ends the whole connection, and not just the channel.
    pub fn ends_connection(self) -> bool {
        use Fault::{Forced, Internal, NotAllowed, NotImplemented, Unreadable};
        matches!(self, NotAllowed | NotImplemented | Internal | Forced | Unreadable)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct Error {
    pub fault: Fault,
    /// In RabbitMQ's words where it has them, as some clients match on the text.
    pub text: String,
    /// Facts that a program needs to recover.
    pub fields: Vec<(&'static str, Value)>,
}

impl Error {
    pub fn new(fault: Fault, text: impl Into<String>) -> Error {
        Error { fault, text: text.into(), fields: Vec::new() }
    }

    pub fn with(mut self, name: &'static str, value: impl Into<Value>) -> Error {
        self.fields.push((name, value.into()));
        self
    }

    pub fn precondition(text: impl Into<String>) -> Error {
        Error::new(Fault::PreconditionFailed, text)
    }

    pub fn access_refused(text: impl Into<String>) -> Error {
        Error::new(Fault::AccessRefused, text)
    }

    pub fn not_found(kind: &str, name: &[u8], vhost: &str) -> Error {
        let name = String::from_utf8_lossy(name);
        Error::new(Fault::NotFound, format!("no {kind} '{name}' in vhost '{vhost}'"))
    }

    pub fn no_such(kind: &str, name: &str) -> Error {
        Error::new(Fault::NotFound, format!("there is no {kind} {name:?}"))
    }

    pub fn no_such_queue(name: &str) -> Error {
        Error::new(Fault::NoSuchQueue, format!("there is no queue {name:?}; create it first"))
    }

    pub fn reserved_name(kind: &str, name: &str) -> Error {
        Error::access_refused(format!("{kind} name '{name}' contains reserved prefix 'amq.*'"))
    }

    pub fn defined_otherwise(kind: &str, name: &str) -> Error {
        Error::precondition(format!(
            "{kind} {name:?} exists with another definition; drop it first, or use another name"
        ))
    }

    pub fn queue_full(name: &str) -> Error {
        let text = format!("queue {name:?} is full; try again once it has been drained");
        Error::new(Fault::QueueFull, text)
    }

    pub fn disk_full() -> Error {
        Error::new(Fault::DiskFull, "the disk is full; try again once consumers have made room")
    }
}

//! What the broker tells a connection.

use super::commands::Origin;
use crate::model::Error;
use crate::store::{Loaded, Shortage};

pub enum Reply {
    /// The request, as its origin names it, succeeded and has nothing to add.
    Done,
    Queue {
        name: String,
        messages: u64,
        consumers: usize,
    },
    /// The messages that a purge or a deletion removed.
    Removed(u64),
    Consumer {
        tag: String,
    },
}

/// A message on its way from a queue to a client.
pub struct Outgoing<'a> {
    pub message: Loaded<'a>,
    pub redelivered: bool,
    /// A number to add to the message's headers.
    pub header: Option<(&'static str, u64)>,
    /// How many stay in the queue.
    pub remaining: u64,
}

pub enum Notice<'a> {
    Deliver {
        consumer: &'a str,
        tag: u64,
        outgoing: Outgoing<'a>,
    },
    /// The answer to a `Get` that found a message.
    Got {
        tag: u64,
        outgoing: Outgoing<'a>,
    },
    Returned(Loaded<'a>),
    /// Publishes count from 1. This covers `count` of them, ending with `last`.
    Confirmed {
        last: u64,
        count: u64,
        is_refused: bool,
    },
    Reply(Origin, Reply),
    /// The consumer's queue is gone.
    Cancelled {
        consumer: &'a str,
    },
    /// The channel ignores everything but `Close`. If the fault ends the connection, nothing follows.
    Failed(Origin, &'a Error),
    Blocked(Shortage),
    Unblocked,
    /// The answer to `ConnectionHandle::finish`. Nothing follows.
    Finished,
}

/// Stands for some of a connection's output. The broker sends only so much that has no receipt yet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Receipt {
    pub(in crate::broker) delivery_bytes: usize,
    pub(in crate::broker) reply_bytes: usize,
}

/// The broker's way to a client. It runs on the broker's coroutine, so it must not park.
pub trait Outlet: Send {
    fn notify(&mut self, channel: u16, notice: Notice<'_>);

    /// Sends on what has gathered. `receipt` is to be handed in once all of that has left.
    fn flush(&mut self, receipt: Option<Receipt>);

    /// The client's last commands get no answer for now. One that leaves Nagle's algorithm on sends no
    /// more until the network tells it that they have arrived.
    fn acknowledge_input(&mut self) {}
}

//! Messages on their way out and in.

use std::fmt;

use super::{Reply, Result};
use crate::wire::{BasicProperties, decode_properties, encode_properties};

/// The flag for `delivery-mode`, and the mode 2.
const PERSISTENT: &[u8] = &[0x10, 0, 2];
const TRANSIENT: &[u8] = &[0, 0];

/// When the broker may forget a delivered message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AckMode {
    /// Once it is [acknowledged](super::Channel::ack).
    #[default]
    Manual,
    /// As soon as it is sent. A message that the application never reads is lost.
    Automatic,
}

/// A consumer's tag spells its mode, for messages that arrive when nothing else of it is left.
impl AckMode {
    pub(super) fn tag(self, number: u64) -> String {
        format!("{}{number}", if self == AckMode::Automatic { 'a' } else { 'm' })
    }

    pub(super) fn of_tag(tag: &[u8]) -> AckMode {
        if tag.starts_with(b"a") { AckMode::Automatic } else { AckMode::Manual }
    }
}

/// Properties that are encoded once, for any number of messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Properties(Vec<u8>);

impl Properties {
    /// Encodes `properties`. Only a delivery mode of 2 makes a message persistent. Never parks.
    pub fn new(properties: &BasicProperties) -> Result<Properties> {
        Ok(Properties(encode_properties(properties)?))
    }
}

/// A message to publish. It is persistent unless told otherwise. None of its calls park.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Message<'a> {
    pub(super) exchange: &'a str,
    pub(super) routing_key: &'a str,
    pub(super) properties: &'a [u8],
    pub(super) body: &'a [u8],
    pub(super) mandatory: bool,
}

impl<'a> Message<'a> {
    /// A message for `exchange` to route.
    pub fn new(exchange: &'a str, routing_key: &'a str, body: &'a [u8]) -> Self {
        Message { exchange, routing_key, properties: PERSISTENT, body, mandatory: false }
    }

    /// A message for one queue, through the default exchange.
    pub fn to_queue(queue: &'a str, body: &'a [u8]) -> Self {
        Message::new("", queue, body)
    }

    /// Replaces all properties, the delivery mode included.
    pub fn properties(self, properties: &'a Properties) -> Self {
        Message { properties: &properties.0, ..self }
    }

    /// Removes all properties, so that the message need not survive a restart.
    pub fn transient(self) -> Self {
        Message { properties: TRANSIENT, ..self }
    }

    /// Asks to have the message [returned](super::Channel::take_returned) if no queue takes it.
    pub fn mandatory(self) -> Self {
        Message { mandatory: true, ..self }
    }

    /// A message for one queue that does not exist would be confirmed and dropped.
    pub(crate) fn mandatory_if_for_one_queue(self) -> Self {
        Message { mandatory: self.mandatory || self.exchange.is_empty(), ..self }
    }
}

/// A received message, held in one allocation. None of its calls park.
#[derive(Clone, Default)]
pub struct Delivery {
    pub(super) tag: u64,
    pub(super) redelivered: bool,
    /// The exchange, the routing key, the properties and the body.
    pub(super) bytes: Vec<u8>,
    pub(super) routing_key_at: usize,
    pub(super) properties_at: usize,
    pub(super) body_at: usize,
}

impl Delivery {
    /// What [acknowledges](super::Channel::ack) it, on the channel that received it.
    pub fn tag(&self) -> u64 {
        self.tag
    }

    /// Whether it may have been delivered before.
    pub fn redelivered(&self) -> bool {
        self.redelivered
    }

    /// The exchange that it was published to.
    pub fn exchange(&self) -> &[u8] {
        &self.bytes[..self.routing_key_at]
    }

    /// The key that it was published with, which need not be UTF-8.
    pub fn routing_key(&self) -> &[u8] {
        &self.bytes[self.routing_key_at..self.properties_at]
    }

    /// Decodes its properties.
    pub fn properties(&self) -> Result<BasicProperties> {
        Ok(decode_properties(&self.bytes[self.properties_at..self.body_at])?)
    }

    /// Its body.
    pub fn body(&self) -> &[u8] {
        &self.bytes[self.body_at..]
    }

    /// What it counts for while it waits to be read.
    pub(super) fn held_bytes(&self) -> usize {
        size_of::<Returned>() + self.bytes.len()
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Delivery")
            .field("tag", &self.tag)
            .field("redelivered", &self.redelivered)
            .field("routing_key", &String::from_utf8_lossy(self.routing_key()))
            .field("body_bytes", &self.body().len())
            .finish_non_exhaustive()
    }
}

/// A [mandatory](Message::mandatory) message that no queue took.
#[derive(Clone, Debug)]
pub struct Returned {
    /// Usually 312, `NO_ROUTE`.
    pub reply: Reply,
    /// The message. Its tag is 0, and it needs no acknowledgement.
    pub message: Delivery,
}

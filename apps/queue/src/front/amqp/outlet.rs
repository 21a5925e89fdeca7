//! The broker's notices as frames. This runs on the broker's coroutine, so a small message goes
//! from the store's cache to the connection's output in one copy.

use plainsail::sync::Sender;
use plainsail_amqp::wire::connection::{self, AMQPMethod as Connection};
use plainsail_amqp::wire::{
    Deliver, FRAME_OVERHEAD_BYTES, FrameWriter, Method, Value, WireError, basic,
};

use super::handshake::Agreement;
use super::refusal::{self, Refusal};
use super::requests;
use crate::broker::port::{Notice, Outgoing, Outlet, Receipt};
use crate::model::Message;
use crate::store::{Loaded, Parcel, Shortage};

/// A larger body is shared with the cache, and the connection's writer frames it.
const COPIED_BODY_BYTES_MAX: usize = 64 << 10;
/// A content header's class, weight and body size, in their frame.
const HEADER_OVERHEAD_BYTES: usize = FRAME_OVERHEAD_BYTES + 12;

/// A piece of a connection's output.
pub(super) enum Chunk {
    Frames(Vec<u8>),
    Body {
        channel: u16,
        body: Parcel,
    },
    Receipt(Receipt),
    /// Have the network acknowledge the input now, as no answer is going to.
    Acknowledge,
    /// Our `connection.close`. The client is given time to answer, and the rest is discarded.
    Close(Vec<u8>),
    /// The client has sent `connection.close`, so ours would cross it.
    ClientClosed,
    /// Our `connection.close-ok`. Nothing follows.
    CloseOk,
}

pub(super) struct AmqpOutlet {
    output: Sender<Chunk>,
    agreement: Agreement,
    frames: Vec<u8>,
    last_flush_bytes: usize,
}

impl AmqpOutlet {
    pub fn new(output: Sender<Chunk>, agreement: Agreement) -> Self {
        AmqpOutlet { output, agreement, frames: Vec::new(), last_flush_bytes: 0 }
    }

    #[inline]
    fn content(
        &mut self,
        channel: u16,
        loaded: Loaded<'_>,
        header: Option<(&str, u64)>,
        method: impl FnOnce(&mut FrameWriter<'_>, &Message<'_>) -> Result<(), WireError>,
    ) {
        if self.frames.is_empty() {
            self.frames.reserve(self.last_flush_bytes);
        }
        let message = Message::view(&loaded);
        let mut frames = FrameWriter::new(&mut self.frames, channel);
        method(&mut frames, &message).expect("these names came in short strings");
        let room = self.agreement.frame_max - HEADER_OVERHEAD_BYTES;
        if header.is_none() && message.properties.len() <= room {
            frames.header(message.body.len(), message.properties);
        } else {
            frames.header(message.body.len(), &fit_properties(&message, header, room));
        }
        if message.body.len() <= COPIED_BODY_BYTES_MAX {
            frames.body(message.body, self.agreement.frame_max);
        } else {
            self.send(Chunk::Body { channel, body: loaded.parcel(message.body.len()) });
        }
    }

    fn method(&mut self, channel: u16, method: &Method) {
        self.frames.extend(refusal::encode(channel, method));
    }

    /// Sends what has gathered, then `chunk`.
    fn send(&mut self, chunk: Chunk) {
        self.flush(None);
        // The writer may be gone, and then the handle is about to go too.
        let _ = self.output.try_send(chunk);
    }
}

impl Outlet for AmqpOutlet {
    fn notify(&mut self, channel: u16, notice: Notice<'_>) {
        match notice {
            Notice::Deliver {
                consumer,
                tag,
                outgoing: Outgoing { message, redelivered, header, .. },
            } => {
                self.content(channel, message, header, |frames, message| {
                    frames.deliver(&deliver(consumer, tag, redelivered, message))
                });
            }
            Notice::Got { tag, outgoing: Outgoing { message, redelivered, header, remaining } } => {
                self.content(channel, message, header, |frames, message| {
                    frames
                        .get_ok(&deliver("", tag, redelivered, message), requests::clamp(remaining))
                });
            }
            Notice::Returned(message) => self.content(channel, message, None, |frames, message| {
                frames.no_route(message.exchange, message.routing_key)
            }),
            Notice::Confirmed { last, count, is_refused: true } => {
                let nack = basic::Nack { delivery_tag: last, multiple: count > 1, requeue: false };
                self.method(channel, &Method::Basic(basic::AMQPMethod::Nack(nack)));
            }
            Notice::Confirmed { last, count, .. } => {
                FrameWriter::new(&mut self.frames, channel).ack(last, count > 1)
            }
            Notice::Reply(origin, reply) => self.method(channel, &requests::reply(origin, reply)),
            Notice::Cancelled { consumer } if self.agreement.hears_cancels => {
                let cancel = basic::Cancel { consumer_tag: consumer.into(), nowait: true };
                self.method(channel, &Method::Basic(basic::AMQPMethod::Cancel(cancel)));
            }
            Notice::Failed(origin, error) => {
                let refusal = Refusal::from(error).of(origin);
                if error.fault.ends_connection() {
                    self.send(Chunk::Close(refusal.close_connection()));
                } else {
                    self.method(channel, &refusal.close_channel());
                }
            }
            Notice::Blocked(shortage) if self.agreement.hears_blocking => {
                let reason =
                    if shortage == Shortage::Disk { "low on disk" } else { "low on memory" };
                let blocked = connection::Blocked { reason: reason.into() };
                self.method(0, &Method::Connection(Connection::Blocked(blocked)));
            }
            Notice::Unblocked if self.agreement.hears_blocking => {
                self.method(
                    0,
                    &Method::Connection(Connection::Unblocked(connection::Unblocked {})),
                );
            }
            Notice::Finished => self.send(Chunk::CloseOk),
            Notice::Cancelled { .. } | Notice::Blocked(_) | Notice::Unblocked => {}
        }
    }

    fn acknowledge_input(&mut self) {
        let _ = self.output.try_send(Chunk::Acknowledge);
    }

    fn flush(&mut self, receipt: Option<Receipt>) {
        if !self.frames.is_empty() {
            self.last_flush_bytes = self.frames.len();
            let mut frames = std::mem::take(&mut self.frames);
            // The broker's bound on unsent output counts bytes in use, not capacity.
            if frames.capacity() > 4 * frames.len() {
                frames.shrink_to_fit();
            }
            let _ = self.output.try_send(Chunk::Frames(frames));
        }
        if let Some(receipt) = receipt {
            let _ = self.output.try_send(Chunk::Receipt(receipt));
        }
    }
}

/// Adds `header`. Properties cannot be split, and a client may drop a connection that sends it too large a
/// frame, so what the broker has added is left out as far as that makes them fit in `room`.
fn fit_properties(message: &Message<'_>, header: Option<(&str, u64)>, room: usize) -> Vec<u8> {
    let mut properties = message.edit();
    if let Some((name, number)) = header {
        properties.set_header(name, &Value::LongLongInt(number as i64)).expect("a number fits");
    }
    let whole = properties.encode();
    if whole.len() <= room {
        return whole;
    }
    let added = message.death_headers().iter().copied().chain(header.map(|(name, _)| name));
    let mut shortened = added.map(|name| {
        properties.remove_header(name);
        properties.encode()
    });
    shortened.find(|encoded| encoded.len() <= room).unwrap_or(whole)
}

#[inline]
fn deliver<'a>(
    consumer: &'a str,
    delivery_tag: u64,
    redelivered: bool,
    message: &Message<'a>,
) -> Deliver<'a> {
    let Message { exchange, routing_key, .. } = *message;
    Deliver { consumer_tag: consumer.as_bytes(), delivery_tag, redelivered, exchange, routing_key }
}

//! One channel's protocol state: its call in flight, its consumers and the message arriving.

use std::collections::VecDeque;
use std::mem;

use super::confirms::Confirms;
use super::traffic::Traffic;
use super::waiters::Waiters;
use super::{AckMode, Delivery, Error, Reply, Result, Returned};
use crate::wire::{
    ContentHeader, Decoded, Frame, FrameKind, Method, ShortString, basic, channel, decode_method,
};

/// The most that RabbitMQ can be set to accept.
const BODY_BYTES_MAX: u64 = 512 << 20;

pub(super) enum Answer {
    Method(Box<Method>),
    Message(Delivery),
}

/// Replies carry no request id, so a channel has one call in flight, even if its caller has left.
#[derive(Default)]
pub(super) enum Call {
    #[default]
    Idle,
    Sent,
    Abandoned,
    Answered(Answer),
}

#[derive(Default)]
pub(super) struct Inbox {
    pub tag: ShortString,
    pub ack_mode: AckMode,
    pub deliveries: VecDeque<Delivery>,
    pub waiters: Waiters,
    /// We have sent `basic.cancel`.
    pub cancelling: bool,
    /// The broker will deliver no more.
    pub ended: bool,
    pub dropped: bool,
}

enum Recipient {
    /// An index into `inboxes`, which shrinks only between messages.
    Consumer(usize),
    /// A consumer that is gone. RabbitMQ's quorum queues can deliver after `basic.cancel-ok`.
    Nobody(AckMode),
    Getter,
    Publisher(Reply),
}

struct Arriving {
    recipient: Recipient,
    delivery: Delivery,
    /// Known once the header is here.
    body_bytes_left: Option<usize>,
}

#[derive(Default)]
pub(super) struct ChannelState {
    id: u16,
    pub failure: Option<Error>,
    /// Our `channel.close` has not been answered.
    pub closing: bool,
    pub dropped: bool,
    pub call: Call,
    /// Whether the call in flight is a `basic.get` whose message needs an acknowledgement.
    pub call_takes_message: bool,
    pub confirms: Option<Confirms>,
    pub inboxes: Vec<Inbox>,
    pub consumers_started: u64,
    pub returned: VecDeque<Returned>,
    /// The highest tag that an acknowledgement of several messages has covered.
    pub settled_through: u64,
    /// Callers that wait for a reply, a confirm or the channel's end.
    pub waiters: Waiters,
    arriving: Option<Arriving>,
    /// The arriving message's exchange and routing key, until its size is known.
    names: Vec<u8>,
}

impl ChannelState {
    pub fn new(id: u16) -> Self {
        ChannelState { id, ..Default::default() }
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |error| Err(error.clone()))
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.dropped && !self.closing
    }

    pub fn inbox(&mut self, tag: &ShortString) -> Option<&mut Inbox> {
        self.inboxes.iter_mut().find(|inbox| inbox.tag == *tag)
    }

    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.waiters.wake();
        self.inboxes.iter_mut().for_each(|inbox| inbox.waiters.wake());
    }

    pub fn begin_close(&mut self, traffic: &mut Traffic) {
        if self.failure.is_none() {
            let close = channel::Close { reply_code: 200, ..Default::default() };
            traffic.send_own(self.id, Method::Channel(channel::AMQPMethod::Close(close)));
            self.closing = true;
            self.fail(Error::Closed);
        }
    }

    pub fn begin_cancel(&mut self, tag: &ShortString, traffic: &mut Traffic) {
        let id = self.id;
        if self.failure.is_none()
            && let Some(inbox) = self.inbox(tag).filter(|inbox| !inbox.ended && !inbox.cancelling)
        {
            inbox.cancelling = true;
            let cancel = basic::Cancel { consumer_tag: tag.clone(), nowait: false };
            traffic.send_own(id, Method::Basic(basic::AMQPMethod::Cancel(cancel)));
        }
    }

    /// Requeues a message that nobody is left to read.
    pub fn requeue(&self, delivery: &Delivery, traffic: &mut Traffic) {
        if self.failure.is_none() && delivery.tag > self.settled_through {
            let reject = basic::Reject { delivery_tag: delivery.tag, requeue: true };
            traffic.send_own(self.id, Method::Basic(basic::AMQPMethod::Reject(reject)));
        }
    }

    /// The caller of the call in flight has stopped waiting.
    pub fn abandon_call(&mut self, traffic: &mut Traffic) {
        match mem::take(&mut self.call) {
            Call::Sent => self.call = Call::Abandoned,
            Call::Answered(Answer::Message(delivery)) if self.call_takes_message => {
                self.requeue(&delivery, traffic);
            }
            _ => {}
        }
        self.waiters.wake();
    }

    pub fn forget_finished_consumers(&mut self) {
        if self.arriving.is_none() {
            self.inboxes.retain(|inbox| !inbox.dropped);
        }
    }

    #[inline]
    pub fn receive(&mut self, frame: Frame<'_>, traffic: &mut Traffic) -> Result<()> {
        if self.failure.is_some() {
            return self.receive_while_closed(frame, traffic);
        }
        let arriving = match (frame.kind, &mut self.arriving) {
            (FrameKind::Method, None) => return self.receive_method(frame.payload, traffic),
            (_, Some(arriving)) => arriving,
            (kind, None) => return Err(Error::unexpected(kind)),
        };
        let bytes = &mut arriving.delivery.bytes;
        let left = match (frame.kind, arriving.body_bytes_left) {
            (FrameKind::Header, None) => {
                let ContentHeader { body_size, properties } = ContentHeader::decode(frame.payload)?;
                if body_size > BODY_BYTES_MAX {
                    return Err(Error::Protocol(format!("a body of {body_size} bytes")));
                }
                bytes.reserve_exact(self.names.len() + properties.len() + body_size as usize);
                bytes.extend_from_slice(&self.names);
                bytes.extend_from_slice(properties);
                arriving.delivery.body_at = bytes.len();
                body_size as usize
            }
            (FrameKind::Body, Some(left)) if frame.payload.len() <= left => {
                bytes.extend_from_slice(frame.payload);
                left - frame.payload.len()
            }
            (kind, _) => return Err(Error::unexpected(kind)),
        };
        arriving.body_bytes_left = Some(left);
        match self.arriving.take_if(|_| left == 0) {
            Some(whole) => self.hand_over(whole, traffic),
            None => Ok(()),
        }
    }

    fn hand_over(&mut self, whole: Arriving, traffic: &mut Traffic) -> Result<()> {
        let delivery = whole.delivery;
        match whole.recipient {
            Recipient::Consumer(index) => {
                let inbox = &mut self.inboxes[index];
                if !inbox.dropped {
                    traffic.hold(&delivery);
                    inbox.deliveries.push_back(delivery);
                    inbox.waiters.wake();
                } else if inbox.ack_mode == AckMode::Manual {
                    self.requeue(&delivery, traffic);
                }
            }
            Recipient::Nobody(AckMode::Manual) => self.requeue(&delivery, traffic),
            Recipient::Nobody(AckMode::Automatic) => {}
            Recipient::Getter => self.answer(Answer::Message(delivery), traffic)?,
            Recipient::Publisher(reply) => {
                traffic.hold(&delivery);
                self.returned.push_back(Returned { reply, message: delivery });
            }
        }
        Ok(())
    }

    #[inline]
    fn expect_content(&mut self, recipient: Recipient, mark: (u64, bool), names: [&[u8]; 2]) {
        let ((tag, redelivered), [exchange, routing_key]) = (mark, names);
        self.names.clear();
        self.names.extend_from_slice(exchange);
        self.names.extend_from_slice(routing_key);
        let (routing_key_at, properties_at) = (exchange.len(), self.names.len());
        let delivery =
            Delivery { tag, redelivered, routing_key_at, properties_at, ..Default::default() };
        self.arriving = Some(Arriving { recipient, delivery, body_bytes_left: None });
    }

    #[inline]
    fn receive_method(&mut self, payload: &[u8], traffic: &mut Traffic) -> Result<()> {
        match decode_method(payload)? {
            Decoded::Deliver(deliver) => {
                let mut tags = self.inboxes.iter().map(|inbox| inbox.tag.as_str().as_bytes());
                let index = tags.position(|tag| tag == deliver.consumer_tag);
                let nobody = || Recipient::Nobody(AckMode::of_tag(deliver.consumer_tag));
                self.expect_content(
                    index.map_or_else(nobody, Recipient::Consumer),
                    (deliver.delivery_tag, deliver.redelivered),
                    [deliver.exchange, deliver.routing_key],
                );
                Ok(())
            }
            Decoded::Ack(ack) => self.confirm(ack.delivery_tag, ack.multiple, true),
            Decoded::Other(method) => self.receive_rare(*method, traffic),
            other @ Decoded::Publish(_) => Err(Error::unexpected(other)),
        }
    }

    fn receive_rare(&mut self, method: Method, traffic: &mut Traffic) -> Result<()> {
        use basic::AMQPMethod::{Cancel, CancelOk, GetOk, Nack, RecoverOk, Return};
        use channel::AMQPMethod::{Close, Flow, FlowOk};
        match method {
            Method::Basic(Nack(nack)) => self.confirm(nack.delivery_tag, nack.multiple, false)?,
            Method::Basic(GetOk(got)) => self.expect_content(
                Recipient::Getter,
                (got.delivery_tag, got.redelivered),
                [&got.exchange, &got.routing_key].map(|name| name.as_str().as_bytes()),
            ),
            Method::Basic(Return(back)) => self.expect_content(
                Recipient::Publisher(Reply::new(back.reply_code, back.reply_text)),
                (0, false),
                [&back.exchange, &back.routing_key].map(|name| name.as_str().as_bytes()),
            ),
            Method::Basic(Cancel(cancel)) => self.end_consumer(&cancel.consumer_tag),
            Method::Basic(CancelOk(cancel)) => self.end_consumer(&cancel.consumer_tag),
            Method::Channel(Close(close)) => self.accept_close(close, traffic),
            Method::Channel(Flow(channel::Flow { active })) => {
                traffic.send_own(self.id, Method::Channel(FlowOk(channel::FlowOk { active })));
            }
            Method::Basic(RecoverOk(_)) => {
                // These are back in their queues, and their tags are void.
                let manual = self.inboxes.iter_mut().filter(|it| it.ack_mode == AckMode::Manual);
                manual.flat_map(|it| it.deliveries.drain(..)).for_each(|it| traffic.release(&it));
                self.answer(Answer::Method(Box::new(method)), traffic)?;
            }
            reply => self.answer(Answer::Method(Box::new(reply)), traffic)?,
        }
        Ok(())
    }

    fn receive_while_closed(&mut self, frame: Frame<'_>, traffic: &mut Traffic) -> Result<()> {
        if frame.kind == FrameKind::Method
            && let Decoded::Other(method) = decode_method(frame.payload)?
            && let Method::Channel(method) = *method
        {
            match method {
                channel::AMQPMethod::Close(close) => self.accept_close(close, traffic),
                channel::AMQPMethod::CloseOk(_) => self.closing = false,
                _ => {}
            }
            self.waiters.wake();
        }
        Ok(())
    }

    fn accept_close(&mut self, close: channel::Close, traffic: &mut Traffic) {
        traffic
            .send_own(self.id, Method::Channel(channel::AMQPMethod::CloseOk(channel::CloseOk {})));
        // If our own close crossed this one, the broker's reason is the one worth reporting.
        self.failure = None;
        self.fail(Error::ChannelClosed(Reply::new(close.reply_code, close.reply_text)));
    }

    fn end_consumer(&mut self, tag: &ShortString) {
        if let Some(inbox) = self.inbox(tag) {
            inbox.ended = true;
            inbox.waiters.wake();
        }
        self.forget_finished_consumers();
    }

    fn confirm(&mut self, number: u64, multiple: bool, taken: bool) -> Result<()> {
        self.waiters.wake();
        let unasked = || Error::Protocol("a confirm that was not asked for".into());
        self.confirms.as_mut().ok_or_else(unasked)?.answer(number, multiple, taken)
    }

    fn answer(&mut self, answer: Answer, traffic: &mut Traffic) -> Result<()> {
        match mem::replace(&mut self.call, Call::Answered(answer)) {
            Call::Sent => self.waiters.wake(),
            Call::Abandoned => self.abandon_call(traffic),
            _ => return Err(Error::Protocol("a reply that was not asked for".into())),
        }
        Ok(())
    }
}

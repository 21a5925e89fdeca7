//! Receiving messages and settling them.

use std::mem;

use super::channel::call;
use super::channel_state::{Answer, ChannelState, Inbox};
use super::traffic::Traffic;
use super::waiters::Step;
use super::{AckMode, Channel, Delivery, Result, short};
use crate::wire::{FieldTable, Method, ShortString, basic};

/// How to [consume](Channel::consume_with).
#[derive(Clone, Debug, Default)]
pub struct ConsumeOptions {
    /// Manual by default.
    pub ack_mode: AckMode,
    /// Be the queue's only consumer.
    pub exclusive: bool,
    /// Such as `x-priority`.
    pub arguments: FieldTable,
}

impl Channel {
    /// Limits each consumer to `count` unacknowledged messages; 0 is no limit. RabbitMQ applies it
    /// only to consumers that start later. Parks for the broker's reply.
    pub fn set_prefetch(&self, count: u16) -> Result<()> {
        call!(self, Basic, basic::Qos { prefetch_count: count, global: false } => QosOk).map(drop)
    }

    /// Like [`set_prefetch`](Self::set_prefetch), for all the channel's consumers together. Parks.
    pub fn set_shared_prefetch(&self, count: u16) -> Result<()> {
        call!(self, Basic, basic::Qos { prefetch_count: count, global: true } => QosOk).map(drop)
    }

    /// Takes one message, if `queue` has any. Parks for the broker's reply. If the caller gives up,
    /// a message that needed an acknowledgement is requeued.
    pub fn get(&self, queue: &str, ack_mode: AckMode) -> Result<Option<Delivery>> {
        let get = basic::Get { queue: short(queue)?, no_ack: ack_mode == AckMode::Automatic };
        self.send_request(&Method::Basic(basic::AMQPMethod::Get(get)), |_| ())?;
        match self.await_answer()? {
            Answer::Message(delivery) => Ok(Some(delivery)),
            Answer::Method(method) => match *method {
                Method::Basic(basic::AMQPMethod::GetEmpty(_)) => Ok(None),
                other => Err(self.refuse_reply(other)),
            },
        }
    }

    /// Starts a consumer with manual acknowledgements. Parks for the broker's reply.
    pub fn consume(&self, queue: &str) -> Result<Consumer> {
        self.consume_with(queue, ConsumeOptions::default())
    }

    /// Starts a consumer. Parks for the broker's reply.
    pub fn consume_with(&self, queue: &str, options: ConsumeOptions) -> Result<Consumer> {
        let ConsumeOptions { ack_mode, exclusive, arguments } = options;
        let tag = ShortString::from(self.with(|channel, _| {
            channel.consumers_started += 1;
            ack_mode.tag(channel.consumers_started)
        }));
        let request = Method::Basic(basic::AMQPMethod::Consume(basic::Consume {
            queue: short(queue)?,
            consumer_tag: tag.clone(),
            no_ack: ack_mode == AckMode::Automatic,
            exclusive,
            arguments,
            ..Default::default()
        }));
        self.send_request(&request, |channel| {
            channel.inboxes.push(Inbox { tag: tag.clone(), ack_mode, ..Default::default() });
        })?;
        // It exists before the reply does, so that giving up cancels it.
        let consumer = Consumer { channel: self.clone(), tag };
        match self.await_method()? {
            Method::Basic(basic::AMQPMethod::ConsumeOk(_)) => Ok(consumer),
            other => Err(self.refuse_reply(other)),
        }
    }

    /// Acknowledges one [delivery](Delivery::tag). Parks only while the output buffer is full.
    #[inline]
    pub fn ack(&self, tag: u64) -> Result<()> {
        self.settle(tag, false, |traffic| traffic.frames(self.id()).ack(tag, false))
    }

    /// Acknowledges every delivery of this channel up to `tag`. Parks as [`ack`](Self::ack) does.
    pub fn ack_through(&self, tag: u64) -> Result<()> {
        self.settle(tag, true, |traffic| traffic.frames(self.id()).ack(tag, true))
    }

    /// Requeues one delivery, or discards it. Parks as [`ack`](Self::ack) does.
    pub fn reject(&self, tag: u64, requeue: bool) -> Result<()> {
        let reject = basic::AMQPMethod::Reject(basic::Reject { delivery_tag: tag, requeue });
        self.settle(tag, false, |traffic| {
            traffic.send_own(self.id(), Method::Basic(reject.clone()))
        })
    }

    /// Like [`reject`](Self::reject), sent as `basic.nack`. Parks as [`ack`](Self::ack) does.
    pub fn nack(&self, tag: u64, requeue: bool) -> Result<()> {
        self.send_nack(basic::Nack { delivery_tag: tag, multiple: false, requeue })
    }

    /// Requeues or discards every delivery up to `tag`. Parks as [`ack`](Self::ack) does.
    pub fn nack_through(&self, tag: u64, requeue: bool) -> Result<()> {
        self.send_nack(basic::Nack { delivery_tag: tag, multiple: true, requeue })
    }

    /// Requeues all unacknowledged deliveries, read or not. Parks for the broker's reply.
    pub fn recover(&self) -> Result<()> {
        call!(self, Basic, basic::Recover { requeue: true } => RecoverOk).map(drop)
    }

    /// For destructors, which cannot wait for room.
    pub(crate) fn requeue(&self, delivery: &Delivery) {
        self.with(|channel, traffic| channel.requeue(delivery, traffic));
    }

    fn send_nack(&self, nack: basic::Nack) -> Result<()> {
        self.settle(nack.delivery_tag, nack.multiple, |traffic| {
            traffic.send_own(self.id(), Method::Basic(basic::AMQPMethod::Nack(nack.clone())));
        })
    }

    #[inline]
    fn settle(&self, tag: u64, multiple: bool, send: impl Fn(&mut Traffic)) -> Result<()> {
        self.wait(|channel, traffic| {
            channel.check()?;
            if !traffic.has_room() {
                return Ok(Step::Park(traffic.callers.join()));
            }
            send(traffic);
            if multiple {
                channel.settled_through = channel.settled_through.max(tag);
            }
            Ok(Step::Done(()))
        })
    }
}

/// A subscription to a queue. Dropping it cancels it, and requeues the unread messages that needed
/// an acknowledgement.
///
/// Once 4 MiB of messages are unread, the connection stops reading from the broker. While a call
/// waits on the same connection it goes on to 256 MiB, and if that stays unread it fails with
/// [`Overrun`](super::Error::Overrun). A [prefetch limit](Channel::set_prefetch) avoids both.
#[derive(Debug)]
pub struct Consumer {
    channel: Channel,
    tag: ShortString,
}

impl Consumer {
    /// Parks until there is a message. `None` means that either side has cancelled the consumer and
    /// every message has been read. A timeout loses nothing.
    #[inline]
    pub fn recv(&self) -> Result<Option<Delivery>> {
        self.channel.wait(|channel, traffic| {
            Ok(match self.take(channel, traffic)? {
                None if !self.inbox(channel).ended => {
                    Step::Park(self.inbox(channel).waiters.join())
                }
                delivery => Step::Done(delivery),
            })
        })
    }

    /// A message that has already arrived, if any. Never parks.
    pub fn try_recv(&self) -> Result<Option<Delivery>> {
        self.channel.with(|channel, traffic| self.take(channel, traffic))
    }

    /// Parks until the broker has stopped delivering. What has arrived can still be read.
    pub fn cancel(&self) -> Result<()> {
        self.channel.wait(|channel, traffic| {
            channel.check()?;
            channel.begin_cancel(&self.tag, traffic);
            let inbox = self.inbox(channel);
            Ok(if inbox.ended { Step::Done(()) } else { Step::Park(inbox.waiters.join()) })
        })
    }

    #[inline]
    fn inbox<'a>(&self, channel: &'a mut ChannelState) -> &'a mut Inbox {
        channel.inbox(&self.tag).expect("an inbox outlives its consumer")
    }

    /// When a channel ends, the broker requeues what needed an acknowledgement. Of the rest, ours
    /// is the only copy, so it is handed out before the error.
    #[inline]
    fn take(&self, channel: &mut ChannelState, traffic: &mut Traffic) -> Result<Option<Delivery>> {
        let health = channel.check();
        let inbox = self.inbox(channel);
        if (health.is_ok() || inbox.ack_mode == AckMode::Automatic)
            && let Some(delivery) = inbox.deliveries.pop_front()
        {
            traffic.release(&delivery);
            return Ok(Some(delivery));
        }
        health.map(|()| None)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.channel.with(|channel, traffic| {
            channel.begin_cancel(&self.tag, traffic);
            let inbox = self.inbox(channel);
            inbox.dropped = true;
            let ack_mode = inbox.ack_mode;
            for delivery in mem::take(&mut inbox.deliveries) {
                traffic.release(&delivery);
                if ack_mode == AckMode::Manual {
                    channel.requeue(&delivery, traffic);
                }
            }
            channel.forget_finished_consumers();
        });
    }
}

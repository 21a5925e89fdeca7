//! Sending a message to a client, which then holds it until its verdict or the consumer timeout.
//! Only `hold` and `release` write the counts of what is held.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::channels::Pause;
use super::consumers::Standing;
use super::{Channel, Clients, Delivery};
use crate::broker::env::{Alarm, Env, Timers};
use crate::broker::port::{Notice, Outgoing};
use crate::model::{ChannelKey, ConsumerKey, Error, Item, QueueKey};

/// So that a channel whose acks all come just in time is not searched for each of them.
const CHECK_INTERVAL_MIN: Duration = Duration::from_millis(50);

/// Who gets a message from which queue.
#[derive(Clone, Copy)]
pub struct Recipient {
    pub queue: QueueKey,
    pub channel: ChannelKey,
    /// `None` for a `Get`.
    pub consumer: Option<ConsumerKey>,
    pub auto_ack: bool,
}

/// A verdict on so many deliveries that it takes several turns.
#[derive(Default)]
pub(super) struct Settling {
    last_tag: u64,
    /// Those that it has given messages back to.
    pub queues: BTreeSet<QueueKey>,
}

impl Channel {
    #[inline]
    pub(super) fn expect_verdict_by(
        &mut self,
        key: ChannelKey,
        by: Option<Instant>,
        timers: &mut Timers,
    ) {
        if let Some(deadline) = by {
            timers.ring_by(Alarm::Channel(key), &mut self.timer, deadline);
        }
    }
}

impl Clients {
    #[inline]
    pub fn recipient(&self, key: ConsumerKey) -> Recipient {
        let super::Consumer { queue, channel, auto_ack, .. } = self.consumers[key];
        Recipient { queue, channel, consumer: Some(key), auto_ack }
    }

    /// Returns the delivery's tag.
    #[inline]
    pub fn send(&mut self, to: Recipient, outgoing: Outgoing<'_>) -> u64 {
        let channel = &mut self.channels[to.channel];
        let tag = channel.state.unacked.next_tag();
        let notice = match to.consumer.map(|key| self.consumers[key].tag.as_str()) {
            Some(consumer) => Notice::Deliver { consumer, tag, outgoing },
            None => Notice::Got { tag, outgoing },
        };
        self.totals.count_delivery(to);
        let connection = &mut self.connections[channel.connection];
        connection.notify_with_next(channel.number, notice);
        // A client that awaits a reply, as to a commit, gets both in one write.
        if !matches!(channel.pause, Some(Pause::Reply(_, _, Some(_)))) {
            connection.flush_later(channel.connection, &mut self.to_flush);
        }
        tag
    }

    /// For a message that has just been sent. `timeout` is its queue's consumer timeout.
    #[inline]
    pub fn hold(
        &mut self,
        to: Recipient,
        (item, tag): (Item, u64),
        timeout: Option<Duration>,
        timers: &mut Timers,
    ) {
        let (Recipient { queue, consumer, .. }, channel) = (to, &mut self.channels[to.channel]);
        let mut timeout = timeout.or(self.consumer_timeout);
        if let Some(consumer) = consumer.map(|key| &mut self.consumers[key]) {
            channel.state.consumed += 1;
            if consumer.unacked == 0 {
                consumer.silent_since_ms = timers.wall_ms();
            }
            consumer.unacked += 1;
            timeout = consumer.timeout.or(timeout);
        }
        let deadline = timeout.map(|timeout| timers.now() + timeout);
        channel.expect_verdict_by(to.channel, deadline, timers);
        channel.state.unacked.push(Delivery { tag, queue, consumer, item, deadline });
        self.connections[channel.connection].unacked += 1;
    }

    /// The delivery still counts until it is released.
    #[inline]
    pub fn take_delivery(&mut self, key: ChannelKey, tag: u64) -> Option<Delivery> {
        self.channels[key].state.unacked.take(tag)
    }

    /// Likewise the oldest, if its tag is at most `tag`.
    #[inline]
    pub fn take_oldest_delivery(&mut self, key: ChannelKey, tag: u64) -> Option<Delivery> {
        self.channels[key].state.unacked.take_oldest(tag)
    }

    /// Begins a long verdict up to `tag`, or goes on with the one under way. Returns its last tag, which
    /// leaves out what has been delivered since it began, unless it now has to cover all.
    pub fn begin_settling(&mut self, key: ChannelKey, tag: u64, covers_later: bool) -> u64 {
        let state = &mut self.channels[key].state;
        let last_tag = tag.min(state.unacked.last_tag());
        let settling = state.settling.get_or_insert(Settling { last_tag, ..Settling::default() });
        if covers_later { last_tag } else { settling.last_tag }
    }

    pub fn is_settling(&self, key: ChannelKey) -> bool {
        self.channels[key].state.settling.is_some()
    }

    /// Tells whether this is the first message that the long verdict gives back to the queue.
    pub fn note_requeuing_to(&mut self, key: ChannelKey, queue: QueueKey) -> bool {
        self.channels[key].state.settling.as_mut().is_some_and(|it| it.queues.insert(queue))
    }

    /// Returns the queues that it has given messages back to.
    pub fn end_settling(&mut self, key: ChannelKey) -> BTreeSet<QueueKey> {
        self.channels[key].state.settling.take().unwrap_or_default().queues
    }

    /// Makes room for another delivery, after one to this consumer has been settled.
    #[inline]
    pub fn release(&mut self, key: ChannelKey, consumer: Option<ConsumerKey>, env: &mut Env) {
        let channel = &mut self.channels[key];
        let connection = channel.connection;
        self.connections[connection].unacked -= 1;
        if let Some(consumer) = consumer {
            channel.state.consumed -= 1;
            self.release_consumer(consumer, env);
            self.unstall_channel(key, &mut env.agenda);
        }
        self.unstall_connection(connection, &mut env.agenda);
    }

    #[inline]
    fn release_consumer(&mut self, key: ConsumerKey, Env { timers, agenda, .. }: &mut Env) {
        let Some(consumer) = self.consumers.get_mut(key) else { return };
        consumer.unacked -= 1;
        consumer.silent_since_ms = timers.wall_ms();
        let (queue, makes_way) = (consumer.queue, consumer.is_on_standby && consumer.unacked == 0);
        if consumer.standing == Standing::AtPrefetch {
            self.offer(key, agenda);
        }
        if makes_way {
            self.elect(queue, agenda);
        }
    }

    /// When the channel's timer has rung. Fails if it has held a delivery for too long.
    pub fn check_consumer_timeout(
        &mut self,
        key: ChannelKey,
        timers: &mut Timers,
    ) -> Result<(), Error> {
        let (channel, now) = (&mut self.channels[key], timers.now());
        let connection = &self.connections[channel.connection];
        channel.timer = None;
        let Some(first) = channel.state.unacked.first_deadline() else { return Ok(()) };
        // The ack may be among what the broker itself has put off reading.
        let next_check = if channel.is_paused() || connection.is_blocked() || first > now {
            first.max(now + CHECK_INTERVAL_MIN)
        } else if !channel.grace.has_run_out(first, now) {
            channel.grace.after(first)
        } else {
            let text = format!(
                "delivery acknowledgement on channel {} timed out. Acknowledge sooner, or raise \
                 x-consumer-timeout on the queue or consumer_timeout_ms in the settings",
                channel.number
            );
            log::warn!("{}: {text}", connection.client.name);
            return Err(Error::precondition(text));
        };
        channel.expect_verdict_by(key, Some(next_check), timers);
        Ok(())
    }
}

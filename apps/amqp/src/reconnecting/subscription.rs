//! Consuming from one queue, across connections.

use std::io;
use std::ops::Deref;
use std::time::{Duration, Instant};

use plainsail::pool::{Resource, Standing};
use plainsail::time;

use super::broker::{Broker, is_passing};
use crate::wire::FieldTable;
use crate::{Channel, ConsumeOptions, Consumer, Delivery, Error, Result};

const REFUSAL_PAUSE: Duration = Duration::from_secs(1);

/// Receives a queue's messages at least once. When its connection is lost or the broker cancels it,
/// it connects, declares and subscribes again.
#[derive(Debug)]
pub struct Subscription {
    consuming: Standing<Consuming>,
    has_subscribed: bool,
    /// After a refusal, when to try again.
    retry_at: Option<Instant>,
}

struct Consuming {
    channel: Channel,
    consumer: Consumer,
}

impl Resource for Consuming {
    fn seems_open(&mut self) -> bool {
        self.channel.is_open()
    }

    fn is_passing(failure: &io::Error) -> bool {
        failure.get_ref().and_then(|inner| inner.downcast_ref()).is_some_and(is_passing)
    }
}

impl Broker {
    /// Subscribes to `queue` at the first [`recv`](Subscription::recv), with at most `prefetch`
    /// messages unsettled; 0 is no limit. Never parks.
    pub fn subscribe(&self, queue: &str, prefetch: u16) -> Subscription {
        self.subscribe_with(queue, prefetch, FieldTable::default())
    }

    /// Like [`subscribe`](Self::subscribe), with arguments such as `x-priority`. Never parks.
    pub fn subscribe_with(
        &self,
        queue: &str,
        prefetch: u16,
        arguments: FieldTable,
    ) -> Subscription {
        let name = format!("{queue:?} at {}", self.name());
        let (broker, queue) = (self.clone(), queue.to_owned());
        let options = ConsumeOptions { arguments, ..ConsumeOptions::default() };
        let open = move || -> Result<Consuming> {
            let channel = broker.connect()?.channel()?;
            channel.set_prefetch(prefetch)?;
            Ok(Consuming { consumer: channel.consume_with(&queue, options.clone())?, channel })
        };
        let consuming = Standing::new(name, move || open().map_err(io::Error::other));
        Subscription { consuming, has_subscribed: false, retry_at: None }
    }
}

impl Subscription {
    /// Parks until there is a message, through any outage. A timeout loses nothing.
    ///
    /// A refusal, such as of the login or of a missing queue, is an error until it has subscribed once.
    /// After that, refusals are logged and it keeps trying.
    pub fn recv(&mut self) -> Result<Job> {
        loop {
            if let Some(moment) = self.retry_at {
                time::sleep_until(moment)?;
                self.retry_at = None;
            }
            let received = self.consuming.connect().map_err(Error::from).and_then(|consuming| {
                self.has_subscribed = true;
                let job = |delivery| Job {
                    delivery,
                    channel: consuming.channel.clone(),
                    is_settled: false,
                };
                Ok(consuming.consumer.recv()?.map(job))
            });
            let reason = match received {
                Ok(Some(job)) => return Ok(job),
                Ok(None) => "the broker cancelled it".into(),
                Err(error) if matches!(error, Error::Wait(_)) || !self.has_subscribed => {
                    return Err(error);
                }
                Err(error) => error.to_string(),
            };
            log::warn!("no consumer of {}: {reason}", self.consuming.name());
            if self.consuming.current().is_none() {
                self.retry_at = Some(time::now() + REFUSAL_PAUSE);
            }
            self.consuming.discard();
        }
    }
}

/// A [`Delivery`] that has to be settled, on any coroutine. Dropping it requeues it.
///
/// If its connection has been lost, settling it does nothing, and the broker delivers it again.
#[derive(Debug)]
pub struct Job {
    delivery: Delivery,
    channel: Channel,
    is_settled: bool,
}

impl Job {
    /// Tells the broker that it is done. Parks only while the output buffer is full.
    pub fn ack(self) -> Result<()> {
        self.settle(Channel::ack)
    }

    /// Has the broker discard it, or dead-letter it if its queue says so. Parks as [`ack`](Self::ack)
    /// does.
    pub fn reject(self) -> Result<()> {
        self.settle(|channel, tag| channel.reject(tag, false))
    }

    fn settle(mut self, send: impl FnOnce(&Channel, u64) -> Result<()>) -> Result<()> {
        if let Err(error @ Error::Wait(_)) = send(&self.channel, self.delivery.tag()) {
            return Err(error);
        }
        self.is_settled = true;
        Ok(())
    }
}

impl Deref for Job {
    type Target = Delivery;

    fn deref(&self) -> &Delivery {
        &self.delivery
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if !self.is_settled {
            self.channel.requeue(&self.delivery);
        }
    }
}

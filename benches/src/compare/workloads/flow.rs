//! One publisher with confirms and one consuming connection, through queues that a row sets up.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use plainsail::time;
use plainsail_amqp::wire::{BasicProperties, FieldTable, Value};
use plainsail_amqp::{AckMode, Binding, Channel, Consumer, Message, Properties};
use plainsail_benches::amqp::as_client;

use super::{Meter, Run};
use crate::table::Sample;

/// What the publisher may have unconfirmed, and the consumers unacknowledged, unless that is over
/// `BYTES_IN_FLIGHT`. The publisher may be ten times that far ahead of them.
const IN_FLIGHT: usize = 1000;
const BYTES_IN_FLIGHT: usize = 16 << 20;
const PAUSE: Duration = Duration::from_millis(1);
/// Rejected messages wait here for a millisecond, and go back.
pub const RETRY_QUEUE: &str = "retry";

pub fn queue_name(number: usize) -> String {
    format!("work-{number}")
}

pub fn table<const N: usize>(entries: [(&str, Value); N]) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in entries {
        table.insert(name.into(), value);
    }
    table
}

pub fn text(text: &str) -> Value {
    Value::LongString(text.into())
}

pub fn persistent() -> BasicProperties {
    BasicProperties::default().with_delivery_mode(2)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Taking {
    /// One acknowledgement for so many messages. More than one needs a single queue.
    Acks(u64),
    PrefetchOne,
    Get,
    /// Each message is rejected once, and acknowledged when it comes back.
    Retry,
    /// Nobody consumes, and confirms are counted.
    Nobody,
}

pub struct Flow {
    pub queues: usize,
    pub arguments: FieldTable,
    /// A standard one, or the default.
    pub exchange: &'static str,
    /// A queue's number, a key and arguments.
    pub bindings: Vec<(usize, String, FieldTable)>,
    /// The keys and properties that the publisher goes through, over and over.
    pub messages: Vec<(String, BasicProperties)>,
    /// How many queues each message reaches. Every copy counts.
    pub copies: u64,
    pub body_bytes: usize,
    pub taking: Taking,
}

impl Default for Flow {
    fn default() -> Flow {
        Flow {
            queues: 1,
            arguments: FieldTable::default(),
            exchange: "",
            bindings: Vec::new(),
            messages: vec![(queue_name(0), persistent())],
            copies: 1,
            body_bytes: 256,
            taking: Taking::Acks(100),
        }
    }
}

impl Flow {
    pub fn run(self, run: Run) -> Result<Sample> {
        self.in_its_queues(run, |flow, run| {
            let (done, taker) = (&Cell::new(0), run.target.channel()?);
            let prefetch = flow.in_flight().div_ceil(flow.queues).max(10) as u16;
            taker.set_prefetch(if flow.taking == Taking::PrefetchOne { 1 } else { prefetch })?;
            let consumes = !matches!(flow.taking, Taking::Get | Taking::Nobody);
            let names = (0..flow.queues).filter(|_| consumes).map(queue_name);
            let consumers =
                names.map(|name| taker.consume(&name)).collect::<Result<Vec<_>, _>>()?;
            let takers = if flow.taking == Taking::Get { 1 } else { consumers.len() };
            run.measure(1 + takers, done, |number| match number.checked_sub(1) {
                None => flow.publish(&run.target.channel()?, done),
                Some(number) => flow.take(&taker, consumers.get(number), done),
            })
        })
    }

    /// Measures only the draining of `count` messages that have waited behind others.
    pub fn run_cold(self, run: Run, count: u64) -> Result<Sample> {
        self.in_its_queues(run, move |flow, run| {
            let (channel, body) = (run.target.channel()?, vec![7; flow.body_bytes]);
            channel.enable_confirms(IN_FLIGHT)?;
            for _ in 0..count {
                channel.publish(Message::to_queue(&queue_name(0), &body))?;
            }
            for _ in 0..BYTES_IN_FLIGHT * 2 / (64 << 10) {
                channel.publish(Message::to_queue(&queue_name(1), &[7; 64 << 10]))?;
            }
            channel.wait_for_confirms()?;
            channel.set_prefetch(IN_FLIGHT as u16)?;
            let (meter, done) = (Meter::start(&run.target)?, Cell::new(0));
            let consumer = channel.consume(&queue_name(0))?;
            while done.get() < count {
                flow.take_one(&channel, &consumer, &done)?;
            }
            meter.stop(count)
        })
    }

    /// Runs `work` as a client, between setting up and deleting the queues.
    pub fn in_its_queues(
        self,
        run: Run,
        work: impl FnOnce(&Flow, &Run) -> Result<Sample> + Send + 'static,
    ) -> Result<Sample> {
        as_client(move || {
            let channel = run.target.channel()?;
            let mut queues: Vec<_> = (0..self.queues)
                .map(|number| (queue_name(number), self.arguments.clone()))
                .collect();
            if self.taking == Taking::Retry {
                let back = table([
                    ("x-message-ttl", Value::LongInt(1)),
                    ("x-dead-letter-exchange", text("")),
                    ("x-dead-letter-routing-key", text(&queue_name(0))),
                ]);
                queues.push((RETRY_QUEUE.into(), back));
            }
            for (name, arguments) in &queues {
                let mut options = run.target.queue_type.options();
                for (key, value) in arguments {
                    options.arguments.insert(key.clone(), value.clone());
                }
                channel.declare_queue_with(name, options)?;
            }
            for (number, key, arguments) in &self.bindings {
                let (queue, arguments) = (queue_name(*number), arguments.clone());
                channel.bind(Binding { arguments, ..Binding::new(self.exchange, key, &queue) })?;
            }
            let sample = work(&self, &run)?;
            queues.iter().try_for_each(|(name, _)| channel.delete_queue(name).map(drop))?;
            Ok(sample)
        })
    }

    fn in_flight(&self) -> usize {
        IN_FLIGHT.min(BYTES_IN_FLIGHT / self.body_bytes)
    }

    fn publish(&self, channel: &Channel, done: &Cell<u64>) -> Result<()> {
        let encode =
            |(key, properties): &(String, _)| Ok((key.clone(), Properties::new(properties)?));
        let messages = self.messages.iter().map(encode).collect::<Result<Vec<_>>>()?;
        let (body, lead) = (vec![7; self.body_bytes], 10 * self.in_flight() as u64);
        channel.enable_confirms(self.in_flight())?;
        for (sent, (key, properties)) in (0..).zip(messages.iter().cycle()) {
            if self.taking == Taking::Nobody {
                done.set(channel.confirmed_through());
            }
            while sent * self.copies > done.get() + lead {
                time::sleep(PAUSE)?;
            }
            channel.publish(Message::new(self.exchange, key, &body).properties(properties))?;
        }
        Ok(())
    }

    /// Gets, if there is no consumer.
    fn take(&self, channel: &Channel, consumer: Option<&Consumer>, done: &Cell<u64>) -> Result<()> {
        loop {
            if let Some(consumer) = consumer {
                self.take_one(channel, consumer, done)?;
            } else if let Some(delivery) = channel.get(&queue_name(0), AckMode::Manual)? {
                channel.ack(delivery.tag())?;
                done.set(done.get() + 1);
            }
        }
    }

    fn take_one(&self, channel: &Channel, consumer: &Consumer, done: &Cell<u64>) -> Result<()> {
        let delivery = consumer.recv()?.context("the consumer was cancelled")?;
        ensure!(delivery.body().len() == self.body_bytes, "a body has changed");
        match self.taking {
            Taking::Retry if delivery.properties()?.headers().is_none() => {
                return Ok(channel.reject(delivery.tag(), false)?);
            }
            Taking::Acks(every @ 2..) if !(done.get() + 1).is_multiple_of(every) => {}
            Taking::Acks(2..) => channel.ack_through(delivery.tag())?,
            _ => channel.ack(delivery.tag())?,
        }
        done.set(done.get() + 1);
        Ok(())
    }
}

//! `publish` and `subscribe`, over AMQP.

use std::ffi::OsString;

use anyhow::{Context, Result};
use plainsail_amqp::{Binding, Channel, Connection, Delivery, Message, QueueOptions};
use plainsail_queue::client::{self, Client};
use serde_json::json;

use crate::cli::{input, interrupt, output};

const EXCHANGE: &str = "amq.topic";
const CONFIRM_WINDOW: usize = 5000;
const PREFETCH: u64 = 500;

#[derive(clap::Args)]
pub struct Publish {
    /// Words with dots between them, such as orders.paid
    topic: String,
    /// The messages; without any, each line of standard input is one
    body: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Subscribe {
    /// A topic, in which * stands for one word and # for any number
    topic: String,
    /// Keep what is published while away, in the durable queue subscription.NAME
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Stop after this many
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

fn connect(client: &Client) -> Result<Connection> {
    client.amqp().context("cannot connect to the server's AMQP port")
}

impl Publish {
    pub fn run(self, client: &Client, json: bool) -> Result<()> {
        let connection = connect(client)?;
        let channel = connection.channel()?;
        channel.enable_confirms(CONFIRM_WINDOW)?;
        input::for_each_batch(self.body, |batch| {
            for body in batch {
                channel.publish(Message::new(EXCHANGE, &self.topic, &body))?;
            }
            Ok(channel.wait_for_confirms()?)
        })
        .with_context(|| {
            let confirmed = channel.confirmed_through() as usize;
            format!("stopped after {}", output::count_of_messages(confirmed))
        })?;
        let published = channel.confirmed_through();
        connection.close()?;
        output::lines(json.then(|| output::json(&json!({"published": published}))))
    }
}

impl Subscribe {
    pub fn run(self, client: &Client, json: bool) -> Result<()> {
        let connection = connect(client)?;
        interrupt::until_signal(|| {
            let outcome = self.receive(&connection.channel()?, json);
            // This sends the last acknowledgements, and gives back the rest.
            let closed = interrupt::finish(|| connection.close());
            outcome.and(closed.map_err(Into::into))
        })
    }

    fn receive(&self, channel: &Channel, json: bool) -> Result<()> {
        let queue = match &self.name {
            Some(name) => channel.declare_queue(&format!("subscription.{name}"))?,
            None => channel.declare_queue_with("", QueueOptions::temporary())?,
        };
        channel.bind(Binding::new(EXCHANGE, &self.topic, &queue.name))?;
        let mut left = self.count.unwrap_or(u64::MAX);
        channel.set_prefetch(left.min(PREFETCH) as u16)?;
        let consumer = channel.consume(&queue.name)?;
        output::note(&format!("subscribed to {:?}", self.topic));

        while left > 0 {
            let mut batch = vec![consumer.recv()?.context("the subscription's queue was deleted")?];
            while (batch.len() as u64) < left
                && let Some(delivery) = consumer.try_recv()?
            {
                batch.push(delivery);
            }
            match json {
                true => output::lines(batch.iter().map(to_json))?,
                false => output::bodies(batch.iter().map(Delivery::body))?,
            }
            interrupt::finish(|| channel.ack_through(batch[batch.len() - 1].tag()))?;
            left -= batch.len() as u64;
        }
        Ok(())
    }
}

fn to_json(delivery: &Delivery) -> String {
    let mut object = json!(client::Message::from(delivery.body().to_vec()));
    object["topic"] = String::from_utf8_lossy(delivery.routing_key()).into();
    object["redelivered"] = delivery.redelivered().into();
    output::json(&object)
}

//! Clients that await each answer: remote calls, and connections that come and go.

use std::cell::Cell;

use anyhow::{Context, Result, ensure};
use plainsail_amqp::wire::BasicProperties;
use plainsail_amqp::{AckMode, Channel, ConsumeOptions, Message, Properties};

use super::Run;
use super::flow::{Flow, queue_name};
use crate::table::Sample;

const REPLY_TO: &str = "amq.rabbitmq.reply-to";
const BODY: [u8; 256] = [7; _];
const CHURNING_CLIENTS: usize = 8;

/// One caller and one server, with transient messages and direct reply-to.
pub fn rpc(run: Run) -> Result<Sample> {
    Flow::default().in_its_queues(run, |_, run| {
        let done = &Cell::new(0);
        run.measure(2, done, |number| match number {
            0 => call(&run.target.channel()?, done),
            _ => serve(&run.target.channel()?),
        })
    })
}

fn call(channel: &Channel, done: &Cell<u64>) -> Result<()> {
    let options = ConsumeOptions { ack_mode: AckMode::Automatic, ..Default::default() };
    let replies = channel.consume_with(REPLY_TO, options)?;
    let properties = Properties::new(&BasicProperties::default().with_reply_to(REPLY_TO.into()))?;
    loop {
        channel.publish(Message::to_queue(&queue_name(0), &BODY).properties(&properties))?;
        ensure!(replies.recv()?.is_some_and(|reply| reply.body() == BODY), "a reply is wrong");
        done.set(done.get() + 1);
    }
}

fn serve(channel: &Channel) -> Result<()> {
    let requests = channel.consume(&queue_name(0))?;
    while let Some(request) = requests.recv()? {
        let address =
            request.properties()?.reply_to().clone().context("a request lacks its address")?;
        channel.publish(Message::to_queue(address.as_str(), request.body()).transient())?;
        channel.ack(request.tag())?;
    }
    Ok(())
}

/// Each client connects, publishes one confirmed message and closes, as a PHP page does.
pub fn churn(run: Run) -> Result<Sample> {
    Flow::default().in_its_queues(run, |_, run| {
        let done = &Cell::new(0);
        run.measure(CHURNING_CLIENTS * run.scale, done, |_| {
            loop {
                let connection = run.target.connect()?;
                let channel = connection.channel()?;
                channel.enable_confirms(1)?;
                channel.publish_confirmed(Message::to_queue(&queue_name(0), &BODY))?;
                connection.close()?;
                done.set(done.get() + 1);
            }
        })
    })
}

//! Dead letters and delayed messages that meet a full queue.

use anyhow::Result;
use plainsail::time;
use plainsail_amqp::wire::{BasicProperties, Value};
use plainsail_amqp::{
    AckMode, Binding, Channel, ExchangeOptions, Message, Properties, QueueOptions,
};
use serde_json::json;

use crate::cluster::millis;
use crate::dead_letters::{declare, depth, text, with_channel};
use crate::detours::table;
use crate::json::{black_out, pause};
use crate::management::manage;

fn declare_with(channel: &Channel, queue: &str, arguments: &[(&str, Value)]) -> Result<()> {
    let options = QueueOptions { arguments: table(arguments), ..Default::default() };
    Ok(channel.declare_queue_with(queue, options).map(drop)?)
}

fn declare_small(channel: &Channel, queue: &str, kind: &str, overflow: &str) -> Result<()> {
    let limit = ("x-max-length", Value::LongInt(2));
    declare_with(
        channel,
        queue,
        &[limit, ("x-queue-type", text(kind)), ("x-overflow", text(overflow))],
    )
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

/// Gets until the queue says that it is empty.
fn drain(channel: &Channel, queue: &str) -> Result<Vec<String>> {
    let mut bodies = Vec::new();
    while let Some(delivery) = channel.get(queue, AckMode::Automatic)? {
        bodies.push(String::from_utf8(delivery.body().into())?);
    }
    Ok(bodies)
}

#[test]
fn dead_letters_wait_for_one_queue_and_reach_the_others_once() {
    with_channel(|cluster, channel| {
        let small = [
            ("classic", "classic", "reject-publish"),
            ("quorum", "quorum", "reject-publish"),
            ("no-exchange", "classic", "reject-publish-dlx"),
        ];
        channel.declare_queue("roomy")?;
        channel.bind(Binding::new("amq.fanout", "", "roomy"))?;
        for (queue, kind, overflow) in small {
            declare_small(channel, queue, kind, overflow)?;
            channel.bind(Binding::new("amq.fanout", "", queue))?;
        }
        let onward = ("x-dead-letter-exchange", text("amq.fanout"));
        declare_with(channel, "q", &[("x-message-ttl", Value::LongInt(0)), onward])?;
        for body in numbers(30) {
            channel.publish(Message::to_queue("q", body.as_bytes()))?;
        }
        pause(500);
        let depths = ["roomy", "classic", "quorum"].map(|queue| depth(channel, queue).unwrap());
        assert_eq!(depths, [30, 2, 3]);

        channel.delete_queue("q")?;
        black_out(cluster, 10);
        let connection = cluster.connect()?.0;
        for queue in ["roomy", "classic", "quorum", "no-exchange"] {
            assert_eq!(drain(&connection.channel()?, queue)?, numbers(30), "{queue}");
        }
        Ok(())
    });
}

#[test]
fn their_source_goes_on_delivering_however_many_wait() {
    const COUNT: usize = 16_500;
    with_channel(|_, channel| {
        let strategy = ("x-dead-letter-strategy", text("at-least-once"));
        declare(channel, &[("x-queue-type", text("quorum")), strategy])?;
        declare_small(channel, "dead", "classic", "reject-publish")?;
        (0..COUNT).try_for_each(|_| channel.publish(Message::to_queue("q", b"x")).map(drop))?;
        let consumer = channel.consume("q")?;
        for _ in 0..COUNT {
            let delivery = time::timeout(millis(5000), || consumer.recv())?.expect("it is there");
            channel.reject(delivery.tag(), false)?;
        }
        pause(1000);
        assert_eq!(channel.purge_queue("dead")?, 2);
        pause(1000);
        assert_eq!(depth(channel, "dead")?, 2);
        assert_eq!(channel.delete_queue("dead")?, 2);
        pause(1000);
        assert_eq!(channel.delete_queue("dead.waitlist")? as usize, COUNT - 4);
        Ok(())
    });
}

#[test]
fn a_waitlist_outlives_its_queue() {
    with_channel(|cluster, channel| {
        declare(channel, &[("x-message-ttl", Value::LongInt(0))])?;
        let hostile = json!({"message-ttl": 0, "expires": 1});
        manage("PUT policies/%2F/p", json!({"pattern": "waitlist", "definition": hostile}));
        for kind in ["classic", "quorum"] {
            declare_small(channel, "dead", kind, "reject-publish")?;
            for body in numbers(9) {
                channel.publish(Message::to_queue("q", body.as_bytes()))?;
            }
            pause(500);
            // One more enters for it, and it goes with the queue.
            let held = channel.get("dead", AckMode::Manual)?.expect("it is there");
            pause(100);
            channel.delete_queue("dead")?;
            channel.reject(held.tag(), true)?;
        }
        channel.declare_queue("dead")?;
        black_out(cluster, 10);
        let connection = cluster.connect()?.0;
        let channel = connection.channel()?;
        assert_eq!(drain(&channel, "dead")?, numbers(0));
        assert_eq!(drain(&channel, "dead.waitlist")?, numbers(9)[3..]);
        assert_eq!(drain(&channel, "dead.waitlist-2")?, numbers(9)[4..]);
        Ok(())
    });
}

#[test]
fn delayed_messages_wait_for_room_and_go_before_publishers() {
    with_channel(|_, channel| {
        let arguments = table(&[("x-delayed-type", text("fanout"))]);
        let options = ExchangeOptions { arguments, ..Default::default() };
        channel.declare_exchange_with("later", "x-delayed-message", options)?;
        let limits =
            [("x-max-length-bytes", Value::LongInt(3)), ("x-overflow", text("reject-publish"))];
        declare_with(channel, "small", &limits)?;
        channel.bind(Binding::new("later", "", "small"))?;
        channel.enable_confirms(1)?;
        let delay = table(&[("x-delay", Value::LongInt(100))]);
        let properties = Properties::new(&BasicProperties::default().with_headers(delay))?;
        let bodies = ["1", "larger than the limit", "2"];
        for body in bodies {
            let message = Message::new("later", "", body.as_bytes()).properties(&properties);
            channel.publish_confirmed(message)?;
        }
        pause(1000);
        assert!(channel.publish_confirmed(Message::to_queue("small", b"3")).is_err());
        assert_eq!(drain(channel, "small")?, bodies);
        Ok(channel.publish_confirmed(Message::to_queue("small", b"3"))?)
    });
}

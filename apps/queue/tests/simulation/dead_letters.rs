//! Dead letters that cannot be moved at once, or that have grown.

use std::rc::Rc;

use anyhow::Result;
use plainsail::http::Method;
use plainsail::sim::Sim;
use plainsail_amqp::wire::{BasicProperties, Value};
use plainsail_amqp::{AckMode, Channel, Message, Properties, QueueOptions};
use plainsail_queue::client::Client;
use serde_json::json;

use crate::cluster::{Cluster, millis};
use crate::detours::table;
use crate::json::{Api, black_out, pause};

pub fn text(text: &str) -> Value {
    Value::LongString(text.into())
}

/// Declares `q` with these. Its dead letters go to `dead`, if that exists.
pub fn declare(channel: &Channel, arguments: &[(&str, Value)]) -> Result<()> {
    let onward =
        [("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text("dead"))];
    let arguments = table(&[arguments, &onward].concat());
    channel.declare_queue_with("q", QueueOptions { arguments, ..Default::default() })?;
    Ok(())
}

pub fn depth(channel: &Channel, queue: &str) -> Result<u32> {
    let passive = QueueOptions { passive: true, ..Default::default() };
    Ok(channel.declare_queue_with(queue, passive)?.messages)
}

pub fn with_channel(test: fn(&Rc<Cluster>, &Channel) -> Result<()>) {
    crate::log_if_asked();
    let main = move || {
        let cluster = Cluster::new(1 << 20, 16 << 20);
        cluster.start();
        let connection = cluster.connect()?.0;
        test(&cluster, &connection.channel()?)
    };
    Sim::new(1).run(main).unwrap_or_else(|failure| panic!("{failure}"));
}

fn publish(channel: &Channel, count: usize) -> Result<()> {
    Ok((0..count).try_for_each(|_| channel.publish(Message::to_queue("q", b"x")).map(drop))?)
}

fn insisting() -> [(&'static str, Value); 3] {
    [
        ("x-queue-type", text("quorum")),
        ("x-dead-letter-strategy", text("at-least-once")),
        ("x-message-ttl", Value::LongInt(0)),
    ]
}

#[test]
fn a_purge_or_a_delete_spares_what_died_before_it() {
    with_channel(|_, channel| {
        declare(channel, &[("x-max-length", Value::LongInt(1))])?;
        channel.declare_queue("dead")?;
        publish(channel, 5)?;
        assert_eq!((channel.purge_queue("q")?, depth(channel, "dead")?), (1, 4));
        publish(channel, 5)?;
        assert_eq!((channel.delete_queue("q")?, depth(channel, "dead")?), (1, 8));
        Ok(())
    });
}

#[test]
fn a_purge_or_a_delete_does_not_wait_for_a_route() {
    with_channel(|_, channel| {
        declare(channel, &insisting())?;
        publish(channel, 5)?;
        channel.purge_queue("q")?;
        publish(channel, 5)?;
        channel.delete_queue("q")?;
        channel.declare_queue("dead")?;
        pause(2000);
        assert_eq!(depth(channel, "dead")?, 0);
        Ok(())
    });
}

#[test]
fn a_ttl_of_zero_holds_behind_more_dead_letters_than_a_queue_keeps_in_memory() {
    const COUNT: usize = 16_500;
    with_channel(|_, channel| {
        declare(channel, &insisting())?;
        publish(channel, COUNT)?;
        pause(60_000);
        let consumer = channel.consume("q")?;
        channel.declare_queue("dead")?;
        pause(10_000);
        assert!(consumer.try_recv()?.is_none(), "an expired message was delivered");
        assert_eq!(depth(channel, "dead")? as usize, COUNT);
        Ok(())
    });
}

#[test]
fn a_history_that_would_overfill_the_frame_is_left_out() {
    with_channel(|_, channel| {
        declare(channel, &[("x-message-ttl", Value::LongInt(0))])?;
        channel.declare_queue("dead")?;
        // The history repeats these.
        let copies = Value::FieldArray(vec![text(&"k".repeat(250)); 400].into());
        let headers = table(&[("CC", copies)]);
        let properties =
            Properties::new(&BasicProperties::default().with_headers(headers.clone()))?;
        channel.publish(Message::to_queue("q", b"x").properties(&properties))?;
        let letter = channel.get("dead", AckMode::Automatic)?.expect("it has expired");
        assert!(*letter.properties()?.headers() == Some(headers));
        Ok(())
    });
}

#[test]
fn no_way_of_deleting_a_queue_takes_its_dead_letters_along() {
    // More than one turn moves, and after the restart they have to be read from disk.
    const COUNT: u32 = 2500;
    with_channel(|cluster, channel| {
        channel.declare_queue("dead")?;
        let onward =
            [("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text("dead"))];
        for way in ["dropqueue", "auto-delete", "exclusive", "x-expires"] {
            let connection = cluster.connect()?.0;
            let channel = connection.channel()?;
            let mut options = QueueOptions { arguments: table(&onward), ..Default::default() };
            (options.auto_delete, options.exclusive) = (way == "auto-delete", way == "exclusive");
            if way == "x-expires" {
                options.arguments.insert(way.into(), Value::LongInt(1000));
            }
            channel.declare_queue_with("q", options)?;
            let consumer = channel.consume("q")?;
            publish(&channel, COUNT as usize)?;
            let last = (0..COUNT).map(|_| consumer.recv().unwrap().unwrap().tag()).max().unwrap();
            // Another queue's messages push these out of the cache, and the disk is slow to read them.
            channel.declare_queue("filler")?;
            (0..8).try_for_each(|_| {
                channel.publish(Message::to_queue("filler", &[0; 1 << 20])).map(drop)
            })?;
            channel.purge_queue("filler")?;
            channel.nack_through(last, false)?;
            drop(consumer);
            if way == "dropqueue" {
                depth(&channel, "q")?;
                Api::new().call("dropqueue", json!({"queue": "q"}));
            }
            connection.close()?;
            pause(3000);
            assert_eq!(Api::new().outcome("queryqueue", json!({"queue": "q"})), "no_such_queue");
            assert_eq!(cluster.connect()?.0.channel()?.purge_queue("dead")?, COUNT, "{way}");
        }
        Ok(())
    });
}

#[test]
fn the_default_delivery_limit_deletes_nothing_and_holds_up_nothing() {
    with_channel(|cluster, channel| {
        let quorum = [("x-queue-type", text("quorum"))];
        for has_exchange_without_route in [false, true] {
            if has_exchange_without_route {
                declare(channel, &quorum)?;
            } else {
                let options = QueueOptions { arguments: table(&quorum), ..Default::default() };
                channel.declare_queue_with("q", options)?;
            }
            for body in [b"poison", b"wholly"] {
                channel.publish(Message::to_queue("q", body))?;
            }
            let mut seen = Vec::new();
            for _ in 0..25 {
                let connection = cluster.connect()?.0;
                let channel = connection.channel()?;
                let delivery = channel.get("q", AckMode::Manual)?.expect("one is left");
                seen.push(delivery.body().to_vec());
                if delivery.body() == b"wholly" {
                    channel.ack(delivery.tag())?;
                }
                connection.close()?;
                pause(100);
            }
            assert_eq!(seen.iter().position(|body| body == b"wholly"), Some(21));
            assert_eq!(channel.delete_queue("q")?, 1);
        }
        Ok(())
    });
}

#[test]
fn a_quorum_queue_gives_a_consumer_without_prefetch_2000_and_keeps_them_through_its_crashes() {
    with_channel(|cluster, channel| {
        let arguments = table(&[("x-queue-type", text("quorum"))]);
        channel.declare_queue_with("q", QueueOptions { arguments, ..Default::default() })?;
        publish(channel, 2100)?;
        for _ in 0..22 {
            let connection = cluster.connect()?.0;
            let crashing = connection.channel()?;
            let _consumer = crashing.consume("q")?;
            pause(500);
            assert_eq!(depth(channel, "q")?, 100);
            connection.close()?;
        }
        black_out(cluster, 10);
        assert_eq!(Api::new().queue("q")["messages"], 2100);
        Ok(())
    });
}

/// Acknowledges in order until it meets the poison, and then drops its connection.
fn crash_on_poison(cluster: &Cluster) -> Result<usize> {
    let connection = cluster.connect()?.0;
    let channel = connection.channel()?;
    let (consumer, mut done) = (channel.consume("q")?, 0);
    pause(200);
    while let Some(delivery) = consumer.try_recv()?.filter(|it| it.body() != b"poison") {
        channel.ack(delivery.tag())?;
        done += 1;
    }
    Ok(connection.close().map(|()| done)?)
}

#[test]
fn messages_that_a_crashing_consumer_holds_get_past_the_one_that_crashes_it() {
    with_channel(|cluster, channel| {
        let arguments = table(&[("x-queue-type", text("quorum"))]);
        channel.declare_queue_with("q", QueueOptions { arguments, ..Default::default() })?;
        channel.publish(Message::to_queue("q", b"poison"))?;
        publish(channel, 9)?;
        let done: Result<usize> = (0..23).map(|_| crash_on_poison(cluster)).sum();
        assert_eq!((done?, depth(channel, "q")?), (9, 1));
        Ok(())
    });
}

#[test]
fn the_default_delivery_limit_loses_nothing_in_a_retry_loop() {
    with_channel(|cluster, channel| {
        declare(channel, &[("x-queue-type", text("quorum"))])?;
        let arguments = table(&[
            ("x-message-ttl", Value::LongInt(20)),
            ("x-dead-letter-exchange", text("")),
            ("x-dead-letter-routing-key", text("q")),
        ]);
        channel.declare_queue_with("dead", QueueOptions { arguments, ..Default::default() })?;
        channel.publish(Message::to_queue("q", b"poison"))?;
        (0..25).try_for_each(|_| crash_on_poison(cluster).map(drop))?;
        pause(500);
        assert_eq!(depth(channel, "q")?, 1);
        Ok(())
    });
}

#[test]
fn a_queue_whose_dead_letters_are_stuck_is_not_empty() {
    with_channel(|_, channel| {
        declare(channel, &insisting())?;
        publish(channel, 5)?;
        pause(100);
        let client = Client::new("http://test:secret@broker:15672")?;
        assert!(client.manage(Method::DELETE, "queues/%2F/q?if-empty=true", b"").is_err());
        assert_eq!(channel.delete_queue("q")?, 5);
        Ok(())
    });
}

#[test]
fn a_requeued_message_that_came_before_a_jump_was_believed_keeps_its_ttl() {
    const HOUR_MS: u64 = 3_600_000;
    with_channel(|cluster, channel| {
        let ttl = Value::LongInt(HOUR_MS as i32);
        declare(channel, &[("x-queue-type", text("quorum")), ("x-message-ttl", ttl)])?;
        channel.declare_queue("dead")?;
        cluster.host.set_wall_clock(plainsail::time::wall_clock() + millis(3 * HOUR_MS));
        publish(channel, 1)?;
        assert_eq!(depth(channel, "q")?, 1);
        let holder = cluster.connect()?.0;
        let holding = holder.channel()?;
        assert!(holding.get("q", AckMode::Manual)?.is_some());
        pause(310_000);
        assert_eq!(depth(channel, "q")?, 0);
        holder.close()?;
        pause(1000);
        assert_eq!((depth(channel, "q")?, depth(channel, "dead")?), (1, 0));
        pause(HOUR_MS);
        assert_eq!((depth(channel, "q")?, depth(channel, "dead")?), (0, 1));
        Ok(())
    });
}

//! Single active consumers, direct reply-to, `x-expires` and stream consumers, each under random steps
//! and power cuts.

use std::rc::Rc;

use anyhow::Result;
use plainsail_amqp::wire::{BasicProperties, Value};
use plainsail_amqp::{
    AckMode, Channel, Connection, ConsumeOptions, Consumer, Delivery, Message, Properties,
    QueueOptions,
};
use serde_json::json;

use crate::cluster::{Cluster, random};
use crate::dead_letters::text;
use crate::detours::table;
use crate::json::{Api, black_out, pause};
use crate::management::{settle, with_broker};

const REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// A consumer on a connection of its own.
struct Reader {
    consumer: Consumer,
    channel: Channel,
    connection: Connection,
    /// All that it has had since the test last cleared this.
    deliveries: Vec<Delivery>,
}

impl Reader {
    fn new(cluster: &Cluster, queue: &str, options: ConsumeOptions) -> Result<Reader> {
        let connection = cluster.connect()?.0;
        let channel = connection.channel()?;
        channel.set_prefetch(1000)?;
        let consumer = channel.consume_with(queue, options)?;
        Ok(Reader { consumer, channel, connection, deliveries: Vec::new() })
    }

    fn bodies(&mut self) -> Result<Vec<String>> {
        while let Some(delivery) = self.consumer.try_recv()? {
            self.deliveries.push(delivery);
        }
        Ok(self.deliveries.iter().map(|it| String::from_utf8_lossy(it.body()).into()).collect())
    }

    fn leave(self, by_cancelling: bool) -> Result<()> {
        if by_cancelling {
            self.consumer.cancel()?;
        }
        Ok(self.connection.close()?)
    }
}

fn declare(cluster: &Rc<Cluster>, arguments: &[(&str, Value)]) -> Result<()> {
    let options = QueueOptions { arguments: table(arguments), ..Default::default() };
    let connection = cluster.connect()?.0;
    connection.channel()?.declare_queue_with("q", options)?;
    Ok(connection.close()?)
}

#[test]
fn the_oldest_consumer_gets_everything_and_the_next_takes_over() {
    with_broker(0..4, |cluster| {
        let mut random = random();
        let kind = text(if random.bool() { "classic" } else { "quorum" });
        declare(
            cluster,
            &[("x-queue-type", kind), ("x-single-active-consumer", Value::Boolean(true))],
        )?;
        let (mut readers, mut unacked) = (Vec::<Reader>::new(), Vec::new());
        for step in 0..40 {
            match random.u8(..12) {
                0..3 if readers.len() < 3 => {
                    readers.push(Reader::new(cluster, "q", Default::default())?)
                }
                3 | 4 if !readers.is_empty() => {
                    readers.remove(random.usize(..readers.len())).leave(random.bool())?
                }
                5 | 6 if !readers.is_empty() && !unacked.is_empty() => {
                    let oldest = readers[0].deliveries.remove(0);
                    readers[0].channel.ack(oldest.tag())?;
                    unacked.remove(0);
                }
                7 => {
                    black_out(cluster, 10);
                    readers.clear();
                }
                _ => {
                    Api::new().push("q", json!([step.to_string()]));
                    unacked.push(step.to_string());
                }
            }
            settle();
            for (place, reader) in readers.iter_mut().enumerate() {
                let expected = if place == 0 { &unacked[..] } else { &[] };
                assert_eq!(reader.bodies()?, expected, "consumer {place} at step {step}");
            }
        }
        Ok(())
    });
}

#[test]
fn a_direct_reply_reaches_only_the_caller_that_is_still_there() {
    with_broker(0..4, |cluster| {
        let mut random = random();
        declare(cluster, &[])?;
        let asking = Properties::new(&BasicProperties::default().with_reply_to(REPLY_TO.into()))?;
        let mut server = cluster.connect()?.0.channel()?;
        server.enable_confirms(1)?;
        // Every address so far, and its caller unless that has gone.
        let mut callers = Vec::<(String, Option<Reader>)>::new();
        for step in 0..30 {
            let chosen = random.usize(..callers.len().max(1));
            match if callers.is_empty() { 0 } else { random.u8(..12) } {
                0..3 => {
                    let options =
                        ConsumeOptions { ack_mode: AckMode::Automatic, ..Default::default() };
                    let caller = Reader::new(cluster, REPLY_TO, options)?;
                    caller.channel.publish(Message::to_queue("q", b"").properties(&asking))?;
                    settle();
                    let request = server.get("q", AckMode::Automatic)?.expect("a request");
                    let address = request.properties()?.reply_to().clone().expect("an address");
                    assert!(callers.iter().all(|(other, _)| other != address.as_str()));
                    callers.push((address.to_string(), Some(caller)));
                }
                3 => callers[chosen].1.take().map_or(Ok(()), |it| it.leave(random.bool()))?,
                4 => {
                    black_out(cluster, 10);
                    callers.iter_mut().for_each(|(_, caller)| *caller = None);
                    server = cluster.connect()?.0.channel()?;
                    server.enable_confirms(1)?;
                }
                _ => {
                    let (body, (address, caller)) = (step.to_string(), &callers[chosen]);
                    server.publish_confirmed(
                        Message::to_queue(address, body.as_bytes()).mandatory(),
                    )?;
                    assert_eq!(server.take_returned().is_some(), caller.is_none());
                    settle();
                    for (place, (_, caller)) in callers.iter_mut().enumerate() {
                        let Some(caller) = caller else { continue };
                        assert_eq!(
                            caller.bodies()?,
                            Vec::from_iter((place == chosen).then(|| body.clone()))
                        );
                        caller.deliveries.clear();
                    }
                }
            }
            settle();
        }
        Ok(())
    });
}

#[test]
fn a_queue_expires_only_after_its_whole_time_unused() {
    const PAUSE_MS: u64 = 20_000;
    with_broker(0..4, |cluster| {
        let mut random = random();
        // So it outlasts one pause and whatever the steps take, and not two.
        let arguments = [("x-expires", Value::LongInt(PAUSE_MS as i32 * 7 / 4))];
        // `None` while there is no queue.
        let mut idle_pauses = None;
        for step in 0..30 {
            idle_pauses = match (idle_pauses, random.u8(..10)) {
                (_, 0) => {
                    black_out(cluster, PAUSE_MS * 2);
                    idle_pauses.map(|_| 0)
                }
                (None, _) | (_, 1) => declare(cluster, &arguments).map(|()| Some(0))?,
                (_, 2) => {
                    cluster.connect()?.0.channel()?.get("q", AckMode::Automatic)?;
                    Some(0)
                }
                (_, 3) => {
                    let reader = Reader::new(cluster, "q", Default::default())?;
                    pause(PAUSE_MS * 2);
                    reader.leave(random.bool()).map(|()| Some(0))?
                }
                (Some(count), _) => {
                    // Publishing is no use of it.
                    Api::new().push("q", json!(["ignored"]));
                    pause(PAUSE_MS);
                    Some(count + 1).filter(|&count| count < 2)
                }
            };
            let found = Api::new().outcome("queryqueue", json!({"queue": "q"}));
            assert_eq!(found != "no_such_queue", idle_pauses.is_some(), "at step {step}");
        }
        Ok(())
    });
}

#[test]
fn each_stream_consumer_reads_on_from_its_own_offset() {
    with_broker(0..4, |cluster| {
        let mut random = random();
        declare(cluster, &[("x-queue-type", text("stream"))])?;
        // Large, so that early ones have to be read back from disk.
        let body = |offset: u64| format!("{offset:1000}");
        // With each, the next offset that it should get.
        let (mut readers, mut end) = (Vec::<(Reader, u64)>::new(), 0);
        for _ in 0..25 {
            match random.u8(..10) {
                0..3 if readers.len() < 3 => {
                    let any = random.u64(..=end);
                    let starts = [
                        (text("first"), 0),
                        (text("next"), end),
                        (Value::LongLongInt(any as i64), any),
                    ];
                    let (start, next) = random.choice(starts).unwrap();
                    let arguments = table(&[("x-stream-offset", start)]);
                    let options = ConsumeOptions { arguments, ..Default::default() };
                    readers.push((Reader::new(cluster, "q", options)?, next));
                }
                3 if !readers.is_empty() => readers.remove(0).0.leave(random.bool())?,
                4 => {
                    black_out(cluster, 10);
                    readers.clear();
                }
                _ => {
                    let offsets = end..end + random.u64(1..8);
                    end = offsets.end;
                    Api::new().push("q", offsets.map(body).collect());
                }
            }
            pause(300);
            for (reader, next) in &mut readers {
                assert_eq!(reader.bodies()?, Vec::from_iter((*next..end).map(body)));
                for (delivery, offset) in reader.deliveries.drain(..).zip(*next..) {
                    let headers = delivery.properties()?.headers().clone().unwrap_or_default();
                    let stated = headers.inner().get("x-stream-offset");
                    assert_eq!(stated, Some(&Value::LongLongInt(offset as i64)));
                    reader.channel.ack(delivery.tag())?;
                }
                *next = end;
            }
        }
        assert_eq!(Api::new().queue("q")["messages"], end);
        Ok(())
    });
}

#[test]
fn a_requeue_of_many_turns_lets_no_later_message_overtake() {
    const HELD: u16 = 4500;
    crate::dead_letters::with_channel(|cluster, channel| {
        let numbers = || (0..HELD + 10).map(u16::to_le_bytes);
        channel.declare_queue("q")?;
        numbers().try_for_each(|body| channel.publish(Message::to_queue("q", &body)).map(drop))?;
        channel.set_prefetch(HELD)?;
        let consumer = channel.consume("q")?;
        let receive = |consumer: &Consumer, count| -> Result<Vec<Delivery>> {
            (0..count).map(|_| Ok(consumer.recv()?.expect("the queue stays"))).collect()
        };
        let last = receive(&consumer, HELD)?.pop().expect("there are some");
        // Each message that comes back makes room for a delivery.
        channel.nack_through(last.tag(), true)?;
        let again = receive(&consumer, HELD)?;
        assert!(again.iter().map(Delivery::body).eq(numbers().take(HELD.into())));
        assert!(again.iter().all(Delivery::redelivered));

        channel.close()?;
        let after_close = receive(&cluster.connect()?.0.channel()?.consume("q")?, HELD + 10)?;
        assert!(after_close.iter().map(Delivery::body).eq(numbers()));
        Ok(())
    });
}

#[test]
fn a_shared_prefetch_reaches_the_one_queue_that_still_has_a_message() {
    crate::dead_letters::with_channel(|_, channel| {
        channel.set_shared_prefetch(1)?;
        let (queues, mut consumers) =
            (Vec::from_iter((0..20).map(|it| it.to_string())), Vec::new());
        for queue in &queues {
            channel.declare_queue(queue)?;
            channel.publish(Message::to_queue(queue, b"x"))?;
            consumers.push(channel.consume(queue)?);
        }
        let first = consumers[0].recv()?.expect("the queue stays");
        pause(100);
        queues[1..19].iter().try_for_each(|queue| channel.purge_queue(queue).map(drop))?;
        channel.ack(first.tag())?;
        pause(100);
        assert!(consumers[19].try_recv()?.is_some());
        Ok(())
    });
}

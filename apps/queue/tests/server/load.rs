//! What a load costs the server, in bytes read, system calls and memory.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use plainsail::time;
use plainsail_amqp::wire::{FrameKind, Value};
use plainsail_amqp::{Binding, Channel, Message, QueueOptions};
use serde_json::json;

use crate::harness::*;

/// Its cache holds a fraction of what the tests store.
pub fn small_server() -> Server {
    Server::start_with(json!({"memory_bytes": 1 << 20, "segment_bytes": 256 << 10}))
}

/// What the server has read from files so far: bytes, and calls.
fn reads(server: &Server) -> [usize; 2] {
    let figures = fs::read_to_string(format!("/proc/{}/io", server.pid())).unwrap();
    ["rchar: ", "syscr: "].map(|label| {
        figures.lines().find_map(|line| line.strip_prefix(label)).unwrap().parse().unwrap()
    })
}

fn declare(channel: &Channel, queue: &str, arguments: &[(&str, Value)]) -> Result<()> {
    let options = QueueOptions { arguments: table(arguments), ..Default::default() };
    channel.declare_queue_with(queue, options)?;
    Ok(channel.bind(Binding::new("amq.fanout", "", queue))?)
}

fn fan_out(channel: &Channel, numbers: std::ops::Range<u64>, size: usize) -> Result<()> {
    channel.enable_confirms(1000)?;
    for number in numbers {
        channel.publish(Message::new("amq.fanout", "", &body(number, size)))?;
    }
    Ok(channel.wait_for_confirms()?)
}

#[test]
fn limits_are_exact_and_dropping_reads_no_bodies() {
    run(|| {
        let (server, size) = (small_server(), 4000);
        let channel = server.channel()?;
        declare(&channel, "count", &[("x-max-length", Value::LongInt(400))])?;
        declare(&channel, "bytes", &[("x-max-length-bytes", Value::LongInt(400 * size as i32))])?;
        let stream = ("x-queue-type", Value::LongString("stream".into()));
        declare(&channel, "stream", &[stream, ("x-max-length", Value::LongInt(400))])?;
        let [before, _] = reads(&server);
        fan_out(&channel, 0..2000, size)?;
        for queue in ["count", "bytes", "stream"] {
            assert_eq!(depth(&channel, queue)?, 400, "{queue}");
        }
        let read = reads(&server)[0] - before;
        assert!(read < 2000 * size / 10, "{read} bytes were read");
        for queue in ["count", "bytes"] {
            assert!(numbers_of(&drain(&channel, queue)?).into_iter().eq(1600..2000), "{queue}");
        }
        Ok(())
    });
}

#[test]
fn a_restart_with_a_limit_in_bytes_reads_nothing_for_each_message() {
    run(|| {
        let mut server = Server::start_with(json!({"segment_bytes": 32 << 10}));
        let channel = server.channel()?;
        declare(&channel, "q", &[("x-max-length-bytes", Value::LongInt(12_000 * 16))])?;
        fan_out(&channel, 0..12_100, 16)?;
        // The second start has next to no log to replay.
        server.restart();
        server.restart();
        let [read, _] = reads(&server);
        assert!(read < 12_000 * 20, "{read} bytes were read, as much as the index has");
        let channel = server.channel()?;
        fan_out(&channel, 12_100..12_105, 16)?;
        assert_eq!(depth(&channel, "q")?, 12_000);
        let first = channel.get("q", plainsail_amqp::AckMode::Automatic)?.unwrap();
        assert_eq!(number_of(&first), 105);
        Ok(())
    });
}

#[test]
fn cold_queues_that_are_drained_together_read_little_more_than_they_deliver() {
    run(|| {
        let (mut server, size) = (small_server(), 2000);
        let (channel, queues) =
            (server.channel()?, Vec::from_iter((0..40).map(|it| it.to_string())));
        queues.iter().try_for_each(|queue| channel.declare_queue(queue).map(drop))?;
        for (number, queue) in (0..1600).zip(queues.iter().cycle()) {
            channel.publish(Message::to_queue(queue, &body(number, size)))?;
        }
        channel.close()?;
        server.restart();
        let (channel, [before, _]) = (server.channel()?, reads(&server));
        channel.set_prefetch(1)?;
        let consumers =
            queues.iter().map(|it| channel.consume(it)).collect::<Result<Vec<_>, _>>()?;
        for (number, consumer) in (0..1600).zip(consumers.iter().cycle()) {
            let delivery = consumer.recv()?.unwrap();
            assert_eq!(number_of(&delivery), number);
            channel.ack(delivery.tag())?;
        }
        let read = reads(&server)[0] - before;
        assert!(read < 2 * 1600 * size, "{read} bytes were read");
        Ok(())
    });
}

#[test]
fn every_other_message_is_read_back_many_at_a_time() {
    run(|| {
        let server = small_server();
        let channel = server.channel()?;
        fill(&channel, "q", 0..4000, 100)?;
        let consumer = channel.consume("q")?;
        for number in 0..4000 {
            let tag = consumer.recv()?.unwrap().tag();
            if number % 2 == 0 {
                channel.ack(tag)?;
            }
        }
        fill(&channel, "other", 0..20, 50_000)?;
        channel.close()?;
        let [_, before] = reads(&server);
        let numbers = numbers_of(&drain(&server.channel()?, "q")?);
        assert!(numbers.into_iter().eq((1..4000).step_by(2)));
        let calls = reads(&server)[1] - before;
        assert!(calls < 500, "{calls} reads for 2,000 messages");
        Ok(())
    });
}

#[test]
fn a_large_message_is_in_memory_once_for_all_its_subscribers() {
    run(|| {
        let (mut server, size) = (small_server(), 8 << 20);
        let (channel, queues) =
            (server.channel()?, Vec::from_iter((0..16).map(|it| it.to_string())));
        queues.iter().try_for_each(|queue| declare(&channel, queue, &[]))?;
        fan_out(&channel, 0..1, size)?;
        server.restart();
        let (before, mut subscribers) = (server.peak_memory_bytes(), Vec::new());
        for queue in &queues {
            let mut raw = Raw::open(&server)?;
            raw.consume(queue)?;
            raw.next(FrameKind::Body)?;
            subscribers.push(raw);
        }
        let growth = server.peak_memory_bytes() - before;
        assert!(growth < 5 * size, "memory grew by {growth} bytes");
        Ok(())
    });
}

#[test]
fn a_client_with_nagles_algorithm_is_not_kept_waiting_for_acknowledgements() {
    run(|| {
        let server = Server::start();
        server.channel()?.declare_queue("q")?;
        let mut raw = Raw::open(&server)?;
        raw.stream.set_nodelay(false)?;
        raw.consume("q")?;
        let frames = publish_frames(1, b"q", &[0, 0], 1, b"x");
        let (first, rest) = frames.split_at(frames.len() - 9);
        let mut round = || {
            let started = time::now();
            raw.write(first)?;
            raw.write(rest)?;
            raw.next(FrameKind::Body)?;
            anyhow::Ok(time::now() - started)
        };
        // Enough to outlast two trials without prompts.
        let rounds = (0..300).map(|_| round()).collect::<Result<Vec<_>>>()?;
        let stalls = rounds.iter().filter(|&&took| took >= Duration::from_millis(35)).count();
        assert!(stalls < 60, "{stalls} of 300 rounds took as long as a delayed acknowledgement");
        Ok(())
    });
}

#[test]
fn a_pull_gets_nothing_that_a_stream_is_about_to_drop() {
    run(|| {
        let api = json::Api { server: Server::start(), is_framed: false };
        api.ok("createqueue", json!({"queue": "s", "kind": "stream", "max_messages": 2}));
        let created =
            api.ok("createtransaction", json!({"transaction": "t", "pull": ["s"], "push": ["s"]}));
        let messages = Vec::from_iter((0..9000).map(|number| number.to_string()));
        let commit = json!({"push": [{"queue": "s", "messages": messages}], "pull": {"count": 5, "skip_lost": true}});
        assert_eq!(
            json::bodies(&api.ok("commit", json::after(&created, commit))),
            ["8998", "8999"]
        );
        Ok(())
    });
}

//! The server's one bound on memory, and how clients share it.

use std::cell::Cell;
use std::io::{Read, Write};
use std::time::Duration;

use anyhow::Result;
use plainsail::net::TcpStream;
use plainsail::time;
use plainsail_amqp::wire::{FrameKind, Value};
use plainsail_amqp::{Connection, Message, QueueOptions};
use serde_json::json;

use crate::harness::json::{Api, GUEST};
use crate::harness::*;
use crate::load::small_server;

const PERSISTENT: [u8; 3] = [0x10, 0, 2];
const MEMORY_IS_SHORT: &str = "memory is short";

#[test]
fn half_sent_messages_are_blocked_at_the_bound_and_all_get_through() {
    run(|| {
        let (server, size) = (small_server(), 6 << 20);
        server.channel()?.declare_queue("q")?;
        let frames = publish_frames(1, b"q", &PERSISTENT, size, &vec![7; size]);
        let (most, rest) = frames.split_at(size - 1000);
        let publishers = (0..24).map(|_| Raw::open(&server)).collect::<Result<Vec<_>>>()?;
        let before = server.peak_memory_bytes();
        plainsail::scope(|scope| {
            let publish = |raw: &Raw| {
                raw.write(most)?;
                server.await_log(MEMORY_IS_SHORT);
                raw.write(rest)
            };
            let running = publishers.iter().map(|raw| scope.spawn_local(move || publish(raw)));
            running
                .collect::<Result<Vec<_>, _>>()?
                .into_iter()
                .try_for_each(|it| anyhow::Ok(it.join()??))
        })?;
        let channel = server.channel()?;
        eventually("all messages", || (depth(&channel, "q").unwrap() == 24).then_some(()));
        let growth = server.peak_memory_bytes() - before;
        // A few whole messages, some of them only in the allocator, and each connection's buffers.
        assert!(growth < 8 * size + publishers.len() * (1 << 20), "memory grew by {growth} bytes");
        server.await_log("no connection waits for memory any more");
        Ok(())
    });
}

#[test]
fn a_transaction_that_sits_on_memory_is_ended_once_another_waits_for_it() {
    let config = json!({"memory_bytes": 256 << 10, "limits": {"read_timeout_ms": 3000}});
    beside_a_bystander(config, |server, carries_on| {
        let stage = |connection: &Connection| {
            let channel = connection.channel()?;
            channel.declare_queue("q")?;
            channel.tx_select()?;
            (0..40).try_for_each(|it| {
                channel.publish(Message::to_queue("q", &body(it, 50_000))).map(drop)
            })?;
            anyhow::Ok(channel)
        };
        let (idle, eager) =
            (Connection::open(&server.address)?, Connection::open(&server.address)?);
        let open = stage(&idle)?;
        assert_eq!(depth(&open, "q")?, 0);
        let waiting = stage(&eager)?;
        assert_eq!(eventually("the block", || eager.blocked()), "low on memory");
        carries_on()?;
        waiting.tx_commit()?;
        assert_eq!(
            code_of(time::timeout(Duration::from_secs(30), || idle.wait_until_closed())),
            506
        );
        assert!(numbers_of(&drain(&server.channel()?, "q")?).into_iter().eq(0..40));
        Ok(())
    });
}

#[test]
fn a_connection_that_is_never_done_lets_others_have_their_turn() {
    run(|| {
        let (server, size) = (small_server(), 6 << 20);
        let channel = server.channel()?;
        let options = QueueOptions {
            arguments: table(&[("x-max-length", Value::LongInt(0))]),
            ..Default::default()
        };
        channel.declare_queue_with("sink", options)?;
        let mut busy = Raw::open(&server)?;
        busy.call(2, method!(Channel, channel::Open {}))?;
        let [one, two] =
            [1, 2].map(|number| publish_frames(number, b"sink", &PERSISTENT, size, &vec![7; size]));
        // Each message ends only once the other channel has sent nearly all of its next.
        let last_frame_bytes = size % ((128 << 10) - 8) + 8;
        let [one, two] =
            [&one, &two].map(|frames| frames.split_at(frames.len() - last_frame_bytes));
        busy.write(one.0)?;
        busy.write(two.0)?;
        let is_over = Cell::new(false);
        plainsail::scope(|scope| {
            let going_on = scope.spawn_local(|| {
                while !is_over.get() {
                    [one.1, one.0, two.1, two.0].iter().try_for_each(|part| busy.write(part))?;
                }
                anyhow::Ok(())
            })?;
            let filled = fill(&channel, "q", 0..2, size);
            is_over.set(true);
            going_on.join()?.and(filled)
        })
    });
}

#[test]
fn a_slow_reader_of_a_large_message_holds_up_no_other_and_still_gets_all_of_it() {
    run(|| {
        let (server, size) = (small_server(), 12 << 20);
        let channel = server.channel()?;
        fill(&channel, "slow", 0..1, size)?;
        let mut slow = Raw::open(&server)?;
        slow.consume("slow")?;
        let mut received = slow.next(FrameKind::Body)?;
        // Its segment is garbage from here on.
        channel.delete_queue("slow")?;
        fill(&channel, "fast", 1..4, 5 << 20)?;
        assert_eq!(numbers_of(&drain(&channel, "fast")?), [1, 2, 3]);
        while received.len() < size {
            received.extend(slow.next(FrameKind::Body)?);
        }
        assert!(received == body(0, size));
        let is_short =
            |path: &std::path::PathBuf| path.metadata().map_or(true, |it| it.len() < size as u64);
        eventually("its segment to go", || server.segments().iter().all(is_short).then_some(()));
        Ok(())
    });
}

#[test]
fn commits_take_turns_to_read_what_they_reject() {
    run(|| {
        let (server, count, size) = (small_server(), 40, 100_000);
        let channel = server.channel()?;
        let dead_lettering =
            [("x-dead-letter-exchange", ""), ("x-dead-letter-routing-key", "dead")];
        let arguments =
            table(&dead_lettering.map(|(name, text)| (name, Value::LongString(text.into()))));
        channel.declare_queue("dead")?;
        channel.declare_queue_with("q", QueueOptions { arguments, ..Default::default() })?;
        let reject_some = |_| {
            let worker = server.channel()?;
            for number in 0..count {
                worker.publish(Message::to_queue("q", &body(number, size)))?;
            }
            worker.tx_select()?;
            for _ in 0..count {
                worker.reject(
                    worker.get("q", plainsail_amqp::AckMode::Manual)?.unwrap().tag(),
                    false,
                )?;
            }
            anyhow::Ok(worker)
        };
        let workers = (0..16).map(reject_some).collect::<Result<Vec<_>>>()?;
        let before = server.peak_memory_bytes();
        plainsail::scope(|scope| {
            let commits = workers.iter().map(|worker| scope.spawn_local(|| worker.tx_commit()));
            commits
                .collect::<Result<Vec<_>, _>>()?
                .into_iter()
                .try_for_each(|it| anyhow::Ok(it.join()??))
        })?;
        assert_eq!(u64::from(depth(&channel, "dead")?), 16 * count);
        let growth = server.peak_memory_bytes() - before;
        assert!(growth < 10 * count as usize * size, "memory grew by {growth} bytes");
        Ok(())
    });
}

#[test]
fn large_pulls_wait_for_replies_that_are_not_read_and_small_ones_do_not() {
    run(|| {
        let api = Api { server: small_server(), is_framed: false };
        let (channel, size) = (api.server.channel()?, 8 << 20);
        fill(&channel, "large", 0..2, size)?;
        fill(&channel, "small", 0..1, 100)?;
        let pull = |name: &str, queue: &str| {
            let created =
                api.ok("createtransaction", json!({"transaction": name, "pull": [queue]}));
            let call = json!({"transaction": name, "token": created["token"]}).to_string();
            let mut stream = TcpStream::connect(api.server.address_of("HTTP").as_str())?;
            let head = format!(
                "Host: localhost\r\nAuthorization: {GUEST}\r\nConnection: close\r\nContent-Length: {}",
                call.len()
            );
            stream
                .write_all(format!("POST /v1/pull HTTP/1.1\r\n{head}\r\n\r\n{call}").as_bytes())?;
            anyhow::Ok(stream)
        };
        let length_of = |mut reply: TcpStream| reply.read_to_end(&mut Vec::new());
        let mut first = pull("first", "large")?;
        first.read_exact(&mut [0])?;
        let second = pull("second", "large")?;
        assert!(length_of(pull("third", "small")?)? > 100);
        assert_eq!([api.depth("small"), api.depth("large")], [0, 1]);
        assert!(length_of(first)? > size && length_of(second)? > size);
        Ok(())
    });
}

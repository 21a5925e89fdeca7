//! Clients that go silent, stop reading, or come in crowds.

use std::time::Duration;

use anyhow::Result;
use plainsail::time;
use plainsail_amqp::wire::{self, FrameKind};
use serde_json::json;

use crate::harness::*;

const DROPPED: &str = "went silent or stopped reading";
const MEMORY_BYTES_MAX: usize = 64 << 20;

fn await_depth(server: &Server, queue: &str, count: u32) -> Result<()> {
    let channel = server.channel()?;
    eventually("a requeue", || (depth(&channel, queue).unwrap() == count).then_some(()));
    Ok(())
}

#[test]
fn a_handshake_that_never_ends_is_cut_off() {
    beside_a_bystander(json!({"limits": {"read_timeout_ms": 2000}}), |server, carries_on| {
        let (mut silent, mut chatty) = (Raw::connect(server)?, Raw::connect(server)?);
        chatty.tune(0)?;
        carries_on()?;
        // Signs of life do not extend the limit.
        eventually("the cut", || chatty.write(&wire::HEARTBEAT_FRAME).err());
        silent.await_end()?;
        server.await_log("its handshake took too long");
        Ok(())
    });
}

#[test]
fn missed_heartbeats_end_the_connection_and_requeue_its_messages() {
    beside_a_bystander(json!({}), |server, _| {
        fill(&server.channel()?, "q", 0..3, 16)?;
        let mut raw = Raw::open_with_heartbeat(server, 1)?;
        raw.consume("q")?;
        raw.next(FrameKind::Heartbeat)?;
        raw.await_end()?;
        server.await_log(DROPPED);
        await_depth(server, "q", 3)
    });
}

#[test]
fn a_consumer_that_never_reads_costs_little_and_is_dropped() {
    let config = json!({"limits": {"write_timeout_ms": 2000}, "memory_bytes": 4 << 20, "segment_bytes": 8 << 20});
    beside_a_bystander(config, |server, carries_on| {
        fill(&server.channel()?, "q", 0..2000, 50_000)?;
        let mut raw = Raw::open(server)?;
        raw.consume("q")?;
        carries_on()?;
        server.await_log(DROPPED);
        assert!(server.peak_memory_bytes() < MEMORY_BYTES_MAX);
        await_depth(server, "q", 2000)
    });
}

#[test]
fn a_consumer_that_pauses_gets_everything_once_it_reads_again() {
    beside_a_bystander(json!({}), |server, carries_on| {
        fill(&server.channel()?, "q", 0..300, 100_000)?;
        let mut raw = Raw::open(server)?;
        raw.consume("q")?;
        time::sleep(Duration::from_millis(200))?;
        carries_on()?;
        assert!(depth(&server.channel()?, "q")? > 0, "nothing was held back");
        for number in 0..300 {
            assert!(raw.next(FrameKind::Body)? == body(number, 100_000));
        }
        Ok(())
    });
}

#[test]
fn a_client_that_asks_and_never_reads_costs_little_and_is_dropped() {
    beside_a_bystander(json!({"limits": {"write_timeout_ms": 1000}}), |server, _| {
        let name = "q".repeat(255);
        let declare = Raw::encode(
            1,
            method!(
                Queue,
                queue::Declare {
                    queue: name.into(),
                    passive: false,
                    durable: false,
                    exclusive: false,
                    auto_delete: false,
                    nowait: false,
                    arguments: Default::default(),
                }
            ),
        );
        let unroutable = publish_frames(1, b"nowhere", &[0, 0], 100_000, &[0; 100_000]);
        for requests in [declare.repeat(400), unroutable] {
            let raw = Raw::open(server)?;
            assert!((0..2000).any(|_| raw.write(&requests).is_err()), "200 MB were taken in");
        }
        server.await_log(DROPPED);
        assert!(server.peak_memory_bytes() < MEMORY_BYTES_MAX);
        Ok(())
    });
}

#[test]
fn a_client_that_reads_late_gets_every_answer_in_order() {
    beside_a_bystander(json!({}), |server, _| {
        fill(&server.channel()?, "q", 0..300, 100_000)?;
        let mut raw = Raw::open(server)?;
        raw.write(
            &Raw::encode(1, method!(Basic, basic::Get { queue: "q".into(), no_ack: true }))
                .repeat(300),
        )?;
        raw.send(
            0,
            method!(
                Connection,
                connection::Close {
                    reply_code: 200,
                    reply_text: "".into(),
                    class_id: 0,
                    method_id: 0
                }
            ),
        )?;
        time::sleep(Duration::from_millis(200))?;
        for number in 0..300 {
            assert!(raw.next(FrameKind::Body)? == body(number, 100_000));
        }
        assert_eq!(wire::method_ids(&raw.next_method()?), (10, 51));
        Ok(())
    });
}

#[test]
fn a_crowd_under_a_low_descriptor_limit_waits_and_leaves_the_store_its_files() {
    run(|| {
        let mut server =
            Server::prepare(json!({"segment_bytes": 16 << 10, "memory_bytes": 32 << 10}));
        server.descriptors_max = Some(64);
        server.resume();
        let bystander = server.channel()?;
        let mut crowd = (0..100).map(|_| Raw::connect(&server)).collect::<Result<Vec<_>>>()?;
        fill(&bystander, "q", 0..500, 500)?;
        assert!(numbers_of(&drain(&bystander, "q")?).into_iter().eq(0..500));

        let mut last = crowd.pop().unwrap();
        drop(crowd);
        last.tune(0)?;
        drop(last);
        server.stop();
        Ok(())
    });
}

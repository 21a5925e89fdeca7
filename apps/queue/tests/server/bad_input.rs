//! Bytes that a broken client sends. Each gets the right error, and disturbs no one else.

use std::io::Read;
use std::net::Shutdown;

use plainsail_amqp::wire::{self, FrameKind};
use plainsail_amqp::{AckMode, Message};
use serde_json::json;

use crate::harness::*;

const NO_PROPERTIES: &[u8] = &[0, 0];

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn nested_table(depth: usize) -> Vec<u8> {
    (0..depth).fold(sized(b""), |inner, _| sized(&[&b"\x01kF"[..], &inner].concat()))
}

/// `queue.declare` of a durable queue.
fn declare(name: &[u8], arguments: &[u8]) -> Vec<u8> {
    frame(1, 1, &[&[0, 50, 0, 10, 0, 0, name.len() as u8], name, &[2], arguments].concat())
}

#[test]
fn another_protocol_is_told_ours_and_closed() {
    beside_a_bystander(json!({}), |server, _| {
        for greeting in [
            &b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"[..],
            b"AMQP\0\x01\0\0",
            b"\x16\x03\x01\x02\0\x01\0\x01\xfc",
        ] {
            let (raw, mut answer) = (Raw::connect(server)?, Vec::new());
            raw.write(greeting)?;
            (&raw.stream).read_to_end(&mut answer)?;
            assert_eq!(answer, wire::PROTOCOL_HEADER);
        }
        Ok(())
    });
}

#[test]
fn a_malformed_frame_closes_the_connection_with_its_code() {
    beside_a_bystander(json!({}), |server, _| {
        let deep_headers = [&[0x20, 0][..], &nested_table(5000)].concat();
        let unfinished = publish_frames(1, b"q", NO_PROPERTIES, 10, b"12345");
        for (what, bytes, code) in [
            ("oversized", vec![1, 0, 1, 0xff, 0xff, 0xff, 0xff], 501),
            ("unknown type", frame(9, 1, b""), 501),
            ("wrong end", vec![8, 0, 0, 0, 0, 0, 0, 0], 501),
            ("empty method", frame(1, 1, b""), 501),
            ("truncated method", frame(1, 1, &[0, 50, 0, 10, 0]), 501),
            ("truncated table", declare(b"q", &[0, 0, 0, 9, 1]), 501),
            ("deep arguments", declare(b"q", &nested_table(5000)), 502),
            ("deep headers", publish_frames(1, b"q", &deep_headers, 0, b""), 502),
            ("overlong body", publish_frames(1, b"q", NO_PROPERTIES, 1, b"12"), 501),
            ("body without a publish", frame(3, 1, b"x"), 505),
            ("method inside a body", [unfinished, declare(b"q", &sized(b""))].concat(), 505),
            ("heartbeat on a channel", frame(8, 1, b""), 505),
            ("second open", Raw::encode(1, method!(Channel, channel::Open {})), 504),
        ] {
            let mut raw = Raw::open(server)?;
            raw.write(&bytes)?;
            assert_eq!(raw.connection_error()?, code, "{what}");
            raw.stream.shutdown(Shutdown::Write)?;
            raw.await_end()?;
        }
        Ok(())
    });
}

#[test]
fn channel_max_limits_how_many_are_open_whatever_their_numbers() {
    beside_a_bystander(json!({}), |server, _| {
        let open = |number| Raw::encode(number, method!(Channel, channel::Open {}));
        let (mut raw, numbers) = (Raw::open(server)?, (u16::MAX - 2045)..=u16::MAX);
        raw.write(&Vec::from_iter(numbers.clone().flat_map(open)))?;
        for _ in numbers {
            assert_eq!(wire::method_ids(&raw.next_method()?), (20, 11));
        }
        raw.write(&open(2))?;
        assert_eq!(raw.connection_error()?, 530);
        Ok(())
    });
}

#[test]
fn a_fault_is_reported_even_if_the_clients_close_is_already_on_its_way() {
    beside_a_bystander(json!({}), |server, _| {
        let consume = frame(1, 1, b"\0\x3c\0\x14\0\0\x09bystander\x01t\x08\0\0\0\0");
        // The first is found by the front end, and the second by the broker.
        for (fault, code) in [(frame(3, 1, b"x"), 505), (consume.repeat(2), 530)] {
            let mut raw = Raw::open(server)?;
            raw.write(&[fault, frame(1, 0, b"\0\x0a\0\x32\0\0\0\0\0\0\0")].concat())?;
            assert_eq!(
                raw.next_method()?[..6],
                [&[0, 10, 0, 50][..], &u16::to_be_bytes(code)].concat()
            );
            assert_eq!(wire::method_ids(&raw.next_method()?), (10, 51));
            raw.await_end()?;
        }
        Ok(())
    });
}

#[test]
fn a_message_cut_off_at_any_byte_is_not_enqueued() {
    beside_a_bystander(json!({}), |server, _| {
        let whole = publish_frames(1, b"bystander", NO_PROPERTIES, 5, b"12345");
        for length in 0..whole.len() {
            let mut raw = Raw::open(server)?;
            raw.write(&whole[..length])?;
            raw.stream.shutdown(Shutdown::Write)?;
            raw.await_end()?;
        }
        Ok(())
    });
}

#[test]
fn nul_in_a_name_is_refused_or_quoted_safely() {
    beside_a_bystander(json!({}), |server, _| {
        for (bytes, code) in [
            (declare(b"a\0b", &sized(b"")), 406),
            (frame(1, 1, b"\0\x3c\0\x1e\x01\0\0"), 406),
            (frame(1, 1, b"\0\x3c\0\x14\0\0\x09bystander\x01\0\0\0\0\0\0"), 406),
            (frame(1, 1, &[&b"\0\x3c\0\x46\0\0\xff"[..], &[0; 256]].concat()), 404),
        ] {
            let mut raw = Raw::open(server)?;
            raw.write(&bytes)?;
            assert_eq!(raw.channel_error()?, code);
        }
        let mut raw = Raw::open(server)?;
        raw.write(&publish_frames(1, b"\0\xff", NO_PROPERTIES, 0, b""))?;
        assert!(raw.next_method()?.ends_with(b"NO_ROUTE\0\x02\0\xff"));
        Ok(())
    });
}

#[test]
fn the_deepest_table_allowed_is_stored_and_read_back() {
    run(|| {
        let mut server = Server::start();
        let mut raw = Raw::open(&server)?;
        raw.write(&declare(b"deep", &nested_table(wire::NESTING_MAX - 1)))?;
        assert_eq!(wire::method_ids(&raw.next_method()?), (50, 11));
        server.kill_and_restart();
        assert_eq!(depth(&server.channel()?, "deep")?, 0);
        Ok(())
    });
}

#[test]
fn a_body_over_128_mib_closes_its_channel_and_is_never_held() {
    beside_a_bystander(json!({}), |server, _| {
        let mut raw = Raw::open(server)?;
        raw.write(&publish_frames(1, b"bystander", NO_PROPERTIES, (128 << 20) + 1, b"x"))?;
        assert_eq!(raw.channel_error()?, 406);
        let part = frame(3, 1, &[0; 64 << 10]);
        (0..2048).try_for_each(|_| raw.write(&part))?;
        raw.send(1, method!(Channel, channel::CloseOk {}))?;
        raw.call(1, method!(Channel, channel::Open {}))?;
        assert!(server.peak_memory_bytes() < 64 << 20);
        Ok(())
    });
}

#[test]
fn a_body_of_exactly_128_mib_survives_a_kill() {
    run(|| {
        let (mut server, sent) = (Server::start(), body(1, 1 << 20).repeat(128));
        let channel = server.channel()?;
        fill(&channel, "q", 0..0, 0)?;
        channel.publish_confirmed(Message::to_queue("q", &sent))?;
        server.kill_and_restart();
        assert!(server.channel()?.get("q", AckMode::Automatic)?.unwrap().body() == sent);
        Ok(())
    });
}

#[test]
fn unfinished_messages_on_many_channels_are_bounded() {
    beside_a_bystander(json!({"max_message_bytes": 1 << 20}), |server, _| {
        let (mut raw, nearly_all) = (Raw::open(server)?, vec![0; (1 << 20) - 1]);
        (2..=66).try_for_each(|channel| raw.call(channel, method!(Channel, channel::Open {})))?;
        for channel in 1..=65 {
            raw.write(&publish_frames(channel, b"q", NO_PROPERTIES, 1 << 20, &nearly_all))?;
        }
        assert_eq!(raw.connection_error()?, 506);
        Ok(())
    });
}

#[test]
fn mangled_conversations_never_stop_the_server() {
    beside_a_bystander(json!({}), |server, _| {
        fill(&server.channel()?, "q", 0..20, 16)?;
        let payloads: [&[u8]; _] = [
            b"\0\x32\0\x0a\0\0\x01q\x02\0\0\0\0", // queue.declare
            b"\0\x32\0\x0a\0\0\0\x0c\0\0\0\0",    // the same, temporary
            b"\0\x32\0\x14\0\0\0\x09amq.topic\x03#.*\0\0\0\0\0", // queue.bind
            b"\0\x32\0\x28\0\0\0\0",              // queue.delete
            b"\0\x3c\0\x0a\0\0\0\0\0\x01\x01",    // basic.qos
            b"\0\x3c\0\x14\0\0\x01q\0\0\0\0\0\0", // basic.consume
            b"\0\x3c\0\x14\0\0\x01q\x01t\0\0\0\0\0", // the same, with a tag
            b"\0\x3c\0\x1e\x01t\0",               // basic.cancel
            b"\0\x3c\0\x46\0\0\x01q\0",           // basic.get
            b"\0\x3c\0\x50\0\0\0\0\0\0\0\0\x01",  // basic.ack
            b"\0\x3c\0\x78\0\0\0\0\0\0\0\0\x03",  // basic.nack
            b"\0\x3c\0\x6e\x01",                  // basic.recover
            b"\0\x55\0\x0a\0",                    // confirm.select
            b"\0\x5a\0\x0a",                      // tx.select
            b"\0\x5a\0\x14",                      // tx.commit
            b"\0\x5a\0\x1e",                      // tx.rollback
        ];
        for seed in 0..400 {
            let (mut random, mut raw) = (fastrand::Rng::with_seed(seed), Raw::open(server)?);
            raw.call(2, method!(Channel, channel::Open {}))?;
            let mut bytes = Vec::new();
            for _ in 0..60 {
                let (channel, mut payload) =
                    (random.u16(1..=2), random.choice(payloads).unwrap().to_vec());
                if random.u8(..60) == 0 {
                    let at = random.usize(..payload.len());
                    payload[at] = random.u8(..);
                }
                bytes.extend(match random.u8(..10) {
                    0..3 => publish_frames(channel, b"q", &[0x10, 0, random.u8(1..=2)], 1, b"x"),
                    3 => [
                        frame(1, channel, b"\0\x14\0\x28\0\0\0\0\0\0\0"),
                        frame(1, channel, b"\0\x14\0\x0a\0"),
                    ]
                    .concat(),
                    _ => frame(1, channel, &payload),
                });
            }
            raw.write(&bytes)?;
            // Half vanish at once. The rest say goodbye, and hear a close-ok or a close.
            if random.bool() {
                raw.write(&frame(1, 0, b"\0\x0a\0\x32\0\0\0\0\0\0\0"))?;
                while wire::method_ids(&raw.next(FrameKind::Method)?).0 != 10 {}
            }
        }
        let channel = server.channel()?;
        eventually("every consumer to go", || {
            (channel.declare_queue("q").unwrap().consumers == 0).then_some(())
        });
        Ok(())
    });
}

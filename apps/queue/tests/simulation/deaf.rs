//! A consumer without a prefetch limit that sends heartbeats and never reads.

use std::io::Write;

use anyhow::{Result, ensure};
use plainsail::net::TcpStream;
use plainsail::{sim, time};
use plainsail_amqp::wire::{
    FrameWriter, HEARTBEAT_FRAME, Method, PROTOCOL_HEADER, basic, channel, connection,
};
use plainsail_amqp::{Message, QueueOptions};

use crate::cluster::{Cluster, amqp_address, millis};

/// Goes on for `tenths` of a second, and fails as soon as the broker has thrown it out.
pub fn consume(queue: &str, tenths: u32) -> Result<()> {
    use connection::AMQPMethod::{Open, StartOk, TuneOk};
    let login = [
        StartOk(connection::StartOk {
            mechanism: "PLAIN".into(),
            response: "\0test\0secret".into(),
            ..Default::default()
        }),
        TuneOk(connection::TuneOk { channel_max: 1, frame_max: 8192, heartbeat: 1 }),
        Open(connection::Open { virtual_host: "/".into() }),
    ];
    let mut output = PROTOCOL_HEADER.to_vec();
    for method in login {
        FrameWriter::new(&mut output, 0).method(&Method::Connection(method))?;
    }
    let mut frames = FrameWriter::new(&mut output, 1);
    frames.method(&Method::Channel(channel::AMQPMethod::Open(channel::Open {})))?;
    let consume = basic::Consume { queue: queue.into(), ..Default::default() };
    frames.method(&Method::Basic(basic::AMQPMethod::Consume(consume)))?;

    let mut stream = TcpStream::connect(amqp_address())?;
    stream.write_all(&output)?;
    for _ in 0..tenths {
        time::sleep(millis(100))?;
        stream.write_all(&HEARTBEAT_FRAME)?;
    }
    Ok(())
}

#[test]
fn a_consumer_that_never_reads_is_given_little_delays_nobody_and_is_dropped() {
    const MESSAGES: u32 = 600;
    const BODY_BYTES: u32 = 10_000;
    /// The socket's buffer and the broker's own.
    const HELD_BYTES_MAX: u32 = 1_500_000;

    crate::log_if_asked();
    sim::check(0..3, || {
        let cluster = Cluster::new(1 << 20, 1 << 20);
        cluster.start();
        let channel = cluster.connect()?.0.channel()?;
        channel.declare_queue("orders")?;
        channel.enable_confirms(50)?;
        for _ in 0..MESSAGES {
            channel.publish(Message::to_queue("orders", &[7; BODY_BYTES as usize]))?;
        }
        channel.wait_for_confirms()?;

        let deaf = plainsail::spawn(|| consume("orders", 100))?;
        time::sleep(millis(1000))?;
        let passive = QueueOptions { passive: true, ..QueueOptions::default() };
        let held = MESSAGES - channel.declare_queue_with("orders", passive)?.messages;
        ensure!(held > 0 && held * BODY_BYTES < HELD_BYTES_MAX, "it holds {held} messages");

        let consumer = channel.consume("orders")?;
        let receive = |count| {
            (0..count).try_for_each(|_| channel.ack(consumer.recv()?.expect("not cancelled").tag()))
        };
        time::timeout(millis(900), || receive(MESSAGES - held))?;
        ensure!(!deaf.is_finished(), "the others were served only once it was gone");
        ensure!(deaf.join().unwrap().is_err(), "it was never dropped");
        Ok(time::timeout(millis(1000), || receive(held))?)
    });
}

//! The AMQP client's reconnecting publisher and subscription, against the real broker.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use plainsail::sim::{self, Host, NetworkFaults};
use plainsail::{spawn_local, time};
use plainsail_amqp::{AckMode, Broker, Error, Message, QueueOptions};

use crate::cluster::{Cluster, millis, random};

const URL: &str = "amqp://test:secret@broker";
const SECOND: Duration = Duration::from_secs(1);

fn start() -> Rc<Cluster> {
    let cluster = Cluster::new(1 << 20, 16 << 20);
    cluster.start();
    cluster
}

fn with_orders(urls: &str) -> Result<Broker> {
    Ok(Broker::new(urls)?.declaring(|channel| channel.declare_queue("orders").map(drop)))
}

fn order(body: &[u8]) -> Message<'_> {
    Message::to_queue("orders", body)
}

#[test]
fn nothing_confirmed_is_lost_through_crashes_power_loss_and_partitions() {
    sim::check(0..40, || -> Result<()> {
        let (cluster, main) = (start(), Host::current());
        Host::new("dark").lose_power();
        let broker = with_orders(&format!("amqp://dark, amqp://main:1, {URL}"))?;
        let latency = Duration::ZERO..=millis(5);
        sim::set_network_faults(NetworkFaults {
            latency,
            split: 0.2,
            reset: 0.002,
            ..Default::default()
        });

        let [confirmed, handled] = [(); 2].map(|()| Rc::new(RefCell::new(BTreeSet::new())));
        let (mut orders, seen) = (broker.subscribe("orders", 8), handled.clone());
        let consumer = spawn_local(move || -> Result<()> {
            loop {
                let job = match time::timeout(millis(random().u64(1..200)), || orders.recv()) {
                    Err(Error::Wait(_)) if !plainsail::is_cancelled() => continue,
                    received => received?,
                };
                // The others are dropped, and have to come again.
                if random().u8(..10) > 0 {
                    seen.borrow_mut().insert(job.body().to_vec());
                    job.ack()?;
                }
            }
        })?;
        let publisher = broker.publisher()?;
        let start_writer = |writer: u8| {
            let (publisher, confirmed) = (publisher.clone(), confirmed.clone());
            spawn_local(move || -> Result<()> {
                for round in 0..25 {
                    let bodies =
                        Vec::from_iter((0..random().u8(1..9)).map(|n| vec![writer, round, n]));
                    let messages = Vec::from_iter(bodies.iter().map(|body| order(body)));
                    let patience = if writer == 0 { millis(40) } else { Duration::MAX };
                    let safe = match time::timeout(patience, || publisher.publish_all(&messages)) {
                        Err(Error::Unconfirmed { confirmed, .. }) if writer == 0 => confirmed,
                        published => published.map(|()| bodies.len())?,
                    };
                    confirmed.borrow_mut().extend(bodies.into_iter().take(safe));
                    time::sleep(millis(random().u64(..600)))?;
                }
                Ok(())
            })
        };
        let writers: Vec<_> = (0..5).map(start_writer).collect();

        for _ in 0..8 {
            time::sleep(millis(random().u64(..4000)))?;
            match random().u8(..3) {
                0 => cluster.host.crash(),
                1 => cluster.host.lose_power(),
                _ => {
                    sim::partition(main, cluster.host);
                    time::sleep(3 * SECOND)?;
                    sim::heal(main, cluster.host);
                }
            }
        }
        writers.into_iter().try_for_each(|writer| writer?.join()?)?;
        time::sleep(60 * SECOND)?;
        ensure!(!consumer.is_finished(), "the consumer gave up: {:?}", consumer.join());
        let (confirmed, handled) = (confirmed.borrow(), handled.borrow());
        let lost: Vec<_> = confirmed.difference(&handled).collect();
        ensure!(confirmed.len() >= 100 && lost.is_empty(), "lost {lost:?} of {}", confirmed.len());
        Ok(())
    });
}

#[test]
fn a_queue_that_has_gone_is_declared_again() {
    sim::check(0..5, || -> Result<()> {
        let cluster = start();
        let (broker, admin) = (with_orders(URL)?, cluster.connect()?.0.channel()?);
        let (publisher, mut orders) = (broker.publisher()?, broker.subscribe("orders", 1));
        publisher.publish(order(b"first"))?;
        orders.recv()?.reject()?;
        admin.delete_queue("orders")?;
        assert!(matches!(publisher.publish(order(b"second")), Err(Error::Unroutable(_))));
        publisher.publish(order(b"third"))?;
        assert_eq!(orders.recv()?.body(), b"third");

        let own = Broker::new(URL)?.declaring(|channel| {
            channel.declare_queue_with("own", QueueOptions::temporary()).map(drop)
        });
        let (mut own, publisher) = (own.subscribe("own", 1), Broker::new(URL)?.publisher()?);
        for _ in 0..2 {
            assert!(time::timeout(10 * SECOND, || own.recv()).is_err());
            publisher.publish(Message::to_queue("own", b"hello"))?;
            own.recv()?.ack()?;
            cluster.host.crash();
        }
        Ok(())
    });
}

#[test]
fn a_refusal_reaches_only_the_caller_that_caused_it() {
    sim::check(0..5, || -> Result<()> {
        let cluster = start();
        let publisher = with_orders(URL)?.publisher()?;
        let outcomes = plainsail::scope(|scope| {
            let messages = [
                order(b"good"),
                Message::new("missing", "key", b""),
                Message::to_queue("missing", b""),
                Message::new("amq.topic", "unheard", b""),
                Message::new("amq.topic", "unheard", b"").mandatory(),
            ];
            let publisher = &publisher;
            let calls = messages.map(|message| scope.spawn(move || publisher.publish(message)));
            calls.map(|call| call.unwrap().join().unwrap().map_err(|error| error.to_string()))
        });
        assert_eq!(outcomes.each_ref().map(Result::is_ok), [true, false, false, true, false]);
        assert!(outcomes[1].as_ref().is_err_and(|error| error.contains("404")));
        assert!(outcomes[2].as_ref().is_err_and(|error| error.contains("\"missing\"")));
        let channel = cluster.connect()?.0.channel()?;
        let mut left = std::iter::from_fn(|| channel.get("orders", AckMode::Automatic).unwrap());
        assert!(left.next().is_some() && left.next().is_none(), "one copy has to arrive");

        let code = |error: Error| error.reply().map(|reply| reply.code);
        let stranger = Broker::new("amqp://test:wrong@broker")?;
        assert_eq!(stranger.publisher()?.publish(order(b"")).map_err(code), Err(Some(403)));
        assert_eq!(stranger.subscribe("orders", 1).recv().err().and_then(code), Some(403));
        assert_eq!(
            Broker::new(URL)?.subscribe("missing", 1).recv().err().and_then(code),
            Some(404)
        );
        assert!(Broker::new("amqp://test:se,cret@broker").is_err());
        Ok(())
    });
}

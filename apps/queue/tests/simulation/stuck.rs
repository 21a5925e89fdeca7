//! What the server says is stuck, what it leaves in peace, and its rates. Nobody looks beforehand.

use anyhow::Result;
use plainsail::sim;
use plainsail_amqp::{AckMode, Channel, Message};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::json::{black_out, pause};
use crate::management::{get, manage, with_broker};

fn declare(name: &str, arguments: Value) {
    manage(&format!("PUT queues/%2F/{name}"), json!({"durable": true, "arguments": arguments}));
}

fn expiring_to(queue: &str) -> Value {
    json!({"x-message-ttl": 3_600_000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue})
}

fn fill(channel: &Channel, queue: &str, count: usize) -> Result<()> {
    channel.enable_confirms(count)?;
    for _ in 0..count {
        channel.publish(Message::to_queue(queue, b"x"))?;
    }
    Ok(channel.wait_for_confirms()?)
}

/// Each is like "queue: reason", and the worst is first.
fn stuck() -> Vec<String> {
    let queues = get("suspects?stuck=true");
    let lines = queues.as_array().unwrap().iter().flat_map(|queue| {
        let name = queue["name"].as_str().unwrap();
        let findings = queue["findings"].as_array().unwrap().iter();
        findings.map(move |finding| format!("{name}: {}", finding["reason"].as_str().unwrap()))
    });
    lines.collect()
}

fn why(queue: &str) -> String {
    get(&format!("suspects/%2F/{queue}"))[0]["findings"][0]["text"].as_str().unwrap().into()
}

/// Runs `test` on a broker whose queue `jobs` has just been given 30 messages.
fn with_jobs(test: fn(&Cluster, &Channel) -> Result<()>) {
    sim::check(0..2, move || {
        let cluster = Cluster::new(1 << 20, 16 << 20);
        cluster.start();
        let connection = cluster.connect()?.0;
        declare("jobs", json!({}));
        fill(&connection.channel()?, "jobs", 30)?;
        test(&cluster, &connection.channel()?)
    });
}

fn finish_one(channel: &Channel, queue: &str) -> Result<()> {
    Ok(channel.ack(channel.get(queue, AckMode::Manual)?.unwrap().tag())?)
}

#[test]
fn redeliveries_are_no_progress() {
    with_jobs(|cluster, channel| {
        for _ in 0..3 {
            let worker = cluster.connect()?.0;
            worker.channel()?.get("jobs", AckMode::Manual)?;
            worker.close()?;
            pause(5000);
        }
        assert_eq!(stuck(), ["jobs: redelivering"]);
        assert!(
            why("jobs").starts_with("has 30 messages, and none has been acknowledged for 15 s.")
        );

        let poison = channel.get("jobs", AckMode::Manual)?.unwrap();
        finish_one(channel, "jobs")?;
        channel.reject(poison.tag(), true)?;
        pause(100);
        assert_eq!(
            why("jobs"),
            "has a message that has come back 4 times in 15 s. No worker finishes it."
        );
        finish_one(channel, "jobs")?;
        pause(100);
        assert!(stuck().is_empty());
        pause(70_000);
        assert_eq!(stuck(), ["jobs: no_consumers"]);
        Ok(())
    });
}

#[test]
fn a_consumer_that_hangs_is_found_alone_and_among_busy_ones() {
    with_jobs(|_, channel| {
        channel.set_prefetch(2)?;
        let _hung = channel.consume("jobs")?;
        pause(9000);
        assert!(stuck().is_empty());
        pause(2000);
        assert!(why("jobs").ends_with("Its consumers hold 2 messages."));
        for step in 0..12 {
            finish_one(channel, "jobs")?;
            pause(2000);
            assert!(step > 8 || stuck().is_empty());
        }
        assert!(why("jobs").ends_with("holds 2 messages and has acknowledged none for 35 s."));
        Ok(())
    });
}

#[test]
fn a_backlog_that_grows_is_told_from_one_that_drains() {
    with_jobs(|_, channel| {
        for (arrivals, expected) in [(2, &["jobs: falling_behind"][..]), (0, &[])] {
            for _ in 0..25 {
                for _ in 0..arrivals {
                    channel.publish(Message::to_queue("jobs", b"x"))?;
                }
                finish_one(channel, "jobs")?;
                pause(1000);
            }
            assert_eq!(stuck(), expected);
        }
        Ok(())
    });
}

#[test]
fn a_work_queue_is_told_from_a_delay_queue_after_a_restart_and_the_worst_come_first() {
    with_broker(0..2, |cluster| {
        let connection = cluster.connect()?.0;
        let queues = [
            ("small", json!({}), 1),
            ("dead", json!({}), 0),
            ("unread", json!({}), 0),
            ("work", expiring_to("dead"), 50),
            ("delay", expiring_to("work"), 60),
            ("never-served", expiring_to("unread"), 20),
            ("stream", json!({"x-queue-type": "stream"}), 60),
        ];
        for (name, arguments, count) in queues {
            declare(name, arguments);
            if count > 0 {
                fill(&connection.channel()?, name, count)?;
            }
        }
        finish_one(&connection.channel()?, "work")?;
        connection.channel()?.consume("dead")?;
        manage("POST queues/%2F/delay/get", json!({"count": 1, "ackmode": "ack_requeue_true"}));
        pause(2000);
        black_out(cluster, 10);
        pause(10_000);
        let expected = ["work", "never-served", "small"].map(|it| format!("{it}: no_consumers"));
        assert_eq!(stuck(), expected);
        Ok(())
    });
}

#[test]
fn dead_letters_with_nowhere_to_go_are_reported_until_they_have() {
    with_jobs(|_, channel| {
        let dead_letter_by = |definition: Value| {
            manage("PUT policies/%2F/p", json!({"pattern": "jobs", "definition": definition}))
        };
        let reject_one = || -> Result<()> {
            channel.reject(channel.get("jobs", AckMode::Manual)?.unwrap().tag(), false)?;
            pause(100);
            Ok(())
        };
        dead_letter_by(json!({"dead-letter-exchange": "", "dead-letter-routing-key": "dead"}));
        reject_one()?;
        assert!(why("jobs").ends_with("there is no queue \"dead\". It has lost 1 dead letter."));
        declare("dead", json!({}));
        assert!(stuck().is_empty());
        assert_eq!(get("queues/%2F/dead/dead-letter-sources"), json!(["jobs"]));

        dead_letter_by(json!({"dead-letter-exchange": "dlx"}));
        assert!(why("jobs").contains("there is no exchange \"dlx\""));
        manage("PUT exchanges/%2F/dlx", json!({"type": "direct"}));
        assert!(why("jobs").contains("the exchange \"dlx\" routes them to no queue"));
        manage("POST bindings/%2F/e/dlx/q/dead", json!({"routing_key": "another"}));
        reject_one()?;
        assert!(why("jobs").starts_with("has dropped 2 dead letters for want of a route"));
        assert_eq!(get("exchanges/%2F/dlx/dead-letter-sources"), json!(["jobs"]));
        Ok(())
    });
}

#[test]
fn a_rate_is_that_of_the_last_seconds_whenever_it_is_asked_for() {
    with_jobs(|_, channel| {
        let rates = || {
            let rate = |path| get(path)["message_stats"]["publish_details"]["rate"].as_f64();
            ["queues/%2F/jobs", "overview"].map(|path| rate(path).unwrap().round())
        };
        pause(60_000);
        for _ in 0..200 {
            channel.publish(Message::to_queue("jobs", b"x"))?;
            pause(50);
        }
        assert_eq!(rates(), [20.0; 2]);
        pause(6000);
        assert_eq!(rates(), [0.0; 2]);
        Ok(())
    });
}

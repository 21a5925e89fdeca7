//! Imports, and changes of permissions and policies, beside running clients and power cuts.

mod operator;

use std::collections::{BTreeMap, VecDeque};

use anyhow::ensure;
use plainsail_amqp::Message;
use serde_json::{Value, json};

use crate::cluster::{millis, random};
use crate::dead_letters::declare;
use crate::json::{Api, black_out, bodies};
use crate::management::*;

/// Larger than a segment, and it takes from `shop` the right to read.
fn definitions() -> Value {
    let names = || (0..20).map(|number| format!("imported-{number}"));
    let queue = |name| json!({"vhost": "new", "name": name});
    let binding = |name| json!({"vhost": "new", "source": "x", "destination": name, "destination_type": "queue"});
    json!({
        "users": [{"name": "clerk", "password_hash": ""}],
        "vhosts": [{"name": "new", "description": "long ".repeat(4000)}],
        "permissions": [{"vhost": "/", "user": "shop", "configure": "", "write": "", "read": ""}],
        "policies": [{"vhost": "new", "name": "p", "pattern": "", "definition": {"max-length": 1}}],
        "exchanges": [{"vhost": "new", "name": "x", "type": "fanout"}],
        "queues": names().map(queue).collect::<Value>(),
        "bindings": names().map(binding).collect::<Value>(),
    })
}

#[test]
fn a_power_cut_leaves_an_import_whole_or_absent() {
    with_broker(0..16, |cluster| {
        add_shop();
        manage("PUT permissions/%2F/shop", json!({"configure": ".*", "write": "", "read": ".*"}));
        let channel = connect_as_shop("%2F")?.channel()?;
        channel.declare_queue("q")?;
        let _consumer = channel.consume("q")?;
        settle();
        let before = get("definitions");

        let import = plainsail::spawn(|| request("test", "POST definitions", definitions()))?;
        cluster.host.await_disk_calls(random().u64(1..10), millis(50))?;
        black_out(cluster, 10);
        let was_answered = import.join()?.is_ok();
        let after = get("definitions");
        manage("POST definitions", definitions());
        let whole = get("definitions");
        ensure!(whole["queues"].as_array().unwrap().len() == 21);
        ensure!(after == whole || (after == before && !was_answered), "it is in part: {after}");
        Ok(())
    });
}

#[test]
fn permissions_apply_at_once_and_last() {
    with_broker(0..4, |cluster| {
        let mut random = random();
        let grant = |read: &str, write: &str| {
            manage(
                "PUT permissions/%2F/shop",
                json!({"configure": "", "write": write, "read": read}),
            )
        };
        add_shop();
        Api::new().call("createqueue", json!({"queue": "q"}));
        for _ in 0..8 {
            grant("^q$", ".*");
            let connection = connect_as_shop("%2F")?;
            let (reader, writer) = (connection.channel()?, connection.channel()?);
            writer.enable_confirms(1)?;
            writer.publish_confirmed(Message::to_queue("q", b"held"))?;
            let consumer = reader.consume("q")?;
            let held = consumer.recv()?.expect("it is not cancelled");

            let (exists, may_read, may_write) = (random.u8(..4) > 0, random.bool(), random.bool());
            let pattern = |may| if may { "^q$|default" } else { "^other$" };
            match exists {
                true => grant(pattern(may_read), pattern(may_write)),
                false => manage("DELETE permissions/%2F/shop", Value::Null),
            };
            settle();
            let expected = |may: bool| if exists { (!may).then_some(403) } else { Some(320) };
            let unroutable = Message::to_queue("nowhere", b"");
            assert_eq!(refusal(writer.publish_confirmed(unroutable)), expected(may_write));
            let acked = reader.ack(held.tag()).and_then(|()| reader.close());
            assert_eq!(refusal(acked), expected(may_read));

            if random.bool() {
                black_out(cluster, 10);
            }
            // What it held is back, unless it could acknowledge it.
            let form = json!({"count": 9, "ackmode": "ack_requeue_false"});
            let left = manage("POST queues/%2F/q/get", form).as_array().unwrap().len();
            assert_eq!(left, usize::from(expected(may_read).is_some()));
            let purged = connect_as_shop("%2F").and_then(|it| it.channel()?.purge_queue("q"));
            assert_eq!(refusal(purged), if exists { expected(may_read) } else { Some(530) });
        }
        Ok(())
    });
}

#[test]
fn the_highest_policy_cuts_a_queue_and_loses_nothing() {
    with_broker(0..4, |cluster| {
        let mut random = random();
        let channel = cluster.connect()?.0.channel()?;
        declare(&channel, &[])?;
        channel.declare_queue("dead")?;
        // The limits of the policies that match, by priority.
        let mut limits = BTreeMap::new();
        let (mut waiting, mut dead) = (VecDeque::new(), Vec::new());
        for step in 0..40 {
            let priority = random.u8(..3);
            let path = format!("policies/%2F/p{priority}");
            match random.u8(..10) {
                0..3 => {
                    let (limit, matches) = (random.usize(..6), random.u8(..4) > 0);
                    let pattern = if matches { "^q$" } else { "^other$" };
                    let policy = json!({"pattern": pattern, "priority": priority, "definition": {"max-length": limit}});
                    manage(&format!("PUT {path}"), policy);
                    limits.remove(&priority);
                    limits.extend(matches.then_some((priority, limit)));
                }
                3 | 4 if limits.remove(&priority).is_some() => {
                    manage(&format!("DELETE {path}"), Value::Null);
                }
                5 => black_out(cluster, 10),
                _ => {
                    Api::new().push("q", json!([step.to_string()]));
                    waiting.push_back(step.to_string());
                }
            }
            let limit = limits.values().next_back().copied().unwrap_or(usize::MAX);
            dead.extend(waiting.drain(..waiting.len().saturating_sub(limit)));
            settle();
            let policy = limits.keys().next_back().map(|priority| format!("p{priority}"));
            let queue = get("queues/%2F/q");
            assert_eq!(
                [&queue["messages"], &queue["policy"]],
                [&json!(waiting.len()), &json!(policy)]
            );
        }
        let api = Api::new();
        for (queue, expected) in [("q", Vec::from(waiting)), ("dead", dead)] {
            let created =
                api.call("createtransaction", json!({"transaction": queue, "pull": [queue]}));
            let pull = json!({"transaction": queue, "token": created["token"], "count": 99});
            assert_eq!(bodies(&api.call("pull", pull)), expected);
        }
        Ok(())
    });
}

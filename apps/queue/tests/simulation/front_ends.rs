//! The same random operations through AMQP, the JSON API and the management API, each in a vhost of its
//! own. Every outcome, and all that is left after it, has to be the same.

use anyhow::Result;
use plainsail_amqp::wire::Value as Field;
use plainsail_amqp::{AckMode, Binding, Error, Message, QueueOptions};
use plainsail_queue::client::types::CreateQueue;
use plainsail_queue::client::{self, Client};
use serde_json::{Value, json};

use crate::cluster::random;
use crate::dead_letters::text;
use crate::detours::table;
use crate::json::black_out;
use crate::management::*;

const VHOSTS: [&str; 3] = ["amqp", "json", "management"];
/// It exists, and the user has no right to it.
const FORBIDDEN: &str = "secret";
/// Is bound to `dead` by the operations, and takes every queue's dead letters.
const EXCHANGE: &str = "amq.fanout";

#[derive(Clone, Copy, Debug)]
enum Operation {
    Declare { limit: u64 },
    Delete,
    Publish(u32),
    Take,
    TakeAndRequeue,
    // The JSON API has none of these, so its vhost gets them over AMQP.
    Reject,
    Purge,
    Bind,
    Unbind,
}

#[derive(Debug, PartialEq)]
enum Outcome {
    Done,
    /// The body, and whether it is redelivered.
    Got(String, bool),
    Missing,
    Forbidden,
    Conflict,
    Full,
}

fn over_amqp(vhost: &str, queue: &str, operation: Operation) -> Result<Outcome> {
    let connection = connect_as_shop(vhost)?;
    let channel = connection.channel()?;
    let take = |settle: &dyn Fn(u64) -> plainsail_amqp::Result<()>| {
        let Some(got) = channel.get(queue, AckMode::Manual)? else { return Ok(Outcome::Done) };
        settle(got.tag())?;
        Ok(Outcome::Got(String::from_utf8_lossy(got.body()).into(), got.redelivered()))
    };
    let done = |()| Outcome::Done;
    let outcome = match operation {
        Operation::Declare { limit } => {
            let limit = ("x-max-length", Field::LongLongInt(limit as i64));
            let arguments = table(&[limit, ("x-overflow", text("reject-publish"))]);
            let options = QueueOptions { arguments, ..Default::default() };
            channel.declare_queue_with(queue, options).map(drop).map(done)
        }
        Operation::Delete => channel.delete_queue(queue).map(drop).map(done),
        Operation::Publish(number) => {
            channel.enable_confirms(1)?;
            let body = number.to_string();
            let sent =
                channel.publish_confirmed(Message::to_queue(queue, body.as_bytes()).mandatory());
            sent.map(|()| channel.take_returned().map_or(Outcome::Done, |_| Outcome::Missing))
        }
        Operation::Take => take(&|tag| channel.ack(tag)),
        Operation::TakeAndRequeue => take(&|tag| channel.reject(tag, true)),
        Operation::Reject => take(&|tag| channel.reject(tag, false)),
        Operation::Purge => channel.purge_queue(queue).map(drop).map(done),
        Operation::Bind => channel.bind(Binding::new(EXCHANGE, "key", queue)).map(done),
        Operation::Unbind => channel.unbind(Binding::new(EXCHANGE, "key", queue)).map(done),
    };
    connection.close()?;
    outcome.or_else(|error| match (&error, error.reply().map(|reply| reply.code)) {
        (Error::Nacked(_), _) => Ok(Outcome::Full),
        (_, Some(403)) => Ok(Outcome::Forbidden),
        (_, Some(404)) => Ok(Outcome::Missing),
        (_, Some(406)) => Ok(Outcome::Conflict),
        _ => Err(error.into()),
    })
}

fn over_json(vhost: &str, queue: &str, operation: Operation) -> Result<Outcome> {
    let client = Client::new(&format!("tcp://shop:secret@broker:15673/{vhost}"))?;
    let take = |commits: bool| {
        client.create_transaction("t", &[], &[queue])?;
        let mut worker = client.take_over("t")?;
        let got = worker.pull(None, 1, Default::default(), false)?.pop();
        if commits {
            worker.commit(Vec::new(), None)?
        } else {
            worker.roll_back()?
        }
        client.drop_transaction("t")?;
        Ok(got.map_or(Outcome::Done, |got| Outcome::Got(got.body.unwrap(), got.redelivered)))
    };
    let done = |()| Outcome::Done;
    let outcome = match operation {
        Operation::Declare { limit } => {
            let call = CreateQueue {
                queue: queue.into(),
                max_messages: Some(limit),
                ..Default::default()
            };
            client.create_queue_with(call).map(drop).map(done)
        }
        Operation::Delete => client.drop_queue(queue).map(done),
        Operation::Publish(number) => client.push(queue, [number.to_string()]).map(done),
        Operation::Take => take(true),
        Operation::TakeAndRequeue => take(false),
        _ => return over_amqp(vhost, queue, operation),
    };
    outcome.or_else(refused)
}

fn over_management(vhost: &str, queue: &str, operation: Operation) -> Result<Outcome> {
    let path = format!("queues/{vhost}/{queue}");
    let binding = format!("bindings/{vhost}/e/{EXCHANGE}/q/{queue}");
    let get = |mode| (format!("POST {path}/get"), json!({"count": 1, "ackmode": mode}));
    let (line, body) = match operation {
        Operation::Declare { limit } => {
            let arguments = json!({"x-max-length": limit, "x-overflow": "reject-publish"});
            (format!("PUT {path}"), json!({"durable": true, "arguments": arguments}))
        }
        Operation::Delete => (format!("DELETE {path}"), Value::Null),
        Operation::Publish(number) => (
            format!("POST exchanges/{vhost}/amq.default/publish"),
            json!({"routing_key": queue, "payload": number.to_string(), "properties": {"delivery_mode": 2}}),
        ),
        Operation::Take => get("ack_requeue_false"),
        Operation::TakeAndRequeue => get("reject_requeue_true"),
        Operation::Reject => get("reject_requeue_false"),
        Operation::Purge => (format!("DELETE {path}/contents"), Value::Null),
        Operation::Bind => (format!("POST {binding}"), json!({"routing_key": "key"})),
        Operation::Unbind => (format!("DELETE {binding}/key"), Value::Null),
    };
    let read = |reply: Value| match reply[0]["payload"].as_str() {
        Some(body) => Outcome::Got(body.into(), reply[0]["redelivered"] == true),
        None if reply["routed"] == false => Outcome::Missing,
        None => Outcome::Done,
    };
    request("shop", &line, body).map(read).or_else(refused)
}

fn refused(error: client::Error) -> Result<Outcome> {
    match error.code() {
        Some("forbidden" | "not_authorised") => Ok(Outcome::Forbidden),
        Some("no_such_queue" | "not_found" | "Object Not Found") => Ok(Outcome::Missing),
        Some("queue_full" | "bad_request") if error.to_string().contains("is full") => {
            Ok(Outcome::Full)
        }
        Some("conflict" | "bad_request") => Ok(Outcome::Conflict),
        _ => Err(error.into()),
    }
}

fn state(vhost: &str) -> [Value; 2] {
    let queues = "name,messages,messages_unacknowledged,messages_waitlisted,arguments,policy";
    [
        get(&format!("queues/{vhost}?columns={queues}")),
        get(&format!("bindings/{vhost}?columns=source,destination,routing_key")),
    ]
}

#[test]
fn every_front_end_gives_the_same_outcome() {
    with_broker(0..3, |cluster| {
        let mut random = random();
        add_shop();
        for vhost in VHOSTS {
            let allowed = format!("^(?!{FORBIDDEN})");
            let grant = json!({"configure": allowed, "write": allowed, "read": allowed});
            let policy =
                json!({"pattern": "^work$", "definition": {"dead-letter-exchange": EXCHANGE}});
            manage(&format!("PUT vhosts/{vhost}"), json!({}));
            manage(&format!("PUT permissions/{vhost}/shop"), grant);
            manage(&format!("PUT policies/{vhost}/p"), policy);
            manage(&format!("PUT queues/{vhost}/{FORBIDDEN}"), json!({"durable": true}));
        }
        for step in 0..80 {
            let queue = random.choice(["work", "work", "work", "dead", "dead", FORBIDDEN]).unwrap();
            let operation = match random.u8(..22) {
                0..4 => Operation::Declare { limit: random.u64(1..3) },
                4 => Operation::Delete,
                5..12 => Operation::Publish(step),
                12 | 13 => Operation::Take,
                14 => Operation::TakeAndRequeue,
                15 | 16 => Operation::Reject,
                17 => Operation::Purge,
                18 | 19 => Operation::Bind,
                // The management API looks for the binding before it asks for the right.
                20 if queue != FORBIDDEN => Operation::Unbind,
                _ => {
                    black_out(cluster, 10);
                    continue;
                }
            };
            let mut seen = Vec::new();
            for (vhost, perform) in VHOSTS.into_iter().zip([over_amqp, over_json, over_management])
            {
                let outcome = match (operation, perform(vhost, queue, operation)?) {
                    // AMQP alone calls it a success to remove what is not there.
                    (Operation::Delete | Operation::Unbind, Outcome::Missing) => Outcome::Done,
                    (_, outcome) => outcome,
                };
                settle();
                seen.push((outcome, state(vhost)));
            }
            assert!(seen[0] == seen[1] && seen[0] == seen[2], "{operation:?} on {queue}: {seen:?}");
        }
        Ok(())
    });
}

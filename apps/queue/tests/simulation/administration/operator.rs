//! An operator's random changes against a model, with power cuts in the middle of them. An answered change
//! lasts, an unanswered one is whole or absent, and what is shown is what is enforced.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use plainsail_amqp::{Message, QueueOptions};
use serde_json::{Value, json};

use crate::cluster::{millis, random};
use crate::json::{Api, black_out};
use crate::management::*;

/// Each is the other's dead-letter queue.
const QUEUES: [&str; 2] = ["left", "right"];
/// The path that shows each limit, and its name.
const LIMITS: [(&str, &str); 3] = [
    ("user-limits/shop", "max-connections"),
    ("user-limits/shop", "max-channels"),
    ("vhost-limits/%2F", "max-queues"),
];

#[derive(Clone, Debug, Default, PartialEq)]
struct State {
    limits: [Option<u64>; 3],
    /// An operator policy's limit on the queue `capped`.
    cap: Option<u64>,
    /// The one key that `shop` may publish with.
    topic: Option<String>,
    is_protected: bool,
    /// Each message's body, and the queue that it last died in.
    queues: [Vec<(String, Option<usize>)>; 2],
}

fn browse(queue: &str) -> Vec<Value> {
    serde_json::from_value(get(&format!("queues/%2F/{queue}/messages?count=999"))).unwrap()
}

impl State {
    fn observe() -> State {
        let message = |seen: Value| {
            let death = &seen["properties"]["headers"]["x-death"][0]["queue"];
            (seen["payload"].as_str().unwrap().into(), QUEUES.iter().position(|it| death == it))
        };
        State {
            limits: LIMITS.map(|(path, name)| get(path)[0]["value"][name].as_u64()),
            cap: get("operator-policies")[0]["definition"]["max-length"].as_u64(),
            topic: get("topic-permissions")[0]["write"].as_str().map(String::from),
            is_protected: get("vhosts/%2F")["protected_from_deletion"] == true,
            queues: QUEUES.map(|queue| browse(queue).into_iter().map(message).collect()),
        }
    }

    /// Makes a random change, and returns the request that should have the same effect.
    fn change(&mut self, step: usize) -> (String, Value) {
        let mut random = random();
        let mut set = |path: String, is_set: bool, body: Value| match is_set && random.bool() {
            true => (false, (format!("DELETE {path}"), Value::Null)),
            false => (true, (format!("PUT {path}"), body)),
        };
        let (kind, number) = (self::random().usize(..14), self::random().u64(..5));
        match kind {
            0..3 => {
                let (path, limit) = (LIMITS[kind], &mut self.limits[kind]);
                let path = format!("{}/{}", path.0, path.1);
                let (is_put, request) = set(path, limit.is_some(), json!({"value": number}));
                *limit = is_put.then_some(number);
                request
            }
            3 => {
                let policy = json!({"pattern": "^capped$", "definition": {"max-length": number}});
                let path = "operator-policies/%2F/cap".into();
                let (is_put, request) = set(path, self.cap.is_some(), policy);
                self.cap = is_put.then_some(number);
                request
            }
            4 => {
                let key = format!("key{}", number % 2);
                let permission = json!({"exchange": "amq.topic", "write": key, "read": ""});
                let path = "topic-permissions/%2F/shop".into();
                let (is_put, request) = set(path, self.topic.is_some(), permission);
                self.topic = is_put.then_some(key);
                request
            }
            5 => {
                self.is_protected ^= true;
                let method = if self.is_protected { "POST" } else { "DELETE" };
                (format!("{method} vhosts/%2F/deletion/protection"), Value::Null)
            }
            _ => self.change_messages(step),
        }
    }

    fn change_messages(&mut self, step: usize) -> (String, Value) {
        let mut random = random();
        let from = random.usize(..2);
        let (to, path) = (1 - from, format!("POST queues/%2F/{}", QUEUES[from]));
        let [source, target] = self.queues.get_disjoint_mut([from, to]).unwrap();
        if source.len() < 3 || random.u8(..4) == 0 {
            // Several make a batch that is larger than a segment.
            let body = format!("{step:<6000}");
            source.push((body.clone(), None));
            let form = json!({"routing_key": QUEUES[from], "payload": body, "properties": {"delivery_mode": 2}});
            return ("POST exchanges/%2F/amq.default/publish".into(), form);
        }
        let seen = browse(QUEUES[from]);
        let ids: BTreeMap<_, _> =
            seen.iter().map(|it| (it["payload"].as_str(), &it["id"])).collect();
        let (one, count) = (random.usize(..source.len()), random.usize(1..4));
        let mut choose = |source: &mut Vec<(String, Option<usize>)>| {
            let first = source[one].0.clone();
            let chosen: Vec<_> =
                source.extract_if(.., |it| it.0 == first || random.bool()).collect();
            (chosen.iter().map(|it| ids[&Some(&*it.0)].clone()).collect::<Value>(), chosen)
        };
        match self::random().u8(..7) {
            0 => (format!("{path}/delete"), json!({"ids": choose(source).0})),
            1 => {
                let (ids, chosen) = choose(source);
                target.extend(chosen);
                (format!("{path}/move"), json!({"to": QUEUES[to], "ids": ids}))
            }
            2 => {
                target.extend(source.drain(..count));
                (format!("{path}/move"), json!({"to": QUEUES[to], "count": count}))
            }
            3 | 4 => {
                target.push((source.remove(0).0, Some(from)));
                (format!("{path}/get"), json!({"count": 1, "ackmode": "reject_requeue_false"}))
            }
            _ => {
                target.extend(source.extract_if(.., |it| it.1 == Some(to)).take(count));
                (format!("{path}/redrive"), json!({"count": count}))
            }
        }
    }

    fn check_enforcement(&self) -> Result<()> {
        let [connections, channels, queues] = self.limits;
        let reached =
            |limit: Option<u64>, count, code| limit.filter(|&it| count >= it).map(|_| code);
        Api::new().push("capped", json!(vec![""; 5]));
        let depth = get("queues/%2F/capped")["messages"].as_u64();
        ensure!(depth == self.cap.or(Some(5)), "{depth:?} messages");
        manage("DELETE queues/%2F/capped/contents", Value::Null);
        ensure!(!self.is_protected || request("test", "DELETE vhosts/%2F", Value::Null).is_err());

        let open: Vec<_> = (0..2).map(|_| connect_as_shop("%2F")).collect();
        let mut usable = Vec::new();
        for (count, connection) in (0..).zip(open) {
            let expected = reached(connections, count, 530);
            ensure!(refusal(connection.map(|it| usable.push(it))) == expected);
        }
        let Some(connection) = usable.first() else { return Ok(()) };
        let mut opened = Vec::new();
        for count in 0..2 {
            let expected = reached(channels, count, 530);
            ensure!(refusal(connection.channel().map(|it| opened.push(it))) == expected);
            if expected.is_some() {
                return Ok(());
            }
        }
        let declared = opened[0].declare_queue_with("", QueueOptions::temporary());
        ensure!(refusal(declared) == reached(queues, 3, 406));
        opened[1].enable_confirms(1)?;
        let published = opened[1].publish_confirmed(Message::new("amq.topic", "key0", b""));
        ensure!(refusal(published) == self.topic.as_ref().filter(|it| *it != "key0").map(|_| 403));
        Ok(())
    }
}

#[test]
fn an_operators_changes_are_atomic_and_last() {
    with_broker(0..6, |cluster| {
        add_shop();
        manage("PUT permissions/%2F/shop", json!({"configure": ".*", "write": ".*", "read": ".*"}));
        manage("PUT queues/%2F/capped", json!({"durable": true}));
        for (queue, other) in QUEUES.into_iter().zip(QUEUES.into_iter().rev()) {
            let onward = json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": other});
            manage(
                &format!("PUT queues/%2F/{queue}"),
                json!({"durable": true, "arguments": onward}),
            );
        }
        let mut state = State::default();
        for step in 0..50 {
            let before = state.clone();
            let (line, body) = state.change(step);
            let what = format!("step {step}, {line},");
            let change = plainsail::spawn(move || request("test", &line, body))?;
            let is_cut = random().u8(..4) == 0;
            if is_cut {
                cluster.host.await_disk_calls(random().u64(1..5), millis(20))?;
                black_out(cluster, 10);
            }
            let answer = change.join()?;
            ensure!(answer.is_ok() || is_cut, "{what}: {answer:?}");
            settle();
            let seen = State::observe();
            ensure!(seen == state || (seen == before && answer.is_err()), "{what} has gone wrong");
            state = seen;
            if is_cut || state.queues == before.queues {
                state.check_enforcement()?;
                settle();
            }
        }
        Ok(())
    });
}

//! Numbered messages go from a work queue into a stream, and from there into two more work queues, while
//! everything goes wrong. Each has to take effect exactly once.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::rc::Rc;

use anyhow::{Result, ensure};
use plainsail::sim::{self, DiskFaults, Host};
use plainsail::time;
use plainsail_queue::client::{Message, Received, Round};
use serde_json::{Value, json};

use crate::cluster::{Cluster, millis, random};
use crate::json::{Api, bodies, pause, typed_client};
use crate::nemesis::Nemesis;

/// A transaction, its source and its target. Its mark counts the messages that it has moved.
type Stage = (&'static str, &'static str, &'static str);
const STAGES: [Stage; 4] =
    [("in-1", "in", "log"), ("in-2", "in", "log"), ("to-a", "log", "a"), ("to-b", "log", "b")];
const MESSAGES: u64 = 60;

#[test]
fn every_message_takes_effect_exactly_once() {
    crate::log_if_asked();
    sim::check(0..60, run);
}

fn run() -> Result<()> {
    let mut random = random();
    let cluster = Cluster::new(16 << random.u32(10..13), 16 << random.u32(10..16));
    cluster.start();
    let rage = |clients| {
        let nemesis = Nemesis { cluster: &cluster, clients, calm_disk: DiskFaults::default() };
        Ok(nemesis.rage_with_a_steady_clock(random.usize(3..12))?)
    };
    run_under(MESSAGES, rage, || cluster.host.lose_power())
}

/// `rage` gets the clients' host, and `black_out` comes before the last look.
pub fn run_under(
    messages: u64,
    rage: impl FnOnce(Host) -> Result<()>,
    black_out: impl FnOnce(),
) -> Result<()> {
    let (api, mut random) = (Api::new(), random());
    for (queue, kind) in [("in", "work"), ("log", "stream"), ("a", "work"), ("b", "work")] {
        api.call("createqueue", json!({"queue": queue, "kind": kind}));
        api.call("createtransaction", json!({"transaction": queue, "pull": [queue]}));
    }
    let clients = Host::new("clients");
    for stage @ (name, source, target) in STAGES {
        let timeout_ms = random.u64(300..3000);
        api.call(
            "createtransaction",
            json!({"transaction": name, "pull": [source], "push": [target], "timeout_ms": timeout_ms}),
        );
        // Two workers on one transaction keep taking it from each other.
        for _ in 0..random.usize(1..3) {
            let work = if random.bool() { work_typed } else { work_raw };
            clients.spawn(move || {
                loop {
                    let ended = work(stage);
                    log::debug!("{name}: {ended:?}");
                    pause(crate::cluster::random().u64(50..800));
                }
            })?;
        }
    }
    let producer = clients.spawn(move || produce(messages))?;

    rage(clients)?;
    time::timeout(millis(120_000), || producer.join()).expect("every push is answered");
    let deadline = time::now() + millis(120_000);
    while ["a", "b"].iter().any(|end| api.queue(end)["messages"].as_u64() < Some(messages)) {
        let state = || (api.call("queryqueue", json!({})), api.call("querytransaction", json!({})));
        ensure!(time::now() < deadline, "messages are lost or stuck: {:?}", state());
        pause(250);
    }
    // Time for anything that would arrive a second time.
    pause(1500);
    clients.crash();
    black_out();
    compare(&Api::new(), messages)
}

fn compare(api: &Api, messages: u64) -> Result<()> {
    let moved = STAGES.map(|(name, ..)| {
        api.call("rollback", json!({"transaction": name}))["mark"].as_u64().unwrap_or(0)
    });
    ensure!([moved[0] + moved[1], moved[2], moved[3]] == [messages; 3], "the marks are {moved:?}");
    let log = drain(api, "log");
    let mut numbers: Vec<u64> = log.iter().map(|body| body.trim().parse().unwrap()).collect();
    numbers.sort_unstable();
    ensure!(numbers.iter().copied().eq(0..messages), "the stream has {numbers:?}");
    ensure!(
        drain(api, "a") == log && drain(api, "b") == log,
        "a reader's output is not the stream"
    );
    ensure!(drain(api, "in").is_empty(), "a message came back");
    ensure!(["in", "log"].iter().all(|queue| api.queue(queue)["delayed"] == 0));
    Ok(())
}

/// A cluster's leader may find damage only now. Its pull then stops short, and it hands over.
fn drain(api: &Api, transaction: &str) -> Vec<String> {
    let (mut all, mut refusals) = (Vec::new(), 0);
    loop {
        let step = api.call("rollback", json!({"transaction": transaction}));
        let pull = json!({"transaction": transaction, "token": step["token"], "count": 10_000});
        let pulled = api.outcome("pull", pull);
        if pulled == "unreadable" && refusals < 20 {
            refusals += 1;
            pause(200);
        } else if bodies(&pulled).is_empty() {
            return all;
        } else {
            api.call("commit", json!({"transaction": transaction, "token": pulled["token"]}));
            all.extend(bodies(&pulled));
        }
    }
}

fn produce(messages: u64) {
    let (client, mut random) = (typed_client(), random());
    for first in (0..messages).step_by(3) {
        let batch = [first, first + 1, first + 2].map(|number| Message {
            id: Some(number.to_string()),
            delay_ms: random.bool().then(|| random.u64(..700)),
            ..format!("{number}{}", " ".repeat(random.usize(..1500))).into()
        });
        while time::timeout(millis(1000), || client.push("in", batch.clone())).is_err()
            || random.u8(..5) == 0
        {
            pause(30);
        }
        pause(random.u64(..200));
    }
}

fn onward(body: &str, target: &str) -> Message {
    let mut random = random();
    let may_overtake = target == "log" && random.bool();
    Message { delay_ms: may_overtake.then(|| random.u64(..400)), ..body.into() }
}

/// Works until it is locked out.
fn work_typed((name, _, target): Stage) -> Result<()> {
    let (mut worker, mut random) = (typed_client().take_over(name)?, random());
    loop {
        // Short limits leave calls unanswered at every step of a round.
        let limit = millis(if random.u8(..4) == 0 { random.u64(1..12) } else { 1500 });
        let (count, stays) = (random.u64(1..6), random.bool());
        let mut pass_on =
            |round: &mut Round<'_>, pulled: Vec<Received>| -> Result<ControlFlow<()>> {
                for message in &pulled {
                    round.push(target, onward(message.body.as_ref().unwrap(), target))?;
                }
                if !pulled.is_empty() {
                    round.set_mark(round.last_mark().as_u64().unwrap_or(0) + pulled.len() as u64);
                }
                ensure!(random.u8(..8) > 0, "a change of mind");
                Ok(ControlFlow::Continue(()))
            };
        let outcome = time::timeout(limit, || match stays {
            true => worker.rounds(count, millis(600), pass_on),
            false => worker.round(|round| {
                let pulled = round.pull(count, millis(600))?;
                pass_on(round, pulled).map(drop)
            }),
        });
        if let Err(error) = outcome {
            let refusal = error.downcast_ref::<plainsail_queue::client::Error>();
            if refusal.and_then(|refusal| refusal.code()) == Some("stale_token") {
                return Err(error);
            }
            pause(20);
        }
    }
}

/// Works until it is refused.
fn work_raw((name, _, target): Stage) -> Result<()> {
    let (api, mut random) = (Api::new(), random());
    let takeover = json!({"transaction": name, "request_id": random.u64(..).to_string()});
    let pull = |random: &mut fastrand::Rng| json!({"count": random.u64(1..5), "wait_ms": 500});
    let mut step = call_with_echoes(&api, "rollback", takeover)?;
    loop {
        let (mut token, mut moved) = (step["token"].take(), step["mark"].as_u64().unwrap_or(0));
        let mut call = |path, mut body: Value| {
            (body["transaction"], body["token"]) = (name.into(), token.take());
            call_with_echoes(&api, path, body).inspect(|reply| token = reply["token"].clone())
        };
        let mut last_pushes = Vec::new();
        for pulls_left in (0..random.u8(1..3)).rev() {
            let pulled = match step["messages"].is_null() {
                true => bodies(&call("pull", pull(&mut random))?),
                false => bodies(&step.take()),
            };
            moved += pulled.len() as u64;
            let messages: Vec<_> = pulled.iter().map(|body| onward(body, target)).collect();
            let batch = json!({"queue": target, "messages": messages});
            if !pulled.is_empty() && (pulls_left > 0 || random.bool()) {
                call("push", batch)?;
            } else if !pulled.is_empty() {
                last_pushes.push(batch);
            }
        }
        step = match random.u8(..12) {
            0 => call("rollback", json!({}))?,
            1 => anyhow::bail!("it dies with its round open"),
            2..7 => call(
                "commit",
                json!({"push": last_pushes, "mark": moved, "pull": pull(&mut random)}),
            )?,
            _ => call("commit", json!({"push": last_pushes, "mark": moved}))?,
        };
    }
}

/// Also sends copies, now or much later. All that succeed have to get one and the same reply.
fn call_with_echoes(api: &Api, path: &'static str, body: Value) -> Result<Value> {
    let (api, first_reply, mut random) = (api.clone(), Rc::new(RefCell::new(None)), random());
    let send = move || -> Result<Value> {
        let reply = api.try_call(path, &body, 400)?;
        // The server remembers only the last few takeovers.
        if body.get("request_id").is_none() {
            assert_eq!(*first_reply.borrow_mut().get_or_insert(reply.clone()), reply, "{body}");
        }
        Ok(reply)
    };
    while random.u8(..3) == 0 {
        let (send, delay_ms) = (send.clone(), random.u64(..2000) >> random.u32(..12));
        plainsail::Builder::new().spawn_local(move || {
            pause(delay_ms);
            drop(send());
        })?;
    }
    send()
}

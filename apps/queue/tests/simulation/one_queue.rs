//! Random operations on one queue with random rules, over AMQP and in a named transaction, each compared
//! with a plain list.
//!
//! The host sleeps until whole hours, and every TTL ends on a half hour, so what has expired is never in
//! doubt.

use std::cmp::Reverse;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use plainsail::{sim, time};
use plainsail_amqp::wire::{BasicProperties, Value};
use plainsail_amqp::{AckMode, Channel, Connection, Message, Properties};
use serde_json::json;

use crate::cluster::{Cluster, random};
use crate::dead_letters::{declare, depth, text};
use crate::json::{Api, bodies, pause};

const STEPS: usize = 150;
const HOUR_MS: u64 = 3_600_000;

#[derive(Debug)]
struct Rules {
    /// Its order is not modelled, so it drops nothing for its length.
    is_quorum: bool,
    max_priority: Option<u8>,
    ttl_hours: Option<u64>,
    max_length: Option<usize>,
    max_bytes: Option<usize>,
    refuses: bool,
    delivery_limit: Option<u32>,
}

#[derive(Debug)]
struct Entry {
    /// Its number, padded.
    body: String,
    priority: u8,
    last_hour: Option<u64>,
    is_durable: bool,
    was_delivered: bool,
    returns: u32,
}

struct Run {
    random: fastrand::Rng,
    cluster: Rc<Cluster>,
    api: Api,
    client: (Connection, Channel),
    token: serde_json::Value,
    rules: Rules,
    began: Instant,
    suspended: Duration,
    hour: u64,
    published: u32,
    ready: Vec<Entry>,
    unacked: Vec<(u64, Entry)>,
    pulled: Vec<Entry>,
    dead: Vec<(String, Value)>,
}

impl Rules {
    fn choose(random: &mut fastrand::Rng) -> Rules {
        let is_quorum = random.u8(..4) == 0;
        let mut perhaps = |applies: bool, range: std::ops::Range<usize>| {
            (applies && random.bool()).then(|| random.usize(range))
        };
        Rules {
            is_quorum,
            max_priority: perhaps(!is_quorum, 1..4).map(|most| most as u8),
            ttl_hours: perhaps(true, 1..4).map(|hours| hours as u64),
            max_length: perhaps(!is_quorum, 2..20),
            max_bytes: perhaps(!is_quorum, 2000..20_000),
            refuses: perhaps(!is_quorum, 0..1).is_some(),
            delivery_limit: perhaps(is_quorum, 0..3).map(|most| most as u32),
        }
    }

    fn arguments(&self) -> Vec<(&'static str, Value)> {
        let limit = self.delivery_limit.map_or(-1, i64::from);
        let numbers = [
            ("x-max-priority", self.max_priority.map(i64::from)),
            ("x-message-ttl", self.ttl_hours.map(|hours| ttl_ms(hours) as i64)),
            ("x-max-length", self.max_length.map(|most| most as i64)),
            ("x-max-length-bytes", self.max_bytes.map(|most| most as i64)),
            ("x-delivery-limit", self.is_quorum.then_some(limit)),
        ];
        let numbers = numbers.map(|(name, number)| Some((name, Value::LongLongInt(number?))));
        let texts = [
            self.is_quorum.then(|| ("x-queue-type", text("quorum"))),
            self.refuses.then(|| ("x-overflow", text("reject-publish-dlx"))),
        ];
        numbers.into_iter().chain(texts).flatten().collect()
    }

    fn is_exceeded_by(&self, entries: &[Entry]) -> bool {
        let bytes: usize = entries.iter().map(|entry| entry.body.len()).sum();
        self.max_length.is_some_and(|most| entries.len() > most)
            || self.max_bytes.is_some_and(|most| bytes > most)
    }
}

fn ttl_ms(hours: u64) -> u64 {
    hours * HOUR_MS + HOUR_MS / 2
}

fn connect(cluster: &Cluster) -> Result<(Connection, Channel)> {
    let connection = cluster.connect()?.0;
    let channel = connection.channel()?;
    channel.enable_confirms(1)?;
    Ok((connection, channel))
}

impl Run {
    fn start() -> Result<Run> {
        let mut random = random();
        let cluster = Cluster::new(16 << 10, 1 << random.u32(14..20));
        cluster.start();
        let (api, client, rules) = (Api::new(), connect(&cluster)?, Rules::choose(&mut random));
        declare(&client.1, &rules.arguments())?;
        client.1.declare_queue("dead")?;
        client.1.declare_queue("fence")?;
        let definition = json!({"transaction": "t", "pull": ["q"], "timeout_ms": HOUR_MS});
        api.call("createtransaction", definition);
        let token = api.call("rollback", json!({"transaction": "t"}))["token"].take();
        let (hour, published, ready, unacked, pulled, dead) = Default::default();
        Ok(Run {
            random,
            cluster,
            api,
            client,
            token,
            rules,
            began: time::now(),
            suspended: Duration::ZERO,
            hour,
            published,
            ready,
            unacked,
            pulled,
            dead,
        })
    }

    fn step(&mut self) -> Result<()> {
        match self.random.u8(..100) {
            0..45 => self.publish()?,
            45..63 => self.get()?,
            63..80 if !self.unacked.is_empty() => {
                let (index, verdict) =
                    (self.random.usize(..self.unacked.len()), self.random.u8(..5));
                self.settle(index, verdict)?;
            }
            80..86 => self.pull()?,
            86..91 => self.end_round(),
            91..95 => self.pass_an_hour(),
            95 => {
                ensure!(self.client.1.purge_queue("q")? as usize == self.ready.len());
                self.ready.clear();
            }
            96.. => self.restart()?,
            _ => {}
        }
        self.compare()
    }

    fn pass_an_hour(&mut self) {
        self.hour += 1;
        let hour = Duration::from_millis(self.hour * HOUR_MS);
        let elapsed = time::now() - self.began + self.suspended;
        self.cluster.host.suspend(hour - elapsed);
        self.suspended += hour - elapsed;
        pause(1100);
    }

    fn publish(&mut self) -> Result<()> {
        self.published += 1;
        let (random, rules) = (&mut self.random, &self.rules);
        let body = format!("{:04}{}", self.published, ".".repeat(random.usize(..1500)));
        let (priority, is_persistent) = (random.u8(..7), random.u8(..3) > 0);
        let own_hours = random.bool().then(|| random.u64(..5));
        let mut properties = BasicProperties::default()
            .with_priority(priority)
            .with_delivery_mode(1 + u8::from(is_persistent));
        if let Some(hours) = own_hours {
            properties = properties.with_expiration(ttl_ms(hours).to_string().into());
        }
        let properties = Properties::new(&properties)?;
        let message = Message::to_queue("q", body.as_bytes()).properties(&properties);
        let is_taken = self.client.1.publish_confirmed(message).is_ok();
        self.ready.push(Entry {
            body,
            priority: priority.min(rules.max_priority.unwrap_or(0)),
            last_hour: own_hours.into_iter().chain(rules.ttl_hours).min().map(|it| self.hour + it),
            is_durable: is_persistent || rules.is_quorum,
            was_delivered: false,
            returns: 0,
        });
        ensure!(is_taken != (rules.refuses && rules.is_exceeded_by(&self.ready)));
        if !is_taken {
            self.dead.extend(self.ready.pop().map(|entry| (entry.body, text("maxlen"))));
        }
        Ok(())
    }

    /// The broker has handed this out.
    fn take(&mut self, body: &[u8], redelivered: bool) -> Result<Entry> {
        let index = self.ready.iter().position(|entry| entry.body.as_bytes() == body);
        let index = index.context("it is not in the queue")?;
        ensure!(index == 0 || self.rules.is_quorum, "it came {index} places early");
        let entry = self.ready.remove(index);
        ensure!(redelivered || !entry.was_delivered, "a redelivery is not flagged");
        Ok(Entry { was_delivered: true, ..entry })
    }

    fn get(&mut self) -> Result<()> {
        let Some(delivery) = self.client.1.get("q", AckMode::Manual)? else {
            ensure!(self.ready.is_empty(), "a get found nothing");
            return Ok(());
        };
        let entry = self.take(delivery.body(), delivery.redelivered())?;
        self.unacked.push((delivery.tag(), entry));
        Ok(())
    }

    fn settle(&mut self, index: usize, verdict: u8) -> Result<()> {
        let (tag, entry) = self.unacked.remove(index);
        if verdict == 0 {
            return Ok(self.client.1.ack(tag)?);
        }
        self.client.1.reject(tag, verdict > 1)?;
        match verdict {
            1 => self.dead.push((entry.body, text("rejected"))),
            _ => self.requeue(entry),
        }
        Ok(())
    }

    fn requeue(&mut self, mut entry: Entry) {
        entry.returns += 1;
        match self.rules.delivery_limit.is_some_and(|most| entry.returns > most) {
            true => self.dead.push((entry.body, text("delivery_limit"))),
            false => self.ready.push(entry),
        }
    }

    fn pull(&mut self) -> Result<()> {
        let count = self.random.usize(1..5);
        let mut reply =
            self.api.call("pull", json!({"transaction": "t", "token": self.token, "count": count}));
        self.token = reply["token"].take();
        ensure!(bodies(&reply).len() == count.min(self.ready.len()));
        for (index, body) in bodies(&reply).iter().enumerate() {
            let entry =
                self.take(body.as_bytes(), reply["messages"][index]["redelivered"] == true)?;
            self.pulled.push(entry);
        }
        Ok(())
    }

    fn end_round(&mut self) {
        let ending = if self.random.bool() { "commit" } else { "rollback" };
        let call = json!({"transaction": "t", "token": self.token});
        self.token = self.api.call(ending, call)["token"].take();
        let pulled = std::mem::take(&mut self.pulled);
        if ending == "rollback" {
            pulled.into_iter().for_each(|entry| self.requeue(entry));
        }
    }

    fn restart(&mut self) -> Result<()> {
        let is_clean = self.random.bool();
        // Whether a clean stop counts as giving them back is left open.
        while is_clean && !self.unacked.is_empty() {
            self.settle(0, 2)?;
            self.compare()?;
        }
        // A confirm shows that all before it is on disk. The first has the broker store its clock, without
        // which a start would doubt the last hour for a minute.
        for _ in 0..2 {
            self.client.1.publish_confirmed(Message::to_queue("fence", b""))?;
        }
        self.cluster.stop(is_clean);
        self.cluster.start();
        self.client = connect(&self.cluster)?;
        self.ready.extend(self.unacked.drain(..).map(|(_, entry)| entry));
        self.ready.retain(|entry| entry.is_durable);
        self.pulled.retain(|entry| entry.is_durable);
        pause(1000);
        Ok(())
    }

    fn compare(&mut self) -> Result<()> {
        self.ready.sort_by_key(|entry| (Reverse(entry.priority), entry.body[..4].to_owned()));
        let has_expired = |entry: &mut Entry| entry.last_hour.is_some_and(|last| last < self.hour);
        let expired = self.ready.extract_if(.., has_expired);
        self.dead.extend(expired.map(|entry| (entry.body, text("expired"))));
        while !self.rules.refuses && self.rules.is_exceeded_by(&self.ready) {
            self.dead.push((self.ready.remove(0).body, text("maxlen")));
        }

        pause(500);
        while let Some(letter) = self.client.1.get("dead", AckMode::Automatic)? {
            let headers = letter.properties()?.headers().clone().context("it has no headers")?;
            let reason = headers.inner()["x-first-death-reason"].clone();
            let death = (String::from_utf8(letter.body().into())?, reason);
            let index = self.dead.iter().position(|expected| *expected == death);
            self.dead.remove(index.with_context(|| format!("{:.4} died: {:?}", death.0, death.1))?);
        }
        ensure!(self.dead.is_empty(), "{:.4} lives: {:?}", self.dead[0].0, self.dead[0].1);
        ensure!(depth(&self.client.1, "q")? as usize == self.ready.len());
        Ok(())
    }
}

#[test]
fn a_queue_with_any_rules_agrees_with_a_list() {
    crate::log_if_asked();
    sim::check(0..48, || {
        let mut run = Run::start()?;
        for step in 0..STEPS {
            run.step().with_context(|| format!("step {step} with {:?}", run.rules))?;
        }
        anyhow::Ok(())
    });
}

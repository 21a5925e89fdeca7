//! What a bystander waits through while one client has a large job done.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use plainsail::http::Method;
use plainsail::time;
use plainsail_amqp::{Channel, Message};
use plainsail_benches::amqp::as_client;
use plainsail_benches::broker::Setup;
use plainsail_benches::stats::median;
use plainsail_queue_client::Client;
use serde_json::{Value, json};

use crate::brokers::{Brokers, Target};
use crate::bystander::Bystander;
use crate::table::Pace;

const SIZES: [usize; 2] = [10_000, 100_000];
const BODY: [u8; 256] = [7; _];
/// For what the broker goes on doing once it has answered.
const AFTERMATH: Duration = Duration::from_millis(500);

/// It prepares a new broker, and returns what the bystander had to bear.
type Job = fn(&Scene) -> Result<Duration>;

const JOBS: [(&str, Job); 9] = [
    ("Commit N publishes", commit_publishes),
    ("Commit N rejections, with dead letters", commit_rejections),
    ("Publish 30 messages to N queues", fan_out),
    ("Import N queues", |it| it.measure(|| it.import(&it.queues("/")))),
    ("Import 100 policies for N queues", import_policies),
    ("Delete a queue with N bindings", |it| delete_bound(it, "queues/%2F/q")),
    ("Delete an exchange with N bindings", |it| delete_bound(it, "exchanges/%2F/x")),
    ("Delete a vhost with N queues", delete_vhost),
    ("List N queues", list_queues),
];

struct Scene {
    target: Target,
    client: Client,
    size: usize,
}

impl Scene {
    fn measure(&self, job: impl FnOnce() -> Result<()>) -> Result<Duration> {
        time::sleep(AFTERMATH)?;
        let bystander = Bystander::start(&self.target);
        time::sleep(AFTERMATH / 5)?;
        let done = job().and_then(|()| Ok(time::sleep(AFTERMATH)?));
        done.and(bystander.stop())
    }

    fn call(&self, method: Method, path: &str) -> Result<()> {
        Ok(self.client.manage(method, path, b"").map(drop)?)
    }

    fn import(&self, file: &Value) -> Result<()> {
        Ok(self
            .client
            .manage(Method::POST, "definitions", file.to_string().as_bytes())
            .map(drop)?)
    }

    fn queues(&self, vhost: &str) -> Value {
        let queues = (0..self.size).map(|number| queue(vhost, &format!("q{number}"), json!({})));
        json!({"vhosts": [{"name": vhost}], "queues": Vec::from_iter(queues)})
    }

    fn fill(&self, channel: &Channel) -> Result<()> {
        (0..self.size)
            .try_for_each(|_| Ok(channel.publish(Message::to_queue("q", &BODY)).map(drop)?))
    }
}

fn queue(vhost: &str, name: &str, arguments: Value) -> Value {
    json!({"vhost": vhost, "name": name, "durable": true, "arguments": arguments})
}

fn binding(source: &str, key: &str, queue: &str) -> Value {
    json!({"vhost": "/", "source": source, "routing_key": key, "destination_type": "queue", "destination": queue})
}

fn commit_publishes(scene: &Scene) -> Result<Duration> {
    let channel = scene.target.channel()?;
    channel.declare_queue("q")?;
    channel.tx_select()?;
    scene.fill(&channel)?;
    scene.measure(|| Ok(channel.tx_commit()?))
}

fn commit_rejections(scene: &Scene) -> Result<Duration> {
    let to_dead = json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"});
    scene.import(&json!({"queues": [queue("/", "q", to_dead), queue("/", "dead", json!({}))]}))?;
    let channel = scene.target.channel()?;
    scene.fill(&channel)?;
    channel.tx_select()?;
    let deliveries = channel.consume("q")?;
    (0..scene.size)
        .try_for_each(|_| deliveries.recv()?.context("a message is missing").map(drop))?;
    let waited = scene.measure(|| {
        channel.nack_through(scene.size as u64, false)?;
        Ok(channel.tx_commit()?)
    })?;
    let dead = scene.client.queues(Some("dead"))?[0].messages;
    ensure!(dead == scene.size as u64, "there are {dead} dead letters");
    Ok(waited)
}

fn fan_out(scene: &Scene) -> Result<Duration> {
    let mut file = scene.queues("/");
    file["bindings"] =
        (0..scene.size).map(|it| binding("amq.fanout", "", &format!("q{it}"))).collect();
    scene.import(&file)?;
    let channel = scene.target.channel()?;
    channel.enable_confirms(30)?;
    scene.measure(|| {
        (0..30)
            .try_for_each(|_| channel.publish(Message::new("amq.fanout", "", &BODY)).map(drop))?;
        Ok(channel.wait_for_confirms()?)
    })
}

fn import_policies(scene: &Scene) -> Result<Duration> {
    scene.import(&scene.queues("/"))?;
    let policy = |number| json!({"vhost": "/", "name": format!("p{number}"), "pattern": format!("^q{number}"), "definition": {"max-length": 5}});
    scene.measure(|| scene.import(&json!({"policies": Vec::from_iter((0..100).map(policy))})))
}

fn delete_bound(scene: &Scene, path: &str) -> Result<Duration> {
    let bindings = (0..scene.size).map(|number| binding("x", &format!("key.{number}"), "q"));
    scene.import(&json!({
        "exchanges": [{"vhost": "/", "name": "x", "type": "topic", "durable": true}],
        "queues": [queue("/", "q", json!({}))],
        "bindings": Vec::from_iter(bindings),
    }))?;
    scene.measure(|| scene.call(Method::DELETE, path))
}

fn delete_vhost(scene: &Scene) -> Result<Duration> {
    scene.import(&scene.queues("v"))?;
    scene.measure(|| scene.call(Method::DELETE, "vhosts/v"))
}

fn list_queues(scene: &Scene) -> Result<Duration> {
    scene.import(&scene.queues("/"))?;
    scene.measure(|| scene.call(Method::GET, "queues?columns=name"))
}

pub fn compare(setup: &Setup, pace: Pace, _: bool) -> Result<String> {
    let mut table = format!(
        "Medians of {} runs.\n\n| Job | N = 10,000 | N = 100,000 |\n|---|--:|--:|\n",
        pace.rounds
    );
    for (name, job) in JOBS {
        table += &format!("| {name} |");
        for size in SIZES {
            let millis = (0..pace.rounds).map(|_| Ok(run(setup, job, size)?.as_secs_f64() * 1e3));
            let millis = millis.collect::<Result<Vec<_>>>().context(name)?;
            table += &format!(" {:.0} ms |", median(&millis));
        }
        table += "\n";
    }
    Ok(table)
}

fn run(setup: &Setup, job: Job, size: usize) -> Result<Duration> {
    let brokers = Brokers::start(setup, false)?;
    let (target, url) =
        (brokers.targets[0].clone(), format!("http://guest:guest@{}", brokers.http));
    as_client(move || job(&Scene { target, client: Client::new(&url)?, size }))
}

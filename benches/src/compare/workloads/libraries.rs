//! Client libraries with their defaults. Each passes one message round through its queue.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use plainsail_amqp::Message;

use super::flow::{Flow, queue_name};
use super::{Meter, Run, WARM_UP};
use crate::table::Sample;

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/clients");
/// The tests pin amqplib's version.
const AMQPLIB: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../apps/queue/tests/clients/libraries/amqplib");

pub fn pika(run: Run) -> Result<Sample> {
    let mut python = Command::new("python3");
    python.arg(format!("{CLIENTS}/pika_worker.py"));
    measure(python, run)
}

pub fn amqplib(run: Run) -> Result<Sample> {
    let modules = format!("{AMQPLIB}/node_modules");
    if !std::fs::exists(&modules)? {
        let mut npm = Command::new("npm");
        npm.args(["ci", "--silent", "--omit=dev"]).current_dir(AMQPLIB);
        ensure!(npm.status()?.success(), "amqplib could not be installed");
    }
    let mut node = Command::new("node");
    node.arg(format!("{CLIENTS}/amqplib-worker.cjs")).env("NODE_PATH", modules);
    measure(node, run)
}

fn measure(mut worker: Command, run: Run) -> Result<Sample> {
    Flow::default().in_its_queues(run, move |flow, run| {
        let (channel, queue) = (run.target.channel()?, queue_name(0));
        channel.enable_confirms(1)?;
        channel.publish_confirmed(Message::to_queue(&queue, &vec![7; flow.body_bytes]))?;
        worker.arg(format!("amqp://guest:guest@{}", run.target.address)).arg(queue);
        worker.args([WARM_UP, run.duration].map(|time| time.as_secs_f64().to_string()));
        plainsail::blocking(|| {
            let mut child = worker.stdout(Stdio::piped()).spawn()?;
            let mut lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
            let mut count = || Ok(lines.next().context("the worker failed")??.parse::<u64>()?);
            let sample = count().and_then(|_| Meter::start(&run.target)?.stop(count()?));
            child.wait()?;
            sample
        })?
    })
}

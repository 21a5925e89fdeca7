//! Compares transactions: over AMQP on Plainsail and RabbitMQ, and over Plainsail's JSON API.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use plainsail::time;
use plainsail_amqp::{Channel, Message};
use plainsail_benches::amqp::{as_client, connect};
use plainsail_benches::cores::{self, Plan};
use plainsail_benches::process::cpu_time;
use plainsail_queue_client::Client;

use crate::bare;
use crate::brokers::{Brokers, Target};
use crate::table::{Contender, Pace, Sample, Table};

const WORKERS: usize = 32;
const MANY_WORKERS: usize = 256;
/// Half of the workers move messages one way, and half the other, so the supply never ends.
const QUEUES: [&str; 2] = ["left", "right"];
const BODY_BYTES: usize = 256;
const PREFETCH: u16 = 4;
/// For a message, before a worker looks whether the run is over.
const WAIT: Duration = Duration::from_millis(200);
/// After which a queue is taken to be empty.
const SILENCE: Duration = Duration::from_millis(150);
const WARM_UP: Duration = Duration::from_millis(500);

#[derive(Clone)]
struct Way {
    target: Target,
    /// The URL of the JSON API, if the workers use that.
    api: Option<String>,
    per_commit: u64,
    workers: usize,
}

pub fn unpinned(brokers: &Brokers, pace: Pace) -> Result<Table> {
    compare("Transactions of one message, 32 workers", brokers, pace, WORKERS, &[1, 100])
}

pub fn many(brokers: &Brokers, pace: Pace) -> Result<Table> {
    compare("Transactions of one message, 256 workers", brokers, pace, MANY_WORKERS, &[])
}

/// Brokers of its own start on one core, and the workers have another.
pub fn pinned(brokers: &Brokers, pace: Pace) -> Result<Table> {
    let all = cores::allowed()?;
    let plan = Plan::new(cores::Setup::Pinned, &all)?;
    // Built first, or the compiler would be confined too.
    brokers.setup.binary()?;
    cores::confine_to(&plan.server_cores)?;
    let confined = brokers.start_others(false)?;
    cores::confine_to(&plan.load_cores)?;
    let table = compare(
        "The same, with a core for the broker and one for the workers",
        &confined,
        pace,
        WORKERS,
        &[1],
    );
    cores::confine_to(&all).and(table)
}

fn compare(
    title: &str,
    brokers: &Brokers,
    pace: Pace,
    workers: usize,
    round_sizes: &[u64],
) -> Result<Table> {
    let run = move |way: Way| as_client(move || measure(&way, pace.duration));
    let mut contenders = brokers.contenders(3, move |target| {
        run(Way { target: target.clone(), api: None, per_commit: 1, workers })
    });
    contenders.push(Contender {
        name: "Bare loop".into(),
        syncs: true,
        run: Box::new(move || bare::commit(brokers.folder(), workers, WARM_UP, pace.duration)),
    });
    for &per_commit in round_sizes {
        for (scheme, address) in [("http", brokers.http), ("tcp", brokers.tcp)] {
            let way = Way {
                target: brokers.targets[0].clone(),
                api: Some(format!("{scheme}://{address}")),
                per_commit,
                workers,
            };
            let rounds =
                if per_commit > 1 { format!(", {per_commit} a round") } else { String::new() };
            let name = format!("Plainsail, JSON over {}{rounds}", scheme.to_uppercase());
            contenders.push(Contender {
                name,
                syncs: true,
                run: Box::new(move || run(way.clone())),
            });
        }
    }
    Table::measure(title, "Messages/s", pace, contenders)
}

/// One run of the usual workers.
pub fn over_amqp(target: &Target, duration: Duration) -> Result<Sample> {
    let way = Way { target: target.clone(), api: None, per_commit: 1, workers: WORKERS };
    as_client(move || measure(&way, duration))
}

fn measure(way: &Way, duration: Duration) -> Result<Sample> {
    let (_connection, channel) = connect(way.target.address)?;
    let supply = 4 * way.workers * usize::from(PREFETCH).max(way.per_commit as usize);
    fill(&channel, way, supply)?;

    let (commits, is_over) = (Cell::new(0u64), Cell::new(false));
    let (commits, is_over) = (&commits, &is_over);
    let figures = plainsail::scope(|scope| {
        let work = |number| scope.spawn_local(move || work(way, number, commits, is_over));
        let workers = (0..way.workers).map(work).collect::<Result<Vec<_>, _>>()?;
        let measure = || {
            time::sleep(WARM_UP)?;
            let (started, before, cpu) = (Instant::now(), commits.get(), cpu_time(way.target.pid)?);
            time::sleep(duration)?;
            let (count, seconds) = (
                ((commits.get() - before) * way.per_commit) as f64,
                started.elapsed().as_secs_f64(),
            );
            let cpu_micros = (cpu_time(way.target.pid)? - cpu).as_secs_f64() * 1e6 / count;
            anyhow::Ok(Sample { value: count / seconds, cpu_micros })
        };
        let figures = measure();
        is_over.set(true);
        workers.into_iter().try_for_each(|worker| worker.join()?).and(figures)
    })?;
    verify_and_delete(&channel, supply).map(|()| figures)
}

fn fill(channel: &Channel, way: &Way, supply: usize) -> Result<()> {
    for queue in QUEUES {
        channel.declare_queue_with(queue, way.target.queue_type.options())?;
    }
    channel.enable_confirms(1000)?;
    for number in 0..supply {
        channel.publish(Message::to_queue(
            QUEUES[number % 2],
            format!("{number:BODY_BYTES$}").as_bytes(),
        ))?;
    }
    Ok(channel.wait_for_confirms()?)
}

fn work(way: &Way, number: usize, commits: &Cell<u64>, is_over: &Cell<bool>) -> Result<()> {
    let (source, target) = (QUEUES[number % 2], QUEUES[1 - number % 2]);
    let Some(url) = &way.api else {
        let (_connection, channel) = connect(way.target.address)?;
        channel.set_prefetch(PREFETCH)?;
        channel.tx_select()?;
        let consumer = channel.consume(source)?;
        while !is_over.get() {
            let delivery = match time::timeout(WAIT, || consumer.recv()) {
                Err(plainsail_amqp::Error::Wait(_)) => continue,
                received => received?.context("the consumer was cancelled")?,
            };
            channel.publish(Message::to_queue(target, delivery.body()))?;
            channel.ack(delivery.tag())?;
            channel.tx_commit()?;
            commits.set(commits.get() + 1);
        }
        return Ok(channel.close()?);
    };
    let client = Client::new(url)?;
    let mut worker = client.worker(&[target], &[source])?;
    worker.rounds(way.per_commit, WAIT, |round, messages| {
        // A short round is not counted, which can only understate the rate.
        commits.set(commits.get() + u64::from(messages.len() as u64 == way.per_commit));
        for message in messages {
            round.push(target, message.body.unwrap_or_default())?;
        }
        anyhow::Ok(if is_over.get() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok(client.drop_transaction(worker.transaction())?)
}

/// Every message has to be in one of the queues, once.
fn verify_and_delete(channel: &Channel, supply: usize) -> Result<()> {
    let (mut bodies, started) = (BTreeSet::new(), Instant::now());
    let consumers = [channel.consume(QUEUES[0])?, channel.consume(QUEUES[1])?];
    // RabbitMQ takes a while to requeue what many workers held.
    while bodies.len() < supply && started.elapsed() < Duration::from_secs(20) {
        for consumer in &consumers {
            while let Ok(Some(delivery)) = time::timeout(SILENCE, || consumer.recv()) {
                ensure!(bodies.insert(delivery.body().to_vec()), "a message was doubled");
                // A quorum queue gives a consumer only 2,000 that are unacknowledged.
                channel.ack(delivery.tag())?;
            }
        }
    }
    QUEUES.iter().try_for_each(|queue| channel.delete_queue(queue).map(drop))?;
    ensure!(bodies.len() == supply, "{} of {supply} messages are left", bodies.len());
    Ok(())
}

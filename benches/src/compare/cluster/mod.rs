//! Three nodes of Plainsail beside three of RabbitMQ with quorum queues: speed, and the pause at a failover.

mod trio;

use std::fmt::Write;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use plainsail::time;
use plainsail_amqp::Message;
use plainsail_benches::amqp::{as_client, connect};
use plainsail_benches::broker::Setup;
use plainsail_benches::stats::median;
use rustix::process::{Signal, kill_process};

use self::trio::{Leader, QUEUE, Trio};
use crate::brokers::Target;
use crate::table::{Contender, Pace, Sample, Table};
use crate::{flows, transactions};

const SIGNALS: [(&str, Signal); 3] =
    [("`kill -9`", Signal::KILL), ("Freeze", Signal::STOP), ("SIGTERM", Signal::TERM)];
const BACKLOG_MESSAGES: u32 = 10_000_000;
const BACKLOG_BODY_BYTES: usize = 32;
/// A leader that gets SIGTERM has handed over by then.
const WATCH: Duration = Duration::from_millis(1500);
const RECONNECT_PAUSE: Duration = Duration::from_millis(5);

pub fn speed(setup: &Setup, pace: Pace) -> Result<String> {
    let data = setup.scratch_folder()?;
    let ours = Trio::plainsail(&setup.binary()?, &data.path().join("plainsail"))?;
    let theirs = Trio::rabbitmq(&data.path().join("rabbitmq"))?;
    let (our, their, term) = (ours.leader()?, theirs.leader()?, ours.term()?);
    let table = |title, run: &dyn Fn(&Target) -> Result<Sample>| {
        let ways =
            [(&our.itself, ""), (&our.follower, ", through a follower"), (&their.itself, "")];
        let contenders = ways.map(|(target, way)| Contender {
            name: format!("{}{way}", target.name),
            syncs: true,
            run: Box::new(move || run(target)),
        });
        Table::measure(title, "Messages/s", pace, contenders.into()).map(|table| table.markdown())
    };
    let flow = table("Durable flow, 256 B", &|target| flows::flow(target, &flows::workload(pace)))?;
    let commits = table("Transactions of one message, 32 workers", &|target| {
        transactions::over_amqp(target, pace.duration)
    })?;
    ensure!(ours.term()? == term, "there was an election under load");
    Ok(format!("{flow}\n{commits}"))
}

pub fn failover(setup: &Setup, pace: Pace) -> Result<String> {
    let data = setup.scratch_folder()?;
    let mut text = format!(
        "The longest wait for a confirm when the leader gets a signal; medians of {} runs.\n\n\
         | Contender | {} |\n|---|--:|--:|--:|\n",
        pace.rounds,
        SIGNALS.map(|(name, _)| name).join(" | ")
    );
    let mut add_row = |trio: &Trio, remark: &str| {
        write!(text, "| {}{remark} |", trio.name)?;
        for (_, signal) in SIGNALS {
            let pauses = (0..pace.rounds).map(|_| pause_after(signal, trio.leader()?));
            write!(text, " {:.2} s |", median(&pauses.collect::<Result<Vec<_>>>()?))?;
        }
        anyhow::Ok(writeln!(text)?)
    };
    let ours = Trio::plainsail(&setup.binary()?, &data.path().join("plainsail"))?;
    add_row(&ours, "")?;
    let address = ours.leader()?.itself.address;
    as_client(move || fill_backlog(address))?;
    add_row(&ours, ", 10 million messages waiting")?;
    drop(ours);
    add_row(&Trio::rabbitmq(&data.path().join("rabbitmq"))?, "")?;
    Ok(text)
}

fn fill_backlog(address: SocketAddr) -> Result<()> {
    let (_connection, channel) = connect(address)?;
    channel.enable_confirms(10_000)?;
    for _ in 0..BACKLOG_MESSAGES {
        channel.publish(Message::to_queue(QUEUE, &[0; BACKLOG_BODY_BYTES]))?;
    }
    Ok(channel.wait_for_confirms()?)
}

/// In seconds. The publisher is connected to a follower, and connects again at once.
fn pause_after(signal: Signal, Leader { pid, follower, .. }: Leader) -> Result<f64> {
    let measured = as_client(move || {
        let (mut signal_at, mut is_sent) = (time::now() + Duration::from_millis(500), false);
        let (mut confirmed_at, mut longest) = (time::now(), Duration::ZERO);
        let mut publish = || {
            let (_connection, channel) = connect(follower.address)?;
            channel.enable_confirms(1)?;
            while !is_sent || confirmed_at < signal_at + WATCH {
                channel.publish_confirmed(Message::to_queue(QUEUE, b"ping"))?;
                let waited = time::now() - std::mem::replace(&mut confirmed_at, time::now());
                if is_sent {
                    longest = longest.max(waited);
                } else if signal_at <= confirmed_at {
                    kill_process(pid, signal)?;
                    (signal_at, is_sent) = (confirmed_at, true);
                }
            }
            anyhow::Ok(())
        };
        time::timeout(Duration::from_secs(60), || {
            while publish().is_err() {
                time::sleep(RECONNECT_PAUSE)?;
            }
            anyhow::Ok(())
        })?;
        Ok(longest.as_secs_f64())
    });
    if signal == Signal::STOP {
        kill_process(pid, Signal::CONT)?;
        // Until it has heard of its successor, it may name itself as the leader.
        std::thread::sleep(WATCH);
    }
    measured
}

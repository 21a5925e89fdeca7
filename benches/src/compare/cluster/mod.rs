//! Three nodes of Plainsail beside three of RabbitMQ with quorum queues: speed, the pause at a failover,
//! and whether a leader keeps its place under load.

mod trio;

use std::fmt::Write;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use plainsail::time;
use plainsail_amqp::Message;
use plainsail_benches::amqp::{as_client, connect};
use plainsail_benches::broker::Setup;
use plainsail_benches::stats::median;
use rustix::process::{Signal, kill_process};

use self::trio::{Leader, QUEUE, Trio};
use crate::brokers::Target;
use crate::table::{Contender, Pace, Sample, Table, figure};
use crate::{flows, transactions};

const SIGNALS: [(&str, Signal); 3] =
    [("`kill -9`", Signal::KILL), ("Freeze", Signal::STOP), ("SIGTERM", Signal::TERM)];
const BACKLOG_MESSAGES: u32 = 10_000_000;
const BACKLOG_BODY_BYTES: usize = 32;
/// A leader that gets SIGTERM has handed over by then.
const WATCH: Duration = Duration::from_millis(1500);
const ENDURANCE_TURN: Duration = Duration::from_secs(15);
const RECONNECT_PAUSE: Duration = Duration::from_millis(5);

pub fn speed(setup: &Setup, pace: Pace, with_rabbitmq: bool) -> Result<String> {
    let data = setup.scratch_folder()?;
    let ours = Trio::plainsail(&setup.binary()?, &data.path().join("plainsail"))?;
    let theirs =
        with_rabbitmq.then(|| Trio::rabbitmq(&data.path().join("rabbitmq"))).transpose()?;
    let (our, term) = (ours.leader()?, ours.term()?);
    let their = theirs.as_ref().map(Trio::leader).transpose()?;
    let mut ways = vec![(&our.itself, ""), (&our.follower, ", through a follower")];
    ways.extend(their.as_ref().map(|their| (&their.itself, "")));
    let table = |title, run: &dyn Fn(&Target) -> Result<Sample>| {
        let contenders = ways.iter().map(|&(target, way)| Contender {
            name: format!("{}{way}", target.name),
            syncs: true,
            run: Box::new(move || run(target)),
        });
        Table::measure(title, "Messages/s", pace, contenders.collect()).map(|it| it.markdown())
    };
    let flow = table("Durable flow, 256 B", &|target| flows::flow(target, &flows::workload(pace)))?;
    let commits = table("Transactions of one message, 32 workers", &|target| {
        transactions::over_amqp(target, pace.duration)
    })?;
    ensure!(ours.term()? == term, "there was an election under load");
    Ok(format!("{flow}\n{commits}"))
}

/// Keeps a cluster under full load for a minute a round, and fails if it holds an election.
pub fn endurance(setup: &Setup, pace: Pace, _: bool) -> Result<String> {
    let data = setup.scratch_folder()?;
    let ours = Trio::plainsail(&setup.binary()?, &data.path().join("plainsail"))?;
    let (Leader { itself, follower, .. }, term) = (ours.leader()?, ours.term()?);
    let turn = Pace { duration: ENDURANCE_TURN, ..pace };
    let (small, large) = (flows::workload(turn), flows::large_workload(turn));
    let loads: [&dyn Fn() -> Result<Sample>; 4] = [
        &|| flows::flow(&itself, &small),
        &|| flows::flow(&itself, &large),
        &|| flows::flow(&follower, &small),
        &|| transactions::over_amqp(&itself, turn.duration),
    ];
    let (started, mut messages) = (Instant::now(), 0.0);
    for load in loads.iter().cycle().take(loads.len() * pace.rounds) {
        // An election also ends the load, and is the better explanation.
        let sample = load();
        let elapsed = started.elapsed();
        ensure!(ours.term()? == term, "there was an election in the first {elapsed:.0?}");
        messages += sample?.value * turn.duration.as_secs_f64();
    }
    let (seconds, messages) = (started.elapsed().as_secs(), figure(messages));
    Ok(format!("There was no election in {seconds} s of full load, with {messages} messages.\n"))
}

pub fn failover(setup: &Setup, pace: Pace, with_rabbitmq: bool) -> Result<String> {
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
    if with_rabbitmq {
        add_row(&Trio::rabbitmq(&data.path().join("rabbitmq"))?, "")?;
    }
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

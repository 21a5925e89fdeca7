//! The whole comparison. It writes its tables and its chart into the performance page.

mod bare;
mod brokers;
mod bystander;
mod chart;
mod cluster;
mod fanout;
mod flows;
mod large_jobs;
mod latency;
mod nats;
mod page;
mod table;
mod transactions;
mod workloads;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use plainsail_benches::broker::Setup;
use plainsail_benches::programs;

use brokers::Brokers;
use table::{Pace, Table};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/performance.md");

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Durable,
    Transient,
    Large,
    Transactions,
    TransactionsMany,
    TransactionsPinned,
    Confirm,
    Latency,
    Fanout,
    Workloads,
    LargeJobs,
    Cluster,
    Failover,
    Endurance,
    Backlog,
    Forgotten,
    Scale,
    Primitives,
    Services,
    Databases,
    Http,
    Middleware,
    Http2,
    Idle,
    Order,
    Parked,
    Echo,
}

/// Runs every contender in turn on loopback, and writes the figures into docs/performance.md.
#[derive(Parser)]
#[command(name = "compare")]
struct Options {
    /// The parts to run [default: all]
    #[arg(value_enum)]
    parts: Vec<Part>,
    /// Runs of each contender in the queue's comparisons
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Milliseconds that each of those measures
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u64).range(100..=600_000))]
    millis: u64,
    /// Of the workloads, run only the rows whose names contain this; it implies --print
    #[arg(long, value_name = "TEXT")]
    row: Vec<String>,
    /// Leave RabbitMQ out, as for a profile; it implies --print
    #[arg(long)]
    alone: bool,
    /// Only print the tables
    #[arg(long)]
    print: bool,
    /// The page to write to
    #[arg(long, default_value = PAGE, hide_default_value = true)]
    page: PathBuf,
    #[command(flatten)]
    setup: Setup,
}

enum Work {
    Compare(fn(&Brokers, Pace) -> Result<Table>),
    Workloads,
    /// It starts brokers of its own, and is told whether RabbitMQ is wanted.
    Apart(fn(&Setup, Pace, bool) -> Result<String>),
    /// Another of our programs, which prints Markdown.
    Run(&'static str, &'static [&'static str]),
}

impl Part {
    fn work(self) -> Work {
        match self {
            Part::Durable => Work::Compare(flows::durable),
            Part::Transient => Work::Compare(flows::transient),
            Part::Large => Work::Compare(flows::large),
            Part::Transactions => Work::Compare(transactions::unpinned),
            Part::TransactionsMany => Work::Compare(transactions::many),
            Part::TransactionsPinned => Work::Compare(transactions::pinned),
            Part::Confirm => Work::Compare(latency::confirm),
            Part::Latency => Work::Compare(latency::delivery),
            Part::Fanout => Work::Compare(fanout::compare),
            Part::Workloads => Work::Workloads,
            Part::LargeJobs => Work::Apart(large_jobs::compare),
            Part::Cluster => Work::Apart(cluster::speed),
            Part::Failover => Work::Apart(cluster::failover),
            Part::Endurance => Work::Apart(cluster::endurance),
            Part::Backlog => Work::Run("storage-bench", &["backlog"]),
            Part::Forgotten => Work::Run("storage-bench", &["forgotten"]),
            Part::Scale => Work::Run("storage-bench", &["scale"]),
            Part::Primitives => Work::Run("runtime-bench", &["primitives"]),
            Part::Services => Work::Run("runtime-bench", &["services"]),
            Part::Databases => Work::Run("database-bench", &[]),
            Part::Http => Work::Run("http-bench", &[]),
            Part::Middleware => {
                Work::Run("http-bench", &["--middleware", "--connections=64", "--pipeline=1"])
            }
            Part::Http2 => Work::Run("http-bench", &["http2"]),
            Part::Idle => Work::Run("http-bench", &["idle"]),
            Part::Order => Work::Run("http-bench", &["order"]),
            Part::Parked => Work::Run("parked-bench", &[]),
            Part::Echo => Work::Run("echo-bench", &[]),
        }
    }
}

fn main() -> Result<()> {
    let Options { parts, rounds, millis, row, alone, print, page, setup } = Options::parse();
    let is_wanted = |part: &&Part| parts.is_empty() || parts.contains(part);
    let pace = Pace { rounds: rounds.into(), duration: Duration::from_millis(millis) };
    let publish = |name: &str, markdown: &str| {
        println!("{}\n", markdown.trim_end());
        if print || alone || !row.is_empty() {
            Ok(())
        } else {
            page::replace(&page, name, markdown)
        }
    };
    let mut brokers = None;
    for part in Part::value_variants().iter().filter(is_wanted) {
        let name = part.to_possible_value().expect("none is hidden").get_name().to_owned();
        match part.work() {
            Work::Compare(compare) => {
                let table = compare(started(&mut brokers, &setup, !alone)?, pace)
                    .with_context(|| format!("{name} failed"))?;
                publish(&name, &table.markdown())?;
            }
            Work::Workloads => publish(
                &name,
                &workloads::compare(started(&mut brokers, &setup, !alone)?, pace, &row)?,
            )?,
            Work::Apart(compare) => {
                brokers = None;
                publish(
                    &name,
                    &compare(&setup, pace, !alone).with_context(|| format!("{name} failed"))?,
                )?;
            }
            Work::Run(program, arguments) => {
                brokers = None;
                let own = if program == "storage-bench" { setup.arguments() } else { Vec::new() };
                publish(
                    &name,
                    &programs::output_of(program, arguments.iter().map(Into::into).chain(own))?,
                )?;
            }
        }
    }
    publish("machine", &page::machine()?)
}

fn started<'a>(
    brokers: &'a mut Option<Brokers>,
    setup: &Setup,
    with_rabbitmq: bool,
) -> Result<&'a Brokers> {
    match brokers {
        Some(brokers) => Ok(brokers),
        None => Ok(brokers.insert(Brokers::start(setup, with_rabbitmq)?)),
    }
}

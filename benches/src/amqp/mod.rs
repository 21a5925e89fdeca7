//! A load generator for any AMQP broker on loopback, which checks every message that it counts.

mod flow;
mod ledger;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::{Parser, ValueEnum, value_parser};
use plainsail::Runtime;
use plainsail_amqp::wire::Value;
use plainsail_amqp::wire::uri::AMQPUri;
use plainsail_amqp::{Channel, Connection, QueueOptions};
use serde::Serialize;

const SECONDS_MAX: f64 = 3600.0;

/// The value of `x-queue-type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum QueueType {
    /// The broker's ordinary durable queue
    Classic,
    /// RabbitMQ's replicated queue
    Quorum,
}

impl QueueType {
    /// For a durable queue of this type.
    pub fn options(self) -> QueueOptions {
        let (mut options, name) = (QueueOptions::default(), format!("{self:?}").to_lowercase());
        options.arguments.insert("x-queue-type".into(), Value::LongString(name.into()));
        options
    }
}

/// What to send, and for how long.
#[derive(Parser, Clone, Debug, Serialize)]
pub struct Workload {
    /// Bytes in each message's body
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u32).range(8..=128 << 20))]
    pub size: u32,
    /// Send transient messages instead of persistent ones
    #[arg(long)]
    pub transient: bool,
    /// Unconfirmed messages for each publisher
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    pub window: u32,
    /// Unacknowledged messages for each consumer; 0 is no limit
    #[arg(long, default_value_t = 1000)]
    pub prefetch: u16,
    /// Messages that one acknowledgement covers
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub ack_every: u16,
    /// Consume without acknowledgements
    #[arg(long, conflicts_with_all = ["ack_every", "prefetch"])]
    pub auto_ack: bool,
    /// Publishers, each on its own connection
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub publishers: u16,
    /// Consumers, each on its own connection
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub consumers: u16,
    /// How many messages each publisher may be ahead of the consumers
    #[arg(long, default_value_t = 20_000, value_parser = value_parser!(u64).range(1..))]
    pub backlog: u64,
    /// Seconds before measuring starts
    #[arg(long, default_value_t = 1.0)]
    pub warm_up: f64,
    /// Seconds to measure
    #[arg(long, default_value_t = 4.0)]
    pub duration: f64,
}

impl Default for Workload {
    fn default() -> Self {
        Workload::parse_from([""])
    }
}

impl Workload {
    /// Refuses settings that cannot finish.
    pub fn check(&self) -> Result<()> {
        ensure!((0.0..=SECONDS_MAX).contains(&self.warm_up), "--warm-up is 0 to {SECONDS_MAX}");
        ensure!((0.1..=SECONDS_MAX).contains(&self.duration), "--duration is 0.1 to {SECONDS_MAX}");
        ensure!(
            self.prefetch == 0 || self.ack_every <= self.prefetch,
            "--ack-every cannot be more than --prefetch"
        );
        Ok(())
    }
}

/// The outcome of a run in which every message arrived once and in order.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// Messages that became both confirmed and consumed while measuring.
    pub messages: u64,
    /// How long measuring took.
    pub seconds: f64,
    /// `messages` over `seconds`.
    pub messages_per_second: f64,
    /// All messages of the run, warm-up included.
    pub verified: u64,
    /// The load generator's own CPU time.
    pub generator_cpu_micros_per_message: f64,
    /// The CPU time of the broker's process tree, if its id was given.
    pub broker_cpu_micros_per_message: Option<f64>,
}

/// Runs `work` on one thread, which leaves the other cores to the broker.
pub fn as_client<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    Runtime::builder().threads(1).pacing(false).build()?.run(work)
}

/// A connection and a channel on it. Parks.
pub fn connect(address: SocketAddr) -> Result<(Connection, Channel)> {
    let connection = Connection::open(&format!("amqp://{address}"))?;
    let channel = connection.channel()?;
    Ok((connection, channel))
}

/// Runs `workload` through a new queue, and deletes the queue. Blocks the calling thread.
pub fn run(
    url: &str,
    queue_type: QueueType,
    workload: &Workload,
    broker_pid: Option<u32>,
) -> Result<Report> {
    workload.check()?;
    let (url, workload) = (loopback_url(url)?, workload.clone());
    as_client(move || flow::run(&url, queue_type, &workload, broker_pid))
}

fn loopback_url(url: &str) -> Result<String> {
    let url = if url.contains("://") { url.to_owned() } else { format!("amqp://{url}") };
    let host = url.parse::<AMQPUri>().map_err(|why| anyhow!("bad AMQP URL: {why}"))?.authority.host;
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    ensure!(is_loopback, "load goes to loopback only, and {host:?} is not that");
    Ok(url)
}

fn micros_each(time: Duration, messages: u64) -> f64 {
    time.as_secs_f64() * 1e6 / messages as f64
}

#[cfg(test)]
mod tests {
    use super::loopback_url;

    #[test]
    fn only_loopback_urls_pass() {
        for url in ["127.0.0.1:5672", "amqp://a:b@localhost/x", "[::1]:5672"] {
            assert!(loopback_url(url).is_ok(), "{url}");
        }
        for url in ["192.0.2.1:5672", "amqp://localhost@broker.invalid"] {
            assert!(loopback_url(url).is_err(), "{url}");
        }
    }
}

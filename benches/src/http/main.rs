//! Compares the `hello` example with may_minihttp, axum, hyper and Go's net/http, and `tally` with tonic.
//!
//! `cargo run --release -p plainsail-benches --bin http-bench`

mod document;
mod http2;
mod idle;
mod order;
mod servers;
mod table;
mod throughput;
mod wrk;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Builds the HTTP servers, loads them in turn with wrk on loopback and prints tables of medians.
#[derive(Parser)]
struct Options {
    #[command(subcommand)]
    instead: Option<Task>,
    #[command(flatten)]
    throughput: throughput::Options,
    /// Use the servers as they were last built.
    #[arg(long, global = true)]
    no_build: bool,
}

#[derive(Subcommand)]
enum Task {
    /// Measure HTTP/2 and gRPC under h2load instead.
    Http2(http2::Options),
    /// Measure the memory and CPU of idle connections instead.
    Idle(idle::Options),
    /// Measure round trips of a 4 KB order document instead.
    Order(order::Options),
    /// The server that `order` starts.
    #[command(hide = true)]
    ServeOrders,
}

fn main() -> Result<()> {
    let options = Options::parse();
    plainsail::process::raise_descriptor_limit();
    if !options.no_build && !matches!(options.instead, Some(Task::ServeOrders)) {
        servers::build()?;
    }
    match options.instead {
        None => throughput::compare(&options.throughput),
        Some(Task::Http2(options)) => http2::compare(&options),
        Some(Task::Idle(options)) => idle::compare(&options),
        Some(Task::Order(options)) => order::compare(&options),
        Some(Task::ServeOrders) => order::serve(),
    }
}

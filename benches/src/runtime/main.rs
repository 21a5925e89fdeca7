//! What a handler does besides using its socket, beside tokio, may's own scheduler and Go.
//!
//! `cargo run --release -p plainsail-benches --bin runtime-bench`

mod primitives;
mod services;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use plainsail_benches::stats::median;

#[derive(Clone, Copy, ValueEnum)]
enum Table {
    /// Spawning, channels, locks and the blocking pool.
    Primitives,
    /// HTTP servers under wrk: new connections, large bodies, TLS and upstream calls.
    Services,
}

/// Builds the contenders, runs them in turn with default settings and prints a table of medians.
#[derive(Parser)]
struct Options {
    #[arg(value_enum, default_value = "primitives")]
    table: Table,
    /// The rows to run, by their short names [default: all]
    #[arg(long, value_delimiter = ',')]
    rows: Vec<String>,
    /// Runs of each contender.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Use the contenders as they were last built.
    #[arg(long)]
    no_build: bool,
}

impl Options {
    fn wants(&self, row: &str) -> bool {
        self.rows.is_empty() || self.rows.iter().any(|wanted| wanted == row)
    }
}

/// The median of one figure of some runs.
fn median_of<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    median(&Vec::from_iter(runs.iter().map(figure)))
}

/// The median ratio of one figure between runs that were made in the same rounds.
fn ratio_of<T>(ours: &[T], theirs: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    median(&Vec::from_iter(ours.iter().zip(theirs).map(|(our, their)| figure(our) / figure(their))))
}

/// With three significant digits.
fn rounded(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 3.0) as usize)
}

fn main() -> Result<()> {
    let options = Options::parse();
    match options.table {
        Table::Primitives => primitives::compare(&options),
        Table::Services => services::compare(&options),
    }
}

//! Compares the `echo` example with tokio and may, by server CPU for each request.
//!
//! `cargo run --release -p plainsail-benches --bin echo-bench`

mod load;
mod servers;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Parser;
use plainsail_benches::cores::{self, Plan, Setup, confine_to};
use plainsail_benches::process::{Server, cpu_time};
use plainsail_benches::stats::median;

use load::{Load, REQUEST_BYTES};
use servers::{CONTENDERS, Contender};

const SLICE: Duration = Duration::from_millis(50);

/// Builds each echo server, runs them in turn on loopback and prints a table of medians.
#[derive(Parser)]
struct Options {
    /// Runs of each server.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How long each server is loaded in a run, in milliseconds.
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(100..))]
    millis: u64,
    /// Connections, each with one request in flight.
    #[arg(long, value_delimiter = ',', default_value = "1,8,64,1000")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    connections: Vec<u16>,
    /// How the cores are shared.
    #[arg(long, value_enum, value_delimiter = ',', default_value = "default")]
    setup: Vec<Setup>,
    /// Use the servers as they were last built.
    #[arg(long)]
    no_build: bool,
}

#[derive(Clone, Default)]
struct Runs {
    cpu_micros_per_request: Vec<f64>,
    requests_per_second: Vec<f64>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if !options.no_build {
        servers::build()?;
    }
    plainsail::process::raise_descriptor_limit();
    let cores = cores::allowed()?;
    for &setup in &options.setup {
        let plan = Plan::new(setup, &cores)?;
        print_heading(&plan, &options);
        for &connections in &options.connections {
            let mut runs = vec![Runs::default(); CONTENDERS.len()];
            for _ in 0..options.rounds {
                run_round(&plan, connections, options.millis, &mut runs)?;
            }
            print_row(connections, &runs);
        }
        println!();
    }
    Ok(())
}

/// A warmed-up server with its clients, and what it has done since.
struct Run {
    loads: Vec<Load>,
    server: Server,
    cpu_at_start: Duration,
    requests: u64,
    elapsed: Duration,
}

impl Run {
    fn start(contender: Contender, plan: &Plan, connections: usize) -> Result<Run> {
        confine_to(&plan.server_cores)?;
        let mut server = Server::start(&mut contender.command(plan.server_cores.len())?)?;
        let address = server.wait_for_address("listening on ")?;
        confine_to(&plan.load_cores)?;
        let threads = plan.load_threads(connections);
        let mut loads = (0..threads)
            .map(|index| Load::connect(address, (connections + index) / threads))
            .collect::<Result<Vec<_>>>()?;
        run_together(&mut loads, SLICE)?;
        let cpu_at_start = cpu_time(server.pid())?;
        Ok(Run { loads, server, cpu_at_start, requests: 0, elapsed: Duration::ZERO })
    }

    fn take_slice(&mut self) -> Result<()> {
        let start = Instant::now();
        self.requests += run_together(&mut self.loads, SLICE)?;
        self.elapsed += start.elapsed();
        Ok(())
    }
}

/// Starts every server afresh, and loads one at a time in short slices. A machine's speed drifts
/// from second to second, and this way all of them meet the same drift.
fn run_round(plan: &Plan, connections: u16, millis: u64, results: &mut [Runs]) -> Result<()> {
    let mut round = (CONTENDERS.iter())
        .map(|&contender| Run::start(contender, plan, connections.into()))
        .collect::<Result<Vec<_>>>()?;
    for _ in 0..millis / SLICE.as_millis() as u64 {
        round.iter_mut().try_for_each(Run::take_slice)?;
    }
    for (run, result) in round.iter().zip(results) {
        let (cpu, requests) = (cpu_time(run.server.pid())? - run.cpu_at_start, run.requests as f64);
        result.cpu_micros_per_request.push(cpu.as_secs_f64() * 1e6 / requests);
        result.requests_per_second.push(requests / run.elapsed.as_secs_f64());
    }
    Ok(())
}

fn run_together(loads: &mut [Load], duration: Duration) -> Result<u64> {
    thread::scope(|scope| {
        let threads: Vec<_> =
            loads.iter_mut().map(|load| scope.spawn(move || load.run(duration))).collect();
        threads.into_iter().map(|thread| thread.join().expect("the load does not panic")).sum()
    })
}

fn print_heading(plan: &Plan, Options { rounds, millis, .. }: &Options) {
    println!(
        "{}. Server threads: {}; {REQUEST_BYTES}-byte requests. CPU µs per request (thousand \
         requests/s); medians of {rounds} runs of {millis} ms.\n",
        plan.title,
        plan.server_cores.len(),
    );
    let names = CONTENDERS.map(Contender::name).join(" | ");
    println!("| Connections | {names} | Ours to the best peer's (single runs) |");
    println!("|--:|{}--:|", "--:|".repeat(CONTENDERS.len()));
}

fn print_row(connections: u16, runs: &[Runs]) {
    print!("| {connections} |");
    for Runs { cpu_micros_per_request: cpu, requests_per_second: rate } in runs {
        print!(" {:.2} ({:.0}) |", median(cpu), median(rate) / 1e3);
    }
    let mut costs = runs.iter().map(|runs| &runs.cpu_micros_per_request);
    let ours = costs.next().expect("ours is first");
    let best = costs.min_by(|a, b| median(a).total_cmp(&median(b))).expect("there are peers");
    let mut ratios = Vec::from_iter(ours.iter().zip(best).map(|(ours, best)| ours / best));
    ratios.sort_by(f64::total_cmp);
    println!(" {:.2} ({:.2} to {:.2}) |", median(&ratios), ratios[0], ratios[ratios.len() - 1]);
}

//! Server CPU for each request and requests per second, under wrk.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use plainsail_benches::cores::{self, Plan, Setup, confine_to};
use plainsail_benches::process::{Server, exact_cpu_time};

use crate::servers::{self, CONTENDERS, Contender, LAYERED, Route};
use crate::table::{self, Outcome, Round};
use crate::wrk::Wrk;

const SLICE: Duration = Duration::from_millis(100);
const WARM_UP_LIMIT: Duration = Duration::from_secs(10);
/// The warm-up lasts until there have been this many exchanges for each connection.
const WARM_UP_EXCHANGES: u64 = 3;

#[derive(Args)]
#[group(id = "throughput")]
pub struct Options {
    /// Runs of each server under each load.
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    rounds: u16,
    /// How long each server is loaded in a run, in milliseconds.
    #[arg(long, default_value_t = 500, value_parser = value_parser!(u64).range(100..=60_000))]
    millis: u64,
    /// What to ask for.
    #[arg(long, value_enum, value_delimiter = ',', default_value = "json")]
    route: Vec<Route>,
    /// Open connections.
    #[arg(long, value_delimiter = ',', default_value = "1,8,64,1000")]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    connections: Vec<u16>,
    /// Requests that a connection sends at a time.
    #[arg(long, value_delimiter = ',', default_value = "1,16")]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pipeline: Vec<u16>,
    /// How the cores are shared.
    #[arg(long, value_enum, value_delimiter = ',', default_value = "default")]
    setup: Vec<Setup>,
    /// Compare servers that have an access log, metrics by route and CORS instead.
    #[arg(long)]
    middleware: bool,
}

#[derive(Clone, Copy)]
struct Load {
    route: Route,
    connections: u16,
    depth: u16,
}

impl Load {
    fn label(self) -> String {
        let pipelined = if self.depth > 1 { format!(" × {}", self.depth) } else { String::new() };
        format!("`{}`, {}{pipelined}", self.route.path(), self.connections)
    }
}

pub fn compare(options: &Options) -> Result<()> {
    let mut loads = Vec::new();
    for &depth in &options.pipeline {
        for &route in &options.route {
            let load = |&connections| Load { route, connections, depth };
            loads.extend(options.connections.iter().map(load));
        }
    }
    let contenders = if options.middleware { LAYERED } else { CONTENDERS };
    let cores = cores::allowed()?;
    for &setup in &options.setup {
        let plan = Plan::new(setup, &cores)?;
        let measure = |&load: &Load| {
            let rounds =
                (0..options.rounds).map(|_| run_round(contenders, &plan, load, options.millis));
            Ok((load.label(), rounds.collect::<Result<_>>()?))
        };
        let results = loads.iter().map(measure).collect::<Result<Vec<_>>>()?;
        let Options { rounds, millis, .. } = options;
        let (title, threads) = (plan.title, plan.server_cores.len());
        println!("{title}. Server threads: {threads}; medians of {rounds} runs of {millis} ms.\n");
        table::print(contenders, &results);
    }
    Ok(())
}

/// A warmed-up server with its wrk, and what it has done since.
struct Run {
    wrk: Wrk,
    server: Server,
    cpu_at_start: Duration,
    responses_at_start: u64,
    elapsed: Duration,
}

impl Run {
    fn start(contender: Contender, plan: &Plan, load: Load) -> Result<Run> {
        confine_to(&plan.server_cores)?;
        let (server, address) = contender.start(plan.server_cores.len())?;
        confine_to(&plan.load_cores)?;
        let Load { route, connections, depth } = load;
        let (_, response_bytes) = route.fetch(address)?;
        let url = format!("http://{address}{}", route.path());
        let threads = plan.load_threads(connections.into());
        let wrk = Wrk::start(&url, threads, connections, depth, response_bytes)?;

        let deadline = Instant::now() + WARM_UP_LIMIT;
        let wanted = WARM_UP_EXCHANGES * u64::from(connections) * u64::from(depth);
        loop {
            thread::sleep(SLICE / 2);
            if wrk.responses()? >= wanted && sockets(&server)? > connections.into() {
                break;
            }
            ensure!(Instant::now() < deadline, "it does not serve {connections} connections");
        }
        let cpu_at_start =
            come_to_rest(&wrk, &server).and_then(|_| exact_cpu_time(server.pid()))?;
        let responses_at_start = wrk.responses()?;
        Ok(Run { wrk, server, cpu_at_start, responses_at_start, elapsed: Duration::ZERO })
    }

    fn take_slice(&mut self) -> Result<()> {
        let start = Instant::now();
        self.wrk.resume()?;
        thread::sleep(SLICE);
        self.elapsed += come_to_rest(&self.wrk, &self.server)? - start;
        Ok(())
    }

    fn outcome(&self) -> Result<Outcome> {
        let cpu = exact_cpu_time(self.server.pid())? - self.cpu_at_start;
        Ok(Outcome::of(self.wrk.responses()? - self.responses_at_start, cpu, self.elapsed))
    }
}

fn sockets(server: &Server) -> Result<usize> {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", server.pid()))?;
    let targets = descriptors.filter_map(|descriptor| descriptor.ok()?.path().read_link().ok());
    Ok(targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count())
}

/// Stops the load, and returns when the server had answered what was already sent. That work is
/// part of its turn, and must not run into the next server's.
fn come_to_rest(wrk: &Wrk, server: &Server) -> Result<Instant> {
    wrk.pause()?;
    let deadline = Instant::now() + WARM_UP_LIMIT;
    while is_running(server)? {
        ensure!(Instant::now() < deadline, "a server stays busy without load");
        thread::sleep(Duration::from_micros(200));
    }
    Ok(Instant::now())
}

fn is_running(server: &Server) -> Result<bool> {
    let threads = std::fs::read_dir(format!("/proc/{}/task", server.pid()))?;
    let mut states =
        threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("stat")).ok());
    Ok(states.any(|state| state.contains(") R ")))
}

/// Starts every server afresh, and loads one at a time in short slices, so that all of them meet
/// the same drift in the machine's speed.
fn run_round(contenders: &[Contender], plan: &Plan, load: Load, millis: u64) -> Result<Round> {
    let start = |contender: &Contender| {
        Run::start(*contender, plan, load).with_context(|| contender.name())
    };
    let mut runs = contenders.iter().map(start).collect::<Result<Vec<_>>>()?;
    for _ in 0..millis / SLICE.as_millis() as u64 {
        runs.iter_mut().try_for_each(Run::take_slice)?;
    }
    let round = runs.iter().map(Run::outcome).collect();
    for (run, contender) in runs.into_iter().zip(contenders) {
        run.wrk.finish().with_context(|| contender.name())?;
    }
    // Only the layered servers make it.
    let _ = std::fs::remove_dir_all(servers::log_folder());
    round
}

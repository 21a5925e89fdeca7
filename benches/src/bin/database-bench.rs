//! Compares routes that query PostgreSQL with axum on sqlx, axum on tokio-postgres and Go on pgx.
//!
//! `cargo run --release -p plainsail-benches --bin database-bench`

#[path = "../http/wrk.rs"]
mod wrk;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use plainsail_benches::cores::{self, Plan, Setup, confine_to};
use plainsail_benches::process::{Server, exact_cpu_time};
use plainsail_benches::programs;
use plainsail_benches::stats::median;
use plainsail_postgres::Postgres;
use plainsail_test_servers::TestServer;
use wrk::Wrk;

/// Each one's title and program. The first is ours.
const CONTENDERS: [(&str, &str); 4] = [
    ("Plainsail", "database"),
    ("axum, sqlx", "database-sqlx"),
    ("axum, tokio-postgres", "database-tokio-postgres"),
    ("Go, pgx", "database-go"),
];
/// Each one's title, path and number of rows.
const ROUTES: [(&str, &str, usize); 3] = [
    ("One query", "/one", 1),
    ("20 queries in turn", "/twenty", 20),
    ("20 queries at once", "/pipelined", 20),
];
const SCHEMA: &str = "CREATE TABLE items (id int PRIMARY KEY, price int NOT NULL);
    INSERT INTO items SELECT id, id + 50000 FROM generate_series(10000, 19999) AS id;
    ANALYZE items";
const CONNECTIONS: u16 = 64;
const WARM_UP: Duration = Duration::from_millis(600);
/// Between turns, for the requests that were on their way.
const REST: Duration = Duration::from_millis(50);
const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers");
const DEBIAN_GOPATH: &str = "/usr/share/gocode";

/// Starts PostgreSQL from the PATH, loads each server in turn with wrk and prints medians.
#[derive(Parser)]
struct Options {
    /// Turns of each server on each route.
    #[arg(long, default_value_t = 7, value_parser = value_parser!(u16).range(1..))]
    rounds: u16,
    /// The length of a turn, in milliseconds.
    #[arg(long, default_value_t = 500, value_parser = value_parser!(u64).range(100..=5000))]
    millis: u64,
    /// How the cores are shared. PostgreSQL runs where the load does.
    #[arg(long, value_enum, value_delimiter = ',', default_value = "default,pinned")]
    setup: Vec<Setup>,
    /// Use the servers as they were last built.
    #[arg(long)]
    no_build: bool,
}

struct Turn {
    cpu_micros: f64,
    per_second: f64,
}

/// A warmed-up server, and its paused load.
struct Run {
    wrk: Wrk,
    server: Server,
}

impl Run {
    fn start(program: &Path, plan: &Plan, url: &str, path: &str, rows: usize) -> Result<Run> {
        let threads = plan.server_cores.len().to_string();
        let mut command = Command::new(program);
        command.args(["127.0.0.1:0", &threads, url]).env_remove("RUST_LOG");
        command.env("PLAINSAIL_THREADS", &threads).env("GOMAXPROCS", &threads);
        confine_to(&plan.server_cores)?;
        let mut server = Server::start(&mut command)?;
        confine_to(&plan.load_cores)?;
        let address = server.wait_for_address("listening on ")?;
        let response_bytes = check_response(address, path, rows)?;
        let load_threads = plan.load_threads(CONNECTIONS.into());
        let url = format!("http://{address}{path}");
        let run =
            Run { wrk: Wrk::start(&url, load_threads, CONNECTIONS, 1, response_bytes)?, server };
        run.take_turn(WARM_UP).map(|_| run)
    }

    fn take_turn(&self, length: Duration) -> Result<Turn> {
        let (cpu, responses) = (exact_cpu_time(self.server.pid())?, self.wrk.responses()?);
        self.wrk.resume()?;
        thread::sleep(length);
        self.wrk.pause()?;
        thread::sleep(REST);
        let cpu = exact_cpu_time(self.server.pid())? - cpu;
        let requests = (self.wrk.responses()? - responses) as f64;
        Ok(Turn {
            cpu_micros: cpu.as_secs_f64() * 1e6 / requests,
            per_second: requests / length.as_secs_f64(),
        })
    }
}

/// Makes one request, checks its rows and returns the response's size.
fn check_response(address: SocketAddr, path: &str, rows: usize) -> Result<usize> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes())?;
    let (mut response, mut buffer) = (String::new(), [0; 4096]);
    while !response.ends_with(if rows == 1 { '}' } else { ']' }) {
        let count = stream.read(&mut buffer)?;
        ensure!(count > 0, "{path} answered only {response:?}");
        response += str::from_utf8(&buffer[..count])?;
    }
    let (_, body) = response.split_once("\r\n\r\n").context("the response has no body")?;
    let items: Vec<serde_json::Value> =
        serde_json::from_str(&format!("[{}]", body.trim_matches(['[', ']'])))?;
    let is_right = |item: &serde_json::Value| {
        item["id"].as_i64().is_some_and(|id| item["price"] == id + 50_000)
    };
    ensure!(items.len() == rows && items.iter().all(is_right), "{path} answered {response:?}");
    Ok(response.len())
}

fn build() -> Result<()> {
    programs::build_contender(CONTENDERS[0].1)?;
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(format!("{PEERS}/databases")).args(["build", "--release", "--locked"]);
    // The folder above `release`, so that these land beside the other peers.
    let built = cargo.arg("--target-dir").arg(programs::peer("..")?).status()?;
    ensure!(built.success(), "{cargo:?} failed");
    let mut go = Command::new("go");
    go.current_dir(format!("{PEERS}/pgx"));
    go.env("GO111MODULE", "off").env("GOPATH", DEBIAN_GOPATH).env("CGO_ENABLED", "0");
    let built =
        go.args(["build", "-buildvcs=false", "-o"]).arg(programs::peer(CONTENDERS[3].1)?).status();
    ensure!(
        built.is_ok_and(|status| status.success()),
        "it needs Go and golang-github-jackc-pgx-v4-dev"
    );
    Ok(())
}

fn compare(plan: &Plan, options: &Options) -> Result<()> {
    confine_to(&plan.load_cores)?;
    let postgres = TestServer::postgres();
    let url = format!("{}?sslmode=disable", postgres.url());
    let own_url = url.clone();
    plainsail::run(move || Postgres::connect(&own_url)?.batch(SCHEMA))?;

    let Options { rounds, millis, .. } = *options;
    println!(
        "{}. The server's CPU µs for a request / thousand requests a second; medians of {rounds} turns of \
         {millis} ms. Brackets hold our CPU as a share of that one's.\n",
        plan.title
    );
    println!("| Route | {} |", CONTENDERS.map(|(title, _)| title).join(" | "));
    println!("|---|{}", "--:|".repeat(CONTENDERS.len()));
    for (title, path, rows) in ROUTES {
        let start = |(index, (_, name)): (usize, &(&str, &str))| {
            let program = if index == 0 { programs::contender(name) } else { programs::peer(name) };
            Run::start(&program?, plan, &url, path, rows).with_context(|| name.to_string())
        };
        let runs = CONTENDERS.iter().enumerate().map(start).collect::<Result<Vec<_>>>()?;
        let round =
            |_| runs.iter().map(|run| run.take_turn(Duration::from_millis(millis))).collect();
        let rounds: Vec<Vec<Turn>> = (0..rounds).map(round).collect::<Result<_>>()?;
        runs.into_iter().try_for_each(|run| run.wrk.finish())?;

        let middle =
            |figure: &dyn Fn(&Vec<Turn>) -> f64| median(&Vec::from_iter(rounds.iter().map(figure)));
        print!("| {title} |");
        for index in 0..CONTENDERS.len() {
            let cpu = middle(&|turns| turns[index].cpu_micros);
            print!(" {cpu:.1} / {:.1}", middle(&|turns| turns[index].per_second / 1e3));
            if index > 0 {
                print!(" ({:.2})", middle(&|turns| turns[0].cpu_micros / turns[index].cpu_micros));
            }
            print!(" |");
        }
        println!();
    }
    println!();
    Ok(())
}

fn main() -> Result<()> {
    let options = Options::parse();
    if !options.no_build {
        build()?;
    }
    let cores = cores::allowed()?;
    options.setup.iter().try_for_each(|&setup| compare(&Plan::new(setup, &cores)?, &options))
}

//! Server CPU for each HTTP/2 request and each unary gRPC call, under h2load.

use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use plainsail_benches::cores;
use plainsail_benches::process::{Server, exact_cpu_time};

use crate::servers::{Contender, Route};
use crate::table::{self, Outcome, Round};

/// Connections, and the streams on each.
const LOADS: [(u32, u32); 4] = [(1, 1), (1, 100), (64, 1), (16, 16)];
/// `Number { value: 21 }` behind gRPC's prefix. The reply is as long.
const NUMBER: [u8; 7] = [0, 0, 0, 0, 2, 8, 21];

#[derive(Args)]
pub struct Options {
    /// Turns of each server under each load.
    #[arg(long, default_value_t = 7, value_parser = value_parser!(u16).range(1..))]
    turns: u16,
    /// Requests in a turn. With one stream in all, there are a quarter as many.
    #[arg(long, default_value_t = 20_000, value_parser = value_parser!(u32).range(1024..))]
    requests: u32,
}

#[derive(Clone, Copy)]
enum Work<'a> {
    Json,
    /// With a file that holds the message.
    Unary(&'a Path),
}

pub fn compare(options: &Options) -> Result<()> {
    let mut message = tempfile::NamedTempFile::new()?;
    message.write_all(&NUMBER)?;
    let (threads, turns) = (cores::allowed()?.len(), options.turns);
    println!("Nothing pinned. Server threads: {threads}; medians of {turns} turns.\n");
    for (work, name, contenders) in [
        (Work::Json, "`/json`", &[Contender::Plainsail, Contender::Hyper, Contender::Go][..]),
        (Work::Unary(message.path()), "Unary", &[Contender::PlainsailGrpc, Contender::Tonic]),
    ] {
        let start = |contender: &Contender| contender.start(threads);
        let servers = contenders.iter().map(start).collect::<Result<Vec<_>>>()?;
        let mut rows = Vec::new();
        for load @ (connections, streams) in LOADS {
            let requests = options.requests / if load == (1, 1) { 4 } else { 1 };
            let round = || -> Result<Round> {
                let turn =
                    |(server, address): &_| take_turn(server, *address, work, load, requests);
                servers.iter().map(turn).collect()
            };
            // The first warms the servers up.
            round()?;
            let rounds = (0..turns).map(|_| round()).collect::<Result<_>>()?;
            rows.push((format!("{name}, {connections} × {streams}"), rounds));
        }
        table::print(contenders, &rows);
    }
    Ok(())
}

fn take_turn(
    server: &Server,
    address: SocketAddr,
    work: Work<'_>,
    (connections, streams): (u32, u32),
    requests: u32,
) -> Result<Outcome> {
    let mut h2load = Command::new("h2load");
    h2load.args([format!("-n{requests}"), format!("-c{connections}"), format!("-m{streams}")]);
    let (path, reply_bytes) = match work {
        Work::Json => (Route::Json.path(), Route::Json.body().len()),
        Work::Unary(message) => {
            h2load.args(["-Hcontent-type: application/grpc", "-Hte: trailers", "-d"]).arg(message);
            ("/tally.Tally/Double", NUMBER.len())
        }
    };
    h2load.arg(format!("http://{address}{path}"));

    let (cpu_before, started) = (exact_cpu_time(server.pid())?, Instant::now());
    let output = h2load.output().context("cannot start h2load; is it installed?")?;
    let (elapsed, cpu) = (started.elapsed(), exact_cpu_time(server.pid())? - cpu_before);

    // A call that fails has the status 200 too, but no data.
    let report = String::from_utf8_lossy(&output.stdout);
    let proofs =
        [format!(" {requests} 2xx"), format!("({}) data", requests as usize * reply_bytes)];
    ensure!(proofs.iter().all(|proof| report.contains(proof)), "h2load met failures:\n{report}");
    Ok(Outcome::of(requests.into(), cpu, elapsed))
}

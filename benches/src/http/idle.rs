//! What connections cost while they wait for their second request.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use plainsail_benches::cores;
use plainsail_benches::process::{exact_cpu_time, footprint_bytes};

use crate::servers::{CONTENDERS, Contender, Route};

const SETTLING: Duration = Duration::from_millis(300);

#[derive(Args)]
pub struct Options {
    /// Open connections.
    #[arg(long, default_value_t = 15_000, value_parser = value_parser!(u16).range(1..))]
    connections: u16,
    /// How long to watch each server's CPU. It has to stay below the idle timeout.
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u64).range(1..=40))]
    seconds: u64,
}

pub fn compare(options: &Options) -> Result<()> {
    let Options { connections, seconds } = options;
    println!("{connections} idle connections, each having served a request.\n");
    println!("| Server | Memory per connection | CPU in {seconds} s |\n|---|--:|--:|");
    for &contender in CONTENDERS {
        let (bytes, cpu) = measure(contender, options).with_context(|| contender.name())?;
        let (kilobytes, millis) = (bytes / 1e3, cpu.as_secs_f64() * 1e3);
        println!("| {} | {kilobytes:.1} KB | {millis:.2} ms |", contender.name());
    }
    Ok(())
}

fn measure(contender: Contender, options: &Options) -> Result<(f64, Duration)> {
    let (server, address) = contender.start(cores::allowed()?.len())?;
    Route::Json.fetch(address)?;
    let bytes_before = footprint_bytes(server.pid())?;
    let mut connections = (0..options.connections)
        .map(|_| Ok(Route::Json.fetch(address)?.0))
        .collect::<Result<Vec<_>>>()?;
    thread::sleep(SETTLING);

    let cpu_before = exact_cpu_time(server.pid())?;
    thread::sleep(Duration::from_secs(options.seconds));
    let cpu = exact_cpu_time(server.pid())? - cpu_before;
    let bytes = footprint_bytes(server.pid())?.saturating_sub(bytes_before);

    for connection in &mut connections {
        Route::Json.fetch_on(connection).context("an idle connection was lost")?;
    }
    // The side that closes first keeps its port for a minute, and the server needs only one.
    drop(server);
    Ok((bytes as f64 / f64::from(options.connections), cpu))
}

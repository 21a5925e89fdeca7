//! Wall time and CPU for one operation of each of the runtime's primitives.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use plainsail_benches::process::exact_cpu_time;
use plainsail_benches::programs;

use crate::{Options, median_of, ratio_of, rounded};

/// A short name, a title, and the operations in a run.
const ROWS: [(&str, &str, u64); 14] = [
    ("spawn", "Spawn and join", 200_000),
    ("ping-pong", "Ping-pong over two channels", 200_000),
    ("mutex", "One mutex, 16 coroutines", 640_000),
    ("uneven", "200 coroutines, every other one heavy", 200),
    ("senders", "Four senders, one receiver", 1_000_000),
    ("blocking", "A blocking call", 10_000),
    ("file", "Reading a small file", 5_000),
    ("scope-3", "A child in a scope of 3", 150_000),
    ("scope-100", "A child in a scope of 100", 200_000),
    ("select", "`select!` on two channels", 500_000),
    ("timeout", "Ping-pong under a timeout that does not fire", 200_000),
    ("semaphore", "Four permits, 16 coroutines", 160_000),
    ("broadcast", "A waiter's answer to a broadcast to 1,000", 300_000),
    (SLEEPERS, "50,000 new coroutines that sleep 100 ms", 50_000),
];
/// It is about the first use of memory, so it gets no warm-up and is left out of the mean.
const SLEEPERS: &str = "sleepers";

/// Each with the rows that it cannot run. may has no blocking pool, spawns for each arm of a select,
/// and runs out of mappings. Go blocks a thread on its own.
const PEERS: [(&str, &[&str]); 3] = [
    ("primitives-tokio", &[]),
    ("primitives-may", &["blocking", "file", "select", SLEEPERS]),
    ("primitives-go", &["blocking"]),
];

/// For one operation.
struct Micros {
    wall: f64,
    cpu: f64,
}

pub fn compare(options: &Options) -> Result<()> {
    if !options.no_build {
        programs::build_contender("primitives")?;
        programs::build_peers(&["primitives-tokio", "primitives-may"])?;
        programs::build_go_peer_in("primitives", "primitives-go")?;
    }
    println!(
        "Microseconds for one operation, as wall time / CPU; medians of {} runs.\n",
        options.rounds
    );
    println!(
        "| Work | Plainsail | tokio | may | Go | Ours to tokio's |\n|---|--:|--:|--:|--:|--:|"
    );
    let mut ratios = Vec::new();
    for (row, title, count) in ROWS.into_iter().filter(|row| options.wants(row.0)) {
        let mut programs = vec![Some(programs::contender("primitives")?)];
        for (peer, lacks) in PEERS {
            programs.push(Some(programs::peer(peer)?).filter(|_| !lacks.contains(&row)));
        }
        let mut runs: [Vec<Micros>; 4] = Default::default();
        for _ in 0..options.rounds {
            for (program, runs) in programs.iter().zip(&mut runs) {
                runs.extend(program.as_ref().map(|it| run(it, row, count)).transpose()?);
            }
        }
        print!("| {title} |");
        for runs in &runs {
            let [wall, cpu] = [median_of(runs, |run| run.wall), median_of(runs, |run| run.cpu)];
            if runs.is_empty() {
                print!(" |")
            } else {
                print!(" {} / {} |", rounded(wall), rounded(cpu))
            }
        }
        let wall = ratio_of(&runs[0], &runs[1], |run| run.wall);
        let cpu = ratio_of(&runs[0], &runs[1], |run| run.cpu);
        println!(" {wall:.2} / {cpu:.2} |");
        ratios.extend((row != SLEEPERS).then_some([wall.ln(), cpu.ln()]));
    }
    let [wall, cpu] = [0, 1].map(|index| {
        (ratios.iter().map(|logarithms| logarithms[index]).sum::<f64>() / ratios.len() as f64).exp()
    });
    println!("| Geometric mean, without the sleepers | | | | | {wall:.2} / {cpu:.2} |");
    Ok(())
}

/// In a process of its own, after a tenth as much for a warm-up.
fn run(program: &Path, row: &str, count: u64) -> Result<Micros> {
    let mut command = Command::new(program);
    command.current_dir(env!("CARGO_MANIFEST_DIR")).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot start {program:?}"))?;
    let mut requests = child.stdin.take().expect("piped");
    let mut answers = BufReader::new(child.stdout.take().expect("piped")).lines();
    let mut nanos_for = |count| -> Result<f64> {
        writeln!(requests, "{row} {count}")?;
        Ok(answers.next().with_context(|| format!("{program:?} failed at {row}"))??.parse()?)
    };
    nanos_for(if row == SLEEPERS { 0 } else { count / 10 })?;
    let cpu_before = exact_cpu_time(child.id())?;
    let wall = nanos_for(count)?;
    let cpu = (exact_cpu_time(child.id())? - cpu_before).as_nanos() as f64;
    child.kill()?;
    child.wait()?;
    Ok(Micros { wall: wall / 1e3 / count as f64, cpu: cpu / 1e3 / count as f64 })
}

//! Parks a million coroutines at once, and reports their memory, mappings and time.
//!
//! `cargo run --release -p plainsail-benches --bin parked-bench`

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{fs, hint, process};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use plainsail::sync::Semaphore;
use plainsail::time;
use plainsail_benches::process::{footprint_bytes, own_cpu_time};

const WATCH: Duration = Duration::from_secs(1);

/// Parks coroutines on a semaphore and wakes them again. A million need 9 GB and Linux 6.13.
#[derive(Parser)]
struct Options {
    /// How many to park.
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1..))]
    coroutines: u32,
}

fn main() -> Result<()> {
    let count = Options::parse().coroutines;
    plainsail::run(move || {
        let (gate, arrived, passed) = (Semaphore::new(1), AtomicU32::new(0), AtomicU32::new(0));
        let (bytes_before, start) = (footprint_bytes(process::id())?, Instant::now());
        let opened_at = plainsail::scope(|scope| {
            let key = gate.acquire()?;
            for number in 0..count {
                let wait = || {
                    arrived.fetch_add(1, Ordering::Relaxed);
                    if gate.acquire().is_ok() {
                        passed.fetch_add(1, Ordering::Relaxed);
                    }
                };
                scope.spawn(wait).with_context(|| format!("after {number} coroutines"))?;
            }
            while arrived.load(Ordering::Relaxed) < count {
                time::sleep(Duration::from_millis(10))?;
            }
            report_parked(count, start.elapsed(), bytes_before)?;
            ensure!(passed.load(Ordering::Relaxed) == 0, "some did not stay parked");
            drop(key);
            Ok(Instant::now())
        })?;
        ensure!(passed.into_inner() == count, "some never woke");
        println!("| Waking and ending them | {:.1} s |", opened_at.elapsed().as_secs_f64());
        Ok(())
    })
}

fn report_parked(count: u32, spawning: Duration, bytes_before: u64) -> Result<()> {
    time::sleep(WATCH)?;
    let cpu_before = own_cpu_time();
    time::sleep(WATCH)?;
    let cpu = own_cpu_time() - cpu_before;
    let bytes = (footprint_bytes(process::id())? - bytes_before) as f64;
    println!("| Parked coroutines | {count} |\n|---|--:|");
    println!("| Memory for each | {:.1} KB |", bytes / f64::from(count) / 1e3);
    println!("| Memory mappings | {} |", fs::read_to_string("/proc/self/maps")?.lines().count());
    println!("| Spawning and parking them | {:.1} s |", spawning.as_secs_f64());
    println!("| Only touching as much fresh memory | {:.1} s |", first_touch(bytes).as_secs_f64());
    println!("| CPU in {WATCH:?} while parked | {:.2} ms |", cpu.as_secs_f64() * 1e3);
    Ok(())
}

/// Estimated from a tenth. In a virtual machine, the host may have to supply each page too.
fn first_touch(bytes: f64) -> Duration {
    let (mut sample, start) = (vec![0u8; bytes as usize / 10], Instant::now());
    sample.iter_mut().step_by(rustix::param::page_size()).for_each(|byte| *byte = 1);
    hint::black_box(&sample);
    start.elapsed() * 10
}

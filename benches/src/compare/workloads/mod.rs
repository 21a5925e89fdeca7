//! Work that users bring and that no broker was tuned for: one row for each kind.

mod calls;
mod flow;
mod libraries;
mod rows;

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use plainsail::time;
use plainsail_benches::process::cpu_time;
use plainsail_benches::stats::median;

use crate::brokers::{Brokers, Target};
use crate::bystander::Bystander;
use crate::table::{Pace, Sample, figure};
use rows::{ROWS, Row};

const WARM_UP: Duration = Duration::from_millis(300);
const HEADING: &str = "| Work | Plainsail, /s | CPU each | At ten times the size | Bystander \
    | Classic, /s | Its CPU to ours | Quorum, /s | Its CPU to ours |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|\n";

/// One run of one row on one broker.
#[derive(Clone)]
struct Run {
    target: Target,
    duration: Duration,
    /// What the row's size is multiplied by.
    scale: usize,
}

impl Run {
    /// Runs `workers` coroutines of `work`, and measures how fast `done` grows. Parks.
    fn measure(
        &self,
        workers: usize,
        done: &Cell<u64>,
        work: impl Fn(usize) -> Result<()>,
    ) -> Result<Sample> {
        let (work, failure) = (&work, &Cell::new(None));
        plainsail::scope(|scope| {
            for number in 0..workers {
                scope.spawn_local(move || {
                    work(number).map_err(|error| failure.set(failure.take().or(Some(error))))
                })?;
            }
            let sample = self.watch(done);
            // What fails from here on has only been cancelled.
            let failed = failure.take();
            scope.cancel();
            failed.map_or(sample, Err)
        })
    }

    fn watch(&self, done: &Cell<u64>) -> Result<Sample> {
        let started = Instant::now();
        while done.get() == 0 {
            ensure!(started.elapsed() < Duration::from_secs(60), "nothing gets done");
            time::sleep(Duration::from_millis(10))?;
        }
        time::sleep(WARM_UP)?;
        let (meter, before) = (Meter::start(&self.target)?, done.get());
        time::sleep(self.duration)?;
        meter.stop(done.get() - before)
    }
}

struct Meter {
    pid: u32,
    cpu: Duration,
    started: Instant,
}

impl Meter {
    fn start(target: &Target) -> Result<Meter> {
        Ok(Meter { pid: target.pid, cpu: cpu_time(target.pid)?, started: Instant::now() })
    }

    fn stop(self, count: u64) -> Result<Sample> {
        ensure!(count > 0, "nothing was done in {:?}", self.started.elapsed());
        let value = count as f64 / self.started.elapsed().as_secs_f64();
        let cpu_micros = (cpu_time(self.pid)? - self.cpu).as_secs_f64() * 1e6 / count as f64;
        Ok(Sample { value, cpu_micros })
    }
}

/// The rows whose names contain one of `only`, or all. There are many, so each gets half the runs and
/// half the time of another table.
pub fn compare(brokers: &Brokers, pace: Pace, only: &[String]) -> Result<String> {
    let pace = Pace { rounds: pace.rounds.div_ceil(2), duration: pace.duration / 2 };
    let mut table = format!(
        "Medians of {} runs of {:?} for each broker.\n\n{HEADING}",
        pace.rounds, pace.duration
    );
    for row in &ROWS {
        if only.is_empty() || only.iter().any(|part| row.name.contains(part)) {
            let own = row.uses_tls.then(|| brokers.start_others(true)).transpose()?;
            let line = measure(row, own.as_ref().unwrap_or(brokers), pace).context(row.name)?;
            eprint!("{line}");
            table += &line;
        }
    }
    Ok(table)
}

fn measure(row: &Row, brokers: &Brokers, pace: Pace) -> Result<String> {
    let run = |target: &Target, scale| {
        // What one contender left unsynced must not slow the next.
        rustix::fs::sync();
        (row.run)(Run { target: target.clone(), duration: pace.duration, scale })
            .context(target.name)
    };
    let targets = &brokers.targets[..brokers.targets.len().min(if row.has_quorum { 3 } else { 2 })];
    let mut samples: Vec<Vec<Sample>> = targets.iter().map(|_| Vec::new()).collect();
    for round in 0..pace.rounds {
        for index in (round..round + targets.len()).map(|turn| turn % targets.len()) {
            samples[index].push(run(&targets[index], 1)?);
        }
    }
    let middle = |samples: &Vec<Sample>| {
        let (rates, cpu): (Vec<_>, Vec<_>) =
            samples.iter().map(|it| (it.value, it.cpu_micros)).unzip();
        (median(&rates), median(&cpu))
    };
    let (rate, cpu) = middle(&samples[0]);
    let larger = row.scales.then(|| run(&targets[0], 10)).transpose()?;
    let larger = larger.map_or(String::new(), |it| format!("{} µs", figure(it.cpu_micros)));
    // In a run of its own, as its confirms would count toward the CPU of a slow row.
    let bystander = Bystander::start(&targets[0]);
    let waited = run(&targets[0], 1).and(bystander.stop())?.as_secs_f64() * 1e3;

    let mut line = format!(
        "| {} | {} | {} µs | {larger} | {waited:.0} ms |",
        row.name,
        figure(rate),
        figure(cpu)
    );
    for theirs in [1, 2].map(|index| samples.get(index).map(middle)) {
        line += &theirs.map_or(" | |".into(), |(their_rate, their_cpu)| {
            format!(" {} | {} |", figure(their_rate), figure(their_cpu / cpu))
        });
    }
    Ok(line + "\n")
}

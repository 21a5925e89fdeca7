//! Running contenders in turn, and their medians as a table.

use std::fmt::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use plainsail_benches::stats::{median, spread};

#[derive(Clone, Copy)]
pub struct Pace {
    pub rounds: usize,
    pub duration: Duration,
}

pub struct Sample {
    pub value: f64,
    /// The server's, for each operation.
    pub cpu_micros: f64,
}

pub struct Contender<'a> {
    pub name: String,
    /// Whether it syncs before it confirms.
    pub syncs: bool,
    pub run: Box<dyn Fn() -> Result<Sample> + 'a>,
}

struct Row {
    name: String,
    syncs: bool,
    value: f64,
    spread: f64,
    cpu_micros: f64,
}

pub struct Table {
    title: String,
    unit: &'static str,
    rows: Vec<Row>,
    pace: Pace,
}

impl Table {
    /// Each round starts one further on, so that no contender always goes first.
    pub fn measure(
        title: impl Into<String>,
        unit: &'static str,
        pace: Pace,
        contenders: Vec<Contender<'_>>,
    ) -> Result<Table> {
        let mut samples: Vec<Vec<Sample>> = contenders.iter().map(|_| Vec::new()).collect();
        for round in 0..pace.rounds {
            for index in (round..round + contenders.len()).map(|turn| turn % contenders.len()) {
                // What one contender left unsynced must not slow the next.
                rustix::fs::sync();
                let Contender { name, run, .. } = &contenders[index];
                samples[index].push(run().with_context(|| name.clone())?);
            }
        }
        let rows =
            contenders.into_iter().zip(samples).map(|(Contender { name, syncs, .. }, samples)| {
                let (values, cpu): (Vec<_>, Vec<_>) =
                    samples.iter().map(|it| (it.value, it.cpu_micros)).unzip();
                Row {
                    name,
                    syncs,
                    value: median(&values),
                    spread: spread(&values),
                    cpu_micros: median(&cpu),
                }
            });
        Ok(Table { title: title.into(), unit, rows: rows.collect(), pace })
    }

    pub fn markdown(&self) -> String {
        let (Table { title, unit, rows, pace }, first) = (self, self.rows[0].value);
        let mut text = format!(
            "{title}; medians of {} runs.\n\n\
             | Contender | Syncs first | {unit} | Spread | CPU each | First row's ratio to it |\n\
             |---|---|--:|--:|--:|--:|\n",
            pace.rounds
        );
        for Row { name, syncs, value, spread, cpu_micros } in rows {
            let (syncs, spread) = (if *syncs { "Yes" } else { "No" }, spread * 100.0);
            let [value, cpu, ratio] = [*value, *cpu_micros, first / value].map(figure);
            writeln!(text, "| {name} | {syncs} | {value} | {spread:.0}% | {cpu} µs | {ratio} |")
                .expect("it is a string");
        }
        text
    }
}

/// With about three digits that matter, and commas between thousands.
pub fn figure(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        ..999.5 => format!("{value:.0}"),
        _ => {
            let digits = format!("{value:.0}");
            let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
            groups.collect::<Vec<_>>().join(",")
        }
    }
}

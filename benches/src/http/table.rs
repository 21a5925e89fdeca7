//! What servers took for their requests, side by side.

use std::time::Duration;

use plainsail_benches::stats::median;

use crate::servers::Contender;

pub struct Outcome {
    cpu_micros_per_request: f64,
    requests_per_second: f64,
}

impl Outcome {
    pub fn of(requests: u64, cpu: Duration, elapsed: Duration) -> Outcome {
        Outcome {
            cpu_micros_per_request: cpu.as_secs_f64() * 1e6 / requests as f64,
            requests_per_second: requests as f64 / elapsed.as_secs_f64(),
        }
    }
}

/// An outcome for each contender.
pub type Round = Vec<Outcome>;

/// Prints a table of CPU and one of rates. Each row has a label.
pub fn print(contenders: &[Contender], rows: &[(String, Vec<Round>)]) {
    print_one("CPU per request, µs", contenders, rows, 2, |run| run.cpu_micros_per_request);
    print_one("Thousand requests/s", contenders, rows, 0, |run| run.requests_per_second / 1e3);
}

/// Brackets hold the median of the ratios to the first contender within a round.
fn print_one(
    title: &str,
    contenders: &[Contender],
    rows: &[(String, Vec<Round>)],
    decimals: usize,
    figure: fn(&Outcome) -> f64,
) {
    let names: Vec<_> = contenders.iter().map(|contender| contender.name()).collect();
    println!("| {title} | {} |", names.join(" | "));
    println!("|---|{}", "--:|".repeat(contenders.len()));
    for (label, rounds) in rows {
        let over_rounds =
            |of: &dyn Fn(&Round) -> f64| median(&rounds.iter().map(of).collect::<Vec<_>>());
        print!("| {label} |");
        for index in 0..contenders.len() {
            print!(" {:.decimals$}", over_rounds(&|round| figure(&round[index])));
            if index > 0 {
                print!(" ({:.2})", over_rounds(&|round| figure(&round[index]) / figure(&round[0])));
            }
            print!(" |");
        }
        println!();
    }
    println!();
}

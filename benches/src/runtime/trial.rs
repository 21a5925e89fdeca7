//! What the Rust contenders of the primitives benchmark share. Each includes this file.

use std::io;
use std::time::{Duration, Instant};

/// Reads lines of `ROW COUNT`, and answers each with the nanoseconds that `run` took.
pub fn answer(mut run: impl FnMut(&str, u64) -> Duration) {
    for line in io::stdin().lines().map_while(Result::ok) {
        let (row, count) = line.split_once(' ').expect("a row and a count");
        println!("{}", run(row, count.parse().expect("a count")).as_nanos());
    }
}

pub fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// One of the 20 steps of task `number`, of which every other one is heavy.
pub fn compute(number: u64) {
    let (start, micros) = (Instant::now(), if number.is_multiple_of(2) { 200 } else { 1 });
    while start.elapsed() < Duration::from_micros(micros) {}
}

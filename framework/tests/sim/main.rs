//! The simulator, through its public API.

mod clocks;
mod crash;
mod disk;
mod network;
mod runs;

use std::collections::BTreeSet;
use std::error::Error;
use std::time::Duration;

use plainsail::sim::{Host, Sim};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const SECOND: Duration = Duration::from_secs(1);

/// The distinct things that `main` returns under the first `seeds` seeds.
fn outcomes<T: Ord + Send + 'static>(
    seeds: u64,
    main: impl Fn() -> Result<T> + Copy + Send + 'static,
) -> BTreeSet<T> {
    (0..seeds).map(|seed| Sim::new(seed).run(main).unwrap().value).collect()
}

fn under_many_seeds(main: fn() -> Result) {
    outcomes(30, main);
}

/// Runs `work` on `host`, and waits for it.
fn on<T: 'static>(host: Host, work: impl FnOnce() -> Result<T> + 'static) -> Result<T> {
    host.spawn(work)?.join()?
}

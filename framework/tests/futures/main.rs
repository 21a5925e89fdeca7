//! Async crates on coroutines.

mod streams;
mod timers;
mod tokio_runtime;

use std::time::Duration;

use plainsail::{Runtime, sim, time};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const MOMENT: Duration = Duration::from_millis(10);
const HANG_LIMIT: Duration = Duration::from_secs(90);

fn on_loopback(test: fn() -> Result) {
    let runtime = Runtime::builder().threads(2).build().unwrap();
    runtime.run(move || time::timeout(HANG_LIMIT, test)).unwrap();
}

fn everywhere(test: fn() -> Result) {
    sim::check(0..5, test);
    on_loopback(test);
}

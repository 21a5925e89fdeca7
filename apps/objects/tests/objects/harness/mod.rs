//! Servers to test, and a client for them.

mod api;
mod clocked;
mod load;
mod member;
mod mongod;
mod relay;
mod server;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

pub use api::Api;
pub use clocked::{Clocked, DAY, HOUR};
pub use load::Load;
pub use mongod::Mongod;
pub use relay::{Cut, Relay};
use serde_json::{Value, json};
pub use server::{Backing, Folder, Server};

/// What one chunk holds, and what one write to a back end does.
pub const CHUNK: usize = 252 << 10;
pub const BATCH: usize = 4 * CHUNK;

pub fn groups() -> Value {
    json!([
        {"name": "replays", "id": 8, "alive_days": 30, "lockable": true},
        {"name": "logs", "id": 1023, "alive_days": 1, "lockable": false},
        {"name": "default", "id": 0, "alive_days": 0, "lockable": true},
    ])
}

pub fn content(seed: u64, length: usize) -> Vec<u8> {
    // A block of prime length never lines up with chunks, and repeating it is quick.
    let mut block = vec![0; 4099];
    fastrand::Rng::with_seed(seed).fill(&mut block);
    let mut bytes = block.repeat(length.div_ceil(block.len()));
    bytes.truncate(length);
    bytes
}

/// Two contents of one size that each end in their own CRC-32, which makes their CRC-32s equal.
pub fn twins() -> [Vec<u8>; 2] {
    [b"one twin", b"another!"].map(|it| [&it[..], &crc32fast::hash(it).to_le_bytes()].concat())
}

/// Replaces whatever is at `to`.
pub fn copy_folder(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    assert!(Command::new("cp").arg("-R").args([from, to]).status().unwrap().success());
}

#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

#[track_caller]
pub fn fails(command: &mut Command, mention: &str) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains(mention), "{said}");
}

#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    eventually(what, || is_so().then_some(()));
}

/// Runs `work(0..count)` at once.
pub fn in_parallel<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

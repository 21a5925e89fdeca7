//! What concerns a whole process. Each test runs itself again as a child, once for each placement.

#![cfg(target_os = "linux")]

mod accepting;
mod logs;
mod resources;
mod stacks;

use std::io::{self, Read, Seek};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{env, thread};

const CHILD: &str = "PLAINSAIL_TEST_CHILD";
const HANG_LIMIT: Duration = Duration::from_secs(120);

/// Runs `body` in children, and `check` on each one's status and output.
fn in_children(
    variables: &[(&str, &str)],
    body: fn() -> io::Result<()>,
    check: impl Fn(ExitStatus, &str),
) {
    if env::var_os(CHILD).is_some() {
        return body().unwrap();
    }
    for placement in ["dedicated", "inline"] {
        let mut log = tempfile::tempfile().unwrap();
        let mut child = Command::new(env::current_exe().unwrap())
            .args([thread::current().name().unwrap(), "--exact", "--nocapture"])
            .envs([(CHILD, "1"), ("PLAINSAIL_REACTOR", placement), ("PLAINSAIL_THREADS", "2")])
            .envs(variables.iter().copied())
            .stdout(log.try_clone().unwrap())
            .stderr(log.try_clone().unwrap())
            .spawn()
            .unwrap();
        let start = Instant::now();
        while child.try_wait().unwrap().is_none() && start.elapsed() < HANG_LIMIT {
            thread::sleep(Duration::from_millis(10));
        }
        child.kill().unwrap();
        let mut output = String::new();
        log.rewind().and_then(|()| log.read_to_string(&mut output)).unwrap();
        check(child.wait().unwrap(), &format!("{placement}:\n{output}"));
    }
}

fn passed(status: ExitStatus, output: &str) {
    assert!(status.success() && output.contains(" 1 passed"), "{status}, {output}");
}

fn isolated(body: fn() -> io::Result<()>) {
    in_children(&[], body, passed);
}

/// The number after `name` in a `/proc` status file.
fn field(status: &str, name: &str) -> u64 {
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

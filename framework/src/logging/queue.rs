//! The lines that wait between those who log and the thread that writes.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{io, mem, thread};

use log::{Level, Record};
use parking_lot::{Condvar, Mutex};

use super::format::Format;
use super::output::Output;
use crate::runtime::{WaitList, is_simulated, note_wait, wait_for};
use crate::{shield, time};

/// A reader of standard error that has stalled must not keep the process from ending.
const FLUSH_LIMIT: Duration = Duration::from_secs(5);
/// The writer rests this long after a write, so that a busy server does not wake it for every line.
const GATHER_TIME: Duration = Duration::from_millis(2);

/// Never held during a write.
static QUEUE: LazyLock<Mutex<Queue>> = LazyLock::new(Mutex::default);
static RECORD_ADDED: Condvar = Condvar::new();
static DROPPED: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
struct Queue {
    lines: Vec<u8>,
    /// Dropped records count in both.
    records: u64,
    records_done: u64,
    flushers: WaitList,
}

/// Where `env_logger` writes, one whole line in each call.
pub(super) struct Pipe {
    pub bytes_max: usize,
}

impl io::Write for Pipe {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = QUEUE.lock();
        queue.records += 1;
        if queue.lines.len() < self.bytes_max {
            queue.lines.extend_from_slice(line);
        } else {
            DROPPED.fetch_add(1, Ordering::Relaxed);
        }
        drop(queue);
        RECORD_ADDED.notify_one();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Parks until the lines logged so far are written, or for five seconds. A runtime does this as it
/// ends; call it yourself before [`std::process::exit`].
#[track_caller]
pub fn flush() {
    let target = QUEUE.lock().records;
    if target == 0 || is_simulated() {
        return;
    }
    note_wait("the log to be written");
    let is_written = |queue: &mut Queue| (queue.records_done >= target).then_some(());
    let wait = || wait_for(&QUEUE, |queue| &mut queue.flushers, is_written);
    let _ = shield(|| time::timeout(FLUSH_LIMIT, wait));
}

/// How many lines were lost to a full queue or a failed write. Never parks.
pub fn dropped_lines() -> u64 {
    DROPPED.load(Ordering::Relaxed)
}

pub(super) fn write_for_ever(mut output: Output, format: Format) {
    let (mut lines, mut reported) = (Vec::new(), 0);
    loop {
        let mut queue = QUEUE.lock();
        RECORD_ADDED.wait_while(&mut queue, |queue| queue.records == queue.records_done);
        mem::swap(&mut lines, &mut queue.lines);
        let records = queue.records;
        drop(queue);

        DROPPED.fetch_add(output.write(&lines), Ordering::Relaxed);
        let dropped = dropped_lines();
        if dropped > reported && output.write(&report(dropped - reported, format)) == 0 {
            reported = dropped;
        }

        let mut queue = QUEUE.lock();
        queue.records_done = records;
        queue.flushers.wake_all();
        drop(queue);
        // A burst's memory goes back, and steady traffic's is reused.
        lines.shrink_to(2 * lines.len());
        lines.clear();
        thread::sleep(GATHER_TIME);
    }
}

fn report(dropped: u64, format: Format) -> Vec<u8> {
    let mut line = Vec::new();
    let message = format_args!("{dropped} log lines were dropped");
    let record = Record::builder().level(Level::Warn).target(module_path!()).args(message).build();
    format.write(&mut line, &record).expect("a vector takes any bytes");
    line
}

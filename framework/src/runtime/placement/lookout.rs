//! The thread that notices coroutines which wait too long to start, and calls other threads to them.
//!
//! Waking an idle thread for every spawn would cost ten times what the spawn does. The lookout is
//! woken once, comes by now and then while spawning goes on, and sleeps when it stops.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use super::{Load, Message, Shared};

/// The time between looks doubles while they find nothing overdue.
const PAUSE_MIN: Duration = Duration::from_micros(50);
const PAUSE_MAX: Duration = Duration::from_millis(1);
/// After a longer sleep it begins again with the shortest.
const MEMORY: Duration = Duration::from_millis(10);

#[derive(Default)]
#[repr(align(128))]
pub(super) struct Lookout {
    /// Set before the last look ahead of a sleep. A spawner reads it after using a nursery's lock,
    /// so either that look sees the spawn or the spawner sees this.
    is_leaving: AtomicBool,
    is_stopped: AtomicBool,
    thread: OnceLock<Thread>,
}

impl Lookout {
    #[inline]
    pub fn alert(&self) {
        if self.is_leaving.load(Ordering::Relaxed) && self.is_leaving.swap(false, Ordering::Acquire)
        {
            self.thread.get().inspect(|thread| thread.unpark());
        }
    }

    pub fn stop(&self, thread: JoinHandle<()>) {
        self.is_stopped.store(true, Ordering::Release);
        thread.thread().unpark();
        let _ = thread.join();
    }

    pub fn run(&self, shared: &Shared) {
        self.thread.get_or_init(thread::current);
        let (mut pause, mut arrivals_before) = (PAUSE_MIN, 0);
        while !self.is_stopped.load(Ordering::Acquire) {
            let (arrivals, waiting, has_called) = look(shared);
            let is_quiet = waiting == 0 && arrivals == arrivals_before;
            arrivals_before = arrivals;
            if !is_quiet {
                self.is_leaving.store(false, Ordering::Relaxed);
                pause = if has_called { PAUSE_MIN } else { (pause * 2).min(PAUSE_MAX) };
                thread::sleep(pause);
            } else if self.is_leaving.swap(true, Ordering::AcqRel) {
                let left_at = Instant::now();
                thread::park();
                if left_at.elapsed() > MEMORY {
                    pause = PAUSE_MIN;
                }
            }
        }
    }
}

/// Returns the spawns so far, how many of them wait, and whether a thread was called.
fn look(shared: &Shared) -> (u64, usize, bool) {
    let (seats, now) = (&shared.placer.seats, Instant::now());
    let (mut arrivals, mut waiting, mut overdue) = (0, 0, 0);
    let mut helpers = Vec::new();
    for (thread, seat) in seats.iter().enumerate() {
        let sight = seat.nursery.look(now, shared.pulses[thread].is_occupied());
        arrivals += sight.arrivals;
        waiting += sight.waiting;
        overdue += sight.overdue;
        // One that has not answered the last call is held up itself.
        if sight.overdue == 0 && !seat.is_called.load(Ordering::Relaxed) {
            helpers.push(thread);
        }
    }
    let now = Load::now();
    helpers.sort_by_cached_key(|&thread| seats[thread].load.busy_share(now).to_bits());
    helpers.truncate(overdue);
    for &thread in &helpers {
        seats[thread].is_called.store(true, Ordering::Relaxed);
        shared.mailboxes[thread].post(Message::Overdue);
    }
    (arrivals, waiting, !helpers.is_empty())
}

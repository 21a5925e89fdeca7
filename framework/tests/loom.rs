//! The runtime's lock-free protocols, under every interleaving and every reordering that the memory
//! model allows. The files are the runtime's own, built here on loom's atomics. A lost wake-up shows
//! as a deadlock.

#![allow(dead_code, unsafe_code)]

#[path = "../src/runtime/edge.rs"]
mod edge;
#[path = "../src/event/sleep_state.rs"]
mod sleep_state;
#[path = "../src/runtime/wake_state.rs"]
mod wake_state;

use loom::cell::UnsafeCell;
use loom::sync::atomic::{self, AtomicUsize, Ordering};
use loom::sync::{Arc, Mutex};
use loom::thread::{self, Thread};

use edge::Edge;
use sleep_state::{Sleep, SleepState};
use wake_state::WakeState;

/// A business thread with one coroutine.
struct Home {
    owner: Thread,
    sleep: SleepState,
    /// Stands for the inbox, and promises no more order than a channel does.
    posted: AtomicUsize,
    coroutine: WakeState,
    /// Written after the first run, as a coroutine's slot is. loom fails a read that races.
    address: UnsafeCell<bool>,
}

impl Home {
    fn new() -> Arc<Home> {
        Arc::new(Home {
            owner: thread::current(),
            sleep: SleepState::awake(),
            posted: AtomicUsize::new(0),
            coroutine: WakeState::unsettled(),
            address: UnsafeCell::new(false),
        })
    }

    fn wake(&self) {
        if self.coroutine.wake_from_afar() {
            // SAFETY: loom checks this access, and panics rather than let it race.
            assert!(self.address.with(|address| unsafe { *address }));
            self.posted.fetch_add(1, Ordering::Release);
            if self.sleep.to_end().is_some() {
                self.owner.unpark();
            }
        }
    }

    fn cancel(&self) {
        if self.coroutine.cancel() {
            self.wake();
        }
    }

    /// Runs the coroutine, and again for each message, until `is_done`.
    fn run_until(&self, is_done: impl Fn() -> bool) {
        if is_done() {
            return;
        }
        // SAFETY: as above.
        self.address.with_mut(|address| unsafe { *address = true });
        let mut is_queued = self.coroutine.settle();
        for taken in 0.. {
            if is_queued {
                self.coroutine.about_to_run();
                if is_done() {
                    return;
                }
            }
            let is_empty = || self.posted.load(Ordering::Acquire) == taken;
            while self.sleep.sleep_if(Sleep::Park, is_empty, thread::park) {}
            is_queued = true;
        }
    }
}

fn check(model: impl Fn() + Send + Sync + 'static) {
    let mut checker = loom::model::Builder::new();
    checker.preemption_bound.get_or_insert(3);
    checker.check(model);
}

fn beside<T: 'static>(shared: &Arc<T>, work: impl FnOnce(&T) + 'static) -> thread::JoinHandle<()> {
    let shared = shared.clone();
    thread::spawn(move || work(&shared))
}

#[test]
fn a_coroutine_sees_what_each_of_two_wakers_wrote() {
    check(|| {
        let (home, written) = (Home::new(), Arc::new([0, 0].map(AtomicUsize::new)));
        for index in 0..2 {
            let written = written.clone();
            beside(&home, move |home| {
                written[index].store(1, Ordering::Relaxed);
                home.wake();
            });
        }
        home.run_until(|| written.iter().all(|flag| flag.load(Ordering::Relaxed) == 1));
    });
}

#[test]
fn a_cancellation_is_noticed_whatever_else_wakes_the_coroutine() {
    for other in [Home::wake, Home::cancel] {
        check(move || {
            let home = Home::new();
            beside(&home, other);
            beside(&home, Home::cancel);
            home.run_until(|| home.coroutine.is_cancelled());
        });
    }
}

#[test]
fn a_reader_that_parks_after_short_reads_gets_every_byte() {
    struct Socket {
        edge: Edge,
        unread: AtomicUsize,
        waiter: Mutex<Option<Thread>>,
    }

    check(|| {
        let (unread, waiter) = (AtomicUsize::new(0), Mutex::new(None));
        let socket = Arc::new(Socket { edge: Edge::new(), unread, waiter });
        beside(&socket, |socket| {
            for _ in 0..2 {
                socket.unread.fetch_add(1, Ordering::AcqRel);
                let mut waiter = socket.waiter.lock().unwrap();
                socket.edge.report(false);
                waiter.take().inspect(Thread::unpark);
            }
        });
        let mut received = 0;
        while received < 2 {
            let reports = socket.edge.reports();
            if socket.edge.is_drained_at(reports) {
                let mut waiter = socket.waiter.lock().unwrap();
                if socket.edge.reports() == reports {
                    *waiter = Some(thread::current());
                    drop(waiter);
                    thread::park();
                }
            }
            let before = socket.edge.reports();
            match socket.unread.swap(0, Ordering::AcqRel) {
                0 => socket.edge.note_would_block(before),
                count => {
                    received += count;
                    socket.edge.note_success(before, true);
                }
            }
        }
    });
}

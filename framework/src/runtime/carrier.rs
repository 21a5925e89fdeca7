//! Stacks and switching. This is the only module that names `may`.
//!
//! may's scheduler moves coroutines between threads, which is undefined behaviour for code that
//! uses thread-locals. Three of its calls never reach that scheduler, and we make no others:
//! `spawn_local` and `FastBlocker::unpark` run the coroutine on the calling thread, and
//! `FastBlocker::park(None)` returns to that caller.
//!
//! A *carrier* is a may coroutine that runs one job after another, so a spawn usually finds a
//! warm stack on its own thread.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::io;
use std::panic::{self, AssertUnwindSafe, Location};
use std::rc::Rc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use may::sync::FastBlocker;
use parking_lot::Mutex;

use crate::sys::overflow;
use crate::sys::stack::{self, Layout};

const STACK_BYTES_DEFAULT: usize = 256 << 10;
const STACK_BYTES_MIN: usize = 64 << 10;
const STACK_BYTES_MAX: usize = 1 << 30;

pub(super) type Job = Box<dyn FnOnce()>;

/// What a job waits for, and the call that waits.
pub(super) type Wait = (&'static str, &'static Location<'static>);

static STACK_BYTES: OnceLock<usize> = OnceLock::new();
static LAYOUT: OnceLock<Option<Layout>> = OnceLock::new();
static LIMIT: OnceLock<(usize, &str)> = OnceLock::new();
static STACKS_CLAIMED: AtomicUsize = AtomicUsize::new(0);
/// Stacks that two threads map at the same moment stay separate mappings for good.
static MAPPING: Mutex<()> = Mutex::new(());

/// Sets up may for the process, the first time. Later runtimes share its stack size.
pub(super) fn prepare_process(wanted_bytes: Option<usize>) -> io::Result<()> {
    let wanted_bytes = wanted_bytes.map(|bytes| {
        bytes.clamp(STACK_BYTES_MIN, STACK_BYTES_MAX).next_multiple_of(crate::sys::page_size())
    });
    let stack_bytes = *STACK_BYTES.get_or_init(|| wanted_bytes.unwrap_or(STACK_BYTES_DEFAULT));
    if wanted_bytes.is_some_and(|bytes| bytes != stack_bytes) {
        let message =
            format!("an earlier runtime fixed this process's stacks at {stack_bytes} bytes");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }

    static FIRST_SPAWN: Mutex<()> = Mutex::new(());
    let _alone = FIRST_SPAWN.lock();
    if LIMIT.get().is_none() {
        // may fills its pool at the first spawn, and unmaps stacks past the capacity. Unmapping
        // would split merged mappings, so the capacity goes from the least to the most.
        let settings = may::config();
        settings.set_workers(1).set_pool_capacity(1).set_worker_pin(false);
        settings.set_stack_size(stack_bytes / size_of::<usize>());
        let first = overflow::install_around(|| Carrier::start(StackClaim::unchecked()))?;
        settings.set_pool_capacity(usize::MAX / 2);
        first.retire();
        LIMIT.get_or_init(|| stack::limit(LAYOUT.get().copied().flatten(), stack_bytes));
    }
    Ok(())
}

fn stack_bytes() -> usize {
    *STACK_BYTES.get().expect("the process is prepared")
}

/// The right to one stack. It is claimed by whoever spawns, so that the refusal reaches them.
pub(super) struct StackClaim(());

impl StackClaim {
    pub fn new() -> io::Result<Self> {
        let (limit, setting) = *LIMIT.get().expect("the process is prepared");
        let claim = StackClaim::unchecked();
        if STACKS_CLAIMED.load(Ordering::Relaxed) > limit {
            let message = format!("no stack for more than {limit} coroutines; raise {setting}");
            return Err(io::Error::new(io::ErrorKind::OutOfMemory, message));
        }
        Ok(claim)
    }

    fn unchecked() -> Self {
        STACKS_CLAIMED.fetch_add(1, Ordering::Relaxed);
        StackClaim(())
    }
}

impl Drop for StackClaim {
    fn drop(&mut self) {
        STACKS_CLAIMED.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Not `Send`, which is what pins a coroutine to its thread.
#[derive(Clone)]
pub(super) struct Carrier(Rc<State>);

struct State {
    blocker: FastBlocker,
    job: Cell<Option<Job>>,
    busy: Cell<bool>,
    anchor: Cell<usize>,
    /// About where the stack ended when it was last left.
    left_at: Cell<usize>,
    last_wait: Cell<Option<Wait>>,
    _claim: StackClaim,
}

struct StaysOnThisThread(Carrier);

// SAFETY: may asks for `Send` because its scheduler moves coroutines. This value goes only into a
// coroutine that is started by `spawn_local` and resumed through `Carrier`, on the same thread.
unsafe impl Send for StaysOnThisThread {}

impl Carrier {
    pub fn start(claim: StackClaim) -> io::Result<Carrier> {
        let carrier = Carrier(Rc::new(State {
            blocker: FastBlocker::default(),
            job: Cell::new(None),
            busy: Cell::new(false),
            anchor: Cell::new(0),
            left_at: Cell::new(0),
            last_wait: Cell::new(None),
            _claim: claim,
        }));
        let inside = StaysOnThisThread(carrier.clone());
        let _alone = MAPPING.lock();
        // SAFETY: may's two conditions are that the coroutine uses no thread-local across a move,
        // and stays within its stack. It never moves, and `overflow` aborts if it leaves the stack.
        let spawn = || unsafe { may::coroutine::Builder::new().spawn_local(move || carry(inside)) };
        // `generator` panics when the kernel refuses a mapping.
        match panic::catch_unwind(AssertUnwindSafe(spawn)) {
            Ok(spawned) => spawned.map(|_| carrier),
            Err(_) => Err(io::Error::new(io::ErrorKind::OutOfMemory, "cannot map another stack")),
        }
    }

    /// Gives an idle carrier the job that the next `resume` starts.
    pub fn load(&self, job: Job) {
        assert!(!self.0.busy.replace(true), "the carrier has a job");
        self.0.job.set(Some(job));
        self.0.last_wait.set(None);
    }

    #[inline]
    pub fn last_wait(&self) -> &Cell<Option<Wait>> {
        &self.0.last_wait
    }

    /// Runs the job until it suspends or ends, and tells whether it ended. Only the business
    /// thread's loop calls this, so the carrier is parked.
    pub fn resume(&self, name: &str) -> bool {
        overflow::watch(self.0.anchor.get(), stack_bytes(), name, || self.0.blocker.unpark());
        !self.0.busy.get()
    }

    /// Among many connections, a stack has left the cache by the time its turn comes.
    #[inline]
    pub fn prefetch(&self) {
        stack::prefetch(self.0.left_at.get(), self.0.anchor.get());
    }

    /// Called by the job, to return from `resume`.
    #[inline(always)]
    pub fn suspend(&self) {
        self.0.left_at.set(stack::pointer());
        self.0.blocker.park(None).expect("nothing cancels or times out a carrier");
    }

    /// Ends an idle carrier. Its stack goes to may's pool, for any thread to use.
    pub fn retire(self) {
        assert!(!self.0.busy.get(), "a job's destructors would never run");
        self.0.blocker.unpark();
    }
}

#[inline(never)]
fn carry(StaysOnThisThread(carrier): StaysOnThisThread) {
    let marker = 0u8;
    let anchor = std::ptr::from_ref(std::hint::black_box(&marker)).expose_provenance();
    carrier.0.anchor.set(anchor);
    // SAFETY: the first carrier has a fresh stack, and may's pool never unmaps it.
    let layout = *LAYOUT.get_or_init(|| unsafe { Layout::probe(anchor, stack_bytes()) });
    if let Some(layout) = layout {
        // SAFETY: every carrier enters this function by the same calls, so at the same depth.
        unsafe { layout.take_over(anchor) };
    }
    carrier.suspend();
    while let Some(job) = carrier.0.job.take() {
        // A job catches its own panic. This is for a result that panics as it is dropped.
        if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(job)) {
            std::mem::forget(payload);
        }
        carrier.0.busy.set(false);
        carrier.suspend();
    }
    if let Some(layout) = layout {
        // SAFETY: as above.
        unsafe { layout.hand_back(anchor) };
    }
}

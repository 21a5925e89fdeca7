//! Stacks and switching. This is the only module that names `may`.
//!
//! may's scheduler moves coroutines between threads, which is undefined behaviour for code that
//! uses thread-locals. Three of its calls never reach that scheduler, and we make no others:
//! `spawn_local` and `FastBlocker::unpark` run the coroutine on the calling thread, and
//! `FastBlocker::park(None)` returns to that caller. A job could make others, such as
//! `may::coroutine::sleep`, so while it runs may is not shown that this is a coroutine, and blocks
//! the thread as it would any other.
//!
//! A *carrier* is a may coroutine that runs one job after another and never ends, so a spawn
//! usually finds a warm stack on its own thread. It is resumed by the thread's loop, or by a job
//! that is about to wait for its children, and returns to whichever that was.

#![allow(unsafe_code)]

use std::cell::{Cell, Ref, RefCell};
use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::{hint, io, mem, ptr};

use may::sync::FastBlocker;
use parking_lot::Mutex;

use super::control::Control;
use crate::sys::stack::{self, Stack};
use crate::sys::{overflow, page_size};

const STACK_BYTES_DEFAULT: usize = 1 << 20;
const STACK_BYTES_MIN: usize = 64 << 10;
const STACK_BYTES_MAX: usize = 1 << 30;
/// Idle stacks that a thread keeps warm. Others give their pages back.
const WARM_CARRIERS_MAX: usize = 256;
/// A process with many stacks maps several at a time, which makes each cheaper.
const BATCH_STACKS_MAX: usize = 32;

const _: () = assert!(size_of::<may::coroutine::Coroutine>() == size_of::<usize>());

pub(super) type Job = Box<dyn FnOnce()>;

/// What a job waits for, and the call that waits.
pub(super) type Wait = (&'static str, &'static Location<'static>);

static STACK_BYTES: OnceLock<usize> = OnceLock::new();
static LIMIT: OnceLock<Option<(usize, &str)>> = OnceLock::new();
/// Counted only if there is a limit.
static STACKS_CLAIMED: AtomicUsize = AtomicUsize::new(0);
/// Held while stacks are mapped: those that two threads map at the same moment stay separate
/// mappings for good.
static STACKS_MAPPED: Mutex<usize> = Mutex::new(0);
static SPARES: Mutex<Vec<Spare>> = Mutex::new(Vec::new());

/// Sets up may for the process, the first time. Later runtimes share its stack size.
pub(super) fn prepare_process(wanted_bytes: Option<usize>) -> io::Result<()> {
    let wanted_bytes = wanted_bytes
        .map(|bytes| bytes.clamp(STACK_BYTES_MIN, STACK_BYTES_MAX).next_multiple_of(page_size()));
    let stack_bytes = *STACK_BYTES.get_or_init(|| wanted_bytes.unwrap_or(STACK_BYTES_DEFAULT));
    if wanted_bytes.is_some_and(|bytes| bytes != stack_bytes) {
        let message =
            format!("an earlier runtime fixed this process's stacks at {stack_bytes} bytes");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }

    static FIRST_SPAWN: Mutex<()> = Mutex::new(());
    let _alone = FIRST_SPAWN.lock();
    if LIMIT.get().is_none() {
        // The first spawn starts may's own threads and fills its pool, neither of which we use.
        may::config().set_workers(1).set_pool_capacity(1).set_worker_pin(false);
        let limit = stack::limit(stack_bytes);
        overflow::install_around(Carrier::spare_or_new)?.give_up();
        LIMIT.get_or_init(|| limit);
    }
    Ok(())
}

/// The right to one stack. It is claimed by whoever spawns, so that the refusal reaches them.
pub(super) struct StackClaim(());

impl StackClaim {
    #[inline]
    pub fn new() -> io::Result<Self> {
        let claim = StackClaim(());
        if let Some((limit, setting)) = stack_limit()
            && STACKS_CLAIMED.fetch_add(1, Ordering::Relaxed) >= limit
        {
            let message = format!("no stack for more than {limit} coroutines; raise {setting}");
            return Err(io::Error::new(io::ErrorKind::OutOfMemory, message));
        }
        Ok(claim)
    }
}

impl Drop for StackClaim {
    #[inline]
    fn drop(&mut self) {
        if stack_limit().is_some() {
            STACKS_CLAIMED.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

/// How many coroutines the process can have at once.
pub(crate) fn stacks_max() -> usize {
    LIMIT.get().copied().flatten().map_or(usize::MAX, |(limit, _)| limit)
}

#[inline]
fn stack_limit() -> Option<(usize, &'static str)> {
    *LIMIT.get().expect("the process is prepared")
}

/// One thread's idle carriers.
#[derive(Default)]
pub(super) struct Shelf {
    warm: Vec<Carrier>,
    room: usize,
}

impl Shelf {
    pub fn for_one_of(threads: usize) -> Shelf {
        // Idle stacks hold no claim, so all shelves together may add only a little to the limit.
        Shelf { warm: Vec::new(), room: WARM_CARRIERS_MAX.min(stacks_max() / 64 / threads) }
    }

    /// An idle carrier: a warm one, or else a spare one, or else a new one.
    #[inline]
    pub fn take(&mut self) -> io::Result<Carrier> {
        self.warm.pop().map_or_else(Carrier::spare_or_new, Ok)
    }

    /// The caller keeps no copy of `carrier`.
    #[inline]
    pub fn put(&mut self, carrier: Carrier) {
        carrier.0.control.take();
        if self.warm.len() < self.room { self.warm.push(carrier) } else { carrier.give_up() }
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        self.warm.drain(..).for_each(Carrier::give_up);
    }
}

/// Not `Send`, which is what pins a job to its thread.
#[derive(Clone, Copy)]
pub(super) struct Carrier(&'static State);

/// It lives in the carrier's first frame.
struct State {
    blocker: FastBlocker,
    stack: Stack,
    /// About where the stack ended when it was last left.
    left_at: Cell<usize>,
    /// The addresses of what a run touches on the heap: the job, its control, and three of may's.
    on_heap: [Cell<usize>; 5],
    last_wait: Cell<Option<Wait>>,
    /// Of the coroutine whose job it has.
    control: RefCell<Option<Arc<Control>>>,
    job: Cell<Option<Job>>,
    busy: Cell<bool>,
}

/// An idle carrier that belongs to no thread.
struct Spare(Carrier);

// SAFETY: a spare has no job, and its last thread has kept no copy of it. Its only frames are
// `carry`, which uses no thread-local, and may's, which are made to be moved.
unsafe impl Send for Spare {}

thread_local! {
    /// Where a new carrier introduces itself.
    static NEWEST: Cell<Option<Carrier>> = const { Cell::new(None) };
}

impl Carrier {
    fn spare_or_new() -> io::Result<Carrier> {
        let spare = || SPARES.lock().pop().map(|Spare(carrier)| carrier);
        if let Some(carrier) = spare() {
            return Ok(carrier);
        }
        let mut mapped = STACKS_MAPPED.lock();
        // Another thread may have mapped a batch meanwhile.
        if let Some(carrier) = spare() {
            return Ok(carrier);
        }
        let wanted = (*mapped / 64).clamp(1, BATCH_STACKS_MAX);
        let mut batch = vec![Carrier::map()?];
        batch.extend((1..wanted).map_while(|_| Carrier::map().ok()));
        *mapped += batch.len();
        drop(mapped);
        // SAFETY: they have run no job, so their frames are all at the top.
        unsafe { Stack::free_sentinels(batch.iter().map(|carrier| carrier.0.stack)) };
        SPARES.lock().extend(batch.drain(1..).map(Spare));
        Ok(batch[0])
    }

    fn map() -> io::Result<Carrier> {
        let bytes = *STACK_BYTES.get().expect("the process is prepared");
        let words = stack::mapped_bytes(bytes) / size_of::<usize>();
        let builder = may::coroutine::Builder::new().stack_size(words);
        // SAFETY: may's two conditions are that the coroutine uses no thread-local across a move,
        // and stays within its stack. It moves only as a `Spare`, and `overflow` aborts if it
        // leaves the stack.
        let spawn = || unsafe { builder.spawn_local(move || carry(bytes)) };
        // `generator` panics when the kernel refuses a mapping.
        let _ = panic::catch_unwind(AssertUnwindSafe(spawn));
        let refusal = || io::Error::new(io::ErrorKind::OutOfMemory, "cannot map another stack");
        NEWEST.take().inspect(|new| new.0.stack.swap_guard_page_for_region()).ok_or_else(refusal)
    }

    /// Gives an idle carrier the job that the next `resume` starts.
    #[inline]
    pub fn load(self, job: Job, control: Arc<Control>) {
        assert!(!self.0.busy.replace(true), "the carrier has a job");
        self.0.on_heap[0].set(ptr::from_ref(&*job).addr());
        self.0.on_heap[1].set(Arc::as_ptr(&control).addr());
        self.0.control.replace(Some(control));
        self.0.job.set(Some(job));
        self.0.last_wait.set(None);
    }

    #[inline]
    pub fn control(self) -> Ref<'static, Arc<Control>> {
        Ref::map(self.0.control.borrow(), |control| control.as_ref().expect("it was loaded"))
    }

    #[inline]
    pub fn last_wait(self) -> &'static Cell<Option<Wait>> {
        &self.0.last_wait
    }

    /// Runs the job until it suspends or ends, and tells whether it ended. The carrier has to
    /// be parked.
    #[inline(always)]
    pub fn resume(self) -> bool {
        overflow::watch(self.0.stack.addresses(), self.control().name(), || {
            self.0.blocker.unpark()
        });
        !self.0.busy.get()
    }

    /// Among many connections, a coroutine has left the cache by the time its turn comes. This is the
    /// first step of bringing it back, for two turns ahead.
    #[inline]
    pub fn prefetch_state(self) {
        stack::prefetch(ptr::from_ref(self.0).addr(), size_of::<State>().div_ceil(64) + 1);
    }

    /// The second step, for one turn ahead: what the state points at.
    #[inline]
    pub fn prefetch_rest(self) {
        self.0.stack.prefetch(self.0.left_at.get());
        self.0.on_heap.iter().for_each(|address| stack::prefetch(address.get(), 3));
    }

    /// Called by the job, to return from `resume`.
    #[inline(always)]
    pub fn suspend(self) {
        self.0.left_at.set(stack::pointer());
        // SAFETY: the job runs on this carrier's stack.
        unsafe { self.0.stack.show_mark(true) };
        let parked = self.0.blocker.park(None);
        // SAFETY: as above.
        unsafe { self.0.stack.show_mark(false) };
        parked.expect("nothing cancels or times out a carrier");
    }

    /// Frees what pages it can, and leaves the carrier for any thread to use.
    fn give_up(self) {
        assert!(!self.0.busy.get(), "a job must not change thread");
        // SAFETY: without a job it is parked in `suspend`, which set `left_at`.
        unsafe { self.0.stack.trim(self.0.left_at.get()) };
        SPARES.lock().push(Spare(self));
    }
}

#[inline(never)]
fn carry(stack_bytes: usize) {
    // SAFETY: `map` runs this as a may coroutine with such a stack, and it never ends.
    let stack = unsafe { Stack::of_caller(stack_bytes) };
    let handle = may::coroutine::current();
    // SAFETY: the handle is one pointer, of which only the address is kept.
    let handle_at = unsafe { mem::transmute_copy::<may::coroutine::Coroutine, usize>(&handle) };
    // A guess, good enough to prefetch: the blocker gets the block of its size that was freed last.
    let blocker_at = Arc::as_ptr(&hint::black_box(Arc::new(0usize))).addr();
    let state = State {
        blocker: FastBlocker::default(),
        stack,
        on_heap: [0, 0, stack.mark(), handle_at, blocker_at].map(Cell::new),
        left_at: Cell::new(0),
        last_wait: Cell::new(None),
        control: RefCell::new(None),
        job: Cell::new(None),
        busy: Cell::new(false),
    };
    // SAFETY: this function neither returns nor unwinds from here on, so `state` lasts for ever.
    let carrier = Carrier(unsafe { &*ptr::from_ref(&state) });
    introduce(carrier);
    loop {
        carrier.suspend();
        run_job(carrier);
    }
}

// These two are out of line, so that `carry` cannot keep the address of a thread-local.

#[inline(never)]
fn introduce(carrier: Carrier) {
    NEWEST.set(Some(carrier));
}

#[inline(never)]
fn run_job(Carrier(state): Carrier) {
    if let Some(job) = state.job.take() {
        super::join::contain_panic(job);
    }
    state.busy.set(false);
}

//! A runtime's settings, its start and its shutdown.

use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{env, fmt, io, panic, thread};

use parking_lot::Mutex;

use super::join::Promise;
use super::placement::Placer;
use super::spawn::no_runtime;
use super::turns::Turns;
use super::watchdog::{Pulse, Watchdog};
use super::worker::{Message, Worker};
use super::{Builder, CoroutineInfo, JoinError, JoinHandle, Permits, carrier, shield};
use crate::event::{Inbox, Mailbox, Placement, Pool, Reactor, Timers, start_vital_thread};

const BLOCKING_THREADS_DEFAULT: usize = 64;
const WATCHDOG_THRESHOLD_DEFAULT: Duration = Duration::from_millis(500);
const WATCHDOG_THRESHOLD_MIN: Duration = Duration::from_millis(10);
/// The top bit of `Shared::census`.
const STOPPING: usize = 1 << (usize::BITS - 1);

/// Runs `main` as a coroutine on a runtime with default settings, then shuts the runtime down
/// and flushes the [log](crate::logging). Blocks the calling thread.
#[track_caller]
pub fn run<T, E>(main: impl FnOnce() -> Result<T, E> + Send + 'static) -> Result<T, E>
where
    T: Send + 'static,
    E: From<io::Error> + Send + 'static,
{
    Runtime::builder().build()?.run(main)
}

/// What all threads of one runtime share.
pub(super) struct Shared {
    pub mailboxes: Vec<Arc<Mailbox<Message>>>,
    /// `None` in a simulation.
    pub services: Option<Arc<Services>>,
    /// Coroutines spawned and not ended, and the `STOPPING` bit. They are one word so that no
    /// spawn slips in after the last coroutine has told the threads to exit.
    census: AtomicUsize,
    pub placer: Placer,
    pub pulses: Vec<Pulse>,
    pub dump_requests: Vec<Mutex<Vec<Promise<Vec<CoroutineInfo>>>>>,
    pub watchdog: Watchdog,
}

pub(super) struct Services {
    pub timers: Timers,
    pub pool: Arc<Pool>,
    /// One for each job that the pool may hold.
    pub pool_permits: Permits,
}

impl Shared {
    pub fn new(mailboxes: Vec<Arc<Mailbox<Message>>>, services: Option<Arc<Services>>) -> Shared {
        Shared {
            pulses: mailboxes.iter().map(|_| Pulse::new()).collect(),
            dump_requests: mailboxes.iter().map(|_| Mutex::default()).collect(),
            watchdog: Watchdog::default(),
            placer: Placer::new(mailboxes.len()),
            mailboxes,
            services,
            census: AtomicUsize::new(0),
        }
    }

    pub fn coroutines(&self) -> usize {
        self.census.load(Ordering::Relaxed) & !STOPPING
    }

    pub fn admit_coroutine(&self) -> io::Result<()> {
        let admit = |census| (census & STOPPING == 0).then_some(census + 1);
        match self.census.fetch_update(Ordering::AcqRel, Ordering::Acquire, admit) {
            Ok(_) => Ok(()),
            Err(_) => Err(io::Error::other("the runtime is shutting down")),
        }
    }

    pub fn coroutine_ended(&self) {
        if self.census.fetch_sub(1, Ordering::AcqRel) == STOPPING + 1 {
            self.broadcast(|| Message::Exit);
        }
    }

    fn stop(&self) {
        match self.census.fetch_or(STOPPING, Ordering::AcqRel) {
            0 => self.broadcast(|| Message::Exit),
            _ => self.broadcast(|| Message::Stop),
        }
    }

    fn broadcast(&self, message: impl Fn() -> Message) {
        self.mailboxes.iter().for_each(|mailbox| mailbox.post(message()));
    }
}

/// Settings for a [`Runtime`]. None of its calls park.
#[derive(Clone, Debug, Default)]
pub struct RuntimeBuilder {
    threads: Option<usize>,
    placement: Option<Placement>,
    is_unpaced: bool,
    blocking_threads: Option<usize>,
    stack_bytes: Option<usize>,
    watchdog: Option<Option<Duration>>,
}

impl RuntimeBuilder {
    /// The number of business threads, at least 1. The default is `PLAINSAIL_THREADS` from the
    /// environment, or else one for each core.
    pub fn threads(mut self, count: usize) -> Self {
        self.threads = Some(count.max(1));
        self
    }

    /// Whether each reactor has a thread to serve crowds. The default is `PLAINSAIL_REACTOR` from the environment
    /// (`dedicated` or `inline`), or else dedicated.
    pub fn reactor(mut self, placement: Placement) -> Self {
        self.placement = Some(placement);
        self
    }

    /// Whether reactors pause for about 0.15 ms to gather larger batches while 16 or more sockets are
    /// busy, and yield their core first while 3 or more are. That saves CPU, and is on by default. A server
    /// whose clients wait on a chain of short steps does better without.
    pub fn pacing(mut self, is_paced: bool) -> Self {
        self.is_unpaced = !is_paced;
        self
    }

    /// The most threads in the blocking pool, at least 1; 64 by default. Further callers park.
    pub fn blocking_threads(mut self, count: usize) -> Self {
        self.blocking_threads = Some(count.max(1));
        self
    }

    /// The size of every stack, from 64 KiB to 1 GiB; 1 MiB by default. Only pages that are
    /// touched take memory. The first runtime fixes the size for the whole process.
    pub fn stack_bytes(mut self, bytes: usize) -> Self {
        self.stack_bytes = Some(bytes);
        self
    }

    /// How long a coroutine may run without parking before the log names it, once for each such
    /// run; 500 ms by default and at least 10 ms. `None` turns the watchdog off.
    pub fn watchdog(mut self, threshold: impl Into<Option<Duration>>) -> Self {
        self.watchdog = Some(threshold.into().map(|time| time.max(WATCHDOG_THRESHOLD_MIN)));
        self
    }

    /// Starts the runtime's threads.
    pub fn build(self) -> io::Result<Runtime> {
        let threads = match self.threads {
            Some(count) => count,
            None => from_environment("PLAINSAIL_THREADS")?
                .or(thread::available_parallelism().ok())
                .map_or(1, NonZeroUsize::get),
        };
        let placement = match self.placement {
            Some(placement) => placement,
            None => from_environment("PLAINSAIL_REACTOR")?.unwrap_or_default(),
        };
        let blocking_threads = self.blocking_threads.unwrap_or(BLOCKING_THREADS_DEFAULT);
        carrier::prepare_process(self.stack_bytes)?;

        let inboxes: Vec<Inbox<Message>> = (0..threads).map(|_| Inbox::new()).collect();
        let services = Arc::new(Services {
            timers: Timers::new(threads),
            pool: Pool::start(blocking_threads)?,
            pool_permits: Permits::new(blocking_threads),
        });
        let mailboxes = inboxes.iter().map(|inbox| inbox.mailbox().clone()).collect();
        let shared = Arc::new(Shared::new(mailboxes, Some(services.clone())));
        // From here a failure drops `runtime`, which stops the threads started so far.
        let mut runtime = Runtime {
            handle: Handle(shared.clone()),
            services: services.clone(),
            workers: Vec::new(),
            timer: None,
            lookout: None,
            watchdog: None,
            not_send: PhantomData,
        };
        for (index, inbox) in inboxes.into_iter().enumerate() {
            let reactor = Reactor::new(placement, !self.is_unpaced, &inbox, index)?;
            let shared = shared.clone();
            let work = move || {
                Worker::new(shared, index, Some(reactor.watcher()))
                    .occupy_thread(|worker| Turns::new(worker, &inbox, reactor).take_all())
            };
            runtime.workers.push(start_vital_thread(format!("business-{index}"), work)?);
        }
        if let Some(threshold) = self.watchdog.unwrap_or(Some(WATCHDOG_THRESHOLD_DEFAULT)) {
            let shared = shared.clone();
            let watch = move || shared.watchdog.run(&shared.pulses, threshold);
            runtime.watchdog = Some(thread::Builder::new().name("watchdog".into()).spawn(watch)?);
        }
        runtime.lookout = Placer::start_lookout(&shared)?;
        let keep_time = move || services.timers.run(&shared.mailboxes);
        runtime.timer = Some(start_vital_thread("timer".into(), keep_time)?);
        Ok(runtime)
    }
}

fn from_environment<T: FromStr<Err: fmt::Display>>(name: &str) -> io::Result<Option<T>> {
    let Some(value) = env::var_os(name) else { return Ok(None) };
    value.to_string_lossy().parse().map(Some).map_err(|error| {
        io::Error::new(io::ErrorKind::InvalidInput, format!("{name}={value:?}: {error}"))
    })
}

/// Business threads with their event layer. Several runtimes can run in one process.
///
/// Dropping it cancels every coroutine and blocks until all have ended, so every destructor runs.
/// A coroutine that ignores [`WaitError::Cancelled`](crate::WaitError) holds that up.
pub struct Runtime {
    handle: Handle,
    services: Arc<Services>,
    workers: Vec<thread::JoinHandle<()>>,
    timer: Option<thread::JoinHandle<()>>,
    lookout: Option<thread::JoinHandle<()>>,
    watchdog: Option<thread::JoinHandle<()>>,
    /// Dropped by one of its own coroutines, it would wait for itself. `Handle` can be sent.
    not_send: PhantomData<*const ()>,
}

impl Runtime {
    /// Default settings, to be changed before [`RuntimeBuilder::build`]. Never parks.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// Runs `main` as a coroutine and blocks until it ends. Its panic becomes the caller's.
    #[track_caller]
    pub fn run<T, E>(&self, main: impl FnOnce() -> Result<T, E> + Send + 'static) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<io::Error> + Send + 'static,
    {
        let main = Builder::new().name("main").spawn_on(&self.handle, main)?;
        match shield(|| main.join()) {
            Ok(result) => result,
            Err(JoinError::Panicked(caught)) => panic::resume_unwind(caught.into_payload()),
            Err(error) => Err(io::Error::from(error).into()),
        }
    }

    /// For spawning from ordinary threads. Never parks.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Runtime").field(&self.handle).finish()
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.handle.0.stop();
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
        self.services.timers.stop();
        self.timer.take().map(thread::JoinHandle::join);
        self.services.pool.stop();
        if let Some(thread) = self.lookout.take() {
            self.handle.0.placer.stop_lookout(thread);
        }
        if let Some(thread) = self.watchdog.take() {
            self.handle.0.watchdog.stop(thread);
        }
        log::logger().flush();
    }
}

/// A reference to a runtime that any thread can hold and spawn through.
#[derive(Clone)]
pub struct Handle(pub(super) Arc<Shared>);

impl Handle {
    /// The runtime of the calling coroutine. Never parks.
    pub fn current() -> io::Result<Handle> {
        Worker::with(|worker| Handle(worker.shared.clone())).ok_or_else(no_runtime)
    }

    /// Like [`spawn`](crate::spawn), from any thread. Never parks.
    #[track_caller]
    pub fn spawn<T: Send + 'static>(
        &self,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<JoinHandle<T>> {
        Builder::new().spawn_on(self, body)
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Handle").field("threads", &self.0.mailboxes.len()).finish()
    }
}

//! Socket readiness, from mio. Each business thread has one reactor.
//!
//! A business thread with nothing to run waits in the reactor itself, which costs no second wake-up.
//! In a crowd it always has something to run, and the reactor's own thread fetches the next batch
//! while it finishes the last.

use std::io;
use std::os::fd::RawFd;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Poll, Registry, Token};
use parking_lot::Mutex;

use super::pacer::{Pacer, Pause};
use super::{Completion, Inbox, Key, Mailbox, start_vital_thread};
use crate::sys::readiness::{INTEREST, reads_stop_early};

pub(crate) const BATCH_EVENTS_MAX: usize = 1024;
/// A batch of this size pays for the wake-ups of the reactor's thread.
const CROWD_EVENTS: usize = 128;
const WAKER: Token = Token(Key::NONE.to_bits() as usize);
const _: () = assert!(usize::BITS == 64, "a token holds a whole key");

/// Where a business thread's reactor runs.
///
/// In either place, while 16 or more of its sockets are active each millisecond, a reactor waits
/// about 0.15 ms after a small batch, so that one wake-up serves more of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// On a thread of its own while 128 or more sockets are ready at once, and otherwise on the
    /// business thread.
    #[default]
    Dedicated,
    /// Always on the business thread, between turns.
    Inline,
}

impl FromStr for Placement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "dedicated" => Ok(Placement::Dedicated),
            "inline" => Ok(Placement::Inline),
            _ => Err(format!("{text:?} is no reactor placement; use \"dedicated\" or \"inline\"")),
        }
    }
}

/// One edge-triggered report about a socket.
#[derive(Clone, Copy)]
pub(crate) struct Readiness {
    pub source: Key,
    pub readable: bool,
    pub writable: bool,
    /// A short read may leave something behind that no further report announces.
    pub reads_stop_early: bool,
}

/// Adds descriptors to a reactor and takes them out, from any thread.
#[derive(Clone)]
pub(crate) struct Watcher(Arc<Registry>);

impl Watcher {
    /// Reports on `descriptor`, starting with its present state, until it is closed.
    pub fn watch(&self, descriptor: RawFd, source: Key) -> io::Result<()> {
        let token = Token(source.to_bits() as usize);
        match self.0.register(&mut SourceFd(&descriptor), token, INTEREST) {
            // The kernel keeps the entry of a closed descriptor for as long as a duplicate is open.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                self.0.reregister(&mut SourceFd(&descriptor), token, INTEREST)
            }
            registered => registered,
        }
    }

    /// If it fails, reports go on and are dropped as late ones are.
    pub fn unwatch(&self, descriptor: RawFd) {
        let _ = self.0.deregister(&mut SourceFd(&descriptor));
    }
}

struct Poller {
    poll: Poll,
    events: Events,
    pacer: Option<Pacer>,
    /// What the pacer asked for after the last batch.
    pause: Option<Pause>,
    is_crowded: bool,
}

impl Poller {
    fn yield_core(&mut self) {
        let started = Instant::now();
        thread::yield_now();
        if let Some(pacer) = &mut self.pacer {
            pacer.note_yield(started, started.elapsed());
        }
    }

    fn collect(&mut self, timeout: Option<Duration>, batch: &mut Vec<Readiness>) {
        match self.poll.poll(&mut self.events, timeout) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return,
            Err(error) => panic!("the reactor cannot poll: {error}"),
        }
        batch.extend(self.events.iter().filter(|event| event.token() != WAKER).map(|event| {
            let closed = event.is_read_closed() || event.is_write_closed() || event.is_error();
            Readiness {
                source: Key::from_bits(event.token().0 as u64),
                readable: event.is_readable() || closed,
                writable: event.is_writable() || closed,
                reads_stop_early: closed || reads_stop_early(event),
            }
        }));
        self.is_crowded = batch.len() >= CROWD_EVENTS;
        if !batch.is_empty() {
            self.pause =
                self.pacer.as_mut().and_then(|pacer| pacer.pause_after(batch, Instant::now()));
        }
    }
}

/// A business thread's end of its reactor.
pub(crate) struct Reactor {
    watcher: Watcher,
    /// Never waited for: it is the reactor thread's while it is lent, and otherwise ours.
    poller: Arc<Mutex<Poller>>,
    thread: Option<ReactorThread>,
    is_lent: bool,
}

impl Reactor {
    pub fn new<M>(
        placement: Placement,
        is_paced: bool,
        inbox: &Inbox<M>,
        index: usize,
    ) -> io::Result<Self>
    where
        M: From<Completion> + Send + 'static,
    {
        let poll = Poll::new()?;
        let watcher = Watcher(Arc::new(poll.registry().try_clone()?));
        let waker = mio::Waker::new(poll.registry(), WAKER)?;
        inbox.set_poll_waker(waker);
        let poller = Arc::new(Mutex::new(Poller {
            poll,
            events: Events::with_capacity(BATCH_EVENTS_MAX),
            pacer: is_paced.then(|| Pacer::new(Instant::now())),
            pause: None,
            is_crowded: false,
        }));
        let start = || ReactorThread::start(poller.clone(), inbox.mailbox().clone(), index);
        let thread = (placement == Placement::Dedicated).then(start).transpose()?;
        Ok(Reactor { watcher, poller, thread, is_lent: false })
    }

    pub fn watcher(&self) -> Watcher {
        self.watcher.clone()
    }

    /// Whether a batch, which may be empty, is about to come through the inbox.
    pub fn is_lent(&self) -> bool {
        self.is_lent
    }

    pub fn note_batch_from_thread(&mut self) {
        self.is_lent = false;
    }

    /// If the last batch was large, has the reactor's thread send the next one through the inbox.
    pub fn ask_ahead_in_a_crowd(&mut self) {
        if let Some(thread) = &self.thread
            && !self.is_lent
            && self.poller.lock().is_crowded
        {
            self.is_lent = true;
            thread.ask_for_batch();
        }
    }

    /// Fills `batch` without sleeping, unless the next one is coming through the inbox.
    pub fn check(&self, batch: &mut Vec<Readiness>) {
        if !self.is_lent {
            self.poller.lock().collect(Some(Duration::ZERO), batch);
        }
    }

    /// Sleeps until `batch` or the inbox may hold something. Returns false if a message came
    /// before it could look at the sockets.
    pub fn wait<M>(&self, inbox: &Inbox<M>, batch: &mut Vec<Readiness>) -> bool {
        if self.is_lent {
            return inbox.park_if_empty(None);
        }
        let mut poller = self.poller.lock();
        match poller.pause.take() {
            Some(Pause::Sleep(duration)) => _ = inbox.park_if_empty(Some(duration)),
            Some(Pause::Yield) => poller.yield_core(),
            None => {}
        }
        inbox.poll_if_empty(|| poller.collect(None, batch))
    }
}

/// Polls only when asked, so that reports pile up in the kernel while the business thread works and
/// arrive as one batch.
struct ReactorThread {
    requests: Arc<Requests>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Requests {
    batch: AtomicBool,
    stop: AtomicBool,
}

impl ReactorThread {
    fn start<M>(
        poller: Arc<Mutex<Poller>>,
        mailbox: Arc<Mailbox<M>>,
        index: usize,
    ) -> io::Result<Self>
    where
        M: From<Completion> + Send + 'static,
    {
        let requests = Arc::new(Requests::default());
        let wanted = requests.clone();
        let thread = start_vital_thread(format!("reactor-{index}"), move || {
            while !wanted.stop.load(Ordering::Acquire) {
                if wanted.batch.swap(false, Ordering::Acquire) {
                    let mut batch = Vec::new();
                    poller.lock().collect(Some(Duration::ZERO), &mut batch);
                    mailbox.post(Completion::Ready(batch));
                } else {
                    thread::park();
                }
            }
        })?;
        Ok(ReactorThread { requests, thread: Some(thread) })
    }

    fn ask_for_batch(&self) {
        self.requests.batch.store(true, Ordering::Release);
        self.thread.as_ref().inspect(|handle| handle.thread().unpark());
    }
}

impl Drop for ReactorThread {
    fn drop(&mut self) {
        self.requests.stop.store(true, Ordering::Release);
        if let Some(handle) = self.thread.take() {
            handle.thread().unpark();
            let _ = handle.join();
        }
    }
}

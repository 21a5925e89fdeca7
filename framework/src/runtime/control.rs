//! The part of a coroutine that other threads may touch: waking it and cancelling it.

use std::borrow::Cow;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, Thread};

use super::worker::{Message, Worker};
use crate::event::{Completion, Key, Mailbox};

pub(crate) struct Control {
    name: Option<Cow<'static, str>>,
    spawned_at: &'static Location<'static>,
    home: Arc<Mailbox<Message>>,
    /// `Key::NONE` until the coroutine has a slot.
    key: AtomicU64,
    /// A wake from another thread is on its way, so further ones need no message. Both sides swap
    /// it, so what a waker wrote before is visible to the run that follows the clearing.
    wake_posted: AtomicBool,
    cancelled: AtomicBool,
    /// Its simulated host, or 0.
    pub(super) group: usize,
    crashed: AtomicBool,
}

impl Control {
    pub(super) fn new(
        name: Option<Cow<'static, str>>,
        spawned_at: &'static Location<'static>,
        home: Arc<Mailbox<Message>>,
        group: usize,
    ) -> Arc<Self> {
        Arc::new(Control {
            name,
            spawned_at,
            home,
            key: AtomicU64::new(Key::NONE.to_bits()),
            wake_posted: AtomicBool::new(false),
            cancelled: AtomicBool::new(false),
            group,
            crashed: AtomicBool::new(false),
        })
    }

    /// The given name, or else the file that spawned it.
    pub(super) fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(self.spawned_at.file())
    }

    pub(super) fn origin(&self) -> (Option<&str>, &'static Location<'static>) {
        (self.name.as_deref(), self.spawned_at)
    }

    pub(super) fn describe(&self) -> String {
        match &self.name {
            Some(name) => format!("coroutine {name:?}"),
            None => format!("the coroutine spawned at {}", self.spawned_at),
        }
    }

    pub(super) fn set_key(&self, key: Key) {
        self.key.store(key.to_bits(), Ordering::Relaxed);
    }

    fn key(&self) -> Key {
        Key::from_bits(self.key.load(Ordering::Relaxed))
    }

    pub(super) fn about_to_run(&self) {
        // A flag that is missed here comes with a message, and so with another run.
        if self.wake_posted.load(Ordering::Relaxed) {
            self.wake_posted.swap(false, Ordering::AcqRel);
        }
    }

    fn wake(&self) {
        let woken_here = Worker::with(|worker| {
            let is_home = worker.owns(&self.home);
            if is_home {
                worker.schedule(self.key());
            }
            is_home
        });
        if woken_here != Some(true) && !self.wake_posted.swap(true, Ordering::AcqRel) {
            self.home.post(Completion::Woken(self.key()));
        }
    }

    pub(super) fn cancel(&self) {
        if !self.cancelled.swap(true, Ordering::AcqRel) {
            self.wake();
        }
    }

    /// Makes the coroutine unwind when it next runs. Only a simulation does this.
    pub(super) fn crash(&self) {
        self.crashed.store(true, Ordering::Relaxed);
        self.wake();
    }

    pub(super) fn is_crashed(&self) -> bool {
        self.crashed.load(Ordering::Relaxed)
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Acquire)
    }
}

/// Ends the present or the next park of a coroutine or an ordinary thread.
#[derive(Clone)]
pub(crate) enum Waker {
    Coroutine(Arc<Control>),
    Thread(Thread),
}

impl Waker {
    pub fn is_current(&self) -> bool {
        match self {
            Waker::Coroutine(control) => {
                Worker::with_running(|_, running| Arc::ptr_eq(control, &running.control))
                    == Some(true)
            }
            Waker::Thread(thread) => thread.id() == thread::current().id(),
        }
    }

    pub fn current() -> Waker {
        match Worker::with_running(|_, running| running.control.clone()) {
            Some(control) => Waker::Coroutine(control),
            None => Waker::Thread(thread::current()),
        }
    }

    pub fn wake(self) {
        match self {
            Waker::Coroutine(control) => control.wake(),
            Waker::Thread(thread) => thread.unpark(),
        }
    }
}

/// Cancels the coroutine that made it, from anywhere.
pub(crate) struct Canceller(Option<Arc<Control>>);

impl Canceller {
    pub fn current() -> Canceller {
        Canceller(Worker::with_running(|_, running| running.control.clone()))
    }

    pub fn cancel(&self) {
        self.0.iter().for_each(|control| control.cancel());
    }
}

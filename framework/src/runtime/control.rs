//! The part of a coroutine that other threads may touch: waking it and cancelling it.

use std::borrow::Cow;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task;
use std::thread::{self, Thread};

use super::tasks::Tasks;
use super::wake_state::WakeState;
use super::worker::{Message, Worker};
use crate::event::{Completion, Key, Mailbox};

pub(crate) struct Control {
    name: Option<Cow<'static, str>>,
    spawned_at: &'static Location<'static>,
    /// Its thread and its slot there, from when it first parks.
    home: OnceLock<(Arc<Mailbox<Message>>, Key)>,
    state: WakeState,
    /// Its simulated host, or 0.
    pub(super) group: usize,
    crashed: AtomicBool,
}

impl Control {
    pub(super) fn new(
        name: Option<Cow<'static, str>>,
        spawned_at: &'static Location<'static>,
        group: usize,
    ) -> Arc<Self> {
        Arc::new(Control {
            name,
            spawned_at,
            home: OnceLock::new(),
            state: WakeState::unsettled(),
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

    /// Tells whether it was woken before it had a home.
    pub(super) fn settle(&self, mailbox: Arc<Mailbox<Message>>, key: Key) -> bool {
        assert!(self.home.set((mailbox, key)).is_ok(), "a coroutine settles once");
        self.state.settle()
    }

    #[inline]
    pub(super) fn about_to_run(&self) {
        self.state.about_to_run();
    }

    #[inline]
    fn key_on(&self, worker: &Worker) -> Option<Key> {
        self.home.get().filter(|(mailbox, _)| worker.owns(mailbox)).map(|&(_, key)| key)
    }

    fn wake(&self) {
        let woken_here = Worker::with(|worker| self.key_on(worker).map(|key| worker.schedule(key)));
        if woken_here.flatten().is_none() && self.state.wake_from_afar() {
            let (mailbox, key) = self.home.get().expect("it is settled");
            mailbox.post(Completion::Woken(*key));
        }
    }

    pub(super) fn cancel(&self) {
        if self.state.cancel() {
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

    #[inline]
    pub(super) fn is_cancelled(&self) -> bool {
        self.state.is_cancelled()
    }
}

/// Ends the present or the next park of a coroutine or an ordinary thread, or has a future polled.
#[derive(Clone)]
pub(crate) enum Waker {
    Coroutine(Arc<Control>),
    Thread(Thread),
    Task(task::Waker),
}

impl Waker {
    pub fn is_current(&self) -> bool {
        match self {
            Waker::Coroutine(control) => {
                Worker::with_running(|_, running| Arc::ptr_eq(control, &running.control()))
                    == Some(true)
            }
            Waker::Thread(thread) => thread.id() == thread::current().id(),
            Waker::Task(_) => false,
        }
    }

    /// Whether it wakes a coroutine of the caller's thread.
    #[inline]
    pub fn is_neighbour(&self) -> bool {
        let Waker::Coroutine(control) = self else { return false };
        Worker::with(|worker| control.key_on(worker)).flatten().is_some()
    }

    #[inline]
    pub fn current() -> Waker {
        match Worker::with_running(|_, running| running.control().clone()) {
            Some(control) => Waker::Coroutine(control),
            None => Waker::Thread(thread::current()),
        }
    }

    #[inline]
    pub fn wake(self) {
        match self {
            Waker::Coroutine(control) => control.wake(),
            Waker::Thread(thread) => thread.unpark(),
            Waker::Task(task) => Tasks::wake_soon(task),
        }
    }
}

/// Cancels the coroutine that made it, from anywhere.
pub(crate) struct Canceller(Option<Arc<Control>>);

impl Canceller {
    pub fn current() -> Canceller {
        Canceller(Worker::with_running(|_, running| running.control().clone()))
    }

    pub fn cancel(&self) {
        self.0.iter().for_each(|control| control.cancel());
    }
}

//! Starting coroutines.

use std::borrow::Cow;
use std::io;
use std::panic::Location;
use std::sync::Arc;

use super::carrier::StackClaim;
use super::context::Inheritance;
use super::control::Control;
use super::join::{JoinHandle, Promise};
use super::lifecycle::{Handle, Shared};
use super::placement::{Newborn, Placer, SendJob, Traits};
use super::scope::Membership;
use super::wait::Limits;
use super::worker::Worker;

/// Starts `body` as a coroutine, on the caller's thread unless another would serve it better. Once
/// started it never moves. Never parks.
///
/// It inherits the caller's [locals](crate::Local), `tracing` span and
/// [timeout](crate::time::timeout), but not the deadline of a request that the caller serves.
///
/// Fails outside a runtime, during shutdown, and when the process can have no more stacks.
#[track_caller]
pub fn spawn<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    Builder::new().spawn(body)
}

/// Like [`spawn`], but on the caller's thread, so that nothing has to be `Send`. Never parks.
#[track_caller]
pub fn spawn_local<T: 'static>(body: impl FnOnce() -> T + 'static) -> io::Result<JoinHandle<T>> {
    Builder::new().spawn_local(body)
}

/// Options for a new coroutine. None of its calls park.
#[derive(Debug, Default)]
pub struct Builder {
    name: Option<Cow<'static, str>>,
    without_deadline: bool,
    without_context: bool,
    group: Option<usize>,
}

impl Builder {
    /// The options that [`spawn`] uses.
    pub fn new() -> Self {
        Builder::default()
    }

    /// Names the coroutine in dumps, and in reports of panics, stack overflows and the watchdog.
    pub fn name(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// For background work that should outlast the deadline of the call that starts it.
    pub fn without_deadline(mut self) -> Self {
        self.without_deadline = true;
        self
    }

    /// For work that is no part of the call that happens to start it, such as a shared connection's
    /// reader: it inherits no deadline, [locals](crate::Local) or span.
    pub fn without_context(mut self) -> Self {
        self.without_context = true;
        self.without_deadline()
    }

    pub(crate) fn in_group(mut self, group: usize) -> Self {
        self.group = Some(group);
        self
    }

    /// See [`spawn`].
    #[track_caller]
    pub fn spawn<T: Send + 'static>(
        self,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<JoinHandle<T>> {
        let at = Location::caller();
        Worker::with(|worker| self.send(&worker.shared, at, body)).ok_or_else(no_runtime)?
    }

    /// Like [`spawn`], on the given runtime and from any thread.
    #[track_caller]
    pub fn spawn_on<T: Send + 'static>(
        self,
        runtime: &Handle,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<JoinHandle<T>> {
        self.send(&runtime.0, Location::caller(), body)
    }

    #[inline]
    fn send<T: Send + 'static>(
        self,
        shared: &Shared,
        at: &'static Location<'static>,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<JoinHandle<T>> {
        let (launch, job, handle) = self.prepare(shared, at, Kinship::Free, body)?;
        launch.send(shared, Box::new(|| job.run()), None);
        Ok(handle)
    }

    /// See [`spawn_local`].
    #[track_caller]
    pub fn spawn_local<T: 'static>(
        self,
        body: impl FnOnce() -> T + 'static,
    ) -> io::Result<JoinHandle<T>> {
        let (launch, job, handle) =
            self.prepare(&Handle::current()?.0, Location::caller(), Kinship::Free, body)?;
        launch.keep_here(Box::new(|| job.run()), None);
        Ok(handle)
    }

    #[inline(always)]
    pub(super) fn prepare<T, F: FnOnce() -> T>(
        self,
        shared: &Shared,
        at: &'static Location<'static>,
        kinship: Kinship,
        body: F,
    ) -> io::Result<(Launch, Task<T, F>, JoinHandle<T>)> {
        let claim = StackClaim::new()?;
        let inherited = || Worker::with_running(|_, running| running.control().group);
        let group = self.group.or_else(inherited).unwrap_or(0);
        let control = Control::new(self.name, at, group);
        let limits = match self.without_deadline {
            true => Limits::NONE,
            false => Limits::for_child(kinship == Kinship::Scoped),
        };
        let inheritance =
            if self.without_context { Inheritance::default() } else { Inheritance::of_caller() };
        shared.admit_coroutine()?;
        let (promise, handle) = JoinHandle::new(Some(control.clone()));
        Ok((Launch { control, claim }, Task { promise, limits, inheritance, body }, handle))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kinship {
    Scoped,
    Free,
}

pub(super) fn no_runtime() -> io::Error {
    io::Error::other("this thread has no runtime; call this within plainsail::run, or use a Handle")
}

/// Tells that the caller's next spawn will serve a connection, which may last long and be busy.
pub(crate) fn note_accept() {
    Worker::with_running(|worker, running| worker.note_accept(running.key));
}

/// All that a coroutine runs.
pub(super) struct Task<T, F> {
    promise: Promise<T>,
    limits: Limits,
    inheritance: Inheritance,
    body: F,
}

impl<T, F: FnOnce() -> T> Task<T, F> {
    #[inline(always)]
    pub fn run(self) {
        self.promise.keep(self.inheritance, || self.limits.apply_to(self.body));
    }
}

/// A coroutine that the runtime has counted in. It has to be launched, or shutdown never ends.
#[must_use]
pub(super) struct Launch {
    pub control: Arc<Control>,
    claim: StackClaim,
}

impl Launch {
    fn with<J>(self, job: J, membership: Option<Membership>) -> Newborn<J> {
        let Launch { control, claim } = self;
        Newborn { job, control, claim, membership, traits: Traits::default() }
    }

    pub fn send(self, shared: &Shared, job: SendJob, membership: Option<Membership>) {
        let newborn = self.with(job, membership);
        Worker::as_parent_in(shared, |parent| Placer::place(shared, newborn, parent));
    }

    /// For a launch in the caller's own runtime.
    pub fn keep_here(self, job: Box<dyn FnOnce()>, membership: Option<Membership>) {
        let newborn = self.with(job, membership);
        Worker::with(|worker| worker.keep(newborn)).expect("prepared on this thread");
    }
}

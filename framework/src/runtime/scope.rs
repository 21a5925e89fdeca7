//! Coroutines that borrow from their parent, which outlives them because it always joins them.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::Arc;
use std::{io, mem};

use parking_lot::Mutex;
use slab::Slab;

use super::control::Control;
use super::spawn::{Kinship, Launch, no_runtime};
use super::wait::{is_unwinding_coroutine, park_for_borrowers, start_children, while_lent};
use super::{
    Builder, Handle, JoinError, JoinHandle, WaitError, Waker, is_cancelled, note_wait,
    unwind_if_crashed,
};

/// Runs `body`, which may spawn coroutines that borrow from the caller, and parks until they have
/// all ended. Nothing cuts that wait short; instead the children are cancelled if the caller is
/// cancelled or `body` panics. A child's own panic ends that child only.
///
/// ```
/// # plainsail::run(|| {
/// let words = ["plain", "sail"];
/// let mut letters = 0;
/// plainsail::scope(|scope| {
///     scope.spawn(|| letters = words.concat().len()).map(drop)
/// })?;
/// assert_eq!(letters, 9);
/// # std::io::Result::Ok(()) }).unwrap();
/// ```
#[track_caller]
pub fn scope<'env, R>(body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> R) -> R {
    let scope = Scope {
        family: Arc::default(),
        runtime: Handle::current().ok(),
        can_join: !is_unwinding_coroutine(),
        invariant: PhantomData,
    };
    // Caught, because the join has to park and nothing parks while it unwinds.
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| body(&scope)));
    note_wait("the children of its scope");
    while_lent(|| {
        if outcome.is_err() {
            scope.cancel();
        }
        start_children();
        scope.join_children();
    });
    unwind_if_crashed();
    outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
}

#[derive(Default)]
struct Family {
    children: Slab<Arc<Control>>,
    cancelled: bool,
    parent: Option<Waker>,
}

/// Keeps a scope open. The business thread drops it once the child's job is gone.
pub(super) struct Membership {
    family: Arc<Mutex<Family>>,
    index: usize,
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut family = self.family.lock();
        family.children.remove(self.index);
        if family.children.is_empty()
            && let Some(parent) = family.parent.take()
        {
            drop(family);
            parent.wake();
        }
    }
}

/// Spawns coroutines that may borrow anything that outlives the call to [`scope`].
pub struct Scope<'scope, 'env: 'scope> {
    family: Arc<Mutex<Family>>,
    runtime: Option<Handle>,
    /// False in a destructor that runs during a panic. Such a scope gets no children.
    can_join: bool,
    invariant: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl<'scope> Scope<'scope, '_> {
    /// Like [`spawn`](crate::spawn), but `body` may borrow. Never parks.
    #[track_caller]
    pub fn spawn<T: Send + 'scope>(
        &'scope self,
        body: impl FnOnce() -> T + Send + 'scope,
    ) -> io::Result<ScopedJoinHandle<'scope, T>> {
        self.spawn_with(Builder::new(), body)
    }

    /// Like [`spawn`](Self::spawn), with a [name](Builder::name). Never parks.
    #[track_caller]
    pub fn spawn_named<T: Send + 'scope>(
        &'scope self,
        name: impl Into<Cow<'static, str>>,
        body: impl FnOnce() -> T + Send + 'scope,
    ) -> io::Result<ScopedJoinHandle<'scope, T>> {
        self.spawn_with(Builder::new().name(name), body)
    }

    #[track_caller]
    fn spawn_with<T: Send + 'scope>(
        &'scope self,
        options: Builder,
        body: impl FnOnce() -> T + Send + 'scope,
    ) -> io::Result<ScopedJoinHandle<'scope, T>> {
        self.check_can_join()?;
        let shared = &self.runtime.as_ref().ok_or_else(no_runtime)?.0;
        let (launch, job, handle) =
            options.prepare(shared, Location::caller(), Kinship::Scoped, body)?;
        let job: Box<dyn FnOnce() + Send + 'scope> = Box::new(|| job.run());
        // SAFETY: only the lifetime changes. The job has returned or been dropped before its
        // membership is, and `scope` does not return, even by a panic, while a membership lasts.
        // A parked coroutine's stack is never freed, so the borrows cannot end any other way.
        let job: Box<dyn FnOnce() + Send> = unsafe { mem::transmute(job) };
        let membership = self.enrol(&launch);
        launch.send(shared, job, Some(membership));
        Ok(ScopedJoinHandle(handle, PhantomData))
    }

    /// Like [`spawn_local`](crate::spawn_local), but `body` may borrow. Never parks.
    #[track_caller]
    pub fn spawn_local<T: 'scope>(
        &'scope self,
        body: impl FnOnce() -> T + 'scope,
    ) -> io::Result<ScopedJoinHandle<'scope, T>> {
        self.spawn_local_with(Builder::new(), body)
    }

    /// Like [`spawn_local`](Self::spawn_local), with a [name](Builder::name). Never parks.
    #[track_caller]
    pub fn spawn_local_named<T: 'scope>(
        &'scope self,
        name: impl Into<Cow<'static, str>>,
        body: impl FnOnce() -> T + 'scope,
    ) -> io::Result<ScopedJoinHandle<'scope, T>> {
        self.spawn_local_with(Builder::new().name(name), body)
    }

    #[track_caller]
    fn spawn_local_with<T: 'scope>(
        &'scope self,
        options: Builder,
        body: impl FnOnce() -> T + 'scope,
    ) -> io::Result<ScopedJoinHandle<'scope, T>> {
        self.check_can_join()?;
        let (launch, job, handle) =
            options.prepare(&Handle::current()?.0, Location::caller(), Kinship::Scoped, body)?;
        let job: Box<dyn FnOnce() + 'scope> = Box::new(|| job.run());
        // SAFETY: as in `spawn_with`.
        let job: Box<dyn FnOnce()> = unsafe { mem::transmute(job) };
        let membership = self.enrol(&launch);
        launch.keep_here(job, Some(membership));
        Ok(ScopedJoinHandle(handle, PhantomData))
    }

    /// Cancels every child, and any that is spawned later. Never parks.
    pub fn cancel(&self) {
        let mut family = self.family.lock();
        if !mem::replace(&mut family.cancelled, true) {
            family.children.iter().for_each(|(_, child)| child.cancel());
        }
    }

    fn check_can_join(&self) -> Result<(), WaitError> {
        if self.can_join { Ok(()) } else { Err(WaitError::Panicking) }
    }

    fn enrol(&self, launch: &Launch) -> Membership {
        let mut family = self.family.lock();
        if family.cancelled {
            launch.control.cancel();
        }
        Membership {
            family: self.family.clone(),
            index: family.children.insert(launch.control.clone()),
        }
    }

    fn join_children(&self) {
        loop {
            if is_cancelled() {
                self.cancel();
            }
            let mut family = self.family.lock();
            if family.children.is_empty() {
                return;
            }
            family.parent = Some(Waker::current());
            drop(family);
            park_for_borrowers();
        }
    }
}

/// A [`JoinHandle`] for a coroutine in a [`Scope`].
#[derive(Debug)]
pub struct ScopedJoinHandle<'scope, T>(JoinHandle<T>, PhantomData<&'scope ()>);

impl<T> ScopedJoinHandle<'_, T> {
    /// Parks until the coroutine ends, and returns its result.
    #[track_caller]
    pub fn join(self) -> Result<T, JoinError> {
        self.0.join()
    }
}

impl<T> std::ops::Deref for ScopedJoinHandle<'_, T> {
    type Target = JoinHandle<T>;

    fn deref(&self) -> &JoinHandle<T> {
        &self.0
    }
}

//! A value whose changes can be awaited. Waiters wake in the order in which they came, so that a
//! seed gives one run in the simulator; tokio's would wake them at random.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use event_listener::Event;
use openraft::rt::{self, OptionalSend, OptionalSync};
use parking_lot::{RwLock, RwLockReadGuard};

use super::runtime::Coroutines;

/// The version's lowest bit. Each change adds 2.
const CLOSED: u64 = 1;

struct Shared<T> {
    value: RwLock<T>,
    version: AtomicU64,
    /// A wait that is given up leaves it, as most waits are for values that never change.
    waiters: Event,
}

impl<T> Shared<T> {
    fn wake_all(&self) {
        self.waiters.notify(usize::MAX);
    }
}

/// There is one for all clones of a sender.
struct Source<T>(Arc<Shared<T>>);

impl<T> Drop for Source<T> {
    fn drop(&mut self) {
        self.0.version.fetch_or(CLOSED, SeqCst);
        self.0.wake_all();
    }
}

pub struct Sender<T>(Arc<Source<T>>);

pub struct Receiver<T> {
    shared: Arc<Shared<T>>,
    seen: u64,
}

pub struct Borrowed<'a, T>(RwLockReadGuard<'a, T>);

impl<T> std::ops::Deref for Borrowed<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl rt::Watch for Coroutines {
    type Sender<T: OptionalSend + OptionalSync> = Sender<T>;
    type Receiver<T: OptionalSend + OptionalSync> = Receiver<T>;
    type Ref<'a, T: OptionalSend + 'a> = Borrowed<'a, T>;

    fn channel<T: OptionalSend + OptionalSync>(first: T) -> (Sender<T>, Receiver<T>) {
        let (version, waiters) = Default::default();
        let shared = Arc::new(Shared { value: first.into(), version, waiters });
        (Sender(Arc::new(Source(shared.clone()))), Receiver { shared, seen: 0 })
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Sender(Arc::clone(&self.0))
    }
}

impl<T: OptionalSend + OptionalSync> rt::WatchSender<Coroutines, T> for Sender<T> {
    fn send(&self, value: T) -> Result<(), rt::watch::SendError<T>> {
        let has_receivers = Arc::strong_count(&self.0.0) > 1;
        if !has_receivers {
            return Err(rt::watch::SendError(value));
        }
        self.send_if_modified(|old| {
            *old = value;
            true
        });
        Ok(())
    }

    fn send_if_modified<F: FnOnce(&mut T) -> bool>(&self, modify: F) -> bool {
        let shared = &self.0.0;
        let mut value = shared.value.write();
        if !modify(&mut value) {
            return false;
        }
        shared.version.fetch_add(2, SeqCst);
        drop(value);
        shared.wake_all();
        true
    }

    fn borrow_watched(&self) -> Borrowed<'_, T> {
        Borrowed(self.0.0.value.read_recursive())
    }

    fn subscribe(&self) -> Receiver<T> {
        let shared = self.0.0.clone();
        Receiver { seen: shared.version.load(SeqCst), shared }
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        Receiver { shared: self.shared.clone(), seen: self.seen }
    }
}

impl<T: OptionalSend + OptionalSync> rt::WatchReceiver<Coroutines, T> for Receiver<T> {
    async fn changed(&mut self) -> Result<(), rt::RecvError> {
        loop {
            event_listener::listener!(self.shared.waiters => change);
            let version = self.shared.version.load(SeqCst);
            if version & !CLOSED != self.seen {
                self.seen = version & !CLOSED;
                return Ok(());
            }
            if version & CLOSED != 0 {
                return Err(rt::RecvError(()));
            }
            change.await;
        }
    }

    fn borrow_watched(&self) -> Borrowed<'_, T> {
        Borrowed(self.shared.value.read_recursive())
    }

    fn borrow_and_update(&mut self) -> Borrowed<'_, T> {
        let value = self.shared.value.read_recursive();
        self.seen = self.shared.version.load(SeqCst) & !CLOSED;
        Borrowed(value)
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Wake, Waker};

    use openraft::rt::{Watch, WatchReceiver};

    use super::*;

    struct Task;

    impl Wake for Task {
        fn wake(self: Arc<Self>) {}
    }

    #[test]
    fn a_wait_that_is_given_up_leaves_nothing_behind() {
        let ((_sender, mut receiver), task) = (<Coroutines as Watch>::channel(()), Arc::new(Task));
        let waker = Waker::from(task.clone());
        let mut wait = Box::pin(receiver.changed());
        assert!(wait.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        drop((wait, waker));
        assert_eq!(Arc::strong_count(&task), 1);
    }
}

//! A value whose changes can be awaited. Waiters wake in the order in which they came, so that a
//! seed gives one run in the simulator; tokio's would wake them at random.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Poll, Waker};

use openraft::rt::{self, OptionalSend, OptionalSync};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::runtime::Coroutines;

/// The version's lowest bit. Each change adds 2.
const CLOSED: u64 = 1;

struct Shared<T> {
    value: RwLock<T>,
    version: AtomicU64,
    waiters: Mutex<Vec<Waker>>,
}

impl<T> Shared<T> {
    fn wake_all(&self) {
        self.waiters.lock().drain(..).for_each(Waker::wake);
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
        std::future::poll_fn(|context| {
            let mut waiters = self.shared.waiters.lock();
            let version = self.shared.version.load(SeqCst);
            if version & !CLOSED != self.seen {
                self.seen = version & !CLOSED;
                return Poll::Ready(Ok(()));
            }
            if version & CLOSED != 0 {
                return Poll::Ready(Err(rt::RecvError(())));
            }
            if !waiters.iter().any(|waiter| waiter.will_wake(context.waker())) {
                waiters.push(context.waker().clone());
            }
            Poll::Pending
        })
        .await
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

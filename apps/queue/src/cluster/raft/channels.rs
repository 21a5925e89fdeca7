//! The lock and the channels that openraft asks of its runtime.

use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};

use futures_channel::oneshot;
use futures_util::lock;
use openraft::rt::{self, OptionalSend};

use super::runtime::Coroutines;

pub struct Lock<T>(lock::Mutex<T>);

impl<T: OptionalSend + 'static> rt::Mutex<T> for Lock<T> {
    type Guard<'a> = lock::MutexGuard<'a, T>;

    fn new(value: T) -> Self {
        Lock(value.into())
    }

    fn lock(&self) -> impl Future<Output = Self::Guard<'_>> + OptionalSend {
        self.0.lock()
    }
}

pub struct Reply<T>(oneshot::Sender<T>);

impl rt::Oneshot for Coroutines {
    type Sender<T: OptionalSend> = Reply<T>;
    type Receiver<T: OptionalSend> = oneshot::Receiver<T>;
    type ReceiverError = oneshot::Canceled;

    fn channel<T: OptionalSend>() -> (Reply<T>, oneshot::Receiver<T>) {
        let (sender, receiver) = oneshot::channel();
        (Reply(sender), receiver)
    }
}

impl<T: OptionalSend> rt::OneshotSender<T> for Reply<T> {
    fn send(self, value: T) -> Result<(), T> {
        self.0.send(value)
    }
}

pub struct Sender<T>(Arc<async_channel::Sender<T>>);
pub struct WeakSender<T>(Weak<async_channel::Sender<T>>);
pub struct Receiver<T>(async_channel::Receiver<T>);

impl rt::Mpsc for Coroutines {
    type Sender<T: OptionalSend> = Sender<T>;
    type Receiver<T: OptionalSend> = Receiver<T>;
    type WeakSender<T: OptionalSend> = WeakSender<T>;

    fn channel<T: OptionalSend>(capacity: usize) -> (Sender<T>, Receiver<T>) {
        let (sender, receiver) = async_channel::bounded(capacity);
        (Sender(Arc::new(sender)), Receiver(receiver))
    }

    /// A channel takes all of its memory at once.
    fn buffer_size_range() -> RangeInclusive<usize> {
        1..=4096
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Sender(Arc::clone(&self.0))
    }
}

impl<T: OptionalSend> rt::MpscSender<Coroutines, T> for Sender<T> {
    async fn send(&self, value: T) -> Result<(), rt::SendError<T>> {
        self.0.send(value).await.map_err(|refused| rt::SendError(refused.into_inner()))
    }

    fn downgrade(&self) -> WeakSender<T> {
        WeakSender(Arc::downgrade(&self.0))
    }
}

impl<T> Clone for WeakSender<T> {
    fn clone(&self) -> Self {
        WeakSender(Weak::clone(&self.0))
    }
}

impl<T: OptionalSend> rt::MpscWeakSender<Coroutines, T> for WeakSender<T> {
    fn upgrade(&self) -> Option<Sender<T>> {
        Some(Sender(self.0.upgrade()?))
    }
}

impl<T: OptionalSend> rt::MpscReceiver<T> for Receiver<T> {
    async fn recv(&mut self) -> Option<T> {
        self.0.recv().await.ok()
    }

    fn try_recv(&mut self) -> Result<T, rt::TryRecvError> {
        self.0.try_recv().map_err(|error| match error {
            async_channel::TryRecvError::Empty => rt::TryRecvError::Empty,
            async_channel::TryRecvError::Closed => rt::TryRecvError::Disconnected,
        })
    }
}

impl<T> Drop for Receiver<T> {
    /// A request that is still queued has a caller, who waits until it is dropped.
    fn drop(&mut self) {
        self.0.close();
        std::iter::from_fn(|| self.0.try_recv().ok()).for_each(drop);
    }
}

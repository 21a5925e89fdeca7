//! The news that a server is stopping.

use std::convert::Infallible;
use std::io;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::sync::{self, Receiver, RecvError, Sender, TryRecvError};
use crate::{WaitError, is_cancelled, shield, time};

/// How long a cancelled connection may take to send its last answer.
const LAST_CHANCE: Duration = Duration::from_millis(250);

/// Tells any number of coroutines that a [`Server`](super::Server) has been asked to stop. It is a
/// channel that closes then, so it fits a [`select!`](crate::select):
///
/// ```
/// # plainsail::run(|| {
/// let server = plainsail::server::Server::default();
/// let (stop, (_sender, jobs)) = (server.stop_signal(), plainsail::sync::channel::<u32>(8));
/// server.stopper().stop();
/// let job = plainsail::select! {
///     recv(jobs) -> job => job.ok(),
///     recv(stop) -> _ => None,
/// }?;
/// assert_eq!(job, None);
/// # std::io::Result::Ok(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
pub struct StopSignal {
    closes: Receiver<Infallible>,
    keeps_open: Arc<Mutex<Option<Sender<Infallible>>>>,
}

impl StopSignal {
    pub(crate) fn new() -> StopSignal {
        let (keeps_open, closes) = sync::channel(1);
        StopSignal { closes, keeps_open: Arc::new(Mutex::new(Some(keeps_open))) }
    }

    pub(super) fn give(&self) {
        self.keeps_open.lock().take();
    }

    /// Whether the server has been asked to stop. Never parks.
    pub fn is_given(&self) -> bool {
        self.closes.try_recv() == Err(TryRecvError::Closed)
    }

    /// Parks until the server is asked to stop.
    #[track_caller]
    pub fn wait(&self) -> Result<(), WaitError> {
        match self.closes.recv() {
            Err(RecvError::Wait(error)) => Err(error),
            _ => Ok(()),
        }
    }

    /// Runs `wait`, which is cancelled when the signal is given, and then gives `None`. It is for a wait
    /// that `select!` cannot take: `while let Some(job) = stop.until(|| jobs.recv())? { ... }`. Parks.
    pub fn until<T, E: Into<io::Error>>(
        &self,
        wait: impl FnOnce() -> Result<T, E>,
    ) -> io::Result<Option<T>> {
        if self.is_given() {
            return Ok(None);
        }
        match super::interrupt_on(|| self.wait().is_ok(), wait)? {
            Err(_) if self.is_given() => Ok(None),
            outcome => outcome.map(Some).map_err(E::into),
        }
    }
}

impl Deref for StopSignal {
    type Target = Receiver<Infallible>;

    fn deref(&self) -> &Receiver<Infallible> {
        &self.closes
    }
}

/// Lets a connection that has been cancelled at shutdown still tell its client so.
#[inline]
pub(crate) fn with_last_chance<R>(send: impl FnOnce() -> R) -> R {
    if is_cancelled() { shield(|| time::timeout(LAST_CHANCE, send)) } else { send() }
}

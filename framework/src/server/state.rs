//! What a server's connections share: its counts, and the list by which it closes the idle ones.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;
use slab::Slab;

use super::{Limits, StopSignal};
use crate::runtime::Canceller;
use crate::source::Notifier;

pub(super) struct State {
    pub limits: Limits,
    pub stop_signal: StopSignal,
    is_stopping: AtomicBool,
    connections: Mutex<Slab<Arc<Seat>>>,
    pub connections_max: AtomicUsize,
    pub requests_in_progress: AtomicUsize,
    accepted: AtomicU64,
    refused: AtomicU64,
    pub shed: AtomicU64,
}

/// One connection, as the server sees it.
pub(super) struct Seat {
    /// Set while it waits for a request. Whoever clears it decides: the connection to go on, or the
    /// server to close it.
    pub is_idle: AtomicBool,
    /// Set while it is upgraded, and so has no end of its own.
    pub is_endless: AtomicBool,
    /// Set by traffic, and cleared by a stopping server that looks for silence.
    pub has_spoken: AtomicBool,
    /// Told of a stop, for a connection that ends itself.
    pub on_stop: Mutex<Option<Notifier>>,
    coroutine: Canceller,
}

impl State {
    pub fn new(limits: Limits) -> State {
        let (is_stopping, connections, requests_in_progress, accepted, refused, shed) =
            Default::default();
        State {
            connections_max: limits.max_connections.into(),
            limits,
            stop_signal: StopSignal::new(),
            is_stopping,
            connections,
            requests_in_progress,
            accepted,
            refused,
            shed,
        }
    }

    /// Sequentially consistent, like `is_idle`, so that a connection that turns idle either sees this
    /// or is seen by `close_idle_connections`.
    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::SeqCst)
    }

    /// Whether the address lists turn `peer` away, which is then counted.
    pub fn refuses(&self, peer: SocketAddr) -> bool {
        let is_refused = !self.limits.admits(peer.ip());
        if is_refused {
            self.refused.fetch_add(1, Ordering::Relaxed);
        }
        is_refused
    }

    /// For the calling coroutine.
    pub fn take_seat(&self) -> (usize, Arc<Seat>) {
        self.accepted.fetch_add(1, Ordering::Relaxed);
        let (is_idle, is_endless, has_spoken, on_stop) = Default::default();
        let seat = Arc::new(Seat {
            is_idle,
            is_endless,
            has_spoken,
            on_stop,
            coroutine: Canceller::current(),
        });
        (self.connections.lock().insert(seat.clone()), seat)
    }

    pub fn leave_seat(&self, number: usize) {
        self.connections.lock().remove(number);
    }

    pub fn close_idle_connections(&self) {
        self.is_stopping.store(true, Ordering::SeqCst);
        for (_, seat) in self.connections.lock().iter() {
            seat.has_spoken.store(false, Ordering::Relaxed);
            seat.on_stop.lock().iter().for_each(Notifier::notify);
            if seat.is_idle.swap(false, Ordering::SeqCst) {
                seat.coroutine.cancel();
            }
        }
    }

    /// Closes the endless ones that have had no traffic since the last look.
    pub fn close_silent_connections(&self) {
        for (_, seat) in self.connections.lock().iter() {
            let is_silent = !seat.has_spoken.swap(false, Ordering::Relaxed);
            if is_silent && seat.is_endless.load(Ordering::Relaxed) {
                seat.coroutine.cancel();
            }
        }
    }
}

/// Stops a [`Server`](super::Server) and reads its counts, from any thread. Nothing here parks.
#[derive(Clone)]
pub struct Stopper(pub(super) Arc<State>);

/// A server's counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Open now.
    pub connections: usize,
    /// [`Limits::max_connections`], or once the server serves, what the process has room for if that
    /// is fewer.
    pub connections_max: usize,
    /// Being handled now.
    pub requests: usize,
    /// Connections served so far.
    pub accepted: u64,
    /// Connections that the address lists have turned away.
    pub refused: u64,
    /// Requests that came during overload.
    pub shed: u64,
}

impl Stopper {
    /// Asks the server to drain and stop.
    pub fn stop(&self) {
        self.0.stop_signal.give();
    }

    /// The counts at this moment.
    pub fn stats(&self) -> Stats {
        let state = &self.0;
        let [accepted, refused, shed] = [&state.accepted, &state.refused, &state.shed]
            .map(|count| count.load(Ordering::Relaxed));
        let requests = state.requests_in_progress.load(Ordering::Relaxed);
        let connections_max = state.connections_max.load(Ordering::Relaxed);
        let connections = state.connections.lock().len();
        Stats { connections, connections_max, requests, accepted, refused, shed }
    }
}

impl fmt::Debug for Stopper {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Stopper").field(&self.stats()).finish()
    }
}

//! From a listener to one coroutine for each client. No shortage and no error ends this: clients wait.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use log::Level;
use parking_lot::Mutex;

use super::endpoint::{Listener, Security};
use super::state::State;
use super::{Connection, Protocol};
use crate::net::Stream;
use crate::sync::{Permit, Semaphore};
use crate::{Scope, WaitError, log_limited, time};

/// Descriptors that connections leave to the rest of the program. Under a low limit it is half.
const DESCRIPTORS_RESERVED: u64 = 1024;
/// Connections leave one stack in this many to what handlers spawn, and to the rest of the program.
const STACKS_PER_RESERVED: usize = 8;
const PAUSE_MIN: Duration = Duration::from_millis(5);
const PAUSE_MAX: Duration = Duration::from_millis(500);

/// What connections take up while they last.
pub(super) struct Room {
    places: Semaphore,
    places_max: usize,
    stacks: Semaphore,
    stacks_max: usize,
}

impl Room {
    pub fn new(connections_max: usize) -> Room {
        let descriptors = crate::process::raise_descriptor_limit();
        let spare = usize::try_from(descriptors - DESCRIPTORS_RESERVED.min(descriptors / 2));
        let places_max = connections_max.min(spare.unwrap_or(usize::MAX)).max(1);
        let stacks = crate::runtime::stacks_max();
        let stacks_max = stacks - stacks / STACKS_PER_RESERVED;
        let (places, stacks) = (Semaphore::new(places_max), Semaphore::new(stacks_max));
        Room { places, places_max, stacks, stacks_max }
    }

    fn enter(&self, coroutines: usize) -> Result<[Permit; 2], WaitError> {
        Ok([self.places.acquire()?, self.stacks.acquire_many(coroutines.min(self.stacks_max))?])
    }

    pub fn connections(&self) -> usize {
        self.places_max - self.places.available()
    }

    /// Parks until no connection is left.
    pub fn await_empty(&self) -> Result<(), WaitError> {
        self.places.acquire_many(self.places_max).map(drop)
    }
}

/// Tries `step` until it succeeds, with growing pauses.
fn patiently<T>(name: &str, mut step: impl FnMut() -> io::Result<T>) -> Result<T, WaitError> {
    let mut pause = PAUSE_MIN;
    loop {
        let error = match step() {
            Ok(done) => return Ok(done),
            Err(error) => error,
        };
        // This is also where a cancellation ends the loop.
        time::sleep(pause)?;
        if pause == PAUSE_MIN {
            log_limited!(Level::Warn, "new {name} connections have to wait: {error}");
        }
        pause = (pause * 2).min(PAUSE_MAX);
    }
}

/// Ends only when it is cancelled.
pub(super) fn accept_all<'scope>(
    scope: &'scope Scope<'scope, '_>,
    listener: Listener,
    protocol: &Protocol,
    state: &'scope Arc<State>,
    room: &Room,
) -> Result<(), WaitError> {
    loop {
        let (stream, peer) = patiently(listener.name, || listener.accept())?;
        if peer.is_some_and(|peer| !state.limits.admits(peer.ip())) {
            state.count_refusal();
            continue;
        }
        // At a limit this client waits here, and the rest in the kernel's backlog. A spawn that fails
        // drops its closure, so the closure shares the client and does not own it.
        let client = Arc::new(Mutex::new(Some((stream, room.enter(listener.coroutines)?))));
        patiently(listener.name, || {
            let (client, protocol) = (client.clone(), protocol.clone());
            let security = listener.security.clone();
            scope.spawn_named(listener.name, move || {
                let (stream, _permits) = client.lock().take().expect("one spawn succeeds");
                drop(client);
                serve(stream, peer, &security, &protocol, state);
            })
        })?;
    }
}

#[inline]
fn serve(
    stream: Stream,
    peer: Option<SocketAddr>,
    security: &Security,
    protocol: &Protocol,
    state: &Arc<State>,
) {
    let ended = Connection::open(stream, peer, security, state).and_then(|mut connection| {
        protocol(&mut connection).inspect(|()| connection.say_goodbye())
    });
    if let Err(error) = ended {
        log::debug!("the connection from {peer:?} ended: {error}");
    }
}

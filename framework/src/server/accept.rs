//! From a listener to one coroutine for each client. No shortage and no error ends this: clients wait.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use log::Level;
use parking_lot::Mutex;

use super::endpoint::{Listener, Preamble};
use super::room::Room;
use super::state::State;
use super::{Connection, Protocol};
use crate::net::Stream;
use crate::sync::Semaphore;
use crate::{Scope, WaitError, log_limited, time};

const PAUSE_MIN: Duration = Duration::from_millis(5);
const PAUSE_MAX: Duration = Duration::from_millis(500);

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
    let spares = (listener.spares > 0).then(|| Semaphore::new(listener.spares));
    loop {
        let (stream, peer) = patiently(listener.name, || listener.accept())?;
        // A proxy's client is judged once it is known.
        if peer.is_some_and(|peer| !listener.preamble.is_proxy(peer) && state.refuses(peer)) {
            continue;
        }
        // At a limit this client waits here, and the rest in the kernel's backlog. A spawn that fails
        // drops its closure, so the closure shares the client and does not own it.
        let place = room.enter(listener.coroutines, spares.as_ref())?;
        let client = Arc::new(Mutex::new(Some((stream, place))));
        patiently(listener.name, || {
            let (client, protocol) = (client.clone(), protocol.clone());
            let preamble = listener.preamble.clone();
            scope.spawn_named(listener.name, move || {
                let (stream, place) = client.lock().take().expect("one spawn succeeds");
                drop(client);
                serve(stream, peer, place.is_spare(), &preamble, &protocol, state);
            })
        })?;
    }
}

#[inline]
fn serve(
    stream: Stream,
    peer: Option<SocketAddr>,
    is_spare: bool,
    preamble: &Preamble,
    protocol: &Protocol,
    state: &Arc<State>,
) {
    match &mut Connection::open(stream, peer, is_spare, preamble, state) {
        Ok(connection) => match protocol(connection) {
            Ok(()) => connection.say_goodbye(),
            Err(error) => log_end(peer, &error),
        },
        Err(error) => log_end(peer, error),
    }
}

/// Apart, as is the goodbye, so that an idle connection's stack does not hold its frame.
#[inline(never)]
fn log_end(peer: Option<SocketAddr>, error: &io::Error) {
    log::debug!("the connection from {peer:?} ended: {error}");
}

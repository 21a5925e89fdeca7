//! A server's end of one connection: it starts a coroutine for each stream, and decides when to close.

use std::cell::RefCell;
use std::io;
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream};

use super::recv_half::Bodies;
use super::send_half::{QUEUED_BYTES_MAX, ResetWatch, SendHalf};
use super::transport::{Borrowed, Transport, await_next_round};
use super::{WINDOW_BYTES_MAX, exchange, io_error};
use crate::http::{Patience, Router, types};
use crate::runtime::with_deadline;
use crate::server::{Connection, Limits, Multiplex, with_last_chance};
use crate::source::Notifier;
use crate::{Scope, WaitError, block_on, time};

/// How much of a body may arrive ahead of its handler.
const STREAM_WINDOW_BYTES: u32 = 256 << 10;
/// What `h2` may spend on keeping tiny frames. It covers all that can arrive before they are packed.
const SMALL_FRAMES_BYTES_MAX: usize = 32 << 20;
/// How long a client with no streams gets to acknowledge that the connection is closing.
const FAREWELL: Duration = Duration::from_millis(250);

/// Whether the client has begun with HTTP/2's preface. This much of it is not valid HTTP/1.1.
#[cold]
pub(in crate::http) fn is_begun(connection: &Connection) -> bool {
    connection.is_first_request() && connection.input.available().starts_with(b"PRI * HTTP/2")
}

fn settings(limits: &Limits) -> h2::server::Builder {
    let streams = limits.max_streams.max(1);
    let mut settings = h2::server::Builder::new();
    settings
        .max_concurrent_streams(streams)
        .max_pending_accept_reset_streams(streams as usize)
        .max_header_list_size(limits.max_head_bytes.try_into().unwrap_or(u32::MAX))
        .max_send_buffer_size(QUEUED_BYTES_MAX)
        .data_frame_budget(SMALL_FRAMES_BYTES_MAX)
        .initial_window_size(STREAM_WINDOW_BYTES)
        // With any less, streams that are not being read could leave the others none.
        .initial_connection_window_size(
            STREAM_WINDOW_BYTES.saturating_mul(streams.saturating_add(1)).min(WINDOW_BYTES_MAX),
        );
    settings
}

#[cold]
#[inline(never)]
pub(in crate::http) fn serve(connection: &mut Connection, router: &Router) -> io::Result<()> {
    let idle_time = drive(connection, router)?;
    if idle_time > 2 * FAREWELL {
        // No reply is on its way to this client, so the close need not linger for it.
        let _ = connection.stream().shutdown(Shutdown::Read);
    }
    Ok(())
}

/// Returns how long the connection had been idle when it ended.
fn drive(connection: &mut Connection, router: &Router) -> io::Result<Duration> {
    let (bell, silence_max) = (Notifier::new(), connection.silence_max());
    let (server, stream, early) = connection.multiplex(bell.clone());
    let transport = &Transport::new(stream, early);
    let handshake = || block_on(settings(server.limits()).handshake(Borrowed(transport)));
    let frames = time::timeout(server.limits().read_timeout, handshake)?.map_err(io_error)?;

    let resets = ResetWatch::new(bell.clone());
    let shared = &Shared { server: server.into(), router, bell, resets, handlers: 0.into() };
    crate::scope(|scope| {
        // It ends before the scope waits for the handlers, which then find their streams closed.
        let mut driver = Driver {
            frames,
            transport,
            shared,
            silence_max,
            phase: Phase::Open,
            idle_since: None,
            bodies: Bodies::default(),
        };
        let mut ended = driver.run(scope);
        scope.cancel();
        if crate::is_cancelled() {
            // The handlers answer that the server is stopping.
            ended = with_last_chance(|| driver.run(scope));
        }
        ended.map(|()| driver.idle_since.map_or(Duration::ZERO, |since| time::now() - since))
    })
}

/// What a connection's streams borrow.
struct Shared<'a> {
    server: Arc<Multiplex>,
    router: &'a Router,
    /// Wakes the driver.
    bell: Notifier,
    resets: Arc<ResetWatch>,
    handlers: AtomicUsize,
}

/// Counts one handler, from before its coroutine starts.
struct Handling<'a>(&'a Shared<'a>);

impl Drop for Handling<'_> {
    fn drop(&mut self) {
        if self.0.handlers.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.0.bell.notify();
        }
    }
}

/// A stream whose handler has not begun. If it never does, the client is told that it may try again.
struct Unserved(Option<SendResponse<Bytes>>);

impl Unserved {
    fn serve(mut self) -> SendResponse<Bytes> {
        self.0.take().expect("only this takes it")
    }
}

impl Drop for Unserved {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|response| response.send_reset(Reason::REFUSED_STREAM));
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Open,
    /// Since then a GOAWAY has told the client to start no more streams.
    Leaving(Instant),
    /// Only the last output is left.
    Closing,
}

struct Driver<'a, 'b> {
    frames: h2::server::Connection<Borrowed<'a, 'b>, Bytes>,
    transport: &'a RefCell<Transport<'b>>,
    shared: &'a Shared<'a>,
    bodies: Bodies,
    silence_max: Duration,
    phase: Phase,
    /// While no handler runs.
    idle_since: Option<Instant>,
}

impl<'a> Driver<'a, '_> {
    fn run<'scope>(&mut self, scope: &'scope Scope<'scope, '_>) -> io::Result<()>
    where
        'a: 'scope,
    {
        let (waker, limits) = (self.shared.bell.waker(), self.shared.server.limits());
        let context = &mut Context::from_waker(&waker);
        loop {
            if self.shared.server.is_stopping() {
                self.send_goaway();
            }
            self.transport.borrow_mut().begin_round();
            while let Poll::Ready(next) = self.frames.poll_accept(context) {
                let Some((request, response)) = next.transpose().map_err(io_error)? else {
                    return Ok(());
                };
                self.start(scope, request, response);
            }
            self.bodies.pack_if_due(self.transport.borrow().input_bytes());
            self.shared.resets.cancel_handlers_of_reset_streams();
            let _ = self.transport.borrow_mut().poll_flush(context)?;

            let stalled_since = self.transport.borrow().stalled_since();
            let stall_end = stalled_since.and_then(|since| since.checked_add(limits.write_timeout));
            let phase_end = self.phase_end();
            let due = stall_end.into_iter().chain(phase_end).min();
            match with_deadline(due, || await_next_round(self.transport, &self.shared.bell)) {
                // Any other timeout, a stall's or the last chance's, ends the connection.
                Err(WaitError::TimedOut) if phase_end.is_some_and(|end| end <= time::now()) => {
                    self.enter_next_phase()
                }
                waited => waited?,
            }
        }
    }

    fn start<'scope>(
        &mut self,
        scope: &'scope Scope<'scope, '_>,
        request: types::Request<RecvStream>,
        response: SendResponse<Bytes>,
    ) where
        'a: 'scope,
    {
        let (shared, limits) = (self.shared, self.shared.server.limits());
        self.idle_since = None;
        let others = shared.handlers.fetch_add(1, Ordering::Relaxed);
        let handling = Handling(shared);
        let unserved = Unserved(Some(response));
        // A stream that was reset no longer counts for the client, but its handler may run on.
        if others >= 2 * limits.max_streams.max(1) as usize {
            return;
        }
        let request = request.map(|body| self.bodies.add(body, Patience::new(limits)));
        let spawned = scope.spawn(move || {
            let _handling = handling;
            let send_half =
                SendHalf::of_response(unserved.serve(), &shared.resets, limits.write_timeout);
            if send_half.watch_for_reset().is_pending() {
                exchange::serve(request, send_half, &shared.server, shared.router);
            }
        });
        if let Err(error) = spawned {
            crate::log_limited!(log::Level::Warn, "an HTTP/2 stream was refused: {error}");
        }
        if limits.idle_timeout.is_zero() || shared.server.origin.is_spare {
            self.send_goaway();
        }
    }

    /// When the present phase is over, if nothing happens until then.
    fn phase_end(&mut self) -> Option<Instant> {
        if self.shared.handlers.load(Ordering::Relaxed) > 0 {
            return None;
        }
        self.transport.borrow_mut().free_buffer();
        let idle_since = *self.idle_since.get_or_insert_with(time::now);
        match self.phase {
            Phase::Open => idle_since.checked_add(self.silence_max),
            // The ends of responses may still wait for the client to make room.
            Phase::Leaving(since) if self.frames.has_streams() => {
                since.max(idle_since).checked_add(self.shared.server.limits().write_timeout)
            }
            Phase::Leaving(since) => Some(since.max(idle_since) + FAREWELL),
            Phase::Closing => None,
        }
    }

    fn send_goaway(&mut self) {
        if self.phase == Phase::Open {
            self.frames.graceful_shutdown();
            self.phase = Phase::Leaving(time::now());
        }
    }

    fn enter_next_phase(&mut self) {
        if self.phase == Phase::Open {
            return self.send_goaway();
        }
        self.frames.abrupt_shutdown(Reason::NO_ERROR);
        self.phase = Phase::Closing;
    }
}

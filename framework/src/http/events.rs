//! Server-sent events.

use std::cell::Cell;
use std::fmt;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use super::response::Writer;
use super::{Response, header};
use crate::runtime::Canceller;
use crate::server::{GRACE_AT_STOP, StopSignal};
use crate::{WaitError, sync, time};

/// Well within the 30 or 60 s after which proxies close a quiet connection.
const SILENCE_MAX: Duration = Duration::from_secs(15);
const COMMENT: &[u8] = b":\n\n";

/// One event of a stream. No text in it can start a field or an event of its own.
#[derive(Clone, Copy, Debug, Default)]
pub struct Event<'a> {
    /// What the browser's listener gets. It may have several lines.
    pub data: &'a str,
    /// The event's type, if not `message`.
    pub name: Option<&'a str>,
    /// What the browser sends back as `Last-Event-ID` when it reconnects.
    pub id: Option<&'a str>,
}

impl<'a> From<&'a str> for Event<'a> {
    fn from(data: &'a str) -> Self {
        Event { data, ..Event::default() }
    }
}

/// The sending end of [`Response::events`]. Its calls park, and fail once the client has gone.
pub struct Events<'a>(&'a mut dyn Write);

impl Events<'_> {
    /// Sends an event at once.
    pub fn send<'a>(&mut self, event: impl Into<Event<'a>>) -> io::Result<()> {
        let Event { data, name, id } = event.into();
        // It is one write, so that no comment can come in the middle of it.
        let mut text = Vec::new();
        for (field, value) in [("event", name), ("id", id)] {
            if let Some(value) = value {
                writeln!(text, "{field}: {}", value.replace(['\r', '\n'], " "))?;
            }
        }
        for line in data.replace("\r\n", "\n").split(['\r', '\n']) {
            writeln!(text, "data: {line}")?;
        }
        text.push(b'\n');
        send_now(self.0, &text)
    }

    /// Sends a comment, as the server does by itself after 15 s of silence.
    pub fn keep_alive(&mut self) -> io::Result<()> {
        send_now(self.0, COMMENT)
    }
}

fn send_now(output: &mut dyn Write, bytes: &[u8]) -> io::Result<()> {
    output.write_all(bytes)?;
    output.flush()
}

impl fmt::Debug for Events<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Events").finish_non_exhaustive()
    }
}

impl Response {
    /// A stream of server-sent events, which lasts until `send` returns. A quiet one gets a comment
    /// every 15 s. `send` is cancelled when that finds the client gone, and a second after the server
    /// is asked to stop. Never parks.
    pub fn events(send: impl FnOnce(&mut Events<'_>) -> io::Result<()> + 'static) -> Response {
        let mut stream =
            Response::stream(|output| output.flush().and_then(|()| send(&mut Events(output))));
        stream.is_events = true;
        stream
            .with_header(header::CONTENT_TYPE, "text/event-stream")
            .with_header(header::CACHE_CONTROL, "no-cache")
    }
}

/// Runs a streamed body's `write`. An event stream, for which `stop` is given, gets a companion that
/// keeps it alive, and cancels the calling coroutine when it has to end.
pub(super) fn write_body(
    write: Writer,
    output: &mut dyn Write,
    stop: Option<StopSignal>,
) -> io::Result<()> {
    let Some(stop) = stop else { return write(output) };
    let shared = SharedOutput { output: sync::Mutex::new(output), used: Cell::new(time::now()) };
    let owner = Canceller::current();
    crate::scope(|scope| {
        let companion = scope.spawn_local_named("event stream's keep-alive", || {
            let _ = shared.keep_alive_until(&stop);
            if !crate::is_cancelled() {
                owner.cancel();
            }
        })?;
        // The lock waits out a comment that is half sent.
        let written = write(&mut &shared).and_then(|()| Ok(shared.output.lock()?));
        companion.cancel();
        written.map(drop)
    })
}

struct SharedOutput<'a> {
    output: sync::Mutex<&'a mut dyn Write>,
    used: Cell<Instant>,
}

impl SharedOutput<'_> {
    fn keep_alive_until(&self, stop: &StopSignal) -> io::Result<()> {
        loop {
            let used = self.used.get();
            match time::timeout_at(used + SILENCE_MAX, || stop.wait()) {
                Err(WaitError::TimedOut) if self.used.get() == used => {
                    self.used.set(time::now());
                    if let Some(mut output) = self.output.try_lock() {
                        send_now(*output, COMMENT)?;
                    }
                }
                Err(WaitError::TimedOut) => {}
                // The handler may be watching the signal too, and have a last word.
                stopped => return Ok(stopped.and_then(|()| time::sleep(GRACE_AT_STOP))?),
            }
        }
    }
}

impl Write for &SharedOutput<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.used.set(time::now());
        self.output.lock()?.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.lock()?.flush()
    }
}

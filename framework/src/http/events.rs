//! Server-sent events.

use std::fmt;
use std::io::{self, Write};

use super::{Response, header};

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
        for (field, value) in [("event", name), ("id", id)] {
            if let Some(value) = value {
                writeln!(self.0, "{field}: {}", value.replace(['\r', '\n'], " "))?;
            }
        }
        for line in data.replace("\r\n", "\n").split(['\r', '\n']) {
            writeln!(self.0, "data: {line}")?;
        }
        self.0.write_all(b"\n")?;
        self.0.flush()
    }

    /// Sends a comment. In a quiet stream that keeps proxies from closing it, and finds a lost client.
    pub fn keep_alive(&mut self) -> io::Result<()> {
        self.0.write_all(b":\n\n")?;
        self.0.flush()
    }
}

impl fmt::Debug for Events<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Events").finish_non_exhaustive()
    }
}

impl Response {
    /// A stream of server-sent events, which lasts until `send` returns. A stopping server cancels it
    /// once it has sent nothing for a second. Never parks.
    pub fn events(send: impl FnOnce(&mut Events<'_>) -> io::Result<()> + 'static) -> Response {
        let mut stream =
            Response::stream(|output| output.flush().and_then(|()| send(&mut Events(output))));
        stream.is_endless = true;
        stream
            .with_header(header::CONTENT_TYPE, "text/event-stream")
            .with_header(header::CACHE_CONTROL, "no-cache")
    }
}

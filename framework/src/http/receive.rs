//! A request's body as it arrives over HTTP/1.1.

use std::collections::VecDeque;
use std::io::{self, Read};

use super::body::{Decoder, Framing, Input, Patience};
use super::incoming::Caller;
use super::progress::Progress;
use super::serve::Exchange;
use super::{Error, Head, Incoming, Method, Result};
use crate::net::InputBuffer;
use crate::server::Connection;

/// Up to this much is read ahead of a handler, or dropped after it. More ends the connection.
pub(super) const UNASKED_BYTES_MAX: u64 = 256 << 10;

struct BodyInput<'a, 'b> {
    exchange: &'a mut Exchange<'b>,
    patience: Patience,
    /// The client waits for `100 Continue`, which it gets only if the handler wants the body.
    owes_continue: bool,
    /// While this is off, a read that needs more input fails with `WouldBlock`.
    may_wait: bool,
}

impl BodyInput<'_, '_> {
    fn receive(
        &mut self,
        read: impl FnOnce(&mut Connection) -> io::Result<usize>,
    ) -> io::Result<usize> {
        if !self.may_wait {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        if std::mem::take(&mut self.owes_continue) {
            self.exchange.queue_continue();
        }
        self.exchange.flush()?;
        self.patience.read(|| read(self.exchange.connection))
    }
}

impl Input for BodyInput<'_, '_> {
    fn buffer(&mut self) -> &mut InputBuffer {
        &mut self.exchange.connection.input
    }

    fn fill(&mut self) -> io::Result<usize> {
        self.receive(Connection::fill)
    }

    fn read_unbuffered(&mut self, output: &mut [u8]) -> io::Result<usize> {
        self.receive(|connection| connection.stream().read(output))
    }
}

pub(super) struct RequestBody<'a, 'b> {
    input: BodyInput<'a, 'b>,
    head: &'a Head,
    decoder: Decoder,
    progress: Progress,
    /// Decoded by `check`, and not yet read by the handler.
    ahead: VecDeque<u8>,
}

impl<'a, 'b> RequestBody<'a, 'b> {
    #[inline]
    pub fn new(exchange: &'a mut Exchange<'b>, head: &'a Head, framing: Framing) -> Self {
        let limits = exchange.connection.limits();
        let (patience, bytes_max) = (Patience::new(limits), limits.max_body_bytes);
        let owes_continue = head.notes.expects_continue;
        RequestBody {
            input: BodyInput { exchange, patience, owes_continue, may_wait: true },
            head,
            decoder: Decoder::new(framing),
            progress: Progress::new(bytes_max),
            ahead: VecDeque::new(),
        }
    }

    /// Drops what the handler left, and returns whether the next request can be found after it.
    #[inline]
    pub fn finish(&mut self) -> bool {
        if !self.decoder.is_done() && !self.is_long() && !self.input.owes_continue {
            self.drain();
        }
        self.decoder.is_done() && !self.progress.has_fault()
    }

    #[cold]
    fn drain(&mut self) {
        self.ahead.clear();
        let _ = io::copy(&mut self.take(UNASKED_BYTES_MAX + 1), &mut io::sink());
    }

    fn is_long(&self) -> bool {
        matches!(self.decoder.framing, Framing::Length(left) if left > UNASKED_BYTES_MAX)
    }

    /// Fails once the body has a fault, or is known to pass the limit.
    fn ensure_sound(&mut self) -> Result<()> {
        let announced = match self.decoder.framing {
            Framing::Length(left) | Framing::ChunkData(left) => left,
            _ => 0,
        };
        self.progress.ensure_sound(announced)
    }

    /// Returns 0 at the end, and also where it would have to wait and may not.
    fn decode(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.ensure_sound()?;
        let count = self.progress.note(self.decoder.read(&mut self.input, buffer));
        self.ensure_sound().map(|()| count)
    }

    #[cold]
    fn read_ahead(&mut self, waits_for_all: bool) -> Result<()> {
        let mut buffer = [0; 1024];
        self.input.may_wait = waits_for_all || !self.input.owes_continue;
        while self.progress.bytes() <= UNASKED_BYTES_MAX
            && let count @ 1.. = self.decode(&mut buffer)?
        {
            self.ahead.extend(&buffer[..count]);
            self.input.may_wait = waits_for_all;
        }
        Ok(())
    }
}

/// Whether handlers of this method can be expected to read their bodies.
pub(super) fn is_body_read(method: &Method) -> bool {
    matches!(*method, Method::POST | Method::PUT | Method::PATCH)
}

impl Read for RequestBody<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ahead.is_empty() { Ok(self.decode(buffer)?) } else { self.ahead.read(buffer) }
    }
}

impl Incoming for RequestBody<'_, '_> {
    fn set_limit(&mut self, bytes_max: u64) {
        self.progress.bytes_max = bytes_max;
    }

    /// A handler of `DELETE`, say, acts without reading its body, so that has to be whole first. For
    /// the methods whose handlers read one, only the first chunks to arrive are checked.
    fn check(&mut self) -> Result<()> {
        self.ensure_sound()?;
        let is_read = is_body_read(&self.head.method);
        if self.is_long() || (is_read && matches!(self.decoder.framing, Framing::Length(_))) {
            return Ok(());
        }
        let checked = self.read_ahead(!is_read);
        self.input.may_wait = true;
        checked
    }

    fn take_fault(&mut self) -> Option<Error> {
        self.progress.take_fault()
    }

    fn caller(&self) -> Option<&dyn Caller> {
        Some(self.input.exchange.connection)
    }
}

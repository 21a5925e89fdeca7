//! The socket as tokio-postgres sees it. It also notes the transaction status, which the driver
//! reads and does not pass on, and joins the queries of a [`Pipeline`].

use std::io::IoSlice;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use std::{future, io};

use bytes::Buf;
use plainsail::future::AsyncStream;
use plainsail::net::Stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

use crate::eagerness::Eagerness;
use crate::pipeline::{COMMAND_COMPLETE, Pipeline};

/// A tag, and a length that counts its own four bytes.
pub(crate) const HEADER_BYTES: usize = 5;
const READY_FOR_QUERY: u8 = b'Z';
/// The ends of the `CommandComplete` of what drops every prepared statement.
const STATEMENTS_DROPPED: [&[u8]; 2] = [b"DISCARD ALL\0", b"DEALLOCATE ALL\0"];
const READ_BYTES: usize = 16 << 10;

/// What a session and its wire, which the driver owns, tell each other.
#[derive(Clone, Default)]
pub(crate) struct Status(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// What the server's last `ReadyForQuery` said.
    transaction: AtomicU8,
    /// The length of a pipeline that the wire has not yet begun.
    pipeline: AtomicUsize,
    has_lost_statements: AtomicBool,
}

impl Status {
    pub fn is_in_transaction(&self) -> bool {
        matches!(self.0.transaction.load(Ordering::Relaxed), b'T' | b'E')
    }

    pub fn is_transaction_failed(&self) -> bool {
        self.0.transaction.load(Ordering::Relaxed) == b'E'
    }

    /// The driver looks types up with statements of its own, which it cannot be made to prepare again.
    pub fn has_lost_statements(&self) -> bool {
        self.0.has_lost_statements.load(Ordering::Relaxed)
    }

    /// Makes the next `queries` one pipeline. No reply may be outstanding.
    pub fn begin_pipeline(&self, queries: usize) {
        self.0.pipeline.store(queries, Ordering::Relaxed);
    }
}

/// Follows the boundaries of the server's messages.
#[derive(Default)]
struct Scanner {
    header: [u8; HEADER_BYTES],
    header_bytes_seen: usize,
    body_bytes_left: usize,
    status: Status,
}

impl Scanner {
    /// Adds `bytes` to `input`, with what `pipeline` puts between their messages.
    fn scan(&mut self, mut bytes: &[u8], pipeline: &mut Pipeline, input: &mut Vec<u8>) {
        while let Some(&first) = bytes.first() {
            let count;
            if self.body_bytes_left > 0 {
                if self.header[0] == READY_FOR_QUERY {
                    self.status.0.transaction.store(first, Ordering::Relaxed);
                }
                count = self.body_bytes_left.min(bytes.len());
                self.body_bytes_left -= count;
            } else {
                count = (HEADER_BYTES - self.header_bytes_seen).min(bytes.len());
                self.header[self.header_bytes_seen..][..count].copy_from_slice(&bytes[..count]);
                self.header_bytes_seen = (self.header_bytes_seen + count) % HEADER_BYTES;
                if self.header_bytes_seen == 0 {
                    let [_tag, length @ ..] = self.header;
                    self.body_bytes_left = (u32::from_be_bytes(length) as usize).saturating_sub(4);
                }
            }
            input.extend_from_slice(&bytes[..count]);
            bytes = &bytes[count..];
            if self.header_bytes_seen == 0 && self.body_bytes_left == 0 {
                if self.header[0] == COMMAND_COMPLETE
                    && STATEMENTS_DROPPED.iter().any(|end| input.ends_with(end))
                {
                    self.status.0.has_lost_statements.store(true, Ordering::Relaxed);
                }
                pipeline.follow(self.header[0], input);
            }
        }
    }
}

/// Bytes that are taken from the front.
type Backlog = io::Cursor<Vec<u8>>;

pub(crate) struct Wire {
    stream: AsyncStream,
    /// The driver's own buffer would have to be zeroed for each read.
    room: Box<[u8]>,
    scanner: Scanner,
    pipeline: Pipeline,
    eagerness: Eagerness,
    /// For the driver.
    input: Backlog,
    /// A pipeline's queries, for the server.
    output: Backlog,
    /// Of the server's certificate, which a SCRAM login is bound to.
    certificate_hash: Option<Vec<u8>>,
}

impl Wire {
    pub fn new(stream: Stream) -> Wire {
        Wire {
            certificate_hash: crate::tls::certificate_hash(&stream),
            stream: AsyncStream::new(stream),
            room: vec![0; READ_BYTES].into(),
            scanner: Scanner::default(),
            pipeline: Pipeline::default(),
            eagerness: Eagerness::default(),
            input: Backlog::default(),
            output: Backlog::default(),
        }
    }

    pub fn status(&self) -> Status {
        self.scanner.status.clone()
    }

    fn poll_send_output(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.output.has_remaining() {
            let parts = [IoSlice::new(self.output.chunk())];
            match ready!(self.stream.poll_write(context, &parts))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.output.advance(count),
            }
        }
        empty(&mut self.output);
        Poll::Ready(Ok(()))
    }
}

fn empty(backlog: &mut Backlog) {
    backlog.set_position(0);
    backlog.get_mut().clear();
    backlog.get_mut().shrink_to(2 * READ_BYTES);
}

impl AsyncRead for Wire {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Wire { stream, room, scanner, pipeline, eagerness, input, .. } = self.get_mut();
        if !input.has_remaining() {
            let read = stream.poll_read(context, room);
            eagerness.note_read(read.is_ready());
            let count = ready!(read)?;
            empty(input);
            scanner.scan(&room[..count], pipeline, input.get_mut());
        }
        let count = input.remaining().min(buffer.remaining());
        buffer.put_slice(&input.chunk()[..count]);
        input.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let wire = self.get_mut();
        if let queries @ 1.. = wire.scanner.status.0.pipeline.swap(0, Ordering::Relaxed) {
            wire.pipeline = Pipeline::of(queries);
        }
        if wire.pipeline.is_gathering() {
            return Poll::Ready(
                wire.pipeline.gather(bytes, wire.output.get_mut()).map(|()| bytes.len()),
            );
        }
        ready!(wire.poll_send_output(context))?;
        let count = ready!(wire.stream.poll_write(context, &[IoSlice::new(bytes)]))?;
        if wire.eagerness.should_look() {
            wire.stream.get_ref().expect_input();
            context.waker().wake_by_ref();
        }
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let wire = self.get_mut();
        if !wire.pipeline.is_gathering() {
            ready!(wire.poll_send_output(context))?;
        }
        wire.stream.poll_flush(context)
    }

    /// Dropping it closes it. Until then the server may still answer, or hang up first.
    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}

impl TlsStream for Wire {
    fn channel_binding(&self) -> ChannelBinding {
        let hash = self.certificate_hash.clone();
        hash.map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}

impl TlsStream for &mut Wire {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

/// Stands in for the driver's TLS step, as a wire has already had whatever TLS it will have.
pub(crate) struct AsItIs;

impl<S: TlsStream + Unpin> TlsConnect<S> for AsItIs {
    type Stream = S;
    type Error = io::Error;
    type Future = future::Ready<io::Result<S>>;

    fn connect(self, wire: S) -> Self::Future {
        future::ready(Ok(wire))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_is_found_however_the_bytes_are_split_and_never_inside_a_row() {
        let bytes = b"2\0\0\0\x04Z\0\0\0\x05ED\0\0\0\x0aZ\0\0\0\x05I";
        for size in 1..=bytes.len() {
            let (mut scanner, mut input) = (Scanner::default(), Vec::new());
            for part in bytes.chunks(size) {
                scanner.scan(part, &mut Pipeline::default(), &mut input);
            }
            assert!(scanner.status.is_transaction_failed() && input == bytes, "in parts of {size}");
        }
    }

    #[test]
    fn a_pipeline_has_one_sync_and_an_end_for_each_query_however_the_bytes_are_split() {
        let (close, query, sync) = ("C\0\0\0\x04", "B\0\0\0\x05SE\0\0\0\x04", "S\0\0\0\x04");
        let (done, failed, ready) = ("C\0\0\0\x05E", "E\0\0\0\x05C", "Z\0\0\0\x05T");
        let written = [close, sync].concat() + &[query, sync].concat().repeat(4);
        let answered = [ready, done, failed, ready].concat();
        for size in 1..=answered.len() {
            let (mut pipeline, mut output) = (Pipeline::of(4), Vec::new());
            pipeline.gather(written.as_bytes(), &mut output).unwrap();
            assert_eq!(output, [close, sync, &query.repeat(4), sync].concat().as_bytes());

            let (mut scanner, mut input) = (Scanner::default(), Vec::new());
            for part in answered.as_bytes().chunks(size) {
                scanner.scan(part, &mut pipeline, &mut input);
            }
            assert_eq!(
                input,
                [ready, done, ready, failed, ready, ready, ready].concat().as_bytes()
            );
        }
    }
}

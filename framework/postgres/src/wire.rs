//! The socket as tokio-postgres sees it. It also notes the transaction status, which the driver
//! reads and does not pass on.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Context, Poll, ready};
use std::{future, io};

use plainsail::future::AsyncStream;
use plainsail::net::Stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

/// A tag, and a length that counts its own four bytes.
const HEADER_BYTES: usize = 5;
const READY_FOR_QUERY: u8 = b'Z';

/// What the server's last `ReadyForQuery` said.
#[derive(Clone, Default)]
pub(crate) struct Status(Arc<AtomicU8>);

impl Status {
    pub fn is_in_transaction(&self) -> bool {
        matches!(self.0.load(Ordering::Relaxed), b'T' | b'E')
    }

    pub fn is_transaction_failed(&self) -> bool {
        self.0.load(Ordering::Relaxed) == b'E'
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
    fn scan(&mut self, mut bytes: &[u8]) {
        while let Some(&first) = bytes.first() {
            let count = self.body_bytes_left.clamp(1, bytes.len());
            if self.body_bytes_left > 0 {
                if self.header[0] == READY_FOR_QUERY {
                    self.status.0.store(first, Ordering::Relaxed);
                }
                self.body_bytes_left -= count;
            } else {
                self.header[self.header_bytes_seen] = first;
                self.header_bytes_seen = (self.header_bytes_seen + 1) % HEADER_BYTES;
                if self.header_bytes_seen == 0 {
                    let [_tag, length @ ..] = self.header;
                    self.body_bytes_left = (u32::from_be_bytes(length) as usize).saturating_sub(4);
                }
            }
            bytes = &bytes[count..];
        }
    }
}

pub(crate) struct Wire {
    stream: AsyncStream,
    scanner: Scanner,
    /// Of the server's certificate, which a SCRAM login is bound to.
    certificate_hash: Option<Vec<u8>>,
}

impl Wire {
    pub fn new(stream: Stream) -> Wire {
        let certificate_hash = crate::tls::certificate_hash(&stream);
        Wire { stream: AsyncStream::new(stream), scanner: Scanner::default(), certificate_hash }
    }

    pub fn status(&self) -> Status {
        self.scanner.status.clone()
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.scanner.scan(&buffer.filled()[start..]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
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
            let mut scanner = Scanner::default();
            bytes.chunks(size).for_each(|part| scanner.scan(part));
            assert!(scanner.status.is_transaction_failed(), "in parts of {size}");
        }
    }
}

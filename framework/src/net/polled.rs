//! A stream as a future uses it.

use std::io::{self, IoSlice, Read, Write};
use std::net::Shutdown;
use std::task::{Context, Poll};

use super::Stream;

/// Where the stream would park, this leaves the context's waker with it and says `WouldBlock`.
pub(crate) struct Polled<'a, 'b>(pub &'a mut Stream, pub &'a mut Context<'b>);

fn or_would_block<T>(polled: Poll<io::Result<T>>) -> io::Result<T> {
    match polled {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
    }
}

impl Polled<'_, '_> {
    /// Closes the direction of writing.
    pub fn shutdown(&mut self) -> io::Result<()> {
        match self.0 {
            #[cfg(feature = "tls")]
            Stream::Tls(stream) => stream.try_shutdown(self.1),
            _ => self.0.shutdown(Shutdown::Write),
        }
    }
}

impl Read for Polled<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0 {
            Stream::Tcp(stream) => or_would_block(stream.poll_read(self.1, buffer)),
            Stream::Unix(stream) => or_would_block(stream.poll_read(self.1, buffer)),
            #[cfg(feature = "tls")]
            Stream::Tls(stream) => stream.try_read(self.1, buffer),
        }
    }
}

impl Write for Polled<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        match self.0 {
            Stream::Tcp(stream) => or_would_block(stream.poll_write_vectored(self.1, parts)),
            Stream::Unix(stream) => or_would_block(stream.poll_write_vectored(self.1, parts)),
            #[cfg(feature = "tls")]
            Stream::Tls(stream) => stream.try_write(self.1, parts),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self.0 {
            #[cfg(feature = "tls")]
            Stream::Tls(stream) => stream.try_flush(self.1),
            _ => Ok(()),
        }
    }
}

//! A connection of any kind, for code that should not care which.

use std::io::{self, IoSlice, Read, Write};
use std::net::{Shutdown, SocketAddr};

use super::{TcpStream, UnixStream};

/// A connection of any kind, whose `read` and `write` park. `&Stream` reads and writes too, so a
/// reader and a writer coroutine can share it. With TLS, a write that fails partway bars further writes.
#[derive(Debug)]
#[non_exhaustive]
pub enum Stream {
    /// Plain TCP.
    Tcp(TcpStream),
    /// A Unix socket.
    Unix(UnixStream),
    /// TLS over one of the others.
    #[cfg(feature = "tls")]
    Tls(Box<crate::tls::TlsStream>),
}

macro_rules! on_any {
    ($stream:expr, |$inner:pat_param| $action:expr) => {
        match $stream {
            Stream::Tcp($inner) => $action,
            Stream::Unix($inner) => $action,
            #[cfg(feature = "tls")]
            Stream::Tls(boxed) => {
                let $inner = &**boxed;
                $action
            }
        }
    };
}

impl Stream {
    /// Closes one direction or both. Parks only for TLS, which says goodbye first.
    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        on_any!(self, |stream| stream.shutdown(how))
    }

    /// This end's address. A Unix socket has none. Never parks.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        match self {
            Stream::Tcp(stream) => stream.local_addr().ok(),
            Stream::Unix(_) => None,
            #[cfg(feature = "tls")]
            Stream::Tls(stream) => stream.socket.local_addr(),
        }
    }

    /// Whether it is open and has nothing to read, as a connection in a pool should be. Never parks.
    pub fn is_quiet(&self) -> bool {
        on_any!(self, |stream| stream.is_quiet())
    }

    /// Has TCP acknowledge what has arrived now, and not with the next write or after 40 ms. A peer that
    /// leaves Nagle's algorithm on sends nothing more until then, so call this after input that gets no
    /// reply. It costs a system call. Never parks.
    pub fn acknowledge_input(&self) {
        match self {
            Stream::Tcp(stream) => stream.acknowledge_input(),
            Stream::Unix(_) => {}
            #[cfg(feature = "tls")]
            Stream::Tls(stream) => stream.socket.acknowledge_input(),
        }
    }

    /// Has the next read ask the kernel at once. After a read that has emptied the socket, the next one
    /// otherwise waits to be told of input first, which saves a system call unless there is some. Never parks.
    pub fn expect_input(&self) {
        match self {
            Stream::Tcp(stream) => stream.expect_input(),
            Stream::Unix(stream) => stream.expect_input(),
            #[cfg(feature = "tls")]
            Stream::Tls(stream) => stream.socket.expect_input(),
        }
    }

    /// Whether the peer has stopped sending for good, even if input is still unread. Never parks.
    pub fn is_peer_gone(&self) -> bool {
        match self {
            Stream::Tcp(stream) => stream.is_peer_gone(),
            Stream::Unix(stream) => stream.is_peer_gone(),
            #[cfg(feature = "tls")]
            Stream::Tls(stream) => stream.socket.is_peer_gone(),
        }
    }

    /// Parks until the [peer is gone](Self::is_peer_gone), and reads nothing.
    #[track_caller]
    pub fn await_peer_gone(&self) -> io::Result<()> {
        crate::runtime::note_wait("the peer to close");
        match self {
            Stream::Tcp(stream) => stream.await_peer_gone(),
            Stream::Unix(stream) => stream.await_peer_gone(),
            #[cfg(feature = "tls")]
            Stream::Tls(stream) => stream.socket.await_peer_gone(),
        }
    }
}

impl Read for &Stream {
    #[inline(always)]
    #[track_caller]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        on_any!(*self, |stream| { stream }.read(buffer))
    }
}

impl Write for &Stream {
    #[inline(always)]
    #[track_caller]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        on_any!(*self, |stream| { stream }.write(bytes))
    }

    #[track_caller]
    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        on_any!(*self, |stream| { stream }.write_vectored(parts))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

super::io_through_reference!(Stream);

impl From<TcpStream> for Stream {
    fn from(stream: TcpStream) -> Stream {
        Stream::Tcp(stream)
    }
}

impl From<UnixStream> for Stream {
    fn from(stream: UnixStream) -> Stream {
        Stream::Unix(stream)
    }
}

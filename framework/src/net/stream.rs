//! A TCP connection.

use std::fmt;
use std::io::{self, IoSlice, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use socket2::TcpKeepalive;

use super::resolve::try_each;
use super::{Socket, ToAddress};
use crate::runtime::{Direction, Source, is_simulated, note_wait, now, with_deadline};
use crate::{sim, sys};

const NO_TIMEOUT: u64 = u64::MAX;

/// A TCP connection, whose `read` and `write` park.
///
/// `&TcpStream` reads and writes too, so a reader and a writer coroutine can share one stream, by
/// reference in a [`scope`](crate::scope) or in an `Arc`. Unlike std's, it starts with
/// `TCP_NODELAY` on.
pub struct TcpStream {
    socket: Socket<mio::net::TcpStream, sim::socket::Stream>,
    /// By direction.
    timeout_nanos: [AtomicU64; 2],
}

impl TcpStream {
    pub(super) fn new(socket: Socket<mio::net::TcpStream, sim::socket::Stream>) -> TcpStream {
        TcpStream { socket, timeout_nanos: [NO_TIMEOUT; 2].map(AtomicU64::new) }
    }

    pub(super) fn real(stream: mio::net::TcpStream) -> TcpStream {
        // It fails only on a connection that is already lost, which the first read reports.
        let _ = stream.set_nodelay(true);
        TcpStream::new(Socket::Real(Source::new(stream)))
    }

    /// Parks until connected, trying each address of a name in turn.
    #[track_caller]
    pub fn connect(address: impl ToAddress) -> io::Result<TcpStream> {
        note_wait("a host to answer");
        try_each(address, |address| {
            if is_simulated() {
                return Ok(TcpStream::new(Socket::Simulated(sim::socket::Stream::connect(
                    address,
                )?)));
            }
            let stream = TcpStream::real(mio::net::TcpStream::connect(address)?);
            let connected =
                |socket: &mio::net::TcpStream| match (socket.take_error()?, socket.peer_addr()) {
                    (Some(error), _) => Err(error),
                    (None, Err(error)) if error.kind() == io::ErrorKind::NotConnected => {
                        Err(io::ErrorKind::WouldBlock.into())
                    }
                    (None, peer) => peer,
                };
            if let Socket::Real(source) = &stream.socket {
                source.perform(Direction::Write, connected, |_| false)?;
            }
            Ok(stream)
        })
    }

    /// Makes each later read fail with `TimedOut` if nothing arrives for that long.
    pub fn set_read_timeout(&self, timeout: Option<Duration>) {
        self.set_timeout(Direction::Read, timeout);
    }

    /// Makes each later write fail with `TimedOut` if the peer takes nothing for that long.
    pub fn set_write_timeout(&self, timeout: Option<Duration>) {
        self.set_timeout(Direction::Write, timeout);
    }

    /// With `false`, the kernel holds small writes back to merge them.
    pub fn set_nodelay(&self, nodelay: bool) -> io::Result<()> {
        match &self.socket {
            Socket::Real(source) => source.get().set_nodelay(nodelay),
            Socket::Simulated(_) => Ok(()),
        }
    }

    /// Has the kernel probe a connection that has been silent for `idle`, so that waits on it fail
    /// if the other host has gone.
    pub fn set_keepalive(&self, idle: Duration) -> io::Result<()> {
        let Socket::Real(source) = &self.socket else { return Ok(()) };
        let idle = idle.max(Duration::from_secs(1));
        socket2::SockRef::from(source.get()).set_tcp_keepalive(&TcpKeepalive::new().with_time(idle))
    }

    /// Closes one direction or both, and wakes any coroutine that waits on it. Never parks.
    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        match &self.socket {
            Socket::Real(source) => source.get().shutdown(how),
            Socket::Simulated(stream) => stream.shutdown(how),
        }
    }

    /// The other end's address.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        match &self.socket {
            Socket::Real(source) => source.get().peer_addr(),
            Socket::Simulated(stream) => Ok(stream.peer),
        }
    }

    /// This end's address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        match &self.socket {
            Socket::Real(source) => source.get().local_addr(),
            Socket::Simulated(stream) => Ok(stream.local),
        }
    }

    pub(crate) fn is_quiet(&self) -> bool {
        match &self.socket {
            Socket::Real(source) => sys::is_quiet(source.get().as_fd()),
            Socket::Simulated(stream) => stream.is_quiet(),
        }
    }

    pub(super) fn acknowledge_input(&self) {
        if let Socket::Real(source) = &self.socket {
            sys::acknowledge_input(source.get().as_fd());
        }
    }

    pub(super) fn expect_input(&self) {
        if let Socket::Real(source) = &self.socket {
            source.expect_input();
        }
    }

    pub(super) fn is_peer_gone(&self) -> bool {
        match &self.socket {
            Socket::Real(source) => sys::readiness::is_peer_gone(source.get().as_fd()),
            Socket::Simulated(stream) => stream.is_peer_gone(),
        }
    }

    pub(super) fn await_peer_gone(&self) -> io::Result<()> {
        match &self.socket {
            Socket::Real(source) => source.await_peer_gone(),
            Socket::Simulated(stream) => stream.await_peer_gone(),
        }
    }

    fn set_timeout(&self, direction: Direction, timeout: Option<Duration>) {
        let nanos = timeout.and_then(|timeout| timeout.as_nanos().try_into().ok());
        self.timeout_nanos[direction as usize]
            .store(nanos.unwrap_or(NO_TIMEOUT), Ordering::Relaxed);
    }

    #[inline(always)]
    fn within_timeout<R>(&self, direction: Direction, transfer: impl FnOnce() -> R) -> R {
        let deadline = match self.timeout_nanos[direction as usize].load(Ordering::Relaxed) {
            NO_TIMEOUT => None,
            nanos => now().checked_add(Duration::from_nanos(nanos)),
        };
        with_deadline(deadline, transfer)
    }
}

/// For futures. The stream's timeouts do not apply.
impl TcpStream {
    pub(crate) fn poll_read(
        &self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let wanted = buffer.len();
        match &self.socket {
            _ if wanted == 0 => Poll::Ready(Ok(0)),
            Socket::Real(source) => source.poll_perform(
                context,
                Direction::Read,
                |socket| sys::receive(socket.as_fd(), buffer),
                |got| (1..wanted).contains(got),
            ),
            Socket::Simulated(stream) => stream.poll_read(context, buffer),
        }
    }

    pub(crate) fn poll_write_vectored(
        &self,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match &self.socket {
            Socket::Real(source) => super::poll_send(source, context, parts),
            Socket::Simulated(stream) => stream.poll_write(context, first_filled(parts)),
        }
    }
}

fn first_filled<'a>(parts: &'a [IoSlice<'_>]) -> &'a [u8] {
    parts.iter().find(|part| !part.is_empty()).map_or(&[], |part| part)
}

impl Read for &TcpStream {
    #[inline(always)]
    #[track_caller]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = buffer.len();
        if wanted == 0 {
            return Ok(0);
        }
        note_wait("data from a socket");
        self.within_timeout(Direction::Read, || match &self.socket {
            Socket::Real(source) => source.perform(
                Direction::Read,
                |socket| sys::receive(socket.as_fd(), buffer),
                |got| (1..wanted).contains(got),
            ),
            Socket::Simulated(stream) => stream.read(buffer),
        })
    }
}

/// A short write is not taken as a sign of a full buffer: the kernel also caps the size of a call.
impl Write for &TcpStream {
    #[track_caller]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        note_wait("room in a socket");
        self.within_timeout(Direction::Write, || match &self.socket {
            Socket::Real(source) => source.perform(
                Direction::Write,
                |socket| sys::send(socket.as_fd(), bytes),
                |_| false,
            ),
            Socket::Simulated(stream) => stream.write(bytes),
        })
    }

    #[track_caller]
    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        let Socket::Real(source) = &self.socket else {
            return self.write(first_filled(parts));
        };
        note_wait("room in a socket");
        self.within_timeout(Direction::Write, || {
            source.perform(
                Direction::Write,
                |socket| sys::send_parts(socket.as_fd(), parts),
                |_| false,
            )
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

super::io_through_reference!(TcpStream);

impl fmt::Debug for TcpStream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("TcpStream")
            .field("local", &self.local_addr().ok())
            .field("peer", &self.peer_addr().ok())
            .finish()
    }
}

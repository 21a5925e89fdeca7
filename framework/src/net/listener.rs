//! Accepting connections.

use std::net::SocketAddr;
use std::time::Duration;
use std::{fmt, io};

use socket2::{Domain, Type};

use super::resolve::try_each;
use super::{Socket, TcpStream, ToAddress};
use crate::runtime::{Direction, Source, is_simulated, note_accept, note_wait};
use crate::{sim, sys, time};

/// The kernel lowers this to its own limit.
const BACKLOG: i32 = 65_535;
const LOSSES_MAX: usize = 64;
const PAUSE_MIN: Duration = Duration::from_millis(5);
const PAUSE_MAX: Duration = Duration::from_millis(500);

/// A listening TCP socket.
pub struct TcpListener(Socket<mio::net::TcpListener, sim::socket::Listener>);

impl TcpListener {
    /// Listens on `address`; port 0 picks a free one. Parks only to look up a name.
    pub fn bind(address: impl ToAddress) -> io::Result<TcpListener> {
        try_each(address, |address| {
            if is_simulated() {
                return Ok(TcpListener(Socket::Simulated(sim::socket::Listener::bind(address)?)));
            }
            let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            socket.set_nonblocking(true)?;
            socket.bind(&address.into())?;
            socket.listen(BACKLOG)?;
            Ok(TcpListener(Socket::Real(Source::new(mio::net::TcpListener::from_std(
                socket.into(),
            )))))
        })
    }

    /// Parks until a client connects. While the process is out of descriptors it logs that and
    /// retries with growing pauses, so an accept loop neither ends nor spins.
    #[track_caller]
    pub fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        note_wait("a connection");
        let source = match &self.0 {
            Socket::Real(source) => source,
            Socket::Simulated(listener) => {
                let stream = listener.accept()?;
                let peer = stream.peer;
                return Ok((TcpStream::new(Socket::Simulated(stream)), peer));
            }
        };
        let (stream, peer) = accept_patiently(source, mio::net::TcpListener::accept)?;
        Ok((TcpStream::real(stream), peer))
    }

    /// [`accept`](Self::accept) as an endless iterator. Each step parks.
    pub fn incoming(&self) -> impl Iterator<Item = io::Result<TcpStream>> {
        std::iter::repeat_with(|| self.accept().map(|(stream, _)| stream))
    }

    /// The address that it listens on. Never parks.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        match &self.0 {
            Socket::Real(source) => source.get().local_addr(),
            Socket::Simulated(listener) => Ok(listener.address),
        }
    }
}

pub(super) fn accept_patiently<L: std::os::fd::AsFd, T>(
    listener: &Source<L>,
    accept: fn(&L) -> io::Result<T>,
) -> io::Result<T> {
    let mut pause = PAUSE_MIN;
    let mut losses = 0;
    loop {
        match listener.perform(Direction::Read, accept, |_| false) {
            // A security policy can make every call fail so, which must not become a busy loop.
            Err(error) if sys::is_lost_connection(&error) && losses < LOSSES_MAX => losses += 1,
            Err(error) if sys::is_shortage(&error) || sys::is_lost_connection(&error) => {
                if pause == PAUSE_MIN {
                    log::warn!("new connections have to wait: {error}");
                }
                time::sleep(pause)?;
                pause = (pause * 2).min(PAUSE_MAX);
            }
            accepted => return accepted.inspect(|_| note_accept()),
        }
    }
}

impl fmt::Debug for TcpListener {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("TcpListener").field(&self.local_addr().ok()).finish()
    }
}

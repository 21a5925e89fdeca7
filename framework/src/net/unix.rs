//! Unix domain stream sockets. They are not simulated.

use std::io::{self, IoSlice, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, fs};

use super::listener::accept_patiently;
use super::refuse_in_simulation;
use crate::runtime::{Direction, Source, note_wait};
use crate::{blocking, sys, time};

/// The kernel gives no signal when a full backlog has room again.
const BACKLOG_PAUSE: Duration = Duration::from_millis(5);

/// A listening Unix socket. Dropping it removes its file.
pub struct UnixListener {
    source: Source<mio::net::UnixListener>,
    path: PathBuf,
}

impl UnixListener {
    /// Listens at `path`, replacing a socket that a dead process has left there. Parks briefly.
    pub fn bind(path: impl AsRef<Path>) -> io::Result<UnixListener> {
        refuse_in_simulation("a Unix socket")?;
        let path = path.as_ref();
        let listener = blocking(|| {
            let is_socket =
                fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
            let is_refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
            if is_socket && mio::net::UnixStream::connect(path).is_err_and(is_refused) {
                fs::remove_file(path)?;
            }
            mio::net::UnixListener::bind(path)
        })??;
        Ok(UnixListener { source: Source::new(listener), path: path.into() })
    }

    /// Parks until a client connects, backing off like [`TcpListener::accept`](super::TcpListener::accept).
    #[track_caller]
    pub fn accept(&self) -> io::Result<UnixStream> {
        note_wait("a connection");
        let (stream, _) = accept_patiently(&self.source, mio::net::UnixListener::accept)?;
        Ok(UnixStream(Source::new(stream)))
    }
}

impl Drop for UnixListener {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// A Unix socket's connection, whose `read` and `write` park. `&UnixStream` reads and writes too.
pub struct UnixStream(Source<mio::net::UnixStream>);

impl UnixStream {
    /// Parks while the listener's backlog is full.
    pub fn connect(path: impl AsRef<Path>) -> io::Result<UnixStream> {
        refuse_in_simulation("a Unix socket")?;
        loop {
            match mio::net::UnixStream::connect(&path) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    time::sleep(BACKLOG_PAUSE)?
                }
                connected => return Ok(UnixStream(Source::new(connected?))),
            }
        }
    }

    /// Closes one direction or both. Never parks.
    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.0.get().shutdown(how)
    }

    pub(super) fn expect_input(&self) {
        self.0.expect_input();
    }

    pub(super) fn is_peer_gone(&self) -> bool {
        sys::readiness::is_peer_gone(self.0.get().as_fd())
    }

    pub(super) fn await_peer_gone(&self) -> io::Result<()> {
        self.0.await_peer_gone()
    }

    pub(crate) fn is_quiet(&self) -> bool {
        sys::is_quiet(self.0.get().as_fd())
    }
}

/// For futures.
impl UnixStream {
    pub(crate) fn poll_read(
        &self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let receive = |socket: &mio::net::UnixStream| sys::receive(socket.as_fd(), buffer);
        self.0.poll_perform(context, Direction::Read, receive, |_| false)
    }

    pub(crate) fn poll_write_vectored(
        &self,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        super::poll_send(&self.0, context, parts)
    }
}

/// Unlike TCP, a short read does not show that nothing more is waiting.
impl Read for &UnixStream {
    #[track_caller]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        note_wait("data from a socket");
        self.0.perform(Direction::Read, |socket| sys::receive(socket.as_fd(), buffer), |_| false)
    }
}

impl Write for &UnixStream {
    #[track_caller]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        note_wait("room in a socket");
        self.0.perform(Direction::Write, |socket| sys::send(socket.as_fd(), bytes), |_| false)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

super::io_through_reference!(UnixStream);

impl fmt::Debug for UnixListener {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("UnixListener").field(&self.path).finish()
    }
}

impl fmt::Debug for UnixStream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.get().fmt(formatter)
    }
}

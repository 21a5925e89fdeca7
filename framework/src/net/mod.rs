//! Sockets, shaped like `std::net`. Calls park where std's would block, so setting an option or
//! asking for an address never does.

mod any;
mod buffer;
mod listener;
mod polled;
mod resolve;
mod stream;
mod udp;
mod unix;

use std::io::IoSlice;
use std::os::fd::{AsFd, BorrowedFd};
use std::task::{Context, Poll};

use crate::runtime::{Direction, Source};

pub use any::Stream;
pub(crate) use buffer::InputBuffer;
pub use listener::TcpListener;
pub(crate) use polled::Polled;
pub use resolve::{ToAddress, lookup_host};
pub use stream::TcpStream;
pub use udp::UdpSocket;
pub use unix::{UnixListener, UnixStream};

/// A socket of the kernel's, or of the simulator's.
enum Socket<Real: AsFd, Simulated> {
    Real(Source<Real>),
    Simulated(Simulated),
}

fn poll_send(
    source: &Source<impl AsFd>,
    context: &mut Context<'_>,
    parts: &[IoSlice<'_>],
) -> Poll<std::io::Result<usize>> {
    let send = |socket: BorrowedFd<'_>| match parts {
        [only] => crate::sys::send(socket, only),
        _ => crate::sys::send_parts(socket, parts),
    };
    source.poll_perform(context, Direction::Write, |socket| send(socket.as_fd()), |_| false)
}

fn refuse_in_simulation(what: &str) -> std::io::Result<()> {
    match crate::runtime::is_simulated() {
        true => Err(std::io::Error::new(
            std::io::ErrorKind::Unsupported,
            format!("{what} cannot be simulated"),
        )),
        false => Ok(()),
    }
}

/// Gives a stream the `Read` and `Write` that a reference to it has.
macro_rules! io_through_reference {
    ($stream:ty) => {
        impl std::io::Read for $stream {
            #[track_caller]
            fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
                (&*self).read(buffer)
            }
        }

        impl std::io::Write for $stream {
            #[track_caller]
            fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
                (&*self).write(bytes)
            }

            #[track_caller]
            fn write_vectored(&mut self, parts: &[std::io::IoSlice<'_>]) -> std::io::Result<usize> {
                (&*self).write_vectored(parts)
            }

            fn flush(&mut self) -> std::io::Result<()> {
                Ok(())
            }
        }
    };
}
use io_through_reference;

//! What to ask the kernel to report about a socket, and when a short read shows that it is drained.

use std::os::fd::BorrowedFd;

use mio::Interest;
use mio::event::Event;
use rustix::event::{PollFd, PollFlags, Timespec};

const DATA: Interest = Interest::READABLE.add(Interest::WRITABLE);

#[cfg(target_os = "linux")]
pub(crate) const INTEREST: Interest = DATA.add(Interest::PRIORITY);
#[cfg(not(target_os = "linux"))]
pub(crate) const INTEREST: Interest = DATA;

/// A read stops at TCP's urgent mark, even with more behind it. Only Linux reports such a mark.
pub(crate) fn reads_stop_early(event: &Event) -> bool {
    event.is_priority() || !cfg!(target_os = "linux")
}

#[cfg(target_os = "linux")]
const HUNG_UP: PollFlags = PollFlags::RDHUP;
#[cfg(not(target_os = "linux"))]
const HUNG_UP: PollFlags = PollFlags::HUP;

/// Whether the peer has closed or reset the connection, even if input is still unread.
pub(crate) fn is_peer_gone(socket: BorrowedFd<'_>) -> bool {
    let at_once = Timespec::default();
    rustix::event::poll(&mut [PollFd::new(&socket, HUNG_UP)], Some(&at_once)) == Ok(1)
}

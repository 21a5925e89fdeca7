//! All code that is particular to an operating system. The rest of the crate needs only Unix, through
//! std, mio, socket2 and signal-hook. Linux gets every feature. Other Unix systems, for which
//! it is only type-checked, get ordinary guard pages and keep idle stacks' pages.

pub(crate) mod allocator;
pub(crate) mod overflow;
pub(crate) mod readiness;
pub(crate) mod stack;

use std::fs::{DirBuilder, File};
use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::FallocateFlags;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags};
pub(crate) use rustix::param::page_size;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit, test_kill_process};

/// `recv` as a bare system call, without libc's bookkeeping for thread cancellation.
#[inline]
pub(crate) fn receive(socket: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<usize> {
    Ok(rustix::net::recv(socket, buffer, RecvFlags::empty())?.0)
}

#[cfg(not(target_vendor = "apple"))]
const NO_SIGPIPE: SendFlags = SendFlags::NOSIGNAL;
/// There the socket itself has `SO_NOSIGPIPE`.
#[cfg(target_vendor = "apple")]
const NO_SIGPIPE: SendFlags = SendFlags::empty();

/// Like [`receive`], for `send`. A closed peer is an error, not a `SIGPIPE`.
#[inline]
pub(crate) fn send(socket: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<usize> {
    Ok(rustix::net::send(socket, bytes, NO_SIGPIPE)?)
}

/// Like [`send`], for several parts in one call.
pub(crate) fn send_parts(socket: BorrowedFd<'_>, parts: &[IoSlice<'_>]) -> io::Result<usize> {
    // The kernel refuses more.
    let parts = &parts[..parts.len().min(1024)];
    Ok(rustix::net::sendmsg(socket, parts, &mut SendAncillaryBuffer::default(), NO_SIGPIPE)?)
}

pub(crate) fn set_nonblocking(descriptor: BorrowedFd<'_>) -> io::Result<()> {
    Ok(rustix::io::ioctl_fionbio(descriptor, true)?)
}

/// Has the kernel acknowledge at once what has arrived. Only Linux can.
pub(crate) fn acknowledge_input(_socket: BorrowedFd<'_>) {
    // It fails only on a connection that is already lost.
    #[cfg(target_os = "linux")]
    let _ = rustix::net::sockopt::set_tcp_quickack(_socket, true);
}

/// Whether a non-blocking socket is open and has nothing to read.
pub(crate) fn is_quiet(socket: BorrowedFd<'_>) -> bool {
    matches!(rustix::net::recv(socket, &mut [0; 1], RecvFlags::PEEK), Err(Errno::AGAIN))
}

/// Blocks the thread until `descriptor` may be ready or `timeout` has passed.
pub(crate) fn block_until_ready(
    descriptor: BorrowedFd<'_>,
    for_writing: bool,
    timeout: Option<Duration>,
) -> io::Result<()> {
    let flags = if for_writing { PollFlags::OUT } else { PollFlags::IN };
    let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
    match rustix::event::poll(&mut [PollFd::new(&descriptor, flags)], timeout.as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Whether the call may succeed once descriptors or kernel memory are freed.
pub(crate) fn is_shortage(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM)
    )
}

/// Whether an error from `accept` concerns only the connection that it was about to return.
pub(crate) fn is_lost_connection(error: &io::Error) -> bool {
    #[cfg(target_os = "linux")]
    if Errno::from_io_error(error) == Some(Errno::NONET) {
        return true;
    }
    matches!(
        Errno::from_io_error(error),
        Some(
            Errno::CONNABORTED
                | Errno::CONNRESET
                | Errno::PERM
                | Errno::TIMEDOUT
                | Errno::OPNOTSUPP
                | Errno::PROTO
                | Errno::NOPROTOOPT
                | Errno::NETDOWN
                | Errno::NETUNREACH
                | Errno::HOSTDOWN
                | Errno::HOSTUNREACH
        )
    )
}

/// Only extends the file, on a file system that cannot set space aside.
pub(crate) fn allocate(file: &File, size: u64) -> io::Result<()> {
    match rustix::fs::fallocate(file, FallocateFlags::empty(), 0, size) {
        Err(Errno::OPNOTSUPP) => file.set_len(size.max(file.metadata()?.len())),
        allocated => Ok(allocated?),
    }
}

pub(crate) fn create_private_dir_all(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub(crate) fn available_space(path: &Path) -> io::Result<u64> {
    let usage = rustix::fs::statvfs(path)?;
    Ok(usage.f_bavail.saturating_mul(usage.f_frsize))
}

pub(crate) fn raise_descriptor_limit() -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).is_ok();
    if raised { maximum } else { current }.unwrap_or(u64::MAX)
}

/// The kernel makes this file up from memory, so reading it does not block.
pub(crate) fn resident_bytes() -> Option<u64> {
    let figures = std::fs::read_to_string("/proc/self/statm").ok()?;
    Some(figures.split(' ').nth(1)?.parse::<u64>().ok()? * page_size() as u64)
}

/// These files are made up from memory too.
pub(crate) fn process_id_space() -> Option<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = std::fs::read_link("/proc/self/ns/pid").ok()?;
    Some(format!("{boot}{namespace:?}"))
}

pub(crate) fn is_process_gone(id: u32) -> bool {
    let pid = i32::try_from(id).ok().and_then(Pid::from_raw);
    pid.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
}

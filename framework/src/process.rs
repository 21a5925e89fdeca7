//! The process as a whole: its signals and its limits.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

use crate::runtime::{Direction, Source, is_simulated, note_wait};
use crate::sync::Receiver;
use crate::{sim, sys};

const SIMULATED_DESCRIPTOR_LIMIT: u64 = 1 << 20;

/// Raises the limit on open descriptors as far as the process may, and returns it. Never parks.
pub fn raise_descriptor_limit() -> u64 {
    if is_simulated() { SIMULATED_DESCRIPTOR_LIMIT } else { sys::raise_descriptor_limit() }
}

/// The memory that the process has resident, where the system tells. Never parks.
pub fn resident_bytes() -> Option<u64> {
    if is_simulated() { None } else { sys::resident_bytes() }
}

/// Gives freed memory back to the system, which glibc otherwise keeps after a burst. It can block the
/// thread for many milliseconds, so call it in [`blocking`](crate::blocking).
pub fn release_free_memory() {
    if !is_simulated() {
        sys::allocator::release_free_memory();
    }
}

/// Lowers what glibc may keep at the end of each thread's heap, where [`release_free_memory`] does not
/// reach, from 64 MiB to 32. Call it once, at the start. Never parks.
pub fn limit_idle_memory() {
    if !is_simulated() {
        sys::allocator::limit_idle_memory();
    }
}

/// A text that two processes share only if a process id means the same to both: they run in one boot
/// of one machine, and in one namespace. `None` where the system does not tell. Never parks.
pub fn id_space() -> Option<String> {
    if is_simulated() { None } else { sys::process_id_space() }
}

/// Whether it is certain that no process has this id. Never parks.
pub fn is_gone(id: u32) -> bool {
    !is_simulated() && sys::is_process_gone(id)
}

/// Keeps `SIGHUP`, `SIGUSR1` and `SIGUSR2` from ending the process, as they otherwise would when a
/// terminal closes or a log rotator asks for a reload. [`Signals`] still receives them. Never parks.
pub fn ignore_reload_signals() -> io::Result<()> {
    if !is_simulated() {
        for signal in [SIGHUP, SIGUSR1, SIGUSR2] {
            signal_hook::flag::register(signal, Arc::new(AtomicBool::new(false)))?;
        }
    }
    Ok(())
}

/// A signal that a server can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Signal {
    /// `SIGINT`, as from Ctrl-C.
    Interrupt = SIGINT,
    /// `SIGTERM`.
    Terminate = SIGTERM,
    /// `SIGHUP`.
    Hangup = SIGHUP,
    /// `SIGUSR1`.
    User1 = SIGUSR1,
    /// `SIGUSR2`.
    User2 = SIGUSR2,
}

/// Receives signals. A signal that has been listened for never gets its default action back.
pub struct Signals(Origin);

enum Origin {
    Kernel {
        wanted: Vec<Signal>,
        delivery: SignalDelivery<UnixStream, SignalOnly>,
        bell: Source<UnixStream>,
    },
    Simulated(Receiver<Signal>),
}

impl Signals {
    /// Starts to collect `signals`. Never parks.
    pub fn new(signals: &[Signal]) -> io::Result<Signals> {
        if is_simulated() {
            return Ok(Signals(Origin::Simulated(sim::listen_for_signals(signals)?)));
        }
        let (read, write) = UnixStream::pair()?;
        read.set_nonblocking(true)?;
        let bell = Source::new(read.try_clone()?);
        let numbers = signals.iter().map(|&signal| signal as i32);
        let delivery = SignalDelivery::with_pipe(read, write, SignalOnly, numbers)?;
        Ok(Signals(Origin::Kernel { wanted: signals.to_vec(), delivery, bell }))
    }

    /// Parks until one of the signals has arrived. Repeats of a signal may count as one.
    #[track_caller]
    pub fn wait(&mut self) -> io::Result<Signal> {
        note_wait("a signal");
        let (wanted, delivery, bell) = match &mut self.0 {
            Origin::Kernel { wanted, delivery, bell } => (wanted, delivery, bell),
            Origin::Simulated(signals) => return Ok(signals.recv()?),
        };
        let next = |_: &UnixStream| {
            let number = delivery.pending().next();
            let signal = wanted.iter().find(|&&signal| Some(signal as i32) == number);
            signal.copied().ok_or_else(|| io::ErrorKind::WouldBlock.into())
        };
        bell.perform(Direction::Read, next, |_| false)
    }
}

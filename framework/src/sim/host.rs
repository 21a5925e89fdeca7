//! What a test can do to the simulated world.

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::network::Cut;
use super::world::{Machine, World, address_of, here, own_machine, with_world};
use super::{DiskFaults, NetworkFaults};
use crate::process::Signal;
use crate::runtime::{self, begin_wait, note_wait, now, park};
use crate::{Builder, JoinHandle, WaitError};

/// A simulated machine, with its own address, disk and wall clock. A coroutine stays on the host
/// of whoever spawned it.
///
/// Its methods panic outside a simulation, and park only where they say so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Host(usize);

impl Host {
    /// Adds a host with an empty disk. Others reach it as `"name:port"`.
    pub fn new(name: &str) -> Host {
        Host(with_world(|world| world.add_machine(name)))
    }

    /// The caller's host.
    pub fn current() -> Host {
        with_world(|_| Host(own_machine()))
    }

    /// Its address on the simulated network.
    pub fn address(self) -> IpAddr {
        address_of(self.0)
    }

    /// Starts a coroutine on this host, which turns it on again after a crash. While the crash is
    /// still unwinding, the new coroutine is crashed too. Never parks.
    #[track_caller]
    pub fn spawn<T: 'static>(
        self,
        body: impl FnOnce() -> T + 'static,
    ) -> io::Result<JoinHandle<T>> {
        here()?;
        with_world(|world| {
            if !std::mem::replace(&mut world.machines[self.0].has_power, true) {
                world.network.wake_all();
            }
        });
        Builder::new().without_context().in_group(self.0).spawn_local(body)
    }

    /// Kills the host's process, like `kill -9`. Its connections are closed, and its disk keeps what
    /// was written, synced or not. Parks while the coroutines unwind; their destructors run, but
    /// can do no I/O.
    ///
    /// # Panics
    /// If called from the host itself.
    pub fn crash(self) {
        self.stop(|world| {
            world.network.drop_host(self.0, true);
            world.machines[self.0].disk.lose_process(&mut world.dice);
        });
    }

    /// Like [`crash`](Self::crash), but the disk keeps an arbitrary part of what was not synced, and
    /// peers hear nothing until the host is back. Parks while the coroutines unwind.
    pub fn lose_power(self) {
        self.stop(|world| {
            world.network.drop_host(self.0, false);
            world.machines[self.0].has_power = false;
            world.machines[self.0].power_losses += 1;
            world.machines[self.0].disk.lose_power(&mut world.dice);
        });
    }

    /// Like [`lose_power`](Self::lose_power), and the host comes back with an empty disk.
    pub fn wipe_disk(self) {
        self.lose_power();
        self.with(|machine| machine.disk.wipe());
    }

    /// Freezes the host's process, like SIGSTOP, until [`resume`](Self::resume) or a crash. Its clocks
    /// run on, and its kernel still accepts connections and data.
    pub fn pause(self) {
        assert!(self != Host::current(), "a host has to be paused from another");
        runtime::pause_group(self.0, true);
    }

    /// Ends a [`pause`](Self::pause).
    pub fn resume(self) {
        runtime::pause_group(self.0, false);
    }

    fn stop(self, cut_off: impl FnOnce(&mut World)) {
        assert!(self != Host::current(), "a host has to be stopped from another");
        with_world(cut_off);
        drop(self.with(|machine| std::mem::take(&mut machine.signal_listeners)));
        runtime::crash_group(self.0);
    }

    /// Sends a signal, and tells whether anything listens for it. Never parks.
    pub fn signal(self, signal: Signal) -> bool {
        let listeners = self.with(|machine| machine.signal_listeners.clone());
        let wanted = listeners.iter().filter(|listener| listener.0 == signal);
        wanted.filter(|(_, listener)| listener.try_send(signal).is_ok()).count() > 0
    }

    /// Makes the wall clock jump, forwards or back. The monotonic clock is not affected.
    pub fn set_wall_clock(self, reading: SystemTime) {
        self.with(|machine| machine.wall_clock = (reading, now()));
    }

    /// Makes it as if the host had just been suspended for `duration`: that much has truly passed for
    /// its wall clock and for a [`SteadyClock`](crate::time::SteadyClock), and none for its timers.
    pub fn suspend(self, duration: Duration) {
        self.with(|machine| {
            machine.wall_clock.0 += duration;
            machine.suspended += duration;
        });
    }

    /// Replaces the disk's behaviour.
    pub fn set_disk_faults(self, faults: DiskFaults) {
        self.with(|machine| machine.disk.faults = faults);
    }

    /// Limits the disk. Below [`disk_used`](Self::disk_used), it is as if others had filled it.
    pub fn set_disk_capacity(self, bytes: u64) {
        self.with(|machine| machine.disk.capacity = bytes);
    }

    /// The size of all files on the disk.
    pub fn disk_used(self) -> u64 {
        self.with(|machine| machine.disk.used())
    }

    /// Every file, with its size, sorted by path.
    pub fn files(self) -> Vec<(PathBuf, u64)> {
        self.with(|machine| machine.disk.files())
    }

    /// Flips one bit of a file, on the disk and in the cache, as decay would. Bits count from the
    /// start of the file.
    pub fn flip_bit(self, path: impl AsRef<Path>, bit: u64) -> io::Result<()> {
        self.with(|machine| machine.disk.flip_bit(path.as_ref(), bit))
    }

    /// Parks until the host has made `count` more calls on its disk, or `limit` has passed. A crash
    /// that follows lands between two calls, however brief the moment is. A sync counts twice: as it
    /// begins and as it ends.
    #[track_caller]
    pub fn await_disk_calls(self, count: u64, limit: Duration) -> Result<(), WaitError> {
        note_wait("calls on a simulated disk");
        begin_wait()?;
        let (target, until) = (self.with(|machine| machine.disk.calls) + count, now() + limit);
        while self.with(|machine| machine.disk.calls) < target && now() < until {
            self.with(|machine| machine.disk.watchers.join_once());
            park(Some(until))?;
        }
        Ok(())
    }

    fn with<R>(self, action: impl FnOnce(&mut Machine) -> R) -> R {
        with_world(|world| action(&mut world.machines[self.0]))
    }
}

/// Replaces the behaviour of the network between hosts. Loopback connections have no faults. Never
/// parks.
pub fn set_network_faults(faults: NetworkFaults) {
    with_world(|world| {
        world.network.faults = faults;
        world.network.wake_all();
    });
}

/// Stops all traffic between two hosts. Connections stay open, and what is sent waits for [`heal`].
/// Never parks.
pub fn partition(first: Host, second: Host) {
    partition_one_way(first, second);
    partition_one_way(second, first);
}

/// Holds back what `from` sends to `to`, on any connection, and lets the other direction through.
/// `from` cannot connect to `to`. Never parks.
pub fn partition_one_way(from: Host, to: Host) {
    with_world(|world| world.network.cut(from.0, to.0, Cut::Data));
}

/// Stops the connections that `from` makes to `to`, old and new. Those that `to` makes still work.
/// Never parks.
pub fn firewall(from: Host, to: Host) {
    with_world(|world| world.network.cut(from.0, to.0, Cut::Connections));
}

/// Ends every kind of partition between two hosts. Never parks.
pub fn heal(first: Host, second: Host) {
    with_world(|world| world.network.heal(first.0, second.0));
}

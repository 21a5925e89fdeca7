//! The calls of [`net`](crate::net) on the simulated network.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::io::Errno;

use super::network::{Connection, End, Listening, NetworkFaults, Packet, is_loopback};
use super::world::{Dice, World, address_of, here, try_with_world, with_world};
use crate::runtime::{Alarm, Direction, WaitList, begin_wait, now, park};

const FREE_PORTS: std::ops::RangeInclusive<u16> = 32_768..=u16::MAX;
/// When Linux gives up on a host that does not answer.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(127);

/// What one try at a call came to.
enum Attempt<T> {
    Done(T),
    /// The caller has joined a wait list, and should also look again at this time.
    Wait(Option<Instant>),
}

/// Moves bytes and tells how many, or that it has to wait.
trait Transfer: FnMut(&mut Connection, &NetworkFaults, &mut Dice) -> io::Result<Option<usize>> {}

impl<F> Transfer for F where
    F: FnMut(&mut Connection, &NetworkFaults, &mut Dice) -> io::Result<Option<usize>>
{
}

fn repeat<T>(mut attempt: impl FnMut(&mut World) -> io::Result<Attempt<T>>) -> io::Result<T> {
    begin_wait()?;
    loop {
        here()?;
        match with_world(&mut attempt)? {
            Attempt::Done(value) => return Ok(value),
            Attempt::Wait(until) => park(until)?,
        }
    }
}

fn has_ended(end: &End) -> bool {
    end.has_read_end || end.is_reset
}

fn latency(world: &mut World, peer: SocketAddr) -> Duration {
    world.dice.duration(&world.network.faults_towards(peer).latency)
}

pub(crate) fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let address = match host {
        "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
        _ => with_world(|world| world.machine_named(host)).map(address_of),
    };
    let unknown =
        || io::Error::new(io::ErrorKind::NotFound, format!("no simulated host is named {host:?}"));
    Ok(vec![SocketAddr::new(address.ok_or_else(unknown)?, port)])
}

#[derive(Debug)]
pub(crate) struct Listener {
    id: u64,
    machine: usize,
    pub address: SocketAddr,
}

impl Listener {
    pub fn bind(mut address: SocketAddr) -> io::Result<Listener> {
        let (machine, ip) = (here()?, address.ip());
        if !(ip.is_unspecified() || ip.is_loopback() || ip == address_of(machine)) {
            return Err(Errno::ADDRNOTAVAIL.into());
        }
        with_world(|World { network, .. }| {
            let mut ports =
                if address.port() == 0 { FREE_PORTS } else { address.port()..=address.port() };
            let free = ports.find(|&port| !network.listeners.contains_key(&(machine, port)));
            address.set_port(free.ok_or(Errno::ADDRINUSE)?);
            let id = network.next_id();
            let listening =
                Listening { id, address, backlog: VecDeque::new(), waiters: WaitList::new() };
            network.listeners.insert((machine, address.port()), listening);
            Ok(Listener { id, machine, address })
        })
    }

    fn state<'a>(&self, world: &'a mut World) -> Option<&'a mut Listening> {
        let found = world.network.listeners.get_mut(&(self.machine, self.address.port()));
        found.filter(|listening| listening.id == self.id)
    }

    pub fn accept(&self) -> io::Result<Stream> {
        repeat(|world| {
            let listening = self.state(world).ok_or(Errno::BADF)?;
            let Some(id) = listening.backlog.pop_front() else {
                listening.waiters.join_once();
                return Ok(Attempt::Wait(None));
            };
            let [peer, local] =
                world.network.connections[&id].ends.each_ref().map(|end| end.address);
            Ok(Attempt::Done(Stream { id, side: 1, alarms: Mutex::default(), local, peer }))
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        try_with_world(|world| {
            let backlog = std::mem::take(&mut self.state(world)?.backlog);
            backlog.into_iter().for_each(|id| world.network.close(id, 1, Duration::ZERO));
            world.network.listeners.remove(&(self.machine, self.address.port())).map(drop)
        });
    }
}

#[derive(Debug)]
pub(crate) struct Stream {
    id: u64,
    side: usize,
    /// For futures that read and write: when the next packet arrives.
    alarms: Mutex<[Alarm; 2]>,
    pub local: SocketAddr,
    pub peer: SocketAddr,
}

impl Stream {
    pub fn connect(peer: SocketAddr) -> io::Result<Stream> {
        let (client, gives_up) = (here()?, now() + CONNECT_TIMEOUT);
        let is_loopback = is_loopback(peer);
        let own_ip: IpAddr =
            if is_loopback { Ipv4Addr::LOCALHOST.into() } else { address_of(client) };
        let arrives = now() + with_world(|world| latency(world, peer));
        repeat(|world| {
            if now() < arrives {
                return Ok(Attempt::Wait(Some(arrives)));
            }
            let server = if is_loopback { Some(client) } else { world.machine_at(peer.ip()) };
            let (server, network) = (server.ok_or(Errno::HOSTUNREACH)?, &mut world.network);
            if !world.machines[server].has_power || !network.can_connect(client, server) {
                network.connecting.join_once();
                return if now() < gives_up {
                    Ok(Attempt::Wait(Some(gives_up)))
                } else {
                    Err(Errno::TIMEDOUT.into())
                };
            }
            let id = network.next_id();
            let takes =
                |bound: IpAddr| bound.is_unspecified() || bound.is_loopback() == is_loopback;
            let listening = network.listeners.get_mut(&(server, peer.port()));
            let listening =
                listening.filter(|found| takes(found.address.ip())).ok_or(Errno::CONNREFUSED)?;
            listening.backlog.push_back(id);
            listening.waiters.wake_all();
            let local =
                SocketAddr::new(own_ip, FREE_PORTS.start() + (id % FREE_PORTS.len() as u64) as u16);
            let ends = [End::new(client, local), End::new(server, peer)];
            network.connections.insert(id, Connection { ends, is_half_open: false });
            Ok(Attempt::Done(Stream { id, side: 0, alarms: Mutex::default(), local, peer }))
        })
    }

    /// Makes one try at `transfer`, and has the caller `join` a line if it has no result yet.
    fn attempt(
        &self,
        World { network, machines, dice, .. }: &mut World,
        direction: Direction,
        join: impl FnOnce(&mut WaitList),
        transfer: &mut impl Transfer,
    ) -> io::Result<Attempt<usize>> {
        let faults = network.faults_towards(self.peer);
        let carried = network.carry(self.id, self.side, &|machine| machines[machine].has_power);
        let (connection, next) =
            carried.filter(|found| !found.0.ends[self.side].is_closed).ok_or(Errno::BADF)?;
        Ok(transfer(connection, &faults, dice)?.map(Attempt::Done).unwrap_or_else(|| {
            let End { readers, writers, .. } = &mut connection.ends[self.side];
            join(if direction == Direction::Read { readers } else { writers });
            Attempt::Wait(next)
        }))
    }

    fn poll(
        &self,
        context: &mut Context<'_>,
        direction: Direction,
        mut transfer: impl Transfer,
    ) -> Poll<io::Result<usize>> {
        loop {
            here()?;
            let mut replaced = None;
            let join = |line: &mut WaitList| replaced = line.join_as_task(context.waker());
            match with_world(|world| self.attempt(world, direction, join, &mut transfer))? {
                Attempt::Done(count) => return Poll::Ready(Ok(count)),
                Attempt::Wait(None) => return Poll::Pending,
                Attempt::Wait(Some(next)) => {
                    ready!(self.alarms.lock()[direction as usize].poll(context, next))?;
                }
            }
        }
    }

    pub fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut reading = self.reading(buffer);
        repeat(|world| self.attempt(world, Direction::Read, WaitList::join_once, &mut reading))
    }

    pub fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        let mut writing = self.writing(bytes);
        repeat(|world| self.attempt(world, Direction::Write, WaitList::join_once, &mut writing))
    }

    pub fn poll_read(
        &self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.poll(context, Direction::Read, self.reading(buffer))
    }

    pub fn poll_write(&self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll(context, Direction::Write, self.writing(bytes))
    }

    fn reading(&self, buffer: &mut [u8]) -> impl Transfer {
        move |connection: &mut Connection, faults: &NetworkFaults, dice: &mut Dice| {
            let end = &mut connection.ends[self.side];
            if end.is_reset && (end.arrived.is_empty() || dice.chance(0.5)) {
                end.arrived.clear();
                return Err(Errno::CONNRESET.into());
            }
            if end.arrived.is_empty() {
                return Ok(end.has_read_end.then_some(0));
            }
            let count = dice.maybe_fewer(faults.split, buffer.len().min(end.arrived.len()));
            io::Read::read_exact(&mut end.arrived, &mut buffer[..count])?;
            end.unread_bytes -= count;
            connection.ends[1 - self.side].writers.wake_all();
            Ok(Some(count))
        }
    }

    fn writing(&self, bytes: &[u8]) -> impl Transfer {
        move |connection: &mut Connection, faults: &NetworkFaults, dice: &mut Dice| {
            let own = &connection.ends[self.side];
            if own.is_reset || own.has_written_end {
                return Err(Errno::PIPE.into());
            }
            let room =
                faults.buffer_bytes.saturating_sub(connection.ends[1 - self.side].unread_bytes);
            let count = dice.maybe_fewer(faults.split, bytes.len().min(room));
            if count == 0 {
                return Ok(bytes.is_empty().then_some(0));
            }
            let latency = dice.duration(&faults.latency);
            connection.is_half_open |= dice.chance(faults.half_open);
            if dice.chance(faults.reset) {
                connection.ends[self.side].is_reset = true;
                connection.send(1 - self.side, Packet::Reset, latency);
                return Err(Errno::CONNRESET.into());
            }
            connection.ends[1 - self.side].unread_bytes += count;
            connection.send(1 - self.side, Packet::Data(bytes[..count].to_vec()), latency);
            Ok(Some(count))
        }
    }

    fn inspect_end(&self, holds: impl FnOnce(&End) -> bool) -> Option<bool> {
        with_world(|World { network, machines, .. }| {
            let carried = network.carry(self.id, self.side, &|machine| machines[machine].has_power);
            carried.map(|(connection, _)| holds(&connection.ends[self.side]))
        })
    }

    pub fn is_quiet(&self) -> bool {
        self.inspect_end(|end| end.arrived.is_empty() && !has_ended(end)).unwrap_or(false)
    }

    pub fn is_peer_gone(&self) -> bool {
        self.inspect_end(has_ended).unwrap_or(true)
    }

    pub fn await_peer_gone(&self) -> io::Result<()> {
        let mut look = |connection: &mut Connection, _: &NetworkFaults, _: &mut Dice| {
            Ok(has_ended(&connection.ends[self.side]).then_some(0))
        };
        repeat(|world| self.attempt(world, Direction::Read, WaitList::join_once, &mut look))
            .map(drop)
    }

    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        here()?;
        with_world(|world| {
            let latency = latency(world, self.peer);
            let connection = world.network.connections.get_mut(&self.id).ok_or(Errno::NOTCONN)?;
            let end = &mut connection.ends[self.side];
            end.has_read_end |= how != Shutdown::Write;
            if how != Shutdown::Read && !std::mem::replace(&mut end.has_written_end, true) {
                connection.send(1 - self.side, Packet::End, latency);
            }
            connection.wake_all();
            Ok(())
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        try_with_world(|world| {
            let latency = latency(world, self.peer);
            world.network.close(self.id, self.side, latency);
        });
    }
}

//! The simulated network: listeners, and connections with data on its way.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use crate::runtime::{WaitList, now};

/// How the simulated network behaves. Probabilities are for each read or write, and are all 0 by
/// default.
#[derive(Clone, Debug)]
pub struct NetworkFaults {
    /// How long data takes to arrive. It still arrives in order.
    pub latency: RangeInclusive<Duration>,
    /// What one direction of a connection holds before writes park; 256 KiB by default.
    pub buffer_bytes: usize,
    /// That a read or a write moves fewer bytes than it could.
    pub split: f64,
    /// That a write resets its connection.
    pub reset: f64,
    /// That a write leaves its connection half open: nothing arrives any more, and nobody is told.
    pub half_open: f64,
}

impl Default for NetworkFaults {
    fn default() -> Self {
        NetworkFaults {
            latency: Duration::from_micros(50)..=Duration::from_micros(500),
            buffer_bytes: 256 << 10,
            split: 0.0,
            reset: 0.0,
            half_open: 0.0,
        }
    }
}

pub(super) enum Packet {
    Data(Vec<u8>),
    End,
    Reset,
}

/// One end of a connection, with what is on its way to it.
pub(super) struct End {
    pub machine: usize,
    pub address: SocketAddr,
    pub in_flight: VecDeque<(Instant, Packet)>,
    pub arrived: VecDeque<u8>,
    /// In flight and arrived.
    pub unread_bytes: usize,
    pub has_read_end: bool,
    pub has_written_end: bool,
    pub is_reset: bool,
    pub is_closed: bool,
    /// Each waiter keeps a timer for the next packet that concerns it, so an arrival wakes nobody.
    pub readers: WaitList,
    pub writers: WaitList,
}

pub(super) struct Connection {
    /// The client's, then the server's.
    pub ends: [End; 2],
    pub is_half_open: bool,
}

pub(super) struct Listening {
    pub id: u64,
    pub address: SocketAddr,
    pub backlog: VecDeque<u64>,
    pub waiters: WaitList,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cut {
    Data,
    Connections,
}

#[derive(Default)]
pub(super) struct Network {
    pub faults: NetworkFaults,
    /// By machine and port.
    pub listeners: BTreeMap<(usize, u16), Listening>,
    pub connections: BTreeMap<u64, Connection>,
    /// Those who cannot reach the host that they connect to.
    pub connecting: WaitList,
    /// From one machine to another.
    cuts: BTreeSet<(usize, usize, Cut)>,
    last_id: u64,
}

pub(super) fn is_loopback(peer: SocketAddr) -> bool {
    peer.ip().is_loopback() || peer.ip().is_unspecified()
}

impl End {
    pub fn new(machine: usize, address: SocketAddr) -> End {
        End {
            machine,
            address,
            in_flight: VecDeque::new(),
            arrived: VecDeque::new(),
            unread_bytes: 0,
            has_read_end: false,
            has_written_end: false,
            is_reset: false,
            is_closed: false,
            readers: WaitList::new(),
            writers: WaitList::new(),
        }
    }
}

impl Connection {
    pub fn send(&mut self, to: usize, packet: Packet, latency: Duration) {
        let end = &mut self.ends[to];
        let concerns_only_readers = matches!(packet, Packet::Data(_)) && !end.is_closed;
        let after = end.in_flight.back().map(|(due, _)| *due);
        end.in_flight.push_back((after.unwrap_or(now()).max(now() + latency), packet));
        if !concerns_only_readers {
            self.wake_all();
        } else if after.is_none() {
            end.readers.wake_all();
        }
    }

    pub fn wake_all(&mut self) {
        for end in &mut self.ends {
            end.readers.wake_all();
            end.writers.wake_all();
        }
    }

    /// As in Linux, closing with unread data resets the connection.
    fn close(&mut self, side: usize, latency: Duration) {
        let end = &mut self.ends[side];
        if !std::mem::replace(&mut end.is_closed, true) {
            let is_due =
                matches!(end.in_flight.front(), Some((due, Packet::Data(_))) if *due <= now());
            let packet =
                if is_due || !end.arrived.is_empty() { Packet::Reset } else { Packet::End };
            self.send(1 - side, packet, latency);
        }
    }

    /// The peer is not told. Its window opens, so that it writes again and hears a reset.
    fn vanish(&mut self, side: usize) {
        let end = &mut self.ends[side];
        (end.is_closed, end.unread_bytes) = (true, 0);
        self.ends[1 - side].in_flight.retain(|(due, _)| *due <= now());
        self.wake_all();
    }

    /// Lets arrive what is due, and returns when the next packet is that concerns `caller`.
    fn carry(&mut self, caller: usize, is_reachable: [bool; 2]) -> Option<Instant> {
        for side in [0, 1] {
            while is_reachable[side]
                && let Some((_, packet)) =
                    self.ends[side].in_flight.pop_front_if(|(due, _)| *due <= now())
            {
                let end = &mut self.ends[side];
                match packet {
                    // Nobody is there to read it, which the sender hears from the kernel.
                    Packet::Data(_) if end.is_closed => {
                        self.send(1 - side, Packet::Reset, Duration::ZERO)
                    }
                    Packet::Data(bytes) => end.arrived.extend(bytes),
                    Packet::End => end.has_read_end = true,
                    Packet::Reset => end.is_reset = true,
                }
            }
        }
        let closed_peer = Some(1 - caller).filter(|&peer| self.ends[peer].is_closed);
        let watched = [caller].into_iter().chain(closed_peer);
        let reachable = watched.filter(|&side| is_reachable[side]).map(|side| &self.ends[side]);
        reachable.filter_map(|end| end.in_flight.front()).map(|(due, _)| *due).min()
    }
}

impl Network {
    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn faults_towards(&self, peer: SocketAddr) -> NetworkFaults {
        if is_loopback(peer) { NetworkFaults::default() } else { self.faults.clone() }
    }

    pub fn can_connect(&self, from: usize, to: usize) -> bool {
        [Cut::Data, Cut::Connections].iter().all(|&cut| !self.cuts.contains(&(from, to, cut)))
    }

    pub fn cut(&mut self, from: usize, to: usize, cut: Cut) {
        self.cuts.insert((from, to, cut));
        self.wake_all();
    }

    pub fn heal(&mut self, first: usize, second: usize) {
        self.cuts
            .retain(|&(from, to, _)| ![(first, second), (second, first)].contains(&(from, to)));
        self.wake_all();
    }

    /// Brings a connection up to date. Also returns when it changes next, if nobody acts.
    pub fn carry(
        &mut self,
        id: u64,
        side: usize,
        has_power: &dyn Fn(usize) -> bool,
    ) -> Option<(&mut Connection, Option<Instant>)> {
        let [client, server] = self.connections.get(&id)?.ends.each_ref().map(|end| end.machine);
        let is_cut = self.cuts.contains(&(client, server, Cut::Connections));
        let is_reachable = [(server, client), (client, server)]
            .map(|(from, to)| has_power(to) && !self.cuts.contains(&(from, to, Cut::Data)));
        let connection = self.connections.get_mut(&id)?;
        let next = if is_cut || connection.is_half_open {
            None
        } else {
            connection.carry(side, is_reachable)
        };
        Some((connection, next))
    }

    pub fn close(&mut self, id: u64, side: usize, latency: Duration) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.close(side, latency);
        if connection.ends.iter().all(|end| end.is_closed) {
            self.connections.remove(&id);
        }
    }

    /// Ends everything that a machine has open. Without a kernel, what it has yet to send is lost too.
    pub fn drop_host(&mut self, machine: usize, has_kernel: bool) {
        self.listeners.retain(|key, _| key.0 != machine);
        self.connections.retain(|_, connection| {
            for side in [0, 1] {
                if connection.ends[side].machine != machine {
                    continue;
                }
                if has_kernel {
                    connection.close(side, Duration::ZERO)
                } else {
                    connection.vanish(side)
                }
            }
            connection.ends.iter().any(|end| !end.is_closed)
        });
    }

    pub fn wake_all(&mut self) {
        self.connecting.wake_all();
        self.connections.values_mut().for_each(Connection::wake_all);
    }
}

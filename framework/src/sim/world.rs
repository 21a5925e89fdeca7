//! The state of one simulation, which lives on the simulation's thread.

use std::cell::RefCell;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::disk::Disk;
use super::network::Network;
use crate::process::Signal;
use crate::runtime::{self, now};
use crate::sync::{self, Receiver, Sender};

/// Where every wall clock starts: 2030-01-01.
const WALL_CLOCK_START: Duration = Duration::from_secs(1_893_456_000);
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
const SIGNALS_PENDING_MAX: usize = 16;

thread_local! {
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

/// The run's only source of chance.
pub(super) struct Dice(pub fastrand::Rng);

impl Dice {
    pub fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.0.f64() < probability
    }

    pub fn duration(&mut self, range: &RangeInclusive<Duration>) -> Duration {
        let (least, most) = (range.start().as_nanos() as u64, range.end().as_nanos() as u64);
        Duration::from_nanos(self.0.u64(least..=most.max(least)))
    }

    /// With `probability`, fewer than `count` but at least one. Otherwise `count`.
    pub fn maybe_fewer(&mut self, probability: f64, count: usize) -> usize {
        if count > 1 && self.chance(probability) { self.0.usize(1..count) } else { count }
    }
}

pub(super) struct Machine {
    pub name: String,
    pub disk: Disk,
    /// False from a loss of power until the next spawn.
    pub has_power: bool,
    /// The wall clock's reading at a moment of virtual time.
    pub wall_clock: (SystemTime, Instant),
    /// How long it has been suspended in all.
    pub suspended: Duration,
    pub power_losses: u64,
    pub signal_listeners: Vec<(Signal, Sender<Signal>)>,
}

pub(super) struct World {
    pub dice: Dice,
    pub started: Instant,
    /// Indexed by the group of their coroutines.
    pub machines: Vec<Machine>,
    pub network: Network,
}

impl World {
    pub fn begin(seed: u64) {
        let (dice, started) = (Dice(fastrand::Rng::with_seed(seed)), now());
        let mut world = World { dice, started, machines: Vec::new(), network: Network::default() };
        world.add_machine("main");
        WORLD.set(Some(world));
    }

    pub fn end() {
        drop(WORLD.take());
    }

    pub fn add_machine(&mut self, name: &str) -> usize {
        assert!(self.machine_named(name).is_none(), "there is a host named {name:?} already");
        self.machines.push(Machine {
            name: name.into(),
            disk: Disk::default(),
            has_power: true,
            wall_clock: (UNIX_EPOCH + WALL_CLOCK_START, self.started),
            suspended: Duration::ZERO,
            power_losses: 0,
            signal_listeners: Vec::new(),
        });
        self.machines.len() - 1
    }

    pub fn machine_named(&self, name: &str) -> Option<usize> {
        self.machines.iter().position(|machine| machine.name == name)
    }

    pub fn machine_at(&self, address: IpAddr) -> Option<usize> {
        (0..self.machines.len()).find(|&machine| address_of(machine) == address)
    }
}

pub(super) fn address_of(machine: usize) -> IpAddr {
    Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + machine as u32).into()
}

/// `action` must not park. `None` outside a simulation.
pub(super) fn try_with_world<R>(action: impl FnOnce(&mut World) -> R) -> Option<R> {
    WORLD.try_with(|world| world.borrow_mut().as_mut().map(action)).ok().flatten()
}

pub(super) fn with_world<R>(action: impl FnOnce(&mut World) -> R) -> R {
    try_with_world(action).expect("this works only within a simulation")
}

/// The caller's machine, crashed or not. Between coroutines it is `main`.
pub(super) fn own_machine() -> usize {
    runtime::current_group().map_or(0, |(machine, _)| machine)
}

/// The caller's machine, for I/O. It fails for what a crashed host's destructors try.
pub(super) fn here() -> io::Result<usize> {
    match runtime::current_group() {
        Some((machine, false)) => Ok(machine),
        _ => Err(io::Error::other("the simulated host has crashed")),
    }
}

pub(crate) fn wall_clock() -> SystemTime {
    let (reading, at) = with_world(|world| world.machines[own_machine()].wall_clock);
    reading + (now() - at)
}

pub(crate) fn uptime() -> Duration {
    with_world(|world| now() - world.started + world.machines[own_machine()].suspended)
}

pub(crate) fn boot_id() -> String {
    let machine = own_machine();
    with_world(|world| format!("{machine}-{}", world.machines[machine].power_losses))
}

pub(crate) fn fill_random(bytes: &mut [u8]) {
    with_world(|world| world.dice.0.fill(bytes));
}

pub(crate) fn listen_for_signals(signals: &[Signal]) -> io::Result<Receiver<Signal>> {
    let (machine, (sender, receiver)) = (here()?, sync::channel(SIGNALS_PENDING_MAX));
    let listeners = signals.iter().map(|&signal| (signal, sender.clone()));
    with_world(|world| world.machines[machine].signal_listeners.extend(listeners));
    Ok(receiver)
}

//! Everything that goes wrong, one thing after another.

use std::time::{Duration, UNIX_EPOCH};

use plainsail::WaitError;
use plainsail::process::Signal;
use plainsail::sim::{self, DiskFaults, Host, NetworkFaults};
use plainsail::time;

use crate::cluster::{Cluster, millis, random};

const CLOCK_JUMP: u8 = 8;

fn rate(most: f64) -> f64 {
    let mut random = random();
    if random.bool() { random.f64() * most } else { 0.0 }
}

pub fn bad_disk(calm: &DiskFaults) -> DiskFaults {
    DiskFaults {
        slow_sync: rate(0.002),
        failed_sync: rate(0.05),
        short_write: rate(0.5),
        no_space: rate(0.2),
        io_error: rate(0.02),
        ..calm.clone()
    }
}

pub fn bad_network() -> NetworkFaults {
    NetworkFaults {
        latency: Duration::ZERO..=Duration::from_secs_f64(0.0005 + rate(0.02)),
        buffer_bytes: 200 + (rate(1.0) * 100_000.0) as usize,
        split: rate(0.8),
        reset: rate(0.01),
        half_open: rate(0.005),
    }
}

pub struct Nemesis<'a> {
    pub cluster: &'a Cluster,
    pub clients: Host,
    /// What the disk returns to.
    pub calm_disk: DiskFaults,
}

impl Nemesis<'_> {
    /// Each seed leaves some kinds of fault out, so that the others can go deeper.
    pub fn rage(&self, rounds: usize) -> Result<(), WaitError> {
        self.rage_with(rounds, |_| true)
    }

    /// For work that relies on the wall clock: delays, and the window of deduplication.
    pub fn rage_with_a_steady_clock(&self, rounds: usize) -> Result<(), WaitError> {
        self.rage_with(rounds, |kind| kind != CLOCK_JUMP)
    }

    fn rage_with(&self, rounds: usize, is_allowed: fn(u8) -> bool) -> Result<(), WaitError> {
        let mut random = random();
        let kinds: Vec<_> =
            (0..11).filter(|&kind| is_allowed(kind) && (kind == 0 || random.bool())).collect();
        for _ in 0..rounds {
            time::sleep(millis(random.u64(..250)))?;
            self.strike(kinds[random.usize(..kinds.len())])?;
        }
        self.relent();
        Ok(())
    }

    fn strike(&self, kind: u8) -> Result<(), WaitError> {
        let (mut random, broker) = (random(), self.cluster.host);
        log::info!("fault {kind}");
        match kind {
            0 => self.stop_the_broker(0..1)?,
            // These land in recovery, or in the roll, checkpoint and rewrites that follow it.
            1 | 2 => self.stop_the_broker(1..4)?,
            3 => drop(broker.signal(Signal::Terminate)),
            4 => broker.set_disk_faults(bad_disk(&self.calm_disk)),
            5 => sim::set_network_faults(bad_network()),
            6 => {
                sim::partition(broker, self.clients);
                time::sleep(millis(random.u64(..3000)))?;
                sim::heal(broker, self.clients);
            }
            7 => {
                let room = random.u64(..4 * u64::from(self.cluster.config.segment_bytes));
                broker.set_disk_capacity(
                    (broker.disk_used() + room).saturating_sub(room.min(20_000)),
                );
            }
            CLOCK_JUMP => {
                broker.set_wall_clock(UNIX_EPOCH + Duration::from_secs(random.u64(..4_000_000_000)))
            }
            9 => self.interrupt_two_rolls()?,
            _ => self.relent(),
        }
        Ok(())
    }

    fn stop_the_broker(&self, repeats: std::ops::Range<usize>) -> Result<(), WaitError> {
        let (mut random, broker) = (random(), self.cluster.host);
        for _ in 0..=random.usize(repeats) {
            broker.await_disk_calls(random.u64(1..160), millis(300))?;
            if random.u8(..3) == 0 { broker.crash() } else { broker.lose_power() }
        }
        Ok(())
    }

    /// A kill leaves a new segment's name unsynced, and the power fails as the next life builds on it.
    fn interrupt_two_rolls(&self) -> Result<(), WaitError> {
        let broker = self.cluster.host;
        let last_segment = || {
            let mut paths = broker.files().into_iter().map(|(path, _)| path);
            paths.rfind(|path| path.extension().is_some_and(|kind| kind == "log"))
        };
        for stop in [Host::crash, Host::lose_power] {
            let (before, until) = (last_segment(), time::now() + millis(300));
            while last_segment() == before && time::now() < until {
                broker.await_disk_calls(1, millis(300))?;
            }
            stop(broker);
        }
        Ok(())
    }

    fn relent(&self) {
        self.cluster.host.set_disk_faults(self.calm_disk.clone());
        self.cluster.host.set_disk_capacity(u64::MAX / 2);
        sim::set_network_faults(NetworkFaults::default());
    }
}

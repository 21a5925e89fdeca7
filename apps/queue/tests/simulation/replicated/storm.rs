//! Everything that goes wrong in a cluster. Faults overlap, and only those that destroy a node's data are
//! kept to a minority.

use std::time::Duration;

use anyhow::Result;
use plainsail::http::Method;
use plainsail::process::Signal;
use plainsail::sim::{self, DiskFaults, Host, NetworkFaults};
use plainsail::time;
use plainsail_queue::client::Client;

use super::nodes::{Node, Nodes};
use crate::cluster::{any_host, millis, random};
use crate::nemesis::{bad_disk, bad_network};

/// How far a wall clock may be set from the true time.
pub const SKEW_MAX_MS: u64 = 1500;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Kill,
    KeepDown,
    BlackOut,
    Terminate,
    Pause,
    Isolate,
    CutSomeLinks,
    CutOffClients,
    BadNetwork,
    BadDisk,
    SlowDisk,
    FullDisk,
    Wipe,
    FlipBit,
    Skew,
    InterruptCopy,
    Remove,
}

use Fault::*;

const FAULTS: [Fault; 17] = [
    Kill,
    KeepDown,
    BlackOut,
    Terminate,
    Pause,
    Isolate,
    CutSomeLinks,
    CutOffClients,
    BadNetwork,
    BadDisk,
    SlowDisk,
    FullDisk,
    Wipe,
    FlipBit,
    Skew,
    InterruptCopy,
    Remove,
];

pub struct Storm<'a> {
    pub nodes: &'a Nodes,
    pub clients: Host,
}

impl Storm<'_> {
    /// Each seed leaves some kinds of fault out, so that the others can go deeper. Returns the rest.
    pub fn rage(&self, rounds: usize) -> Result<Vec<Fault>> {
        let mut random = random();
        let kinds: Vec<_> =
            FAULTS.into_iter().filter(|&kind| kind == Kill || random.u8(..3) == 0).collect();
        for _ in 0..rounds {
            // Mostly the leader, as the rest is routine.
            let any = random.usize(..self.nodes.all.len());
            let victim = if random.bool() { self.nodes.leader() } else { any };
            self.strike(kinds[random.usize(..kinds.len())], victim)?;
            time::sleep(self.leases(if random.bool() { 0.3 } else { 3.0 }))?;
            if random.u8(..5) < 2 {
                self.relent();
                time::sleep(self.leases(2.0))?;
            }
        }
        self.relent();
        Ok(kinds)
    }

    /// A random time, of up to so many.
    fn leases(&self, most: f64) -> Duration {
        millis(self.nodes.config.cluster_timeout_ms).mul_f64(random().f64() * most)
    }

    fn strike(&self, fault: Fault, victim: usize) -> Result<()> {
        let (mut random, all) = (random(), &self.nodes.all);
        let (node, host) = (&all[victim], all[victim].host);
        let others = || all.iter().map(|node| node.host).filter(move |&other| other != host);
        let cuts = [sim::partition, sim::partition_one_way, sim::firewall];
        log::info!("fault {fault:?} on node {victim}");
        match fault {
            Kill => (0..random.usize(1..3)).try_for_each(|_| kill(host, 60))?,
            KeepDown => {
                node.is_held_down.set(true);
                kill(host, 20)?;
            }
            BlackOut => {
                host.await_disk_calls(random.u64(1..20), millis(100))?;
                black_out(self.nodes);
            }
            Terminate => drop(host.signal(Signal::Terminate)),
            Pause => host.pause(),
            Isolate => {
                let (cut, is_deaf) = (cuts[random.usize(..3)], random.bool());
                others().for_each(|it| if is_deaf { cut(it, host) } else { cut(host, it) });
            }
            CutSomeLinks => {
                for _ in 0..random.usize(1..all.len()) {
                    let [from, to] = [(); 2].map(|()| all[random.usize(..all.len())].host);
                    if from != to {
                        cuts[random.usize(..3)](from, to);
                    }
                }
            }
            CutOffClients => sim::partition(host, self.clients),
            BadNetwork => sim::set_network_faults(bad_network()),
            BadDisk => host.set_disk_faults(bad_disk(&DiskFaults::default())),
            SlowDisk => {
                let sync_latency = Duration::ZERO..=self.leases(6.0).mul_f64(random.f64());
                host.set_disk_faults(DiskFaults { sync_latency, ..DiskFaults::default() });
            }
            FullDisk => {
                let is_everywhere = random.bool();
                for host in others().filter(|_| is_everywhere).chain([host]) {
                    let room = random.u64(..4 * u64::from(self.nodes.config.segment_bytes));
                    host.set_disk_capacity((host.disk_used() + room).saturating_sub(20_000));
                }
            }
            Skew => {
                let skew = millis(random.u64(..2 * SKEW_MAX_MS));
                host.set_wall_clock(time::wall_clock() + skew - millis(SKEW_MAX_MS));
            }
            InterruptCopy => self.interrupt_a_copy(victim)?,
            _ if !self.can_do_without(victim) => {}
            Wipe => self.nodes.wipe(victim),
            FlipBit => flip_a_bit(node),
            Remove => self.remove(victim)?,
        }
        Ok(())
    }

    /// Whether a majority stays sound. A removal makes the majority another, so it goes alone.
    fn can_do_without(&self, victim: usize) -> bool {
        let all = &self.nodes.all;
        let sound = (0..all.len()).filter(|&it| it != victim && self.nodes.is_sound(it)).count();
        sound * 2 > all.len() && !all.iter().any(|node| node.is_unwanted.get())
    }

    /// Has a node fall behind, and kills it or its source while it copies files.
    fn interrupt_a_copy(&self, victim: usize) -> Result<()> {
        let (mut random, node) = (random(), &self.nodes.all[victim]);
        if random.bool() && self.can_do_without(victim) {
            self.nodes.wipe(victim);
        } else {
            node.is_held_down.set(true);
            node.host.crash();
            time::sleep(self.leases(3.0))?;
            // After a start, the others have no entries from before their checkpoints.
            black_out(self.nodes);
            node.is_held_down.set(false);
        }
        let until = time::now() + self.leases(8.0);
        let is_incoming =
            |(path, _): &(std::path::PathBuf, _)| path.to_string_lossy().contains("incoming");
        while time::now() < until && !node.host.files().iter().any(is_incoming) {
            node.host.await_disk_calls(4, millis(50))?;
        }
        node.host.await_disk_calls(random.u64(..120), millis(50))?;
        let target = if random.u8(..3) == 0 { self.nodes.leader() } else { victim };
        kill(self.nodes.all[target].host, 1)
    }

    /// Its supervisor has it join again, so the cluster shrinks and grows.
    fn remove(&self, victim: usize) -> Result<()> {
        let all = &self.nodes.all;
        if !(0..all.len()).all(|index| self.nodes.is_sound(index)) {
            return Ok(());
        }
        all[victim].is_unwanted.set(true);
        let client = Client::new(&format!("http://test:secret@{}:15672", any_host()))?;
        let path = format!("cluster/nodes/{}", all[victim].address);
        let ask = || client.manage(Method::DELETE, &path, b"");
        if let Err(error) = time::timeout(self.leases(4.0), ask) {
            log::info!("the removal failed: {error}");
            self.nodes.wipe(victim);
            // The request may yet arrive.
            all[victim].is_unwanted.set(true);
        }
        Ok(())
    }

    fn relent(&self) {
        log::info!("the faults end");
        sim::set_network_faults(NetworkFaults::default());
        for Node { host, is_held_down, .. } in &self.nodes.all {
            is_held_down.set(false);
            host.resume();
            host.set_disk_faults(DiskFaults::default());
            host.set_disk_capacity(u64::MAX / 2);
            sim::heal(*host, self.clients);
            self.nodes.all.iter().for_each(|other| sim::heal(*host, other.host));
        }
    }
}

fn kill(host: Host, disk_calls_max: u64) -> Result<()> {
    let mut random = random();
    host.await_disk_calls(random.u64(..disk_calls_max), millis(100))?;
    if random.bool() {
        host.crash()
    } else {
        host.lose_power()
    }
    Ok(())
}

/// All lose their power in the same instant.
pub fn black_out(nodes: &Nodes) {
    nodes.all.iter().for_each(|node| node.host.pause());
    nodes.all.iter().for_each(|node| node.host.lose_power());
}

/// Damage to the last batch looks like a torn write, which is beyond the promise. So the segment that is
/// being written is spared.
fn flip_a_bit(node: &Node) {
    let (mut random, mut files) = (random(), node.host.files());
    files.retain(|(path, size)| {
        *size > 0
            && path.components().count() == 5
            && !path.ends_with("reserve")
            && !path.ends_with("spare")
    });
    for _ in 0..2 {
        let last =
            files.iter().rposition(|(path, _)| path.extension().is_some_and(|it| it == "log"));
        last.map(|last| files.remove(last));
    }
    let Some((path, size)) = random.choice(&files) else { return };
    let reach = (size * 8) >> random.u32(..3);
    let bit = random.u64(..reach.max(1));
    log::info!("flipping bit {bit} of {path:?}");
    node.is_damaged.set(true);
    node.host.flip_bit(path, bit).expect("the file has just been listed");
}

//! The nodes of a cluster, each with a supervisor that starts it again, and does what a refusal tells an
//! operator to do.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, bail};
use parking_lot::{Mutex, MutexGuard};
use plainsail::sim::Host;
use plainsail::{Builder, JoinError, time};
use plainsail_queue::config::Config;
use plainsail_queue::store::replica::NodeFolder;

use super::record::{Record, Watcher};
use crate::cluster::{self, HOSTS, Service, millis, random};

pub const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];

pub struct Node {
    pub host: Host,
    pub address: String,
    /// The supervisor leaves it off.
    pub is_held_down: Cell<bool>,
    /// It runs without the settings for a cluster.
    pub is_alone: Cell<bool>,
    /// A bit of its folder has been flipped.
    pub is_damaged: Cell<bool>,
    /// Somebody has asked for it to be removed.
    pub is_unwanted: Cell<bool>,
}

impl Node {
    /// Crashes it and leaves it off. Parks until its supervisor is done with it.
    pub fn hold_down(&self) -> Result<()> {
        self.is_held_down.set(true);
        self.host.crash();
        Ok(time::sleep(millis(5))?)
    }
}

pub struct Nodes {
    pub all: Vec<Node>,
    pub config: Config,
    record: Arc<Mutex<Record>>,
    refusal: RefCell<Option<String>>,
}

impl Nodes {
    pub fn new(count: usize) -> Rc<Nodes> {
        let mut random = random();
        HOSTS.set(&NAMES[..count]);
        let node = |name: &&str| Node {
            host: Host::new(name),
            address: format!("{name}:5680"),
            is_held_down: false.into(),
            is_alone: false.into(),
            is_damaged: false.into(),
            is_unwanted: false.into(),
        };
        let config = Config {
            cluster_timeout_ms: random.u64(150..300),
            cluster_copy_bytes_per_second: 1 << random.u32(19..26),
            ..cluster::config(16 << random.u32(10..12), 16 << random.u32(10..16))
        };
        let (record, refusal) = Default::default();
        Rc::new(Nodes { all: NAMES[..count].iter().map(node).collect(), config, record, refusal })
    }

    pub fn start(self: &Rc<Self>) -> Result<()> {
        for index in 0..self.all.len() {
            let nodes = self.clone();
            Builder::new().name("supervisor").spawn_local(move || nodes.supervise(index))?;
        }
        Ok(())
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock()
    }

    /// The node that has led last.
    pub fn leader(&self) -> usize {
        self.record().reign.map_or(0, |(_, node)| node)
    }

    /// Whether it is a voter among all nodes, with a folder that can be relied on.
    pub fn is_sound(&self, index: usize) -> bool {
        let (node, applied) = (&self.all[index], self.record().applied.get(&index).copied());
        applied.is_some_and(|it| it.among_voters == Some(self.all.len()))
            && !node.is_damaged.get()
            && !node.is_unwanted.get()
    }

    pub fn wipe(&self, index: usize) {
        let was_held_down = self.all[index].is_held_down.replace(true);
        self.all[index].host.wipe_disk();
        self.start_over(index);
        self.all[index].is_held_down.set(was_held_down);
    }

    fn start_over(&self, index: usize) {
        self.record().applied.remove(&index);
        self.all[index].is_damaged.set(false);
        self.all[index].is_unwanted.set(false);
    }

    /// Parks until every node is a voter that has applied all that any had when this was called.
    pub fn await_whole(&self) -> Result<()> {
        let furthest = self.record().applied.values().map(|it| it.index).max().unwrap_or(0);
        let is_well = |index: usize| {
            self.record()
                .applied
                .get(&index)
                .is_some_and(|it| it.index >= furthest && it.among_voters == Some(self.all.len()))
        };
        for _ in 0..600 {
            if let Some(refusal) = self.refusal() {
                bail!(refusal);
            }
            if (0..self.all.len()).all(is_well) {
                return Ok(());
            }
            time::sleep(millis(50))?;
        }
        let behind: Vec<_> = (0..self.all.len()).filter(|&index| !is_well(index)).collect();
        bail!("nodes {behind:?} have not caught up in the 30 s after the last fault")
    }

    fn config_of(&self, index: usize) -> Config {
        if self.all[index].is_alone.get() {
            self.record().life += 1;
            return self.config.clone();
        }
        let addresses: Vec<_> = self.all.iter().map(|node| &*node.address).collect();
        Config {
            node: Some(addresses[index].into()),
            cluster: Some(addresses.join(",")),
            witness: Some(Arc::new(Watcher { node: index, record: self.record.clone() })),
            ..self.config.clone()
        }
    }

    fn supervise(&self, index: usize) -> Result<()> {
        let (node, mut has_to_rejoin) = (&self.all[index], false);
        loop {
            time::sleep(millis(random().u64(1..40)))?;
            if node.is_held_down.get() {
                continue;
            }
            let config = self.config_of(index);
            if has_to_rejoin && (node.is_damaged.get() || node.is_unwanted.get()) {
                let rejoin =
                    move || NodeFolder::lock(&config.data, config.store_settings())?.set_aside();
                if let Ok(Ok(_)) = node.host.spawn(rejoin)?.join() {
                    self.start_over(index);
                }
                continue;
            }
            let ended = node.host.spawn(move || cluster::serve(config))?.join();
            log::info!("node {index} ended: {ended:?}");
            has_to_rejoin = false;
            match ended {
                Err(JoinError::Wait(error)) => return Err(error.into()),
                Ok(Err(error)) if !cluster::is_disk_fault(&error) => {
                    let text = format!("node {index}: {error:#}");
                    has_to_rejoin = node.is_damaged.get()
                        || (node.is_unwanted.get() && text.contains("has been removed"));
                    if !has_to_rejoin {
                        self.refusal.replace(Some(text));
                        return Ok(());
                    }
                }
                _ => {}
            }
            node.host.crash();
        }
    }
}

impl Service for Nodes {
    fn life(&self) -> u32 {
        self.record().life
    }

    fn refusal(&self) -> Option<String> {
        self.refusal.borrow().clone()
    }
}

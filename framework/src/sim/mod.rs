//! A deterministic simulator of scheduler, clock, network and disk.
//!
//! Code that reaches the outside only through this crate runs here unchanged, on one thread. One
//! seed gives one run, so any failure can be replayed. Time is virtual and jumps to the next timer.
//!
//! ```
//! use std::io::Write;
//! use plainsail::{fs, sim};
//!
//! sim::check(0..20, || {
//!     let host = sim::Host::new("server");
//!     let save = || {
//!         let mut file = fs::File::create("/order")?;
//!         file.write_all(b"two teapots")?;
//!         file.sync_data()?;
//!         fs::sync_dir("/") // Without this line, some seed loses the file.
//!     };
//!     host.spawn(save)?.join()??;
//!     host.lose_power();
//!     assert_eq!(host.spawn(|| fs::read("/order"))?.join()??, b"two teapots");
//!     std::io::Result::Ok(())
//! });
//! ```
//!
//! `docs/simulator.md` describes the faults, and what keeps a run repeatable.

mod disk;
pub(crate) mod file;
mod host;
mod inode;
mod network;
mod run;
pub(crate) mod socket;
mod world;

pub use disk::DiskFaults;
pub use host::{Host, firewall, heal, partition, partition_one_way, set_network_faults};
pub use network::NetworkFaults;
pub use run::{Failure, Outcome, Sim, check};
pub(crate) use world::{boot_id, fill_random, listen_for_signals, uptime, wall_clock};

/// Whether the caller runs in a simulation, where it can afford to check itself. Never parks.
pub fn is_running() -> bool {
    crate::runtime::is_simulated()
}

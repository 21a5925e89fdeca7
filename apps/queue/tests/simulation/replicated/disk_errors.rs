//! A node that its disk stops names the disk's error.

use anyhow::{Result, ensure};
use plainsail::sim::{self, DiskFaults};
use plainsail::time;
use plainsail_queue::store::StoreError;
use plainsail_queue::store::replica::{NodeFolder, Replica};

use super::nodes::Nodes;
use crate::cluster::millis;

#[test]
fn the_cause_is_known_before_anybody_notices_that_the_writer_is_gone() {
    sim::check(0..20, || -> Result<()> {
        let nodes = Nodes::new(3);
        nodes.start()?;
        nodes.await_whole()?;
        let (node, config) = (&nodes.all[0], nodes.config.clone());
        node.hold_down()?;

        let host = node.host;
        let vote_on_a_broken_disk = move || -> Result<()> {
            let folder = NodeFolder::lock(&config.data, config.store_settings())?;
            let replica = Replica::open(&folder)?;
            // For the housekeeper to come to rest, so that only the writer fails.
            time::sleep(millis(500))?;
            host.set_disk_faults(DiskFaults { io_error: 1.0, ..DiskFaults::default() });
            let saved = replica.save_vote(replica.vote());
            let cause = replica.failure().try_recv();
            replica.close();
            ensure!(saved.is_err() && matches!(cause, Ok(StoreError::File { .. })), "{cause:?}");
            Ok(())
        };
        node.host.spawn(vote_on_a_broken_disk)?.join()?
    });
}

//! What the nodes have been seen to do. Any two have to agree on the state at an index.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use plainsail_queue::Witness;
use plainsail_queue::store::replica::{Replica, Term};

#[derive(Default)]
pub struct Record {
    /// Counts the reigns.
    pub life: u32,
    /// The latest, with its node.
    pub reign: Option<(Term, usize)>,
    /// How often a node was found to be in the state that another had been in.
    pub agreements: usize,
    /// The last index that each node has applied with the disk that it has now.
    pub applied: BTreeMap<usize, Applied>,
    digests: BTreeMap<u64, (u64, usize)>,
}

#[derive(Clone, Copy)]
pub struct Applied {
    pub index: u64,
    /// How many voters there are, if this node is one and they are not changing.
    pub among_voters: Option<usize>,
}

pub struct Watcher {
    pub node: usize,
    pub record: Arc<Mutex<Record>>,
}

impl Witness for Watcher {
    fn reigns(&self, term: Term) {
        let mut record = self.record.lock();
        // One that was paused may still think that its turn has come.
        if record.reign.is_none_or(|(latest, _)| latest <= term) {
            record.reign = Some((term, self.node));
            record.life += 1;
        }
    }

    fn applied(&self, index: u64, replica: &Replica) {
        let (mut record, members) = (self.record.lock(), replica.applied().members);
        let among_voters = match &members.voters[..] {
            [voters] if voters.contains(&replica.identity().node) => Some(voters.len()),
            _ => None,
        };
        record.applied.insert(self.node, Applied { index, among_voters });
        // A difference would last, so every index need not be compared.
        if index.is_multiple_of(8) {
            let digest = replica.digest();
            let (first, node) = *record.digests.entry(index).or_insert((digest, self.node));
            assert_eq!(digest, first, "nodes {} and {node} differ at index {index}", self.node);
            record.agreements += usize::from(node != self.node);
        }
    }
}

//! Removing exchanges and bindings.
//!
//! A queue or an exchange may have a great many bindings. When it goes they all die at once, in the log
//! too, and nobody sees them again. Freeing them takes far longer, so a sweep does that over later turns.

use std::collections::{BTreeSet, VecDeque};

use super::{Destination, Router, Topology};
use crate::broker::env::{Batch, Effort};
use crate::model::{ExchangeKey, QueueKey};
use crate::store::Id;

const SWEEP_COST: usize = 12;

/// The queues and exchanges that are gone, and have not been swept.
#[derive(Default)]
pub(super) struct Remains {
    ends: BTreeSet<Destination>,
    /// Each with its dead bindings, the oldest first.
    line: VecDeque<(Destination, Vec<Id>)>,
}

impl Remains {
    #[inline]
    pub fn has(&self, end: Destination) -> bool {
        self.ends.contains(&end)
    }
}

/// An auto-delete exchange goes with its last binding, which may take further bindings along. Each
/// `remove` returns the delay queues of all exchanges that go.
impl Topology {
    /// For a queue that goes.
    pub fn remove_bindings_to(&mut self, queue: QueueKey, batch: &mut Batch) -> Vec<QueueKey> {
        self.remove_ends(vec![Destination::Queue(queue)], batch)
    }

    /// With its bindings. It may have gone along with another already.
    pub fn remove_exchange(&mut self, key: ExchangeKey, batch: &mut Batch) -> Vec<QueueKey> {
        self.remove_ends(vec![Destination::Exchange(key)], batch)
    }

    pub fn remove_binding(&mut self, id: Id, batch: &mut Batch) -> Vec<QueueKey> {
        let abandoned = self.kill_binding(id, batch);
        self.free_binding(id);
        self.remove_ends(Vec::from_iter(abandoned), batch)
    }

    fn remove_ends(&mut self, mut ends: Vec<Destination>, batch: &mut Batch) -> Vec<QueueKey> {
        let mut delay_queues = Vec::new();
        while let Some(end) = ends.pop() {
            let mut ids: Vec<_> = self.all_binding_ids_to(end).collect();
            let leaves_nothing = ids.is_empty() && matches!(end, Destination::Queue(_));
            if leaves_nothing || !self.remains.ends.insert(end) {
                continue;
            }
            if let Destination::Exchange(key) = end {
                let exchange = &mut self.exchanges[key];
                let name = exchange.definition.name.as_bytes();
                self.vhosts[exchange.vhost.key].exchanges.remove(name);
                delay_queues.extend(exchange.delay_queue.take());
                batch.undeclare(exchange.id);
                ids.extend(exchange.outgoing.values());
                // They are kept by id, so this order is the fastest to look them up in.
                ids.sort_unstable();
            }
            ends.extend(ids.iter().filter_map(|&id| self.kill_binding(id, batch)));
            self.remains.line.push_back((end, ids));
        }
        delay_queues
    }

    /// Returns its source, if that has to go too.
    fn kill_binding(&mut self, id: Id, batch: &mut Batch) -> Option<Destination> {
        let binding = self.bindings.get_mut(&id).filter(|binding| binding.is_live)?;
        binding.is_live = false;
        batch.undeclare(binding.is_stored.then_some(id));
        let (key, source) = (binding.source, &mut self.exchanges[binding.source]);
        source.live_bindings -= 1;
        let is_abandoned = source.definition.auto_delete && !source.has_bindings();
        // Other routers' finds can be filtered. This one would go on giving the binding its share.
        if let Router::Hash(_) = source.router {
            self.free_binding(id);
        }
        is_abandoned.then_some(Destination::Exchange(key))
    }

    #[inline]
    pub fn has_remains(&self) -> bool {
        !self.remains.line.is_empty()
    }

    /// Goes as far as it can in one step.
    pub fn sweep(&mut self, effort: &mut Effort) {
        while self.has_remains() && effort.check().is_ok() {
            self.sweep_one();
            effort.spend(SWEEP_COST);
        }
    }

    /// Whatever adds an exchange or a binding calls it too, so that remains cannot pile up.
    pub(super) fn sweep_one(&mut self) {
        let Some((_, ids)) = self.remains.line.front_mut() else { return };
        if let Some(id) = ids.pop() {
            self.free_binding(id);
        }
        if let Some((end, _)) = self.remains.line.pop_front_if(|(_, ids)| ids.is_empty()) {
            self.remains.ends.remove(&end);
            if let Destination::Exchange(key) = end {
                self.exchanges.remove(key);
            }
        }
    }
}

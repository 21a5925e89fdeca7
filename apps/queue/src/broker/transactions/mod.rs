//! Named transactions: lasting definitions that run round after round of pulls and pushes.
//!
//! All of a transaction is in the store. Its definition and its state are one document each. An open
//! round has a document for each pull, a lane of staged pushes, and a lane of copies of any transient
//! messages that it has pulled.

mod line;
mod pulls;
mod rounds;
mod tokens;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};
use std::time::{Duration, Instant};

use slotmap::{SecondaryMap, SlotMap};

pub use pulls::Held;
pub use rounds::{Arrival, StagedReading, Via};
pub use tokens::{Presented, Step};

use super::env::{Alarm, Env, Grace, Timers};
use crate::model::documents::Definition;
use crate::model::transactions::TransactionState;
use crate::model::{Item, QueueKey, TransactionDefinition, TransactionKey, Vhost, VhostKey};
use crate::store::{Id, LaneId, SyncPoint};
use line::Line;

#[derive(Default)]
pub struct Transactions {
    slots: SlotMap<TransactionKey, Transaction>,
    by_name: BTreeMap<VhostKey, BTreeMap<String, TransactionKey>>,
    /// Only a queue that some transaction names has one.
    by_queue: SecondaryMap<QueueKey, QueueUse>,
}

#[derive(Default)]
struct QueueUse {
    named_by: BTreeSet<TransactionKey>,
    /// Those whose pull waits for a message.
    pullers: Line<TransactionKey>,
}

pub struct Transaction {
    key: TransactionKey,
    vhost: Vhost,
    definition: TransactionDefinition,
    /// The queues of `definition.pull`, and those of `definition.push`.
    sources: Vec<QueueKey>,
    targets: Vec<QueueKey>,
    state_id: Id,
    state: TransactionState,
    /// When `state` is on disk.
    state_point: SyncPoint,
    round: rounds::Round,
    pending: Option<pulls::PendingPull>,
    /// The source that the next pull tries first.
    next_source: usize,
    last_active: Instant,
    grace: Grace,
    timer: Option<Instant>,
}

/// The lanes of the transaction with this id: of staged pushes, and of copies.
pub fn lanes_of(id: Id) -> [LaneId; 2] {
    [LaneId::durable(id, 0), LaneId::durable(id, 1)]
}

impl Index<TransactionKey> for Transactions {
    type Output = Transaction;

    fn index(&self, key: TransactionKey) -> &Transaction {
        &self.slots[key]
    }
}

impl IndexMut<TransactionKey> for Transactions {
    fn index_mut(&mut self, key: TransactionKey) -> &mut Transaction {
        &mut self.slots[key]
    }
}

impl Transactions {
    pub fn find(&self, vhost: VhostKey, name: &str) -> Option<TransactionKey> {
        self.by_name.get(&vhost)?.get(name).copied()
    }

    pub fn count_in(&self, vhost: VhostKey) -> usize {
        self.by_name.get(&vhost).map_or(0, BTreeMap::len)
    }

    /// By name.
    pub fn of_vhost(&self, vhost: VhostKey) -> Vec<TransactionKey> {
        self.by_name.get(&vhost).into_iter().flat_map(|all| all.values().copied()).collect()
    }

    #[inline]
    pub fn naming(&self, queue: QueueKey) -> impl Iterator<Item = TransactionKey> {
        self.by_queue.get(queue).into_iter().flat_map(|usage| usage.named_by.iter().copied())
    }

    /// The name of one that keeps the queue from being deleted.
    pub fn depending_on(&self, queue: QueueKey) -> Option<&str> {
        let mut definitions = self.naming(queue).map(|key| &self[key].definition);
        definitions.find(|it| !it.is_temporary).map(|it| &*it.name)
    }

    pub fn add(
        &mut self,
        vhost: &Vhost,
        definition: TransactionDefinition,
        [sources, targets]: [Vec<QueueKey>; 2],
        (state_id, state): (Id, TransactionState),
        env: &Env,
    ) -> TransactionKey {
        let name = definition.name.clone();
        let key = self.slots.insert_with_key(|key| Transaction {
            key,
            vhost: vhost.clone(),
            definition,
            sources,
            targets,
            round: rounds::Round::new(env.batch.cursor(lanes_of(state.of)[0])),
            state_id,
            state,
            state_point: SyncPoint::default(),
            pending: None,
            next_source: 0,
            last_active: env.timers.now(),
            grace: Grace::default(),
            timer: None,
        });
        self.name_queues(key);
        self.by_name.entry(vhost.key).or_default().insert(name, key);
        key
    }

    /// Its round must have ended. Streams that stay keep their positions, unless they are in `seeks`.
    /// Returns the queues that it named before.
    pub fn redefine(
        &mut self,
        key: TransactionKey,
        definition: TransactionDefinition,
        [sources, targets]: [Vec<QueueKey>; 2],
        seeks: BTreeMap<String, u64>,
        env: &mut Env,
    ) -> Vec<QueueKey> {
        let named_before = self.unname_queues(key);
        let Transaction { vhost, state, .. } = &mut self.slots[key];
        state.positions.retain(|name, _| definition.pull.binary_search(name).is_ok());
        for (name, offset) in seeks {
            state.positions.entry(name).or_default().seek(offset);
        }
        env.batch.define(state.of, Some(vhost), Definition::Transaction(definition.clone()));
        let transaction = &mut self.slots[key];
        transaction.definition = definition;
        transaction.sources = sources;
        transaction.targets = targets;
        self.name_queues(key);
        named_before
    }

    /// Its round must have ended. Returns the queues that it named.
    pub fn remove(&mut self, key: TransactionKey, env: &mut Env) -> Vec<QueueKey> {
        let queues = self.unname_queues(key);
        let Transaction { vhost, definition, state_id, state, timer, .. } =
            self.slots.remove(key).expect("it exists");
        self.by_name.entry(vhost.key).or_default().remove(&definition.name);
        self.by_name.retain(|_, names| !names.is_empty());
        env.timers.cancel(Alarm::Transaction(key), timer);
        lanes_of(state.of).into_iter().for_each(|lane| env.batch.drop_lane(lane));
        env.batch.undeclare([state_id, state.of]);
        queues
    }

    fn name_queues(&mut self, key: TransactionKey) {
        let Transaction { sources, targets, .. } = &self.slots[key];
        for &queue in sources.iter().chain(targets) {
            self.by_queue.entry(queue).expect("it exists").or_default().named_by.insert(key);
        }
    }

    fn unname_queues(&mut self, key: TransactionKey) -> Vec<QueueKey> {
        let Transaction { sources, targets, .. } = &self.slots[key];
        let queues = [&targets[..], sources].concat();
        for &queue in &queues {
            let Some(usage) = self.by_queue.get_mut(queue) else { continue };
            usage.named_by.remove(&key);
            if usage.named_by.is_empty() {
                self.by_queue.remove(queue);
            }
        }
        queues
    }

    /// How many pulls wait for the queue's messages.
    #[inline]
    pub fn puller_count(&self, queue: QueueKey) -> usize {
        self.by_queue.get(queue).map_or(0, |usage| usage.pullers.len())
    }

    pub fn next_puller(&mut self, queue: QueueKey) -> Option<TransactionKey> {
        self.by_queue.get_mut(queue)?.pullers.pop_front()
    }

    /// Retention must not drop what an open round has read of a stream.
    pub fn first_offset_in_use(&self, stream: QueueKey) -> u64 {
        let read = self.naming(stream).filter_map(|key| self[key].round.read.get(&stream));
        read.map(|offsets| offsets.start).min().unwrap_or(u64::MAX)
    }

    pub fn held(&self) -> impl Iterator<Item = (QueueKey, &Item)> {
        self.slots.values().flat_map(|transaction| {
            let taken = transaction.pending.iter().flat_map(|pending| &pending.taken);
            let held = transaction.round.held.iter().chain(taken);
            held.filter_map(|held| Some((transaction.sources[held.source], held.item.as_ref()?)))
        })
    }

    pub fn check_invariants(&self, exists: impl Fn(QueueKey) -> bool) {
        assert_eq!(self.slots.len(), self.by_name.values().map(BTreeMap::len).sum::<usize>());
        for (key, transaction) in &self.slots {
            for &queue in transaction.sources.iter().chain(&transaction.targets) {
                assert!(exists(queue) && self.by_queue[queue].named_by.contains(&key));
            }
            let is_busy = transaction.pending.is_some() || transaction.can_time_out();
            assert!(!is_busy || transaction.timer.is_some(), "nothing would time it out");
        }
    }
}

impl Transaction {
    pub fn vhost(&self) -> &Vhost {
        &self.vhost
    }

    pub fn definition(&self) -> &TransactionDefinition {
        &self.definition
    }

    pub fn state(&self) -> &TransactionState {
        &self.state
    }

    /// The queues of the definition's `pull`.
    pub fn sources(&self) -> &[QueueKey] {
        &self.sources
    }

    pub fn copies_lane(&self) -> LaneId {
        lanes_of(self.state.of)[1]
    }

    fn can_time_out(&self) -> bool {
        self.is_open() || self.definition.is_temporary
    }

    fn idle_deadline(&self) -> Instant {
        self.last_active + Duration::from_millis(self.definition.timeout_ms)
    }

    pub fn note_activity(&mut self, timers: &mut Timers) {
        self.last_active = timers.now();
        self.set_timer(timers);
    }

    fn set_timer(&mut self, timers: &mut Timers) {
        let due = match &self.pending {
            Some(pending) => Some(pending.deadline),
            None => self.can_time_out().then(|| self.grace.after(self.idle_deadline())),
        };
        if let Some(due) = due {
            timers.ring_by(Alarm::Transaction(self.key), &mut self.timer, due);
        }
    }

    /// When its timer has rung. Tells whether it has been idle for too long.
    pub fn has_timed_out(&mut self, timers: &mut Timers) -> bool {
        timers.cancel(Alarm::Transaction(self.key), self.timer.take());
        let is_idle = self.pending.is_none() && self.can_time_out();
        let has_timed_out = is_idle && self.grace.has_run_out(self.idle_deadline(), timers.now());
        if !has_timed_out {
            self.set_timer(timers);
        }
        has_timed_out
    }

    /// Writes the state after a call, whose answer then waits for exactly that.
    pub fn save_state(&mut self, env: &mut Env) {
        let document = Definition::TransactionState(self.state.clone());
        env.batch.define(self.state_id, Some(&self.vhost), document);
        self.state_point = env.batch.sync_point();
        env.batch.answer_after(self.state_point);
        self.note_activity(&mut env.timers);
    }
}

#[cfg(test)]
mod tests;

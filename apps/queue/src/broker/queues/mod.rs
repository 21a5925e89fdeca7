//! Queues and the messages in them.
//!
//! Anyone may read a [`Queue`], and only [`Queues`] changes one. A message enters by `enqueue`, leaves
//! the backlog by `hold`, and is then its holder's until `release`.

mod arrears;
mod backlog;
mod dead_letters;
mod delays;
mod enqueue;
mod hand_out;
mod limits;
mod progress;
mod queue;
mod streams;
mod tidy;
mod traffic;
mod waitlist;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use slotmap::{SecondaryMap, SlotMap};

pub use backlog::{Front, Sight, Walk};
pub use delays::WheelStep;
pub use hand_out::Fate;
pub use progress::PATIENCE_MS;
pub use queue::{Chore, Queue, Role};
pub use traffic::{MessageStats, Traffic};

use super::env::{Alarm, Batch, Env, StoreKey};
use super::port::Wait;
use crate::model::{
    AppliedPolicies, ConnectionKey, Error, Item, NameMap, QueueKey, Rules, VhostKey,
};
use crate::store::{Id, LaneId, StoreError};
use backlog::Memory;
use traffic::Rates;

const REMOVAL_COST: usize = 32;

pub struct Queues {
    slots: SlotMap<QueueKey, Queue>,
    by_vhost: SecondaryMap<VhostKey, InOneVhost>,
    /// By the owners of their lanes: their own ids, and those of their buckets.
    by_id: BTreeMap<Id, QueueKey>,
    /// The exclusive ones.
    by_owner: BTreeSet<(ConnectionKey, QueueKey)>,
    memory: Memory,
    arrears: arrears::Arrears,
    untidy: tidy::Untidy,
    /// A buffer that every `enqueue` reuses.
    lanes: Vec<LaneId>,
}

#[derive(Default)]
struct InOneVhost {
    by_name: NameMap<QueueKey>,
    /// A message counts once, however many queues it reaches.
    published: u64,
    /// That of queues which are gone, and of messages that reached none.
    other_traffic: Traffic,
    rates: Rates,
}

impl Index<QueueKey> for Queues {
    type Output = Queue;

    fn index(&self, key: QueueKey) -> &Queue {
        &self.slots[key]
    }
}

impl Queues {
    /// Transient messages stay out of the log until they take `transient_bytes` of memory.
    pub fn new(transient_bytes: usize) -> Queues {
        let (slots, by_vhost, by_id, by_owner, arrears, untidy, lanes) = Default::default();
        let memory = Memory::new(transient_bytes);
        Queues { slots, by_vhost, by_id, by_owner, memory, arrears, untidy, lanes }
    }

    #[inline]
    pub fn get(&self, key: QueueKey) -> Option<&Queue> {
        self.slots.get(key)
    }

    /// Hidden ones too.
    pub fn iter(&self) -> impl Iterator<Item = (QueueKey, &Queue)> {
        self.slots.iter()
    }

    #[inline]
    pub fn find(&self, vhost: VhostKey, name: &[u8]) -> Option<QueueKey> {
        self.by_vhost.get(vhost)?.by_name.get(name).copied()
    }

    /// Like `find`, with the error that a call gets.
    pub fn named(&self, vhost: VhostKey, name: &str) -> Result<QueueKey, Error> {
        self.find(vhost, name.as_bytes()).ok_or_else(|| Error::no_such_queue(name))
    }

    /// Those that have a name, in no particular order.
    pub fn of_vhost(&self, vhost: VhostKey) -> impl Iterator<Item = QueueKey> {
        self.by_vhost.get(vhost).into_iter().flat_map(|vhost| vhost.by_name.values().copied())
    }

    /// Of those that have not been abandoned.
    pub fn first_owned_by(&self, owner: ConnectionKey) -> Option<QueueKey> {
        let first = (owner, slotmap::KeyData::from_ffi(0).into());
        let owned = self.by_owner.range(first..).take_while(|it| it.0 == owner);
        owned.map(|it| it.1).find(|&key| !self[key].is_abandoned)
    }

    /// The queue that the lanes of this owner belong to.
    pub fn with_id(&self, id: Id) -> Option<QueueKey> {
        self.by_id.get(&id).copied()
    }

    #[inline]
    fn vhost(&mut self, key: VhostKey) -> &mut InOneVhost {
        self.by_vhost.entry(key).expect("the vhost exists").or_default()
    }

    /// The caller has to apply its policy.
    pub fn add(&mut self, queue: Queue) -> QueueKey {
        let (id, vhost, owner) = (queue.id, queue.vhost.key, queue.owner);
        let name = queue.has_name().then(|| queue.definition.name.clone().into_bytes());
        let key = self.slots.insert(queue);
        self.vhost(vhost).by_name.extend(name.map(|name| (name, key)));
        self.by_id.insert(id, key);
        self.by_owner.extend(owner.map(|owner| (owner, key)));
        key
    }

    pub fn apply_policies(&mut self, key: QueueKey, policies: AppliedPolicies, env: &mut Env) {
        let queue = &mut self.slots[key];
        let (kind, own) = (queue.rules.kind, &queue.definition.arguments);
        let rules = Rules::combine(kind, &[own, &policies.arguments(kind)]);
        // An `x-expires` that a policy brings counts from now.
        if queue.rules.expires != rules.expires {
            queue.last_used = env.timers.now();
        }
        queue.policies = policies;
        queue.backlog.set_max_age(rules.max_age_ms);
        let limits = |rules: &Rules| (rules.max_messages, rules.max_bytes, rules.overflow);
        let has_new_limits = limits(&queue.rules) != limits(&rules);
        queue.rules = rules;
        if has_new_limits {
            self.condemn_excess(key);
        }
        env.agenda.schedule_queue(key);
    }

    /// Returns how many messages it had. Those that consumers hold stay, and so does the waitlist.
    pub fn purge(&mut self, key: QueueKey, env: &mut Env) -> u64 {
        let count = self[key].depth()
            + self.drop_delayed(key, &mut env.batch)
            + self.drop_dead_letters(key, env);
        let queue = &mut self.slots[key];
        queue.backlog.purge(&mut self.memory, &mut env.batch);
        queue.chore_pauses = Default::default();
        env.agenda.schedule_queue(key);
        count
    }

    pub fn remove(&mut self, key: QueueKey, env: &mut Env) {
        self.drop_delayed(key, &mut env.batch);
        self.drop_dead_letters(key, env);
        env.effort.spend(REMOVAL_COST);
        let queue = self.slots.remove(key).expect("the queue exists");
        if let count @ 1.. = queue.waitlist.waiting() {
            log::warn!("{:?} is deleted with {count} messages on its waitlist", queue.describe());
        }
        let vhost = self.vhost(queue.vhost.key);
        vhost.other_traffic += &queue.traffic;
        if queue.has_name() {
            vhost.by_name.remove(queue.definition.name.as_bytes());
        }
        self.by_id.remove(&queue.id);
        self.arrears.remove(&key);
        env.agenda.wake(Wait::Queue(key));
        queue.owner.map(|owner| self.by_owner.remove(&(owner, key)));
        queue.backlog.destroy(&mut self.memory, &mut env.batch);
        env.batch.drop_lane(queue.waitlist.lane());
        env.batch.undeclare((queue.is_stored && queue.role == Role::Plain).then_some(queue.id));
        env.timers.cancel(Alarm::Queue(key), queue.timer);
    }

    /// With all its queues, which it returns.
    pub fn remove_vhost(&mut self, vhost: VhostKey, env: &mut Env) -> Vec<QueueKey> {
        let keys = self.iter().filter(|(_, queue)| queue.vhost.key == vhost).map(|(key, _)| key);
        let keys: Vec<_> = keys.collect();
        keys.iter().for_each(|&key| self.remove(key, env));
        self.by_vhost.remove(vhost);
        keys
    }

    /// At the start, once the queues and their policies are back. Parks.
    pub fn reopen_lanes(&mut self, batch: &mut Batch, key: &StoreKey) -> Result<(), StoreError> {
        for lane in batch.lanes() {
            if let Some(queue) = self.with_id(lane.owner()).map(|key| &mut self.slots[key])
                && queue.id == lane.owner()
                && lane != queue.waitlist.lane()
            {
                queue.backlog.reopen(lane, batch);
            }
        }
        // The first pass only asks, so that the reads overlap.
        for queue in self.slots.values_mut().filter(|queue| queue.counts_bodies()) {
            let _ = queue.backlog.measure(batch);
        }
        for queue in self.slots.values_mut().filter(|queue| queue.counts_bodies()) {
            batch.wait_for(key, |batch| queue.backlog.measure(batch))?;
        }
        Ok(())
    }

    /// At the start, takes out of a queue the messages that open rounds hold. Parks.
    pub fn withhold(
        &mut self,
        queue: QueueKey,
        held: &BTreeSet<(LaneId, u64)>,
        batch: &mut Batch,
        key: &StoreKey,
    ) -> Result<(), StoreError> {
        let queue = &mut self.slots[queue];
        queue.unacked += held.len() as u64;
        queue.unacked_bytes += queue.backlog.withhold(held, batch, key)?;
        Ok(())
    }

    /// `held` are all messages that consumers and rounds hold.
    pub fn check_invariants<'a>(
        &'a self,
        held: impl Iterator<Item = (QueueKey, &'a Item)>,
        long_requeues: &[QueueKey],
    ) {
        let (mut unacked, mut memory_bytes) = (SecondaryMap::<QueueKey, (u64, u64)>::new(), 0);
        for (key, item) in held {
            memory_bytes += item.memory_bytes();
            if self.slots.contains_key(key) {
                let (count, bytes) = unacked.entry(key).expect("it is live").or_default();
                *count += 1;
                *bytes += item.body_bytes();
            }
        }
        for (key, queue) in &self.slots {
            let held = unacked.get(key).copied().unwrap_or_default();
            assert_eq!((queue.unacked, queue.unacked_bytes), held);
            let requeues = long_requeues.iter().filter(|&&other| other == key).count();
            assert_eq!(queue.long_requeues as usize, requeues);
            assert_eq!(self.with_id(queue.id), Some(key));
            let found = self.find(queue.vhost.key, queue.definition.name.as_bytes());
            assert_eq!(found == Some(key), queue.has_name());
            assert!(queue.owner.is_none_or(|owner| self.by_owner.contains(&(owner, key))));
            queue.delays.check_invariants();
            memory_bytes += queue.backlog.check_invariants() + queue.dead_letters.memory_bytes();
        }
        assert_eq!(memory_bytes, self.memory.used_bytes());
        assert!(self.by_id.values().all(|&key| self.slots.contains_key(key)));
        assert!(self.arrears.keys().all(|&key| self.slots.contains_key(key)));
        assert!(self.by_owner.iter().all(|&(_, key)| self.slots.contains_key(key)));
    }
}

#[cfg(test)]
mod tests;

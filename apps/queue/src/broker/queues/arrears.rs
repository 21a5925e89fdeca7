//! Queues that are over a limit and cannot drop the excess at once, as that takes a read or several
//! turns. Nobody is given what should have gone, and publishers are slowed until the queue has caught up.

use std::collections::BTreeMap;

use super::Queues;
use crate::broker::env::Env;
use crate::broker::port::Wait;
use crate::model::QueueKey;

/// For each such queue, how many more messages it takes. It earns one for every two that leave. A commit
/// goes in whole, and so may leave it in debt.
pub(super) type Arrears = BTreeMap<QueueKey, i64>;

impl Queues {
    /// For a message that is about to go to these queues.
    #[inline]
    pub fn check_pace(&self, keys: &[QueueKey]) -> Result<(), Wait> {
        if self.arrears.is_empty() {
            return Ok(());
        }
        let full = keys.iter().find(|key| self.arrears.get(key).is_some_and(|&room| room <= 0));
        full.map_or(Ok(()), |&key| Err(Wait::Queue(key)))
    }

    /// For a message that has gone to these queues, whoever sent it.
    #[inline]
    pub(super) fn keep_pace(&mut self, keys: &[QueueKey]) {
        if !self.arrears.is_empty() {
            for key in keys {
                self.arrears.entry(*key).and_modify(|room| *room -= 1);
            }
        }
    }

    /// No consumer has room for what is over the queue's limits now, so none may get it later.
    #[inline]
    pub fn condemn_excess(&mut self, key: QueueKey) {
        let queue = &mut self.slots[key];
        queue.owes_drops = queue.has_to_drop();
    }

    /// After the queue has been attended to. It `goes_on` if it is soon to be again, unprompted.
    #[inline]
    pub fn note_arrears(&mut self, key: QueueKey, len_before: u64, goes_on: bool, env: &mut Env) {
        let Some(queue) = self.slots.get_mut(key) else { return };
        let is_over = queue.has_to_drop();
        queue.owes_drops &= is_over;
        if is_over && goes_on && !queue.dead_letters.are_stuck() {
            let earned = len_before.saturating_sub(queue.backlog.len()) / 2;
            *self.arrears.entry(key).or_default() += earned as i64;
            if earned > 0 {
                env.agenda.wake(Wait::Queue(key));
            }
        } else if !self.arrears.is_empty() && self.arrears.remove(&key).is_some() {
            env.agenda.wake(Wait::Queue(key));
        }
    }
}

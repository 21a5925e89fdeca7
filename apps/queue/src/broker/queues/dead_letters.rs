//! A queue's pending dead letters: messages that have left its backlog and are still stored in it.
//! Moving one on needs its bytes and room on disk, so they wait here until there are both.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Queue, Queues};
use crate::broker::env::Env;
use crate::broker::port::{AwaitedDeadLetters, Halt, Wait};
use crate::model::{Item, QueueKey, Reason};

/// With this many, a queue hands out no more.
const PENDING_MAX: usize = 16_384;
/// Between two tries to move a message that has no route.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct DeadLetters {
    pending: VecDeque<(Item, Reason)>,
    /// How many have left since the start.
    departed: u64,
    /// The first waits for something that may never come: room, a route or a sound disk.
    are_stuck: bool,
    /// The queue's count of deliveries when `send_to_the_back` last ran.
    sent_back_at: u64,
}

impl DeadLetters {
    pub fn len(&self) -> usize {
        self.pending.len()
    }

    pub(super) fn are_stuck(&self) -> bool {
        self.are_stuck
    }

    #[inline]
    pub(super) fn check_room(&self, queue: QueueKey) -> Result<(), Wait> {
        if self.len() < PENDING_MAX { Ok(()) } else { Err(Wait::DeadLetters(queue)) }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.pending.iter().map(|(item, _)| item.memory_bytes()).sum()
    }

    /// Succeeds once those have left that were pending at the first try, or are stuck.
    pub fn await_earlier(&self, queue: QueueKey, awaited: &AwaitedDeadLetters) -> Result<(), Wait> {
        let earlier = awaited.0.get().filter(|earlier| earlier.0 == queue);
        let count = earlier.map_or(self.departed + self.len() as u64, |earlier| earlier.1);
        awaited.0.set(Some((queue, count)));
        if self.departed >= count || self.are_stuck {
            Ok(())
        } else {
            Err(Wait::DeadLetters(queue))
        }
    }
}

impl Queues {
    /// For a purge or a deletion. Returns how many there were.
    pub(super) fn drop_dead_letters(&mut self, key: QueueKey, env: &mut Env) -> u64 {
        let dead_letters = &mut self.slots[key].dead_letters;
        let count = dead_letters.len() as u64;
        dead_letters.departed += count;
        dead_letters.are_stuck = false;
        for (item, _) in std::mem::take(&mut dead_letters.pending) {
            self.memory.remove(item, &mut env.batch);
        }
        if count > 0 {
            log::warn!("{:?} drops {count} dead letters that had not left", self[key].describe());
        }
        env.agenda.wake(Wait::DeadLetters(key));
        count
    }

    /// For a message that has been taken out of the queue's backlog.
    pub(super) fn discard(&mut self, key: QueueKey, item: Item, reason: Reason, env: &mut Env) {
        let queue = &mut self.slots[key];
        if !queue.rules.spares(reason) {
            queue.note_gone(&item);
        }
        env.effort.spend(1);
        if queue.rules.dead_lettering.is_some() {
            queue.dead_letters.pending.push_back((item, reason));
            env.agenda.schedule_queue(key);
        } else if queue.rules.spares(reason) {
            self.send_to_the_back(key, item, env);
        } else {
            queue.traffic.discarded += 1;
            self.memory.remove(item, &mut env.batch);
            if reason == Reason::DeliveryLimit && env.may_warn(("limit", key)) {
                let queue = queue.describe();
                log::warn!("{queue:?} drops messages that have passed its x-delivery-limit");
            }
        }
    }

    /// For one that has passed the default delivery limit and has nowhere else to go. A crash counts
    /// against all that its consumer held, so of those that come back together only the oldest goes to
    /// the back. That parts the others from the one that causes the crash.
    fn send_to_the_back(&mut self, key: QueueKey, item: Item, env: &mut Env) {
        let Queue { backlog, dead_letters, traffic, .. } = &mut self.slots[key];
        match std::mem::replace(&mut dead_letters.sent_back_at, traffic.delivered) {
            last if last == traffic.delivered => backlog.requeue(item, &env.batch),
            _ => backlog.requeue_last(item, &env.batch),
        }
        env.agenda.schedule_queue(key);
        if env.may_warn(("failing", key)) {
            log::warn!(
                "{:?} has messages that keep failing; they go to its back, as no dead-letter \
                 exchange takes them",
                self[key].describe()
            );
        }
    }

    /// The first pending dead letter, once there is room to move it: its bytes, why it died, and
    /// whether it is durable. The caller has to follow with `settle_dead_letter`.
    pub fn read_dead_letter(
        &mut self,
        key: QueueKey,
        env: &mut Env,
    ) -> Result<(Vec<u8>, Reason, bool), Halt> {
        let (item, reason) = self[key].dead_letters.pending.front().expect("one is pending");
        let halt = match env.batch.load(item).map(|message| message.to_vec()) {
            Ok(message) => match env.batch.shortage_for_move(message.len()) {
                None => return Ok((message, *reason, item.is_durable())),
                Some(shortage) => Halt::from(shortage),
            },
            Err(miss) => miss.into(),
        };
        if let Halt::Failed(_) | Halt::Wait(Wait::Disk) = halt {
            self.slots[key].dead_letters.are_stuck = true;
            env.agenda.wake(Wait::DeadLetters(key));
        } else if let Halt::Wait(Wait::Memory) = halt {
            // The disk has room again, and a backlog of syncs will pass.
            self.slots[key].dead_letters.are_stuck = false;
        }
        Err(halt)
    }

    /// Removes the first pending dead letter if it `has_left`. Tells whether the next can follow.
    pub fn settle_dead_letter(&mut self, key: QueueKey, has_left: bool, env: &mut Env) -> bool {
        env.agenda.wake(Wait::DeadLetters(key));
        let Queue { dead_letters, rules, .. } = &mut self.slots[key];
        dead_letters.are_stuck = !has_left && !rules.spares(dead_letters.pending[0].1);
        if dead_letters.are_stuck {
            if env.may_warn(("stuck", key)) {
                log::warn!("{:?} keeps dead letters that have no route", self[key].describe());
            }
            self.wake_by(key, env.timers.now() + RETRY_PAUSE, &mut env.timers);
            return false;
        }
        let (item, _) = dead_letters.pending.pop_front().expect("one is pending");
        dead_letters.departed += 1;
        if dead_letters.pending.is_empty() {
            dead_letters.pending = VecDeque::new();
        }
        match has_left {
            true => self.memory.remove(item, &mut env.batch),
            false => self.send_to_the_back(key, item, env),
        }
        true
    }
}

//! The part of the loop that attends to a queue: its deliveries, and the chores that it does unasked.

use super::env::Waiter;
use super::flows::{delete, deliver, pass_on};
use super::port::Halt;
use super::queues::Chore;
use super::{Broker, Owners};
use crate::model::QueueKey;

impl Broker {
    pub(super) fn attend_scheduled_queues(&mut self) {
        while let Some(key) = self.owners.env.agenda.next_queue() {
            if self.owners.queues.get(key).is_some() {
                self.attend(key);
            }
        }
    }

    fn attend(&mut self, key: QueueKey) {
        self.owners.queues.advance_rates(key, &self.owners.env.timers);
        // Messages that are ready go out whatever becomes of the delayed and the dead.
        self.do_chore(key, Chore::ReleaseDelayed);
        self.do_chore(key, Chore::MoveDeadLetters);
        for _ in 0..self.owners.transactions.puller_count(key) {
            if self.owners.queues[key].backlog.len() > 0
                && let Some(puller) = self.owners.transactions.next_puller(key)
            {
                self.resume_pulls(puller);
            }
        }
        let is_served = match deliver::dispatch(&mut self.owners, key) {
            Ok(false) => true,
            Ok(true) => {
                self.owners.env.agenda.schedule_queue(key);
                false
            }
            Err(Halt::Wait(wait)) => {
                self.owners.env.agenda.wait(Waiter::Queue(key), wait);
                false
            }
            Err(Halt::Failed(_)) => {
                deliver::fail_consumers(&mut self.owners, key);
                false
            }
        };
        // A work queue drops only what its consumers have no room for. And until its limits have been
        // enforced, it may have dead letters to come.
        if (is_served || self.owners.queues[key].rules.is_stream())
            && self.do_chore(key, Chore::EnforceLimits)
        {
            self.do_chore(key, Chore::AdmitWaitlisted);
            delete::remove_if_ended(&mut self.owners, key);
        }
    }

    /// Goes as far as it can, and returns false if it has to wait for the store.
    #[inline]
    fn do_chore(&mut self, key: QueueKey, chore: Chore) -> bool {
        while let Owners { queues, env, .. } = &mut self.owners
            && queues[key].has_work_for(chore)
            && !queues.is_paused(key, chore, &mut env.timers)
        {
            if self.moves_left == 0 && chore != Chore::EnforceLimits {
                queues.wake_by(key, env.timers.now(), &mut env.timers);
                break;
            }
            let outcome = take_step(&mut self.owners, key, chore);
            let Owners { queues, env, .. } = &mut self.owners;
            match outcome {
                Ok(true) => self.moves_left -= 1,
                Ok(false) => break,
                Err(Halt::Wait(wait)) => {
                    env.agenda.wait(Waiter::Queue(key), wait);
                    return false;
                }
                Err(Halt::Failed(_)) => {
                    log::error!("{:?} has a message that cannot be read", queues[key].describe());
                    queues.retry_read_later(key, Some(chore), &mut env.timers);
                }
            }
            self.store().end_batch_if_large();
        }
        true
    }
}

/// Tells whether it has moved a message, so that there may be another.
#[inline]
fn take_step(owners: &mut Owners, key: QueueKey, chore: Chore) -> Result<bool, Halt> {
    let Owners { queues, transactions, env, .. } = owners;
    match chore {
        Chore::ReleaseDelayed => pass_on::release_delayed(owners, key),
        Chore::MoveDeadLetters => pass_on::move_dead_letter(owners, key),
        Chore::AdmitWaitlisted => queues.admit_waitlisted(key, env),
        Chore::EnforceLimits => {
            let is_stream = queues[key].rules.is_stream();
            let keep_from =
                if is_stream { transactions.first_offset_in_use(key) } else { u64::MAX };
            queues.enforce_limits(key, keep_from, env).map(|()| false)
        }
    }
}

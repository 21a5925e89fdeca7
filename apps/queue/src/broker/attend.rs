//! The part of the loop that attends to a queue: its deliveries, and the chores that it does unasked.

use super::env::Waiter;
use super::flows::{delete, deliver, pass_on};
use super::port::{Halt, Wait};
use super::queues::Chore;
use super::{Broker, Owners};
use crate::model::QueueKey;

const ATTEND_COST: u64 = 2;
/// For moving a delayed, dead or waitlisted message, besides storing it.
const MOVE_COST: usize = 12;

impl Broker {
    /// Until none is left, or the turn has no more time for queues.
    pub(super) fn attend_scheduled_queues(&mut self) {
        while self.has_time_for_queues() {
            for _ in 0..self.owners.env.agenda.scheduled_queues() {
                let Some(key) = self.owners.env.agenda.next_queue() else { break };
                if let Some(queue) = self.owners.queues.get(key) {
                    let len_before = queue.backlog.len();
                    self.owners.queues.tidy_later(key, &mut self.owners.env.timers);
                    let goes_on = self.attend(key);
                    self.owners.queues.note_arrears(key, len_before, goes_on, &mut self.owners.env);
                }
                self.spent.on_queues += ATTEND_COST;
                if !self.has_time_for_queues() {
                    break;
                }
            }
            let Owners { clients, env, .. } = &mut self.owners;
            if clients.has_room_to_pass_on() {
                clients.pass_room_on(&mut env.agenda);
            } else if env.agenda.scheduled_queues() == 0 {
                break;
            }
        }
    }

    pub(super) fn has_time_for_queues(&self) -> bool {
        self.spent.has_time_for_queues(self.owners.clients.with_output())
    }

    fn end_step(&mut self) {
        self.spent.on_queues += self.owners.env.effort.end_step();
    }

    /// Tells whether it has left deliveries or drops undone that need only time or a read.
    fn attend(&mut self, key: QueueKey) -> bool {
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
        let dispatched = deliver::dispatch(&mut self.owners, key);
        self.end_step();
        let (is_served, mut goes_on) = match dispatched {
            Ok(false) => (true, false),
            Ok(true) => {
                self.owners.env.agenda.schedule_queue(key);
                (false, true)
            }
            Err(Halt::Wait(wait)) => {
                self.owners.env.agenda.wait(Waiter::Queue(key), wait);
                (false, !matches!(wait, Wait::Sync | Wait::Memory | Wait::Disk))
            }
            Err(Halt::Failed(_)) => {
                deliver::fail_consumers(&mut self.owners, key);
                (false, false)
            }
        };
        // A work queue drops only what its consumers have no room for. And until its limits have been
        // enforced, it may have dead letters to come.
        if is_served || self.owners.queues[key].rules.is_stream() {
            goes_on = !self.do_chore(key, Chore::EnforceLimits);
            if goes_on {
                self.owners.queues.condemn_excess(key);
            } else {
                self.do_chore(key, Chore::AdmitWaitlisted);
                delete::remove_if_ended(&mut self.owners, key);
            }
        }
        goes_on
    }

    /// Goes as far as it can in one step, and returns false if it has to wait.
    #[inline]
    fn do_chore(&mut self, key: QueueKey, chore: Chore) -> bool {
        let mut is_done = true;
        while let Owners { queues, env, .. } = &mut self.owners
            && queues[key].has_work_for(chore)
            && !queues.is_paused(key, chore, &mut env.timers)
        {
            let has_time = env.effort.check().map_err(Halt::from);
            let outcome = has_time.and_then(|()| take_step(&mut self.owners, key, chore));
            let Owners { queues, env, .. } = &mut self.owners;
            match outcome {
                Ok(true) => env.effort.spend(MOVE_COST),
                Ok(false) => break,
                Err(Halt::Wait(wait)) => {
                    env.agenda.wait(Waiter::Queue(key), wait);
                    is_done = false;
                    break;
                }
                Err(Halt::Failed(_)) => {
                    log::error!("{:?} has a message that cannot be read", queues[key].describe());
                    queues.retry_read_later(key, Some(chore), &mut env.timers);
                }
            }
            self.store().end_batch_if_large();
        }
        self.end_step();
        is_done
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

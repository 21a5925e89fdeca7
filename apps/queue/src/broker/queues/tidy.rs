//! Freeing the buffers and tracks that a queue no longer needs. That is done a little later, as a busy
//! queue is empty at the end of many turns and would only have to set them up again.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Queues;
use crate::broker::env::{Alarm, Env, Timers};
use crate::model::QueueKey;

const DELAY: Duration = Duration::from_millis(100);

/// The queues that have changed since they were tidied, with when each is due.
#[derive(Default)]
pub(super) struct Untidy {
    queues: VecDeque<(Instant, QueueKey)>,
    timer: Option<Instant>,
}

impl Untidy {
    #[cold]
    fn add(&mut self, key: QueueKey, timers: &mut Timers) {
        let due = timers.now() + DELAY;
        self.queues.push_back((due, key));
        timers.ring_by(Alarm::Tidy, &mut self.timer, due);
    }

    /// `is_listed` is the queue's own flag.
    #[inline]
    pub fn note(&mut self, key: QueueKey, is_listed: &mut bool, timers: &mut Timers) {
        if !std::mem::replace(is_listed, true) {
            self.add(key, timers);
        }
    }
}

impl Queues {
    #[inline]
    pub fn tidy_later(&mut self, key: QueueKey, timers: &mut Timers) {
        self.untidy.note(key, &mut self.slots[key].is_untidy, timers);
    }

    /// When the timer has rung. Those that are nearly due go too, which spares the timer.
    pub fn tidy(&mut self, env: &mut Env) {
        let (Untidy { queues, timer }, soon) = (&mut self.untidy, env.timers.now() + DELAY / 2);
        while env.effort.check().is_ok()
            && let Some((_, key)) = queues.pop_front_if(|(due, _)| *due <= soon)
        {
            let Some(queue) = self.slots.get_mut(key) else { continue };
            queue.is_untidy = false;
            queue.waitlist.tidy();
            let tracks = queue.backlog.tidy(&mut env.batch);
            env.effort.spend(2 * tracks);
        }
        *timer = None;
        match queues.front() {
            // Not this turn, even if it is overdue.
            Some(&(due, _)) => {
                let next = due.max(env.timers.now() + Duration::from_nanos(1));
                env.timers.ring_by(Alarm::Tidy, timer, next)
            }
            None => queues.shrink_to_fit(),
        }
    }
}

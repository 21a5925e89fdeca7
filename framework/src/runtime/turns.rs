//! A business thread's loop: inbox, then run queue, then reactor, in turns.

use super::wait::BUDGET;
use super::worker::{Message, Worker};
use crate::event::{BATCH_EVENTS_MAX, Completion, Inbox, Key, Reactor, Readiness, Spinner};

/// In a crowd, the next batch is asked for with this many runs left, so that it comes in time.
const RUNS_AHEAD: usize = 8;

/// A burst of spawns is started in parts, so that timers and sockets are served meanwhile.
const NEWBORNS_AT_ONCE: usize = 128;
/// How many of other threads' coroutines one turn starts.
const HELP_PER_TURN: usize = 8;

pub(super) struct Turns<'a> {
    worker: &'a Worker,
    inbox: &'a Inbox<Message>,
    reactor: Reactor,
    spinner: Spinner,
    batch: Vec<Readiness>,
    fired_timers: Vec<Key>,
    /// The last sleep was ended by a message, so the next one may be too, and soon.
    expects_message: bool,
    /// Other threads may still have coroutines that have waited too long to start.
    is_helping: bool,
}

impl<'a> Turns<'a> {
    pub fn new(worker: &'a Worker, inbox: &'a Inbox<Message>, reactor: Reactor) -> Self {
        Turns {
            worker,
            inbox,
            reactor,
            spinner: Spinner::new(),
            batch: Vec::new(),
            fired_timers: Vec::new(),
            expects_message: false,
            is_helping: false,
        }
    }

    pub fn take_all(mut self) {
        while self.take_messages() {
            self.fire_timers();
            self.worker.tasks.wake_now();
            self.run_coroutines();
            self.help_others();
            self.worker.tasks.wake_now();
            if self.worker.runnable() == 0 && self.worker.newborns() == 0 && !self.is_helping {
                self.wait_for_work();
            } else if self.worker.is_check_due() || self.worker.has_yielders() || self.is_helping {
                self.check_sockets();
            }
        }
    }

    /// Returns false when the thread is to exit.
    fn take_messages(&mut self) -> bool {
        for message in self.inbox.drain() {
            match message {
                Message::Completion(Completion::TimerFired(key)) => self.fired_timers.push(key),
                Message::Completion(Completion::Ready(batch)) => {
                    self.reactor.note_batch_from_thread();
                    self.worker.watched.announce(&batch);
                }
                Message::Overdue => self.is_helping = true,
                Message::Exit => return false,
                message => self.worker.take_message(message),
            }
        }
        true
    }

    fn help_others(&mut self) {
        if self.is_helping {
            let worker = self.worker;
            let overdue = worker.shared.placer.take_overdue(worker.index).take(HELP_PER_TURN);
            let started = overdue.map(|newborn| self.run(worker.adopt_sent(newborn))).count();
            self.is_helping = started == HELP_PER_TURN;
        }
    }

    /// Input goes first. After a pause of the process, what came in time must beat the timeouts.
    fn fire_timers(&mut self) {
        if !self.fired_timers.is_empty() && !self.reactor.is_lent() {
            while self.check_sockets() == BATCH_EVENTS_MAX {}
            self.worker.tasks.wake_now();
            self.fired_timers.drain(..).for_each(|key| self.worker.timer_fired(key));
        }
    }

    /// Coroutines woken during the turn wait for the next, so nothing starves the inbox. Children
    /// do not: each starts as soon as its parent parks, while their data is in the cache.
    fn run_coroutines(&mut self) {
        let turn = self.worker.runnable();
        self.start_newborns(turn.max(NEWBORNS_AT_ONCE));
        for left in (0..turn).rev() {
            if left == RUNS_AHEAD {
                self.reactor.ask_ahead_in_a_crowd();
            }
            let older = self.worker.newborns();
            self.run(Some(self.worker.dequeue(0)));
            self.start_newborns(self.worker.newborns().saturating_sub(older).min(NEWBORNS_AT_ONCE));
        }
    }

    #[inline]
    fn start_newborns(&mut self, most: usize) {
        for _ in 0..self.worker.newborns().min(most) {
            self.run(self.worker.adopt_newborn());
        }
    }

    fn run(&mut self, coroutine: Option<Key>) {
        if let Some(key) = coroutine {
            self.worker.resume(key, BUDGET);
        }
    }

    /// Returns how many were ready.
    fn check_sockets(&mut self) -> usize {
        if !self.worker.watched.is_empty() {
            self.reactor.check(&mut self.batch);
        }
        let ready = self.batch.len();
        self.announce_batch();
        ready
    }

    fn wait_for_work(&mut self) {
        let (worker, inbox) = (self.worker, self.inbox);
        let has_message = || !inbox.is_empty();
        if has_message() || (self.expects_message && self.spinner.spin_until(has_message)) {
            if self.worker.is_check_due() {
                self.check_sockets();
            }
            return;
        }
        let has_looked =
            worker.shared.placer.rest(worker.index, || match worker.watched.is_empty() {
                false => self.reactor.wait(inbox, &mut self.batch),
                true => inbox.park_if_empty(None),
            });
        self.expects_message = self.batch.is_empty();
        if has_looked {
            self.announce_batch();
        }
    }

    fn announce_batch(&mut self) {
        self.worker.note_check();
        self.worker.watched.announce(&self.batch);
        self.batch.clear();
    }
}

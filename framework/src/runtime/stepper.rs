//! A business thread without an event layer, which the simulator drives one resumption at a time.
//!
//! Coroutines belong to numbered groups, one for each simulated host, and a group can be crashed.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::lifecycle::Shared;
use super::worker::{Message, Worker};
use super::{WaitError, carrier, now, park, shield, wait};
use crate::event::{Inbox, Key};

/// The payload that unwinds a crashed coroutine. Nobody outside can name it.
pub(super) struct Crashed;

/// What a simulated worker has in place of the timer thread, and what it notes for the simulator.
#[derive(Default)]
pub(super) struct Simulation {
    timers: RefCell<BTreeSet<(Instant, u64)>>,
    /// Groups whose coroutines are unwinding. The stepper ends that, as whoever began it may crash too.
    crashing: RefCell<BTreeSet<usize>>,
    /// Groups that stand still, each with its coroutines that could run otherwise.
    paused: RefCell<BTreeMap<usize, Vec<Key>>>,
    is_ending: Cell<bool>,
    first_panic: Cell<Option<String>>,
}

impl Simulation {
    pub fn move_timer(&self, key: Key, from: Option<Instant>, to: Option<Instant>) {
        let mut timers = self.timers.borrow_mut();
        from.map(|due| timers.remove(&(due, key.to_bits())));
        timers.extend(to.map(|due| (due, key.to_bits())));
    }

    pub fn is_crashing(&self, group: usize) -> bool {
        self.is_ending.get() || self.crashing.borrow().contains(&group)
    }

    pub fn note_panic(&self, report: String) {
        self.first_panic.set(self.first_panic.take().or(Some(report)));
    }
}

pub(crate) struct Stepper<'a> {
    worker: &'a Worker,
    simulation: &'a Simulation,
    inbox: &'a Inbox<Message>,
}

impl Stepper<'_> {
    /// Makes the calling thread a simulated business thread, for the rest of its life. `drive` has to
    /// end with [`crash_all`](Self::crash_all).
    pub fn run<R>(drive: impl FnOnce(&Stepper<'_>) -> R) -> R {
        carrier::prepare_process(None).expect("the default stack size fits any process");
        wait::set_virtual_time(Instant::now());
        let inbox = Inbox::new();
        let shared = Arc::new(Shared::new(vec![inbox.mailbox().clone()], None));
        Worker::new(shared, 0, None).occupy_thread(|worker| {
            let simulation = worker.simulation().expect("it has no reactor");
            drive(&Stepper { worker, simulation, inbox: &inbox })
        })
    }

    /// How many coroutines could run now.
    pub fn runnable(&self) -> usize {
        self.inbox.drain().for_each(|message| self.worker.take_message(message));
        self.worker.tasks.wake_now();
        for _ in 0..self.worker.newborns() {
            self.worker.adopt_newborn().inspect(|&key| self.worker.schedule(key));
        }
        let has_members = |group: &usize| self.worker.controls().iter().any(|c| c.group == *group);
        self.simulation.crashing.borrow_mut().retain(has_members);
        self.worker.runnable()
    }

    /// Runs one of them until it parks, or has made `budget` calls that could have. Returns a number
    /// that identifies it.
    pub fn resume(&self, choice: usize, budget: u32) -> u64 {
        let key = self.worker.dequeue(choice);
        let mut paused = self.simulation.paused.borrow_mut();
        match self.worker.group_of(key).and_then(|group| paused.get_mut(&group)) {
            Some(held) => held.push(key),
            None => {
                drop(paused);
                self.worker.resume(key, budget);
            }
        }
        key.to_bits()
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.simulation.timers.borrow().first().map(|timer| timer.0)
    }

    pub fn set_time(&self, time: Instant) {
        wait::set_virtual_time(time.max(now()));
        while self.next_timer().is_some_and(|due| due <= time) {
            let (_, key) = self.simulation.timers.borrow_mut().pop_first().expect("it is due");
            self.worker.timer_fired(Key::from_bits(key));
        }
    }

    pub fn take_panic(&self) -> Option<String> {
        self.simulation.first_panic.take()
    }

    /// Each coroutine's group, and what it waits for.
    pub fn describe_all(&self) -> Vec<(usize, String)> {
        self.worker.describe_all()
    }

    pub fn crash_all(&self) {
        self.simulation.is_ending.set(true);
        self.simulation
            .paused
            .take()
            .into_values()
            .flatten()
            .for_each(|key| self.worker.requeue(key));
        self.worker.controls().iter().for_each(|control| control.crash());
        while self.runnable() > 0 {
            self.resume(0, u32::MAX);
        }
    }
}

/// The calling coroutine's group, and whether the coroutine has crashed.
pub(crate) fn current_group() -> Option<(usize, bool)> {
    Worker::with_running(|_, running| (running.control().group, running.control().is_crashed()))
}

/// Unwinds every coroutine of `group`, and parks until they are gone. A scope's parent catches the
/// unwinding and waits for its children, so nothing that they borrow ends before they do.
pub(crate) fn crash_group(group: usize) {
    pause_group(group, false);
    with_simulation(|worker, simulation| {
        simulation.crashing.borrow_mut().insert(group);
        let members = worker.controls().into_iter().filter(|control| control.group == group);
        members.for_each(|control| control.crash());
    });
    let is_crashing = || with_simulation(|_, simulation| simulation.is_crashing(group));
    while is_crashing() && spend_time(Duration::from_micros(10)).is_ok() {}
}

/// Stops running the coroutines of `group`, or goes on.
pub(crate) fn pause_group(group: usize, is_paused: bool) {
    with_simulation(|worker, simulation| {
        let mut paused = simulation.paused.borrow_mut();
        if !is_paused {
            paused.remove(&group).into_iter().flatten().for_each(|key| worker.requeue(key));
        } else if !simulation.is_crashing(group) {
            paused.entry(group).or_default();
        }
    });
}

/// Parks for a stretch of virtual time that stands for work, so neither cancellation nor a deadline
/// cuts it short.
pub(crate) fn spend_time(duration: Duration) -> Result<(), WaitError> {
    let until = now() + duration;
    shield(|| {
        while now() < until {
            park(Some(until))?;
        }
        Ok(())
    })
}

fn with_simulation<R>(action: impl FnOnce(&Worker, &Simulation) -> R) -> R {
    let result =
        Worker::with(|worker| worker.simulation().map(|simulation| action(worker, simulation)));
    result.flatten().expect("this works only within a simulation")
}

//! A business thread: inbox, then run queue, then reactor, in turns.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Instant;

use super::carrier::{Carrier, Job, StackClaim};
use super::control::Control;
use super::dump::{CoroutineInfo, CoroutineState};
use super::lifecycle::Shared;
use super::scope::Membership;
use super::source::SourceState;
use super::stepper::Simulation;
use super::table::Table;
use super::wait;
use crate::event::{Completion, Inbox, Key, Mailbox, Reactor, Readiness};

/// Idle stacks that a thread keeps warm. Others give their pages back.
const IDLE_CARRIERS_MAX: usize = 128;
/// While coroutines keep waking each other, sockets are still looked at this often.
const RESUMES_PER_CHECK: usize = 32;

pub(super) enum Message {
    Completion(Completion),
    Spawn(Box<NewCoroutine<Box<dyn FnOnce() + Send>>>),
    SourceClosed(Key),
    /// There are requests in `Shared::dump_requests`.
    Dump,
    /// Cancel every coroutine, present and future.
    Stop,
    /// The last coroutine of a stopping runtime has ended.
    Exit,
}

impl From<Completion> for Message {
    fn from(completion: Completion) -> Self {
        Message::Completion(completion)
    }
}

pub(super) struct NewCoroutine<J> {
    pub job: J,
    pub control: Arc<Control>,
    pub claim: StackClaim,
    pub deadline: Option<Instant>,
    pub membership: Option<Membership>,
}

struct Coroutine {
    control: Arc<Control>,
    carrier: Carrier,
    queued: bool,
    /// The deadline that its one timer is set for.
    timer: Option<Instant>,
    /// What it inherited, for its first run.
    deadline: Option<Instant>,
    /// Dropped only after the job has returned, which is what lets a scope end.
    _membership: Option<Membership>,
}

impl Coroutine {
    /// For one that is not running.
    fn state(&self) -> CoroutineState {
        let wait = self.carrier.last_wait().get().filter(|_| !self.queued);
        wait.map_or(CoroutineState::Ready, CoroutineState::waiting)
    }
}

pub(super) struct Running {
    pub key: Key,
    pub control: Arc<Control>,
    pub carrier: Carrier,
}

enum Events {
    Real(RefCell<Reactor>),
    Simulated(Simulation),
}

/// No `RefCell` here but `running` stays borrowed while user code runs, and none by a suspended coroutine.
pub(super) struct Worker {
    pub shared: Arc<Shared>,
    pub index: usize,
    events: Events,
    coroutines: RefCell<Table<Coroutine>>,
    sources: RefCell<Table<Arc<SourceState>>>,
    run_queue: RefCell<VecDeque<Key>>,
    running: RefCell<Option<Running>>,
    newcomers: RefCell<VecDeque<NewCoroutine<Job>>>,
    idle_carriers: RefCell<Vec<Carrier>>,
    resumes_since_check: Cell<usize>,
    stopping: Cell<bool>,
}

thread_local! {
    static WORKER: OnceCell<Worker> = const { OnceCell::new() };
}

impl Worker {
    /// Without a reactor, the worker is simulated.
    pub fn new(shared: Arc<Shared>, index: usize, reactor: Option<Reactor>) -> Worker {
        Worker {
            shared,
            index,
            events: match reactor {
                Some(reactor) => Events::Real(RefCell::new(reactor)),
                None => Events::Simulated(Simulation::default()),
            },
            coroutines: RefCell::new(Table::new()),
            sources: RefCell::new(Table::new()),
            run_queue: RefCell::default(),
            running: RefCell::default(),
            newcomers: RefCell::default(),
            idle_carriers: RefCell::default(),
            resumes_since_check: Cell::new(0),
            stopping: Cell::new(false),
        }
    }

    /// Makes the calling thread this business thread. No coroutine may be left when `work` returns.
    pub fn occupy_thread<R>(self, work: impl FnOnce(&Worker) -> R) -> R {
        WORKER.with(|cell| {
            let worker = cell.get_or_init(|| self);
            let result = work(worker);
            worker.idle_carriers.take().into_iter().for_each(Carrier::retire);
            worker.sources.replace(Table::new()).values().for_each(|source| source.orphan());
            result
        })
    }

    /// `None` on an ordinary thread.
    #[inline]
    pub fn with<R>(action: impl FnOnce(&Worker) -> R) -> Option<R> {
        WORKER.try_with(|cell| cell.get().map(action)).ok().flatten()
    }

    /// `None` outside a coroutine. `action` must not suspend.
    #[inline]
    pub fn with_running<R>(action: impl FnOnce(&Worker, &Running) -> R) -> Option<R> {
        Worker::with(|worker| {
            worker.running.borrow().as_ref().map(|running| action(worker, running))
        })?
    }

    pub fn mailbox(&self) -> &Arc<Mailbox<Message>> {
        &self.shared.mailboxes[self.index]
    }

    pub fn owns(&self, mailbox: &Arc<Mailbox<Message>>) -> bool {
        Arc::ptr_eq(self.mailbox(), mailbox)
    }

    pub fn simulation(&self) -> Option<&Simulation> {
        match &self.events {
            Events::Simulated(simulation) => Some(simulation),
            Events::Real(_) => None,
        }
    }

    fn reactor(&self) -> &RefCell<Reactor> {
        match &self.events {
            Events::Real(reactor) => reactor,
            Events::Simulated(_) => panic!("a real socket cannot be used in a simulation"),
        }
    }

    /// Returns false when the thread is to exit.
    pub fn take_messages(&self, inbox: &Inbox<Message>) -> bool {
        for message in inbox.drain() {
            match message {
                Message::Completion(completion) => self.complete(completion),
                Message::Spawn(new) => {
                    let NewCoroutine { job, control, claim, deadline, membership } = *new;
                    self.adopt(NewCoroutine { job, control, claim, deadline, membership });
                }
                Message::SourceClosed(key) => self.forget_source(key),
                Message::Dump => {
                    let requests =
                        std::mem::take(&mut *self.shared.dump_requests[self.index].lock());
                    for request in requests.iter().filter(|request| !request.is_closed()) {
                        let _ = request.try_send(self.list());
                    }
                }
                Message::Stop => {
                    self.stopping.set(true);
                    self.controls().iter().for_each(|control| control.cancel());
                }
                Message::Exit => return false,
            }
        }
        true
    }

    pub fn take_turns(&self, inbox: &Inbox<Message>) {
        let mut batch = Vec::new();
        while self.take_messages(inbox) {
            // Coroutines woken during the turn wait for the next, so nothing starves the inbox.
            let turn = self.runnable();
            for _ in 0..turn {
                self.resume_chosen(0, wait::BUDGET);
            }
            self.adopt_newcomers();

            let resumes = self.resumes_since_check.get() + turn;
            let mut reactor = self.reactor().borrow_mut();
            let mut checked = self.run_queue.borrow().is_empty() && reactor.wait(inbox, &mut batch);
            if !checked && resumes >= RESUMES_PER_CHECK {
                reactor.check(&mut batch);
                checked = true;
            }
            drop(reactor);
            self.resumes_since_check.set(if checked { 0 } else { resumes });
            self.announce(&batch);
            batch.clear();
        }
    }

    fn complete(&self, completion: Completion) {
        match completion {
            Completion::Woken(key) => self.schedule(key),
            Completion::TimerFired(key) => self.timer_fired(key),
            Completion::Ready(batch) => self.announce(&batch),
        }
    }

    pub fn timer_fired(&self, key: Key) {
        if let Some(coroutine) = self.coroutines.borrow_mut().get_mut(key) {
            coroutine.timer = None;
        }
        self.schedule(key);
    }

    fn announce(&self, batch: &[Readiness]) {
        let mut sources = self.sources.borrow_mut();
        for readiness in batch {
            if let Some(source) = sources.get_mut(readiness.source) {
                source.announce(readiness);
            }
        }
    }

    /// Takes a coroutine from one of this thread's own. It gets its stack from the loop, as may
    /// must not be entered from within a coroutine.
    pub fn accept_local(&self, new: NewCoroutine<Job>) {
        self.newcomers.borrow_mut().push_back(new);
    }

    pub fn adopt_newcomers(&self) {
        let next = || self.newcomers.borrow_mut().pop_front();
        while let Some(new) = next() {
            self.adopt(new);
        }
    }

    /// Gives a new coroutine a stack and a place in the run queue.
    fn adopt(&self, new: NewCoroutine<Job>) {
        let NewCoroutine { job, control, claim, deadline, membership } = new;
        let idle = self.idle_carriers.borrow_mut().pop();
        let carrier = match idle.map_or_else(|| Carrier::start(claim), Ok) {
            Ok(carrier) => carrier,
            Err(error) => {
                log::error!("{} cannot start: {error}", control.describe());
                let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(job)));
                drop(membership);
                return self.shared.coroutine_ended();
            }
        };
        carrier.load(job);
        let key = self.coroutines.borrow_mut().insert(Coroutine {
            control: control.clone(),
            carrier,
            queued: false,
            timer: None,
            deadline,
            _membership: membership,
        });
        control.set_key(key);
        self.shared.pulses[self.index].set_occupant(key.slot, Some(control.clone()));
        self.schedule(key);
        if self.stopping.get() {
            control.cancel();
        }
        if self.simulation().is_some_and(|simulation| simulation.is_crashing(control.group)) {
            control.crash();
        }
    }

    pub fn schedule(&self, key: Key) {
        if let Some(coroutine) = self.coroutines.borrow_mut().get_mut(key)
            && !std::mem::replace(&mut coroutine.queued, true)
        {
            self.run_queue.borrow_mut().push_back(key);
        }
    }

    /// Schedules a coroutine that could go on, behind everything that is ready, sockets included.
    pub fn schedule_after_others(&self, key: Key) {
        self.resumes_since_check.set(RESUMES_PER_CHECK);
        self.schedule(key);
    }

    pub fn runnable(&self) -> usize {
        self.run_queue.borrow().len()
    }

    /// Runs the coroutine at place `choice` in the run queue.
    #[inline]
    pub fn resume_chosen(&self, choice: usize, budget: u32) -> Key {
        let key = self.run_queue.borrow_mut().swap_remove_front(choice).expect("it is runnable");
        let (control, carrier) = {
            let mut coroutines = self.coroutines.borrow_mut();
            let next = self.run_queue.borrow().front().and_then(|&next| coroutines.get_mut(next));
            next.inspect(|next| next.carrier.prefetch());
            let Some(coroutine) = coroutines.get_mut(key) else { return key };
            coroutine.queued = false;
            wait::enter_coroutine(coroutine.deadline, budget, coroutine.control.is_crashed());
            (coroutine.control.clone(), coroutine.carrier.clone())
        };
        control.about_to_run();
        self.running.replace(Some(Running { key, control, carrier }));
        let pulse = &self.shared.pulses[self.index];
        pulse.enter(key.slot);
        self.shared.watchdog.rouse();
        let ended =
            self.running.borrow().as_ref().is_some_and(|it| it.carrier.resume(it.control.name()));
        pulse.leave();
        let Running { carrier, .. } = self.running.take().expect("only this function changes it");
        wait::leave_coroutine();
        if ended {
            pulse.set_occupant(key.slot, None);
            let coroutine = self.coroutines.borrow_mut().remove(key);
            if let Some(simulation) = self.simulation() {
                simulation.move_timer(key, coroutine.as_ref().and_then(|ended| ended.timer), None);
            }
            drop(coroutine);
            self.shelve(carrier);
            self.shared.coroutine_ended();
        }
        key
    }

    fn shelve(&self, carrier: Carrier) {
        let mut idle = self.idle_carriers.borrow_mut();
        if idle.len() < IDLE_CARRIERS_MAX { idle.push(carrier) } else { carrier.retire() }
    }

    pub fn controls(&self) -> Vec<Arc<Control>> {
        self.coroutines.borrow().values().map(|coroutine| coroutine.control.clone()).collect()
    }

    pub fn list(&self) -> Vec<CoroutineInfo> {
        let running = self.running.borrow();
        let describe = |coroutine: &Coroutine| {
            let state = match &*running {
                Some(running) if Arc::ptr_eq(&running.control, &coroutine.control) => {
                    CoroutineState::Running
                }
                _ => coroutine.state(),
            };
            CoroutineInfo::new(self.index, &coroutine.control, state)
        };
        self.coroutines.borrow().values().map(describe).collect()
    }

    /// Each coroutine's group, and its name and state in words.
    pub fn describe_all(&self) -> Vec<(usize, String)> {
        let describe = |coroutine: &Coroutine| {
            let state = coroutine.state();
            (coroutine.control.group, format!("{} {state}", coroutine.control.describe()))
        };
        self.coroutines.borrow().values().map(describe).collect()
    }

    /// A timer that is set earlier is left alone: the coroutine wakes for nothing once, rather
    /// than talk to the timer thread on every request.
    pub fn wake_by(&self, key: Key, deadline: Instant) {
        if let Some(coroutine) = self.coroutines.borrow_mut().get_mut(key)
            && coroutine.timer.is_none_or(|set_for| deadline < set_for)
        {
            let replaced = coroutine.timer.replace(deadline);
            if let Some(services) = &self.shared.services {
                services.timers.arm(self.index, key, deadline);
            } else if let Some(simulation) = self.simulation() {
                simulation.move_timer(key, replaced, Some(deadline));
            }
        }
    }

    pub fn watch_source(&self, descriptor: RawFd, state: Arc<SourceState>) -> io::Result<Key> {
        let key = self.sources.borrow_mut().insert(state);
        self.reactor().borrow().watch(descriptor, key).inspect_err(|_| self.forget_source(key))?;
        Ok(key)
    }

    pub fn forget_source(&self, key: Key) {
        self.sources.borrow_mut().remove(key);
    }
}

//! What a business thread owns: its coroutines, their run queue and the sockets that it watches.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Instant;
use std::{io, mem, task};

use super::alarm::Alarms;
use super::carrier::{Carrier, Job, Shelf, StackClaim};
use super::context::Parked;
use super::control::Control;
use super::dump::{CoroutineInfo, CoroutineState};
use super::join::contain_panic;
use super::lifecycle::Shared;
use super::placement::{Meter, Newborn, Parent, Placer, SendJob, Sites, Traits};
use super::scope::Membership;
use super::source::SourceState;
use super::stepper::Simulation;
use super::table::Table;
use super::wait;
use crate::event::{Completion, Key, Mailbox, Readiness, Watcher};

pub(super) enum Message {
    Completion(Completion),
    /// The thread's nursery is no longer empty.
    Newborn,
    /// Other threads' nurseries hold coroutines that this one may take.
    Overdue,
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

struct Coroutine {
    /// In `Worker::running` while it runs.
    control: Option<Arc<Control>>,
    carrier: Carrier,
    queued: bool,
    /// It is queued by its own choice, with more to compute.
    has_yielded: bool,
    /// It has accepted a connection since it last spawned.
    has_accepted: bool,
    /// The deadline that its one timer is set for.
    timer: Option<Instant>,
    context: Parked,
    traits: Traits,
    /// Dropped only after the job has returned, which is what lets a scope end.
    membership: Option<Membership>,
    _claim: StackClaim,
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
    Real(Watcher),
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
    /// How many in the run queue have yielded.
    yielders: Cell<usize>,
    /// From `spawn_local`. They get their stacks from the loop, as may must not be entered from
    /// within a coroutine.
    kept: RefCell<VecDeque<Newborn<Job>>>,
    shelf: RefCell<Shelf>,
    sites: RefCell<Sites>,
    /// Wakers of futures. They run other people's code, so they wait until no lock is held.
    woken_tasks: RefCell<Vec<task::Waker>>,
    alarms: Arc<Alarms>,
    alarms_timer: Cell<Option<Instant>>,
    stopping: Cell<bool>,
}

thread_local! {
    static WORKER: OnceCell<Worker> = const { OnceCell::new() };
}

/// The number of the caller's business thread.
pub(crate) fn thread_index() -> Option<usize> {
    Worker::with(|worker| worker.index)
}

impl Worker {
    /// Without a reactor to watch its sockets, the worker is simulated.
    pub fn new(shared: Arc<Shared>, index: usize, watcher: Option<Watcher>) -> Worker {
        Worker {
            shelf: RefCell::new(Shelf::for_one_of(shared.mailboxes.len())),
            shared,
            index,
            events: watcher.map_or_else(|| Events::Simulated(Simulation::default()), Events::Real),
            coroutines: RefCell::new(Table::new()),
            sources: RefCell::new(Table::new()),
            run_queue: RefCell::default(),
            running: RefCell::default(),
            yielders: Cell::new(0),
            kept: RefCell::default(),
            sites: RefCell::default(),
            woken_tasks: RefCell::default(),
            alarms: Arc::default(),
            alarms_timer: Cell::new(None),
            stopping: Cell::new(false),
        }
    }

    /// Makes the calling thread this business thread. No coroutine may be left when `work` returns.
    pub fn occupy_thread<R>(self, work: impl FnOnce(&Worker) -> R) -> R {
        WORKER.with(|cell| {
            let worker = cell.get_or_init(|| self);
            let result = work(worker);
            drop(worker.shelf.take());
            // What other runtimes still wait for has to find itself another thread.
            worker.sources.replace(Table::new()).values().for_each(|source| source.orphan());
            worker.woken_tasks.borrow_mut().extend(worker.alarms.take_all());
            worker.wake_tasks();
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

    pub fn take_message(&self, message: Message) {
        match message {
            Message::Completion(Completion::Woken(key)) => self.schedule(key),
            Message::Completion(Completion::TimerFired(key)) => self.timer_fired(key),
            Message::Completion(Completion::Ready(batch)) => self.announce(&batch),
            Message::SourceClosed(key) => self.forget_source(key),
            Message::Dump => {
                let requests = mem::take(&mut *self.shared.dump_requests[self.index].lock());
                for request in requests.iter().filter(|request| !request.is_closed()) {
                    let _ = request.try_send(self.list());
                }
            }
            Message::Stop => {
                self.stopping.set(true);
                self.controls().iter().for_each(|control| control.cancel());
            }
            // These are for the loop.
            Message::Newborn | Message::Overdue | Message::Exit => {}
        }
    }

    // Starting coroutines

    /// Describes the caller to `place`, if it is a coroutine of `shared`.
    #[inline]
    pub fn as_parent_in(shared: &Shared, place: impl FnOnce(Option<Parent<'_>>)) {
        let mut place = Some(place);
        Worker::with_running(|worker, &Running { key, .. }| {
            if let Some(place) = place.take_if(|_| std::ptr::eq(&*worker.shared, shared)) {
                let take_note = |parent: &mut Coroutine| mem::take(&mut parent.has_accepted);
                let has_accepted =
                    worker.coroutines.borrow_mut().get_mut(key).is_some_and(take_note);
                let sites = &mut worker.sites.borrow_mut();
                place(Some(Parent { thread: worker.index, key, has_accepted, sites }));
            }
        });
        if let Some(place) = place {
            place(None);
        }
    }

    pub fn note_accept(&self, key: Key) {
        if let Some(coroutine) = self.coroutines.borrow_mut().get_mut(key) {
            coroutine.has_accepted = true;
        }
    }

    pub fn keep(&self, newborn: Newborn<Job>) {
        self.kept.borrow_mut().push_back(newborn);
    }

    /// How many coroutines wait for this thread to start them.
    #[inline]
    pub fn newborns(&self) -> usize {
        self.kept.borrow().len() + self.shared.placer.waiting_at(self.index)
    }

    /// Adopts one of them, unless it has gone to another thread.
    #[inline]
    pub fn adopt_newborn(&self) -> Option<Key> {
        let kept = self.kept.borrow_mut().pop_front();
        match kept {
            Some(newborn) => self.adopt(newborn),
            None => {
                self.adopt_sent(Placer::take_own(&self.shared, self.index, self.has_yielders())?)
            }
        }
    }

    #[inline]
    pub fn adopt_sent(&self, newborn: Newborn<SendJob>) -> Option<Key> {
        let Newborn { job, control, claim, membership, traits } = newborn;
        self.adopt(Newborn { job, control, claim, membership, traits })
    }

    /// Gives a new coroutine a stack and a slot. The caller has to run or schedule it.
    #[inline]
    fn adopt(&self, newborn: Newborn<Job>) -> Option<Key> {
        let Newborn { job, control, claim, membership, traits } = newborn;
        let taken = self.shelf.borrow_mut().take();
        let carrier = match taken {
            Ok(carrier) => carrier,
            Err(error) => {
                contain_panic(|| log::error!("{} cannot start: {error}", control.describe()));
                contain_panic(|| drop(job));
                self.note_end(traits, membership);
                return None;
            }
        };
        if self.stopping.get() {
            control.cancel();
        }
        if self.simulation().is_some_and(|simulation| simulation.is_crashing(control.group)) {
            control.crash();
        }
        carrier.load(job);
        let key = self.coroutines.borrow_mut().insert(Coroutine {
            control: Some(control.clone()),
            carrier,
            queued: false,
            has_yielded: false,
            has_accepted: false,
            timer: None,
            context: Parked::default(),
            traits,
            membership,
            _claim: claim,
        });
        control.settle(self.mailbox().clone(), key);
        self.shared.pulses[self.index].set_occupant(key.slot, Some(control));
        Some(key)
    }

    // Running them

    #[inline]
    pub fn schedule(&self, key: Key) {
        if let Some(coroutine) = self.coroutines.borrow_mut().get_mut(key)
            && !mem::replace(&mut coroutine.queued, true)
        {
            self.run_queue.borrow_mut().push_back(key);
        }
    }

    /// Schedules a coroutine that could go on, behind everything that is ready, sockets included.
    pub fn schedule_after_others(&self, key: Key) {
        if let Some(coroutine) = self.coroutines.borrow_mut().get_mut(key) {
            coroutine.has_yielded = true;
            self.yielders.set(self.yielders.get() + 1);
        }
        self.schedule(key);
    }

    #[inline]
    pub fn has_yielders(&self) -> bool {
        self.yielders.get() > 0
    }

    #[inline]
    pub fn runnable(&self) -> usize {
        self.run_queue.borrow().len()
    }

    /// Takes the coroutine at place `choice` off the run queue.
    #[inline]
    pub fn dequeue(&self, choice: usize) -> Key {
        let mut run_queue = self.run_queue.borrow_mut();
        let key = run_queue.swap_remove_front(choice).expect("it is runnable");
        if let Some(&next) = run_queue.front() {
            self.coroutines.borrow_mut().get_mut(next).inspect(|next| next.carrier.prefetch());
        }
        key
    }

    /// Runs a coroutine until it parks, ends, or has made `budget` calls that could have parked.
    #[inline]
    pub fn resume(&self, key: Key, budget: u32) {
        let mut coroutines = self.coroutines.borrow_mut();
        let Some(coroutine) = coroutines.get_mut(key) else { return };
        coroutine.queued = false;
        if mem::take(&mut coroutine.has_yielded) {
            self.yielders.set(self.yielders.get() - 1);
        }
        let (control, carrier) =
            (coroutine.control.take().expect("it is parked"), coroutine.carrier);
        let context = mem::take(&mut coroutine.context);
        let started = coroutine.traits.meter.as_ref().and_then(Meter::start);
        drop(coroutines);

        context.restore();
        control.about_to_run();
        wait::enter_coroutine(budget, control.is_crashed());
        self.running.replace(Some(Running { key, control, carrier }));
        let pulse = &self.shared.pulses[self.index];
        pulse.enter(key.slot);
        self.shared.watchdog.rouse();
        let ended =
            self.running.borrow().as_ref().is_some_and(|it| it.carrier.resume(it.control.name()));
        pulse.leave();
        let control = self.running.take().map(|running| running.control);
        wait::leave_coroutine();
        let context = Parked::take_from_thread();

        if let Some(coroutine) = self.coroutines.borrow_mut().get_mut(key) {
            (coroutine.control, coroutine.context) = (control, context);
            if let (Some(started), Some(meter)) = (started, &mut coroutine.traits.meter) {
                meter.stop(started);
            }
        }
        if ended {
            self.bury(key);
        }
    }

    fn bury(&self, key: Key) {
        let ended = self.coroutines.borrow_mut().remove(key).expect("it has just run");
        self.shared.pulses[self.index].set_occupant(key.slot, None);
        if let Some(simulation) = self.simulation() {
            simulation.move_timer(key, ended.timer, None);
        }
        self.shelf.borrow_mut().put(ended.carrier);
        self.note_end(ended.traits, ended.membership);
    }

    fn note_end(&self, traits: Traits, membership: Option<Membership>) {
        self.shared.placer.note_end(self.index, traits);
        drop(membership);
        self.shared.coroutine_ended();
    }

    // Futures

    pub fn wake_task(waker: task::Waker) {
        let mut waker = Some(waker);
        Worker::with(|worker| worker.woken_tasks.borrow_mut().extend(waker.take()));
        waker.into_iter().for_each(task::Waker::wake);
    }

    #[inline]
    pub fn wake_tasks(&self) {
        while !self.woken_tasks.borrow().is_empty() {
            self.woken_tasks.take().into_iter().for_each(|waker| contain_panic(|| waker.wake()));
        }
    }

    // Timers

    /// A timer that is set earlier is left alone: the coroutine wakes for nothing once, rather
    /// than talk to the timer thread on every request.
    #[inline]
    pub fn wake_by(&self, key: Key, deadline: Instant) {
        if let Some(coroutine) = self.coroutines.borrow_mut().get_mut(key) {
            coroutine.timer = self.bring_forward(key, coroutine.timer, deadline);
        }
    }

    /// The thread's alarms, which will be looked at no later than `due`.
    pub fn alarms_due_by(&self, due: Instant) -> Arc<Alarms> {
        self.alarms_timer.set(self.bring_forward(Key::NONE, self.alarms_timer.get(), due));
        self.alarms.clone()
    }

    #[inline]
    fn bring_forward(&self, key: Key, set_for: Option<Instant>, due: Instant) -> Option<Instant> {
        if set_for.is_some_and(|set_for| set_for <= due) {
            return set_for;
        }
        if let Some(services) = &self.shared.services {
            services.timers.arm(self.index, key, due);
        } else if let Some(simulation) = self.simulation() {
            simulation.move_timer(key, set_for, Some(due));
        }
        Some(due)
    }

    pub fn timer_fired(&self, key: Key) {
        if key == Key::NONE {
            let (due, next) = self.alarms.take_due(wait::now());
            self.woken_tasks.borrow_mut().extend(due);
            self.alarms_timer.set(next.and_then(|next| self.bring_forward(key, None, next)));
        } else if let Some(coroutine) = self.coroutines.borrow_mut().get_mut(key) {
            coroutine.timer = None;
        }
        self.schedule(key);
    }

    // Sockets

    pub fn watch_source(
        &self,
        descriptor: RawFd,
        state: Arc<SourceState>,
    ) -> io::Result<(Watcher, Key)> {
        let Events::Real(watcher) = &self.events else {
            panic!("a real socket cannot be used in a simulation");
        };
        let key = self.sources.borrow_mut().insert(state);
        watcher.watch(descriptor, key).inspect_err(|_| self.forget_source(key))?;
        Ok((watcher.clone(), key))
    }

    pub fn forget_source(&self, key: Key) {
        // It may own a waker, which may own other sources.
        let forgotten = self.sources.borrow_mut().remove(key);
        drop(forgotten);
    }

    #[inline]
    pub fn has_sources(&self) -> bool {
        !self.sources.borrow().is_empty()
    }

    pub fn announce(&self, batch: &[Readiness]) {
        let mut sources = self.sources.borrow_mut();
        for readiness in batch {
            if let Some(source) = sources.get_mut(readiness.source) {
                source.announce(readiness);
            }
        }
    }

    // Reports

    /// Each coroutine that has started, and what it is doing.
    fn states(&self) -> Vec<(Arc<Control>, CoroutineState)> {
        let running = self.running.borrow();
        let describe = |coroutine: &Coroutine| match &coroutine.control {
            Some(control) => Some((control.clone(), coroutine.state())),
            None => Some((running.as_ref()?.control.clone(), CoroutineState::Running)),
        };
        self.coroutines.borrow().values().filter_map(describe).collect()
    }

    pub fn controls(&self) -> Vec<Arc<Control>> {
        let running = self.running.borrow().as_ref().map(|running| running.control.clone());
        let control_of = |coroutine: &Coroutine| coroutine.control.clone().or(running.clone());
        self.coroutines.borrow().values().filter_map(control_of).collect()
    }

    pub fn list(&self) -> Vec<CoroutineInfo> {
        let mut newborns = self.shared.placer.controls_waiting_at(self.index);
        newborns.extend(self.kept.borrow().iter().map(|newborn| newborn.control.clone()));
        let newborns = newborns.into_iter().map(|control| (control, CoroutineState::Ready));
        let all = self.states().into_iter().chain(newborns);
        all.map(|(control, state)| CoroutineInfo::new(self.index, &control, state)).collect()
    }

    /// Each coroutine's group, and its name and state in words.
    pub fn describe_all(&self) -> Vec<(usize, String)> {
        let all = self.states().into_iter();
        all.map(|(control, state)| (control.group, format!("{} {state}", control.describe())))
            .collect()
    }
}

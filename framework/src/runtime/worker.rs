//! What a business thread owns: its coroutines, from their start to their end, and their run queue.

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;
use std::{mem, thread};

use super::carrier::{Carrier, Job, Shelf, StackClaim};
use super::context::Parked;
use super::control::Control;
use super::dump::{CoroutineInfo, CoroutineState};
use super::join::{Promise, contain_panic};
use super::lifecycle::Shared;
use super::placement::{Meter, Newborn, Parent, Placer, SendJob, Sites, Traits};
use super::scope::Membership;
use super::stepper::Simulation;
use super::table::Table;
use super::tasks::Tasks;
use super::wait;
use super::watched::Watched;
use crate::event::{Completion, Key, Mailbox, Watcher};

/// While coroutines keep waking each other, sockets are still looked at this often.
const RUNS_PER_CHECK: usize = 32;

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
    carrier: Carrier,
    /// Other threads can wake it and list it. One that ends in its first run never needs that.
    is_settled: bool,
    queued: bool,
    /// It is queued by its own choice, with more to compute.
    has_yielded: bool,
    /// It has accepted a connection since it last spawned.
    has_accepted: bool,
    lasting_children: usize,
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

#[derive(Clone, Copy)]
pub(super) struct Running {
    pub key: Key,
    pub carrier: Carrier,
}

impl Running {
    #[inline]
    pub fn control(self) -> Ref<'static, Arc<Control>> {
        self.carrier.control()
    }
}

/// No `RefCell` here stays borrowed while a coroutine runs.
pub(super) struct Worker {
    pub shared: Arc<Shared>,
    pub index: usize,
    pub watched: Watched,
    pub tasks: Tasks,
    simulation: Option<Simulation>,
    coroutines: RefCell<Table<Coroutine>>,
    run_queue: RefCell<VecDeque<Key>>,
    running: Cell<Option<Running>>,
    runs_since_check: Cell<usize>,
    /// How many in the run queue have yielded.
    yielders: Cell<usize>,
    /// From `spawn_local`.
    kept: RefCell<VecDeque<Newborn<Job>>>,
    shelf: RefCell<Shelf>,
    sites: RefCell<Sites>,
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
            simulation: watcher.is_none().then(Simulation::default),
            watched: Watched::new(watcher),
            tasks: Tasks::default(),
            coroutines: RefCell::new(Table::new()),
            run_queue: RefCell::default(),
            running: Cell::new(None),
            runs_since_check: Cell::new(0),
            yielders: Cell::new(0),
            kept: RefCell::default(),
            sites: RefCell::default(),
            stopping: Cell::new(false),
        }
    }

    /// Makes the calling thread this business thread. No coroutine may be left when `work` returns.
    pub fn occupy_thread<R>(self, work: impl FnOnce(&Worker) -> R) -> R {
        WORKER.with(|cell| {
            let worker = cell.get_or_init(|| self);
            let result = work(worker);
            drop(worker.shelf.take());
            worker.watched.orphan_all();
            worker.tasks.wake_all_early();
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
    pub fn with_running<R>(action: impl FnOnce(&Worker, Running) -> R) -> Option<R> {
        Worker::with(|worker| worker.running.get().map(|running| action(worker, running)))?
    }

    pub fn mailbox(&self) -> &Arc<Mailbox<Message>> {
        &self.shared.mailboxes[self.index]
    }

    pub fn owns(&self, mailbox: &Arc<Mailbox<Message>>) -> bool {
        Arc::ptr_eq(self.mailbox(), mailbox)
    }

    pub fn simulation(&self) -> Option<&Simulation> {
        self.simulation.as_ref()
    }

    pub fn take_message(&self, message: Message) {
        match message {
            Message::Completion(Completion::Woken(key)) => self.schedule(key),
            Message::Completion(Completion::TimerFired(key)) => self.timer_fired(key),
            Message::SourceClosed(key) => self.watched.forget(key),
            Message::Dump => {
                let requests = mem::take(&mut *self.shared.dump_requests[self.index].lock());
                for mut request in requests.into_iter().filter(Promise::is_awaited) {
                    request.settle(Ok(self.list()));
                }
            }
            Message::Stop => {
                self.stopping.set(true);
                self.controls().iter().for_each(|control| control.cancel());
            }
            // These are for the loop.
            Message::Completion(Completion::Ready(_))
            | Message::Newborn
            | Message::Overdue
            | Message::Exit => {}
        }
    }

    // Starting coroutines

    /// Describes the caller to `place`, if it is a coroutine of `shared`.
    #[inline]
    pub fn as_parent_in(shared: &Shared, place: impl FnOnce(Option<Parent<'_>>)) {
        let mut place = Some(place);
        Worker::with_running(|worker, Running { key, .. }| {
            if let Some(place) = place.take_if(|_| std::ptr::eq(&*worker.shared, shared)) {
                let mut coroutines = worker.coroutines.borrow_mut();
                let parent = coroutines.get_mut(key).expect("it is running");
                place(Some(Parent {
                    thread: worker.index,
                    key,
                    has_accepted: mem::take(&mut parent.has_accepted),
                    lasting_children: &mut parent.lasting_children,
                    sites: &mut worker.sites.borrow_mut(),
                }));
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
        let is_named = control.origin().0.is_some();
        carrier.load(job, control);
        let key = self.coroutines.borrow_mut().insert(Coroutine {
            carrier,
            is_settled: false,
            queued: false,
            has_yielded: false,
            has_accepted: false,
            lasting_children: 0,
            timer: None,
            context: Parked::default(),
            traits,
            membership,
            _claim: claim,
        });
        // The watchdog has to be able to tell its name. A simulation may run others before it.
        if is_named || self.simulation().is_some() {
            self.settle(key);
        }
        Some(key)
    }

    fn settle(&self, key: Key) {
        let mut coroutines = self.coroutines.borrow_mut();
        let Some(coroutine) = coroutines.get_mut(key).filter(|it| !it.is_settled) else { return };
        coroutine.is_settled = true;
        let control = coroutine.carrier.control();
        drop(coroutines);
        self.shared.pulses[self.index].set_occupant(key.slot, Some(control.clone()));
        if control.settle(self.mailbox().clone(), key) {
            self.schedule(key);
        }
    }

    /// For a coroutine that is about to wait for its children. If the loop would only start them and
    /// come back, it starts them from where it is, which saves its own two switches.
    #[inline(always)]
    pub fn start_newborns_in_passing(&self, parent: Running) {
        let is_next = || self.newborns() > 0 && self.runnable() == 0 && !self.is_check_due();
        if is_next() && self.simulation().is_none() && !thread::panicking() {
            self.settle(parent.key);
            self.running.set(None);
            let context = Parked::take_from_thread();
            wait::set_aside(|| {
                while is_next() {
                    self.adopt_newborn().inspect(|&child| self.resume(child, wait::BUDGET));
                }
            });
            context.restore();
            self.running.set(Some(parent));
            self.shared.pulses[self.index].enter(parent.key.slot);
        }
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

    /// Whether the inbox and the sockets have been left alone for long enough.
    #[inline]
    pub fn is_check_due(&self) -> bool {
        self.runs_since_check.get() >= RUNS_PER_CHECK
    }

    pub fn note_check(&self) {
        self.runs_since_check.set(0);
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
        let mut coroutines = self.coroutines.borrow_mut();
        let mut carrier_at = |place| Some(coroutines.get_mut(*run_queue.get(place)?)?.carrier);
        carrier_at(0).inspect(|next| next.prefetch_rest());
        carrier_at(1).inspect(|after_next| after_next.prefetch_state());
        key
    }

    /// Undoes [`dequeue`](Self::dequeue).
    pub fn requeue(&self, key: Key) {
        self.run_queue.borrow_mut().push_back(key);
    }

    pub fn group_of(&self, key: Key) -> Option<usize> {
        self.coroutines.borrow_mut().get_mut(key).map(|it| it.carrier.control().group)
    }

    /// Runs a coroutine until it parks, ends, or has made `budget` calls that could have parked.
    #[inline]
    pub fn resume(&self, key: Key, budget: u32) {
        let mut coroutines = self.coroutines.borrow_mut();
        let Some(coroutine) = coroutines.get_mut(key) else { return };
        (coroutine.queued, coroutine.lasting_children) = (false, 0);
        if mem::take(&mut coroutine.has_yielded) {
            self.yielders.set(self.yielders.get() - 1);
        }
        let Coroutine { carrier, is_settled, .. } = *coroutine;
        let context = mem::take(&mut coroutine.context);
        let started = coroutine.traits.meter.as_mut().and_then(Meter::start);
        drop(coroutines);

        self.runs_since_check.set(self.runs_since_check.get() + 1);
        context.restore();
        let pulse = &self.shared.pulses[self.index];
        match is_settled {
            true => carrier.control().about_to_run(),
            false => pulse.introduce(carrier.control().origin().1),
        }
        wait::enter_coroutine(budget, carrier.control().is_crashed());
        self.running.set(Some(Running { key, carrier }));
        pulse.enter(key.slot);
        self.shared.watchdog.rouse();
        let has_ended = carrier.resume();
        pulse.leave();
        self.running.set(None);
        wait::leave_coroutine();
        let context = Parked::take_from_thread();

        if let Some(coroutine) = self.coroutines.borrow_mut().get_mut(key) {
            coroutine.context = context;
            if let (Some(started), Some(meter)) = (started, &mut coroutine.traits.meter) {
                meter.stop(started);
            }
        }
        if has_ended {
            self.bury(key);
        } else if !is_settled {
            self.settle(key);
        }
    }

    fn bury(&self, key: Key) {
        let ended = self.coroutines.borrow_mut().remove(key).expect("it has just run");
        if ended.is_settled {
            self.shared.pulses[self.index].set_occupant(key.slot, None);
        }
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

    // Timers

    /// A timer that is set earlier is left alone: the coroutine wakes for nothing once, rather
    /// than talk to the timer thread on every request.
    #[inline]
    pub fn wake_by(&self, key: Key, deadline: Instant) {
        if let Some(coroutine) = self.coroutines.borrow_mut().get_mut(key) {
            coroutine.timer = self.bring_forward(key, coroutine.timer, deadline);
        }
    }

    /// Sets the timer of `key` for `due`, unless it is `set_for` an earlier time. Returns its setting.
    #[inline]
    pub fn bring_forward(
        &self,
        key: Key,
        set_for: Option<Instant>,
        due: Instant,
    ) -> Option<Instant> {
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
            self.tasks.timer_fired(self);
        } else if let Some(coroutine) = self.coroutines.borrow_mut().get_mut(key) {
            coroutine.timer = None;
        }
        self.schedule(key);
    }

    // Reports

    /// Each coroutine that has started, and what it is doing.
    fn states(&self) -> Vec<(Arc<Control>, CoroutineState)> {
        let running = self.running.get().map(|running| Arc::as_ptr(&running.control()));
        let describe = |coroutine: &Coroutine| {
            let control = coroutine.carrier.control().clone();
            let is_running = running == Some(Arc::as_ptr(&control));
            (control, if is_running { CoroutineState::Running } else { coroutine.state() })
        };
        self.coroutines.borrow().values().map(describe).collect()
    }

    pub fn controls(&self) -> Vec<Arc<Control>> {
        self.coroutines.borrow().values().map(|it| it.carrier.control().clone()).collect()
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

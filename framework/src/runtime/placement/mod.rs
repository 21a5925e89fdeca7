//! Which thread a coroutine starts on. Once it has started it stays there.
//!
//! A child that shares its parent's thread is woken without the kernel, so that is where it goes
//! unless there is a sign that it should not:
//!
//! | Sign | It goes to |
//! |---|---|
//! | Its parent has just accepted a connection | The thread with the least [load](load) |
//! | Its parent has others from the same [line of code](sites), which are not known to be light | The next thread in turn |
//! | Its parent has just spawned two others that may last | The next thread, in pairs |
//! | Its thread is computing when its turn to start comes | A thread with time to spare |
//! | It has waited too long in its thread's [nursery](nursery) | Whichever thread the [lookout](lookout) calls |

mod load;
mod lookout;
mod nursery;
mod sites;

use std::io;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::carrier::StackClaim;
use super::control::Control;
use super::lifecycle::Shared;
use super::scope::Membership;
use super::worker::Message;
use crate::event::Key;
use load::Load;
use lookout::Lookout;
use nursery::{Nursery, Patience};
pub(super) use sites::{Meter, Sites};

/// A number below `range`. Successive counts give each equally often, but in no short cycle that a
/// pattern in the program could fall into step with. A count of 0 gives 0.
fn scatter(count: usize, range: usize) -> usize {
    const GOLDEN_RATIO: u32 = 0x9E37_79B9;
    ((count as u32).wrapping_mul(GOLDEN_RATIO) as usize * range) >> 32
}

pub(super) type SendJob = Box<dyn FnOnce() + Send>;

/// A coroutine that has not started.
pub(super) struct Newborn<J> {
    pub job: J,
    pub control: Arc<Control>,
    pub claim: StackClaim,
    pub membership: Option<Membership>,
    pub traits: Traits,
}

/// What placement knows about one coroutine.
#[derive(Default)]
pub(super) struct Traits {
    pub meter: Option<Meter>,
    is_connection: bool,
    /// How many more times a computing thread may pass it on.
    passes_left: u16,
}

impl Traits {
    /// It is one of several that were spread over the threads, and moving it would undo that.
    fn is_dealt(&self) -> bool {
        self.is_connection || self.meter.as_ref().is_some_and(Meter::has_living_siblings)
    }
}

/// The coroutine that spawns.
pub(super) struct Parent<'a> {
    pub thread: usize,
    pub key: Key,
    pub has_accepted: bool,
    /// Those of this run, each the first from a line whose coroutines are not known to end.
    pub lasting_children: &'a mut usize,
    pub sites: &'a mut Sites,
}

#[derive(Default)]
#[repr(align(128))]
struct Seat {
    nursery: Nursery,
    load: Load,
    /// The lookout has asked this thread to take work from others.
    is_called: AtomicBool,
}

/// What all threads of a runtime know about each other's work.
pub(super) struct Placer {
    seats: Vec<Seat>,
    lookout: Lookout,
    spawns_from_outside: AtomicUsize,
}

impl Placer {
    pub fn new(threads: usize) -> Placer {
        let seats = (0..threads).map(|_| Seat::default()).collect();
        Placer { seats, lookout: Lookout::default(), spawns_from_outside: AtomicUsize::new(0) }
    }

    /// Leaves `newborn` with a thread. Without a parent in this runtime, threads take turns.
    #[inline]
    pub fn place(shared: &Shared, mut newborn: Newborn<SendJob>, parent: Option<Parent<'_>>) {
        let (placer, here) = (&shared.placer, parent.as_ref().map(|parent| parent.thread));
        let (thread, patience) = match parent {
            _ if placer.seats.len() == 1 => (0, Patience::Short),
            Some(parent) => placer.choose(parent, newborn.control.origin().1, &mut newborn.traits),
            None => {
                let turn = placer.spawns_from_outside.fetch_add(1, Ordering::Relaxed);
                (turn % placer.seats.len(), Patience::Long)
            }
        };
        Placer::leave_with(shared, thread, here, patience, newborn);
    }

    #[inline]
    fn choose(
        &self,
        parent: Parent<'_>,
        site: &'static Location<'static>,
        traits: &mut Traits,
    ) -> (usize, Patience) {
        if parent.has_accepted {
            let thread = self.least_loaded(parent.thread);
            self.seats[thread].load.add_connection();
            traits.is_connection = true;
            return (thread, Patience::Long);
        }
        let birth = parent.sites.note_birth(site, parent.key);
        traits.meter = Some(birth.meter);
        let patience = if birth.is_known_to_end { Patience::Short } else { Patience::Long };
        if birth.is_light {
            return (parent.thread, patience);
        }
        if birth.elder_siblings > 0 {
            return (
                self.in_turn(parent.thread, birth.elder_siblings, birth.is_known_to_end),
                patience,
            );
        }
        traits.passes_left = (self.seats.len() - 1).try_into().unwrap_or(u16::MAX);
        if birth.is_known_to_end {
            return (parent.thread, patience);
        }
        // Two that are spawned together most likely talk to each other. More are a crew to spread.
        let pairs = *parent.lasting_children / 2;
        *parent.lasting_children += 1;
        ((parent.thread + pairs) % self.seats.len(), patience)
    }

    /// Every thread, starting with `first`.
    fn threads_from(&self, first: usize) -> impl Iterator<Item = usize> {
        let count = self.seats.len();
        (0..count).map(move |step| (first + step) % count)
    }

    fn least_loaded(&self, here: usize) -> usize {
        let now = Load::now();
        let weighed = self.threads_from(here).map(|at| (self.seats[at].load.weight(now), at));
        weighed.min_by_key(|&(weight, _)| weight).map_or(here, |(_, thread)| thread)
    }

    /// Each round gives every thread one sibling. It begins somewhere new, so that a pattern among
    /// the siblings, such as every other one being heavy, does not fall on one thread.
    fn in_turn(&self, here: usize, elders: usize, will_end: bool) -> usize {
        let (count, now) = (self.seats.len(), Load::now());
        let next = (here + elders + scatter(elders / count, count)) % count;
        // Being busy now says little about a long life, and the parent's thread may be busy with
        // nothing but the parent.
        let is_free = |at: usize| self.seats[at].load.has_time_to_spare(now);
        if !will_end || !(0..count).any(is_free) {
            return next;
        }
        self.threads_from(next).find(|&at| at == here || is_free(at)).unwrap_or(here)
    }

    #[inline(always)]
    fn leave_with(
        shared: &Shared,
        thread: usize,
        here: Option<usize>,
        patience: Patience,
        newborn: Newborn<SendJob>,
    ) {
        let was_empty = shared.placer.seats[thread].nursery.push(patience, newborn);
        // A thread does not sleep while it knows of any, so only the first needs a message.
        if was_empty && here != Some(thread) {
            shared.mailboxes[thread].post(Message::Newborn);
        }
        shared.placer.lookout.alert();
    }

    #[inline]
    pub fn waiting_at(&self, thread: usize) -> usize {
        self.seats[thread].nursery.len()
    }

    pub fn controls_waiting_at(&self, thread: usize) -> Vec<Arc<Control>> {
        self.seats[thread].nursery.controls()
    }

    /// The next of `thread`'s own, unless it was better passed on or another thread has taken it.
    #[inline]
    pub fn take_own(
        shared: &Shared,
        thread: usize,
        is_computing: bool,
    ) -> Option<Newborn<SendJob>> {
        let placer = &shared.placer;
        let mut newborn = placer.seats[thread].nursery.pop()?;
        if is_computing && newborn.traits.passes_left > 0 && !newborn.traits.is_dealt() {
            let now = Load::now();
            let mut others = placer.threads_from(thread).skip(1);
            if let Some(other) = others.find(|&at| placer.seats[at].load.has_time_to_spare(now)) {
                newborn.traits.passes_left -= 1;
                Placer::leave_with(shared, other, Some(thread), Patience::Long, newborn);
                return None;
            }
        }
        Some(newborn)
    }

    /// Those that have waited too long for other threads. Each is taken only as it is asked for.
    pub fn take_overdue(&self, thread: usize) -> impl Iterator<Item = Newborn<SendJob>> {
        self.seats[thread].is_called.store(false, Ordering::Relaxed);
        self.threads_from(thread).skip(1).flat_map(move |other| {
            let take = move || self.seats[other].nursery.pop_overdue();
            std::iter::from_fn(take).inspect(move |newborn| {
                if newborn.traits.is_connection {
                    self.seats[other].load.remove_connection();
                    self.seats[thread].load.add_connection();
                }
            })
        })
    }

    #[inline]
    pub fn note_end(&self, thread: usize, traits: Traits) {
        if traits.is_connection {
            self.seats[thread].load.remove_connection();
        }
        if let Some(meter) = traits.meter {
            meter.finish();
        }
    }

    /// Runs `sleep`, which is time that `thread` has to spare.
    #[inline]
    pub fn rest<R>(&self, thread: usize, sleep: impl FnOnce() -> R) -> R {
        if self.seats.len() == 1 { sleep() } else { self.seats[thread].load.rest(sleep) }
    }

    /// With one thread there is nothing to look out for.
    pub fn start_lookout(shared: &Arc<Shared>) -> io::Result<Option<std::thread::JoinHandle<()>>> {
        let theirs = shared.clone();
        let look_out = move || theirs.placer.lookout.run(&theirs);
        let start = || crate::event::start_vital_thread("lookout".into(), look_out);
        (shared.placer.seats.len() > 1).then(start).transpose()
    }

    pub fn stop_lookout(&self, thread: std::thread::JoinHandle<()>) {
        self.lookout.stop(thread);
    }
}

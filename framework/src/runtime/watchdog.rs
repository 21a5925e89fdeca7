//! Noticing a coroutine that holds its business thread, from outside that thread.

use std::panic::Location;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crossbeam_utils::atomic::AtomicCell;
use parking_lot::Mutex;

use super::control::Control;
use crate::event::Key;

const LOOKS_PER_THRESHOLD: u32 = 4;
const NOBODY: u32 = u32::MAX;

/// What others can learn about a business thread without its help. Only that thread writes here.
#[repr(align(128))]
pub(super) struct Pulse {
    /// A `Key` of the running coroutine's slot, or `NOBODY`, and a count of resumptions.
    beat: AtomicU64,
    /// Where the last coroutine to start was spawned. It is on the roster only once it has parked.
    newest: AtomicCell<Option<&'static Location<'static>>>,
    /// The thread's coroutines, by slot.
    roster: Mutex<Vec<Option<Arc<Control>>>>,
}

impl Pulse {
    pub fn new() -> Self {
        Pulse {
            beat: Key::NONE.to_bits().into(),
            newest: AtomicCell::new(None),
            roster: Mutex::default(),
        }
    }

    fn beat(&self) -> Key {
        Key::from_bits(self.beat.load(Ordering::Relaxed))
    }

    #[inline]
    pub fn introduce(&self, spawned_at: &'static Location<'static>) {
        self.newest.store(Some(spawned_at));
    }

    #[inline]
    pub fn enter(&self, slot: u32) {
        let generation = self.beat().generation.wrapping_add(1);
        self.beat.store(Key { slot, generation }.to_bits(), Ordering::Relaxed);
    }

    #[inline]
    pub fn leave(&self) {
        self.beat.store(Key { slot: NOBODY, ..self.beat() }.to_bits(), Ordering::Relaxed);
    }

    /// Whether a coroutine is running.
    pub fn is_occupied(&self) -> bool {
        self.beat().slot != NOBODY
    }

    pub fn set_occupant(&self, slot: u32, control: Option<Arc<Control>>) {
        let (mut roster, slot) = (self.roster.lock(), slot as usize);
        if roster.len() <= slot {
            roster.resize(slot + 1, None);
        }
        roster[slot] = control;
    }

    /// Each coroutine, and whether it is the one that runs.
    pub fn occupants(&self) -> Vec<(Arc<Control>, bool)> {
        let beat = self.beat();
        let running = self.still_running(beat).map(|control| (control, true));
        let roster = self.roster.lock();
        let others = roster.iter().enumerate().filter(|&(slot, _)| slot != beat.slot as usize);
        running.into_iter().chain(others.filter_map(|(_, it)| Some((it.clone()?, false)))).collect()
    }

    fn still_running(&self, beat: Key) -> Option<Arc<Control>> {
        let listed = self.roster.lock().get(beat.slot as usize).cloned().flatten();
        let newest = || self.newest.load().map(|spawned_at| Control::new(None, spawned_at, 0));
        listed.or_else(newest).filter(|_| beat.slot != NOBODY && self.beat() == beat)
    }
}

/// Aligned, so that counting spawns does not disturb the threads that read `drowsy`.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Watchdog {
    /// Set one look ahead of a sleep without a time limit. A resumption stores its beat and then
    /// loads this, with no fence: the wait for that last look is what lets either write arrive.
    drowsy: AtomicBool,
    stopped: AtomicBool,
    thread: OnceLock<Thread>,
    reports: AtomicU64,
}

impl Watchdog {
    #[inline]
    pub fn rouse(&self) {
        if self.drowsy.load(Ordering::Relaxed) && self.drowsy.swap(false, Ordering::Acquire) {
            self.thread.get().inspect(|thread| thread.unpark());
        }
    }

    pub fn reports(&self) -> u64 {
        self.reports.load(Ordering::Relaxed)
    }

    pub fn stop(&self, thread: thread::JoinHandle<()>) {
        self.stopped.store(true, Ordering::Release);
        thread.thread().unpark();
        let _ = thread.join();
    }

    /// Counts looks rather than time, so a process that was suspended blames nobody.
    pub fn run(&self, pulses: &[Pulse], threshold: Duration) {
        self.thread.get_or_init(thread::current);
        let mut seen: Vec<_> = pulses.iter().map(|pulse| (pulse.beat(), 0u32)).collect();
        while self.pause(threshold / LOOKS_PER_THRESHOLD) {
            let mut is_idle = true;
            for (index, (pulse, (last, repeats))) in pulses.iter().zip(&mut seen).enumerate() {
                let beat = pulse.beat();
                is_idle &= beat == *last && beat.slot == NOBODY;
                *repeats = if beat == *last { repeats.saturating_add(1) } else { 0 };
                *last = beat;
                if *repeats == LOOKS_PER_THRESHOLD
                    && let Some(control) = pulse.still_running(beat)
                {
                    log::warn!(
                        "{} has held business thread {index} for over {threshold:?}; \
                         move blocking calls and long computations into plainsail::blocking",
                        control.describe()
                    );
                    self.reports.fetch_add(1, Ordering::Relaxed);
                }
            }
            if self.drowsy.swap(is_idle, Ordering::SeqCst) {
                while self.drowsy.load(Ordering::Acquire) && !self.stopped.load(Ordering::Acquire) {
                    thread::park();
                }
            }
        }
    }

    /// Returns false once the watchdog is stopped.
    fn pause(&self, duration: Duration) -> bool {
        let start = Instant::now();
        while !self.stopped.load(Ordering::Acquire) {
            match duration.checked_sub(start.elapsed()) {
                Some(left) => thread::park_timeout(left),
                None => return true,
            }
        }
        false
    }
}

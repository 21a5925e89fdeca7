//! The timer thread. It sleeps until the next deadline and fires late by up to a tick, never early.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::wheel::{TimerId, Wheel};
use super::{Completion, Key, Mailbox};

const TICK_NANOS: u128 = 1_000_000;

/// One timer for each coroutine slot and each business thread, which bounds the wheel.
pub(crate) struct Timers {
    origin: Instant,
    state: Mutex<State>,
    plan_changed: Condvar,
}

struct State {
    wheel: Wheel<(usize, Key)>,
    /// By business thread, then by slot.
    armed: Vec<Vec<Option<TimerId>>>,
    /// When the timer thread wakes by itself; 0 while it is awake.
    wake_tick: u64,
    stopped: bool,
}

/// `Key::NONE`, which stands for the thread itself, comes first.
fn index_of(coroutine: Key) -> usize {
    coroutine.slot.wrapping_add(1) as usize
}

impl Timers {
    pub fn new(threads: usize) -> Self {
        let armed = vec![Vec::new(); threads];
        let state = State { wheel: Wheel::new(), armed, wake_tick: 0, stopped: false };
        Timers { origin: Instant::now(), state: Mutex::new(state), plan_changed: Condvar::new() }
    }

    /// Sets the timer of `coroutine`'s slot, in place of any earlier setting.
    pub fn arm(&self, thread: usize, coroutine: Key, deadline: Instant) {
        let nanos = deadline.saturating_duration_since(self.origin).as_nanos();
        let tick = u64::try_from(nanos.div_ceil(TICK_NANOS)).unwrap_or(u64::MAX);
        let slot = index_of(coroutine);

        let mut guard = self.state.lock();
        let state = &mut *guard;
        let armed = &mut state.armed[thread];
        if armed.len() <= slot {
            armed.resize(slot + 1, None);
        }
        let timer = state.wheel.insert(tick, (thread, coroutine));
        if let Some(replaced) = armed[slot].replace(timer) {
            state.wheel.remove(replaced);
        }
        if tick < state.wake_tick {
            state.wake_tick = 0;
            drop(guard);
            self.plan_changed.notify_one();
        }
    }

    pub fn stop(&self) {
        self.state.lock().stopped = true;
        self.plan_changed.notify_one();
    }

    /// The timer thread's loop. `mailboxes` is indexed by business thread.
    pub fn run<M: From<Completion>>(&self, mailboxes: &[Arc<Mailbox<M>>]) {
        let mut due = Vec::new();
        let mut state = self.state.lock();
        while !state.stopped {
            let now = (self.origin.elapsed().as_nanos() / TICK_NANOS) as u64;
            let State { wheel, armed, .. } = &mut *state;
            wheel.advance(now, |(thread, coroutine)| {
                armed[thread][index_of(coroutine)] = None;
                due.push((thread, coroutine));
            });
            if due.is_empty() {
                self.sleep(&mut state);
                continue;
            }
            MutexGuard::unlocked(&mut state, || {
                for (thread, coroutine) in due.drain(..) {
                    mailboxes[thread].post(Completion::TimerFired(coroutine));
                }
            });
        }
    }

    fn sleep(&self, state: &mut MutexGuard<'_, State>) {
        let next = state.wheel.next_tick();
        state.wake_tick = next.unwrap_or(u64::MAX);
        match next.and_then(|tick| self.origin.checked_add(Duration::from_millis(tick))) {
            Some(deadline) => drop(self.plan_changed.wait_until(state, deadline)),
            None => self.plan_changed.wait(state),
        }
        state.wake_tick = 0;
    }
}

//! The coroutines that wait for one thread to start them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Control, Newborn, SendJob};

/// How long one waits for its own thread before others may take it. The longer it will live, the
/// more it matters that a hiccup does not undo the choice of thread.
#[derive(Clone, Copy)]
pub(super) enum Patience {
    /// Its kind is known to end.
    Short,
    /// It may last for ever.
    Long,
}

impl Patience {
    fn of(self, newborn: &Newborn<SendJob>) -> Duration {
        match self {
            Patience::Short => Duration::ZERO,
            Patience::Long if newborn.traits.is_dealt() => Duration::from_millis(50),
            Patience::Long => Duration::from_millis(2),
        }
    }
}

#[derive(Default)]
struct Line {
    /// With each one's number in the nursery's order of arrival.
    waiting: VecDeque<(u64, Newborn<SendJob>)>,
    /// Those with a lower number were here when the lookout came by at that time.
    seen: Option<(u64, Instant)>,
    /// Those with a lower number may be taken by other threads.
    overdue_below: u64,
}

impl Line {
    fn first(&self) -> u64 {
        self.waiting.front().map_or(u64::MAX, |&(number, _)| number)
    }
}

#[derive(Default)]
struct State {
    by_patience: [Line; 2],
    arrivals: u64,
}

#[derive(Default)]
pub(super) struct Nursery {
    state: Mutex<State>,
    /// Changes only under the lock.
    len: AtomicUsize,
}

/// What the lookout found.
pub(super) struct Sight {
    pub arrivals: u64,
    pub waiting: usize,
    pub overdue: usize,
}

impl Nursery {
    #[inline]
    pub fn len(&self) -> usize {
        self.len.load(Ordering::Relaxed)
    }

    /// Tells whether it was empty.
    #[inline(always)]
    pub fn push(&self, patience: Patience, newborn: Newborn<SendJob>) -> bool {
        let mut state = self.state.lock();
        let (number, len) = (state.arrivals, self.len());
        state.arrivals += 1;
        state.by_patience[patience as usize].waiting.push_back((number, newborn));
        self.len.store(len + 1, Ordering::Relaxed);
        len == 0
    }

    /// The one that came first.
    #[inline(always)]
    pub fn pop(&self) -> Option<Newborn<SendJob>> {
        let mut state = self.state.lock();
        self.take_from(state.by_patience.iter_mut().min_by_key(|line| line.first())?)
    }

    pub fn pop_overdue(&self) -> Option<Newborn<SendJob>> {
        let mut state = self.state.lock();
        self.take_from(state.by_patience.iter_mut().find(|line| line.first() < line.overdue_below)?)
    }

    #[inline(always)]
    fn take_from(&self, line: &mut Line) -> Option<Newborn<SendJob>> {
        let (_, newborn) = line.waiting.pop_front()?;
        self.len.store(self.len() - 1, Ordering::Relaxed);
        Some(newborn)
    }

    /// Marks those as overdue that an earlier look saw and that are out of patience. A thread that
    /// is not `occupied` is only slow to wake, and keeps its own.
    pub fn look(&self, now: Instant, is_occupied: bool) -> Sight {
        let mut state = self.state.lock();
        let (arrivals, mut overdue) = (state.arrivals, 0);
        for (line, patience) in state.by_patience.iter_mut().zip([Patience::Short, Patience::Long])
        {
            let patience =
                line.waiting.front().map_or(Duration::ZERO, |(_, first)| patience.of(first));
            match line.seen.filter(|&(below, _)| line.first() < below) {
                Some((below, since)) if is_occupied && now - since >= patience => {
                    line.overdue_below = below;
                    line.seen = Some((arrivals, now));
                }
                Some(_) => {}
                None => line.seen = Some((arrivals, now)),
            }
            overdue += line.waiting.partition_point(|&(number, _)| number < line.overdue_below);
        }
        Sight { arrivals, waiting: self.len(), overdue }
    }

    pub fn controls(&self) -> Vec<Arc<Control>> {
        let state = self.state.lock();
        let all = state.by_patience.iter().flat_map(|line| &line.waiting);
        all.map(|(_, newborn)| newborn.control.clone()).collect()
    }
}

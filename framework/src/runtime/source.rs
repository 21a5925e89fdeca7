//! A non-blocking descriptor, with what is remembered about its readiness and who waits for it.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;

use super::edge::{Edge, Reports};
use super::spawn::no_runtime;
use super::worker::{Message, Worker};
use super::{WaitList, begin_wait, deadline, now, park, wait_for};
use crate::event::{Key, Mailbox, Readiness, Watcher};
use crate::sys;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    Read,
    Write,
}

/// The thread whose reactor reports on a source.
struct Watch {
    mailbox: Arc<Mailbox<Message>>,
    watcher: Watcher,
    key: Key,
}

impl Watch {
    fn is_here(&self) -> bool {
        Worker::with(|worker| worker.owns(&self.mailbox)) == Some(true)
    }

    fn free_slot(self) {
        if self.is_here() {
            Worker::with(|worker| worker.watched.forget(self.key));
        } else {
            self.mailbox.post(Message::SourceClosed(self.key));
        }
    }
}

#[derive(Default)]
struct Waiting {
    by_direction: [WaitList; 2],
    watch: Option<Watch>,
}

pub(super) struct SourceState {
    edges: [Edge; 2],
    waiting: Mutex<Waiting>,
}

impl SourceState {
    pub fn announce(&self, readiness: &Readiness) {
        let mut waiting = self.waiting.lock();
        for (direction, is_ready) in
            [readiness.readable, readiness.writable].into_iter().enumerate()
        {
            if is_ready {
                self.edges[direction].report(readiness.reads_stop_early);
                waiting.by_direction[direction].wake_all();
            }
        }
    }

    /// The watching reactor is going away. Waiters on other runtimes find themselves another.
    pub fn orphan(&self) {
        let mut waiting = self.waiting.lock();
        waiting.watch.take_if(|watch| watch.is_here());
        waiting.by_direction.iter_mut().for_each(WaitList::wake_all);
    }
}

pub(crate) struct Source<T: AsFd> {
    inner: T,
    state: Arc<SourceState>,
}

impl<T: AsFd> Source<T> {
    pub fn new(inner: T) -> Self {
        let state = SourceState { edges: [Edge::new(), Edge::new()], waiting: Mutex::default() };
        Source { inner, state: Arc::new(state) }
    }

    pub fn get(&self) -> &T {
        &self.inner
    }

    /// Repeats `call`, parking in between, until it does not say `WouldBlock`. If `is_short` holds
    /// for the result, the kernel's buffer is known to be spent, and the next caller parks first.
    #[inline(always)]
    pub fn perform<R>(
        &self,
        direction: Direction,
        mut call: impl FnMut(&T) -> io::Result<R>,
        is_short: impl Fn(&R) -> bool,
    ) -> io::Result<R> {
        begin_wait()?;
        let edge = &self.state.edges[direction as usize];
        loop {
            let (reports, mut timeout) = (edge.reports(), None);
            if edge.is_drained_at(reports) {
                match self.await_report(direction, reports) {
                    // Input may have come in time with its report still on the way, as after a
                    // pause of the process.
                    Err(error)
                        if direction == Direction::Read
                            && error.kind() == io::ErrorKind::TimedOut =>
                    {
                        timeout = Some(error);
                    }
                    waited => waited?,
                }
            }
            if let Some(result) = self.attempt(edge, &mut call, &is_short).or(timeout.map(Err)) {
                return result;
            }
        }
    }

    /// Like [`perform`](Self::perform), for a future. Each direction wakes only the last future that
    /// waited on it. Waiting fails outside a business thread.
    pub fn poll_perform<R>(
        &self,
        context: &mut Context<'_>,
        direction: Direction,
        mut call: impl FnMut(&T) -> io::Result<R>,
        is_short: impl Fn(&R) -> bool,
    ) -> Poll<io::Result<R>> {
        let edge = &self.state.edges[direction as usize];
        loop {
            let reports = edge.reports();
            if edge.is_drained_at(reports) {
                let mut waiting = self.state.waiting.lock();
                if edge.reports() == reports {
                    self.keep_watched(&mut waiting)?;
                    let line = &mut waiting.by_direction[direction as usize];
                    let replaced = line.join_as_task(context.waker());
                    drop(waiting);
                    drop(replaced);
                    return Poll::Pending;
                }
            }
            if let Some(result) = self.attempt(edge, &mut call, &is_short) {
                return Poll::Ready(result);
            }
        }
    }

    /// Forgets that the last read emptied it.
    pub fn expect_input(&self) {
        let edge = &self.state.edges[Direction::Read as usize];
        edge.note_success(edge.reports(), false);
    }

    /// Parks until the peer of a socket has gone. It leaves input unread, and what is known of it alone.
    pub fn await_peer_gone(&self) -> io::Result<()> {
        begin_wait()?;
        loop {
            let reports = self.state.edges[Direction::Read as usize].reports();
            if sys::readiness::is_peer_gone(self.inner.as_fd()) {
                return Ok(());
            }
            match Worker::with_running(|_, _| ()) {
                Some(()) => self.await_report(Direction::Read, reports)?,
                // A thread's wait for input would return at once while any is unread.
                None => park(Some(now() + Duration::from_millis(10)))?,
            }
        }
    }

    #[inline(always)]
    fn attempt<R>(
        &self,
        edge: &Edge,
        call: &mut impl FnMut(&T) -> io::Result<R>,
        is_short: &impl Fn(&R) -> bool,
    ) -> Option<io::Result<R>> {
        let before = edge.reports();
        let result = call(&self.inner);
        match &result {
            Ok(result) => edge.note_success(before, is_short(result)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                edge.note_would_block(before);
                return None;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return None,
            Err(_) => {}
        }
        Some(result)
    }

    #[inline(always)]
    fn await_report(&self, direction: Direction, seen: Reports) -> io::Result<()> {
        if Worker::with_running(|_, _| ()).is_none() {
            begin_wait()?;
            let timeout = deadline().map(|deadline| deadline.saturating_duration_since(now()));
            return sys::block_until_ready(
                self.inner.as_fd(),
                direction == Direction::Write,
                timeout,
            );
        }
        let edge = &self.state.edges[direction as usize];
        wait_for(
            &self.state.waiting,
            |waiting| &mut waiting.by_direction[direction as usize],
            |waiting| match edge.reports() == seen {
                true => self.keep_watched(waiting).err().map(Err),
                false => Some(Ok(())),
            },
        )?
    }

    /// A source that nobody else waits on is watched by the caller's thread. One from a pool would
    /// otherwise wake two threads for every reply.
    #[inline]
    fn keep_watched(&self, waiting: &mut Waiting) -> io::Result<()> {
        let is_shared = || waiting.by_direction.iter().any(WaitList::has_parked);
        match &waiting.watch {
            Some(watch) if watch.is_here() || is_shared() => Ok(()),
            _ => self.watch_here(waiting),
        }
    }

    #[cold]
    fn watch_here(&self, waiting: &mut Waiting) -> io::Result<()> {
        let descriptor = self.inner.as_fd().as_raw_fd();
        let watched = Worker::with(|worker| {
            let (watcher, key) = worker.watched.add(descriptor, self.state.clone())?;
            io::Result::Ok(Watch { mailbox: worker.mailbox().clone(), watcher, key })
        });
        let Some(watch) = watched.transpose()? else {
            return waiting.watch.as_ref().map(drop).ok_or_else(no_runtime);
        };
        // The new reactor starts with the present state, so no report falls between the two.
        if let Some(earlier) = waiting.watch.replace(watch) {
            earlier.watcher.unwatch(descriptor);
            earlier.free_slot();
        }
        Ok(())
    }
}

impl<T: AsFd> Drop for Source<T> {
    /// Closing the descriptor ends the kernel's reports; only the slot has to be freed.
    fn drop(&mut self) {
        let waiting = std::mem::take(&mut *self.state.waiting.lock());
        waiting.watch.into_iter().for_each(Watch::free_slot);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;

    /// The gap between a system call and its bookkeeping is too narrow for a stress test to hit.
    #[test]
    fn a_report_that_arrives_during_a_short_read_is_remembered() {
        let source = Source::new(UnixStream::pair().unwrap().0);
        let report = Readiness {
            source: Key::NONE,
            readable: true,
            writable: false,
            reads_stop_early: false,
        };
        let edge = &source.state.edges[Direction::Read as usize];
        let is_drained_after = |during_call: &dyn Fn()| {
            let call = |_: &UnixStream| {
                during_call();
                Ok(())
            };
            source.perform(Direction::Read, call, |()| true).unwrap();
            edge.is_drained_at(edge.reports())
        };
        assert!(!is_drained_after(&|| source.state.announce(&report)));
        assert!(is_drained_after(&|| ()));
    }
}

//! A pool's idle connections, and when each needs attention. The caller supplies the time.

use std::time::{Duration, Instant};

use super::backoff::up_to;
use super::options::{Options, Resource};
use crate::runtime::thread_index;

/// How far down the stock to look for a connection that the caller's thread used last.
const SEARCH_DEPTH: usize = 16;

/// A connection and its dates.
pub(super) struct Entry<T> {
    /// Boxed, as an entry moves at every loan.
    pub resource: Box<T>,
    expires: Option<Instant>,
    /// When it was last returned, or else made.
    used: Instant,
    /// When it was last used or checked.
    proven: Instant,
    /// Where it was last used. A socket costs system calls to move to another thread's reactor.
    thread: Option<usize>,
    is_reused: bool,
}

impl<T: Resource> Entry<T> {
    pub fn new(resource: T, lifetime: Duration, now: Instant) -> Self {
        let expires = now.checked_add(lifetime).map(|end| end - up_to(lifetime / 10));
        Entry {
            resource: Box::new(resource),
            expires,
            used: now,
            proven: now,
            thread: None,
            is_reused: false,
        }
    }

    pub fn note_use(&mut self, now: Instant) {
        self.used = now;
        self.proven = now;
        self.thread = thread_index();
        self.is_reused = true;
    }

    pub fn note_check(&mut self, now: Instant) {
        self.proven = now;
    }

    pub fn is_reused(&self) -> bool {
        self.is_reused
    }

    pub fn silence(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.proven)
    }

    /// `is_spare` says that the pool has more than its minimum.
    pub fn is_worn_out(&self, options: &Options, is_spare: bool, now: Instant) -> bool {
        self.end(options, is_spare).is_some_and(|end| end <= now)
    }

    /// When it has to be closed or checked, if it stays idle.
    pub fn due(&self, options: &Options, is_spare: bool) -> Option<Instant> {
        let interval = self.resource.heartbeat_interval();
        let heartbeat = interval.and_then(|interval| self.proven.checked_add(interval));
        heartbeat.into_iter().chain(self.end(options, is_spare)).min()
    }

    fn end(&self, options: &Options, is_spare: bool) -> Option<Instant> {
        let unwanted = self.used.checked_add(options.idle_timeout).filter(|_| is_spare);
        unwanted.into_iter().chain(self.expires).min()
    }
}

/// The most recently used is last and goes out first, so that spare connections grow old.
pub(super) struct Stock<T>(Vec<Entry<T>>);

impl<T: Resource> Stock<T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn put(&mut self, entry: Entry<T>) {
        let newer = self.0.iter().rev().take_while(|other| other.used > entry.used).count();
        self.0.insert(self.0.len() - newer, entry);
    }

    pub fn take(&mut self) -> Option<Entry<T>> {
        let (thread, last) = (thread_index(), self.0.len().checked_sub(1)?);
        let depth = self.0.iter().rev().take(SEARCH_DEPTH).position(|entry| entry.thread == thread);
        Some(self.0.remove(last - depth.unwrap_or(0)))
    }

    pub fn take_all(&mut self) -> Vec<Entry<T>> {
        std::mem::take(&mut self.0)
    }

    pub fn take_due(
        &mut self,
        options: &Options,
        is_spare: bool,
        now: Instant,
    ) -> Option<Entry<T>> {
        let is_due = |entry: &Entry<T>| entry.due(options, is_spare).is_some_and(|due| due <= now);
        self.0.iter().position(is_due).map(|index| self.0.remove(index))
    }

    pub fn next_due(&self, options: &Options, is_spare: bool) -> Option<Instant> {
        self.0.iter().filter_map(|entry| entry.due(options, is_spare)).min()
    }
}

impl<T> Default for Stock<T> {
    fn default() -> Self {
        Stock(Vec::new())
    }
}

//! The sources that one business thread's reactor reports on.

use std::cell::RefCell;
use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;

use super::source::SourceState;
use super::table::Table;
use crate::event::{Key, Readiness, Watcher};

pub(super) struct Watched {
    /// `None` in a simulation.
    watcher: Option<Watcher>,
    sources: RefCell<Table<Arc<SourceState>>>,
}

impl Watched {
    pub fn new(watcher: Option<Watcher>) -> Watched {
        Watched { watcher, sources: RefCell::new(Table::new()) }
    }

    pub fn add(&self, descriptor: RawFd, state: Arc<SourceState>) -> io::Result<(Watcher, Key)> {
        let watcher = self.watcher.clone().expect("a real socket cannot be used in a simulation");
        let key = self.sources.borrow_mut().insert(state);
        watcher.watch(descriptor, key).inspect_err(|_| self.forget(key))?;
        Ok((watcher, key))
    }

    pub fn forget(&self, key: Key) {
        // It may own a waker, which may own other sources.
        let forgotten = self.sources.borrow_mut().remove(key);
        drop(forgotten);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.sources.borrow().is_empty()
    }

    pub fn announce(&self, batch: &[Readiness]) {
        let mut sources = self.sources.borrow_mut();
        for readiness in batch {
            if let Some(source) = sources.get_mut(readiness.source) {
                source.announce(readiness);
            }
        }
    }

    /// The thread is ending. What other runtimes still wait for has to find itself another.
    pub fn orphan_all(&self) {
        self.sources.replace(Table::new()).values().for_each(|source| source.orphan());
    }
}

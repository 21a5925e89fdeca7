//! The blocking pool: threads for calls that the kernel offers no readiness for, such as files.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::thread;

use parking_lot::{Condvar, Mutex, MutexGuard};

/// Must not panic.
pub(crate) type Job = Box<dyn FnOnce() + Send>;

/// Starts threads as they are needed, up to a bound, and keeps them. The caller bounds the jobs.
pub(crate) struct Pool {
    threads_max: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    threads: usize,
    /// The last to rest is woken first, as its stack and its core's caches are still warm.
    idle: Vec<Arc<Condvar>>,
    stopped: bool,
}

impl Pool {
    /// Starts one thread at once, so that a job always has a thread to wait for.
    pub fn start(threads_max: usize) -> io::Result<Arc<Pool>> {
        let pool = Arc::new(Pool { threads_max, state: Mutex::default() });
        pool.add_thread(&mut pool.state.lock())?;
        Ok(pool)
    }

    pub fn threads_max(&self) -> usize {
        self.threads_max
    }

    /// The job runs in any case. An error tells that it has to wait, as a thread could not be started.
    pub fn submit(self: &Arc<Self>, job: Job) -> io::Result<()> {
        let mut state = self.state.lock();
        state.jobs.push_back(job);
        let idle = state.idle.pop();
        let is_short = idle.is_none() && state.threads < self.threads_max;
        let growth = if is_short { self.add_thread(&mut state) } else { Ok(()) };
        drop(state);
        if let Some(bell) = idle {
            bell.notify_one();
        }
        growth
    }

    /// Threads end once the jobs are done. Nothing waits for them: a job may be stuck in the kernel.
    pub fn stop(&self) {
        let mut state = self.state.lock();
        state.stopped = true;
        for bell in state.idle.drain(..) {
            bell.notify_one();
        }
    }

    fn add_thread(self: &Arc<Self>, state: &mut State) -> io::Result<()> {
        let pool = self.clone();
        thread::Builder::new().name("blocking".into()).spawn(move || pool.work())?;
        state.threads += 1;
        Ok(())
    }

    fn work(&self) {
        let bell = Arc::new(Condvar::new());
        let mut state = self.state.lock();
        loop {
            if let Some(job) = state.jobs.pop_front() {
                MutexGuard::unlocked(&mut state, job);
            } else if state.stopped {
                return;
            } else {
                // This kind of condvar never wakes by itself, so whoever rings has taken it off the list.
                state.idle.push(bell.clone());
                bell.wait(&mut state);
            }
        }
    }
}

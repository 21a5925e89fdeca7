//! A list of a runtime's coroutines, and its vital figures.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use serde::Serialize;

use super::carrier::Wait;
use super::control::Control;
use super::join::Promise;
use super::worker::{Message, Worker};
use super::{Handle, JoinHandle, WaitError, begin_wait, now, shield, with_deadline};

/// How long business threads get to describe their coroutines.
const PATIENCE: Duration = Duration::from_secs(1);

/// Lists the coroutines of the caller's runtime. Parks; see [`Handle::dump`].
#[track_caller]
pub fn dump() -> io::Result<Dump> {
    Ok(Handle::current()?.dump()?)
}

/// The coroutines of a runtime. It displays as one line for each.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Dump {
    /// In the order of their threads.
    pub coroutines: Vec<CoroutineInfo>,
    /// Threads that did not answer in time. The one [running](CoroutineState::Running) there
    /// holds the thread.
    pub stuck_threads: Vec<usize>,
}

/// One coroutine in a [`Dump`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CoroutineInfo {
    /// The number of its business thread.
    pub thread: usize,
    /// What [`Builder::name`](crate::Builder::name) gave it.
    pub name: Option<String>,
    /// The file, line and column of the call that spawned it.
    pub spawned_at: String,
    /// What it is doing.
    #[serde(flatten)]
    pub state: CoroutineState,
}

/// What a coroutine is doing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum CoroutineState {
    /// It has the thread.
    Running,
    /// It waits for its turn.
    Ready,
    /// It is parked.
    Waiting {
        /// In words, such as "a signal".
        waits_for: &'static str,
        /// The file, line and column of the call that parked.
        waits_at: String,
    },
    /// Another coroutine holds its thread, which therefore cannot tell.
    Unknown,
}

impl CoroutineState {
    pub(super) fn waiting((waits_for, place): Wait) -> Self {
        CoroutineState::Waiting { waits_for, waits_at: place.to_string() }
    }
}

impl CoroutineInfo {
    pub(super) fn new(thread: usize, control: &Control, state: CoroutineState) -> Self {
        let (name, spawned_at) = control.origin();
        let name = name.map(str::to_owned);
        CoroutineInfo { thread, name, spawned_at: spawned_at.to_string(), state }
    }
}

impl fmt::Display for CoroutineState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Running => formatter.write_str("is running"),
            Self::Ready => formatter.write_str("is ready to run"),
            Self::Waiting { waits_for, waits_at } => {
                write!(formatter, "waits for {waits_for} at {waits_at}")
            }
            Self::Unknown => formatter.write_str("is held up"),
        }
    }
}

impl fmt::Display for Dump {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for CoroutineInfo { thread, name, spawned_at, state } in &self.coroutines {
            let stuck = if self.stuck_threads.contains(thread) { " (stuck)" } else { "" };
            write!(formatter, "thread {thread}{stuck}: ")?;
            match name {
                Some(name) => writeln!(formatter, "coroutine {name:?} {state}")?,
                None => writeln!(formatter, "the coroutine spawned at {spawned_at} {state}")?,
            }
        }
        Ok(())
    }
}

impl Handle {
    /// Lists the runtime's coroutines. Parks until every business thread has described its own,
    /// but for no more than a second; a stuck thread's coroutines are still listed by name.
    #[track_caller]
    pub fn dump(&self) -> Result<Dump, WaitError> {
        begin_wait()?;
        let answers: Vec<_> = (0..self.0.pulses.len()).map(|thread| self.ask(thread)).collect();
        let until = now() + PATIENCE;
        let mut dump = Dump { coroutines: Vec::new(), stuck_threads: Vec::new() };
        for (thread, answer) in answers.into_iter().enumerate() {
            let _ = with_deadline(Some(until), || answer.wait());
            if answer.is_finished()
                && let Ok(coroutines) = shield(|| answer.join())
            {
                dump.coroutines.extend(coroutines);
                continue;
            }
            // The caller's own cancellation or deadline does not make a thread stuck.
            begin_wait()?;
            let occupants = self.0.pulses[thread].occupants();
            dump.stuck_threads.extend((!occupants.is_empty()).then_some(thread));
            dump.coroutines.extend(occupants.iter().map(|(control, runs)| {
                let state = if *runs { CoroutineState::Running } else { CoroutineState::Unknown };
                CoroutineInfo::new(thread, control, state)
            }));
        }
        Ok(dump)
    }

    fn ask(&self, thread: usize) -> JoinHandle<Vec<CoroutineInfo>> {
        let (mut reply, answer) = JoinHandle::new(None);
        let is_here =
            |worker: &Worker| Arc::ptr_eq(&worker.shared, &self.0) && worker.index == thread;
        if let Some(Some(own)) = Worker::with(|worker| is_here(worker).then(|| worker.list())) {
            reply.settle(Ok(own));
            return answer;
        }
        // However often a stuck thread is asked, it has one message and no abandoned requests.
        let mut requests = self.0.dump_requests[thread].lock();
        if requests.is_empty() {
            self.0.mailboxes[thread].post(Message::Dump);
        }
        requests.retain(Promise::is_awaited);
        requests.push(reply);
        answer
    }

    pub(crate) fn figures(&self) -> Figures {
        let pool = self
            .0
            .services
            .as_ref()
            .map(|services| (services.pool.threads_max(), services.pool_permits.available()));
        let (blocking_jobs_max, available) = pool.unwrap_or_default();
        Figures {
            coroutines: self.0.coroutines(),
            threads: self.0.pulses.len(),
            blocking_jobs: blocking_jobs_max - available,
            blocking_jobs_max,
            watchdog_reports: self.0.watchdog.reports(),
        }
    }
}

pub(crate) struct Figures {
    pub coroutines: usize,
    pub threads: usize,
    pub blocking_jobs: usize,
    pub blocking_jobs_max: usize,
    pub watchdog_reports: u64,
}

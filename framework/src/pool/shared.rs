//! Lending and taking back, and a pool's two coroutines. The *keeper* closes and checks idle
//! connections, and exists only while one will need that. The *filler* keeps up the minimum.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::{Mutex, MutexGuard};

use super::backoff::Backoff;
use super::line::{Line, Place};
use super::options::{Options, Resource, Stats};
use super::stock::{Entry, Stock};
use crate::source::Notifier;
use crate::sync::Semaphore;
use crate::{Builder, Handle, JoinHandle, WaitError, time};

const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
/// For a connection that no caller may be waiting for.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Connections that may be in the making beyond their callers' deadlines. A pool with no maximum
/// would otherwise pile them up against a host that does not answer.
const CONNECTORS_MAX: usize = 4;
const FILL_PAUSE_MIN: Duration = Duration::from_millis(50);
const FILL_PAUSE_MAX: Duration = Duration::from_secs(5);
/// How long the keeper stands back while callers hold every place.
const KEEPER_PAUSE: Duration = Duration::from_millis(1);

type Connect<T> = Box<dyn Fn() -> io::Result<T> + Send + Sync>;

pub(super) struct Shared<T> {
    name: String,
    options: Options,
    connect: Connect<T>,
    /// A place for each connection that is lent, checked or being made. A caller makes one only when none
    /// is idle, so this bounds them all.
    line: Arc<Line>,
    connectors: Semaphore,
    /// Connections are dropped outside this lock.
    state: Mutex<State<T>>,
    wake_keeper: Notifier,
    wake_filler: Notifier,
}

struct State<T> {
    idle: Stock<T>,
    /// `idle` is filled in when they are read.
    stats: Stats,
    /// When the keeper will next look, if there is one.
    keeper_due: Option<Instant>,
    filler: Option<JoinHandle<Result<(), WaitError>>>,
    /// Why the last attempt to connect failed, until one succeeds.
    failure: Option<String>,
    /// A new connection was not reusable, so the filler rests until one is.
    is_single_use: bool,
    is_closed: bool,
}

/// A place, and the connection that goes with it once there is one.
pub(super) struct Loan<T: Resource> {
    pub entry: Option<Entry<T>>,
    pub pool: Arc<Shared<T>>,
    /// Dropped after the connection has gone back, so that the next in line finds it.
    _place: Place,
}

impl<T: Resource> Drop for Loan<T> {
    fn drop(&mut self) {
        match self.entry.take() {
            Some(entry) if thread::panicking() => self.pool.retire([entry]),
            Some(entry) => self.pool.take_back(entry),
            None => {}
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("no connection to {name} in time: {reason}")]
struct NoConnection {
    name: String,
    reason: String,
    source: WaitError,
}

/// Runs when dropped, so that counts stay right through errors, panics and simulated crashes.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

fn background(name: &'static str) -> Builder {
    Builder::new().name(name).without_context()
}

impl<T: Resource> Shared<T> {
    pub fn start(name: String, mut options: Options, connect: Connect<T>) -> io::Result<Arc<Self>> {
        options.max = options.max.max(1);
        options.min = options.min.min(options.max);
        options.max_idle = options.max_idle.max(options.min);
        let state = State {
            idle: Stock::default(),
            stats: Stats::default(),
            keeper_due: None,
            filler: None,
            failure: None,
            is_single_use: false,
            is_closed: false,
        };
        let shared = Arc::new(Shared {
            name,
            line: Line::new(options.max),
            connectors: Semaphore::new(CONNECTORS_MAX),
            options,
            connect,
            state: Mutex::new(state),
            wake_keeper: Notifier::new(),
            wake_filler: Notifier::new(),
        });
        if shared.options.min > 0 {
            let pool = shared.clone();
            let filler = background("pool filler").spawn(move || pool.fill())?;
            shared.state.lock().filler = Some(filler);
        }
        Ok(shared)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn stats(&self) -> Stats {
        let state = self.state.lock();
        Stats { idle: state.idle.len(), ..state.stats }
    }

    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.filler.take().inspect(JoinHandle::cancel);
        drop(state);
        self.close_idle();
        self.wake_keeper.notify();
    }

    pub fn close_idle(&self) {
        let idle = self.state.lock().idle.take_all();
        self.retire(idle);
    }

    /// Closes connections that are out of the stock.
    pub fn retire(&self, entries: impl IntoIterator<Item = Entry<T>>) {
        self.uncount(entries.into_iter().count());
    }

    fn uncount(&self, connections: usize) {
        self.state.lock().stats.connections -= connections;
        self.wake_filler.notify();
    }

    #[track_caller]
    pub fn lend(self: &Arc<Self>) -> io::Result<Loan<T>> {
        let asked = time::now();
        let lend = || {
            let _place = self.line.try_take().map_or_else(|| self.wait_in_line(asked), Ok)?;
            let mut loan = Loan { entry: None, pool: self.clone(), _place };
            let mut backoff = Backoff::default();
            loop {
                loan.entry = self.take_idle()?;
                if loan.entry.is_some() {
                    return Ok(loan);
                }
                let opened;
                (loan, opened) = Self::open_for(loan)?;
                match opened {
                    Err(error) if T::is_passing(&error) => backoff.pause()?,
                    opened => return opened.map(|()| loan),
                }
            }
        };
        let lent = match asked.checked_add(self.options.wait_timeout) {
            Some(limit) => time::timeout_at(limit, lend),
            None => lend(),
        };
        lent.map_err(|error| self.explain(error, asked))
    }

    fn wait_in_line(&self, since: Instant) -> Result<Place, WaitError> {
        self.state.lock().stats.waiting += 1;
        let _leave = Finally(|| {
            let waited = time::now() - since;
            let stats = &mut self.state.lock().stats;
            stats.waiting -= 1;
            stats.waited += waited;
        });
        self.line.take()
    }

    /// That time ran out says less than why.
    fn explain(&self, error: io::Error, asked: Instant) -> io::Error {
        let Some(source @ WaitError::TimedOut) = WaitError::of(&error) else { return error };
        if time::deadline().is_some_and(|deadline| deadline <= asked) {
            return error;
        }
        let mut state = self.state.lock();
        state.stats.timeouts += 1;
        let reason = match &state.failure {
            Some(failure) => failure.clone(),
            None if self.line.free_places() == 0 => format!("all {} are in use", self.options.max),
            None => "it does not answer".into(),
        };
        let name = self.name.clone();
        io::Error::new(io::ErrorKind::TimedOut, NoConnection { name, reason, source })
    }

    /// The caller has a place.
    fn take_idle(&self) -> Result<Option<Entry<T>>, WaitError> {
        loop {
            let mut state = self.state.lock();
            let Some(mut entry) = state.idle.take() else { return Ok(None) };
            let is_spare = state.stats.connections > self.options.min;
            drop(state);
            let now = time::now();
            if entry.is_worn_out(&self.options, is_spare, now) || !entry.resource.seems_open() {
                self.retire([entry]);
            } else if entry.silence(now) < self.options.check_after {
                return Ok(Some(entry));
            } else if let Some(entry) = self.check(entry) {
                return Ok(Some(entry));
            } else {
                crate::yield_now()?;
                // The others have been silent for longer, and each could take as long to fail.
                self.close_idle();
            }
        }
    }

    /// A short deadline ends only the caller's wait. Otherwise callers who allow less time than
    /// connecting takes would never fill the pool.
    fn open_for(mut loan: Loan<T>) -> io::Result<(Loan<T>, io::Result<()>)> {
        let limit = time::now() + CONNECT_TIMEOUT;
        let is_hurried = time::deadline().is_some_and(|deadline| deadline < limit);
        let may_detach = is_hurried && Handle::current().is_ok();
        let connector = may_detach.then(|| loan.pool.connectors.try_acquire()).flatten();
        let open = move || {
            let opened = loan.pool.open(loan.pool.state.lock());
            let opened = opened.map(|entry| loan.entry = Some(entry));
            (loan, opened)
        };
        let Some(connector) = connector else { return Ok(open()) };
        let detached = move || {
            let _connector = connector;
            time::timeout_at(limit, open)
        };
        let connector = Builder::new().name("pool connector").without_deadline();
        Ok(connector.spawn_local(detached)?.join()?)
    }

    /// Takes the lock under which the caller found that a connection is needed.
    fn open(&self, mut state: MutexGuard<'_, State<T>>) -> io::Result<Entry<T>> {
        state.stats.connections += 1;
        drop(state);
        let resource = self.counted(|| {
            (self.connect)().inspect_err(|error| {
                let mut state = self.state.lock();
                state.stats.connect_failures += 1;
                // Once for each outage: callers may show no more than that their time ran out.
                if WaitError::of(error).is_none()
                    && state.failure.replace(error.to_string()).is_none()
                {
                    drop(state);
                    log::warn!("cannot connect to {}: {error}", self.name);
                }
            })
        })?;
        let mut state = self.state.lock();
        state.stats.opened += 1;
        let was_down = state.failure.take().is_some();
        drop(state);
        if was_down {
            log::info!("connected to {} again", self.name);
        }
        Ok(Entry::new(resource, self.options.lifetime, time::now()))
    }

    fn check(&self, mut entry: Entry<T>) -> Option<Entry<T>> {
        let checked = self.counted(move || {
            time::timeout(CHECK_TIMEOUT, || entry.resource.check())?;
            entry.note_check(time::now());
            Ok(entry)
        });
        checked.inspect_err(|error| log::debug!("{:?} failed a check: {error}", self.name)).ok()
    }

    /// Runs `work` for a connection that is counted, and stops counting it unless `work` succeeds.
    fn counted<R>(&self, work: impl FnOnce() -> io::Result<R>) -> io::Result<R> {
        let lose = Finally(|| self.uncount(1));
        work().inspect(|_| std::mem::forget(lose))
    }

    fn take_back(self: &Arc<Self>, mut entry: Entry<T>) {
        if entry.resource.is_reusable() {
            entry.note_use(time::now());
            self.stock(entry);
        } else {
            self.retire([entry]);
        }
    }

    fn stock(self: &Arc<Self>, entry: Entry<T>) {
        let mut state = self.state.lock();
        if state.is_closed || state.idle.len() >= self.options.max_idle {
            drop(state);
            return self.retire([entry]);
        }
        let due = entry.due(&self.options, state.stats.connections > self.options.min);
        state.idle.put(entry);
        if std::mem::take(&mut state.is_single_use) {
            self.wake_filler.notify();
        }
        let Some(due) = due.filter(|&due| state.keeper_due.is_none_or(|next| due < next)) else {
            return;
        };
        let has_keeper = state.keeper_due.replace(due).is_some();
        drop(state);
        if has_keeper {
            return self.wake_keeper.notify();
        }
        // Without a runtime there is no keeper, and old connections close when they are next met.
        let keeper = Keeper(Some(self.clone()));
        let _ = background("pool keeper").spawn(move || keeper.run());
    }

    /// Closes or checks every idle connection whose time has come.
    fn tend(self: &Arc<Self>) -> Result<(), WaitError> {
        loop {
            let Some(_place) = self.line.try_take() else {
                return time::sleep(KEEPER_PAUSE);
            };
            let now = time::now();
            let mut state = self.state.lock();
            let is_spare = state.stats.connections > self.options.min;
            let Some(mut entry) = state.idle.take_due(&self.options, is_spare, now) else {
                return Ok(());
            };
            drop(state);
            if entry.is_worn_out(&self.options, is_spare, now) || !entry.resource.seems_open() {
                self.retire([entry]);
            } else if let Some(entry) = self.check(entry) {
                self.stock(entry);
            }
        }
    }

    fn is_short(&self, state: &State<T>) -> bool {
        state.stats.connections < self.options.min && !state.is_single_use
    }

    fn fill(self: &Arc<Self>) -> Result<(), WaitError> {
        let fresh = Backoff::new(FILL_PAUSE_MIN, FILL_PAUSE_MAX);
        let mut backoff = fresh.clone();
        loop {
            while !self.is_short(&self.state.lock()) {
                self.wake_filler.wait()?;
            }
            let place = self.line.take()?;
            let state = self.state.lock();
            // Each caller that holds a place has a connection, or is about to make one.
            let busy = self.options.max - self.line.free_places() - 1;
            if !self.is_short(&state) || state.idle.len() + busy >= self.options.min {
                drop((state, place));
                backoff.pause()?;
                continue;
            }
            match time::timeout(CONNECT_TIMEOUT, || self.open(state)) {
                Ok(entry) => {
                    self.state.lock().is_single_use = !entry.resource.is_reusable();
                    self.take_back(entry);
                    backoff = fresh.clone();
                }
                Err(error) => {
                    drop(place);
                    log::debug!("cannot connect to {:?}: {error}", self.name);
                    backoff.pause()?;
                }
            }
        }
    }
}

/// However the keeper ends, the pool learns that it has none.
struct Keeper<T>(Option<Arc<Shared<T>>>);

impl<T: Resource> Keeper<T> {
    fn run(mut self) -> Result<(), WaitError> {
        let pool = self.0.clone().expect("it has not ended");
        loop {
            let due = pool.state.lock().keeper_due.expect("only the keeper clears it");
            match time::timeout_at(due, || pool.wake_keeper.wait()) {
                Ok(()) if !pool.state.lock().is_closed => continue,
                Ok(()) | Err(WaitError::TimedOut) => pool.tend()?,
                Err(error) => return Err(error),
            }
            let mut state = pool.state.lock();
            let is_spare = state.stats.connections > pool.options.min;
            state.keeper_due = state.idle.next_due(&pool.options, is_spare);
            if state.keeper_due.is_none() {
                self.0 = None;
                return Ok(());
            }
        }
    }
}

impl<T> Drop for Keeper<T> {
    fn drop(&mut self) {
        if let Some(pool) = &self.0 {
            pool.state.lock().keeper_due = None;
        }
    }
}

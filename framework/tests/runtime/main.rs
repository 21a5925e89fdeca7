//! The public API, under both reactor placements.

mod channels;
mod config;
mod context;
mod coroutines;
mod files;
mod inspection;
mod limits;
mod locks;
mod net;
mod placement;
mod select;
mod shutdown;
mod sources;
mod wake_ups;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, panic, thread};

use plainsail::net::{TcpListener, TcpStream};
use plainsail::{JoinHandle, Placement, Runtime, RuntimeBuilder};

const HANG_LIMIT: Duration = Duration::from_secs(60);
const MOMENT: Duration = Duration::from_millis(10);
const FOR_EVER: Duration = Duration::MAX;

/// Runs `test` on an ordinary thread, once for each placement, with settings for two threads.
fn with_each_builder(test: impl Fn(RuntimeBuilder) -> io::Result<()> + Copy + Send + 'static) {
    for placement in [Placement::Dedicated, Placement::Inline] {
        let (running, ended) = mpsc::channel::<()>();
        let thread = thread::spawn(move || {
            let _running = running;
            test(Runtime::builder().threads(2).reactor(placement))
        });
        assert_ne!(ended.recv_timeout(HANG_LIMIT), Err(RecvTimeoutError::Timeout), "{placement:?}");
        let outcome = thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
        outcome.unwrap_or_else(|error| panic!("{placement:?}: {error}"));
    }
}

/// Runs `test` as a coroutine.
fn on_both(test: fn() -> io::Result<()>) {
    with_each_builder(move |builder| builder.build()?.run(test));
}

/// Starts `body` on the other thread, by holding this one until that has taken it.
fn spawn_afar<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let (started, has_started) = mpsc::channel::<()>();
    let child = plainsail::spawn(move || {
        drop(started);
        body()
    })?;
    has_started.recv().unwrap_err();
    Ok(child)
}

/// Lets the coroutines from `spawn_local` run until they park.
fn settle() -> io::Result<()> {
    (0..4).try_for_each(|_| Ok(plainsail::yield_now()?))
}

fn socket_pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    Ok((TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0))
}

#[derive(Clone, Default)]
struct Counter(Arc<AtomicUsize>);

impl Counter {
    fn get(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }

    fn add(&self) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }

    fn add_on_drop(&self) -> OnDrop<impl FnMut() + use<>> {
        let counter = self.clone();
        OnDrop(move || counter.add())
    }

    fn wait_for(&self, count: usize) -> io::Result<()> {
        while self.get() < count {
            plainsail::time::sleep(Duration::from_millis(1))?;
        }
        Ok(())
    }
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

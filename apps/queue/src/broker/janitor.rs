//! Gives memory that the process has freed back to the system, which the allocator does not do unasked.

use std::io;
use std::time::{Duration, Instant};

use plainsail::sync::{self, Receiver, Sender};
use plainsail::{Builder, JoinHandle, process, time};

/// From a sign of activity to the release that follows it.
const DELAY: Duration = Duration::from_secs(2);
/// A release holds the allocator's locks, so the next waits this many times as long as it took.
const REST_FACTOR: u32 = 50;
/// A smaller process is left alone.
const RESIDENT_BYTES_MIN: u64 = 16 << 20;

pub struct Janitor {
    activity: Sender<()>,
    last_told: Option<Instant>,
    coroutine: JoinHandle<io::Result<()>>,
}

impl Janitor {
    pub fn start() -> io::Result<Janitor> {
        process::limit_idle_memory();
        let (activity, signs) = sync::channel(1);
        let builder = Builder::new().name("janitor").without_deadline();
        let coroutine = builder.spawn_local(move || release_after_activity(&signs))?;
        Ok(Janitor { activity, last_told: None, coroutine })
    }

    #[inline]
    pub fn note_activity(&mut self, now: Instant) {
        if self.last_told.is_none_or(|told| told + DELAY / 4 <= now) {
            self.last_told = Some(now);
            let _ = self.activity.try_send(());
        }
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        self.coroutine.cancel();
    }
}

/// The first release is for what recovery has used.
fn release_after_activity(signs: &Receiver<()>) -> io::Result<()> {
    loop {
        let started = time::now();
        plainsail::blocking(|| {
            if process::resident_bytes().is_some_and(|bytes| bytes >= RESIDENT_BYTES_MIN) {
                process::release_free_memory();
            }
        })?;
        let rest = (time::now() - started) * REST_FACTOR;
        signs.recv()?;
        time::sleep(DELAY.max(rest))?;
    }
}

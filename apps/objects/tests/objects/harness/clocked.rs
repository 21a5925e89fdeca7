//! A server in this process, whose clocks stand still until a test moves them.

use std::ops::Deref;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use plainsail::server::Stopper;
use plainsail_objects::clock::Clock;
use plainsail_objects::config::Config;
use plainsail_objects::server::{Server, Sweeper};

use super::{Api, Folder};

pub const HOUR: i64 = 60 * 60;
pub const DAY: i64 = 24 * HOUR;
/// 2030-06-15T12:00:00Z.
const START_SECONDS: u64 = 1_907_755_200;

struct Hands {
    wall_and_steady: Mutex<(u64, Instant)>,
    boots: AtomicU32,
}

impl Clock for Hands {
    fn now_seconds(&self) -> u64 {
        self.wall_and_steady.lock().0
    }

    fn steady(&self) -> Instant {
        self.wall_and_steady.lock().1
    }

    fn boot_id(&self) -> Option<String> {
        Some(self.boots.load(Ordering::SeqCst).to_string())
    }
}

pub struct Clocked {
    pub folder: Folder,
    api: Api,
    hands: Arc<Hands>,
    running: Option<(Sweeper, Stopper, JoinHandle<anyhow::Result<()>>)>,
}

impl Deref for Clocked {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Clocked {
    pub fn start(backend: &str) -> Clocked {
        let mut server = Clocked::prepare(backend);
        server.restart();
        server
    }

    pub fn prepare(backend: &str) -> Clocked {
        let hands = Arc::new(Hands {
            wall_and_steady: Mutex::new((START_SECONDS, Instant::now())),
            boots: 0.into(),
        });
        let folder = Folder::new(backend, serde_json::json!({}));
        Clocked { folder, api: Api::new(""), hands, running: None }
    }

    pub fn restart(&mut self) {
        self.stop();
        let (file, hands) = (self.folder.path("config.json"), self.hands.clone());
        let (report, started) = mpsc::channel();
        let thread = thread::spawn(|| {
            plainsail::run(move || {
                let server = Server::open(Config::watch(Some(&file), &[])?, hands)?;
                report.send((server.address(), server.sweeper(), server.stopper())).unwrap();
                server.serve()
            })
        });
        let Ok((address, sweeper, stopper)) = started.recv() else { panic!("{:?}", thread.join()) };
        (self.api, self.running) =
            (Api::new(&address.to_string()), Some((sweeper, stopper, thread)));
    }

    /// Restarts it as on a machine that has just started, be that its own or a clone.
    pub fn reboot(&mut self) {
        self.hands.boots.fetch_add(1, Ordering::SeqCst);
        self.restart();
    }

    pub fn stop(&mut self) {
        if let Some((_, stopper, thread)) = self.running.take() {
            stopper.stop();
            thread.join().unwrap().unwrap();
        }
    }

    /// Moves the wall clock alone.
    pub fn jump(&self, seconds: i64) {
        let mut hands = self.hands.wall_and_steady.lock();
        hands.0 = hands.0.checked_add_signed(seconds).unwrap();
        drop(hands);
        self.sweep();
    }

    /// Moves both clocks.
    pub fn pass(&self, seconds: i64) {
        self.hands.wall_and_steady.lock().1 += Duration::from_secs(seconds.try_into().unwrap());
        self.jump(seconds);
    }

    /// During an outage it fails, as it does in the background.
    fn sweep(&self) {
        if let Err(error) = self.running.as_ref().unwrap().0.sweep() {
            assert!(error.to_string().contains("unreachable"), "{error}");
        }
    }
}

impl Drop for Clocked {
    fn drop(&mut self) {
        self.stop();
    }
}

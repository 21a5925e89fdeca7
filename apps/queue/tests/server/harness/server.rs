//! A server process with a folder and a port of its own.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use plainsail_amqp::{Channel, Connection};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::eventually;

const BINARY: &str = env!("CARGO_BIN_EXE_plainsail-queue");

pub struct Server {
    /// Where it listens now. Each start picks another port.
    pub address: String,
    /// Added to the command line.
    pub flags: Vec<String>,
    /// Added to the environment.
    pub variables: Vec<(&'static str, &'static str)>,
    pub descriptors_max: Option<u32>,
    folder: TempDir,
    child: Option<Child>,
}

impl Server {
    pub fn start() -> Server {
        Server::start_with(json!({}))
    }

    pub fn start_with(config: Value) -> Server {
        let mut server = Server::prepare(config);
        server.resume();
        server
    }

    /// A server that is not running yet.
    pub fn prepare(config: Value) -> Server {
        let folder = tempfile::tempdir().unwrap();
        let server = Server {
            address: String::new(),
            flags: Vec::new(),
            variables: Vec::new(),
            descriptors_max: None,
            folder,
            child: None,
        };
        server.configure(config);
        server
    }

    /// Replaces the config file, for the next start.
    pub fn configure(&self, overrides: Value) {
        // Segments of the default size take long to prepare.
        let mut config = json!({"data": "data", "amqp": "127.0.0.1:0", "http": "127.0.0.1:0", "tcp": "127.0.0.1:0", "segment_bytes": 1 << 20});
        for (key, value) in overrides.as_object().unwrap() {
            config[key] = value.clone();
        }
        fs::write(self.path("config.json"), config.to_string()).unwrap();
    }

    /// A path in the server's working directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The log's files, oldest first.
    pub fn segments(&self) -> Vec<PathBuf> {
        self.data_files("log")
    }

    pub fn data_files(&self, extension: &str) -> Vec<PathBuf> {
        let files = fs::read_dir(self.path("data")).unwrap().map(|entry| entry.unwrap().path());
        let mut files: Vec<_> =
            files.filter(|path| path.extension().is_some_and(|found| found == extension)).collect();
        files.sort();
        files
    }

    /// Starts the process, and does not wait for it.
    pub fn spawn(&mut self) {
        assert!(self.child.is_none(), "it is running already");
        let limit = self.descriptors_max.map(|count| format!("ulimit -n {count} && "));
        let child = Command::new("sh")
            .args(["-c", &format!("{}exec \"$@\"", limit.unwrap_or_default()), "sh"])
            .args([BINARY, "serve", "--config", "config.json"])
            .args(&self.flags)
            .current_dir(self.folder.path())
            .env_remove("RUST_LOG")
            .env("PLAINSAIL_THREADS", "2")
            .envs(self.variables.clone())
            .stderr(File::create(self.path("stderr")).unwrap())
            .spawn();
        self.child = Some(child.unwrap());
    }

    /// Starts the process, and waits until it listens.
    #[track_caller]
    pub fn resume(&mut self) {
        assert_eq!(self.try_to_start(), None, "it did not start");
    }

    /// Starts the process, which has to refuse, and returns what it said.
    #[track_caller]
    pub fn refusal(&mut self) -> String {
        assert_eq!(self.try_to_start().expect("it started").code(), Some(1));
        self.child = None;
        self.log()
    }

    fn try_to_start(&mut self) -> Option<ExitStatus> {
        self.spawn();
        eventually("the server to start", || {
            let log = self.log();
            if let Some((_, rest)) = log.split_once("AMQP listening on ") {
                self.address = rest.split_once('\n')?.0.into();
                return Some(None);
            }
            self.child.as_mut()?.try_wait().unwrap().map(Some)
        })
    }

    /// SIGTERM, which has to end in a clean exit.
    #[track_caller]
    pub fn stop(&mut self) {
        self.ask_to_stop();
        self.await_clean_exit();
    }

    pub fn ask_to_stop(&self) {
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), Signal::TERM).unwrap();
    }

    #[track_caller]
    pub fn await_clean_exit(&mut self) {
        let status = eventually("the server to exit", || self.child.as_mut()?.try_wait().unwrap());
        self.child = None;
        assert!(status.success() && !self.log().contains("panicked"), "{status}");
    }

    /// SIGKILL, which has to find it alive.
    #[track_caller]
    pub fn kill(&mut self) {
        let mut child = self.child.take().expect("it is running");
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().code(), None, "it had exited by itself");
        assert!(!self.log().contains("panicked"));
    }

    pub fn restart(&mut self) {
        self.stop();
        self.resume();
    }

    pub fn kill_and_restart(&mut self) {
        self.kill();
        self.resume();
    }

    /// What it has logged since its last start.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path("stderr")).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(text, || self.log().contains(text).then_some(()));
    }

    /// Where the listener that the log calls `name` is now.
    pub fn address_of(&self, name: &str) -> String {
        eventually(name, || {
            let log = self.log();
            Some(log.split_once(&format!("{name} listening on "))?.1.split_once('\n')?.0.into())
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    /// The most memory that it has ever had resident.
    pub fn peak_memory_bytes(&self) -> usize {
        let pid = self.child.as_ref().unwrap().id();
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        peak.parse::<usize>().unwrap() << 10
    }

    /// A channel on a new connection.
    pub fn channel(&self) -> plainsail_amqp::Result<Channel> {
        Connection::open(&self.address)?.channel()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
        // Shown only for a test that fails.
        eprintln!("the server's log:\n{}", self.log());
    }
}

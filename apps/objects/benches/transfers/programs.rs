//! The server and `mongod` as child processes, which end when they are dropped.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_plainsail-objects");

/// On the disk that holds the build, as the system's folder may be in memory.
pub fn scratch_folder() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: PathBuf) -> Process {
        let file = File::create(&log).unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        let program = command.get_program().to_owned();
        let child =
            command.spawn().unwrap_or_else(|error| panic!("cannot run {program:?}: {error}"));
        Process { child, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// Waits for a line with `text`, and returns the rest of it.
    #[track_caller]
    pub fn await_log(&mut self, text: &str) -> String {
        eventually(text, || {
            assert!(self.child.try_wait().unwrap().is_none(), "it has exited");
            Some(self.log().split_once(text)?.1.split_once('\n')?.0.to_owned())
        })
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn stop(mut self) {
        self.signal(Signal::TERM);
        assert!(eventually("the exit", || self.child.try_wait().unwrap()).success());
    }

    /// The most memory that it has had resident.
    pub fn peak_bytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let figure = status.split_once("VmHWM:").unwrap().1.split_whitespace().next();
        figure.unwrap().parse::<u64>().unwrap() << 10
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "{:?} ends:\n{}",
                self.log,
                lines[lines.len().saturating_sub(20)..].join("\n")
            );
        }
    }
}

/// Runs `binary` in `folder`, with nothing from the caller's environment.
pub fn serve(binary: &Path, folder: &Path, flags: &[&str]) -> (Process, SocketAddr) {
    let mut command = Command::new(binary);
    command.current_dir(folder).env_clear();
    command.args(["serve", "--http", "127.0.0.1:0"]).args(flags);
    let mut process = Process::spawn(&mut command, folder.join("log"));
    let address = process.await_log("listening on ").split(' ').next().unwrap().parse().unwrap();
    (process, address)
}

/// The `mongod` on the PATH, with a folder of its own.
pub struct Mongod {
    pub process: Option<Process>,
    pub folder: TempDir,
    port: u16,
}

impl Mongod {
    pub fn start() -> Mongod {
        // Below the ports that the kernel deals out, so that nothing takes it during an outage.
        let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
        let port = std::iter::repeat_with(|| fastrand::u16(20_000..27_000)).find(is_free).unwrap();
        let mut mongod = Mongod { process: None, folder: scratch_folder(), port };
        mongod.restart();
        mongod
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.kill();
        let mut command = Command::new("mongod");
        command.args([
            "--bind_ip",
            "127.0.0.1",
            "--nounixsocket",
            "--port",
            &self.port.to_string(),
        ]);
        command.args(["--wiredTigerCacheSizeGB", "1", "--dbpath"]).arg(self.folder.path());
        command.args(["--setParameter", "diagnosticDataCollectionEnabled=false"]);
        let process = Process::spawn(&mut command, self.folder.path().join("log"));
        self.process.insert(process).await_log("Waiting for connections");
    }

    pub fn url(&self, database: &str) -> String {
        format!("mongodb://127.0.0.1:{}/{database}", self.port)
    }
}

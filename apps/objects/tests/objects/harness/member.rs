//! One `mongod` process on loopback, with a folder of its own.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::{env, fs};

use mongodb::bson::{Document, doc};
use mongodb::{Client, Database};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::wait_until;

pub struct Member {
    port: u16,
    is_in_a_set: bool,
    folder: TempDir,
    child: Mutex<Option<Child>>,
    /// A shell that cleans up when its input ends, as it does with this process.
    undertaker: Option<Child>,
}

pub fn with_database<T>(url: &str, name: &str, work: impl AsyncFnOnce(Database) -> T) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { work(Client::with_uri_str(url).await.unwrap().database(name)).await })
}

impl Member {
    pub fn start(is_in_a_set: bool) -> Member {
        // Below the ports that the kernel hands out, so no other test gets it during an outage.
        static NEXT_PORT: LazyLock<AtomicU16> =
            LazyLock::new(|| fastrand::u16(10_000..30_000).into());
        let port = std::iter::repeat_with(|| NEXT_PORT.fetch_add(1, Ordering::Relaxed))
            .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
            .unwrap();
        let folder = tempfile::tempdir().unwrap();
        let member =
            Member { port, is_in_a_set, folder, child: Mutex::default(), undertaker: None };
        member.launch();
        member
    }

    /// Like [`start`](Self::start), for one that is kept in a static and so never dropped.
    pub fn start_for_good(is_in_a_set: bool) -> Member {
        let mut member = Member::start(is_in_a_set);
        let pid = member.child.get_mut().as_ref().unwrap().id().to_string();
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"read -r _; kill -9 "$0"; sleep 1; rm -rf "$1""#, &pid]);
        shell.arg(member.folder.path()).stdin(Stdio::piped());
        member.undertaker =
            Some(shell.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        member
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn launch(&self) {
        // A start takes a core, and many at once would make running tests see outages.
        static STARTING: Mutex<()> = Mutex::new(());
        let _alone = STARTING.lock();
        let mut command = Command::new(env::var_os("MONGOD").unwrap_or("mongod".into()));
        command
            .args(["--bind_ip", "127.0.0.1", "--port", &self.port.to_string(), "--nounixsocket"])
            .args(["--wiredTigerCacheSizeGB", "0.25", "--dbpath", ".", "--logpath", "log"])
            .args(["--setParameter", "diagnosticDataCollectionEnabled=false"])
            .args(["--setParameter", "enableTestCommands=true"])
            .args(self.is_in_a_set.then_some("--replSet=test"))
            .current_dir(&self.folder)
            .stdout(Stdio::null());
        let mut child = self.child.lock();
        let child =
            child.insert(command.spawn().expect("mongod is neither in $MONGOD nor on the PATH"));
        wait_until("mongod to listen", || {
            let log = || fs::read_to_string(self.folder.path().join("log"));
            assert!(child.try_wait().unwrap().is_none(), "mongod exited: {:?}", log());
            TcpStream::connect(self.address()).is_ok()
        });
    }

    pub fn as_admin<T>(&self, work: impl AsyncFnOnce(Database) -> T) -> T {
        let url = format!("mongodb://{}/?directConnection=true", self.address());
        with_database(&url, "admin", work)
    }

    pub fn run(&self, command: Document) -> mongodb::error::Result<Document> {
        self.as_admin(async |admin| admin.run_command(command).await)
    }

    /// Whether it runs, and its `hello` has this flag set.
    pub fn says(&self, flag: &str) -> bool {
        let is_running = self.child.lock().is_some();
        is_running
            && self.run(doc! { "hello": 1 }).is_ok_and(|it| it.get_bool(flag).is_ok_and(|it| it))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.child.lock().as_ref().unwrap()), signal).unwrap();
    }

    pub fn kill(&self) {
        if let Some(mut child) = self.child.lock().take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.kill();
    }
}

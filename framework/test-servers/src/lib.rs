//! Real PostgreSQL and Redis servers for tests and benchmarks, from the programs on the `PATH`.
//!
//! Each value is a fresh server on a free loopback port, and dropping it removes the server and its
//! data. Calls block their thread, and panic if the server does not do as it is told. As root, the
//! servers run as `nobody`, who has to be able to run the programs.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

const NOBODY: u32 = 65534;
const PASSWORD: &str = "secret";
const START_LIMIT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Postgres,
    Redis,
}

/// A server that a test can stop, kill and start again, on the same port and data.
#[derive(Debug)]
pub struct TestServer {
    kind: Kind,
    folder: TempDir,
    /// The second is Redis's for TLS.
    ports: [u16; 2],
    process: Option<Child>,
}

impl TestServer {
    /// Starts PostgreSQL, with SCRAM passwords and with TLS on offer.
    pub fn postgres() -> TestServer {
        let mut server = TestServer::new(Kind::Postgres);
        server.write("password", PASSWORD);
        let options = "--no-sync --pgdata=data --username=test --pwfile=password \
                       --auth=scram-sha-256 --encoding=UTF8 --locale=C";
        let status = server.launch("initdb", options).wait().expect("initdb can be waited for");
        assert!(status.success(), "initdb failed:\n{}", server.log());
        server.start();
        server
    }

    /// Starts Redis or Valkey, with a password and an append-only file.
    pub fn redis() -> TestServer {
        let mut server = TestServer::new(Kind::Redis);
        server.start();
        server
    }

    fn new(kind: Kind) -> TestServer {
        let folder = TempDir::new().expect("a temporary folder can be made");
        give_away(folder.path());
        let server = TestServer { kind, folder, ports: [free_port(), free_port()], process: None };
        let identity = rcgen::generate_simple_self_signed(["localhost".into()]);
        let identity = identity.expect("a certificate can be made");
        server.write("server.crt", &identity.cert.pem());
        server.write("server.key", &identity.signing_key.serialize_pem());
        server
    }

    /// Where it listens, with its login.
    pub fn url(&self) -> String {
        let port = self.ports[0];
        match self.kind {
            Kind::Postgres => format!("postgres://test:{PASSWORD}@127.0.0.1:{port}/postgres"),
            Kind::Redis => format!("redis://:{PASSWORD}@127.0.0.1:{port}"),
        }
    }

    /// Like [`url`](Self::url), with TLS required and the name in its certificate.
    pub fn tls_url(&self) -> String {
        match self.kind {
            Kind::Postgres => self.url().replace("127.0.0.1", "localhost") + "?sslmode=require",
            Kind::Redis => format!("rediss://:{PASSWORD}@localhost:{}", self.ports[1]),
        }
    }

    /// Its self-signed certificate, beside which PostgreSQL has its Unix socket.
    pub fn certificate(&self) -> PathBuf {
        self.folder.path().join("server.crt")
    }

    /// Starts it again, and waits until it serves.
    pub fn start(&mut self) {
        assert!(self.process.is_none(), "it is running");
        let deadline = Instant::now() + START_LIMIT;
        while !self.is_serving() {
            // A start fails for as long as the children of a killed PostgreSQL linger.
            let has_ended = |process: &mut Child| !matches!(process.try_wait(), Ok(None));
            if self.process.as_mut().is_none_or(has_ended) {
                self.process = Some(self.launch_server());
            }
            assert!(Instant::now() < deadline, "{:?} does not start:\n{}", self.kind, self.log());
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Shuts it down cleanly, without waiting for its clients.
    pub fn stop(&mut self) {
        self.end(Signal::INT);
    }

    /// Ends it as a crash would, so that its next start is a recovery.
    pub fn kill(&mut self) {
        // This signal has PostgreSQL end its children too, with no checkpoint.
        self.end(if self.kind == Kind::Postgres { Signal::QUIT } else { Signal::KILL });
    }

    /// [Stops](Self::stop) and [starts](Self::start) it.
    pub fn restart(&mut self) {
        self.stop();
        self.start();
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        let log = fs::read(self.folder.path().join("log")).unwrap_or_default();
        String::from_utf8_lossy(&log).into_owned()
    }

    fn end(&mut self, signal: Signal) {
        if let Some(mut process) = self.process.take()
            && let Ok(None) = process.try_wait()
        {
            let _ = kill_process(Pid::from_child(&process), signal);
            let _ = process.wait();
        }
    }

    fn launch_server(&self) -> Child {
        let [port, tls_port] = self.ports;
        match self.kind {
            // The server's own folder is `data`.
            Kind::Postgres => self.launch(
                "postgres",
                &format!(
                    "-D data -h 127.0.0.1 -p {port} -k {} -N 300 -c fsync=off -c ssl=on \
                     -c ssl_cert_file=../server.crt -c ssl_key_file=../server.key",
                    self.folder.path().display()
                ),
            ),
            Kind::Redis => self.launch(
                if is_on_path("valkey-server") { "valkey-server" } else { "redis-server" },
                &format!(
                    "--bind 127.0.0.1 --port {port} --requirepass {PASSWORD} --appendonly yes \
                     --tls-port {tls_port} --tls-cert-file server.crt --tls-key-file server.key \
                     --tls-auth-clients no"
                ),
            ),
        }
    }

    fn is_serving(&self) -> bool {
        match self.kind {
            _ if self.process.is_none() => false,
            Kind::Postgres => {
                let ours = self.process.as_ref().map(|process| process.id().to_string());
                let text = fs::read_to_string(self.folder.path().join("data/postmaster.pid"));
                let text = text.unwrap_or_default();
                text.lines().next() == ours.as_deref() && text.trim_end().ends_with("ready")
            }
            Kind::Redis => {
                let ping = || {
                    let mut socket = TcpStream::connect(("127.0.0.1", self.ports[0]))?;
                    socket.set_read_timeout(Some(START_LIMIT))?;
                    write!(socket, "AUTH {PASSWORD}\r\nPING\r\n")?;
                    let mut replies = [0; 12];
                    socket.read_exact(&mut replies).map(|()| &replies == b"+OK\r\n+PONG\r\n")
                };
                ping().unwrap_or(false)
            }
        }
    }

    fn launch(&self, program: &str, options: &str) -> Child {
        let log = File::options().create(true).append(true).open(self.folder.path().join("log"));
        let log = log.expect("the log can be opened");
        let mut command = Command::new(program);
        command.args(options.split_whitespace()).current_dir(self.folder.path());
        command.stdout(log.try_clone().expect("the log can be shared")).stderr(log);
        // PostgreSQL refuses to run as root.
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {program} from the PATH: {error}"))
    }

    fn write(&self, name: &str, contents: &str) {
        let path = self.folder.path().join(name);
        fs::write(&path, contents).expect("the folder can be written");
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).expect("the file is ours");
        give_away(&path);
    }
}

impl Drop for TestServer {
    fn drop(&mut self) {
        self.kill();
    }
}

fn give_away(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).expect("root can give a file away");
    }
}

fn is_on_path(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(program).exists())
}

/// Below the ports that the kernel gives to clients, one of which could take it during a restart.
fn free_port() -> u16 {
    let candidates = std::iter::repeat_with(|| fastrand::u16(10_000..32_000));
    let mut free =
        candidates.take(1000).filter(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok());
    free.next().expect("a port is free")
}

//! Helpers for the tests that run the examples. `cargo test` builds the examples, unless it is
//! told to run only some targets; then `cargo build --examples` has to come first.

use std::io::{self, BufRead, BufReader};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

/// No step of a test takes this long, even on a loaded machine.
pub const HANG_LIMIT: Duration = Duration::from_secs(60);

/// The binary of example `name`, from the same build as the running test.
pub fn example_path(name: &str) -> io::Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("../examples").join(name))
}

/// Runs example `name` to its end, and returns what it printed. Panics if it fails or hangs.
pub fn output_of(name: &str, arguments: &[&str]) -> String {
    let mut command = Command::new(example_path(name).expect("the test has a path"));
    let mut process = Process(command.args(arguments).stdout(Stdio::piped()).spawn().expect(name));
    let stdout = process.0.stdout.take().expect("piped");
    let (done, text) = mpsc::channel();
    thread::spawn(move || done.send(io::read_to_string(stdout)));
    let text = text.recv_timeout(HANG_LIMIT).expect(name).expect(name);
    assert!(process.0.wait().expect(name).success(), "{name} failed after printing {text:?}");
    text
}

/// Killed when it is dropped.
#[derive(Debug)]
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// An example that serves on a free port, until this is dropped.
#[derive(Debug)]
pub struct Server {
    process: Process,
    lines: Mutex<Receiver<String>>,
    /// The first address that it announced.
    pub address: SocketAddr,
}

impl Server {
    /// Runs `test` against example `name`, once for each reactor placement.
    pub fn with_each_placement(name: &str, test: impl Fn(&Server) -> io::Result<()>) {
        Server::with_arguments(name, &[], test);
    }

    /// Like [`with_each_placement`](Self::with_each_placement), with `more` after the address.
    pub fn with_arguments(name: &str, more: &[&str], test: impl Fn(&Server) -> io::Result<()>) {
        for placement in ["dedicated", "inline"] {
            let outcome = Server::start(name, more, &[("PLAINSAIL_REACTOR", placement)])
                .and_then(|server| test(&server));
            outcome.unwrap_or_else(|error| panic!("{name}, {placement}: {error}"));
        }
    }

    /// Starts example `name` with `more` after the address, and with these environment variables.
    pub fn start(name: &str, more: &[&str], variables: &[(&str, &str)]) -> io::Result<Server> {
        let address = SocketAddr::from(([127, 0, 0, 1], 0));
        let (output, writer) = io::pipe()?;
        let child = Command::new(example_path(name)?)
            .arg(address.to_string())
            .args(more)
            .env("PLAINSAIL_THREADS", "2")
            .envs(variables.iter().copied())
            .env_remove("RUST_LOG")
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        let (sender, lines) = mpsc::channel();
        let mut output = BufReader::new(output).lines().map_while(Result::ok);
        thread::spawn(move || output.try_for_each(|line| sender.send(line)));
        let mut server = Server { process: Process(child), lines: lines.into(), address };
        server.address = server.next_address()?;
        Ok(server)
    }

    /// Waits for the next line of output that has `text`, and returns what follows that.
    pub fn await_output(&self, text: &str) -> io::Result<String> {
        let (lines, mut skipped) = (self.lines.lock().expect("no holder panics"), Vec::new());
        while let Ok(line) = lines.recv_timeout(HANG_LIMIT) {
            match line.split_once(text) {
                Some((_, rest)) => return Ok(rest.into()),
                None => skipped.push(line),
            }
        }
        Err(io::Error::other(format!("it printed {skipped:?}, and never {text:?}")))
    }

    /// Sends it SIGTERM.
    pub fn terminate(&self) -> io::Result<()> {
        Ok(kill_process(Pid::from_child(&self.process.0), Signal::TERM)?)
    }

    /// Waits for its end, and returns its status and the rest of its output.
    pub fn finish(mut self) -> io::Result<(ExitStatus, String)> {
        let lines = self.lines.get_mut().expect("no holder panics");
        let rest: Vec<_> = std::iter::from_fn(|| lines.recv_timeout(HANG_LIMIT).ok()).collect();
        if lines.try_recv() != Err(mpsc::TryRecvError::Disconnected) {
            return Err(io::Error::other(format!("it printed {rest:?}, and did not end")));
        }
        Ok((self.process.0.wait()?, rest.join("\n")))
    }

    /// The next address that it announces.
    pub fn next_address(&self) -> io::Result<SocketAddr> {
        self.await_output("listening on ")?.parse().map_err(io::Error::other)
    }

    /// A client whose reads and writes fail rather than hang.
    pub fn connect(&self) -> io::Result<TcpStream> {
        let stream = TcpStream::connect(self.address)?;
        stream.set_read_timeout(Some(HANG_LIMIT))?;
        stream.set_write_timeout(Some(HANG_LIMIT))?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/guide.md")]
#[doc = include_str!("../../docs/databases.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../framework/README.md")]
#[doc = include_str!("../../apps/amqp/README.md")]
#[doc = include_str!("../../framework/postgres/README.md")]
#[doc = include_str!("../../framework/redis/README.md")]
struct Readmes;

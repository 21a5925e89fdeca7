//! A cluster on this machine, as one child process for each node, so that any of them can be killed.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use plainsail::fs::{self, OpenOptions};
use plainsail::process::{Signal, Signals};
use plainsail::{blocking, time};

use super::{listing, output};

/// Long enough to see the others do without it.
const RESTART_PAUSE: Duration = Duration::from_secs(5);
/// A node that ends sooner than this after the trial began has refused to start.
const START_TIME: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Trial {
    /// Holds the secret, and a folder for each node
    #[arg(long, value_name = "DIR", default_value = "./plainsail-trial")]
    data: PathBuf,
    /// How many nodes to run
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(3..=7))]
    nodes: u16,
    /// The first node's AMQP port. Its other ports follow as by default, and each next node's are 10 higher
    #[arg(long, default_value_t = 5672, value_parser = clap::value_parser!(u16).range(1..55_000))]
    port: u16,
}

/// Its node ends with it.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Trial {
    /// The addresses for AMQP, HTTP, framed TCP and peers.
    fn addresses(&self, node: u16) -> [String; 4] {
        [0, 10_000, 10_001, 8].map(|offset| format!("127.0.0.1:{}", self.port + 10 * node + offset))
    }

    fn start(&self, node: u16) -> Result<Process> {
        let all: Vec<_> = (0..self.nodes).map(|node| self.addresses(node)[3].clone()).collect();
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("serve").args(["--cluster", &all.join(",")]).stdin(Stdio::null());
        command.arg("--cluster-secret").arg(self.data.join("secret"));
        command.arg("--data").arg(self.data.join(format!("node-{}", node + 1)));
        for (flag, address) in
            ["--amqp", "--http", "--tcp", "--node"].into_iter().zip(self.addresses(node))
        {
            command.arg(flag).arg(address);
        }
        Ok(Process(blocking(|| command.spawn())?.context("cannot start a node")?))
    }

    /// Parks until SIGTERM or Ctrl-C.
    pub fn run(self) -> Result<()> {
        let mut signals = Signals::new(&[Signal::Terminate, Signal::Interrupt])?;
        let secret = self.data.join("secret");
        fs::create_private_dir_all(&self.data)?;
        if !fs::exists(&secret)? {
            let file =
                OpenOptions::new().write(true).create_new(true).private(true).open(&secret)?;
            file.write_all_at(plainsail_queue::generate_cluster_secret().as_bytes(), 0)?;
        }
        let mut running =
            (0..self.nodes).map(|node| self.start(node)).collect::<Result<Vec<_>>>()?;
        let mut is_stopped = |pause| time::timeout(pause, || signals.wait()).is_ok();
        if is_stopped(START_TIME) {
            return Ok(());
        }
        for process in &mut running {
            ensure!(process.0.try_wait()?.is_none(), "a node has refused to start");
        }
        let rows = (0..).zip(&running).map(|(node, process)| {
            let [amqp, http, _, address] = self.addresses(node);
            [
                address,
                format!("amqp://{amqp}"),
                format!("http://{http}"),
                process.0.id().to_string(),
            ]
        });
        output::listing(&listing::table(["NODE", "AMQP", "CONSOLE", "PROCESS"], rows))?;
        output::note(
            "log in as guest/guest; a node that you kill is started again; Ctrl-C ends all",
        );

        while !is_stopped(START_TIME) {
            for (node, process) in (0..).zip(&mut running) {
                if process.0.try_wait()?.is_some() {
                    if is_stopped(RESTART_PAUSE) {
                        return Ok(());
                    }
                    *process = self.start(node)?;
                    output::note(&format!(
                        "{} is now process {}",
                        self.addresses(node)[3],
                        process.0.id()
                    ));
                }
            }
        }
        Ok(())
    }
}

//! The echo servers under comparison: building them and starting them.

use std::process::Command;

use anyhow::Result;
use plainsail_benches::programs;

const ANY_PORT: &str = "127.0.0.1:0";

#[derive(Clone, Copy)]
pub enum Contender {
    Plainsail,
    Tokio { layout: &'static str },
    May,
}

/// The first is ours.
pub const CONTENDERS: [Contender; 4] = [
    Contender::Plainsail,
    Contender::Tokio { layout: "shared" },
    Contender::Tokio { layout: "sharded" },
    Contender::May,
];

impl Contender {
    pub fn name(self) -> String {
        match self {
            Contender::Plainsail => "Plainsail".into(),
            Contender::Tokio { layout } => format!("tokio, {layout}"),
            Contender::May => "may".into(),
        }
    }

    pub fn command(self, threads: usize) -> Result<Command> {
        let threads = threads.to_string();
        let mut command = Command::new(match self {
            Contender::Plainsail => programs::example("echo")?,
            Contender::Tokio { .. } => programs::peer("echo-tokio")?,
            Contender::May => programs::peer("echo-may")?,
        });
        command.arg(ANY_PORT);
        match self {
            Contender::Plainsail => command.env("PLAINSAIL_THREADS", threads),
            Contender::Tokio { layout } => command.args([&threads, layout]),
            Contender::May => command.arg(threads),
        };
        Ok(command)
    }
}

pub fn build() -> Result<()> {
    programs::build_example("echo")?;
    programs::build_peers(&["echo-may", "echo-tokio"])
}

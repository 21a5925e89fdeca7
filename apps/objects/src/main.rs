//! The `plainsail-objects` command.

#![forbid(unsafe_code)]

mod cli;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Args, CommandFactory, Parser};
use plainsail::Runtime;
use plainsail_objects::clock::SystemClock;
use plainsail_objects::config::Config;
use plainsail_objects::server::Server;

/// A store for objects that are written once, read by id, and expire unless they are locked.
#[derive(Parser)]
#[command(name = "plainsail-objects", version)]
enum Command {
    /// Run the server until SIGTERM or Ctrl-C
    Serve(ServeArguments),
    #[command(flatten)]
    Remote(cli::Remote),
    /// Copy all objects to another back end and verify them; run it again to resume
    Migrate(cli::Migration),
    /// Copy a running embedded server's objects to a folder and verify them
    Backup(cli::Backup),
    /// Print a script that completes these commands in a shell
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
struct ServeArguments {
    /// A JSON file of groups, access keys and settings; flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The data folder [default: ./plainsail-objects-data]
    #[arg(long, value_name = "DIR")]
    data: Option<String>,
    /// Where it listens; port 0 picks a free one [default: 127.0.0.1:9400]
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// `embedded`, or a mongodb:// URL [default: embedded]
    #[arg(long, env = "PLAINSAIL_OBJECTS_BACKEND", hide_env_values = true)]
    backend: Option<String>,
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(arguments) => run(|| serve(arguments)),
        Command::Remote(remote) => run(|| remote.run()),
        Command::Migrate(migration) => run(|| migration.run()),
        Command::Backup(backup) => run(|| backup.run()),
        // In a debug build, clap needs more stack than a coroutine has.
        Command::Completions { shell } => cli::print_completions(shell, Command::command()),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    let _ = writeln!(std::io::stderr(), "error: {error:#}");
    ExitCode::FAILURE
}

fn run(command: impl FnOnce() -> anyhow::Result<()> + Send + 'static) -> anyhow::Result<()> {
    let _log = plainsail::logging::init()?;
    // A put already waits for the disk, so gathering batches of requests would only delay it.
    Runtime::builder().pacing(false).build()?.run(command)
}

fn serve(ServeArguments { config, data, http, backend }: ServeArguments) -> anyhow::Result<()> {
    plainsail::process::ignore_reload_signals()?;
    // Once glibc has freed a block this large, it keeps twice as much for reuse. Otherwise it would
    // give each batch of chunks back to the kernel, and fault the next one in.
    drop(std::hint::black_box(Vec::<u8>::with_capacity(2 << 20)));
    let flags = [("data", data), ("http", http), ("backend", backend)];
    Server::open(Config::watch(config.as_deref(), &flags)?, Arc::new(SystemClock::default()))?
        .run()?;
    log::info!("stopped cleanly");
    Ok(())
}

//! The `plainsail-queue` command.

#![forbid(unsafe_code)]

mod cli;

use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, thread};

use clap::{Args, CommandFactory, Parser};
use plainsail::process::{Signal, Signals};
use plainsail::{Runtime, sync};
use plainsail_queue::config::Config;
use plainsail_queue::server::Server;

/// A durable, transactional message queue that RabbitMQ clients use unchanged.
#[derive(Parser)]
#[command(name = "plainsail-queue", version)]
enum Command {
    /// Run the broker until SIGTERM or Ctrl-C
    Serve(Box<ServeArguments>),
    #[command(flatten)]
    Remote(cli::Remote),
    #[command(flatten)]
    Tool(cli::Tool),
    /// Set up, inspect and repair a cluster
    #[command(subcommand)]
    Cluster(cli::Cluster),
    /// Print a script that completes these commands in a shell
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
struct ServeArguments {
    /// A JSON file of settings; flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The data folder [default: ./plainsail-data]
    #[arg(long, value_name = "DIR")]
    data: Option<String>,
    /// Where AMQP listens; port 0 picks a free one [default: 127.0.0.1:5672]
    #[arg(long, value_name = "ADDR")]
    amqp: Option<String>,
    /// Where the JSON API listens for HTTP [default: 127.0.0.1:15672]
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// Where the JSON API listens for framed TCP [default: 127.0.0.1:15673]
    #[arg(long, value_name = "ADDR")]
    tcp: Option<String>,
    /// Where Prometheus gets metrics under RabbitMQ's names, with no login [default: nowhere]
    #[arg(long, value_name = "ADDR")]
    prometheus: Option<String>,
    /// A RabbitMQ definitions file, imported at every start before any client is served
    #[arg(long, value_name = "FILE")]
    definitions: Option<String>,
    /// A certificate chain in PEM, with which all three speak TLS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_certificate: Option<String>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_certificate")]
    tls_key: Option<String>,
    /// In a cluster, this node's address for its peers
    #[arg(long, value_name = "HOST:PORT")]
    node: Option<String>,
    /// The addresses of all nodes, this one too
    #[arg(long, value_name = "HOST:PORT,...")]
    cluster: Option<String>,
    /// The file with the secret that the nodes share
    #[arg(long, value_name = "FILE")]
    cluster_secret: Option<String>,
    /// Where the port for peers is bound [default: the address in --node]
    #[arg(long, value_name = "ADDR")]
    cluster_listen: Option<String>,
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(arguments) => run(|| serve(*arguments)),
        Command::Remote(remote) => run(|| remote.run()),
        Command::Tool(tool) => run(|| tool.run()),
        Command::Cluster(command) => run(|| command.run()),
        // In a debug build, clap needs more stack than a coroutine has.
        Command::Completions { shell } => cli::print_completions(shell, Command::command()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            cli::complain(&error);
            ExitCode::FAILURE
        }
    }
}

/// Every confirm and commit is a chain of short steps, so the runtime is set for the fewest thread
/// wake-ups, and one core is left to the threads that write the log. PLAINSAIL_THREADS overrides that.
fn run(main: impl FnOnce() -> anyhow::Result<()> + Send + 'static) -> anyhow::Result<()> {
    let _log = plainsail::logging::init()?;
    let mut runtime = Runtime::builder().pacing(false);
    if env::var_os("PLAINSAIL_THREADS").is_none() {
        runtime = runtime.threads(thread::available_parallelism()?.get() - 1);
    }
    runtime.build()?.run(main)
}

fn serve(arguments: ServeArguments) -> anyhow::Result<()> {
    plainsail::process::ignore_reload_signals()?;
    let flags = [
        ("data", &arguments.data),
        ("amqp", &arguments.amqp),
        ("http", &arguments.http),
        ("tcp", &arguments.tcp),
        ("prometheus", &arguments.prometheus),
        ("definitions", &arguments.definitions),
        ("tls.certificate", &arguments.tls_certificate),
        ("tls.key", &arguments.tls_key),
        ("node", &arguments.node),
        ("cluster", &arguments.cluster),
        ("cluster_secret", &arguments.cluster_secret),
        ("cluster_listen", &arguments.cluster_listen),
    ];
    let config = Config::load(
        arguments.config.as_deref(),
        &flags.map(|(key, value)| (key, value.as_deref())),
    )?;
    let data = config.data.clone();
    let server = Server::open(config)?;

    let mut signals = Signals::new(&[Signal::Terminate, Signal::Interrupt])?;
    let (ask_to_stop, stop) = sync::channel(1);
    plainsail::Builder::new().name("signals").spawn(move || {
        if let Ok(signal) = signals.wait() {
            log::info!("stopping on {signal:?}");
            let _ = ask_to_stop.send(());
        }
    })?;
    log::info!("data is in {data:?}");

    server.run(&stop)?;
    log::info!("stopped cleanly");
    Ok(())
}

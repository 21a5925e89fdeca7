//! The commands that talk to a server.

mod accounts;
mod bench;
mod messages;
mod migration;
mod pull;
mod push;
mod stuck;
mod topics;

use std::path::PathBuf;

use anyhow::Result;
use plainsail::tls::Connector;
use plainsail_queue::client::Client;

use super::{listing, output, shell};

#[derive(clap::Subcommand)]
pub enum Remote {
    /// Run statements from a terminal or from standard input
    #[command(after_help = shell::HELP)]
    Shell(With<Nothing>),
    /// Store messages in a queue
    Push(With<push::Push>),
    /// Print messages from a queue, and commit those that were written out
    Pull(With<pull::Pull>),
    /// Send messages to the subscribers of a topic
    Publish(With<topics::Publish>),
    /// Print the messages that are published to a topic
    Subscribe(With<topics::Subscribe>),
    /// List the queues
    Queues(With<Nothing>),
    /// List the queues that are stuck and say why; fails if there are any
    Stuck(With<Nothing>),
    /// Show the messages that wait in a queue, with their ids, and take none
    Browse(With<messages::Browse>),
    /// Move messages to the end of another queue
    Move(With<messages::Move>),
    /// Send dead letters back to the queues that they died in
    Redrive(With<messages::Redrive>),
    /// Delete chosen messages from a queue
    Delete(With<messages::Delete>),
    /// Measure pushes and transactions on queues of its own
    Bench(With<bench::Bench>),
    /// Manage users and their permissions
    User(With<accounts::User>),
    /// Manage virtual hosts
    Vhost(With<accounts::Vhost>),
    /// Add what a RabbitMQ definitions file describes
    Import(With<migration::Import>),
    /// Print all definitions, in RabbitMQ's format
    Export(With<migration::Export>),
}

#[derive(clap::Args)]
pub struct With<T: clap::Args> {
    #[command(flatten)]
    own: T,
    /// The server: http://USER:PASSWORD@HOST:PORT[/VHOST], or https://, tcp:// or tls://. For a
    /// cluster, list several HOST:PORT with commas between them
    #[arg(long, global = true, env = "PLAINSAIL_URL", hide_env_values = true)]
    #[arg(default_value = "http://guest:guest@127.0.0.1:15672")]
    url: String,
    /// Trust the certificates in this PEM file, instead of the system's
    #[arg(long, global = true, env = "PLAINSAIL_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Print one JSON object per line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Nothing {}

impl<T: clap::Args> With<T> {
    pub fn run(self, command: impl FnOnce(T, &Client, bool) -> Result<()>) -> Result<()> {
        let trust = self.ca_file.map(Connector::from_pem_file).transpose()?;
        command(self.own, &Client::trusting(&self.url, trust)?, self.json)
    }
}

impl Remote {
    /// Parks until the command is done.
    pub fn run(self) -> Result<()> {
        match self {
            Remote::Shell(with) => with.run(|_, client, json| shell::run(client, json)),
            Remote::Push(with) => with.run(push::Push::run),
            Remote::Pull(with) => with.run(pull::Pull::run),
            Remote::Publish(with) => with.run(topics::Publish::run),
            Remote::Subscribe(with) => with.run(topics::Subscribe::run),
            Remote::Queues(with) => {
                with.run(|_, client, json| Ok(output::listing(&listing::queues(client, json)?)?))
            }
            Remote::Stuck(with) => with.run(|_, client, json| stuck::run(client, json)),
            Remote::Browse(with) => with.run(messages::Browse::run),
            Remote::Move(with) => with.run(messages::Move::run),
            Remote::Redrive(with) => with.run(messages::Redrive::run),
            Remote::Delete(with) => with.run(messages::Delete::run),
            Remote::Bench(with) => with.run(bench::Bench::run),
            Remote::User(with) => with.run(accounts::User::run),
            Remote::Vhost(with) => with.run(accounts::Vhost::run),
            Remote::Import(with) => with.run(migration::Import::run),
            Remote::Export(with) => with.run(|export, client, _| export.run(client)),
        }
    }
}

//! `pull`: each round takes messages, writes them out, and only then commits.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use plainsail_queue::client::types::{CreateTransaction, Start};
use plainsail_queue::client::{Client, Kind, Received};

use crate::cli::{interrupt, output};

/// Also the most that can be printed twice, when the output fails part of the way through.
const ROUND_MESSAGES_MAX: u64 = 500;
const FOLLOW_WAIT: Duration = Duration::from_secs(20);
const WAIT_MAX: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub struct Pull {
    /// A queue or a stream
    queue: String,
    /// Stop after this many [default: 1, or no limit with --all or --follow]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Go on until the queue is empty
    #[arg(short, long, conflicts_with_all = ["count", "follow"])]
    all: bool,
    /// While the queue is empty, wait this long for a message before stopping
    #[arg(short, long, value_name = "SECONDS", default_value = "0", value_parser = parse_wait)]
    wait: Duration,
    /// Keep waiting for more
    #[arg(short, long, conflicts_with = "wait")]
    follow: bool,
    /// Take over or create this transaction, which keeps its place in a stream [default: a
    /// temporary one]
    #[arg(short, long, value_name = "NAME", visible_alias = "name")]
    transaction: Option<String>,
    /// Where a new transaction starts in a stream: first, next, an offset or an RFC 3339 time
    #[arg(long, value_name = "START")]
    from: Option<String>,
    /// Go on past messages that a stream's retention has dropped unread
    #[arg(long)]
    skip_lost: bool,
}

fn parse_wait(text: &str) -> Result<Duration, String> {
    let wait = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    wait.filter(|wait| *wait <= WAIT_MAX).ok_or_else(|| "give from 0 to 3600 seconds".into())
}

impl Pull {
    pub fn run(self, client: &Client, json: bool) -> Result<()> {
        let is_stream =
            client.queues(Some(&self.queue))?.iter().any(|queue| queue.kind == Kind::Stream);
        ensure!(is_stream || self.from.is_none(), "--from needs a stream; {:?} is not", self.queue);
        interrupt::drop_orphans(client)?;
        interrupt::until_signal(|| match &self.transaction {
            Some(name) => {
                match client.transactions(Some(name)) {
                    Err(error) if error.code() == Some("no_such_transaction") => {
                        self.define(client, name)?;
                    }
                    found => drop(found?),
                }
                self.print_rounds(client, name, json)
            }
            None => {
                let name = interrupt::temporary_name();
                let outcome = interrupt::finish(|| self.define(client, &name))
                    .and_then(|()| self.print_rounds(client, &name, json));
                interrupt::drop_temporary(client, &name);
                outcome
            }
        })
    }

    fn define(&self, client: &Client, name: &str) -> Result<()> {
        let start = |text: &String| text.parse().map_or(Start::Text(text.clone()), Start::Offset);
        client.create_transaction_with(CreateTransaction {
            transaction: name.into(),
            pull: Some(vec![self.queue.clone()]),
            start: self.from.as_ref().map(start),
            ..Default::default()
        })?;
        Ok(())
    }

    fn print_rounds(&self, client: &Client, transaction: &str, json: bool) -> Result<()> {
        let mut worker = client.take_over(transaction)?;
        let mut left = self.count.unwrap_or(if self.all || self.follow { u64::MAX } else { 1 });
        let wait = if self.follow { FOLLOW_WAIT } else { self.wait };
        while left > 0 {
            let count = left.min(ROUND_MESSAGES_MAX);
            let messages = match worker.pull(Some(&self.queue), count, wait, self.skip_lost) {
                // The pull may still be waiting on the server, where it would take the next message.
                Err(error) if plainsail::is_cancelled() => {
                    let _ = interrupt::finish(|| client.take_over(transaction));
                    return Err(error.into());
                }
                pulled => pulled?,
            };
            match messages.is_empty() {
                true if self.follow => continue,
                true => break,
                false => left -= messages.len() as u64,
            }
            if let Err(error) = print(&messages, json) {
                // If this fails too, the round's timeout gives the messages back.
                let _ = interrupt::finish(|| worker.roll_back());
                return Err(error);
            }
            interrupt::finish(|| worker.commit(Vec::new(), None))
                .context("the last messages were printed, but may be delivered again")?;
        }
        Ok(())
    }
}

fn print(messages: &[Received], json: bool) -> Result<()> {
    match json {
        true => output::lines(messages.iter().map(output::json)),
        false => output::bodies(messages.iter().map(Received::bytes)),
    }
}

//! `browse`, `move`, `redrive` and `delete`, over the management API.

use std::time::Duration;

use anyhow::{Result, bail};
use plainsail::http::Method;
use plainsail::time;
use plainsail_queue::client::Client;
use serde_json::{Value, json};

use super::accounts::path;
use crate::cli::{listing, output};

/// A move of a whole backlog takes as long as reading and writing it.
const TIME_MAX: Duration = Duration::from_secs(24 * 3600);
const SHOWN_BODY_BYTES_MAX: usize = 60;
/// The server's limit for one request.
const REDRIVE_COUNT_MAX: u64 = 10_000;

#[derive(clap::Args)]
pub struct Browse {
    queue: String,
    /// How many to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    count: u64,
    /// How many to pass over first
    #[arg(long, value_name = "N", default_value_t = 0)]
    offset: u64,
}

#[derive(clap::Args)]
struct Choice {
    /// Only the first N [default: all]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Only these, as `browse` names them
    #[arg(long = "id", value_name = "ID", value_delimiter = ',', conflicts_with = "count")]
    ids: Option<Vec<String>>,
}

#[derive(clap::Args)]
pub struct Move {
    from: String,
    to: String,
    #[command(flatten)]
    choice: Choice,
}

#[derive(clap::Args)]
pub struct Redrive {
    queue: String,
    #[command(flatten)]
    choice: Choice,
}

#[derive(clap::Args)]
pub struct Delete {
    queue: String,
    /// The messages, as `browse` names them
    #[arg(long = "id", value_name = "ID", value_delimiter = ',', required = true)]
    ids: Vec<String>,
}

fn post(client: &Client, queue: &str, action: &str, body: Value) -> Result<Value> {
    let (path, body) = (path("queues", &[client.vhost(), queue, action]), body.to_string());
    Ok(time::timeout(TIME_MAX, || client.manage(Method::POST, &path, body.as_bytes()))?)
}

/// `verb` is also the key of the count in `reply`.
fn report(reply: &Value, verb: &str, json: bool) -> Result<()> {
    let count = output::count_of_messages(reply[verb].as_u64().unwrap_or(0) as usize);
    output::lines([if json { output::json(reply) } else { format!("{verb} {count}") }])
}

impl Browse {
    pub fn run(self, client: &Client, json: bool) -> Result<()> {
        let Browse { queue, count, offset } = self;
        let path = path("queues", &[client.vhost(), &queue, "messages"]);
        let cut = if json { String::new() } else { format!("&truncate={SHOWN_BODY_BYTES_MAX}") };
        let path = format!("{path}?count={count}&offset={offset}{cut}");
        let messages: Vec<Value> =
            serde_json::from_value(client.manage(Method::GET, &path, b"")?)?;
        if json {
            return Ok(output::listing(&messages.iter().map(output::json).collect::<Vec<_>>())?);
        }
        let text = |value: &Value| value.as_str().unwrap_or("-").to_owned();
        let rows = messages.iter().map(|message| {
            let is_text = message["payload_encoding"] == "string";
            [
                text(&message["id"]),
                message["delivery_count"].to_string(),
                text(&message["properties"]["headers"]["x-death"][0]["queue"]),
                message["payload_bytes"].to_string(),
                if is_text { text(&message["payload"]) } else { "(not text)".into() },
            ]
        });
        Ok(output::listing(&listing::table(
            ["ID", "DELIVERIES", "DIED IN", "BYTES", "BODY"],
            rows,
        ))?)
    }
}

impl Move {
    pub fn run(self, client: &Client, json: bool) -> Result<()> {
        let body = match self.choice {
            Choice { ids: Some(ids), .. } => json!({"to": self.to, "ids": ids}),
            Choice { count, .. } => json!({"to": self.to, "count": count}),
        };
        report(&post(client, &self.from, "move", body)?, "moved", json)
    }
}

impl Redrive {
    pub fn run(self, client: &Client, json: bool) -> Result<()> {
        let Redrive { queue, choice: Choice { count, ids } } = self;
        if ids.is_some() {
            return report(&post(client, &queue, "redrive", json!({"ids": ids}))?, "moved", json);
        }
        // No more than there are now, as those that fail again come back.
        let waiting: u64 = client.queues(Some(&queue))?.iter().map(|it| it.messages).sum();
        let mut progress = Progress::default();
        let outcome = progress.redrive(client, &queue, count.unwrap_or(waiting), waiting);
        let Progress { moved, skipped } = progress;
        report(&json!({"moved": moved, "skipped": skipped}), "moved", json)?;
        if skipped > 0 && !json {
            let count = output::count_of_messages(skipped as usize);
            output::note(&format!("passed over {count} with no queue to go back to"));
        }
        outcome
    }
}

#[derive(Default)]
struct Progress {
    moved: u64,
    skipped: u64,
}

impl Progress {
    fn redrive(&mut self, client: &Client, queue: &str, wanted: u64, waiting: u64) -> Result<()> {
        while let left @ 1.. =
            wanted.min(waiting.saturating_sub(self.skipped)).saturating_sub(self.moved)
        {
            let reply =
                post(client, queue, "redrive", json!({"count": left.min(REDRIVE_COUNT_MAX)}))?;
            let [moved, skipped] = ["moved", "skipped"].map(|key| reply[key].as_u64().unwrap_or(0));
            // Each request passes over the same ones again.
            (self.moved, self.skipped) = (self.moved + moved, self.skipped.max(skipped));
            match reply["stopped"].as_str() {
                Some(why) => bail!("the rest stay: {why}"),
                None if moved == 0 => break,
                None => {}
            }
        }
        Ok(())
    }
}

impl Delete {
    pub fn run(self, client: &Client, json: bool) -> Result<()> {
        report(&post(client, &self.queue, "delete", json!({"ids": self.ids}))?, "deleted", json)
    }
}

//! `push`.

use std::ffi::OsString;

use anyhow::{Context, Result};
use plainsail_queue::client::Client;
use serde_json::json;

use crate::cli::{input, output};

#[derive(clap::Args)]
pub struct Push {
    /// A queue or a stream that exists
    queue: String,
    /// The messages; without any, each line of standard input is one
    body: Vec<OsString>,
}

impl Push {
    pub fn run(self, client: &Client, json: bool) -> Result<()> {
        // A wrong name is reported before any input has come.
        client.queues(Some(&self.queue))?;
        let mut pushed = 0;
        input::for_each_batch(self.body, |batch| {
            let count = batch.len();
            client.push(&self.queue, batch).map(|()| pushed += count).map_err(Into::into)
        })
        .with_context(|| format!("stopped after {}", output::count_of_messages(pushed)))?;
        output::lines(json.then(|| output::json(&json!({"pushed": pushed}))))
    }
}

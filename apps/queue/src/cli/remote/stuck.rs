//! `stuck`, over the management API.

use anyhow::{Result, ensure};
use plainsail::http::Method;
use plainsail_queue::client::Client;
use serde_json::Value;

use crate::cli::{listing, output};

/// Fails if there are any, so that a script can tell.
pub fn run(client: &Client, json: bool) -> Result<()> {
    let path = "suspects?stuck=true&columns=vhost,name,findings";
    let queues: Vec<Value> = serde_json::from_value(client.manage(Method::GET, path, b"")?)?;
    let lines = match (json, queues.is_empty()) {
        (true, _) => queues.iter().map(output::json).collect(),
        (false, true) => vec!["Nothing is stuck.".into()],
        (false, false) => {
            listing::table(["VHOST", "QUEUE", "REASON", "WHY"], queues.iter().flat_map(rows))
        }
    };
    output::listing(&lines)?;
    let count = queues.len();
    ensure!(count == 0, "{count} {} stuck", if count == 1 { "queue is" } else { "queues are" });
    Ok(())
}

fn rows(queue: &Value) -> impl Iterator<Item = [String; 4]> {
    queue["findings"].as_array().into_iter().flatten().map(|finding| {
        let [vhost, name, reason, text] =
            [&queue["vhost"], &queue["name"], &finding["reason"], &finding["text"]]
                .map(|cell| cell.as_str().unwrap_or_default());
        [vhost.into(), name.into(), reason.into(), format!("It {text}")]
    })
}

//! Data folders that each version of the format has written, which every later version has to open.
//!
//! They are in `tests/fixtures`, and are never changed. For a new format, add one with
//! `cargo test --test server -- --ignored keep_folders`, and tests for it here.

mod nodes;
mod reading;
mod writing;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use plainsail::rpc;
use plainsail_amqp::{Channel, Connection};
use plainsail_queue::client::Client;
use serde_json::{Value, json};

use crate::harness::run;

const TEN_YEARS_MS: u64 = 3650 * 24 * 3600 * 1000;
const SEGMENT_BYTES: u32 = 16 << 10;
/// How many messages of the queue `sparse` each have a segment to themselves.
const SPARSE_COUNT: u64 = 6;

fn fixture(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-{version}"))
}

/// A number in the header that most files start with.
fn header_field(file: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(*file[at..].first_chunk().unwrap())
}

/// What is imported into the folder, and has to be exported from it.
fn definitions() -> Value {
    let queue = |name: &str, arguments: Value| json!({"vhost": "/", "name": name, "durable": true, "arguments": arguments});
    let exchange = |name: &str, kind: &str, arguments: Value| json!({"vhost": "/", "name": name, "type": kind, "durable": true, "arguments": arguments});
    let binding = |source: &str, key: &str, kind: &str, destination: &str, arguments: Value| {
        json!({"vhost": "/", "source": source, "routing_key": key, "destination_type": kind,
               "destination": destination, "arguments": arguments})
    };
    let to_dead = json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"});
    let mut queues = vec![
        queue("priority", json!({"x-max-priority": 5})),
        queue("ttl", json!({"x-message-ttl": TEN_YEARS_MS})),
        queue("quorum", json!({"x-queue-type": "quorum"})),
        queue("stream", json!({"x-queue-type": "stream"})),
        queue("rejects", to_dead.clone()),
        queue("expires", to_dead),
        json!({"vhost": "shop", "name": "till", "durable": true, "arguments": {}}),
    ];
    let plain = "classic copy dead due later sparse junk transient ids in out tail";
    queues.extend(plain.split(' ').map(|name| queue(name, json!({}))));
    json!({
        "vhosts": [{"name": "shop", "metadata": {"description": "Teapots"}}],
        "permissions": [
            {"user": "clerk", "vhost": "shop", "configure": "", "write": "^none$", "read": "^till$"},
        ],
        "policies": [{"vhost": "/", "name": "cap", "pattern": "^tail$", "apply-to": "queues",
                      "priority": 1, "definition": {"max-length": 2}}],
        "queues": queues,
        "exchanges": [
            exchange("events", "topic", json!({"alternate-exchange": "amq.fanout"})),
            exchange("sorter", "headers", json!({})),
            exchange("delayer", "x-delayed-message", json!({"x-delayed-type": "direct"})),
        ],
        "bindings": [
            binding("events", "order.*", "queue", "classic", json!({})),
            binding("events", "#", "exchange", "sorter", json!({})),
            binding("sorter", "", "queue", "copy", json!({"x-match": "all", "colour": "blue"})),
            binding("delayer", "due", "queue", "due", json!({})),
        ],
    })
}

/// Likewise, of the kinds that format 1 lacks.
fn definitions_since_format_2() -> Value {
    let bound = json!({"x-max-length": 1, "x-overflow": "reject-publish"});
    let to_full = json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "full"});
    json!({
        "queues": [
            {"vhost": "/", "name": "full", "durable": true, "arguments": bound},
            {"vhost": "/", "name": "spills", "durable": true, "arguments": to_full},
        ],
        "exchanges": [
            {"vhost": "/", "name": "shards", "type": "x-consistent-hash", "durable": true, "arguments": {}},
        ],
        "bindings": [{"vhost": "/", "source": "shards", "routing_key": "3", "destination_type": "queue",
                      "destination": "spills", "arguments": {}}],
        "topic_permissions": [
            {"user": "clerk", "vhost": "shop", "exchange": "amq.topic", "write": "^sale$", "read": ""},
        ],
        "global_parameters": [{"name": "region", "value": "north"}],
        "parameters": [
            {"vhost": "shop", "component": "vhost-limits", "name": "limits", "value": {"max-queues": 9}},
            {"vhost": "shop", "component": "operator_policy", "name": "ceiling",
             "value": {"pattern": "^till$", "apply-to": "queues", "definition": {"max-length": 50}}},
        ],
    })
}

/// Leaves out those that a server makes again.
fn is_worth_keeping(file_name: &str) -> bool {
    !["lock", "backup.lock", "spare", "draft", "reserve"].contains(&file_name)
}

fn copy_data(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if is_worth_keeping(&entry.file_name().to_string_lossy()) {
            fs::write(to.join(entry.file_name()), fs::read(entry.path())?)?;
        }
    }
    Ok(())
}

/// An administrator's ways into one server.
struct Doors {
    amqp_address: String,
    channel: Channel,
    client: Client,
    framed: rpc::Client,
}

impl Doors {
    fn open(amqp_address: &str, http_address: &str, tcp_address: &str) -> Result<Doors> {
        Ok(Doors {
            amqp_address: amqp_address.into(),
            channel: Connection::open(&format!("amqp://ops:secret@{amqp_address}"))?.channel()?,
            client: Client::new(&format!("http://ops:secret@{http_address}"))?,
            framed: rpc::Client::builder(tcp_address).basic_auth("ops", "secret").build()?,
        })
    }

    fn call(&self, name: &str, body: Value) -> Result<Value> {
        Ok(self.framed.call(&format!("/v1/{name}"), &body)?)
    }

    fn shop_channel(&self, login: &str) -> plainsail_amqp::Result<Channel> {
        Connection::open(&format!("amqp://{login}@{}/shop", self.amqp_address))?.channel()
    }
}

#[test]
fn a_folder_of_format_1_opens_with_all_that_it_holds() {
    run(|| reading::check(&fixture(1)));
}

#[test]
fn a_folder_of_format_1_founds_a_cluster_with_all_that_it_holds() {
    run(|| nodes::found_and_check(&fixture(1)));
}

#[test]
fn a_folder_of_format_2_opens_with_all_that_it_holds() {
    run(|| reading::check(&fixture(2)));
}

#[test]
fn the_nodes_of_a_cluster_of_format_2_open_with_all_that_they_hold() {
    run(|| nodes::check_kept(&fixture(2)));
}

#[test]
fn a_folder_that_is_written_now_opens_with_all_that_it_holds() -> Result<()> {
    let folder = tempfile::tempdir()?;
    writing::write()?.save(folder.path())?;
    run(move || reading::check(folder.path()));
    Ok(())
}

#[test]
#[ignore = "adds a fixture to the repository"]
fn keep_folders_of_the_present_format() -> Result<()> {
    let written = writing::write()?;
    let folder = fixture(written.version());
    // This fails if the version has its fixture already.
    fs::create_dir(&folder)?;
    written.save(&folder)?;
    run(move || nodes::found_and_keep(&folder));
    Ok(())
}

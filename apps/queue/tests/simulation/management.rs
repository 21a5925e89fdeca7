//! Requests to the management API of a simulated broker.

use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
use plainsail::http::Method;
use plainsail::sim;
use plainsail_amqp::Connection;
use plainsail_queue::client::{self, Client};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::json::{Api, pause};

/// Runs `test` for each seed, on a broker that is up, and has small segments and little memory.
pub fn with_broker(seeds: Range<u64>, test: fn(&Rc<Cluster>) -> Result<()>) {
    crate::log_if_asked();
    sim::check(seeds, move || {
        let cluster = Cluster::new(16 << 10, 64 << 10);
        cluster.start();
        await_broker();
        test(&cluster)
    });
}

pub fn await_broker() {
    Api::new().call("about", json!({}));
}

/// Long enough for deliveries to arrive, and for acks and dead letters to be synced.
pub fn settle() {
    pause(100);
}

/// `line` is like "GET queues". Each request has a connection of its own, which no restart has broken.
pub fn request(user: &str, line: &str, body: Value) -> client::Result<Value> {
    let (method, path) = line.split_once(' ').unwrap();
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let client = Client::new(&format!("http://{user}:secret@broker:15672"))?;
    client.manage(method.parse::<Method>().unwrap(), path, body.as_bytes())
}

/// As the administrator.
#[track_caller]
pub fn manage(line: &str, body: Value) -> Value {
    request("test", line, body).unwrap_or_else(|error| panic!("{line}: {error}"))
}

pub fn get(path: &str) -> Value {
    manage(&format!("GET {path}"), Value::Null)
}

/// Adds the user `shop`, with no permissions.
pub fn add_shop() {
    manage("PUT users/shop", json!({"password": "secret", "tags": "management"}));
}

pub fn connect_as_shop(vhost: &str) -> plainsail_amqp::Result<Connection> {
    Connection::open(&format!("amqp://shop:secret@broker:5672/{vhost}"))
}

/// The reply code that `outcome` was refused with, if it was.
pub fn refusal<T>(outcome: plainsail_amqp::Result<T>) -> Option<u16> {
    outcome.err().map(|error| error.reply().unwrap_or_else(|| panic!("no refusal: {error}")).code)
}

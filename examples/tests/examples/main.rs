//! The examples, as real binaries. `producer` and `consumer` need the queue, whose tests run them.

mod broker;
mod find_a_bug;
mod json_service;
mod proxy;
mod registry;
mod shipping;
mod shop;
mod sockets;
mod web;

use std::io;

use plainsail::http::Client;
use plainsail_examples::Server;
use serde_json::Value;

/// The status and the body of the reply.
fn post(server: &Server, path: &str, body: &Value) -> io::Result<(u16, Value)> {
    let mut reply = Client::new().post_json(&format!("http://{}{path}", server.address), body)?;
    Ok((reply.status().as_u16(), reply.body_mut().json()?))
}

/// Sends `request`, which has to ask for the connection to close, and returns the whole reply.
fn exchange(server: &Server, request: &str) -> io::Result<String> {
    let mut stream = server.connect()?;
    io::Write::write_all(&mut stream, request.as_bytes())?;
    io::read_to_string(stream)
}

//! The real broker, within a test's own process.

use std::path::PathBuf;

use plainsail_queue::config::Config;
use plainsail_queue::server::Server;

pub fn url(address: &str) -> String {
    format!("amqp://shop:secret@{address}")
}

pub fn open(data: PathBuf, address: &str) -> Server {
    let config = Config {
        data,
        amqp: address.into(),
        http: "127.0.0.1:0".into(),
        tcp: "127.0.0.1:0".into(),
        users: serde_json::from_str(r#"[{"name": "shop", "password": "secret"}]"#).unwrap(),
        password_cost: 4,
        heartbeat_seconds: 2,
        segment_bytes: 1 << 20,
        ..Config::default()
    };
    Server::open(config).unwrap()
}

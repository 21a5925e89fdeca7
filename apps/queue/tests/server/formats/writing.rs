//! Writes a folder with something of every kind in it.
//!
//! The server runs in the simulator, for the sake of its wall clock. What it stores in the year 2500
//! is never due when the folder is read, and what it stores in 2026 always is.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use plainsail::http::Method;
use plainsail::sim::{Host, Sim};
use plainsail::{sync, time};
use plainsail_amqp::wire::{BasicProperties, Value as Field};
use plainsail_amqp::{AckMode, Message, Properties};
use plainsail_queue::server::Server;
use serde_json::{Value, json};

use super::{
    Doors, SEGMENT_BYTES, SPARSE_COUNT, TEN_YEARS_MS, definitions, definitions_since_format_2,
    header_field, is_worth_keeping,
};
use crate::harness::{body, table};

const YEAR_2500: Duration = Duration::from_secs(16_725_225_600);
const YEAR_2026: Duration = Duration::from_secs(1_767_225_600);
const SOON_MS: i32 = 10 * 60 * 1000;

pub struct Written {
    files: BTreeMap<String, Vec<u8>>,
    /// The open round's.
    token: Value,
}

impl Written {
    pub fn version(&self) -> u32 {
        header_field(&self.files["checkpoint"], 12)
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        fs::create_dir(folder.join("data"))?;
        for (name, contents) in &self.files {
            fs::write(folder.join("data").join(name), contents)?;
        }
        Ok(fs::write(folder.join("token.json"), format!("{}\n", self.token))?)
    }
}

pub fn write() -> Result<Written> {
    let outcome = Sim::new(1).run(move || {
        serve_in(YEAR_2500, |doors| {
            define(doors)?;
            store_what_stays(doors)?;
            leave_sparse_segments(doors)
        })?;
        let token = serve_in(YEAR_2026, |doors| {
            store_what_falls_due(doors)?;
            let token = open_a_round(doors)?;
            fill_the_tail(doors).map(|()| token)
        })?;
        let mut files = BTreeMap::new();
        for (path, _) in Host::current().files() {
            let name = path.file_name().unwrap().to_str().unwrap();
            if is_worth_keeping(name) {
                files.insert(name.to_owned(), plainsail::fs::read(&path)?);
            }
        }
        anyhow::Ok(Written { files, token })
    });
    Ok(outcome?.value)
}

/// Starts a server, does `work`, lets the housekeeper catch up, and stops cleanly.
fn serve_in<T>(moment: Duration, work: impl FnOnce(&Doors) -> Result<T>) -> Result<T> {
    Host::current().set_wall_clock(UNIX_EPOCH + moment);
    let server = Server::open(serde_json::from_value(json!({
        "data": "/data",
        "users": [{"name": "ops", "password": "secret"}],
        "vhosts": ["/", "shop"],
        "segment_bytes": SEGMENT_BYTES,
        "memory_bytes": 16 << 10,
    }))?)?;
    let (ask_to_stop, stop) = sync::channel(1);
    let serving = plainsail::spawn_local(move || server.run(&stop))?;
    // A server believes such a jump only once it has lasted.
    time::sleep(time::SteadyClock::PATIENCE + Duration::from_secs(1))?;
    let doors = Doors::open("127.0.0.1:5672", "127.0.0.1:15672", "127.0.0.1:15673")?;
    doors.channel.enable_confirms(1)?;
    let value = work(&doors)?;
    time::sleep(Duration::from_secs(5))?;
    drop((doors, ask_to_stop));
    serving.join()?.map(|()| value)
}

fn define(doors: &Doors) -> Result<()> {
    let clerk = br#"{"password": "teapot", "tags": "management"}"#;
    doors.client.manage(Method::PUT, "users/clerk", clerk)?;
    for file in [definitions(), definitions_since_format_2()] {
        doors.client.manage(Method::POST, "definitions", file.to_string().as_bytes())?;
    }
    Ok(())
}

fn publish(doors: &Doors, message: Message<'_>, properties: BasicProperties) -> Result<()> {
    let properties = Properties::new(&properties.with_delivery_mode(2))?;
    Ok(doors.channel.publish_confirmed(message.properties(&properties))?)
}

fn push(doors: &Doors, queue: &str, messages: Value) -> Result<()> {
    doors.call("push", json!({"queue": queue, "messages": messages})).map(drop)
}

fn store_what_stays(doors: &Doors) -> Result<()> {
    let channel = &doors.channel;
    let take = |queue| anyhow::Ok(channel.get(queue, AckMode::Manual)?.context(queue)?.tag());

    push(doors, "classic", json!(["acknowledged", "unacknowledged"]))?;
    channel.ack(take("classic")?)?;
    take("classic")?;
    let blue = table(&[("colour", Field::LongString("blue".into()))]);
    let properties = BasicProperties::default().with_headers(blue).with_message_id("42".into());
    publish(doors, Message::new("events", "order.paid", b"routed"), properties)?;

    let with_priority = |body, priority| json!({"body": body, "priority": priority});
    push(doors, "priority", json!([with_priority("low", 1), with_priority("high", 5)]))?;
    push(doors, "ttl", json!(["by the queue's TTL"]))?;
    let five_years = (TEN_YEARS_MS / 2).to_string();
    let expiring = BasicProperties::default().with_expiration(five_years.into());
    publish(doors, Message::to_queue("ttl", b"by its own TTL"), expiring)?;

    push(doors, "quorum", json!(["given back twice"]))?;
    (0..2).try_for_each(|_| anyhow::Ok(channel.reject(take("quorum")?, true)?))?;
    push(doors, "rejects", json!(["rejected"]))?;
    channel.reject(take("rejects")?, false)?;

    push(doors, "spills", json!(["admitted", "waitlisted"]))?;
    (0..2).try_for_each(|_| anyhow::Ok(channel.reject(take("spills")?, false)?))?;

    push(doors, "stream", json!(["first", "second", "third"]))?;
    push(doors, "later", json!([{"body": "never due", "delay_ms": SOON_MS}]))?;
    push(doors, "ids", json!([{"body": "once", "id": "order-1"}]))?;

    let shop = doors.shop_channel("ops:secret")?;
    shop.enable_confirms(1)?;
    Ok(shop.publish_confirmed(Message::to_queue("till", b"36.00"))?)
}

fn leave_sparse_segments(doors: &Doors) -> Result<()> {
    for number in 0..SPARSE_COUNT {
        doors.channel.publish_confirmed(Message::to_queue("sparse", &body(number, 100)))?;
        doors.channel.publish_confirmed(Message::to_queue("junk", &[b'j'; 12 << 10]))?;
        doors.channel.purge_queue("junk")?;
    }
    Ok(())
}

fn store_what_falls_due(doors: &Doors) -> Result<()> {
    let delay =
        BasicProperties::default().with_headers(table(&[("x-delay", Field::LongInt(SOON_MS))]));
    publish(doors, Message::new("delayer", "due", b"from the exchange"), delay)?;
    push(doors, "due", json!([{"body": "from a push", "delay_ms": 2 * SOON_MS}]))?;
    let expiring = BasicProperties::default().with_expiration(SOON_MS.to_string().into());
    publish(doors, Message::to_queue("expires", b"expired"), expiring)
}

/// The first round reads one message of the stream and commits. The second stays open.
fn open_a_round(doors: &Doors) -> Result<Value> {
    push(doors, "in", json!(["pulled", "waiting"]))?;
    let definition = json!({"transaction": "billing", "pull": ["in", "stream"], "push": ["out"],
                            "timeout_ms": 3_600_000});
    let mut reply = doors.call("createtransaction", definition)?;
    for (name, mut call) in [
        ("pull", json!({"queue": "stream"})),
        ("commit", json!({"mark": "line 7"})),
        ("pull", json!({"queue": "in"})),
        ("pull", json!({"queue": "stream"})),
        ("push", json!({"queue": "out", "messages": ["staged"]})),
    ] {
        (call["transaction"], call["token"]) = ("billing".into(), reply["token"].take());
        reply = doors.call(name, call)?;
    }
    Ok(reply["token"].take())
}

fn fill_the_tail(doors: &Doors) -> Result<()> {
    // More than fits in memory, so that some spill to a volatile lane.
    for _ in 0..10 {
        doors
            .channel
            .publish_confirmed(Message::to_queue("transient", &[b't'; 1000]).transient())?;
    }
    push(doors, "tail", json!(["after the checkpoint"]))
}

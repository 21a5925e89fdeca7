//! Opens a copy of a folder with the real binary, and finds in it all that `writing` put there.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use plainsail::http::Method;
use plainsail_amqp::wire::Value as Field;
use plainsail_amqp::{AckMode, Delivery, Message};
use serde_json::{Value, json};

use super::{
    Doors, SEGMENT_BYTES, SPARSE_COUNT, copy_data, definitions, definitions_since_format_2,
    header_field,
};
use crate::harness::json::bodies;
use crate::harness::{Server, code_of, depth, drain, eventually, numbers_of};

pub fn check(fixture: &Path) -> Result<()> {
    let mut server = server_with_a_copy_of(fixture)?;
    server.resume();
    if version_of(fixture)? >= 2 {
        // The first start after a long gap waits for a minute, in case the machine's clock is wrong.
        server.restart();
    }
    check_contents(&server, fixture)?;
    server.restart();
    server.stop();
    Ok(())
}

fn version_of(fixture: &Path) -> Result<u32> {
    Ok(header_field(&fs::read(fixture.join("data/checkpoint"))?, 12))
}

pub fn server_with_a_copy_of(fixture: &Path) -> Result<Server> {
    let server = Server::prepare(json!({"segment_bytes": SEGMENT_BYTES}));
    copy_data(&fixture.join("data"), &server.path("data"))?;
    check_files(&server).map(|()| server)
}

pub fn check_contents(server: &Server, fixture: &Path) -> Result<()> {
    let doors =
        Doors::open(&server.address, &server.address_of("HTTP"), &server.address_of("framed TCP"))?;
    check_definitions(&doors)?;
    check_accounts(&doors)?;
    check_queues(&doors)?;
    check_clocks(&doors)?;
    if version_of(fixture)? >= 2 {
        check_kinds_since_format_2(&doors)?;
    }
    check_the_round(&doors, serde_json::from_slice(&fs::read(fixture.join("token.json"))?)?)
}

/// The folder has every kind of file, a tail that only the log holds, and no damage.
fn check_files(server: &Server) -> Result<()> {
    let mut files = Vec::new();
    for entry in fs::read_dir(server.path("data"))? {
        files.push(fs::read(entry?.path())?);
    }
    let kinds: BTreeSet<_> = files.iter().map(|file| header_field(file, 8)).collect();
    assert_eq!(kinds, (1..=5).collect());
    let holds_tail =
        |file: &&Vec<u8>| memchr::memmem::find(file, b"after the checkpoint").is_some();
    let tail = files.iter().find(holds_tail).context("the tail")?;
    assert!(header_field(tail, 16) >= header_field(&fs::read(server.path("data/checkpoint"))?, 16));

    let mut command = Command::new(env!("CARGO_BIN_EXE_plainsail-queue"));
    command.args(["check", "--data"]).arg(server.path("data"));
    let checked = plainsail::blocking(|| command.output())??;
    assert!(checked.status.success(), "{checked:?}");
    Ok(())
}

/// Whether `whole` has every field and every element of `part`.
fn includes(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(name, value)| includes(&whole[name], value))
        }
        (Value::Array(all), Value::Array(some)) => {
            some.iter().all(|wanted| all.iter().any(|found| includes(found, wanted)))
        }
        _ => whole == part,
    }
}

#[track_caller]
fn assert_includes(whole: &Value, part: Value) {
    assert!(includes(whole, &part), "{part} is not in {whole}");
}

#[track_caller]
fn expect(doors: &Doors, queue: &str, wanted: &[&str]) -> Vec<Delivery> {
    let found = drain(&doors.channel, queue).unwrap();
    let texts: Vec<_> = found.iter().map(|it| String::from_utf8_lossy(it.body())).collect();
    assert_eq!(texts, wanted, "in {queue}");
    found
}

fn header(delivery: &Delivery, name: &str) -> Option<Field> {
    delivery.properties().unwrap().headers().as_ref()?.inner().get(name).cloned()
}

fn check_definitions(doors: &Doors) -> Result<()> {
    let exported = doors.client.manage(Method::GET, "definitions", b"")?;
    assert_includes(&exported, definitions());
    assert_includes(&exported["users"], json!([{"name": "clerk", "tags": ["management"]}]));
    assert_includes(&exported["users"], json!([{"name": "ops", "tags": ["administrator"]}]));
    assert_eq!(exported["users"].as_array().map(Vec::len), Some(2));

    // The policy keeps two messages, and the bindings route.
    doors.call("push", json!({"queue": "tail", "messages": ["new"]}))?;
    expect(doors, "tail", &["after the checkpoint", "new"]);
    doors.call("push", json!({"queue": "tail", "messages": ["a", "b", "c"]}))?;
    expect(doors, "tail", &["b", "c"]);
    doors.channel.enable_confirms(1)?;
    Ok(doors.channel.publish_confirmed(Message::new("events", "order.new", b"routed now"))?)
}

fn check_accounts(doors: &Doors) -> Result<()> {
    assert_eq!(code_of(doors.shop_channel("clerk:kettle").map(drop)), 403);
    let clerk = doors.shop_channel("clerk:teapot")?;
    assert_eq!(clerk.get("till", AckMode::Automatic)?.context("till")?.body(), b"36.00");
    assert_eq!(code_of(clerk.declare_queue("other")), 403);
    Ok(())
}

fn check_queues(doors: &Doors) -> Result<()> {
    let classic = expect(doors, "classic", &["unacknowledged", "routed", "routed now"]);
    assert_eq!([classic[0].redelivered(), classic[1].redelivered()], [true, false]);
    for routed in [&classic[1], &expect(doors, "copy", &["routed"])[0]] {
        assert_eq!((routed.exchange(), routed.routing_key()), (&b"events"[..], &b"order.paid"[..]));
        assert_eq!(routed.properties()?.message_id(), &Some("42".into()));
        assert_eq!(header(routed, "colour"), Some(Field::LongString("blue".into())));
    }
    expect(doors, "priority", &["high", "low"]);
    let quorum = expect(doors, "quorum", &["given back twice"]);
    assert_eq!(header(&quorum[0], "x-delivery-count"), Some(Field::LongLongInt(2)));
    assert_eq!(numbers_of(&drain(&doors.channel, "sparse")?), Vec::from_iter(0..SPARSE_COUNT));
    for queue in ["junk", "transient", "rejects"] {
        expect(doors, queue, &[]);
    }
    Ok(())
}

fn check_clocks(doors: &Doors) -> Result<()> {
    expect(doors, "ttl", &["by the queue's TTL", "by its own TTL"]);
    let later = &doors.client.queues(Some("later"))?[0];
    assert_eq!((later.messages, later.delayed), (0, 1));
    let repeat = json!({"queue": "ids", "messages": [{"body": "twice", "id": "order-1"}]});
    assert_eq!(doors.call("push", repeat)?["stored"], 0);
    expect(doors, "ids", &["once"]);

    for queue in ["due", "dead"] {
        eventually(queue, || (depth(&doors.channel, queue).unwrap() >= 2).then_some(()));
    }
    let mut due: Vec<_> =
        drain(&doors.channel, "due")?.iter().map(|it| it.body().to_vec()).collect();
    // They fall due together, from two places.
    due.sort();
    assert_eq!(due, [&b"from a push"[..], b"from the exchange"]);
    for letter in expect(doors, "dead", &["rejected", "expired"]) {
        let reason = Field::LongString(letter.body().into());
        assert_eq!(header(&letter, "x-first-death-reason"), Some(reason));
    }
    Ok(())
}

fn check_kinds_since_format_2(doors: &Doors) -> Result<()> {
    assert_includes(
        &doors.client.manage(Method::GET, "definitions", b"")?,
        definitions_since_format_2(),
    );
    for body in ["admitted", "waitlisted"] {
        let found = eventually(body, || doors.channel.get("full", AckMode::Automatic).unwrap());
        assert_eq!(found.body(), body.as_bytes());
    }
    Ok(())
}

fn check_the_round(doors: &Doors, token: Value) -> Result<()> {
    let open = json!([{"state": "open", "pulled": 2, "staged": 1, "mark": "line 7"}]);
    assert_includes(&doors.call("querytransaction", json!({}))?["transactions"], open);
    expect(doors, "out", &[]);
    let step = doors.call("commit", json!({"transaction": "billing", "token": token}))?;
    expect(doors, "out", &["staged"]);
    expect(doors, "in", &["waiting"]);
    let rest = json!({"transaction": "billing", "token": step["token"], "count": 10});
    assert_eq!(bodies(&doors.call("pull", rest)?), ["third"]);

    doors.client.create_transaction("audit", &[], &["stream"])?;
    let all = doors.client.take_over("audit")?.pull(None, 10, Default::default(), false)?;
    assert_eq!(
        Vec::from_iter(all.iter().map(|it| it.bytes().into_owned())).concat(),
        b"firstsecondthird"
    );
    Ok(())
}

//! Writes that time out, and land after a later call was acknowledged.

use serde_json::json;

use crate::harness::{Clocked, DAY, HOUR, Mongod, Relay, Server};

fn start() -> (Mongod, Relay, Server) {
    let mongod = Mongod::shared();
    let relay = Relay::to(&mongod);
    let server = Server::start(&relay.url(), json!({}));
    (mongod, relay, server)
}

#[test]
#[ignore = "needs mongod"]
fn an_unlock_does_not_undo_a_later_lock() {
    let (_mongod, relay, server) = start();
    let id = server.put("replays", b"kept");
    server.lock(&id).expect(200);
    relay.hold_next("update", "locked-");
    server.unlock(&id).expect(503);
    server.await_replay();
    server.lock(&id).expect(200);
    relay.release();
    assert_eq!(server.describe(&id)["locked"], true);
}

#[test]
#[ignore = "needs mongod"]
fn a_lock_does_not_undo_a_later_unlock() {
    let (_mongod, relay, server) = start();
    let id = server.put("replays", b"free");
    // A first lock inserts its record, and a later one replaces a tombstone.
    for command in ["insert", "update"] {
        relay.hold_next(command, "locked-");
        server.lock(&id).expect(503);
        server.await_replay();
        server.unlock(&id).expect(200);
        relay.release();
        assert_eq!(server.describe(&id)["locked"], false);
    }
}

#[test]
#[ignore = "needs mongod"]
fn a_delete_does_not_undo_a_later_lock_nor_a_put_a_later_delete() {
    let (_mongod, relay, server) = start();
    let id = server.put("replays", b"kept");
    relay.hold_next("insert", "locked-");
    server.delete(&id).expect(503);
    server.await_replay();
    server.lock(&id).expect(200);
    relay.release();
    server.has(&id, b"kept");
    assert_eq!(server.describe(&id)["locked"], true);

    relay.hold_next("insert", "day-");
    let id = server.put("replays", b"mistaken");
    server.await_replay();
    server.delete(&id).expect(204);
    relay.release();
    server.lacks(&id);
}

#[test]
#[ignore = "needs mongod"]
fn a_drop_spares_the_partition_that_was_made_after_it() {
    let mongod = Mongod::shared();
    let relay = Relay::to(&mongod);
    let server = Clocked::start(&relay.url());
    server.put("logs", b"old");
    server.pass(DAY);
    relay.hold_next("drop", "day-");
    server.pass(6 * HOUR);
    server.await_replay();
    server.pass(1);
    assert!(!mongod.collections().iter().any(|name| name.starts_with("day-")));

    server.jump(-DAY - 6 * HOUR);
    let id = server.put("logs", b"new");
    assert!(mongod.collections().contains(&"day-2030-06-15-group-1023".into()));
    relay.release();
    server.has(&id, b"new");
}

#[test]
#[ignore = "needs mongod"]
fn a_claim_whose_object_is_in_a_spool_gives_its_id_to_no_other_content() {
    let (mongod, relay, mut first) = start();
    let second = Server::start(&mongod.url(), json!({}));
    first.put("replays", b"before");
    // The claim lands late, and the object does not leave the spool.
    relay.hold_next("insert", "day-");
    relay.close_while_holding();
    let id = first.put_once("key", b"first").id();
    first.kill();
    relay.release();

    second.get(&id).is_refusal(503, "not_yet_available", &id);
    second.put_once("key", b"other").is_refusal(409, "idempotency_key_reused", "key");
    assert_eq!(second.put_once("key", b"first").id(), id);
    first.flags.push(format!("--backend={}", mongod.url()));
    first.resume();
    first.await_replay();
    first.has(&id, b"first");
    second.has(&id, b"first");
}

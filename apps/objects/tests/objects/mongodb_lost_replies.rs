//! One server is cut off from the database, with a write that took effect, while another goes on.

use serde_json::json;

use crate::harness::{Backing, Clocked, Cut, DAY, Mongod, Relay, Server, wait_until};

/// The second server has no relay.
fn start() -> (Relay, Server, Server) {
    let mongod = Mongod::shared();
    let relay = Relay::to(&mongod);
    let [cut_off, other] = [relay.url(), mongod.url()].map(|url| Server::start(&url, json!({})));
    (relay, cut_off, other)
}

/// Returns once the server reads from the database again. It cannot replay its spool yet.
fn allow_reads(relay: &Relay, server: &Server) {
    relay.cut(Cut::Writes);
    wait_until("reads", || server.get("1").status == 404);
}

fn mend(relay: &Relay, server: &Server) {
    relay.cut(Cut::Nothing);
    server.await_replay();
}

#[test]
#[ignore = "needs mongod"]
fn a_put_that_is_spooled_and_stored_is_not_both_locked_and_deleted() {
    let (relay, cut_off, other) = start();
    relay.lose_reply_to_next("insert", "day-");
    let id = cut_off.put("replays", b"deleted");
    cut_off.has(&id, b"deleted");
    cut_off.lock(&id).expect(503);
    other.delete(&id).expect(204);
    allow_reads(&relay, &cut_off);
    cut_off.lacks(&id);
    assert_eq!(cut_off.list("replays", ""), [""; 0]);
    mend(&relay, &cut_off);
    cut_off.lacks(&id);

    relay.lose_reply_to_next("insert", "day-");
    let id = cut_off.put("replays", b"locked");
    other.lock(&id).expect(200);
    assert_eq!([cut_off.delete(&id), cut_off.unlock(&id)].map(|it| it.status), [503; 2]);
    allow_reads(&relay, &cut_off);
    assert_eq!(cut_off.describe(&id)["locked"], true);
    cut_off.delete(&id).expect(409);
    mend(&relay, &cut_off);
    cut_off.has(&id, b"locked");
}

#[test]
#[ignore = "needs mongod"]
fn a_spooled_object_that_another_server_locked_is_not_missing_after_its_expiry() {
    let mongod = Mongod::shared();
    let relay = Relay::to(&mongod);
    let (cut_off, other) = (Clocked::start(&relay.url()), Server::start(&mongod.url(), json!({})));
    relay.lose_reply_to_next("insert", "day-");
    let [locked, only_spooled] = [(); 2].map(|()| cut_off.put("replays", b"x"));
    other.lock(&locked).expect(200);
    cut_off.pass(31 * DAY);
    cut_off.get(&locked).expect(503);
    cut_off.get(&only_spooled).expect(404);
    relay.cut(Cut::Nothing);
    wait_until("the lock to be seen", || cut_off.get(&locked).status == 200);
}

#[test]
#[ignore = "needs mongod"]
fn an_object_whose_replay_was_cut_off_is_not_both_locked_and_deleted() {
    let (relay, mut cut_off, other) = start();
    relay.cut(Cut::Everything);
    let id = cut_off.put_once("key", b"kept").id();
    cut_off.lock(&id).expect(200);
    relay.lose_reply_to_next("insert", "day-");
    relay.cut(Cut::Nothing);
    wait_until("the replay to be cut off", || relay.is_cut());
    cut_off.kill_and_restart();
    cut_off.unlock(&id).expect(503);
    other.has(&id, b"kept");
    other.delete(&id).is_refusal(503, "not_yet_available", &id);
    mend(&relay, &cut_off);
    other.delete(&id).expect(409);
}

#[test]
#[ignore = "needs mongod"]
fn the_lock_of_a_spooled_put_stops_a_delete_and_yields_to_a_later_unlock() {
    let (relay, cut_off, other) = start();
    for is_unlocked in [false, true] {
        relay.lose_reply_to_next("insert", "day-");
        let id = cut_off.call("POST /v1/groups/replays/objects?lock=true", &[], "kept").id();
        other.delete(&id).is_refusal(503, "not_yet_available", &id);
        if is_unlocked {
            other.unlock(&id).expect(200);
        }
        mend(&relay, &cut_off);
        assert_eq!(other.describe(&id)["locked"], !is_unlocked);
    }

    // Only its claim arrives, and a retry without the lock stores the object.
    relay.lose_reply_to_next("insert", "day-");
    let id = cut_off.put_once_locked("key", b"kept").id();
    assert_eq!(other.put_once("key", b"kept").id(), id);
    other.delete(&id).expect(503);
    mend(&relay, &cut_off);
    other.delete(&id).expect(409);
}

#[test]
#[ignore = "needs mongod"]
fn a_retry_during_an_outage_never_gets_the_id_of_a_deleted_object() {
    let (relay, cut_off, other) = start();
    let stored = cut_off.put_once("stored", b"x").id();
    relay.lose_reply_to_next("insert", "day-");
    let in_both = cut_off.put_once("in both", b"x").id();
    assert_eq!(other.put_once("in both", b"x").id(), in_both);
    for (key, id) in [("stored", &stored), ("in both", &in_both)] {
        other.delete(id).expect(204);
        cut_off.put_once(key, b"x").is_refusal(503, "backend_unreachable", "try again");
    }
    mend(&relay, &cut_off);
    for key in ["stored", "in both"] {
        other.has(&cut_off.put_once(key, b"x").id(), b"x");
    }
}

#[test]
#[ignore = "needs mongod"]
fn a_retry_that_asks_for_a_lock_during_an_outage_gets_it_or_fails() {
    let (relay, cut_off, other) = start();
    let stored = cut_off.put_once("stored", b"x").id();
    relay.cut(Cut::Everything);
    let spooled = cut_off.put_once("spooled", b"x").id();
    cut_off.put_once_locked("stored", b"x").expect(503);
    assert_eq!(cut_off.put_once_locked("spooled", b"x").id(), spooled);
    mend(&relay, &cut_off);
    assert_eq!(cut_off.put_once_locked("stored", b"x").id(), stored);
    for id in [stored, spooled] {
        assert_eq!(other.describe(&id)["locked"], true);
    }
}

#[test]
#[ignore = "needs mongod"]
fn the_sweep_finishes_a_delete_that_was_cut_off_at_any_step() {
    let mongod = Mongod::shared();
    let relay = Relay::to(&mongod);
    let (mut cut_off, backing) = (Server::start(&relay.url(), json!({})), Backing::Mongo(mongod));
    for (command, collection) in [("insert", "locked-"), ("update", "day-")] {
        let id = cut_off.put("replays", b"x");
        relay.lose_reply_to_next(command, collection);
        cut_off.delete(&id).expect(503);
        relay.cut(Cut::Nothing);
        cut_off.kill_and_restart();
        cut_off.await_log("cleaned up");
        cut_off.lacks(&id);
        assert_eq!(backing.census(&cut_off.folder), (0, 0));
    }
}

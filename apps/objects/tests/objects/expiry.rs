//! Lifetimes, locks and ids, under a clock that the test moves.

use std::collections::BTreeSet;

use serde_json::json;

use crate::harness::{BATCH, Backing, Clocked, DAY, HOUR, content, in_parallel, wait_until};

on_all_back_ends!(
    a_partition_goes_only_after_its_last_object_and_the_grace,
    a_locked_object_is_readable_at_any_age,
    a_lock_that_races_expiry_holds_or_fails,
    ids_and_retries_survive_clock_steps,
);

const GRACE: i64 = 6 * HOUR;
const REPLAYS: &str = "day-2030-06-15-group-8";

fn a_partition_goes_only_after_its_last_object_and_the_grace(backing: &Backing) {
    let mut server = Clocked::start(&backing.name());
    let (month, for_ever) = (server.put("replays", b"month"), server.put("default", b"for ever"));
    let expected = json!({
        "id": month, "group": "replays", "size": 5, "locked": false, "description": null,
        "created": "2030-06-15T12:00:00Z", "expires": "2030-07-15T12:00:00Z",
    });
    assert_eq!(server.describe(&month), expected);

    // The same partition gets a shorter-lived object, and then the group goes altogether.
    server.folder.configure(json!({"groups": [{"name": "short", "id": 8, "alive_days": 2}]}));
    wait_until("the reload", || server.describe(&month)["group"] == "short");
    let brief = server.put("short", b"brief");
    server.folder.configure(json!({"groups": []}));
    server.restart();
    assert_eq!(server.describe(&month), expected);
    server.pass(2 * DAY - 1);
    server.has(&brief, b"brief");
    server.pass(1);
    server.lacks(&brief);
    server.pass(2 * GRACE);
    server.has(&month, b"month");

    // A wrong clock hides objects, but deletes none unless it stays wrong for the whole grace.
    for _ in 0..2 {
        server.jump(1000 * DAY);
        server.lacks(&month);
        server.jump(1000 * DAY);
        server.pass(GRACE - 1);
        server.jump(-2000 * DAY);
        server.has(&month, b"month");
    }

    server.pass(28 * DAY);
    server.pass(GRACE - 1);
    assert_eq!(backing.partitions(&server.folder), ["day-2030-06-15-group-0", REPLAYS]);
    server.pass(1);
    assert_eq!(backing.partitions(&server.folder), ["day-2030-06-15-group-0"]);
    server.has(&for_ever, b"for ever");
    assert_eq!(server.describe(&for_ever)["expires"], json!(null));
}

fn a_locked_object_is_readable_at_any_age(backing: &Backing) {
    let mut server = Clocked::start(&backing.name());
    let large = content(1, BATCH + 9);
    let at_once = server.call("POST /v1/groups/replays/objects?lock=true", &[], &large).id();
    let [later, undone, never] = [b"later", b"undo!", b"never"].map(|it| server.put("replays", it));
    for id in [&later, &later, &undone] {
        server.lock(id).expect(200);
    }
    for id in [&undone, &undone, &never] {
        server.unlock(id).expect(200);
        assert_eq!(server.describe(id)["locked"], false);
    }
    server.pass(30 * DAY - 1);
    server.has(&undone, b"undo!");
    server.pass(1);
    server.lacks(&undone);
    server.lock(&never).expect(404);

    server.pass(GRACE);
    assert_eq!(backing.partitions(&server.folder), ["locked-2030-group-8"]);
    server.pass(9000 * DAY);
    server.restart();
    server.has(&at_once, &large);
    assert_eq!(server.describe(&at_once)["locked"], true);
    server.unlock(&at_once).expect(200);
    server.lacks(&at_once);

    // The clock turns out to have been wrong, and the day's partition is gone.
    server.jump(-9010 * DAY);
    server.unlock(&later).expect(200);
    server.has(&later, b"later");
    assert_eq!(server.describe(&later)["expires"], "2030-07-15T12:00:00Z");
    server.stop();
    assert_eq!(backing.census(&server.folder), (1, 1));
}

fn a_lock_that_races_expiry_holds_or_fails(backing: &Backing) {
    let mut server = Clocked::start(&backing.name());
    let bytes = content(4, 2 * BATCH);
    let ids = in_parallel(6, |_| server.put("replays", &bytes));
    let statuses = in_parallel(ids.len() + 1, |index| match ids.get(index) {
        Some(id) => server.lock(id).status,
        None => {
            wait_until("a lock to begin", || backing.partitions(&server.folder).len() == 2);
            server.pass(31 * DAY);
            server.pass(GRACE);
            0
        }
    });
    assert_eq!(backing.partitions(&server.folder), ["locked-2030-group-8"]);
    for (id, status) in ids.iter().zip(&statuses) {
        match status {
            200 => server.has(id, &bytes),
            404 => server.lacks(id),
            other => panic!("a lock was answered with {other}"),
        }
    }
    server.stop();
    let held = statuses.iter().filter(|&&status| status == 200).count();
    assert_eq!(backing.census(&server.folder), (held, held * 8));
}

fn ids_and_retries_survive_clock_steps(backing: &Backing) {
    let (mut server, mut ids) = (Clocked::start(&backing.name()), BTreeSet::new());
    for (round, step) in
        [0, 0, -1, -DAY, DAY + 1, 4000 * DAY, -4000 * DAY, 0].into_iter().enumerate()
    {
        server.jump(step);
        if round % 3 == 1 {
            server.restart();
        }
        for _ in 0..3 {
            assert!(ids.insert(server.put("default", b"x")), "an id repeats in round {round}");
        }
    }
    let id: u64 = server.put("replays", b"x").parse().unwrap();
    let seconds_since_2020 = 1_907_755_200 - 1_577_836_800;
    assert!((id >> 32).abs_diff(seconds_since_2020) < 60, "ids stayed in the future");
    assert_eq!(id >> 22 & 1023, 8);

    let first = server.put_once("key", b"x").id();
    for step in [DAY, -2 * DAY] {
        server.jump(step);
        assert_eq!(server.put_once("key", b"x").id(), first);
    }
    server.jump(3 * DAY);
    assert_ne!(server.put_once("key", b"another").id(), first);
}

#[test]
fn a_ruined_day_file_hides_no_locked_object_and_still_expires() {
    // Each is a byte to write over everything from an offset on.
    let ruins =
        [(0, 0), (4096, 0), (4096, 1), (4096, 0xff)].map(|(offset, byte)| ("index", offset, byte));
    for (file, offset, byte) in ruins.into_iter().chain([("log", 0, 0)]) {
        let mut server = Clocked::start("embedded");
        let [locked, plain] = [b"locked", b"plain!"].map(|it| server.put("replays", it));
        server.lock(&locked).expect(200);
        server.stop();
        let path = server.folder.path(&format!("data/store/{REPLAYS}/{file}"));
        let mut bytes = std::fs::read(&path).unwrap();
        bytes[offset..].fill(byte);
        std::fs::write(&path, bytes).unwrap();
        server.restart();

        server.has(&locked, b"locked");
        server.get(&plain).expect(500);
        server.pass(30 * DAY);
        server.pass(GRACE);
        server.lacks(&plain);
        server.has(&locked, b"locked");
    }
}

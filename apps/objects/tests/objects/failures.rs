//! Kills, broken connections, damaged disks and stalled clients.

use std::io::{Read, Write};
use std::net::Shutdown;

use serde_json::json;

use crate::harness::{BATCH, Backing, CHUNK, Load, Server, content, wait_until};

on_all_back_ends!(
    a_kill_under_load_loses_no_answered_put_or_delete,
    cut_off_work_leaves_nothing,
    damaged_bytes_are_never_a_success,
);

const PUT: &str = "POST /v1/groups/replays/objects";

fn a_kill_under_load_loses_no_answered_put_or_delete(backing: &Backing) {
    let (mut server, mut loads) = (Server::start(&backing.name(), json!({})), Vec::new());
    for round in 0..3 {
        let mut load = Load::start(&server, round);
        load.await_more(20 + round as usize * 3);
        server.kill_and_restart();
        load.end();
        loads.push(load);
    }
    let records: usize = loads.iter_mut().map(|load| load.check(&server)).sum();
    server.stop();
    assert_eq!(backing.census(&server.folder).0, records);
}

fn cut_off_work_leaves_nothing(backing: &Backing) {
    let mut server = Server::start(&backing.name(), json!({}));
    let bytes = content(1, 12 * BATCH);
    let mut broken = server.begin(PUT, bytes.len(), &bytes[..2 * BATCH]);
    broken.shutdown(Shutdown::Write).unwrap();
    let mut reply = String::new();
    broken.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 400"), "{reply}");

    // An upload and a lock are both half done when the server dies.
    let id = server.put("replays", &bytes);
    let _upload = server.begin(PUT, bytes.len(), &bytes[..8 * BATCH]);
    let _lock = server.begin(&format!("PUT /v1/objects/{id}/lock"), 0, &[]);
    wait_until("the lock to begin", || {
        backing.partitions(&server.folder).iter().any(|it| it.starts_with("locked"))
    });
    server.kill();
    backing.await_late_writes();
    server.resume();
    server.has(&id, &bytes);
    let copies = if server.describe(&id)["locked"] == true { 2 } else { 1 };
    // A stop may come before the start's sweep has finished.
    wait_until("the sweep", || {
        server.stop();
        let census = backing.census(&server.folder);
        server.resume();
        server.has(&id, &bytes);
        census == (copies, copies * 48)
    });
    let local = std::fs::read_dir(server.folder.path("data/local")).unwrap();
    assert_eq!(
        local.count(),
        3,
        "there is more than the lock, the barrier and the control partition"
    );
}

fn damaged_bytes_are_never_a_success(backing: &Backing) {
    let mut server = Server::start(&backing.name(), json!({}));
    let marker = b"<the place to damage>";
    let late = [&content(1, BATCH + CHUNK)[..], marker].concat();
    let (small, large) = (server.put_once("key", marker).id(), server.put("replays", &late));
    let described = [("object-description", "\"<the place to damage>\"")];
    let (bad_record, sound) =
        (server.call(PUT, &described, "x").id(), server.put("replays", b"sound"));
    let locked = server.call(&format!("{PUT}?lock=true"), &[], marker).id();
    let locked_bad_record = server.call(&format!("{PUT}?lock=true"), &described, "y").id();
    server.stop();
    backing.damage(&server.folder, marker);
    server.resume();

    // Its sound copy is the only one that can be found, so it stays.
    server.unlock(&locked_bad_record).is_refusal(500, "damaged", &locked_bad_record);
    server.has(&locked_bad_record, b"y");

    for id in [&small, &bad_record] {
        server.get(id).is_refusal(500, "damaged", id);
    }
    assert!(server.try_call(&format!("GET /v1/objects/{large}"), &[], "").is_err());
    let start = server.call(&format!("GET /v1/objects/{large}"), &[("range", "bytes=0-9")], "");
    assert_eq!(start.expect(206).body, late[..10]);
    server.lock(&large).is_refusal(500, "damaged", &large);
    assert_eq!(server.describe(&large)["locked"], false);
    let batch = server.batch(json!([large, sound])).json();
    assert_eq!(batch["objects"][0]["error"]["code"], "damaged");
    assert_eq!(batch["objects"][1]["content_base64"], "c291bmQ=");

    // Whatever has the right bytes mends the object.
    server.has(&locked, marker);
    server.unlock(&locked).expect(200);
    server.has(&locked, marker);
    assert_eq!(server.put_once("key", marker).id(), small);
    server.has(&small, marker);
}

#[test]
fn a_failing_disk_fails_puts_and_loses_none_that_were_answered() {
    let server = Server::start("embedded", json!({}));
    let (before, bytes) = (server.put("replays", b"before"), content(1, 3 * BATCH));
    // The chunks of this upload are not yet durable when another's write fails.
    let mut bystander = server.begin(PUT, bytes.len(), &bytes[..BATCH + CHUNK]);
    wait_until("its first chunks", || server.folder.store_bytes() > BATCH as u64);
    server.limit_files_to(Some(4 * BATCH as u64));
    server.call(PUT, &[], &content(2, 6 * BATCH)).is_refusal(507, "disk_full", "disk");
    server.has(&before, b"before");

    server.limit_files_to(None);
    server.has(&server.put("replays", &bytes), &bytes);
    bystander.write_all(&bytes[BATCH + CHUNK..]).unwrap();
    bystander.shutdown(Shutdown::Write).unwrap();
    let mut reply = String::new();
    bystander.read_to_string(&mut reply).unwrap();
    match reply.split_once(r#"{"id":""#) {
        Some((_, id)) => server.has(id.trim_end_matches(['"', '}']), &bytes),
        None => assert!(reply.starts_with("HTTP/1.1 500"), "{reply}"),
    }
}

#[test]
fn a_cut_off_upload_gives_its_disk_space_back() {
    let mut server = Server::start("embedded", json!({}));
    let bytes = content(1, 16 * BATCH);
    server.put("replays", b"before");
    for is_killed in [false, true] {
        let upload = server.begin(PUT, bytes.len() + 1, &bytes);
        wait_until("the chunks", || server.folder.store_bytes() > 8 * BATCH as u64);
        if is_killed {
            server.kill_and_restart();
        }
        drop(upload);
        wait_until("the space", || server.folder.store_bytes() < 4 * BATCH as u64);
    }
}

#[test]
fn stalled_clients_hold_up_nobody_until_the_limit() {
    // More than the blocking pool has threads.
    let (uploads, downloads) = (4, 66);
    let limits = json!({"read_timeout_ms": 600_000, "write_timeout_ms": 600_000});
    let server =
        Server::start("embedded", json!({"max_transfers": uploads + downloads, "limits": limits}));
    let bytes = content(1, 12 * BATCH);
    let id = server.put("replays", &bytes);
    let mut stalled: Vec<_> =
        (0..downloads).map(|_| server.begin(&format!("GET /v1/objects/{id}"), 0, &[])).collect();
    stalled.iter_mut().for_each(|stream| stream.read_exact(&mut [0; 12]).unwrap());
    stalled.extend((0..uploads).map(|_| {
        // The go-ahead shows that the upload has its place, which the get below could otherwise take.
        let mut stream = server.send_head(PUT, bytes.len(), "expect: 100-continue\r\n");
        let mut status = [0; 12];
        stream.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 100");
        stream.write_all(&bytes[..BATCH + CHUNK]).unwrap();
        stream
    }));

    server.has(&server.put("replays", b"small"), b"small");
    server.get(&id).is_refusal(503, "too_many_transfers", "try again");
    stalled.clear();
    wait_until("room", || server.get(&id).status == 200);
}

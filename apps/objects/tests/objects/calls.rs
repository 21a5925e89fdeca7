//! What each call does when all is well.

use std::collections::BTreeSet;
use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use plainsail::http::ClientBody;
use rustix::fs::{Advice, fadvise};
use rustix::process::Signal;
use serde_json::json;
use sha2::{Digest, Sha256, Sha512};

use crate::harness::{BATCH, Backing, CHUNK, Server, content, in_parallel, twins};

on_all_back_ends!(
    content_comes_back_whole_in_ranges_and_in_batches,
    a_retry_stores_nothing_new,
    a_digest_is_checked_and_sent_back
);

fn content_comes_back_whole_in_ranges_and_in_batches(backing: &Backing) {
    let server = Server::start(&backing.name(), json!({}));
    for size in [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, BATCH, BATCH + 1, 2 * BATCH] {
        let bytes = content(size as u64, size);
        server.has(&server.put("replays", &bytes), &bytes);
        let chunked = ClientBody::Stream(&mut &bytes[..], None);
        server.has(&server.call("POST /v1/groups/logs/objects", &[], chunked).id(), &bytes);
    }

    // More than one MongoDB document can hold.
    let (size, description) = (17 << 20, r#"{"map": "Dünen", "seed": 18446744073709551617}"#);
    let large = content(1, size);
    let headers = [("object-description", description), ("content-type", "text/html")];
    let id = server.call("POST /v1/groups/replays/objects", &headers, &large).id();
    let whole = server.get(&id).expect(200);
    assert!(whole.body == large);
    assert_eq!(whole.headers["content-type"], "text/html");
    assert!(whole.headers["content-security-policy"].to_str().unwrap().starts_with("sandbox"));
    assert_eq!(whole.headers["x-content-type-options"], "nosniff");
    assert_eq!(whole.headers["content-disposition"], "attachment");
    let head = server.call(&format!("HEAD /v1/objects/{id}"), &[], "").expect(200);
    assert_eq!(head.headers["content-length"], size.to_string());
    let described = server.call(&format!("GET /v1/objects/{id}/description"), &[], "");
    assert_eq!(
        (&described.json()["group"], &described.json()["size"]),
        (&json!("replays"), &json!(size))
    );
    assert!(String::from_utf8(described.body).unwrap().contains(description));

    let line = format!("GET /v1/objects/{id}");
    let ranges = [
        ("0-0".into(), 0..1),
        (format!("{}-{CHUNK}", CHUNK - 1), CHUNK - 1..CHUNK + 1),
        (format!("7-{}", 2 * BATCH), 7..2 * BATCH + 1),
        (format!("{}-", size - 5), size - 5..size),
        (format!("{}-99999999999999999999999", size - 5), size - 5..size),
        ("-10".into(), size - 10..size),
    ];
    for (text, range) in ranges {
        let part = server.call(&line, &[("range", &format!("bytes={text}"))], "").expect(206);
        assert_eq!(
            part.headers["content-range"],
            format!("bytes {}-{}/{size}", range.start, range.end - 1)
        );
        assert!(part.body == large[range], "{text}");
    }
    for text in [format!("bytes={size}-"), "bytes=-0".into(), "bytes=9-3".into()] {
        let refusal = server.call(&line, &[("range", &text)], "");
        assert_eq!(refusal.headers["content-range"], format!("bytes */{size}"));
        refusal.is_refusal(416, "bad_range", &text);
    }
    let small = server.put("logs", b"small");
    let ignored: [&[_]; 3] = [
        &[("range", "bytes=0-1,3-4")],
        &[("range", "lines=1-2")],
        &[("range", "bytes=1-2"), ("if-range", "\"x\"")],
    ];
    for headers in ignored {
        assert_eq!(
            server.call(&format!("GET /v1/objects/{small}"), headers, "").expect(200).body,
            b"small"
        );
    }

    let medium = server.put("default", &large[..BATCH + 2]);
    let batch =
        server.batch(json!([medium, "12345", small.parse::<u64>().unwrap()])).expect(200).json();
    assert!(batch["objects"][0]["content_base64"] == BASE64_STANDARD.encode(&large[..BATCH + 2]));
    assert_eq!(batch["objects"][1]["error"]["code"], "no_such_object");
    assert_eq!(batch["objects"][2], json!({"id": small, "content_base64": "c21hbGw="}));
    assert_eq!(server.batch(json!([])).json(), json!({"objects": []}));

    assert_eq!(server.metric(r#"requests_total{group="replays",operation="get",status="206"}"#), 6);
    assert_eq!(server.metric(r#"bytes_total{group="default",operation="put"}"#), BATCH as u64 + 2);
}

fn a_retry_stores_nothing_new(backing: &Backing) {
    let mut server = Server::start(&backing.name(), json!({}));
    let bytes = content(2, BATCH + 1);
    let ids: BTreeSet<_> =
        in_parallel(4, |_| server.put_once("match-1", &bytes).id()).into_iter().collect();
    server.kill_and_restart();
    let id = server.put_once("match-1", &bytes).id();
    assert_eq!(ids, [id.clone()].into());

    server.put_once("match-1", &content(3, BATCH + 1)).is_refusal(
        409,
        "idempotency_key_reused",
        "match-1",
    );
    let described = [("idempotency-key", "match-1"), ("object-description", "1")];
    server.call("POST /v1/groups/replays/objects", &described, &bytes).expect(409);
    server.has(&id, &bytes);
    assert_ne!(server.call("POST /v1/groups/logs/objects", &described, "elsewhere").id(), id);
    let [one, other] = twins();
    let id = server.put_once("twins", &one).id();
    server.put_once("twins", &other).expect(409);
    server.has(&id, &one);
    server.stop();
    assert_eq!(backing.census(&server.folder), (3, 5 + 2));
}

fn a_digest_is_checked_and_sent_back(backing: &Backing) {
    let mut server = Server::start(&backing.name(), json!({}));
    let put = |digest: &str, bytes: &[u8]| {
        server.call("POST /v1/groups/replays/objects", &[("content-digest", digest)], bytes)
    };
    for bytes in [content(1, 5), content(2, 2 * BATCH)] {
        let sha_256 = format!("sha-256=:{}:", BASE64_STANDARD.encode(Sha256::digest(&bytes)));
        let sha_512 = format!("sha-512=:{}:", BASE64_STANDARD.encode(Sha512::digest(&bytes)));
        for digest in [sha_256.clone(), format!("md5=:AA==:, {sha_512}")] {
            put(&digest, &bytes[1..]).is_refusal(400, "bad_digest", "does not match");
            let reply = server.get(&put(&digest, &bytes).id());
            assert_eq!(reply.headers["content-digest"], sha_256);
            assert_eq!(reply.headers["content-type"], "application/octet-stream");
        }
        let line = format!("GET /v1/objects/{}", server.put("replays", &bytes));
        let asked = [("want-repr-digest", "sha-256=1"), ("range", "bytes=0-1")];
        let part = server.call(&line, &asked, "").expect(206);
        assert_eq!(part.headers["repr-digest"], sha_256);
        assert!(!part.headers.contains_key("content-digest"));
    }
    let (right, wrong) = ["x", "y"]
        .map(|it| format!("sha-256=:{}:", BASE64_STANDARD.encode(Sha256::digest(it))))
        .into();
    let line = "POST /v1/groups/replays/objects";
    server.call(line, &[("repr-digest", &wrong)], "x").expect(400);
    server.call(line, &[("content-digest", &wrong), ("repr-digest", &right)], "x").expect(400);
    server.call(line, &[("content-range", "bytes 0-0/10")], "x").is_refusal(
        400,
        "bad_request",
        "whole",
    );
    for digest in ["md5=:AA==:", "sha-256=abc", "sha-256=:AA==:", ""] {
        put(digest, b"x").is_refusal(400, "bad_digest", "sha-256=:BASE64:");
    }
    server.stop();
    assert_eq!(backing.census(&server.folder), (6, 3 + 3 * 8));
}

#[test]
fn conditions_are_honoured_and_requests_are_logged() {
    let server = Server::start("embedded", json!({}));
    let id = server.put("replays", b"tagged");
    let tag = server.get(&id).headers["etag"].to_str().unwrap().to_owned();
    let call = |method: &str, name: &str, value: &str| {
        server.call(&format!("{method} /v1/objects/{id}"), &[(name, value)], "")
    };
    for method in ["GET", "HEAD"] {
        let unchanged = call(method, "if-none-match", &format!("\"x\", W/{tag}")).expect(304);
        assert!(unchanged.body.is_empty() && unchanged.headers["etag"] == tag);
        call(method, "if-match", "\"x\"").expect(412);
        call(method, "if-match", &tag).expect(200);
    }
    assert_eq!(call("GET", "if-none-match", "\"x\"").expect(200).body, b"tagged");
    let zipped =
        server.call("POST /v1/groups/logs/objects", &[("content-encoding", "br")], "x").id();
    assert_eq!(server.get(&zipped).headers["content-encoding"], "br");
    server.call(&format!("PUT /v1/objects/{id}/lock"), &[("if-match", "\"x\"")], "").expect(412);
    call("DELETE", "if-match", "\"x\"").expect(412);
    call("DELETE", "if-none-match", "*").expect(412);
    server.has(&id, b"tagged");
    call("DELETE", "if-match", &tag).expect(204);
    server.await_log("status=204");
}

#[test]
fn it_keeps_its_files_private_outlives_a_hangup_and_reports_its_health() {
    let key = json!([{"key": "a-key-of-enough-length", "groups": ["*"]}]);
    let mut server = Server::prepare("embedded", json!({}));
    for part in ["data/local", "data/store"] {
        fs::create_dir_all(server.folder.path(part)).unwrap();
    }
    server.resume();
    let id = server.put("replays", b"private");
    for part in ["data/local", "data/store"] {
        for entry in fs::read_dir(server.folder.path(part)).unwrap() {
            server.folder.assert_private(entry.unwrap().path().to_str().unwrap());
        }
    }
    server.signal(Signal::HUP);
    server.has(&id, b"private");
    assert!(server.metric("disk_free_bytes") > 0);
    server.folder.configure(json!({"access_keys": key}));
    server.stop();
    server.resume();
    assert_eq!(server.call("GET /health", &[], "").expect(200).json(), json!({"status": "ok"}));
}

#[test]
fn objects_are_read_whether_or_not_the_kernel_has_them_in_memory() {
    let server = Server::start("embedded", json!({}));
    let contents = [1, 2, 3].map(|seed| content(seed, 3 * BATCH));
    let ids = contents.each_ref().map(|bytes| server.put("replays", bytes));
    for round in 0..2 {
        for partition in Backing::Embedded.partitions(&server.folder) {
            let file =
                fs::File::open(server.folder.path(&format!("data/store/{partition}/log"))).unwrap();
            fadvise(file, 0, None, Advice::DontNeed).unwrap();
        }
        in_parallel(6, |index| server.has(&ids[index % 3], &contents[index % 3]));
        server.lock(&server.put("replays", &contents[round])).expect(200);
    }
}

#[test]
fn the_sample_config_file_works() {
    let mut server = Server::prepare("embedded", json!({}));
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/objects.json");
    fs::copy(sample, server.folder.path("config.json")).unwrap();
    server.flags.extend(["--data=data", "--http=127.0.0.1:0"].map(String::from));
    server.resume();
    let id = server.put("replays", b"replay");
    server.lock(&id).expect(200);
    assert!(server.describe(&id)["expires"].is_string());
}

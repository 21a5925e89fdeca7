//! Bad requests, bad settings, and callers who may not.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use plainsail::http::ClientBody;
use serde_json::json;

use crate::harness::{BATCH, Backing, Mongod, Server, content, wait_until};

const PUT: &str = "POST /v1/groups/replays/objects";
const SECRET: &str = "hunter2-hunter2-hunter2";

#[test]
fn a_bad_request_is_told_its_fault_and_stores_nothing() {
    let mut server = Server::start("embedded", json!({"max_object_bytes": 2 * BATCH}));
    let refused = |line: &str, headers: &[(&str, &str)]| server.call(line, headers, "x");
    refused("POST /v1/groups/nope/objects", &[]).is_refusal(404, "no_such_group", "nope");
    refused(&format!("{PUT}?lock=yes"), &[]).is_refusal(400, "bad_request", "lock");
    refused(&format!("{PUT}?locked=true"), &[]).is_refusal(400, "bad_request", "locked");
    refused("POST /v1/groups/logs/objects?lock=true", &[]).is_refusal(409, "not_lockable", "logs");
    refused(PUT, &[("object-description", "{oops")]).is_refusal(
        400,
        "bad_json",
        "Object-Description",
    );
    refused(PUT, &[("object-description", &"1".repeat(17_000))]).is_refusal(
        400,
        "bad_request",
        "17000",
    );
    refused(PUT, &[("idempotency-key", "")]).is_refusal(400, "bad_request", "Idempotency-Key");
    refused(PUT, &[("idempotency-key", "a"), ("idempotency-key", "b")]).is_refusal(
        400,
        "bad_request",
        "once",
    );
    for id in ["abc", "-1", "18446744073709551616"] {
        server.get(id).is_refusal(400, "bad_request", id);
    }
    for id in ["0", "18446744073709551615"] {
        server.lacks(id);
        server.lock(id).expect(404);
    }
    server.batch(json!(["1", 1.5])).is_refusal(400, "bad_field", "ids[1]");
    server.batch(json!(vec![1; 1001])).is_refusal(400, "bad_request", "1000");
    server.batch(json!(vec![1; 40_000])).is_refusal(413, "body_too_large", "65536");

    let bytes = content(1, 2 * BATCH + 1);
    let limit = (2 * BATCH).to_string();
    server.call(PUT, &[], &bytes).is_refusal(413, "body_too_large", &limit);
    server.call(PUT, &[], ClientBody::Stream(&mut &bytes[..], None)).is_refusal(
        413,
        "body_too_large",
        &limit,
    );
    let id = server.put("logs", &bytes[1..]);
    server.lock(&id).is_refusal(409, "not_lockable", "logs");
    server.unlock(&id).is_refusal(409, "not_lockable", "logs");
    server.stop();
    assert_eq!(Backing::Embedded.census(&server.folder), (1, 8));
}

#[test]
fn by_default_it_takes_256_mib_and_serves_no_web_page() {
    let server = Server::start("embedded", json!({}));
    let mut reply = String::new();
    server.begin(PUT, (256 << 20) + 1, &[]).read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 413") && reply.contains("268435456"), "{reply}");

    for header in
        [("origin", "https://example.com"), ("origin", "null"), ("sec-fetch-site", "cross-site")]
    {
        server.call(PUT, &[header], "x").is_refusal(403, "cross_origin", "web page");
    }
    let proxied =
        [("x-forwarded-for", "192.0.2.1"), ("forwarded", "for=192.0.2.1"), ("via", "1.1 edge")];
    for header in proxied.into_iter().chain([("host", "example.com:9400")]) {
        server.call(PUT, &[header], "x").is_refusal(403, "loopback_only", "access_keys");
    }
    for host in ["localhost", "LOCALHOST:9400", "[::1]:9400"] {
        server.call(PUT, &[("host", host)], "x").expect(201);
    }
}

#[test]
fn an_access_key_opens_its_groups_only_and_follows_the_file() {
    let server = Server::start("embedded", json!({}));
    let (replay, log) = (server.put("replays", b"replay"), server.put("logs", b"log"));
    let keys = json!([
        {"key": SECRET, "groups": ["replays"]},
        {"key": "reader-reader-reader", "groups": ["*"], "read_only": true},
    ]);
    server.folder.configure(json!({"access_keys": keys}));
    wait_until("the reload", || server.get(&replay).status == 401);

    let call = |key: &str, line: &str| {
        server.call(line, &[("authorization", &format!("Bearer {key}"))], "")
    };
    let [get_replay, get_log] = [&replay, &log].map(|id| format!("GET /v1/objects/{id}"));
    call(&SECRET[1..], &get_replay).is_refusal(401, "unauthorized", "access key");
    call(SECRET, PUT).expect(201);
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("anyone:{SECRET}")));
    let batch = json!({"ids": [replay, log]}).to_string();
    let batch = server.call("POST /v1/objects/batch", &[("authorization", &basic)], &batch).json();
    assert_eq!(batch["objects"][0]["content_base64"], "cmVwbGF5");
    assert_eq!(batch["objects"][1]["error"]["code"], "forbidden");
    for line in [
        &get_log,
        &format!("{get_log}/description"),
        "POST /v1/groups/logs/objects",
        "GET /v1/groups/logs/objects",
        "GET /v1/backup/partitions/control?first=0&last=1&limit=1&values=true",
        "GET /metrics",
    ] {
        call(SECRET, line).is_refusal(403, "forbidden", "groups");
    }
    call("reader-reader-reader", "GET /metrics").expect(200);
    for line in [
        PUT,
        &format!("PUT /v1/objects/{replay}/lock"),
        &format!("DELETE /v1/objects/{replay}/lock"),
        &format!("DELETE /v1/objects/{replay}"),
    ] {
        call("reader-reader-reader", line).is_refusal(403, "forbidden", "read-only");
    }

    // Without their groups the objects keep their guards, and a bad edit changes nothing.
    server.folder.configure(json!({"access_keys": keys, "groups": []}));
    wait_until("the reload", || call(SECRET, PUT).status == 404);
    server.folder.configure(json!({"access_keys": [SECRET]}));
    server.await_log("the settings stay as they were");
    call(SECRET, &get_replay).expect(200);
    call(SECRET, &get_log).expect(403);
    assert!(!server.log().contains("hunter2"));

    server.folder.configure(json!({"access_keys": []}));
    wait_until("the reload", || call(SECRET, &get_replay).status == 401);
    server.get(&replay).expect(401);
}

#[test]
fn bad_settings_are_named_and_secrets_are_not() {
    let group = |name: &str, id: i32| json!({"name": name, "id": id});
    let cases = [
        (json!({"groups": [group("a", 1), group("a", 2)]}), "two groups are named \"a\""),
        (json!({"groups": [group("a", 1), group("b", 1)]}), "two groups have the id 1"),
        (json!({"groups": [group("a", 1024)]}), "from 0 to 1023"),
        (json!({"groups": [group("a/b", 1)]}), "\"a/b\""),
        (json!({"groups": [{"name": "a", "id": 1, "alive_day": 3}]}), "alive_day"),
        (json!({"groups": [{"name": "a", "id": 1, "alive_days": -3}]}), "alive_days"),
        (json!({"grace_seconds": 0}), "grace_seconds"),
        (json!({"access_keys": SECRET}), "access_keys"),
        (json!({"access_keys": [{SECRET: ["a"]}]}), "entry 0"),
        (json!({"access_keys": [{"key": "hunter2", "groups": ["a"]}]}), "16 or more"),
        (json!({"backend": format!("mongo://me:{SECRET}@127.0.0.1")}), "mongodb://"),
        (json!({"backend": format!("mongodb://me:1/{SECRET}@127.0.0.1")}), "percent-encode"),
        (json!({"backend": format!("mongodb://me:{SECRET}")}), "malformed"),
    ];
    for (settings, mention) in cases {
        let said = Server::prepare("embedded", settings).refusal();
        assert!(said.contains(mention) && !said.contains("hunter2"), "{said}");
    }
    let first = Server::start("embedded", json!({}));
    let said = Server::prepare("embedded", json!({"data": first.folder.path("data")})).refusal();
    assert!(said.contains("another process"), "{said}");
}

#[test]
#[ignore = "needs mongod"]
fn a_wrong_mongodb_password_stops_the_start_and_is_not_repeated() {
    let mongod = Mongod::shared();
    let said = Server::prepare(&mongod.url().replace("//", &format!("//me:{SECRET}@")), json!({}))
        .refusal();
    assert!(said.contains("Authentication failed") && !said.contains("hunter2"), "{said}");
}

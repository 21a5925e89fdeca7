//! Deleting, and listing what is left.

use serde_json::{Value, json};

use crate::harness::{
    BATCH, Backing, Clocked, DAY, HOUR, Server, content, in_parallel, wait_until,
};

on_all_back_ends!(
    a_deleted_object_is_gone_for_good,
    a_delete_and_a_lock_never_both_succeed,
    a_list_has_what_a_get_would_find_in_order,
);

fn a_deleted_object_is_gone_for_good(backing: &Backing) {
    let mut server = Server::start(&backing.name(), json!({}));
    let secret = b"<a personal detail>";
    let large = [&content(1, 2 * BATCH)[..], secret].concat();
    let before = server.put("default", b"before");
    let described = [("object-description", "\"<a personal detail>\"")];
    let ids = [
        server.put_once("key", secret).id(),
        server.call("POST /v1/groups/default/objects?lock=true", &described, &large).id(),
        server.call("POST /v1/groups/default/objects", &described, "").id(),
    ];
    let after = server.put("default", b"after");
    server.delete(&ids[1]).is_refusal(409, "locked", "unlock");
    server.has(&ids[1], &large);
    server.unlock(&ids[1]).expect(200);
    for id in &ids {
        assert!(server.delete(id).expect(204).body.is_empty());
    }
    assert!(!server.folder.contains(secret));

    server.kill_and_restart();
    for id in &ids {
        server.lacks(id);
        assert_eq!(
            [server.delete(id), server.lock(id), server.unlock(id)].map(|it| it.status),
            [404; 3]
        );
    }
    assert_eq!(server.list("default", ""), [before.clone(), after.clone()]);
    server.has(&before, b"before");
    server.has(&after, b"after");
    assert_ne!(server.put_once("key", b"another").id(), ids[0]);
    server.stop();
    assert_eq!(backing.census(&server.folder), (3, 3));
}

fn a_delete_and_a_lock_never_both_succeed(backing: &Backing) {
    let first = Server::start(&backing.name(), json!({}));
    let second =
        matches!(backing, Backing::Mongo(_)).then(|| Server::start(&backing.name(), json!({})));
    let second = second.as_ref().unwrap_or(&first);
    for _ in 0..12 {
        let id = first.put("replays", b"contested");
        let statuses = in_parallel(2, |side| match side {
            0 => first.delete(&id).status,
            _ => second.lock(&id).status,
        });
        match statuses[..] {
            [204, 404] => first.lacks(&id),
            [409, 200] => first.has(&id, b"contested"),
            _ => panic!("a delete and a lock were answered with {statuses:?}"),
        }
    }
}

fn a_list_has_what_a_get_would_find_in_order(backing: &Backing) {
    let server = Clocked::start(&backing.name());
    let put = |count| (0..count).map(|_| server.put("replays", b"x")).collect::<Vec<_>>();
    let old = put(3);
    server.lock(&old[1]).expect(200);
    server.put("logs", b"another group");
    server.pass(200 * DAY);
    server.pass(6 * HOUR);
    let expiring = put(20);
    server.lock(&expiring[19]).expect(200);
    server.pass(HOUR);
    let mut recent = put(2);
    server.pass(DAY);
    recent.extend(put(20));
    server.delete(&recent.remove(5)).expect(204);
    server.pass(29 * DAY - HOUR);

    let expected = [&old[1..2], &expiring[19..], &recent].concat();
    assert_eq!(server.list("replays", ""), expected);
    let mut paged = server.list("replays", "?count=4");
    while let page @ [_, ..] =
        &server.list("replays", &format!("?count=4&after={}", paged.last().unwrap()))[..]
    {
        assert_eq!(page.len(), (expected.len() - paged.len()).min(4));
        paged.extend_from_slice(page);
    }
    assert_eq!(paged, expected);
    let list =
        |query: &str| server.call(&format!("GET /v1/groups/replays/objects{query}"), &[], "");
    let described: Value = expected[..3].iter().map(|id| server.describe(id)).collect();
    assert_eq!(list("?count=3&after=0").json(), json!({"objects": described}));
    assert_eq!(list(&format!("?after={}", u64::MAX)).json(), json!({"objects": []}));
    for query in ["?count=0", "?count=1001", "?after=x", "?limit=1"] {
        list(query).expect(400);
    }
    server.call("GET /v1/groups/nope/objects", &[], "").is_refusal(404, "no_such_group", "nope");
}

#[test]
fn deleted_objects_give_their_disk_space_back() {
    let server = Server::start("embedded", json!({}));
    let kept = server.put("default", b"kept");
    let empty = server.folder.store_bytes();
    // The small ones share their blocks, and the large one leaves a log that is mostly holes.
    for (count, size) in [(40, 3000), (1, 6 * BATCH)] {
        let ids: Vec<_> = (0..count).map(|_| server.put("default", &content(1, size))).collect();
        let full = server.folder.log_bytes();
        ids.iter().for_each(|id| drop(server.delete(id).expect(204)));
        assert!(server.folder.log_bytes() < full / 3);
    }
    assert!(server.folder.store_bytes() < empty + BATCH as u64);
    server.has(&kept, b"kept");
}

#[test]
fn a_delete_that_was_cut_off_frees_its_key_and_is_finished_by_the_sweep() {
    let mut server = Server::start("embedded", json!({}));
    let secret = b"<a personal detail>";
    let (id, other) = (server.put_once("key", secret).id(), server.put_once("other", b"x").id());
    server.put("replays", &content(1, 5 * BATCH));
    // Only the day's log is past this, so a delete gets as far as its first tombstone.
    server.limit_files_to(Some(4 * BATCH as u64));
    server.delete(&id).expect(507);
    server.delete(&other).expect(507);
    assert_eq!(server.metric(r#"errors_total{status="507"}"#), 2);
    server.limit_files_to(None);
    let again = server.put_once("other", b"x").id();
    assert_ne!(again, other);

    server.kill_and_restart();
    assert_eq!(server.metric(r#"errors_total{status="507"}"#), 0);
    wait_until("the sweep", || server.log().matches("cleaned up").count() == 2);
    server.lacks(&id);
    server.lacks(&other);
    assert!(!server.folder.contains(secret));
    server.has(&again, b"x");
}

#[test]
fn a_log_that_cannot_be_rewritten_still_gives_its_space_back_and_loses_nothing() {
    let mut server = Server::start("embedded", json!({}));
    let (kept, large) =
        (server.put("default", b"kept"), server.put("default", &content(1, 6 * BATCH)));
    // This opens every file that a delete needs.
    server.delete(&server.put("default", b"x")).expect(204);
    let day = Backing::Embedded.partitions(&server.folder).remove(0);
    let log = server.folder.path(&format!("data/store/{day}/log"));
    let is_rewritten = || log.metadata().unwrap().len() < BATCH as u64;

    server.forbid_opening_files();
    server.delete(&large).expect(204);
    assert!(!is_rewritten() && server.folder.log_bytes() < BATCH as u64);
    let later = server.put("default", b"later");
    server.kill_and_restart();
    server.delete(&server.put("default", b"x")).expect(204);
    assert!(is_rewritten());
    server.has(&kept, b"kept");
    server.has(&later, b"later");
    server.lacks(&large);
}

//! The commands other than `serve`.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::{
    BATCH, Backing, Clocked, DAY, HOUR, Load, Server, content, fails, succeeds, twins, wait_until,
};

on_all_back_ends!(it_serves_with_flags_alone, a_migration_resumes_and_keeps_ids_locks_and_retries);

fn it_serves_with_flags_alone(backing: &Backing) {
    let mut server = Server::prepare("unused", json!({}));
    server.flags = ["--data", "data", "--http", "127.0.0.1:0", "--backend", &backing.name()]
        .map(String::from)
        .into();
    server.resume();
    let id = server.put("default", b"kept");
    assert_eq!(server.lock(&id).json(), json!({"id": id, "locked": true}));
    assert_eq!(server.describe(&id)["expires"], Value::Null);
    server.stop();
    assert_eq!(backing.census(&server.folder), (2, 2));
}

fn a_migration_resumes_and_keeps_ids_locks_and_retries(backing: &Backing) {
    let mut source = Server::start("embedded", json!({}));
    let mut load = Load::start(&source, 0);
    load.await_more(30);
    let records = load.check(&source) + 1;
    let marked = source.put_once("key", b"<the place to damage>").id();
    let described = source.describe(&marked);

    let mut target = Server::prepare(&backing.name(), json!({}));
    let (from, to) = (source.folder.path("data"), backing.name());
    let mut migrate = target.folder.command(&[
        "migrate",
        "--data",
        "data",
        "--from",
        from.to_str().unwrap(),
        "--to",
        &to,
    ]);
    fails(&mut migrate, "another process");
    source.stop();
    // Its first line of progress finds the socket full, so it cannot finish before the kill.
    let (stalled, _unread) = UnixStream::pair().unwrap();
    stalled.set_nonblocking(true).unwrap();
    while (&stalled).write(&[0; 1024]).is_ok() {}
    stalled.set_nonblocking(false).unwrap();
    let mut cut_off = migrate.stderr(OwnedFd::from(stalled)).spawn().unwrap();
    wait_until("the first copies", || {
        let has_begun =
            !matches!(backing, Backing::Embedded) || target.folder.path("data/store").exists();
        has_begun && !backing.partitions(&target.folder).is_empty()
    });
    cut_off.kill().unwrap();
    cut_off.wait().unwrap();
    migrate.stderr(Stdio::piped());
    backing.await_late_writes();
    assert!(target.refusal().contains("a copy that was cut off"));
    let mut salvage =
        target.folder.command(&["migrate", "--data", "data", "--from", &to, "--to", "part"]);
    fails(&mut salvage, "objects are missing");
    succeeds(&mut migrate);
    assert_eq!(backing.census(&target.folder), Backing::Embedded.census(&source.folder));

    // Verifying means reading: a damaged copy is found and written again.
    backing.damage(&target.folder, b"<the place to damage>");
    assert_eq!(
        succeeds(&mut migrate),
        format!("1 copied and {} already there, all verified", records - 1)
    );
    target.resume();
    load.check(&target);
    assert_eq!(target.describe(&marked), described);
    assert_eq!(target.put_once("key", b"<the place to damage>").id(), marked);
    let node = |id: &str| id.parse::<u64>().unwrap() >> 12 & 1023;
    assert_ne!(node(&target.put("replays", b"new")), node(&marked));
    target.stop();

    backing.damage(&target.folder, b"<the place to damage>");
    let back = |from: &str| {
        target.folder.command(&["migrate", "--data", "data", "--from", from, "--to", "back"])
    };
    fails(&mut back("missing"), "holds no embedded store");
    fails(&mut back(&to), &format!("cannot copy object {marked}"));
    source.folder.configure(json!({"data": target.folder.path("back")}));
    source.resume();
    load.check(&source);
    source.lacks(&marked);
}

#[test]
fn a_migration_does_not_take_one_content_for_another_of_the_same_checksum() {
    // Their clocks stand at the same second, so they give out the same id.
    let [(one, id), (other, same_id)] = twins().map(|bytes| {
        let mut server = Clocked::start("embedded");
        let id = server.put("replays", &bytes);
        server.stop();
        (server, id)
    });
    assert_eq!(id, same_id);
    let from = one.folder.path("data");
    let arguments = ["migrate", "--from", from.to_str().unwrap(), "--to", "data"];
    fails(&mut other.folder.command(&arguments), "other content");
}

#[test]
fn a_copy_never_erases_or_omits_an_object_because_of_another_stores_delete() {
    let [mut one, mut other] = [(); 2].map(|()| Clocked::start("embedded"));
    let id = one.put("replays", b"live");
    other.delete(&other.put("replays", b"same id")).expect(204);
    let mut copy = Server::prepare("embedded", json!({}));
    let backup = |copy: &Server, of: &Clocked| {
        copy.folder.command(&["backup", "--to", "data", "--url", &of.address])
    };
    succeeds(&mut backup(&copy, &one));
    fails(&mut backup(&copy, &other), "another store");
    other.stop();
    let from = other.folder.path("data");
    let migrate = ["migrate", "--from", from.to_str().unwrap(), "--to", "data"];
    fails(&mut copy.folder.command(&migrate), "stays in the target");

    copy.resume();
    copy.has(&id, b"live");
    copy.delete(&id).expect(204);
    copy.stop();
    fails(&mut backup(&copy, &one), &format!("cannot copy object {id}"));
    one.stop();
}

#[test]
fn a_backup_of_a_busy_server_has_all_that_was_answered_and_follows_deletes() {
    let key = "a-key-of-enough-length";
    let server = Server::start("embedded", json!({}));
    let mut restored = Server::prepare("embedded", json!({}));
    let mut backup = restored.folder.command(&["backup", "--to", "data", "--url", &server.address]);
    let mut earlier = Load::start(&server, 0);
    earlier.await_more(25);
    earlier.check(&server);
    let secret = server.call("POST /v1/groups/default/objects?lock=true", &[], "<secret>").id();
    let mut meanwhile = Load::start(&server, 1);
    succeeds(&mut backup);
    meanwhile.end();
    restored.resume();
    earlier.check(&restored);
    restored.has(&secret, b"<secret>");
    restored.stop();

    server.unlock(&secret).expect(200);
    server.delete(&secret).expect(204);
    let keys = json!([{"key": key, "groups": ["replays"]}, {"key": key.repeat(2), "groups": ["*"], "read_only": true}]);
    server.folder.configure(json!({"access_keys": keys}));
    wait_until("the reload", || server.get(&secret).status == 401);
    fails(backup.env("PLAINSAIL_OBJECTS_KEY", key), "403");
    succeeds(backup.env("PLAINSAIL_OBJECTS_KEY", key.repeat(2)));
    assert!(!restored.folder.contains(b"<secret>"));
    restored.folder.assert_private("data");
    restored.resume();
    meanwhile.check(&restored);
    restored.lacks(&secret);
}

#[test]
fn a_backup_drops_what_has_expired_in_its_source_and_nothing_else() {
    let mut server = Clocked::prepare("embedded");
    server.restart();
    // By the clock that `backup` has, all of this is long ago.
    server.jump(-3700 * DAY);
    let copy = Server::prepare("embedded", json!({}));
    let backup = |of: &Clocked| {
        succeeds(&mut copy.folder.command(&["backup", "--to", "data", "--url", &of.address]));
        Backing::Embedded.census(&copy.folder).0
    };
    server.put("logs", b"<for a day>");
    server.put("default", b"for ever");
    let [_, unlocked] = [b"<locked>", b"<undone>"].map(|it| {
        let id = server.put("replays", it);
        server.lock(&id).expect(200);
        id
    });
    assert_eq!(backup(&server), 6);
    server.pass(2 * DAY);
    assert_eq!(backup(&server), 6, "the source's grace is not over");
    server.pass(30 * DAY);
    server.unlock(&unlocked).expect(200);
    server.pass(6 * HOUR);
    assert_eq!(backup(&server), 2);
    assert!(copy.folder.contains(b"<locked>"));
    assert!(!copy.folder.contains(b"<for a day>") && !copy.folder.contains(b"<undone>"));

    // A partition that the source has lost is what a backup is for.
    server.stop();
    let day = Backing::Embedded.partitions(&server.folder).remove(0);
    fs::remove_dir_all(server.folder.path("data/store").join(day)).unwrap();
    server.restart();
    assert_eq!(backup(&server), 2);
}

#[test]
fn all_calls_work_from_the_command_line() {
    let key = "a-key-of-enough-length";
    let server = Server::start("embedded", json!({"access_keys": [{"key": key, "groups": ["*"]}]}));
    let command = |arguments: &[&str]| {
        let mut command = server.folder.command(arguments);
        command.env("PLAINSAIL_OBJECTS_URL", &server.address).env("PLAINSAIL_OBJECTS_KEY", key);
        command
    };
    let describe = |id: &str| succeeds(&mut command(&["describe", id])).parse::<Value>().unwrap();
    let bytes = content(1, BATCH + 1);
    fs::write(server.folder.path("in"), &bytes).unwrap();

    let id = succeeds(&mut command(&[
        "put",
        "in",
        "--group",
        "replays",
        "--lock",
        "--description",
        "{\n\"ä\": 1}",
    ]));
    assert_eq!(
        (&describe(&id)["locked"], &describe(&id)["description"]),
        (&json!(true), &json!({"ä": 1}))
    );
    for (verb, is_locked) in [("unlock", false), ("lock", true)] {
        succeeds(&mut command(&[verb, &id]));
        assert_eq!(describe(&id)["locked"], is_locked);
    }
    succeeds(&mut command(&["get", &id, "--output", "out"]));
    assert!(fs::read(server.folder.path("out")).unwrap() == bytes);
    let piped =
        succeeds(command(&["put", "-"]).stdin(File::open(server.folder.path("in")).unwrap()));
    assert!(command(&["get", &piped]).output().unwrap().stdout == bytes);

    server.folder.assert_private("out");

    let typed = succeeds(&mut command(&["put", "in", "--content-type", "image/png"]));
    assert_eq!(describe(&typed)["content_type"], "image/png");
    let lines = |arguments: &[&str]| -> Vec<Value> {
        succeeds(&mut command(arguments)).lines().map(|line| line.parse().unwrap()).collect()
    };
    assert_eq!(lines(&["list"]), [describe(&piped), describe(&typed)]);
    assert_eq!(lines(&["list", "--count", "1"]), [describe(&piped)]);
    assert_eq!(lines(&["list", "default", "--after", &piped]), [describe(&typed)]);
    succeeds(&mut command(&["delete", &piped]));
    assert_eq!(lines(&["list"]), [describe(&typed)]);
    fails(&mut command(&["delete", &id]), "unlock it first");

    fails(&mut command(&["get", "7", "--output", "absent"]), "no object 7");
    assert!(!server.folder.path("absent").exists());
    fails(&mut command(&["put", "absent"]), "cannot read \"absent\"");
    fails(&mut command(&["put", "in", "--group", "no pe"]), "no group \"no pe\"");
    fails(&mut command(&["put", "in", "--key", "wrong"]), "401");
}

#[test]
fn bash_completes_commands_and_their_options() {
    let script = r#"source <("$0" completions bash)
        read -ra words <<< "$(complete -p plainsail-objects | sed 's/.*-F //')"
        COMP_WORDS=(plainsail-objects "$@") COMP_CWORD=$#
        "${words[0]}" plainsail-objects "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[*]}""#;
    for (typed, offered) in [("mig", "migrate"), ("put --gr", "--group")] {
        let mut bash = Command::new("bash");
        bash.args(["-c", script, env!("CARGO_BIN_EXE_plainsail-objects")]).args(typed.split(' '));
        assert_eq!(String::from_utf8(bash.output().unwrap().stdout).unwrap().trim(), offered);
    }
}

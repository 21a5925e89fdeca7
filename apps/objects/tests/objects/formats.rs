//! Data of each format, which every later version has to open. The fixtures are never changed.
//!
//! For a new format, add them with `cargo test --test objects -- --ignored keep_the_present_format`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use serde_json::{Value, json};

use crate::harness::{
    Backing, CHUNK, Clocked, DAY, Folder, HOUR, Mongod, content, copy_folder, fails, succeeds,
    wait_until,
};

const ENTRIES: TableDefinition<u128, &[u8]> = TableDefinition::new("entries");
const PRESENT_FORMAT: &str = "2";
const DAY_FILE: &str = "data/store/day-2030-06-15-group-8.redb";

fn fixture(format: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-{format}"))
}

fn id_of(server: &Clocked, name: &str) -> String {
    let ids: Value = fs::read_to_string(server.folder.path("ids.json")).unwrap().parse().unwrap();
    ids[name].as_str().unwrap().into()
}

/// Those of the locked object and the long one.
fn ids(server: &Clocked) -> [String; 2] {
    ["locked", "long"].map(|name| id_of(server, name))
}

/// It spans two chunks, and owes nothing to a generator that might change.
fn long_content() -> Vec<u8> {
    (0..CHUNK + 9).map(|index| (index % 251) as u8).collect()
}

fn stopped_on(format: &str, backend: &str) -> Clocked {
    let server = Clocked::prepare(backend);
    copy_folder(&fixture(format).join("data"), &server.folder.path("data"));
    fs::copy(fixture(format).join("ids.json"), server.folder.path("ids.json")).unwrap();
    server
}

fn entries_of(file: &Path) -> Vec<(u128, Vec<u8>)> {
    let database = Database::open(file).unwrap();
    let table = database.begin_read().unwrap().open_table(ENTRIES).unwrap();
    let entries = table.iter().unwrap().map(Result::unwrap);
    entries.map(|(key, value)| (key.value(), value.value().into())).collect()
}

/// Format 1 has the same entries on both back ends.
fn move_to_mongodb(folder: &Folder, mongod: &Mongod) {
    for file in fs::read_dir(folder.path("data/store")).unwrap().map(|it| it.unwrap().path()) {
        if file.extension().is_some() {
            mongod.insert(file.file_stem().unwrap().to_str().unwrap(), entries_of(&file));
        }
    }
    fs::remove_dir_all(folder.path("data/store")).unwrap();
}

fn assert_whole(server: &Clocked) {
    let [locked, long] = ids(server);
    let expected = json!({
        "id": locked, "group": "replays", "size": 4, "locked": true, "description": {"map": "dunes"},
        "created": "2030-06-15T12:00:00Z", "expires": "2030-07-15T12:00:00Z",
    });
    assert_eq!(server.describe(&locked), expected);
    server.has(&locked, b"kept");
    server.has(&long, &long_content());
    assert_eq!(server.list("replays", ""), ids(server));
}

fn assert_goes_on(server: &Clocked, backing: &Backing) {
    let [locked, long] = ids(server);
    assert_whole(server);
    assert_eq!(server.put_once("match-1", &long_content()).id(), long);
    // These bytes leave the size and every CRC-32 as they were, and format 1 has no digest.
    let mut twin = long_content();
    twin.iter_mut().zip([0x41, 0x06, 0x71, 0xdb, 0x01]).for_each(|(byte, flip)| *byte ^= flip);
    assert_eq!(crc32fast::hash(&twin), crc32fast::hash(&long_content()));
    server.put_once("match-1", &twin).expect(409);
    server.unlock(&locked).expect(200);
    server.lock(&locked).expect(200);

    // The clock stands where it stood then, so only the stored grants keep ids from repeating.
    let new = server.put("logs", b"new");
    let without_group = |id: &str| id.parse::<u64>().unwrap() & !(1023 << 22);
    assert!(without_group(&new) > without_group(&long));

    server.pass(30 * DAY);
    server.pass(6 * HOUR);
    server.lacks(&long);
    assert_eq!(backing.partitions(&server.folder), ["locked-2030-group-8"]);
    server.has(&locked, b"kept");
}

/// For what format 1 could not hold.
fn assert_deleted_and_late(server: &Clocked) {
    server.lacks(&id_of(server, "deleted"));
    server.has(&id_of(server, "late"), b"after the index");
}

#[test]
fn a_folder_of_format_2_opens_and_goes_on() {
    let mut server = stopped_on("2", "embedded");
    server.restart();
    assert_deleted_and_late(&server);
    assert_goes_on(&server, &Backing::Embedded);
}

#[test]
#[ignore = "needs mongod"]
fn a_mongodb_store_of_format_2_opens_and_goes_on() {
    let mongod = Mongod::shared();
    let mut server = stopped_on("2-mongodb", &mongod.url());
    for file in fs::read_dir(fixture("2-mongodb").join("collections")).unwrap().flatten() {
        mongod.restore(file.file_name().to_str().unwrap(), &fs::read(file.path()).unwrap());
    }
    server.restart();
    assert_deleted_and_late(&server);
    assert_goes_on(&server, &Backing::Mongo(mongod));
}

/// It copies the folder of a running server, so that is what a crash would leave.
fn keep(backend: &str, fixture: &Path) {
    // This fails if the format has its fixture already.
    fs::create_dir(fixture).unwrap();
    let mut server = Clocked::start(backend);
    let description = [("object-description", r#"{"map": "dunes"}"#)];
    let locked =
        server.call("POST /v1/groups/replays/objects?lock=true", &description, "kept").id();
    let long = server.put_once("match-1", &long_content()).id();
    let deleted = server.put("replays", b"erased");
    server.delete(&deleted).expect(204);
    server.restart();
    let late = server.put("logs", b"after the index");
    copy_folder(&server.folder.path("data"), &fixture.join("data"));
    let ids = json!({"locked": locked, "long": long, "deleted": deleted, "late": late});
    fs::write(fixture.join("ids.json"), format!("{ids}\n")).unwrap();
}

#[test]
#[ignore = "adds fixtures to the repository"]
fn keep_the_present_format() {
    keep("embedded", &fixture(PRESENT_FORMAT));
    let (mongod, folder) = (Mongod::shared(), fixture(&format!("{PRESENT_FORMAT}-mongodb")));
    keep(&mongod.url(), &folder);
    fs::create_dir(folder.join("collections")).unwrap();
    for name in mongod.collections() {
        fs::write(folder.join("collections").join(&name), mongod.dump(&name)).unwrap();
    }
}

#[test]
fn a_folder_of_format_1_opens_and_goes_on() {
    let mut server = stopped_on("1", "embedded");
    server.restart();
    assert_goes_on(&server, &Backing::Embedded);
    // A release of format 1 would otherwise start an empty store here.
    assert!(Database::create(server.folder.path("data/local/control.redb")).is_err());
}

#[test]
#[ignore = "needs mongod"]
fn a_mongodb_store_of_format_1_opens_and_goes_on() {
    let mongod = Mongod::shared();
    let mut server = stopped_on("1", &mongod.url());
    move_to_mongodb(&server.folder, &mongod);
    server.restart();
    assert_goes_on(&server, &Backing::Mongo(mongod));
}

#[test]
#[ignore = "needs mongod"]
fn a_spool_of_format_1_is_replayed_into_the_mongodb_that_granted_its_lease() {
    let mongod = Mongod::shared();
    let mut server = stopped_on("1", &mongod.url());
    fs::rename(server.folder.path(DAY_FILE), server.folder.path("data/local/spool.redb")).unwrap();
    move_to_mongodb(&server.folder, &mongod);
    let foreign = mongod.url().replace("/objects", "/foreign");
    let mut serve =
        server.folder.command(&["serve", "--config=config.json", "--backend", &foreign]);
    fails(&mut serve, "bound for another database");
    server.restart();
    server.await_replay();
    assert_whole(&server);
}

#[test]
#[ignore = "needs mongod"]
fn a_migration_from_mongodb_accounts_for_the_spools_of_servers_of_format_1() {
    let mongod = Mongod::shared();
    let mut server = stopped_on("1", &mongod.url());
    fs::rename(server.folder.path(DAY_FILE), server.folder.path("data/local/spool.redb")).unwrap();
    move_to_mongodb(&server.folder, &mongod);
    let mut target = Clocked::prepare("embedded");
    let (from, data) = (mongod.url(), server.folder.path("data"));
    let migrate = |to: &str| target.folder.command(&["migrate", "--from", &from, "--to", to]);
    fails(&mut migrate("partial"), "a server of format 1");
    succeeds(migrate("partial").arg("--without-spools"));
    succeeds(migrate("data").arg("--data").arg(data));
    server.restart();
    server.await_replay();
    succeeds(&mut migrate("upgraded"));
    fs::copy(server.folder.path("ids.json"), target.folder.path("ids.json")).unwrap();
    target.restart();
    assert_whole(&target);
}

/// Makes the day's file long, with entries that come after all objects and claims.
fn pad(folder: &Folder) {
    let database = Database::open(folder.path(DAY_FILE)).unwrap();
    let transaction = database.begin_write().unwrap();
    let mut table = transaction.open_table(ENTRIES).unwrap();
    for index in 0..40 {
        table.insert(u128::MAX - index, &content(index as u64, CHUNK)[..]).unwrap();
    }
    drop(table);
    transaction.commit().unwrap();
}

#[test]
fn a_conversion_that_is_killed_again_and_again_loses_nothing() {
    let mut server = stopped_on("1", "embedded");
    pad(&server.folder);
    let names = || {
        let parts =
            ["data/local", "data/store"].map(|it| fs::read_dir(server.folder.path(it)).unwrap());
        parts.into_iter().flatten().flatten().map(|entry| entry.path()).collect::<Vec<_>>()
    };
    let is_old = |path: &PathBuf| path.to_str().unwrap().ends_with("8.redb");
    let mut kills = 0;
    // Each run is killed a little later after its first change to the folder.
    while names().iter().any(is_old) {
        let (before, mut serve) =
            (names(), server.folder.command(&["serve", "--config=config.json"]));
        let mut child = serve.stderr(Stdio::null()).spawn().unwrap();
        wait_until("the conversion", || names() != before);
        std::thread::sleep(Duration::from_millis(kills * kills));
        child.kill().unwrap();
        child.wait().unwrap();
        kills += 1;
    }
    server.restart();
    assert_whole(&server);
    assert!(server.folder.contains(&content(0, CHUNK)));
}

#[test]
fn a_damaged_file_of_format_1_is_kept_and_hides_no_other() {
    let mut server = stopped_on("1", "embedded");
    let mut bytes = fs::read(server.folder.path(DAY_FILE)).unwrap();
    bytes[4096..].fill(1);
    fs::write(server.folder.path(DAY_FILE), &bytes).unwrap();
    server.restart();
    server.has(&id_of(&server, "locked"), b"kept");
    let kept = fs::read(server.folder.path(DAY_FILE).with_extension("damaged")).unwrap();
    assert!(kept[4096..] == bytes[4096..]);
}

#[test]
fn a_conversion_keeps_what_lies_between_two_damaged_pages() {
    let mut server = stopped_on("1", "embedded");
    pad(&server.folder);
    let mut bytes = fs::read(server.folder.path(DAY_FILE)).unwrap();
    for seed in [10, 30] {
        let page = memchr::memmem::find(&bytes, &content(seed, 100)).unwrap() / 4096 * 4096;
        bytes[page] = 0xff;
    }
    fs::write(server.folder.path(DAY_FILE), &bytes).unwrap();
    server.restart();
    assert_whole(&server);
    let log = fs::read(server.folder.path(DAY_FILE).with_extension("").join("log")).unwrap();
    for seed in [0, 9, 11, 20, 29, 31, 39] {
        assert!(memchr::memmem::find(&log, &content(seed, 100)).is_some(), "{seed} is missing");
    }
}

//! Whose a spool is, and who knows about it.

use std::collections::BTreeSet;
use std::fs;

use mongodb::bson::doc;
use serde_json::json;

use crate::harness::{
    Backing, Clocked, Cut, Load, Mongod, Relay, Server, copy_folder, fails, succeeds, twins,
    wait_until,
};

#[test]
#[ignore = "needs mongod"]
fn a_copied_data_folder_shares_no_id_with_its_original() {
    let relay = Relay::to(&Mongod::shared());
    // Their clocks stand at the same second.
    let [mut original, mut copy] = [(); 2].map(|()| Clocked::start(&relay.url()));
    let mut ids = BTreeSet::from([original.put("replays", b"first")]);
    original.stop();
    copy.stop();
    copy_folder(&original.folder.path("data"), &copy.folder.path("data"));

    relay.cut(Cut::Everything);
    original.restart();
    copy.restart();
    ids.insert(original.put("replays", b"spooled"));
    copy.put_once("key", b"x").is_refusal(503, "backend_unreachable", "no ids");
    relay.cut(Cut::Nothing);
    for server in [&original, &copy] {
        server.await_replay();
        ids.extend((0..3).map(|_| server.put("replays", b"x")));
    }
    assert_eq!(ids.len(), 8);
}

#[test]
#[ignore = "needs mongod"]
fn clones_of_a_machine_that_start_in_an_outage_share_no_id() {
    let relay = Relay::to(&Mongod::shared());
    let mut server = Clocked::start(&relay.url());
    let mut ids = BTreeSet::from([server.put("replays", b"first")]);
    server.stop();
    // `local` itself stays, as it has the same inode on every clone.
    let (control, image) = (server.folder.path("data/local/control"), server.folder.path("image"));
    copy_folder(&control, &image);
    for _ in 0..2 {
        relay.cut(Cut::Everything);
        copy_folder(&image, &control);
        server.reboot();
        server.put_once("key", b"x").is_refusal(503, "backend_unreachable", "no ids");
        relay.cut(Cut::Nothing);
        server.await_replay();
        assert!(ids.insert(server.put("replays", b"x")));
        server.stop();
    }
}

#[test]
#[ignore = "needs mongod"]
fn a_migration_names_each_spool_that_it_cannot_read() {
    let mongod = Mongod::shared();
    let relay = Relay::to(&mongod);
    let mut server = Server::start(&relay.url(), json!({}));
    server.put("replays", b"stored");
    server.stop();
    // The database hears nothing of this run, and last heard of an empty spool.
    relay.cut(Cut::Everything);
    server.resume();
    server.put("replays", b"spooled");
    server.stop();

    let migrate = || server.folder.command(&["migrate", "--from", &mongod.url(), "--to", "copy"]);
    let (data, elsewhere) = (server.folder.path("data"), server.folder.path("elsewhere"));
    fs::rename(&data, &elsewhere).unwrap();
    fails(&mut migrate(), data.to_str().unwrap());
    for partition in ["control", "spool"] {
        let index = elsewhere.join("local").join(partition).join("index");
        let sound = fs::read(&index).unwrap();
        fs::write(&index, vec![1; sound.len()]).unwrap();
        fails(migrate().args(["--data", "elsewhere"]), "\"elsewhere\"");
        fs::write(&index, sound).unwrap();
    }
    assert!(
        succeeds(migrate().args(["--data", "elsewhere"])).starts_with("1 copied and 1 already")
    );
}

#[test]
#[ignore = "needs mongod"]
fn a_spool_goes_only_to_its_own_database_under_whatever_name() {
    let mongod = Mongod::start();
    let mut server = Server::start(&mongod.url(), json!({}));
    let foreign = mongod.url().replace("/objects", "/foreign");
    let stranger = Server::start(&foreign, json!({}));
    mongod.kill();
    let id = server.put("replays", b"spooled");
    server.stop();

    // It cannot know yet that this is another database.
    server.flags.push(format!("--backend={foreign}"));
    server.resume();
    mongod.resume();
    server.await_log("bound for another database");
    server.has(&id, b"spooled");
    server.stop();
    for url in [foreign, mongod.url().replace("/objects", "/empty")] {
        server.flags[1] = format!("--backend={url}");
        assert!(server.refusal().contains(&format!("the one that was at {}", mongod.url())));
    }
    stranger.await_replay();
    assert_eq!(stranger.list("replays", ""), [""; 0]);

    server.flags[1] = format!("--backend={}", mongod.url().replace("127.0.0.1", "localhost"));
    server.resume();
    server.await_replay();
    server.has(&id, b"spooled");
}

#[test]
#[ignore = "needs mongod"]
fn a_migration_takes_the_spools_along_or_fails() {
    let mongod = Mongod::start();
    let mut server = Server::start(&mongod.url(), json!({}));
    let (stored, url) = (server.put("replays", b"stored"), mongod.url());
    let mut target = Server::prepare("embedded", json!({}));
    let migrate =
        |from: &str, to: &str| target.folder.command(&["migrate", "--from", from, "--to", to]);
    assert!(succeeds(&mut migrate(&url, "running")).starts_with("1 copied"));
    mongod.kill();
    let spooled = server.call("POST /v1/groups/replays/objects?lock=true", &[], "spooled").id();
    server.kill();
    mongod.resume();

    let (data, elsewhere) = (server.folder.path("data"), server.folder.path("elsewhere"));
    fs::rename(&data, &elsewhere).unwrap();
    fails(&mut migrate(&url, "partial"), data.to_str().unwrap());
    assert!(succeeds(&mut migrate(elsewhere.to_str().unwrap(), "partial")).starts_with("1 copied"));
    fs::rename(&elsewhere, &data).unwrap();
    assert!(succeeds(&mut migrate(&url, "data")).starts_with("2 copied"));
    target.resume();
    target.has(&stored, b"stored");
    target.has(&spooled, b"spooled");
    assert_eq!(target.describe(&spooled)["locked"], true);
}

#[test]
#[ignore = "needs mongod"]
fn a_spool_tells_contents_of_one_checksum_apart_and_deletes() {
    let relay = Relay::to(&Mongod::shared());
    let (server, [one, other]) = (Server::start(&relay.url(), json!({})), twins());
    server.put_once("before", &one).id();
    relay.cut(Cut::Everything);
    let id = server.put_once("during", &one).id();
    server.put_once("during", &other).expect(409);
    server.lock(&id).expect(200);
    server.delete(&id).is_refusal(409, "locked", &id);
    server.unlock(&id).expect(200);
    server.delete(&id).expect(204);
    server.lacks(&id);
    assert!(!server.folder.contains(&one));
    let again = server.put_once("during", &other).id();
    relay.cut(Cut::Nothing);
    server.await_replay();
    server.lacks(&id);
    server.has(&again, &other);
    server.put_once("before", &other).expect(409);
}

#[test]
#[ignore = "needs mongod"]
fn a_database_that_takes_no_writes_still_answers_reads() {
    let mongod = Mongod::start();
    let mut server = Server::start(&mongod.url(), json!({}));
    let before = server.put("replays", b"before");
    let refuse = |code: i32| {
        let data = doc! { "failCommands": ["insert", "update", "delete"], "errorCode": code };
        doc! { "configureFailPoint": "failCommand", "mode": "alwaysOn", "data": data }
    };
    let relent = doc! { "configureFailPoint": "failCommand", "mode": "off" };
    // A full disk, a right that was taken away, and writes that hang.
    let hang = (doc! { "fsync": 1, "lock": true }, doc! { "fsyncUnlock": 1 });
    for (begin, end) in [(refuse(14031), relent.clone()), (refuse(13), relent), hang] {
        mongod.run(begin);
        wait_until("the server to notice", || server.metric("backend_up") == 0);
        server.call("GET /health", &[], "").is_refusal(503, "backend_unreachable", "no writes");
        let during = server.put("replays", b"during");
        server.has(&before, b"before");
        server.kill_and_restart();
        server.has(&before, b"before");
        assert_eq!(server.list("replays", "").last(), Some(&during));
        mongod.run(end);
        server.await_replay();
        server.has(&during, b"during");
    }
}

#[test]
#[ignore = "needs mongod"]
fn no_server_denies_an_acknowledged_object_during_an_election() {
    let set = Mongod::start_three_members();
    let [mut writer, reader] = [(); 2].map(|()| Server::start(&set.url(), json!({})));
    let mut loads = [Load::start(&writer, 0), Load::start(&reader, 1)];
    loads.iter().for_each(|load| load.await_more(15));
    set.kill();
    wait_until("the spool to fill", || writer.metric("spool_objects") > 0);
    let id = writer.put("replays", b"acknowledged");
    loads.iter_mut().for_each(Load::end);
    // Its replay is as late as can be.
    writer.kill();
    reader.get(&id).expect(503);
    std::thread::scope(|scope| {
        scope.spawn(|| set.elect_a_successor());
        wait_until("the election", || {
            assert_eq!(reader.get(&id).status, 503);
            reader.metric("backend_up") == 1
        });
    });
    reader.get(&id).is_refusal(503, "not_yet_available", "spool");
    writer.resume();
    writer.await_replay();
    reader.await_replay();
    reader.has(&id, b"acknowledged");
    let records = loads[0].check(&reader) + loads[1].check(&writer);
    assert_eq!(Backing::Mongo(set).census(&reader.folder).0, records + 1);
}

//! Several servers on one database, and a database that goes away.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{
    BATCH, Backing, Clocked, Cut, DAY, HOUR, Load, Mongod, Relay, Server, content, copy_folder,
    in_parallel, wait_until,
};

#[test]
#[ignore = "needs mongod"]
fn two_servers_lose_and_repeat_nothing_when_mongod_dies_under_load() {
    let mongod = Mongod::start_replica_set();
    let servers = [(); 2].map(|()| Server::start(&mongod.url(), json!({})));
    let bytes = content(1, BATCH + 1);
    let retried: BTreeSet<_> =
        in_parallel(4, |it| servers[it % 2].put_once("both", &bytes).id()).into_iter().collect();
    assert_eq!(retried.len(), 1);
    let id = retried.first().unwrap();
    servers[0].lock(id).expect(200);
    assert_eq!(servers[1].describe(id)["locked"], true);
    servers[1].unlock(id).expect(200);

    let mut loads = [0, 1].map(|index| Load::start(&servers[index], index as u64));
    loads.iter().for_each(|load| load.await_more(15));
    mongod.kill();
    for (load, server) in loads.iter_mut().zip(&servers) {
        wait_until("the spool to fill", || server.metric("spool_objects") >= 10);
        load.end();
    }
    mongod.resume();
    // New puts arrive during the replay.
    let mut late = Load::start(&servers[0], 2);
    late.await_more(10);
    late.end();
    servers.iter().for_each(|server| server.await_replay());

    let records =
        loads[0].check(&servers[1]) + loads[1].check(&servers[0]) + late.check(&servers[1]);
    assert_eq!(Backing::Mongo(mongod).census(&servers[0].folder).0, records + 1);
}

#[test]
#[ignore = "needs mongod"]
fn the_spool_serves_locks_fills_and_is_replayed_after_restarts() {
    let mongod = Mongod::start();
    let mut server = Server::start(&mongod.url(), json!({"spool_bytes": 3 * BATCH}));
    let before = server.put_once("before", b"before").id();
    mongod.kill();

    let large = content(1, 2 * BATCH);
    let (locked, undone) =
        (server.put_once("during", &large).id(), server.put("replays", b"undone"));
    server.put_once("before", b"before").expect(503);
    server.get(&before).is_refusal(503, "backend_unreachable", "try again");
    server.lock(&locked).expect(200);
    server.lock(&undone).expect(200);
    server.unlock(&undone).expect(200);

    server.kill_and_restart();
    server.has(&locked, &large);
    assert_eq!(server.describe(&locked)["locked"], true);
    assert_eq!(server.put_once("during", &large).id(), locked);
    server.put_once("during", b"another").expect(409);
    server.put_once("too much", &large).is_refusal(503, "spool_full", "spool");
    let after_restart = server.put("replays", b"after");
    let newcomer = Server::start(&mongod.url(), json!({}));
    newcomer.put_once("new", b"x").is_refusal(503, "backend_unreachable", "no ids");

    server.stop();
    server.flags.push("--backend=embedded".into());
    assert!(server.refusal().contains("bound for MongoDB"));
    server.flags.pop();

    // A spool that comes back after its replay is what a kill at the worst moment leaves.
    let spool = server.folder.path("data/local/spool");
    let unreplayed = server.folder.path("unreplayed");
    copy_folder(&spool, &unreplayed);
    mongod.resume();
    for _ in 0..2 {
        copy_folder(&unreplayed, &spool);
        server.resume();
        wait_until("the spool's file to go", || !spool.exists());
        assert_eq!(server.metric("replayed_total"), 3);
        server.stop();
    }
    newcomer.await_replay();
    newcomer.has(&locked, &large);
    newcomer.has(&after_restart, b"after");
    assert_eq!([&locked, &undone].map(|id| newcomer.describe(id)["locked"] == true), [true, false]);
    assert_eq!(newcomer.put_once("during", &large).id(), locked);
    assert_eq!(newcomer.put_once("before", b"before").id(), before);
    assert_eq!(Backing::Mongo(mongod).census(&server.folder), (5, 3 + 2 * 8));
}

#[test]
#[ignore = "needs mongod"]
fn another_server_cleans_up_after_a_dead_one_but_only_after_an_hour() {
    let backing = Backing::Mongo(Mongod::shared());
    let (mut doomed, survivor) =
        (Server::start(&backing.name(), json!({})), Clocked::start(&backing.name()));
    let bytes = content(1, 16 * BATCH);
    let _upload = doomed.begin("POST /v1/groups/default/objects", bytes.len(), &bytes);
    wait_until("the first chunks", || !backing.partitions(&doomed.folder).is_empty());
    doomed.kill();
    survivor.pass(0);
    let (records, chunks) = backing.census(&survivor.folder);
    survivor.jump(DAY);
    survivor.pass(HOUR - 1);
    assert!(backing.census(&survivor.folder).1 >= chunks);
    survivor.pass(1);
    // The kill may have come too late to cut it off.
    assert_eq!(backing.census(&survivor.folder), (records, records * 64));
}

#[test]
#[ignore = "needs mongod"]
fn a_put_does_not_count_on_mongod_before_its_journal_has_it() {
    let mongod = Mongod::start();
    let server = Server::start(&mongod.url(), json!({}));
    server.put("replays", b"before");
    mongod.stall_journal();
    let id = server.put("replays", b"not in the journal");
    assert_eq!(server.metric("spool_objects"), 1);
    mongod.kill();
    mongod.resume();
    server.await_replay();
    server.has(&id, b"not in the journal");
}

#[test]
#[ignore = "needs mongod"]
fn a_write_that_arrives_late_is_not_stored_twice() {
    let mongod = Mongod::start();
    let server = Server::start(&mongod.url(), json!({}));
    server.put("replays", b"before");
    mongod.signal(Signal::STOP);
    let id = server.put("replays", b"unanswered by mongod");
    assert_eq!(server.metric("spool_objects"), 1);
    mongod.signal(Signal::CONT);
    server.await_replay();
    server.has(&id, b"unanswered by mongod");
    assert_eq!(Backing::Mongo(mongod).census(&server.folder).0, 2);
}

#[test]
#[ignore = "needs mongod"]
fn a_server_that_outlives_its_lease_shares_no_id_with_its_successor() {
    let relay = Relay::to(&Mongod::shared());
    let [mut cut_off, successor] = [(); 2].map(|()| Clocked::start(&relay.url()));
    let node = |id: &str| id.parse::<u64>().unwrap() >> 12 & 1023;
    let first = cut_off.put("replays", b"first");
    assert_ne!(node(&first), node(&successor.put("replays", b"x")));
    cut_off.stop();
    drop(successor);

    // Ten days on, a new server takes over the node, while the old one cannot reach the database.
    let mut successor = Clocked::start(&relay.url());
    successor.jump(10 * DAY);
    successor.stop();
    std::fs::remove_dir_all(successor.folder.path("data")).unwrap();
    successor.restart();
    let mut ids: Vec<_> = (0..5).map(|_| successor.put("replays", b"x")).collect();
    assert_eq!(node(&ids[0]), node(&first));
    relay.cut(Cut::Everything);
    cut_off.restart();
    cut_off.jump(10 * DAY);
    ids.extend((0..5).map(|_| cut_off.put("replays", b"x")));
    relay.cut(Cut::Nothing);
    cut_off.await_replay();
    ids.push(cut_off.put("replays", b"x"));
    assert_ne!(node(&ids[10]), node(&first));
    assert_eq!(ids.iter().collect::<BTreeSet<_>>().len(), 11);
    ids.iter().for_each(|id| cut_off.has(id, b"x"));
}

#[test]
#[ignore = "needs mongod"]
fn an_upload_that_mongod_dies_in_the_middle_of_is_spooled_whole() {
    let backing = Backing::Mongo(Mongod::start());
    let Backing::Mongo(mongod) = &backing else { unreachable!() };
    let server = Server::start(&mongod.url(), json!({"limits": {"read_timeout_ms": 600_000}}));
    // Its scratch file is used again, with these bytes in it.
    server.put("logs", &content(2, 5 * BATCH));
    let bytes = content(1, 4 * BATCH - 1);
    let (start, rest) = bytes.split_at(2 * BATCH);
    let mut upload = server.begin("POST /v1/groups/replays/objects", bytes.len(), start);
    wait_until("its first chunks", || backing.census(&server.folder) == (1, 20 + 8));
    mongod.kill();
    upload.write_all(rest).unwrap();
    let mut head = BufReader::new(upload).lines().map(Result::unwrap);
    assert_eq!(head.next().unwrap(), "HTTP/1.1 201 Created");
    let id = head.find_map(|line| Some(line.strip_prefix("location: /v1/objects/")?.to_owned()));
    server.has(id.as_ref().unwrap(), &bytes);

    mongod.resume();
    server.await_replay();
    server.has(&id.unwrap(), &bytes);
    assert_eq!(backing.census(&server.folder).0, 2);
}

#[test]
#[ignore = "needs mongod"]
fn a_key_whose_spooled_object_has_expired_stores_a_new_one() {
    let relay = Relay::to(&Mongod::shared());
    let server = Clocked::start(&relay.url());
    relay.cut(Cut::Everything);
    let put = || server.call("POST /v1/groups/logs/objects", &[("idempotency-key", "k")], "x").id();
    let expired = put();
    server.pass(DAY);
    server.lacks(&expired);
    server.has(&put(), b"x");
}

#[test]
#[ignore = "needs mongod"]
fn a_damaged_object_stays_in_the_spool_and_prolongs_no_outage() {
    let mongod = Mongod::start();
    let mut server = Server::start(&mongod.url(), json!({}));
    let (before, marker) = (server.put("replays", b"before"), b"<the place to damage>");
    mongod.kill();
    let (damaged, sound) = (server.put("replays", marker), server.put("replays", b"sound"));
    server.stop();
    let spool = server.folder.path("data/local/spool/log");
    let mut bytes = std::fs::read(&spool).unwrap();
    let places: Vec<_> = memchr::memmem::find_iter(&bytes, marker).collect();
    places.into_iter().for_each(|place| bytes[place] ^= 1);
    std::fs::write(&spool, bytes).unwrap();
    mongod.resume();
    server.resume();
    server.await_log(&format!("cannot replay object {damaged}"));
    wait_until("the other's replay", || server.metric("spool_objects") == 1);

    // The replay now rests for longer each time.
    mongod.signal(Signal::STOP);
    server.get(&before).expect(503);
    mongod.signal(Signal::CONT);
    let back = Instant::now();
    wait_until("the outage to end", || server.get(&sound).status == 200);
    assert!(back.elapsed() < Duration::from_secs(40));
}

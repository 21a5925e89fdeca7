//! `check`, `salvage` and `backup`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use anyhow::Result;
use plainsail_amqp::{AckMode, Binding, Message};
use serde_json::json;

use crate::harness::{Server, body, drain, eventually, fill, numbers_of, run};

const SIZE: usize = 500;

fn tiny_segments() -> Server {
    Server::start_with(json!({"segment_bytes": 16 << 10}))
}

fn command(server: &Server, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_plainsail-queue"));
    command.args(line.split(' ')).current_dir(server.path(""));
    command
}

/// Runs a tool, which has to exit with `code`, and returns all that it said.
#[track_caller]
fn tool(server: &Server, line: &str, code: i32) -> String {
    let mut command = command(server, line);
    let output = plainsail::blocking(|| command.output()).unwrap().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{line}: {said}");
    said
}

#[track_caller]
fn says(said: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| said.contains(part)), "{parts:?} are not all in: {said}");
}

fn snapshot(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut contents = fs::read(path).unwrap();
    change(&mut contents);
    fs::write(path, contents).unwrap();
}

fn locate(server: &Server, bytes: &[u8]) -> (PathBuf, usize) {
    let find =
        |path: PathBuf| memchr::memmem::find(&fs::read(&path).unwrap(), bytes).map(|at| (path, at));
    server.segments().into_iter().find_map(find).unwrap()
}

/// Checks and salvages a damaged folder, then serves the new one. Returns what salvage said.
fn salvage(server: &mut Server) -> String {
    let before = snapshot(&server.path("data"));
    let checked = tool(server, "check --data data", 1);
    let said = tool(server, "salvage --data data --to new", 0);
    assert_eq!(checked.lines().next(), said.lines().next());
    assert!(snapshot(&server.path("data")) == before, "the source was changed");
    tool(server, "check --data new", 0);
    server.configure(json!({"data": "new"}));
    server.resume();
    said
}

fn contents(server: &Server, queue: &str) -> Result<Vec<u64>> {
    Ok(numbers_of(&drain(&server.channel()?, queue)?))
}

/// A stopped server whose queue "orders" holds messages 10 to 199, over several segments.
fn backlog() -> Result<Server> {
    backlog_from(10)
}

fn backlog_from(first: u64) -> Result<Server> {
    let mut server = tiny_segments();
    let channel = server.channel()?;
    fill(&channel, "orders", 0..200, SIZE)?;
    for _ in 0..first {
        channel.ack(channel.get("orders", AckMode::Manual)?.unwrap().tag())?;
    }
    channel.close()?;
    server.restart();
    server.stop();
    Ok(server)
}

#[test]
fn the_variable_that_names_the_servers_folder_names_the_tools_too() {
    run(|| {
        let server = tiny_segments();
        let mut backup = command(&server, "backup --to copy");
        let output = plainsail::blocking(|| backup.env("PLAINSAIL_QUEUE_DATA", "data").output())??;
        assert!(output.status.success(), "{output:?}");
        says(&tool(&server, "check --data copy", 0), &["is sound"]);
        Ok(())
    });
}

#[test]
fn the_tools_refuse_what_is_in_use_foreign_or_in_the_way() {
    run(|| {
        let mut server = tiny_segments();
        fs::create_dir(server.path("other"))?;
        fs::write(server.path("other/notes"), "mine")?;
        for line in ["check", "salvage --to new"] {
            says(&tool(&server, &format!("{line} --data data"), 1), &["another process"]);
        }
        server.stop();
        for line in ["check", "salvage --to new", "backup --to new"] {
            for data in ["other", "other/notes", "absent"] {
                says(&tool(&server, &format!("{line} --data {data}"), 1), &["not a data folder"]);
            }
        }
        for line in ["salvage --to other", "backup --to other", "backup --to data/inner"] {
            says(&tool(&server, &format!("{line} --data data"), 1), &["choose another with --to"]);
        }
        assert!(["new", "absent", "data/inner"].iter().all(|name| !server.path(name).exists()));
        assert_eq!(snapshot(&server.path("other")).into_values().collect::<Vec<_>>(), [b"mine"]);
        Ok(())
    });
}

#[test]
fn a_torn_tail_is_harmless() {
    run(|| {
        let server = backlog()?;
        says(&tool(&server, "check --data data", 0), &["is sound, and holds 190 messages"]);
        edit(server.segments().last().unwrap(), |contents| {
            // The file may be a reused one, so the end is found by way of the salt.
            let last_batch = memchr::memmem::rfind(contents, &contents[24..32]).unwrap();
            contents[last_batch + 36..][..10].fill(7);
        });
        says(&tool(&server, "check --data data", 0), &["torn write", "190 messages"]);
        Ok(())
    });
}

#[test]
fn a_damaged_message_is_named_and_is_the_only_loss() {
    for is_in_tail in [false, true] {
        run(move || {
            let mut server = Server::start();
            fill(&server.channel()?, "orders", 0..50, SIZE)?;
            if !is_in_tail {
                server.restart();
            }
            server.stop();
            let (path, at) = locate(&server, &body(20, SIZE));
            edit(&path, |contents| contents[at + 100] ^= 1);
            says(&tool(&server, "backup --data data --to copy", 1), &["damaged"]);
            says(&tool(&server, "check --data copy", 1), &["unfinished"]);
            let lost = "lost from queue \"orders\" in vhost \"/\": 1 message, numbered 20\n";
            says(&salvage(&mut server), &["0000000001.log\" is damaged at offset", lost]);
            assert_eq!(contents(&server, "orders")?, Vec::from_iter((0..20).chain(21..50)));
            Ok(())
        });
    }
}

#[test]
fn a_damaged_or_missing_index_is_rebuilt() {
    run(|| {
        let mut server = backlog()?;
        let indexes = server.data_files("index");
        fs::remove_file(&indexes[0])?;
        edit(&indexes[1], |contents| contents[60] ^= 1);
        edit(&indexes[2], |contents| contents[..100].fill(0));
        edit(&indexes[3], |contents| contents.truncate(130));
        let said = salvage(&mut server);
        assert_eq!(said.matches(".index\" is damaged").count(), 4, "{said}");
        says(&said, &["it affects queue \"orders\"", "copied 190"]);
        assert_eq!(contents(&server, "orders")?, Vec::from_iter(10..200));
        Ok(())
    });
}

#[test]
fn a_missing_segment_costs_only_its_own_messages() {
    run(|| {
        let mut server = backlog()?;
        let (path, _) = locate(&server, &body(100, SIZE));
        let file = fs::read(&path)?;
        fs::remove_file(&path)?;
        let (lost, kept): (Vec<_>, Vec<_>) = (10..200)
            .partition(|&number| memchr::memmem::find(&file, &body(number, SIZE)).is_some());
        let numbers =
            format!("{} messages, numbered {}-{}", lost.len(), lost[0], lost[lost.len() - 1]);
        says(&salvage(&mut server), &["the file is missing", &numbers]);
        assert_eq!(contents(&server, "orders")?, kept);
        Ok(())
    });
}

#[test]
fn without_a_checkpoint_messages_come_back_in_order_even_if_their_queue_has_no_name() {
    for keeps_first_segment in [true, false] {
        run(move || {
            // A queue's first reader stores its name a second time.
            let mut server = backlog_from(if keeps_first_segment { 10 } else { 0 })?;
            edit(&server.path("data/checkpoint"), |contents| contents[60] ^= 1);
            if !keeps_first_segment {
                fs::remove_file(&server.segments()[0])?;
            }
            let said = salvage(&mut server);
            says(&said, &["checkpoint\" is damaged"]);
            if keeps_first_segment {
                assert_eq!(contents(&server, "orders")?, Vec::from_iter(10..200));
            } else {
                let kept = contents(
                    &server,
                    said.split("is now \"").nth(1).unwrap().split('"').next().unwrap(),
                )?;
                assert!(kept[0] < 40 && kept == Vec::from_iter(kept[0]..200), "{kept:?}");
            }
            Ok(())
        });
    }
}

#[test]
fn lost_batches_remove_no_wrong_message_and_leave_no_dangling_binding() {
    run(|| {
        let mut server = Server::start();
        let channel = server.channel()?;
        channel.declare_exchange("vanishing", "fanout")?;
        fill(&channel, "orders", 0..1, SIZE)?;
        channel.bind(Binding::new("vanishing", "", "orders"))?;
        for number in 1..10 {
            channel.publish_confirmed(Message::to_queue("orders", &body(number, SIZE)))?;
        }
        for _ in 0..6 {
            channel.ack(channel.get("orders", AckMode::Manual)?.unwrap().tag())?;
        }
        channel.close()?;
        server.stop();
        for bytes in [&b"vanishing"[..], &body(3, SIZE)] {
            let (path, at) = locate(&server, bytes);
            edit(&path, |contents| {
                let header = memchr::memmem::rfind(&contents[..at], &contents[24..32]).unwrap();
                contents[header..at + 9].fill(0);
            });
        }
        says(&salvage(&mut server), &["any queue", "one of its ends is lost", "in doubt in queue"]);
        let kept = drain(&server.channel()?, "orders")?;
        assert!(kept.iter().all(|delivery| delivery.redelivered()));
        let kept = numbers_of(&kept);
        assert!(
            kept.ends_with(&[6, 7, 8, 9]) && kept.is_sorted() && !kept.contains(&3),
            "{kept:?}"
        );
        Ok(())
    });
}

#[test]
fn salvage_stores_a_fanout_body_once() {
    run(|| {
        let mut server = tiny_segments();
        let channel = server.channel()?;
        channel.enable_confirms(1)?;
        for queue in ["a", "b", "c"] {
            channel.declare_queue(queue)?;
            channel.bind(Binding::new("amq.fanout", "", queue))?;
        }
        channel.publish_confirmed(Message::new("amq.fanout", "", &body(1, SIZE)))?;
        server.stop();
        says(&tool(&server, "salvage --data data --to new", 0), &["copied 3 messages"]);
        let stored = snapshot(&server.path("new")).into_values().collect::<Vec<_>>().concat();
        assert_eq!(memchr::memmem::find_iter(&stored, &body(1, SIZE)).count(), 1);
        server.configure(json!({"data": "new"}));
        server.resume();
        for queue in ["a", "b", "c"] {
            let kept = drain(&server.channel()?, queue)?;
            assert!(numbers_of(&kept) == [1] && !kept[0].redelivered());
        }
        Ok(())
    });
}

#[test]
fn a_backup_under_load_holds_all_that_was_confirmed_before_it() {
    run(|| {
        let mut server = tiny_segments();
        let (confirmed, is_done) = (AtomicU64::new(0), AtomicBool::new(false));
        let channel = server.channel()?;
        // The churn makes segments sparse, so that they are rewritten, deleted and reused.
        let load = || -> Result<()> {
            channel.declare_queue("kept")?;
            channel.declare_queue("churn")?;
            channel.enable_confirms(100)?;
            for number in (0..5000).take_while(|_| !is_done.load(Ordering::SeqCst)) {
                channel.publish(Message::to_queue("churn", &body(number, 5000)))?;
                channel.publish_confirmed(Message::to_queue("kept", &body(number, 100)))?;
                confirmed.store(number + 1, Ordering::SeqCst);
                channel.get("churn", AckMode::Automatic)?;
            }
            Ok(())
        };
        let floors = plainsail::scope(|scope| -> Result<Vec<u64>> {
            let load = scope.spawn_local(load)?;
            let back_up = |round: u64| {
                let floor = eventually("load", || {
                    Some(confirmed.load(Ordering::SeqCst)).filter(|&count| count > 20 * round)
                });
                tool(&server, &format!("backup --data data --to copy{round}"), 0);
                floor
            };
            let floors = (0..8).map(back_up).collect();
            is_done.store(true, Ordering::SeqCst);
            load.join().map_err(std::io::Error::from)?.map(|()| floors)
        })?;
        server.stop();
        tool(&server, "backup --data data --to copy8", 0);
        for (round, floor) in floors.into_iter().chain([confirmed.into_inner()]).enumerate() {
            server.configure(json!({"data": format!("copy{round}"), "segment_bytes": 16 << 10}));
            server.resume();
            let kept = contents(&server, "kept")?;
            assert!(kept.len() as u64 >= floor && kept.iter().copied().eq(0..kept.len() as u64));
            server.stop();
        }
        Ok(())
    });
}

#[test]
fn files_outlast_a_backup_and_an_interrupted_one_is_refused() {
    run(|| {
        let mut server = backlog()?;
        let (lock, files) =
            (File::open(server.path("data/backup.lock"))?, server.data_files("index"));
        lock.lock()?;
        server.resume();
        assert_eq!(contents(&server, "orders")?.len(), 190);
        fill(&server.channel()?, "later", 0..200, SIZE)?;

        let mut waiting = command(&server, "backup --data data --to copy");
        let mut waiting =
            waiting.stdout(Stdio::null()).stderr(File::create(server.path("progress"))?).spawn()?;
        eventually("progress", || {
            fs::read_to_string(server.path("progress"))
                .ok()
                .filter(|text| text.contains("waiting for"))
        });
        waiting.kill()?;
        waiting.wait()?;

        assert!(files.iter().all(|path| path.exists()));
        drop(lock);
        eventually("the housekeeper to catch up", || (!files[1].exists()).then_some(()));
        server.stop();
        server.configure(json!({"data": "copy"}));
        says(&server.refusal(), &["unfinished backup"]);
        Ok(())
    });
}

#[test]
fn a_data_folder_and_its_backup_are_closed_to_other_users() {
    run(|| {
        let server = tiny_segments();
        tool(&server, "backup --data data --to copy", 0);
        for folder in ["data", "copy"] {
            assert_eq!(fs::metadata(server.path(folder))?.permissions().mode() & 0o777, 0o700);
        }
        Ok(())
    });
}

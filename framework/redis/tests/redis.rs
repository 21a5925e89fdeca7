//! Most of these need `valkey-server` or `redis-server` on the `PATH`:
//! `cargo test --workspace --test redis -- --include-ignored`

use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::SeqCst};
use std::time::Duration;

use plainsail::http::{self, StatusCode};
use plainsail::net::TcpListener;
use plainsail::pool::Options;
use plainsail::tls::Connector;
use plainsail::{Runtime, blocking, sim, time};
use plainsail_redis::redis::Script;
use plainsail_redis::{Event, Redis, TypedCommands, cmd, pipe};
use plainsail_test_servers::TestServer;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const MOMENT: Duration = Duration::from_millis(20);
const HANG_LIMIT: Duration = Duration::from_secs(120);

/// The pool has one connection, so each call meets whatever the last one left behind.
fn with_server(test: fn(&Redis, &mut TestServer) -> Result) {
    let mut server = TestServer::redis();
    let test = move || test(&pool_of(&server.url(), 1)?, &mut server);
    let runtime = Runtime::builder().threads(2).build().unwrap();
    runtime.run(move || time::timeout(HANG_LIMIT, test)).unwrap();
}

fn pool_of(url: &str, max: usize) -> Result<Redis> {
    let options = Options { max, wait_timeout: HANG_LIMIT, ..Options::default() };
    Ok(Redis::builder(url).pool(options).connect()?)
}

#[test]
#[ignore = "needs Redis"]
fn commands_pipelines_transactions_and_scripts_work() {
    with_server(|redis, _| {
        let large = "a\r\n*1\r\n$6\r\nSELECT\r\n".repeat(500_000);
        redis.connection()?.set("large", &large)?;
        assert!(redis.connection()?.get("large")? == Some(large));
        assert_eq!(redis.connection()?.llen("large").unwrap_err().code(), Some("WRONGTYPE"));

        let mut connection = redis.connection()?;
        let mut many = pipe();
        (0..20_000).for_each(|_| _ = many.incr("count", 1));
        assert!(many.query::<Vec<u32>>(&mut connection)?.into_iter().eq(1..=20_000));
        let both: (u32, u32) = pipe().atomic().incr("a", 1).incr("b", 2).query(&mut connection)?;
        assert_eq!(both, (1, 2));
        assert!(pipe().atomic().incr("a", 1).cmd("NONSENSE").exec(&mut connection).is_err());
        let script = Script::new("return redis.call('INCRBY', KEYS[1], ARGV[1])");
        assert_eq!(script.key("a").arg(5).invoke::<u32>(&mut connection)?, 6);
        drop(connection);
        drop(redis.connection()?);
        assert_eq!(redis.stats().opened, 1);
        Ok(())
    });
}

#[test]
#[ignore = "needs Redis"]
fn nothing_that_one_caller_leaves_behind_reaches_the_next() {
    with_server(|redis, _| {
        redis.connection()?.set("key", "value")?;
        for words in ["SELECT 3", "multi", "WATCH key", "SUBSCRIBE news", "UNSUBSCRIBE a b"] {
            let mut words = words.split(' ');
            cmd(words.next().unwrap())
                .arg(words.collect::<Vec<_>>())
                .exec(&mut redis.connection()?)?;
            redis.connection()?.set("key", "value")?;
            let read: (String,) = pipe().atomic().get("key").query(&mut redis.connection()?)?;
            assert_eq!(read.0, "value");
        }
        cmd("BLPOP").arg("jobs").arg(0.05).set_no_response(true).exec(&mut redis.connection()?)?;
        assert_eq!(redis.connection()?.get("key")?.as_deref(), Some("value"));
        let late =
            time::timeout(5 * MOMENT, || redis.connection()?.blpop("jobs", 0.0)).unwrap_err();
        assert_eq!(http::Error::from(late).status(), StatusCode::GATEWAY_TIMEOUT);
        assert_eq!(redis.connection()?.get("key")?.as_deref(), Some("value"));
        Ok(())
    });
}

#[test]
#[ignore = "needs Redis"]
fn the_url_chooses_the_login_the_database_and_tls() {
    with_server(|redis, server| {
        Redis::connect(&format!("{}/2\n", server.url()))?.connection()?.set("key", 2)?;
        assert_eq!(redis.connection()?.get("key")?, None);
        let refusal = |url: String| Redis::connect(&url).unwrap_err();
        assert_eq!(refusal(server.url().replace("secret", "wrong")).code(), Some("WRONGPASS"));
        assert_eq!(refusal(server.url().replace(":secret@", "")).code(), Some("NOAUTH"));
        assert!(refusal(server.tls_url()).to_string().contains("invalid peer certificate"));
        let trusted = Connector::from_pem_file(server.certificate())?;
        let secure = Redis::builder(&format!("{}/2", server.tls_url())).tls(trusted).connect()?;
        assert_eq!(secure.connection()?.get_int("key")?, Some(2));
        Ok(())
    });
}

#[test]
#[ignore = "needs Redis"]
fn under_load_only_commands_in_flight_fail_and_none_runs_twice() {
    with_server(|_, server| {
        let redis = pool_of(&server.url(), 4)?;
        let (done, failed, is_over) =
            (AtomicIsize::new(0), AtomicIsize::new(0), AtomicBool::new(false));
        let add = || {
            while !is_over.load(SeqCst) {
                let added = redis.connection().unwrap().incr("count", 1);
                if added.is_ok() { &done } else { &failed }.fetch_add(1, SeqCst);
            }
        };
        plainsail::scope(|scope| {
            (0..16).try_for_each(|_| scope.spawn(add).map(drop))?;
            for round in 0..5 {
                let goal = done.load(SeqCst) + 200;
                while done.load(SeqCst) < goal {
                    time::sleep(MOMENT)?;
                }
                match round {
                    0 | 2 => blocking(|| server.restart())?,
                    1 | 3 => blocking(|| (server.kill(), server.start()).0)?,
                    _ => is_over.store(true, SeqCst),
                }
            }
            Result::Ok(())
        })?;
        let (done, failed) = (done.into_inner(), failed.into_inner());
        let stored = redis.connection()?.get_int("count")?.unwrap();
        assert!((done..=done + failed).contains(&stored), "{stored} of {done} + {failed}");
        assert!(failed <= 4 * 4 * 2, "{failed} commands failed");
        Ok(())
    });
}

#[test]
#[ignore = "needs Redis"]
fn a_subscriber_tells_of_a_restart_and_goes_on() {
    with_server(|redis, server| {
        let mut subscriber = redis.subscribe(&["sport", "news"])?;
        for text in ["before", "after"] {
            assert!(time::timeout(MOMENT, || subscriber.recv()).is_err());
            assert_eq!(redis.connection()?.publish("news", text)?, 1);
            let Event::Message(message) = subscriber.recv()? else { panic!("no {text}") };
            assert_eq!(message.get_payload::<String>()?, text);
            blocking(|| server.restart())?;
            assert!(matches!(subscriber.recv()?, Event::Reconnected));
        }
        Ok(())
    });
}

/// Accepts one connection for each script, and answers each request with the next of its replies.
fn play(scripts: Vec<Vec<Vec<u8>>>) -> Result {
    let listener = TcpListener::bind("127.0.0.1:6379")?;
    plainsail::spawn(move || {
        let mut kept = Vec::new();
        for script in scripts {
            let (mut socket, _) = listener.accept()?;
            for reply in script {
                assert!(socket.read(&mut [0; 1024])? > 0);
                socket.write_all(&reply)?;
            }
            kept.push(socket);
        }
        Result::Ok(time::sleep(Duration::MAX)?)
    })?;
    Ok(())
}

const PONG: &[u8] = b"+PONG\r\n";

#[test]
fn it_waits_for_a_loading_server_and_leaves_a_replica_or_a_silent_one() {
    sim::check(0..3, || -> Result {
        play(vec![
            vec![b"-LOADING wait\r\n".into()],
            vec![PONG.into(), b"-READONLY a replica\r\n".into()],
            vec![PONG.into()],
            vec![PONG.into(), b"+OK\r\n".into()],
        ])?;
        let (redis, started) = (Redis::connect("redis://127.0.0.1")?, time::now());
        assert_eq!(redis.connection()?.set("key", 1).unwrap_err().code(), Some("READONLY"));
        assert!(redis.connection()?.set("key", 1).unwrap_err().is_timeout());
        assert_eq!((time::now() - started).as_secs(), 30);
        Ok(redis.connection()?.set("key", 1)?)
    });
}

#[test]
fn a_subscriber_keeps_half_a_message_through_a_timeout_and_leaves_a_silent_server() {
    sim::check(0..3, || -> Result {
        let subscribed = b"*3\r\n$9\r\nsubscribe\r\n$1\r\nc\r\n:1\r\n";
        let half = [subscribed, &b"*3\r\n$7\r\nmessage\r\n$1\r\nc\r\n$4\r\nah"[..]].concat();
        play(vec![
            vec![PONG.into()],
            vec![PONG.into(), half, b"oy\r\n".into()],
            vec![PONG.into(), subscribed.into()],
        ])?;
        let mut subscriber = Redis::connect("redis://127.0.0.1")?.subscribe(&["c"])?;
        assert!(time::timeout(MOMENT, || subscriber.recv()).is_err());
        let Event::Message(message) = subscriber.recv()? else { panic!("it was lost") };
        assert_eq!(message.get_payload_bytes(), b"ahoy");
        assert!(matches!(subscriber.recv()?, Event::Reconnected));
        Ok(())
    });
}

#[test]
fn a_reply_nested_fifty_deep_fits_the_stack_and_a_malformed_one_is_an_error() {
    sim::check(0..1, || -> Result {
        let nested = |depth| [b"*1\r\n".repeat(depth), b":1\r\n".into()].concat();
        play(vec![vec![PONG.into(), nested(50), b"?\r\n".into()]])?;
        let mut connection = Redis::connect("redis://127.0.0.1")?.connection()?;
        cmd("EVAL").exec(&mut connection)?;
        assert!(cmd("EVAL").exec(&mut connection).is_err());
        Ok(())
    });
}

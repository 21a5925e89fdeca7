//! The logger, and what the watchdog and live settings tell it.

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, io, mem, thread};

use plainsail::config::Loader;
use plainsail::grpc::{Channel, Description, Service};
use plainsail::http::{self, Client, Router};
use plainsail::metrics::Registry;
use plainsail::server::Server;
use plainsail::{Builder, Runtime, logging, time};

use crate::{in_children, passed};

const LEVEL: &[(&str, &str)] = &[("RUST_LOG", "info")];

#[test]
fn a_record_is_one_line_and_is_written_before_run_returns() {
    let body = || {
        mem::forget(logging::init()?);
        assert!(logging::init().is_err());
        plainsail::run(|| {
            log::info!(target: "may::scheduler", "chatter");
            (0..5000).for_each(|_| log::info!(target: "mayor", "茶\r\n\x1b[2J"));
            io::Result::Ok(())
        })?;
        std::process::exit(0)
    };
    in_children(LEVEL, body, |status, output| {
        assert!(status.success() && !output.contains(" may::") && !output.contains(" may:"));
        assert_eq!(output.matches("Z INFO  mayor: 茶\\r\\n\\u{1b}[2J\n").count(), 5000);
    });
}

fn log_awkward_fields() -> io::Result<()> {
    struct Panics;
    impl std::fmt::Display for Panics {
        fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            std::panic::resume_unwind(Box::new(()))
        }
    }

    let _log = logging::init()?;
    assert!(std::panic::catch_unwind(|| log::info!("half {Panics}")).is_err());
    let name = "a\" admin=true\n\u{2028}";
    log::warn!(target: "shop", name, count = -3, share = 0.5, paid = true, level = "x"; "\"hi\"\n");
    Ok(())
}

#[test]
fn a_fields_text_cannot_pass_for_another_field() {
    in_children(LEVEL, log_awkward_fields, |status, output| {
        passed(status, output);
        let fields = r#"name="a\" admin=true\n\u{2028}" count=-3 share=0.5 paid=true level=x"#;
        assert!(output.contains(&format!("Z WARN  shop: \"hi\"\\n {fields}\n")), "{output}");
        assert!(!output.contains("half"), "{output}");
    });
}

#[test]
fn json_lines_keep_the_types_of_fields() {
    let variables = [LEVEL[0], ("PLAINSAIL_LOG_FORMAT", "json")];
    in_children(&variables, log_awkward_fields, |status, output| {
        passed(status, output);
        let line = output[output.find("{\"time\"").unwrap()..].lines().next().unwrap();
        let mut line: serde_json::Value = serde_json::from_str(line).unwrap();
        assert!(line["time"].take().as_str().unwrap().ends_with('Z'));
        let expected = serde_json::json!({
            "time": null, "level": "WARN", "target": "shop", "message": "\"hi\"\n",
            "name": "a\" admin=true\n\u{2028}", "count": -3, "share": 0.5, "paid": true,
            "field_level": "x",
        });
        assert_eq!(line, expected);
    });
}

#[test]
fn a_limited_line_is_written_in_a_burst_and_then_says_what_was_left_out() {
    let body = || {
        let _log = logging::init()?;
        let complain = |number: u32| plainsail::log_limited!(log::Level::Warn, number; "no {}", 1);
        (0..1000).for_each(complain);
        thread::sleep(Duration::from_millis(1100));
        complain(1000);
        Ok(())
    };
    in_children(LEVEL, body, |status, output| {
        passed(status, output);
        let written = output.matches(": no ").count();
        let counts = output.lines().filter_map(|line| line.split_once(" left_out="));
        let left_out: usize = counts
            .map(|(_, count)| count.split(' ').next().unwrap().parse::<usize>().unwrap())
            .sum();
        assert!(output.contains(": no 1 number=9\n") && output.contains(" number=1000\n"));
        assert!((11..100).contains(&written) && written + left_out == 1001, "{output}");
    });
}

#[derive(Debug, thiserror::Error)]
#[error("db error")]
struct DbError(#[source] io::Error);

fn serve_and_log() -> io::Result<()> {
    let _log = logging::init()?;
    let fail = |text: &str| Err::<(), _>(DbError(io::Error::other(text)));
    let router = Router::new()
        .get("/orders/{id}", move |request| -> http::Result<()> {
            let id = request.parse_param::<u8>("id")?;
            let _handled = fail("a harmless miss").map_err(http::Error::from);
            time::sleep(Duration::from_millis(5))?;
            plainsail::spawn(move || log::info!("child of {id}"))?.join()?;
            Ok(fail("disk on fire")?)
        })
        .wrap(|request, next| logging::with_field("user", "ann", || next.run(request)))
        .access_log();
    plainsail::run(move || {
        let mut server = Server::default();
        let address = server.http("127.0.0.1:0", router)?;
        plainsail::spawn(|| server.serve())?;
        let ask = move |id| {
            let response =
                Client::new().get(&format!("http://{address}/orders/{id}?key=secret"))?;
            log::info!("order {id} had {}", response.headers()["x-request-id"].to_str().unwrap());
            io::Result::Ok(())
        };
        let calls: Vec<_> = (0..8).map(|id| plainsail::spawn(move || ask(id))).collect();
        calls.into_iter().try_for_each(|call| call?.join()?)
    })
}

#[test]
fn each_line_has_its_requests_id_and_only_an_unhandled_error_is_logged_with_its_causes() {
    in_children(LEVEL, serve_and_log, |status, output| {
        passed(status, output);
        assert!(!output.contains("harmless") && !output.contains("secret"), "{output}");
        for order in 0..8 {
            let id = &output.split_once(&format!("order {order} had ")).unwrap().1[..16];
            let suffix = format!(" request_id={id}");
            let lines: Vec<_> =
                output.lines().filter_map(|line| line.strip_suffix(&suffix)).collect();
            let [child, failure, access] = lines[..] else { panic!("{output}") };
            assert!(child.ends_with(&format!("child of {order} user=ann")), "{child}");
            assert!(failure.ends_with("failed: db error: disk on fire user=ann"), "{failure}");
            let fields = format!("method=GET path=/orders/{order} route=/orders/{{id}} status=500");
            assert!(access.contains(&fields) && access.ends_with("peer=127.0.0.1"), "{access}");
        }
    });
}

#[test]
fn a_streamed_body_is_logged_once_it_has_ended() {
    let body = || {
        let _log = logging::Builder::new().init()?;
        let stream = |output: &mut dyn io::Write| {
            output.write_all(b"ahoy")?;
            log::info!("the body ends");
            Ok(())
        };
        let router = Router::new().get("/", move |_| http::Response::stream(stream)).access_log();
        for request in [http::types::Request::get("/"), http::types::Request::head("/")] {
            router.call(request.body("").unwrap())?;
        }
        Ok(())
    };
    in_children(LEVEL, body, |status, output| {
        passed(status, output);
        let (_, later) = output.split_once("the body ends").unwrap();
        for (method, bytes) in [("GET", 4), ("HEAD", 0)] {
            let fields = format!("method={method} path=/ route=/ status=200 bytes={bytes} ");
            assert_eq!(later.matches(&fields).count(), 1, "{output}");
        }
    });
}

#[test]
fn a_grpc_call_is_logged_with_the_bytes_of_the_messages_that_were_sent() {
    let body = || {
        let _log = logging::init()?;
        let service = Service::new(Description { name: "S", files: &[] })
            .unary("One", |_, _: u32| Ok(7_u32))
            .server_streaming("Many", |_, count: u32, replies| {
                (1..=count).try_for_each(|number| replies.send(&number))?;
                Err(http::Error::conflict("no more"))
            });
        plainsail::run(move || {
            let mut server = Server::default();
            let address = server.http("127.0.0.1:0", Router::new().grpc(service).access_log())?;
            plainsail::spawn(|| server.serve())?;
            let channel = Channel::new(&format!("http://{address}"));
            for path in ["/S/One", "/S/Many", "/S/None"] {
                channel.server_streaming::<u32>(path, &3_u32)?.for_each(drop);
            }
            Ok(())
        })
    };
    in_children(LEVEL, body, |status, output| {
        passed(status, output);
        for fields in ["/One status=200 bytes=7 ", "/Many status=409 bytes=21 ", "=404 bytes=0 "] {
            assert!(output.contains(fields), "{output}");
        }
    });
}

#[test]
fn a_stalled_output_costs_lines_which_are_counted_and_blocks_nobody() {
    let body = || {
        let _log = logging::Builder::new().queue_bytes(1000).init()?;
        let _stall = io::stderr().lock();
        (0..1000).for_each(|_| log::info!("flood"));
        assert!(logging::dropped_lines() > 900);
        Ok(())
    };
    in_children(LEVEL, body, |status, output| {
        passed(status, output);
        let reports =
            output.lines().filter_map(|line| line.strip_suffix(" log lines were dropped"));
        let counts = reports.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap());
        assert_eq!(counts.sum::<usize>() + output.matches(": flood\n").count(), 1000);
    });
}

#[test]
fn a_bad_edit_of_settings_is_logged_once_in_the_days_file() {
    let body = || {
        let folder = tempfile::tempdir()?;
        let (logs, path) = (folder.path().join("logs"), folder.path().join("config.json"));
        let _log = logging::Builder::new().folder(&logs).init()?;
        plainsail::run(move || {
            let loader = Loader::new().optional_file(&path).interval(Duration::from_millis(1));
            let live = loader.watch::<serde_json::Value>()?;
            plainsail::fs::write(path.with_extension("new"), "{")?;
            plainsail::fs::rename(path.with_extension("new"), &path)?;
            while live.refusal().is_none() {
                time::sleep(Duration::from_millis(1))?;
            }
            io::Result::Ok(time::sleep(Duration::from_millis(50))?)
        })?;
        let files = fs::read_dir(logs)?.map(|file| fs::read_to_string(file?.path()));
        let text = files.collect::<io::Result<String>>()?;
        assert_eq!(text.matches("config.json:1: EOF").count(), 1, "{text}");
        Ok(())
    };
    in_children(LEVEL, body, passed);
}

#[test]
fn the_watchdog_names_a_coroutine_stuck_on_a_std_mutex_once_for_each_incident() {
    const THRESHOLD: Duration = Duration::from_millis(40);
    let body = || {
        let _log = logging::init()?;
        let runtime = Runtime::builder().watchdog(THRESHOLD).build()?;
        let registry = Registry::new();
        registry.include_runtime(runtime.handle());
        for name in ["first", "second"] {
            // Long enough for the watchdog to fall asleep.
            thread::sleep(THRESHOLD * 3);
            let (lock, before) = (Arc::new(Mutex::new(())), registry.render());
            let (held, wanted) = (lock.lock().unwrap(), lock.clone());
            let hog = Builder::new()
                .name(name)
                .spawn_on(runtime.handle(), move || drop(wanted.lock()))?;
            while registry.render().lines().last() == before.lines().last() {
                thread::sleep(THRESHOLD);
            }
            thread::sleep(THRESHOLD * 4);
            drop(held);
            hog.join()?;
        }
        Ok(())
    };
    in_children(LEVEL, body, |status, output| {
        passed(status, output);
        for name in ["first", "second"] {
            assert_eq!(output.matches(&format!("{name:?} has held")).count(), 1, "{output}");
        }
    });
}

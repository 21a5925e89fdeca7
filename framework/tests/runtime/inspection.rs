//! Dumps and metrics.

use std::io;
use std::sync::{Arc, Mutex, mpsc};

use plainsail::metrics::Registry;
use plainsail::{Builder, CoroutineState, Handle, blocking, dump, fs, scope, sim, time};

use crate::{FOR_EVER, MOMENT, on_both, with_each_builder};

/// Dumps until `name` is seen parked, and returns where.
fn place_of_wait(name: &str) -> io::Result<String> {
    loop {
        for coroutine in dump()?.coroutines {
            if let CoroutineState::Waiting { waits_at, .. } = coroutine.state
                && coroutine.name.as_deref() == Some(name)
            {
                return Ok(waits_at);
            }
        }
        plainsail::yield_now()?;
    }
}

#[test]
fn a_dump_tells_where_each_coroutine_waits() {
    fn check() -> io::Result<()> {
        scope(|scope| {
            let (line, _) = (line!(), scope.spawn_named("sleeper", || time::sleep(FOR_EVER))?);
            let (place, json) = (place_of_wait("sleeper"), serde_json::to_value(dump()?));
            scope.cancel();
            assert!(place?.starts_with(&format!("{}:{line}:", file!())));
            let main = &json?["coroutines"][0];
            assert!(main["name"] == "main" && main["state"] == "running", "{main}");
            Ok(())
        })
    }
    on_both(check);
    sim::check(0..5, check);
}

#[test]
fn a_wait_for_a_file_names_the_callers_line() {
    fn check() -> io::Result<()> {
        scope(|scope| {
            scope.spawn_local_named("reader", || {
                while !plainsail::is_cancelled() {
                    let _ = fs::read("/dev/null");
                }
            })?;
            let place = place_of_wait("reader");
            scope.cancel();
            place.map(|place| assert!(place.starts_with(file!()), "{place}"))
        })
    }
    on_both(check);
    sim::check(0..5, check);
}

#[test]
fn a_dump_names_the_coroutine_that_holds_a_stuck_thread() {
    with_each_builder(|builder| {
        let runtime = builder.build()?;
        let (lock, (started, has_started)) = (Arc::new(Mutex::new(())), mpsc::channel());
        let (_held, wanted) = (lock.lock().unwrap(), lock.clone());
        let hog = move || started.send(()).map(|()| drop(wanted.lock()));
        Builder::new().name("hog").spawn_on(runtime.handle(), hog)?;
        has_started.recv().unwrap();
        let dump = runtime.handle().dump()?;
        assert_eq!(dump.to_string(), "thread 0 (stuck): coroutine \"hog\" is running\n");
        Ok(())
    });
}

#[test]
fn a_dump_tells_where_a_nameless_child_was_spawned_that_is_stuck_in_its_first_run() {
    with_each_builder(|builder| {
        let runtime = builder.threads(1).build()?;
        let ((_release, released), (started, has_started)) =
            (mpsc::channel::<()>(), mpsc::channel());
        let hog = move || started.send(()).map(|()| released.recv());
        let (line, parent) = (line!(), move || plainsail::spawn(hog).map(|child| child.join()));
        Builder::new().name("parent").spawn_on(runtime.handle(), parent)?;
        has_started.recv().unwrap();
        let dump = runtime.handle().dump()?.to_string();
        let expected = format!("thread 0 (stuck): the coroutine spawned at {}:{line}:", file!());
        assert!(dump.starts_with(&expected) && dump.ends_with("\"parent\" is held up\n"), "{dump}");
        Ok(())
    });
}

#[test]
fn metrics_are_written_in_the_prometheus_format() {
    let registry = Registry::new();
    registry.counter("a_total", "One\ntwo", &[("y", "\"\\\n"), ("x", "")]).add(2);
    registry.counter("a_total", "", &[("x", ""), ("y", "\"\\\n")]).increment();
    registry.gauge("b", "B", &[]).add(-4);
    registry.gauge("b", "B", &[("gone", "yes")]).set(1);
    registry.remove("b", &[("gone", "yes")]);
    registry.gauge_fn("b", "B", &[("x", "1")], || f64::INFINITY);
    let histogram = registry.histogram("c", "C", &[("x", "1")], &[2.0, 0.5]);
    [0.5, 1.0, 7.0, f64::NAN].into_iter().for_each(|value| histogram.observe(value));
    let expected = r#"# HELP a_total One\ntwo
# TYPE a_total counter
a_total{x="",y="\"\\\n"} 3
# HELP b B
# TYPE b gauge
b -4
b{x="1"} +Inf
# HELP c C
# TYPE c histogram
c_bucket{x="1",le="0.5"} 1
c_bucket{x="1",le="2"} 2
c_bucket{x="1",le="+Inf"} 3
c_sum{x="1"} 8.5
c_count{x="1"} 3
"#;
    assert_eq!(registry.render(), expected);
}

#[test]
fn runtime_metrics_are_read_at_the_scrape() {
    on_both(|| {
        let registry = Registry::new();
        registry.include_runtime(&Handle::current()?);
        plainsail::spawn(|| time::sleep(FOR_EVER))?;
        time::sleep(MOMENT)?;
        let text = blocking(|| registry.render())?;
        for line in ["coroutines 2", "business_threads 2", "blocking_jobs 1"] {
            assert!(text.contains(&format!("\nplainsail_{line}\n")), "{text}");
        }
        Ok(())
    });
}

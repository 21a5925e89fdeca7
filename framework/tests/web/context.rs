//! What a request gives the coroutines that work for it.

use plainsail::http::{Request, Result, Router};
use plainsail::sync::channel;
use plainsail::time;
use plainsail::trace::Trace;
use serde_json::json;

use crate::wire::{Wire, frame, post_with};
use crate::{SECOND, Site, ask, everywhere, simulated};

const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

fn current_headers((): ()) -> String {
    let trace = Trace::current().unwrap();
    trace.headers().map(|(name, value)| format!("{name}={value};")).collect()
}

#[test]
fn a_callers_trace_is_continued_over_both_transports() {
    everywhere(|| {
        let in_child = |(): ()| plainsail::spawn(|| current_headers(())).unwrap().join().unwrap();
        let site = Site::start(Router::new().controller("/", in_child))?;
        let expected = json!(format!("x-request-id=r-1;traceparent={PARENT};tracestate=a=b;"));
        let headers = format!("X-Request-Id: r-1\r\nTraceparent: {PARENT}\r\nTracestate: a=b");
        let mut wire = Wire::to(site.http)?;
        assert_eq!(wire.ask(post_with("/", &headers, ""))?.body, expected.to_string());
        let mut own = || wire.ask(post_with("/", "a: b", "")).map(|reply| reply.body);
        let (first, second) = (own()?, own()?);
        assert!(first != second && !first.contains("trace"), "{first}");

        let head = json!({"x-request-id": "r-1", "traceparent": PARENT, "tracestate": "a=b"});
        let call = frame(json!({"path": "/", "head": head}));
        assert_eq!(Wire::to(site.framed)?.send(call)?.frame()?["body"], expected);
        Ok(())
    });
}

#[test]
fn a_malformed_trace_is_dropped_and_a_later_version_is_passed_on_as_the_first() {
    let router = Router::new().get("/", |_| current_headers(()));
    let passed = |name, value: &str| ask(&router, "GET", "/", &[(name, value)]).body;
    for parent in [
        PARENT.to_uppercase(),
        PARENT.replace("b7ad6b7169203331", "0000000000000000"),
        PARENT.replacen("00", "ff", 1),
        format!("{PARENT}-more"),
        PARENT[1..].into(),
    ] {
        assert!(!passed("traceparent", &parent).contains("traceparent"), "{parent}");
    }
    assert!(
        passed("traceparent", &format!("01{}-more", &PARENT[2..]))
            .ends_with(&format!("={PARENT};"))
    );
    for id in ["x y", "x\ty", &"x".repeat(129)] {
        assert_eq!(passed("x-request-id", id).matches('x').count(), 1, "{id}");
    }
}

#[test]
fn a_streamed_body_has_the_locals_that_middleware_set() {
    static TENANT: plainsail::Local<&str> = plainsail::Local::new();
    let export =
        || plainsail::http::Response::stream(|output| write!(output, "{:?}", TENANT.get()));
    let router = Router::new().get("/", move |_| export());
    let router = router.wrap(|request, next| TENANT.scope("acme", || next.run(request)));
    assert_eq!(ask(&router, "GET", "/", &[]).body, "Some(\"acme\")");
}

#[test]
fn what_middleware_inserts_lives_until_the_response_has_been_written() {
    simulated(|| {
        let guard = std::sync::Arc::new(());
        let (lent, unread) = (guard.clone(), "x".repeat(8 << 20));
        let router = Router::new().controller("/", move |(): ()| unread.clone());
        let site = Site::start(router.wrap(move |request, next| {
            request.insert(std::sync::Arc::downgrade(&lent));
            next.run(request)
        }))?;
        let mut wire = Wire::to(site.http)?;
        wire.send(crate::wire::post("/", ""))?;
        time::sleep(SECOND)?;
        assert_eq!(std::sync::Arc::weak_count(&guard), 1);
        wire.reply()?;
        assert_eq!(std::sync::Arc::weak_count(&guard), 0);
        Ok(())
    });
}

#[test]
fn a_callers_timeout_ends_the_handlers_scope_and_spares_its_background_work() {
    simulated(|| {
        let (report, reports) = channel(2);
        let start = move |_: &Request<'_>, (): ()| -> Result<()> {
            let work = |name| {
                let report = report.clone();
                move || report.try_send((name, time::sleep(5 * SECOND).is_ok())).unwrap()
            };
            plainsail::spawn(work("background"))?;
            Ok(plainsail::scope(|scope| scope.spawn(work("scoped")).map(drop))?)
        };
        let site = Site::start(Router::new().controller("/", start))?;
        Wire::to(site.http)?.ask(post_with("/", "timeout-ms: 1000", ""))?;
        assert_eq!([reports.recv()?, reports.recv()?], [("scoped", false), ("background", true)]);
        Ok(())
    });
}

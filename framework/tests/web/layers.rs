//! The middleware that is ready to use, and conditional requests.

use std::net::SocketAddr;
use std::time::{Duration, UNIX_EPOCH};

use plainsail::http::{Cors, IntoResponse, Router, StatusCode, Version, types};
use plainsail::metrics::Registry;
use plainsail::server::Limits;
use plainsail::time;

use crate::wire::{Wire, get, post, post_with};
use crate::{Counter, Result, SECOND, Site, ask, routes, simulated};

const SHOP: &str = "https://shop.example";

#[test]
fn cors_goes_outside_the_login_and_only_lets_its_origins_read() {
    let private = Router::new()
        .put("/", |_| ())
        .wrap(|_, _| StatusCode::UNAUTHORIZED)
        .cors(Cors::origins(["https://Shop.example/"]).credentials().expose(&["etag"]));
    let router = routes().merge(private);
    let preflight = |origin, method| {
        let asked = ("access-control-request-headers", "authorization");
        ask(
            &router,
            "OPTIONS",
            "/",
            &[("origin", origin), ("access-control-request-method", method), asked],
        )
    };
    let reply = preflight(SHOP, "PUT");
    assert_eq!(reply.status, 204);
    let granted = ["origin", "methods", "headers", "credentials"]
        .map(|name| reply.header(&format!("access-control-allow-{name}")));
    assert_eq!(granted, [SHOP, "PUT", "authorization", "true"].map(Some));
    assert_eq!(preflight("https://shop.example.evil", "PUT").status, 403);
    assert_eq!(preflight(SHOP, "GET").status, 405, "that method is outside the group");

    for (origin, allowed) in [(SHOP, Some(SHOP)), ("null", None), ("http://shop.example", None)] {
        let reply = ask(&router, "PUT", "/", &[("origin", origin)]);
        assert_eq!((reply.status, reply.header("vary")), (401, Some("origin")));
        assert_eq!(reply.header("access-control-allow-origin"), allowed);
        assert_eq!(reply.header("access-control-expose-headers"), allowed.and(Some("etag")));
    }
    assert!(std::panic::catch_unwind(|| Cors::any_origin().credentials()).is_err());
    assert!(std::panic::catch_unwind(|| Cors::origins(["*"])).is_err());
}

#[test]
fn the_innermost_cors_applies_and_goes_outside_an_outer_login() {
    let admin = Router::new().put("/", |_| ()).cors(Cors::origins([SHOP]));
    let outer = Router::new().cors(Cors::any_origin()).wrap(|_, _| StatusCode::UNAUTHORIZED);
    let middle = Router::new().nest("/deep", admin.clone()).cors(Cors::any_origin());
    let router = outer.nest("/admin", admin).merge(middle);
    for path in ["/admin", "/deep"] {
        for (origin, status) in [(SHOP, 204), ("https://other.example", 403)] {
            let headers = [("origin", origin), ("access-control-request-method", "PUT")];
            assert_eq!(ask(&router, "OPTIONS", path, &headers).status, status);
        }
        let reply = ask(&router, "PUT", path, &[("origin", "https://other.example")]);
        assert_eq!((reply.status, reply.header("access-control-allow-origin")), (401, None));
    }
}

#[test]
fn metrics_count_by_route_and_see_what_is_shed_before_any_middleware() {
    simulated(|| {
        let (registry, passed) = (Registry::new(), Counter::default());
        let counted = passed.clone();
        let router = routes()
            .wrap(move |request, next| (counted.add(), next.run(request)).1)
            .route_metrics(&registry)
            .cors(Cors::any_origin());
        let site = Site::limited(router, Limits { max_requests: 1, ..Limits::default() })?;
        let mut wire = Wire::to(site.http)?;
        for request in
            [get("/target/a"), get("/target/b"), get("/x"), get("/y").replace("GET", "Z")]
        {
            wire.ask(request)?;
        }
        assert_eq!(wire.ask(post_with("/echo", "timeout-ms: soon", ""))?.status, 400);
        wire.send(post("/sleep", "2"))?;
        time::sleep(SECOND)?;
        let shed = Wire::to(site.http)?.ask(get("/"))?;
        assert_eq!((shed.status, shed.header("access-control-allow-origin")), (503, Some("*")));
        assert_eq!((wire.reply()?.status, passed.get()), (200, 5));

        let text = registry.render();
        for line in [
            r#"requests_total{method="GET",route="/target/{*rest}",status="200"} 2"#,
            r#"requests_total{method="GET",route="other",status="404"} 1"#,
            r#"requests_total{method="other",route="other",status="501"} 1"#,
            r#"requests_total{method="GET",route="/",status="503"} 1"#,
            r#"requests_total{method="POST",route="/echo",status="400"} 1"#,
            r#"request_seconds_bucket{method="POST",route="/sleep",le="1"} 0"#,
            r#"request_seconds_bucket{method="POST",route="/sleep",le="2.5"} 1"#,
        ] {
            assert!(text.contains(&format!("plainsail_http_{line}\n")), "{line} in {text}");
        }
        Ok(())
    });
}

#[test]
fn a_routes_failures_are_counted_from_zero_before_its_first_request() {
    simulated(|| {
        let registry = Registry::new();
        let measured = Router::new().put("/{id}", |_| ()).route_metrics(&registry);
        let _site = Site::start(Router::new().get("/plain", |_| ()).nest("/orders", measured))?;
        let text = registry.render();
        let series = Vec::from_iter(text.lines().filter(|line| !line.starts_with('#')));
        let start = r#"plainsail_http_requests_total{method="PUT",route="/orders/{id}",status="#;
        assert_eq!(series, [500, 503, 504].map(|status| format!("{start}\"{status}\"}} 0")));
        Ok(())
    });
}

#[test]
fn each_caller_has_a_burst_and_then_a_steady_rate() {
    simulated(|| {
        let router = routes().rate_limit(3, 6 * SECOND);
        let call = |peer: &str| -> Result<types::Response<Vec<u8>>> {
            Ok(router
                .call(types::Request::get("/").extension(peer.parse::<SocketAddr>()?).body("")?)?)
        };
        let allowed = |peer| (0..9).filter(|_| call(peer).unwrap().status() == 200).count();
        assert_eq!(["10.0.0.1:1", "[::ffff:10.0.0.1]:2", "10.0.0.2:1"].map(allowed), [3, 0, 3]);
        assert_eq!(["[fd00::1]:1", "[fd00::2]:1", "[fd01::1]:1"].map(allowed), [3, 0, 3]);
        let refusal = call("10.0.0.1:1")?;
        assert!(refusal.status() == 429 && refusal.headers()["retry-after"] == "2");
        time::sleep(2 * SECOND)?;
        assert_eq!(allowed("10.0.0.1:1"), 1);
        time::sleep(600 * SECOND)?;
        assert_eq!(allowed("10.0.0.1:1"), 3);
        Ok(())
    });
}

#[test]
fn conditions_and_ranges_are_weighed_in_the_standards_order() {
    const BEFORE: &str = "Thu, 01 Jan 1970 00:00:09 GMT";
    const THEN: &str = "Thu, 01 Jan 1970 00:00:10 GMT";
    let version = || Version {
        etag: "\"v1\"".into(),
        modified: Some(UNIX_EPOCH + Duration::from_millis(10_500)),
    };
    let router = Router::new()
        .delete("/", move |request| version().check(request).unwrap_or(().into_response()))
        .get("/", move |request| {
            version().serve(request, 5, |part| {
                std::io::Result::Ok("abcde"[part.start as usize..part.end as usize].into_response())
            })
        });
    let range = ("range", "bytes=1-2");
    for (headers, status, body) in [
        (&[("if-none-match", "\"a\", W/\"v1\"")][..], 304, Some("")),
        (&[("if-none-match", "\"a\""), ("if-none-match", "\"v1\"")], 304, Some("")),
        (&[("if-none-match", "*"), range], 304, Some("")),
        (&[("if-none-match", "\"v10\""), ("if-modified-since", THEN)], 200, Some("abcde")),
        (&[("if-modified-since", THEN)], 304, Some("")),
        (&[("if-modified-since", BEFORE)], 200, Some("abcde")),
        (&[("if-modified-since", "yesterday")], 200, Some("abcde")),
        (&[("if-match", "W/\"v1\"")], 412, None),
        (&[("if-match", "\"v1\""), ("if-unmodified-since", BEFORE)], 200, Some("abcde")),
        (&[("if-unmodified-since", BEFORE)], 412, None),
        (&[range], 206, Some("bc")),
        (&[("range", "bytes=-2")], 206, Some("de")),
        (&[("range", "bytes=3-99999999999999999999")], 206, Some("de")),
        (&[("range", "bytes=5-")], 416, None),
        (&[("range", "bytes=0-0,2-3")], 200, Some("abcde")),
        (&[range, ("if-range", "\"v1\"")], 206, Some("bc")),
        (&[range, ("if-range", THEN)], 206, Some("bc")),
        (&[range, ("if-range", "W/\"v1\"")], 200, Some("abcde")),
        (&[range, ("if-range", BEFORE)], 200, Some("abcde")),
    ] {
        let reply = ask(&router, "GET", "/", headers);
        assert!(
            reply.status == status && body.is_none_or(|body| body == reply.body),
            "{headers:?}: {reply:?}"
        );
        assert_eq!(reply.header("last-modified"), body.and(Some(THEN)));
    }
    assert_eq!(ask(&router, "GET", "/", &[range]).header("content-range"), Some("bytes 1-2/5"));
    let delete = |condition| ask(&router, "DELETE", "/", &[condition]).status;
    let conditions = [("if-match", "\"v1\""), ("if-match", "\"v0\""), ("if-none-match", "*")];
    assert_eq!(conditions.map(delete), [204, 412, 412]);
}

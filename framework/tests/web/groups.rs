//! Nested routers, and what they give their routes.

use plainsail::http::{Error, Next, Request, Response, Result, Router};
use plainsail::server::Limits;
use plainsail::time;
use serde_json::json;

use crate::wire::{Wire, get, post, post_with};
use crate::{SECOND, Site, ask, everywhere, routes, seconds_since, simulated};

#[derive(Clone)]
struct User(String);

fn log_in(request: &mut Request<'_>, next: Next<'_>) -> Result<Response> {
    let name = request.bearer_token().ok_or_else(|| Error::unauthorized("log in"))?;
    request.insert(User(name.into()));
    Ok(next.run(request))
}

fn describe(request: &mut Request<'_>) -> Result<String> {
    let (User(name), shop) = (request.get()?, request.param("shop").unwrap_or_default());
    let (word, number) = (request.state::<&str>(), request.state::<u8>());
    Ok(format!("{name} {shop} {} {word} {number}", request.route().unwrap_or_default()))
}

#[test]
fn a_groups_middleware_and_state_stay_with_its_routes() {
    let orders = Router::new().get("/", describe).get("/{id}", describe).state("inner");
    let private = Router::new().nest("/orders", orders).post("/open", |_| "posted").wrap(log_in);
    let router = Router::new()
        .get("/shops/{shop}/open", |request| *request.state::<&str>())
        .get("/forgotten", describe)
        .nest("/shops/{shop}/", private)
        .state("outer")
        .state(7_u8);
    let ann = [("authorization", "Bearer ann")];
    for (path, expected) in [
        ("/shops/a/orders/1", "ann a /shops/{shop}/orders/{id} inner 7"),
        ("/shops/b/orders", "ann b /shops/{shop}/orders inner 7"),
        ("/shops/b/orders/", "ann b /shops/{shop}/orders/ inner 7"),
    ] {
        assert_eq!(ask(&router, "GET", path, &ann).body, expected);
        assert_eq!(ask(&router, "GET", path, &[]).status, 401);
    }
    assert_eq!(ask(&router, "GET", "/shops/a/open", &[]).body, "outer");
    assert_eq!(ask(&router, "POST", "/shops/a/open", &[]).status, 401);
    assert_eq!(ask(&router, "GET", "/nowhere", &[]).status, 404);
    assert_eq!(ask(&router, "GET", "/forgotten", &ann).status, 500);
}

#[test]
fn a_nested_controller_answers_framed_calls_behind_its_middleware() {
    everywhere(|| {
        let private = Router::new().controller("/one", |(): ()| 1).wrap(log_in);
        let site = Site::start(Router::new().nest("/v1", routes()).nest("/v2", private))?;
        let mut wire = Wire::to(site.framed)?;
        assert_eq!(wire.call("/v1/double", json!(2))?["body"], 4);
        assert_eq!(wire.call("/v1/echo", json!(2))?["status"], 404);
        assert_eq!(wire.call("/v2/one", json!(null))?["status"], 401);
        let refusal = Wire::to(site.http)?.ask(post("/v2/one", ""))?;
        assert_eq!((refusal.status, refusal.header("www-authenticate")), (401, Some("Bearer")));
        Ok(())
    });
}

#[test]
fn a_group_raises_or_lowers_the_limit_on_bodies() {
    everywhere(|| {
        let router = routes()
            .nest("/large", routes().max_body_bytes(8))
            .nest("/small", routes().max_body_bytes(2));
        let site = Site::limited(router, Limits { max_body_bytes: 4, ..Limits::default() })?;
        for (path, limit) in [("/echo", 4), ("/large/echo", 8), ("/small/echo", 2)] {
            for (length, status) in [(limit, 200), (limit + 1, 413)] {
                let body = "a".repeat(length);
                let chunks = format!("{length}\r\n{body}\r\n0\r\n\r\n");
                for request in
                    [post(path, &body), post_with(path, "Transfer-Encoding: chunked", &chunks)]
                {
                    assert_eq!(Wire::to(site.http)?.ask(&request)?.status, status, "{request}");
                }
            }
        }
        Ok(())
    });
}

#[test]
fn the_innermost_deadline_applies_unless_the_caller_has_less_time() {
    simulated(|| {
        let router = routes().nest("/slow", routes().deadline(9 * SECOND)).deadline(3 * SECOND);
        let site = Site::start(router)?;
        let mut wire = Wire::to(site.http)?;
        for (path, header, seconds) in [
            ("/sleep", "a: b", 3),
            ("/slow/sleep", "a: b", 9),
            ("/sleep", "timeout-ms: 1000", 1),
            ("/sleep", "timeout-ms: 50000", 3),
        ] {
            let started = time::now();
            let reply =
                wire.ask(post_with(path, &format!("{header}\r\nContent-Length: 2"), "60"))?;
            assert_eq!((reply.status, seconds_since(started)), (504, seconds));
        }
        Ok(())
    });
}

#[test]
fn children_borrow_the_request_and_keys_may_repeat() {
    #[derive(serde::Deserialize)]
    struct Filter {
        tag: Vec<u8>,
    }

    everywhere(|| {
        let site = Site::start(Router::new().get("/", |request| -> Result<String> {
            plainsail::scope(|scope| {
                let host = scope.spawn(|| request.header("host"))?;
                let filter = scope.spawn(|| request.query::<Filter>())?;
                let count = request.query_params("tag").count();
                Ok(format!("{:?} {:?} {count}", host.join()?, filter.join()??.tag))
            })
        }))?;
        let mut wire = Wire::to(site.http)?;
        assert_eq!(wire.ask(get("/?tag=1&x=y&tag=2"))?.body, "Some(\"test\") [1, 2] 2");
        assert_eq!(wire.ask(get("/?tag=1"))?.body, "Some(\"test\") [1] 1");
        Ok(())
    });
}

//! The HTTP client, against the framework's server and against scripted ones.

use std::io::{Cursor, ErrorKind};

use plainsail::http::{Client, ClientBody, Response, Router, types};
use plainsail::net::TcpListener;
use plainsail::server::Server;
use plainsail::sim::{self, Host, NetworkFaults};
use plainsail::time;

use crate::wire::Wire;
use crate::{
    ANY_PORT, Counter, Result, SECOND, Site, everywhere, pattern, routes, seconds_since, simulated,
};

/// Answers the first request on each connection with `response`, and closes at the second.
fn scripted(response: &'static str, closes_at_once: bool) -> Result<(String, Counter)> {
    let (listener, requests) = (TcpListener::bind(ANY_PORT)?, Counter::default());
    let found = (format!("http://{}/", listener.local_addr()?), requests.clone());
    plainsail::spawn(move || -> Result {
        loop {
            let mut wire = Wire::over(listener.accept()?.0);
            wire.head_text()?;
            requests.add();
            wire.send(response)?;
            if !closes_at_once && wire.head_text().is_ok() {
                requests.add();
            }
        }
    })?;
    Ok(found)
}

#[test]
fn requests_of_every_kind_share_one_connection() {
    everywhere(|| {
        let site = Site::start(routes().get("/stream", |_| Response::reader(&b"flow"[..], None)))?;
        let client = Client::new();
        assert_eq!(client.post_json(&site.url("/double"), &21)?.body_mut().json::<i64>()?, 42);
        assert_eq!(client.get(&site.url("/target/a?b=c"))?.body_mut().text()?, "/target/a?b=c");
        assert_eq!(client.get(&site.url("/stream"))?.body_mut().text()?, "flow");
        assert_eq!(
            client.send(types::Request::head(site.url("/")).body("")?)?.body_mut().text()?,
            ""
        );
        for length in [None, Some(100_000)] {
            let mut source = Cursor::new(pattern(100_000));
            let request = types::Request::post(site.url("/echo"))
                .body(ClientBody::Stream(&mut source, length))?;
            assert!(client.send(request)?.body_mut().bytes()? == pattern(100_000));
        }
        assert_eq!(client.get(&site.url("/nowhere"))?.status(), 404);
        assert_eq!(site.stats().accepted, 1);
        assert_eq!(client.get(&site.url("/"))?.body_mut().text()?, "home");
        assert_eq!(site.stats().accepted, 2, "a body left unread ends its connection");
        Ok(())
    });
}

#[test]
fn only_a_get_is_repeated_when_a_reused_connection_closes() {
    everywhere(|| {
        let ((url, requests), client) = (scripted("HTTP/1.1 204 \r\n\r\n", false)?, Client::new());
        for _ in 0..2 {
            assert_eq!(client.get(&url)?.status(), 204);
        }
        assert_eq!(requests.get(), 3);
        assert!(client.post_json(&url, &1).is_err());
        assert_eq!(requests.get(), 4);
        Ok(())
    });
}

#[test]
fn a_response_is_taken_only_if_it_is_whole_and_unambiguous() {
    everywhere(|| {
        for (response, expected) in [
            ("HTTP/1.0 200 OK\r\n\r\nto the end", Some("to the end")),
            ("HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nab", Some("a")),
            ("HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nab", None),
            ("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab", None),
            ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n", None),
            (
                "HTTP/1.1 200 OK\r\nExpect: gold\r\nHost: a b\r\nContent-Length: 1, 1\r\n\r\nab",
                Some("a"),
            ),
            ("HTTP/1.1 200 OK\r\nA: b\r\n c\r\nContent-Length :\r\n 1\r\n\r\nab", Some("a")),
            ("HTTP/1.1 304 Same\r\nContent-Length: x\r\nTransfer-Encoding: gzip\r\n\r\n", Some("")),
            ("HTTP/1.1 200 OK\r\nTransfer-Encoding: identity\r\n\r\nall", Some("all")),
            (
                "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
                Some("a"),
            ),
            (format!("HTTP/1.1 200 OK\r\n{}\r\nmany", "a: b\r\n".repeat(500)).leak(), Some("many")),
            ("HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", None),
            ("HTTP/1.1 101 Other\r\n\r\nHTTP/1.1 200 OK\r\n\r\n", None),
            ("HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", None),
            ("220 ready\r\n", None),
        ] {
            let (url, _) = scripted(response, true)?;
            let text = Client::new().get(&url).and_then(|mut response| response.body_mut().text());
            assert_eq!(text.ok().as_deref(), expected, "{response:?}");
        }
        Ok(())
    });
}

#[test]
fn a_login_in_a_url_is_sent_as_basic_and_shown_nowhere() {
    everywhere(|| {
        let site = Site::start(routes().get("/who", |request| {
            format!("{:?} {}", request.basic_auth(), request.header("host").unwrap_or_default())
        }))?;
        let (client, host) = (Client::new(), site.http);
        let who = |login| client.get(&format!("http://{login}{host}/who"))?.body_mut().text();
        assert_eq!(who("ann:p%40ss:1@")?, format!(r#"Some(("ann", "p@ss:1")) {host}"#));
        assert_eq!(who("")?, format!("None {host}"));
        for url in
            ["ann:secret@localhost", "http://ann:secret@/", "http://a:secret@localhost:99999/"]
        {
            let error = client.get(url).unwrap_err();
            assert!(
                error.kind() == ErrorKind::InvalidData && !error.to_string().contains("secret")
            );
        }
        Ok(())
    });
}

#[test]
fn bodies_cross_a_network_that_splits_them_and_a_partition_times_out() {
    simulated(|| {
        let far = Host::new("far");
        far.spawn(|| {
            let mut server = Server::default();
            server.http("0.0.0.0:80", routes())?;
            server.serve()
        })?;
        time::sleep(SECOND)?;
        sim::set_network_faults(NetworkFaults {
            split: 0.8,
            buffer_bytes: 900,
            ..Default::default()
        });
        let (client, mut source) = (Client::new(), Cursor::new(pattern(50_000)));
        let request =
            types::Request::post("http://far/echo").body(ClientBody::Stream(&mut source, None))?;
        assert!(client.send(request)?.body_mut().bytes()? == pattern(50_000));

        sim::partition(Host::current(), far);
        let started = time::now();
        assert_eq!(client.get("http://far/").unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(seconds_since(started), 30);
        Ok(())
    });
}

#[test]
fn the_trace_and_the_deadline_pass_through_a_server_and_both_clients() {
    const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    const OWN_PARENT: &str = "00-11111111111111111111111111111111-2222222222222222-00";

    simulated(|| {
        let seen = |request: &plainsail::http::Request<'_>, (): ()| {
            let header = |name| request.header(name).unwrap_or("none").to_owned();
            let left = time::deadline().map(|end| (end - time::now()).as_secs_f64().round());
            format!(
                "{} {left:?}",
                ["x-request-id", "traceparent", "tracestate"].map(header).join(" ")
            )
        };
        let far = Site::start(Router::new().controller("/seen", seen))?;
        let (url, http, rpc) =
            (far.url("/seen"), Client::new(), plainsail::rpc::Client::new(far.framed)?);
        let relay = move |(): ()| -> plainsail::http::Result<Vec<String>> {
            time::sleep(2 * SECOND)?;
            let own = |millis| {
                let request = types::Request::post(&url).header("traceparent", OWN_PARENT);
                http.send(request.header("timeout-ms", millis).body("null").unwrap())?
                    .body_mut()
                    .json()
            };
            let plain = http.post_json(&url, &())?.body_mut().json()?;
            Ok(vec![plain, rpc.call("/seen", &())?, own(3000)?, own(60_000)?])
        };
        let near = Site::start(Router::new().controller("/relay", relay))?;
        let request = types::Request::post(near.url("/relay"))
            .header("x-request-id", "r1")
            .header("traceparent", PARENT)
            .header("tracestate", "a=b");
        let request = request.body("null")?;
        let mut response = time::timeout(9 * SECOND, || Client::new().send(request))?;
        let passed = format!("r1 {PARENT} a=b Some(7.0)");
        let own = |seconds| format!("r1 {OWN_PARENT} none Some({seconds}.0)");
        assert_eq!(
            response.body_mut().json::<Vec<String>>()?,
            [passed.clone(), passed, own(3), own(7)]
        );
        Ok(())
    });
}

#[test]
fn idle_connections_are_bounded_and_close_without_another_request() {
    simulated(|| {
        let (site, client) = (Site::start(routes())?, Client::new());
        let nap = || client.post_json(&site.url("/sleep"), &1)?.body_mut().bytes();
        plainsail::scope(|scope| (0..1040).try_for_each(|_| scope.spawn(nap).map(drop)))?;
        time::sleep(SECOND)?;
        assert_eq!((site.stats().accepted, site.stats().connections), (1040, 1024));
        time::sleep(30 * SECOND)?;
        assert_eq!(site.stats().connections, 0);

        let sites = (0..70).map(|_| Site::start(routes())).collect::<crate::Result<Vec<_>>>()?;
        sites
            .iter()
            .try_for_each(|site| client.get(&site.url("/"))?.body_mut().bytes().map(drop))?;
        time::sleep(SECOND)?;
        assert_eq!(sites.iter().map(|site| site.stats().connections).sum::<usize>(), 64);
        Ok(())
    });
}

//! Where one HTTP request ends and the next begins.

use plainsail::http::{Request, Response, StatusCode};
use plainsail::server::Limits;
use plainsail::time;

use crate::wire::{Reply, Wire, get, post, post_with};
use crate::{Counter, MOMENT, Result, SECOND, Site, everywhere, routes, seconds_since, simulated};

const CHUNKED: &str = "Transfer-Encoding: chunked";

/// The request that follows the refused one must go unanswered.
fn assert_refused(site: &Site, request: &str, status: u16) -> Result {
    let mut wire = Wire::to(site.http)?;
    let reply = wire.ask(format!("{request}{}", get("/")))?;
    assert_eq!((reply.status, reply.header("connection")), (status, Some("close")), "{request:?}");
    assert_eq!(wire.rest()?, "", "{request:?}");
    Ok(())
}

#[test]
fn pipelined_requests_are_answered_in_order_on_one_connection() {
    everywhere(|| {
        let site = Site::start(routes())?;
        let mut wire = Wire::to(site.http)?;
        wire.send((0..300).map(|number| post("/echo", &number.to_string())).collect::<String>())?;
        for number in 0..300 {
            assert_eq!(wire.reply()?.body, number.to_string());
        }
        assert!(wire.ask(get("/"))?.header("date").is_some_and(|date| date.ends_with(" GMT")));
        Ok(())
    });
}

#[test]
fn requests_are_understood_wherever_they_are_split() {
    simulated(|| {
        let site = Site::start(routes())?;
        let chunked = post_with("/echo", CHUNKED, "2;a=b\r\nab\r\n1\r\nc\r\n0\r\nSum: 3\r\n\r\n");
        let both = format!("\r\n\r\n{chunked}\r\n{}", post("/echo", "de"));
        let mut wire = Wire::to(site.http)?;
        for piece in 1..both.len() {
            for bytes in both.as_bytes().chunks(piece) {
                wire.send(bytes)?;
                time::sleep(MOMENT)?;
            }
            assert_eq!([wire.reply()?.body, wire.reply()?.body], ["abc", "de"]);
        }
        Ok(())
    });
}

#[test]
fn ambiguous_heads_get_400_and_end_the_connection() {
    everywhere(|| {
        let site = Site::start(routes())?;
        for headers in [
            "Content-Length: 5\r\nContent-Length: 6",
            "Content-Length: 5, 5",
            "Content-Length: +5",
            "Content-Length: -5",
            "Content-Length: 0x5",
            "Content-Length: ",
            "Content-Length: 18446744073709551621",
            "Content-Length : 5",
            "Content-Length: 5\r\nTransfer-Encoding: chunked",
            "Transfer-Encoding: chunked\r\nContent-Length: 5",
            "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
            "Transfer-Encoding: chunked, gzip",
            "Transfer-Encoding: ,",
            "Transfer-Encoding:\r\n chunked",
            "Transfer-Encoding: \x0cchunked",
            "Other: a\rContent-Length: 5",
            "Host: second",
        ] {
            assert_refused(&site, &post_with("/echo", headers, "0\r\n\r\n"), 400)?;
        }
        assert_refused(&site, "GET / HTTP/1.1\r\n\r\n", 400)?;
        assert_refused(&site, &format!("POST /echo HTTP/1.0\r\n{CHUNKED}\r\n\r\n0\r\n\r\n"), 400)?;
        assert_refused(&site, "\x16\x03\x01", 400)
    });
}

#[test]
fn malformed_chunks_get_400_whether_or_not_the_handler_reads_them() {
    everywhere(|| {
        let site = Site::start(routes())?;
        let long_line = format!("1;{}\r\na\r\n", "x".repeat(2000));
        let many_trailers = format!("0\r\n{}", "a: b\r\n".repeat(9000));
        for chunks in [
            "x\r\n",
            "\r\n",
            "+1\r\na\r\n",
            "0x1\r\na\r\n",
            " 1\r\na\r\n",
            "1\na\r\n",
            "1\r\na\n",
            "1\r\nab\r\n",
            "1;a\rb\r\na\r\n",
            "10000000000000001\r\na\r\n",
            "0\r\nGET / HTTP/1.1\r\n",
            &long_line,
            &many_trailers,
        ] {
            for path in ["/echo", "/ignore"] {
                assert_refused(
                    &site,
                    &post_with(path, CHUNKED, &format!("{chunks}0\r\n\r\n")),
                    400,
                )?;
            }
        }
        Ok(())
    });
}

#[test]
fn what_the_server_cannot_do_is_refused_with_its_own_status() {
    everywhere(|| {
        let site = Site::start(routes())?;
        for coding in ["gzip, chunked", "identity", "br\r\nTransfer-Encoding: chunked"] {
            let headers = format!("Transfer-Encoding: {coding}");
            assert_refused(&site, &post_with("/echo", &headers, "0\r\n\r\n"), 501)?;
        }
        assert_refused(&site, "CONNECT test:443 HTTP/1.1\r\nHost: test:443\r\n\r\n", 501)?;
        assert_refused(&site, "GET / HTTP/2.0\r\nHost: test\r\n\r\n", 505)?;
        assert_refused(&site, &get(&"/a".repeat(20_000)), 414)?;
        assert_refused(&site, &get("https://test/"), 421)?;

        let mut wire = Wire::to(site.http)?;
        assert_eq!(wire.ask(get("/").replace("GET", "BREW"))?.status, 501);
        assert_eq!(wire.ask(get("*").replace("GET", "OPTIONS"))?.brief(), (200, ""));
        assert_eq!(wire.ask(post("/", ""))?.header("allow"), Some("GET, HEAD"));
        let padded = post_with("/echo", "Transfer-Encoding: , Chunked", "1\r\na\r\n0\r\n\r\n");
        assert_eq!(wire.ask(padded)?.body, "a");
        assert_eq!(wire.send("HEAD / HTTP/1.1\r\n\r\n")?.head()?.status, 400);
        assert_eq!(wire.rest()?, "", "not even a refusal of HEAD has a body");
        Ok(())
    });
}

#[test]
fn host_has_to_be_a_host_and_a_whole_urls_host_replaces_it() {
    everywhere(|| {
        let router = routes().get("/host", |request| {
            format!("{:?}", request.headers().get_all("host").iter().collect::<Vec<_>>())
        });
        let site = Site::start(router)?;
        for host in ["a b", "a/b", "u@a", "a:x", "a:1:2", ":80", "a,b", "[::1", "[x]", "茶", "<a>"]
        {
            assert_refused(&site, &get("/").replace("test", host), 400)?;
        }
        for target in ["ftp://a/", "http:///", "http://u:p@a/", "http://a:x/", "://a/", "/#a", "*"]
        {
            assert_refused(&site, &get(target), 400)?;
        }
        let mut wire = Wire::to(site.http)?;
        for host in ["", "a-b_c.example.:80", "[::1]:80", "10.0.0.1:"] {
            assert_eq!(wire.ask(get("/").replace("test", host))?.status, 200, "{host}");
        }
        assert_eq!(wire.ask(get("HTTP://other:81/host"))?.body, r#"["other:81"]"#);
        Ok(())
    });
}

#[test]
fn a_request_that_is_refused_has_had_no_effect() {
    simulated(|| {
        let effects = Counter::default();
        let act = |effects: Counter| move |_: &mut Request<'_>| _ = effects.add();
        let router =
            routes().delete("/act", act(effects.clone())).post("/act", act(effects.clone()));
        let site = Site::limited(router, Limits { max_body_bytes: 10, ..Limits::default() })?;
        for (headers, rest, status) in [
            (CHUNKED, "zz\r\n", 400),
            (CHUNKED, "b\r\n0123456789a\r\n0\r\n\r\n", 413),
            ("Content-Length: 10", "abc", 408),
        ] {
            let head = post_with("/act", headers, "1\r\na\r\n");
            let ask_slowly = |head: &str| -> Result<Reply> {
                let mut wire = Wire::to(site.http)?;
                wire.send(head)?;
                time::sleep(SECOND)?;
                wire.ask(rest)
            };
            let before = effects.get();
            assert_eq!(ask_slowly(&head.replace("POST", "DELETE"))?.status, status);
            assert_eq!(effects.get(), before);
            // This handler has acted before the fault arrives, and its answer says so.
            let reply = ask_slowly(&head)?;
            assert_eq!((reply.status, reply.header("connection")), (204, Some("close")));
            assert_eq!(effects.get(), before + 1);
        }
        Ok(())
    });
}

#[test]
fn oversized_heads_get_431_and_oversized_bodies_413() {
    everywhere(|| {
        let limits = Limits { max_head_bytes: 2000, max_body_bytes: 10, ..Limits::default() };
        let site = Site::limited(routes(), limits)?;
        let head_of = |bytes: usize| get(&format!("/?{}", "a".repeat(bytes - get("/?").len())));
        assert_eq!(Wire::to(site.http)?.ask(head_of(2000))?.status, 200);
        assert_refused(&site, &head_of(2001), 431)?;
        let with_headers = |count| post_with("/ignore", &vec!["a: b"; count].join("\r\n"), "");
        assert_eq!(Wire::to(site.http)?.ask(with_headers(99))?.status, 200);
        assert_refused(&site, &with_headers(100), 431)?;

        assert_eq!(Wire::to(site.http)?.ask(post("/echo", "0123456789"))?.status, 200);
        assert_refused(&site, &post("/echo", "0123456789a"), 413)?;
        let chunks = "6\r\n012345\r\n5\r\n6789a\r\n0\r\n\r\n";
        assert_refused(&site, &post_with("/echo", CHUNKED, chunks), 413)
    });
}

#[test]
fn an_unread_body_is_never_taken_for_a_request() {
    everywhere(|| {
        let site = Site::start(routes())?;
        let (mut wire, inner) = (Wire::to(site.http)?, get("/json"));
        assert_eq!(wire.ask(post("/ignore", &inner))?.body, "ignored");
        let chunks = format!("{:x}\r\n{inner}\r\n0\r\n\r\n", inner.len());
        assert_eq!(wire.ask(post_with("/nowhere", CHUNKED, &chunks))?.status, 404);
        assert_eq!(wire.ask(get("/"))?.body, "home");
        assert_refused(&site, &post("/ignore", &inner.repeat(10_000)), 200)
    });
}

#[test]
fn a_connection_stays_open_as_its_version_and_headers_say() {
    everywhere(|| {
        let site = Site::start(routes())?;
        assert_refused(&site, "GET / HTTP/1.0\r\n\r\n", 200)?;
        assert_refused(&site, &post_with("/ignore", "Connection: x, Close", ""), 200)?;
        let mut wire = Wire::to(site.http)?;
        for _ in 0..2 {
            let reply = wire.ask("GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n")?;
            assert_eq!(reply.header("connection"), Some("keep-alive"));
        }
        Ok(())
    });
}

#[test]
fn a_whole_url_is_routed_by_its_path_and_never_by_its_query() {
    everywhere(|| {
        let site = Site::start(routes())?;
        let mut wire = Wire::to(site.http)?;
        assert_eq!(wire.ask(get("http://test/target/a?b"))?.body, "/target/a?b");
        assert_eq!(wire.ask(get("http://test?next=/json"))?.body, "home");
        assert_eq!(wire.ask(get("a?b://test/json"))?.status, 400);
        Ok(())
    });
}

#[test]
fn a_handler_can_neither_inject_a_line_nor_change_the_framing() {
    everywhere(|| {
        let router = routes().get("/set", |request| {
            let [name, value] = ["name", "value"].map(|key| request.query_param(key).unwrap());
            Response::new(StatusCode::OK).with_header(&*name, &*value)
        });
        let site = Site::start(router)?;
        let mut wire = Wire::to(site.http)?;
        for query in
            ["name=a&value=b%0d%0aevil:+1", "name=a&value=b%0aevil:+1", "name=evil:%0aa&value=b"]
        {
            let reply = wire.ask(get(&format!("/set?{query}")))?;
            assert!(reply.status == 500 && !reply.head.contains("evil"), "{reply:?}");
        }
        for name in ["Content-Length", "Transfer-Encoding", "Connection"] {
            let reply = wire.ask(get(&format!("/set?name={name}&value=77777")))?;
            assert!(reply.status == 200 && !reply.head.contains("77777"), "{reply:?}");
        }
        assert_eq!(wire.ask(get("/set?name=a&value=b"))?.header("a"), Some("b"));
        Ok(())
    });
}

#[test]
fn slow_senders_time_out_and_steady_ones_do_not() {
    simulated(|| {
        let site = Site::start(routes())?;
        let body_head = post_with("/echo", "Content-Length: 60000", "").into_bytes();
        let trickle = |address, start: &[u8], each_second: String| -> Result<(Wire, u64)> {
            let (mut wire, started) = (Wire::to(address)?, time::now());
            wire.send(start)?;
            while time::timeout(SECOND, || std::io::BufRead::fill_buf(&mut wire.0).is_err()) {
                wire.send(&each_second)?;
            }
            Ok((wire, seconds_since(started)))
        };
        for (start, piece, expected) in [
            (&b"GET /"[..], "a".into(), (408, 10)),
            (b"\r\n", "\r\n".into(), (408, 10)),
            (&body_head, "a".into(), (408, 10)),
            (&body_head, "a".repeat(2000), (200, 30)),
        ] {
            let (mut wire, seconds) = trickle(site.http, start, piece)?;
            assert_eq!((wire.reply()?.status, seconds), expected);
        }
        let (mut wire, seconds) = trickle(site.framed, &[0, 0, 1, 0], " ".into())?;
        assert_eq!((wire.frame()?["status"].as_u64(), seconds), (Some(408), 10));
        Ok(())
    });
}

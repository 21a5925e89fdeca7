//! Bodies that are awaited, streamed or left out, and connections that stop being HTTP.

use std::io::{self, Cursor, Read, Write};
use std::net::Shutdown;

use plainsail::http::{Client, Event, Response, Result, StatusCode, types};
use plainsail::time;

use crate::wire::{Wire, get, post, post_with};
use crate::{SECOND, Site, everywhere, pattern, routes, simulated, wait_until};

#[test]
fn continue_is_sent_only_if_the_handler_wants_the_body() {
    everywhere(|| {
        let site = Site::start(routes())?;
        let expecting = |path, length: u64| {
            post_with(path, &format!("Expect: 100-continue\r\nContent-Length: {length}"), "")
        };
        let mut wire = Wire::to(site.http)?;
        assert_eq!(wire.ask(expecting("/echo", 2))?.status, 100);
        assert_eq!(wire.ask("hi")?.brief(), (200, "hi"));
        assert_eq!(wire.ask(expecting("/ignore", 2))?.brief(), (200, "ignored"));
        assert_eq!(wire.rest()?, "");
        assert_eq!(Wire::to(site.http)?.ask(expecting("/echo", 1 << 40))?.status, 413);
        assert_eq!(Wire::to(site.http)?.ask(post_with("/echo", "Expect: gold", ""))?.status, 417);
        Ok(())
    });
}

#[test]
fn head_204_and_304_have_no_body() {
    everywhere(|| {
        let router = routes()
            .get("/stream", |_| Response::stream(|output| output.write_all(b"streamed")))
            .get("/204", |_| (StatusCode::NO_CONTENT, "dropped"))
            .get("/205", |_| (StatusCode::RESET_CONTENT, "dropped"))
            .get("/304", |_| (StatusCode::NOT_MODIFIED, "dropped"));
        let site = Site::start(router)?;
        let mut wire = Wire::to(site.http)?;
        let mut head = |path| wire.send(get(path).replace("GET", "HEAD"))?.head();
        assert_eq!(head("/")?.header("content-length"), Some("4"));
        assert_eq!(head("/stream")?.status, 200);
        assert_eq!(head("/nowhere")?.status, 404);
        assert_eq!(wire.ask(get("/204"))?.brief(), (204, ""));
        assert_eq!(wire.ask(get("/205"))?.brief(), (205, ""));
        assert_eq!(wire.ask(get("/304"))?.brief(), (304, ""));
        assert_eq!(wire.ask(get("/"))?.body, "home");
        Ok(())
    });
}

#[test]
fn a_handler_reads_a_body_while_it_is_still_arriving() {
    everywhere(|| {
        let (tell, told) = plainsail::sync::channel(1);
        let site = Site::start(routes().post("/parts", move |request| -> Result<String> {
            let mut first = [0; 3];
            request.read_exact(&mut first)?;
            tell.send(first)?;
            request.text()
        }))?;
        let mut wire = Wire::to(site.http)?;
        wire.send(post_with("/parts", "Transfer-Encoding: chunked", "3\r\none\r\n"))?;
        assert_eq!(&told.recv()?, b"one");
        assert_eq!(wire.ask("3\r\ntwo\r\n0\r\n\r\n")?.body, "two");
        Ok(())
    });
}

#[test]
fn a_large_body_is_read_to_its_end_and_no_further() {
    everywhere(|| {
        let site = Site::start(routes())?;
        let body = String::from_utf8(pattern(600_000))?;
        let chunked = format!("{:x}\r\n{body}\r\n0\r\n\r\n", body.len());
        for request in
            [post("/echo", &body), post_with("/echo", "Transfer-Encoding: chunked", &chunked)]
        {
            let mut wire = Wire::to(site.http)?;
            assert!(wire.ask(request + &get("/"))?.body == body);
            assert_eq!(wire.reply()?.body, "home");
        }
        let request = types::Request::post(site.url("/echo")).body(body.as_str())?;
        assert!(Client::new().send(request)?.into_body().text()? == body);

        let mut wire = Wire::to(site.http)?;
        wire.send(&post("/echo", &body)[..400_000])?.0.get_ref().shutdown(Shutdown::Write)?;
        assert_eq!(wire.reply()?.status, 400, "one that is cut short");
        Ok(())
    });
}

#[test]
fn streamed_responses_arrive_whole_in_each_framing() {
    everywhere(|| {
        let site = Site::start(routes().get("/long", |request| {
            let length = request.query_param("sized").map(|_| 200_000);
            Response::reader(Cursor::new(pattern(200_000)), length)
        }))?;
        let (mut wire, expected) = (Wire::to(site.http)?, String::from_utf8(pattern(200_000))?);
        for (path, header) in [("/long", "transfer-encoding"), ("/long?sized", "content-length")] {
            let reply = wire.ask(get(path))?;
            assert!(reply.header(header).is_some() && reply.body == expected, "{}", reply.head);
        }
        wire.send("GET /long HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")?.head()?;
        assert!(wire.rest()? == expected);
        Ok(())
    });
}

#[test]
fn a_failed_stream_is_cut_short_and_spares_the_response_before_it() {
    everywhere(|| {
        let router = routes()
            .get("/fails", |_| Response::stream(|_| Err(io::Error::other("broken"))))
            .get("/short", |_| Response::reader(&b"abc"[..], Some(4)))
            .get("/long", |_| Response::reader(&b"abc"[..], Some(0)));
        let site = Site::start(router)?;
        for path in ["/fails", "/short", "/long"] {
            let mut wire = Wire::to(site.http)?;
            assert_eq!(wire.ask(get("/") + &get(path))?.body, "home");
            assert!(wire.reply().is_err(), "{path}");
        }
        Ok(())
    });
}

#[test]
fn events_arrive_one_by_one_and_cannot_forge_fields() {
    everywhere(|| {
        let (go_on, gate) = plainsail::sync::channel(1);
        let site = Site::start(routes().get("/events", move |_| {
            let gate = gate.clone();
            Response::events(move |events| {
                events.send(Event { data: "a\r\n\nid: 9", name: Some("b\nc"), id: Some("1") })?;
                gate.recv().map_err(io::Error::other)?;
                events.keep_alive()?;
                events.send("last")
            })
        }))?;
        let mut wire = Wire::to(site.http)?;
        let head = wire.send(get("/events"))?.head()?;
        assert_eq!(head.header("content-type"), Some("text/event-stream"));
        assert_eq!(wire.chunk()?, "event: b c\nid: 1\ndata: a\ndata: \ndata: id: 9\n\n");
        assert_eq!(site.stats().requests, 0);
        go_on.send(())?;
        assert_eq!([wire.chunk()?, wire.chunk()?, wire.chunk()?], [":\n\n", "data: last\n\n", ""]);
        Ok(())
    });
}

#[test]
fn a_quiet_event_stream_is_kept_alive_and_ends_once_its_client_has_gone() {
    simulated(|| {
        let quiet = |events: &mut plainsail::http::Events<'_>| {
            time::sleep(10 * SECOND).map(|()| events.send("a"))??;
            Ok(time::sleep(3600 * SECOND)?)
        };
        let site = Site::start(routes().get("/events", move |_| Response::events(quiet)))?;
        let (mut wire, started) = (Wire::to(site.http)?, time::now());
        wire.send(get("/events"))?.head()?;
        for (chunk, second) in [("data: a\n\n", 10), (":\n\n", 25), (":\n\n", 40)] {
            assert_eq!((&*wire.chunk()?, crate::seconds_since(started)), (chunk, second));
        }
        drop(wire);
        time::sleep(31 * SECOND)?;
        assert_eq!(site.stats().connections, 0);
        Ok(())
    });
}

#[test]
fn a_client_that_takes_none_of_its_reply_is_dropped() {
    simulated(|| {
        let site = Site::start(routes().get("/big", |_| vec![0; 1 << 20]))?;
        let mut wire = Wire::to(site.http)?;
        wire.send(get("/big"))?;
        time::sleep(29 * SECOND)?;
        assert_eq!(site.stats().connections, 1);
        time::timeout(2 * SECOND, || wait_until(|| site.stats().connections == 0))
    });
}

#[test]
fn an_upgrade_hands_over_the_bytes_that_came_with_the_request() {
    everywhere(|| {
        let site = Site::start(routes().get("/shout", |_| {
            Response::upgrade("shout", |connection| {
                let mut word = [0; 9];
                connection.read_exact(&mut word)?;
                connection.write_all(&word.to_ascii_uppercase())
            })
        }))?;
        let mut wire = Wire::to(site.http)?;
        let reply = wire.ask(get("/shout") + "plain")?;
        assert_eq!((reply.status, reply.header("upgrade")), (101, Some("shout")));
        assert_eq!(reply.header("connection"), Some("upgrade"));
        assert_eq!(wire.send("sail")?.rest()?, "PLAINSAIL");
        assert_eq!(Wire::to(site.http)?.ask("GET /shout HTTP/1.0\r\n\r\n")?.status, 400);
        Ok(())
    });
}

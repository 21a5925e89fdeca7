//! The limits that every protocol gets, and shutdown.

use std::io::{BufRead, Write};
use std::time::Duration;

use plainsail::http::Response;
use plainsail::net::TcpStream;
use plainsail::server::{AddressRange, Endpoint, Limits, Server};
use plainsail::time;
use serde_json::json;

use crate::wire::{Wire, frame, get, post};
use crate::{
    ANY_PORT, MOMENT, Running, SECOND, Site, everywhere, on_loopback, routes, seconds_since,
    simulated, wait_until,
};

fn ranges(texts: &[&str]) -> Vec<AddressRange> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

#[test]
fn a_custom_protocol_is_a_function_of_a_connection() {
    everywhere(|| {
        let mut server = Server::default();
        let address = server.listen(ANY_PORT, |connection| {
            while connection.next_request()? {
                let mut line = String::new();
                connection.read_line(&mut line)?;
                connection.write_all(line.to_uppercase().as_bytes())?;
            }
            Ok(())
        })?;
        let (running, mut wire) = (Running::start(server)?, Wire::to(address)?);
        wire.send("one\r\ntwo\r\n")?;
        assert_eq!([wire.line()?, wire.line()?], ["ONE", "TWO"]);
        running.stop()?;
        assert_eq!(wire.rest()?, "");
        Ok(())
    });
}

#[test]
fn address_lists_treat_an_ipv4_address_and_its_mapped_form_alike() {
    let allow = ranges(&["10.0.0.0/8", "::ffff:192.168.0.0/112", "fd00::/8"]);
    let limits =
        Limits { allow, deny: ranges(&["10.0.0.1", "::ffff:10.0.0.2"]), ..Limits::default() };
    for (address, is_admitted) in [
        ("10.9.9.9", true),
        ("192.168.3.4", true),
        ("10.0.0.1", false),
        ("10.0.0.2", false),
        ("11.0.0.0", false),
    ] {
        for form in [address.into(), format!("::ffff:{address}")] {
            assert_eq!(limits.admits(form.parse().unwrap()), is_admitted, "{form}");
        }
    }
    assert!(limits.admits("fd12::1".parse().unwrap()) && !limits.admits("::1".parse().unwrap()));
    assert!("10.0.0.0/33".parse::<AddressRange>().unwrap_err().contains("10.0.0.0/33"));
}

#[test]
fn a_client_that_the_lists_exclude_is_closed_unheard() {
    everywhere(|| {
        for (allow, deny, refused) in [
            ("127.0.0.0/8", "10.0.0.0/8", 0),
            ("10.0.0.0/8", "10.0.0.1", 1),
            ("127.0.0.0/8", "::ffff:127.0.0.1", 1),
        ] {
            let limits =
                Limits { allow: ranges(&[allow]), deny: ranges(&[deny]), ..Limits::default() };
            let site = Site::limited(routes(), limits)?;
            assert_eq!(Wire::to(site.http)?.ask(get("/")).is_ok(), refused == 0);
            assert_eq!((site.stats().refused, site.stats().accepted), (refused, 1 - refused));
        }
        Ok(())
    });
}

#[test]
fn a_full_server_still_gives_out_a_listeners_spare_places() {
    simulated(|| {
        let mut server = Server::new(Limits { max_connections: 1, ..Limits::default() });
        let router = routes().get("/spare", |request| request.is_spare().to_string());
        let address = server.http(Endpoint::from(ANY_PORT).spare_connections(1), router)?;
        let running = Running::start(server)?;
        let (mut first, mut second) = (Wire::to(address)?, Wire::to(address)?);
        assert_eq!(first.ask(get("/spare"))?.body, "false");
        let mut third = Wire::to(address)?;
        assert!(time::timeout(SECOND, || third.ask(get("/spare"))).is_err());
        assert_eq!((&*second.ask(get("/spare"))?.body, &*second.rest()?), ("true", ""));
        assert_eq!(third.reply()?.body, "true");
        assert_eq!(running.stopper.stats().connections_max, 1);

        drop((second, third));
        let mut last = Wire::to(address)?;
        last.send(post("/sleep", "3"))?;
        time::sleep(SECOND)?;
        running.stopper.stop();
        assert_eq!(last.reply()?.body, "3", "a stop waits for a spare connection too");
        Ok(())
    });
}

#[test]
fn a_client_past_the_connection_limit_waits_for_a_place() {
    everywhere(|| {
        let site = Site::limited(routes(), Limits { max_connections: 1, ..Limits::default() })?;
        let mut first = Wire::to(site.framed)?;
        first.call("/double", json!(1))?;
        let mut second = Wire::to(site.http)?;
        second.send(get("/"))?;
        assert!(time::timeout(10 * MOMENT, || second.reply()).is_err());
        drop(first);
        assert_eq!(second.reply()?.body, "home");
        Ok(())
    });
}

#[test]
fn an_idle_connection_closes_after_the_timeout_and_heartbeats_put_that_off() {
    simulated(|| {
        let site = Site::start(routes())?;
        let (mut http, mut framed) = (Wire::to(site.http)?, Wire::to(site.framed)?);
        for _ in 0..3 {
            time::sleep(59 * SECOND)?;
            http.ask(get("/"))?;
            framed.send(frame(""))?;
        }
        let started = time::now();
        for mut wire in [http, framed] {
            assert_eq!((&*wire.rest()?, seconds_since(started)), ("", 60));
        }
        Ok(())
    });
}

#[test]
fn an_idle_timeout_of_zero_allows_one_request() {
    everywhere(|| {
        let site =
            Site::limited(routes(), Limits { idle_timeout: Duration::ZERO, ..Limits::default() })?;
        let mut wire = Wire::to(site.http)?;
        time::sleep(MOMENT)?;
        assert_eq!(wire.ask(get("/").repeat(2))?.header("connection"), Some("close"));
        assert_eq!(wire.rest()?, "");

        let mut wire = Wire::to(site.framed)?;
        wire.send([frame(""), frame(json!({"path": "/double", "body": 2})).repeat(200)].concat())?;
        assert_eq!(wire.frame()?["body"], 4);
        assert_eq!(wire.rest()?, "");
        Ok(())
    });
}

#[test]
fn requests_past_the_limit_are_shed_until_there_is_room() {
    simulated(|| {
        let site = Site::limited(routes(), Limits { max_requests: 1, ..Limits::default() })?;
        let (mut busy, mut other) = (Wire::to(site.http)?, Wire::to(site.http)?);
        busy.send(post("/sleep", "5"))?;
        time::sleep(SECOND)?;
        let reply = other.ask(post("/echo", "unread"))?;
        assert_eq!((reply.status, reply.header("retry-after")), (503, Some("1")));
        let reply = Wire::to(site.framed)?.call("/double", json!(1))?;
        assert_eq!((&reply["status"], &reply["shed"]), (&json!(503), &json!(true)));
        assert_eq!(busy.reply()?.status, 200);
        time::sleep(MOMENT)?;
        assert_eq!((other.ask(get("/"))?.status, site.stats().shed), (200, 2));
        Ok(())
    });
}

#[test]
fn a_request_counts_as_load_only_once_its_head_is_whole() {
    simulated(|| {
        let site = Site::limited(routes(), Limits { max_requests: 1, ..Limits::default() })?;
        let (mut http, mut framed) = (Wire::to(site.http)?, Wire::to(site.framed)?);
        let request = post("/sleep", "5");
        http.send(&request[..9])?;
        framed.send([0, 0])?;
        time::sleep(SECOND)?;
        assert_eq!(Wire::to(site.http)?.ask(get("/"))?.status, 200);
        time::sleep(SECOND)?;
        http.send(&request[9..])?;
        time::sleep(SECOND)?;
        assert_eq!(Wire::to(site.http)?.ask(get("/"))?.status, 503);
        Ok(())
    });
}

#[test]
fn shutdown_closes_the_idle_finishes_the_busy_and_cuts_off_the_rest() {
    simulated(|| {
        let site = Site::start(routes())?;
        let (mut idle, mut busy) = (Wire::to(site.http)?, Wire::to(site.http)?);
        let (mut framed, mut endless) = (Wire::to(site.framed)?, Wire::to(site.http)?);
        busy.send(post("/sleep", "4"))?;
        framed.send(frame(json!({"path": "/sleep", "body": 4})))?;
        endless.send(post("/sleep", "1000"))?;
        let mut endless_call = Wire::to(site.framed)?;
        endless_call.send(frame(json!({"path": "/sleep", "body": 1000})))?;
        time::sleep(SECOND)?;
        let started = time::now();
        site.running.stopper.stop();

        assert_eq!((&*idle.rest()?, seconds_since(started)), ("", 0));
        time::sleep(MOMENT)?;
        assert!(TcpStream::connect(site.http).is_err());
        let reply = busy.reply()?;
        assert_eq!((reply.brief(), reply.header("connection")), ((200, "4"), Some("close")));
        assert_eq!(framed.frame()?["body"], 4);
        site.running.served.wait()?;
        let reply = endless.reply()?;
        assert!(reply.status == 503 && reply.body.contains("stopping"), "{reply:?}");
        assert_eq!((&*endless.rest()?, seconds_since(started)), ("", 10));
        assert_eq!(endless_call.frame()?["body"]["error"]["code"], "stopping");
        Ok(())
    });
}

#[test]
fn a_stop_reaches_whoever_waits_for_it_and_endless_streams_do_not_delay_it() {
    simulated(|| {
        let router = routes()
            .get("/poll", |request| request.stop_signal().wait().map(|()| "bye"))
            .get("/raw", |_| Response::upgrade("raw", |connection| connection.fill_buf().map(drop)))
            .get("/quiet", |_| Response::events(|_| Ok(time::sleep(Duration::MAX)?)))
            .get("/polite", |request| {
                let stop = request.stop_signal();
                Response::events(move |events| stop.wait().map(|()| events.send("bye"))?)
            })
            .get("/busy", |_| {
                Response::events(|events| {
                    (0..).try_for_each(|_| time::sleep(SECOND / 3).map(|()| events.send("a"))?)
                })
            });
        let site = Site::start(router)?;
        let open = |path| -> crate::Result<Wire> {
            let mut wire = Wire::to(site.http)?;
            wire.send(get(path))?;
            Ok(wire)
        };
        let [mut poll, mut raw, mut quiet, mut busy, mut polite] =
            [open("/poll")?, open("/raw")?, open("/quiet")?, open("/busy")?, open("/polite")?];
        time::sleep(SECOND)?;
        let started = time::now();
        site.running.stopper.stop();

        assert_eq!((poll.reply()?.brief(), seconds_since(started)), ((200, "bye"), 0));
        assert_eq!(polite.reply()?.body, "data: bye\n\n");
        raw.rest().and(quiet.rest())?;
        assert!(busy.rest()?.contains("data: a"));
        drop((poll, polite));
        site.running.served.wait()?;
        assert_eq!(seconds_since(started), 1);
        Ok(())
    });
}

#[test]
fn shutdown_does_not_reset_a_reply_that_is_on_its_way() {
    on_loopback(|| {
        const LENGTH: usize = 16 << 20;
        let limits = Limits { drain_timeout: 60 * SECOND, ..Limits::default() };
        let site = Site::limited(routes().get("/big", |_| vec![b'a'; LENGTH]), limits)?;
        let mut wire = Wire::to(site.http)?;
        wire.send(get("/big"))?.head()?;
        wire.send(get("/"))?;
        site.running.stopper.stop();
        wait_until(|| TcpStream::connect(site.framed).is_err())?;
        assert_eq!(wire.text(LENGTH)?.len(), LENGTH);
        wire.rest().map(drop)
    });
}

//! `http::Client` over HTTP/2.

use std::io::{Cursor, Read};
use std::path::Path;
use std::time::Duration;

use plainsail::http::{Client, ClientBody, Response, types};
use plainsail::net::TcpListener;
use plainsail::server::{Endpoint, Limits, Server};
use plainsail::sim::{self, Host};
use plainsail::time;

use crate::wire::Wire;
use crate::{
    ANY_PORT, Counter, Result, Running, SECOND, Site, everywhere, pattern, routes, seconds_since,
    simulated, tls, wait_until,
};

/// Makes `count` requests at once, each of which takes a second.
fn sleep_together(client: &Client, url: &str, count: usize) -> Result {
    let sleep = || client.post_json(url, &1)?.body_mut().json::<u32>();
    plainsail::scope(|scope| {
        for sleeper in (0..count).map(|_| scope.spawn(sleep)).collect::<Vec<_>>() {
            assert_eq!(sleeper?.join()??, 1);
        }
        Ok(())
    })
}

#[test]
fn requests_of_every_kind_share_one_connection() {
    everywhere(|| {
        let site = Site::start(routes().get("/stream", |_| Response::reader(&b"flow"[..], None)))?;
        let client = Client::new().http2_only();
        let mut streamed = client.get(&site.url("/stream"))?;
        assert_eq!(streamed.version(), types::Version::HTTP_2);
        let head = types::Request::head(site.url("/")).body("")?;
        assert_eq!(client.send(head)?.body_mut().text()?, "");
        for length in [None, Some(300_000)] {
            let mut source = Cursor::new(pattern(300_000));
            let request = types::Request::post(site.url("/echo"))
                .body(ClientBody::Stream(&mut source, length))?;
            assert!(client.send(request)?.body_mut().bytes()? == pattern(300_000));
        }
        let left = time::timeout(20 * SECOND, || client.post_json(&site.url("/time-left"), &()));
        assert!((1..=20).contains(&left?.body_mut().json::<u32>()?));
        assert_eq!((&*streamed.body_mut().text()?, site.stats().accepted), ("flow", 1));
        Ok(())
    });
}

#[test]
fn the_handshake_of_tls_chooses_the_version() {
    simulated(|| {
        let ((acceptor, trust), mut server) =
            (tls::identity(Path::new("/tls"))?, Server::default());
        let new = server.http(Endpoint::tls(ANY_PORT, acceptor.clone()), routes())?;
        let old = server.listen(Endpoint::tls(ANY_PORT, acceptor), |it| routes().serve(it))?;
        let running = Running::start(server)?;
        let client = Client::new().tls(trust);
        for (address, version, accepted) in
            [(new, types::Version::HTTP_2, 1), (old, types::Version::HTTP_11, 6)]
        {
            let started = time::now();
            sleep_together(&client, &format!("https://{address}/sleep"), 5)?;
            assert_eq!(client.get(&format!("https://{address}/"))?.version(), version);
            assert_eq!((running.stopper.stats().accepted, seconds_since(started)), (accepted, 1));
        }
        Ok(())
    });
}

#[test]
fn more_requests_than_a_connection_takes_open_further_ones_which_close_when_idle() {
    simulated(|| {
        let limits = Limits { max_streams: 2, idle_timeout: 3600 * SECOND, ..Limits::default() };
        let site = Site::limited(routes(), limits)?;
        let (client, started) = (Client::new().http2_only(), time::now());
        sleep_together(&client, &site.url("/sleep"), 20)?;
        assert_eq!((site.stats().accepted, seconds_since(started)), (10, 1));
        wait_until(|| site.stats().connections == 0)?;
        assert_eq!(seconds_since(started), 30);
        sleep_together(&client, &site.url("/sleep"), 1)
    });
}

#[test]
fn a_server_that_closes_after_each_request_loses_and_repeats_none() {
    simulated(|| {
        let count = Counter::default();
        let router = routes().controller("/count", move |(): ()| count.add());
        let site =
            Site::limited(router, Limits { idle_timeout: Duration::ZERO, ..Limits::default() })?;
        let client = Client::new().http2_only();
        for expected in 1..10 {
            let mut counted = client.post_json(&site.url("/count"), &())?;
            assert_eq!(counted.body_mut().json::<usize>()?, expected);
        }
        Ok(())
    });
}

#[test]
fn a_refusal_is_read_though_the_body_was_not_sent_whole() {
    simulated(|| {
        let site = Site::limited(routes(), Limits { max_body_bytes: 8, ..Limits::default() })?;
        let mut endless = std::io::repeat(0);
        let request =
            types::Request::post(site.url("/echo")).body(ClientBody::Stream(&mut endless, None))?;
        let mut refusal = Client::new().http2_only().send(request)?;
        assert_eq!(refusal.status(), 413);
        assert!(refusal.body_mut().text()?.contains("body_too_large"));
        Ok(())
    });
}

#[test]
fn a_dropped_body_or_a_timeout_ends_the_handler_and_keeps_the_connection() {
    simulated(|| {
        let ended = Counter::default();
        let counter = ended.clone();
        let router = routes().get("/drip", move |_| {
            let counter = counter.clone();
            Response::stream(move |output| {
                output.write_all(b"a").and_then(|()| output.flush())?;
                Ok(time::sleep(3600 * SECOND).inspect_err(|_| _ = counter.add())?)
            })
        });
        let site = Site::start(router)?;
        let client = Client::new().http2_only();
        client.get(&site.url("/drip"))?.body_mut().read_exact(&mut [0])?;
        assert!(
            time::timeout(SECOND, || client.get(&site.url("/drip"))?.body_mut().text()).is_err()
        );
        time::sleep(SECOND)?;
        assert_eq!((ended.get(), site.stats().accepted), (2, 1));
        Ok(())
    });
}

#[test]
fn a_request_that_may_have_run_is_not_repeated_and_a_lost_server_is_dialled_anew() {
    simulated(|| {
        let (host, runs) = (Host::new("shop"), Counter::default());
        let start = |runs: Counter| {
            host.spawn(move || {
                let mut server = Server::default();
                let stopper = server.stopper();
                let order = move |(): ()| {
                    runs.add();
                    stopper.stop();
                    time::sleep(5 * SECOND)
                };
                server.http("0.0.0.0:80", routes().controller("/order", order))?;
                server.serve()
            })?;
            Result::Ok(time::sleep(SECOND)?)
        };
        let client = Client::new().http2_only();
        start(runs.clone())?;
        let caller = client.clone();
        let order = plainsail::spawn(move || caller.post_json("http://shop/order", &()).map(drop))?;
        time::sleep(SECOND)?;
        host.crash();
        start(runs.clone())?;
        let error = order.join()?.unwrap_err();
        assert_eq!((runs.get(), error.kind()), (1, std::io::ErrorKind::BrokenPipe), "{error}");

        assert_eq!(client.get("http://shop/")?.status(), 200);
        sim::partition(Host::current(), host);
        assert!(time::timeout(SECOND, || client.get("http://shop/")).is_err());
        host.lose_power();
        sim::heal(Host::current(), host);
        start(runs)?;
        assert_eq!(client.post_json("http://shop/double", &2)?.body_mut().text()?, "4");
        Ok(())
    });
}

#[test]
fn a_get_that_the_server_resets_runs_once() {
    simulated(|| {
        let runs = Counter::default();
        let counter = runs.clone();
        let site = Site::start(routes().get("/broken", move |_| {
            counter.add();
            Response::sized_stream(1, |_| Ok(()))
        }))?;
        let client = Client::new().http2_only();
        client.get(&site.url("/"))?;
        assert!(client.get(&site.url("/broken")).and_then(|mut it| it.body_mut().text()).is_err());
        assert_eq!(runs.get(), 1);
        Ok(())
    });
}

#[test]
fn a_server_without_http2_is_named_as_the_problem() {
    simulated(|| {
        let listener = TcpListener::bind(ANY_PORT)?;
        let url = format!("http://{}/", listener.local_addr()?);
        plainsail::spawn(move || -> Result {
            let mut wire = Wire::over(listener.accept()?.0);
            wire.head_text()?;
            wire.send("HTTP/1.1 400 Bad Request\r\n\r\n").map(drop)
        })?;
        let error = Client::new().http2_only().get(&url).unwrap_err().to_string();
        assert!(error.contains("did not begin HTTP/2"), "{error}");
        Ok(())
    });
}

//! The HTTP/2 server, as the `h2` crate's own client sees it.

use std::io::{self, Read};
use std::net::SocketAddr;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::{Reason, SendStream};
use plainsail::future::AsyncStream;
use plainsail::http::{Client, Response, Router, StatusCode, types};
use plainsail::metrics::Registry;
use plainsail::net::TcpStream;
use plainsail::server::Limits;
use plainsail::sim::{self, NetworkFaults};
use plainsail::{JoinHandle, block_on, time};

use crate::wire::{Reply, Wire, get};
use crate::{
    Counter, MOMENT, Result, SECOND, Site, ask, everywhere, pattern, routes, seconds_since,
    simulated, wait_until,
};

struct Peer {
    sender: SendRequest<Bytes>,
    connection: JoinHandle<Result>,
}

type Stream = (ResponseFuture, SendStream<Bytes>);

impl Peer {
    fn to(address: SocketAddr) -> Result<Peer> {
        let socket = AsyncStream::new(TcpStream::connect(address)?);
        let handshake =
            h2::client::Builder::new().initial_connection_window_size(1 << 30).handshake(socket);
        let (sender, frames) = block_on(handshake)??;
        Ok(Peer { sender, connection: plainsail::spawn(|| Ok(block_on(frames)??))? })
    }

    /// `line` is a method and a path. The request's body is left open.
    fn open(&self, line: &str, headers: &[(&str, &str)]) -> Result<Stream> {
        let (method, path) = line.split_once(' ').unwrap();
        let head = types::Request::builder().method(method).uri(format!("http://test{path}"));
        let head = headers.iter().fold(head, |head, &(name, value)| head.header(name, value));
        Ok(self.sender.clone().send_request(head.body(())?, false)?)
    }

    fn send(&self, line: &str, headers: &[(&str, &str)], body: &[u8]) -> Result<Stream> {
        let mut stream = self.open(line, headers)?;
        stream.1.send_data(body.to_vec().into(), true)?;
        Ok(stream)
    }

    fn get(&self, path: &str) -> Result<Stream> {
        self.send(&format!("GET {path}"), &[], b"")
    }
}

fn reply(stream: Stream) -> Result<Reply> {
    let ((head, mut frames), mut body) = (block_on(stream.0)??.into_parts(), Vec::new());
    while let Some(piece) = block_on(frames.data())?.transpose()? {
        frames.flow_control().release_capacity(piece.len())?;
        body.extend(piece);
    }
    let lines =
        head.headers.iter().map(|(name, value)| format!("{name}: {}\n", value.to_str().unwrap()));
    Ok(Reply { status: head.status.as_u16(), head: lines.collect(), body: body.try_into()? })
}

fn reset_reason(stream: Stream) -> Option<Reason> {
    reply(stream).err()?.downcast_ref::<h2::Error>()?.reason()
}

/// Adds `/hang`, and counts the handlers that have begun there, and those that were cancelled.
fn with_hang(router: Router) -> (Router, Counter, Counter) {
    let counters = (Counter::default(), Counter::default());
    let (begun, cancelled) = counters.clone();
    let router = router.get("/hang", move |request| {
        begun.add();
        time::sleep(3600 * SECOND).inspect_err(|_| {
            if request.is_client_gone() {
                cancelled.add();
            }
        })
    });
    (router, counters.0, counters.1)
}

#[test]
fn one_listener_serves_both_versions_with_the_same_middleware_and_metrics() {
    everywhere(|| {
        let registry = Registry::default();
        let router = routes()
            .get("/headers", |request| {
                format!("{:?}", ["host", "cookie"].map(|name| request.header(name).unwrap()))
            })
            .get("/local", |request| request.is_local().to_string())
            .get("/hop", |_| Response::new(StatusCode::NO_CONTENT).with_header("keep-alive", "1"))
            .get("/upgrade", |_| Response::upgrade("chat", |_| Ok(())))
            .wrap(|request, next| next.run(request).with_header("seen", "yes"))
            .route_metrics(&registry)
            .metrics("/metrics", &registry);
        let site = Site::start(router.clone())?;
        let peer = Peer::to(site.http)?;
        let home = reply(peer.get("/")?)?;
        assert_eq!((home.brief(), home.header("seen")), ((200, "home"), Some("yes")));
        assert!(home.header("date").is_some_and(|date| date.ends_with(" GMT")));
        assert_eq!(Wire::to(site.http)?.ask(get("/"))?.body, "home");
        let metrics = ask(&router, "GET", "/metrics", &[]).body;
        assert!(metrics.contains(r#"route="/",status="200"} 2"#), "{metrics}");

        let head = reply(peer.send("HEAD /", &[], b"")?)?;
        assert_eq!((head.brief(), head.header("content-length")), ((200, ""), Some("4")));
        assert_eq!(reply(peer.get("/target/a?b=c")?)?.body, "/target/a?b=c");
        assert_eq!(reply(peer.send("POST /double", &[], b"21")?)?.body, "42");
        assert_eq!(reply(peer.send("GET /", &[("host", "other")], b"")?)?.status, 400);
        let local = Client::new().http2_only().get(&site.url("/local"))?.body_mut().text()?;
        assert_eq!(local, "false");
        let crumbs = [("cookie", "a=1"), ("cookie", "b=2")];
        assert_eq!(
            reply(peer.send("GET /headers", &crumbs, b"")?)?.body,
            r#"["test", "a=1; b=2"]"#
        );
        for (path, status) in [("/hop", 204), ("/upgrade", 400), ("/nowhere", 404), ("/echo", 405)]
        {
            assert_eq!(reply(peer.get(path)?)?.status, status, "{path}");
        }
        Ok(())
    });
}

#[test]
fn bodies_longer_than_any_window_survive_a_network_that_splits_everything() {
    simulated(|| {
        sim::set_network_faults(NetworkFaults { split: 0.9, ..NetworkFaults::default() });
        let site = Site::start(routes())?;
        let (peer, body) = (Peer::to(site.http)?, pattern(600_000));
        assert!(reply(peer.send("POST /echo", &[], &body)?)?.body.as_bytes() == body);
        Ok(())
    });
}

#[test]
fn a_preface_may_come_a_byte_at_a_time() {
    simulated(|| {
        let (site, preface) = (Site::start(routes())?, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
        for first in 1..preface.len() {
            let (mut wire, mut frame) = (Wire::to(site.http)?, [0; 9]);
            for piece in [&preface[..first]].into_iter().chain(preface[first..].chunks(1)) {
                wire.send(piece)?;
                time::sleep(MOMENT)?;
            }
            wire.0.read_exact(&mut frame)?;
            assert_eq!(frame[3..], [4, 0, 0, 0, 0, 0], "no SETTINGS after {first} bytes");
        }
        Ok(())
    });
}

#[test]
fn streams_that_stall_either_way_hold_up_no_other_and_hold_little() {
    simulated(|| {
        let written = Counter::default();
        let pieces = written.clone();
        let router =
            routes().post("/deaf", |_| time::sleep(3600 * SECOND)).get("/endless", move |_| {
                let pieces = pieces.clone();
                Response::stream(move |output| {
                    loop {
                        output.write_all(&[b'x'; 32 << 10])?;
                        pieces.add();
                    }
                })
            });
        let site = Site::start(router)?;
        let (peer, started) = (Peer::to(site.http)?, time::now());
        let unread = peer.get("/endless")?;
        let _unheard = peer.send("POST /deaf", &[], &[0; 1 << 20])?;
        time::sleep(SECOND)?;
        assert_eq!(reply(peer.send("POST /echo", &[], &pattern(300_000))?)?.body.len(), 300_000);
        assert_eq!(seconds_since(started), 1);
        assert!(written.get() < 8, "{} pieces wait for a reader", written.get());

        time::sleep(Limits::default().write_timeout)?;
        assert_eq!(reset_reason(unread), Some(Reason::CANCEL));
        assert_eq!(reply(peer.get("/")?)?.body, "home");
        Ok(())
    });
}

#[test]
fn more_tiny_frames_than_h2_would_keep_wait_for_a_slow_handler() {
    sim::check(0..1, || {
        let slow = Router::new().post("/", |request| {
            time::sleep(SECOND)?;
            request.bytes()
        });
        let (site, body) = (Site::start(slow)?, Bytes::from(pattern(150_000)));
        let peer = Peer::to(site.http)?;
        let mut stream = peer.open("POST /", &[])?;
        for (start, length) in (0..140_000).map(|start| (start, 1)).chain([(140_000, 9999)]) {
            stream.1.send_data(body.slice(start..start + length), false)?;
        }
        stream.1.send_data(body.slice(149_999..), true)?;
        assert!(reply(stream)?.body == body);
        Result::Ok(())
    });
}

#[test]
fn a_reset_cancels_its_own_handler_and_a_close_cancels_all() {
    everywhere(|| {
        let (router, begun, cancelled) = with_hang(routes());
        let site = Site::start(router)?;
        let peer = Peer::to(site.http)?;
        let mut streams = [peer.get("/hang")?, peer.get("/hang")?, peer.get("/hang")?];
        wait_until(|| begun.get() == 3)?;
        streams[0].1.send_reset(Reason::CANCEL);
        wait_until(|| cancelled.get() == 1 && site.stats().requests == 2)?;
        assert_eq!((reply(peer.get("/")?)?.status, cancelled.get()), (200, 1));
        peer.connection.cancel();
        wait_until(|| cancelled.get() == 3 && site.stats().connections == 0)
    });
}

#[test]
fn resets_start_no_more_handlers_than_twice_the_streams() {
    simulated(|| {
        let begun = Counter::default();
        let counted = begun.clone();
        let router = routes().get("/stubborn", move |_| {
            counted.add();
            plainsail::shield(|| time::sleep(10 * SECOND))
        });
        let site = Site::limited(router, Limits { max_streams: 3, ..Limits::default() })?;
        let peer = Peer::to(site.http)?;
        for _ in 0..20 {
            let mut stream = peer.get("/stubborn")?;
            time::sleep(MOMENT)?;
            stream.1.send_reset(Reason::CANCEL);
            time::sleep(MOMENT)?;
        }
        assert_eq!((begun.get(), peer.sender.current_max_send_streams()), (6, 3));
        assert_eq!(reset_reason(peer.get("/")?), Some(Reason::REFUSED_STREAM));
        time::sleep(10 * SECOND)?;
        assert_eq!(reply(peer.get("/")?)?.body, "home");
        Ok(())
    });
}

#[test]
fn each_limit_refuses_one_stream_and_leaves_the_connection() {
    simulated(|| {
        let limits = Limits {
            max_body_bytes: 8,
            max_head_bytes: 8000,
            max_requests: 1,
            ..Limits::default()
        };
        let site = Site::limited(routes(), limits)?;
        let peer = Peer::to(site.http)?;
        let status = |stream| reply(stream).map(|reply| reply.status);
        assert_eq!(status(peer.send("POST /echo", &[], b"12345678")?)?, 200);
        assert_eq!(status(peer.send("POST /echo", &[], b"123456789")?)?, 413);
        assert_eq!(status(peer.send("GET /", &[], b"123456789")?)?, 413);
        assert_eq!(status(peer.open("POST /echo", &[("content-length", "9")])?)?, 413);
        assert_eq!(status(peer.send("GET /", &[("a", "b"); 101], b"")?)?, 431);
        let long = "b".repeat(8000);
        let oversized = peer
            .sender
            .clone()
            .send_request(types::Request::get("http://test/").header("a", long).body(())?, true);
        assert_eq!(status(oversized?)?, 431);
        assert_eq!(status(peer.send("POST /sleep", &[("timeout-ms", "50")], b"1")?)?, 504);

        let (started, silent) = (time::now(), peer.open("POST /echo", &[])?);
        time::sleep(MOMENT)?;
        assert_eq!(status(peer.get("/")?)?, 503);
        assert_eq!((status(silent)?, seconds_since(started)), (408, 10));
        assert_eq!(status(peer.get("/")?)?, 200);
        Ok(())
    });
}

#[test]
fn a_panic_or_a_broken_body_fails_its_own_stream() {
    crate::on_loopback(|| {
        let router = routes()
            .get("/panic", |_| -> Response { panic!("handler") })
            .get("/late-panic", |_| Response::stream(|_| panic!("body")))
            .get("/short", |_| Response::sized_stream(9, |output| output.write_all(b"abc")))
            .get("/fails", |_| Response::stream(|_| Err(io::Error::other("broken"))));
        let site = Site::start(router)?;
        let peer = Peer::to(site.http)?;
        assert_eq!(reply(peer.get("/panic")?)?.status, 500);
        for path in ["/late-panic", "/short", "/fails"] {
            assert!(reset_reason(peer.get(path)?).is_some(), "{path}");
        }
        assert_eq!(reply(peer.get("/")?)?.body, "home");
        Ok(())
    });
}

#[test]
fn a_grpc_message_has_to_keep_coming_and_the_shorter_timeout_counts() {
    simulated(|| {
        let site = Site::start(Router::new().grpc(crate::grpc::service()))?;
        let peer = Peer::to(site.http)?;
        for (timeout, seconds) in [("1H", 10), ("2S", 2)] {
            let grpc = ("content-type", "application/grpc");
            let headers = [grpc, ("timeout-ms", "99000"), ("grpc-timeout", timeout)];
            let (started, mut stream) = (time::now(), peer.open("POST /test.Test/Sum", &headers)?);
            stream.1.send_data([0, 0, 0, 0, 2, 8][..].into(), false)?;
            assert_eq!(reply(stream)?.header("grpc-status"), Some("4"));
            assert_eq!(seconds_since(started), seconds);
        }
        Ok(())
    });
}

#[test]
fn only_a_connection_without_streams_is_idle() {
    simulated(|| {
        let site = Site::start(routes())?;
        let (peer, started) = (Peer::to(site.http)?, time::now());
        assert_eq!(reply(peer.send("POST /sleep", &[], b"100")?)?.body, "100");
        peer.connection.join()??;
        assert_eq!(seconds_since(started), 160);
        Ok(())
    });
}

#[test]
fn a_stop_closes_the_idle_finishes_the_busy_and_tells_the_rest() {
    simulated(|| {
        let router =
            routes().get("/events", |_| Response::events(|_| Ok(time::sleep(99 * SECOND)?)));
        let site = Site::start(router)?;
        let (idle, busy) = (Peer::to(site.http)?, Peer::to(site.http)?);
        let quick = busy.send("POST /sleep", &[], b"4")?;
        let (slow, events) = (busy.send("POST /sleep", &[], b"99")?, busy.get("/events")?);
        time::sleep(SECOND)?;
        let started = time::now();
        site.running.stopper.stop();
        idle.connection.join()??;
        assert_eq!(seconds_since(started), 0);
        assert!(reset_reason(events).is_some() && seconds_since(started) == 1);
        assert!(busy.get("/").is_err());
        assert_eq!((reply(quick)?.brief(), seconds_since(started)), ((200, "4"), 3));
        let told = reply(slow)?;
        assert!(told.status == 503 && told.body.contains("stopping"), "{told:?}");
        site.running.stop()?;
        assert_eq!(seconds_since(started), 10);
        Ok(())
    });
}

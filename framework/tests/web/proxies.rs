//! Clients behind proxies and relays.

use std::io::{BufRead, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use plainsail::http::{Request, Router};
use plainsail::net::TcpStream;
use plainsail::server::{Endpoint, Limits, Server};
use plainsail::sim::Host;
use plainsail::time;

use crate::wire::Wire;
use crate::{ANY_PORT, MOMENT, Result, Running, everywhere, seconds_since, simulated};

const V1: &[u8] = b"PROXY TCP4 203.0.113.7 10.0.0.1 4711 80\r\n";
const WHO: &[u8] = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";

fn v2(command: u8, family: u8, rest: &[u8]) -> Vec<u8> {
    let length = (rest.len() as u16).to_be_bytes();
    [&b"\r\n\r\n\0\r\nQUIT\n"[..], &[command, family], &length, rest].concat()
}

fn who() -> Router {
    let describe = |request: &mut Request<'_>| {
        let address = request.peer().map(|peer| peer.ip().to_string()).unwrap_or_default();
        let marks = [(request.is_tls(), " tls"), (request.is_local(), " local")];
        marks.iter().filter(|mark| mark.0).fold(address, |all, mark| all + mark.1)
    };
    Router::new().get("/", describe)
}

fn behind(proxies: &str, endpoint: Endpoint, limits: Limits) -> Result<(SocketAddr, Running)> {
    let mut server = Server::new(limits);
    let address = server.http(endpoint.behind_proxies([proxies.parse()?]), who())?;
    Ok((address, Running::start(server)?))
}

fn ask_after(header: &[u8], address: SocketAddr) -> Result<String> {
    Ok(Wire::to(address)?.ask([header, WHO].concat())?.body)
}

#[test]
fn a_listed_proxy_names_its_client_in_either_version_whole_or_in_pieces() {
    everywhere(|| {
        let (address, _running) = behind("127.0.0.0/8", ANY_PORT.into(), Limits::default())?;
        let addresses = [203, 0, 113, 7, 10, 0, 0, 1, 0x12, 0x67, 0, 80];
        let with_tls = [&addresses[..], &[0x20, 0, 5, 1, 0, 0, 0, 0]].concat();
        for (header, expected) in [
            (V1.to_vec(), "203.0.113.7"),
            (b"PROXY TCP4 203.0.113.17 10.0.0.1 4711 80\r\n".into(), "203.0.113.17"),
            (b"PROXY TCP6 2001:db8::7 ::1 4711 80\r\n".into(), "2001:db8::7"),
            (b"PROXY TCP4 127.0.0.9 127.0.0.1 4711 80\r\n".into(), "127.0.0.9"),
            (b"PROXY UNKNOWN\r\n".into(), "127.0.0.1"),
            (v2(0x21, 0x11, &addresses), "203.0.113.7"),
            (v2(0x21, 0x11, &with_tls), "203.0.113.7 tls"),
            (v2(0x20, 0, &[]), "127.0.0.1"),
        ] {
            assert_eq!(ask_after(&header, address)?, expected);
            let mut wire = Wire::to(address)?;
            for piece in header.chunks(14) {
                wire.send(piece)?;
                time::sleep(MOMENT)?;
            }
            assert_eq!(wire.ask(WHO)?.body, expected);
        }
        Ok(())
    });
}

#[test]
fn a_listed_proxy_has_to_send_a_header_and_nobody_else_may() {
    simulated(|| {
        let (listed, _running) = behind("127.0.0.1", ANY_PORT.into(), Limits::default())?;
        let endless = [b"PROXY UNKNOWN ", &[b'a'; 200][..]].concat();
        for header in [&b""[..], b"PROXY TCP4 a b 1 2\r\n", &endless, &v2(0x21, 0x11, &[1])] {
            assert!(ask_after(header, listed).is_err());
        }
        let started = time::now();
        assert_eq!((&*Wire::to(listed)?.send("PROXY")?.rest()?, seconds_since(started)), ("", 10));

        let (unlisted, _running) = behind("10.0.0.0/8", ANY_PORT.into(), Limits::default())?;
        assert_eq!(ask_after(b"", unlisted)?, "127.0.0.1 local");
        assert_eq!(Wire::to(unlisted)?.ask([V1, WHO].concat())?.status, 400);
        Ok(())
    });
}

#[test]
fn the_address_lists_judge_the_client_and_another_hosts_loopback_is_not_ours() {
    simulated(|| {
        let limits = Limits { allow: vec!["203.0.113.0/24".parse()?], ..Limits::default() };
        let (address, running) = behind("127.0.0.1", ANY_PORT.into(), limits)?;
        assert_eq!(ask_after(V1, address)?, "203.0.113.7");
        assert!(ask_after(b"PROXY TCP4 198.51.100.1 10.0.0.1 1 80\r\n", address).is_err());
        assert_eq!(running.stopper.stats().refused, 1);

        let (proxy, here) = (Host::new("proxy"), SocketAddr::new(Host::current().address(), 0));
        let (address, _running) = behind("0.0.0.0/0", here.into(), Limits::default())?;
        let asked = proxy.spawn(move || ask_after(b"PROXY TCP6 ::1 ::1 1 80\r\n", address))?;
        assert_eq!(asked.join()??, proxy.address().to_string());
        Ok(())
    });
}

#[test]
fn tls_begins_after_the_header() {
    simulated(|| {
        let (acceptor, trust) = crate::tls::identity(Path::new("/tls"))?;
        let endpoint = Endpoint::tls(ANY_PORT, acceptor);
        let (address, _running) = behind("127.0.0.1", endpoint, Limits::default())?;
        let mut socket = TcpStream::connect(address)?;
        socket.write_all(V1)?;
        let reply = Wire::over(trust.connect("127.0.0.1", socket)?).ask(WHO)?;
        assert_eq!(reply.body, "203.0.113.7 tls");
        Ok(())
    });
}

#[test]
fn a_relay_of_ones_own_names_the_client_and_then_serves_http() {
    simulated(|| {
        let limits = Limits { idle_timeout: Duration::ZERO, ..Limits::default() };
        let (mut server, router) = (Server::new(limits), who());
        let address = server.listen(ANY_PORT, move |connection| {
            let mut line = String::new();
            connection.next_request().and(connection.read_line(&mut line))?;
            connection.set_client(line.trim().parse().ok(), true);
            router.serve(connection)
        })?;
        let _running = Running::start(server)?;
        assert_eq!(ask_after(b"203.0.113.7:4711\n", address)?, "203.0.113.7 tls");
        Ok(())
    });
}

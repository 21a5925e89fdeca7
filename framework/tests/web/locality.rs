//! Which requests count as made on this machine.

use plainsail::http::{Request, Router};
use plainsail::net::UnixStream;
use plainsail::server::Server;
use plainsail::sim::Host;
use plainsail::time;
use serde_json::json;

use crate::wire::{Wire, frame};
use crate::{Result, Running, SECOND, Site, everywhere, on_loopback, simulated};

fn router() -> Router {
    Router::new().controller("/", |request: &Request<'_>, (): ()| request.is_local())
}

fn is_local(wire: &mut Wire, headers: &str) -> Result<bool> {
    Ok(wire.ask(format!("POST / HTTP/1.1\r\n{headers}\r\n\r\n"))?.body.parse()?)
}

#[test]
fn a_request_through_a_proxy_or_to_a_foreign_name_is_not_local() {
    everywhere(|| {
        let site = Site::start(router())?;
        let mut wire = Wire::to(site.http)?;
        for host in ["localhost", "LocalHost:80", "127.0.0.2:1", "[::1]:80", "[::ffff:127.0.0.1]"] {
            assert!(is_local(&mut wire, &format!("Host: {host}\r\nX-Trip: 1"))?, "{host}");
        }
        for host in ["example.com", "localhost.example.com", "203.0.113.9", "[2001:db8::1]", ""] {
            assert!(!is_local(&mut wire, &format!("Host: {host}"))?, "{host}");
        }
        let names = "Forwarded X-Forwarded-For X-Forwarded-Proto X_FORWARDED_HOST X-Real-IP Via \
                     CF-Connecting-IP True-Client-IP X-Envoy-External-Address CDN-Loop";
        for name in names.split(' ') {
            for value in ["127.0.0.1", ""] {
                assert!(!is_local(&mut wire, &format!("Host: localhost\r\n{name}: {value}"))?);
            }
        }

        let from_nginx =
            format!("POST / HTTP/1.0\r\nHost: {}\r\nConnection: close\r\n\r\n", site.http);
        assert_eq!(wire.ask(from_nginx)?.body, "false");

        let mut wire = Wire::to(site.framed)?;
        assert_eq!(wire.call("/", json!(null))?["body"], true);
        let forwarded = json!({"path": "/", "head": {"x-forwarded-for": "203.0.113.9"}});
        assert_eq!(wire.send(frame(forwarded))?.frame()?["body"], false);
        Ok(())
    });
}

#[test]
fn a_peer_that_is_unknown_or_elsewhere_is_not_local() {
    on_loopback(|| {
        let (folder, mut server) = (tempfile::tempdir()?, Server::default());
        let path = folder.path().join("socket");
        server.http(format!("unix:{}", path.display()), router())?;
        let _running = Running::start(server)?;
        assert!(!is_local(&mut Wire::over(UnixStream::connect(path)?), "Host: localhost")?);
        Ok(())
    });
    simulated(|| {
        Host::new("far").spawn(|| {
            let mut server = Server::default();
            server.http("0.0.0.0:80", router())?;
            server.serve()
        })?;
        time::sleep(SECOND)?;
        let mut wire = Wire::over(plainsail::net::TcpStream::connect("far:80")?);
        assert!(!is_local(&mut wire, "Host: localhost")?);
        Ok(())
    });
}

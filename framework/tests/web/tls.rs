//! TLS for servers and clients.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::path::Path;
use std::time::SystemTime;

use plainsail::net::{Stream, TcpListener, TcpStream};
use plainsail::server::{Endpoint, Server};
use plainsail::sim::Host;
use plainsail::tls::rustls::pki_types::{CertificateDer, pem::PemObject};
use plainsail::tls::{Acceptor, Connector, rustls};
use plainsail::{fs, http, rpc, time};
use rcgen::{DnType, KeyPair};

use crate::wire::{Wire, get};
use crate::{
    ANY_PORT, Result, Running, SECOND, on_loopback, pattern, routes, seconds_since, simulated,
};

const HOST: &str = "127.0.0.1";

/// Writes a new certificate, and returns a client's trust in it and its key.
fn issue(folder: &Path) -> Result<(Connector, String)> {
    let issued = rcgen::generate_simple_self_signed([HOST.to_owned()])?;
    fs::write(folder.join("chain.pem"), issued.cert.pem())?;
    Ok((Connector::from_pem_file(folder.join("chain.pem"))?, issued.signing_key.serialize_pem()))
}

pub fn identity(folder: &Path) -> Result<(Acceptor, Connector)> {
    fs::create_dir_all(folder)?;
    let (connector, key) = issue(folder)?;
    fs::write(folder.join("key.pem"), key)?;
    Ok((Acceptor::from_pem_files(folder.join("chain.pem"), folder.join("key.pem"))?, connector))
}

fn pair(folder: &Path) -> Result<(Stream, Stream)> {
    let ((acceptor, connector), listener) = (identity(folder)?, TcpListener::bind(ANY_PORT)?);
    let socket = TcpStream::connect(listener.local_addr()?)?;
    let far = plainsail::spawn(move || acceptor.accept(listener.accept()?.0))?;
    Ok((connector.connect(HOST, socket)?, far.join().unwrap()?))
}

#[test]
fn both_clients_speak_tls_and_check_whom_they_reach() {
    on_loopback(|| {
        let folder = tempfile::tempdir()?;
        let ((acceptor, trust), mut server) = (identity(folder.path())?, Server::default());
        let https = server.http(Endpoint::tls(ANY_PORT, acceptor.clone()), routes())?;
        let framed = server.framed(Endpoint::tls(ANY_PORT, acceptor), routes())?;
        let (running, url) = (Running::start(server)?, format!("https://{https}/"));

        let client = http::Client::new().tls(trust.clone());
        for _ in 0..2 {
            assert_eq!(client.get(&url)?.body_mut().text()?, "home");
        }
        assert_eq!(running.stopper.stats().accepted, 1);
        let client = rpc::Client::builder(framed).tls(trust.clone(), HOST).build()?;
        assert_eq!(client.call::<i64>("/double", &4)?, 8);

        let misnamed = rpc::Client::builder(framed).tls(trust, "other.test").build()?;
        assert!(
            misnamed.call::<i64>("/double", &4).unwrap_err().to_string().contains("certificate")
        );
        let (_, stranger) = identity(&folder.path().join("other"))?;
        assert!(http::Client::new().tls(stranger).get(&url).is_err());
        assert!(Wire::to(https)?.ask(get("/")).is_err());
        Ok(())
    });
}

#[test]
fn a_new_certificate_is_used_once_its_key_is_there_too() {
    simulated(|| {
        let folder = Path::new("/tls");
        let ((acceptor, old), mut server) = (identity(folder)?, Server::default());
        let address = server.http(Endpoint::tls(ANY_PORT, acceptor), routes())?;
        let _running = Running::start(server)?;
        let connect = |trust: &Connector| trust.connect(HOST, TcpStream::connect(address)?);
        let mut early = Wire::over(connect(&old)?);

        let (new, key) = issue(folder)?;
        time::sleep(2 * SECOND)?;
        assert!(connect(&new).is_err() && connect(&old).is_ok());
        fs::write(folder.join("key.pem"), key)?;
        time::sleep(2 * SECOND)?;
        assert!(connect(&new).is_ok() && connect(&old).is_err());
        assert_eq!(early.ask(get("/"))?.body, "home");

        let started = time::now();
        assert_eq!(
            (&*Wire::to(address)?.rest()?, seconds_since(started)),
            ("", 10),
            "no handshake"
        );
        Ok(())
    });
}

#[test]
fn a_reader_and_a_writer_share_a_stream() {
    on_loopback(|| {
        let (near, far) = pair(tempfile::tempdir()?.path())?;
        let (sent, mut received) = (pattern(1 << 16).repeat(256), Vec::new());
        plainsail::scope(|scope| {
            scope.spawn(|| {
                std::io::copy(&mut &far, &mut &far).and_then(|_| far.shutdown(Shutdown::Write))
            })?;
            scope
                .spawn(|| (&near).write_all(&sent).and_then(|()| near.shutdown(Shutdown::Write)))?;
            (&near).read_to_end(&mut received)
        })?;
        assert!(received == sent);
        Ok(())
    });
}

#[test]
fn a_write_that_timed_out_cannot_be_sent_twice() {
    simulated(|| {
        let (mut near, mut far) = pair(Path::new("/tls"))?;
        while time::timeout(SECOND, || near.write(&[0; 50_000])).is_ok() {}
        plainsail::spawn(move || std::io::copy(&mut far, &mut std::io::sink()))?;
        assert!(near.write(&[0; 50_000]).is_err());
        Ok(())
    });
}

#[test]
fn shutdown_frees_a_writer_whose_peer_does_not_read() {
    simulated(|| {
        let (near, _far) = pair(Path::new("/tls"))?;
        plainsail::scope(|scope| {
            let writer = scope.spawn(|| (&near).write_all(&vec![0; 1 << 20]))?;
            time::sleep(SECOND)?;
            near.shutdown(Shutdown::Both)?;
            assert!(writer.join().unwrap().is_err());
            Ok(())
        })
    });
}

/// Writes a certificate for `HOST` that is valid from the start of one year to the start of another.
fn issue_for_years(from: i32, until: i32) -> Result<SystemTime> {
    let (mut wanted, key) = (rcgen::CertificateParams::new([HOST.into()])?, KeyPair::generate()?);
    wanted.not_before = rcgen::date_time_ymd(from, 1, 1);
    wanted.not_after = rcgen::date_time_ymd(until, 1, 1);
    fs::write("/chain.pem", wanted.self_signed(&key)?.pem())?;
    fs::write("/key.pem", key.serialize_pem())?;
    time::sleep(2 * SECOND)?;
    Ok(wanted.not_after.into())
}

#[test]
fn a_certificate_outside_its_dates_does_not_replace_one_within_them() {
    simulated(|| {
        let set_year =
            |year| Host::current().set_wall_clock(rcgen::date_time_ymd(year, 6, 1).into());
        set_year(2030);
        let first = issue_for_years(2029, 2035)?;
        let acceptor = Acceptor::from_pem_files("/chain.pem", "/key.pem")?;
        issue_for_years(2020, 2021)?;
        assert_eq!(acceptor.expiry(), Some(first));
        let early = issue_for_years(2032, 2040)?;
        assert_eq!(acceptor.expiry(), Some(first));
        set_year(2032);
        time::sleep(2 * SECOND)?;
        assert_eq!(acceptor.expiry(), Some(early));
        Ok(())
    });
}

/// A client that trusts the server in `/tls`, and shows a new certificate, whose PEM is returned too.
fn client_named(name: &str) -> Result<(Connector, String)> {
    let (mut wanted, key) = (rcgen::CertificateParams::default(), KeyPair::generate()?);
    wanted.distinguished_name = rcgen::DistinguishedName::new();
    wanted.distinguished_name.push(DnType::OrganizationName, "Acme, Inc");
    wanted.distinguished_name.push(DnType::CommonName, name);
    let own = wanted.self_signed(&key)?;
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(&fs::read("/tls/chain.pem")?)?)?;
    #[allow(deprecated, reason = "it is the provider that the framework builds")]
    let provider = rustls::crypto::ring::default_provider();
    let config = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_auth_cert(vec![own.der().clone()], key.serialize_der().try_into()?)?;
    Ok((Connector::new(config.into()), own.pem()))
}

#[test]
fn only_a_client_certificate_from_a_listed_authority_gives_a_name() {
    simulated(|| {
        let (acceptor, anonymous) = identity(Path::new("/tls"))?;
        let ((ann, authority), (impostor, _)) = (client_named("ann")?, client_named("ann")?);
        fs::write("/clients.pem", authority)?;
        let names = |is_required, client: &Connector| -> Result<_> {
            let acceptor = acceptor.clone().verifying_clients("/clients.pem", is_required)?;
            let (listener, client) = (TcpListener::bind(ANY_PORT)?, client.clone());
            let socket = TcpStream::connect(listener.local_addr()?)?;
            let _near = plainsail::spawn(move || client.connect(HOST, socket))?;
            let Stream::Tls(far) = acceptor.accept(listener.accept()?.0)? else { panic!("no TLS") };
            Ok(far.peer_common_name().zip(far.peer_subject()))
        };
        assert_eq!(names(true, &ann)?, Some(("ann".into(), "CN=ann,O=Acme\\, Inc".into())));
        assert_eq!(names(false, &anonymous)?, None);
        assert!(names(true, &anonymous).is_err() && names(false, &impostor).is_err());
        Ok(())
    });
}

//! The addresses at which clients connect.

use std::io;

use anyhow::{Context, Result};
use plainsail::server::{Connection, Endpoint, Limits, Server};
use plainsail::tls::Acceptor;

use super::service::{Common, Protocol};
use crate::config::{Config, Tls};
use crate::front::amqp;
use crate::front::http::Listener;

/// What each listener still accepts while the server is full: AMQP to tell its clients so, and HTTP to
/// let an operator find out why.
const SPARE_CONNECTIONS: usize = 32;

/// For the other listeners, and for AMQP, which alone may ask for clients' certificates. Parks.
pub fn acceptors(tls: &Tls) -> io::Result<(Acceptor, Acceptor)> {
    let open = || Acceptor::from_pem_files(&tls.certificate, &tls.key);
    let common = open()?;
    let amqp = match &tls.amqp_clients {
        Some(clients) => open()?.verifying_clients(&clients.authorities, clients.required)?,
        None => common.clone(),
    };
    Ok((common, amqp))
}

/// The broker stops first, so by then clients have only its goodbye to answer.
pub fn limits(config: &Config) -> Limits {
    let drain_timeout = config.limits.drain_timeout.min(amqp::CLOSE_GRACE);
    Limits { drain_timeout, ..config.limits.clone() }
}

/// Binds them all, and notes them in `common`. Parks.
pub fn bind(
    common: &Common,
    serve: impl Fn(Protocol, &mut Connection) -> io::Result<()> + Clone + Send + Sync + 'static,
) -> Result<Server> {
    let (config, acceptor) = (&common.config, common.station.acceptor.as_ref());
    let (mut server, mut bound) = (Server::new(limits(config)), Vec::new());
    server.report_to(&common.registry);
    let plain = config.tls.as_ref().map(|tls| &tls.plain);
    let wanted = [
        (Protocol::Amqp, Some(&config.amqp), common.amqp_acceptor.as_ref(), "--amqp"),
        (Protocol::Http, Some(&config.http), acceptor, "--http"),
        (Protocol::Framed, Some(&config.tcp), acceptor, "--tcp"),
        (Protocol::Amqp, plain.and_then(|plain| plain.amqp.as_ref()), None, "tls.plain.amqp"),
        (Protocol::Http, plain.and_then(|plain| plain.http.as_ref()), None, "tls.plain.http"),
        (Protocol::Framed, plain.and_then(|plain| plain.tcp.as_ref()), None, "tls.plain.tcp"),
        (Protocol::Prometheus, config.prometheus.as_ref(), None, "--prometheus"),
    ];
    for (protocol, address, acceptor, setting) in wanted {
        let Some(address) = address else { continue };
        let endpoint = acceptor.map_or(address.into(), |it| Endpoint::tls(address, it.clone()));
        let (title, names, coroutines, proxies): (_, _, _, &[_]) = match protocol {
            Protocol::Amqp => {
                ("AMQP", ["amqp", "amqp/ssl"], amqp::COROUTINES, &config.proxies.amqp)
            }
            Protocol::Http => ("HTTP", ["http", "https"], 1, &config.proxies.http),
            Protocol::Framed => ("framed TCP", ["framed", "framed/ssl"], 1, &config.proxies.tcp),
            Protocol::Prometheus => ("Prometheus", ["http/prometheus"; 2], 1, &[]),
        };
        let endpoint =
            endpoint.behind_proxies(proxies.iter().copied()).spare_connections(SPARE_CONNECTIONS);
        let serve = serve.clone();
        let address =
            server.listen_as(title, endpoint.coroutines(coroutines), move |it| serve(protocol, it));
        let address = address.with_context(|| format!("choose another address with {setting}"))?;
        let tls = acceptor.is_some();
        let (protocol, ip_address, port) = (names[usize::from(tls)], address.ip(), address.port());
        bound.push(Listener { protocol, ip_address, port, tls });
    }
    common.station.listeners.get_or_init(|| bound);
    common.station.stopper.get_or_init(|| server.stopper());
    Ok(server)
}

//! The whole server: the store, the broker and the listeners, from start to stop.

use std::sync::Arc;

use anyhow::Context;
use plainsail::select;
use plainsail::server::{Connection, Endpoint, Limits};
use plainsail::sync::{self, Receiver};
use plainsail::tls::Acceptor;

use crate::access::Logins;
use crate::broker::{Broker, BrokerHandle};
use crate::config::{Config, Tls};
use crate::front::amqp;
use crate::front::http::{self, Api, Listener};
use crate::store::Store;

/// What each listener still accepts while the server is full: AMQP to tell its clients so, and HTTP to
/// let an operator find out why.
const SPARE_CONNECTIONS: usize = 32;

#[derive(Clone, Copy)]
enum Protocol {
    Amqp,
    Http,
    Framed,
    Prometheus,
}

/// A server that has recovered its data and bound its addresses, and does not serve yet.
pub struct Server {
    listeners: plainsail::server::Server,
    broker: Broker,
    handle: BrokerHandle,
}

/// For the other listeners, and for AMQP, which alone may ask for clients' certificates. Parks.
fn acceptors(tls: &Tls) -> std::io::Result<(Acceptor, Acceptor)> {
    let open = || Acceptor::from_pem_files(&tls.certificate, &tls.key);
    let common = open()?;
    let amqp = match &tls.amqp_clients {
        Some(clients) => open()?.verifying_clients(&clients.authorities, clients.required)?,
        None => common.clone(),
    };
    Ok((common, amqp))
}

impl Server {
    /// Parks while it recovers.
    pub fn open(config: Config) -> anyhow::Result<Server> {
        let is_alone = config.node.is_none() && config.cluster.is_none();
        anyhow::ensure!(is_alone, "this build cannot run as a node of a cluster");
        let (acceptor, amqp_acceptor) = config.tls.as_ref().map(acceptors).transpose()?.unzip();
        let mut settings = config.broker_settings();
        settings.accounts.definitions = http::read_definitions(&config)?;
        let store = Store::open(&config.data, config.store_settings())?;
        let (broker, handle) = Broker::new(store, settings)?;
        let config = Arc::new(config);
        // The broker stops first, so by then clients have only its goodbye to answer.
        let drain_timeout = config.limits.drain_timeout.min(amqp::CLOSE_GRACE);
        let mut listeners =
            plainsail::server::Server::new(Limits { drain_timeout, ..config.limits.clone() });

        let api = Arc::new(Api {
            broker: handle.clone(),
            users: broker.users(),
            logins: Logins::new(broker.users(), config.password_cost),
            config: config.clone(),
            registry: Default::default(),
            started: plainsail::time::now(),
            acceptor: acceptor.clone(),
            listeners: Default::default(),
        });
        listeners.report_to(&api.registry);
        plainsail::Handle::current()
            .iter()
            .for_each(|runtime| api.registry.include_runtime(runtime));

        let (router, mut bound) = (http::router(&api), Vec::new());
        let (plain, acceptor) = (config.tls.as_ref().map(|tls| &tls.plain), acceptor.as_ref());
        let wanted = [
            (Protocol::Amqp, Some(&config.amqp), amqp_acceptor.as_ref(), "--amqp"),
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
            let proxies: &[_] = match protocol {
                Protocol::Amqp => &config.proxies.amqp,
                Protocol::Http => &config.proxies.http,
                Protocol::Framed => &config.proxies.tcp,
                Protocol::Prometheus => &[],
            };
            let endpoint = endpoint
                .behind_proxies(proxies.iter().copied())
                .spare_connections(SPARE_CONNECTIONS);
            let (api, tls) = (api.clone(), acceptor.is_some());
            let (names, address) = match protocol {
                Protocol::Amqp => {
                    let serve = move |connection: &mut Connection| {
                        let peer = amqp::Peer::of(connection);
                        amqp::serve(connection, &peer, &api.broker, &api.logins, &api.config)
                    };
                    let endpoint = endpoint.coroutines(amqp::COROUTINES);
                    (["amqp", "amqp/ssl"], listeners.listen_as("AMQP", endpoint, serve))
                }
                Protocol::Prometheus => {
                    let router = http::prometheus_router(&api);
                    let serve = move |connection: &mut Connection| router.serve(connection);
                    (["http/prometheus"; 2], listeners.listen_as("Prometheus", endpoint, serve))
                }
                Protocol::Http => (["http", "https"], listeners.http(endpoint, &router)),
                Protocol::Framed => (["framed", "framed/ssl"], listeners.framed(endpoint, &router)),
            };
            let address =
                address.with_context(|| format!("choose another address with {setting}"))?;
            let (protocol, ip_address, port) =
                (names[usize::from(tls)], address.ip(), address.port());
            bound.push(Listener { protocol, ip_address, port, tls });
        }
        api.listeners.get_or_init(|| bound);
        Ok(Server { listeners, broker, handle })
    }

    /// Serves until `stop` gets a value or closes, or the store fails. Parks.
    pub fn run(self, stop: &Receiver<()>) -> anyhow::Result<()> {
        let Server { listeners, broker, handle } = self;
        let stopper = listeners.stopper();
        // Each closes when its coroutine ends, however that happens.
        let ((broker_alive, broker_ended), (listening, listeners_ended)) =
            (sync::channel::<()>(1), sync::channel::<()>(1));
        plainsail::scope(|scope| {
            let broker =
                scope.spawn_local_named("broker", move || (broker.run(), broker_alive).0)?;
            let listeners =
                scope.spawn_local_named("listeners", move || (listeners.serve(), listening).0);
            if listeners.is_ok() {
                let _ = select! {
                    recv(stop) -> _ => {},
                    recv(broker_ended) -> _ => {},
                    recv(listeners_ended) -> _ => {},
                };
            }
            handle.stop();
            let stored = broker.join();
            stopper.stop();
            let served = listeners?.join();
            stored??;
            served?.context("cannot accept connections")
        })
    }
}

//! A parsed URL: which servers to try, and how to reach each.

use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use plainsail::net::{TcpStream, UnixStream};
use plainsail::tls::Connector;
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, Host, SslMode, SslNegotiation};

use crate::error::with_cause;
use crate::tls::Tls;
use crate::wire::Wire;
use crate::{Error, Result};

const PORT_DEFAULT: u16 = 5432;
const CONNECT_TIMEOUT_DEFAULT: Duration = Duration::from_secs(5);
const KEEPALIVE_DEFAULT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) enum Server {
    /// `name` is what its certificate has to show.
    Tcp {
        host: String,
        port: u16,
        name: String,
    },
    Unix(PathBuf),
}

impl fmt::Display for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Server::Tcp { host, port, .. } => write!(formatter, "{host}:{port}"),
            Server::Unix(path) => path.display().fmt(formatter),
        }
    }
}

pub(crate) struct Target {
    config: Config,
    servers: Vec<Server>,
    /// The server to try first.
    next: AtomicUsize,
    tls: Tls,
}

impl Target {
    /// Parks to read certificates.
    pub fn new(url: &str, connector: Option<Connector>) -> Result<Target> {
        let (url, authorities) = split_off_tls_options(url.trim());
        let mut config: Config = url.parse().map_err(|error| Error::Url(with_cause(&error)))?;
        let trusted = match authorities.as_deref() {
            _ if connector.is_some() => connector,
            Some("system") => Some(Connector::system()?),
            Some(file) => Some(Connector::from_pem_file(file)?),
            None => None,
        };
        let is_bound = config.get_channel_binding() == ChannelBinding::Require;
        let tls = match (config.get_ssl_mode(), trusted) {
            (SslMode::Disable, _) => Tls::Never,
            (_, Some(trusted)) => Tls::Always(trusted),
            (SslMode::Prefer, None) if !is_bound => Tls::IfOffered(Connector::unverified()?),
            (_, None) => Tls::Always(Connector::system()?),
        };
        // With these the driver sends nothing before its TLS step, which `AsItIs` skips.
        config.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
        Ok(Target { servers: servers(&config)?, config, next: AtomicUsize::new(0), tls })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Each server once, from the last that was taken. A caller that runs out of time at one leaves the
    /// next caller to start after it, unless it [settles on](Self::settle_on) that one.
    pub fn servers(&self) -> impl Iterator<Item = (usize, &Server)> {
        let all = self.servers.iter().enumerate().cycle();
        let round = all.skip(self.next.load(Ordering::Relaxed)).take(self.servers.len());
        round.inspect(|(index, _)| self.next.store(index + 1, Ordering::Relaxed))
    }

    pub fn settle_on(&self, index: usize) {
        self.next.store(index, Ordering::Relaxed);
    }

    /// For each server.
    pub fn connect_timeout(&self) -> Duration {
        self.config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT_DEFAULT)
    }

    /// The servers and the database, without credentials.
    pub fn name(&self) -> String {
        let servers: Vec<_> = self.servers.iter().map(Server::to_string).collect();
        let database = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        format!("postgres://{}/{database}", servers.join(","))
    }

    pub fn dial(&self, server: &Server) -> Result<Wire> {
        Ok(Wire::new(match server {
            Server::Unix(path) => UnixStream::connect(path)?.into(),
            Server::Tcp { host, port, name } => {
                let socket = TcpStream::connect((host.as_str(), *port))?;
                if self.config.get_keepalives() {
                    socket.set_keepalive(self.keepalive())?;
                }
                self.tls.negotiate(name, socket)?
            }
        }))
    }

    /// The driver's default is two hours, for which a query would wait on a dead host.
    fn keepalive(&self) -> Duration {
        let idle = self.config.get_keepalives_idle();
        if idle == Config::new().get_keepalives_idle() { KEEPALIVE_DEFAULT } else { idle }
    }
}

/// Rewrites what libpq's URLs have and the driver's parser lacks. Also returns `sslrootcert`.
fn split_off_tls_options(url: &str) -> (String, Option<String>) {
    let after_login = url.find('@').unwrap_or(0);
    let query_at = url[after_login..].find('?').filter(|_| url.contains("://"));
    let Some(query_at) = query_at else { return (url.into(), None) };
    let (base, query) = url.split_at(after_login + query_at + 1);
    let (mut kept, mut authorities) = (Vec::new(), None);
    for option in query.split('&') {
        match option.split_once('=') {
            Some(("sslrootcert", file)) => {
                authorities = Some(percent_decode_str(file).decode_utf8_lossy().into());
            }
            Some(("sslmode", "verify-ca" | "verify-full")) => kept.push("sslmode=require"),
            Some(("sslmode", "allow")) => kept.push("sslmode=prefer"),
            _ => kept.push(option),
        }
    }
    (format!("{base}{}", kept.join("&")), authorities)
}

fn servers(config: &Config) -> Result<Vec<Server>> {
    let (hosts, addresses, ports) =
        (config.get_hosts(), config.get_hostaddrs(), config.get_ports());
    // The rest of such a password would pass for a host, and hosts are logged.
    if hosts.iter().any(|host| matches!(host, Host::Tcp(name) if name.contains('@'))) {
        return Err(Error::Url("write an @ in the user or the password as %40".into()));
    }
    let server = |index: usize| {
        let port = ports.get(index).or(ports.first()).copied().unwrap_or(PORT_DEFAULT);
        let address = addresses.get(index).map(ToString::to_string);
        let name = match hosts.get(index) {
            Some(Host::Unix(folder)) => {
                return Server::Unix(folder.join(format!(".s.PGSQL.{port}")));
            }
            Some(Host::Tcp(name)) if !name.is_empty() => name.clone(),
            _ => address.clone().unwrap_or_else(|| "localhost".into()),
        };
        Server::Tcp { host: address.unwrap_or_else(|| name.clone()), port, name }
    };
    Ok((0..hosts.len().max(addresses.len()).max(1)).map(server).collect())
}

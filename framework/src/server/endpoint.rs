//! Where a server listens.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use super::connection::Origin;
use super::{AddressRange, Limits};
use crate::net::{Stream, TcpListener, UnixListener};

/// Where to listen: `"host:port"`, or `"unix:PATH"` for a Unix socket.
#[derive(Clone, Debug)]
pub struct Endpoint {
    address: String,
    preamble: Preamble,
    coroutines: usize,
    spares: usize,
}

/// What comes before a connection's protocol.
#[derive(Clone, Debug, Default)]
pub(super) struct Preamble {
    proxies: Vec<AddressRange>,
    #[cfg(feature = "tls")]
    tls: Option<crate::tls::Acceptor>,
    #[cfg(feature = "tls")]
    offers_http2: bool,
}

impl Preamble {
    pub fn is_proxy(&self, peer: SocketAddr) -> bool {
        self.proxies.iter().any(|range| range.contains(peer.ip()))
    }

    /// Parks for a proxy's header, if one is due.
    #[cfg_attr(not(feature = "proxy-protocol"), expect(unused_variables))]
    pub fn origin(
        &self,
        stream: &Stream,
        peer: Option<SocketAddr>,
        limits: &Limits,
    ) -> io::Result<Origin> {
        #[cfg(feature = "proxy-protocol")]
        if let Some(proxy) = peer.filter(|&peer| self.is_proxy(peer)) {
            let read = || super::proxy::read_origin(stream, proxy);
            return crate::time::timeout(limits.read_timeout, read).inspect_err(|error| {
                // A health check may connect and leave, which is no news.
                if error.kind() == io::ErrorKind::InvalidData {
                    crate::log_limited!(log::Level::Warn, "{proxy} was turned away: {error}");
                }
            });
        }
        Ok(Origin { peer, ..Origin::default() })
    }

    /// Parks for the TLS handshake, if one is due.
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    pub fn secure(&self, stream: Stream, limits: &Limits) -> io::Result<Stream> {
        #[cfg(feature = "tls")]
        if let Some(acceptor) = &self.tls {
            return crate::time::timeout(limits.read_timeout, || {
                acceptor.accept_offering(self.offers_http2, stream)
            });
        }
        Ok(stream)
    }

    fn has_tls(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls.is_some();
        #[cfg(not(feature = "tls"))]
        false
    }
}

impl Endpoint {
    /// `address` with TLS. Never parks.
    #[cfg(feature = "tls")]
    pub fn tls(address: impl Into<Endpoint>, acceptor: crate::tls::Acceptor) -> Endpoint {
        let mut endpoint = address.into();
        endpoint.preamble.tls = Some(acceptor);
        endpoint
    }

    /// Its TLS, if it has any, offers HTTP/2 beside HTTP/1.1.
    #[cfg(all(feature = "http2", feature = "tls"))]
    pub(crate) fn offering_http2(mut self) -> Endpoint {
        self.preamble.offers_http2 = true;
        self
    }

    /// Makes connections from these addresses begin with a header of the PROXY protocol, version 1
    /// or 2, which comes before TLS. The client that it names is then the connection's peer, and
    /// the one that [`Limits::allow`] and [`Limits::deny`] judge. Others connect as usual, and cannot
    /// name a client. Never parks.
    #[cfg(feature = "proxy-protocol")]
    pub fn behind_proxies(mut self, proxies: impl IntoIterator<Item = AddressRange>) -> Endpoint {
        self.preamble.proxies.extend(proxies);
        self
    }

    /// Says that the protocol runs this many coroutines for each connection, its own included; 1 by
    /// default. Near the process's limit on stacks, clients then wait until there are enough. Never
    /// parks.
    pub fn coroutines(self, count: usize) -> Endpoint {
        Endpoint { coroutines: count.max(1), ..self }
    }

    /// Accepts this many more connections while the server is full, so that an operator can still get
    /// in or a client can be told why not. [`Connection::is_spare`](super::Connection::is_spare) tells
    /// them apart. They use the descriptors and stacks that the server leaves to the rest of the
    /// program, so there are at most 64, and fewer under a low limit on descriptors. Never parks.
    pub fn spare_connections(self, count: usize) -> Endpoint {
        Endpoint { spares: count.min(super::room::spares_max()), ..self }
    }
}

macro_rules! from_text {
    ($($text:ty),*) => {$(
        impl From<$text> for Endpoint {
            fn from(address: $text) -> Endpoint {
                Endpoint { address: address.to_string(), preamble: Preamble::default(), coroutines: 1, spares: 0 }
            }
        }
    )*};
}

from_text!(&str, String, &String, SocketAddr);

enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

pub(super) struct Listener {
    socket: Socket,
    pub name: &'static str,
    pub address: SocketAddr,
    pub preamble: Arc<Preamble>,
    pub coroutines: usize,
    pub spares: usize,
    announcement: String,
}

impl Listener {
    pub fn bind(
        name: &'static str,
        Endpoint { address: wanted, preamble, coroutines, spares }: Endpoint,
    ) -> io::Result<Listener> {
        let bind = || match wanted.strip_prefix("unix:") {
            Some(path) => Ok((
                Socket::Unix(UnixListener::bind(path)?),
                (Ipv4Addr::LOCALHOST, 0).into(),
                wanted.clone(),
            )),
            None => {
                let listener = TcpListener::bind(&wanted)?;
                let address = listener.local_addr()?;
                io::Result::Ok((Socket::Tcp(listener), address, address.to_string()))
            }
        };
        let (socket, address, shown) = bind().map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen for {name} on {wanted:?}: {error}"))
        })?;
        let manner = if preamble.has_tls() { " with TLS" } else { "" };
        Ok(Listener {
            socket,
            name,
            address,
            preamble: preamble.into(),
            coroutines,
            spares,
            announcement: format!("{name} listening on {shown}{manner}"),
        })
    }

    pub fn announce(&self) {
        log::info!("{}", self.announcement);
    }

    pub fn accept(&self) -> io::Result<(Stream, Option<SocketAddr>)> {
        match &self.socket {
            Socket::Tcp(listener) => {
                listener.accept().map(|(stream, peer)| (stream.into(), Some(peer)))
            }
            Socket::Unix(listener) => listener.accept().map(|stream| (stream.into(), None)),
        }
    }
}

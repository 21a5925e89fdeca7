//! Where a server listens.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use crate::net::{Stream, TcpListener, UnixListener};

/// Where to listen: `"host:port"`, or `"unix:PATH"` for a Unix socket.
#[derive(Clone, Debug)]
pub struct Endpoint {
    address: String,
    security: Security,
    coroutines: usize,
}

#[derive(Clone, Debug, Default)]
pub(super) enum Security {
    #[default]
    Plain,
    #[cfg(feature = "tls")]
    Tls(crate::tls::Acceptor),
}

impl Endpoint {
    /// `address` with TLS. Never parks.
    #[cfg(feature = "tls")]
    pub fn tls(address: impl Into<Endpoint>, acceptor: crate::tls::Acceptor) -> Endpoint {
        Endpoint { security: Security::Tls(acceptor), ..address.into() }
    }

    /// Says that the protocol runs this many coroutines for each connection, its own included; 1 by
    /// default. Near the process's limit on stacks, clients then wait until there are enough. Never
    /// parks.
    pub fn coroutines(self, count: usize) -> Endpoint {
        Endpoint { coroutines: count.max(1), ..self }
    }
}

macro_rules! from_text {
    ($($text:ty),*) => {$(
        impl From<$text> for Endpoint {
            fn from(address: $text) -> Endpoint {
                Endpoint { address: address.to_string(), security: Security::Plain, coroutines: 1 }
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
    pub security: Security,
    pub coroutines: usize,
    announcement: String,
}

impl Listener {
    pub fn bind(
        name: &'static str,
        Endpoint { address: wanted, security, coroutines }: Endpoint,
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
        let manner = if matches!(security, Security::Plain) { "" } else { " with TLS" };
        Ok(Listener {
            socket,
            name,
            address,
            security,
            coroutines,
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

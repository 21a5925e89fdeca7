//! What is known of a client before it has said anything.

use std::net::{Ipv4Addr, SocketAddr};

use plainsail::net::Stream;
use plainsail::server::Connection;
use serde::{Deserialize, Serialize};

use crate::config::{CertificateName, Config};

/// It comes from the connection that the client made, which may have been to another node.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Peer {
    pub address: SocketAddr,
    /// The address that it reached.
    pub own_address: Option<SocketAddr>,
    pub is_tls: bool,
    /// On this machine, and through no proxy that we know of.
    pub is_local: bool,
    /// The subject and the common name of its certificate, if it has shown one that we trust.
    certificate: Option<(String, Option<String>)>,
    /// The server is full, and has accepted it only to say so.
    pub is_spare: bool,
}

impl Peer {
    pub fn of(connection: &Connection) -> Peer {
        let certificate = match connection.stream() {
            Stream::Tls(tls) => tls.peer_subject().map(|subject| (subject, tls.peer_common_name())),
            _ => None,
        };
        Peer {
            address: connection.peer().unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into()),
            own_address: connection.stream().local_addr(),
            is_tls: connection.is_tls(),
            is_local: connection.is_local(),
            certificate,
            is_spare: connection.is_spare(),
        }
    }

    /// The user that its certificate names, if it has one.
    pub(super) fn certified_name(&self, config: &Config) -> Option<&str> {
        let (subject, common_name) = self.certificate.as_ref()?;
        match config.tls.as_ref()?.amqp_clients.as_ref()?.name {
            CertificateName::Subject => Some(subject),
            CertificateName::CommonName => common_name.as_deref(),
        }
    }

    /// As the management API lists its connection.
    pub(super) fn connection_name(&self) -> String {
        let own = self.own_address.map_or("local".into(), |own| own.to_string());
        format!("{} -> {own}", self.address)
    }
}

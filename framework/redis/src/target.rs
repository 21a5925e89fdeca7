//! A parsed URL, and reaching its server.

use std::io;

use plainsail::net::{Stream, TcpStream, UnixStream};
use plainsail::tls::Connector;
use redis::{ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo, RedisConnectionInfo};

use crate::Result;

pub(crate) struct Target {
    info: ConnectionInfo,
    tls: Option<Connector>,
}

impl Target {
    /// Parks to read the system's authorities.
    pub fn new(url: &str, connector: Option<Connector>) -> Result<Target> {
        // Without its own TLS, the redis crate refuses these schemes.
        let url = url.trim();
        let secure = ["rediss://", "valkeys://"].iter().find_map(|scheme| url.strip_prefix(scheme));
        let plain = secure.map_or_else(|| url.into(), |rest| format!("redis://{rest}"));
        let info = plain.into_connection_info()?;
        if info.redis_settings().protocol() != redis::ProtocolVersion::RESP2 {
            return Err((ErrorKind::InvalidClientConfig, "this client speaks RESP2 only").into());
        }
        let tls = match connector {
            None if secure.is_some() => Some(Connector::system()?),
            given => given,
        };
        Ok(Target { info, tls })
    }

    pub fn login(&self) -> &RedisConnectionInfo {
        self.info.redis_settings()
    }

    /// The server and the database, without credentials.
    pub fn name(&self) -> String {
        format!("redis://{}/{}", self.info.addr(), self.login().db())
    }

    pub fn dial(&self) -> io::Result<Stream> {
        match self.info.addr() {
            ConnectionAddr::Unix(path) => Ok(UnixStream::connect(path)?.into()),
            ConnectionAddr::Tcp(host, port) => {
                let socket = TcpStream::connect((host.as_str(), *port))?;
                match &self.tls {
                    Some(connector) => connector.connect(host, socket),
                    None => Ok(socket.into()),
                }
            }
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

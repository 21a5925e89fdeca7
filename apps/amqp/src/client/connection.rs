//! Opening and closing a connection.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use plainsail::net::{Stream, TcpStream};
use plainsail::time;

use super::handshake::{self, FRAME_BYTES_DEFAULT};
use super::shared::Shared;
use super::state::State;
use super::waiters::Step;
use super::{Error, Result, transport};
use crate::wire::uri::{AMQPScheme, AMQPUri, SASLMechanism};
use crate::wire::{FieldTable, FrameReader};

const CONNECT_LIMIT_DEFAULT: Duration = Duration::from_secs(30);

/// A connection to a broker. Clones share it, from any coroutine or thread.
///
/// It closes in the background once its last clone, channel and consumer are dropped. Call
/// [`close`](Self::close) before the program ends, or what is still queued may never be sent.
#[derive(Clone)]
pub struct Connection(Arc<Owner>);

struct Owner {
    shared: Arc<Shared>,
    server_properties: FieldTable,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.shared.lock().begin_close();
    }
}

impl Connection {
    /// Connects and logs in with PLAIN. Parks, for 30 seconds at most by default. The caller has
    /// to be a coroutine; its thread does the connection's reading and writing.
    ///
    /// `url` is `amqp://user:password@host:port/vhost`, or just `host:port`. The defaults are
    /// `guest:guest`, port 5672 and the virtual host `/`. The query can set `heartbeat` (seconds,
    /// 0 for none), `connection_timeout` (milliseconds), `frame_max` and `channel_max`.
    ///
    /// With the `tls` feature, `amqps://` trusts the system's authorities.
    pub fn open(url: &str) -> Result<Connection> {
        #[cfg(feature = "tls")]
        let secure =
            |host: &str, socket| Ok(plainsail::tls::Connector::system()?.connect(host, socket)?);
        #[cfg(not(feature = "tls"))]
        let secure = |_: &str, _| Err(Error::Url("amqps:// needs the tls feature".into()));
        Connection::open_through(url, secure)
    }

    /// Like [`open`](Self::open), where `amqps://` trusts whom `connector` does. Parks.
    #[cfg(feature = "tls")]
    pub fn open_trusting(url: &str, connector: &plainsail::tls::Connector) -> Result<Connection> {
        Connection::open_through(url, |host, socket| Ok(connector.connect(host, socket)?))
    }

    fn open_through(
        url: &str,
        secure: impl FnOnce(&str, TcpStream) -> Result<Stream>,
    ) -> Result<Connection> {
        let uri = parse(url)?;
        let limit = uri.query.connection_timeout().unwrap_or(CONNECT_LIMIT_DEFAULT);
        time::timeout(limit, || {
            let host = uri.authority.host.as_str();
            let socket = TcpStream::connect((host, uri.authority.port))?;
            let stream =
                if uri.scheme == AMQPScheme::AMQPS { secure(host, socket)? } else { socket.into() };
            let mut frames = FrameReader::new(FRAME_BYTES_DEFAULT as usize);
            let (tuning, server_properties) =
                handshake::perform(&stream, &mut frames, &uri).map_err(Error::blame_broker)?;
            let mut state = State::default();
            state.traffic.tuning = tuning;
            let owner = Owner { shared: Arc::new(Shared::new(state)), server_properties };
            transport::start(&owner.shared, stream, frames)?;
            Ok(Connection(Arc::new(owner)))
        })
    }

    /// The broker's reason, while it has stopped taking messages from this connection. Publishing
    /// then parks once the buffers are full. Never parks.
    pub fn blocked(&self) -> Option<String> {
        self.shared().lock().blocked.clone()
    }

    /// What the broker said about itself, such as `product` and `version`. Never parks.
    pub fn server_properties(&self) -> &FieldTable {
        &self.0.server_properties
    }

    /// Sends what is queued and closes the connection with all its channels. Parks until the broker
    /// agrees, and fails if the connection ended in any other way.
    pub fn close(&self) -> Result<()> {
        self.shared().lock().begin_close();
        self.wait_until_closed()
    }

    /// Parks until the connection ends. Only a close from this side is `Ok`.
    pub fn wait_until_closed(&self) -> Result<()> {
        self.shared().repeat(|state| match &state.outcome {
            Some(outcome) => Step::Done(outcome.clone()),
            None => Step::Park(state.traffic.callers.join()),
        })?
    }

    /// Whether neither side has closed it, and it is not known to be lost. Never parks.
    pub fn is_open(&self) -> bool {
        self.shared().lock().failure.is_none()
    }

    #[inline]
    pub(super) fn shared(&self) -> &Shared {
        &self.0.shared
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Connection").finish_non_exhaustive()
    }
}

pub(crate) fn parse(url: &str) -> Result<AMQPUri> {
    let scheme = if url.contains("://") { "" } else { "amqp://" };
    let uri: AMQPUri = format!("{scheme}{url}").parse().map_err(Error::Url)?;
    if uri.query.auth_mechanism.is_some_and(|mechanism| mechanism != SASLMechanism::Plain) {
        return Err(Error::Url("this client logs in with PLAIN only".into()));
    }
    Ok(uri)
}

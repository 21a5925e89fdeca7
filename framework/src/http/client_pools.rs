//! A client's connections: one pool for each origin.

use std::io::{self, Read, Write};
use std::sync::Arc;
#[cfg(feature = "http2")]
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::body::Input;
use super::client_head::invalid;
#[cfg(feature = "http2")]
use super::http2::{SharedConnections, StreamSlot};
use super::types::Uri;
use crate::net::{InputBuffer, Stream, TcpStream};
use crate::pool::{Lease, Options, Pool, Resource};
use crate::time;

/// Past this many, the pool that was used longest ago is closed.
const ORIGINS_MAX: usize = 64;
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const OPTIONS: Options = Options {
    min: 0,
    max: usize::MAX,
    // With fewer than the calls in flight, each lull would close connections that the next burst dials.
    max_idle: 1024,
    wait_timeout: Duration::MAX,
    idle_timeout: IDLE_TIMEOUT,
    lifetime: Duration::MAX,
    check_after: Duration::MAX,
};

#[derive(Default)]
pub(super) struct Pools {
    /// The most recently used is last.
    origins: Mutex<Vec<Arc<Origin>>>,
    dialer: Arc<Dialer>,
}

impl Pools {
    /// With no connections, and a dialer that `change` makes of this one's.
    #[cfg(any(feature = "http2", feature = "tls"))]
    pub fn changed(&self, change: impl FnOnce(&mut Dialer)) -> Pools {
        let mut dialer = Dialer::clone(&self.dialer);
        change(&mut dialer);
        Pools { origins: Mutex::default(), dialer: dialer.into() }
    }

    /// `url` is any at the origin that has this `name`.
    pub fn of(&self, name: String, url: &Uri) -> io::Result<Arc<Origin>> {
        let mut origins = self.origins.lock();
        let origin = match origins.iter().rposition(|origin| origin.pool.name() == name) {
            Some(index) => origins.remove(index),
            None => Arc::new(Origin::new(name, url.clone(), self.dialer.clone())?),
        };
        origins.push(origin.clone());
        let oldest = (origins.len() > ORIGINS_MAX).then(|| origins.remove(0));
        drop((origins, oldest));
        Ok(origin)
    }
}

pub(super) struct Origin {
    pub pool: Pool<Connection>,
    #[cfg(feature = "http2")]
    shared: SharedConnections,
    /// Whether the next connection may well speak HTTP/2, and so serve all who wait.
    #[cfg(feature = "http2")]
    may_share: AtomicBool,
    /// Held by the one who dials for them.
    #[cfg(feature = "http2")]
    dialing: crate::sync::Mutex<()>,
}

/// What one request may use: a whole connection, or a place on one.
pub(super) enum Lent {
    Http1(Lease<Connection>),
    #[cfg(feature = "http2")]
    Http2(StreamSlot),
}

impl Origin {
    fn new(name: String, url: Uri, dialer: Arc<Dialer>) -> io::Result<Origin> {
        Ok(Origin {
            #[cfg(feature = "http2")]
            shared: SharedConnections::default(),
            #[cfg(feature = "http2")]
            may_share: (dialer.is_http2_only || url.scheme_str() == Some("https")).into(),
            #[cfg(feature = "http2")]
            dialing: crate::sync::Mutex::new(()),
            pool: Pool::new(name, OPTIONS, move || dialer.connect(&url))?,
        })
    }

    /// Parks until there is one.
    #[cfg(not(feature = "http2"))]
    pub fn lend(&self) -> io::Result<Lent> {
        self.pool.get().map(Lent::Http1)
    }

    /// Parks until there is one.
    #[cfg(feature = "http2")]
    pub fn lend(&self) -> io::Result<Lent> {
        let shared = || self.shared.slot().map(Lent::Http2);
        if let Some(lent) = shared() {
            return Ok(lent);
        }
        let dialing =
            self.may_share.load(Ordering::Relaxed).then(|| self.dialing.lock()).transpose()?;
        if let Some(lent) = shared() {
            return Ok(lent);
        }
        // The wait may have shown that this server speaks HTTP/1.1, and then all dial at once.
        let _dialing = dialing.filter(|_| self.may_share.load(Ordering::Relaxed));
        let connection = self.pool.get()?;
        self.may_share.store(connection.is_http2, Ordering::Relaxed);
        match connection.is_http2 {
            true => self.shared.add(connection).map(Lent::Http2),
            false => Ok(Lent::Http1(connection)),
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Dialer {
    /// The system's, unless it was given.
    #[cfg(feature = "tls")]
    pub tls: std::sync::OnceLock<crate::tls::Connector>,
    #[cfg(feature = "http2")]
    pub is_http2_only: bool,
}

impl Dialer {
    fn connect(&self, url: &Uri) -> io::Result<Connection> {
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let dial = |port| TcpStream::connect((host, url.port_u16().unwrap_or(port)));
        let stream: Stream = match url.scheme_str() {
            Some("http") => dial(80)?.into(),
            #[cfg(feature = "tls")]
            Some("https") => self.connector()?.connect(host, dial(443)?)?,
            other => {
                return Err(invalid(format!(
                    "the scheme {:?} is unknown, or needs the tls feature",
                    other.unwrap_or_default()
                )));
            }
        };
        Ok(Connection {
            #[cfg(feature = "http2")]
            is_http2: match &stream {
                #[cfg(feature = "tls")]
                Stream::Tls(stream) if stream.has_agreed_on_http2() => true,
                _ => self.is_http2_only,
            },
            stream,
            input: InputBuffer::default(),
            timeout: Duration::MAX,
            is_mid_request: false,
        })
    }

    #[cfg(feature = "tls")]
    fn connector(&self) -> io::Result<crate::tls::Connector> {
        if self.tls.get().is_none() {
            let _ = self.tls.set(crate::tls::Connector::system()?);
        }
        let connector = self.tls.get().expect("it has just been set").clone();
        // HTTP/2 needs a coroutine for each connection, and so a runtime.
        #[cfg(feature = "http2")]
        if crate::Handle::current().is_ok() {
            return Ok(connector.offering_http2(self.is_http2_only));
        }
        Ok(connector)
    }
}

pub(super) struct Connection {
    stream: Stream,
    input: InputBuffer,
    /// For each read and write.
    timeout: Duration,
    is_mid_request: bool,
    #[cfg(feature = "http2")]
    is_http2: bool,
}

impl Connection {
    pub fn begin_request(&mut self, timeout: Duration) {
        self.timeout = timeout;
        self.is_mid_request = true;
    }

    /// For HTTP/2, after which it cannot go back to the pool.
    #[cfg(feature = "http2")]
    pub fn keep_for_good(&mut self) -> &mut Stream {
        self.is_mid_request = true;
        &mut self.stream
    }

    /// The whole response has been read, and the server allows another request.
    pub fn end_request(&mut self) {
        self.is_mid_request = false;
    }
}

impl Resource for Connection {
    fn is_reusable(&self) -> bool {
        !self.is_mid_request && self.input.available().is_empty()
    }

    fn seems_open(&mut self) -> bool {
        self.stream.is_quiet()
    }
}

impl Input for Connection {
    fn buffer(&mut self) -> &mut InputBuffer {
        &mut self.input
    }

    fn fill(&mut self) -> io::Result<usize> {
        time::timeout(self.timeout, || self.input.fill(&self.stream))
    }

    fn read_unbuffered(&mut self, output: &mut [u8]) -> io::Result<usize> {
        time::timeout(self.timeout, || self.stream.read(output))
    }
}

impl Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        time::timeout(self.timeout, || self.stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

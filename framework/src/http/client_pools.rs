//! A client's connections: one pool for each origin.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::body::Input;
use super::client_head::invalid;
use super::types::Uri;
use crate::net::{InputBuffer, Stream, TcpStream};
use crate::pool::{Options, Pool, Resource};
use crate::time;

/// Past this many, the pool that was used longest ago is closed.
const ORIGINS_MAX: usize = 64;
const OPTIONS: Options = Options {
    min: 0,
    max: usize::MAX,
    max_idle: 64,
    wait_timeout: Duration::MAX,
    idle_timeout: Duration::from_secs(30),
    lifetime: Duration::MAX,
    check_after: Duration::MAX,
};

#[derive(Default)]
pub(super) struct Pools {
    /// Each is named after its origin. The most recently used is last.
    pools: Mutex<Vec<Pool<Connection>>>,
    dialer: Arc<Dialer>,
}

impl Pools {
    #[cfg(feature = "tls")]
    pub fn trusting(connector: crate::tls::Connector) -> Pools {
        Pools { pools: Mutex::default(), dialer: Arc::new(Dialer { tls: connector.into() }) }
    }

    /// `url` is any at `origin`.
    pub fn of(&self, origin: String, url: &Uri) -> io::Result<Pool<Connection>> {
        let mut pools = self.pools.lock();
        let pool = match pools.iter().rposition(|pool| pool.name() == origin) {
            Some(index) => pools.remove(index),
            None => {
                let (dialer, url) = (self.dialer.clone(), url.clone());
                Pool::new(origin, OPTIONS, move || dialer.connect(&url))?
            }
        };
        pools.push(pool.clone());
        let oldest = (pools.len() > ORIGINS_MAX).then(|| pools.remove(0));
        drop((pools, oldest));
        Ok(pool)
    }
}

#[derive(Default)]
struct Dialer {
    #[cfg(feature = "tls")]
    tls: std::sync::OnceLock<crate::tls::Connector>,
}

impl Dialer {
    fn connect(&self, url: &Uri) -> io::Result<Connection> {
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let dial = |port| TcpStream::connect((host, url.port_u16().unwrap_or(port)));
        let stream = match url.scheme_str() {
            Some("http") => dial(80)?.into(),
            #[cfg(feature = "tls")]
            Some("https") => {
                if self.tls.get().is_none() {
                    let _ = self.tls.set(crate::tls::Connector::system()?);
                }
                self.tls.get().expect("it has just been set").connect(host, dial(443)?)?
            }
            other => {
                return Err(invalid(format!(
                    "the scheme {other:?} is unknown, or needs the tls feature"
                )));
            }
        };
        Ok(Connection {
            stream,
            input: InputBuffer::default(),
            timeout: Duration::MAX,
            is_mid_request: false,
        })
    }
}

pub(super) struct Connection {
    stream: Stream,
    input: InputBuffer,
    /// For each read and write.
    timeout: Duration,
    is_mid_request: bool,
}

impl Connection {
    pub fn begin_request(&mut self, timeout: Duration) {
        self.timeout = timeout;
        self.is_mid_request = true;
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
}

impl Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        time::timeout(self.timeout, || self.stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

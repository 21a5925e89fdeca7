//! Where a broker can be reached, what has to be declared there, and which failures will pass.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use plainsail::pool::is_outage;
use plainsail::time;

use crate::client::parse_url;
use crate::{Channel, Connection, Error, Result};

/// For one address, unless its URL sets `connection_timeout`.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

type Declare = dyn Fn(&Channel) -> Result<()> + Send + Sync;

/// The addresses of a broker or a cluster, and what to declare there. It holds no connection; each
/// [`Publisher`](crate::Publisher) and [`Subscription`](crate::Subscription) makes its own, and makes
/// it again when it is lost.
///
/// ```no_run
/// use plainsail_amqp::{Broker, Message};
///
/// # plainsail::run(|| -> plainsail_amqp::Result<()> {
/// let broker = Broker::new("amqp://north,amqp://south")?
///     .declaring(|channel| channel.declare_queue("orders").map(drop));
/// broker.publisher()?.publish(Message::to_queue("orders", b"two teapots"))?;
///
/// let mut orders = broker.subscribe("orders", 16);
/// loop {
///     let order = orders.recv()?;
///     println!("{}", String::from_utf8_lossy(order.body()));
///     order.ack()?;
/// }
/// # }).unwrap();
/// ```
#[derive(Clone)]
pub struct Broker {
    addresses: Arc<[Address]>,
    /// The address to try first.
    next: Arc<AtomicUsize>,
    declarations: Vec<Arc<Declare>>,
    #[cfg(feature = "tls")]
    connector: Option<plainsail::tls::Connector>,
}

struct Address {
    url: String,
    /// Without credentials.
    name: String,
    timeout: Duration,
}

impl Broker {
    /// Takes URLs as [`Connection::open`] does, with commas between them. Never parks.
    pub fn new(urls: &str) -> Result<Broker> {
        let address = |url: &str| {
            let uri = parse_url(url.trim())?;
            let name = format!("{}:{}", uri.authority.host, uri.authority.port);
            let timeout = uri.query.connection_timeout().unwrap_or(CONNECT_TIMEOUT);
            Ok(Address { url: url.trim().into(), name, timeout })
        };
        // Part of such a password would pass for a host, and hosts are logged.
        if urls.split(',').any(|url| url.contains('@') && !url.contains("://"))
            && urls.contains(',')
        {
            return Err(Error::Url(
                "start each URL with amqp://, and write a comma in one as %2C".into(),
            ));
        }
        Ok(Broker {
            addresses: urls.split(',').map(address).collect::<Result<_>>()?,
            next: Arc::default(),
            declarations: Vec::new(),
            #[cfg(feature = "tls")]
            connector: None,
        })
    }

    /// Adds declarations of queues, exchanges and bindings. They run on each new connection before
    /// anything else, and again when a queue or an exchange turns out to be missing. Never parks.
    pub fn declaring(
        mut self,
        declare: impl Fn(&Channel) -> Result<()> + Send + Sync + 'static,
    ) -> Broker {
        self.declarations.push(Arc::new(declare));
        self
    }

    /// Whom to trust for `amqps://`, in place of the system's authorities. Never parks.
    #[cfg(feature = "tls")]
    pub fn trusting(self, connector: plainsail::tls::Connector) -> Broker {
        Broker { connector: Some(connector), ..self }
    }

    pub(super) fn name(&self) -> String {
        let names: Vec<_> = self.addresses.iter().map(|address| address.name.as_str()).collect();
        format!("amqp://{}", names.join(","))
    }

    /// Tries each address once, and declares. A failure that may pass is preferred to a lasting one.
    pub(super) fn connect(&self) -> Result<Connection> {
        let mut failure: Option<Error> = None;
        let first = self.next.load(Ordering::Relaxed);
        for index in (first..first + self.addresses.len()).map(|index| index % self.addresses.len())
        {
            // If this caller runs out of time here, the next one does not start at the same address.
            self.next.store(index + 1, Ordering::Relaxed);
            let address = &self.addresses[index];
            let opened = time::timeout(address.timeout, || self.open(&address.url));
            match opened.and_then(|connection| self.declare(&connection).map(|()| connection)) {
                Ok(connection) => {
                    self.next.store(index, Ordering::Relaxed);
                    return Ok(connection);
                }
                Err(error) => {
                    plainsail::yield_now()?;
                    log::warn!("cannot use the broker at {}: {error}", address.name);
                    failure = failure.filter(is_passing).or(Some(error));
                }
            }
        }
        Err(failure.expect("there is an address"))
    }

    fn open(&self, url: &str) -> Result<Connection> {
        #[cfg(feature = "tls")]
        if let Some(connector) = &self.connector {
            return Connection::open_trusting(url, connector);
        }
        Connection::open(url)
    }

    pub(super) fn declare(&self, connection: &Connection) -> Result<()> {
        let channel = connection.channel()?;
        self.declarations.iter().try_for_each(|declare| declare(&channel))
    }
}

/// Whether the same request may succeed later, or on another connection.
pub(super) fn is_passing(error: &Error) -> bool {
    const CONNECTION_FORCED: u16 = 320;
    /// An exclusive queue is held until the broker notices that its old connection is gone.
    const RESOURCE_LOCKED: u16 = 405;
    const RESOURCE_ERROR: u16 = 506;
    const INTERNAL_ERROR: u16 = 541;

    match error {
        Error::ChannelClosed(reply) | Error::ConnectionClosed(reply) => {
            matches!(
                reply.code,
                CONNECTION_FORCED | RESOURCE_LOCKED | RESOURCE_ERROR | INTERNAL_ERROR
            )
        }
        Error::Io(error) => is_outage(error),
        Error::HeartbeatLost | Error::Wait(_) => true,
        _ => false,
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Broker").field(&self.name()).finish()
    }
}

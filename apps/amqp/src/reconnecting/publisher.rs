//! Publishing until the broker confirms. Each call has a channel to itself, so a refusal or a
//! returned message reaches the caller that caused it and no other.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use plainsail::metrics::Registry;
use plainsail::pool::{Backoff, Options, Pool, Resource};
use plainsail::sync::Mutex;

use super::broker::{Broker, is_passing};
use crate::{Channel, Connection, Error, Message, Result};

/// Further calls wait in line.
const CHANNELS_MAX: usize = 256;
/// How far one call may run ahead of its confirms.
const WINDOW: usize = 1000;
const NOT_FOUND: u16 = 404;

/// Publishes at least once: `Ok` means that the broker has confirmed, and whatever a lost connection
/// left unconfirmed is sent again, so it can arrive twice. Clones share one connection.
///
/// A call waits through an outage for as long as its [deadline](plainsail::time::timeout) allows.
#[derive(Clone)]
pub struct Publisher {
    connector: Arc<Connector>,
    channels: Pool<Confirming>,
}

struct Connector {
    broker: Broker,
    /// Held while connecting, so that one caller does it for all.
    connection: Mutex<Option<Connection>>,
}

impl Connector {
    fn connection(&self) -> Result<Connection> {
        let mut current = self.connection.lock()?;
        let open = current.take().filter(Connection::is_open);
        Ok(current.insert(open.map_or_else(|| self.broker.connect(), Ok)?).clone())
    }

    fn open_channel(&self) -> Result<Confirming> {
        let channel = self.connection()?.channel()?;
        channel.enable_confirms(WINDOW)?;
        Ok(Confirming { channel, is_spoiled: false })
    }
}

struct Confirming {
    channel: Channel,
    /// Its last call did not end with every message confirmed.
    is_spoiled: bool,
}

impl Confirming {
    /// Adds to `progress` whether or not it succeeds.
    fn publish(&mut self, messages: &[Message<'_>], progress: &mut Progress) -> Result<()> {
        let (channel, before) = (&self.channel, self.channel.confirmed_through());
        self.is_spoiled = true;
        let sent = messages.iter().try_for_each(|message| {
            progress.note_returns(channel);
            channel.publish(message.mandatory_if_for_one_queue()).map(drop)
        });
        let outcome = sent.and_then(|()| channel.wait_for_confirms());
        // Counted first: a message comes back before its confirm does.
        progress.confirmed += (channel.confirmed_through() - before) as usize;
        progress.note_returns(channel);
        self.is_spoiled = outcome.is_err();
        outcome
    }
}

impl Resource for Confirming {
    fn is_reusable(&self) -> bool {
        !self.is_spoiled
    }

    fn seems_open(&mut self) -> bool {
        self.channel.is_open()
    }
}

/// What has become of one call's messages.
#[derive(Default)]
struct Progress {
    confirmed: usize,
    unroutable: BTreeSet<String>,
}

impl Progress {
    fn note_returns(&mut self, channel: &Channel) {
        while let Some(returned) = channel.take_returned() {
            self.unroutable.insert(String::from_utf8_lossy(returned.message.routing_key()).into());
        }
    }
}

impl Broker {
    /// A publisher, which connects when it is first used. Never parks.
    pub fn publisher(&self) -> Result<Publisher> {
        let connector = Arc::new(Connector { broker: self.clone(), connection: Mutex::new(None) });
        let never = Duration::MAX;
        let options = Options {
            max: CHANNELS_MAX,
            wait_timeout: never,
            lifetime: never,
            ..Options::default()
        };
        let shared = connector.clone();
        let open = move || shared.open_channel().map_err(io::Error::other);
        Ok(Publisher { channels: Pool::new(self.name(), options, open)?, connector })
    }
}

impl Publisher {
    /// Parks until the broker has confirmed `message`. After an error it may still have arrived.
    ///
    /// A message that no queue takes is [`Error::Unroutable`] if it is [for one queue](Message::to_queue)
    /// or [mandatory](Message::mandatory).
    pub fn publish(&self, message: Message<'_>) -> Result<()> {
        self.publish_all(&[message]).map_err(|error| match error {
            Error::Unconfirmed { cause, .. } => *cause,
            other => other,
        })
    }

    /// Like [`publish`](Self::publish), for many messages in order and with one wait. If it gives up,
    /// [`Error::Unconfirmed`] says how far it got. Parks.
    pub fn publish_all(&self, messages: &[Message<'_>]) -> Result<()> {
        let mut progress = Progress::default();
        let outcome = self.keep_trying(messages, &mut progress);
        let is_missing = |error: &Error| error.reply().is_some_and(|reply| reply.code == NOT_FOUND);
        if !progress.unroutable.is_empty() || outcome.as_ref().is_err_and(is_missing) {
            // For the sake of the next call. This one has its own failure to report.
            let Connector { broker, .. } = &*self.connector;
            let _ = self.connector.connection().and_then(|connection| broker.declare(&connection));
        }
        match outcome {
            Ok(()) if progress.unroutable.is_empty() => Ok(()),
            Ok(()) => Err(Error::Unroutable(progress.unroutable)),
            Err(cause) => {
                // A returned message is confirmed too, and its position is not known.
                let confirmed = if progress.unroutable.is_empty() { progress.confirmed } else { 0 };
                Err(Error::Unconfirmed { confirmed, cause: Box::new(cause) })
            }
        }
    }

    /// Adds the [metrics](Pool::report_to) of its channels. Never parks.
    pub fn report_to(&self, registry: &Registry) {
        self.channels.report_to(registry);
    }

    fn keep_trying(&self, messages: &[Message<'_>], progress: &mut Progress) -> Result<()> {
        let mut backoff = Backoff::default();
        while progress.confirmed < messages.len() {
            let rest = &messages[progress.confirmed..];
            let channel = self.channels.get().map_err(Error::from);
            match channel.and_then(|mut channel| channel.publish(rest, progress)) {
                Ok(()) => {}
                // A broker may allow fewer channels than there are callers.
                Err(error) if is_passing(&error) || matches!(error, Error::OutOfChannels(_)) => {
                    backoff.pause()?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Publisher {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Publisher").field(&self.connector.broker).finish()
    }
}

//! SUBSCRIBE, on a connection of its own that is replaced when it is lost.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use plainsail::pool::Standing;
use plainsail::{WaitError, time};
use redis::{Msg, cmd};

use crate::Result;
use crate::session::{Session, into_redis_error};
use crate::target::Target;

/// A server that has been silent this long is asked for a sign of life, and has as long to give one.
const SILENCE_MAX: Duration = Duration::from_secs(10);

/// What a [`Subscriber`] hears.
#[derive(Debug)]
pub enum Event {
    /// A published message.
    Message(Msg),
    /// The connection was lost, and a new one has subscribed. Messages in between were missed.
    Reconnected,
}

/// Receives published messages until it is dropped.
#[derive(Debug)]
pub struct Subscriber {
    session: Standing<Session>,
    /// When the server was last heard, or else asked for a sign of life.
    since: Instant,
    is_asked: bool,
}

impl Subscriber {
    pub(crate) fn open(target: Arc<Target>, channels: &[&str]) -> Result<Subscriber> {
        // One command, so that all the channels are subscribed when its first reply comes.
        let mut subscribe = cmd("SUBSCRIBE");
        subscribe.arg(channels);
        let mut session = Standing::new(target.name(), move || {
            let mut session = Session::open(&target)?;
            time::timeout(SILENCE_MAX, || session.demand(&subscribe)).map(|()| session)
        });
        session.connect().map_err(into_redis_error)?;
        Ok(Subscriber { session, since: time::now(), is_asked: false })
    }

    /// Parks until there is an event, through any outage. A timeout loses nothing.
    pub fn recv(&mut self) -> Result<Event> {
        self.next_event().map_err(into_redis_error)
    }

    fn next_event(&mut self) -> io::Result<Event> {
        while let Some(session) = self.session.current() {
            let failure = match time::timeout_at(self.since + SILENCE_MAX, || session.receive()) {
                Ok(reply) => {
                    (self.since, self.is_asked) = (time::now(), false);
                    match Msg::from_owned_value(reply) {
                        Some(message) => return Ok(Event::Message(message)),
                        None => continue,
                    }
                }
                Err(error) if WaitError::of(&error).is_some() => {
                    plainsail::yield_now()?;
                    // What came while the caller was away is a sign of life too.
                    if !session.is_quiet() {
                        self.since = time::now();
                        continue;
                    }
                    if !self.is_asked && session.send(&cmd("PING")).is_ok() {
                        (self.since, self.is_asked) = (time::now(), true);
                        continue;
                    }
                    io::Error::other("it is silent")
                }
                Err(error) => error,
            };
            log::warn!("no longer subscribed to {}: {failure}", self.session.name());
            self.session.discard();
        }
        self.session.connect()?;
        (self.since, self.is_asked) = (time::now(), false);
        Ok(Event::Reconnected)
    }
}

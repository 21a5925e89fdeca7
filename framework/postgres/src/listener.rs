//! LISTEN, on a session of its own that is replaced when it is lost.

use std::sync::Arc;
use std::time::{Duration, Instant};

use plainsail::pool::Standing;
use plainsail::{WaitError, time};
use tokio_postgres::Notification;

use crate::session::Session;
use crate::target::Target;
use crate::{Error, Result};

/// A server that has been silent this long is asked for a sign of life, and has as long to give one.
const SILENCE_MAX: Duration = Duration::from_secs(10);

/// What a [`Listener`] hears.
#[derive(Clone, Debug)]
pub enum Event {
    /// A `NOTIFY`.
    Notification(Notification),
    /// The session was lost, and a new one is listening. PostgreSQL keeps no notifications for a
    /// listener that is away, so read whatever they would have told of.
    Reconnected,
}

/// Receives notifications until it is dropped.
#[derive(Debug)]
pub struct Listener {
    session: Standing<Session>,
    heard: Instant,
    /// When the server was first asked for a sign of life that it has not given.
    asked: Option<Instant>,
}

impl Listener {
    pub(crate) fn open(
        target: Arc<Target>,
        channels: &[&str],
        patience: Duration,
    ) -> Result<Listener> {
        let listen = |channel: &&str| format!("LISTEN \"{}\";", channel.replace('"', "\"\""));
        let listen: String = channels.iter().map(listen).collect();
        let mut session = Standing::new(target.name(), move || {
            let mut session = Session::open(&target)?;
            session.keep_notifications();
            time::timeout(SILENCE_MAX, || session.batch(&listen))?;
            Ok(session)
        });
        time::timeout(patience, || session.connect())?;
        Ok(Listener { session, heard: time::now(), asked: None })
    }

    /// Parks until there is an event, through any outage. A timeout loses nothing.
    pub fn recv(&mut self) -> Result<Event> {
        loop {
            let Some(session) = self.session.current() else {
                self.session.connect()?;
                (self.heard, self.asked) = (time::now(), None);
                return Ok(Event::Reconnected);
            };
            let next = || session.next_notification();
            let heard = match time::timeout_at(self.heard + SILENCE_MAX, next) {
                Ok(notification) => Ok(Some(notification)),
                Err(Error::Wait(WaitError::TimedOut)) => {
                    plainsail::yield_now()?;
                    self.ask_for_sign_of_life().map(|()| None)
                }
                Err(error) => Err(error),
            };
            match heard {
                Ok(notification) => {
                    (self.heard, self.asked) = (time::now(), None);
                    if let Some(notification) = notification {
                        return Ok(Event::Notification(notification));
                    }
                }
                Err(error @ Error::Wait(_)) => return Err(error),
                Err(error) => {
                    log::warn!("no longer listening to {}: {error}", self.session.name());
                    self.session.discard();
                }
            }
        }
    }

    /// The wait may span several calls whose own deadlines are shorter.
    fn ask_for_sign_of_life(&mut self) -> Result<()> {
        let limit = *self.asked.get_or_insert_with(time::now) + SILENCE_MAX;
        let session = self.session.current().expect("the caller has one");
        match time::timeout_at(limit, || session.settle()) {
            Err(Error::Wait(_)) if limit <= time::now() => Err(Error::Lost("it is silent".into())),
            answered => answered,
        }
    }
}
